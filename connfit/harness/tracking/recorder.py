"""Copy a job's folder into MLflow. Everything comes from the folder, so it can be done later."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.entities import Run as Tracked

from connfit._flat import flattened
from connfit.harness.endings import describe
from connfit.harness.passwords import without_passwords
from connfit.harness.processes import DIED, host, identity, is_dead
from connfit.harness.tracking import models
from connfit.harness.tracking.description import DESCRIPTION_TAG, description, with_reason
from connfit.harness.tracking.store import open_experiment, tracking_uri
from connfit.harness.tracking.view import save_view
from connfit.storage.jobs import Job, now, result_files
from connfit.storage.runs import Run

_LONGEST_VALUE = 5000


class Recorder:
    """One experiment of one store."""

    def __init__(self, output_dir: Path, uri: str | None, experiment: str) -> None:
        address = tracking_uri(output_dir, uri)
        self.client = MlflowClient(address, address)
        self.experiment_id = open_experiment(self.client, experiment).experiment_id
        self._close_abandoned()

    def tidy(self) -> None:
        """For a process whose jobs have all ended: close what they left open, and save the view."""
        self._close_abandoned(own=True)
        save_view(self.client, self.experiment_id)

    def start(self, job: Job, config: dict[str, Any]) -> Tracked:
        tags = _process_tags() | _sweep_tags(job, job.sweep or "")
        tags |= {
            "connfit.fingerprint": job.work,
            "overrides": " ".join(job.overrides),
            DESCRIPTION_TAG: description(job.command),
        }
        tracked = self.client.create_run(self.experiment_id, job.started, _texts(tags))
        self._log_settings(tracked, job, config)
        return tracked

    def finish(self, tracked: Tracked, job: Job, folder: Path) -> str | None:
        """Log the result. Return the model's address in the registry, if that was asked for."""
        try:
            self._log_result(tracked, job, Run.read(folder))
        except Exception as error:
            with suppress(Exception):
                reason = f"MLflow did not take the whole result ({describe(error)})."
                self.end(tracked, "FAILED", f"{reason} Run `connfit upload`.")
            raise
        return models.register(self.client, tracked.info.run_id, job.register, folder)

    def end(self, tracked: Tracked, status: str, reason: str, trace: str = "") -> None:
        """Close a run that has no result, with the reason in view."""
        run_id = tracked.info.run_id
        if (current := self.client.get_run(run_id)).info.status != "RUNNING":
            return
        self.client.set_terminated(run_id, status)
        text = with_reason(status, reason, current.data.tags.get(DESCRIPTION_TAG, ""))
        self._tag(tracked, {"error": reason, DESCRIPTION_TAG: text})
        if trace:
            self.client.log_text(run_id, trace, "traceback.txt")

    def ensure(self, job: Job, folder: Path, deleted_counts: bool = False) -> bool:
        """Record the finished result in ``folder`` for this job. False if the store had it."""
        holder = Job.read(folder)
        condition = f"tags.`connfit.fingerprint` = '{holder.work}' and status = 'FINISHED'"
        view = ViewType.ALL if deleted_counts else ViewType.ACTIVE_ONLY
        found = self.client.search_runs([self.experiment_id], condition, view, max_results=1)
        tracked = found[0] if found else self._resume(holder, Run.read(folder).config)
        if found:
            models.register(self.client, tracked.info.run_id, job.register, folder)
        else:
            self.finish(tracked, replace(holder, register=job.register), folder)
        tags = tracked.data.tags
        if job.sweep and job.launch > tags.get("connfit.launch", ""):
            sweeps = dict.fromkeys([*tags.get("sweeps", "").split(" | ")[-50:], job.sweep])
            self._tag(tracked, _sweep_tags(job, " | ".join(filter(None, sweeps))))
        return not found

    def log_summary(
        self, name: str, params: Mapping[str, str], metrics: Mapping[str, float], files: list[Path]
    ) -> None:
        """Record what was found over several runs, as a run of its own."""
        tags = _process_tags() | {"mlflow.runName": name}
        run_id = self.client.create_run(self.experiment_id, tags=tags).info.run_id
        values = [Metric(key, value, now(), 0) for key, value in metrics.items()]
        self.client.log_batch(run_id, values, [Param(*item) for item in params.items()])
        self._log_files(run_id, files[0].parent, [path.name for path in files])
        self.client.set_terminated(run_id)

    def _close_abandoned(self, own: bool = False) -> None:
        """Those left RUNNING by a dead process of this machine, or by this one."""
        for tracked in self.client.search_runs([self.experiment_id], "status = 'RUNNING'"):
            process = [tracked.data.tags.get(f"connfit.{key}", "") for key in ("host", "process")]
            if is_dead(*process):
                self.end(tracked, "KILLED", DIED)
            elif own and process == [host(), identity()]:
                self.end(tracked, "KILLED", "Its sweep stopped.")

    def _resume(self, job: Job, config: dict[str, Any]) -> Tracked:
        """The run that this job began, if its recording was cut short, and else a new one."""
        condition = f"attributes.start_time = {job.started} and status != 'FINISHED'"
        for found in self.client.search_runs([self.experiment_id], condition):
            tags, run_id = found.data.tags, found.info.run_id
            if job.work == tags.get("connfit.fingerprint") or (
                job.process == tags.get("connfit.process")
            ):
                if "error" in tags:
                    self.client.delete_tag(run_id, "error")
                self.client.update_run(run_id, "RUNNING")
                self._log_settings(found, job, config)
                return found
        return self.start(job, config)

    def _log_settings(self, tracked: Tracked, job: Job, config: dict[str, Any]) -> None:
        params = _params(job, config).items()
        new = [Param(key, value) for key, value in params if key not in tracked.data.params]
        self.client.log_batch(tracked.info.run_id, params=new)

    def _log_result(self, tracked: Tracked, job: Job, run: Run) -> None:
        client, run_id, folder = self.client, tracked.info.run_id, run.source
        model_id = models.create_entry(
            client, tracked, _name(job), _params(job, run.config), folder
        )
        # MLflow takes a run's metrics a second time, but not a model's.
        described = model_id and client.get_logged_model(model_id).metrics
        time = job.ended or job.started
        client.log_batch(run_id, _metrics(run, time, None if described else model_id))
        command = job.command or run.record.get("command")
        self._tag(
            tracked,
            {name: run.record[name] for name in ("data_digest", "folds_digest", "simulated")}
            | {f"version.{name}": value for name, value in job.versions.items()}
            # The view shows outcome, which no run that an earlier release recorded has.
            | dict.fromkeys(("evidence", "outcome"), run.outcome)
            | {"connfit.fingerprint": job.work, "warnings": " ".join(run.record["warnings"])}
            | {DESCRIPTION_TAG: description(command, run)},
        )
        self._log_files(run_id, folder, job.files or result_files(folder))
        if command:
            # MLflow has no preview for rerun.sh.
            client.log_text(run_id, command + "\n", "rerun.txt")
        if model_id:
            models.complete_entry(client, tracked, model_id, folder)
        client.set_terminated(run_id, "FINISHED", job.ended)

    def _log_files(self, run_id: str, folder: Path, names: Iterable[str]) -> None:
        for name in names:
            if (folder / name).is_file():
                self.client.log_artifact(
                    run_id, str(folder / name), name.rpartition("/")[0] or None
                )

    def _tag(self, tracked: Tracked, tags: Mapping[str, Any]) -> None:
        labels = [RunTag(*item) for item in _texts(tags).items()]
        self.client.log_batch(tracked.info.run_id, tags=labels)


