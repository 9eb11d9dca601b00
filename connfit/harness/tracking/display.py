"""What MLflow's pages show of a run: its name, its metrics, its description, and the saved view."""

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run as TrackedRun

from connfit._secrets import redacted
from connfit.storage.jobs import Job, now
from connfit.storage.runs import Run, differing

DESCRIPTION_TAG = "mlflow.note.content"
_VIEW_KEY = "connfit"
VIEW_QUERY = f"workflowType=machine_learning&viewStateShareKey={_VIEW_KEY}"

# The metrics by which runs are compared, in the order in which a run's page lists them. With all
# the others, some 200, MLflow's page for comparing runs cannot be read.
COMPARED_METRICS = (
    # The held-out score, and those of the baselines and of any second model
    *("r2_test", "r2_test_low", "r2_test_high", "r2_test_anchored", "r2_responses", "r2_train"),
    *("r2_blind", "r2_strength", "r2_ridge", "r2_ceiling", "r2_versus", "animals_r2"),
    *("delta_versus", "delta_versus_low", "delta_versus_high", "p_permutation"),
    # The verdict
    *("agreement", "agreement_low", "agreement_high", "agreement_within"),
    *("p_change", "p_change_within", "p_beyond_generic", "p_circuit"),
    # The tested modes
    *("n_modes_shown", "p_beyond_modes", "align_tested"),
    *("mode_gain_1", "mode_gain_1_low", "mode_gain_1_high", "mode_share_1"),
    *("mode_gain_2", "mode_gain_2_low", "mode_gain_2_high", "mode_share_2"),
    *("mode_gain_3", "mode_gain_3_low", "mode_gain_3_high", "mode_share_3"),
    # λ
    *("lam", "lam_relative", "log10_lam_relative"),
    # The diagonal and the modes of the fitted circuit
    *("diag_mean", "diag_std", "diag_min", "diag_max", "diag_frac_near_one"),
    *("decomp_r2_offdiag", "planted_cos_mean"),
    # Eigen-alignment
    *("align_u_mean", "align_approx_mean", "align_linear_mean", "align_chance"),
)
# Below this, MLflow's pages write a number with an exponent.
_TINY = 1e-6

_LONGEST_NAME = 250
_LONGEST_PARAGRAPH = 1500
# MLflow widens a run's page to the longest line of code in its description.
_LONGEST_LINE = 70
# The axis of a chart on a run's own page is kept in the browser, where connfit cannot set it.
_ON_THE_STEP = (
    "Under *Model metrics*, `cv_r2` is the cross-validated R² against λ. MLflow calls that axis "
    "Step, and it is 100·log₁₀ λ: step 300 is λ = 1,000."
)

_RESULT_COLUMNS = (
    "tags.`outcome`",
    "tags.`outcome_within`",
    "tags.`modes`",
    "metrics.`agreement`",
    "tags.`error`",
    "metrics.`r2_test_anchored`",
    "metrics.`r2_blind`",
    "metrics.`r2_ridge`",
    "metrics.`r2_strength`",
    "metrics.`log10_lam_relative`",
    "tags.`sweep`",
)
_MOST_RUNS_READ = 200
_MOST_PARAM_COLUMNS = 6
# In pixels. It holds a number such as -2.6e-11 whole.
_NARROWEST_COLUMN = 84
_NARROWEST_NAMES, _WIDEST_NAMES = 250, 290
_LONGEST_SHOWN_PARAM = 20
_LAM_AXIS = {"xAxisKey": "metric", "selectedXAxisMetricKey": "cv_log10_lam", "lineSmoothness": 0}
_LAM_CHART: dict[str, Any] = {
    "type": "LINE",
    "displayName": "Cross-validated R² against log₁₀ λ",
    "metricKey": "cv_r2",
    "selectedMetricKeys": ["cv_r2"],
    **_LAM_AXIS,
    "useGlobalXaxisKey": False,
    "scaleType": "linear",
    "xAxisScaleType": "linear",
    "yAxisKey": "metric",
    # A poor λ can score far below zero, which would flatten every other curve.
    "range": {"yMin": -0.5, "yMax": 1},
}
_SCORE_CHART: dict[str, Any] = {"type": "BAR", "displayName": "Held-out R²", "metricKey": "r2_test"}


# The name and the metrics


def run_name(job: Job) -> str:
    """What tells the job from the others of its sweep comes first, as MLflow cuts a name short."""
    first_words = job.label.split() or job.swept_values
    other_words = [word for word in job.name.split() if word not in first_words]
    return " ".join([*first_words, *other_words])[:_LONGEST_NAME]


