"""Choosing the images that are most worth labelling. It works in the small install."""
