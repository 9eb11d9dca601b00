"""Attach a run's stored model to its MLflow run, and put it in the registry."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model

MODEL_ID_TAG = "connfit.model_id"


def create_entry(client: MlflowClient, run: Run, name: str, params: dict[str, str]) -> str | None:
    """The id of the run's entry in the table of models, or None if the server has no such table."""
    if MODEL_ID_TAG in run.data.tags:
        return run.data.tags[MODEL_ID_TAG]
    # MLflow refuses these characters in a model's name.
    name = re.sub(r"""[/:.%"']""", "_", name)[:250]
    try:
        entry = client.create_logged_model(
            run.info.experiment_id, name, run.info.run_id, params=params
        )
    except MlflowException as error:
        # That table came with MLflow 3.
        if error.error_code == "ENDPOINT_NOT_FOUND":
            return None
        raise
    client.set_tag(run.info.run_id, MODEL_ID_TAG, entry.model_id)
    return entry.model_id


def log_model(client: MlflowClient, run: Run, model_id: str | None, folder: Path) -> None:
    """Send a saved model without loading it: to its entry, or else as plain artifacts."""
    run_id = run.info.run_id
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch) / "model")
        description = Model.load(copy)
        description.run_id, description.model_id = run_id, model_id
        description.save(copy / "MLmodel")
        if model_id is None:
            client.log_artifacts(run_id, str(copy), "model")
            return
        client.log_model_artifacts(model_id, str(copy))
    client.finalize_logged_model(model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model_id, 0)])


def register(client: MlflowClient, run: Run, model_id: str | None, name: str) -> str:
    """Add a run's model to the registry, unless it is there. Return its address."""
    run_id = run.info.run_id
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    known = [v for v in client.search_model_versions(f"run_id = '{run_id}'") if v.name == name]
    if not known:
        source = f"models:/{model_id}" if model_id else f"{run.info.artifact_uri}/model"
        # The registry looks the model up in the process's store, whatever the client's is.
        with patch.dict(os.environ, MLFLOW_TRACKING_URI=client.tracking_uri):
            known = [client.create_model_version(name, source, run_id, model_id=model_id)]
    return f"models:/{name}/{known[0].version}"
