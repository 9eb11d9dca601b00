"""One job under Hydra: reuse or run, record, and turn every ending into a stored state."""

import json
import os
import shutil
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from threadpoolctl import threadpool_limits

from connfit.data.dataset import Dataset
from connfit.errors import InputError
from connfit.harness import processes, provenance
from connfit.harness.endings import describe, requeueable, terminable
from connfit.harness.ledger import Ledger
from connfit.harness.overrides import output_flag
from connfit.harness.passwords import without_passwords
from connfit.harness.rerun import public_overrides, rerun_command
from connfit.harness.run import load_data, run, run_name
from connfit.harness.settings import check_config, resolved
from connfit.harness.tracking import recorder_for
from connfit.storage.jobs import Job, finished_job, now, result_files

if TYPE_CHECKING:
    from connfit.harness.tracking.recorder import Recorder

_loaded: dict[str, Dataset] = {}


def execute(cfg: DictConfig, launch: str, swept: Sequence[str]) -> None:
    """Hydra's task. A sweep's failure is stored and not raised, so that it stops no other job."""
    execution = _Execution(cfg, launch, swept)
    try:
        with terminable(), requeueable() if execution.submitted else nullcontext():
            execution.ledger.settle()
            with execution.ledger.running(execution.folder):
                execution.attempt()
    finally:
        processes.leave_if_orphaned()


def _load_once(cfg: DictConfig, launch: str, source: dict[str, Any]) -> Dataset:
    """Successive jobs of one command share their data, if they name the same."""
    key = launch + json.dumps(source, sort_keys=True)
    if key not in _loaded:
        _loaded.clear()
        _loaded[key] = load_data(cfg)
    return _loaded[key]


