"""One simulated experiment as responses, trials over time, traces, spike times and NWB."""

import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io

from connfit import InputError, load_files, read_layer
from connfit.harness.inspection import inspect_command
from tests.io.layouts import loaded
from tests.io.recorded import (
    DATA,
    EVENTS,
    LAYERS,
    N_CELLS,
    N_STIMULI,
    NAMES,
    ONSETS,
    ORDER,
    RATE,
    REST,
    RNG,
    TIMED,
    TRIAL,
    WINDOWS,
    epochs,
    fall,
    long_frame,
    new_nwb,
    save_imaging,
    suite2p,
    trace,
    trace_frame,
    write_nwb,
)
from tests.running import quick_run


@pytest.fixture(scope="module")
def imaging(tmp_path_factory):
    save_imaging(path := tmp_path_factory.mktemp("nwb") / "imaging.nwb")
    return path


LONG = ["stimulus=odour", "channel=cell", "trial=rep"]
STAMPS = (np.arange(30) - 10) / RATE
FORMS = {
    "table.csv": (lambda p, v: long_frame(v).to_csv(p), [*LONG, "value=F"]),
    "4d.npz": (
        lambda p, v: np.savez(p, F=epochs(v).T, odours=NAMES),
        ["axes=[time,channel,stimulus,trial]", "rate=10", "start=-1", *TIMED],
    ),
    "frames.npy": (
        lambda p, v: np.save(p, epochs(v)),
        ["axes=[trial,stimulus,channel,time]", "window=[10,20]", "baseline=[0,10]"],
    ),
    "long.csv": (
        lambda p, v: long_frame(epochs(v), STAMPS).to_csv(p),
        [*LONG, "value=F", "time=t", *TIMED],
    ),
    "across.csv": (
        lambda p, v: long_frame(epochs(v), STAMPS).unstack("t").to_csv(p),
        [*LONG, "time=header1", *TIMED],
    ),
    "trace.csv": (lambda p, v: trace_frame(v).to_csv(p), ["onsets", *TIMED]),
    "tidy_trace.csv": (
        lambda p, v: trace_frame(v).rename_axis(columns="cell").stack().rename("F").to_csv(p),
        ["onsets", "channel=cell", "value=F", *TIMED],
    ),
    "bare_trace.csv": (
        lambda p, v: trace_frame(v).to_csv(p, header=False, index=False),
        ["onsets", "stimulus=odour", "rate=10", *TIMED],
    ),
    "turned_trace.csv": (
        lambda p, v: trace_frame(v).T.to_csv(p),
        ["onsets", "axes=[channel,time]", "time=header1", "header=true", *TIMED],
    ),
    "trace.npy": (
        lambda p, v: np.save(p, trace(v)),
        ["onsets", "axes=[time,channel]", "rate=10", *TIMED],
    ),
    "plane0/F.npy": (suite2p, ["onsets", "rate=10", *TIMED]),
    "plane0/Fall.mat": (fall, ["onsets", *TIMED]),
}


def saved(form, folder):
    """The overrides that load both layers, once they are saved in this form."""
    save, options = FORMS[form]
    EVENTS.to_csv(folder / "onsets.csv", index=False)
    for layer, values in LAYERS.items():
        save(folder / f"{layer}_{form}", values)
    return [f"data.{layer}={folder}/{layer}_{form}" for layer in LAYERS] + [
        f"data.onsets={folder}/onsets.csv" if x == "onsets" else f"data.options.{x}"
        for x in options
    ]


def from_nwb(path, series):
    return [f"data.{layer}={path}" for layer in LAYERS] + [
        *(f"data.{layer}_options.where=iscell=true;layer={layer}" for layer in LAYERS),
        *(f"data.options.{option}" for option in (f"variable={series}", *TIMED)),
    ]


@pytest.mark.parametrize("form", [*FORMS, "even", "stamped"])
def test_every_form_gives_the_planted_responses(form, tmp_path, request):
    nwb = form not in FORMS
    overrides = from_nwb(request.getfixturevalue("imaging"), form) if nwb else saved(form, tmp_path)
    data = loaded(*overrides)
    np.testing.assert_allclose(data.inputs, DATA.inputs, atol=1e-12)
    np.testing.assert_allclose(data.outputs, DATA.outputs, atol=1e-12)


def test_a_table_an_array_a_trace_and_nwb_give_the_same_metrics(tmp_path, imaging):
    forms = [saved(form, tmp_path) for form in ("table.csv", "4d.npz", "trace.csv")]
    runs = [
        quick_run(tmp_path, "data=files", *x).metrics for x in (*forms, from_nwb(imaging, "even"))
    ]
    for name in ("r2_test", "r2_blind", "r2_identity", "lam", "loss", "diag_std"):
        assert [run[name] for run in runs] == pytest.approx([runs[0][name]] * 4, rel=1e-6), name


