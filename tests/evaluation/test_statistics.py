import numpy as np
import pytest
from scipy import stats

from connfit import Dataset, DiagonalConnectivity, FreeConnectivity, PosteriorConnectivity, simulate
from connfit.config import SCHEMES, CvSettings
from connfit.evaluation.ceiling import noise_ceiling
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import permutation_p
from connfit.evaluation.scores import Bootstrap, Totals, across_animals, weighted
from connfit.evaluation.splits import LayerArrays, resampled_units
from tests.problems import THREE_FOLDS, planted, quick, random_pair

POSTERIOR = PosteriorConnectivity()
OFF = np.triu_indices(30, 1)


def test_a_resample_scores_the_pairs_of_its_copies_but_never_a_copy_with_itself():
    observed, predicted = (y @ y.T for y in random_pair())
    totals = Totals.empty(9, 9)
    totals.add("model", observed, predicted, np.triu(np.ones((9, 9), dtype=bool), 1))
    drawn = np.array([0, 0, 0, 2, 3, 3, 5, 7, 8])
    pairs = tuple(np.transpose([(a, b) for a in drawn for b in drawn if a != b]))
    expected = np.mean((observed - predicted)[pairs] ** 2) / observed[pairs].var()
    copies = np.bincount(drawn)[None].astype(float)
    assert weighted(totals.errors["model"], copies) / totals.spread(copies) == pytest.approx(
        expected
    )


def test_groups_are_resampled_whole():
    data = simulate(12, 24)
    units = resampled_units(LayerArrays.of(data), CvSettings("groups"))
    copies = Bootstrap(units, 100, 0).copies
    assert np.array_equal(copies[:, :6], copies[:, 6:12])
    assert len(np.unique(copies[:, :6], axis=0)) > 50
    few = data.replace(stimulus_groups=list("abc") * 8)
    result = quick(few, model=POSTERIOR, cv="groups")
    assert "at least 4 groups, and there are 3" in " ".join(result.notes)
    assert "r2_test_low" not in result.metrics


def test_an_interval_across_animals_is_student_s_widened():
    values = np.array([0.1, 0.4, 0.2, 0.35])
    found = across_animals(values)
    expected = stats.t.interval(0.95, 3, values.mean(), 1.25 * stats.sem(values))
    assert (found.low, found.high) == pytest.approx(expected)
    assert across_animals(values[:2]).low is None


@pytest.mark.parametrize("noise", [0.5, 2.0, 4.0])
def test_the_ceiling_is_what_the_noise_free_similarity_scores(noise):
    found, truth = [], []
    for seed in range(40):
        clean, noisy = (simulate(80, 30, 6, level, seed=seed) for level in (0, noise))
        observed = (noisy.y @ noisy.y.T)[OFF]
        truth.append(1 - np.mean((observed - (clean.y @ clean.y.T)[OFF]) ** 2) / observed.var())
        found.append(noise_ceiling(LayerArrays.of(noisy), CrossValidation()).value)
    # The test for noise that stimuli share errs once in a hundred.
    assert found.count(None) <= 2
    assert np.nanmean(np.array(found, dtype=float)) == pytest.approx(np.mean(truth), abs=0.04)


def test_the_ceiling_from_channels_is_what_the_whole_population_scores():
    rng = np.random.default_rng(0)
    population = rng.normal(size=(30, 12)) @ rng.normal(size=(12, 20_000)) + 2 * rng.normal(
        size=(30, 20_000)
    )
    found, truth = [], []
    for sample in np.split(population[:, :800], 20, axis=1):
        observed = (sample @ sample.T)[OFF] / 40
        truth.append(
            1
            - np.mean((observed - (population @ population.T)[OFF] / 20_000) ** 2) / observed.var()
        )
        panel = LayerArrays.of(Dataset(sample, sample))
        found.append(noise_ceiling(panel, CrossValidation(), "channels").value)
    assert (
        "random sample of similar cells" in noise_ceiling(panel, CrossValidation(), "channels").note
    )
    assert noise_ceiling(panel, CrossValidation()).value is None
    assert np.mean(found) == pytest.approx(np.mean(truth), abs=0.05)


@pytest.mark.parametrize("shape", [(6, 1, 1), (6, 1, 80)], ids=["one offset", "one per channel"])
def test_an_offset_in_each_trial_gives_no_ceiling(shape):
    data = simulate(80, 30, 6)
    offsets = np.random.default_rng(0).normal(0, 0.3, shape)
    panel = LayerArrays.of(data.replace(outputs=data.outputs + offsets))
    ceiling = noise_ceiling(panel, CrossValidation())
    assert ceiling.value is None
    assert "share a part of their noise" in ceiling.note


def test_a_score_above_the_ceiling_is_warned_of():
    X, y, _ = planted(n_stimuli=30, n_channels=6)
    result = quick(X, y, model=POSTERIOR, ceiling="channels")
    assert result.metrics["r2_test"] > 0.99 > 0.6 > result.metrics["r2_ceiling"]
    assert "exceeds the noise ceiling" in result.warnings[0]
    assert not quick(X, y, model=POSTERIOR).warnings


def test_the_permutation_test_tells_a_link_from_none():
    settings = {"permutations": 19, "cv": THREE_FOLDS, "lam_grid": [1e4, 1e2]}
    linked = simulate(20, 12)
    result = quick(linked, **settings)
    assert result.metrics["p_permutation"] == 1 / 20
    assert len(set(result.arrays["null_scores"])) == 19
    unlinked = linked.replace(outputs=linked.outputs[:, np.random.default_rng(0).permutation(12)])
    assert quick(unlinked, **settings).metrics["p_permutation"] > 0.1
    assert permutation_p(1.0, np.array([0.0, 1.0, 2.0])) == 3 / 4


