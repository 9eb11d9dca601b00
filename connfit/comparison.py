"""Compare runs: the settings that differ, the chief metrics, and paired differences in R²."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from connfit._flat import flattened
from connfit.analysis.evidence import SCOPES
from connfit.analysis.settings import Resampling
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.intervals import Bootstrap, Interval, why_no_intervals
from connfit.report.names import short
from connfit.runs import Run, gathered

CHIEF = (
    "r2_test", "r2_blind", "lam_relative", "decomp_r2_offdiag", "align_linear_mean", "diag_std",
    "r2_strength", "r2_ridge", "r2_test_anchored", "r2_responses",
)  # fmt: skip
_PAIRED_SCOPES = ("pairs", "anchored", "responses")
Settings = dict[str, Any]


def compare(*results_or_folders: Any) -> pd.DataFrame:
    """A row for each run, with the settings that differ and the chief metrics.

    Each run is paired with the first one that has the same data, folds and preprocessing, and
    that scored the same held-out values. ``paired_with`` names that run. ``delta_r2_test`` is this
    run's held-out R² minus that one's, and its 95% interval runs from ``delta_r2_test_low`` to
    ``delta_r2_test_high``. ``delta_r2_test_anchored`` and ``delta_r2_responses`` follow where both
    runs have those scores. ``note`` says why a difference or its interval is missing.

    Args:
        results_or_folders: results, folders of a run or of many runs, or lists of those.
    """
    runs = gathered(results_or_folders)
    names = short([run.name for run in runs], 200)
    settings = [settings_of(run) for run in runs]
    shown = [key for key in differing(settings) if key != "data"]
    metrics = [name for name in CHIEF if any(name in run.metrics for run in runs)]
    rows = [
        {"name": name, "data": run.data_name, "simulated": run.simulated}
        | {key: flat.get(key) for key in shown}
        | {metric: run.metrics.get(metric, np.nan) for metric in metrics}
        for name, run, flat in zip(names, runs, settings, strict=True)
    ]
    return pd.concat([pd.DataFrame(rows), paired_table(runs, names)], axis=1)


def settings_of(run: Run) -> Settings:
    """A run's config as dotted keys, with each group's choice under the group's own name."""
    given = {
        k: json.dumps(v) if isinstance(v, list) else v for k, v in flattened(run.config).items()
    }
    flat = {"data": None, "model": None} | given | {"data": run.data_name}
    if "data.seed" not in flat:
        # Only this tells apart two arrays of one name, or two versions of one file.
        flat["data.digest"] = run.data_digest[:8]
    return flat


def differing(settings: Sequence[Settings]) -> list[str]:
    """The keys that tell some runs apart.

    A key that only follows from its group's choice, as preprocess.center does, is left out. So is
    one that some runs merely lack, as a model without λ lacks lam_grid. Such a key, and the data's
    digest, are shown only where two runs would otherwise look the same.
    """

    def kinds(keys: Sequence[str], among: Sequence[Settings] = settings) -> int:
        return len({tuple(flat.get(key) for key in keys) for flat in among})

    def differs(key: str) -> bool:
        group = [key.partition(".")[0]] * ("." in key)
        having = [flat for flat in settings if key in flat]
        return key != "data.digest" and kinds([*group, key], having) > kinds(group, having)

    keys = list(dict.fromkeys(key for flat in settings for key in flat))
    shown = list(filter(differs, keys))
    for key in keys:
        if kinds([*shown, key]) > kinds(shown):
            shown.append(key)
    return [key for key in keys if key in shown]


@dataclass(frozen=True)
class Pairing:
    """One run's scores minus another's, by the score's name, and why any interval is missing."""

    differences: dict[str, Interval] = field(default_factory=dict)
    note: str = ""

    def columns(self) -> dict[str, float]:
        return {
            name: np.nan if value is None else value
            for score, difference in self.differences.items()
            for name, value in difference.metrics(f"delta_{score}").items()
        }


