"""Measurements, each run as `python -m benchmarks.NAME`. None is part of the tests."""
