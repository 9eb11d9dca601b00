"""What the fitted circuit looks like: its gains, lateral weights and modes, and their stability."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles
from scipy.optimize import linear_sum_assignment

from connfit._arrays import Array, orientation, unit_rows
from connfit._progress import Stage, Tick
from connfit.circuit.decomposition import RANKS, decompose_circuit, parts_on_channels, rank_curve
from connfit.circuit.factored import among, circuit_arrays
from connfit.circuit.readouts import read_circuit
from connfit.circuit.rotation import compare_with_similarity
from connfit.data.dataset import Planted
from connfit.errors import ConnfitWarning
from connfit.estimators import contract
from connfit.estimators.free import FreeConnectivity
from connfit.evaluation.folds import Fold, TrainingSet
from connfit.evaluation.held_out import choose_on_all
from connfit.evaluation.scores import FEWEST_STIMULI
from connfit.evaluation.selection import PLATEAU, Search, lam_unit
from connfit.findings import Findings, Metrics, applicable, per_mode
from connfit.post.alignment import align, correlation
from connfit.post.explanation import (
    Explanation,
    compare_losses,
    explain_fit,
    leading_parts,
    weight_metrics,
)
from connfit.solvers.circuit import Circuit
from connfit.steps.arrangement import ArrangedData
from connfit.steps.cache import shared
from connfit.steps.final_fit import FinalFit
from connfit.steps.procedure import Procedure

# The table that pairs the modes names this many channels for each.
_NAMED_CHANNELS = 5


@dataclass(frozen=True, eq=False)
class Structure:
    """A fit's diagonal and modes, as the post would examine them.

    Attributes:
        metrics: the explanation's, with those of the boxed loss if it was fitted.
        sign_losses: the boxed loss for each count of signs.
    """

    explanation: Explanation
    metrics: dict[str, float]
    sign_losses: dict[str, float]


def find_structure(fit: FinalFit, data: ArrangedData, procedure: Procedure) -> Structure | None:
    """None for an input without channels, in which Z has no diagonal to speak of."""
    if not data.has_channels:
        return None
    n_modes = _count_modes(fit, data, procedure)
    arguments = (fit.model, fit.train, n_modes, procedure.config.boxed)
    # Runs with other seeds often choose the same λ, and so have the same final fit.
    is_known_model = procedure.content_of(procedure.search) is not None
    return shared(structure_of, *arguments) if is_known_model else structure_of(*arguments)


def structure_of(model: Any, train: TrainingSet, n_modes: int, boxed: bool) -> Structure:
    """Explain a model fitted to ``train``. With ``boxed``, also fit the post's two losses."""
    explanation = explain_fit(model, train.X, train.y, train.blocks, n_modes, train.n_channels)
    metrics, sign_losses = explanation.metrics(), {}
    equations = contract.theory_of(model).equations
    if boxed and equations and equations.lam and len(explanation.modes):
        losses = compare_losses(
            train.X, train.y, equations.lam, n_modes, train.target, train.blocks, train.n_channels
        )
        metrics |= applicable(losses.metrics)
        sign_losses = losses.sign_losses
    own_sign_losses = contract.capabilities_of(model).sign_losses()
    return Structure(explanation, metrics, own_sign_losses or sign_losses)


