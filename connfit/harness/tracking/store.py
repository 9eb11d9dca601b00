"""The MLflow store: its address, its experiments, its pages of results, and its files.

A SQLite store is created so that no race or kill can break it, and is followed when it moves.
"""

import os
import shlex
import sqlite3
import stat
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlparse

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, ExperimentTag
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from connfit._secrets import redacted
from connfit.errors import InputError
from connfit.storage.writing import link_or_copy

STORE_FORMAT = "1"
_FORMAT_TAG = "connfit.store_format"
# The kind makes MLflow's pages open on the runs, and not on its tools for language models.
_EXPERIMENT_TAGS = {
    "connfit.experiment": "true",
    "mlflow.experimentKind": "custom_model_development",
}
_SQLITE = "sqlite:///"
# Where MLflow's database holds the absolute paths of files.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
# A smaller file costs little to copy, and is the kind that people edit.
_SMALLEST_SHARED = 16_000


def tracking_uri(output_dir: str | Path = "outputs", uri: str | None = None) -> str:
    """The store's address, for ``mlflow.set_tracking_uri``.

    It is ``uri``, or ``MLFLOW_TRACKING_URI``, or the database in ``output_dir``. A SQLite store
    is created if it is new, and its paths are mended if its folder has been moved or copied.
    """
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
    if uri and not uri.startswith(_SQLITE):
        return uri
    path = (_database_of(uri) if uri else Path(output_dir) / "mlflow.db").resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _create(path)
        _relocate(path)
    return _address(path)


def _address(path: Path) -> str:
    return _SQLITE + quote(path.as_posix(), safe="/:")


def _database_of(address: str) -> Path:
    return Path(unquote(address.removeprefix(_SQLITE)))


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


def _relocate(path: Path) -> None:
    """Point the store's paths at the artifacts beside it, if they were elsewhere."""
    new_root = (path.parent / "artifacts").as_uri() + "/"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            old_root = _artifact_root(database)
            if old_root in (None, new_root):
                return
            for table, column in _PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"new": new_root, "old": old_root},
                )
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path} cannot be opened as an MLflow store ({error}), and was left as it is. Move it "
            "away, and `connfit upload` will make a store from the runs' folders."
        ) from error


def _artifact_root(database: sqlite3.Connection) -> str | None:
    """Where the store believes its artifacts to be, or None if connfit did not make it."""
    row = database.execute(
        "SELECT artifact_location, value FROM experiments JOIN experiment_tags "
        "USING (experiment_id) WHERE experiment_id = 0 AND key = ?",
        [_FORMAT_TAG],
    ).fetchone()
    if row is None:
        return None
    first_experiment_location, store_format = row
    if store_format != STORE_FORMAT:
        raise InputError(
            f"The store is in format {store_format}, and this release reads format "
            f"{STORE_FORMAT}. Upgrade connfit."
        )
    return first_experiment_location.removesuffix("0")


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
        address = shlex.quote(redacted(client.tracking_uri))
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
    folder = _database_of(client.tracking_uri).parent
    return (folder / "artifacts" / os.urandom(4).hex()).as_uri()


def all_pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Every result of one of a client's searches, which gives them a page at a time."""
    token = None
    while True:
        page = search(*arguments, **options, page_token=token)
        yield from page
        if not (token := page.token):
            return


def share_file(source: Path, location: str, name: str) -> bool:
    """Make a run's file an artifact without storing it twice, or return False.

    The artifact is a hard link: a second name for the same bytes, which outlives the first. It is
    made read-only, since a change under either name would show under both.

    Args:
        location: the address of the artifacts of a run or a model.
        name: the file's path among them.
    """
    # Windows refuses to delete a file that is read-only.
    if os.name != "posix" or urlparse(location).scheme not in ("", "file"):
        return False
    status = source.lstat()
    if status.st_size < _SMALLEST_SHARED or status.st_uid != os.getuid():
        return False
    target = Path(local_file_uri_to_path(location), name)
    if target.exists() and target.samefile(source):
        return True
    link_or_copy(source, target)
    if target.samefile(source):
        target.chmod(status.st_mode & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
    return True
