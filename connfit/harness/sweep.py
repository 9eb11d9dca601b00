"""The two ends of a sweep: checking its jobs, and saying what finished and what failed."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

from hydra.experimental.callback import Callback
from hydra.plugins.sweeper import Sweeper
from omegaconf import DictConfig

from connfit.harness.jobs import Job, jobs_in
from connfit.harness.tracking import recorder_for


class SweepWatcher(Callback):
    """Keeps the sweep's config, which Hydra does not hand back to the command."""

    config: ClassVar[DictConfig | None] = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        SweepWatcher.config = config


@contextmanager
def quick_validation() -> Iterator[None]:
    """Before it launches any job, Hydra composes them all, at a tenth of a second each. Only keys
    and the choices from groups can fail there, so one job for each combination of those will do."""
    validate = Sweeper.validate_batch_is_legal

    def representatives(sweeper: Any, batch: Sequence[Sequence[str]]) -> None:
        options = cache(sweeper.hydra_context.config_loader.get_group_options)

        def form(override: str) -> str:
            key = override.partition("=")[0]
            return (
                override if options(key.lstrip("+~").partition("@")[0]) or "{" in override else key
            )

        validate(sweeper, list({tuple(map(form, job)): job for job in batch}.values()))

    with patch.object(Sweeper, "validate_batch_is_legal", representatives):
        yield


def conclude(config: DictConfig, complete: bool) -> int:
    """Print the sweep's outcome, and return the command's exit code."""
    folder = Path(config.hydra.sweep.dir)
    found = jobs_in(folder)
    if not found:
        return 1
    unfinished = {path: job for path, job in found.items() if not job.done}
    if any(job.state == "running" for job in found.values()) and config.tracking.enabled:
        # A worker that was killed outright has left its run open. The next command would close it.
        with suppress(Exception):
            experiment = str(config.tracking.experiment)
            recorder_for(
                Path(config.output_dir).resolve(), config.tracking.uri, experiment
            ).settle()
    if config.study and complete and len(unfinished) < len(found):
        from connfit.harness.studies import conclude_study

        conclude_study(config.study, folder)
    counts = Counter("stopped" if job.state == "running" else job.state for job in found.values())
    print(
        f"\nSweep {os.path.relpath(folder)}: "
        + ", ".join(f"{n} {state}" for state, n in counts.items())
    )
    if counts["reused"]:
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


def _failure(folder: Path, job: Job) -> str:
    label = f"job {folder.name} ({' '.join(job.overrides)})"
    if job.state != "failed":
        return f"KILLED {label}"
    return (
        f"FAILED {label}: {job.error}\n  Traceback in {os.path.relpath(folder / 'traceback.txt')}"
    )
