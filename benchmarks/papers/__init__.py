"""The papers' tables on public data, and what becomes of each gain that they claim."""
