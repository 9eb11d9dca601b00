"""The post's boxed loss, its derivatives, and its Newton step.

    ½‖X(D² + Σσuuᵀ)Xᵀ − C‖² + (λ/2)‖d − 1‖² + (wλ/2)·P(u)

There are k components u, each with a fixed sign σ. P is ‖Σσuuᵀ‖² when they are to be orthogonal,
and Σ‖u‖⁴ as the post writes it. The unknowns are one vector: the N gains d, and then each u in
the r coordinates of the problem's basis. ``low_rank`` chooses the starts, and descends from them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from connfit._arrays import Array
from connfit.solvers.diagonal import GainInverse, stepped
from connfit.solvers.numerics import MAX_CG, Step, conjugate_gradients, inverse_root
from connfit.solvers.subspace import Problem

# So many of the components' leading coordinates, in all, are inverted as one dense block.
_DENSE_COORDINATES = 120
# A step that takes more Hessian products than this marks the points after it as stiff.
_FEW_PRODUCTS = 5


@dataclass(frozen=True, eq=False)
class BoxedLoss:
    """The loss at one λ, for one choice of signs.

    Attributes:
        signs: σ, k values of ±1.
        mode_penalty: w.
        orthogonal: whether P is ‖Σσuuᵀ‖².
    """

    problem: Problem
    lam: float
    signs: Array
    mode_penalty: float = 1.0
    orthogonal: bool = True

    @property
    def ridge(self) -> float:
        """wλ."""
        return self.mode_penalty * self.lam

    @cached_property
    def penalty_weights(self) -> Array:
        """k × k: the weight of each (uᵢ·uⱼ)² in P."""
        return np.outer(self.signs, self.signs) if self.orthogonal else np.eye(len(self.signs))

    def split(self, unknowns: Array) -> tuple[Array, Array]:
        """The N gains, and the k × r components."""
        n_channels = self.problem.n_channels
        components = unknowns[n_channels:].reshape(len(self.signs), self.problem.rank)
        return unknowns[:n_channels], components

    def at(self, unknowns: Array) -> "BoxedPoint":
        return BoxedPoint(self, unknowns)


def join(d: Array, u: Array) -> Array:
    """The vector of unknowns for N gains and k × r components."""
    return np.concatenate([d, u.ravel()])


class BoxedPoint:
    """The loss at one setting of the unknowns. Its derivatives are computed when asked for.

    Args:
        stiff: whether a step on the way to this point took many Hessian products.

    Attributes:
        d, u: the N gains, and the k × r components.
        v: K × m × k, how strongly each component is driven: v = Xu.
        residual: K × m × m.
        weighted_products: k × k, each uᵢ·uⱼ times its weight in P.
    """

    def __init__(self, objective: BoxedLoss, unknowns: Array, stiff: bool = False) -> None:
        self.objective = objective
        self.problem = problem = objective.problem
        self.unknowns = unknowns
        self.stiff = stiff
        self.d, self.u = d, u = objective.split(unknowns)
        self.v = problem.project(u.T)
        outputs = problem.channels * d
        self.residual = outputs @ outputs.mT + (self.v * objective.signs) @ self.v.mT
        self.residual -= problem.targets
        products = u @ u.T
        self.weighted_products = objective.penalty_weights * products
        self.loss = (
            problem.data_term(self.residual)
            + 0.5 * objective.lam * float((d - 1) @ (d - 1))
            + 0.5 * objective.ridge * float(np.vdot(self.weighted_products, products))
        )
        self.noise = problem.precision.noise(self.loss)

    @property
    def negligible_length(self) -> float:
        """A length of u that changes neither the circuit nor the loss to speak of."""
        ridge = self.objective.ridge
        # At this length, a component's penalty would be about as large as the whole loss.
        costly_length = (max(self.loss, 1e-9) / ridge) ** 0.25
        return 1e-3 * min(1.0, costly_length) / max(1.0, ridge**0.25)

    @cached_property
    def channel_drives(self) -> Array:
        """K × N × k: each channel's overlap with each v."""
        return self.problem.channels.mT @ self.v

    @cached_property
    def b(self) -> Array:
        """1 + 2xᵢᵀExᵢ/λ for each channel, which is 1/d at the optimum."""
        problem = self.problem
        gain_hessian = problem.gain_curvature.matrix
        if gain_hessian is None:
            overlaps = problem.overlaps(self.residual)
        else:
            overlaps = problem.identity_overlaps + gain_hessian @ (self.d**2 - 1)
            overlaps += (self.channel_drives**2 @ self.objective.signs).mean(axis=0)
        return 1 + (2 / self.objective.lam) * overlaps

    @cached_property
    def gradient(self) -> Array:
        objective = self.objective
        for_d = objective.lam * (self.d * self.b - 1)
        of_penalty = 2 * objective.ridge * self.weighted_products @ self.u
        for_u = self._per_component(self.residual @ self.v) + of_penalty
        return join(for_d, for_u)

    def hessian_product(self, direction: Array, b: Array | None = None) -> Array:
        """The Hessian times ``direction``.

        Newton's step gives a positive ``b`` to stand in for the true one. The product then also
        resists the mixing of components that leaves Σσuuᵀ, and so the loss, as it is.
        """
        objective, problem = self.objective, self.problem
        u, v, signs = self.u, self.v, objective.signs
        dd, du = objective.split(direction)
        d_squares = 2 * self.d * dd
        dv = problem.project(du.T)

        d_overlaps = problem.gain_curvature.product(d_squares)
        d_drives = problem.channels.mT @ dv
        weights = (2 / problem.n_pairs) * signs
        d_overlaps += ((self.channel_drives * d_drives) @ weights).sum(axis=0)
        for_d = 2 * self.d * d_overlaps + objective.lam * (self.b if b is None else b) * dd

        # The change of E v: through the gains, through v, and through E's rank-1 terms.
        images = problem.channels @ (d_squares[:, None] * self.channel_drives) + self.residual @ dv
        images += (dv * signs) @ (v.mT @ v) + (v * signs) @ (dv.mT @ v)
        half_change = du @ u.T
        if objective.orthogonal and b is not None:
            d_products = (objective.penalty_weights + 1) * half_change
        else:
            d_products = objective.penalty_weights * (half_change + half_change.T)
        of_penalty = 2 * objective.ridge * (d_products @ u + self.weighted_products @ du)
        return join(for_d, self._per_component(images) + of_penalty)

    def step(self, rtol: float) -> Step["BoxedPoint"]:
        # At the optimum b = 1/d, so this positive stand-in keeps convergence quadratic.
        b = np.maximum(self.b, 0.3 / self.d)
        inverse = BoxedInverse(self, b)
        components = slice(len(self.d), None)

        def damped_product(direction: Array) -> Array:
            image = self.hessian_product(direction, b)
            image[components] += inverse.damping * direction[components]
            return image

        step, n_products = conjugate_gradients(
            damped_product, inverse, -self.gradient, rtol, MAX_CG
        )
        dd, du = self.objective.split(step)
        stiff = self.stiff or n_products > _FEW_PRODUCTS

        def arc(length: float) -> BoxedPoint:
            unknowns = join(stepped(self.d, length * dd), self.u + length * du)
            return BoxedPoint(self.objective, unknowns, stiff)

        return Step(arc, slope=-float(self.gradient @ step))

    def error(self) -> float:
        """The worst relative residual of the diagonal law and the eigenvalue equation."""
        objective = self.objective
        for_d, for_u = objective.split(self.gradient)
        of_law = np.abs(for_d).max() / objective.lam
        lengths = np.linalg.norm(self.u, axis=1)
        # A component that the data have no use for shrinks to zero, where "relative" means nothing.
        least = max(1e-2 * lengths.max(), self.negligible_length)
        penalty_slopes = 2 * objective.ridge * np.maximum(lengths, least) ** 3
        of_equation = (np.linalg.norm(for_u, axis=1) / penalty_slopes).max()
        return float(max(of_law, of_equation))

    def _per_component(self, images: Array) -> Array:
        """2σᵢ Xᵀ(images)ᵢ in the basis, averaged over the pairs: from K × m × k to k × r."""
        return 2 * self.objective.signs[:, None] * self.problem.gather(images).T


