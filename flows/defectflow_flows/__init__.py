"""Prefect flows: the order of the steps."""

import defectflow  # noqa: F401  (switches telemetry off before Prefect is imported)
