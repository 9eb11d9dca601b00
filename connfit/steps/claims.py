"""The post's claims on a fit, held against what the same measures give with shuffled labels."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import clone

from connfit._progress import Stage, Tick
from connfit.circuit.decomposition import decompose_channels
from connfit.estimators import contract
from connfit.evaluation.scores import on_equal_terms
from connfit.evaluation.selection import parallel_map
from connfit.findings import Findings, Metrics, applicable
from connfit.post import claims
from connfit.post.explanation import NEAR_ONE
from connfit.steps.arrangement import ArrangedData
from connfit.steps.cache import shared
from connfit.steps.circuit import Structure, structure_of
from connfit.steps.final_fit import FinalFit
from connfit.steps.procedure import Procedure
from connfit.steps.verdict import Evidence


def weigh_claims(
    fit: FinalFit,
    structure: Structure | None,
    data: ArrangedData,
    procedure: Procedure,
    findings: Findings,
    stage: Stage,
) -> Findings:
    """The table ``claims``.

    Args:
        structure: None for an input without channels.
        findings: the verdict and the scores, which decide whether a claim means anything.
    """
    grounds = _grounds(findings)
    values, shuffles = {}, []
    if structure:
        values = _claim_values(fit.model, structure)
        n_modes = len(structure.explanation.decomposition.weights)
        tick = stage("Shuffled labels", procedure.config.shuffles)
        shuffles = _chance_values(fit, n_modes, values, grounds, data, procedure, tick)
    table = claims.judge_claims(
        findings.metrics,
        contract.theory_of(fit.model),
        values,
        shuffles,
        grounds,
        lam_searched="lam" in fit.selection.searched,
    )
    return Findings(tables={"claims": table})


def _grounds(findings: Findings) -> claims.Grounds:
    evidence = Evidence.of(findings)
    assert evidence is not None
    comparisons = on_equal_terms(findings.tables["scores"], findings.texts["scope"])
    verdicts = comparisons.set_index("against")["verdict"]
    n_modes = findings.metrics.get("n_modes_shown")
    # The claims are about the fit to these recordings, so a change within them gives them meaning.
    only_within = findings.texts.get("modes_scope") == "within"
    return claims.Grounds(
        changed=evidence.shows_change or only_within,
        against_blind=verdicts["blind"],
        n_modes=None if n_modes is None else int(n_modes),
        broad=findings.texts.get("modes_extent") == "broad",
        only_within=only_within,
    )


def _claim_values(model: Any, structure: Structure) -> dict[str, float]:
    """The structure's metrics, and the further numbers that the claims test."""
    theory, explanation = contract.theory_of(model), structure.explanation
    relative_gains = explanation.diagonal / theory.resting_gain
    values: Metrics = {
        "resting_gain": theory.resting_gain,
        "near_rest": float(np.mean(np.abs(relative_gains - 1) <= NEAR_ONE)),
    }
    # A symmetric Z is evidence only if the model says whether it builds symmetry in.
    asymmetry = structure.metrics.get("symmetry_error", 0.0)
    if theory.tests_symmetry or "symmetry" in theory.imposes or asymmetry > claims.ASYMMETRY:
        values["asymmetry"] = asymmetry
    if len(explanation.diagonal) >= 2:
        two_terms = explanation.decomposition
        if len(two_terms.weights) != 2:
            circuit = contract.circuit_of(model)
            two_terms = shared(decompose_channels, circuit, len(explanation.diagonal), 2)
        values |= {"two_terms_r2": two_terms.r2, "two_terms_r2_offdiag": two_terms.r2_offdiag}
    return structure.metrics | applicable(values)


def _chance_values(
    fit: FinalFit,
    n_modes: int,
    real_values: dict[str, float],
    grounds: claims.Grounds,
    data: ArrangedData,
    procedure: Procedure,
    tick: Tick,
) -> list[dict[str, float]]:
    """The claims' values in refits with the chosen parameters and shuffled stimulus labels.

    The adjustment of the input counts among those parameters, since λ was chosen for it. The
    slow boxed fits are made for the first shuffle, and for more while a verdict depends on it.
    """
    validation, count = procedure.validation, procedure.config.shuffles
    boxed_rules = [rule for rule in claims.BOXED if rule.value(real_values) is not None]
    lams = None if fit.selection.lam is None else np.array([fit.selection.lam])

    def values_of(number: int, boxed: bool) -> dict[str, float]:
        rng = np.random.default_rng([validation.seed, 6, number])
        train = validation.prepare(data.arrays.shuffled(rng), adjusted_like=fit.train)
        # A point on a path is a quicker and looser fit, which is enough for a chance level.
        (refit,) = contract.fitted_along(clone(fit.model), lams, train.X, train.y, train.blocks)
        return _claim_values(refit, structure_of(refit, train, n_modes, boxed))

    def first_pass(number: int) -> dict[str, float]:
        return values_of(number, boxed=number == 0 and bool(boxed_rules))

    with warnings.catch_warnings():
        # Caveats about a fit to shuffled data would only mislead.
        warnings.simplefilter("ignore")
        shuffles = parallel_map(first_pass, range(count), tick)
        for number in range(1, count):
            undecided = any(
                rule.met(real_values) and not rule.met_by_chance(shuffles) for rule in boxed_rules
            )
            if grounds.changed and undecided:
                shuffles[number] = values_of(number, boxed=True)
    return shuffles
