"""Which trials count: only those whose windows lie in time that was recorded."""

import numpy as np
import pandas as pd
import pytest

from connfit import InputError, read_layer
from tests.io.sessions import (
    EVENTS,
    ONSETS,
    TEN_HZ,
    assert_responses,
    by_trial,
    folder,  # noqa: F401
    read,
    read_nwb,
    save_kilosort,
    session,
    spike_frame,
    with_series,
    with_units,
)
from tests.io.silences import HONEST, honest_population, poisson, save_padded, without

pytestmark = pytest.mark.usefixtures("folder")


def test_the_rule_agrees_with_a_check_of_every_moment():
    rng, moments = np.random.default_rng(0), np.arange(-10, 100) + 0.5

    def intervals(count, longest):
        starts = rng.integers(0, 85, count)
        return np.c_[starts, starts + rng.integers(1, longest, count)].astype(float)

    def inside(spans):
        return ((spans[:, :1] < moments) & (moments < spans[:, 1:])).any(axis=0)

    observed = [np.array([[0.0, 90]])] + [intervals(rng.integers(0, 9), 25) for _ in range(100)]
    invalid = intervals(4, 4)
    file = with_units(session(), *observed)
    for start, stop in invalid:
        file.add_invalid_time_interval(start, stop)
    present = ~np.isnan(by_trial(read_nwb(file, window=[0, 2], baseline=[-4, -3])))
    needed = np.isin(moments - ONSETS[:, None], [0.5, 1.5, -3.5])
    expected = [[(inside(own) & ~inside(invalid))[x].all() for own in observed] for x in needed]
    assert present.tolist() == expected
    assert 0.1 < present.mean() < 0.9


@pytest.mark.parametrize("add", [with_units, with_series])
def test_invalid_times(add):
    file = add(session())
    for start, stop in ((14.0, 25.2), (34.5, 34.6), (46.0, 54.0)):
        file.add_invalid_time_interval(start, stop)
    layer = read_nwb(file)
    assert_responses(layer, 10, [1, 2])
    assert "2 of 8 trials are missing" in " ".join(layer.notes)
    assert_responses(read_layer("a.nwb", window=[0, 1], baseline=[-1, 0]), 0, [1, 2, 3])
    with pytest.raises(InputError, match="no table of onsets named 'invalid_times'"):
        read_layer("a.nwb", window=[0, 1], onsets="invalid_times")


@pytest.mark.parametrize("form", ["nwb", "nan times", "csv", "long", "nan samples"])
def test_a_window_that_the_samples_cover_in_part(form):
    kept = (TEN_HZ < 15.3) | (TEN_HZ > 24)
    ramp = np.stack([(TEN_HZ - 5) % 10] * 2, axis=1)
    frame = pd.DataFrame(ramp, pd.Index(TEN_HZ, name="time"), ["u", "v"])
    if form == "nwb":
        layer = read_nwb(with_series(session(), TEN_HZ[kept], ramp[kept]))
    elif form == "nan times":
        np.savez("a.npz", F=ramp, t=np.where(kept, TEN_HZ, np.nan))
        layer = read("a.npz", time="t", axes=["time", "channel"])
    elif form == "csv":
        frame[kept].to_csv("a.csv")
        layer = read("a.csv")
    elif form == "long":
        frame[kept].rename_axis(columns="cell").stack().rename("F").to_csv("a.csv")
        layer = read("a.csv", channel="cell", value="F")
    else:
        np.save("a.npy", np.where(kept[:, None], ramp, np.nan))
        layer = read("a.npy", rate=10, axes=["time", "channel"])
    assert_responses(layer, 0.46, [1])
    assert "missing" in " ".join(layer.notes)


def test_jitter_a_slower_stretch_and_frames_triggered_by_trials_are_no_gaps():
    jittered = TEN_HZ + np.random.default_rng(0).uniform(-0.02, 0.02, 900)
    triggered = np.ravel(ONSETS[:, None] + 0.05 + np.arange(10) / 10)
    for times in (jittered, np.r_[TEN_HZ[:600], TEN_HZ[600::3]], triggered):
        assert_responses(read_nwb(with_series(session(), times)), 10)


