"""Open the MLflow store: create it so that no race or kill can break it, and follow its moves."""

import os
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote, unquote

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, ExperimentTag
from mlflow.exceptions import MlflowException

from connfit.errors import InputError
from connfit.harness.passwords import without_passwords

STORE_FORMAT = "1"
_FORMAT_TAG = "connfit.store_format"
# The kind makes MLflow's pages open on the runs, and not on its tools for language models.
_EXPERIMENT_TAGS = {
    "connfit.experiment": "true",
    "mlflow.experimentKind": "custom_model_development",
}
_SQLITE = "sqlite:///"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def tracking_uri(output_dir: str | Path = "outputs", uri: str | None = None) -> str:
    """The store's address, for ``mlflow.set_tracking_uri``.

    It is ``uri``, or ``MLFLOW_TRACKING_URI``, or the database in ``output_dir``. A SQLite store
    is created if it is new, and its paths are mended if its folder has been moved or copied.
    """
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
    if uri and not uri.startswith(_SQLITE):
        return uri
    path = Path(unquote(uri.removeprefix(_SQLITE))) if uri else Path(output_dir) / "mlflow.db"
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _create(path)
        _relocate(path)
    return _address(path)


def _address(path: Path) -> str:
    return _SQLITE + quote(path.as_posix(), safe="/:")


def _create(path: Path) -> None:
    """MLflow's migrations are neither atomic nor safe in parallel, so they run on a spare file."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in path.parent.iterdir():
        if leftover.name.startswith(f"{path.name}.new-"):
            leftover.unlink()
    spare = path.with_name(f"{path.name}.new-{os.urandom(4).hex()}")
    store = SqlAlchemyStore(_address(spare), (path.parent / "artifacts").as_uri())
    store.set_experiment_tag("0", ExperimentTag(_FORMAT_TAG, STORE_FORMAT))
    store.engine.dispose()
    spare.replace(path)


def _artifact_root(database: sqlite3.Connection) -> str | None:
    """Where a store made by connfit believes its artifacts to be: above the first experiment's."""
    found = database.execute(
        "SELECT artifact_location, value FROM experiments JOIN experiment_tags "
        "USING (experiment_id) WHERE experiment_id = 0 AND key = ?",
        [_FORMAT_TAG],
    ).fetchone()
    if found and found[1] != STORE_FORMAT:
        raise InputError(
            f"The store is in format {found[1]}, and this release reads format {STORE_FORMAT}. "
            "Upgrade connfit."
        )
    return found[0].removesuffix("0") if found else None


def _relocate(path: Path) -> None:
    new = (path.parent / "artifacts").as_uri() + "/"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            old = _artifact_root(database)
            for table, column in _PATH_COLUMNS if old not in (None, new) else ():
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"new": new, "old": old},
                )
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path} cannot be opened as an MLflow store ({error}). If it is damaged, move it "
            "away, and `connfit upload` will rebuild it from the runs' folders."
        ) from error


def open_experiment(client: MlflowClient, name: str) -> Experiment:
    """The experiment of this name, created if need be, whoever else is creating it."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        try:
            client.create_experiment(name, _location(client), _EXPERIMENT_TAGS)
        except MlflowException:
            if client.get_experiment_by_name(name) is None:
                raise
        experiment = client.get_experiment_by_name(name)
    assert experiment is not None
    if experiment.lifecycle_stage != "active":
        address = shlex.quote(without_passwords(client.tracking_uri))
        raise InputError(
            f"The MLflow experiment {name!r} has been deleted. Restore it with "
            f"`MLFLOW_TRACKING_URI={address} mlflow experiments restore -x "
            f"{experiment.experiment_id}`, or set tracking.experiment to another name."
        )
    return experiment


def _location(client: MlflowClient) -> str | None:
    """Beside a SQLite store, where MLflow would take the working directory. A server decides."""
    if not client.tracking_uri.startswith(_SQLITE):
        return None
    folder = Path(unquote(client.tracking_uri.removeprefix(_SQLITE))).parent
    return (folder / "artifacts" / os.urandom(4).hex()).as_uri()
