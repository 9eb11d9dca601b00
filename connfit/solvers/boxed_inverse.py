"""A rough inverse of the boxed loss's Hessian, with which conjugate gradients need few steps.

At a small λ the gains can undo most of what a component does, so a component is far less stiff
than it seems alone. The inverse allows for that by eliminating the gains (a Schur complement).
"""

from typing import TYPE_CHECKING

import numpy as np

from connfit._arrays import Array
from connfit.solvers.cholesky import inverse_root
from connfit.solvers.gain_curvature import GainInverse

if TYPE_CHECKING:
    from connfit.solvers.boxed import BoxedPoint

# So many of the components' leading coordinates, in all, are inverted as one dense block.
_DENSE = 120


class BoxedInverse:
    """The inverse at a point, for the stand-in ``b``.

    Far from a minimum, Newton's step can be huge or uphill. So ``damping`` is added to the
    components' curvature, until it is positive and they move by at most half the longest.
    """

    def __init__(self, point: "BoxedPoint", b: Array) -> None:
        problem, objective, u = point.problem, point.objective, point.u
        self.gains = GainInverse(problem.gain_curvature, point.d, objective.lam * b)
        squares, pull = problem.s**2, problem.pull_back(point.residual)
        stiffness = objective.ridge * (np.einsum("kr,kr->k", u, u) + point.negligible**2)
        reach = u**2 @ squares
        self.diagonal = 0.5 / (np.outer(reach, squares) + stiffness[:, None] + abs(pull.diagonal()))
        self.width = min(problem.rank, max(_DENSE // len(u), 1))
        slopes = _strong_slopes(point, self.gains.count, self.width)
        self.link = self.gains.root @ slopes
        block = _component_hessian(point, pull, self.width)
        for_d, for_u = objective.split(point.gradient)
        self.block, self.damping = _damped_inverse(
            block - slopes.T @ slopes + self.link.T @ self.link,
            pull=for_u[:, : self.width].ravel() - self.gains.begin(for_d) @ self.link,
            least=max(1e-3 * stiffness.max(), 1e-14 * np.abs(block).max()),
            radius=0.5 * np.sqrt(stiffness.max() / objective.ridge),
        )
        self.diagonal = 1 / (1 / self.diagonal + self.damping)

    def __call__(self, vector: Array) -> Array:
        n, k = len(vector) - self.diagonal.size, len(self.diagonal)
        for_d, for_u = vector[:n], vector[n:].reshape(k, -1)
        strong = self.gains.begin(for_d)
        leading = self.block @ (for_u[:, : self.width].ravel() - strong @ self.link)
        du = self.diagonal * for_u
        du[:, : self.width] = leading.reshape(k, -1)
        return np.concatenate([self.gains.finish(for_d, strong + self.link @ leading), du.ravel()])


def _damped_inverse(
    hessian: Array, pull: Array, least: float, radius: float
) -> tuple[Array, float]:
    """The inverse, with curvatures of at least ``least`` and a step within ``radius``, and the
    damping that this took. Near a minimum none is needed, which is quick to find out."""
    root = inverse_root(hessian)
    if root is not None:
        inverse = root.T @ root
        if np.linalg.norm(inverse) * least < 1 and np.linalg.norm(inverse @ pull) <= radius:
            return inverse, 0.0
    values, vectors = np.linalg.eigh(hessian)
    pull, damping = pull @ vectors, 0.0 if values[0] > -least else -1.1 * values[0]
    for _ in range(60):
        curvatures = np.maximum(values + damping, least)
        if np.linalg.norm(pull / curvatures) <= radius:
            break
        damping += curvatures[0]
    return (vectors / curvatures) @ vectors.T, damping


def _strong_slopes(point: "BoxedPoint", count: int, width: int) -> Array:
    """How the residual's ``count`` strongest entries change with the leading coordinates."""
    curvature, inputs = point.problem.gain_curvature, point.problem.inputs[:, :, :width]
    pair, first, second = curvature.pair[:count], curvature.first[:count], curvature.second[:count]
    v = point.v * point.objective.signs
    slopes = v[pair, first][:, :, None] * inputs[pair, second][:, None]
    slopes += v[pair, second][:, :, None] * inputs[pair, first][:, None]
    return slopes.reshape(count, -1) * curvature.weights[:count, None]


def _component_hessian(point: "BoxedPoint", pull: Array, width: int) -> Array:
    """The block of ``hessian_product`` that takes the leading coordinates to themselves."""
    objective, inputs = point.objective, point.problem.inputs[:, :, :width]
    signs, u, v = objective.signs, point.u[:, :width], point.v * objective.signs
    back = v.mT @ inputs
    block = np.einsum("kab,kij->aibj", v.mT @ v, inputs.mT @ inputs)
    block += np.einsum("kbi,kaj->aibj", back, back)
    block /= len(inputs)
    block += objective.ridge * np.einsum("ab,ij->aibj", point.overlap, np.eye(width))
    mixing = objective.coupled + 1 if objective.orthogonal else 2 * objective.coupled
    for a, sign in enumerate(signs):
        block[a, :, a] += sign * pull[:width, :width] + objective.ridge * (u.T * mixing[a]) @ u
    return 2 * block.reshape(u.size, u.size)
