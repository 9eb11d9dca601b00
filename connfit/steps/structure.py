"""The post's claims on a fit: its structure, and what the same measures give by chance."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from connfit._progress import Stage, Tick
from connfit.circuit.decomposition import decompose_circuit
from connfit.circuit.metrics import Metrics
from connfit.estimators import contract
from connfit.evaluation.folds import Sample
from connfit.evaluation.parallel import parallel_map
from connfit.evaluation.permutation import shuffled
from connfit.findings import Findings, applicable
from connfit.post import claims
from connfit.post.boxed import compare_losses
from connfit.post.diagonal_law import NEAR_ONE
from connfit.post.explanation import Explanation, explain
from connfit.steps.refit import Refit


@dataclass(frozen=True, eq=False)
class Structure:
    """
    Attributes:
        metrics: the explanation's, with those of the boxed loss if it was fitted.
        values: the metrics, and the further numbers that the claims test.
        sign_losses: the boxed loss for each count of signs.
    """

    explanation: Explanation
    metrics: dict[str, float]
    values: dict[str, float]
    sign_losses: dict[str, float]


def structure_of(model: Any, sample: Sample, k: int, boxed: bool) -> Structure:
    theory = contract.theory_of(model)
    explanation = explain(model, sample.X, sample.y, k, sample.blocks)
    metrics, sign_losses = explanation.metrics(), {}
    lam = theory.equations and theory.equations.lam
    if boxed and lam and len(explanation.modes):
        found = compare_losses(sample.X, sample.y, lam, k, sample.target, sample.blocks)
        metrics, sign_losses = metrics | applicable(found.metrics), found.sign_losses
    asymmetry = metrics.get("symmetry_error", 0.0)
    relative = explanation.diagonal / theory.resting_gain
    stated = theory.tests_symmetry or "symmetry" in theory.imposes
    values: Metrics = {
        "asymmetry": asymmetry if stated or asymmetry > 1e-3 else None,
        "resting_gain": theory.resting_gain,
        "near_rest": float(np.mean(np.abs(relative - 1) <= NEAR_ONE)),
    }
    if sample.X.shape[1] >= 2:
        two = explanation.decomposition
        if k != 2:
            two = decompose_circuit(*contract.circuit_of(model).symmetric_part(), 2)
        values |= {"two_terms_r2": two.r2, "two_terms_r2_offdiag": two.r2_offdiag}
    sign_losses = contract.capabilities_of(model).sign_losses() or sign_losses
    return Structure(explanation, metrics, metrics | applicable(values), sign_losses)


def weigh_claims(
    fit: Refit, structure: Structure | None, found: Findings, stage: Stage
) -> Findings:
    """``structure`` is None for an input without channels."""
    values, chance = structure.values if structure else {}, []
    if structure:
        tick = stage("Shuffled labels", fit.layout.plan.config.shuffles)
        chance = _chance_values(fit, structure, claims.Grounds.of(found).changed, tick)
    theory = contract.theory_of(fit.model)
    return claims.judge_claims(found, theory, values, chance, "lam" in fit.selection.searched)


def _chance_values(
    fit: Refit, structure: Structure, informative: bool, tick: Tick
) -> list[dict[str, float]]:
    """The claims' values in refits with the chosen parameters and shuffled stimulus labels.

    The slow boxed fits are made for the first shuffle, and for more while a verdict depends on it.
    """
    panel, plan, model = fit.layout.panel, fit.layout.plan, fit.model
    validation, count, lam = plan.validation, plan.config.shuffles, fit.selection.lam
    real, k = structure.values, len(structure.explanation.decomposition.weights)
    rules = [rule for rule in claims.BOXED if rule.value(real) is not None]
    lams = None if lam is None else np.array([lam])

    def values(number: int, boxed: bool = False) -> dict[str, float]:
        rng = np.random.default_rng([validation.seed, 6, number])
        sample = validation.prepare(shuffled(panel, rng)).sample
        boxed = boxed or (bool(rules) and number == 0)
        # A point on a path is a quicker and looser fit, which is enough for a chance level.
        (refit,) = contract.fitted_along(clone(model), lams, sample.X, sample.y, sample.blocks)
        return structure_of(refit, sample, k, boxed).values

    with warnings.catch_warnings():
        # Caveats about a fit to shuffled data would only mislead.
        warnings.simplefilter("ignore")
        found = parallel_map(values, range(count), tick)
        for number in range(1, count):
            if informative and any(r.met(real) and not claims.by_chance(r, found) for r in rules):
                found[number] = values(number, boxed=True)
    return found
