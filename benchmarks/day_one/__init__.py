"""The good-parts and OK/NG models on public data, beside anomalib's PatchCore."""
