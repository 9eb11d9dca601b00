"""Copy a job's folder into MLflow. Everything comes from the folder, so it can be done later."""

import json
import math
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from connfit._flat import flattened
from connfit.harness.endings import describe
from connfit.harness.folder import read_result
from connfit.harness.jobs import Job, result_files
from connfit.harness.passwords import without_passwords
from connfit.harness.tracking import models
from connfit.harness.tracking.description import DESCRIPTION_TAG, description
from connfit.harness.tracking.store import open_experiment, process_tags, settle, tracking_uri

_LONGEST_VALUE = 5000


class Recorder:
    """One experiment of one store."""

    def __init__(self, output_dir: Path, uri: str | None, experiment: str) -> None:
        address = tracking_uri(output_dir, uri)
        self.client = MlflowClient(address, address)
        self.experiment_id = open_experiment(self.client, experiment).experiment_id
        settle(self.client, self.experiment_id)

    def settle(self) -> None:
        """Close the runs of dead processes, and those of this one, whose jobs have all ended."""
        settle(self.client, self.experiment_id, own=True)

    def start(self, job: Job, config: dict[str, Any]) -> Run:
        tags = process_tags() | {
            "mlflow.source.name": "connfit",
            "connfit.format": "1",
            "connfit.fingerprint": job.work,
            "connfit.launch": job.launch,
            "overrides": " ".join(job.overrides),
            "sweep": job.sweep or "",
            "sweeps": job.sweep or "",
            DESCRIPTION_TAG: description(job),
        }
        tags = {name: value[:_LONGEST_VALUE] for name, value in tags.items() if value}
        run = self.client.create_run(self.experiment_id, job.started, tags, job.name[:250])
        self._log_settings(run, job, config)
        return run

    def finish(self, run: Run, job: Job, folder: Path) -> str | None:
        """Log the result. Return the model's address in the registry, if that was asked for."""
        try:
            model_id = self._log_result(run, job, folder)
        except Exception as error:
            with suppress(Exception):
                reason = f"MLflow did not take the whole result ({describe(error)})."
                self.end(run, "FAILED", replace(job, error=f"{reason} Run `connfit upload`."))
            raise
        return self._register(run, model_id, job, folder)

    def end(self, run: Run, status: str, job: Job, trace: str = "") -> None:
        """Close a run that has no result, with the reason in view."""
        client, run_id = self.client, run.info.run_id
        if client.get_run(run_id).info.status == "FINISHED":
            return
        client.set_terminated(run_id, status)
        if job.error:
            shown = replace(job, state=status)
            self._tag(run, {"error": job.error, DESCRIPTION_TAG: description(shown)})
        if trace:
            client.log_text(run_id, trace, "traceback.txt")

    def ensure(
        self, job: Job, folder: Path, deleted_counts: bool = False
    ) -> tuple[bool, str | None]:
        """Record the finished result in ``folder`` for this job, unless the store has it.

        Return whether it had to be recorded, and the model's address in the registry.
        """
        holder = Job.read(folder)
        view = ViewType.ALL if deleted_counts else ViewType.ACTIVE_ONLY
        condition = (
            f"tags.`connfit.fingerprint` = '{holder.work}' and attributes.status = 'FINISHED'"
        )
        run = self._find(condition, view)
        recorded = run is None
        if run is None:
            run = self._take_up(holder, read_result(folder)["config"])
            address = self.finish(run, replace(holder, register=job.register), folder)
        else:
            address = self._register(run, run.data.tags.get(models.MODEL_ID_TAG), job, folder)
        sweeps = run.data.tags.get("sweeps", "").split(" | ")
        if job.sweep and (recorded or not deleted_counts):
            every = dict.fromkeys(filter(None, [*sweeps[-50:], job.sweep]))
            self._tag(
                run,
                {"sweep": job.sweep, "sweeps": " | ".join(every), "connfit.launch": job.launch},
            )
        return recorded, address

    def _take_up(self, job: Job, config: dict[str, Any]) -> Run:
        """The run that this job began, if its recording was cut short, and else a new one."""
        for found in self.client.search_runs(
            [self.experiment_id], f"attributes.start_time = {job.started}"
        ):
            tags = found.data.tags
            same = tags.get("connfit.fingerprint") == job.work or (
                tags.get("connfit.process") == job.process
            )
            if same and found.info.status != "FINISHED":
                if "error" in tags:
                    self.client.delete_tag(found.info.run_id, "error")
                self._log_settings(found, job, config)
                return self.client.get_run(found.info.run_id)
        return self.start(job, config)

    def _log_settings(self, run: Run, job: Job, config: dict[str, Any]) -> None:
        params = _params(job, config).items()
        new = [Param(key, value) for key, value in params if key not in run.data.params]
        self.client.log_batch(run.info.run_id, params=new)

    def _log_result(self, run: Run, job: Job, folder: Path) -> str | None:
        client, run_id, record = self.client, run.info.run_id, read_result(folder)
        model_id = None
        if _has_model(folder):
            model_id = models.create_entry(client, run, job.name, _params(job, record["config"]))
        # MLflow takes a run's metrics a second time, but not a model's.
        described = model_id and client.get_logged_model(model_id).metrics
        time = job.ended or job.started
        client.log_batch(run_id, _metrics(record, time, None if described else model_id))
        self._tag(
            run,
            {name: record[name] for name in ("data_digest", "folds_digest", "simulated")}
            | {f"version.{name}": value for name, value in job.versions.items()}
            | {
                "connfit.fingerprint": job.work,
                "evidence": (record.get("evidence") or {}).get("outcome", ""),
                "warnings": " ".join(record["warnings"]),
                DESCRIPTION_TAG: description(job, record),
            },
        )
        for name in job.files or result_files(folder):
            path = PurePosixPath(name)
            if path.parts[0] != "model" and (folder / name).is_file():
                place = "/".join(path.parts[:-1]) or None
                client.log_artifact(run_id, str(folder / name), place)
        if _has_model(folder):
            models.log_model(client, run, model_id, folder / "model")
        client.set_terminated(run_id, "FINISHED", job.ended)
        return model_id

    def _find(self, condition: str, view: int) -> Run | None:
        found = self.client.search_runs([self.experiment_id], condition, view, max_results=1)
        return found[0] if found else None

    def _tag(self, run: Run, tags: dict[str, Any]) -> None:
        texts = {name: str(value)[:_LONGEST_VALUE] for name, value in tags.items()}
        labels = [RunTag(name, text) for name, text in texts.items() if text]
        self.client.log_batch(run.info.run_id, tags=labels)

    def _register(self, run: Run, model_id: str | None, job: Job, folder: Path) -> str | None:
        if job.register is None or not _has_model(folder):
            return None
        return models.register(self.client, run, model_id, job.register)


