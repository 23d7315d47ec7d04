"""The record of a line: a SQLite row for each part, and the images that are kept. `recorder` writes, `reader` reads."""
