"""Where things are kept: dataset versions in DVC, runs and models in MLflow."""
