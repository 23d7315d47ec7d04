"""What the flows stand on: the embedded server, tasks, Dask, and keeping Prefect's records true."""
