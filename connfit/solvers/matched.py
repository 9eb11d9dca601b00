"""Fit the responses Y of matched channels: minimise ``½‖X Zᵀ − Y‖² + (λ/2)‖Z − I‖²``.

Every optimum but the diagonal one is the identity outside the span of X and Y, so the work is
done in that span. With A = XᵀX + λI and B = YᵀX + λI, the optima are:

- ``free``: B A⁻¹;
- ``symmetric``: the solution of AZ + ZA = B + Bᵀ, which is a division in A's eigenbasis;
- ``psd``: the symmetric one if it has no negative eigenvalue, and otherwise found by iteration;
- ``orthogonal`` and ``rotation``: the orthogonal matrix, or the rotation, that is nearest to B;
- ``diagonal``: Bᵢᵢ / Aᵢᵢ.

``solve_read_out`` fits the responses of channels that are not matched, by a rotation alone.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from connfit._arrays import Array
from connfit.solvers.circuit import nearest_orthogonal
from connfit.solvers.numerics import Operator, squared_norm
from connfit.solvers.subspace import factorise
from connfit.solvers.threads import gram_order, threads_for

STRUCTURES = ("free", "symmetric", "psd", "orthogonal", "rotation", "diagonal")
PSD_TOL = 1e-13
PSD_MAX_ITER = 3000
# The iteration for ``psd`` extrapolates from so many of its last steps.
_MEMORY = 10
_OVER_RELAXATION = 1.6


@dataclass(frozen=True, eq=False)
class Span:
    """X and Y in a basis of their joint span that consists of eigenvectors of XᵀX.

    Attributes:
        basis: r × N, with orthonormal rows.
        inputs, outputs: M × r, X and Y in that basis.
        power: the r eigenvalues of XᵀX, largest first.
        drive: r × r, (Y − X)ᵀX, which pulls Z away from the identity.
    """

    basis: Array
    inputs: Array
    outputs: Array
    power: Array
    drive: Array

    def loss(self, change: Array, lam: float) -> float:
        """The loss at Z = I + change."""
        residual = self.inputs - self.outputs + self.inputs @ change.T
        return (squared_norm(residual) + lam * squared_norm(change)) / 2


@dataclass(frozen=True, eq=False)
class MatchedProblem:
    """Both layers, M × N each, with the one factorisation that every λ shares."""

    X: Array
    Y: Array

    @cached_property
    def unit(self) -> float:
        """s₁², the scale of λ."""
        wide = self.X if len(self.X) <= self.X.shape[1] else self.X.T
        return float(np.linalg.eigvalsh(wide @ wide.T)[-1])

    @cached_property
    def span(self) -> Span:
        # The basis is not cut at the data's rank. Unless it is the whole space, it then holds a
        # direction that X does not reach, which the best rotation may need to reverse.
        stacked = np.vstack([self.X, self.Y]).T
        axes, coordinates = qr(stacked, mode="economic", overwrite_a=True, check_finite=False)
        inputs, outputs = np.split(coordinates.T, 2)
        n_stimuli, rank = inputs.shape

        left, s, turn = np.linalg.svd(inputs, full_matrices=n_stimuli < rank)
        s[s <= 1e-14 * s[0]] = 0
        padding = (0, rank - len(s))
        inputs = np.pad(left * s, ((0, 0), padding))
        outputs = outputs @ turn.T
        drive = (outputs - inputs).T @ inputs
        return Span(turn @ axes.T, inputs, outputs, np.pad(s**2, padding), drive)


@dataclass(frozen=True, eq=False)
class MatchedSolution:
    """The circuit ``diag(base) + basis.T @ change @ basis``, and its loss.

    Attributes:
        base: N gains.
        change: r × r.
        basis: r × N, with orthonormal rows. For the diagonal structure, r is 0.
        gap: a bound on (loss − minimum) / loss. It is 0 for an optimum in closed form.
    """

    base: Array
    change: Array
    basis: Array
    loss: float
    gap: float = 0.0
    n_iter: int = 1


def solve_matched(problem: MatchedProblem, structure: str, lam: float) -> MatchedSolution:
    """Minimise ``½‖X Zᵀ − Y‖² + (λ/2)‖Z − I‖²`` over the Z of one of the ``STRUCTURES``."""
    if structure == "diagonal":
        return _solve_diagonal(problem.X, problem.Y, lam)
    span = problem.span
    identity = np.eye(len(span.power))
    curvature = span.power + lam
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
                Z, gap, n_iter = _nearest_psd(identity + change, curvature, span.loss(change, lam))
                change = Z - identity
        base = np.ones(problem.X.shape[1])
        return MatchedSolution(base, change, span.basis, span.loss(change, lam), gap, n_iter)


def solve_read_out(T: Array, Y: Array) -> list[Array]:
    """The rotation W that minimises ``‖T W − Y‖²``, for M × N patterns T and M × P responses Y.

    With the SVD TᵀY = V S Uᵀ, cut to its rank, W is V Uᵀ. It keeps every length and angle among
    the directions that the stimuli determine, and takes the other directions to zero.

    Returns:
        Matrices whose product is W (N × P): V and Uᵀ, or W alone if that is smaller.
    """
    with threads_for(gram_order(len(T), max(T.shape[1], Y.shape[1]))):
        patterns, to_inputs = _narrowed(T)
        responses, to_outputs = _narrowed(Y)
        left, strengths, right = np.linalg.svd(patterns.T @ responses, full_matrices=False)
        kept = strengths > 1e-12 * strengths.max(initial=0)
        V = to_inputs(left.T[kept]).T
        Ut = to_outputs(right[kept])
        return [V @ Ut] if T.shape[1] * Y.shape[1] <= V.size + Ut.size else [V, Ut]


def _narrowed(X: Array) -> tuple[Array, Operator]:
    """X in no more orthonormal coordinates than it has rows, and the way back to its channels."""
    if X.shape[1] <= len(X):
        return X, lambda coordinates: coordinates
    left, s, basis = factorise(X)
    return left * s, basis.vectors


def _solve_diagonal(X: Array, Y: Array, lam: float) -> MatchedSolution:
    gains = (np.einsum("mn,mn->n", X, Y) + lam) / (np.einsum("mn,mn->n", X, X) + lam)
    loss = float(np.sum((X * gains - Y) ** 2) + lam * np.sum((gains - 1) ** 2)) / 2
    return MatchedSolution(gains, np.empty((0, 0)), np.empty((0, len(gains))), loss)


def _nearest_psd(target: Array, curvature: Array, offset: float) -> tuple[Array, float, int]:
    """Minimise ``offset + ½ Σ wᵢⱼ (Z − target)ᵢⱼ²`` over Z ⪰ 0, with wᵢⱼ = (cᵢ + cⱼ)/2.

    The method is ADMM, written as a fixed-point iteration and sped up by Anderson mixing. Each
    step splits its state into a positive part, which is Z, and a negative part, which is the
    constraint's multiplier. The two give a duality gap, on which the iteration stops.

    Args:
        target: a symmetric r × r matrix.
        curvature: the r values c.

    Returns:
        Z, a bound on (loss − minimum) / loss, and the number of steps.
    """
    # Scaling rows and columns alike keeps the constraint, and takes the square root of the
    # weights' range.
    scale = np.outer(curvature**0.25, curvature**0.25)
    weights = np.add.outer(curvature, curvature) / (2 * scale**2)
    target = target * scale
    penalty = np.sqrt(weights.max())

    mixer = _AndersonMixer(target.size)
    state = best = target
    least_gap = np.inf
    n_iter = 0
    while least_gap > PSD_TOL and n_iter < PSD_MAX_ITER:
        n_iter += 1
        values, vectors = np.linalg.eigh(state)
        Z = (vectors * np.maximum(values, 0)) @ vectors.T
        gradient = weights * (Z - target)
        multiplier = penalty * (Z - state)
        imbalance = gradient - multiplier
        twice_loss = 2 * offset + np.vdot(gradient, Z - target)
        gap = float(np.vdot(imbalance, imbalance / weights) / twice_loss)
        if gap < least_gap:
            best, least_gap = Z, gap
        state = mixer.advance(state, -_OVER_RELAXATION * imbalance / (weights + penalty))
    return (best + best.T) / (2 * scale), least_gap, n_iter


class _AndersonMixer:
    """Extrapolates a fixed-point iteration, on states of ``size`` entries, from its last steps."""

    def __init__(self, size: int) -> None:
        self.step_changes = np.empty((_MEMORY, size))
        self.point_changes = np.empty((_MEMORY, size))
        self.n_changes = 0
        self.last: tuple[Array, Array] | None = None

    def advance(self, state: Array, step: Array) -> Array:
        """The next state, given the step that the plain iteration would take from this one."""
        point = state + step
        if self.last is None:
            self.last = point, step
            return point
        last_point, last_step = self.last
        if self.n_changes and squared_norm(step) > squared_norm(last_step):
            # The extrapolation did harm. The plain step that it replaced always converges.
            self.n_changes = 0
            self.last = None
            return last_point

        oldest = self.n_changes % _MEMORY
        self.point_changes[oldest] = (point - last_point).ravel()
        self.step_changes[oldest] = (step - last_step).ravel()
        self.n_changes += 1
        self.last = point, step
        changes = self.step_changes[: self.n_changes]
        mix = np.linalg.lstsq(changes @ changes.T, changes @ step.ravel(), rcond=1e-12)[0]
        return point - (mix @ self.point_changes[: self.n_changes]).reshape(state.shape)
