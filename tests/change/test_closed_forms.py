"""Each closed form against the slow, plain way of computing it."""

from itertools import combinations

import numpy as np
import pytest
from scipy import linalg, stats

from connfit import Dataset, describe_change
from connfit.change.circuit import left_out_similarity, likely_scales
from connfit.change.difference import Draws, Excess, Space
from connfit.change.mechanisms import transformed
from connfit.change.plain_numbers import measures
from connfit.change.sequence import ChangeTests
from connfit.change.similarity import moments_of
from experiments import controls


def measured(data, replicates="auto"):
    return ChangeTests(data, replicates).model.measure()


def test_leaving_two_out_equals_refitting():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(9, 5)), rng.normal(size=(9, 7))
    covariance = X @ X.T + 0.3 + 0.5 * np.eye(9)
    computed = left_out_similarity(covariance, Y @ Y.T / 7)
    for pair in map(list, combinations(range(9), 2)):
        rest = np.setdiff1d(range(9), pair)
        cross = covariance[np.ix_(pair, rest)]
        weights = cross @ np.linalg.inv(covariance[np.ix_(rest, rest)])
        predicted = weights @ Y[rest]
        uncertainty = covariance[np.ix_(pair, pair)] - weights @ cross.T
        expected = predicted[0] @ predicted[1] / 7 + uncertainty[0, 1]
        assert computed[pair[0], pair[1]] == pytest.approx(expected)


def test_the_circuits_scales_are_those_that_made_the_output():
    X = np.random.default_rng(0).normal(size=(12, 30)) / np.sqrt(30)
    K = X @ X.T
    scales = likely_scales(K, 0.5 * K + 0.2 + 0.3 * np.eye(12), centred=False)
    assert scales == pytest.approx((0.5, 0.2, 0.3), rel=1e-3)


def test_mechanisms_on_moments_equal_those_on_responses():
    X = np.random.default_rng(0).gamma(2, size=(8, 30))
    x = X - 0.4 * X.mean(axis=1, keepdims=True)
    x /= np.sqrt(np.mean(x**2, axis=1, keepdims=True)) ** 0.7
    x += 0.5 * np.sqrt(np.mean(x**2))
    left, sizes, _ = np.linalg.svd(x / np.sqrt(30), full_matrices=False)
    setting = {"inhibition": 0.4, "normalisation": 0.7, "offset": 0.5, "whitening": 0.3}
    assert transformed(moments_of(X), setting) == pytest.approx(left * sizes**1.4 @ left.T)


def test_the_jackknife_leaves_out_each_animal_and_uses_the_channels_that_have_both_stimuli():
    tests = ChangeTests(controls.animals_with_gaps(np.random.default_rng(0)))
    own = tests.model.replicates[0]

    def similarity(columns):
        responses = np.ma.masked_invalid(own.mean[:, columns])
        return (responses[:, None] * responses).mean(axis=2).filled(np.nan)

    left_out = np.array([similarity(own.places != place) for place in range(9)])
    size = similarity(slice(None)).diagonal().mean()
    expected = (left_out - left_out.mean(axis=0)) * np.sqrt(8 / 9) / size
    assert tests.model.measure().sources[0].errors[0] == pytest.approx(expected, abs=1e-6)


def test_the_noise_draws_hold_the_variance_of_the_mean_with_missing_trials():
    trials = np.random.default_rng(0).normal(size=(2, 5, 10, 12))
    trials[:, 1:3, 4] = np.nan
    own = ChangeTests(Dataset(*trials), "trials").model.replicates[0]
    expected = stats.sem(own.layer.values, nan_policy="omit") ** 2
    assert np.sum(own.noise**2, axis=0) == pytest.approx(expected)


@pytest.mark.parametrize("replicates", ["trials", "channels"])
def test_the_errors_are_as_large_as_the_spread_over_new_experiments(replicates):
    """The layers are recorded together, so each trial's state scales all their cells."""
    rng = np.random.default_rng(0)
    population = rng.normal(size=(12, 4000)) * np.linspace(1, 2, 12)[:, None]
    pairs, differences, estimates = np.triu_indices(12, 1), [], []
    for _ in range(60):
        columns = [
            rng.permutation(4000)[:40] if replicates == "channels" else range(40) for _ in "xy"
        ]
        state = 1 + 0.3 * rng.normal(size=(5, 12, 1))
        layers = [population[:, own] * state + rng.normal(0, 2, (5, 12, 40)) for own in columns]
        layers_measured = measured(Dataset(*layers), replicates)
        differences.append(np.sum(np.subtract(*layers_measured.layers)[pairs] ** 2))
        estimates.append(0)
        for source in layers_measured.sources:
            errors = source.errors.get(0, 0) - source.errors.get(1, 0)
            estimates[-1] += source.sign * np.sum(errors[:, *pairs] ** 2)
    assert np.mean(estimates) == pytest.approx(np.mean(differences), rel=0.15)


