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
from connfit.storage.records import json_bytes, read_versioned, whole_run, write_json
from connfit.storage.writing import OwnFiles

# Format 2 added the fields from ``launch`` on, 3 ``swept``, and 4 the rest. A result has a version
# of its own.
FORMAT_VERSION = 4
_POINTER_FORMAT = 1


def now() -> int:
    """The time in milliseconds, as MLflow counts it."""
    return int(1000 * time.time())


@dataclass
class Job:
    """One run as a command carried it out: what was asked, where, and how it ended.

    Attributes:
        overrides: the ``KEY=VALUE`` settings that it was given.
        sweep: the name of its sweep's folder, or None for a single run.
        experiment, register, all_metrics: the settings of those names under ``tracking``.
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
        label: the few words that tell it from the other jobs of its sweep.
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
        """Where the result of the job in ``folder`` is, unless it is gone."""
        if not self.done:
            return None
        source = (folder / self.source).resolve()
        forwarded = [read_pointer(_address(x, self.work), x) for x in (source.parent, source)]
        for place in filter(None, [source, *forwarded]):
            holder = finished_job(place)
            if holder and holder.work == self.work:
                return place
        return None

    def forward(self, folder: Path, target: Path) -> None:
        """Tell the jobs that reused the result in ``folder`` that it has moved to ``target``."""
        # A sweep's job may take its whole folder along. Above a single run's, nothing is written.
        base = folder.parent if self.sweep else folder
        write_pointer(_address(base, self.work), target, base)

    def write(self, folder: Path) -> None:
        files = OwnFiles(folder, "job")
        # Releases without manifests wrote job.json too, and it is known by its content.
        if "job.json" not in files.listed() and job_in(folder):
            files.adopt(["job.json"])
        files.write({"job.json": json_bytes({"format_version": FORMAT_VERSION, **asdict(self)})})

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = read_versioned(folder / "job.json", FORMAT_VERSION)
        del record["format_version"]
        try:
            return cls(**record)
        except TypeError as error:
            raise InputError(f"{folder / 'job.json'} is damaged. Run its job again.") from error


def job_in(folder: Path) -> Job | None:
    """The job of this folder, or None if it has no readable one."""
    with suppress(OSError, InputError):
        return Job.read(folder)
    return None


def finished_job(folder: Path) -> Job | None:
    """The job whose own result is in this folder, if there is one."""
    job = job_in(folder)
    if job and job.state == "finished" and (whole_run(folder) / "result.json").is_file():
        return job
    return None


def write_pointer(path: Path, folder: Path, base: Path) -> None:
    """Store a folder's path relative to ``base``, so that both can be moved together."""
    write_json(path, {"format_version": _POINTER_FORMAT, "folder": os.path.relpath(folder, base)})


def read_pointer(path: Path, base: Path) -> Path | None:
    """None if the pointer is missing or damaged: its work is then simply not found."""
    try:
        return (base / read_versioned(path, _POINTER_FORMAT)["folder"]).resolve()
    except (FileNotFoundError, InputError, KeyError):
        return None


def _address(base: Path, work: str) -> Path:
    """The pointer to where some work has been moved."""
    return base / ".moved" / f"{work}.json"
