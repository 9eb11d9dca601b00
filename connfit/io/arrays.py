"""A layer from one variable in a file of arrays, with the lists beside it as its labels.

The options say which variable it is, what its axes are, and which lists name them. Nothing here
guesses; ``guess_arrays`` does.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.names import canonical, clean, duplicates, listed, meant_by, suggests, words
from connfit.errors import InputError
from connfit.io import assembly, matrices, rsatoolbox, spikes
from connfit.io.assembly import FileLayer
from connfit.io.checks import condition_among_trials, question_of_conditions
from connfit.io.options import TIMING, Options, check_size
from connfit.io.sampling import check_rate_against_file
from connfit.io.table import Table, as_text, is_among
from connfit.io.variable import Content, Variable
from connfit.io.windows import Clock, trial_responses

# The heading of the names in a table of channels.
NAME = "channel name"

_LAYER_AXES = ("trial", "stimulus", "channel")
_OF_PEOPLE = {"subject", "subj", "sub", "person", "people", "observer"}


def read_array(path: Path, content: Content, options: Options, kind: str) -> FileLayer:
    """The layer in the variable that the options name. Without ``axes``, rows are stimuli."""
    assert options.variable is not None
    source, prefix = described(path, content, options.variable), options.prefix
    variable, axes = with_roles(source, content[options.variable], options)
    layer = FileLayer(source, np.empty(0), kind=kind, oriented=bool(options.axes))
    if "time" in axes:
        read = sliced(source, variable, axes, ("time", *_LAYER_AXES), options)
        clock = clock_of(source, variable.shape[axes.index("time")], content, options)
        layer.values = trial_responses(read, clock, options, layer.notes)
    elif "spike" in axes:
        read = sliced(source, variable, axes, (*_LAYER_AXES, "spike"), options)
        layer.values = spikes.cut_spike_responses(read(slice(None)), source, options, layer.notes)
    else:
        options.refuse(TIMING, f"an array without time among its {prefix}axes, or onsets")
        read = sliced(source, replace(variable, on_disk=None), axes, _LAYER_AXES, options)
        layer.values = read(slice(None))
    _apply_lists(layer, content, options)
    has_stimulus_axis = not options.axes or {"stimulus", "pair"} & set(options.axes)
    if not (has_stimulus_axis or layer.stimuli):
        raise InputError(
            f"{source} has trials but no stimuli. Set {prefix}stimulus_names to the "
            "variable or text file that names the stimulus of each trial."
        )
    return layer


def described(path: Path, content: Content, name: str) -> str:
    """What a message calls a variable."""
    if len(content) == 1 or path.suffix == ".npy":
        return str(path)
    return f"{path}, variable {name!r}"


def with_roles(
    source: str, variable: Variable, options: Options
) -> tuple[Variable, tuple[str, ...]]:
    """A variable and its axes, so that one axis is ``stimulus`` and one is ``channel``.

    Pairs are unfolded into a square, the second stimulus axis of a matrix is read as channels,
    and trials that have no stimulus axis beside them are read as stimuli, to be sorted by name.
    """
    axes = list(options.axes or ("stimulus", "channel"))
    if axes.count("pair") == 1 and len(axes) == len(variable.shape):
        position = axes.index("pair")
        variable = matrices.unfolded(source, variable, position)
        axes[position : position + 1] = ["stimulus", "stimulus"]
    stimulus_axes = [i for i, axis in enumerate(axes) if axis == "stimulus"]
    if len(stimulus_axes) == 2:
        axes[stimulus_axes[1]] = "channel"
    elif not stimulus_axes:
        axes = ["stimulus" if axis == "trial" else axis for axis in axes]
    return variable, tuple(axes)


def check_axes(
    source: str, variable: Variable, axes: tuple[str, ...], order: tuple[str, ...], options: Options
) -> None:
    """Each axis must be a number or one of the roles in ``order``. Only trials may be absent."""
    roles = [axis for axis in axes if not axis.isdigit()]
    if "trial" in order and "trial" not in roles:
        roles.append("trial")
    is_valid = len(axes) == len(variable.shape) and sorted(roles) == sorted(order)
    for axis, length in zip(axes, variable.shape, strict=False):
        if axis.isdigit() and int(axis) >= length:
            is_valid = False
    if not is_valid:
        raise InputError(
            f"{source} has shape {variable.shape}. Set {options.prefix}axes to say what each axis "
            "is, as in axes=[trial,stimulus,channel]; time or spike may be a fourth. It needs "
            "one stimulus and one channel axis; a number, counted from 0, picks one place on any "
            f"other axis. A continuous recording needs {options.prefix}onsets."
        )


def sliced(
    source: str, variable: Variable, axes: tuple[str, ...], order: tuple[str, ...], options: Options
) -> Callable[[slice], Array]:
    """A reader of slices along the first axis of ``order``, which gives the axes in that order.

    A number among the axes picks one place on that axis, from 0. The trial axis may be absent.
    """
    check_axes(source, variable, axes, order, options)
    if variable.on_disk is None:
        check_size(source, variable.size)
    data = (variable.on_disk or variable.load)()

    def read(part: slice) -> Array:
        index: list[int | slice] = []
        for axis in axes:
            if axis.isdigit():
                index.append(int(axis))
            else:
                index.append(part if axis == order[0] else slice(None))
        values = np.asarray(data[tuple(index)], dtype=float)
        roles = [axis for axis in axes if not axis.isdigit()]
        if len(roles) < len(order):
            values, roles = values[..., None], [*roles, "trial"]
        return values.transpose([roles.index(role) for role in order])

    return read


def clock_of(source: str, count: int, content: Content, options: Options) -> Clock:
    """When each of ``count`` samples was taken: by ``rate``, or by the list that ``time`` names."""
    if not options.time:
        check_rate_against_file(source, count, content, options)
        return Clock.of(source, count, options)
    name = options.time.lstrip("/")
    choices = [other for other, variable in content.items() if variable.is_list_of(count)]
    if name not in choices:
        raise InputError(
            f"{options.prefix}time must name a list of {count:,} times, one for each sample of "
            f"{source}. The file has: {listed(choices) or 'none'}."
        )
    return Clock.of(source, count, options, np.ravel(content[name].load()).astype(float))


def readable(name: str, variable: Variable) -> Variable:
    """The variable, if it holds numbers or text."""
    if not variable.is_plain:
        raise InputError(
            f"{name!r} holds {variable.kind}, which connfit does not load. Save it as a plain "
            "array of real numbers or of text: np.array(names, dtype=str), or cellstr in MATLAB."
        )
    return variable


def given_names(role: str, content: Content, options: Options) -> list[str] | None:
    """The names in ``stimulus_names`` or ``channel_names``, if that option is set.

    It may be a list, a variable, or a text file with a name on each line.
    """
    given = options.stimulus_names if role == "stimulus" else options.channel_names
    if given is None:
        return None
    if isinstance(given, str) and given in content:
        return as_names(readable(given, content[given]).load(), role)
    if isinstance(given, str | Path) and Path(given).is_file():
        lines = Path(given).read_text(options.encoding).splitlines()
        return as_names([line for line in lines if line.strip()], role)
    if isinstance(given, str) or not np.iterable(given):
        raise InputError(
            f"{options.prefix}{role}_names is {given!r}, which is neither a text file, a list, nor "
            f"one of the variables: {listed(content, 20) or 'there are none'}."
        )
    return as_names(list(given), role)


def as_names(values: Any, role: str) -> list[str]:
    """Numbers or texts as the clean names of stimuli or of channels."""
    names = [clean(as_text(value)) for value in np.ravel(np.asarray(values, dtype=object))]
    return [canonical(name) for name in names] if role == "stimulus" else names


def check_count(source: str, what: str, entries: Any, count: int, options: Options) -> None:
    """A list must have an entry for each of the ``count`` places on its axis."""
    if len(entries) != count:
        raise InputError(
            f"{source} has {count:,} places on an axis, but {len(entries):,} {what} for them. "
            f"Check {options.prefix}axes, and that all files come from one run."
        )


def axis_lists(content: Content, axis: str, count: int) -> dict[str, Any]:
    """The lists that fit an axis, under their whole names and, where unique, their last parts."""
    lists = {
        name: np.ravel(variable.load())
        for name, variable in content.items()
        if variable.is_list_of(count) and rsatoolbox.labelled_axis(name) in (None, axis)
    }
    shared = duplicates(map(last_part, lists))
    by_last_part = {last_part(name): lists[name] for name in lists if last_part(name) not in shared}
    columns = by_last_part | lists
    if axis == "trial" and (parts := rsatoolbox.split_names(columns.get("name", ()))):
        del columns["name"]
        columns |= parts
    return columns


def last_part(name: str) -> str:
    """A variable's name without its struct or its group."""
    return re.split("[./]", name)[-1]


