"""One small reader for each annotation format. Readers accept; validation judges."""
