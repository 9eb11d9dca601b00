"""Doing each piece of work once: what makes two jobs the same, and where finished work is.

Two jobs are the same if their fingerprints agree, which cover the settings, the data and connfit's
code, and if the user's own modules are unchanged. An output folder keeps a ledger of its jobs:

    finished/   for each fingerprint, the folder that holds the result
    running/    the folders of the jobs under way
    locks/      held while a piece of work is done, or a folder is in use
    replaced/   earlier jobs, moved out of a folder that was used again
"""

import hashlib
import importlib.util
import json
import os
import platform
import re
import sys
import sysconfig
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import connfit
from connfit.errors import InputError
from connfit.harness.processes import DIED, host, identity, is_dead
from connfit.storage.jobs import Job, finished_job, job_in, read_pointer, write_pointer
from connfit.storage.replacing import clear_folder, copy_aside
from connfit.storage.writing import OwnFiles, locked

_LIBRARIES = ("numpy", "scipy", "scikit-learn", "hydra-core", "mlflow")
_IN_A_LIBRARY = re.compile(
    f"site-packages|dist-packages|^{re.escape(sysconfig.get_path('stdlib'))}"
)
_RUNNING_ENTRY = re.compile(r"(?P<process>\d+ \d+) (?P<host>.+)")
# The digest of each of the user's modules as it was when this process imported it.
_imported: dict[str, str] = {}


def fingerprint(config: dict[str, Any], data_digest: str) -> str:
    """A digest of the settings, the data and connfit's code."""
    text = json.dumps([config, data_digest, code_version()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def code_version() -> str:
    """A digest of connfit's source, so that an edit counts as a new version."""
    root, digest = Path(connfit.__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob("*.*")):
        parts = path.relative_to(root).parts
        if path.is_file() and parts[0] != "conf" and "__pycache__" not in parts:
            digest.update("/".join(parts).encode() + path.read_bytes())
    return digest.hexdigest()[:16]


@cache
def versions() -> dict[str, str]:
    """The versions of connfit, its source, Python and the chief libraries."""
    own = {
        "connfit": connfit.__version__,
        "code": code_version(),
        "python": platform.python_version(),
    }
    return own | {name: version(name) for name in _LIBRARIES}


@cache
def first_job_started() -> float:
    """When this was first called, which is before any module of the user's is imported."""
    return time.time()


def user_modules(packages: Collection[str]) -> dict[str, str]:
    """A digest of each module of the user's that is imported now.

    A module is the user's if it is in one of ``packages``, which the config names, or is not
    installed in site-packages. Called after a run, this finds the modules that ``fit`` imports too.
    A config that names no package runs none of the user's code.
    """
    if not packages:
        return {}
    digests = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        package = name.partition(".")[0]
        if not isinstance(file, str) or package in ("connfit", "__main__", "__mp_main__"):
            continue
        if (package in packages or not _IN_A_LIBRARY.search(file)) and Path(file).is_file():
            if name not in _imported:
                # Of a file that was saved meanwhile, nobody knows which version was imported.
                was_edited = Path(file).stat().st_mtime > first_job_started()
                _imported[name] = "edited during the run" if was_edited else _digest(file)
            digests[name] = _imported[name]
    return digests


def _are_unchanged(modules: Mapping[str, str]) -> bool:
    """Whether importing each of these modules now would give the code that has this digest."""
    for name, digest in modules.items():
        try:
            file = getattr(sys.modules.get(name), "__file__", None)
            file = file or getattr(importlib.util.find_spec(name), "origin", None)
            if file is None or _digest(file) != digest:
                return False
        except (ImportError, OSError, ValueError):
            return False
    return True


def _digest(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:16]


class Ledger:
    """What an output folder knows of its jobs: which are finished, and which are under way."""

    def __init__(self, output_dir: Path) -> None:
        self.root = output_dir.resolve()

    def remember(self, job: Job, folder: Path) -> None:
        write_pointer(self._entry(job), folder, self.root)

    def recall(self, job: Job, own_folder: Path | None) -> Path | None:
        """A folder that holds this job's result, whole, unedited and made by the same code."""
        for folder in filter(None, [own_folder, read_pointer(self._entry(job), self.root)]):
            earlier = finished_job(folder)
            if not earlier or earlier.fingerprint != job.fingerprint:
                continue
            is_whole = set(earlier.files) <= set(OwnFiles(folder, "run").unchanged())
            if is_whole and _are_unchanged(earlier.modules):
                return folder
        return None

    def lock(self, subject: str, waiting: str) -> AbstractContextManager[None]:
        """Let one process at a time work on a subject. Any other prints ``waiting``."""
        name = hashlib.sha256(os.fsencode(subject)).hexdigest()[:24]
        return locked(self.root / "locks" / f"{name}.lock", waiting)

    @contextmanager
    def running(self, folder: Path) -> Iterator[None]:
        """List a job as under way, so that ``settle`` finds it if its process is killed."""
        entry = self.root / "running" / f"{identity()} {host()}.json"
        write_pointer(entry, folder, self.root)
        try:
            yield
        finally:
            # A job that could not store its ending stays listed.
            job = job_in(folder)
            if job is None or job.state != "running":
                entry.unlink(missing_ok=True)

    def settle(self) -> None:
        """Write ``killed`` into the job.json of each job whose process on this machine has died."""
        for entry in self.root.glob("running/*.json"):
            owner, folder = _RUNNING_ENTRY.fullmatch(entry.stem), read_pointer(entry, self.root)
            if not (owner and folder and is_dead(owner["host"], owner["process"])):
                continue
            with suppress(OSError, InputError):
                job = job_in(folder)
                if job and job.state == "running" and job.process == owner["process"]:
                    replace(job, state="killed", error=DIED).write(folder)
                entry.unlink()

    def set_aside(self, folder: Path, named_folder: Path) -> Path:
        """Move a run and its job to ``replaced``, where whatever refers to them still finds them.

        The user's own files stay in ``folder``.

        Args:
            named_folder: the folder that the command named, which is ``folder`` or its sweep's.
        """
        job = job_in(folder)
        launch = job.launch if job and re.fullmatch(r"[\d_-]+", job.launch) else "earlier"
        target = self.vacancy(f"{named_folder.name}_{launch}" / folder.relative_to(named_folder))
        copy_aside(folder, target)
        if job and job.state == "finished" and read_pointer(self._entry(job), self.root) == folder:
            self.remember(job, target)
        clear_folder(folder)
        return target

    def vacancy(self, name: Path) -> Path:
        """A path in ``replaced`` that is not taken, as near to this name as can be."""
        path = self.root / "replaced" / name
        while path.exists():
            path = path.with_name(f"{path.name}_")
        return path

    def is_set_aside(self, folder: Path) -> bool:
        return folder.is_relative_to(self.root / "replaced")

    def _entry(self, job: Job) -> Path:
        return self.root / "finished" / f"{job.fingerprint}.json"