def _has_model(folder: Path) -> bool:
    return (folder / "model" / "MLmodel").is_file()


def _params(job: Job, config: dict[str, Any]) -> dict[str, str]:
    settings = flattened(config) | ({"data": job.data_name} if job.data_name else {})
    params = {}
    for key, value in settings.items():
        if value is not None and re.fullmatch(r"[\w.]{1,250}", key):
            text = value if isinstance(value, str) else json.dumps(value)
            params[key] = without_passwords(f"{key}={text}").partition("=")[2][:_LONGEST_VALUE]
    return params


def _metrics(record: dict[str, Any], time: int, model_id: str | None) -> list[Metric]:
    """The scalars, which also describe the model, and the λ curve.

    The curve's step is 100·log₁₀ λ, so that different grids line up. MLflow shows a curve's last
    step as its value, so the point of the chosen λ is given once more, as the last step.
    """
    scalars, curve = record["metrics"], record["curve"]
    # A run's page lists its metrics in the order of their arrival.
    names = sorted(scalars, key=lambda name: (name != "r2_test", not name.startswith("r2_")))
    metrics = [Metric(name, scalars[name], time, 0, model_id=model_id) for name in names]
    points = [
        (round(100 * math.log10(lam)), math.log10(lam), score)
        for lam, score in zip(curve["lam"], curve["cv_r2"], strict=True)
        if score is not None
    ]
    if len(points) > 1 and "lam" in scalars:
        chosen = min(points, key=lambda point: abs(point[1] - math.log10(scalars["lam"])))
        points.append((max(points)[0] + 1, *chosen[1:]))
    for step, log_lam, score in points:
        metrics += [Metric("cv_r2", score, time, step), Metric("cv_log10_lam", log_lam, time, step)]
    return metrics