def lists_animals(name: str) -> bool:
    """Whether a list is called like one of animals or people, such as ``subjects``."""
    singular = last_part(name).removesuffix("s")
    return suggests(singular, "animal") or bool(_OF_PEOPLE & set(words(singular)))


def axis_table(source: str, count: int, options: Options, columns: dict[str, Any]) -> Table:
    """A row for each place on an axis. The first column names or numbers the places."""
    columns = {name: values for name, values in columns.items() if values is not None}
    columns["position"] = range(1, count + 1)
    for name, values in columns.items():
        check_count(source, f"entries of {name!r}", values, count, options)
    first = next(name for name in (NAME, "id", "position") if name in columns)
    return Table.of(source, {first: columns[first]} | columns, options)


def select(tables: Sequence[Table], options: Options) -> None:
    """Apply each condition of ``where`` to the table that has its column."""
    for name, values in options.conditions().items():
        having = [table for table in tables if table.find(name, bare_numbers=False)]
        # The tables of an NWB file all have a column id, and the first is meant.
        if not having or (len(having) > 1 and name != "id"):
            choices = " or ".join(f"({listed(table.header, 20)})" for table in tables)
            raise InputError(
                f"{options.prefix}where names {name!r}, which must be among the labels of just one "
                f"axis: {choices}."
            )
        having[0].select({name: values})


