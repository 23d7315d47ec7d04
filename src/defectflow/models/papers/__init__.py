"""What only the papers' recipes need. The default detector imports none of it."""