class _Execution:
    def __init__(self, cfg: DictConfig, launch: str, swept: Sequence[str]) -> None:
        provenance.first_job_started()
        self.cfg, self.hydra = cfg, HydraConfig.get()
        self.folder = Path(self.hydra.runtime.output_dir).resolve()
        self.ledger = Ledger(Path(self.hydra.runtime.cwd, str(cfg.output_dir)))
        self.sweep_folder = None
        if self.hydra.mode == RunMode.MULTIRUN:
            self.sweep_folder = Path(self.hydra.runtime.cwd, self.hydra.sweep.dir).resolve()
        overrides, register = public_overrides(self.hydra), cfg.tracking.register
        self.job = Job(
            name=" ".join(overrides) or "connfit",
            overrides=overrides,
            sweep=self.sweep_folder.name if self.sweep_folder else None,
            experiment=str(cfg.tracking.experiment),
            register=None if register is None else str(register),
            versions=provenance.versions(),
            launch=launch,
            command=rerun_command(cfg, self.hydra),
            host=processes.host(),
            process=processes.identity(),
            swept=list(swept),
        )
        self.submitted = bool(self.job.sweep) and "submitit" in self.hydra.launcher._target_
        self.serial = not self.job.sweep or "BasicLauncher" in self.hydra.launcher._target_
        # The settings, once they are known to be valid.
        self.config: dict[str, Any] = {}
        self.tracked_run: Any = None
        self.owns_folder = False

    def attempt(self) -> None:
        with ExitStack() as locks:
            try:
                self._reuse_or_run(locks)
            except KeyboardInterrupt:
                self._end("killed", "Interrupted.")
                raise
            except (Exception, SystemExit) as error:
                self._end("failed", describe(error), without_passwords(traceback.format_exc()))
                if not (self.job.sweep or isinstance(error, InputError | OSError)):
                    raise
                print(f"Error: {describe(error)}", file=sys.stderr, flush=True)
                if not self.job.sweep:
                    sys.exit(1)

    def _reuse_or_run(self, locks: ExitStack) -> None:
        cfg, job = self.cfg, self.job
        check_config(cfg)
        self.config = config = resolved(cfg)
        dataset = _load_once(cfg, job.launch, config["data"])
        job.name, job.data_name = run_name(cfg, dataset), dataset.name
        job.fingerprint = provenance.fingerprint(config, dataset.digest())
        job.modules = provenance.user_modules(config)
        if job.sweep:
            waiting = f"{job.name}: waiting for another job that is doing the same work."
            locks.enter_context(self.ledger.lock(job.fingerprint, waiting))
            if earlier := self._earlier():
                return self._reuse(earlier)
        self._store()
        self.tracked_run = self._track(lambda mlflow: mlflow.start(job, config))
        said = self._run(dataset, config)
        print("\n".join([said, *self._record()]), flush=True)

    def _earlier(self) -> Path | None:
        """The folder of a result to reuse. With ``force``, only this sweep's own results count."""
        folder = self.ledger.recall(self.job, None if self.cfg.force else self.folder)
        if folder and self.cfg.force and Job.read(folder).launch != self.job.launch:
            return None
        return folder

    def _run(self, dataset: Dataset, config: dict[str, Any]) -> str:
        job, before = self.job, result_files(self.folder)
        with threadpool_limits(self._threads()):
            result = run(self.cfg, self.folder, dataset, self.serial, job.command)
        # A folder that the user has chosen may hold other files, which are no part of the result.
        job.files = {
            name: stat.st_size
            for name, stat in result_files(self.folder).items()
            if name not in before or before[name].st_mtime_ns != stat.st_mtime_ns
        }
        job.modules = provenance.user_modules(config)
        self.ledger.remember(job, self.folder)
        self._store("finished")
        return str(result)

    def _record(self) -> list[str]:
        """Send the result to MLflow, and return the summary's last lines."""
        job, lines, flag = self.job, [], output_flag(self.cfg.output_dir)
        if self.tracked_run is not None:
            address = self._track(lambda mlflow: mlflow.finish(self.tracked_run, job, self.folder))
            lines += [f"  Registered   {address}"] if address else []
        lines.append(f"  Report       {os.path.relpath(self.folder / 'report.html')}")
        if job.untracked:
            self._store()
            lines.append(
                f"  Not in MLflow ({job.untracked}). It is safe: run `connfit upload{flag}`."
            )
        elif self.cfg.tracking.enabled and not job.sweep:
            lines.append(f"  Next         open the report, or run `connfit ui{flag}`")
        return lines

    def _reuse(self, earlier: Path) -> None:
        job, holder = self.job, Job.read(earlier)
        job.modules = holder.modules
        if earlier != self.folder:
            job.source = os.path.relpath(earlier, self.folder)
            self._claim_folder()
            # A script that uses one sweep folder again and again expects its results there.
            for name in holder.files if self.ledger.is_set_aside(earlier) else ():
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(earlier / name, self.folder / name)
            self._store("reused")
        self._track(lambda mlflow: mlflow.ensure(job, earlier))
        kept = holder if earlier == self.folder else job
        if job.untracked or kept.untracked:
            kept.untracked = job.untracked
            kept.write(self.folder)
        print(f"{job.name}: already done, in {os.path.relpath(earlier)}", flush=True)

    def _end(self, state: str, error: str, trace: str = "") -> None:
        """Store an early ending, in the folder and in MLflow. A whole result stays finished."""
        job = self.job
        try:
            # An ending before the work has begun leaves an earlier result in the folder alone,
            # except that a sweep must be able to list its failure.
            free = self.owns_folder or not finished_job(self.folder)
            if not job.done and (free or (trace and job.sweep)):
                job.error = error
                self._store(state)
                if trace:
                    (self.folder / "traceback.txt").write_text(trace, encoding="utf-8")
        finally:
            # A mistyped setting of a single command is answered at once, and is not a run.
            if self.tracked_run is None and trace and (job.sweep or self.config):
                with suppress(Exception):
                    self.config = resolved(self.cfg)
                self.tracked_run = self._track(lambda mlflow: mlflow.start(job, self.config))
            if self.tracked_run is not None:
                self._track(
                    lambda mlflow: mlflow.end(self.tracked_run, state.upper(), error, trace)
                )

    def _store(self, state: str | None = None) -> None:
        self._claim_folder()
        job, before = self.job, self.job.state
        if state:
            job.state, job.ended = state, now()
        try:
            job.write(self.folder)
        except BaseException:
            job.state = before
            raise

    def _claim_folder(self) -> None:
        """Before the first write, move away the result of an earlier sweep in this folder."""
        if self.owns_folder:
            return
        if self.sweep_folder in self.folder.parents and finished_job(self.folder):
            assert self.sweep_folder is not None
            moved = self.ledger.set_aside(self.folder, self.sweep_folder)
            self.folder.mkdir()
            for hydras in moved.glob(".hydra"):
                shutil.copytree(hydras, self.folder / hydras.name)
            print(f"The earlier result of this job is now in {os.path.relpath(moved)}.", flush=True)
        (self.folder / "traceback.txt").unlink(missing_ok=True)
        self.owns_folder = True

    def _track(self, action: Callable[["Recorder"], Any]) -> Any:
        """No fault of the store or the network may cost a result."""
        if self.cfg.tracking.enabled is not True:
            return None
        try:
            recorder = recorder_for(self.ledger.root, self.cfg.tracking.uri, self.job.experiment)
            return action(recorder)
        except Exception as error:
            self.job.untracked = describe(error)
            return None

    def _threads(self) -> int | None:
        if self.cfg.threads is not None or self.serial:
            return self.cfg.threads
        return self.hydra.launcher.get("cpus_per_task") or 1