def test_planes_that_are_sampled_in_turn():
    frame = pd.DataFrame({"time": TEN_HZ, "cell": ["u", "v", "w"] * 300, "F": 10.0})
    frame.to_csv("a.csv", index=False)
    assert_responses(read("a.csv", channel="cell", value="F"), 10)


def test_timestamps_that_end_in_nan():
    for count, missing in ((2, []), (145, [7])):
        times = np.r_[TEN_HZ[:-count], np.full(count, np.nan)]
        assert_responses(read_nwb(with_series(session(), times)), 10, missing)


def test_a_table_whose_times_end_in_gaps():
    pd.DataFrame({"u": 10, "v": 10, "time": np.r_[TEN_HZ[:755], [np.nan] * 9]}).to_csv("a.csv")
    assert_responses(read("a.csv"), 10, [7])


def test_observed_intervals_that_touch_overlap_or_are_empty():
    touching = np.c_[np.r_[0, ONSETS], np.r_[ONSETS, 90]]
    others = [[40.0, 90], [0, 45.2]], np.empty((0, 2)), [[0.0, 15], [15.1, 90]]
    values = by_trial(read_nwb(with_units(session(), touching, *others), window=[-0.5, 1]))
    np.testing.assert_allclose(values[:, :2], 10)
    assert np.isnan(values[:, 2]).all()
    assert np.flatnonzero(np.isnan(values[:, 3])).tolist() == [1]


def test_trials_with_no_onset():
    onsets = np.where(np.arange(8) == 3, np.nan, ONSETS)
    layer = read_nwb(with_units(session(odour_on=onsets)), onset="odour_on")
    assert_responses(layer, 10, [3])
    assert "1 of 8 trials have no onset" in " ".join(layer.notes)
    np.save("a.npy", np.full((900, 2), 10))
    events = EVENTS.assign(onset=onsets, trial=range(8))
    pd.concat([events, pd.DataFrame({"trial": [8]})]).iloc[:, ::-1].to_csv(
        "onsets.csv", index=False
    )
    assert_responses(read("a.npy", rate=10, axes=["time", "channel"]), 10, [3])


def save_spikes(times):
    pd.DataFrame({"unit": 1, "time": times}).to_csv("a.csv", index=False)


def test_a_recording_that_ends_early():
    save_spikes(TEN_HZ[:600])
    assert_responses(read("a.csv", channel="unit"), 10, [6, 7])


@pytest.mark.parametrize("second", [TEN_HZ, TEN_HZ[:100]])
def test_a_clock_that_restarts(second):
    save_spikes(np.r_[TEN_HZ, second])
    with pytest.raises(InputError, match="not ascending"):
        read("a.csv", channel="unit")
    with pytest.raises(InputError, match="not ascending"):
        read_nwb(with_units(session(), times=np.r_[TEN_HZ, second]))


@pytest.mark.parametrize(("spikes", "onsets"), [(1000, 1), (30000, 1), (1, 1000), (1, 30000)])
def test_spikes_and_onsets_in_different_units(spikes, onsets):
    save_spikes(TEN_HZ * spikes)
    EVENTS.assign(onset=(ONSETS - 5) * onsets).to_csv("onsets.csv", index=False)
    with pytest.raises(InputError, match="samples or milliseconds"):
        read("a.csv", channel="unit")


def read_trains(trains, form="array", **options):
    if form == "kilosort":
        return read(save_kilosort(trains), **options)
    if form == "table":
        spike_frame(trains).to_csv("a.csv", index=False)
        return read("a.csv", channel="unit", **options)
    if form == "nwb":
        file = session()
        for train in trains:
            file.add_unit(spike_times=train, obs_intervals=[[0.0, 90.0]])
        return read_nwb(file, **options)
    save_padded("a.npy", trains)
    return read("a.npy", axes=["channel", "spike"], **options)


def missing_trials(layer):
    return np.flatnonzero(np.isnan(by_trial(layer)).any(axis=1)).tolist()


@pytest.mark.parametrize("form", ["kilosort", "table", "nwb", "array"])
def test_a_pause_is_missing_and_not_silence(form):
    trains = [without(TEN_HZ, (20, 40)) + unit / 1000 for unit in range(5)]
    layer = read_trains(trains, form)
    assert_responses(layer, 10, [2, 3])
    assert "keep=silence" in " ".join(layer.notes)
    real = read_trains(trains, form, keep="silence")
    np.testing.assert_allclose(by_trial(real)[:, 0], [10, 10, 0, 0, 10, 10, 10, 10])


