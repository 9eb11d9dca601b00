"""Hold a fit against its model's conditions of optimality, and the post's simpler forms of them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from connfit import _validation as checks
from connfit._arrays import Array, unit_rows
from connfit.circuit.metrics import Metrics, per_mode, ratio
from connfit.estimators import contract
from connfit.estimators.similarity import similarity
from connfit.post.alignment import Alignment, align, chance_cosine
from connfit.post.approximations import dropped_terms, eigen_residuals, not_quite_terms
from connfit.post.diagonal_law import DiagonalLaw
from connfit.solvers.circuit import Circuit
from connfit.solvers.subspace import Problem, linear_change, reduce


@dataclass(frozen=True, eq=False)
class Stationarity:
    """A fit's residual E, in the coordinates and units of its reduced ``problem``.

    ``inputs`` are the rows on which the circuit acts.
    """

    equations: contract.Equations
    inputs: Array
    problem: Problem
    residual: Array

    @classmethod
    def of(cls, model: Any, equations: contract.Equations, X: Any, y: Any, blocks: Any) -> Self:
        target = contract.target_of(model)
        inputs, y = checks.check_inputs(model, X), checks.check_target(X, y, target)
        checks.check_fittable(inputs)
        rows = checks.block_rows(blocks, len(y))
        observed = [contract.target_scale(model) * similarity(y, target, block) for block in rows]
        if equations.residual is None:
            predicted = model.predict_similarity(X)
            errors = [predicted[np.ix_(b, b)] - C for b, C in zip(rows, observed, strict=True)]
        else:
            inputs, errors = inputs.copy(), []
            for block, C in zip(rows, observed, strict=True):
                inputs[block], error = equations.residual(inputs[block], C)
                errors.append(error)
        problem = reduce(inputs, observed, rows)
        residual = np.zeros_like(problem.targets)
        for k, (error, axis) in enumerate(zip(errors, problem.axes, strict=True)):
            m = axis.shape[1]
            residual[k, :m, :m] = axis.T @ error @ axis / np.sqrt(problem.unit)
        return cls(equations, inputs, problem, (residual + residual.mT) / 2)

    @property
    def lam(self) -> float | None:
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

    def diagonal_law(
        self, Z: Circuit, parts: Circuit, change: float
    ) -> tuple[DiagonalLaw | None, Metrics]:
        """The gains beside their law, and how nearly the fit is stationary, over ‖Z − I‖."""
        problem, lam = self.problem, self.lam
        if lam is None:
            return None, {}
        exact = 1 / (1 + 2 * problem.overlaps(self.residual) / lam)
        first_order = 1 - 2 * problem.overlaps(problem.identity_residual) / lam
        if self.equations.whole_circuit:
            basis = problem.basis.vectors(np.eye(problem.rank))
            linear = 1 + np.einsum("rn,rn->n", basis, self.closed_form @ basis) / 2
            from_modes = 1 + parts.mode_diagonal() if len(parts.modes) else None
            law = DiagonalLaw(Z.diagonal(), exact, first_order, linear, from_modes)
            off = ratio(self._defect(Z, basis, lam), change)
        else:
            law = DiagonalLaw(Z.base, exact, first_order)
            off = ratio(np.linalg.norm(Z.base / exact - 1), np.linalg.norm(Z.base - 1))
        return law, law.metrics() | {"fixed_point_residual": off}

    def _defect(self, Z: Circuit, basis: Array, lam: float) -> float:
        """‖ZB − I‖ for B = I + (2/λ)XᵀEX, which is ‖∇L‖/λ."""
        if np.all(Z.base == 1):
            # Then Z − I lies in the span of X, as B − I does.
            change = (Z.modes @ basis.T).T * Z.weights @ (Z.right @ basis.T)
            return float(np.linalg.norm(change + (2 / lam) * (self.pull + change @ self.pull)))
        dense = Z.dense()
        pulled = (2 / lam) * dense @ basis.T @ self.pull @ basis
        return float(np.linalg.norm(dense - np.eye(len(dense)) + pulled))

    def modes(self, parts: Circuit) -> tuple[dict[str, Alignment], Metrics]:
        """Each prediction of the modes, with the residuals of their equations and chance levels."""
        if not len(parts.modes):
            return {}, {}
        problem, s = self.problem, self.problem.s
        alignments = self._alignments(parts.modes)
        eigenvalues = self.equations.eigenvalue(parts.weights) / problem.unit
        metrics = per_mode(
            "eigen_residual", eigen_residuals(problem, parts, self.pull, eigenvalues)
        )
        if self.lam is not None:
            squares = self.equations.squared_weight(parts.weights)
            metrics |= dropped_terms(parts, squares)
            for name, sizes in not_quite_terms(problem, parts, squares, eigenvalues).items():
                metrics |= per_mode(name, sizes)
        for name, found in alignments.items():
            metrics |= per_mode(f"align_{name}", found.cosines)
            metrics[f"subspace_{name}"] = found.subspace
        u = problem.basis.coordinates(parts.modes)
        chance = chance_cosine(len(s)) * np.linalg.norm(u, axis=1)
        metrics |= per_mode("align_chance", chance) | {"align_chance": chance.mean()}
        # X stretches a random direction toward its leading axes, so chance is higher over stimuli.
        random = unit_rows(np.random.default_rng(0).normal(size=(2000, len(s))) * s)
        metrics |= per_mode("align_v_chance", np.abs(random @ unit_rows(s * u).T).mean(axis=0))
        return alignments, metrics

    def _alignments(self, modes: Array) -> dict[str, Alignment]:
        """A mode with the coordinates u over channels has the coordinates s·u over stimuli."""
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
            change, vectors_linear = np.linalg.eigh(self.closed_form)
            over_channels["linear"] = align(u, vectors_linear.T, change)
        over_channels["input"] = align(u, np.eye(len(s)), s)
        over_stimuli = {"v": align(v, vectors.T * s, mu), "approx": align(v, vectors_0.T * s, mu_0)}
        found = {
            name: replace(match, predicted=problem.basis.vectors(match.predicted))
            for name, match in over_channels.items()
        }
        for name, match in over_stimuli.items():
            drives = problem.basis.vectors(match.predicted / s) @ self.inputs.T
            found[name] = replace(match, predicted=unit_rows(drives))
        return found
