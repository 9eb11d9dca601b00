"""Enter a run's stored model in MLflow's table of models, and in its registry."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.entities import Run as TrackedRun
from mlflow.exceptions import MlflowException

from connfit.harness.tracking.store import all_pages, share_file

_ID_TAG = "connfit.model_id"
# MLflow's pages learn from this tag alone that a model is registered.
_MARK_TAG = "mlflow.modelVersions"
# What a server of MLflow 2 answers when it is asked about the table of models.
_NO_SUCH_TABLE = "ENDPOINT_NOT_FOUND"


def has_model(folder: Path) -> bool:
    return (folder / "model" / "MLmodel").is_file()


def open_entry(
    client: MlflowClient, run: TrackedRun, name: str, params: dict[str, str]
) -> LoggedModel | None:
    """The run's entry in the table, created if need be; None if the server has no such table."""
    if _ID_TAG in run.data.tags:
        return client.get_logged_model(run.data.tags[_ID_TAG])
    # MLflow refuses these characters in a model's name.
    name = re.sub(r"""[/:.%"']""", "_", name)
    with _ignoring(_NO_SUCH_TABLE):
        entry = client.create_logged_model(
            run.info.experiment_id, name, run.info.run_id, params=params
        )
        client.set_tag(run.info.run_id, _ID_TAG, entry.model_id)
        return entry
    return None


def complete_entry(client: MlflowClient, run: TrackedRun, entry: LoggedModel, model: Path) -> None:
    """Send the files of the folder ``model``, without loading the model."""
    description = yaml.safe_load((model / "MLmodel").read_bytes())
    description |= {"run_id": run.info.run_id, "model_id": entry.model_id}
    with tempfile.TemporaryDirectory() as scratch:
        for path in model.iterdir():
            if path.name == "MLmodel":
                Path(scratch, path.name).write_text(yaml.safe_dump(description), encoding="utf-8")
            elif path.is_file() and not share_file(path, entry.artifact_location, path.name):
                Path(scratch, path.name).write_bytes(path.read_bytes())
        client.log_model_artifacts(entry.model_id, scratch)
    client.finalize_logged_model(entry.model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run.info.run_id, [LoggedModelOutput(entry.model_id, 0)])


def register(client: MlflowClient, run_id: str, name: str) -> str:
    """Add a run's model to the registry under a name, unless it is there. Return its address."""
    with _ignoring("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model(name)
    run = client.get_run(run_id)
    model_id = run.data.tags.get(_ID_TAG)
    version = dict(_versions(client, run_id)).get(name)
    if version is None:
        source = f"{run.info.artifact_uri}/model"
        if model_id:
            # The registry would look models:/ID up in the process's store, and not the client's.
            source = client.get_logged_model(model_id).artifact_location
        version = int(client.create_model_version(name, source, run_id, model_id=model_id).version)
    if model_id:
        _update_mark(client, client.get_logged_model(model_id))
    return f"models:/{name}/{version}"


def update_marks(client: MlflowClient, experiment_ids: Sequence[str]) -> None:
    """Follow the registry, in which a user may have renamed or deleted a model or a version."""
    is_marked = f"tags.`{_MARK_TAG}` != ''"
    with _ignoring(_NO_SUCH_TABLE):
        for entry in list(all_pages(client.search_logged_models, experiment_ids, is_marked)):
            if entry.source_run_id and _is_connfits(client, entry):
                _update_mark(client, entry)


def _is_connfits(client: MlflowClient, entry: LoggedModel) -> bool:
    return client.get_run(entry.source_run_id).data.tags.get(_ID_TAG) == entry.model_id


def _update_mark(client: MlflowClient, entry: LoggedModel) -> None:
    versions = _versions(client, entry.source_run_id)
    mark = json.dumps([{"name": name, "version": version} for name, version in versions])
    if versions and mark != entry.tags.get(_MARK_TAG):
        client.set_logged_model_tags(entry.model_id, {_MARK_TAG: mark})
    elif not versions and _MARK_TAG in entry.tags:
        client.delete_logged_model_tag(entry.model_id, _MARK_TAG)


def _versions(client: MlflowClient, run_id: str) -> list[tuple[str, int]]:
    """The name and the number of each registered version of a run's model."""
    versions = all_pages(client.search_model_versions, f"run_id = '{run_id}'")
    return sorted((version.name, int(version.version)) for version in versions)


@contextmanager
def _ignoring(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise
