"""A job's record, ``job.json``, and the index by which finished work is recognised."""

import hashlib
import json
import os
import platform
import sys
import time
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import connfit
from connfit.harness.flat import flattened
from connfit.storage.records import read_versioned, write_json

# The format of job.json and of the index. A run's folder has a version of its own.
FORMAT_VERSION = 1
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "hydra-core", "mlflow")


def now() -> int:
    return int(1000 * time.time())


@dataclass
class Job:
    """
    Attributes:
        state: ``running``, ``finished``, ``reused``, ``failed`` or ``killed``.
        source: for reused work, the folder that holds it, relative to this job's.
        untracked: why MLflow lacks the result, if it does.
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

    @property
    def done(self) -> bool:
        return self.state in ("finished", "reused")

    def result_in(self, folder: Path) -> Path | None:
        """Where the result of the job in ``folder`` is, unless it is gone or was overwritten."""
        source = (folder / self.source).resolve()
        needed = ("job.json", "result.json", "metrics.json", "report.html")
        if not (self.done and all((source / name).is_file() for name in needed)):
            return None
        holder = Job.read(source)
        return (
            source if (holder.state, holder.fingerprint) == ("finished", self.fingerprint) else None
        )

    def write(self, folder: Path) -> None:
        write_json(folder / "job.json", {"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = read_versioned(folder / "job.json", FORMAT_VERSION)
        del record["format_version"]
        return cls(**record)


def jobs_in(folder: Path) -> dict[Path, Job]:
    """The jobs at or below a folder, in the order of their numbers."""
    folders = sorted(
        (p.parent for p in folder.rglob("job.json")), key=lambda p: (p.parent, len(p.name), p.name)
    )
    return {found: Job.read(found) for found in folders}


@cache
def versions() -> dict[str, str]:
    own = {
        "connfit": connfit.__version__,
        "code": code_version(),
        "python": platform.python_version(),
    }
    return own | {name: version(name) for name in _LIBRARIES}


@cache
def code_version() -> str:
    """A digest of connfit's source, so that an edit counts as a new version."""
    root, digest = Path(connfit.__file__).parent, hashlib.sha256()
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.html")]):
        if path.parent.name != "conf":
            digest.update(path.relative_to(root).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def fingerprint(config: dict[str, Any], data_digest: str) -> str:
    """A digest of the settings, the data and the code, with that of the user's own targets."""
    digest = hashlib.sha256(
        json.dumps([config, data_digest, code_version()], sort_keys=True).encode()
    )
    for key, target in sorted(flattened(config).items()):
        if key.endswith("_target_") and not target.startswith("connfit."):
            module = sys.modules.get(target.rpartition(".")[0])
            if source := getattr(module, "__file__", None):
                digest.update(Path(source).read_bytes())
    return digest.hexdigest()


def remember(output_dir: Path, job: Job, folder: Path) -> None:
    index = output_dir / "finished"
    index.mkdir(parents=True, exist_ok=True)
    entry = {"format_version": FORMAT_VERSION, "folder": os.path.relpath(folder, output_dir)}
    write_json(index / f"{job.fingerprint}.json", entry)


def recall(output_dir: Path, job: Job) -> Path | None:
    """The folder in which this job's work was finished, if it still holds it."""
    try:
        entry = read_versioned(output_dir / "finished" / f"{job.fingerprint}.json", FORMAT_VERSION)
        folder = (output_dir / entry["folder"]).resolve()
        earlier = Job.read(folder)
    except FileNotFoundError:
        return None
    return earlier.result_in(folder) if earlier.fingerprint == job.fingerprint else None
