"""A folder of spikes sorted by Kilosort, with the labels of phy if it was curated there."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit.data.names import words
from connfit.errors import InputError
from connfit.io.arrays import NAME, axis_table, check_count
from connfit.io.assembly import FileLayer
from connfit.io.onsets import side_table
from connfit.io.options import Options
from connfit.io.recording import Recording, cut, trains_by_code
from connfit.io.sampling import check_rate

SPIKE_TIMES = "spike_times.npy"
# Before curation there may be no clusters yet, and a unit is a template.
_UNIT_FILES = ("spike_clusters.npy", "spike_templates.npy")
# Where tables share a column, the last counts: cluster_group is the one that phy curates.
_LABEL_FILES = (
    "cluster_info.tsv",
    "cluster_KSLabel.tsv",
    "cluster_groups.csv",
    "cluster_group.tsv",
)
_SAMPLE_RATE = re.compile(r"^[^#\w]*sample_rate\s*=\s*([\d.eE+_]+)\s*(?:#.*)?$", re.MULTILINE)


def is_kilosort(path: Path) -> bool:
    """Whether this is Kilosort's file of spike times, with the spikes' units beside it."""
    return path.name == SPIKE_TIMES and any(path.with_name(x).is_file() for x in _UNIT_FILES)


def read_kilosort(path: Path, options: Options) -> FileLayer:
    """The responses of the units that are not marked as noise. ``path`` is spike_times.npy."""
    stated = _stated_rate(path.with_name("params.py"))
    if stated:
        check_rate(str(path), "params.py", stated, options)
    rate = options.rate or stated
    if not rate or options.onsets is None:
        raise InputError(
            f"{path} holds Kilosort's spike times. They need {options.prefix}onsets, and a line "
            f"such as `sample_rate = 30000.0` in params.py beside it, or else {options.prefix}rate."
        )
    options = replace(options, rate=rate)
    unit_file = next(file for file in map(path.with_name, _UNIT_FILES) if file.is_file())
    samples = np.load(path, allow_pickle=False).ravel().astype(float)
    ids, codes = np.unique(np.load(unit_file, allow_pickle=False).ravel(), return_inverse=True)
    check_count(str(path), "units", codes, len(samples), options)
    labels = _unit_labels(path.parent, ids)
    channels = axis_table(str(path), len(ids), options, {NAME: ids} | labels)
    notes = [f"{path}: {rate:g} samples a second, with the units in {unit_file.name}."]
    return cut(Recording(str(path), channels, trains_by_code(samples, codes), notes), options)


def _stated_rate(params: Path) -> float | None:
    """The rate in params.py, which is read as text and never run."""
    if not params.is_file():
        return None
    rates = _SAMPLE_RATE.findall(params.read_text("utf-8", errors="replace"))
    return float(rates[-1]) if rates else None


def _unit_labels(folder: Path, ids: Any) -> dict[str, list[str]]:
    """The columns of the folder's tables, in lower case, with an entry for each of these units."""
    labels: dict[str, list[str]] = {}
    for name in _LABEL_FILES:
        file = folder / name
        # Until a unit has been labelled, phy writes only a header.
        if not file.is_file() or len(file.read_bytes().strip().splitlines()) < 2:
            continue
        table = side_table(file, Options())
        frame = pd.DataFrame({x.lower(): table.texts(i) for i, x in enumerate(table.header)})
        id_column = next((x for x in frame if "id" in words(x)), frame.columns[0])
        frame.index = frame[id_column]
        labels |= frame.reindex(ids.astype(str), fill_value="").to_dict("list")
    # Until phy has been used, Kilosort's own labels are the only ones, even in cluster_group.tsv.
    if "kslabel" in labels and not any(labels.get("group", ())):
        labels["group"] = labels["kslabel"]
    return labels
