"""One job under Hydra: reuse or run, record, and turn every ending into a stored state."""

import difflib
import json
import logging
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from threadpoolctl import threadpool_limits

from connfit._secrets import names_a_secret, redacted, redacted_copy, without_passwords
from connfit.data.dataset import Dataset
from connfit.errors import InputError
from connfit.harness import processes, reuse
from connfit.harness.folder import JobFolder
from connfit.harness.overrides import output_flag, rerun_command, typed_overrides, without_store
from connfit.harness.processes import Abort, describe
from connfit.harness.references import refer_to_passwords_in, stored_form
from connfit.harness.run import load_data, run, run_name
from connfit.harness.settings import check_config, foreign_packages, resolved
from connfit.harness.tracking import recorder_for, sweep_label
from connfit.storage.jobs import Job, now
from connfit.storage.records import read_summary
from connfit.storage.replacing import holds_result

if TYPE_CHECKING:
    from connfit.harness.launching import Launch
    from connfit.harness.tracking.recorder import Recorder

# What a job gives a sweeper: one metric, several, or None if it has failed or lacks one.
Objective = float | list[float] | None
# The data of this process's last job, under its command and its data's settings.
_loaded: dict[str, Dataset] = {}


def execute(cfg: DictConfig, launch: "Launch") -> Objective:
    """Hydra's task: do one job, and return its ``objective``.

    The failure of a sweep's job is stored and not raised, so that it stops no other job.
    """
    reuse.first_job_started()
    processes.redact_output()
    # Hydra shows what libraries log, and these tell of every font that they open.
    for name in ("matplotlib", "fontTools"):
        logging.getLogger(name).setLevel(logging.WARNING)
    refer_to_passwords_in(cfg)
    try:
        return _Execution(cfg, launch).attempt()
    finally:
        processes.leave_if_orphaned()


