"""The table that says when each stimulus came: which of its columns and rows count.

A column is taken without an option only if no other can be meant. Where one could be, the error
shows the option for each reading.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.data.names import duplicates, listed, suggests, words
from connfit.errors import InputError
from connfit.io.assembly import joined
from connfit.io.checks import condition_among_trials, question_of_conditions
from connfit.io.formats import opened, read_grid
from connfit.io.options import Options
from connfit.io.table import Table, is_among
from connfit.io.windows import Clock

_STARTS = {"onset", "onsets", "start", "on", "open", "opens", "opened", "opening", "delivery"}
_ENDS = {"stop", "end", "off", "offset", "duration", "close", "closed"}
# Words for what the animal did in a trial, which is neither the stimulus nor its onset.
_BEHAVIOUR = {
    *("response", "reaction", "rt", "choice", "correct", "accuracy", "outcome", "result"),
    *("hit", "miss", "lick", "licks", "licked", "reward", "rewarded", "feedback"),
}
_SESSIONS = {"session", "ses", "run", "recording", "file", "day", "date", "subject"}
# How tables say that an event has no stimulus. None may be a blank, and Na is sodium.
_NO_STIMULUS = ("n/a", "N/A", "#N/A", "NA", "<NA>", "nan", "NaN", "NAN", "null", "NULL")
_ONSET_REMEDY = "Give every onset as a number of seconds."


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
    onset = _only_column(events, candidates, "onset", "the times of the onsets")
    if not events.options.onset:
        _check_no_rival_time(events, onset)
    return onset


def _check_no_rival_time(events: Table, onset: int) -> None:
    """The start of a trial is not the onset of its stimulus, if the table has a time for that."""
    name, starts = events.name(onset), events.numbers(onset)
    is_onset = _has_word(name, _STARTS - {"start"}) or suggests(name, "stimulus")
    if (is_onset and not suggests(name, "trial")) or starts is None or len(starts) < 2:
        return
    spacing = np.median(np.diff(np.sort(starts[np.isfinite(starts)])))
    for i, times in _numeric_columns(events).items():
        other, given = events.name(i), np.isfinite(times)
        if i == onset or other == "id" or _has_word(other, _ENDS | _BEHAVIOUR):
            continue
        if _numbers_trials(other) and not _is_a_time(other):
            continue
        near = (abs(times - starts) < spacing) & (times != starts)
        is_varied = 2 * len(np.unique(times[given])) > max(given.sum(), 4)
        if is_varied and (2 * near.sum() > given.sum() or suggests(other, "ticks")):
            prefix = events.options.prefix
            raise InputError(
                f"In {events.source}, the stimulus may have come at {name!r} or at {other!r}. Set "
                f"{prefix}onset={name} or {prefix}onset={other}."
            )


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
    of_bids = [i for i, name in headings.items() if words(name) == ["trial", "type"]]
    candidates = named or of_bids or unnumbered or events.find("tags")
    return [_only_column(events, candidates, "stimulus", "the names of the stimuli")]


def onset_times(events: Table, column: int, clock: Clock | None) -> Array:
    """The onset of each row on the recording's clock; NaN where it has none.

    Args:
        clock: of a trace; None for spike times.
    """
    name, options = events.name(column), events.options
    onsets = events.values(column, _ONSET_REMEDY)
    if np.isinf(onsets).any():
        line = events.lines[np.isinf(onsets).argmax()]
        raise InputError(f"{events.source}, line {line} has an infinite onset. {_ONSET_REMEDY}")
    if np.isnan(onsets).all() or suggests(name, "other unit"):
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


def drop_untyped(events: Table, onset: int, stimulus: list[int]) -> None:
    """Drop the events that have no stimulus, and the trials that were given up before it came."""
    _check_no_bare_onset(events, onset)
    spellings = [text for text in _NO_STIMULUS if text not in events.options.keep]
    parts = [events.texts(i) for i in stimulus]
    is_untyped = np.all([is_among(part, [*spellings, ""]) for part in parts], axis=0)
    has_onset = np.isfinite(events.values(onset, _ONSET_REMEDY))
    is_empty = has_onset & (parts[0] == "")
    if is_empty.any():
        raise _empty_stimulus(events, events.lines[is_empty.argmax()])
    if is_untyped.all():
        raise InputError(
            f"No event of {events.source} has a stimulus in {events.name(stimulus[0])!r}. Set "
            f"{events.options.prefix}stimulus to the column that names them."
        )
    if (is_untyped & has_onset).any():
        spelling = parts[0][is_untyped & has_onset][0]
        events.notes.append(
            f"{events.source}: left out {(is_untyped & has_onset).sum()} events whose stimulus is "
            f"{spelling!r}. If that is its name, set {events.options.prefix}keep={spelling}."
        )
    events.keep(0, ~is_untyped)


def _check_no_bare_onset(events: Table, onset: int) -> None:
    """A row with only a first cell was dropped as a footnote. If that is an onset, it is none."""
    if onset != 0 or events.options.where:
        return
    cells, lines = events.grid.columns[0][1:], events.grid.lines[1:]
    for row in np.setdiff1d(np.arange(events.n_rows_read), events.rows):
        time = events.grid.number(cells[row].as_py())
        if time is not None and np.isfinite(time):
            raise _empty_stimulus(events, lines[row])


def _empty_stimulus(events: Table, line: int) -> InputError:
    return InputError(
        f"{events.source}, line {line} has an onset but no stimulus. If it is that of the line "
        "above, as in merged cells, fill it in. If the event had none, write n/a."
    )


def stimulus_names(events: Table, stimulus: list[int], notes: list[str]) -> Any:
    """The stimulus of each row, from one column or several, with the aliases applied."""
    first = events.labels(stimulus[0])
    parts = [first]
    for column in stimulus[1:]:
        # A blank has no concentration in any of its trials. Other empty cells are an error.
        texts = events.texts(column)
        is_empty = texts == ""
        if set(first[is_empty]).isdisjoint(first[~is_empty]):
            parts.append(np.where(is_empty, "n/a", texts))
        else:
            parts.append(events.labels(column))
    return joined(parts, events.options.aliases, notes)


def check_repeats(events: Table, onset: int, stimulus: list[int]) -> None:
    """Ask before trials that differ in a column, such as a concentration, are taken for repeats.

    If ``stimulus`` was given, only a dose is asked about.
    """
    options = events.options
    if options.repeats:
        return
    used = {onset, *stimulus, *events.places("trial")}
    spare = [i for i in range(len(events.header)) if i not in used]
    check_one_clock(events, events.values(onset, _ONSET_REMEDY), spare, "repeats=true")
    labels = {
        events.name(i): events.texts(i)
        for i in spare
        if suggests(events.header[i], "dose") or (not options.stimulus and _may_be_set(events, i))
    }
    # Among onsets, numbers are settings as much as words are, so they are judged as words.
    as_words = {name: "=" + texts for name, texts in labels.items()}
    name = condition_among_trials([events.texts(i) for i in stimulus], as_words)
    if name:
        named_by = [events.name(i) for i in stimulus]
        raise question_of_conditions(
            events.source, name, labels[name], named_by, "repeats=true", options
        )


def _may_be_set(events: Table, column: int) -> bool:
    """Whether a column may hold something that the experimenter varied."""
    name, values = events.header[column], events.numbers(column)
    if name in ("", "id") or _has_word(name, _BEHAVIOUR):
        return False
    if "duration" in words(name) and values is not None and np.isfinite(values).any():
        # Durations that were meant to be equal still differ a little.
        return bool(np.nanmax(values) > 1.5 * np.nanmin(values))
    return True


def names_sessions(heading: str) -> bool:
    """Whether a heading is like run, session or mouse, each of which may have its own clock."""
    is_session = _has_word(heading, _SESSIONS) or suggests(heading, "animal")
    return is_session and not (_is_a_time(heading) or _has_word(heading, {"speed", "type"}))


def check_one_clock(table: Table, times: Array, columns: list[int], one_clock: str) -> None:
    """Sessions on one clock follow one another. If their times overlap, each counts from 0.

    Args:
        columns: those that may name the sessions.
        one_clock: the option which says that they do share a clock; ``{}`` stands for the column.
    """
    for column in columns:
        name, prefix = table.name(column), table.options.prefix
        if not names_sessions(name):
            continue
        spans = pd.Series(times).groupby(table.texts(column)).agg(["min", "max"]).sort_values("min")
        if (spans["min"].to_numpy()[1:] < spans["max"].to_numpy()[:-1]).any():
            raise InputError(
                f"In {table.source}, the times of different values of {name!r} overlap, as if each "
                f"had a clock of its own. If so, take one, as in {prefix}where={name}="
                f"{spans.index[0]}. If they share one clock, set {prefix}{one_clock.format(name)}."
            )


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
    return suggests(name, "trial") and "type" not in name.lower()


def _only_column(events: Table, candidates: list[int], option: str, content: str) -> int:
    if len(candidates) != 1:
        choices = [events.name(i) for i in candidates] or events.header
        raise InputError(
            f"It is unclear which column of {events.source} holds {content}. Set "
            f"{events.options.prefix}{option} to one of: {listed(choices, 20)}."
        )
    return candidates[0]
