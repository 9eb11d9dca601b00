"""Each closed form against the slow, plain way of computing it."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from connfit import Dataset, describe_change
from connfit.change import agreement
from connfit.change.circuit import left_out_similarity, likely_scales
from connfit.change.layers import layer_of, moments_of
from connfit.change.mechanisms import transformed
from connfit.change.plain_numbers import measures
from connfit.change.replicates import Splits
from experiments import controls


def splits_of(data, unit):
    rows = np.arange(len(data.stimuli))
    return Splits([layer_of(data, role, rows) for role in ("input", "output")], [unit] * 2, 0)


def test_leaving_two_out_equals_refitting():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(9, 5)), rng.normal(size=(9, 7))
    covariance = X @ X.T + 0.3 + 0.5 * np.eye(9)
    found = left_out_similarity(covariance, Y @ Y.T / 7)
    for pair in map(list, combinations(range(9), 2)):
        rest = np.setdiff1d(range(9), pair)
        cross = covariance[np.ix_(pair, rest)]
        weights = cross @ np.linalg.inv(covariance[np.ix_(rest, rest)])
        predicted = weights @ Y[rest]
        uncertainty = covariance[np.ix_(pair, pair)] - weights @ cross.T
        expected = predicted[0] @ predicted[1] / 7 + uncertainty[0, 1]
        assert found[pair[0], pair[1]] == pytest.approx(expected)


def test_the_circuits_scales_are_those_that_made_the_output():
    X = np.random.default_rng(0).normal(size=(2, 12, 30)) / np.sqrt(30)
    K = X @ X.mT
    found = likely_scales(K, 0.5 * K + 0.2 + 0.3 * np.eye(12), centred=False)
    assert found == pytest.approx((0.5, 0.2, 0.3), rel=1e-3)


def test_mechanisms_on_moments_equal_those_on_responses():
    X = np.random.default_rng(0).gamma(2, size=(8, 30))
    x = X - 0.4 * X.mean(axis=1, keepdims=True)
    x /= np.sqrt(np.mean(x**2, axis=1, keepdims=True)) ** 0.7
    x += 0.5 * np.sqrt(np.mean(x**2))
    left, sizes, _ = np.linalg.svd(x / np.sqrt(30), full_matrices=False)
    setting = {"inhibition": 0.4, "normalisation": 0.7, "offset": 0.5, "whitening": 0.3}
    assert transformed(moments_of(X), setting) == pytest.approx(left * sizes**1.4 @ left.T)


def test_a_half_uses_for_each_pair_the_channels_that_have_both():
    splits = splits_of(controls.animals_with_gaps(np.random.default_rng(0)), "groups")
    each = splits.layers[0]
    halves = splits.halves(0, slice(0, 12)).similarity
    for side, found in zip(splits.sides, halves, strict=False):
        own = np.ma.masked_invalid(each.layer.mean[:, side[each.blocks]])
        expected = (own[:, None] * own).mean(axis=2).filled(np.nan)
        np.testing.assert_allclose(found[0], expected, atol=1e-12)


def test_halves_of_trials_share_none_and_lose_none():
    data = controls.fresh_noise(10, (1, 1), 4, np.random.default_rng(0))
    data.inputs[1:3, 4] = np.nan
    splits = splits_of(data, "trials")
    means = splits.halves(0, slice(0, 20)).means
    assert np.allclose(means.mean(axis=1), splits.layers[0].layer.moments.means)
    assert not np.isclose(means[:, 0], means[:, 1]).any()


def test_few_animals_are_split_in_every_way_and_alike_in_both_layers():
    X, groups = np.random.default_rng(0).normal(size=(8, 12)), list("aabbccddeeff")
    data = Dataset(X, X[:, ::-1], input_groups=groups, output_groups=groups[::-1])
    splits = splits_of(data, "groups")
    assert len(splits) == 2**5 - 1
    assert np.allclose(*(splits.halves(i, slice(None)).similarity for i in (0, 1)))


def test_the_jackknife_of_a_mean_is_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    shifts = np.array([np.delete(values, i).mean() for i in range(7)]) - values.mean()
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert agreement.half_width(shifts, [np.arange(7)]) == pytest.approx((high - low) / 2)


def test_the_jackknife_of_two_samples_is_welchs_interval():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=4), 3 * rng.normal(size=9)
    shifts = np.concatenate([(x.mean() - x) / (len(x) - 1) for x in (a, b)])
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    found = agreement.half_width(shifts, [np.arange(4), np.arange(4, 13)])
    assert found == pytest.approx((high - low) / 2)


def test_the_agreement_is_the_correlation_without_noise():
    rng = np.random.default_rng(0)
    data = controls.two_gains(40, 0, rng)
    noisy = [x + rng.normal(0, 1.5, (8, *x.shape)) for x in (data.X, data.y)]
    pairs = np.triu_indices(40, 1)
    truth = np.corrcoef((data.X @ data.X.T)[pairs], (data.y @ data.y.T)[pairs])[0, 1]
    found = describe_change(*noisy, replicates="trials").metrics
    assert found["agreement_low"] < truth < found["agreement_high"]
    assert abs(found["agreement"] - truth) < abs(found["similarity_correlation"] - truth) / 2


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