def shown_metrics(metrics: Mapping[str, float], all_metrics: bool) -> dict[str, float]:
    """Those of ``COMPARED_METRICS``, in that order, and then the others if all are wanted."""
    names = [name for name in COMPARED_METRICS if name in metrics]
    if all_metrics:
        names += [name for name in metrics if name not in COMPARED_METRICS]
    return {name: legible(metrics[name]) for name in names}


def legible(value: float) -> float:
    """A tiny number with two digits, and any other as it is.

    A column of MLflow's table cuts a long number short, so that 2.5712e-11 would read as 2.57.
    """
    return float(f"{value:.1e}") if abs(value) < _TINY else value


def lam_curve(run: Run) -> list[tuple[str, float, int]]:
    """The name, value and step of each point of the curve of cross-validated R² against λ.

    The step is 100·log₁₀ λ, so that the curves of different grids line up.
    """
    curve, points = run.record["curve"], []
    for lam, score in zip(curve["lam"], curve["cv_r2"], strict=True):
        if score is None:
            continue
        step = round(100 * math.log10(lam))
        points += [("cv_r2", score, step), ("cv_log10_lam", math.log10(lam), step)]
        if math.isclose(lam, run.metrics.get("lam", 0)):
            points.append(("cv_r2_chosen", score, 0))
    return points


# The description, which is written in Markdown


def description(command: str | None, run: Run | None = None, loading: str = "") -> str:
    """The verdict if there is one yet, the lines that load the model, and the run's command."""
    parts = []
    if run and run.simulated:
        parts.append("**Simulated data.**")
    if run and run.outcome:
        sentence = run.record["evidence"]["sentence"]
        parts.append(f"**{paragraph(run.outcome)}.** {paragraph(sentence)}")
    if loading:
        parts.append(f"To load its model:\n\n{_code_block(loading)}")
    if run and len(run.record["curve"]["lam"]) > 1:
        parts.append(_ON_THE_STEP)
    if command:
        lines = _in_short_lines(redacted(command))
        parts.append(f"To run it again, from the same folder:\n\n{_code_block(lines)}")
    return "\n\n".join(parts)


def loading_code(run_id: str, output_dir: Path | None) -> str:
    """Python that loads a run's model from the store in ``output_dir``, or else from another.

    The address of another store is not written down, since it may be a secret.
    """
    if output_dir is None:
        lines = ["import mlflow  # with MLFLOW_TRACKING_URI set to this store"]
    else:
        is_near = output_dir.is_relative_to(Path.cwd())
        path = os.path.relpath(output_dir) if is_near else str(output_dir)
        # Python joins strings that follow each other.
        pieces = [json.dumps(piece, ensure_ascii=False) for piece in re.findall(".{1,34}", path)]
        lines = [
            "import mlflow",
            "from connfit.harness.tracking.store import tracking_uri",
            "mlflow.set_tracking_uri(tracking_uri({}))".format("\n    ".join(pieces)),
        ]
    lines += [f'uri = "runs:/{run_id}/model"', "model = mlflow.sklearn.load_model(uri)"]
    return "\n".join(lines)


def with_reason(status: str, reason: str, text: str) -> str:
    """A description that opens with why its run has no result."""
    return f"**{status.capitalize()}:** {paragraph(reason)}\n\n{text}"


def paragraph(text: str) -> str:
    """One paragraph in which nothing, such as a file's name, is read as Markdown or HTML."""
    # The escapes below would hide a secret from any later search for it.
    text = " ".join(redacted(text)[:_LONGEST_PARAGRAPH].split())
    return re.sub(r"[\\`*_\[\]<>&#|~]", lambda mark: f"&#{ord(mark[0])};", text)


def _code_block(code: str) -> str:
    """The fence is longer than any row of backticks in the code."""
    longest = max(map(len, re.findall("`+", code)), default=0)
    fence = "`" * max(3, longest + 1)
    return f"{fence}\n{code}\n{fence}"


def _in_short_lines(command: str) -> str:
    """The same shell command, continued over several lines."""
    lines, open_quote = [""], ""
    for piece in re.findall(rf"[^ ]{{1,{_LONGEST_LINE}}} ?| ", command):
        if len(lines[-1] + piece) > _LONGEST_LINE + 1:
            # A shell continues a line only outside quotes, so they are closed and opened again.
            lines[-1] += open_quote
            lines.append(open_quote)
        lines[-1] += piece
        for mark in re.findall("['\"]", piece):
            if not open_quote:
                open_quote = mark
            elif mark == open_quote:
                open_quote = ""
    return "\\\n".join(lines)


# The saved view, since MLflow's own starts with every metric hidden


