"""The fitted pipeline as an MLflow model, stored with skops and never with pickle."""

import os
import shutil
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import mlflow.sklearn
import skops.io
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model
from sklearn.pipeline import Pipeline

from connfit._stored import MODEL_FORMAT
from connfit._version import __version__


@cache
def _requirements() -> list[str]:
    """Stated, since MLflow takes many seconds to infer them. connfit is not among them: MLflow
    would fetch that name from a package index, where it may be someone else's."""
    return [f"{name}=={version(name)}" for name in ("scikit-learn", "skops", "mlflow")]


def save_model(pipeline: Pipeline, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    mlflow.sklearn.save_model(
        pipeline,
        str(folder),
        serialization_format="skops",
        skops_trusted_types=skops.io.get_untrusted_types(data=skops.io.dumps(pipeline)),
        pip_requirements=_requirements(),
        metadata={"connfit_version": __version__, "connfit_model_format": MODEL_FORMAT},
    )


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
