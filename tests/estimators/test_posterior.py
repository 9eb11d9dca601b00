"""The posterior circuit against dense algebra, a general optimiser and its own generative model."""

import numpy as np
import pytest
from scipy.linalg import sqrtm
from scipy.optimize import approx_fprime, minimize

from connfit import ConnfitWarning, InputError, PosteriorConnectivity, explain, simulate
from connfit.solvers.posterior import Block, PosteriorPoint
from tests.problems import quick, random_pair


def compressed(X, q, trained=None):
    norms = np.linalg.norm(X, axis=1, keepdims=True)
    typical = np.sqrt(np.mean(np.sum((X if trained is None else trained) ** 2, axis=1)))
    return X * (norms / typical) ** -q


def criterion(X, C, g, beta, noise, q):
    inputs = compressed(X, q)
    expected = g * inputs @ inputs.T + beta + noise * np.eye(len(X))
    return (np.linalg.slogdet(expected)[1] + np.trace(np.linalg.solve(expected, C))) / len(X)


def generated(seed, n_stimuli, n_inputs, n_outputs, g=0.6, beta=3.0, noise=2.0, q=0.4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_stimuli, n_inputs)) * rng.lognormal(0, 0.6, (n_stimuli, 1))
    y = np.sqrt(g) * compressed(X, q) @ rng.normal(size=(n_inputs, n_outputs))
    y += np.sqrt(beta) * rng.normal(size=n_outputs) + np.sqrt(noise) * rng.normal(size=y.shape)
    return X, y / np.sqrt(n_outputs)


def values(model):
    return model.gain_, model.offset_, model.noise_, model.compression_


@pytest.mark.parametrize(("n", "n_inputs"), [(12, 5), (12, 30), (110, 5)])
def test_the_circuit_and_its_predictions_are_those_of_the_dense_formulas(n, n_inputs):
    X, y = generated(0, n + 4, n_inputs, 12)
    X, new, y = X[:n], X[n:], y[:n]
    model, C = PosteriorConnectivity().fit(X, y), y @ y.T
    g, beta, noise, q = values(model)
    old, fresh = compressed(X, q), compressed(new, q, X)
    P = np.linalg.inv(g * old @ old.T + beta + noise * np.eye(n))
    R, k = P @ C @ P - P, g * fresh @ old.T + beta
    Z = sqrtm(g * np.eye(n_inputs) + g**2 * old.T @ R @ old).real
    assert model.loss_ == pytest.approx(criterion(X, C, *values(model)))
    assert model.connectivity_ == pytest.approx(Z)
    assert model.transform(new) == pytest.approx(fresh @ Z)
    assert model.predict_similarity(new) == pytest.approx(g * fresh @ fresh.T + beta + k @ R @ k.T)
    assert model.predict_similarity(new, X) == pytest.approx(k + k @ R @ (g * old @ old.T + beta))
    assert model.predict_anchored(new) == pytest.approx(k @ P @ C)
    responses, variance = model.predict_responses(new, return_variance=True)
    assert responses == pytest.approx(k @ P @ y)
    assert variance == pytest.approx(np.diag(g * fresh @ fresh.T + beta - k @ P @ k.T) + noise)
    (whole,) = model.predict_by_modes(new, [99])
    assert whole == pytest.approx(model.predict_similarity(new))


def test_the_generating_values_are_recovered_and_the_variance_is_honest():
    X, y = generated(1, 260, 40, 3000)
    model = PosteriorConnectivity().fit(X[:60], y[:60])
    # The gain depends on the typical norm, which differs between these 60 stimuli and all of them.
    sizes = np.sum(X**2, axis=1)
    gain = 0.6 * (sizes.mean() / sizes[:60].mean()) ** 0.4
    assert values(model) == pytest.approx((gain, 3, 2, 0.4), rel=0.06)
    responses, variance = model.predict_responses(X[60:], return_variance=True)
    assert np.sum((responses - y[60:]) ** 2, axis=1) == pytest.approx(variance, rel=0.15)