def describe_circuit(
    fit: FinalFit,
    structure: Structure | None,
    data: ArrangedData,
    procedure: Procedure,
    stage: Stage,
) -> Findings:
    """Z's factors, its modes over channels and stimuli, and its gains and lateral weights."""
    if structure is None:
        return _modes_without_channels(fit, data, max(procedure.mode_counts))
    explanation, circuit = structure.explanation, fit.circuit()
    layer = data.dataset.input

    metrics: Metrics = {"n_modes": len(explanation.modes), **structure.metrics}
    metrics |= _recovery(data.dataset.planted, explanation)
    if contract.fits_responses(fit.model):
        metrics |= compare_with_similarity(circuit, _circuit_from_similarity(fit, data, procedure))

    n_terms = max(RANKS, len(explanation.decomposition.weights))
    ranks = shared(rank_curve, contract.circuit_of(fit.model), fit.train.n_channels, n_terms)
    arrays: dict[str, Any] = {
        "channel_animals": layer.groups,
        "ranks": np.array(list(ranks), dtype=int),
        "rank_r2": list(ranks.values()),
        "sign_counts": np.array(list(structure.sign_losses), dtype=str),
        "sign_losses": list(structure.sign_losses.values()),
    }
    arrays |= circuit_arrays(circuit) | _explanation_arrays(explanation)

    gains = _mode_gains(fit.model, circuit, explanation.modes)
    tables = _mode_tables(explanation.weights, gains, explanation.stimulus_modes, data)
    if len(explanation.modes):
        loadings = {f"mode_{i}": mode for i, mode in enumerate(explanation.modes, 1)}
        tables["modes_over_channels"] = pd.DataFrame({"channel": list(layer.channels), **loadings})

    refits, stability = _stability(fit, explanation.modes, data, procedure, stage)
    readout = read_circuit(
        circuit,
        layer.channels,
        procedure.config.max_channels,
        resamples=refits,
        animals=layer.groups,
    )
    readout.tables["gains"]["gain_beside_modes"] = explanation.diagonal
    findings = Findings(metrics=metrics, tables=tables, arrays=arrays, notes=_notes(explanation))
    return findings | readout | stability


def pair_with_tested_modes(findings: Findings) -> Findings:
    """Match the model's modes one to one with the tested modes, by their loadings over stimuli.

    The tests of change say which stimuli a mode separates, and the model says which channels carry
    it. ``align_tested`` is the smaller cosine between the planes of the two leading modes of each.
    """
    if "modes" not in findings.tables or not len(findings.arrays.get("tested_loadings", ())):
        return Findings()
    modes, tested_modes = findings.tables["modes"], findings.tables["tested_modes"]
    columns = [f"mode_{number}" for number in modes["mode"]]
    loadings = findings.tables["modes_over_stimuli"][columns].to_numpy()
    fitted = unit_rows(loadings[findings.arrays["tested_rows"]].T)
    tested = findings.arrays["tested_loadings"]

    # Where all stimuli share a response, they drive almost any mode alike, and any two modes have
    # a high cosine. So modes are matched by how their loadings differ between the stimuli.
    correlations = _contrasts(tested) @ _contrasts(fitted).T
    effects = np.where(modes["weight"] > 0, "amplified", "suppressed")
    same_effect = tested_modes["effect"].to_numpy(dtype=str)[:, None] == effects
    correlations = correlations * same_effect

    pairs = []
    for i, j in zip(*linear_sum_assignment(-np.abs(correlations)), strict=True):
        if not correlations[i, j]:
            continue
        pair = {
            "tested_mode": i + 1,
            "mode": j + 1,
            "effect": tested_modes["effect"].iloc[i],
            "correlation": abs(correlations[i, j]),
            "tested_gain": tested_modes["gain"].iloc[i],
            "gain": modes["gain"].iloc[j],
        }
        if "modes" in findings.arrays:
            turned = np.sign(correlations[i, j]) * findings.arrays["modes"][j]
            pair["channels"] = _leading_channels(turned, findings.arrays["channels"])
        pairs.append(pair)

    k = min(2, len(tested), len(fitted))
    # A mode that no tested stimulus drives spans nothing, and so has no angle.
    angles = subspace_angles(tested[:k].T, fitted[:k].T) if fitted[:k].any() else []
    return Findings(
        metrics={"align_tested": np.cos(max(angles)) if len(angles) == k else 0.0},
        tables={"modes_paired": pd.DataFrame(pairs)},
    )


def _contrasts(loadings: Array) -> Array:
    """Each row less its mean, at length 1."""
    return unit_rows(loadings - loadings.mean(axis=1, keepdims=True))


def _leading_channels(mode: Array, names: Sequence[str]) -> str:
    """The channels with the largest loadings, as in ``DM1 (+), VA2 (−)``."""
    leading = np.argsort(-np.abs(mode), kind="stable")[:_NAMED_CHANNELS]
    return ", ".join(f"{names[i]} ({'+' if mode[i] > 0 else '−'})" for i in leading if mode[i])


