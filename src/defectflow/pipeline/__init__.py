"""The steps of a run. Each reads and writes files in the job's folder, so each can be done again after a crash."""
