"""The hyperparameter search, on Optuna. It knows nothing of MLflow, Prefect or Dask."""
