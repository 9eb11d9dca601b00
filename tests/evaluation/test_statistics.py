from dataclasses import replace

import numpy as np
import pytest

from connfit import Dataset, simulate
from connfit.evaluation.ceiling import noise_ceiling
from connfit.evaluation.nested import Protocol
from connfit.evaluation.permutation import p_value
from connfit.evaluation.schemes import SCHEMES, Panel
from connfit.evaluation.scores import PairTotals, blind_prediction
from tests.problems import planted, random_pair
from tests.running import SMALL, quick_run

OFF = np.triu_indices(30, 1)


def test_a_resample_scores_the_pairs_of_its_copies_but_never_a_copy_with_itself():
    observed, predicted = (y @ y.T for y in random_pair())
    totals = PairTotals(9)
    totals.add(observed, {"model": predicted}, np.triu(np.ones((9, 9), dtype=bool), 1))
    drawn = np.array([0, 0, 0, 2, 3, 3, 5, 7, 8])
    pairs = tuple(np.transpose([(a, b) for a in drawn for b in drawn if a != b]))
    expected = np.mean((observed - predicted)[pairs] ** 2) / observed[pairs].var()
    assert totals.unexplained("model", np.bincount(drawn)[None].astype(float))[0] == pytest.approx(
        expected
    )


def test_the_blind_baseline_uses_training_similarities_alone():
    C = np.array([[9, 1, 2, 7, 7], [1, 9, 3, 7, 7], [2, 3, 9, 7, 7], [7] * 5, [7] * 5], dtype=float)
    assert blind_prediction(C, np.arange(5) < 3)[3].tolist() == [1.5, 2, 2.5, 2, 2]


@pytest.mark.parametrize("noise", [0.5, 2.0, 4.0])
def test_the_ceiling_is_what_the_noise_free_similarity_scores(noise):
    found, truth = [], []
    for seed in range(40):
        clean, noisy = (simulate(80, 30, 6, level, seed=seed) for level in (0, noise))
        observed = (noisy.y @ noisy.y.T)[OFF]
        truth.append(1 - np.mean((observed - (clean.y @ clean.y.T)[OFF]) ** 2) / observed.var())
        found.append(noise_ceiling(Panel.of(noisy), Protocol())[0])
    assert np.mean(found) == pytest.approx(np.mean(truth), abs=0.04)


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
        ceiling, source = noise_ceiling(Panel.of(Dataset(sample, sample)), Protocol())
        found.append(ceiling)
    assert source == "channels"
    assert np.mean(found) == pytest.approx(np.mean(truth), abs=0.05)


def test_the_permutation_test_tells_a_link_from_none(tmp_path):
    overrides = ["uncertainty.permutations=19", "cv.n_splits=3", "cv.n_inner=2"]
    linked = simulate(20, 12)
    result = quick_run(tmp_path, *overrides, dataset=linked)
    assert result.metrics["p_permutation"] == 1 / 20
    assert len(set(result.null_scores)) == 19
    unlinked = replace(linked, outputs=linked.outputs[:, np.random.default_rng(0).permutation(12)])
    assert quick_run(tmp_path, *overrides, dataset=unlinked).metrics["p_permutation"] > 0.1
    assert p_value(1.0, np.array([0.0, 1.0, 2.0])) == 3 / 4


def test_a_second_model_is_compared_on_the_same_folds(tmp_path):
    data = Dataset(*planted(n_stimuli=30, n_channels=10)[:2])
    paired = quick_run(tmp_path, "versus=diagonal", dataset=data).metrics
    assert (
        paired["r2_versus"]
        == quick_run(tmp_path, "model=diagonal", dataset=data).metrics["r2_test"]
    )
    assert 0 < paired["delta_versus_low"] < paired["delta_versus"] < paired["delta_versus_high"]
    itself = quick_run(tmp_path, "versus=free", dataset=data).metrics
    assert [itself[f"delta_versus{end}"] for end in ("", "_low", "_high")] == pytest.approx(
        [0, 0, 0], abs=1e-12
    )


def test_a_planted_mode_is_stable_and_a_spurious_one_is_not(tmp_path):
    X, y, _ = planted(n_stimuli=60, n_channels=20, weights=(1.5,))
    y = y + 0.5 * np.random.default_rng(0).normal(size=y.shape)
    overrides = ["uncertainty.stability=20", "preprocess=none", "n_components=3"]
    metrics = quick_run(tmp_path, *overrides, dataset=Dataset(X, y)).metrics
    assert metrics["stability_low_1"] > 0.9 > 0.8 > metrics["stability_3"]


def test_a_small_panel_gets_stated_limits(tmp_path):
    result = quick_run(
        tmp_path, "uncertainty.stability=5", dataset=Dataset(*random_pair(0, 5, 4, 3))
    )
    assert not {"r2_test_low", "stability_1", "r2_ceiling"} & set(result.metrics)
    notes = " ".join(result.notes)
    assert all(
        limit in notes for limit in ("No intervals", "No mode stability", "No noise ceiling")
    )


@pytest.mark.parametrize("trials", ["average", "joint"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_copes_with_gaps_and_unequal_trials(scheme, trials, tmp_path):
    data = simulate(40, 12, n_trials=5, noise=0.3)
    gaps = np.random.default_rng(0).random(data.outputs.shape) < 0.15
    gaps[0] = False
    data = replace(data, inputs=data.inputs[:3], outputs=np.where(gaps, np.nan, data.outputs))
    m = quick_run(
        tmp_path, f"cv={scheme}", f"trials={trials}", "cv.n_splits=3", "cv.n_inner=2", dataset=data
    ).metrics
    assert m["dual_gap"] <= 1e-9
    assert m["r2_test_low"] < m["r2_test"] < m["r2_test_high"] < 1
    assert ("r2_test_unseen" in m) == (scheme in ("stimuli", "groups"))


def test_held_out_channels_are_scaled_for_their_number(tmp_path):
    X, y, _ = planted(n_stimuli=12)
    copies = Dataset(X, np.tile(y, 4), output_groups=np.repeat(list("abcd"), 40))
    assert (
        quick_run(tmp_path, *SMALL, "cv=channel_groups", dataset=copies).metrics["r2_test"] > 0.998
    )