@pytest.fixture
def read(tmp_path):
    trace_frame(np.abs(DATA.inputs)).to_csv(tmp_path / "trace.csv")

    def read(events=EVENTS, name="trace.csv", **options):
        events.to_csv(tmp_path / "onsets.csv", index=False)
        layer = read_layer(tmp_path / name, onsets=tmp_path / "onsets.csv", **options)
        layer.values = layer.values[:, np.argsort([NAMES.index(x) for x in layer.stimuli])]
        return layer

    return read


@pytest.mark.parametrize(
    ("reduction", "factor"),
    [("mean", 1), ("peak", 1.9), ("dff", 1 / REST), ("sum", 10), ("rate", 10)],
)
def test_reductions(read, reduction, factor):
    np.testing.assert_allclose(
        read(reduction=reduction, **WINDOWS).values, np.abs(DATA.inputs) * factor
    )


def test_the_window_moves_through_the_response(read):
    for window, factor in (([0, 0.1], 0.1), ([0.5, 1], 1.5), ([1, 2], 7)):
        np.testing.assert_allclose(read(window=window).values, REST + factor * np.abs(DATA.inputs))


def test_onsets_in_frames_and_a_choice_of_trials(read):
    events = pd.DataFrame(
        {"frame": (ONSETS * RATE).round(), "odour": EVENTS["odour"], "block": TRIAL}
    )
    layer = read(events, where="block=1", ignore=[NAMES[-1], "c0"], **WINDOWS)
    np.testing.assert_allclose(layer.values, np.abs(DATA.inputs[1:, :-1, 1:]))
    assert len(read(events, **WINDOWS).values) == 2


@pytest.mark.parametrize(
    ("message", "options"),
    [
        (r"window=\[0,90\] lies outside the recording", {"window": [0, 90]}),
        (r"baseline=\[-50,0\] lies outside", {"window": [0, 1], "baseline": [-50, 0]}),
        (r"window=\[1,1\] is empty", {"window": [1, 1]}),
        (r"window=\[0.01,0.05\] is empty.*every 0.1 s", {"window": [0.01, 0.05]}),
        ("must be a start and an end", {"window": 2}),
        ("Set window", {}),
        ("needs a resting level", {"window": [0, 1], "reduction": "dff"}),
        ("seems to be a time", {"window": [0, 1], "rate": 10}),
        ("in seconds", {"window": [0, 1], "events": EVENTS.rename(columns={"onset": "onset_ms"})}),
        ("several onsets at", {"window": [0, 1], "events": EVENTS.assign(onset=3)}),
        (
            "which column .* names of the stimuli",
            {"window": [0, 1], "events": EVENTS.assign(image=1)},
        ),
    ],
)
def test_mistakes_about_time(read, message, options):
    with pytest.raises(InputError, match=message):
        read(**options)


def test_onsets_and_times_as_people_save_them(read, tmp_path):
    frame, expected = trace_frame(np.abs(DATA.inputs)), read(**WINDOWS).values
    frame.to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    EVENTS.to_csv(tmp_path / "b.csv", sep=";", decimal=",", index=False)
    layer = read_layer(tmp_path / "a.csv", onsets=tmp_path / "b.csv", **WINDOWS)
    np.testing.assert_allclose(layer.values, expected[:, ORDER[:N_STIMULI]])
    frame.set_axis(pd.Index(100 * np.arange(len(frame)), name="time_ms")).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="not to give 'time_ms' in seconds"):
        read(name="a.csv", **WINDOWS)
    np.testing.assert_allclose(
        read(name="a.csv", time="time_ms", rate=1000, **WINDOWS).values, expected
    )
    with pytest.raises(InputError, match="need no rate"):
        read(time="time", rate=10, **WINDOWS)
    frame.assign(c9=frame.mean(axis=1)).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="'c9' is the mean"):
        read(name="a.csv", **WINDOWS)


def test_a_rate_is_never_assumed(read, tmp_path):
    np.save(tmp_path / "a.npy", trace(DATA.inputs))
    with pytest.raises(InputError, match="Set rate"):
        read(name="a.npy", axes=["time", "channel"], window=[0, 1])
    with pytest.raises(InputError, match="window does not apply"):
        read_layer(tmp_path / "a.npy", window=[0, 1])


