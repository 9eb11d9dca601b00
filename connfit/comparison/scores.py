"""Compare runs: the settings that differ, the chief metrics, and paired differences in R²."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from connfit.config import Config
from connfit.errors import InputError
from connfit.evaluation.scores import SCOPES, Bootstrap, Totals, why_no_intervals
from connfit.report.names import short
from connfit.storage.runs import Run, Settings, differing, read_runs, skipping_damage

CHIEF = (
    "r2_test", "agreement", "r2_blind", "lam_relative", "decomp_r2_offdiag", "align_linear_mean",
    "diag_std", "r2_strength", "r2_ridge", "r2_test_anchored", "r2_responses",
)  # fmt: skip
SEEDS = ("seed", "data.seed", "model.random_state", "versus.random_state")
_PAIRED_SCOPES = ("pairs", "anchored", "responses")
_OTHER_DATA = (
    "Not paired: scores on different data are not comparable. To ask whether two data sets show "
    "the same change, use compare_conditions or `connfit conditions`."
)


def compare(*results_or_folders: Any) -> pd.DataFrame:
    """A row for each run, with the settings that differ, the chief metrics and the ``outcome``.

    Each run is paired with the first one that has the same data, folds and preprocessing, and
    that scored the same held-out values. ``paired_with`` names that run. ``delta_r2_test`` is this
    run's held-out R² minus that one's, and its 95% interval runs from ``delta_r2_test_low`` to
    ``delta_r2_test_high``. ``delta_r2_test_anchored`` and ``delta_r2_responses`` follow where both
    runs have those scores. ``note`` says why a difference or its interval is missing.

    Args:
        results_or_folders: results, folders of a run or of many runs, or lists of those. A run
            that is damaged or unfinished is named in a warning, and left out.
    """
    if not (runs := read_runs(results_or_folders)):
        raise InputError("There is nothing to compare. Give results, or folders that hold runs.")
    names, metrics = short([run.name for run in runs], 200), chief_metrics(runs)
    rows = [
        {"name": name, "data": run.data_name, "simulated": run.simulated}
        | settings
        | {metric: run.metrics.get(metric, np.nan) for metric in metrics}
        | {"outcome": run.outcome}
        for name, run, settings in zip(names, runs, distinct_settings(runs), strict=True)
    ]
    return pd.concat([pd.DataFrame(rows), paired_table(runs, names)], axis=1)


def chief_metrics(runs: Sequence[Run]) -> list[str]:
    return [name for name in CHIEF if any(name in run.metrics for run in runs)]


def with_ends(*metrics: str) -> list[str]:
    return [metric + end for metric in metrics for end in ("", "_low", "_high")]


def distinct_settings(runs: Sequence[Run], ignored: Sequence[str] = ()) -> list[Settings]:
    """For each run, the settings that tell the runs apart. An edited module counts as ``code``."""
    last = {name: digest for run in runs for name, digest in run.code.items()}
    edited = sorted({name for run in runs for name in run.code if run.code[name] != last[name]})
    settings = [
        {key: value for key, value in run.settings.items() if key not in ignored}
        | {"code": "+".join(run.code[name][:6] for name in edited if name in run.code) or None}
        for run in runs
    ]
    shown = differing(settings)
    return [{key: flat.get(key) for key in shown} for flat in settings]


@dataclass(frozen=True)
class Row:
    """Runs that differ in nothing but their seeds."""

    settings: Settings
    runs: list[Run]

    def words(self, *without: str) -> list[str]:
        """The settings, as in ``model=free``."""
        return [f"{k}={v}" for k, v in self.settings.items() if v is not None and k not in without]

    def seeds(self, run: Run) -> list[str]:
        """What tells one of the runs from the others, as in ``seed=1``."""
        varied = [key for key in SEEDS if len({x.settings.get(key) for x in self.runs}) > 1]
        return [f"{key}={run.settings.get(key)}" for key in varied]

    @property
    def label(self) -> str:
        return " ".join(self.words()) or self.runs[0].name

    @property
    def outcome(self) -> str:
        """Each one that occurs, if the runs disagree."""
        return " / ".join(dict.fromkeys(run.outcome for run in self.runs))

    def values(self, metrics: Sequence[str]) -> pd.DataFrame:
        """A line for each run."""
        return pd.DataFrame([run.metrics for run in self.runs], columns=metrics, dtype=float)

    def means(self, *metrics: str) -> dict[str, float]:
        return self.values(metrics).mean().to_dict()


def group_seeds(runs: Sequence[Run]) -> list[Row]:
    rows: dict[tuple[Any, ...], Row] = {}
    seen = set()
    for settings, run in zip(distinct_settings(runs, SEEDS), runs, strict=True):
        key = tuple(settings.values())
        # The same work done twice is not a second seed.
        work = (key, *map(run.settings.get, SEEDS), round(run.metrics["r2_test"], 9))
        if work not in seen:
            seen.add(work)
            rows.setdefault(key, Row(settings, [])).runs.append(run)
    return list(rows.values())


def means_table(rows: Sequence[Row], metrics: Sequence[str]) -> pd.DataFrame:
    """Each metric's mean over seeds, and its standard deviation as ``NAME_sd``."""
    lines = [row.settings | {"runs": len(row.runs)} for row in rows]
    for line, row in zip(lines, rows, strict=True):
        for name, values in row.values(metrics).items():
            line |= {name: values.mean(), f"{name}_sd": values.std()}
    return pd.DataFrame(lines)


