"""suite2p's traces: the .npy files in a plane's folder, or their export Fall.mat.

The .npy files are suite2p's own, and always count. The export goes stale when suite2p runs again.
It is still the only place where the frame rate can be read, since ops.npy is a pickle.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit.data.names import natural
from connfit.errors import InputError
from connfit.io.assembly import FileLayer
from connfit.io.formats import opened, variables
from connfit.io.options import Options
from connfit.io.recording import cut
from connfit.io.timeseries import array_recording
from connfit.io.variable import Content

TRACES = ("F", "Fneu", "spks", "F_chan2", "Fneu_chan2")
EXPORT = "Fall.mat"


def plane_file(folder: Path) -> Path | None:
    """The file that stands for a plane's folder, if it is one."""
    return next((file for file in (folder / "F.npy", folder / EXPORT) if file.is_file()), None)


def planes_in(folder: Path) -> list[Path]:
    """The file of each plane, if this is the folder in which suite2p keeps its planes."""
    planes = [path for path in folder.glob("plane*") if re.fullmatch(r"plane\d+", path.name)]
    files = map(plane_file, sorted(planes, key=lambda path: natural(path.name)))
    return [file for file in files if file]


def without_combined(files: list[Path]) -> list[Path]:
    """The files, less any in a folder ``combined`` that repeats planes which are also listed."""
    folders = {file.resolve().parent for file in files}
    kept = []
    for file in files:
        folder = file.resolve().parent
        planes = [x.parent for x in planes_in(folder.parent)] if folder.name == "combined" else []
        if folders.isdisjoint(planes):
            kept.append(file)
        elif not folders.issuperset(planes) or not _have_same_cells(folder, planes):
            raise InputError(
                f"{file.parent} holds the ROIs of the planes beside it again, but not the same "
                "cells as the planes that are listed. Name either that folder or the planes, "
                "whichever you curated."
            )
    return kept


def _have_same_cells(combined: Path, planes: list[Path]) -> bool:
    files = [folder / "iscell.npy" for folder in (combined, *planes)]
    if not all(file.is_file() for file in files):
        return True
    of_all, *of_each = map(_verdicts_in, files)
    return np.array_equal(of_all, np.concatenate(of_each))


def _verdicts_in(file: Path) -> Any:
    with opened(file):
        return _verdicts(variables(file))


def _verdicts(content: Content) -> Any:
    """1 for each ROI that is a cell. The second column of iscell is only a probability."""
    is_cell = np.asarray(content["iscell"].load())
    return (is_cell[:, 0] if is_cell.ndim == 2 else is_cell).astype(int)


def is_suite2p(path: Path, content: Content) -> bool:
    """Whether a file holds suite2p's traces, and has its verdicts on the ROIs in or beside it."""
    if path.suffix == ".npy":
        return path.stem in TRACES and path.with_name("iscell.npy").is_file()
    return {"F", "iscell"} <= content.keys()


def read_suite2p(path: Path, content: Content, options: Options) -> FileLayer:
    """The responses of the ROIs that suite2p, or its user, took for cells."""
    name = options.variable or (path.stem if path.suffix == ".npy" else "F")
    notes = [f"{path}: read suite2p's {name} as it is, with no neuropil subtracted."]
    if path.suffix == ".npy":
        content = _plane_content(path.parent, notes)
    elif path.name == EXPORT:
        _check_not_stale(path, content, name)

    about_rois: dict[str, Any] = {}
    # Curation rewrites iscell.npy alone, so that file counts even beside an export.
    curated = path.with_name("iscell.npy")
    if curated.is_file():
        about_rois["iscell"] = _verdicts_in(curated)
        notes.append(f"{path}: chose the ROIs by the iscell.npy beside it.")
    elif "iscell" in content:
        about_rois["iscell"] = _verdicts(content)
        notes.append(f"{path}: chose the ROIs by its iscell.")
    else:
        notes.append(f"{path} has no iscell.npy beside it, so all its ROIs were kept.")
    if about_rois:
        about_rois["id"] = range(len(about_rois["iscell"]))

    rate = options.rate
    if rate is None and options.time is None and "ops.fs" in content:
        rate = float(content["ops.fs"].load())
        notes.append(f"{path}: took the rate of {rate:g} frames per second from ops.fs.")
    options = replace(options, variable=name, axes=options.axes or ("channel", "time"), rate=rate)
    if name in TRACES and path.suffix == ".npy" and path.with_stem(name).is_file():
        path = path.with_stem(name)
    recording = array_recording(path, content, options, about_rois)
    recording.notes += notes
    return cut(recording, options)


def _own_traces(folder: Path) -> Content:
    content: Content = {}
    for name in TRACES:
        file = folder / f"{name}.npy"
        if file.is_file():
            with opened(file):
                content |= variables(file)
    return content


def _plane_content(folder: Path, notes: list[str]) -> Content:
    """suite2p's own traces and, if the export is of the same run, what only that holds."""
    own, export = _own_traces(folder), folder / EXPORT
    if not export.is_file():
        return own
    with opened(export):
        exported = variables(export)
        if "F" in own and "F" in exported and _agree(exported, own, "F"):
            return exported | own
    notes.append(f"{export} differs from the .npy files beside it, and was not used.")
    return own


def _agree(exported: Content, own: Content, name: str) -> bool:
    """Whether an exported array is suite2p's own, but for ROIs that merging has added since."""
    old, new = np.atleast_2d(exported[name].load()), (own[name].on_disk or own[name].load)()
    if old.shape[1:] != new.shape[1:] or len(old) > len(new):
        return False
    return all(np.allclose(x, y, equal_nan=True) for x, y in zip(old, new, strict=False))


def _check_not_stale(export: Path, exported: Content, variable: str) -> None:
    own = _own_traces(export.parent)
    for name in dict.fromkeys(["F", variable]):
        if name in own and name in exported and not _agree(exported, own, name):
            raise InputError(
                f"The {name} in {export} differs from suite2p's own {name}.npy beside it. If "
                f"suite2p ran again after the export, name the folder {export.parent}. If you "
                "changed the export yourself, give it another name."
            )
