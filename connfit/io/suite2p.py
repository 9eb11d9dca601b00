"""suite2p's traces: the .npy files in a plane's folder, or their export Fall.mat."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from connfit.io.assembly import FileLayer
from connfit.io.formats import variables
from connfit.io.options import Options
from connfit.io.recording import cut
from connfit.io.timeseries import array_recording
from connfit.io.variable import Content

TRACES = ("F", "Fneu", "spks", "F_chan2", "Fneu_chan2")


def is_suite2p(path: Path, content: Content) -> bool:
    """Whether a file holds suite2p's traces, and has its verdicts on the ROIs in or beside it."""
    if path.suffix == ".npy":
        return path.stem in TRACES and path.with_name("iscell.npy").is_file()
    return {"F", "iscell"} <= content.keys()


def read_suite2p(path: Path, content: Content, options: Options) -> FileLayer:
    """The responses of the ROIs that suite2p, or its user, took for cells."""
    name = options.variable or (path.stem if path.suffix == ".npy" else "F")
    notes = [f"{path}: read suite2p's {name} as it is, with no neuropil subtracted."]
    # Curation rewrites iscell.npy alone, so that file counts even beside an export.
    curated = path.with_name("iscell.npy")
    if curated.is_file():
        is_cell = np.asarray(variables(curated)["iscell"].load())
        notes.append(f"{path}: chose the ROIs by the iscell.npy beside it.")
    else:
        is_cell = np.asarray(content["iscell"].load())
        notes.append(f"{path}: chose the ROIs by its iscell.")
    if is_cell.ndim == 2:
        is_cell = is_cell[:, 0]  # the second column is the classifier's probability
    rate = options.rate
    if rate is None and options.time is None and "ops.fs" in content:
        rate = float(content["ops.fs"].load())
        notes.append(f"{path}: took the rate of {rate:g} frames per second from ops.fs.")
    options = replace(
        options,
        variable=name,
        axes=options.axes or ("channel", "time"),
        rate=rate,
        where={"iscell": ["1"]} | options.conditions(),
    )
    about_rois = {"iscell": is_cell.astype(int), "id": range(len(is_cell))}
    recording = array_recording(path, content, options, about_rois)
    recording.notes += notes
    return cut(recording, options)


def read_without_verdicts(path: Path, content: Content, options: Options) -> FileLayer:
    """The responses of all ROIs, in a file such as F.npy that was taken out of its folder."""
    options = replace(options, axes=options.axes or ("channel", "time"))
    recording = array_recording(path, content, options)
    recording.notes.append(f"{path} has no iscell.npy beside it, so all its ROIs were kept.")
    return cut(recording, options)