def _explanation_arrays(explanation: Explanation) -> dict[str, Any]:
    """The parts, and each prediction of them, for the figures of the post's argument."""
    arrays: dict[str, Any] = {
        "diagonal": explanation.diagonal,
        "weights": explanation.weights,
        "modes": explanation.modes,
        "stimulus_modes": explanation.stimulus_modes,
        "alignments": np.array(list(explanation.alignments), dtype=str),
    }
    records: dict[str, Any] = {"decomposition": explanation.decomposition}
    if explanation.diagonal_law:
        records["law"] = explanation.diagonal_law
    for name, alignment in explanation.alignments.items():
        records[f"align_{name}"] = alignment
    for prefix, record in records.items():
        arrays |= {f"{prefix}_{name}": values for name, values in vars(record).items()}
    return arrays


def _mode_gains(model: Any, Z: Circuit, modes: Array) -> Array:
    """The factor by which Z scales each mode's pattern, beside a direction that it leaves alone."""
    return np.linalg.norm(Z.apply(modes), axis=1) / contract.theory_of(model).resting_gain


def _mode_tables(
    weights: Array, gains: Array, drives: Array, data: ArrangedData
) -> dict[str, pd.DataFrame]:
    """``drives`` is modes × rows: how strongly each row of the input drives each mode."""
    if not len(weights):
        return {}
    numbers = np.arange(1, len(weights) + 1)
    # A joint fit has a row for each trial of each stimulus.
    means = drives.reshape(len(drives), -1, data.arrays.n_stimuli).mean(axis=1)
    return {
        "modes": pd.DataFrame({"mode": numbers, "weight": weights, "gain": gains}),
        "modes_over_stimuli": data.by_stimulus(means.T, [f"mode_{i}" for i in numbers]),
    }


def _modes_without_channels(fit: FinalFit, data: ArrangedData, n_modes: int) -> Findings:
    """Z's eigenvectors of largest change in gain. Over stimuli, they are the same whichever
    responses have the input's similarities."""
    Z, inputs = contract.circuit_of(fit.model), fit.train.X
    equations = contract.theory_of(fit.model).equations
    if equations and equations.residual:
        inputs, _ = equations.residual(inputs, fit.train.similarity())
    leading = np.argsort(-np.abs(Z.weights), kind="stable")[:n_modes]
    weights, drives = Z.weights[leading], unit_rows(Z.modes[leading] @ inputs.T)
    drives *= orientation(drives)[:, None]
    return Findings(
        metrics={"n_modes": len(weights)} | weight_metrics(weights),
        tables=_mode_tables(weights, _mode_gains(fit.model, Z, Z.modes[leading]), drives, data),
    )


def _recovery(planted: Planted | None, explanation: Explanation) -> Metrics:
    """How well a simulation's true circuit was found."""
    if planted is None or len(planted.diagonal) != len(explanation.diagonal):
        return {}
    metrics: Metrics = {"planted_diag_corr": correlation(planted.diagonal, explanation.diagonal)}
    if len(planted.modes) and len(explanation.modes):
        metrics |= per_mode("planted_cos", align(planted.modes, explanation.modes).cosines)
    return metrics


def _circuit_from_similarity(fit: FinalFit, data: ArrangedData, procedure: Procedure) -> Circuit:
    """The post's circuit for the same data, which sees their similarities alone."""
    search = Search(FreeConnectivity(scale_target=False))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConnfitWarning)
        selection = choose_on_all(data.arrays, fit.train, search, procedure.validation)
        return contract.circuit_of(fit.train.fit(search.model, selection.params))


def _notes(explanation: Explanation) -> list[str]:
    notes = []
    if explanation.values.get("symmetry_error", 0) > 1e-3:
        notes.append(
            "Z is not symmetric. The modes describe its symmetric part; the gains and lateral "
            "weights are those of the whole Z."
        )
    if any(alignment.tied.any() for alignment in explanation.alignments.values()):
        notes.append(
            "Two of the eigenvectors that the post compares the modes with have nearly the same "
            "eigenvalue, so only their plane is known. A mode's alignment is then with that plane."
        )
    if not explanation.decomposition.converged:
        notes.append(
            "The split of Z into a diagonal and modes did not settle. Several splits fit about "
            "equally well, so do not interpret the modes' weights or the gains beside them."
        )
    return notes


# What refits on parts of the data say: how many modes to explain, and how stable they are.