def label(table: Table, role: str, notes: list[str], places: Sequence[int] = ()) -> Any:
    """A name for each row, from these columns or those that an option names; else None."""
    parts = (table.labels(i, numeric=role != "channel") for i in places or table.places(role))
    return assembly.joined(parts, None if role == "trial" else table.options.aliases, notes)


def _apply_lists(layer: FileLayer, content: Content, options: Options) -> None:
    """Select, name and group the layer's stimuli and channels by the lists in the file."""
    source = layer.source
    n_trials, n_stimuli, n_channels = layer.values.shape

    def table_of(axis: str, count: int, lists: Content) -> Table:
        return axis_table(source, count, options, axis_lists(lists, axis, count))

    # A list that would fit the trials and another axis belongs to the other, unless it names the
    # people whose matrices these are.
    people = {name for name in content if layer.is_matrix and lists_animals(name)}
    trial_lists = {
        name: variable
        for name, variable in content.items()
        if name in people
        or rsatoolbox.labelled_axis(name)
        or variable.size not in (n_stimuli, n_channels)
    }
    stimulus_lists = {
        name: variable
        for name, variable in content.items()
        if name not in people or variable.size != n_trials
    }
    trials = table_of("trial", n_trials, trial_lists)
    stimuli = table_of("stimulus", n_stimuli, stimulus_lists)
    channels = stimuli if layer.is_matrix else table_of("channel", n_channels, content)
    select([stimuli, trials] if layer.is_matrix else [stimuli, channels, trials], options)
    layer.stimuli = _kept_names("stimulus", stimuli, layer, content)
    if layer.is_matrix:
        _check_repeats(layer, trials)
    else:
        layer.channels = _kept_names("channel", channels, layer, content)
        _check_trials_alike(trials, np.zeros(trials.n_rows), [])
    if options.where or options.ignore:
        layer.values = layer.values[np.ix_(trials.rows, stimuli.rows, channels.rows)]

    if layer.stimuli and options.group:
        names, groups = np.array(layer.stimuli, dtype=object), label(stimuli, "group", layer.notes)
        layer.stimulus_groups = assembly.one_group_each(source, names, groups)
    if duplicates(layer.stimuli) and len(layer.values) == 1 and not layer.is_matrix:
        _sort_into_trials(layer, stimuli, options)
    if options.channel_group:
        layer.groups = list(label(channels, "channel_group", layer.notes))
        layer.identities = assembly.real_names(layer.channels)
        layer.channels = assembly.grouped_names(layer.channels, layer.groups)