def test_each_animal_has_its_own_onsets(tmp_path):
    for i, values in enumerate(LAYERS.values()):
        frame = trace_frame(values)
        frame.set_axis(frame.index + 50 * i).to_csv(tmp_path / f"trace{i}.csv")
        EVENTS.assign(onset=ONSETS + 50 * i).to_csv(tmp_path / f"onsets{i}.csv")
    paths = tmp_path / "trace*.csv"
    data = load_files(paths, paths, onsets=tmp_path / "onsets*.csv", options=WINDOWS)
    np.testing.assert_allclose(data.inputs, np.dstack(list(LAYERS.values())), atol=1e-12)


COUNTS = RNG.poisson(4, DATA.inputs.shape)
# The first spike of each trial falls on the window's start, and a further one on its end.
TRAINS = [
    np.concatenate([
        np.r_[onset + np.arange(n) / (2 * n), onset + 0.5, onset - 0.7]
        for onset, n in zip(EVENTS["onset"], COUNTS[TRIAL, ORDER, unit], strict=True)
    ])
    for unit in range(N_CELLS)
]  # fmt: skip


def test_spike_times_give_their_counts(read, tmp_path):
    units = np.repeat(np.arange(N_CELLS), list(map(len, TRAINS)))
    spikes = pd.DataFrame({"unit": units, "time": np.concatenate(TRAINS)}).sample(
        frac=1, random_state=0
    )
    spikes.to_csv(tmp_path / "spikes.csv", index=False)
    np.savez(
        tmp_path / "sorted.npz", samples=(spikes["time"] * 3e4).round(), clusters=spikes["unit"]
    )
    scipy.io.savemat(tmp_path / "cells.mat", {"spikes": np.array(TRAINS, dtype=object)})
    for name, options in (
        ("spikes.csv", {"channel": "unit"}),
        ("cells.mat", {"axes": ["channel", "spike"]}),
        (
            "sorted.npz",
            {"variable": "samples", "axes": "spike", "channel_names": "clusters", "rate": 3e4},
        ),
    ):
        options["name"] = name
        np.testing.assert_array_equal(
            read(window=[0, 0.5], reduction="sum", **options).values, COUNTS
        )
        np.testing.assert_allclose(
            read(window=[0, 0.5], baseline=[-1, 0], **options).values, 2 * COUNTS - 1
        )
        with pytest.raises(InputError, match="outside the recording"):
            read(window=[0, 90], **options)


def test_units_in_nwb(tmp_path):
    file = new_nwb()
    probe = file.create_electrode_group("shank", "shank", "brain", file.create_device("probe"))
    for area in ("OB", "PCx"):
        file.add_electrode(group=probe, location=area)
    for unit, train in enumerate(TRAINS):
        end = ONSETS[-1] + 1 if unit else ONSETS[N_STIMULI] - 0.1
        file.add_unit(
            spike_times=np.sort(train), electrodes=[unit // 4], obs_intervals=[[0.0, end]]
        )
    write_nwb(path := tmp_path / "units.nwb", file)
    layers = {
        "input_options": {"where": "location=OB"},
        "output_options": {"where": "location=PCx"},
    }
    data = load_files(path, path, options={"window": [0, 0.5], "reduction": "sum"}, **layers)
    expected = COUNTS.astype(float)
    expected[1, :, 0] = np.nan
    np.testing.assert_array_equal(np.dstack([data.inputs, data.outputs]), expected)
    assert data.input.matching_names is None
    assert "where=location=OB" in inspect_command([str(path)])
    assert "1 of 12 trials are missing" in " ".join(read_layer(path, window=[0, 2]).notes)


def test_nwb_applies_its_conversion_and_is_never_read_as_stimuli(imaging):
    layer = read_layer(imaging, variable="even", where="layer=output", window=[-1, 0])
    np.testing.assert_allclose(layer.values, REST[:, ORDER[:N_STIMULI]])
    for message, options in (
        ("Set window", {}),
        ("more than one series", WINDOWS),
        ("outside the recording", {"variable": "even", "window": [-50, 0]}),
        ("'iscell', 'layer', 'location'", {"variable": "even", "where": "area=V1", **WINDOWS}),
    ):
        with pytest.raises(InputError, match=message):
            read_layer(imaging, **options)
    said = inspect_command([str(imaging)])
    assert f"2 trials × {N_STIMULI} stimuli × {2 * N_CELLS} channels" in said


def test_without_pynwb_the_message_names_the_extra(imaging, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynwb", None)
    with pytest.raises(InputError, match=r"connfit\[nwb\]"):
        read_layer(imaging, **WINDOWS)
