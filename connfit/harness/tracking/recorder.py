"""Copy a job's folder into MLflow. Everything comes from the folder, so it can be done later.

Every text passes through ``redacted`` on its way into the store.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.entities import Run as TrackedRun

from connfit._flat import flattened
from connfit._secrets import redacted
from connfit.comparison.table import mode_counts
from connfit.harness.processes import DIED, describe, host, identity, is_dead
from connfit.harness.tracking import display, models
from connfit.harness.tracking.display import DESCRIPTION_TAG
from connfit.harness.tracking.store import all_pages, open_experiment, share_file, tracking_uri
from connfit.storage.jobs import Job, now
from connfit.storage.runs import EARLIER_METHOD, Run
from connfit.storage.writing import files_below, is_inside

# In format 1, the tag outcome may be from an earlier method without saying so.
_FORMAT_TAG, _FORMAT = "connfit.format", "2"
# The name that connfit last gave a run. If the run has another, the user chose that.
_NAME_TAG = "connfit.name"
_WORK_TAG = "connfit.fingerprint"
_LONGEST_VALUE = 5000
_MOST_SWEEPS_LISTED = 50
# Before this format, a run's folder could hold a password in these files.
_FIRST_FORMAT_WITHOUT_SECRETS = 4
_FILES_WITH_SETTINGS = ("config.yaml", "result.json", "report.html", "rerun.sh")


class Recorder:
    """One experiment of one store.

    A job calls ``start``, and then ``finish`` or ``end``. One that reuses work calls ``ensure``.
    """

    def __init__(self, output_dir: Path, uri: str | None, experiment: str) -> None:
        address = tracking_uri(output_dir, uri)
        is_default_store = not uri and not os.environ.get("MLFLOW_TRACKING_URI")
        self._store_folder = output_dir.resolve() if is_default_store else None
        self.client = MlflowClient(address, address)
        self.experiment_id = open_experiment(self.client, experiment).experiment_id
        close_abandoned(self.client, [self.experiment_id])

    def start(self, job: Job, config: dict[str, Any]) -> TrackedRun:
        """Open a run, with the job's settings."""
        tags = _process_tags() | _name_tags(job) | _sweep_tags(job, job.sweep or "")
        tags |= {
            _WORK_TAG: job.work,
            "overrides": " ".join(job.overrides),
            DESCRIPTION_TAG: display.description(job.command),
        }
        tracked = self.client.create_run(self.experiment_id, job.started, _as_texts(tags))
        self._log_settings(tracked, job, config)
        return tracked

    def finish(self, tracked: TrackedRun, job: Job, folder: Path) -> str | None:
        """Log the result. Return the model's address in the registry, if that was asked for."""
        try:
            self._log_result(tracked, job, Run.read(folder))
        except Exception as error:
            with suppress(Exception):
                reason = f"MLflow did not take the whole result ({describe(error)})."
                self.end(tracked, "FAILED", f"{reason} Run `connfit upload`.")
            raise
        return self._register(tracked, job, folder)

    def end(self, tracked: TrackedRun, status: str, reason: str, trace: str = "") -> None:
        """Close a run that has no result, with the reason in view."""
        _close(self.client, tracked.info.run_id, status, reason, trace)

    def ensure(self, job: Job, folder: Path, deleted_counts: bool = False) -> bool:
        """Record the finished result in ``folder`` for this job. False if the store had it.

        Args:
            deleted_counts: whether a run that the user has deleted counts as being in the store.
        """
        holder = Job.read(folder)
        condition = f"tags.`{_WORK_TAG}` = '{holder.work}' and status = 'FINISHED'"
        view = ViewType.ALL if deleted_counts else ViewType.ACTIVE_ONLY
        recorded = self.client.search_runs([self.experiment_id], condition, view, max_results=1)
        if recorded and recorded[0].info.lifecycle_stage != "active":
            return False
        if recorded:
            tracked = recorded[0]
            self._register(tracked, job, folder)
            if job.all_metrics:
                self._log_other_metrics(tracked, Run.read(folder))
        else:
            tracked = self._resume(holder, Run.read(folder).config)
            as_asked = replace(holder, register=job.register, all_metrics=job.all_metrics)
            self.finish(tracked, as_asked, folder)
        if job.sweep and job.launch > tracked.data.tags.get("connfit.launch", ""):
            self._move_to_sweep(tracked, job)
        return not recorded

    def log_summary(
        self,
        name: str,
        conclusion: str,
        params: Mapping[str, str],
        metrics: Mapping[str, float],
        files: Sequence[Path],
    ) -> None:
        """Record what was found over several runs, as a run of its own."""
        text = "\n\n".join(map(display.paragraph, conclusion.splitlines()))
        tags = _process_tags() | {"mlflow.runName": name, DESCRIPTION_TAG: text}
        tracked = self.client.create_run(self.experiment_id, tags=_as_texts(tags))
        self.client.log_batch(
            tracked.info.run_id,
            [Metric(key, display.legible(value), now(), 0) for key, value in metrics.items()],
            [Param(key, value) for key, value in _as_texts(params).items()],
        )
        self._log_files(tracked, files[0].parent, [path.name for path in files])
        self.client.set_terminated(tracked.info.run_id)

    def tidy(self) -> None:
        """For a process whose jobs have all ended: bring the experiment and its view up to date."""
        close_abandoned(self.client, [self.experiment_id], own=True)
        models.update_marks(self.client, [self.experiment_id])
        self._mark_earlier_verdicts()
        display.save_view(self.client, self.experiment_id)

    def _mark_earlier_verdicts(self) -> None:
        """The verdicts that earlier releases recorded share a column with today's."""
        condition = f"tags.`{_FORMAT_TAG}` = '1' and tags.outcome != ''"
        for tracked in list(all_pages(self.client.search_runs, [self.experiment_id], condition)):
            outcome = tracked.data.tags["outcome"].removeprefix(f"{EARLIER_METHOD}: ")
            tags = {"outcome": f"{EARLIER_METHOD}: {outcome}", _FORMAT_TAG: _FORMAT}
            _set_tags(self.client, tracked.info.run_id, tags)

    def _resume(self, job: Job, config: dict[str, Any]) -> TrackedRun:
        """The run that this job began, if its recording was cut short, and else a new one."""
        condition = f"attributes.start_time = {job.started} and status != 'FINISHED'"
        for tracked in self.client.search_runs([self.experiment_id], condition):
            tags, run_id = tracked.data.tags, tracked.info.run_id
            if job.work == tags.get(_WORK_TAG) or job.process == tags.get("connfit.process"):
                if "error" in tags:
                    self.client.delete_tag(run_id, "error")
                # From now on the run is this process's, or it would be closed as abandoned.
                _set_tags(self.client, run_id, _process_tags())
                self.client.update_run(run_id, "RUNNING")
                self._log_settings(tracked, job, config)
                return tracked
        return self.start(job, config)

    def _move_to_sweep(self, tracked: TrackedRun, job: Job) -> None:
        """Show a reused run among those of the newer sweep. A name that the user gave it stays."""
        tags = tracked.data.tags
        earlier = tags.get("sweeps", "").split(" | ")[-_MOST_SWEEPS_LISTED:]
        sweeps = [name for name in dict.fromkeys([*earlier, job.sweep]) if name]
        new_tags = _sweep_tags(job, " | ".join(sweeps))
        if tracked.info.run_name == tags.get(_NAME_TAG):
            new_tags |= _name_tags(job)
        _set_tags(self.client, tracked.info.run_id, new_tags)

    def _log_settings(self, tracked: TrackedRun, job: Job, config: dict[str, Any]) -> None:
        params = _params(job, config).items()
        missing = [Param(key, value) for key, value in params if key not in tracked.data.params]
        self.client.log_batch(tracked.info.run_id, params=missing)

    def _log_result(self, tracked: TrackedRun, job: Job, run: Run) -> None:
        client, run_id, folder = self.client, tracked.info.run_id, run.source
        entry, loading = None, ""
        if models.has_model(folder):
            name = redacted(display.run_name(job))
            entry = models.open_entry(client, tracked, name, _params(job, run.config))
            loading = display.loading_code(run_id, self._store_folder)

        # The metrics describe the model too. MLflow takes a run's again, but not a model's.
        model_id = entry.model_id if entry and not entry.metrics else None
        time = job.ended or job.started
        values = display.shown_metrics(run.metrics, job.all_metrics)
        metrics = [Metric(key, value, time, 0, model_id=model_id) for key, value in values.items()]
        metrics += [Metric(key, value, time, step) for key, value, step in display.lam_curve(run)]
        client.log_batch(run_id, metrics)

        command = job.command or run.record.get("command")
        tags = {
            "outcome": run.outcome,
            "outcome_within": run.outcome_within,
            "modes": "".join(mode_counts([run])),
            "warnings": " ".join(run.record["warnings"]),
            "simulated": run.simulated,
            "data_digest": run.data_digest,
            "folds_digest": run.folds_digest,
            _WORK_TAG: job.work,
            DESCRIPTION_TAG: display.description(command, run, loading),
        }
        tags |= {f"version.{package}": version for package, version in job.versions.items()}
        _set_tags(client, run_id, tags)

        # A job of format 1 does not list its files.
        names = job.files or set(files_below(folder)) - {"job.json", "traceback.txt"}
        may_hold_secrets = run.record["format_version"] < _FIRST_FORMAT_WITHOUT_SECRETS
        self._log_files(tracked, folder, names, may_hold_secrets)
        if command:
            # MLflow has no preview for rerun.sh.
            client.log_text(run_id, redacted(command) + "\n", "rerun.txt")
        if entry:
            models.complete_entry(client, tracked, entry, folder / "model")
        client.set_terminated(run_id, "FINISHED", job.ended)

    def _log_other_metrics(self, tracked: TrackedRun, run: Run) -> None:
        values = display.shown_metrics(run.metrics, all_metrics=True)
        missing = [key for key in values if key not in tracked.data.metrics]
        metrics = [Metric(key, values[key], now(), 0) for key in missing]
        self.client.log_batch(tracked.info.run_id, metrics)

    def _log_files(
        self,
        tracked: TrackedRun,
        folder: Path,
        names: Iterable[str],
        may_hold_secrets: bool = False,
    ) -> None:
        run_id = tracked.info.run_id
        for name in names:
            path = folder / name
            # A folder may come from anyone, and its list of files must not reach outside it.
            if not is_inside(name) or path.is_symlink() or not path.is_file():
                continue
            if may_hold_secrets and name in _FILES_WITH_SETTINGS:
                self.client.log_text(run_id, redacted(path.read_text("utf-8")), name)
            elif not share_file(path, tracked.info.artifact_uri, name):
                self.client.log_artifact(run_id, str(path), name.rpartition("/")[0] or None)

    def _register(self, tracked: TrackedRun, job: Job, folder: Path) -> str | None:
        if job.register is None or not models.has_model(folder):
            return None
        return models.register(self.client, tracked.info.run_id, job.register)


