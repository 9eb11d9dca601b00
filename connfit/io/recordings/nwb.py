"""A series or the units of an NWB file, read through pynwb one window or one unit at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from connfit._arrays import Array, Index
from connfit.data.layer import Layer
from connfit.data.names import listed
from connfit.errors import InputError
from connfit.io.options import Options
from connfit.io.recordings.onsets import Recording, cut, side_table
from connfit.io.recordings.windows import Clock, Trials
from connfit.io.table import Table


def is_nwb(path: Path) -> bool:
    return path.suffix.lower() == ".nwb" and "nwb_version" in h5py.File(path).attrs


class Session:
    """An open NWB file. ``recordings`` and ``tables`` are keyed by their paths in it."""

    def __init__(self, path: Path, io: Any) -> None:
        from pynwb import TimeSeries
        from pynwb.core import DynamicTable

        self.path = path
        self.recordings: dict[str, Any] = {}
        self.tables: dict[str, Any] = {}
        self.invalid: Any = ()
        for item in io.read().objects.values():
            name = io.manager.get_builder(item).path.removeprefix("root/")
            columns = item.colnames if isinstance(item, DynamicTable) and len(item) else ()
            shape = getattr(item.data, "shape", ()) if isinstance(item, TimeSeries) else ()
            if columns and name == "intervals/invalid_times":
                self.invalid = np.c_[item["start_time"][:], item["stop_time"][:]]
            elif "spike_times" in columns or len(shape) in (1, 2):
                self.recordings[name] = item
            elif {"start_time", "timestamp"} & set(columns) or (columns and "stimulus/" in name):
                self.tables[name] = item
        self.recordings = dict(sorted(self.recordings.items()))

    def populations(self) -> list[str]:
        """The recordings of neurons, as opposed to series such as the running speed."""
        kinds = ("spike_times", "rois")
        found = [name for name, x in self.recordings.items() if any(hasattr(x, k) for k in kinds)]
        return found or list(self.recordings)

    def events(self, options: Options) -> Table:
        if options.onsets and Path(options.onsets).suffix:
            return side_table(options.onsets, options)
        usual = ["intervals/trials"] if "intervals/trials" in self.tables else list(self.tables)
        name = self._chosen(self.tables, options.onsets, usual, options.prefix + "onsets")
        return Table.of(f"{self.path}, {name}", _columns(self.tables[name]), options)

    def recording(self, options: Options) -> Recording:
        given = options.variable and options.variable.strip("/").removesuffix("/data")
        name = self._chosen(self.recordings, given, self.populations(), options.prefix + "variable")
        item, source = self.recordings[name], f"{self.path}, {name}"
        recording = (_units if hasattr(item, "spike_times") else _series)(source, item, options)
        return replace(recording, invalid=self.invalid)

    def _chosen(self, items: dict[str, Any], given: Any, usual: list[str], option: str) -> str:
        """The item with this path, or else the only one that has this name as part of its path."""
        found, what = usual, "table of onsets" if items is self.tables else "series or units"
        if given is not None:
            found = [given] if given in items else [x for x in items if f"/{given}/" in f"/{x}/"]
        if len(found) != 1:
            choices = f"one of: {listed(found or items, 20)}" if items else "a file that has one"
            raise InputError(
                f"{self.path} has {'more than one' if found else 'no'} {what}"
                f"{f' named {given!r}' if given else ''}. Set {option} to {choices}."
            )
        return found[0]


@contextmanager
def session(path: Path) -> Iterator[Session]:
    try:
        from pynwb import NWBHDF5IO
    except ImportError as error:
        raise InputError(f"Reading {path} needs pynwb. Install it, or connfit[nwb].") from error
    with NWBHDF5IO(path, "r") as io:
        yield Session(path, io)


def read_nwb(path: Path, options: Options) -> Layer:
    options.refuse(("columns", "axes", "time", "rate", "start", "channel_names"), "an NWB file")
    with session(path) as file:
        Trials(str(path), np.zeros(0), options)  # asks for a window before anything else
        recording = file.recording(options)
        if "iscell" in recording.channels.header and "iscell" not in options.conditions():
            recording.notes.append(
                f"{recording.source}: ROIs were kept whatever iscell says. To keep only the cells, "
                f"add iscell=1 to {options.prefix}where."
            )
        return cut(recording, options, file.events(options))


def _columns(table: Any) -> dict[str, Any]:
    """The columns of an NWB table that hold a number, a text or a list of texts in each row."""
    columns = {"id": table.id.data[:]}
    for name in table.colnames:
        column = table[name]
        flat = getattr(column, "target", column)
        # Other columns refer to another table, or hold lists of lists.
        if hasattr(flat, "table") or hasattr(flat, "target") or not len(flat.data):
            continue
        if flat is not column:
            if isinstance(flat.data[0], str | bytes):
                columns[name] = ["+".join(map(_text, row)) for row in column[:]]
        elif np.isscalar(column[0]):
            columns[name] = column[:]
        elif name == "iscell":
            # suite2p stores its verdict and then its probability.
            columns[name] = column.data[:, 0]
    return columns


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _series(source: str, series: Any, options: Options) -> Recording:
    data = series.data
    count = data.shape[1] if len(data.shape) == 2 else 1
    region = getattr(series, "rois", None) or getattr(series, "electrodes", None)
    columns: dict[str, Any] = {"id": range(count)}
    if region is not None:
        rows = region.data[:]
        if len(rows) != count:
            raise InputError(
                f"{source} has shape {data.shape} and refers to {len(rows)} channels. NWB puts "
                "time on the first axis: write the file again that way."
            )
        columns = {name: np.asarray(x)[rows] for name, x in _columns(region.table).items()}
        if hasattr(region.table, "imaging_plane"):
            columns.setdefault("location", [region.table.imaging_plane.location] * count)
    gains = np.full(count, float(series.conversion))
    if getattr(series, "channel_conversion", None) is not None:
        gains *= series.channel_conversion[:]

    def read(part: slice, wanted: Index) -> Array:
        # Whole rows are read, so the block is cut down before it is widened to float64.
        step = max(2_000_000 // count, 1)
        blocks = [
            data[first : min(first + step, part.stop)].reshape(-1, count)[:, wanted]
            for first in range(part.start, part.stop, step)
        ]
        return np.concatenate(blocks) * gains[wanted] + float(series.offset)

    if series.timestamps is None:
        clock = Clock(source, len(data), float(series.rate), float(series.starting_time))
    else:
        clock = Clock.of(source, len(data), options, np.asarray(series.timestamps[:], dtype=float))
    return Recording(source, Table.of(source, columns, options), clock=clock, read=read)


def _units(source: str, units: Any, options: Options) -> Recording:
    columns = _columns(units)
    if "location" not in columns and "electrodes" in units.colnames:
        places = list(map(_text, units.electrodes.table["location"][:]))
        rows = (units["electrodes"].get(i, index=True) for i in range(len(units)))
        columns["location"] = ["+".join(sorted({places[j] for j in np.ravel(x)})) for x in rows]
    elif "location" not in columns and "electrode_group" in units.colnames:
        columns["location"] = [group.location for group in units["electrode_group"][:]]

    def trains(wanted: Index) -> Iterator[tuple[Array, Any]]:
        for i in wanted.tolist():
            intervals = units["obs_intervals"][i] if "obs_intervals" in units.colnames else None
            yield np.asarray(units["spike_times"][i], dtype=float), intervals

    return Recording(source, Table.of(source, columns, options), units=trains)
