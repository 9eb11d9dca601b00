"""How well the model predicts held-out data, beside each baseline, and how surely."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit._progress import Stage
from connfit.errors import ConnfitWarning
from connfit.evaluation.baselines import Baseline
from connfit.evaluation.ceiling import noise_ceiling
from connfit.evaluation.held_out import HeldOut, cross_validate, null_scores, permutation_p
from connfit.evaluation.scores import (
    SCOPES,
    Bootstrap,
    Comparison,
    Interval,
    Totals,
    chief_scope,
    comparisons_table,
    weighted,
    why_no_intervals,
)
from connfit.evaluation.selection import Search
from connfit.evaluation.splits import count_folds
from connfit.findings import Findings, Metrics
from connfit.steps.animals import score_across_animals
from connfit.steps.arrangement import ArrangedData
from connfit.steps.cache import remembered
from connfit.steps.procedure import Procedure

# A stimulus sways the score if leaving it out moves R² by this much,
_LARGE_MOVE = 0.1
# and by this many times as much as leaving out a typical one does.
_TIMES_TYPICAL = 4
_MOST_NAMED = 3


def score_held_out(data: ArrangedData, procedure: Procedure, stage: Stage) -> Findings:
    """Cross-validate the model, the baselines and any second model on the same folds."""
    arrays, validation, config = data.arrays, procedure.validation, procedure.config
    n_folds = count_folds(arrays, validation.cv)
    n_fits = n_folds * validation.cv.n_repeats * (validation.cv.n_inner + 1)

    def nested(search: Search, title: str, **options: Any) -> HeldOut:
        content = procedure.content_of(search)
        return remembered(
            content and (title, arrays, content),
            lambda: cross_validate(
                arrays, search, validation, tick=stage(title, n_fits), **options
            ),
        )

    held_out = nested(
        procedure.search, "Nested folds", baselines=procedure.baselines, by_modes=True
    )
    rival = None
    if procedure.rival is not None:
        rival = nested(procedure.rival, "Second model", baselines=())

    bootstrap = Bootstrap(held_out.units, config.bootstrap, validation.seed)
    scores, comparisons = compare_scores(held_out, rival, procedure.baselines, bootstrap)
    scope = chief_scope(procedure.search.model, list(scores))
    findings = Findings(
        metrics=_score_metrics(scores, comparisons, held_out.deal_scores),
        tables={"scores": comparisons_table(comparisons)},
        arrays={"n_folds": n_folds},
        texts={"scope": scope},
        notes=_notes_on_folds(procedure, held_out, n_folds),
    )
    by_animal = {data.animals[i]: own for i, own in held_out.animal_scores.items()}
    return (
        _predictions(held_out, data)
        | findings
        | _influential_stimuli(held_out.totals["pairs"], data.stimulus_labels)
        | _scores_by_modes_kept(held_out.totals["pairs"], bootstrap, procedure.mode_counts)
        | _ceiling(data, procedure, scores)
        | _permutation_test(data, procedure, scores["pairs"].value, stage)
        | score_across_animals(by_animal, scope, procedure.baselines, n_folds)
    )


def compare_scores(
    held_out: HeldOut, rival: HeldOut | None, baselines: Sequence[Baseline], bootstrap: Bootstrap
) -> tuple[dict[str, Interval], list[Comparison]]:
    """The model's score in each scope that it has, and its comparison with each opponent there."""
    scores, comparisons = {}, []
    for scope_name, scope in SCOPES.items():
        totals = held_out.totals.get(scope.totals)
        if totals is None or totals.r2(scope.predictor) is None:
            continue
        scores[scope_name] = bootstrap.r2(totals, scope.predictor)
        # An opponent is its name, the sums that hold its errors, and its name in those.
        # Anchored predictions are compared only with their like.
        opponents = [
            (baseline.name, totals, baseline.name)
            for baseline in baselines
            if baseline.anchored or scope_name != "anchored"
        ]
        if rival is not None and scope.totals in rival.totals:
            opponents.append(("versus", rival.totals[scope.totals], scope.predictor))
        for opponent, opponent_totals, predictor in opponents:
            opponent_r2 = opponent_totals.r2(predictor)
            if opponent_r2 is not None:
                lead = bootstrap.difference(totals, scope.predictor, opponent_totals, predictor)
                comparisons.append(Comparison(scope_name, opponent, opponent_r2, lead))
    return scores, comparisons


def with_caveat_on_rotation(findings: Findings) -> Findings:
    """For a model of matched channels, add to the verdict what it cannot see."""
    if findings.texts["scope"] != "responses":
        return findings
    verdict = (
        f"{findings.texts['verdict']} All this concerns the geometry, which a rotation of the "
        "channels leaves alone."
    )
    return replace(findings, texts=findings.texts | {"verdict": verdict})


def _score_metrics(
    scores: Mapping[str, Interval], comparisons: Sequence[Comparison], deal_scores: Sequence[float]
) -> Metrics:
    metrics: Metrics = {}
    for scope_name, score in scores.items():
        metrics |= score.metrics(SCOPES[scope_name].score)
    for comparison in comparisons:
        scope, opponent = SCOPES[comparison.scope], comparison.opponent
        # A baseline has one score on the pairs, but a second model may have an anchored one too.
        if comparison.scope == "anchored" and opponent == "versus":
            metrics["r2_versus_anchored"] = comparison.opponent_r2
        else:
            metrics[scope.opponent_score.format(opponent)] = comparison.opponent_r2
        metrics |= comparison.difference.metrics(scope.delta.format(opponent))
    if len(deal_scores) > 1:
        metrics |= {"r2_test_min": min(deal_scores), "r2_test_max": max(deal_scores)}
    return metrics


