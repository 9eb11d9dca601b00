"""The command line, runs and tracking: the only code that uses Hydra or MLflow."""
