"""A job's folder: reading what it found, and taking it over for a new job."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from connfit.harness.reuse import Ledger
from connfit.storage.jobs import Job, job_in
from connfit.storage.records import read_summary
from connfit.storage.replacing import (
    JOB_FILES,
    check_folder,
    clear_folder,
    holds_result,
    unlisted_job_files,
)
from connfit.storage.writing import OwnFiles


def read_result(folder: str | Path) -> dict[str, Any]:
    """What a finished run found, without loading its tables or its model.

    Returns:
        The content of the run's ``result.json``, such as its ``name``, ``evidence`` and
        ``warnings``, with its ``metrics`` and its ``config`` added.
    """
    record, metrics, config = read_summary(Path(folder).expanduser())
    return record | {"metrics": metrics, "config": config}


class JobFolder:
    """The folder that Hydra has given a job. Nothing in it changes before ``claim``.

    Args:
        sweep_folder: that of the job's sweep, or None for a single run.
        hydra_files: the content of Hydra's records of the job, by name.
    """

    def __init__(
        self,
        path: Path,
        sweep_folder: Path | None,
        ledger: Ledger,
        hydra_files: Mapping[str, bytes],
    ) -> None:
        self.path, self.is_claimed = path, False
        self._sweep_folder, self._ledger, self._hydra_files = sweep_folder, ledger, hydra_files

    def check(self) -> None:
        """Raise InputError if a file of the user's is where the job may write."""
        # Reading a result needs neither, and they load the solvers.
        from connfit.report import page
        from connfit.storage.folder import check_run_folder

        key = "hydra.sweep.dir" if self._sweep_folder else "hydra.run.dir"
        check_run_folder(self.path, page.file_names(), elsewhere=key)
        check_folder(self.path, "job", [*JOB_FILES, *self._hydra_files], key)

    def claim(self) -> None:
        """Make the folder this job's: move any earlier result aside, and add Hydra's records."""
        if self.is_claimed:
            return
        self.check()
        if self._has_something_to_keep():
            is_in_sweep = self._sweep_folder and self._sweep_folder in self.path.parents
            named_folder = self._sweep_folder if is_in_sweep else None
            moved = self._ledger.set_aside(self.path, named_folder or self.path)
            print(f"The folder's earlier run is now in {os.path.relpath(moved)}.", flush=True)
        else:
            clear_folder(self.path)
        OwnFiles(self.path, "job").write(self._hydra_files)
        self.is_claimed = True

    def store(self, job: Job, traceback: str = "") -> None:
        """Write the job's record, and the traceback of its failure if it has one."""
        self.claim()
        job.write(self.path)
        if traceback:
            OwnFiles(self.path, "job").write({"traceback.txt": traceback.encode(errors="replace")})

    def copy_run_from(self, source: Path) -> None:
        """Give the folder the files of another's run."""
        self.claim()
        files = OwnFiles(self.path, "run")
        with files.staging() as staging:
            for name in OwnFiles(source, "run").unchanged():
                # With a link, an edit here would spoil the original too.
                (staging / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, staging / name)
            files.swap_in()

    def run_files(self) -> dict[str, int]:
        """The size of each file of the run, by its name. The user's own are no part of it."""
        names = OwnFiles(self.path, "run").unchanged()
        return {name: (self.path / name).stat().st_size for name in names}

    def _has_something_to_keep(self) -> bool:
        if unlisted_job_files(self.path):
            return True
        job = job_in(self.path)
        if job and job.state == "reused" and job.result_in(self.path):
            # Its result is safe in the folder that it was reused from.
            return False
        return holds_result(self.path)
