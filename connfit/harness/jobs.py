"""A job's record, ``job.json``, and how a job finds the folder that holds its result."""

import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from connfit.harness.processes import is_dead
from connfit.storage.records import read_versioned, write_json

# Format 2 added the fields from ``launch`` on. A run's folder has a version of its own.
FORMAT_VERSION = 2
_POINTER_FORMAT = 1
_JOB_FILES = ("job.json", "traceback.txt")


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

    @property
    def done(self) -> bool:
        return self.state in ("finished", "reused")

    @property
    def work(self) -> str:
        """The fingerprint together with the user's code. Jobs that share it have one result."""
        if not self.modules:
            return self.fingerprint
        text = json.dumps([self.fingerprint, self.modules], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def result_in(self, folder: Path) -> Path | None:
        """Where the result of the job in ``folder`` is, unless it is gone or was overwritten."""
        return locate((folder / self.source).resolve(), self.work) if self.done else None

    def write(self, folder: Path) -> None:
        write_json(folder / "job.json", {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The stored job. If its process died without a word, it is given as killed."""
        job = cls._stored(folder)
        if job.state == "running" and is_dead(job.host, job.process):
            # It may have finished between the reading and its death.
            job = cls._stored(folder)
            if job.state == "running":
                job.state, job.error = (
                    "killed",
                    "Its process died, as by SIGKILL or lack of memory.",
                )
        return job

    @classmethod
    def _stored(cls, folder: Path) -> Self:
        record = read_versioned(folder / "job.json", FORMAT_VERSION)
        del record["format_version"]
        return cls(**record)


def jobs_in(folder: Path) -> dict[Path, Job]:
    """The jobs at or below a folder, in the order of their numbers."""
    folders = sorted(
        (p.parent for p in folder.rglob("job.json")), key=lambda p: (p.parent, len(p.name), p.name)
    )
    return {found: Job.read(found) for found in folders}


def result_files(folder: Path) -> dict[str, os.stat_result]:
    """Every file in a run's folder but the job's own and the hidden ones, such as Hydra's."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names):
            name = path.relative_to(folder).as_posix()
            hidden = path.name.startswith(".") or path.suffix == ".partial"
            if not hidden and name not in _JOB_FILES and path.is_file():
                found[name] = path.stat()
    return found


def locate(folder: Path, work: str) -> Path | None:
    """``folder`` if it holds this finished work, or else the place to which that was moved."""
    if _holds(folder, work):
        return folder
    moved = read_pointer(forwarding_address(folder, work), folder.parent)
    return moved if moved and _holds(moved, work) else None


def _holds(folder: Path, work: str) -> bool:
    needed = ("job.json", "result.json", "metrics.json", "report.html")
    if not all((folder / name).is_file() for name in needed):
        return False
    holder = Job.read(folder)
    return (holder.state, holder.work) == ("finished", work)


def forwarding_address(folder: Path, work: str) -> Path:
    """The file that says where the work that was in ``folder`` has been moved."""
    return folder.parent / ".moved" / f"{work}.json"


def write_pointer(path: Path, folder: Path, base: Path) -> None:
    """Store a folder's path relative to ``base``, so that both can be moved together."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_json(path, {"format_version": _POINTER_FORMAT, "folder": os.path.relpath(folder, base)})


def read_pointer(path: Path, base: Path) -> Path | None:
    try:
        return (base / read_versioned(path, _POINTER_FORMAT)["folder"]).resolve()
    except FileNotFoundError:
        return None
