"""Inhibition only, and centring after the gains, against dense solvers and planted circuits."""

import copy

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.utils import estimator_checks

from connfit import DiagonalConnectivity, FreeConnectivity, InputError
from tests.problems import dense_loss, random_pair, top_unit

CENTRED = [FreeConnectivity(center_output=True), DiagonalConnectivity(center_output=True)]
OPTIONS = [
    *CENTRED,
    DiagonalConnectivity(inhibition_only=True),
    DiagonalConnectivity(inhibition_only=True, center_output=True),
]
X, y = random_pair()


def centred_loss(Z, X, C, lam):
    J = np.eye(len(Z)) - 1 / len(Z)
    residual = X @ Z.T @ J @ Z @ X.T - C
    return 0.5 * np.sum(residual**2) + lam / 2 * np.sum((Z - np.eye(len(Z))) ** 2)


def by_scipy(loss, start, bounds=None):
    """The minimum, with gradients by complex steps."""
    unit, steps = loss(start), 1e-30j * np.eye(len(start))

    def objective(x):
        return loss(x) / unit, np.array([loss(x + step).imag for step in steps]) * 1e30 / unit

    options = {"ftol": 1e-15, "gtol": 1e-10}
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x


@estimator_checks.parametrize_with_checks(OPTIONS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize(("bounded", "centred"), [(True, False), (False, True), (True, True)])
def test_gains_are_those_of_scipy(bounded, centred, solver, seed):
    X, y = random_pair(seed)
    X += centred
    lam, loss = 3e-3 * top_unit(X), centred_loss if centred else dense_loss
    d = by_scipy(
        lambda d: loss(np.diag(d), X, y @ y.T, lam), np.ones(14), [(0, 1)] * 14 if bounded else None
    )
    model = DiagonalConnectivity(lam, solver=solver, inhibition_only=bounded, center_output=centred)
    assert model.fit(X, y).diagonal_ == pytest.approx(d, abs=1e-3 if solver == "lbfgs" else 1e-4)
    assert model.loss_ == pytest.approx(loss(np.diag(d), X, y @ y.T, lam), rel=1e-8)
    assert hasattr(model, "dual_gap_") != centred


@pytest.mark.parametrize("seed", range(12))
def test_inhibition_is_certified_and_obeys_the_law_below_its_bound(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(6, 15), rng.integers(10, 60)))
    y = X * rng.uniform(0.2, 1.4, X.shape[1])
    lam = 10 ** rng.uniform(-7, -1) * top_unit(X)
    model = DiagonalConnectivity(lam, inhibition_only=True).fit(X, y)
    d = model.diagonal_
    b = 1 + 2 * np.diag(X.T @ (model.predict_similarity(X) - y @ y.T) @ X) / lam
    assert model.dual_gap_ <= 1e-10
    assert 0 < d.min() < d.max() <= 1
    assert d == pytest.approx(1 / np.maximum(b, 1), abs=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("rough", [{"solver": "linear"}, {"max_iter": 2}])
def test_the_gap_of_a_rough_inhibitory_fit_bounds_its_excess(rough):
    best = DiagonalConnectivity(0.1 * top_unit(X), inhibition_only=True)
    model = clone(best).set_params(**rough).fit(X, y)
    assert 0 < 1 - best.fit(X, y).loss_ / model.loss_ <= model.dual_gap_ < 1
    assert (best.diagonal_ == 1).any()


@pytest.mark.parametrize("solver", ["newton", "lbfgs"])
@pytest.mark.parametrize(("shape", "n_blocks"), [((4, 7), 1), ((10, 4), 1), ((6, 7), 2)])
def test_the_centred_free_circuit_is_that_of_scipy(shape, n_blocks, solver):
    X, y = random_pair(1, *shape, 3)
    X += 1
    n, lam, blocks = shape[1], 3e-3 * top_unit(X), np.arange(len(X)) % n_blocks

    def loss(Z):
        pairs = [(X[blocks == k], y[blocks == k]) for k in range(n_blocks)]
        return np.mean([centred_loss(Z.reshape(n, n), X, y @ y.T, lam) for X, y in pairs])

    Z = by_scipy(loss, np.eye(n).ravel()).reshape(n, n)
    model = FreeConnectivity(lam, solver=solver, center_output=True).fit(X, y, blocks)
    assert model.connectivity_ == pytest.approx(Z, abs=1e-4)
    assert model.loss_ == pytest.approx(loss(Z), rel=1e-8)


@pytest.mark.parametrize("model", CENTRED)
def test_the_centred_linear_solver_is_the_ridge_solution_of_the_linearised_loss(model):
    X, y = random_pair(4, 5, 7)
    J, units = np.eye(7) - 1 / 7, np.eye(49).reshape(49, 7, 7)
    units = units if isinstance(model, FreeConnectivity) else units[::8]
    design = np.array([(X @ (J @ W + W.T @ J) @ X.T).ravel() for W in units]).T
    residual = (y @ y.T - X @ J @ X.T).ravel()
    step = np.linalg.solve(design.T @ design + 40 * np.eye(len(units)), design.T @ residual)
    found = clone(model).set_params(lam=40.0, solver="linear").fit(X, y).connectivity_
    assert found == pytest.approx(np.eye(7) + np.tensordot(step, units, 1))


def test_centring_after_the_gains_recovers_what_centring_first_cannot():
    rng = np.random.default_rng(0)
    X, d = rng.gamma(2, size=(30, 8)), rng.uniform(0.4, 1.6, 8)
    y = X * d - (X * d).mean(axis=1, keepdims=True)
    lam = 1e-9 * top_unit(X)
    after = DiagonalConnectivity(lam, center_output=True).fit(X, y)
    first = DiagonalConnectivity(lam).fit(X - X.mean(axis=1, keepdims=True), y)
    assert after.diagonal_ == pytest.approx(d, abs=1e-3)
    assert np.abs(first.diagonal_ - d).max() > 0.1


@pytest.mark.parametrize("solver", ["newton", "lbfgs", "linear"])
@pytest.mark.parametrize("model", CENTRED)
def test_centred_predictions_are_those_of_the_dense_circuit(model, solver):
    model, other = clone(model).set_params(solver=solver).fit(X + 1, y), random_pair(3, 4)[0]
    Z, J = model.connectivity_, np.eye(14) - 1 / 14
    assert model.circuit().dense() == pytest.approx(Z)
    assert model.diagonal_ == pytest.approx(Z.diagonal())
    assert model.transform(other) == pytest.approx(other @ Z.T @ J)
    assert model.predict_similarity(X, other) == pytest.approx(X @ Z.T @ J @ Z @ other.T)
    if hasattr(model, "predict_by_modes"):
        none, two, every = model.predict_by_modes(other, [0, 2, 14])
        A = np.eye(14) + (model.modes_[:2].T * (model.gains_[:2] - 1)) @ model.modes_[:2]
        assert none == pytest.approx(other @ J @ other.T)
        assert two == pytest.approx(other @ A @ J @ A @ other.T)
        assert every == pytest.approx(model.predict_similarity(other), abs=1e-3)


@pytest.mark.parametrize("model", OPTIONS)
def test_a_path_and_a_warm_start_reach_the_cold_fits(model):
    lams = top_unit(X) * np.array([1, 0.1, 0.01])
    warm = clone(model).set_params(warm_start=True)
    for lam, fit in zip(lams, model.path(X, y, lams), strict=True):
        cold = clone(model).set_params(lam=lam).fit(X, y).loss_
        assert fit.loss_ == pytest.approx(cold, rel=1e-8)
        assert warm.set_params(lam=lam).fit(X, y).loss_ == pytest.approx(cold, rel=1e-8)


@pytest.mark.parametrize("model", OPTIONS)
def test_the_theory_claims_neither_the_law_nor_a_symmetry_that_fails(model):
    model = clone(model).fit(X + 1, y)
    theory, Z = model.theory(), model.connectivity_
    assert theory.equations is None
    assert ("symmetry" in theory.imposes) == np.allclose(Z, Z.T)


@pytest.mark.parametrize("cls", [FreeConnectivity, DiagonalConnectivity])
def test_a_state_stored_without_the_options_loads_and_clones(cls):
    model = cls().fit(X, y)
    old = copy.copy(model)
    for name in ("center_output", "inhibition_only"):
        vars(old).pop(name, None)
    old = copy.deepcopy(old)
    assert clone(old).get_params() == cls().get_params()
    assert old.transform(X) == pytest.approx(model.transform(X))
    assert old.theory().equations.lam == model.lam_
    assert not hasattr(old.set_params(center_output=True).fit(X, y), "dual_gap_")


@pytest.mark.parametrize("model", CENTRED)
def test_channels_that_centring_would_silence_are_refused(model):
    with pytest.raises(InputError, match="all alike"):
        clone(model).fit(np.tile(X[:, :1], 3), y)


@pytest.mark.parametrize("name", ["inhibition_only", "center_output"])
def test_an_option_must_be_true_or_false(name):
    with pytest.raises(InputError, match=f"{name} must be true or false"):
        DiagonalConnectivity(**{name: "no"}).fit(X, y)