def _kept_names(role: str, table: Table, layer: FileLayer, content: Content) -> list[str]:
    """The names on an axis, after aliases. What ``ignore`` lists is dropped from its table."""
    options = table.options
    names = assembly.joined(table.labels(i, role != "channel") for i in table.places(role))
    if names is None:
        all_names = given_names(role, content, options)
        if all_names is None:
            return []
        check_count(layer.source, f"{role} names", all_names, table.n_rows_read, options)
        names = np.array(all_names, dtype=object)[table.rows]
    present, dropped = set(names), []
    for entry in options.ignore:
        if meant := [entry] if entry in present else meant_by(entry, present):
            layer.ignored.add(entry)
            dropped += meant
    kept = ~is_among(names, dropped)
    table.keep(0, kept)
    return list(assembly.renamed(names[kept], options.aliases, layer.notes))


def _sort_into_trials(layer: FileLayer, rows: Table, options: Options) -> None:
    """Rows that share a stimulus become its trials."""
    labels = assembly.Labels(stimulus=np.array(layer.stimuli, dtype=object)[:, None])
    named_by = [rows.name(place) for place in rows.places("stimulus")]
    if isinstance(options.stimulus_names, str) and rows.find(options.stimulus_names):
        named_by = named_by or [options.stimulus_names]
    _check_trials_alike(rows, labels.stimulus[:, 0], named_by)
    if options.trial:
        labels.trial = label(rows, "trial", layer.notes)[:, None]
    layer.notes.append(f"{layer.source}: took its {rows.n_rows} labelled rows for trials.")
    by_stimulus = assembly.assembled(layer.source, layer.values[0], labels, options, None)
    layer.values, layer.stimuli = by_stimulus.values, by_stimulus.stimuli


def _open_labels(table: Table) -> dict[str, Any]:
    """The lists of an axis that no option has named, each once, by their short names."""
    options = table.options
    named = [*options.conditions(), *options.stimulus, *options.trial, *options.group]
    spoken_for = {"position", "index", *(last_part(name).lower() for name in named)}
    return {
        name: table.texts(column)
        for column, name in enumerate(table.header)
        if name == last_part(name) and name.lower() not in spoken_for
    }


def _check_trials_alike(trials: Table, stimuli: Any, named_by: list[str]) -> None:
    """Trials are averaged as repeats, which those of two concentrations are not."""
    options, labels = trials.options, _open_labels(trials)
    name = None if options.repeats else condition_among_trials([stimuli], labels)
    if name:
        raise question_of_conditions(
            trials.source, name, labels[name], named_by, "repeats=true", options
        )


def _check_repeats(layer: FileLayer, repeats: Table) -> None:
    """Matrices are averaged as repeats, which those of two areas or two searchlights are not."""
    options, prefix = repeats.options, repeats.options.prefix
    for name, texts in _open_labels(repeats).items():
        values = list(dict.fromkeys(texts))
        is_of_repeats = (
            lists_animals(name) or suggests(name.removesuffix("s"), "trial") or name == "sess"
        )
        if len(values) > 1 and not (is_of_repeats or options.repeats):
            raise InputError(
                f"The matrices of {layer.source} differ in {name} ({listed(values)}), so they may "
                f"not be repeats. Choose among them, as in {prefix}where={name}={values[0]}, or "
                f"join several with |. If all are repeats, set {prefix}repeats=true."
            )
    if repeats.n_rows_read > 1:
        layer.notes.append(
            f"{layer.source}: took {repeats.n_rows} of {repeats.n_rows_read} matrices as repeats."
        )