class BoxedInverse:
    """A rough inverse of the Hessian, with which conjugate gradients need few steps.

    At a small λ the gains can undo most of what a component does, so a component is far less stiff
    than it seems alone. The inverse allows for that by eliminating the gains (a Schur complement).
    The components' leading coordinates are then inverted as one block, and the others one by one.

    Far from a minimum, Newton's step can be huge or uphill. So ``damping`` is added to the
    components' curvature, until it is positive and they move by at most half the longest.

    Attributes:
        gains: the inverse for the gains alone.
        n_leading: the number of leading coordinates of each component.
        link: how those coordinates act on the gains' strong rows.
        block: the inverse for the leading coordinates.
        diagonal: k × r, the inverse for each coordinate alone.
    """

    def __init__(self, point: BoxedPoint, b: Array) -> None:
        problem, objective, u = point.problem, point.objective, point.u
        # Unless the point is stiff, more rows cost more to invert than they save in products.
        most_rows = len(b) if point.stiff else max(130, 3 * problem.pair_rank)
        self.gains = GainInverse(problem.gain_curvature, point.d, objective.lam * b, most_rows)

        pull = problem.pull_back(point.residual)
        squared_lengths = np.einsum("kr,kr->k", u, u) + point.negligible_length**2
        of_penalty = objective.ridge * squared_lengths

        self.n_leading = min(problem.rank, max(_DENSE_COORDINATES // len(u), 1))
        slopes = _strong_slopes(point, self.gains.n_strong, self.n_leading)
        self.link = self.gains.root @ slopes
        hessian = _component_hessian(point, pull, self.n_leading)
        for_d, for_u = objective.split(point.gradient)
        self.block, self.damping = _damped_inverse(
            hessian - slopes.T @ slopes + self.link.T @ self.link,
            gradient=self._without_gains(for_u, self.gains.strong_part(for_d)),
            least=max(1e-3 * of_penalty.max(), 1e-14 * np.abs(hessian).max()),
            radius=0.5 * np.sqrt(of_penalty.max() / objective.ridge),
        )

        variances = problem.s**2
        of_data = np.outer(u**2 @ variances, variances)
        undamped = 0.5 / (of_data + of_penalty[:, None] + abs(pull.diagonal()))
        self.diagonal = 1 / (1 / undamped + self.damping)
        self._split = objective.split

    def __call__(self, vector: Array) -> Array:
        for_d, for_u = self._split(vector)
        strong_part = self.gains.strong_part(for_d)
        leading = self.block @ self._without_gains(for_u, strong_part)
        du = self.diagonal * for_u
        du[:, : self.n_leading] = leading.reshape(len(du), -1)
        dd = self.gains.finish(for_d, strong_part + self.link @ leading)
        return join(dd, du)

    def _without_gains(self, for_u: Array, strong_part: Array) -> Array:
        """The leading coordinates of a gradient, less what the gains' own step would take away."""
        return for_u[:, : self.n_leading].ravel() - strong_part @ self.link


def _damped_inverse(
    hessian: Array, gradient: Array, least: float, radius: float
) -> tuple[Array, float]:
    """The inverse, with curvatures of at least ``least`` and a step within ``radius``.

    Returns:
        That inverse, and the damping that it took. Near a minimum none is needed, which is quick
        to find out.
    """
    root = inverse_root(hessian)
    if root is not None:
        inverse = root.T @ root
        if np.linalg.norm(inverse) * least < 1 and np.linalg.norm(inverse @ gradient) <= radius:
            return inverse, 0.0

    values, vectors = np.linalg.eigh(hessian)
    slopes = gradient @ vectors
    damping = 0.0 if values[0] > -least else -1.1 * values[0]
    for _ in range(60):
        curvatures = np.maximum(values + damping, least)
        if np.linalg.norm(slopes / curvatures) <= radius:
            break
        damping += curvatures[0]
    return (vectors / curvatures) @ vectors.T, damping


def _strong_slopes(point: BoxedPoint, n_strong: int, n_leading: int) -> Array:
    """How the residual's strongest entries change with the leading coordinates.

    The result is n_strong × (k·n_leading).
    """
    curvature = point.problem.gain_curvature
    inputs = point.problem.inputs[:, :, :n_leading]
    pair = curvature.pair[:n_strong]
    first = curvature.first[:n_strong]
    second = curvature.second[:n_strong]
    signed_v = point.v * point.objective.signs
    slopes = signed_v[pair, first][:, :, None] * inputs[pair, second][:, None]
    slopes += signed_v[pair, second][:, :, None] * inputs[pair, first][:, None]
    return slopes.reshape(n_strong, -1) * curvature.weights[:n_strong, None]


def _component_hessian(point: BoxedPoint, pull: Array, n_leading: int) -> Array:
    """The block of ``hessian_product`` that takes the leading coordinates to themselves.

    In the subscripts, a and b are components, i and j are coordinates, and k is the pair.
    """
    objective = point.objective
    inputs = point.problem.inputs[:, :, :n_leading]
    u = point.u[:, :n_leading]
    signed_v = point.v * objective.signs

    drives = signed_v.mT @ inputs
    block = np.einsum("kab,kij->aibj", signed_v.mT @ signed_v, inputs.mT @ inputs)
    block += np.einsum("kbi,kaj->aibj", drives, drives)
    block /= len(inputs)

    block += objective.ridge * np.einsum("ab,ij->aibj", point.weighted_products, np.eye(n_leading))
    weights = objective.penalty_weights
    mixing = weights + 1 if objective.orthogonal else 2 * weights
    leading_pull = pull[:n_leading, :n_leading]
    for a, sign in enumerate(objective.signs):
        block[a, :, a] += sign * leading_pull + objective.ridge * (u.T * mixing[a]) @ u
    return 2 * block.reshape(u.size, u.size)
