"""The two ends of a sweep: noting that it has begun, and saying what became of every job."""

import os
import shlex
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from connfit.harness.ledger import Ledger
from connfit.harness.overrides import output_flag
from connfit.harness.sweeper import GridSweeper
from connfit.harness.tracking import recorder_for
from connfit.harness.workarounds import register_plugin
from connfit.storage.runs import jobs_in


class SweepWatcher(Callback):
    """Hydra's callback. It offers connfit's sweeper, and keeps what Hydra hands neither to the
    command nor to its jobs: the sweep's config, and the keys that have several values."""

    config: ClassVar[DictConfig | None] = None
    swept: ClassVar[list[str]] = []

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        register_plugin(GridSweeper)
        SweepWatcher.config, GridSweeper.n_jobs = config, 0
        typed: Any = OmegaConf.to_container(config.hydra.overrides.task, resolve=False)
        studied = [f"{k}={v}" for k, v in (config.hydra.sweeper.get("params") or {}).items()]
        overrides = OverridesParser.create().parse_overrides([*studied, *typed])
        is_swept = {each.key_or_group: each.is_sweep_override() for each in overrides}
        SweepWatcher.swept[:] = filter(is_swept.get, is_swept)


def conclude(config: DictConfig, launch: str, stopped_by: str = "") -> int:
    """Print the sweep's outcome, and return the command's exit code."""
    folder, output_dir = Path(config.hydra.sweep.dir), Path(str(config.output_dir))
    Ledger(output_dir).settle()
    jobs = {path: x for path, x in jobs_in(folder).items() if x.sweep == folder.resolve().name}
    done = [job for job in jobs.values() if job.done]
    # If the store cannot be reached now, the next command does this.
    with suppress(Exception):
        for experiment in {job.experiment for job in jobs.values() if config.tracking.enabled}:
            recorder_for(output_dir.resolve(), config.tracking.uri, experiment).tidy()
    if config.study and done and not stopped_by:
        from connfit.harness.compare import conclude_study

        conclude_study(config.study, folder, **config.get(config.study, {}))

    counts = Counter(
        "reused" if job.done and job.launch != launch else job.state.replace("running", "stopped")
        for job in jobs.values()
    ) + Counter({"not started": GridSweeper.n_jobs - len(jobs)})
    print(f"\nSweep {os.path.relpath(folder)}: {', '.join(f'{n} {x}' for x, n in counts.items())}")
    if counts["reused"] and not config.force:
        print("To redo finished work, add force=true.")
    flag = output_flag(config.output_dir)
    if untracked := [job.untracked for job in done if job.untracked]:
        print(f"{len(untracked)} not in MLflow ({untracked[0]}). Run `connfit upload{flag}`.")
    if len(done) == counts.total() and not stopped_by:
        compare = shlex.join(["connfit", "compare", os.path.relpath(folder)])
        browse = f", or `connfit ui{flag}`" if config.tracking.enabled else ""
        print(f"Next: `{compare}` for a table and a plot{browse}.")
        return 0

    reasons: dict[str, list[str]] = {}
    for path, job in jobs.items():
        if job.state in ("failed", "killed"):
            line = f"{job.state.upper()} job {path.name} ({' '.join(job.swept_values) or job.name})"
            reasons.setdefault(job.error, []).append(line)
    sys.stdout.flush()
    for reason, lines in reasons.items():
        print(*lines, f"  {reason}", sep="\n", file=sys.stderr)
    if stopped_by and stopped_by not in reasons:
        print(f"The sweep stopped. {stopped_by}", file=sys.stderr)
    if counts["failed"]:
        print("Each failed job's folder has a traceback.txt.", file=sys.stderr)
    print("Run the same command again to do only what is missing.", file=sys.stderr)
    return 1
