"""One job under Hydra: resume or run, record, and turn every ending into a stored state."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from threadpoolctl import threadpool_limits

from connfit.errors import InputError
from connfit.harness import jobs
from connfit.harness.endings import describe, terminable
from connfit.harness.jobs import Job
from connfit.harness.run import load_data, run, run_name
from connfit.harness.settings import check_config, resolved
from connfit.harness.summary import summary
from connfit.harness.tracking import recorder_for

if TYPE_CHECKING:
    from connfit.harness.tracking.recorder import Recorder


def execute(cfg: DictConfig) -> None:
    """Hydra's task. A sweep's failure is stored and not raised, so that it stops no other job."""
    execution = _Execution(cfg)
    with terminable():
        try:
            execution.carry_out()
        except KeyboardInterrupt:
            execution.end("killed", "Interrupted.")
            # A cluster job has to return, or the command that submitted it would go on waiting.
            if not execution.submitted:
                raise
        except (Exception, SystemExit) as error:
            (execution.folder / "traceback.txt").write_text(
                traceback.format_exc(), encoding="utf-8"
            )
            execution.end("failed", describe(error))
            if not (execution.job.sweep or isinstance(error, InputError)):
                raise
            print(f"Error: {describe(error)}", file=sys.stderr, flush=True)
            if not execution.job.sweep:
                sys.exit(1)


class _Execution:
    def __init__(self, cfg: DictConfig) -> None:
        self.cfg, self.hydra = cfg, HydraConfig.get()
        self.folder = Path(self.hydra.runtime.output_dir).resolve()
        self.output_dir = Path(self.hydra.runtime.cwd, str(cfg.output_dir)).resolve()
        # An address may hold a password.
        overrides = [text for text in self.hydra.overrides.task if "tracking.uri=" not in text]
        register = cfg.tracking.register
        self.job = Job(
            name=" ".join(overrides) or "connfit",
            overrides=overrides,
            sweep=Path(self.hydra.sweep.dir).name if self.hydra.mode == RunMode.MULTIRUN else None,
            experiment=str(cfg.tracking.experiment),
            versions=jobs.versions(),
            register=None if register is None else str(register),
        )
        self.submitted = bool(self.job.sweep) and "submitit" in self.hydra.launcher._target_
        self.tracked_run: Any = None

    def carry_out(self) -> None:
        cfg, job = self.cfg, self.job
        check_config(cfg)
        config, dataset = resolved(cfg), load_data(cfg)
        job.name, job.data_name = run_name(cfg, dataset), dataset.name
        job.fingerprint = jobs.fingerprint(config, dataset.digest())
        earlier = jobs.recall(self.output_dir, job) if job.sweep and not cfg.force else None
        # In a sweep folder that is used again, another job may be about to overwrite a neighbour.
        if earlier and (earlier == self.folder or earlier.parent != self.folder.parent):
            return self._reuse(earlier)
        job.write(self.folder)
        self.tracked_run = self._track(lambda recorder: recorder.start(job, config))
        with threadpool_limits(self._threads()):
            result = run(cfg, self.folder, dataset, progress=self._in_sight())
        lines = [summary(result), *self._save(result.model)]
        job.state, job.ended = "finished", jobs.now()
        job.write(self.folder)
        jobs.remember(self.output_dir, job, self.folder)
        if self.tracked_run is not None:
            address = self._track(
                lambda recorder: recorder.finish(self.tracked_run, job, self.folder)
            )
            lines += [f"  Registered   {address}"] if address else []
        lines.append(f"  Report       {os.path.relpath(self.folder / 'report.html')}")
        if job.untracked:
            lines.append(
                f"  Not in MLflow ({job.untracked}). The result is safe: run `connfit upload`."
            )
        elif cfg.tracking.enabled and not job.sweep:
            lines.append("  Next         open the report, or run `connfit ui`")
        job.write(self.folder)
        print("\n".join(lines), flush=True)

    def end(self, state: str, error: str) -> None:
        """Store an early ending. A result that is already whole stays finished."""
        job = self.job
        if not job.done:
            job.state, job.error, job.ended = state, error, jobs.now()
            job.write(self.folder)
        if self.tracked_run is None and job.sweep and state == "failed":
            config = {}
            with suppress(OmegaConfBaseException):
                config = resolved(self.cfg)
            self.tracked_run = self._track(lambda recorder: recorder.start(job, config))
        if self.tracked_run is not None:
            self._track(
                lambda recorder: recorder.end(self.tracked_run, state.upper(), self.folder, error)
            )

    def _reuse(self, earlier: Path) -> None:
        job = self.job
        if earlier != self.folder:
            job.state, job.source, job.ended = (
                "reused",
                os.path.relpath(earlier, self.folder),
                jobs.now(),
            )
            job.write(self.folder)
        self._track(lambda recorder: recorder.ensure(job, earlier))
        if job.untracked and job.done:
            job.write(self.folder)
        print(f"{job.name}: already done, in {os.path.relpath(earlier)}", flush=True)

    def _save(self, model: Any) -> list[str]:
        from connfit.storage.model import save_model

        try:
            save_model(model, self.folder / "model")
        except InputError as error:
            return [f"  Warning      {error}"]
        return []

    def _track(self, action: Callable[["Recorder"], Any]) -> Any:
        """No fault of the store or the network may cost a result."""
        if self.cfg.tracking.enabled is not True:
            return None
        try:
            return action(recorder_for(self.output_dir, self.cfg.tracking.uri, self.job.experiment))
        except Exception as error:
            self.job.untracked = describe(error)
            return None

    def _in_sight(self) -> bool:
        return not self.job.sweep or self.hydra.launcher._target_.endswith("BasicLauncher")

    def _threads(self) -> int | None:
        if self.cfg.threads is not None or self._in_sight():
            return self.cfg.threads
        return self.hydra.launcher.get("cpus_per_task") or 1
