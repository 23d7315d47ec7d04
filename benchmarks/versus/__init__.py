"""Defectflow beside Ultralytics, on the same cores, splits and scorer."""
