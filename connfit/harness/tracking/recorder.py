"""Copy a job's folder into MLflow. Everything comes from the folder, so it can be done later."""

import json
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType

from connfit.harness.flat import flattened
from connfit.harness.folder import read_result
from connfit.harness.jobs import Job
from connfit.harness.tracking import models
from connfit.harness.tracking.store import open_experiment, process_tags, settle, tracking_uri

_ARTIFACTS = (
    "report.html",
    "metrics.json",
    "result.json",
    "config.yaml",
    "factors.npz",
    "heldout.npz",
)
_LONGEST_VALUE = 5000


class Recorder:
    """One experiment of one store."""

    def __init__(self, output_dir: Path, uri: str | None, experiment: str) -> None:
        address = tracking_uri(output_dir, uri)
        self.client = MlflowClient(address, address)
        self.experiment_id = open_experiment(self.client, experiment).experiment_id
        self.settle()

    def settle(self) -> None:
        settle(self.client, self.experiment_id)

    def start(self, job: Job, config: dict[str, Any]) -> Run:
        tags = process_tags() | {"mlflow.source.name": "connfit", "connfit.format": "1"}
        tags |= {"overrides": " ".join(job.overrides), "connfit.fingerprint": job.fingerprint}
        if job.sweep:
            tags |= {"sweep": job.sweep, "sweeps": job.sweep}
        tags = {name: value[:_LONGEST_VALUE] for name, value in tags.items()}
        run = self.client.create_run(self.experiment_id, job.started, tags, job.name[:250])
        settings = flattened(config) | ({"data": job.data_name} if job.data_name else {})
        params = [
            Param(key, (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE])
            for key, value in settings.items()
            if value is not None and re.fullmatch(r"[\w.]{1,250}", key)
        ]
        self.client.log_batch(run.info.run_id, params=params)
        return run

    def finish(self, run: Run, job: Job, folder: Path) -> str | None:
        """Log the result. Return the model's address in the registry, if that was asked for."""
        client, run_id, record = self.client, run.info.run_id, read_result(folder)
        tags = {name: record[name] for name in ("data_digest", "folds_digest", "simulated")}
        tags |= {f"version.{name}": value for name, value in job.versions.items()}
        tags |= {"warnings": " ".join(record["warnings"])} if record["warnings"] else {}
        if (folder / "model" / "MLmodel").is_file():
            tags["connfit.model_id"] = models.log_model(client, run, folder / "model")
        labels = [RunTag(name, str(value)[:_LONGEST_VALUE]) for name, value in tags.items()]
        client.log_batch(run_id, _metrics(record), tags=labels)
        for name in _ARTIFACTS:
            client.log_artifact(run_id, str(folder / name))
        if (folder / "figures").is_dir():
            client.log_artifacts(run_id, str(folder / "figures"), "figures")
        client.set_terminated(run_id, "FINISHED", job.ended)
        return self._register(run_id, tags, job)

    def end(self, run: Run, status: str, folder: Path, error: str) -> None:
        self.client.set_terminated(run.info.run_id, status)
        if status == "FAILED":
            self.client.set_tag(run.info.run_id, "error", error[:_LONGEST_VALUE])
            self.client.log_artifact(run.info.run_id, str(folder / "traceback.txt"))

    def ensure(
        self, job: Job, folder: Path, deleted_counts: bool = False
    ) -> tuple[bool, str | None]:
        """Record a finished result unless the store has it. Say whether it had to be."""
        condition = (
            f"tags.`connfit.fingerprint` = '{job.fingerprint}' and attributes.status = 'FINISHED'"
        )
        view = ViewType.ALL if deleted_counts else ViewType.ACTIVE_ONLY
        found = self.client.search_runs([self.experiment_id], condition, view, max_results=1)
        if not found:
            return True, self.finish(self.start(job, read_result(folder)["config"]), job, folder)
        run_id, tags = found[0].info.run_id, found[0].data.tags
        sweeps = tags.get("sweeps", "").split(" | ")
        if job.sweep and job.sweep not in sweeps and not deleted_counts:
            every = " | ".join(filter(None, [*sweeps[-50:], job.sweep]))
            self.client.log_batch(
                run_id, tags=[RunTag("sweep", job.sweep), RunTag("sweeps", every)]
            )
        return False, self._register(run_id, tags, job)

    def _register(self, run_id: str, tags: dict[str, Any], job: Job) -> str | None:
        if job.register is None or "connfit.model_id" not in tags:
            return None
        return models.register(self.client, run_id, tags["connfit.model_id"], job.register)


def _metrics(record: dict[str, Any]) -> list[Metric]:
    """The scalars, and the λ curve, whose step is 100·log₁₀ λ so that different grids line up."""
    now, curve = int(1000 * time.time()), record["curve"]
    metrics = [Metric(name, value, now, 0) for name, value in record["metrics"].items()]
    for lam, score in zip(curve["lam"], curve["cv_r2"], strict=True):
        step = round(100 * np.log10(lam))
        metrics += [
            Metric("cv_r2", score, now, step),
            Metric("cv_log10_lam", np.log10(lam), now, step),
        ]
    return metrics
