"""The tested modes, against planted ones."""

from functools import partial

import numpy as np
import pytest

from connfit import Dataset, describe_change, load_chae2019, load_pashkovski2020, simulate
from experiments import controls
from experiments.modes_calibration import recovered

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def default():
    return describe_change(simulate())


def recorded(X, y, noise=0.1):
    rng, names = np.random.default_rng(0), [f"channel {i}" for i in range(X.shape[1])]
    layers = [x + rng.normal(0, noise, (6, *x.shape)) for x in (X, y)]
    return Dataset(*layers, input_channels=names, output_channels=names)


def test_the_default_simulation_has_its_two_modes(default):
    table = default.tables["tested_modes"]
    assert default.metrics["n_modes_shown"] == 2 and default.metrics["p_beyond_modes"] > 0.05
    assert list(table["effect"]) == ["amplified", "suppressed"] and not table["plane"].any()
    assert (table["gain_low"] < [1.8, 0.5]).all() and (table["gain_high"] > [1.8, 0.5]).all()
    assert table["share"].sum() == pytest.approx(1, abs=0.05)
    assert (table["share_low"] < table["share"]).all() and table["share"].is_monotonic_decreasing
    for name in ("gain", "gain_low", "share_high"):
        kind, _, end = name.partition("_")
        assert default.metrics[f"mode_{kind}_2_{end}".rstrip("_")] == table[name][1]


def test_the_loadings_are_the_planted_ones_and_the_sentence_names_their_ends(default):
    truth = simulate(noise=0)
    table = default.tables["tested_modes_over_stimuli"]
    for number, planted in enumerate(truth.planted.modes @ truth.X.T, 1):
        loadings = table[table["mode"] == number].set_index("stimulus")["loading"]
        assert abs(loadings[list(truth.stimuli)] @ planted) > 0.9 * np.linalg.norm(planted)
        assert list(loadings) == list(default.arrays["tested_loadings"][number - 1])
        assert f"It separates {loadings.idxmax()}, " in default.texts["modes"]
        assert f" from {loadings.idxmin()}, " in default.texts["modes"]


def test_the_seed_changes_no_mode(default):
    other = describe_change(simulate(), seed=7)
    assert other.tables["tested_modes"].equals(default.tables["tested_modes"])


@pytest.mark.parametrize("gains", [(), (2,), (0.2,), (0.4, 2)])
def test_modes_planted_on_real_glomeruli_are_counted_and_covered(gains, recordings):
    draw = partial(controls.modes_on_halves, load_chae2019().X, gains)
    draws = [recovered(draw(np.random.default_rng(seed))) for seed in range(6)]
    assert sum(events["count right"] for events in draws) >= 5
    covered = [x for events in draws for name, x in events.items() if name.startswith("covers")]
    assert not gains or np.mean(covered) >= 0.85


def test_a_response_that_all_stimuli_share_gets_no_gain_that_the_data_cannot_give(recordings):
    """The tests ignore a constant, so an even mode's size trades off against its unevenness."""
    change = describe_change(load_pashkovski2020(3))
    first, second = change.tables["tested_modes"][:2].to_dict("records")
    assert first["effect"] == "undetermined" and "mode_gain_1" not in change.metrics
    assert first["share"] > 0.5 and second["gain_low"] > 1
    assert "all stimuli share about equally. It differs too little" in change.texts["modes"]
    assert "3,160 channels" in change.texts["replicates"]


@pytest.mark.parametrize("gain", [0.5, 2])
def test_the_mean_response_has_a_gain_only_where_it_differs_between_stimuli(gain, recordings):
    def withheld(layer, seed):
        planted = controls.modes_on_halves(layer, (gain,), np.random.default_rng(seed), first=0)
        return recovered(planted).get(f"withholds the gain {gain:g}")

    glomeruli, boutons = load_chae2019().X, load_pashkovski2020().X
    assert {withheld(glomeruli, seed) for seed in range(3)} - {None} == {False}
    assert {withheld(boutons, seed) for seed in range(8)} - {None} == {True}


def test_precise_data_give_the_gain_of_a_response_that_all_stimuli_share():
    rng = np.random.default_rng(0)
    left, sizes, right = np.linalg.svd(rng.normal(2, 1, (24, 40)), full_matrices=False)
    X = left * sizes @ right
    sizes[0] *= 0.5
    change = describe_change(recorded(X, left * sizes @ right, noise=0.01))
    assert change.metrics["mode_gain_1"] == pytest.approx(0.5, abs=0.05)
    assert "all stimuli share about equally" in change.texts["modes"]


def test_no_change_has_no_modes():
    change = describe_change(simulate(40, 24, weights=(), diagonal_spread=0))
    assert change.metrics["n_modes_shown"] == 0 and "tested_modes" not in change.tables
    assert change.texts["modes_extent"] == "none" and "no change" in change.texts["modes"]


def test_a_broad_change_has_shares_and_no_gains():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 12)) @ rng.normal(size=(12, 20)) / 3
    change = describe_change(recorded(X, X * rng.lognormal(0, 0.5, 20)))
    table = change.tables["tested_modes"]
    assert change.texts["modes_extent"] == "broad" and change.metrics["p_beyond_modes"] <= 0.05
    assert len(table) == 6 and table["gain"].isna().all() and "mode_gain_1" not in change.metrics
    assert f"two leading modes carry {table['share'][:2].sum():.0%}" in change.texts["modes"]


def test_modes_with_equal_gains_are_identified_only_as_a_plane():
    def change_by(gains, seed):
        X = simulate(30, 40, 1, noise=0, seed=seed).X
        return describe_change(recorded(X, controls.rescaled_directions(X, gains)[0]))

    equal = [change_by((2, 2), seed) for seed in range(5)]
    planes = [x for x in equal if list(x.tables["tested_modes"]["plane"]) == ["1, 2", "1, 2"]]
    assert len(planes) >= 3 and "identified only together" in planes[0].texts["modes"]
    apart = change_by((2, 3), 0).tables["tested_modes"]
    assert list(apart["plane"]) == ["", ""]
    assert list(apart["gain"]) == pytest.approx([3, 2], rel=0.05)


@pytest.mark.parametrize("n_channels", [30, 148])
def test_precise_data_give_precise_gains(n_channels):
    """A fixed ridge would pull them toward 1, by far more than their error."""
    table = describe_change(simulate(n_channels, noise=0.02, diagonal_spread=0)).tables[
        "tested_modes"
    ]
    assert list(table["gain"]) == pytest.approx([1.8, 0.5], abs=0.01)


def test_a_change_that_each_animal_has_to_itself_gives_modes_within_them_only():
    data = simulate(30, 24, 6, noise=0.2, weights=(), diagonal_spread=0, n_animals=3)
    first = data.outputs[..., :30]
    direction = np.linalg.svd(first.mean(axis=0))[2][1]
    first += 2 * (first @ direction)[..., None] * direction
    change = describe_change(data.replace())
    assert change.outcome == "unchanged" and change.texts["modes_scope"] == "within"
    assert change.metrics["n_modes_shown"] >= 1
    assert change.texts["modes"].startswith("A change is shown only within these animals")
