"""What the fitted circuit looks like: its gains, lateral weights and modes."""

import warnings

import numpy as np
import pandas as pd

from connfit._arrays import Array, orientation, unit_rows
from connfit._progress import Stage
from connfit.circuit.decomposition import decompose_circuit
from connfit.circuit.metrics import Metrics, per_mode
from connfit.circuit.readouts import read_circuit
from connfit.circuit.rotation import compare_with_similarity
from connfit.data.dataset import Planted
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators import contract
from connfit.estimators.free import FreeConnectivity
from connfit.evaluation.intervals import FEWEST_STIMULI
from connfit.evaluation.nested import choose_on_all
from connfit.evaluation.selection import Search
from connfit.findings import Findings
from connfit.post.alignment import align
from connfit.post.diagonal_law import correlation
from connfit.post.explanation import Explanation
from connfit.solvers.circuit import Circuit
from connfit.steps import resampling
from connfit.steps.data_summary import DataSummary
from connfit.steps.refit import Refit
from connfit.steps.structure import Structure, structure_of

_RANKS = 6


def find_structure(fit: Refit) -> Structure | None:
    """None for an input without channels, in which Z has no diagonal to speak of."""
    if fit.layout.embedding:
        return None
    ours, given = len(contract.circuit_of(fit.model).base), len(fit.layout.dataset.input.channels)
    if ours != given:
        raise InputError(
            f"{type(fit.model).__name__}'s circuit has {ours} channels, and the input has "
            f"{given}. Z must be square, with a row for each input channel."
        )
    return structure_of(fit.model, fit.prepared.sample, _n_modes(fit), fit.layout.plan.config.boxed)


def describe_circuit(fit: Refit, structure: Structure | None, stage: Stage) -> Findings:
    if structure is None:
        return _modes_without_channels(fit)
    layout, explanation = fit.layout, structure.explanation
    circuit, data = contract.circuit_of(fit.model), layout.dataset
    metrics: Metrics = {"n_modes": len(explanation.modes), **structure.metrics}
    metrics |= _recovery(data.planted, explanation)
    if contract.fits_responses(fit.model):
        metrics |= compare_with_similarity(circuit, _circuit_from_similarity(fit))
    refits, stability = _refits_on_halves(fit, explanation, stage)
    readout = read_circuit(
        circuit,
        data.input.channels,
        layout.plan.config.max_channels,
        resamples=refits,
        animals=data.input.groups,
    )
    return (
        Findings(metrics=metrics, notes=_notes(explanation))
        | Findings(arrays={"channel_animals": data.input.groups})
        | circuit_findings(circuit)
        | explanation_findings(explanation, layout.summary)
        | curves_findings(rank_curve(circuit, explanation), structure.sign_losses)
        | readout.findings(explanation.diagonal)
        | stability
    )


def circuit_findings(Z: Circuit) -> Findings:
    """The symmetric part's factors and, if there is more to Z, those of the whole."""
    part = Z.symmetric_part()[0]
    arrays = {"z_base": part.base, "z_weights": part.weights, "z_modes": part.modes}
    if not Z.symmetric:
        arrays |= {"whole_weights": Z.weights, "whole_modes": Z.modes, "whole_sources": Z.right}
    return Findings(arrays=arrays)


def circuit_in(found: Findings) -> Circuit | None:
    arrays, names = found.arrays, ["z_base", "z_weights", "z_modes"]
    if "whole_sources" in arrays:
        names = ["z_base", "whole_weights", "whole_modes", "whole_sources"]
    return Circuit(*(arrays[name] for name in names)) if "z_base" in arrays else None


def explanation_findings(explanation: Explanation, data: DataSummary) -> Findings:
    modes = _mode_tables(explanation.weights, explanation.stimulus_modes, data)
    table = pd.DataFrame({"channel": data.input_channels})
    table = table.assign(**{f"mode_{i}": row for i, row in enumerate(explanation.modes, 1)})
    over_channels = Findings(tables={"modes_over_channels": table if table.shape[1] > 1 else None})
    return explanation.findings() | modes | over_channels


def curves_findings(ranks: dict[int, float], sign_losses: dict[str, float]) -> Findings:
    arrays = {
        "ranks": np.array(list(ranks), dtype=int),
        "rank_r2": list(ranks.values()),
        "sign_counts": np.array(list(sign_losses), dtype=str),
        "sign_losses": list(sign_losses.values()),
    }
    return Findings(arrays=arrays)


