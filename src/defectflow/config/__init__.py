"""The settings: their schema, how they are read, the recipes and the search spaces."""
