"""Metrics, thresholds and the gate."""
