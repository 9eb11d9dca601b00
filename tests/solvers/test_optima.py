"""Optima and certificates against solvers that assume nothing."""

import warnings

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from connfit import DiagonalConnectivity, FreeConnectivity, LowRankConnectivity
from connfit.solvers.free import solve_dense
from tests.problems import dense_loss, random_pair, top_unit

CONVEX = [FreeConnectivity, DiagonalConnectivity]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_channels", [5, 14])
def test_dense_descent_finds_the_same_circuit_even_from_an_asymmetric_start(seed, n_channels):
    X, y = random_pair(seed, n_channels=n_channels)
    lam = 0.03 * top_unit(X)
    Z = FreeConnectivity(lam).fit(X, y).connectivity_
    assert FreeConnectivity(lam, solver="lbfgs", tol=1e-12).fit(
        X, y
    ).connectivity_ == pytest.approx(Z, abs=1e-5)
    start = np.eye(n_channels) + 0.2 * np.random.default_rng(seed).normal(size=Z.shape)
    assert solve_dense([(X, y @ y.T)], lam, 1e-13, 5000, start).matrix == pytest.approx(Z, abs=1e-5)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("cls", CONVEX)
def test_random_problems_are_certified_and_report_their_true_loss(cls, seed):
    rng = np.random.default_rng(seed)
    X, y = random_pair(seed, rng.integers(3, 15), rng.integers(2, 30))
    C = y @ y.T - rng.choice([0, 8]) * np.eye(len(y))
    lam = 10 ** rng.uniform(-6, 2) * top_unit(X)
    model = cls(lam, target="precomputed").fit(X, C)
    assert model.dual_gap_ <= 1e-9
    assert model.loss_ == pytest.approx(dense_loss(model.connectivity_, X, C, lam), rel=1e-9)
    assert np.linalg.eigvalsh(model.connectivity_).min() > 0


@pytest.mark.parametrize("cls", CONVEX)
@pytest.mark.parametrize(
    "rough", [{"solver": "linear"}, {"max_iter": 2}, {"solver": "lbfgs", "max_iter": 6}]
)
def test_the_gap_of_a_rough_fit_bounds_its_excess(cls, rough):
    X, y = random_pair(5)
    lam = 0.1 * top_unit(X)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = cls(lam, **rough).fit(X, y)
    excess = 1 - cls(lam, tol=1e-14).fit(X, y).loss_ / model.loss_
    assert 0 < excess <= model.dual_gap_ < 1


def test_the_diagonal_model_matches_a_general_optimiser():
    X, y = random_pair(6)
    lam = 0.01 * top_unit(X)
    found = minimize(
        lambda d: dense_loss(np.diag(d), X, y @ y.T, lam), np.ones(14), method="Powell", tol=1e-12
    )
    assert DiagonalConnectivity(lam).fit(X, y).diagonal_ == pytest.approx(found.x, abs=1e-4)


def test_a_fit_that_cannot_certify_says_so_and_states_its_gap():
    with pytest.warns(ConvergenceWarning, match=r"duality gap of \d"):
        FreeConnectivity(1e-3, max_iter=2).fit(*random_pair())


def test_several_pairs_match_dense_descent_on_their_mean_loss():
    pairs = [random_pair(seed, rows, 10) for seed, rows in enumerate((6, 4, 5))]
    X, y = (np.vstack(parts) for parts in zip(*pairs, strict=True))
    blocks = np.repeat(["a", "b", "c"], (6, 4, 5))
    order = np.random.default_rng(0).permutation(15)
    model = FreeConnectivity(20.0).fit(X[order], y[order], blocks=blocks[order])
    dense = solve_dense([(x, y @ y.T) for x, y in pairs], 20.0, 1e-13, 5000)
    assert model.dual_gap_ <= 1e-9
    assert model.connectivity_ == pytest.approx(dense.matrix, abs=1e-4)
    assert model.loss_ == pytest.approx(
        np.mean([dense_loss(dense.matrix, x, y @ y.T, 20.0) for x, y in pairs])
    )


@pytest.mark.parametrize("cls", [*CONVEX, LowRankConnectivity])
def test_pairs_with_one_input_reduce_to_their_mean_similarity(cls):
    X = random_pair()[0]
    targets = [y @ y.T for y in (random_pair(seed)[1] for seed in (1, 2))]
    model = cls(100.0, target="precomputed")
    joint = model.fit(
        np.vstack([X, X]), block_diag(*targets), blocks=np.repeat([0, 1], 9)
    ).connectivity_
    assert joint == pytest.approx(model.fit(X, np.mean(targets, axis=0)).connectivity_, abs=1e-4)


def test_a_large_fit_is_certified_in_float64_though_it_starts_in_float32():
    X, y = random_pair(0, 110, 130, 130)
    model = FreeConnectivity(0.1 * top_unit(X)).fit(X, y)
    Z = model.connectivity_
    B = np.eye(130) + 2 / model.lam_ * X.T @ (X @ Z @ Z @ X.T - y @ y.T) @ X
    assert model.dual_gap_ <= 1e-10
    assert np.abs(Z @ B - np.eye(130)).max() < 1e-5
    assert model.gains_.dtype == Z.dtype == np.float64