@pytest.mark.parametrize(
    ("pauses", "missing"),
    [
        ([(20, 40)], [2, 3]),
        ([(21, 28)], [2]),
        ([(25.5, 40)], [2, 3]),
        ([(18, 24.5)], [2]),
        ([(12, 19), (41, 62)], [1, 4, 5]),
        ([(0, 12), (31, 39), (75.5, 90)], [0, 3, 7]),
        ([(17, 23)], []),
    ],
)
def test_pauses_among_irregular_spikes(pauses, missing):
    rng = np.random.default_rng(0)
    trains = [without(poisson(rng, 5), *pauses) for _ in range(20)]
    assert missing_trials(read_trains(trains, baseline=[-1, 0])) == missing


def test_many_pauses_and_breaks_between_blocks():
    onsets = 5.0 * np.arange(80) + 100 * (np.arange(80) // 8) + 2
    pd.DataFrame({"onset": onsets, "odour": ["a"] * 80}).to_csv("onsets.csv", index=False)
    breaks = [(onset + 4, onset + 103) for onset in onsets[7::8]]
    lost = list(range(3, 80, 8))
    pauses = [(onset - 2, onset + 4) for onset in onsets[lost]]
    rng = np.random.default_rng(0)
    trains = [without(poisson(rng, 10, 0, 1300), *breaks, *pauses) for _ in range(5)]
    assert np.flatnonzero(np.isnan(read_trains(trains).values[:, 0, 0])).tolist() == lost


def test_each_animal_has_its_own_pauses():
    frame = spike_frame([TEN_HZ, TEN_HZ, without(TEN_HZ, (20, 40)), without(TEN_HZ, (20, 40))])
    frame.assign(mouse=np.where(frame["unit"] < 2, "ann", "bob")).to_csv("a.csv", index=False)
    values = by_trial(read("a.csv", channel="unit", channel_group="mouse"))
    assert np.argwhere(np.isnan(values)).tolist() == [[2, 2], [2, 3], [3, 2], [3, 3]]


@pytest.mark.parametrize("kind", HONEST)
def test_the_silences_of_an_honest_population_count_as_zero(kind):
    """Each stimulus comes four times in a row, which makes the natural silences longest."""
    onsets, stimuli = 5.0 * np.arange(40) + 5, np.arange(40) // 4
    pd.DataFrame({"onset": onsets, "odour": stimuli}).to_csv("onsets.csv", index=False)
    for seed in range(10):
        trains = honest_population(kind, np.random.default_rng(seed), onsets, stimuli)
        counts = [[((t <= x) & (x < t + 1)).sum() for x in trains] for t in onsets]
        values = read_trains(trains).values.swapaxes(0, 1).reshape(40, -1)
        np.testing.assert_array_equal(values, counts)


def test_a_trace_that_is_filled_with_zeros_in_a_pause():
    rng, options = np.random.default_rng(0), {"rate": 10, "axes": ["time", "channel"]}
    recorded = ((TEN_HZ < 20) | (TEN_HZ > 40)) & (TEN_HZ < 72)
    for trace in (rng.normal(100, 1, (900, 4)), rng.poisson(1, (900, 4))):
        np.save("a.npy", trace * recorded[:, None])
        assert missing_trials(read("a.npy", **options)) == [2, 3, 7]
        assert missing_trials(read("a.npy", keep="silence", **options)) == []
    # Deconvolved activity is mostly zero, and a trace without noise is zero between responses.
    for trace in (rng.random((900, 4)) < 0.005, np.tile((TEN_HZ % 40 - 5)[:, None] // 1 == 0, 4)):
        np.save("a.npy", 1.0 * trace)
        assert missing_trials(read("a.npy", **options)) == []


def test_sessions_with_a_clock_each_are_not_pooled():
    frame = pd.concat([spike_frame([TEN_HZ]).assign(session=i) for i in (1, 2)])
    frame.sort_values("time").to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="where=session=1"):
        read("a.csv", channel="unit")
    assert_responses(read("a.csv", channel="unit", where="session=2"), 10)
    assert_responses(read("a.csv", channel="unit", ignore="session"), 20)
