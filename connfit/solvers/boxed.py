"""The boxed loss, its derivatives, and its Newton step.

    ½‖X(D² + Σσuuᵀ)Xᵀ − C‖² + (λ/2)‖d − 1‖² + (wλ/2)·P(u)

P is ‖Σσuuᵀ‖² when the components are to be orthogonal, and Σ‖u‖⁴ as the post writes it.
The unknowns are one vector: d, then each u in the coordinates of the problem's basis.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connfit._arrays import Array
from connfit.solvers.cholesky import inverse_root
from connfit.solvers.gain_curvature import GainInverse
from connfit.solvers.gains import stepped
from connfit.solvers.iteration import MAX_CG, Step, conjugate_gradients
from connfit.solvers.subspace import Problem

# So many of the components' leading coordinates, in all, are inverted as one dense block.
_DENSE = 120


@dataclass(frozen=True, eq=False)
class BoxedLoss:
    problem: Problem
    lam: float
    signs: Array
    mode_penalty: float = 1.0
    orthogonal: bool = True

    @property
    def ridge(self) -> float:
        return self.mode_penalty * self.lam

    @cached_property
    def coupled(self) -> Array:
        """The weights of the (uᵢ·uⱼ)² in P."""
        return np.outer(self.signs, self.signs) if self.orthogonal else np.eye(len(self.signs))

    def split(self, unknowns: Array) -> tuple[Array, Array]:
        n = self.problem.n_channels
        return unknowns[:n], unknowns[n:].reshape(len(self.signs), self.problem.rank)

    def at(self, unknowns: Array) -> "BoxedPoint":
        return BoxedPoint(self, unknowns)


def join(d: Array, u: Array) -> Array:
    return np.concatenate([d, u.ravel()])


class BoxedPoint:
    """The loss at one setting of the unknowns; its derivatives are computed when asked for.

    A point is ``stiff`` if a step on the way to it took many Hessian products.
    """

    stiff = False

    def __init__(self, objective: BoxedLoss, unknowns: Array) -> None:
        problem = objective.problem
        self.objective, self.problem, self.unknowns = objective, problem, unknowns
        self.d, self.u = d, u = objective.split(unknowns)
        self.v = problem.project(u.T)
        outputs = problem.channels * d
        self.residual = outputs @ outputs.mT + (self.v * objective.signs) @ self.v.mT
        self.residual -= problem.targets
        products = u @ u.T
        self.overlap = objective.coupled * products
        self.loss = (
            problem.data_term(self.residual)
            + 0.5 * objective.lam * float((d - 1) @ (d - 1))
            + 0.5 * objective.ridge * float(np.vdot(self.overlap, products))
        )
        self.noise = problem.precision.noise(self.loss)

    @cached_property
    def drives(self) -> Array:
        """K × N × k: each channel's overlap with each v = Xu."""
        return self.problem.channels.mT @ self.v

    @cached_property
    def b(self) -> Array:
        """1 + 2xᵢᵀExᵢ/λ, which is 1/d at the optimum."""
        problem, hessian = self.problem, self.problem.gain_curvature.matrix
        if hessian is None:
            overlaps = problem.overlaps(self.residual)
        else:
            overlaps = problem.identity_overlaps + hessian @ (self.d**2 - 1)
            overlaps += (self.drives**2 @ self.objective.signs).mean(axis=0)
        return 1 + (2 / self.objective.lam) * overlaps

    @cached_property
    def gradient(self) -> Array:
        objective = self.objective
        for_u = self._back(self.residual @ self.v) + 2 * objective.ridge * self.overlap @ self.u
        return join(objective.lam * (self.d * self.b - 1), for_u)

    def _back(self, images: Array) -> Array:
        """2σᵢ X (images)ᵢ in the basis, averaged over the pairs."""
        return 2 * self.objective.signs[:, None] * self.problem.gather(images).T

    def hessian_product(self, direction: Array, b: Array | None = None) -> Array:
        """The Hessian times ``direction``.

        Newton's step gives a positive ``b`` to stand in for the true one. The product then also
        resists the mixing of components that leaves Σσuuᵀ, and so the loss, as it is.
        """
        objective, problem, u, v = self.objective, self.problem, self.u, self.v
        dd, du = objective.split(direction)
        dg, dv = 2 * self.d * dd, problem.project(du.T)
        weights = (2 / problem.n_pairs) * objective.signs
        overlaps = problem.gain_curvature.product(dg)
        overlaps += ((self.drives * (problem.channels.mT @ dv)) @ weights).sum(axis=0)
        for_d = 2 * self.d * overlaps + objective.lam * (self.b if b is None else b) * dd
        images = problem.channels @ (dg[:, None] * self.drives) + self.residual @ dv
        images += (dv * objective.signs) @ (v.mT @ v) + (v * objective.signs) @ (dv.mT @ v)
        moved = du @ u.T
        if objective.orthogonal and b is not None:
            turned = (objective.coupled + 1) * moved
        else:
            turned = objective.coupled * (moved + moved.T)
        for_u = self._back(images) + 2 * objective.ridge * (turned @ u + self.overlap @ du)
        return join(for_d, for_u)

    def step(self, rtol: float) -> Step["BoxedPoint"]:
        # At the optimum b = 1/d, so this positive stand-in keeps convergence quadratic.
        b = np.maximum(self.b, 0.3 / self.d)
        inverse = BoxedInverse(self, b)

        def product(direction: Array) -> Array:
            image = self.hessian_product(direction, b)
            image[len(b) :] += inverse.damping * direction[len(b) :]
            return image

        step, n_products = conjugate_gradients(product, inverse, -self.gradient, rtol, MAX_CG)
        dd, du = self.objective.split(step)

        def arc(length: float) -> BoxedPoint:
            moved = self.objective.at(join(stepped(self.d, length * dd), self.u + length * du))
            moved.stiff = self.stiff or n_products > 5
            return moved

        return Step(arc, -float(self.gradient @ step))

    def error(self) -> float:
        """The worst relative residual of the diagonal law and the eigenvalue equation."""
        objective = self.objective
        for_d, for_u = objective.split(self.gradient)
        sizes = np.linalg.norm(self.u, axis=1)
        # A component that the data have no use for shrinks to zero, where "relative" means nothing.
        least = max(1e-2 * sizes.max(), self.negligible)
        scales = 2 * objective.ridge * np.maximum(sizes, least) ** 3
        law = np.abs(for_d).max() / objective.lam
        return float(max(law, (np.linalg.norm(for_u, axis=1) / scales).max()))

    @property
    def negligible(self) -> float:
        """A length of u that changes neither the circuit nor the loss to speak of."""
        return (
            1e-3
            * min(1.0, (max(self.loss, 1e-9) / self.objective.ridge) ** 0.25)
            / max(1.0, self.objective.ridge**0.25)
        )


