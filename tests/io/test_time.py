"""Which trials count, and the forms in which labs save spikes, traces and their onsets."""

from datetime import UTC, datetime

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from connfit import InputError, read_layer
from connfit.harness.inspection import inspect_command
from tests.io.recorded import write_nwb

TEN_HZ = np.arange(900) / 10 + 0.01
ONSETS = 10.0 * np.arange(8) + 5
ODOURS = list("abcdabcd")
EVENTS = pd.DataFrame({"onset": ONSETS, "odour": ODOURS})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    EVENTS.to_csv("onsets.csv", index=False)


def read(path, **options):
    return read_layer(path, **{"onsets": "onsets.csv", "window": [0, 1]} | options)


def by_trial(layer):
    """Trials, in the order of the onsets, × channels."""
    return layer.values.reshape(8, -1)


def assert_responses(layer, value, missing=()):
    expected = np.full(by_trial(layer).shape, float(value))
    expected[list(missing)] = np.nan
    np.testing.assert_allclose(by_trial(layer), expected)


def session(tags=None, **columns):
    file = pytest.importorskip("pynwb").NWBFile("simulated", "1", datetime.now(UTC))
    columns = columns if tags else {"odour": ODOURS} | columns
    for name in columns:
        file.add_trial_column(name, name)
    for i, start in enumerate(ONSETS):
        file.add_trial(
            start, start + 3, tags=tags and tags[i], **{k: x[i] for k, x in columns.items()}
        )
    return file


def with_units(file, *intervals, times=TEN_HZ):
    for own in intervals or [None] * 2:
        file.add_unit(spike_times=times, obs_intervals=own)
    return file


def with_series(file, times=TEN_HZ, data=None):
    data = np.full((len(times), 2), 10.0) if data is None else data
    series = pytest.importorskip("pynwb").TimeSeries
    file.add_acquisition(series(name="s", data=data, unit="x", timestamps=times))
    return file


def read_nwb(file, **options):
    write_nwb("a.nwb", file)
    return read_layer("a.nwb", **{"window": [0, 1]} | options)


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


@pytest.mark.parametrize("name", ["odour_on", "valve_open_time", "stimOn", "odor_delivery"])
def test_the_start_of_a_trial_is_not_taken_for_the_onset(name):
    with pytest.raises(InputError, match=f"onset to one of: 'start_time', '{name}'"):
        read_nwb(with_units(session(**{name: ONSETS + 1})))


def test_other_times_are_named_and_a_flag_is_no_onset():
    file = session(fv=ONSETS + 1, lick_time=ONSETS + 9, light_on=[0, 1] * 4)
    assert "came at 'fv', 'lick_time'" in " ".join(read_nwb(with_units(file)).notes)


def test_stimuli_in_tags():
    file = with_units(session(tags=[[x] for x in ODOURS]))
    assert read_nwb(file).stimuli == list("abcd")
    file = with_units(session(tags=[[x, "low"] for x in ODOURS]))
    assert read_nwb(file, stimulus="tags").stimuli[0] == "a+low"


def test_an_events_table():
    file = pytest.importorskip("pynwb", "4").NWBFile("simulated", "1", datetime.now(UTC))
    events = file.create_events_table(name="odours", description="valve")
    for onset, odour in zip(ONSETS, ODOURS, strict=True):
        events.add_event(timestamp=onset, duration=1.0, annotation=odour)
    file.add_invalid_time_interval(5.0, 6.0)
    layer = read_nwb(with_units(file))
    assert layer.stimuli == list("abcd")
    assert_responses(layer, 10, [0])


@pytest.mark.parametrize("dtype", [h5py.string_dtype("ascii"), "S5"])
def test_text_stored_as_bytes(dtype):
    file = session(tags=[[x] for x in ODOURS], odour=ODOURS)
    shank = file.create_electrode_group("shank", "", "brain", file.create_device("probe"))
    for i, area in enumerate(["CA1", "CA1", "DG"]):
        file.add_electrode(group=shank, location=area)
        file.add_unit(spike_times=TEN_HZ, electrodes=[i])
    write_nwb("a.nwb", file)
    with h5py.File("a.nwb", "a") as file:
        trials = "intervals/trials/"
        for name in ("general/extracellular_ephys/electrodes/location", trials + "odour"):
            attributes, texts = dict(file[name].attrs), list(file[name][:])
            del file[name]
            file.create_dataset(name, data=texts, dtype=dtype).attrs.update(attributes)
    layer = read_layer("a.nwb", window=[0, 1], where="location=CA1")
    assert (layer.stimuli, layer.values.shape[2]) == (list("abcd"), 2)


