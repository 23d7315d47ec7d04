"""Reading, validating and splitting labelled images."""