def _texts(tags: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value)[:_LONGEST_VALUE] for name, value in tags.items() if value != ""}


def _name(job: Job) -> str:
    """The swept keys come first, since MLflow cuts a name short."""
    swept = job.swept_values
    return " ".join([*swept, *(word for word in job.name.split() if word not in swept)])[:250]


def _process_tags() -> dict[str, str]:
    """What tells, later, whether the process that records a run is still alive."""
    own = {"connfit.format": "1", "connfit.host": host(), "connfit.process": identity()}
    return own | {"mlflow.source.name": "connfit"}


def _sweep_tags(job: Job, sweeps: str) -> dict[str, str]:
    return {
        "mlflow.runName": _name(job),
        "connfit.launch": job.launch,
        "connfit.swept": json.dumps(job.swept),
        "sweep": job.sweep or "",
        "sweeps": sweeps,
    }


def _params(job: Job, config: dict[str, Any]) -> dict[str, str]:
    settings = flattened(config) | ({"data": job.data_name} if job.data_name else {})
    params = {}
    for key, value in settings.items():
        if value is not None and re.fullmatch(r"[\w.]{1,250}", key):
            text = value if isinstance(value, str) else json.dumps(value)
            params[key] = without_passwords(f"{key}={text}").partition("=")[2][:_LONGEST_VALUE]
    return params


def _metrics(run: Run, time: int, model_id: str | None) -> list[Metric]:
    """The scalars, which also describe the model, and the λ curve. The curve's step is
    100·log₁₀ λ, so that different grids line up."""
    scalars, curve = run.metrics, run.record["curve"]
    # A run's page lists its metrics in the order of their arrival.
    names = sorted(scalars, key=lambda x: (x not in ("agreement", "r2_test"), x[:3] != "r2_"))
    metrics = [Metric(name, scalars[name], time, 0, model_id=model_id) for name in names]
    for lam, score in zip(curve["lam"], curve["cv_r2"], strict=True):
        if score is not None:
            values = {"cv_r2": score, "cv_log10_lam": math.log10(lam)}
            metrics += [Metric(*x, time, round(100 * math.log10(lam))) for x in values.items()]
            if math.isclose(lam, scalars.get("lam", 0)):
                metrics.append(Metric("cv_r2_chosen", score, time, 0))
    return metrics
