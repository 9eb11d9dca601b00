"""The post's argument on one fit: the circuit's parts, and what the theory predicts for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from connfit import _validation as checks
from connfit._arrays import Array, unit_rows
from connfit.circuit.decomposition import (
    Decomposition,
    decompose,
    decompose_circuit,
    on_channels,
    parts_on_channels,
)
from connfit.circuit.factored import squared_change
from connfit.estimators import contract
from connfit.estimators.low_rank import LossFits
from connfit.findings import Metrics, applicable, per_mode
from connfit.post.alignment import Alignment, align, correlation, largest_overlap
from connfit.post.equations import DiagonalLaw, Stationarity, ratio
from connfit.solvers.circuit import Circuit

# A gain within this much of 1 counts as near 1.
NEAR_ONE = 0.05


@dataclass(frozen=True, eq=False)
class Explanation:
    """A circuit's parts beside what the theory predicts for them.

    The equations are tested on the input that the model was given. If that was adjusted, its
    constant column is left out of everything that runs over channels.

    Attributes:
        diagonal, weights, modes: the parts explained, without any zero terms. They are the
            model's own if it has such parts, and else those of the decomposition. ``modes`` is
            modes × channels.
        decomposition: Z's symmetric part as a diagonal plus rank-1 terms.
        stimulus_modes: how strongly each row of X drives each mode, v = Xu, as unit rows.
        alignments: the modes against each prediction of them. Over channels: ``u`` (eigenvectors
            of XᵀEX), ``u_gain`` (the same, ranked by gain), ``linear`` (the closed form) and
            ``input`` (the axes of X). Over stimuli: ``v`` and ``approx`` (the post's closing
            approximation). Empty without modes, or for a model that states no equations.
        diagonal_law: each gain beside its predictions, if the model's loss is the post's.
    """

    diagonal: Array
    weights: Array
    modes: Array
    decomposition: Decomposition
    stimulus_modes: Array
    alignments: dict[str, Alignment]
    diagonal_law: DiagonalLaw | None
    values: dict[str, float]

    def metrics(self) -> dict[str, float]:
        """Every number, under its name in a run. One that does not apply is left out."""
        return dict(self.values)


def explain(
    model: Any, X: Any, y: Any, n_components: int | None = None, blocks: Any = None
) -> Explanation:
    """Test the post's logic on a fitted model, given the data that it was fitted to.

    A model is held only to the equations that its ``theory`` states. Without any, this describes
    its circuit and tests nothing.

    Args:
        model: a model, or a search or pipeline that ends in one.
        X, y, blocks: as given to ``fit``.
        n_components: the modes to explain: by default the model's ``n_components``, or else 2.
    """
    checks.check_row_labels(X, y)
    if hasattr(y, "iloc"):
        y = y.to_numpy()
    n_constant = contract.constant_columns(model)
    model, X = contract.unwrap(model, X)
    if hasattr(X, "iloc") and not hasattr(model, "feature_names_in_"):
        # An earlier step added these column names, and the model never saw any.
        X = X.to_numpy()
    n_channels = checks.check_inputs(model, X).shape[1] - n_constant
    if n_components is None:
        n_components = min(getattr(model, "n_components", 2), n_channels)
    return explain_fit(model, X, y, blocks, n_components, n_channels)


def explain_fit(
    model: Any, X: Any, y: Any, blocks: Any, n_components: int, n_channels: int
) -> Explanation:
    """``explain``, for a model itself. The first ``n_channels`` columns of X are channels."""
    whole, theory = contract.circuit_of(model), contract.theory_of(model)
    Z, asymmetry = whole.symmetric_part()
    inputs = checks.check_inputs(model, X)
    decomposition = decompose_circuit(Z, asymmetry, n_components)
    parts = leading_parts(theory, n_components) or _without_zeros(decomposition.circuit)
    decomposition = on_channels(decomposition, whole, n_channels)
    shown = parts_on_channels(parts, n_channels)

    change = np.sqrt(squared_change(Z) + asymmetry)
    metrics: Metrics = {"symmetry_error": ratio(2 * np.sqrt(asymmetry), change)}
    metrics |= _diagonal_statistics("diag", shown.base)
    metrics |= _diagonal_statistics("zdiag", Z.diagonal()[:n_channels])
    metrics |= weight_metrics(shown.weights)
    if Z.weights.any():
        metrics |= {"decomp_r2": decomposition.r2, "decomp_r2_offdiag": decomposition.r2_offdiag}
    if len(parts.modes) > 1:
        metrics["mode_overlap"] = largest_overlap(parts.modes)

    law, alignments = None, {}
    if theory.equations is not None:
        fit = Stationarity.of(model, theory.equations, X, y, blocks)
        inputs, law = fit.inputs, fit.diagonal_law(whole, parts)
        if law is not None:
            residual = fit.fixed_point_residual(whole, law, change)
            law = law.on_channels(n_channels)
            metrics |= law.metrics() | {"fixed_point_residual": residual}
        if len(parts.modes):
            alignments = fit.alignments(parts.modes, n_channels)
            metrics |= fit.mode_residuals(parts)
            for name, alignment in alignments.items():
                metrics |= per_mode(f"align_{name}", alignment.cosines)
                metrics[f"subspace_{name}"] = alignment.subspace
            metrics |= fit.chance_alignments(parts.modes)
    return Explanation(
        diagonal=shown.base,
        weights=shown.weights,
        modes=shown.modes,
        decomposition=decomposition,
        stimulus_modes=unit_rows(parts.modes @ inputs.T),
        alignments=alignments,
        diagonal_law=law,
        values=applicable(metrics),
    )


def leading_parts(theory: contract.Theory, k: int) -> Circuit | None:
    """A model's own diagonal and first k modes, if it has such parts."""
    return None if theory.parts is None else _without_zeros(theory.parts(k))


