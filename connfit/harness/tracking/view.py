"""A saved view of the runs, since MLflow's own starts with every metric hidden."""

import json
from collections.abc import Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run

from connfit.storage.jobs import now
from connfit.storage.runs import differing

_KEY = "connfit"
VIEW_QUERY = f"workflowType=machine_learning&viewStateShareKey={_KEY}"
# MLflow cuts a number short in its column, which would hide the exponent of lam_relative.
_RESULTS = (
    "tags.`outcome`", "metrics.`r2_test`", "metrics.`agreement`", "tags.`error`",
    "metrics.`r2_test_anchored`", "metrics.`r2_blind`", "metrics.`r2_ridge`",
    "metrics.`r2_strength`", "metrics.`log10_lam_relative`", "tags.`sweep`",
)  # fmt: skip
_MOST_RUNS, _MOST_PARAMS = 200, 6
_CURVES = {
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
}
_BARS = {"type": "BAR", "displayName": "Held-out R²", "metricKey": "r2_test"}


def save_view(client: MlflowClient, experiment_id: str) -> None:
    view = _view(client.search_runs([experiment_id], max_results=_MOST_RUNS))
    # With a name and a date, the view is listed in the page's menu of saved views. An older server
    # knows no such wrapping, and reads only the columns.
    saved = {"name": _KEY, "createdAt": now(), "state": json.dumps(view)}
    saved["selectedColumns"] = view["selectedColumns"]
    client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{_KEY}", json.dumps(saved))


def _view(runs: Sequence[Run]) -> dict[str, Any]:
    """The keys of the last sweep, the results, and then other settings that differ."""
    finished = [run.data for run in runs if "r2_test" in run.data.metrics]
    sweeps = [run.data.tags for run in runs if "sweep" in run.data.tags]
    last = max(sweeps, key=lambda tags: tags.get("connfit.launch", ""), default={})
    swept = json.loads(last.get("connfit.swept", "[]"))
    others = sorted(differing([data.params for data in finished]), key=lambda key: "." in key)
    keys = list(dict.fromkeys([*swept, *others, "data", "model"]))[: max(_MOST_PARAMS, len(swept))]
    params = [f"params.`{key}`" for key in keys]
    present = {
        f"{kind}.`{name}`"
        for run in runs
        for kind in ("params", "metrics", "tags")
        for name in getattr(run.data, kind)
    }
    columns = [x for x in (*params[: len(swept)], *_RESULTS, *params[len(swept) :]) if x in present]
    # The parallel-coordinates plot drops any run that lacks one of its axes.
    axes = ("log10_lam_relative", "decomp_r2_offdiag", "r2_test")
    parallel = {
        "type": "PARALLEL",
        "selectedParams": [key for key in keys if all(key in data.params for data in finished)],
        "selectedMetrics": [key for key in axes if all(key in data.metrics for data in finished)],
        "showAllRuns": True,
    }
    shown = {"deleted": False, "isGenerated": False}
    charts: list[dict[str, Any]] = [parallel, _CURVES, _BARS]
    section = {"uuid": _KEY, "name": "Overview", "display": True, "isReordered": True, "columns": 1}
    # Narrow columns keep the results on a laptop's screen.
    widths = {"attributes.`Run Name`": 210, "runDateAndNestInfo": 130} | dict.fromkeys(columns, 90)
    return {
        "selectedColumns": columns,
        "columnOrder": list(widths),
        "columnWidths": widths,
        "compareRunCharts": [
            chart
            | shown
            | {"uuid": f"{_KEY}-{i}", "metricSectionId": _KEY, "runsCountToCompare": 10}
            for i, chart in enumerate(charts)
        ],
        "compareRunSections": [section | shown | {"cardHeight": 400}],
        "isAccordionReordered": True,
        "runsHiddenMode": "FIRST_20_RUNS",
    }
