"""Compare the held-out scores of runs, by differences that are paired on the same values."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.comparison.table import (
    Variant,
    as_words,
    chief_metrics,
    distinct_settings,
    group_seeds,
    mode_counts,
    outcomes,
    target_of,
    with_ends,
)
from connfit.config import Config
from connfit.data.names import joined
from connfit.errors import InputError
from connfit.evaluation.scores import Bootstrap, Totals, why_no_intervals
from connfit.report.names import short
from connfit.storage.runs import Run, read_runs, skipping_damage

# Each difference, with the held-out values on which it is taken and the prediction of them.
_DIFFERENCES = {
    "delta_r2_test": ("pairs", "model"),
    "delta_r2_test_anchored": ("pairs", "anchored"),
    "delta_r2_responses": ("responses", "model"),
    "delta_cut": ("pairs", "cut"),
}
_SCORE_DIFFERENCES = ("delta_r2_test", "delta_r2_test_anchored", "delta_r2_responses")
# The settings in which two ranks of one model may differ. model=rank2 names the rank too.
_RANK_KEYS = ("n_components", "model.n_components", "model")
# A smaller difference in R² is printed as 0.000.
_NEGLIGIBLE = 5e-4
_MOST_NAMED = 4
_MOST_PARAGRAPHS = 12
_BEATS = "is shown to predict better than"
_UNDECIDED = "is not shown to predict better than"
_ALIKE = "scores the same as"
_UNTESTED = "has no interval to compare it with"
_OUTCOMES = {
    "untested": "a change of geometry could not be tested",
    "nothing": "the layers are not shown to be related",
    "strength": "the layers are shown to share only how strongly each stimulus drives them",
    "unchanged": "no change of geometry is shown",
    "generic": "the geometry changes, but generic mechanisms may account for that",
    "changed": "the geometry changes, but no circuit is shown to predict how",
    "circuit": "the geometry changes, and a circuit predicts how",
}
DAMAGED = "Not paired: its folder is damaged."
OTHER_VALUES = "Not paired: the earlier runs on these folds scored other values."


def compare(*results_or_folders: Any) -> pd.DataFrame:
    """A row for each run, with the settings that differ, the chief metrics and the ``outcome``.

    Each run is paired with the first one that has the same data, folds and preprocessing, and
    that scored the same held-out values. ``paired_with`` names that run. ``delta_r2_test`` is this
    run's held-out R² minus that one's, and its 95% interval runs from ``delta_r2_test_low`` to
    ``delta_r2_test_high``. ``delta_r2_test_anchored`` and ``delta_r2_responses`` follow where both
    runs have those scores. ``note`` says why a difference or its interval is missing.

    Where runs differ only in their rank, ``n_components``, each is also tested against the next
    lower one. ``r2_rank`` is the R² at its ``rank``, and ``delta_rank``, with its interval, is that
    minus the R² at ``rank_below``.

    The table's ``attrs["conclusion"]`` says in words what all this shows.

    Args:
        results_or_folders: results, folders of a run or of many runs, or lists of those. A run
            that is damaged or unfinished is named in a warning, and left out.
    """
    runs = read_runs(results_or_folders)
    if not runs:
        raise InputError("There is nothing to compare. Give results, or folders that hold runs.")
    names = short([run.name for run in runs], 200)
    metrics = chief_metrics(runs)
    rows = []
    for name, run, settings in zip(names, runs, distinct_settings(runs), strict=True):
        row = {"name": name, "data": run.data_name, "simulated": run.simulated} | settings
        row |= {metric: run.metrics.get(metric, np.nan) for metric in metrics}
        rows.append(row | outcomes([run]))
    steps = rank_steps(runs)
    table = pd.concat([pd.DataFrame(rows), paired_table(runs, names, steps)], axis=1)
    table.attrs["conclusion"] = conclusion(group_seeds(runs), steps)
    return table


# Differences between runs


def paired_table(runs: Sequence[Run], names: Sequence[str], steps: "RankSteps") -> pd.DataFrame:
    """For each run, its differences from the first that it can be paired with, and its step."""
    references: dict[Run, str] = {}
    rows: list[dict[str, Any]] = []
    for i, (run, name) in enumerate(zip(runs, names, strict=True)):
        row = {"paired_with": "", "note": DAMAGED}
        with skipping_damage(f"The paired difference of {name}"):
            for reference, its_name in references.items():
                if differences := paired(run, reference):
                    row = {"paired_with": its_name} | differences
                    break
            else:
                # A damaged run must not become the one that later runs are paired with.
                run.result()
                row["note"] = _why_unpaired(run, runs[:i])
                references[run] = name
        rows.append(row)
    present = [column for row in rows for column in row if column.startswith("delta_")]
    deltas = list(dict.fromkeys([*with_ends("delta_r2_test"), *present]))
    table = pd.DataFrame(rows, columns=["paired_with", *deltas, "note"])
    table = table.astype(dict.fromkeys(deltas, float))
    if steps:
        columns = ["rank", "r2_rank", "rank_below", *with_ends("delta_rank")]
        table[columns] = pd.DataFrame([steps.get(run, {}) for run in runs])[columns].astype(float)
    return table


def _why_unpaired(run: Run, earlier: Sequence[Run]) -> str:
    if not earlier:
        return ""
    same_data = [other for other in earlier if other.data_digest == run.data_digest]
    if not same_data:
        return (
            "Not paired: scores on different data are not comparable. To ask whether two data "
            "sets show the same change, use compare_conditions or `connfit conditions`."
        )
    same_folds = [other for other in same_data if other.folds_digest == run.folds_digest]
    if not same_folds:
        return "Not paired: no earlier run on these data has the same folds."
    if all(target_of(other) != target_of(run) for other in same_folds):
        return "Not paired: no earlier run on these folds has the same preprocessing."
    return OTHER_VALUES


def paired_by_seed(variant: Variant, other: Variant, metric: str) -> pd.DataFrame:
    """One variant's score minus another's, with a row for each seed on which they can be paired.

    The columns are ``delta_METRIC`` and the ends of its interval.
    """
    name, rows = f"delta_{metric}", []
    for run in variant.runs:
        for other_run in other.runs:
            differences = paired(run, other_run, [name])
            if differences and name in differences:
                rows.append(differences)
    return pd.DataFrame(rows, columns=with_ends(name), dtype=float)


def paired(
    run: Run, other: Run, names: Iterable[str] = _SCORE_DIFFERENCES
) -> dict[str, Any] | None:
    """``run``'s scores minus ``other``'s, or None unless both scored the very same values.

    Returns:
        Those of the named differences that both runs allow, the ends of their 95% intervals, and
        a ``note`` that says why any interval is missing.
    """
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
    for name in names:
        kind, predictor = _DIFFERENCES[name]
        shared = _shared_totals(arrays, other_arrays, kind)
        if shared and all(totals.r2(predictor) is not None for totals in shared):
            totals, other_totals = shared
            columns |= bootstrap.difference(totals, predictor, other_totals, predictor).metrics(
                name
            )
    return columns


def _basis(run: Run) -> tuple[Any, ...]:
    """What two runs must share to be paired."""
    return run.data_digest, run.folds_digest, target_of(run)


def _shared_totals(
    arrays: dict[str, Array], other_arrays: dict[str, Array], kind: str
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


def _same(first: Array, second: Array) -> bool:
    """Equal but for rounding, with NaN in the same places."""
    if first.shape != second.shape:
        return False
    margin = 1e-9 * np.nanmax(np.abs(first))
    return np.allclose(first, second, rtol=0, atol=margin, equal_nan=True)


# Each rank against the one below it

# For a run: its ``rank``, the ``rank_below``, ``r2_rank``, ``delta_rank`` with its interval,
# ``is_cut``, and ``r2_whole``, the score of the circuit that is not cut.
RankSteps = dict[Run, dict[str, Any]]


def rank_steps(runs: Sequence[Run]) -> RankSteps:
    """Test each run against the one of next lower rank that has its other settings and its seed.

    The free model's fit does not depend on the rank, which is only the number of modes that are
    explained. Such a model is tested by its circuit cut to that many modes.
    """
    families: dict[str, dict[int, Run]] = {}
    for run in runs:
        rank = run.settings.get("model.n_components", run.settings.get("n_components"))
        if isinstance(rank, int):
            others = {key: x for key, x in run.settings.items() if key not in _RANK_KEYS}
            model = run.settings.get("model._target_", run.settings["model"])
            family = json.dumps([model, others, run.code], sort_keys=True, default=str)
            families.setdefault(family, {}).setdefault(rank, run)

    steps: RankSteps = {}
    for by_rank in families.values():
        for below, rank in pairwise(sorted(by_rank)):
            # paired_table warns of a damaged run.
            with suppress(InputError, OSError):
                if step := _rank_step(by_rank[rank], by_rank[below]):
                    steps[by_rank[rank]] = {"rank": rank, "rank_below": below} | step
    return steps


def _rank_step(run: Run, below: Run) -> dict[str, Any] | None:
    differences = paired(run, below, ["delta_cut", "delta_r2_test"])
    if differences is None:
        return None
    is_cut = "delta_cut" in differences
    if not is_cut and run.metrics["r2_test"] == below.metrics["r2_test"]:
        # The rank means nothing to this model, as to the diagonal one.
        return None
    values = [differences.get(key) for key in with_ends("delta_cut" if is_cut else "delta_r2_test")]
    pairs = Totals.from_arrays(run.result().arrays, "pairs")
    whole = run.metrics["r2_test"]
    return dict(zip(with_ends("delta_rank"), values, strict=True)) | {
        "r2_rank": pairs.r2("cut") if pairs and is_cut else whole,
        "r2_whole": whole,
        "is_cut": is_cut,
    }


# The conclusion in words


def conclusion(variants: Sequence[Variant], steps: RankSteps, metric: str = "r2_test") -> str:
    """A paragraph, on one line, for each set of variants whose scores can be compared.

    Args:
        metric: the score by which to rank them, ``r2_test`` or ``r2_responses``.
    """
    comparable: dict[tuple[Any, ...], list[Variant]] = {}
    for variant in variants:
        first = variant.runs[0]
        data = frozenset(run.data_digest for run in variant.runs)
        key = (data, target_of(first), first.settings.get("cv"))
        comparable.setdefault(key, []).append(variant)

    groups = list(comparable.values())
    paragraphs = []
    for group in groups[:_MOST_PARAGRAPHS]:
        sentences = [*_on_scores(group, metric), *_on_ranks(group, steps), _on_verdict(group)]
        paragraphs.append(" ".join(sentence for sentence in sentences if sentence))
    if len(groups) > _MOST_PARAGRAPHS:
        paragraphs.append(f"The table has {len(groups) - _MOST_PARAGRAPHS} more data sets.")
    if any(len(group) > 2 for group in groups):
        paragraphs.append(
            "The best of many scores is optimistic, and the intervals do not allow for picking it."
        )
    return "\n".join(paragraphs)


def _on_scores(group: Sequence[Variant], metric: str) -> list[str]:
    """Which variant scores highest, and which of the others it is shown to beat."""
    scores = {variant: variant.values([metric])[metric].mean() for variant in group}
    # Of several that score alike but for rounding, the first is named.
    best = max(group, key=lambda variant: round(scores[variant], 9))
    varied = [key for key in best.settings if len({one.settings[key] for one in group}) > 1]
    shared = [key for key in best.settings if key not in varied]
    names = {variant: " ".join(as_words(variant.settings, without=shared)) for variant in group}
    data = best.data_label(varied)
    score = f"{scores[best]:z.3f}"
    if len(best.runs) > 1:
        score += f" (the mean of {len(best.runs)} seeds)"
    what = "held-out R² of the responses" if metric == "r2_responses" else "held-out R²"
    if len(group) == 1:
        return [f"On {data}, the {what} is {score}.", _on_baseline(best, metric)]

    by_standing: dict[str, list[str]] = {}
    for other in group:
        if other is not best:
            by_standing.setdefault(_standing(best, other, metric), []).append(names[other])
    if list(by_standing) == [_ALIKE]:
        return [
            f"On {data}, every setting has the same {what}, {score}.",
            _on_baseline(best, metric),
        ]
    sentences = [f"On {data}, {names[best]} has the highest {what}, {score}."]
    for standing in (_BEATS, _UNDECIDED, _ALIKE, _UNTESTED):
        if standing in by_standing:
            conjunction = "and" if standing in (_BEATS, _ALIKE) else "or"
            sentences.append(f"It {standing} {_listed(by_standing[standing], conjunction)}.")
    return [*sentences, _on_baseline(best, metric)]


def _standing(best: Variant, other: Variant, metric: str) -> str:
    """A lead is shown only if its interval lies above 0 on every seed."""
    try:
        differences = paired_by_seed(best, other, metric)
    except (InputError, OSError):
        return _UNTESTED
    leads, lows, _ = differences.to_numpy().T
    if len(leads) and (np.abs(leads) < _NEGLIGIBLE).all():
        return _ALIKE
    if not len(leads) or np.isnan(lows).any():
        return _UNTESTED
    return _BEATS if (lows > 0).all() else _UNDECIDED


def _listed(names: Sequence[str], conjunction: str) -> str:
    if len(names) > _MOST_NAMED:
        return f"{len(names)} other settings"
    return joined(names, conjunction)


def _on_baseline(variant: Variant, metric: str) -> str:
    """Against the baseline that ignores the input, on equal terms as in the run's own report."""
    lead = "delta_responses_blind" if metric == "r2_responses" else "delta_blind"
    if f"{lead}_anchored_low" in variant.runs[0].metrics:
        lead += "_anchored"
    lows = variant.values([f"{lead}_low"]).to_numpy()
    if np.isnan(lows).any():
        return ""
    shown = "shown" if (lows > 0).all() else "not shown"
    return f"It is {shown} to predict better than a guess that ignores the input."


