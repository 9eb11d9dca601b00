"""A series or the units of an NWB file, read through pynwb one window or one unit at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from connfit._arrays import Array, Index
from connfit.data.names import listed
from connfit.errors import InputError
from connfit.io.assembly import FileLayer
from connfit.io.onsets import side_table
from connfit.io.options import Options
from connfit.io.recording import Recording, SpikeTrains, Traces, cut
from connfit.io.spikes import Unit
from connfit.io.table import Table, as_text
from connfit.io.windows import VALUES_PER_READ, Clock, no_intervals, require_window

_TRIALS = "intervals/trials"
_INVALID_TIMES = "intervals/invalid_times"


def is_nwb(path: Path) -> bool:
    if path.suffix.lower() != ".nwb":
        return False
    with h5py.File(path) as file:
        return "nwb_version" in file.attrs


def read_nwb(path: Path, options: Options) -> FileLayer:
    """The responses of one series, or of the units, to the trials of an NWB file."""
    options.refuse(("columns", "axes", "time", "rate", "start", "channel_names"), "an NWB file")
    with session(path) as file:
        require_window(str(path), options)
        return cut(file.recording(options), options, file.events(options))


class Session:
    """An open NWB file.

    Attributes:
        recordings: its series and its tables of units, by their paths in the file.
        tables: its tables that may hold onsets, by their paths.
        invalid: intervals × (start, end) that it marks as invalid.
    """

    def __init__(self, path: Path, io: Any) -> None:
        from pynwb import TimeSeries
        from pynwb.core import DynamicTable

        self.path = path
        self.tables: dict[str, Any] = {}
        self.invalid = no_intervals()
        recordings = {}
        for item in io.read().objects.values():
            name = io.manager.get_builder(item).path.removeprefix("root/")
            if isinstance(item, TimeSeries) and len(getattr(item.data, "shape", ())) in (1, 2):
                recordings[name] = item
            if not isinstance(item, DynamicTable) or not len(item) or not item.colnames:
                continue
            if name == _INVALID_TIMES:
                self.invalid = np.column_stack([item["start_time"][:], item["stop_time"][:]])
            elif "spike_times" in item.colnames:
                recordings[name] = item
            elif {"start_time", "timestamp"} & set(item.colnames) or "stimulus/" in name:
                self.tables[name] = item
        self.recordings: dict[str, Any] = dict(sorted(recordings.items()))

    def populations(self) -> list[str]:
        """The paths of the recordings of neurons, as opposed to series such as running speed."""
        neural = [
            name
            for name, item in self.recordings.items()
            if hasattr(item, "spike_times") or hasattr(item, "rois")
        ]
        return neural or list(self.recordings)

    def events(self, options: Options) -> Table:
        """The file or the table that ``onsets`` names, or else the trials."""
        if options.onsets and Path(options.onsets).suffix:
            return side_table(options.onsets, options)
        usual = [_TRIALS] if _TRIALS in self.tables else list(self.tables)
        option = options.prefix + "onsets"
        name = self._choose(self.tables, options.onsets, usual, "table of onsets", option)
        # An empty text is how NWB says that a trial has no such label.
        columns = {
            heading: [as_text(value).strip() or "n/a" for value in values]
            for heading, values in _columns(self.tables[name]).items()
        }
        return Table.of(f"{self.path}, {name}", columns, options)

    def recording(self, options: Options) -> Recording:
        """The series or the units that ``variable`` names, or else the only population."""
        given = options.variable and options.variable.strip("/").removesuffix("/data")
        option = options.prefix + "variable"
        name = self._choose(self.recordings, given, self.populations(), "series or units", option)
        item, source = self.recordings[name], f"{self.path}, {name}"
        signal: Traces | SpikeTrains
        if hasattr(item, "spike_times"):
            columns, signal = _unit_columns(item), _spike_trains(item)
        else:
            columns, signal = _series_columns(source, item), _traces(source, item, options)
        return Recording(source, Table.of(source, columns, options), signal, invalid=self.invalid)

    def _choose(
        self, items: dict[str, Any], given: str | None, usual: list[str], what: str, option: str
    ) -> str:
        """The given path, or the only one that it is a part of; with none, the only usual one."""
        if given is None:
            matches = usual
        elif given in items:
            matches = [given]
        else:
            matches = [name for name in items if f"/{given}/" in f"/{name}/"]
        if len(matches) == 1:
            return matches[0]
        how_many = "more than one" if matches else "no"
        named = f" named {given!r}" if given else ""
        choices = f"one of: {listed(matches or items, 20)}" if items else "a file that has one"
        raise InputError(f"{self.path} has {how_many} {what}{named}. Set {option} to {choices}.")


@contextmanager
def session(path: Path) -> Iterator[Session]:
    """Open an NWB file. Its recordings can be read only while it is open."""
    try:
        from pynwb import NWBHDF5IO
    except ImportError as error:
        raise InputError(f"Reading {path} needs pynwb. Install it, or connfit[nwb].") from error
    with NWBHDF5IO(path, "r") as io:
        yield Session(path, io)


def _columns(table: Any) -> dict[str, Any]:
    """The columns of an NWB table that hold a number, a text or a list of texts in each row."""
    columns = {"id": table.id.data[:]}
    for name in table.colnames:
        column = table[name]
        # A column of lists is an index into a flat target.
        holds_lists = hasattr(column, "target")
        entries = column.target if holds_lists else column
        refers_elsewhere = hasattr(entries, "table") or hasattr(entries, "target")
        if refers_elsewhere or not len(entries.data):
            continue
        if holds_lists:
            if isinstance(entries.data[0], str | bytes):
                columns[name] = ["+".join(map(as_text, row)) for row in column[:]]
        elif np.isscalar(column[0]):
            columns[name] = column[:]
        elif name == "iscell":
            # suite2p stores its verdict and then its probability.
            columns[name] = column.data[:, 0]
    return columns


def _count_channels(series: Any) -> int:
    return int(series.data.shape[1]) if len(series.data.shape) == 2 else 1


def _series_columns(source: str, series: Any) -> dict[str, Any]:
    """What the table of ROIs or electrodes says about each channel of a series."""
    n_channels = _count_channels(series)
    region = getattr(series, "rois", None) or getattr(series, "electrodes", None)
    if region is None:
        return {"id": range(n_channels)}
    rows = region.data[:]
    if len(rows) != n_channels:
        raise InputError(
            f"{source} has shape {series.data.shape} and refers to {len(rows)} channels. NWB puts "
            "time on the first axis: write the file again that way."
        )
    columns: dict[str, Any] = {
        name: np.asarray(values)[rows] for name, values in _columns(region.table).items()
    }
    if hasattr(region.table, "imaging_plane"):
        columns.setdefault("location", [region.table.imaging_plane.location] * n_channels)
    return columns


def _traces(source: str, series: Any, options: Options) -> Traces:
    """A series in its own unit: NWB stores raw values, with a conversion and an offset."""
    data, n_channels = series.data, _count_channels(series)
    gains = np.full(n_channels, float(series.conversion))
    if getattr(series, "channel_conversion", None) is not None:
        gains *= series.channel_conversion[:]
    samples_per_read = max(VALUES_PER_READ // n_channels, 1)

    def read(samples: slice, positions: Index) -> Array:
        # Whole rows are read, so each block is cut down before it is widened to float64.
        blocks = []
        for first in range(samples.start, samples.stop, samples_per_read):
            rows = data[first : min(first + samples_per_read, samples.stop)]
            blocks.append(rows.reshape(-1, n_channels)[:, positions])
        return np.concatenate(blocks) * gains[positions] + float(series.offset)

    if series.timestamps is None:
        clock = Clock(source, len(data), float(series.rate), float(series.starting_time))
    else:
        clock = Clock.of(source, len(data), options, np.asarray(series.timestamps[:], dtype=float))
    return Traces(clock, read)


def _unit_columns(units: Any) -> dict[str, Any]:
    """The columns of a table of units, with the location of each unit's electrodes."""
    columns = _columns(units)
    if "location" in columns:
        return columns
    if "electrodes" in units.colnames:
        locations = [as_text(location) for location in units.electrodes.table["location"][:]]
        columns["location"] = []
        for i in range(len(units)):
            electrodes = np.ravel(units["electrodes"].get(i, index=True))
            columns["location"].append("+".join(sorted({locations[j] for j in electrodes})))
    elif "electrode_group" in units.colnames:
        columns["location"] = [group.location for group in units["electrode_group"][:]]
    return columns


def _spike_trains(units: Any) -> SpikeTrains:
    def read(positions: Index) -> Iterator[Unit]:
        for i in positions.tolist():
            observed = units["obs_intervals"][i] if "obs_intervals" in units.colnames else None
            yield Unit(np.asarray(units["spike_times"][i], dtype=float), observed)

    return SpikeTrains(read)
