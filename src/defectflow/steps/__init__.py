"""The steps of the flows, one verb to a file. Each reads and writes files in its job's folder."""
