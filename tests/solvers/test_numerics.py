"""Fits and their certificates on data of awkward rank, conditioning, precision and scale."""

import warnings

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

from connfit import (
    ConnectivityCV,
    DiagonalConnectivity,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
)
from connfit.solvers.numerics import inverse_root, largest_eigenpairs
from tests.problems import dense_loss, random_pair, top_unit

CONVEX = [FreeConnectivity, DiagonalConnectivity]
pytestmark = pytest.mark.filterwarnings("ignore::connfit.errors.ConnfitWarning")


def awkward(seed, lowest=-10):
    """X of any rank, with singular values or channels that span up to 1e14, its C, and a λ."""
    rng = np.random.default_rng(seed)
    m, n, decades = rng.integers(3, 10), rng.integers(2, 12), rng.choice([0, 2, 5, 9, 14])
    rank = rng.integers(1, min(m, n) + 1)
    X = (rng.normal(size=(m, rank)) * np.logspace(0, -decades, rank)) @ rng.normal(size=(rank, n))
    if seed % 3 == 0:
        X = rng.normal(size=(m, n)) * np.logspace(0, -decades, n)
    X = (X * 10.0 ** rng.integers(-8, 9)).astype("f4" if seed % 2 else "f8")
    y = rng.normal(size=(m, 6))
    y *= np.linalg.norm(X.astype(float)) / np.linalg.norm(y)
    C = y @ y.T - rng.choice([0, 0, 0.5]) * np.mean(y**2) * 6 * np.eye(m)
    return X, C, 10 ** rng.uniform(lowest, 2) * top_unit(X.astype(float))


def fit_and_warnings(model, X, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    assert not [w for w in caught if w.category is RuntimeWarning]
    return model, [str(w.message) for w in caught if w.category is ConvergenceWarning]


def precise_loss(Z, X, C, lam):
    return float(dense_loss(*(np.asarray(a, dtype=np.longdouble) for a in (Z, X, C, lam))))


def polished(Z, X, C, lam, mask):
    """What SciPy makes of the entries of Z in the mask."""
    scale = dense_loss(Z, X, C, lam)

    def objective(flat):
        Z = flat.reshape(mask.shape)
        pull = X.T @ (X @ Z.T @ Z @ X.T - C) @ X
        gradient = (2 * Z @ pull + lam * (Z - np.eye(len(Z)))) * mask
        return dense_loss(Z, X, C, lam) / scale, gradient.ravel() / scale

    options = {"maxiter": 60, "ftol": 0, "gtol": 0}
    found = minimize(objective, Z.ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(Z.shape)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("cls", CONVEX)
def test_no_circuit_beats_a_fit_by_more_than_its_gap(cls, seed):
    X, C, lam = awkward(seed)
    model, warned = fit_and_warnings(cls(lam, target="precomputed"), X, C)
    assert bool(warned) == (model.dual_gap_ > 1e-10)
    rough = fit_and_warnings(cls(lam, target="precomputed", max_iter=4), X, C)[0]
    n = X.shape[1]
    mask = np.ones((n, n)) if cls is FreeConnectivity else np.eye(n)
    rival = polished(model.connectivity_, X.astype(float), C, lam, mask)
    least = precise_loss(rival, X, C, lam)
    for fit in (model, rough):
        loss = precise_loss(fit.connectivity_, X, C, lam)
        assert 1 - least / loss <= fit.dual_gap_ + 1e-13
        assert fit.loss_ == pytest.approx(loss, rel=1e-6)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("cls", CONVEX)
def test_a_fit_meets_a_lower_bound_that_is_computed_densely(cls, seed):
    X, C, lam = awkward(seed, lowest=-4)
    model = cls(lam, target="precomputed", tol=1e-16)
    Z, X = fit_and_warnings(model, X, C)[0].connectivity_, X.astype(float)
    E = X @ Z.T @ Z @ X.T - C
    B = np.eye(len(Z)) + 2 / lam * X.T @ E @ X
    b = np.linalg.eigvalsh(B) if cls is FreeConnectivity else B.diagonal()
    bound = -np.sum(E * C) - np.sum(E**2) / 2 + lam / 2 * np.sum(1 - 1 / b)
    assert b.min() > 0
    assert model.loss_ == pytest.approx(bound, rel=1e-7)
    assert model.dual_gap_ <= 1e-10


@pytest.mark.parametrize("seed", range(8))
def test_the_other_fits_end_with_a_lower_loss_than_no_circuit(seed):
    X, C, lam = awkward(seed)
    settings = {"lam": lam, "target": "precomputed", "max_iter": 30}
    for model in (
        LowRankConnectivity(n_components=1, **settings),
        FreeConnectivity(center_output=True, **settings),
        DiagonalConnectivity(center_output=True, **settings),
    ):
        inputs = X - X.mean(axis=1, keepdims=True, dtype=float) if model.center_output else X
        at_rest = precise_loss(np.eye(X.shape[1]), inputs, C, lam)
        assert 0 < fit_and_warnings(model, X, C)[0].loss_ < at_rest


def test_channels_at_rounding_level_leave_the_score_as_it_is():
    rng = np.random.default_rng(0)
    X = rng.gamma(0.6, size=(48, 16))
    y = np.maximum(X @ rng.normal(size=(16, 16)), 0) + 0.3 * rng.normal(size=(48, 16))
    y *= np.linalg.norm(X) / np.linalg.norm(y)
    padded = np.c_[X, 3e-8 * rng.normal(size=(48, 16))]
    search, warned = fit_and_warnings(ConnectivityCV(cv=KFold(5)), padded, y)
    assert search.best_score_ == pytest.approx(0.761, abs=5e-4)
    assert search.best_score_ == pytest.approx(
        ConnectivityCV(cv=KFold(5)).fit(X, y).best_score_, abs=1e-5
    )
    assert not warned


def test_float32_data_of_low_rank_get_the_search_of_float64_data():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 2)) @ rng.normal(size=(2, 10)), rng.normal(size=(20, 10))
    model = LowRankConnectivity(n_components=1, tol=1e-3)
    (single, warned), (double, _) = (
        fit_and_warnings(ConnectivityCV(model, cv=3), inputs, y) for inputs in (X.astype("f4"), X)
    )
    assert not warned
    for column in ("lam", "r2_test"):
        assert single.cv_results_[column] == pytest.approx(double.cv_results_[column], rel=1e-3)


