"""A saved view of the runs, since MLflow's own starts with every metric hidden."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.entities import Run

from connfit.harness.flat import differing

_KEY = "connfit"
_METRICS = ("r2_test", "r2_blind", "lam_relative", "decomp_r2_offdiag", "align_linear_mean")
_DEFAULT_PARAMS = ("data", "model", "solver", "lam_grid", "n_components")
_MOST_PARAMS = 6


def runs_link(client: MlflowClient, address: str, experiment_id: str) -> str:
    """Save the view, with the settings that differ among the runs, and link to it."""
    runs = client.search_runs([experiment_id], "attributes.status = 'FINISHED'", max_results=500)
    client.set_experiment_tag(
        experiment_id, f"mlflow.sharedViewState.{_KEY}", json.dumps(_view(runs))
    )
    query = urlencode({"workflowType": "machine_learning", "viewStateShareKey": _KEY})
    return f"{address.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def _view(runs: Sequence[Run]) -> dict[str, Any]:
    params = [run.data.params for run in runs]
    varied = sorted(differing(params), key=lambda key: "." in key)[:_MOST_PARAMS] or _DEFAULT_PARAMS
    # The parallel-coordinates plot drops any run that lacks one of its axes.
    shared = [name for name in varied if all(name in given for given in params)]
    axes = [
        name
        for name in ("log10_lam_relative", "decomp_r2_offdiag", "r2_test")
        if all(name in run.data.metrics for run in runs)
    ]
    charts: list[dict[str, Any]] = [
        {
            "type": "PARALLEL",
            "selectedParams": shared,
            "selectedMetrics": axes,
            "showAllRuns": True,
        },
        {
            "type": "LINE",
            "displayName": "Cross-validated R² against log₁₀ λ",
            "metricKey": "cv_r2",
            "selectedMetricKeys": ["cv_r2"],
            "xAxisKey": "metric",
            "selectedXAxisMetricKey": "cv_log10_lam",
            "useGlobalXaxisKey": False,
            "lineSmoothness": 0,
            "scaleType": "linear",
            "xAxisScaleType": "linear",
            "yAxisKey": "metric",
            "range": {},
        },
        {"type": "BAR", "displayName": "Held-out R²", "metricKey": "r2_test"},
    ]
    common = {
        "metricSectionId": _KEY,
        "deleted": False,
        "isGenerated": False,
        "runsCountToCompare": 10,
    }
    section = {"uuid": _KEY, "name": "Overview", "display": True, "isReordered": True, "columns": 1}
    return {
        "selectedColumns": [
            *(f"metrics.`{name}`" for name in _METRICS),
            *(f"params.`{name}`" for name in varied),
            "tags.`sweep`",
        ],
        "compareRunCharts": [
            chart | common | {"uuid": f"{_KEY}-{i}"} for i, chart in enumerate(charts)
        ],
        "compareRunSections": [
            section | {"deleted": False, "isGenerated": False, "cardHeight": 400}
        ],
        "isAccordionReordered": True,
        "runsHiddenMode": "FIRST_20_RUNS",
    }
