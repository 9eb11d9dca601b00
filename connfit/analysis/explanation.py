"""Why a fitted circuit looks as it does."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from connfit import _validation as checks
from connfit._arrays import Array, unit_rows
from connfit.analysis.alignment import Alignment, align, chance_cosine
from connfit.analysis.approximations import dropped_terms, equation_residuals, ratio
from connfit.analysis.decomposition import Decomposition, as_circuit, decompose_circuit
from connfit.analysis.diagonal_law import DiagonalLaw, diagonal_statistics
from connfit.estimators.diagonal import DiagonalConnectivity
from connfit.estimators.low_rank import LowRankConnectivity
from connfit.estimators.similarity import similarity
from connfit.solvers.circuit import Circuit
from connfit.solvers.free import linear_change
from connfit.solvers.subspace import Problem, reduce

Metrics = dict[str, float | None]


@dataclass(frozen=True, eq=False)
class Explanation:
    """A circuit's parts beside what the theory predicts for them.

    Attributes:
        decomposition: Z as a diagonal plus rank-1 terms.
        diagonal, weights, modes: the parts explained. They are the decomposition's, or a
            low-rank model's own, without any zero terms.
        stimulus_modes: each mode's v = Xu, as a unit row over the rows of X.
        alignments: by name: ``u``, ``u_gain``, ``linear`` and ``input``, whose predictions are
            over channels, and ``v`` and ``approx``, over stimuli. Empty without modes.
        diagonal_law: each gain beside its predictions.
    """

    decomposition: Decomposition
    diagonal: Array
    weights: Array
    modes: Array
    stimulus_modes: Array
    alignments: dict[str, Alignment]
    diagonal_law: DiagonalLaw
    _metrics: Metrics

    def metrics(self) -> dict[str, float]:
        """Every number, under its MLflow name. One that does not apply is left out."""
        return applicable(self._metrics)


def applicable(metrics: Metrics) -> dict[str, float]:
    return {name: float(x) for name, x in metrics.items() if x is not None and np.isfinite(x)}


def per_mode(name: str, values: Any, mean: bool = True) -> Metrics:
    found = {f"{name}_{i}": value for i, value in enumerate(values, 1) if value is not None}
    return found | ({f"{name}_mean": np.mean(list(found.values()))} if mean and found else {})


def explain(
    model: Any, X: Any, y: Any, n_components: int | None = None, blocks: Any = None
) -> Explanation:
    """Test the post's logic on a fitted model, given the data that it was fitted to.

    Args:
        model: a model, or a search or pipeline that ends in one.
        n_components: the modes to explain: by default 2, or all of a low-rank model's.
        blocks: as given to ``fit``.
    """
    while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
        if isinstance(model, Pipeline) and len(model) > 1:
            X = model[:-1].transform(X)
        model = model[-1] if isinstance(model, Pipeline) else model.best_estimator_
    inputs, problem, residual = _residual(model, X, y, blocks)
    lam = float(getattr(model, "lam_", model.lam)) / problem.unit
    low_rank = isinstance(model, LowRankConnectivity)
    free = not low_rank and not isinstance(model, DiagonalConnectivity)
    Z, asymmetry = as_circuit(model)
    if n_components is None:
        n_components = model.n_components if low_rank else 2
        n_components = min(n_components, problem.n_channels)
    decomposition = decompose_circuit(Z, asymmetry, n_components)
    parts = Z if low_rank else decomposition.circuit
    kept = np.flatnonzero(parts.modes[:n_components].any(axis=1))
    parts = Circuit(parts.base, parts.weights[kept], parts.modes[kept])

    pull = problem.pull_back(residual)
    linear = linear_change(problem, lam * model.mode_penalty if low_rank else lam / 4)
    law = _diagonal_law(problem, lam, residual, Z.diagonal() if free else Z.base)
    if free:
        basis = problem.basis.vectors(np.eye(problem.rank))
        from_linear = 1 + np.einsum("rn,rn->n", basis, linear @ basis) / 2
        law = replace(
            law, linear=from_linear, from_modes=1 + parts.mode_diagonal() if len(kept) else None
        )
    change = np.sqrt(_squared_change(Z) + asymmetry)
    if free:
        fixed_point = ratio(_free_gradient(problem, lam, pull, Z, model), change)
    else:
        fixed_point = ratio(np.linalg.norm(Z.base / law.law - 1), np.linalg.norm(Z.base - 1))
    metrics: Metrics = {
        "symmetry_error": ratio(2 * np.sqrt(asymmetry), change),
        "fixed_point_residual": fixed_point,
        **diagonal_statistics(parts.base),
        **diagonal_statistics(Z.diagonal(), "zdiag"),
        **law.metrics(),
    }
    if Z.weights.any():
        metrics |= {"decomp_r2": decomposition.r2, "decomp_r2_offdiag": decomposition.r2_offdiag}

    alignments: dict[str, Alignment] = {}
    if len(kept):
        if low_rank:
            squares = (model.signs_ * np.sum(model.components_**2, axis=1))[kept]
            eigenvalues = -model.mode_penalty * lam * squares
        else:
            squares = (1 + parts.weights) ** 2 - 1
            eigenvalues = 0.5 * lam * (1 / (1 + parts.weights) - 1)
        alignments, controls = _alignments(problem, inputs, parts.modes, pull, linear, lam)
        metrics |= controls | dropped_terms(parts, squares)
        metrics |= per_mode("mode_weight", parts.weights, mean=False)
        metrics |= per_mode("mode_sign", np.sign(parts.weights), mean=False)
        if len(kept) > 1:
            metrics["mode_overlap"] = largest_overlap(parts.modes)
        for name, found in alignments.items():
            metrics |= per_mode(f"align_{name}", found.cosines) | {
                f"subspace_{name}": found.subspace
            }
        for name, sizes in equation_residuals(problem, parts, squares, pull, eigenvalues).items():
            metrics |= per_mode(name, sizes)
    stimulus_modes = unit_rows(parts.modes @ inputs.T)
    return Explanation(
        decomposition,
        parts.base,
        parts.weights,
        parts.modes,
        stimulus_modes,
        alignments,
        law,
        metrics,
    )


def largest_overlap(components: Array) -> float:
    """The largest |cos| between two of the rows."""
    modes = unit_rows(components)
    return float(np.abs(np.triu(modes @ modes.T, 1)).max())


def _residual(model: Any, X: Any, y: Any, blocks: Any) -> tuple[Array, Problem, Array]:
    """The checked X, the reduced problem, and the model's E in that problem's terms."""
    target = getattr(model, "target", "responses")
    predicted = model.predict_similarity(X)
    inputs, y = checks.check_inputs(model, X), checks.check_target(X, y, target)
    checks.check_fittable(inputs)
    rows = checks.block_rows(blocks, len(y))
    scale = getattr(model, "target_scale_", 1.0)
    problem = reduce(inputs, [scale * similarity(y, target, block) for block in rows], rows)
    residual = -problem.targets
    for k, (block, axis) in enumerate(zip(rows, problem.axes, strict=True)):
        m = axis.shape[1]
        residual[k, :m, :m] += (
            axis.T @ predicted[np.ix_(block, block)] @ axis / np.sqrt(problem.unit)
        )
    return inputs, problem, (residual + residual.mT) / 2


def _diagonal_law(problem: Problem, lam: float, residual: Array, observed: Array) -> DiagonalLaw:
    law = 1 / (1 + 2 * problem.overlaps(residual) / lam)
    return DiagonalLaw(observed, law, 1 - 2 * problem.overlaps(problem.identity_residual) / lam)


def _squared_change(Z: Circuit) -> float:
    """‖Z − I‖²."""
    change = Z.base - 1
    terms = Z.weights @ (Z.modes @ Z.modes.T) ** 2 @ Z.weights
    return max(float(change @ change + 2 * change @ Z.mode_diagonal() + terms), 0.0)


def _free_gradient(problem: Problem, lam: float, pull: Array, Z: Circuit, model: Any) -> float:
    """‖ZB − I‖, which is ‖∇L‖/λ."""
    if getattr(model, "_matrix", True) is None:
        u = problem.basis.coordinates(Z.modes)
        change = (u.T * Z.weights) @ u
        return float(np.linalg.norm(change + (2 / lam) * (pull + change @ pull)))
    dense, basis = np.asarray(model.connectivity_), problem.basis.vectors(np.eye(problem.rank))
    return float(
        np.linalg.norm(dense - np.eye(len(dense)) + (2 / lam) * dense @ basis.T @ pull @ basis)
    )


def _alignments(
    problem: Problem, X: Array, modes: Array, pull: Array, linear: Array, lam: float
) -> tuple[dict[str, Alignment], Metrics]:
    """All of them, and the two chance levels. Over stimuli, v = Xu has the coordinates s·u."""
    s = problem.s
    u = problem.basis.coordinates(modes)
    v = unit_rows(s * u)
    mu, vectors = np.linalg.eigh(pull)
    mu_0, vectors_0 = np.linalg.eigh(problem.pull_back(problem.identity_residual))
    change, vectors_linear = np.linalg.eigh(linear)
    coupling = 1 + 2 * mu / lam
    gains = 1 / np.where(coupling == 0, 1e-300, coupling) - 1
    over_channels = {
        "u": align(u, vectors.T, mu),
        "u_gain": align(u, vectors.T, gains),
        "linear": align(u, vectors_linear.T, change),
        "input": align(u, np.eye(len(s)), s),
    }
    over_stimuli = {"v": align(v, vectors.T * s, mu), "approx": align(v, vectors_0.T * s, mu_0)}
    found = {
        name: replace(match, predicted=problem.basis.vectors(match.predicted))
        for name, match in over_channels.items()
    } | {
        name: replace(match, predicted=unit_rows(problem.basis.vectors(match.predicted / s) @ X.T))
        for name, match in over_stimuli.items()
    }
    chance = chance_cosine(len(s)) * np.linalg.norm(u, axis=1)
    # X stretches a random direction toward its leading axes, so chance is higher over stimuli.
    random = unit_rows(np.random.default_rng(0).normal(size=(2000, len(s))) * s)
    controls = per_mode("align_chance", chance) | {"align_chance": chance.mean()}
    return found, controls | per_mode("align_v_chance", np.abs(random @ v.T).mean(axis=0))