@pytest.mark.parametrize("seed", range(12))
def test_a_general_optimiser_finds_no_lower_criterion(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers([6, 2, 2], [20, 40, 40])
    X, y = generated(seed, *sizes, *rng.lognormal(0, 2, 3), rng.random())
    X, C = X + seed % 3, y @ y.T
    size = C.diagonal().mean()
    units = size * np.array([1 / np.mean(np.sum(X**2, axis=1)), 1, 1])
    bounds = [np.log([1e-6, 1e3])] * 3 + [(0, 1)]
    best = min(
        minimize(lambda p: criterion(X, C, *units * np.exp(p[:3]), p[3]), start, bounds=bounds).fun
        for start in ([0, -1, -3, 0.1], [-3, -1, 0, 0.9], [-1, -1, -1, 0.5])
    )
    assert PosteriorConnectivity().fit(X, y).loss_ <= best + 1e-7


@pytest.mark.parametrize("centred", [False, True])
def test_derivatives_match_finite_differences(centred):
    X, y = random_pair()
    pairs = [Block(X, np.log(np.linspace(0.5, 2, 9)), y @ y.T, centred)]
    at = np.array([0.5, 2.0, 3.0, 0.3])
    gradient, hessian, _ = PosteriorPoint(pairs, at).derivatives()
    assert gradient == pytest.approx(
        approx_fprime(at, lambda p: PosteriorPoint(pairs, p).criterion), abs=1e-5
    )
    numeric = approx_fprime(at, lambda p: PosteriorPoint(pairs, p).derivatives()[0])
    assert hessian == pytest.approx(numeric, abs=1e-5)


def test_the_modes_are_exactly_eigenvectors_of_the_whitened_residual():
    X, y = generated(2, 14, 30, 40)
    m = explain(PosteriorConnectivity().fit(X, y), X, y).metrics()
    assert m["eigen_residual_mean"] < 1e-8
    assert m["align_u_gain_mean"] == pytest.approx(1)
    assert not {"diag_law_r2", "align_linear_1", "dropped_cross"} & set(m)


def test_a_matrix_equal_blocks_and_other_units_give_the_same_circuit():
    X, y = generated(3, 12, 20, 15)
    Z = PosteriorConnectivity().fit(X, y).connectivity_
    matrix = PosteriorConnectivity(target="precomputed").fit(X, y @ y.T)
    twice = PosteriorConnectivity().fit(np.tile(X, (2, 1)), np.tile(y, (2, 1)), np.arange(24) // 12)
    for model in (matrix, twice, PosteriorConnectivity().fit(1e6 * X, 1e6 * y)):
        assert model.connectivity_ == pytest.approx(Z, abs=1e-5)
    scaled = PosteriorConnectivity(scale_target=True).fit(X, 1e3 * y)
    assert scaled.predict_responses(X) == pytest.approx(1e3 * twice.predict_responses(X), rel=1e-4)
    with pytest.raises(InputError, match="no output channels"):
        matrix.predict_responses(X)


def test_a_centred_output_does_not_drive_the_noise_to_zero():
    X, y = generated(4, 60, 10, 3000)
    model = PosteriorConnectivity().fit(X, y - y.mean(axis=0))
    assert values(model) == pytest.approx((0.6, 0, 2, 0.4), rel=0.06)
    assert model.predict_responses(X).mean(axis=0) == pytest.approx(0, abs=1e-10)


def test_negative_eigenvalues_are_clipped_with_a_warning():
    X, y = random_pair()
    values, vectors = np.linalg.eigh(y @ y.T - 5 * np.eye(9))
    model = PosteriorConnectivity(target="precomputed")
    Z = model.fit(X, (vectors * np.maximum(values, 0)) @ vectors.T).connectivity_
    with pytest.warns(ConnfitWarning, match="negative eigenvalues"):
        assert model.fit(X, y @ y.T - 5 * np.eye(9)).connectivity_ == pytest.approx(Z, abs=1e-6)


def test_a_zero_stimulus_stays_zero_and_settings_are_obeyed():
    X, y = generated(5, 12, 8, 9)
    X[0] = 0
    model = PosteriorConnectivity(1, offset=False).fit(X, y)
    assert (model.compression_, model.offset_) == (1, 0)
    assert not model.transform(X)[0].any()
    with pytest.raises(InputError, match="from 0 to 1"):
        PosteriorConnectivity(2).fit(X, y)


@pytest.mark.parametrize("centred", [False, True])
def test_many_stimuli_are_fitted_as_if_the_whole_matrix_were_inverted(centred):
    X, y = generated(6, 130, 6, 20)
    y = y - centred * y.mean(axis=0)
    # Silent channels change nothing, but make the input too wide for the shortcut.
    padded = np.c_[X, np.zeros((130, 130))]
    thin, dense = (PosteriorConnectivity().fit(inputs, y) for inputs in (X, padded))
    assert thin.loss_ == pytest.approx(dense.loss_, abs=1e-10)
    assert values(thin) == pytest.approx(values(dense), rel=1e-6)
    assert thin.predict_anchored(X) == pytest.approx(dense.predict_anchored(padded), abs=1e-4)
    assert explain(thin, X, y).metrics()["eigen_residual_mean"] < 1e-8


@pytest.mark.parametrize("baseline", [1000, 3000])
def test_a_large_shared_baseline_breaks_neither_the_fit_nor_ridge_regression(baseline):
    data = simulate()
    X, y = data.X + baseline, data.y + baseline
    plain, raised = (PosteriorConnectivity().fit(*pair) for pair in ((data.X, data.y), (X, y)))
    assert raised.noise_ == pytest.approx(plain.noise_, rel=0.02)
    m = quick(X, y, model=PosteriorConnectivity()).metrics
    assert m["r2_test"] > m["r2_identity"] > 0.96
    assert m["r2_ridge"] > 0.8


@pytest.mark.parametrize("target", ["responses", "precomputed"])
@pytest.mark.parametrize(
    "added", [lambda A: A[:1], lambda A: A[:1].round(3), lambda A: 0 * A[:1], lambda A: A]
)
def test_a_copied_or_blank_stimulus_does_not_drive_the_noise_to_zero(added, target):
    data = simulate()
    X, y = (np.r_[layer, added(layer)] for layer in (data.X, data.y))
    model = PosteriorConnectivity(target=target).fit(X, y if target == "responses" else y @ y.T)
    plain = PosteriorConnectivity().fit(data.X, data.y)
    assert model.noise_ == pytest.approx(plain.noise_, rel=1e-3)
    assert model.predict_anchored(X).shape == (len(X), len(X))
