"""``connfit.compare``: paired differences, steps in rank, and the conclusion."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connfit import (
    ConnfitWarning,
    Dataset,
    DiagonalConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    analyse,
    compare,
    load_run,
    simulate,
)
from connfit.findings import Findings

STORED = Path(__file__).parents[1] / "stored" / "format1"
SWEEP = STORED.with_name("format2") / "sweep"
DATA = simulate(6, 12)
ENDS = ("", "_low", "_high")


def quick(data=DATA, **options):
    settings = {"lam_grid": "fixed", "bootstrap": 200, "shuffles": 0, "boxed": False}
    return analyse(data, **settings | options)


@pytest.fixture(scope="module")
def free():
    return quick()


@pytest.fixture(scope="module")
def diagonal():
    return quick(model=DiagonalConnectivity())


@pytest.mark.parametrize("cv", ["stimuli", "groups"])
def test_a_paired_difference_is_that_of_the_same_two_models_in_one_run(cv, tmp_path):
    both = quick(model=PosteriorConnectivity(), versus=MatchedConnectivity(), cv=cv, seed=3)
    quick(model=MatchedConnectivity(), cv=cv, seed=3).save(tmp_path, figures=False)
    row = compare(tmp_path, quick(model=PosteriorConnectivity(), cv=cv, seed=3)).iloc[1]
    assert (row["paired_with"], row["note"]) == ("simulated matched", "")
    for column, metric in (
        ("delta_r2_test", "delta_versus"),
        ("delta_r2_test_anchored", "delta_versus_anchored"),
        ("delta_r2_responses", "delta_responses_versus"),
    ):
        expected = [both.metrics[metric + end] for end in ENDS]
        assert [row[column + end] for end in ENDS] == pytest.approx(expected, rel=1e-9)


def test_the_table_has_the_settings_that_differ_and_no_others(free, diagonal):
    table = compare([free, diagonal], quick(model=PosteriorConnectivity()))
    assert list(table.columns[:5]) == ["name", "data", "simulated", "model", "r2_test"]
    assert list(table["model"]) == ["free", "diagonal", "posterior"]
    assert table["delta_r2_test"][1:].tolist() == pytest.approx(
        (table["r2_test"] - free.metrics["r2_test"])[1:].tolist()
    )
    assert np.isnan([table["delta_r2_test"][0], table["lam_relative"][2]]).all()
    assert "delta_r2_responses" not in table
    assert table["outcome"][0] == free.evidence.outcome


def test_runs_are_paired_only_with_the_first_that_scored_the_same_values(free, diagonal):
    doubled = diagonal.findings | Findings(arrays={"observed": 2 * diagonal.arrays["observed"]})
    table = compare(
        free,
        quick(seed=1),
        quick(preprocess="center_channel"),
        quick(simulate(6, 12, seed=1)),
        replace(diagonal, findings=doubled),
        quick(seed=1, model=DiagonalConnectivity()),
    )
    assert table["name"].is_unique
    assert list(table["paired_with"]) == [""] * 5 + [table["name"][1]]
    assert table["delta_r2_test"].notna().tolist() == [False] * 5 + [True]
    reasons = ["", "same folds", "same preprocessing", "compare_conditions", "other values", ""]
    assert all(
        x in note and bool(x) == bool(note) for x, note in zip(reasons, table["note"], strict=True)
    )
    assert table["data.digest"].nunique() == 2


def test_results_folders_and_folders_of_runs_give_the_same_table(free, diagonal, tmp_path):
    for name, result in (("2", free), ("10", diagonal)):
        result.save(tmp_path / name, figures=False)
        shutil.rmtree(tmp_path / name / "model")
    expected = compare(free, diagonal)
    pd.testing.assert_frame_equal(compare(str(tmp_path)), expected)
    pd.testing.assert_frame_equal(compare([tmp_path / "2"], tmp_path), expected)


def ranked(data, ranks, **options):
    models = [LowRankConnectivity(n_components=rank) for rank in ranks]
    return [quick(data, model=model, preprocess="rms", **options) for model in models]


def test_each_rank_is_tested_against_the_next_lower_one_with_its_seed():
    rng = np.random.default_rng(0)
    X, modes = rng.normal(size=(40, 12)), np.linalg.qr(rng.normal(size=(12, 2)))[0]
    data = Dataset(X, X + 1.5 * X @ modes @ modes.T + 0.3 * rng.normal(size=X.shape))
    table = compare(ranked(data, [3, 1, 2]), ranked(data, [1, 3], seed=1))
    assert table["rank_below"].tolist() == pytest.approx([2, np.nan, 1, np.nan, 1], nan_ok=True)
    both = quick(
        data,
        model=LowRankConnectivity(n_components=2),
        versus=LowRankConnectivity(n_components=1),
        preprocess="rms",
    )
    expected = [both.metrics["delta_versus" + end] for end in ENDS]
    assert [table["delta_rank" + end][2] for end in ENDS] == pytest.approx(expected, rel=1e-6)
    # Two modes were planted.
    assert "fit of rank 2 is shown to predict better than rank 1" in table.attrs["conclusion"]
    assert "fit of rank 3 is not shown to predict better than rank 2" in table.attrs["conclusion"]


def test_the_free_model_is_tested_by_its_circuit_cut_to_each_rank():
    results = [quick(n_components=rank) for rank in (1, 2, 4)]
    table = compare(results)
    cut = [results[0].metrics[f"r2_modes_{rank}"] for rank in (1, 2, 4)]
    assert table["delta_rank"][1:].tolist() == pytest.approx(np.diff(cut))
    assert table["delta_r2_test"][1:].tolist() == [0, 0]
    assert table["r2_rank"][1:].tolist() == pytest.approx(cut[1:])
    assert "The full circuit cut to rank 4 is" in table.attrs["conclusion"]
    scores = f"{cut[2]:.3f} at that rank, and {table['r2_test'][2]:.3f} with all its modes."
    assert scores in table.attrs["conclusion"]


def test_the_adjusted_input_is_paired_with_the_input_as_recorded(free):
    table = compare(quick(preprocess="rms"), free)
    assert table["delta_r2_test"][1] == pytest.approx(np.diff(table["r2_test"])[0])
    assert table["delta_r2_test_low"][1] < table["delta_r2_test_high"][1]


def test_a_model_to_which_the_rank_means_nothing_has_no_steps():
    table = compare(quick(model=DiagonalConnectivity(), n_components=rank) for rank in (1, 2))
    assert "delta_rank" not in table
    assert "every setting has the same held-out R²" in table.attrs["conclusion"]


def test_the_conclusion_claims_a_lead_only_where_its_interval_does():
    data = simulate(8, 40, noise=0.05)
    table = compare(quick(data, model=DiagonalConnectivity()), quick(data))
    assert table["delta_r2_test_low"][1] > 0
    assert f"model=free has the highest held-out R², {table['r2_test'][1]:.3f}" in (
        words := table.attrs["conclusion"]
    )
    assert "It is shown to predict better than model=diagonal." in words
    assert f'"{table["outcome"][0]}"' in words

    X, y = np.random.default_rng(0).gamma(2, size=(2, 20, 8))
    noise = [quick(Dataset(X, y), model=model) for model in (None, DiagonalConnectivity())]
    assert "is shown" not in compare(noise).attrs["conclusion"]


def test_the_conclusion_counts_the_modes_and_says_for_whom_the_verdict_holds():
    planted = quick(simulate(), model=PosteriorConnectivity())
    assert "The change needs 2 modes." in compare(planted).attrs["conclusion"]
    animals = quick(simulate(20, 24, n_animals=3, animal_spread=1), model=PosteriorConnectivity())
    table = compare(animals)
    assert table["outcome_within"][0] == animals.texts["outcome_within"] != table["outcome"][0]
    assert (
        f'For these recordings, it is "{table["outcome_within"][0]}": the'
        in table.attrs["conclusion"]
    )


def test_scores_on_different_data_are_not_ranked_against_each_other(free):
    other = quick(simulate(6, 12, seed=1).replace(name="other"))
    first, second = compare(free, other).attrs["conclusion"].splitlines()
    assert f"{free.metrics['r2_test']:.3f}" in first and second.startswith("On other")
    assert "highest" not in first + second


def test_too_few_stimuli_give_a_difference_without_an_interval():
    few = simulate(6, 6)
    row = compare(quick(few), quick(few, model=DiagonalConnectivity())).iloc[1]
    assert np.isfinite(row["delta_r2_test"]) and np.isnan(row["delta_r2_test_low"])
    assert "at least 8 stimuli" in row["note"]


def test_a_folder_of_format_1_gives_a_difference_without_an_interval(free):
    table = compare(STORED / "free", STORED / "diagonal", free)
    assert table["delta_r2_test"][1] == pytest.approx(table["r2_test"][1] - table["r2_test"][0])
    assert np.isnan(table["delta_r2_test_low"][1])
    assert "format 1" in table["note"][1]


def test_a_job_that_reused_work_stands_for_that_work(tmp_path):
    shutil.copytree(STORED / "free", tmp_path / "first" / "0")
    job = json.loads((STORED / "free" / "job.json").read_bytes())
    for name, change in (("0", {}), ("1", {"fingerprint": "work that was overwritten"})):
        (tmp_path / "second" / name).mkdir(parents=True)
        reused = job | {"state": "reused", "source": "../../first/0"} | change
        (tmp_path / "second" / name / "job.json").write_text(json.dumps(reused))
    with pytest.warns(ConnfitWarning, match="second.1 is left out. Its job has no result"):
        assert list(compare(tmp_path / "second")["name"]) == [job["name"]]


def test_a_stored_sweep_gives_its_one_result_with_its_verdict_marked_as_earlier():
    with pytest.warns(ConnfitWarning, match="sweep.[13] is left out"):
        (row,) = compare(SWEEP).to_dict("records")
    assert row["r2_test"] == json.loads((SWEEP / "0" / "metrics.json").read_bytes())["r2_test"]
    given = json.loads((SWEEP / "0" / "result.json").read_bytes())["evidence"]["outcome"]
    assert row["outcome"] == f"earlier method: {given}"
    assert compare(load_run(SWEEP / "0"))["outcome"][0] == row["outcome"]


def test_a_verdict_of_format_3_is_marked_as_earlier_even_when_saved_again(free, tmp_path):
    stored = STORED.with_name("format3") / "matrices"
    load_run(stored).save(tmp_path, figures=False)
    outcomes = compare(stored, load_run(stored), tmp_path, free)["outcome"]
    assert outcomes.str.startswith("earlier method: ").tolist() == [True, True, True, False]


DAMAGE = {
    "empty": lambda text: "",
    "cut short": lambda text: text[: len(text) // 8],
    "another kind": lambda text: "[1, 2]",
    "no content": lambda text: '{"format_version": 2}',
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["job.json", "result.json", "metrics.json", "config.yaml"])
def test_a_damaged_small_file_is_named_and_the_other_runs_are_compared(name, damage, tmp_path):
    for copy in ("bad", "good"):
        shutil.copytree(SWEEP / "0", tmp_path / copy)
    path = tmp_path / "bad" / name
    path.write_text(DAMAGE[damage](path.read_text("utf-8")), "utf-8")
    with pytest.warns(ConnfitWarning, match="bad is left out"):
        assert len(compare(tmp_path)) == 1


def test_a_run_whose_arrays_are_damaged_keeps_its_row_and_is_not_paired_with(tmp_path):
    for copy in "012":
        shutil.copytree(SWEEP / "0", tmp_path / copy)
    (tmp_path / "0" / "details.npz").write_bytes(b"")
    with pytest.warns(ConnfitWarning, match="0 is damaged"):
        table = compare(tmp_path)
    assert "damaged" in table["note"][0]
    assert list(table["paired_with"]) == ["", "", table["name"][1]]


def test_what_is_not_a_run_is_refused(free, tmp_path):
    for given, message in (
        ((), "nothing to compare"),
        ((free, tmp_path / "typo"), "no folder"),
        ((free, tmp_path), "no finished runs"),
        ((free, free.metrics), "Cannot compare a dict"),
    ):
        with pytest.raises(InputError, match=message):
            compare(*given)