class _Execution:
    """A job from its start to its end, with its record, its folder and its run in MLflow."""

    def __init__(self, cfg: DictConfig, launch: "Launch") -> None:
        hydra: Any = HydraConfig.get()
        self.cfg, self.launcher = cfg, hydra.launcher
        self.ledger = reuse.Ledger(Path(hydra.runtime.cwd, str(cfg.output_dir)))
        sweep_folder = None
        if hydra.mode == RunMode.MULTIRUN:
            sweep_folder = Path(hydra.runtime.cwd, hydra.sweep.dir).resolve()
        self.folder = JobFolder(
            Path(hydra.runtime.output_dir).resolve(),
            sweep_folder,
            self.ledger,
            _hydra_files(cfg, hydra, launch.hydra_subfolder),
        )
        overrides = without_store(typed_overrides(hydra))
        runs_own_code = bool(foreign_packages(OmegaConf.to_container(cfg, resolve=False)))
        self.job = Job(
            name=" ".join(overrides) or "connfit",
            overrides=overrides,
            sweep=sweep_folder.name if sweep_folder else None,
            experiment=str(cfg.tracking.experiment),
            register=None if cfg.tracking.register is None else str(cfg.tracking.register),
            all_metrics=cfg.tracking.all_metrics is True,
            versions=reuse.versions(),
            launch=launch.time,
            command=rerun_command(hydra, runs_own_code),
            host=processes.host(),
            process=processes.identity(),
            swept=list(launch.choices),
            label=sweep_label(overrides, launch.choices),
        )
        self.is_serial = not self.job.sweep or "BasicLauncher" in self.launcher._target_
        # The settings as they are stored, once they are known to be valid.
        self.stored_config: dict[str, Any] = {}
        self.tracked_run: Any = None

    def attempt(self) -> Objective:
        with ExitStack() as held:
            held.enter_context(processes.terminable())
            if self.job.sweep and "submitit" in self.launcher._target_:
                held.enter_context(processes.requeueable())
            try:
                self.ledger.settle()
                held.enter_context(self.ledger.running(self.folder.path))
                return self._objective(self._reuse_or_run(held))
            except KeyboardInterrupt:
                self._end("killed", "Interrupted.")
                raise
            except (Exception, SystemExit) as error:
                self._end("failed", describe(error), redacted(traceback.format_exc()))
                if not self.job.sweep:
                    raise Abort(error) from None
                print(f"Error: {describe(error)}", file=sys.stderr, flush=True)
        return None

    def _reuse_or_run(self, held: ExitStack) -> Path:
        """Return the folder that holds the job's result. Its locks are added to ``held``."""
        job, folder = self.job, self.folder
        config = check_config(self.cfg)
        if not job.sweep:
            waiting = f"Waiting for another run that is using {folder.path}."
            held.enter_context(self.ledger.lock(str(folder.path), waiting))
            folder.check()
        self.stored_config = stored_form(self.cfg, config)
        dataset = _load_once(config["data"], job.launch)
        job.name, job.data_name = run_name(self.cfg, config, dataset), redacted(dataset.name)
        # The data's digest tells apart what their secrets lead to, so a new password changes
        # nothing. A model has no digest, so its settings count with their values.
        settings = config | {"data": self.stored_config["data"], "data_name": job.data_name}
        settings = redacted_copy(settings, without_passwords)
        job.fingerprint = reuse.fingerprint(settings, dataset.digest())
        packages = foreign_packages(config)
        job.modules = reuse.user_modules(packages)
        if job.sweep:
            waiting = f"{job.name}: waiting for another job that is doing the same work."
            held.enter_context(self.ledger.lock(job.fingerprint, waiting))
            if earlier := self._earlier_result():
                self._reuse(earlier)
                return earlier

        folder.store(job)
        self.tracked_run = self._track(lambda mlflow: mlflow.start(job, self.stored_config))
        with threadpool_limits(self._threads()):
            result = run(self.cfg, folder.path, dataset, self.is_serial, job.command)
        job.files, job.modules = folder.run_files(), reuse.user_modules(packages)
        self.ledger.remember(job, folder.path)
        self._store("finished")
        print("\n".join([str(result), *self._record()]), flush=True)
        return folder.path

    def _earlier_result(self) -> Path | None:
        """The folder of a result to reuse. With ``force``, only this sweep's own results count."""
        if not self.cfg.force:
            return self.ledger.recall(self.job, self.folder.path)
        folder = self.ledger.recall(self.job, None)
        return folder if folder and Job.read(folder).launch == self.job.launch else None

    def _reuse(self, earlier: Path) -> None:
        job, holder = self.job, Job.read(earlier)
        job.modules = holder.modules
        is_in_place = earlier == self.folder.path
        if not is_in_place:
            job.source = os.path.relpath(earlier, self.folder.path)
            if self.ledger.is_set_aside(earlier):
                # A script that uses one sweep folder again and again expects its results there.
                self.folder.copy_run_from(earlier)
            self._store("reused")
        self._track(lambda mlflow: mlflow.ensure(job, earlier))
        stored_job = holder if is_in_place else job
        if job.untracked or stored_job.untracked:
            stored_job.untracked = job.untracked
            stored_job.write(self.folder.path)
        print(f"{job.name}: already done, in {os.path.relpath(earlier)}", flush=True)

    def _record(self) -> list[str]:
        """Send the result to MLflow, and return the summary's last lines."""
        job, folder, lines = self.job, self.folder.path, []
        if self.tracked_run is not None:
            address = self._track(lambda mlflow: mlflow.finish(self.tracked_run, job, folder))
            if address:
                lines.append(f"  Registered   {address}")
        lines.append(f"  Report       {os.path.relpath(folder / 'report.html')}")
        flag = output_flag(self.cfg.output_dir)
        if job.untracked:
            self.folder.store(job)
            lines.append(
                f"  Not in MLflow ({job.untracked}). It is safe: run `connfit upload{flag}`."
            )
        elif self.cfg.tracking.enabled and not job.sweep:
            lines.append(f"  Next         open the report, or run `connfit ui{flag}`")
        return lines

    def _objective(self, folder: Path) -> Objective:
        metrics, wanted = read_summary(folder).metrics, self.cfg.objective
        names = [wanted] if isinstance(wanted, str) else list(wanted)
        for name in names:
            if name not in metrics:
                nearest = ", ".join(difflib.get_close_matches(name, metrics)) or "r2_test"
                print(
                    f"Warning: this run has no metric {name}, so it gives a sweeper no objective. "
                    f"Its metrics.json lists those that it has, such as {nearest}.",
                    file=sys.stderr,
                )
                return None
        return metrics[wanted] if isinstance(wanted, str) else [metrics[name] for name in names]

    def _end(self, state: str, error: str, trace: str = "") -> None:
        """Store an early ending, in the folder and in MLflow. A whole result stays finished."""
        try:
            if not self.job.done and self._may_store_ending(state):
                self.job.error = error
                self._store(state, trace)
        finally:
            # A mistake in a single command's settings is answered at once, and is not a run.
            if self.tracked_run is None and trace and (self.job.sweep or self.stored_config):
                with suppress(Exception):
                    self.stored_config = stored_form(self.cfg, resolved(self.cfg))
                self.tracked_run = self._track(
                    lambda mlflow: mlflow.start(self.job, self.stored_config)
                )
            if self.tracked_run is not None:
                self._track(
                    lambda mlflow: mlflow.end(self.tracked_run, state.upper(), error, trace)
                )

    def _may_store_ending(self, state: str) -> bool:
        """An ending before the work has begun leaves the folder's earlier result alone, except
        that a sweep must be able to list its failures."""
        if self.folder.is_claimed or (self.job.sweep and state == "failed"):
            return True
        try:
            self.folder.check()
        except InputError:
            return False
        return not holds_result(self.folder.path)

    def _store(self, state: str, trace: str = "") -> None:
        """Store the job's last state. If the disk does not take it, the job has not reached it."""
        job, earlier_state = self.job, self.job.state
        job.state, job.ended = state, now()
        try:
            self.folder.store(job, trace)
        except BaseException:
            job.state = earlier_state
            raise

    def _track(self, action: Callable[["Recorder"], Any]) -> Any:
        """Do something in MLflow, if that is on. No fault of the store may cost a result."""
        if self.cfg.tracking.enabled is not True:
            return None
        try:
            recorder = recorder_for(self.ledger.root, self.cfg.tracking.uri, self.job.experiment)
            return action(recorder)
        except Exception as error:
            self.job.untracked = describe(error)
            return None

    def _threads(self) -> int | None:
        """The limit on BLAS threads. A parallel job keeps to the cores that it was given."""
        if self.cfg.threads is not None or self.is_serial:
            return self.cfg.threads
        return self.launcher.get("cpus_per_task") or 1


