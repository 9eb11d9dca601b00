"""The table that says when each stimulus came: which columns say so, and the times in them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.names import duplicates, listed, suggests, words
from connfit.errors import InputError
from connfit.io.formats import opened, read_grid
from connfit.io.options import Options
from connfit.io.table import Table
from connfit.io.windows import Clock

_STARTS = {"onset", "onsets", "start", "on", "open", "opens", "opened", "opening", "delivery"}
_ENDS = {"stop", "end", "off", "offset", "duration", "close", "closed"}


def side_table(name: str | Path, options: Options) -> Table:
    """A table beside a recording, such as its onsets. It shares the options for text files."""
    path = Path(name).expanduser()
    with opened(path, tables_only=True):
        plain = replace(options, header=True, skip_rows=0)
        table = Table(read_grid(path, plain, names_first=False), 1).tidied()
    if any(heading and table.grid.number(heading) is not None for heading in table.header):
        raise InputError(f"{path} needs a header, such as: onset,stimulus")
    return table


def onset_column(events: Table) -> int:
    """The column that ``onset`` names, or else the only one that can hold the onsets."""
    header = events.header
    # A flag such as light_on is named like a start, but has few different values.
    starts = [
        i
        for i, times in _time_columns(events).items()
        if 2 * len(np.unique(times)) > np.isfinite(times).sum()
        and (_has_word(header[i], _STARTS) or suggests(header[i], "stimulus"))
    ]
    # A lone column that is named like a time has its faults named when it is read.
    named = [i for i, name in enumerate(header) if _is_a_time(name) and not _has_word(name, _ENDS)]
    numeric = list(_numeric_columns(events)) if len(header) == 2 else []
    candidates = events.places("onset") or starts or named or numeric
    return _only_column(events, candidates, "onset", "the times of the onsets")


def stimulus_columns(events: Table, onset: int) -> list[int]:
    """The columns that ``stimulus`` names, or else the only one that can name the stimuli."""
    if events.options.stimulus:
        return events.places("stimulus")
    headings = {
        i: name
        for i, name in enumerate(events.header)
        if i != onset and name not in ("", "id", "tags") and not _is_a_time(name)
    }
    named = [i for i, name in headings.items() if suggests(name, "stimulus")]
    unnumbered = [i for i, name in headings.items() if not _numbers_trials(name)]
    candidates = named or unnumbered or events.find("tags")
    return [_only_column(events, candidates, "stimulus", "the names of the stimuli")]


def onset_times(events: Table, column: int, clock: Clock | None) -> Array:
    """The onset of each row on the recording's clock; NaN where it has none.

    Args:
        clock: of a trace; None for spike times.
    """
    name, options = events.name(column), events.options
    onsets = events.values(column, "Give every onset as a number of seconds.")
    if np.isinf(onsets).any() or np.isnan(onsets).all() or suggests(name, "other unit"):
        raise InputError(f"{events.source} seems not to give {name!r} in seconds. Convert it.")
    repeated = duplicates(map(str, onsets[~np.isnan(onsets)]))
    if repeated:
        raise InputError(
            f"{events.source} has several onsets at {repeated[0]}. Give each trial once, in time "
            f"from the start of the recording, or choose rows with {options.prefix}where."
        )
    if suggests(name, "ticks"):
        if clock is not None:
            return clock.time(onsets)
        if options.rate is None:
            raise InputError(
                f"{events.source} counts {name!r} in samples. Set {options.prefix}rate."
            )
        return onsets / options.rate
    if clock is not None and clock.unit != "s":
        raise InputError(
            f"{clock.source} does not say how fast it was sampled. Set {options.prefix}rate to the "
            "samples per second or, if the onsets count frames, head their column 'frame'."
        )
    return onsets


def column_notes(events: Table, onset: int, stimulus: list[int], stimuli: Any) -> list[str]:
    """Which columns were used, and which others, such as a concentration, may have been meant."""
    prefix, used = events.options.prefix, {onset, *stimulus, *events.places("trial")}
    notes = [
        f"{len(stimuli)} onsets from {events.name(onset)!r}, with the stimuli in "
        f"{listed(map(events.name, stimulus))}"
    ]
    times = [events.name(i) for i in _time_columns(events) if i not in used]
    if times and not events.options.onset:
        notes.append(f"if the stimulus came at {listed(times)} instead, set {prefix}onset to it")
    mixed = []
    for i, name in enumerate(events.header):
        if i in used or suggests(name, "trial") or _is_a_time(name):
            continue
        labels = events.texts(i)
        splits_stimuli = len(set(zip(stimuli, labels, strict=True))) > len(set(stimuli))
        if splits_stimuli and 2 * len(set(labels)) <= len(stimuli):
            mixed.append(name)
    if mixed:
        notes.append(
            f"trials that differ in {listed(mixed)} were taken for repeats of one stimulus. To "
            f"keep them apart, add such a column to {prefix}stimulus"
        )
    return [f"{events.source}: {note}." for note in notes]


def _numeric_columns(events: Table) -> dict[int, Array]:
    columns = {i: events.numbers(i) for i in range(len(events.header))}
    return {i: values for i, values in columns.items() if values is not None}


def _time_columns(events: Table) -> dict[int, Array]:
    """The columns of numbers that are named like a time, or mostly fall inside their trials."""
    numeric = _numeric_columns(events)
    by_name = {events.header[i]: values for i, values in numeric.items()}
    start, stop = by_name.get("start_time", np.inf), by_name.get("stop_time", np.inf)
    times = {}
    for i, values in numeric.items():
        name = events.header[i]
        inside_trials = np.mean((start <= values) & (values <= stop)) > 0.5
        if (_is_a_time(name) or inside_trials) and not _has_word(name, _ENDS):
            times[i] = values
    return times


def _has_word(name: str, vocabulary: set[str]) -> bool:
    return not vocabulary.isdisjoint(words(name))


def _is_a_time(name: str) -> bool:
    return suggests(name, "onset", "time") or _has_word(name, _STARTS | _ENDS)


def _numbers_trials(name: str) -> bool:
    """Whether a heading is like ``trial`` or ``run``, and unlike ``trial_type``."""
    return suggests(name, "trial") and "type" not in name


def _only_column(events: Table, candidates: list[int], option: str, content: str) -> int:
    if len(candidates) != 1:
        choices = [events.name(i) for i in candidates] or events.header
        raise InputError(
            f"It is unclear which column of {events.source} holds {content}. Set "
            f"{events.options.prefix}{option} to one of: {listed(choices, 20)}."
        )
    return candidates[0]
