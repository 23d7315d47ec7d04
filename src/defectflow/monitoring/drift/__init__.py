"""Telling from a record whether a line has drifted, since when and how. It needs no labels, and only NumPy.

Each part gives a few dozen `indicators`, which are summed up in `blocks`, for each of the record's `streams`. Windows
of blocks are held against `baselines` in `comparison`. What stays beyond its limit is one of the `spells`, and
`findings` puts those into words.
"""
