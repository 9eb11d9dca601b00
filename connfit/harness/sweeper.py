"""connfit's Hydra sweeper, which launches a job for every combination of the values given.

It reads a sweep as Hydra's basic sweeper does. It checks a large one much sooner, and it looks
after a folder that holds an earlier sweep.
"""

import io
import os
import time
from collections.abc import Sequence
from contextlib import redirect_stderr
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from connfit.errors import InputError
from connfit.harness import workarounds
from connfit.harness.ledger import Ledger
from connfit.harness.rerun import public
from connfit.storage.runs import jobs_in


class GridSweeper(Sweeper):
    # How many jobs the last sweep had, which its folder cannot tell if some never started.
    n_jobs: ClassVar[int] = 0

    def __init__(self, max_batch_size: int | None, params: dict[str, Any] | None) -> None:
        self.max_batch_size, self.params = max_batch_size, params or {}

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self.hydra_context, self.config = hydra_context, config
        self.loader = hydra_context.config_loader
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )
        workarounds.end_workers_with_command(self.launcher)

    def sweep(self, arguments: list[str]) -> list[Any]:
        assert self.config is not None
        jobs = self._combinations([*(f"{k}={v}" for k, v in self.params.items()), *arguments])
        size, GridSweeper.n_jobs = self.max_batch_size, len(jobs)
        if size is not None and not (isinstance(size, int) and size > 0):
            raise InputError(f"hydra.sweeper.max_batch_size is {size}. Give 1 or more, or null.")
        size = size or len(jobs) or 1
        self.validate_batch_is_legal(self._representatives(jobs))
        folder = Path(self.config.hydra.sweep.dir).resolve()
        # In a sweep over output_dir, this config holds the default.
        ledger = Ledger(Path(str(self.config.output_dir)))
        with ledger.lock(str(folder), f"Waiting for another sweep that is using {folder}."):
            folder.mkdir(parents=True, exist_ok=True)
            _make_room(ledger, folder, jobs)
            OmegaConf.save(self.config, folder / "multirun.yaml")
            return [self._launch(jobs[i : i + size], i) for i in range(0, len(jobs), size)]

    def _combinations(self, arguments: list[str]) -> list[list[str]]:
        """Each job's overrides. A key that is given twice takes its later values."""
        choices = {}
        for override in OverridesParser.create(self.loader).parse_overrides(arguments):
            key = override.get_key_element()
            if not override.is_sweep_override():
                values = [override.get_value_element_as_str()]
            elif override.is_discrete_sweep():
                values = list(override.sweep_string_iterator())
            else:
                raise InputError(
                    f"Cannot sweep over {override.input_line}. List the values, as in {key}=1,2,3, "
                    f"or give a range, as in {key}=range(1,4)."
                )
            choices[key] = [f"{key}={value}" for value in values]
        return [list(job) for job in product(*choices.values())]

    def _representatives(self, jobs: list[list[str]]) -> list[list[str]]:
        """Composing a job's config takes a tenth of a second. Only its keys and its choices from
        groups can fail there, so it is enough to try one job for each combination of those."""
        options = cache(self.loader.get_group_options)

        def form(override: str) -> str:
            key = override.partition("=")[0]
            is_group = options(key.lstrip("+~").partition("@")[0])
            return override if is_group or "{" in override else key

        return list({tuple(map(form, job)): job for job in jobs}.values())

    def _launch(self, batch: Sequence[Sequence[str]], first: int) -> list[Any]:
        assert self.launcher is not None
        started = time.time()
        try:
            returns = self.launcher.launch(batch, initial_job_idx=first)
        except Exception:
            workarounds.await_submitted(self.launcher, started)
            raise
        # Reading a job's value raises its error, if it could not even store its failure.
        with redirect_stderr(io.StringIO()):
            return [job.return_value for job in returns]


def _make_room(ledger: Ledger, folder: Path, jobs: list[list[str]]) -> None:
    """Move away an earlier sweep's jobs, except those that this sweep has in the same place."""
    planned = [public(job) for job in jobs]
    moved = []
    for path, job in jobs_in(folder).items():
        if path == folder or job.sweep is None or ledger.is_set_aside(path):
            continue
        # A folder further down, with a multirun.yaml of its own, is another sweep's.
        if next((p for p in path.parents if (p / "multirun.yaml").exists()), None) != folder:
            continue
        here = planned[int(path.name) :][:1] if path.name.isdecimal() else planned
        if job.overrides not in here:
            moved.append(ledger.set_aside(path, folder))
    if moved:
        place = os.path.relpath(os.path.commonpath([path.parent for path in moved]))
        print(f"{os.path.relpath(folder)} held another sweep, whose jobs are now in {place}.")
