"""How well the model predicts held-out data, and how surely."""

import json
import warnings

import numpy as np

from connfit._progress import Stage
from connfit.errors import ConnfitWarning
from connfit.evaluation import intervals
from connfit.evaluation.ceiling import noise_ceiling
from connfit.evaluation.held_out import HeldOut, cross_validate
from connfit.evaluation.permutation import null_scores, p_value
from connfit.evaluation.scores import Totals
from connfit.findings import Findings
from connfit.steps import evidence, sensitivity
from connfit.steps.data_summary import DataSummary
from connfit.steps.layout import Layout

_SEEN = (
    "With cv={}, the fit has seen every stimulus, so it can score highly from memory even if the "
    "two layers are unrelated. The input-blind baseline shows what memory alone scores. Use "
    "cv=stimuli to test whether the circuit predicts new stimuli."
)


def score_held_out(layout: Layout, stage: Stage) -> Findings:
    plan, panel = layout.plan, layout.panel
    validation, scheme = plan.validation, plan.validation.scheme
    steps = validation.n_outer(panel) * (scheme.n_inner + 1)
    tick = stage("Nested folds", steps)
    held_out = cross_validate(panel, plan.search, validation, plan.baselines, True, tick)
    rival = None
    if plan.rival is not None:
        rival = cross_validate(panel, plan.rival, validation, (), tick=stage("Second model", steps))

    units, pairs = scheme.resampled_units(panel), held_out.totals["pairs"]
    bootstrap = intervals.Bootstrap(units, plan.config.bootstrap, validation.seed)
    scores, comparisons = evidence.compare_scores(held_out, rival, plan.baselines, bootstrap)
    metrics = evidence.score_metrics(scores, comparisons)
    if len(deals := held_out.deal_scores) > 1:
        metrics |= {"r2_test_min": min(deals), "r2_test_max": max(deals)}
    notes = [] if scheme.unit == "stimuli" else [_SEEN.format(scheme.name)]
    if scheme.n_folds(panel) < scheme.n_splits:
        what = scheme.name.replace("_", " ")
        notes.append(f"There are only enough {what} for {scheme.n_folds(panel)} folds.")
    if plan.config.bootstrap and (reason := intervals.why_no_intervals(units)):
        notes.append(f"No intervals on the scores: {reason}.")

    found = held_out_findings(held_out, layout.summary) | Findings(
        metrics=metrics,
        tables={"scores": evidence.comparisons_table(comparisons)},
        texts={"scope": evidence.chief_scope(plan.search.model, list(scores))},
        notes=notes,
    )
    if influence := sensitivity.influence(pairs, layout.summary.stimulus_labels):
        found |= influence.findings()
    if curve := sensitivity.mode_curve(pairs, bootstrap):
        found |= curve.findings()
    best = max(scores[scope].value for scope in ("pairs", "anchored") if scope in scores)
    return found | _ceiling(layout, best) | _permutation_test(layout, scores["pairs"].value, stage)


def _ceiling(layout: Layout, score: float) -> Findings:
    ceiling = noise_ceiling(layout.panel, layout.plan.validation, layout.plan.config.ceiling)
    if ceiling.value is not None and score > ceiling.value + 1e-3:
        warnings.warn(
            f"Held-out R², {score:.3f}, exceeds the noise ceiling, {ceiling.value:.3f}. Both are "
            "estimates, but a large excess means that the ceiling's assumptions fail, or that the "
            "two layers share noise. Do not quote R² as a share of this ceiling.",
            ConnfitWarning,
            stacklevel=2,
        )
    return Findings(metrics={"r2_ceiling": ceiling.value}, notes=[ceiling.note])


def _permutation_test(layout: Layout, score: float, stage: Stage) -> Findings:
    plan = layout.plan
    if not (count := plan.config.permutations):
        return Findings(arrays={"null_scores": np.empty(0)})
    tick = stage("Permutations", count)
    null = null_scores(layout.panel, plan.search, plan.validation, count, tick)
    return Findings(
        metrics={"p_permutation": p_value(score, null), "r2_null_mean": null.mean()},
        arrays={"null_scores": null},
        notes=[f"With {count} permutations, p cannot fall below {1 / (count + 1):.3g}."],
    )


def held_out_findings(held_out: HeldOut, data: DataSummary) -> Findings:
    """Of the errors, only the model's are kept, which are all that a comparison of runs needs."""
    arrays = {
        "observed": held_out.observed,
        "predicted": held_out.predicted,
        "anchored": held_out.anchored,
        "fold_lams": held_out.fold_lams,
        "resampled_units": held_out.units,
        "deal_scores": held_out.deal_scores,
    }
    for kind, sums in held_out.totals.items():
        arrays |= {f"{kind}_count": sums.count, f"{kind}_sum": sums.observed}
        arrays[f"{kind}_squares"] = sums.squares
        arrays |= {f"{kind}_errors_{who}": sums.errors.get(who) for who in ("model", "anchored")}
    responses = {
        "predicted_responses": held_out.predicted_responses,
        "observed_responses": held_out.observed_responses,
    }
    return Findings(
        arrays=arrays,
        tables={name: data.by_stimulus(y, data.output_channels) for name, y in responses.items()},
        texts={
            "folds_digest": held_out.folds_digest,
            "held_out_animals": json.dumps(list(held_out.animal_scores.items())),
        },
    )


def held_out_in(found: Findings) -> HeldOut:
    arrays = found.arrays

    def totals(kind: str) -> Totals:
        count, total, squares = (arrays[f"{kind}_{part}"] for part in ("count", "sum", "squares"))
        errors = {who: arrays.get(f"{kind}_errors_{who}") for who in ("model", "anchored")}
        return Totals(count, total, squares, {who: x for who, x in errors.items() if x is not None})

    def responses(name: str) -> np.ndarray | None:
        if name not in found.tables:
            return None
        return found.tables[name].iloc[:, -len(arrays["output_channels"]) :].to_numpy(copy=True)

    return HeldOut(
        observed=arrays["observed"],
        predicted=arrays["predicted"],
        fold_lams=arrays["fold_lams"],
        folds_digest=found.texts["folds_digest"],
        anchored=arrays.get("anchored"),
        totals={k: totals(k) for k in ("pairs", "unseen", "responses") if f"{k}_count" in arrays},
        units=arrays.get("resampled_units"),
        observed_responses=responses("observed_responses"),
        predicted_responses=responses("predicted_responses"),
        deal_scores=arrays["deal_scores"].tolist(),
        animal_scores=dict(json.loads(found.texts["held_out_animals"])),
    )
