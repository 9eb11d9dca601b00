"""One simulated experiment over time, and the forms in which labs would save it."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import scipy.io

from connfit import simulate

RNG = np.random.default_rng(0)
DATA = simulate(8, 6, n_trials=2)
LAYERS = {"input": DATA.inputs, "output": DATA.outputs}
NAMES, (_, N_STIMULI, N_CELLS) = list(DATA.stimuli), DATA.inputs.shape
RATE, ORDER = 10, np.concatenate([RNG.permutation(N_STIMULI) for _ in range(2)])
TRIAL = np.repeat([0, 1], N_STIMULI)
ONSETS = 2.3 + 4.1 * np.arange(len(ORDER))
EVENTS = pd.DataFrame({"onset": ONSETS.round(1), "odour": np.array(NAMES)[ORDER]})
# From 1 s before the onset: rest, a response whose mean is 1 and peak 1.9, and a large tail.
SHAPE = np.r_[np.zeros(10), np.linspace(0.1, 1.9, 10), np.full(10, 7.0)]
REST = RNG.uniform(5, 9, (2, N_STIMULI, N_CELLS))
WINDOWS = {"window": [0, 1], "baseline": [-1, 0]}
TIMED = ["window=[0,1]", "baseline=[-1,0]"]


def epochs(values):
    return REST[..., None] + values[..., None] * SHAPE


def trace(values):
    samples = np.full((round(ONSETS[-1] * RATE) + 30, N_CELLS), 99.0)
    for onset, trial, stimulus in zip(ONSETS, TRIAL, ORDER, strict=True):
        first = round(onset * RATE) - 10
        samples[first : first + 30] = epochs(values)[trial, stimulus].T
    return samples


def long_frame(values, *more):
    levels = [range(2), NAMES, [f"c{i}" for i in range(N_CELLS)], *more]
    index = pd.MultiIndex.from_product(levels, names=["rep", "odour", "cell", "t"][: len(levels)])
    return pd.Series(values.ravel(), index, name="F")


def trace_frame(values):
    frame = pd.DataFrame(trace(values)).add_prefix("c")
    return frame.set_axis(pd.Index(np.arange(len(frame)) / RATE, name="time"))


def new_nwb():
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("simulated", "test", datetime(2020, 1, 1, tzinfo=UTC))
    file.add_trial_column("odour", "the stimulus")
    for onset, odour in EVENTS.values:
        file.add_trial(start_time=onset, stop_time=onset + 1, odour=odour)
    return file


def write_nwb(path, file):
    with pytest.importorskip("pynwb").NWBHDF5IO(path, "w") as io:
        io.write(file)


def save_imaging(path, names=("even", "stamped")):
    """Both layers and a false cell in one plane, as two series: by rate, and by timestamps."""
    file, ophys = new_nwb(), pytest.importorskip("pynwb.ophys")
    plane = file.create_imaging_plane(
        name="plane", optical_channel=ophys.OpticalChannel(
            name="green", description="green", emission_lambda=520.0
        ),
        description="plane", device=file.create_device("scope"), excitation_lambda=920.0,
        indicator="GCaMP", location="bulb",
    )  # fmt: skip
    module = file.create_processing_module("ophys", "imaging")
    module.add(segmentation := ophys.ImageSegmentation())
    rois = segmentation.create_plane_segmentation("rois", plane, "PlaneSegmentation")
    rois.add_column("iscell", "verdict and probability")
    rois.add_column("layer", "which population")
    for layer, cell in [("input", 0), *((name, 1) for name in LAYERS for _ in range(N_CELLS))][
        ::-1
    ]:
        rois.add_roi(pixel_mask=[(0, 0, 1.0)], iscell=[cell, 0.9], layer=layer)
    samples = np.hstack([trace(DATA.inputs)[:, :1], *map(trace, LAYERS.values())])
    module.add(fluorescence := ophys.Fluorescence())
    times = np.arange(len(samples)) / RATE
    for name, first, clock in (
        (names[0], 5, {"rate": float(RATE), "starting_time": 0.5}),
        (names[1], 0, {"timestamps": times}),
    ):
        region = rois.create_roi_table_region("all", region=list(range(len(rois)))[::-1])
        fluorescence.create_roi_response_series(
            name=name, data=(samples[first:] - 3) / 0.25, conversion=0.25, offset=3.0,
            rois=region, unit="a.u.", **clock,
        )  # fmt: skip
    write_nwb(path, file)


def suite2p(path, values):
    path.parent.mkdir(parents=True)
    np.save(path, np.vstack([np.ones(len(trace(values))), trace(values).T]))
    np.save(path.with_name("iscell.npy"), np.c_[np.arange(N_CELLS + 1) > 0, np.ones(N_CELLS + 1)])


def fall(path, values):
    suite2p(path.with_name("F.npy"), values)
    content = {name: np.load(path.with_name(f"{name}.npy")) for name in ("F", "iscell")}
    scipy.io.savemat(path, content | {"Fneu": content["F"] / 2, "ops": {"fs": RATE, "nplanes": 1}})
