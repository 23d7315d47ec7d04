"""Keeping copies and pictures of one part together, and giving each group its split for good."""
