"""A session of eight trials in which everything fires at 10 Hz, and the files that hold it."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connfit import read_layer
from tests.io.recorded import write_nwb

TEN_HZ = np.arange(900) / 10 + 0.01
ONSETS = 10.0 * np.arange(8) + 5
ODOURS = list("abcdabcd")
EVENTS = pd.DataFrame({"onset": ONSETS, "odour": ODOURS})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, but for onsets.csv."""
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


def with_rois(file, traces, **columns):
    """ROIs × samples at 10 Hz, with these columns in their table."""
    ophys = pytest.importorskip("pynwb.ophys")
    plane = file.create_imaging_plane(
        name="plane",
        optical_channel=ophys.OpticalChannel("green", "", 510.0),
        description="",
        device=file.create_device("scope"),
        excitation_lambda=920.0,
        indicator="GCaMP",
        location="OB",
    )
    module = file.create_processing_module("ophys", "")
    rois = module.add(ophys.ImageSegmentation()).create_plane_segmentation("", plane, "rois")
    for name in columns:
        rois.add_column(name, name)
    for i in range(len(traces)):
        rois.add_roi(pixel_mask=[(i, i, 1.0)], **{name: x[i] for name, x in columns.items()})
    region = rois.create_roi_table_region("all", list(range(len(traces))))
    module.add(ophys.RoiResponseSeries(name="F", data=traces.T, rois=region, unit="x", rate=10.0))
    return file


def spike_frame(trains):
    units = np.repeat(np.arange(len(trains)), [len(train) for train in trains])
    return pd.DataFrame({"unit": units, "time": np.concatenate(trains)})


def save_kilosort(trains):
    """The folder ``sorted``, from each unit's spike times in seconds."""
    spikes = spike_frame(trains).sort_values("time", kind="stable")
    Path("sorted").mkdir(exist_ok=True)
    np.save("sorted/spike_times.npy", (spikes["time"] * 30000).round().astype("u8"))
    np.save("sorted/spike_clusters.npy", spikes["unit"].astype("i4"))
    Path("sorted/params.py").write_text("sample_rate = 30000.0\n")
    return "sorted"