def save_fall(traces):
    marks = np.ones((len(traces), 2))
    scipy.io.savemat("Fall.mat", {"F": traces, "spks": traces, "iscell": marks, "ops": {"fs": 10}})


def test_curation_after_the_export():
    save_fall(np.arange(5.0)[:, None] + np.zeros(900))
    np.save("iscell.npy", np.c_[[0, 1, 0, 1, 1], np.ones(5)])
    layer = read(".")
    assert layer.values[0, 0].tolist() == [1, 3, 4]
    assert "iscell.npy" in " ".join(layer.notes)
    np.save("iscell.npy", np.ones((6, 2)))
    with pytest.raises(InputError, match="one run"):
        read("Fall.mat")


def test_an_empty_roi_is_named_by_the_number_that_ignore_takes():
    save_fall(np.array([[5], [5], [0], [5], [0]]) * (1 + (TEN_HZ % 10 > 5)))
    np.save("iscell.npy", np.c_[[0, 1, 1, 1, 1], np.ones(5)])
    dff = {"baseline": [-1, 0], "reduction": "dff"}
    with pytest.raises(InputError, match=r"ignore=\[2,4\]"):
        read("Fall.mat", **dff)
    layer = read("Fall.mat", ignore=[2, 4], **dff)
    assert_responses(layer, 1)
    assert layer.values.shape[2] == 2
    EVENTS.assign(odour=[0, 1, 2, 3] * 2).to_csv("onsets.csv", index=False)
    with pytest.raises(InputError, match=r"ignore=\[#2,4\]"):
        read("Fall.mat", **dff)
    assert read("Fall.mat", ignore=["#2", 4], **dff).values.shape == (2, 4, 2)


@pytest.fixture
def kilosort(tmp_path):
    """The units 0, 2, 5 and 17 fire at 10, 20, 30 and 40 Hz."""
    (folder := tmp_path / "sorted").mkdir()
    units = np.tile(np.repeat([0, 2, 5, 17], [1, 2, 3, 4]), 900)
    np.save(folder / "spike_times.npy", (np.arange(9000, dtype="u8") * 300 + 7)[:, None])
    np.save(folder / "spike_clusters.npy", units.astype("i4"))
    lines = ["open('ran', 'w')", "# sample_rate = 1", "sample_rate = 30000.  # Hz"]
    (folder / "params.py").write_text("\r\n".join(lines))
    (folder / "cluster_group.tsv").write_text(
        "cluster_id\tgroup\n0\tgood\n2\tnoise\n5\tmua\n9\tgood\n"
    )
    (folder / "cluster_info.tsv").write_text(
        "cluster_id\tgroup\tsh\n0\t\t0\n2\t\t0\n5\t\t1\n17\t\t1\n"
    )
    return folder


@pytest.mark.parametrize("inside", ["", "spike_times.npy"])
def test_a_kilosort_folder(kilosort, tmp_path, inside):
    layer = read(kilosort / inside)
    assert layer.channels == ["0", "5", "17"]
    np.testing.assert_allclose(by_trial(layer), [[10, 30, 40]] * 8)
    assert "1 units that are marked as noise" in " ".join(layer.notes)
    assert not (tmp_path / "ran").exists()
    assert "4 stimuli × 3 channels" in inspect_command(
        [str(kilosort / inside), "onsets=onsets.csv"]
    )


def test_choosing_among_kilosort_units(kilosort):
    for options, channels in (
        ({"where": "group=good|noise"}, ["0", "2"]),
        ({"where": "sh=1"}, ["5", "17"]),
        ({"ignore": 5}, ["0", "17"]),
    ):
        assert read(kilosort, **options).channels == channels


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ('"Group";"Cluster_ID"\n"Noise";"5"\n"good";"0"\n', [0, 2, 17]),
        ("cluster_id\tgroup\n", [0, 2, 5, 17]),
    ],
)
def test_labels_that_were_saved_again_or_never_given(kilosort, text, kept):
    (kilosort / "cluster_group.tsv").write_text(text)
    assert read(kilosort).channels == list(map(str, kept))


def test_kilosort_before_curation_and_without_its_parameters(kilosort):
    (kilosort / "spike_clusters.npy").rename(kilosort / "spike_templates.npy")
    for name in ("params.py", "cluster_group.tsv", "cluster_info.tsv"):
        (kilosort / name).unlink()
    with pytest.raises(InputError, match="sample_rate"):
        read(kilosort)
    EVENTS.assign(onset=ONSETS * 3e4).rename(columns={"onset": "sample"}).to_csv("onsets.csv")
    np.testing.assert_allclose(by_trial(read(kilosort, rate=3e4)), [[10, 20, 30, 40]] * 8)
