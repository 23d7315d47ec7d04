"""Closing the loop on the line's own images: drift, what to label, and a challenger in the shadow. No torch."""
