"""Recordings that are already cut into trials: a row for each spike, or a trace in each row."""

import numpy as np
import pandas as pd
import pytest

from connfit import InputError, read_layer
from connfit.harness.inspection import inspect_command
from tests.io.layouts import offered

RNG = np.random.default_rng(0)
ODOURS = list("abcd")
COUNTS = RNG.poisson(1.5, (3, 4, 5))  # trials × stimuli × units, from 0 to 1 s
LABELS = {"stimulus": "odour", "channel": "unit", "trial": "trial", "window": [0, 1]}
SPIKES = LABELS | {"time": "time"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spike_rows(counts=COUNTS, before=1):
    """Each unit also fires ``before`` spikes in the second before the onset."""
    rows = [
        (ODOURS[odour], trial + 1, f"u{unit}", time)
        for (trial, odour, unit), count in np.ndenumerate(counts)
        for time in np.r_[RNG.uniform(-1, 0, before), RNG.uniform(0, 1, count)]
    ]
    return pd.DataFrame(rows, columns=["odour", "trial", "unit", "time"])


def read(frame, options=SPIKES, **more):
    frame.to_csv("a.csv", index=False)
    layer = read_layer("a.csv", **options | more)
    return layer.values[:, np.argsort(layer.stimuli)]


def test_spikes_give_their_counts_and_a_silent_unit_zero():
    assert (COUNTS == 0).any()
    np.testing.assert_array_equal(read(spike_rows(before=0).sample(frac=1, random_state=0)), COUNTS)
    np.testing.assert_array_equal(read(spike_rows(), baseline=[-1, 0]), COUNTS - 1)
    np.testing.assert_array_equal(read(spike_rows(), window=[-1, 1], reduction="sum"), COUNTS + 1)
    np.testing.assert_array_equal(read(spike_rows(), time=None, trial=None), COUNTS)


def test_spikes_with_trials_numbered_through_the_session_and_times_in_milliseconds():
    frame = spike_rows()
    frame["trial"] = 4 * frame["trial"] + frame["odour"].map(ODOURS.index)
    np.testing.assert_array_equal(read(frame), COUNTS)
    frame["time"] = np.floor(1000 * frame["time"])
    with pytest.raises(InputError, match="milliseconds"):
        read(frame)
    np.testing.assert_array_equal(read(frame, rate=1000), COUNTS)


def test_spikes_are_chosen_like_any_table():
    frame = spike_rows()
    frame["quality"] = np.where(frame["unit"] == "u0", "noise", "good")
    values = read(frame, where="trial=1|2", ignore=["a", "u4"])
    np.testing.assert_array_equal(values, COUNTS[:2, 1:, 1:4])


def test_a_stimulus_may_be_called_noise():
    frame = spike_rows().replace({"odour": {"c": "good", "d": "noise"}})
    np.testing.assert_array_equal(
        read(frame.rename(columns={"odour": "type"}), stimulus="type"), COUNTS
    )


def test_a_unit_is_not_silent_in_the_trials_of_another_animal():
    second = spike_rows(COUNTS[:2])
    frame = pd.concat([spike_rows().assign(mouse="ann"), second.assign(mouse="bob")])
    with pytest.raises(InputError, match="channel_group=mouse"):
        read(frame)
    expected = np.dstack([COUNTS, COUNTS]).astype(float)
    expected[2, :, 5:] = np.nan
    np.testing.assert_array_equal(read(frame, channel_group="mouse"), expected)
    apart = second.assign(trial=second["trial"] + 3, unit=second["unit"] + "b")
    with pytest.raises(InputError, match="never fire in the same trial"):
        read(pd.concat([spike_rows(), apart]))


@pytest.mark.parametrize("name", ["block", "concentration"])
def test_trials_that_are_numbered_anew_are_not_added_up(name):
    frame = pd.concat([spike_rows().assign(**{name: i}) for i in (1, 2)])
    with pytest.raises(InputError, match=name):
        read(frame)
    np.testing.assert_array_equal(read(frame, trial=[name, "trial"]), np.vstack([COUNTS] * 2))


def test_a_trial_without_any_spike():
    counts = COUNTS.copy()
    counts[1, 2], counts[0, 2] = 0, [1, 0, 0, 0, 0]
    frame = spike_rows(counts, before=0)
    with pytest.raises(InputError, match="empty time"):
        read(frame)
    listed = pd.concat([frame, pd.DataFrame({"odour": ["c"], "trial": [2]})])
    np.testing.assert_array_equal(read(listed), counts)
    assert np.isnan(read(frame, keep="trials")[1, 2]).all()


def test_spikes_that_are_not_cut_as_the_options_say():
    frame = spike_rows()
    with pytest.raises(InputError, match="reaches outside the trials"):
        read(frame, window=[0, 3])
    np.testing.assert_allclose(read(frame, window=[0, 3], keep="silence"), COUNTS / 3)
    fading = spike_rows(5 * COUNTS, before=0)
    fading["time"] = RNG.exponential(0.1, len(fading))
    np.testing.assert_allclose(read(fading, window=[0, 3], reduction="sum"), 5 * COUNTS)
    with pytest.raises(InputError, match="Set trial"):
        read(frame.drop(columns="trial"), trial=None)
    starts = 3 * (4 * (frame["trial"] - 1) + frame["odour"].map(ODOURS.index))
    with pytest.raises(InputError, match="onsets"):
        read(frame.assign(time=frame["time"] + starts))


def test_an_array_of_spike_times_for_each_trial():
    counts = COUNTS + 3
    padded = np.where(np.arange(12) < counts[..., None], RNG.random((3, 4, 5, 12)), np.nan)
    padded[2, 1] = np.nan
    np.save("a.npy", padded)
    options = {"axes": ["trial", "stimulus", "channel", "spike"], "window": [0, 1]}
    expected = counts.astype(float)
    expected[2, 1] = np.nan
    np.testing.assert_array_equal(read_layer("a.npy", **options).values, expected)
    np.save("a.npy", np.nan_to_num(padded))
    with pytest.raises(InputError, match="pad it with NaN"):
        read_layer("a.npy", **options)


RESPONSES = RNG.gamma(2, size=COUNTS.shape)
SHAPE = np.r_[np.zeros(10), np.linspace(0.1, 1.9, 10), np.full(10, 7.0)]
SAMPLES = np.arange(30)
TRACES = LABELS | {"baseline": [-1, 0]}


def trace_rows(headings):
    units = [f"u{i}" for i in range(5)]
    index = pd.MultiIndex.from_product([[1, 2, 3], ODOURS, units], names=["trial", "odour", "unit"])
    return pd.DataFrame(5 + RESPONSES.reshape(-1, 1) * SHAPE, index, headings).reset_index()


@pytest.mark.parametrize(
    ("headings", "options"),
    [
        ([f"t{i}" for i in SAMPLES], {"rate": 10, "start": -1}),
        ([f"frame_{i + 1}" for i in SAMPLES], {"rate": 10, "start": -1}),
        (SAMPLES, {"rate": 10, "start": -1}),
        (SAMPLES - 10, {"rate": 10, "start": -1}),
        ((SAMPLES - 10) / 10, {}),
        ((SAMPLES - 10) / 10, {"rate": 10, "start": -1}),
    ],
)
def test_a_trace_in_each_row(headings, options):
    np.testing.assert_allclose(read(trace_rows(headings), TRACES, **options), RESPONSES)


@pytest.mark.parametrize(
    ("headings", "options", "message"),
    [
        (SAMPLES, {}, "Set rate"),
        ((SAMPLES - 10) / 10, {"rate": 20}, "gives 10 samples a second"),
        ((SAMPLES - 10) / 10, {"start": -2}, "start"),
        (100 * (SAMPLES - 10), {"rate": 10}, "time=header1"),
        (["depth", *(f"t{i}" for i in SAMPLES[1:])], {"rate": 10}, "ignore=depth"),
    ],
)
def test_columns_that_may_not_be_the_samples(headings, options, message):
    with pytest.raises(InputError, match=message):
        read(trace_rows(headings), TRACES, **options)


def test_samples_whose_columns_were_sorted_as_text():
    frame = trace_rows([f"t{i}" for i in SAMPLES]).sort_index(axis=1)
    np.testing.assert_allclose(read(frame, TRACES, rate=10, start=-1), RESPONSES)


def test_traces_without_trial_numbers_and_one_that_ends_early():
    frame, options = trace_rows((SAMPLES - 10) / 10).drop(columns="trial"), TRACES | {"trial": None}
    with pytest.raises(InputError, match="repeats=true"):
        read(frame, options)
    frame.iloc[0, -15:] = np.nan
    expected = RESPONSES.copy()
    expected[0, 0, 0] = np.nan
    np.testing.assert_allclose(read(frame, options, repeats=True), expected)


@pytest.mark.parametrize("names", [list("uvw"), [0, 1, 2], [17, 4, 9]])
@pytest.mark.parametrize(
    ("headings", "options"),
    [
        ([f"t{i}" for i in range(100)], {"rate": 10, "channel": "cell"}),
        ([f"t{i}" for i in range(100)], {"rate": 10, "axes": ["channel", "time"]}),
        (np.arange(100) / 10, {"channel": "cell"}),
    ],
)
def test_a_continuous_trace_in_each_row(names, headings, options):
    pd.DataFrame({"onset": [1, 4, 7], "odour": list("abc")}).to_csv("onsets.csv", index=False)
    traces = np.arange(100) + np.array([[0.0], [200], [500]])
    pd.DataFrame(traces, pd.Index(names, name="cell"), headings).to_csv("a.csv")
    layer = read_layer("a.csv", onsets="onsets.csv", window=[0, 1], **options)
    assert layer.channels == list(map(str, names))
    np.testing.assert_allclose(layer.values[0], traces[:, [10, 40, 70]].T + 4.5)


def test_a_listed_trial_without_spikes_among_trials_with_many():
    counts = COUNTS + 3.0
    counts[1, 2] = 0
    listed = pd.DataFrame({"odour": ["c"], "trial": [2]})
    frame = pd.concat([spike_rows(counts.astype(int), before=0), listed])
    np.testing.assert_array_equal(read(frame, keep="silence"), counts)
    counts[1, 2] = np.nan
    np.testing.assert_array_equal(read(frame), counts)


def test_inspect_offers_a_command_for_spikes():
    for name in ("a.csv", "b.csv"):
        spike_rows().to_csv(name, index=False)
    np.testing.assert_array_equal(offered("a.csv", "b.csv", "window=[0,1]").inputs, COUNTS)
    assert "each row is a spike" in inspect_command(["a.csv"])


@pytest.mark.parametrize("headings", [[f"t{i}" for i in SAMPLES], SAMPLES])
def test_inspect_asks_for_the_rate_of_traces(headings):
    for name in ("a.csv", "b.csv"):
        trace_rows(headings).to_csv(name, index=False)
    assert "Set rate to the samples per second" in inspect_command(["a.csv"])
    data = offered("a.csv", "b.csv", "rate=10", "start=-1", "baseline=[-1,0]")
    np.testing.assert_allclose(data.inputs, RESPONSES)