def weight_metrics(weights: Array) -> Metrics:
    """Each mode's weight, and its sign."""
    signs = per_mode("mode_sign", np.sign(weights), mean=False)
    return per_mode("mode_weight", weights, mean=False) | signs


def _diagonal_statistics(prefix: str, gains: Array) -> Metrics:
    return {
        f"{prefix}_mean": gains.mean(),
        f"{prefix}_std": gains.std(),
        f"{prefix}_min": gains.min(),
        f"{prefix}_max": gains.max(),
        f"{prefix}_frac_near_one": np.mean(np.abs(gains - 1) <= NEAR_ONE),
    }


def _without_zeros(parts: Circuit) -> Circuit:
    kept = parts.modes.any(axis=1)
    return Circuit(parts.base, parts.weights[kept], parts.modes[kept])


@dataclass(frozen=True, eq=False)
class BoxedComparison:
    """The metrics of ``compare_losses``, and the boxed loss for each count of signs."""

    metrics: Metrics
    sign_losses: dict[str, float]


def compare_losses(
    X: Any,
    y: Any,
    lam: float,
    n_components: int,
    target: str = "responses",
    blocks: Any = None,
    n_channels: int | None = None,
) -> BoxedComparison:
    """Fit the post's two losses at one λ, to test two of its assumptions.

    Does the boxed loss, of a diagonal plus modes, find the free fit's parts? Does it find
    orthogonal ones without being made to? ``boxed_*`` is at the post's weight w = 1 on the modes'
    penalty, ``boxed_fair_*`` at w = 1/4, and ``literal_*`` for the loss with no orthogonality
    built in. X, y, ``target`` and ``blocks`` are as for ``FreeConnectivity``. The diagonals are
    compared over the first ``n_channels`` columns of X, by default all.
    """
    fits = LossFits(X, y, lam, n_components, target, blocks)
    parts = decompose(fits.free, n_components)
    modes = parts.modes[parts.weights != 0]
    metrics: Metrics = {}
    if not len(modes):
        return BoxedComparison(metrics, {})
    boxed = fits.boxed()
    free_diagonal = parts.diagonal[:n_channels]
    free_change = np.linalg.norm(free_diagonal - 1)
    for name, model in (("boxed", boxed), ("boxed_fair", fits.boxed(mode_penalty=0.25))):
        match, diagonal = align(modes, model.components_), model.diagonal_[:n_channels]
        metrics |= per_mode(f"{name}_cos", match.cosines)
        metrics[f"{name}_subspace"] = match.subspace
        metrics[f"{name}_diag_corr"] = correlation(free_diagonal, diagonal)
        if free_change:
            metrics[f"{name}_diag_ratio"] = float(np.linalg.norm(diagonal - 1) / free_change)
    if n_components > 1:
        literal = [fits.boxed(orthogonal=False, signs=signs) for signs in boxed.sign_losses_]
        best = min(literal, key=lambda model: model.loss_)
        if unit_rows(best.components_).any(axis=1).sum() > 1:
            metrics["literal_overlap"] = largest_overlap(best.components_)
        metrics["literal_overlap_worst"] = max(
            largest_overlap(model.components_) for model in literal
        )
    return BoxedComparison(metrics, boxed.sign_losses_)