def test_a_second_model_is_compared_on_the_same_folds():
    data, diagonal = Dataset(*planted(n_stimuli=30, n_channels=10)[:2]), DiagonalConnectivity()
    paired = quick(data, versus=diagonal, cv=THREE_FOLDS).metrics
    alone = quick(data, model=diagonal, cv=THREE_FOLDS).metrics
    assert paired["r2_versus"] == pytest.approx(alone["r2_test"], rel=1e-12)
    assert 0 < paired["delta_versus_low"] < paired["delta_versus"] < paired["delta_versus_high"]
    for model in (FreeConnectivity(), POSTERIOR):
        itself = quick(data, model=model, versus=model, cv=THREE_FOLDS).metrics
        deltas = [x for name, x in itself.items() if name.startswith("delta") and "versus" in name]
        assert deltas == pytest.approx([0] * (6 if model is not POSTERIOR else 12), abs=1e-12)


def test_a_planted_mode_is_stable_and_a_spurious_one_is_not():
    X, y, _ = planted(n_stimuli=60, n_channels=20, weights=(1.5,))
    y = y + 0.5 * np.random.default_rng(0).normal(size=y.shape)
    result = quick(X, y, stability=20, preprocess="none", n_components=3)
    assert result.metrics["stability_low_1"] > 0.9 > 0.8 > result.metrics["stability_3"]
    gains = result.tables["gains"]
    assert all(gains["gain_low"] < gains["gain"]) and all(gains["gain"] < gains["gain_high"])


def test_a_small_panel_gets_stated_limits():
    result = quick(*random_pair(0, 5, 4, 3), stability=5)
    assert not {"r2_test_low", "stability_1", "r2_ceiling"} & set(result.metrics)
    notes = " ".join(result.notes)
    assert all(
        limit in notes for limit in ("No intervals", "No mode stability", "No noise ceiling")
    )


@pytest.mark.parametrize("trials", ["average", "joint"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_copes_with_gaps_and_unequal_trials(scheme, trials):
    data = simulate(40, 12, n_trials=5, noise=0.3)
    gaps = np.random.default_rng(0).random(data.outputs.shape) < 0.15
    gaps[0] = False
    data = data.replace(inputs=data.inputs[:3], outputs=np.where(gaps, np.nan, data.outputs))
    result = quick(data, cv={"name": scheme, **THREE_FOLDS}, trials=trials, versus=POSTERIOR)
    m, new_stimuli = result.metrics, scheme in ("stimuli", "groups")
    assert m["dual_gap"] <= 1e-9
    assert m["r2_test_low"] < m["r2_test"] < m["r2_test_high"] < 1
    assert {"delta_ridge_low", "delta_strength_high", "delta_versus_low"} <= set(m)
    assert ("r2_test_unseen" in m) == ("delta_ridge_unseen_low" in m) == new_stimuli
    assert ("from memory" in " ".join(result.notes)) != new_stimuli


def test_held_out_channels_are_scaled_for_their_number():
    X, y, _ = planted(n_stimuli=12)
    copies = Dataset(X, np.tile(y, 4), output_groups=np.repeat(list("abcd"), 40))
    assert quick(copies, cv="channel_groups").metrics["r2_test"] > 0.998


def test_folds_of_channels_depend_on_their_names_and_not_their_order():
    data = simulate(20, 12).replace(output_channels=[f"cell{i}" for i in range(20)])
    order = np.random.default_rng(0).permutation(20)
    names = np.array(data.output.channels)[order]
    moved = data.replace(outputs=data.outputs[:, :, order], output_channels=names)
    first, second = (quick(x, model=POSTERIOR, cv="channels").metrics for x in (data, moved))
    for name in ("r2_test", "r2_blind", "r2_ceiling"):
        assert first[name] == pytest.approx(second[name], abs=1e-6)


def test_repeats_give_the_range_over_their_deals():
    data = simulate(20, 12)
    once = quick(data, model=POSTERIOR).metrics
    result = quick(data, model=POSTERIOR, cv={"n_repeats": 3})
    deals, m = result.arrays["deal_scores"], result.metrics
    assert deals[0] == pytest.approx(once["r2_test"])
    assert m["r2_test_min"] == min(deals) < m["r2_test"] < max(deals) == m["r2_test_max"]
    assert "r2_test_min" not in once


def test_a_stimulus_that_carries_the_score_is_named():
    rng = np.random.default_rng(0)
    X, y = 1 + rng.normal(size=(2, 20, 30))
    X[7], y[7] = 12 + X[7], 12 + y[7]
    result = quick(X, y, lam_grid=1e30, preprocess="rms")
    assert list(result.arrays["influential_stimuli"]) == ["8"]
    others = np.triu(np.outer(*[np.arange(20) != 7] * 2), 1)
    totals = Totals.from_arrays(result.arrays, "pairs")
    count, observed = totals.count[others], result.arrays["observed"][others]
    spread = totals.squares[others].sum() - (count @ observed) ** 2 / count.sum()
    without = 1 - totals.errors["model"][others].sum() / spread
    assert result.metrics["r2_test_without"] == pytest.approx(without)
    assert result.metrics["r2_test"] > 0.8 > without
    assert f"{without:.3f}" in str(result)
    even = quick(*planted(n_stimuli=30, n_channels=8)[:2], model=POSTERIOR)
    assert "influential_stimuli" not in even.arrays