def close_abandoned(client: MlflowClient, experiment_ids: Sequence[str], own: bool = False) -> None:
    """Close the runs that a dead process of this machine left running.

    Args:
        own: close those of this process too.
    """
    for tracked in list(all_pages(client.search_runs, experiment_ids, "status = 'RUNNING'")):
        its_host = tracked.data.tags.get("connfit.host", "")
        its_process = tracked.data.tags.get("connfit.process", "")
        if is_dead(its_host, its_process):
            _close(client, tracked.info.run_id, "KILLED", DIED)
        elif own and (its_host, its_process) == (host(), identity()):
            _close(client, tracked.info.run_id, "KILLED", "Its sweep stopped.")


def _close(client: MlflowClient, run_id: str, status: str, reason: str, trace: str = "") -> None:
    current = client.get_run(run_id)
    if current.info.status != "RUNNING":
        return
    client.set_terminated(run_id, status)
    text = display.with_reason(status, reason, current.data.tags.get(DESCRIPTION_TAG, ""))
    _set_tags(client, run_id, {"error": reason, DESCRIPTION_TAG: text})
    if trace:
        client.log_text(run_id, redacted(trace), "traceback.txt")


def _set_tags(client: MlflowClient, run_id: str, tags: Mapping[str, Any]) -> None:
    client.log_batch(run_id, tags=[RunTag(key, text) for key, text in _as_texts(tags).items()])