def _load_once(source: dict[str, Any], launch: str) -> Dataset:
    """Successive jobs of one command share their data, if they name the same."""
    key = launch + json.dumps(source, sort_keys=True)
    if key not in _loaded:
        _loaded.clear()
        _loaded[key] = load_data(source)
    return _loaded[key]


def _hydra_files(cfg: DictConfig, hydra: DictConfig, subfolder: str | None) -> dict[str, bytes]:
    """The three files in which Hydra records a job, here without any secret."""
    if subfolder is None:
        return {}
    own_settings: Any = OmegaConf.to_container(hydra, resolve=False, enum_to_str=True)
    own_settings["output_subdir"] = subfolder
    variables = own_settings["job"]["env_set"]
    for name in variables:
        if name in hydra.job.env_copy or names_a_secret(name):
            variables[name] = f"${{oc.env:{name}}}"
    contents = {
        "config.yaml": OmegaConf.to_container(cfg, resolve=False, enum_to_str=True),
        "hydra.yaml": {"hydra": redacted_copy(own_settings, without_passwords)},
        "overrides.yaml": typed_overrides(hydra),
    }
    return {
        f"{subfolder}/{name}": yaml.safe_dump(content, allow_unicode=True, sort_keys=False).encode()
        for name, content in contents.items()
    }