def paired_table(runs: Sequence[Run], names: Sequence[str]) -> pd.DataFrame:
    """For each run, its differences from the first run that it can be paired with."""
    firsts: dict[str, list[int]] = {}
    rows: list[dict[str, Any]] = []
    for i, run in enumerate(runs):
        candidates = firsts.setdefault(_conditions(run), [])
        found = ((j, paired(run, runs[j])) for j in candidates)
        j, pairing = next((each for each in found if each[1] is not None), (i, None))
        if pairing is not None:
            rows.append({"paired_with": names[j], "note": pairing.note} | pairing.columns())
        else:
            rows.append({"paired_with": "", "note": _why_unpaired(run, runs[:i])})
            candidates.append(i)
    always = [f"delta_r2_test{end}" for end in ("", "_low", "_high")]
    deltas = dict.fromkeys([*always, *(key for row in rows for key in row if "delta_" in key)])
    table = pd.DataFrame(rows, columns=["paired_with", *deltas, "note"])
    return table.astype(dict.fromkeys(deltas, float))


def paired(run: Run, other: Run) -> Pairing | None:
    """``run`` minus ``other``, or None unless both were scored on the very same values."""
    if _conditions(run) != _conditions(other):
        return None
    ours, theirs = run.held_out(), other.held_out()
    if not _same(ours.observed, theirs.observed):
        return None
    if ours.units is None or theirs.units is None:
        difference = Interval(run.metrics["r2_test"] - other.metrics["r2_test"])
        return Pairing(
            {"r2_test": difference},
            "No interval: a folder of format 1 does not hold the errors for one. Run it again.",
        )
    if not (_same(ours.units, theirs.units) and _same_values(ours, theirs, "pairs")):
        return None
    # These are the run's own resamples, so that the interval is the one that versus= gives.
    count = run.config["uncertainty"]["bootstrap"] or Resampling().bootstrap
    bootstrap = Bootstrap(ours.units, count, run.config["seed"])
    differences = {
        scope.score: bootstrap.difference(
            ours.totals[scope.totals], scope.predictor, theirs.totals[scope.totals], scope.predictor
        )
        for scope in map(SCOPES.__getitem__, _PAIRED_SCOPES)
        if scope.score in run.metrics
        and scope.score in other.metrics
        and _same_values(ours, theirs, scope.totals)
    }
    reason = why_no_intervals(ours.units)
    return Pairing(differences, f"No interval: {reason}." if reason else "")


def preprocessing_of(run: Run) -> str:
    """What was done to the data, whatever it was called."""
    steps = {key: value for key, value in run.config["preprocess"].items() if key != "name"}
    return json.dumps(steps, sort_keys=True)


def _conditions(run: Run) -> str:
    return " ".join([run.data_digest, run.folds_digest, preprocessing_of(run)])


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """Equal but for rounding, with NaN in the same places."""
    margin = 1e-9 * np.nanmax(np.abs(a))
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=margin, equal_nan=True)


def _same_values(ours: HeldOut, theirs: HeldOut, kind: str) -> bool:
    a, b = ours.totals[kind], theirs.totals[kind]
    return _same(a.count, b.count) and _same(a.observed, b.observed) and _same(a.squares, b.squares)


def _why_unpaired(run: Run, earlier: Sequence[Run]) -> str:
    """The first run on some data needs no excuse."""
    earlier = [other for other in earlier if other.data_digest == run.data_digest]
    if not earlier:
        return ""
    earlier = [other for other in earlier if other.folds_digest == run.folds_digest]
    if not earlier:
        return "Not paired: no earlier run on these data has the same folds."
    if all(preprocessing_of(other) != preprocessing_of(run) for other in earlier):
        return "Not paired: no earlier run on these folds has the same preprocessing."
    return "Not paired: the earlier runs on these folds scored other values."