def _count_modes(fit: FinalFit, data: ArrangedData, procedure: Procedure) -> int:
    """How many modes to explain: the model's own number, or the one that predicts best."""
    counts = procedure.mode_counts
    if contract.has_parameter(fit.model, "n_components"):
        return fit.model.n_components
    if len(counts) == 1 or not contract.circuit_of(fit.model).weights.any():
        return counts[0]
    folds = procedure.validation.folds_of_all(data.arrays, fit.train)
    return _fewest_modes(fit.model, folds, counts)


def _fewest_modes(model: Any, folds: Iterable[Fold], counts: Sequence[int]) -> int:
    """The fewest modes with which a model's circuit predicts held-out pairs as well as with any."""
    errors, observed = np.zeros(len(counts)), []
    for fold in folds:
        values = fold.observed[fold.scored]
        refit = fold.train.fit(model, {})
        predictions = fold.with_fewer_modes(refit, partial(_predictions_by_modes, refit, counts))
        errors += [np.sum((predicted[fold.scored] - values) ** 2) for predicted in predictions]
        observed.append(values)
    pooled = np.concatenate(observed)
    level_with_best = errors <= errors.min() + PLATEAU * pooled.var() * len(pooled)
    return counts[int(np.argmax(level_with_best))]


def _predictions_by_modes(model: Any, counts: Sequence[int], X: Array) -> Iterable[Array]:
    """A model with parts of its own keeps its leading modes, and any other is decomposed."""
    predict_by_modes = contract.capabilities_of(model).predict_by_modes
    if predict_by_modes and contract.theory_of(model).parts:
        yield from predict_by_modes(X, counts)
        return
    Z, asymmetry = contract.circuit_of(model).symmetric_part()
    for count in counts:
        outputs = decompose_circuit(Z, asymmetry, count).circuit.apply(X)
        yield outputs @ outputs.T


def _stability(
    fit: FinalFit, modes: Array, data: ArrangedData, procedure: Procedure, stage: Stage
) -> tuple[list[Circuit], Findings]:
    """The circuits of refits on halves, if they can give intervals; and the modes' stability."""
    count, n_stimuli = procedure.config.stability, data.arrays.n_stimuli
    if not count:
        return [], Findings()
    if n_stimuli < FEWEST_STIMULI:
        limit = (
            f"No mode stability, and no intervals on gains or weights: refitting on halves needs "
            f"at least {FEWEST_STIMULI} stimuli, and there are {n_stimuli}."
        )
        return [], Findings(notes=[limit])
    circuits, cosines = [], []
    for refit in _refits_on_halves(fit, data, procedure, stage("Refits on halves", count)):
        circuits.append(among(contract.circuit_of(refit), slice(fit.train.n_channels)))
        if len(modes):
            cosines.append(_cosines_with_refit(modes, refit))
    metrics: Metrics = {}
    if cosines:
        metrics |= per_mode("stability", np.median(cosines, axis=0))
        metrics |= per_mode("stability_low", np.quantile(cosines, 0.05, axis=0), mean=False)
    return (circuits if count > 1 else []), Findings(metrics=metrics)


def _refits_on_halves(
    fit: FinalFit, data: ArrangedData, procedure: Procedure, tick: Tick
) -> Iterable[Any]:
    """The model refitted on random halves of the stimuli, with λ the same multiple of its unit.

    Halves drawn without replacement vary as much as bootstrap samples do, and never pair a
    stimulus with its own copy.
    """
    validation, n_stimuli = procedure.model_validation, data.arrays.n_stimuli
    rng = np.random.default_rng([validation.seed, 5])
    for _ in range(procedure.config.stability):
        half = rng.permutation(n_stimuli)[: (n_stimuli + 1) // 2]
        train = validation.prepare(data.arrays.with_stimuli(half))
        params = {}
        if fit.lam_relative is not None:
            params["lam"] = fit.lam_relative * lam_unit(fit.model, train)
        yield train.fit(fit.model, params)
        tick()


def _cosines_with_refit(modes: Array, refit: Any) -> Array:
    """Each mode's |cos| with its match among as many modes of a refit."""
    parts = leading_parts(contract.theory_of(refit), len(modes))
    if parts is None:
        Z, asymmetry = contract.circuit_of(refit).symmetric_part()
        parts = decompose_circuit(Z, asymmetry, len(modes)).circuit
    if not len(parts.modes):
        return np.zeros(len(modes))
    return align(modes, parts_on_channels(parts, modes.shape[1]).modes).cosines