def cautions(rows: Sequence[Row]) -> list[str]:
    folds_by_data: dict[frozenset[str], set[frozenset[str]]] = {}
    for row in rows:
        data = frozenset(run.data_digest for run in row.runs)
        folds_by_data.setdefault(data, set()).add(frozenset(run.folds_digest for run in row.runs))
    findings = {
        "These runs were scored on different data. Compare scores only within one data set. To "
        "ask whether the data sets show the same change, run `connfit conditions`.":
            len(folds_by_data) > 1,
        "Runs on the same data were scored on different folds. Give them the same cv and seeds.":
            any(len(folds) > 1 for folds in folds_by_data.values()),
        "These runs were preprocessed differently, so they predict different similarities.":
            len({_preprocessing(row.runs[0]) for row in rows}) > 1,
    }  # fmt: skip
    return [caution for caution, applies in findings.items() if applies]


def paired_table(runs: Sequence[Run], names: Sequence[str]) -> pd.DataFrame:
    """For each run, its differences from the first run that it can be paired with."""
    firsts: list[int] = []
    rows: list[dict[str, Any]] = []
    for i, run in enumerate(runs):
        row = {"paired_with": "", "note": "Not paired: its folder is damaged."}
        with skipping_damage(f"The paired difference of {names[i]}"):
            pairings = ((j, found) for j in firsts if (found := paired(run, runs[j])))
            if first := next(pairings, None):
                row = {"paired_with": names[first[0]]} | first[1]
            else:
                # A damaged run must not become the one that later runs are paired with.
                run.result()
                row["note"] = _why_unpaired(run, runs[:i])
                firsts.append(i)
        rows.append(row)
    columns = (key for row in rows for key in row if key.startswith("delta_"))
    deltas = dict.fromkeys([*with_ends("delta_r2_test"), *columns], float)
    return pd.DataFrame(rows, columns=["paired_with", *deltas, "note"]).astype(deltas)


def paired(run: Run, other: Run) -> dict[str, Any] | None:
    """``run``'s scores minus ``other``'s, with their intervals and a ``note`` on any that is
    missing; or None unless both were scored on the very same values."""
    if _basis(run) != _basis(other):
        return None
    arrays, other_arrays = run.result().arrays, other.result().arrays
    if not _same(arrays["observed"], other_arrays["observed"]):
        return None
    units, other_units = arrays.get("resampled_units"), other_arrays.get("resampled_units")
    if units is None or other_units is None:
        return {
            "delta_r2_test": run.metrics["r2_test"] - other.metrics["r2_test"],
            "note": "No interval: a folder of format 1 does not hold the errors for one.",
        }
    if not _same(units, other_units) or not _shared_totals(arrays, other_arrays, "pairs"):
        return None
    # These are the run's own resamples, so that the interval is the one that versus= gives.
    n_resamples = run.config["uncertainty"].get("bootstrap") or Config.bootstrap
    bootstrap = Bootstrap(units, n_resamples, run.config["seed"])
    reason = why_no_intervals(units)
    columns: dict[str, Any] = {"note": f"No interval: {reason}." if reason else ""}
    for name in _PAIRED_SCOPES:
        scope = SCOPES[name]
        if scope.score not in run.metrics or scope.score not in other.metrics:
            continue
        if shared := _shared_totals(arrays, other_arrays, scope.totals):
            totals, other_totals = shared
            delta = bootstrap.difference(totals, scope.predictor, other_totals, scope.predictor)
            columns |= delta.metrics(f"delta_{scope.score}")
    return columns


def _preprocessing(run: Run) -> str:
    """What was done to the data, whatever it was called."""
    return json.dumps(run.config["preprocess"] | {"name": None}, sort_keys=True)


def _basis(run: Run) -> tuple[str, str, str]:
    return run.data_digest, run.folds_digest, _preprocessing(run)


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """Equal but for rounding, with NaN in the same places."""
    margin = 1e-9 * np.nanmax(np.abs(a))
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=margin, equal_nan=True)


def _shared_totals(
    arrays: dict[str, Any], other_arrays: dict[str, Any], kind: str
) -> tuple[Totals, Totals] | None:
    """Two runs' held-out sums of one kind, if both runs scored the very same values."""
    first, second = Totals.from_arrays(arrays, kind), Totals.from_arrays(other_arrays, kind)
    if first is None or second is None:
        return None
    same_values = (
        _same(first.count, second.count)
        and _same(first.observed, second.observed)
        and _same(first.squares, second.squares)
    )
    return (first, second) if same_values else None


def _why_unpaired(run: Run, earlier: Sequence[Run]) -> str:
    if not earlier:
        return ""
    reasons = (
        _OTHER_DATA,
        "Not paired: no earlier run on these data has the same folds.",
        "Not paired: no earlier run on these folds has the same preprocessing.",
    )
    for shared, reason in enumerate(reasons, 1):
        if all(_basis(other)[:shared] != _basis(run)[:shared] for other in earlier):
            return reason
    return "Not paired: the earlier runs on these folds scored other values."
