"""A saved view of the runs, since MLflow's own starts with every metric hidden."""

import json
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.entities import Run

from connfit.harness.flat import differing

_KEY = "connfit"
# MLflow cuts a number short in its column, which would hide the exponent of lam_relative.
_RESULTS = (
    "metrics.`r2_test`", "tags.`evidence`", "tags.`error`", "metrics.`r2_test_anchored`",
    "metrics.`r2_blind`", "metrics.`r2_ridge`", "metrics.`r2_strength`",
    "metrics.`log10_lam_relative`", "tags.`sweep`",
)  # fmt: skip
_DEFAULT_PARAMS = ("data", "model", "solver", "lam_grid", "n_components")
_MOST_PARAMS = 6
KEEPING_THE_VIEW = (
    'To keep these columns after Back or a reload, press "Override saved view" once on that page.'
)


def runs_link(client: MlflowClient, address: str, experiment_id: str) -> str:
    """Save the view, with the settings that differ among the runs, and link to it."""
    runs = client.search_runs([experiment_id], max_results=1000)
    view = _view(runs)
    # With a name and a date, the view is listed in the page's menu of saved views. An older server
    # knows no such wrapping, and reads only the columns.
    saved = {"name": _KEY, "createdAt": int(1000 * time.time()), "state": json.dumps(view)}
    saved["selectedColumns"] = view["selectedColumns"]
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_KEY}", json.dumps(saved))
    query = urlencode({"workflowType": "machine_learning", "viewStateShareKey": _KEY})
    return f"{address.rstrip('/')}/#/experiments/{experiment_id}/runs?{query}"


def _varied(runs: Sequence[Run]) -> list[str]:
    return sorted(differing([run.data.params for run in runs]), key=lambda key: "." in key)


def _sweep(run: Run) -> str:
    """When the last sweep that included a run was launched. Older stores have only its name."""
    return run.data.tags.get("connfit.launch", f" {run.data.tags['sweep']}")


def _view(every_run: Sequence[Run]) -> dict[str, Any]:
    runs = [run for run in every_run if run.info.status == "FINISHED"]
    params = [run.data.params for run in runs]
    swept = [run for run in every_run if "sweep" in run.data.tags]
    last = max(map(_sweep, swept), default=None)
    # Every setting that the last sweep varied, then others that differ while there is room.
    chief = _varied([run for run in swept if _sweep(run) == last])
    varied = list(dict.fromkeys([*chief, *_varied(runs)]))[: max(_MOST_PARAMS, len(chief))]
    varied = varied or list(_DEFAULT_PARAMS)
    present = {f"metrics.`{name}`" for run in runs for name in run.data.metrics}
    present |= {f"tags.`{name}`" for run in every_run for name in run.data.tags}
    columns = [
        *(f"params.`{name}`" for name in chief),
        *(column for column in _RESULTS if column in present),
        *(f"params.`{name}`" for name in varied[len(chief) :]),
    ]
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
        "selectedColumns": columns,
        "columnOrder": ["attributes.start_time", *columns],
        "compareRunCharts": [
            chart | common | {"uuid": f"{_KEY}-{i}"} for i, chart in enumerate(charts)
        ],
        "compareRunSections": [
            section | {"deleted": False, "isGenerated": False, "cardHeight": 400}
        ],
        "isAccordionReordered": True,
        "runsHiddenMode": "FIRST_20_RUNS",
    }
