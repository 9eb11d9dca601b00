"""Gradients and Hessian products against finite differences."""

import numpy as np
import pytest

from connfit import FreeConnectivity
from connfit.solvers.boxed import BoxedInverse, BoxedLoss, join
from connfit.solvers.diagonal import GainLoss
from connfit.solvers.free import loss_and_gradient, solve_free
from connfit.solvers.free_factor import FactorLoss, FactorPoint
from connfit.solvers.free_primal import NewtonSystem, PrimalPoint
from connfit.solvers.subspace import reduce
from tests.problems import boxed_loss, dense_loss, random_pair


def slope(function, x, direction, step=1e-6):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def assert_derivatives(at, x):
    point, direction = at(x), np.random.default_rng(0).normal(size=x.shape)
    expected = slope(lambda x: at(x).loss, x, direction)
    assert np.vdot(point.gradient, direction) == pytest.approx(expected, rel=1e-6)
    expected = slope(lambda x: at(x).gradient, x, direction)
    assert point.hessian_product(direction) == pytest.approx(expected, rel=1e-5, abs=1e-8)


def problem_of(seed, n_pairs, m=6):
    pairs = [random_pair(seed + 10 * k, m, 15) for k in range(n_pairs)]
    rows = [np.arange(m * k, m * k + m) for k in range(n_pairs)]
    return reduce(np.vstack([X for X, _ in pairs]), [y @ y.T for _, y in pairs], rows), pairs


@pytest.mark.parametrize("seed", range(3))
def test_dense_gradient_at_an_asymmetric_circuit(seed):
    X, y = random_pair(seed)
    Z, direction = np.random.default_rng(seed).normal(size=(2, 14, 14))
    loss, gradient = loss_and_gradient(Z, [(X, y @ y.T)], 30.0)
    assert loss == pytest.approx(dense_loss(Z, X, y @ y.T, 30.0))
    expected = slope(lambda Z: dense_loss(Z, X, y @ y.T, 30.0), Z, direction)
    assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("n_pairs", [1, 2])
@pytest.mark.parametrize("orthogonal", [True, False])
@pytest.mark.parametrize("signs", [(1,), (1, -1), (-1, -1, 1)])
def test_boxed_loss_gradient_and_hessian(signs, orthogonal, n_pairs):
    problem, pairs = problem_of(1, n_pairs)
    rng = np.random.default_rng(2)
    signs = np.array(signs, dtype=float)
    objective = BoxedLoss(problem, 0.05, signs, 0.4, orthogonal)
    d, u = rng.uniform(0.5, 1.5, 15), 0.4 * rng.normal(size=(len(signs), problem.rank))
    x = join(d, u)
    point = objective.at(x)
    written_out = [
        boxed_loss(
            d, problem.basis.vectors(u), signs, X, y @ y.T, 0.05 * problem.unit, 0.4, orthogonal
        )
        for X, y in pairs
    ]
    assert point.loss * problem.unit == pytest.approx(np.mean(written_out))
    assert_derivatives(objective.at, x)


@pytest.mark.parametrize("n_pairs", [1, 2])
@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("n_stimuli", [2, 12])
def test_gain_gradient_and_hessian(n_stimuli, centred, n_pairs):
    problem = problem_of(1, n_pairs, n_stimuli)[0]
    assert (problem.gain_curvature.matrix is None) == (n_stimuli == 2)
    d = np.random.default_rng(2).uniform(0.5, 1.5, 15)
    assert_derivatives(GainLoss(problem, 0.05, centred=centred).at, d)


@pytest.mark.parametrize("n_pairs", [1, 3])
@pytest.mark.parametrize("kind", [FactorLoss.plain, FactorLoss.centred])
def test_factor_gradient_and_hessian(kind, n_pairs):
    objective = kind(problem_of(1, n_pairs)[0], 0.05)
    Y = np.random.default_rng(2).normal(size=objective.rest.shape)
    assert_derivatives(lambda Y: FactorPoint(objective, Y), Y)


def test_centred_dense_gradient():
    X, y = random_pair()
    Z, direction = np.random.default_rng(0).normal(size=(2, 14, 14))

    def at(Z):
        return loss_and_gradient(Z, [(X, y @ y.T)], 30.0, centred=True)

    expected = slope(lambda Z: at(Z)[0], Z, direction)
    assert np.vdot(at(Z)[1], direction) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("n_pairs", [1, 2])
def test_the_boxed_inverse_is_exact_when_it_holds_every_row(n_pairs):
    problem = problem_of(1, n_pairs, 3)[0]
    objective = BoxedLoss(problem, 1e-6, np.array([1.0, -1.0]))
    point = objective.at(join(np.ones(15), np.random.default_rng(0).normal(size=2 * problem.rank)))
    inverse, b = BoxedInverse(point, np.ones(15)), np.ones(15)
    # The inverse leaves out no coupling of gains and components, as none involves the residual.
    direction = np.random.default_rng(1).normal(size=len(point.unknowns))
    image = point.hessian_product(direction, b)
    image[15:] += inverse.damping * direction[15:]
    assert inverse(image) == pytest.approx(direction, abs=1e-3)


@pytest.mark.parametrize("n_pairs", [1, 2])
def test_the_free_newton_system_is_the_loss_s_curvature_at_the_optimum(n_pairs):
    problem, _ = problem_of(3, n_pairs)
    best = solve_free(problem, 0.02, 1e-16, 200)
    point = PrimalPoint(problem, 0.02, best.gains, best.vectors)
    system = NewtonSystem(point, point.coupling())
    Y = np.random.default_rng(0).normal(size=(problem.rank,) * 2)
    Y += Y.T

    def loss(length):
        squares, turn = np.linalg.eigh(
            np.diag(best.gains**2) + length * system.local_axes @ Y @ system.local_axes.T
        )
        return PrimalPoint(problem, 0.02, np.sqrt(squares), best.vectors @ turn).loss

    curvature = (loss(1e-4) - 2 * loss(0) + loss(-1e-4)) / 1e-8
    assert np.vdot(Y, system.product(Y)) == pytest.approx(curvature, rel=1e-4)


def test_the_linear_solver_is_the_ridge_solution_of_the_linearised_loss():
    X, y = random_pair(4, 5, 7)
    units = np.eye(49).reshape(49, 7, 7)
    design = np.array([(X @ (W + W.T) @ X.T).ravel() for W in units]).T
    step = np.linalg.solve(
        design.T @ design + 40 * np.eye(49), design.T @ (y @ y.T - X @ X.T).ravel()
    )
    found = FreeConnectivity(40.0, solver="linear").fit(X, y).connectivity_
    assert found == pytest.approx(np.eye(7) + step.reshape(7, 7))