def _on_ranks(group: Sequence[Variant], steps: RankSteps) -> list[str]:
    """A sentence for each step from one rank to the next, over all the seeds and other settings."""
    own_steps = [steps[run] for variant in group for run in variant.runs if run in steps]
    if not own_steps:
        return []
    table = pd.DataFrame(own_steps).astype(dict.fromkeys(with_ends("delta_rank"), float))
    sentences = []
    for (is_cut, rank, below), tests in table.groupby(["is_cut", "rank", "rank_below"]):
        subject = f"The full circuit cut to rank {rank}" if is_cut else f"A fit of rank {rank}"
        lead, low, high = tests[with_ends("delta_rank")].mean()
        n_better = (tests["delta_rank_low"] > 0).sum()
        if np.isnan(low):
            finding = _UNTESTED
        elif n_better == len(tests):
            finding = _BEATS
        elif (tests["delta_rank_high"] < 0).all():
            finding = "is shown to predict worse than"
        else:
            finding = _UNDECIDED
        if len(tests) > 1:
            figures = f"{lead:+z.3f} on average; clearly better in {n_better} of {len(tests)} pairs"
        elif np.isnan(low):
            figures = f"{lead:+z.3f}"
        else:
            figures = f"{lead:+z.3f}, 95% interval {low:+z.3f} to {high:+z.3f}"
        sentences.append(f"{subject} {finding} rank {below} (ΔR² {figures}).")
        if is_cut:
            cut, whole = tests[["r2_rank", "r2_whole"]].mean()
            scores = "scores on average" if len(tests) > 1 else "scores"
            sentences.append(
                f"It {scores} {cut:z.3f} at that rank, and {whole:z.3f} with all its modes."
            )
    return sentences


def _on_verdict(group: Sequence[Variant]) -> str:
    """What the tests that need no model say, with the number of modes if the runs agree on it."""
    runs = [run for variant in group for run in variant.runs if run.outcome]
    if not runs:
        return ""
    verdicts = outcomes(runs)
    outcome = verdicts["outcome"]
    within = verdicts.get("outcome_within", outcome)
    if within == outcome:
        sentences = [f"The verdict on these data is {_explained(outcome)}."]
    else:
        sentences = [
            f"For other animals or fields of view, the verdict is {_explained(outcome)}.",
            f"For these recordings, it is {_explained(within)}.",
        ]
    counts = mode_counts(runs)
    if len(counts) == 1 and counts != ["0"]:
        where = "In them, the" if runs[0].texts.get("modes_scope") == "within" else "The"
        noun = "mode" if counts == ["1"] else "modes"
        sentences.append(f"{where} change needs {counts[0]} {noun}.")
    return " ".join(sentences)


def _explained(outcome: str) -> str:
    """Several outcomes together, or one from an earlier method, are only quoted."""
    return f'"{outcome}": {_OUTCOMES[outcome]}' if outcome in _OUTCOMES else f'"{outcome}"'
