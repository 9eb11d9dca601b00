"""The two ends of a sweep: noting that it has begun, and saying what finished and what failed."""

import os
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from connfit.harness.jobs import Job, jobs_in
from connfit.harness.ledger import Ledger
from connfit.harness.sweeper import GridSweeper
from connfit.harness.tracking import recorder_for
from connfit.harness.workarounds import register_plugin


class SweepWatcher(Callback):
    """Hydra's callback. It offers connfit's sweeper, and keeps the sweep's config, which Hydra
    does not hand back to the command."""

    config: ClassVar[DictConfig | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        register_plugin(GridSweeper)
        SweepWatcher.config = config


def conclude(config: DictConfig, launch: str, complete: bool) -> int:
    """Print the sweep's outcome, and return the command's exit code."""
    folder, output_dir = Path(config.hydra.sweep.dir), Path(str(config.output_dir)).resolve()
    Ledger(output_dir).settle()
    found = {
        path: job for path, job in jobs_in(folder).items() if job.sweep == folder.resolve().name
    }
    if not found:
        return 1
    unfinished = {path: job for path, job in found.items() if not job.done}
    if (unfinished or not complete) and config.tracking.enabled:
        # A worker that was killed outright has left its run open. If the store cannot be reached
        # now, the next command closes that run.
        with suppress(Exception):
            for experiment in {job.experiment for job in found.values()}:
                recorder_for(output_dir, config.tracking.uri, experiment).settle()
    if config.study and complete and len(unfinished) < len(found):
        from connfit.harness.studies import conclude_study

        conclude_study(config.study, folder)
    counts = Counter(_outcome(job, launch) for job in found.values())
    print(
        f"\nSweep {os.path.relpath(folder)}: "
        + ", ".join(f"{n} {state}" for state, n in counts.items())
    )
    if counts["reused"] and not config.force:
        print("To redo finished work, add force=true.")
    if untracked := [job.untracked for job in found.values() if job.done and job.untracked]:
        print(f"{len(untracked)} results are not in MLflow ({untracked[0]}). Run `connfit upload`.")
    if complete and not unfinished:
        print("Next: `connfit compare` for a table and a plot, or `connfit ui`.")
        return 0
    sys.stdout.flush()
    for path, job in unfinished.items():
        print(_failure(path, job), file=sys.stderr)
    print("Run the same command again to do only what is missing.", file=sys.stderr)
    return 1


def _outcome(job: Job, launch: str) -> str:
    if job.done and job.launch != launch:
        return "reused"
    return "stopped" if job.state == "running" else job.state


def _failure(folder: Path, job: Job) -> str:
    label = f"job {folder.name} ({' '.join(job.overrides)})"
    if job.state != "failed":
        return f"KILLED {label}"
    return (
        f"FAILED {label}: {job.error}\n  Traceback in {os.path.relpath(folder / 'traceback.txt')}"
    )
