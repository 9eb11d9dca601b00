"""What an output folder knows of its jobs: which are finished, and which are under way.

finished/   for each fingerprint, the folder that holds the result
running/    the folders of the jobs under way
locks/      held while a piece of work is done, or a sweep's folder is in use
replaced/   earlier jobs, moved out of a sweep's folder that was used again
"""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from connfit.errors import InputError
from connfit.harness.processes import DIED, host, identity, is_dead
from connfit.harness.provenance import unchanged
from connfit.storage.jobs import (
    Job,
    finished_job,
    forwarding_address,
    read_pointer,
    result_files,
    write_pointer,
)


class Ledger:
    def __init__(self, output_dir: Path) -> None:
        self.root = output_dir.resolve()

    def remember(self, job: Job, folder: Path) -> None:
        write_pointer(self._entry(job), folder, self.root)

    def recall(self, job: Job, own_folder: Path | None) -> Path | None:
        """A folder that holds this job's result, whole and made by the same code."""
        for folder in filter(None, [own_folder, read_pointer(self._entry(job), self.root)]):
            earlier = finished_job(folder)
            if not earlier or earlier.fingerprint != job.fingerprint:
                continue
            sizes = {name: stat.st_size for name, stat in result_files(folder).items()}
            if earlier.files.items() <= sizes.items() and unchanged(earlier.modules):
                return folder
        return None

    def _entry(self, job: Job) -> Path:
        return self.root / "finished" / f"{job.fingerprint}.json"

    @contextmanager
    def lock(self, subject: str, waiting: str) -> Iterator[None]:
        """Let one process at a time work on a subject. The lock ends with its process."""
        name = hashlib.sha256(os.fsencode(subject)).hexdigest()[:24]
        lock = FileLock(self.root / "locks" / f"{name}.lock")
        with ExitStack() as stack:
            try:
                stack.enter_context(lock.acquire(timeout=1))
            except Timeout:
                print(waiting, file=sys.stderr, flush=True)
                stack.enter_context(lock.acquire())
            except (NotImplementedError, OSError):
                # Some clusters' file systems have no locks. At worst, a job is then done twice.
                pass
            yield

    @contextmanager
    def running(self, folder: Path) -> Iterator[None]:
        """List a job as under way, so that ``settle`` finds it if its process is killed."""
        entry = self.root / "running" / f"{identity()} {host()}.json"
        write_pointer(entry, folder, self.root)
        try:
            yield
        finally:
            with suppress(OSError, InputError):
                if not (folder / "job.json").exists() or Job.read(folder).state != "running":
                    entry.unlink()

    def settle(self) -> None:
        """Write ``killed`` into the job.json of each job whose process on this machine has died."""
        for entry in self.root.glob("running/*.json"):
            pid, started, its_host = entry.stem.split(" ", 2)
            if not is_dead(its_host, f"{pid} {started}"):
                continue
            with suppress(OSError, InputError):
                if (folder := read_pointer(entry, self.root)) and (folder / "job.json").exists():
                    job = Job.read(folder)
                    if (job.state, job.process) == ("running", f"{pid} {started}"):
                        replace(job, state="killed", error=DIED).write(folder)
                entry.unlink()

    def set_aside(self, folder: Path, sweep_folder: Path) -> Path:
        """Move a job out of a sweep's folder, so that whatever refers to it still finds it."""
        job = Job.read(folder)
        target = self.root / "replaced" / f"{sweep_folder.name}_{job.launch or 'earlier'}"
        target /= folder.relative_to(sweep_folder)
        while target.exists():
            target = target.with_name(f"{target.name}_")
        target.parent.mkdir(parents=True, exist_ok=True)
        if job.state == "finished":
            write_pointer(forwarding_address(folder, job.work), target, folder.parent)
        shutil.move(folder, target)
        if job.state == "reused":
            job.source = os.path.relpath((folder / job.source).resolve(), target)
            job.write(target)
        elif job.state == "finished" and read_pointer(self._entry(job), self.root) == folder:
            self.remember(job, target)
        return target

    def is_set_aside(self, folder: Path) -> bool:
        return folder.is_relative_to(self.root / "replaced")
