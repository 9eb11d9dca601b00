"""Hold a fit against its model's conditions of optimality, and the post's simpler forms of them.

E is the fit's residual, predicted minus observed similarity, and E₀ is the residual of Z = I. At
the optimum, each mode u is an eigenvector of XᵀEX, and each gain is 1 / (1 + 2xᵢᵀExᵢ/λ). The post
then drops several terms to reach forms that need no fit. This module measures how nearly each
equation holds, and how large each dropped term is.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.linalg import norm

from connfit import _validation as checks
from connfit._arrays import Array, unit_rows
from connfit.estimators import contract
from connfit.estimators.similarity import r2, similarity
from connfit.findings import Metrics, per_mode
from connfit.post.alignment import Alignment, align, chance_cosine, correlation
from connfit.solvers.circuit import Circuit
from connfit.solvers.subspace import Problem, linear_change, reduce

# The random directions that give the chance level of an alignment over stimuli.
_DRAWS = 2000


@dataclass(frozen=True, eq=False)
class DiagonalLaw:
    """Each channel's gain, beside what each form of the law predicts for it.

    Attributes:
        observed: what the law is about: Z's own diagonal for the free model, else D.
        law: 1 / (1 + 2xᵢᵀExᵢ/λ), at the fit's residual.
        first_order: 1 − 2xᵢᵀE₀xᵢ/λ, which needs no fit.
        linear: the diagonal of the free model's ``linear`` closed form, for that model.
        from_modes: 1 + Σαûᵢ², the leading modes' share of Z's diagonal, for that model.
    """

    observed: Array
    law: Array
    first_order: Array
    linear: Array | None = None
    from_modes: Array | None = None

    def on_channels(self, n_channels: int) -> Self:
        """Without the entry of any constant column."""
        arrays = {name: gains for name, gains in vars(self).items() if gains is not None}
        return replace(self, **{name: gains[:n_channels] for name, gains in arrays.items()})

    def metrics(self) -> Metrics:
        metrics = {
            "diag_law_r2": r2(self.observed, self.law),
            "diag_first_order_r2": r2(self.observed, self.first_order),
        }
        if self.linear is not None:
            metrics["diag_linear_r2"] = r2(self.observed, self.linear)
        if self.from_modes is not None:
            metrics["diag_modes_r2"] = r2(self.observed, self.from_modes)
        metrics["diag_first_order_corr"] = correlation(self.observed, self.first_order)
        metrics["diag_law_residual"] = float(np.abs(self.observed - self.law).max())
        return metrics


@dataclass(frozen=True, eq=False)
class Stationarity:
    """A fit's residual, and the equations that it should satisfy.

    Attributes:
        inputs: the rows on which the circuit acts, rows × channels.
        problem: the data, reduced to the span of those rows.
        residual: E in that problem's coordinates and units, blocks × rank × rank.
    """

    equations: contract.Equations
    inputs: Array
    problem: Problem
    residual: Array

    @classmethod
    def of(cls, model: Any, equations: contract.Equations, X: Any, y: Any, blocks: Any) -> Self:
        """For a model that was fitted to these X, y and blocks."""
        target = contract.target_of(model)
        inputs, y = checks.check_inputs(model, X), checks.check_target(X, y, target)
        checks.check_fittable(inputs)
        rows = checks.block_rows(blocks, len(y))
        observed = [contract.target_scale(model) * similarity(y, target, block) for block in rows]
        errors = []
        if equations.residual is None:
            predicted = model.predict_similarity(X)
            for block, C in zip(rows, observed, strict=True):
                errors.append(predicted[np.ix_(block, block)] - C)
        else:
            inputs = inputs.copy()
            for block, C in zip(rows, observed, strict=True):
                inputs[block], error = equations.residual(inputs[block], C)
                errors.append(error)
        problem = reduce(inputs, observed, rows)
        residual = np.zeros_like(problem.targets)
        for k, (error, axes) in enumerate(zip(errors, problem.axes, strict=True)):
            rank = axes.shape[1]
            residual[k, :rank, :rank] = axes.T @ error @ axes / np.sqrt(problem.unit)
        return cls(equations, inputs, problem, (residual + residual.mT) / 2)

    @property
    def lam(self) -> float | None:
        """λ in the problem's units, if the model's loss is the post's."""
        return None if self.equations.lam is None else self.equations.lam / self.problem.unit

    @cached_property
    def pull(self) -> Array:
        """XᵀEX, whose eigenvectors the modes should be."""
        return self.problem.pull_back(self.residual)

    @cached_property
    def closed_form(self) -> Array:
        """What one Gauss-Newton step from the identity adds to ZᵀZ. It needs no fit."""
        assert self.lam is not None
        return linear_change(self.problem, self.lam * self.equations.mode_ridge)

    def diagonal_law(self, Z: Circuit, parts: Circuit) -> DiagonalLaw | None:
        """The gains beside their law. ``parts`` are the diagonal and the modes explained."""
        problem, lam = self.problem, self.lam
        if lam is None:
            return None
        exact = 1 / (1 + 2 * problem.overlaps(self.residual) / lam)
        first_order = 1 - 2 * problem.overlaps(problem.identity_residual) / lam
        if not self.equations.whole_circuit:
            return DiagonalLaw(Z.base, exact, first_order)
        linear = 1 + np.einsum("rn,rn->n", self._basis, self.closed_form @ self._basis) / 2
        from_modes = 1 + parts.mode_diagonal() if len(parts.modes) else None
        return DiagonalLaw(Z.diagonal(), exact, first_order, linear, from_modes)

    def fixed_point_residual(self, Z: Circuit, law: DiagonalLaw, change: float) -> float | None:
        """How far the fit is from stationary, over its ``change``, which is ‖Z − I‖.

        For the free model that is ‖ZB − I‖ with B = I + (2/λ)XᵀEX, which equals ‖∇L‖/λ. For the
        others, only the gains have such an equation.
        """
        if not self.equations.whole_circuit:
            return ratio(norm(Z.base / law.law - 1), norm(Z.base - 1))
        assert self.lam is not None
        basis, factor = self._basis, 2 / self.lam
        if np.all(Z.base == 1):
            # Then Z − I lies in the span of X, as B − I does.
            inside = (Z.modes @ basis.T).T * Z.weights @ (Z.right @ basis.T)
            defect = inside + factor * (self.pull + inside @ self.pull)
        else:
            dense = Z.dense()
            defect = dense - np.eye(len(dense)) + factor * dense @ basis.T @ self.pull @ basis
        return ratio(norm(defect), change)

    @cached_property
    def _basis(self) -> Array:
        """Orthonormal rows that span the inputs, rank × channels."""
        return self.problem.basis.vectors(np.eye(self.problem.rank))

    def alignments(self, modes: Array, n_channels: int) -> dict[str, Alignment]:
        """The modes against each prediction of them; ``Explanation`` lists the names.

        A mode with the coordinates u over channels has the coordinates s·u over stimuli, where s
        are the singular values of X. The cosines are over all columns of X, for which the
        equations hold. The predicted modes are given without any constant column.
        """
        problem, s = self.problem, self.problem.s
        u = problem.basis.coordinates(modes)
        v = unit_rows(s * u)
        mu, vectors = np.linalg.eigh(self.pull)
        mu_0, vectors_0 = np.linalg.eigh(problem.pull_back(problem.identity_residual))
        over_channels = {
            "u": align(u, vectors.T, mu),
            "u_gain": align(u, vectors.T, self.equations.change_of_gain(mu * problem.unit)),
        }
        if self.lam is not None:
            changes, vectors_linear = np.linalg.eigh(self.closed_form)
            over_channels["linear"] = align(u, vectors_linear.T, changes)
        over_channels["input"] = align(u, np.eye(len(s)), s)
        over_stimuli = {"v": align(v, vectors.T * s, mu), "approx": align(v, vectors_0.T * s, mu_0)}

        # Turn the predictions from the problem's coordinates back into channels and stimuli.
        alignments = {}
        for name, match in over_channels.items():
            predicted = problem.basis.vectors(match.predicted)
            if n_channels < predicted.shape[1]:
                predicted = unit_rows(predicted[:, :n_channels])
            alignments[name] = replace(match, predicted=predicted)
        for name, match in over_stimuli.items():
            drives = problem.basis.vectors(match.predicted / s) @ self.inputs.T
            alignments[name] = replace(match, predicted=unit_rows(drives))
        return alignments

    def chance_alignments(self, modes: Array) -> Metrics:
        """What a random direction in the span of X would score against each mode."""
        s, u = self.problem.s, self.problem.basis.coordinates(modes)
        over_channels = chance_cosine(len(s)) * norm(u, axis=1)
        # X stretches a random direction toward its leading axes, so chance is higher over stimuli.
        random = unit_rows(np.random.default_rng(0).normal(size=(_DRAWS, len(s))) * s)
        over_stimuli = np.abs(random @ unit_rows(s * u).T).mean(axis=0)
        return (
            per_mode("align_chance", over_channels)
            | {"align_chance": over_channels.mean()}
            | per_mode("align_v_chance", over_stimuli)
        )

    def mode_residuals(self, parts: Circuit) -> Metrics:
        """The residuals of the modes' equations, and the sizes of the terms that the post drops."""
        eigenvalues = self.equations.eigenvalue(parts.weights) / self.problem.unit
        metrics = per_mode("eigen_residual", self._eigen_residuals(parts.modes, eigenvalues))
        if self.lam is not None:
            squares = self.equations.squared_weight(parts.weights)
            metrics |= _dropped_from_loss(parts, squares)
            for name, sizes in self._not_quite_terms(parts, squares, eigenvalues).items():
                metrics |= per_mode(name, sizes)
        return metrics

    def _eigen_residuals(self, modes: Array, eigenvalues: Array) -> list[float | None]:
        """For each mode u, ‖XᵀEXu − μu‖/|μ|, where μ is the eigenvalue that its weight implies."""
        basis, residuals = self.problem.basis, []
        for mode, mu in zip(modes, eigenvalues, strict=True):
            u = basis.coordinates(mode)
            inside_span = norm(self.pull @ u - mu * u)
            outside_span = mu * norm(mode - basis.vectors(u))
            residuals.append(ratio(np.hypot(inside_span, outside_span), abs(mu)))
        return residuals

    def _not_quite_terms(
        self, parts: Circuit, squares: Array, eigenvalues: Array
    ) -> dict[str, list[float | None]]:
        """For each mode, the residual of the post's "not-quite" relation and the three terms that
        its closing approximation drops, each as a share of the side that it keeps.

        Args:
            parts: D and the unit modes.
            squares: what each mode adds to ZᵀZ, σ‖u‖².
            eigenvalues: the eigenvalue that the model implies for each mode.
        """
        problem = self.problem
        u = problem.basis.coordinates(parts.modes)
        v = problem.project(u.T)
        from_gains = (problem.channels * (parts.base**2 - 1)) @ problem.channels.mT

        def from_modes(chosen: Any) -> Array:
            return (v[..., chosen] * squares[chosen]) @ v[..., chosen].mT

        def acting_on(mode: Array, residual: Array) -> Array:
            """XᵀX · residual · v, up to a rotation."""
            return problem.s * (problem.pull_back(residual) @ mode)

        sizes: dict[str, list[float | None]] = defaultdict(list)
        for i, (mode, mu) in enumerate(zip(u, eigenvalues, strict=True)):
            own = acting_on(mode, from_modes([i]))
            coupling = acting_on(mode, from_modes(np.arange(len(u)) != i))
            gains = acting_on(mode, from_gains)
            left = acting_on(mode, problem.identity_residual) + gains + own + coupling
            right = mu * problem.s * mode
            sizes["notquite_residual"].append(ratio(norm(left - right), norm(right)))
            sizes["dropped_coupling"].append(ratio(norm(coupling), norm(right)))
            sizes["dropped_self"].append(ratio(norm(own), norm(right)))
            sizes["dropped_gains"].append(ratio(norm(gains), norm(right)))
        return sizes


def _dropped_from_loss(parts: Circuit, squares: Array) -> Metrics:
    """The cross terms of Z² and the trace term of the penalty, each over what is kept."""
    change, modes, weights = parts.base - 1, parts.modes, parts.weights
    overlaps = modes @ modes.T
    once, twice = (modes * change) @ modes.T, (modes * change**2) @ modes.T
    # ‖(D − I)L + L(D − I)‖² for L = Σαûûᵀ.
    cross = float(2 * weights @ (twice * overlaps + once**2) @ weights)
    kept = float(squares @ overlaps**2 @ squares)
    return {
        "dropped_cross": ratio(np.sqrt(max(cross, 0)), np.sqrt(kept)),
        "dropped_trace": ratio(2 * abs(squares @ once.diagonal()), change @ change + kept),
    }


def ratio(part: Any, whole: Any) -> float | None:
    """``part / whole``, or None if there is no whole."""
    return float(part / whole) if whole > 0 else None
