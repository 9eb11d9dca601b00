"""The free model by L-BFGS-B on all N² entries of Z, assuming neither symmetry nor low rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.solvers import certificate
from connfit.solvers.iteration import Solution, lbfgs
from connfit.solvers.threads import threads_for

# L-BFGS-B keeps about 35 copies of Z: 4.5 GB at this size.
MAX_CHANNELS = 4000


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseSolution(Solution):
    matrix: Array


def loss_and_gradient(
    Z: Array, pairs: Sequence[tuple[Array, Array]], lam: float, centred: bool = False
) -> tuple[float, Array]:
    """The loss at any square Z, and its gradient 2 Z X E Xᵀ + λ(Z − I).

    If ``centred``, each stimulus's outputs lose their mean over channels.
    """
    change = Z - np.eye(len(Z))
    loss, gradient = 0.5 * lam * float(np.vdot(change, change)), lam * change
    for X, C in pairs:
        outputs = X @ Z.T
        if centred:
            outputs -= outputs.mean(axis=1, keepdims=True)
        residual = outputs @ outputs.T - C
        loss += 0.5 * float(np.vdot(residual, residual)) / len(pairs)
        gradient += outputs.T @ ((2 / len(pairs)) * residual @ X)
    return loss, gradient


def solve_dense(
    pairs: Sequence[tuple[Array, Array]],
    lam: float,
    tol: float,
    max_iter: int,
    start: Array | None = None,
    centred: bool = False,
) -> DenseSolution:
    """Minimise from ``start``, or from I, until the relative duality gap is at most ``tol``.

    A ``centred`` loss has no such gap, and stops on the decrease that its gradient promises.
    """
    n = pairs[0][0].shape[1]
    if n > MAX_CHANNELS:
        raise InputError(
            f"The free model's lbfgs solver handles at most {MAX_CHANNELS} input channels, and "
            f"these data have {n}. Use solver=newton, which finds the same circuit."
        )
    precision = certificate.Precision(max(float(np.linalg.norm(C)) for _, C in pairs))
    last: dict[str, Array] = {}

    def objective(flat: Array) -> tuple[float, Array]:
        loss, gradient = loss_and_gradient(flat.reshape(n, n), pairs, lam, centred)
        estimate = np.vdot(gradient, gradient) / (2 * lam * max(loss, 1e-300))
        last.update(Z=flat.reshape(n, n), estimate=estimate)
        return loss, gradient.ravel()

    def certify(Z: Array) -> tuple[float, float]:
        loss, gradient = loss_and_gradient(Z, pairs, lam, centred)
        if centred:
            return loss, float(np.vdot(gradient, gradient)) / (2 * lam * max(loss, 1e-300))
        B = np.eye(n)
        for X, C in pairs:
            outputs = X @ Z.T
            B += X.T @ ((outputs @ outputs.T - C) @ X) * (2 / (lam * len(pairs)))
        gap = certificate.residual_gap(gradient / lam, B, lam)
        return loss, precision.relative(gap, loss, lam, 1 + float(np.linalg.norm(Z - np.eye(n))))

    def done() -> bool:
        # The gap costs N³, so it waits until the gradient is small enough to give it a chance.
        return bool(last["estimate"] <= tol) and certify(last["Z"])[1] <= tol

    # SciPy and NumPy have a thread pool each, and alternating between the two is slow.
    with threads_for(0):
        flat, n_iter = lbfgs(
            objective, (np.eye(n) if start is None else start).ravel(), done, max_iter
        )
        loss, gap = certify(flat.reshape(n, n))
    return DenseSolution(lam=lam, loss=loss, error=gap, n_iter=n_iter, matrix=flat.reshape(n, n))
