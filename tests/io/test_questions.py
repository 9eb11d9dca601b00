"""What a note alone would leave to chance is either asked about, or read in the one right way."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from connfit import ConnfitWarning, InputError, load_files, read_layer
from tests.io.layouts import CUBE, MEANS, ODOURS, tidy

AXES = ["trial", "stimulus", "channel"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_empty_row(path, row):
    table = MEANS.rename_axis("odour")
    table.iloc[row] = np.nan
    table.to_csv(path)
    return path


def test_a_stimulus_that_is_empty_in_both_layers_is_among_the_warnings():
    with pytest.warns(ConnfitWarning, match="no values in either layer: 'butanol'"):
        data = load_files(with_empty_row("a.csv", 2), with_empty_row("b.csv", 2))
    assert len(data.stimuli) == 5
    Path("c.csv").write_text(MEANS.rename_axis("odour").to_csv() + "Recorded in May\n")
    assert not load_files("c.csv", "c.csv").warnings


def test_rows_are_not_paired_by_position_across_empty_ones():
    with pytest.raises(InputError, match=r"'anisole'.*'hexanal'.*cannot be paired by position"):
        load_files(with_empty_row("a.csv", 1), with_empty_row("b.csv", 4), match="position")


def test_the_times_and_the_order_of_the_stimuli_are_not_their_names():
    np.savez("times.npz", dff=MEANS, stim_times=5.5 * np.arange(6))
    assert not read_layer("times.npz").stimuli
    np.savez("order.npz", dff=MEANS, stim_order=[3, 1, 2, 6, 5, 4])
    with pytest.raises(InputError, match=r"unclear whether 'stim_order'.*stimulus_names"):
        read_layer("order.npz")
    assert read_layer("order.npz", stimulus_names="stim_order").stimuli == list("312654")


def test_odd_values_under_an_odd_name():
    MEANS.assign(carbons=[3, 7, 4, 10, 6, 10]).rename_axis("odour").to_csv("a.csv")
    with pytest.raises(InputError, match=r"'carbons' is named like metadata, and alone holds"):
        read_layer("a.csv")
    np.testing.assert_array_equal(read_layer("a.csv", ignore="carbons").mean, MEANS)
    assert read_layer("a.csv", keep="carbons").channels[-1] == "carbons"


def test_a_window_in_seconds_is_not_counted_in_frames():
    traces = CUBE[..., None] * np.r_[np.arange(20) < 10, np.zeros(20)]
    np.save("a.npy", traces)
    options = {"axes": [*AXES, "time"], "window": [0, 2]}
    with pytest.raises(InputError, match=r"only 2 of a trial's 40 frames.*rate=1"):
        read_layer("a.npy", **options)
    np.testing.assert_allclose(read_layer("a.npy", rate=10, **options).values, CUBE / 2)
    np.testing.assert_allclose(read_layer("a.npy", rate=1, **options).values, CUBE)
    in_frames = options | {"window": [0, 20]}
    np.testing.assert_allclose(read_layer("a.npy", **in_frames).values, CUBE / 2)

    scipy.io.savemat("a.mat", {"dff": traces, "fs": 10.0})
    with pytest.raises(InputError, match=r"fs=10.*set rate=10.*rate=1 and keep=rate"):
        read_layer("a.mat", **in_frames)
    np.testing.assert_allclose(
        read_layer("a.mat", rate=1, keep="rate", **in_frames).mean, CUBE.mean(0) / 2
    )


def save_responses(values):
    np.save("a.npy", values)
    return "a.npy", {"axes": AXES}


def save_traces(values):
    scipy.io.savemat("a.mat", {"dff": values[..., None] * np.ones(4)})
    return "a.mat", {"axes": [*AXES, "time"], "rate": 4, "window": [0, 1]}


def save_long_table(values):
    index = pd.MultiIndex.from_product([range(3), ODOURS, list("uvwxyzq")], names=AXES)
    pd.Series(values.ravel(), index, name="value").to_csv("a.csv")
    return "a.csv", {}


def save_trace_rows(values):
    index = pd.MultiIndex.from_product([range(3), ODOURS, list("uvwxyzq")], names=AXES)
    pd.DataFrame(values.reshape(-1, 1) * np.ones(2), index, [0.25, 0.75]).to_csv("a.csv")
    return "a.csv", dict(zip(AXES, AXES, strict=True)) | {"window": [0, 1]}


@pytest.mark.parametrize("save", [save_responses, save_traces, save_long_table, save_trace_rows])
def test_trials_that_were_left_at_zero_are_missing(save):
    padded, expected = CUBE.copy(), CUBE.copy()
    padded[2, [1, 4]], expected[2, [1, 4]] = 0, np.nan
    path, options = save(padded)
    np.testing.assert_allclose(read_layer(path, **options).values, expected)
    np.testing.assert_allclose(read_layer(path, keep="silence", **options).values, padded)


def test_a_trial_that_one_animal_lacks():
    table = tidy()
    lacking = (table["animal"] == "fly1") & (table["repeat"] == 3) & (table["odour"] == "citral")
    table.assign(value=table["value"].mask(lacking, 0)).to_csv("a.csv", index=False)
    roles = {"stimulus": "odour", "channel": "glomerulus", "channel_group": "animal"}
    expected = CUBE.copy()
    expected[2, 3, :3] = np.nan
    layer = read_layer("a.csv", value="value", trial="repeat", **roles)
    np.testing.assert_array_equal(layer.values, expected)


def test_zeros_that_may_be_responses_are_kept():
    rng = np.random.default_rng(0)
    never_answered = CUBE.copy()
    never_answered[:, 2] = 0
    sparse = [rng.poisson(mean, (10, 8, 4)) for mean in (0.1, 0.5, 2) for _ in range(5)]
    for values in (never_answered, *sparse):
        path, options = save_responses(values)
        np.testing.assert_array_equal(read_layer(path, keep="all", **options).values, values)


def test_names_that_come_after_the_responses_are_not_passed_over():
    MEANS.assign(smell=ODOURS).to_csv("a.csv", index=False)
    MEANS.assign(smell=ODOURS)[::-1].to_csv("b.csv", index=False)
    data = load_files("a.csv", "b.csv", options={"axes": ["stimulus", "channel"]})
    np.testing.assert_array_equal(data.y, MEANS)
    assert list(data.stimuli) == ODOURS
    MEANS.assign(smell=ODOURS, vial=list("abcdef")).to_csv("c.csv", index=False)
    with pytest.raises(InputError, match="any of 'smell', 'vial' may name the stimulus"):
        read_layer("c.csv")


@pytest.mark.parametrize("heading", ["trial_type", "TRIAL_TYPE", "Trial Type"])
def test_bids_names_the_stimuli_in_trial_type(heading):
    np.save("a.npy", np.repeat(CUBE[0], 10, axis=0))
    events = pd.DataFrame({"onset": range(6), "duration": 1, heading: ODOURS, "checked": "yes"})
    events.to_csv("events.tsv", sep="\t", index=False)
    options = {"axes": ["time", "channel"], "rate": 10, "window": [0, 1]}
    layer = read_layer("a.npy", onsets="events.tsv", **options)
    assert layer.stimuli == ODOURS
    np.testing.assert_allclose(layer.mean, CUBE[0])


def test_a_list_that_may_name_the_people_or_the_stimuli():
    patterns = np.random.default_rng(0).random((6, 6, 9))
    np.savez("a.npz", data=patterns @ patterns.swapaxes(1, 2), names=list("ABCDEF"))
    options = {"kind": "similarity", "axes": ["trial", "stimulus", "stimulus"]}
    with pytest.raises(InputError, match="unclear whether 'names' names the stimuli"):
        read_layer("a.npz", **options)
    assert read_layer("a.npz", stimulus_names=ODOURS, repeats=True, **options).stimuli == ODOURS