def test_inner_products_equal_those_of_matrices_projected_one_by_one():
    rng = np.random.default_rng(0)
    layers = measured(controls.fresh_noise(10, (1, 1), 4, rng))
    space, directions = Space.whitened(layers), np.linalg.qr(rng.normal(size=(10, 2)))[0]
    to_rest = space.whitener @ linalg.null_space(directions.T)
    nuisance = np.array([np.outer(v, v).ravel() for v in [*to_rest, to_rest.sum(axis=0)]]).T

    def projected(matrix):
        flat = (to_rest.T @ matrix @ to_rest).ravel()
        return flat - nuisance @ np.linalg.lstsq(nuisance, flat)[0]

    products = space.products(directions)
    both = np.array([projected(layer) for layer in layers.layers])
    first_draw = np.array([projected(errors[0]) for errors in layers.sources[0].errors.values()])
    assert products.observed == pytest.approx(both @ both.T, rel=1e-5)
    assert products.of_errors[0] == pytest.approx(first_draw @ first_draw.T, rel=1e-4, abs=1e-6)
    assert products.with_layers[0] == pytest.approx(first_draw @ both.T, rel=1e-4, abs=1e-6)


def test_the_margin_of_two_samples_is_welchs():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=4), 3 * rng.normal(size=9)
    effects = np.concatenate([(x - x.mean()) / np.sqrt(len(x) * (len(x) - 1)) for x in (a, b)])
    draws = Draws(np.repeat([0, 1], [4, 9]), np.ones(2), np.array([3, 8]), np.array([3, 8]))
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert draws.half_width(effects) == pytest.approx((high - low) / 2)


def test_the_chance_of_an_excess_is_f_for_a_known_dimension_and_students_for_a_large_one():
    known = Excess(size=1.6, error=1, dimension=30, n_products=1e6, dof=1e3)
    assert known.p == pytest.approx(stats.f.sf(1.6, 30, 3e4), rel=0.1)
    spread = np.sqrt(2 * (1 + 1 / 2) / 1e7)
    rough = Excess(size=1 + 2.5 * spread, error=1, dimension=1e7, n_products=3, dof=2)
    assert rough.p == pytest.approx(stats.t.sf(2.5, 3), rel=0.02)


def test_the_agreement_is_the_correlation_without_noise():
    rng = np.random.default_rng(0)
    data = controls.two_gains(40, 0, rng)
    noisy = [x + rng.normal(0, 1.5, (8, *x.shape)) for x in (data.X, data.y)]
    pairs = np.triu_indices(40, 1)
    truth = np.corrcoef((data.X @ data.X.T)[pairs], (data.y @ data.y.T)[pairs])[0, 1]
    metrics = describe_change(*noisy, replicates="trials").metrics
    assert abs(metrics["agreement"] - truth) < abs(metrics["similarity_correlation"] - truth) / 2


def test_plain_numbers_are_as_papers_define_them():
    X = np.random.default_rng(0).gamma(1, size=(12, 40))
    values = np.linalg.eigvalsh(np.cov(X.T))
    strengths = np.linalg.norm(X, axis=1)
    sparseness = [
        np.mean((1 - X.mean(axis) ** 2 / (X**2).mean(axis)) / (1 - 1 / X.shape[axis]))
        for axis in (1, 0)
    ]
    expected = [
        values.sum() ** 2 / (values**2).sum(),
        np.corrcoef(X)[np.triu_indices(12, 1)].mean(),
        *sparseness,
        strengths.std() / strengths.mean(),
    ]
    assert measures(X[None], False) == pytest.approx(expected)


def test_trials_take_the_noise_out_of_the_plain_numbers():
    rng = np.random.default_rng(0)
    X = rng.gamma(1, size=(30, 4)) @ rng.gamma(0.5, size=(4, 400)) * rng.uniform(0.7, 1.3, (30, 1))
    X /= X.std()
    trials = X + rng.normal(0, 1, (4, *X.shape))
    truth = measures(X[None], False)
    assert measures(trials, False) == pytest.approx(truth, rel=0.1)
    assert measures(trials.mean(axis=0)[None], False)[0] > 1.5 * truth[0]