def _as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Tags or parameters as MLflow stores them, without the empty ones and without secrets."""
    return {
        key: redacted(str(value))[:_LONGEST_VALUE] for key, value in values.items() if value != ""
    }


def _process_tags() -> dict[str, str]:
    """What tells, later, whether the process that records a run is still alive."""
    return {
        _FORMAT_TAG: _FORMAT,
        "connfit.host": host(),
        "connfit.process": identity(),
        "mlflow.source.name": "connfit",
    }


def _name_tags(job: Job) -> dict[str, str]:
    return dict.fromkeys(["mlflow.runName", _NAME_TAG], display.run_name(job))


def _sweep_tags(job: Job, sweeps: str) -> dict[str, str]:
    return {
        "connfit.launch": job.launch,
        "connfit.swept": json.dumps(job.swept),
        "sweep": job.sweep or "",
        "sweeps": sweeps,
    }


def _params(job: Job, config: dict[str, Any]) -> dict[str, str]:
    """The settings that have a value, and a key that MLflow takes."""
    settings = flattened(config)
    if job.data_name:
        settings["data"] = job.data_name
    params = {}
    for key, value in settings.items():
        if value is not None and re.fullmatch(r"[\w.]{1,250}", key):
            params[key] = value if isinstance(value, str) else json.dumps(value)
    return _as_texts(params)
