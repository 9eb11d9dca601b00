"""How results and models are kept on disk. Nothing here imports Hydra or MLflow."""
