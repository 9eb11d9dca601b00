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
    of_this_run = f"run_id = '{run_id}'"
    versions = _versions(client, of_this_run).get(run_id, [])
    number = dict(versions).get(name)
    if number is None:
        source = f"{run.info.artifact_uri}/model"
        if model_id:
            # The registry would look models:/ID up in the process's store, and not the client's.
            source = client.get_logged_model(model_id).artifact_location
        number = int(client.create_model_version(name, source, run_id, model_id=model_id).version)
        versions = sorted([*versions, (name, number)])
    if model_id:
        client.set_logged_model_tags(model_id, {_MARK_TAG: _mark(versions)})
    return f"models:/{name}/{number}"


def update_marks(client: MlflowClient, experiment_ids: Sequence[str]) -> None:
    """Follow the registry, in which a user may have renamed or deleted a model or a version."""
    marked: list[LoggedModel] = []
    with _ignoring(_NO_SUCH_TABLE):
        marked += all_pages(
            client.search_logged_models, experiment_ids, f"tags.`{_MARK_TAG}` != ''"
        )
    if not marked:
        return
    versions_by_run = _versions(client)
    for entry in marked:
        if not entry.source_run_id:
            continue
        versions = versions_by_run.get(entry.source_run_id, [])
        if entry.tags[_MARK_TAG] == _mark(versions):
            continue
        # A model that connfit did not log is left alone.
        if client.get_run(entry.source_run_id).data.tags.get(_ID_TAG) != entry.model_id:
            continue
        if versions:
            client.set_logged_model_tags(entry.model_id, {_MARK_TAG: _mark(versions)})
        else:
            client.delete_logged_model_tag(entry.model_id, _MARK_TAG)


def _versions(client: MlflowClient, condition: str = "") -> dict[str, list[tuple[str, int]]]:
    """For each run, the name and the number of each registered version of its model."""
    by_run: dict[str, list[tuple[str, int]]] = {}
    for version in all_pages(client.search_model_versions, condition):
        by_run.setdefault(version.run_id, []).append((version.name, int(version.version)))
    return {run_id: sorted(versions) for run_id, versions in by_run.items()}


def _mark(versions: Sequence[tuple[str, int]]) -> str:
    return json.dumps([{"name": name, "version": number} for name, number in versions])


@contextmanager
def _ignoring(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise
