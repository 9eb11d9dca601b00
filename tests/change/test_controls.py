"""A small, seeded version of experiments/verdict_calibration.py."""

from functools import partial

import numpy as np
import pytest

from connfit import Dataset, describe_change, load_chae2019, load_pashkovski2020
from connfit.change.mechanisms import MECHANISMS
from experiments import controls
from experiments.verdict_calibration import TWO_MODES, covers, differ, outcomes


def counts(draw, n, judge=outcomes):
    draws = [judge(draw(np.random.default_rng(seed))) for seed in range(n)]
    return {event: sum(events[event] for events in draws) for event in draws[0]}


@pytest.mark.parametrize(
    "draw",
    [
        partial(controls.fresh_noise, 16, (0.3, 0.3), 4),
        partial(controls.fresh_noise, 16, (0.3, 0.3), 2),
        partial(controls.fresh_noise, 16, (1, 0.2), 4),
        partial(controls.regrouped_halves, (3, 12)),
        controls.animals_with_gaps,
        controls.distance_matrices,
        controls.missing_trials,
        controls.simultaneous_fields,
        partial(controls.simultaneous, 0.3, 0, 6, ()),
        partial(controls.animals, 3, ()),
        partial(controls.partly_paired_animals, 3, ()),
        partial(controls.same_cells, 0.9, ()),
        partial(controls.correlation_matrices, (), False),
        partial(controls.correlation_matrices, (), True),
        partial(controls.large_baseline, 5),
        partial(controls.large_baseline, 1e4),
    ],
)
def test_no_change_is_found_where_there_is_none(draw):
    rates = counts(draw, 20)
    assert rates["untested"] <= 2 and rates["pattern"] >= 18
    # At a true rate of 5%, more than 4 in 20 happens once in 400 times.
    assert rates["change"] <= 4 and rates["circuit"] == 0


def test_halves_of_a_recorded_layer_do_not_differ(recordings):
    rates = counts(partial(controls.channel_halves, load_pashkovski2020().outputs), 20)
    assert rates["untested"] == 0 and rates["change"] <= 3 and rates["circuit"] <= 1


@pytest.mark.parametrize(
    "draw",
    [
        *(partial(controls.no_pattern, link, 0.8) for link in ("noise", "gain", "unrelated")),
        controls.repeated_rows,
    ],
)
def test_no_pattern_is_found_where_there_is_none(draw):
    rates = counts(draw, 20)
    assert rates["pattern"] <= 3 and rates["circuit"] == 0


@pytest.mark.parametrize("signal", [0, 0.5])
def test_real_noise_that_two_areas_share_is_no_change(samples, signal):
    rates = counts(partial(controls.trial_noise, samples / "semedo2019_residuals.npz", signal), 20)
    assert rates["differ"] <= 2 and (rates["pattern"] >= 15 if signal else rates["pattern"] <= 3)


@pytest.mark.parametrize(
    "draw",
    [
        partial(controls.animals, 3, TWO_MODES),
        partial(controls.animals_with_shuffled_output, TWO_MODES),
        partial(controls.partly_paired_animals, 3, TWO_MODES),
        partial(controls.same_cells, 1, TWO_MODES),
        partial(controls.correlation_matrices, (3, 0.3), False),
    ],
)
def test_two_planted_modes_are_a_change(draw):
    assert counts(draw, 5)["change"] >= 4


def population(rng):
    """300 channels that mix five sources, with a stimulus's strength varying."""
    drive = rng.normal(size=(30, 5)) @ rng.normal(size=(5, 300)) / 2 + rng.normal(0, 0.3, (30, 300))
    return np.logaddexp(0, 2 * drive) * rng.lognormal(0, 0.3, (30, 1))


@pytest.mark.parametrize("name", MECHANISMS)
def test_a_mechanism_planted_on_real_glomeruli_is_ranked_first(name, recordings):
    data = controls.planted(name, load_chae2019().X, np.random.default_rng(0))
    change = describe_change(data)
    assert change.tables["mechanisms"]["mechanism"][0] == name
    assert change.outcome in ("unchanged", "generic")


@pytest.mark.parametrize(
    ("name", "value", "change"),
    [
        ("saturation", 0.55, lambda x: x**0.55),
        ("inhibition", 0.63, lambda x: x - 0.63 * x.mean(axis=1, keepdims=True)),
        ("normalisation", 0.63, lambda x: x / np.linalg.norm(x, axis=1, keepdims=True) ** 0.63),
        ("offset", 0.77, lambda x: x + 0.77 * np.sqrt(np.mean(x**2))),
    ],
)
def test_an_exact_mechanism_is_recovered_and_leaves_nothing(name, value, change):
    X = population(np.random.default_rng(1))
    result = describe_change(X, change(X))
    assert result.metrics[f"mechanism_{name}"] == pytest.approx(value, abs=0.01)
    assert result.outcome == "generic"


def test_rescaled_directions_are_a_circuit():
    rng = np.random.default_rng(0)
    data = controls.planted("directions 2 and 3", population(rng), rng)
    assert describe_change(data).outcome == "circuit"


def test_a_change_that_each_stimulus_has_to_itself_is_no_circuit():
    rng = np.random.default_rng(0)
    X = controls.fresh_noise(30, (0, 0), 1, rng).X
    y = X * rng.lognormal(0, 0.4, (30, 1))
    layers = [x + rng.normal(0, 0.3, (4, *x.shape)) for x in (X, y)]
    assert describe_change(*layers, replicates="trials").outcome == "changed"


def test_shared_strength_is_told_from_no_relation():
    rng = np.random.default_rng(0)
    strengths = rng.lognormal(0, 0.5, (2, 24, 1))
    X, y = rng.gamma(4, size=(2, 24, 80))
    assert describe_change(strengths[0] * X, strengths[0] * y).outcome == "strength"
    assert describe_change(strengths[0] * X, strengths[1] * y).outcome == "nothing"


def test_the_interval_covers_with_five_animals():
    assert counts(partial(controls.few_animals, 5), 20, covers)["covers"] >= 17


def test_conditions_differ_only_where_their_circuits_do():
    same = counts(controls.two_cohorts, 15, differ)
    assert same["no agreement"] == 0 and same["differ"] <= 2 and same["interval holds 1"] >= 13
    assert counts(partial(controls.two_sessions, False), 4, differ)["differ"] >= 3


def test_the_public_sets_agree_with_an_independent_implementation(recordings):
    bulb, cortex = describe_change(load_chae2019()), describe_change(load_pashkovski2020(3))
    assert bulb.texts["outcome_within"] == cortex.outcome == "circuit"
    agreements = bulb.metrics["agreement_within"], cortex.metrics["agreement"]
    assert agreements == pytest.approx((0.26, 0.12), abs=0.02)
    assert "5 animals and the output's 7 fields of view" in bulb.texts["replicates"]
    assert set(bulb.tables["error_sources"]["source"]) == {"animals", "fields of view", "cells"}
    assert bulb.texts["modes_extent"] == "broad"


def test_a_smooth_stimulus_axis_with_missing_trials_is_tested(samples):
    areas = np.load(samples / "manning2024_v1_v2.npz")
    change = describe_change(Dataset(areas["v1"], areas["v2"]))
    assert change.outcome != "untested" and len(change.arrays["similarity_stimuli"]) == 19
