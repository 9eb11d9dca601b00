"""Fit the responses of matched channels: minimise ``½‖X Zᵀ − Y‖² + (λ/2)‖Z − I‖²``.

Every optimum but the diagonal one is the identity outside the span of X and Y, so the work is
done in that span. With A = XᵀX + λI and B = YᵀX + λI, the optima are:

- ``free``: B A⁻¹;
- ``symmetric``: the solution of AZ + ZA = B + Bᵀ, which is a division in A's eigenbasis;
- ``psd``: the symmetric one if it has no negative eigenvalue, and otherwise found by iteration;
- ``orthogonal`` and ``rotation``: the orthogonal matrix, or the rotation, that is nearest to B;
- ``diagonal``: Bᵢᵢ / Aᵢᵢ.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from connfit._arrays import Array
from connfit.solvers.circuit import nearest_orthogonal
from connfit.solvers.matched_psd import nearest_psd
from connfit.solvers.threads import threads_for

STRUCTURES = ("free", "symmetric", "psd", "orthogonal", "rotation", "diagonal")


@dataclass(frozen=True, eq=False)
class Span:
    """X and Y in orthonormal rows ``basis`` (r × N), which are eigenvectors of XᵀX.

    Attributes:
        power: the eigenvalues of XᵀX, largest first.
        drive: (Y − X)ᵀX, which pulls Z away from the identity.
    """

    basis: Array
    inputs: Array
    outputs: Array
    power: Array
    drive: Array


@dataclass(frozen=True, eq=False)
class MatchedProblem:
    """Stimuli × channels in both layers, with the one factorisation that every λ shares."""

    X: Array
    Y: Array

    @cached_property
    def unit(self) -> float:
        """s₁², the scale of λ."""
        short = self.X if len(self.X) <= self.X.shape[1] else self.X.T
        return float(np.linalg.eigvalsh(short @ short.T)[-1])

    @cached_property
    def span(self) -> Span:
        # The basis is not cut at the data's rank. Unless it is the whole space, it then holds a
        # direction that X does not reach, which the best rotation may need to reverse.
        stacked = np.vstack([self.X, self.Y]).T
        basis, both = qr(stacked, mode="economic", overwrite_a=True, check_finite=False)
        inputs, outputs = np.split(both.T, 2)
        left, s, turn = np.linalg.svd(inputs, full_matrices=len(inputs) < len(both))
        s[s <= 1e-14 * s[0]] = 0
        padding = (0, len(turn) - len(s))
        inputs, outputs = np.pad(left * s, ((0, 0), padding)), outputs @ turn.T
        drive = (outputs - inputs).T @ inputs
        return Span(turn @ basis.T, inputs, outputs, np.pad(s**2, padding), drive)


@dataclass(frozen=True, eq=False)
class MatchedSolution:
    """The circuit ``diag(base) + basis.T @ change @ basis``, and its loss.

    ``gap`` bounds (loss − minimum) / loss. It is 0 for an optimum in closed form.
    """

    base: Array
    change: Array
    basis: Array
    loss: float
    gap: float = 0.0
    n_iter: int = 1


def solve_matched(problem: MatchedProblem, structure: str, lam: float) -> MatchedSolution:
    """The best circuit of one of the ``STRUCTURES``."""
    if structure == "diagonal":
        return _solve_diagonal(problem.X, problem.Y, lam)
    span = problem.span
    identity, curvature = np.eye(len(span.power)), span.power + lam

    def loss(change: Array) -> float:
        residual = span.inputs - span.outputs + span.inputs @ change.T
        return float(np.vdot(residual, residual) + lam * np.vdot(change, change)) / 2

    gap, n_iter = 0.0, 1
    with threads_for(len(identity)):
        if structure == "free":
            change = span.drive / curvature
        elif structure in ("orthogonal", "rotation"):
            B = span.drive + np.diag(curvature)
            change = nearest_orthogonal(B, rotation=structure == "rotation") - identity
        else:
            change = (span.drive + span.drive.T) / np.add.outer(curvature, curvature)
            if structure == "psd" and np.linalg.eigvalsh(change)[0] < -1:
                Z, gap, n_iter = nearest_psd(identity + change, curvature, loss(change))
                change = Z - identity
        base = np.ones(problem.X.shape[1])
        return MatchedSolution(base, change, span.basis, loss(change), gap, n_iter)


def _solve_diagonal(X: Array, Y: Array, lam: float) -> MatchedSolution:
    gains = (np.einsum("mn,mn->n", X, Y) + lam) / (np.einsum("mn,mn->n", X, X) + lam)
    loss = float(np.sum((X * gains - Y) ** 2) + lam * np.sum((gains - 1) ** 2)) / 2
    return MatchedSolution(gains, np.empty((0, 0)), np.empty((0, len(gains))), loss)