def save_view(client: MlflowClient, experiment_id: str) -> None:
    """Save the columns and charts that suit an experiment's latest runs, for ``VIEW_QUERY``."""
    runs = client.search_runs([experiment_id], max_results=_MOST_RUNS_READ)
    finished = [run for run in runs if "r2_test" in run.data.metrics]
    swept, other_keys = _telling_keys(runs, finished)
    columns = _columns(runs, swept, other_keys)
    # Narrow columns keep the results on a laptop's screen.
    longest_name = max((len(run.info.run_name or "") for run in runs), default=0)
    name_width = min(max(_NARROWEST_NAMES, 40 + 6 * longest_name), _WIDEST_NAMES)
    widths = {"attributes.`Run Name`": name_width, "runDateAndNestInfo": 130}
    for column in columns:
        heading = column.split("`")[1]
        widths[column] = max(_NARROWEST_COLUMN, 20 + 7 * len(heading))
    view = {
        "selectedColumns": columns,
        "columnOrder": list(widths),
        "columnWidths": widths,
        "runsHiddenMode": "FIRST_20_RUNS",
    }
    view |= _charts(finished, [*swept, *other_keys])
    # With a name and a date, the view is listed in the page's menu of saved views. An older server
    # knows no such wrapping, and reads only the columns.
    saved = {
        "name": _VIEW_KEY,
        "createdAt": now(),
        "state": json.dumps(view),
        "selectedColumns": columns,
    }
    tag = f"mlflow.sharedViewState.{_VIEW_KEY}"
    client.set_experiment_tag(experiment_id, tag, json.dumps(saved))


def _telling_keys(
    runs: Sequence[TrackedRun], finished: Sequence[TrackedRun]
) -> tuple[list[str], list[str]]:
    """The keys of the last sweep, and a few others in which the finished runs differ."""
    sweep_tags = [run.data.tags for run in runs if "sweep" in run.data.tags]
    last = max(sweep_tags, key=lambda tags: tags.get("connfit.launch", ""), default={})
    swept = json.loads(last.get("connfit.swept", "[]"))
    # The choice of a group says more than a key within it.
    others = sorted(differing([run.data.params for run in finished]), key=lambda key: "." in key)
    others = [key for key in dict.fromkeys([*others, "data", "model"]) if key not in swept]
    return swept, others[: max(_MOST_PARAM_COLUMNS - len(swept), 0)]


def _columns(runs: Sequence[TrackedRun], swept: list[str], other_keys: list[str]) -> list[str]:
    """The held-out score comes first, so that it is on the screen however many keys are swept."""
    present: set[str] = set()
    for run in runs:
        present.update(f"params.`{key}`" for key in run.data.params)
        present.update(f"metrics.`{key}`" for key in run.data.metrics)
        present.update(f"tags.`{key}`" for key in run.data.tags)
    # A column shows only the start of a long value, such as a path. The runs' names tell more.
    long_keys = [
        key
        for key in swept
        if any(len(run.data.params.get(key, "")) > _LONGEST_SHOWN_PARAM for run in runs)
    ]
    columns = [
        "metrics.`r2_test`",
        *(f"params.`{key}`" for key in swept if key not in long_keys),
        *_RESULT_COLUMNS,
        *(f"params.`{key}`" for key in [*long_keys, *other_keys]),
    ]
    return [column for column in columns if column in present]


def _charts(finished: Sequence[TrackedRun], keys: list[str]) -> dict[str, Any]:
    # The plot of parallel coordinates drops any run that lacks one of its axes.
    metrics = ["log10_lam_relative", "decomp_r2_offdiag", "r2_test"]
    for run in finished:
        keys = [key for key in keys if key in run.data.params]
        metrics = [name for name in metrics if name in run.data.metrics]
    parallel: dict[str, Any] = {
        "type": "PARALLEL",
        "selectedParams": keys,
        "selectedMetrics": metrics,
        "showAllRuns": True,
    }
    shown = {"deleted": False, "isGenerated": False}
    charts = []
    for i, chart in enumerate([parallel, _LAM_CHART, _SCORE_CHART]):
        place = {"uuid": f"{_VIEW_KEY}-{i}", "metricSectionId": _VIEW_KEY, "runsCountToCompare": 10}
        charts.append({**chart, **shown, **place})
    section = {
        "uuid": _VIEW_KEY,
        "name": "Overview",
        "display": True,
        "isReordered": True,
        "columns": 1,
        "cardHeight": 400,
    }
    return {
        "compareRunCharts": charts,
        "compareRunSections": [section | shown],
        "isAccordionReordered": True,
        # This is the axis of any other line chart, whether MLflow adds it or the user does.
        "globalLineChartConfig": _LAM_AXIS,
    }