class BoxedInverse:
    """A rough inverse of the Hessian, with which conjugate gradients need few steps.

    At a small λ the gains can undo most of what a component does, so a component is far less stiff
    than it seems alone. The inverse allows for that by eliminating the gains (a Schur complement).

    Far from a minimum, Newton's step can be huge or uphill. So ``damping`` is added to the
    components' curvature, until it is positive and they move by at most half the longest.
    """

    def __init__(self, point: BoxedPoint, b: Array) -> None:
        problem, objective, u = point.problem, point.objective, point.u
        # Unless the point is stiff, more rows cost more to invert than they save in products.
        most = len(b) if point.stiff else max(130, 3 * problem.inputs.shape[1])
        self.gains = GainInverse(problem.gain_curvature, point.d, objective.lam * b, most)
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


def _strong_slopes(point: BoxedPoint, count: int, width: int) -> Array:
    """How the residual's ``count`` strongest entries change with the leading coordinates."""
    curvature, inputs = point.problem.gain_curvature, point.problem.inputs[:, :, :width]
    pair, first, second = curvature.pair[:count], curvature.first[:count], curvature.second[:count]
    v = point.v * point.objective.signs
    slopes = v[pair, first][:, :, None] * inputs[pair, second][:, None]
    slopes += v[pair, second][:, :, None] * inputs[pair, first][:, None]
    return slopes.reshape(count, -1) * curvature.weights[:count, None]


def _component_hessian(point: BoxedPoint, pull: Array, width: int) -> Array:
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
