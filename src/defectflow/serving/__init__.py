"""Verdicts over HTTP, from a model that follows a folder, the registry or S3."""