@pytest.mark.parametrize("size", [1e4, 1e8, 1e11, 1e14])
@pytest.mark.parametrize("solver", ["newton", "lbfgs", "linear"])
@pytest.mark.parametrize("cls", CONVEX)
def test_a_huge_channel_gets_no_false_certificate(cls, solver, size):
    rng = np.random.default_rng(0)
    X, d = rng.normal(size=(12, 30)), rng.uniform(0.5, 1.5, 30)
    d[0] = 1
    y = X * d
    X[:, 0] *= size
    d[0] /= size
    model, warned = fit_and_warnings(
        cls(1.0, solver=solver, max_iter=200, scale_target=False), X, y
    )
    loss, planted = (precise_loss(Z, X, y @ y.T, 1.0) for Z in (model.connectivity_, np.diag(d)))
    assert 1 - planted / loss <= model.dual_gap_
    if solver != "linear" and model.dual_gap_ > 1e-8:
        assert f"duality gap of {model.dual_gap_:.1e}" in warned[0]
    if solver == "newton" and size <= 1e8:
        assert loss < planted
        assert model.dual_gap_ < 1e-8


def test_a_direction_that_was_cut_counts_against_the_certificate():
    X, C = np.diag([1, 1e-13]), np.array([[1, 1], [1, 2.0]])
    model, warned = fit_and_warnings(FreeConnectivity(1e-30, target="precomputed"), X, C)
    amplifying = np.linalg.cholesky(C).T / X.diagonal()
    assert dense_loss(amplifying, X, C, 1e-30) < 1e-3 * model.loss_
    assert model.dual_gap_ == 1
    assert warned


@pytest.mark.parametrize("cls", CONVEX)
def test_a_loss_of_zero_is_certified_only_where_it_is_zero_but_for_rounding(cls):
    X = random_pair()[0]
    for model, y in ((cls(), X), (cls(), X[:, ::-1]), (cls(scale_target=True), 3 * X)):
        model, warned = fit_and_warnings(model, X, y)
        assert (model.dual_gap_, warned) == (0, [])
        assert model.connectivity_ == pytest.approx(np.eye(14), abs=1e-14)
    model, warned = fit_and_warnings(cls(), X, X * (1 + 1e-12))
    assert model.connectivity_ == pytest.approx(np.eye(14), abs=1e-10)
    assert "almost to rounding error" in warned[0]


@pytest.mark.parametrize("cls", [*CONVEX, LowRankConnectivity])
@pytest.mark.parametrize(
    ("units", "lam", "message"),
    [
        ((1e-90, 1e-90), "auto", "so small that the loss underflows"),
        ((1e-20, 1e20), "auto", "scale_target=True"),
        ((1, 1), 1e-200, "out of all proportion"),
        ((1, 1), 1e200, "out of all proportion"),
    ],
)
def test_sizes_beyond_the_range_of_a_float_are_refused(cls, units, lam, message):
    X, y = random_pair()
    with pytest.raises(InputError, match=message):
        cls(lam).fit(units[0] * X, units[1] * y)


@pytest.mark.parametrize("n", [1, 5, 150])
def test_the_inverse_root_inverts_and_refuses_an_indefinite_matrix(n):
    X = random_pair(0, n, n + 3)[0]
    matrix = X @ X.T
    root = inverse_root(matrix)
    assert root.T @ root @ matrix == pytest.approx(np.eye(n), abs=1e-9)
    assert inverse_root(matrix - 1.01 * np.linalg.eigvalsh(matrix)[0] * np.eye(n)) is None


@pytest.mark.parametrize(("size", "rank"), [(30, 30), (130, 130), (130, 2)])
def test_the_largest_eigenpairs_are_those_of_a_dense_solver(size, rank):
    rng = np.random.default_rng(size + rank)
    factor = rng.normal(size=(size, rank))
    matrix = (factor * rng.choice([-1, 1], rank)) @ factor.T
    values, vectors = largest_eigenpairs(matrix, 4)
    expected = sorted(np.linalg.eigvalsh(matrix), key=abs, reverse=True)[:4]
    assert values == pytest.approx(expected, abs=1e-9)
    assert matrix @ vectors == pytest.approx(vectors * values, abs=1e-7)
    assert vectors.T @ vectors == pytest.approx(np.eye(4), abs=1e-9)
