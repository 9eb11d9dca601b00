"""Enter a run's stored model in MLflow's table of models, and in its registry."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model

_ID_TAG = "connfit.model_id"


def create_entry(
    client: MlflowClient, run: Run, name: str, params: dict[str, str], folder: Path
) -> str | None:
    """The id of the run's entry, or None if it has no model or the server has no such table."""
    model_id = run.data.tags.get(_ID_TAG)
    if model_id is None and _has_model(folder):
        # MLflow refuses these characters in a model's name. The table came with MLflow 3.
        name = re.sub(r"""[/:.%"']""", "_", name)
        with _ignoring("ENDPOINT_NOT_FOUND"):
            model_id = client.create_logged_model(
                run.info.experiment_id, name, run.info.run_id, params=params
            ).model_id
            client.set_tag(run.info.run_id, _ID_TAG, model_id)
    return model_id


def complete_entry(client: MlflowClient, run: Run, model_id: str, folder: Path) -> None:
    """Send the saved model without loading it."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder / "model", Path(scratch) / "model")
        description = Model.load(copy)
        description.run_id, description.model_id = run.info.run_id, model_id
        description.save(copy / "MLmodel")
        client.log_model_artifacts(model_id, str(copy))
    client.finalize_logged_model(model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run.info.run_id, [LoggedModelOutput(model_id, 0)])


def register(client: MlflowClient, run_id: str, name: str | None, folder: Path) -> str | None:
    """Add a run's model to the registry, unless it is there. Return its address."""
    if name is None or not _has_model(folder):
        return None
    with _ignoring("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(name)
    run, known = client.get_run(run_id), client.search_model_versions(f"run_id = '{run_id}'")
    versions, model_id = {each.name: each.version for each in known}, run.data.tags.get(_ID_TAG)
    if name not in versions:
        source = f"models:/{model_id}" if model_id else f"{run.info.artifact_uri}/model"
        # The registry looks the model up in the process's store, whatever the client's is.
        with patch.dict(os.environ, MLFLOW_TRACKING_URI=client.tracking_uri):
            created = client.create_model_version(name, source, run_id, model_id=model_id)
        versions[name] = created.version
    if model_id:
        # The UI learns from this tag alone that the model is registered.
        listed = [{"name": each, "version": int(number)} for each, number in versions.items()]
        client.set_logged_model_tags(model_id, {"mlflow.modelVersions": json.dumps(listed)})
    return f"models:/{name}/{versions[name]}"


def _has_model(folder: Path) -> bool:
    return (folder / "model" / "MLmodel").is_file()


@contextmanager
def _ignoring(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise
