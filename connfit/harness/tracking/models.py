"""The fitted pipeline as an MLflow model, stored with skops and never with pickle."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model


def log_model(client: MlflowClient, run: Run, folder: Path) -> str:
    """Attach a saved model to a run, without loading it. Return its id."""
    run_id = run.info.run_id
    logged = client.create_logged_model(run.info.experiment_id, "model", run_id)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / "model")
        description = Model.load(copy)
        description.run_id, description.model_id = run_id, logged.model_id
        description.save(copy / "MLmodel")
        client.log_model_artifacts(logged.model_id, str(copy))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, 0)])
    return logged.model_id


def register(client: MlflowClient, run_id: str, model_id: str, name: str) -> str:
    """Add a run's model to the registry, unless it is there. Return its address."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    known = [v for v in client.search_model_versions(f"run_id = '{run_id}'") if v.name == name]
    if not known:
        # The registry looks the model up in the process's store, whatever the client's is.
        with patch.dict(os.environ, MLFLOW_TRACKING_URI=client.tracking_uri):
            source = f"models:/{model_id}"
            known = [client.create_model_version(name, source, run_id, model_id=model_id)]
    return f"models:/{name}/{known[0].version}"