def _notes_on_folds(procedure: Procedure, held_out: HeldOut, n_folds: int) -> list[str]:
    cv, notes = procedure.validation.cv, []
    if cv.unit != "stimuli":
        notes.append(
            f"With cv={cv.name}, the fit has seen every stimulus, so it can score highly from "
            "memory even if the two layers are unrelated. The input-blind baseline shows what "
            "memory alone scores. Use cv=stimuli to test whether the circuit predicts new stimuli."
        )
    if n_folds < cv.n_splits:
        notes.append(f"There are only enough {cv.name.replace('_', ' ')} for {n_folds} folds.")
    reason = why_no_intervals(held_out.units)
    if procedure.config.bootstrap and reason:
        notes.append(f"No intervals on the scores: {reason}.")
    return notes


def _predictions(held_out: HeldOut, data: ArrangedData) -> Findings:
    """The held-out values and their predictions, with the sums that a comparison of runs needs."""
    arrays = {
        "observed": held_out.observed,
        "predicted": held_out.predicted,
        "anchored": held_out.anchored,
        "fold_lams": held_out.fold_lams,
        "resampled_units": held_out.units,
        "deal_scores": held_out.deal_scores,
    }
    for kind, totals in held_out.totals.items():
        arrays |= totals.to_arrays(kind)
    tables = {}
    if held_out.predicted_responses is not None and held_out.observed_responses is not None:
        channels = data.dataset.output.channels
        tables["predicted_responses"] = data.by_stimulus(held_out.predicted_responses, channels)
        tables["observed_responses"] = data.by_stimulus(held_out.observed_responses, channels)
    return Findings(arrays=arrays, tables=tables, texts={"folds_digest": held_out.folds_digest})


def _influential_stimuli(pairs: Totals, labels: Sequence[str]) -> Findings:
    """The stimuli that sway the score, with the R² without each, and without them all.

    Their pairs are left out of the score; the fits that trained on them stay as they are.
    """

    def scores(copies: Array) -> Array:
        return 1 - weighted(pairs.errors["model"], copies) / pairs.spread(copies)

    n = len(labels)
    without_each = scores(1 - np.eye(n))
    moves = np.nan_to_num(np.abs(without_each - scores(np.ones((1, n)))[0]))
    threshold = max(_LARGE_MOVE, _TIMES_TYPICAL * float(np.median(moves)))
    swaying = [i for i in np.argsort(-moves)[:_MOST_NAMED] if moves[i] > threshold]
    if not swaying:
        return Findings()
    others = np.ones((1, n))
    others[0, swaying] = 0
    return Findings(
        metrics={"r2_test_without": scores(others)[0]},
        arrays={
            "influential_stimuli": [labels[i] for i in swaying],
            "r2_without_each": without_each[swaying],
        },
    )


def _scores_by_modes_kept(pairs: Totals, bootstrap: Bootstrap, counts: Sequence[int]) -> Findings:
    """Held-out R² when each fold's circuit keeps only its strongest modes.

    ``counts`` are the numbers of modes that the run was asked to explain.
    """
    rows = []
    for predictor in pairs.errors:
        if predictor.startswith("modes_"):
            loss = bootstrap.difference(pairs, "model", pairs, predictor)
            rows.append(
                {
                    "modes": int(predictor.removeprefix("modes_")),
                    "r2": 1 - float(bootstrap.unexplained(pairs, predictor)[0]),
                    "below_all": loss.value,
                    "low": loss.low,
                    "high": loss.high,
                }
            )
    metrics: Metrics = {f"r2_modes_{row['modes']}": row["r2"] for row in rows}
    # These errors let a comparison of runs test one number of modes against another.
    cut = pairs.errors.get(f"modes_{counts[0]}") if len(counts) == 1 else None
    return Findings(
        metrics=metrics,
        tables={"modes_kept": pd.DataFrame(rows)},
        arrays={"pairs_errors_cut": cut},
    )


def _ceiling(data: ArrangedData, procedure: Procedure, scores: Mapping[str, Interval]) -> Findings:
    ceiling = noise_ceiling(data.arrays, procedure.validation, procedure.config.ceiling)
    best = max(scores[scope].value for scope in ("pairs", "anchored") if scope in scores)
    if ceiling.value is not None and best > ceiling.value + 1e-3:
        warnings.warn(
            f"Held-out R², {best:.3f}, exceeds the noise ceiling, {ceiling.value:.3f}. Both are "
            "estimates, but a large excess means that the ceiling's assumptions fail, or that the "
            "two layers share noise. Do not quote R² as a share of this ceiling.",
            ConnfitWarning,
            stacklevel=2,
        )
    return Findings(metrics={"r2_ceiling": ceiling.value}, notes=[ceiling.note])


def _permutation_test(
    data: ArrangedData, procedure: Procedure, score: float, stage: Stage
) -> Findings:
    count = procedure.config.permutations
    if not count:
        return Findings(arrays={"null_scores": np.empty(0)})
    arrays, search, validation = data.arrays, procedure.search, procedure.validation
    content = procedure.content_of(search)
    null = remembered(
        content and ("Permutations", count, arrays, content),
        lambda: null_scores(arrays, search, validation, count, stage("Permutations", count)),
    )
    return Findings(
        metrics={"p_permutation": permutation_p(score, null), "r2_null_mean": null.mean()},
        arrays={"null_scores": null},
        notes=[f"With {count} permutations, p cannot fall below {1 / (count + 1):.3g}."],
    )
