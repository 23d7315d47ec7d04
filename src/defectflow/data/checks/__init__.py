"""Validation's rules. Each takes the two tables, and adds findings."""