def rank_curve(circuit: Circuit, explanation: Explanation) -> dict[int, float]:
    """The off-diagonal R² of Z's decomposition, for each number of rank-1 terms."""
    known, Z = explanation.decomposition, circuit.symmetric_part()
    k = len(known.weights)
    scores = {
        rank: (known if rank == k else decompose_circuit(*Z, rank)).r2_offdiag
        for rank in range(1, min(max(_RANKS, k), len(circuit.base)) + 1)
    }
    return {rank: score for rank, score in scores.items() if score is not None}


def _mode_tables(weights: Array, drives: Array | None, data: DataSummary) -> Findings:
    numbers = np.arange(1, len(weights) + 1)
    tables = {"modes": pd.DataFrame({"mode": numbers, "weight": weights})}
    if drives is not None and len(drives):
        # A joint fit has an entry for each trial of each stimulus.
        means = drives.reshape(len(drives), -1, len(data.stimuli)).mean(axis=1)
        tables["modes_over_stimuli"] = data.by_stimulus(means.T, [f"mode_{i}" for i in numbers])
    return Findings(tables=tables)


def _modes_without_channels(fit: Refit) -> Findings:
    """Z's eigenvectors of largest change in gain. Over stimuli, they are the same whichever
    responses have the input's similarities."""
    Z, sample = contract.circuit_of(fit.model), fit.prepared.sample
    leading = np.argsort(-np.abs(Z.weights), kind="stable")[: max(fit.layout.plan.counts)]
    inputs, equations = sample.X, contract.theory_of(fit.model).equations
    if equations and equations.residual:
        inputs = equations.residual(sample.X, sample.similarity())[0]
    weights, drives = Z.weights[leading], unit_rows(Z.modes[leading] @ inputs.T)
    metrics = {"n_modes": len(weights)} | per_mode("mode_weight", weights, mean=False)
    metrics |= per_mode("mode_sign", np.sign(weights), mean=False)
    drives *= orientation(drives)[:, None]
    return Findings(metrics=metrics) | _mode_tables(weights, drives, fit.layout.summary)


def _n_modes(fit: Refit) -> int:
    """How many modes to explain: the model's own number, or the one that predicts best."""
    plan = fit.layout.plan
    if contract.has_parameter(fit.model, "n_components"):
        return fit.model.n_components
    if len(plan.counts) == 1 or not contract.circuit_of(fit.model).weights.any():
        return plan.counts[0]
    folds = plan.validation.folds(plan.validation.outer(fit.layout.panel))
    return resampling.choose_rank(fit.model, folds, plan.counts)


def _circuit_from_similarity(fit: Refit) -> Circuit:
    """The post's circuit for the same data, which sees their similarities alone."""
    search, layout = Search(FreeConnectivity()), fit.layout
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConnfitWarning)
        chosen = choose_on_all(layout.panel, fit.prepared, search, layout.plan.validation)
        return contract.circuit_of(fit.prepared.sample.fit(search.model, chosen.params))


def _refits_on_halves(
    fit: Refit, explanation: Explanation, stage: Stage
) -> tuple[list[Circuit], Findings]:
    panel, plan = fit.layout.panel, fit.layout.plan
    if not (count := plan.config.stability):
        return [], Findings()
    if panel.n_stimuli < FEWEST_STIMULI:
        limit = (
            f"No mode stability, and no intervals on gains or weights: refitting on halves needs "
            f"at least {FEWEST_STIMULI} stimuli, and there are {panel.n_stimuli}."
        )
        return [], Findings(notes=[limit])
    relative, tick = fit.metrics.get("lam_relative"), stage("Refits on halves", count)
    circuits, metrics = resampling.half_refits(
        panel, plan.validation, fit.model, explanation.modes, relative, count, tick
    )
    return (circuits if count > 1 else []), Findings(metrics=metrics)


def _recovery(planted: Planted | None, explanation: Explanation) -> Metrics:
    if planted is None or len(planted.diagonal) != len(explanation.diagonal):
        return {}
    found: Metrics = {"planted_diag_corr": correlation(planted.diagonal, explanation.diagonal)}
    if len(planted.modes) and len(explanation.modes):
        found |= per_mode("planted_cos", align(planted.modes, explanation.modes).cosines)
    return found


def _notes(explanation: Explanation) -> list[str]:
    notes = []
    if explanation.values.get("symmetry_error", 0) > 1e-3:
        notes.append(
            "Z is not symmetric. The modes describe its symmetric part; the gains and lateral "
            "weights are those of the whole Z."
        )
    if any(match.tied.any() for match in explanation.alignments.values()):
        notes.append(
            "Some eigenvalues nearly tie, so those alignments are angles to their joint subspace."
        )
    if not explanation.decomposition.converged:
        notes.append(
            "The decomposition was still drifting when stopped: its modes and diagonal trade off."
        )
    return notes
