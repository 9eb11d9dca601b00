"""A job's record, ``job.json``, and the pointers that lead from a job to its result."""

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from connfit.errors import InputError
from connfit.storage.records import read_versioned, write_json

# Format 2 added the fields from ``launch`` on, and 3 ``swept``. A result has a version of its own.
FORMAT_VERSION = 3
_POINTER_FORMAT = 1


def now() -> int:
    return int(1000 * time.time())


@dataclass
class Job:
    """
    Attributes:
        state: ``running``, ``finished``, ``reused``, ``failed`` or ``killed``.
        fingerprint: a digest of the settings, the data and connfit's code.
        source: for reused work, the folder that holds it, relative to this job's.
        untracked: why MLflow lacks the result, if it does.
        launch: when the command was given. The jobs of one sweep share it.
        command: the shell command that does this job again.
        host, process: where the job runs, so that a later command can tell if it was killed.
        modules: a digest of each module of the user's own that the job imported.
        files: the size of each file that the run wrote, by its path in the folder.
        swept: the keys to which the job's sweep gave several values.
    """

    name: str
    overrides: list[str]
    sweep: str | None
    experiment: str
    register: str | None
    state: str = "running"
    data_name: str = ""
    fingerprint: str = ""
    source: str = "."
    error: str = ""
    untracked: str = ""
    started: int = field(default_factory=now)
    ended: int | None = None
    versions: dict[str, str] = field(default_factory=dict)
    launch: str = ""
    command: str = ""
    host: str = ""
    process: str = ""
    modules: dict[str, str] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    swept: list[str] = field(default_factory=list)
    label: str = ""
    all_metrics: bool = False

    @property
    def done(self) -> bool:
        return self.state in ("finished", "reused")

    @property
    def swept_values(self) -> list[str]:
        """The overrides that tell the job from the others of its sweep."""
        return [x for x in self.overrides if x.partition("=")[0].lstrip("+") in self.swept]

    @property
    def work(self) -> str:
        """The fingerprint together with the user's code. Jobs that share it have one result."""
        if not self.modules:
            return self.fingerprint
        text = json.dumps([self.fingerprint, self.modules], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def result_in(self, folder: Path) -> Path | None:
        """Where the result of the job in ``folder`` is, unless it is gone or was overwritten."""
        source = (folder / self.source).resolve()
        for place in (source, read_pointer(forwarding_address(source, self.work), source.parent)):
            if self.done and place and (holder := finished_job(place)) and holder.work == self.work:
                return place
        return None

    def write(self, folder: Path) -> None:
        write_json(folder / "job.json", {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = read_versioned(folder / "job.json", FORMAT_VERSION)
        del record["format_version"]
        try:
            return cls(**record)
        except TypeError as error:
            raise InputError(f"{folder / 'job.json'} is damaged. Run its job again.") from error


def finished_job(folder: Path) -> Job | None:
    """The job whose own result is in this folder, if there is one."""
    with suppress(FileNotFoundError, InputError):
        if (job := Job.read(folder)).state == "finished" and (folder / "result.json").is_file():
            return job
    return None


def result_files(folder: Path) -> dict[str, os.stat_result]:
    """Every file in a run's folder but the job's own and the hidden ones, such as Hydra's."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names):
            name = path.relative_to(folder).as_posix()
            hidden = path.name.startswith(".") or path.suffix == ".partial"
            if not hidden and name not in ("job.json", "traceback.txt") and path.is_file():
                found[name] = path.stat()
    return found


def forwarding_address(folder: Path, work: str) -> Path:
    """The file that says where the work that was in ``folder`` has been moved."""
    return folder.parent / ".moved" / f"{work}.json"


def write_pointer(path: Path, folder: Path, base: Path) -> None:
    """Store a folder's path relative to ``base``, so that both can be moved together."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {"format_version": _POINTER_FORMAT, "folder": os.path.relpath(folder, base)})


def read_pointer(path: Path, base: Path) -> Path | None:
    """None if the pointer is missing or damaged: its work is then simply not found."""
    try:
        return (base / read_versioned(path, _POINTER_FORMAT)["folder"]).resolve()
    except (FileNotFoundError, InputError, KeyError):
        return None
