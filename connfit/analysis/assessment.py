"""The first half of an analysis: how well the model predicts held-out data, and how surely."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from connfit._arrays import Array
from connfit._progress import Stage
from connfit.analysis import evidence, sensitivity
from connfit.analysis.metrics import Metrics
from connfit.analysis.settings import Settings
from connfit.errors import ConnfitWarning
from connfit.evaluation import intervals
from connfit.evaluation.ceiling import noise_ceiling
from connfit.evaluation.held_out import HeldOut, cross_validate
from connfit.evaluation.permutation import null_scores, p_value
from connfit.evaluation.schemes import Panel

_SEEN = (
    "With cv={}, the fit has seen every stimulus, so it can score highly from memory even if the "
    "two layers are unrelated. The input-blind baseline shows what memory alone scores. Use "
    "cv=stimuli to test whether the circuit predicts new stimuli."
)


@dataclass(frozen=True, eq=False)
class Assessment:
    held_out: HeldOut
    score: intervals.Interval
    comparisons: list[evidence.Comparison]
    evidence: evidence.Evidence
    influence: sensitivity.Influence | None
    mode_curve: sensitivity.ModeCurve | None
    null_scores: Array
    metrics: Metrics
    notes: list[str]


def assess(panel: Panel, labels: list[str], settings: Settings, stage: Stage) -> Assessment:
    search, validation, counts = settings.search, settings.validation, settings.resampling
    scheme = validation.scheme
    steps = validation.n_outer(panel) * (scheme.n_inner + 1)
    tick = stage("Nested folds", steps)
    held_out = cross_validate(panel, search, validation, settings.baselines, True, tick)
    rival = None
    if settings.rival is not None:
        tick = stage("Second model", steps)
        rival = cross_validate(panel, settings.rival, validation, (), tick=tick)

    units, pairs = scheme.resampled_units(panel), held_out.totals["pairs"]
    bootstrap = intervals.Bootstrap(units, counts.bootstrap, validation.seed)
    scores, comparisons = evidence.compared(held_out, rival, settings.baselines, bootstrap)
    metrics, score = evidence.score_metrics(scores, comparisons), scores["pairs"]
    notes = [] if scheme.unit == "stimuli" else [_SEEN.format(scheme.name)]
    if counts.bootstrap and (reason := intervals.why_no_intervals(units)):
        notes.append(f"No intervals: {reason}.")
    if influence := sensitivity.influence(pairs, labels):
        metrics["r2_test_without"] = influence.without_all
    if curve := sensitivity.mode_curve(pairs, bootstrap):
        metrics |= curve.metrics()
    if len(deals := held_out.deal_scores) > 1:
        metrics |= {"r2_test_min": min(deals), "r2_test_max": max(deals)}

    ceiling = noise_ceiling(panel, validation, settings.ceiling)
    metrics["r2_ceiling"] = ceiling.value
    notes.append(ceiling.note)
    best = max(scores[scope].value for scope in ("pairs", "anchored") if scope in scores)
    if ceiling.value is not None and best > ceiling.value + 1e-3:
        warnings.warn(
            f"Held-out R², {best:.3f}, exceeds the noise ceiling, {ceiling.value:.3f}. Both are "
            "estimates, but a large excess means that the ceiling's assumptions fail, or that the "
            "two layers share noise. Do not quote R² as a share of this ceiling.",
            ConnfitWarning,
            stacklevel=2,
        )

    null = np.empty(0)
    if count := counts.permutations:
        null = null_scores(panel, search, validation, count, stage("Permutations", count))
        metrics |= {"p_permutation": p_value(score.value, null), "r2_null_mean": null.mean()}
        notes.append(f"With {count} permutations, p cannot fall below {1 / (count + 1):.3g}.")
    verdict = evidence.weigh(comparisons, evidence.deciding_scope(search.model, list(scores)))
    return Assessment(
        _own(held_out), score, comparisons, verdict, influence, curve, null, metrics, notes
    )


def _own(held_out: HeldOut) -> HeldOut:
    """Only the model's own errors, which are all that a later comparison of runs needs."""
    own = ("model", "anchored")
    totals = {
        kind: replace(sums, errors={name: x for name, x in sums.errors.items() if name in own})
        for kind, sums in held_out.totals.items()
    }
    return replace(held_out, totals=totals)
