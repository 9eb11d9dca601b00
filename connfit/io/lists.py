"""The lists in a file of arrays that name, group or select the places on an axis."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from connfit.data.layer import Layer
from connfit.data.names import canonical, clean, duplicates, listed, suggests, words
from connfit.errors import InputError
from connfit.io import assembly
from connfit.io.options import Options
from connfit.io.table import Table
from connfit.io.variable import Variable

Content = dict[str, Variable]
NAME = "channel name"
# The groups in which rsatoolbox keeps the labels of each axis.
_DESCRIPTORS = {
    "pattern_descriptors": "stimulus",
    "obs_descriptors": "stimulus",
    "channel_descriptors": "channel",
    "rdm_descriptors": "trial",
    "time_descriptors": "time",
}
_AREAS = {"roi", "rois", "area", "areas", "region", "regions", "layer", "mask", "parcel", "time"}
_REPEATS = {"subj", "subject", "subjects", "sub", "sess", "index", "position"}


def descriptor(name: str) -> str | None:
    """The axis that a variable labels, if rsatoolbox saved it."""
    return _DESCRIPTORS.get(name.partition("/")[0]) if "/" in name else None


def name_lists(content: Content) -> Content:
    """The variables that may name an axis: text, or numbers under a name such as stimulus_id."""
    stored = {(x.shape, x.kind) for x in content.values() if not x.derived}
    return {
        name: variable
        for name, variable in content.items()
        if variable.is_vector
        and not name.endswith("_descriptors/index")
        and not (variable.derived and (variable.shape, variable.kind) in stored)
        and (
            variable.kind == "text"
            or suggests(name.rpartition("/")[2], "stimulus")
            or (descriptor(name) == "stimulus" and not suggests(name.removesuffix("s"), "trial"))
        )
    }


def found_names(role: str, layer: Layer, content: Content, options: Options) -> list[str] | None:
    """Names in the file must not be passed over, or stimuli would be matched by position."""
    _, n_stimuli, n_channels = layer.values.shape
    count, other = (n_stimuli, "channel") if role == "stimulus" else (n_channels, "stimulus")
    fitting = [
        name
        for name, v in name_lists(content).items()
        if v.size == count
        and descriptor(name) in (None, role)
        and (suggests(name, role) or not suggests(name, other))
    ]
    likely = [x for x in fitting if suggests(x, role) or x.endswith("descriptors/conds")] or fitting
    one_axis = layer.is_matrix or n_stimuli != n_channels
    evident = likely and (one_axis or suggests(likely[0], role) or descriptor(likely[0]))
    if len(likely) == 1 and evident and content[likely[0]].is_plain:
        names = _names(content[likely[0]].load(), role)
        # Repeated names are trials only if the list is clearly one of stimuli.
        clear = descriptor(likely[0]) or suggests(likely[0], "stimulus", "label")
        if not duplicates(names) or (clear if role == "stimulus" else options.channel_group):
            layer.notes.append(f"{layer.source}: took the {role} names from {likely[0]!r}.")
            return names
    if likely and role == "stimulus":
        readable(likely[0], content[likely[0]])
        raise InputError(
            f"{layer.source}: it is unclear whether {listed(likely)} names the stimuli. Set "
            f"{options.prefix}stimulus_names to the variable that does, or to a list."
        )
    for name, variable in content.items():
        if role == "stimulus" and "MATLAB" in variable.kind and suggests(name, role):
            layer.notes.append(
                f"{layer.source}: {name!r} may name the stimuli, but is {variable.kind}, which "
                "connfit cannot read. Save it with cellstr to match the stimuli by name."
            )
    return None


def given_names(role: str, content: Content, options: Options) -> list[str] | None:
    """The names that an option gives: a list, a variable, or a text file with one on each line."""
    given = getattr(options, f"{role}_names")
    if given is None:
        return None
    if isinstance(given, str) and given in content:
        return _names(readable(given, content[given]).load(), role)
    if isinstance(given, str) and Path(given).is_file():
        given = [x for x in Path(given).read_text(options.encoding).splitlines() if x.strip()]
    if isinstance(given, str) or not np.iterable(given):
        raise InputError(
            f"{options.prefix}{role}_names is {given!r}, which is neither a text file, a list, nor "
            f"one of the variables: {listed(content, 20) or 'there are none'}."
        )
    return _names(list(given), role)


def _names(values: Any, role: str) -> list[str]:
    names = [
        clean(x.decode() if isinstance(x, bytes) else x)
        for x in np.ravel(np.asarray(values, dtype=object))
    ]
    return [canonical(name) for name in names] if role == "stimulus" else names


def readable(name: str, variable: Variable) -> Variable:
    if not variable.is_plain:
        raise InputError(
            f"{name!r} holds {variable.kind}, which connfit does not load. Save it as a plain "
            "array of real numbers or of text: np.array(names, dtype=str), or cellstr in MATLAB."
        )
    return variable


def check_count(source: str, what: str, entries: Any, count: int, options: Options) -> None:
    if len(entries) != count:
        raise InputError(
            f"{source} has {count:,} places on an axis, but {len(entries):,} {what} for them. "
            f"Check {options.prefix}axes, and that all files come from one run."
        )


def check_names(layer: Layer, options: Options) -> None:
    for role, names, axis in (("stimulus", layer.stimuli, 1), ("channel", layer.channels, 2)):
        if names is not None:
            check_count(layer.source, f"{role} names", names, layer.values.shape[axis], options)
        if repeated := duplicates(names or ()):
            raise InputError(
                f"{layer.source} has duplicate {role} names: {listed(repeated)}. Give each its own "
                "name; trials belong on an axis of their own."
            )


def axis_table(source: str, count: int, options: Options, columns: dict[str, Any]) -> Table:
    """A row for each place on an axis. The first column names or numbers the places."""
    columns = {name: x for name, x in columns.items() if x is not None}
    columns["position"] = range(1, count + 1)
    for name, values in columns.items():
        check_count(source, f"entries of {name!r}", values, count, options)
    first = next(name for name in (NAME, "id", "position") if name in columns)
    return Table.of(source, {first: columns[first]} | columns, options)


def axis_lists(content: Content, axis: str, count: int) -> dict[str, Any]:
    """The lists that fit an axis, under their paths and, if that is clear, their last parts."""
    fitting = (x for x, v in content.items() if v.is_list_of(count))
    found = {x: np.ravel(content[x].load()) for x in fitting if descriptor(x) in (None, axis)}
    short = {x: re.split("[./]", x)[-1] for x in found}
    unclear = duplicates(short.values())
    columns = {short[x]: values for x, values in found.items() if short[x] not in unclear} | found
    # The MATLAB toolbox for RSA names its matrices like "hIT | BE | Session: 1".
    parts = [str(x).replace("Session:", "").split(" | ") for x in columns.get("name", ())]
    if axis == "trial" and {len(x) for x in parts} in ({2}, {3}):
        del columns["name"]
        columns |= zip(("roi", "subject", "session"), np.transpose(parts), strict=False)
    return columns


def select(tables: Sequence[Table], options: Options) -> None:
    """Each condition of ``where`` goes to the table that has its column."""
    for name, wanted in options.conditions().items():
        found = [table for table in tables if table.find(name, False)]
        if not found or (len(found) > 1 and name != "id"):
            choices = " or ".join(f"({listed(table.header, 20)})" for table in tables)
            raise InputError(
                f"{options.prefix}where names {name!r}, which must be among the labels of just one "
                f"axis: {choices}."
            )
        found[0].select({name: wanted})


def label(table: Table, role: str, notes: list[str], places: Sequence[int] = ()) -> Any:
    """A name for each row, from the columns that an option names; None if there are none."""
    parts = (table.labels(i, role != "channel") for i in places or table.places(role))
    return assembly.joined(parts, None if role == "trial" else table.options.aliases, notes)


def labelled(layer: Layer, content: Content, options: Options) -> Layer:
    """Apply the options that name lists in the file. Rows that share a stimulus are its trials."""
    source, notes, shape = layer.source, layer.notes, layer.values.shape
    axes = {"stimulus": shape[1]} | ({} if layer.is_matrix else {"channel": shape[2]})
    tables = {x: axis_table(source, n, options, axis_lists(content, x, n)) for x, n in axes.items()}
    others = {k: v for k, v in content.items() if descriptor(k) or v.size not in axes.values()}
    repeats = axis_table(source, shape[0], options, axis_lists(others, "trial", shape[0]))
    select([*tables.values(), repeats], options)
    layer.stimuli = _kept_names("stimulus", tables["stimulus"], layer, content)
    layer.channels = (
        None if layer.is_matrix else _kept_names("channel", tables["channel"], layer, content)
    )
    rows, columns = tables["stimulus"], tables.get("channel", tables["stimulus"])
    if layer.is_matrix:
        _check_repeats(layer, repeats)
    if options.where or options.ignore:
        layer.values = layer.values[np.ix_(repeats.rows, rows.rows, columns.rows)]
    stimuli = np.array(layer.stimuli or (), dtype=object)
    if layer.stimuli and options.group:
        layer.stimulus_groups = assembly.one_group_each(
            source, stimuli, label(rows, "group", notes)
        )
    if duplicates(stimuli) and len(layer.values) == 1 and not layer.is_matrix:
        trials = label(rows, "trial", notes)[:, None] if options.trial else None
        labels = assembly.Labels(stimuli[:, None], trial=trials)
        cube = assembly.assembled(source, layer.values[0], labels, options, None)
        layer.values, layer.stimuli = cube.values, cube.stimuli
        notes.append(f"{source}: took its {len(stimuli)} labelled rows for trials.")
    if options.channel_group:
        layer.groups = groups = list(label(columns, "channel_group", notes))
        layer.identities = assembly.real_names(layer.channels)
        layer.channels = layer.channels and assembly.grouped_names(layer.channels, groups)
    return layer


def _kept_names(role: str, table: Table, layer: Layer, content: Content) -> list[str] | None:
    """The names on an axis, after aliases. What ``ignore`` lists is dropped from its table."""
    options = table.options
    names = assembly.joined(table.labels(i, role != "channel") for i in table.places(role))
    if names is None:
        every = given_names(role, content, options) or found_names(role, layer, content, options)
        if every is None:
            return None
        check_count(layer.source, f"{role} names", every, len(table.grid.cells) - 1, options)
        names = np.array(every, dtype=object)[table.rows]
    layer.ignored |= set(names) & set(options.ignore)
    table.keep(0, kept := ~np.isin(names, options.ignore))
    return list(assembly.renamed(names[kept], options.aliases, layer.notes))


def _check_repeats(layer: Layer, repeats: Table) -> None:
    """Matrices are averaged as repeats, which those of different brain areas are not."""
    options = repeats.options
    asked = {re.split("[./]", name)[-1].lower() for name in options.conditions()}
    for i, name in enumerate(repeats.header):
        found = list(dict.fromkeys(repeats.texts(i)))
        expected = _REPEATS & {*words(name)} or suggests(name, "trial", "animal")
        if len(found) < 2 or expected or name.lower() in asked or re.search("[./]", name):
            continue
        differ = f"The matrices of {layer.source} differ in {name} ({listed(found)})"
        remedy = f"Choose among them, as in {options.prefix}where={name}={found[0]}"
        if _AREAS & set(words(name)):
            raise InputError(f"{differ}, so they are no repeats. {remedy}, or join several with |.")
        layer.warnings.append(f"{differ}, and were taken for repeats. {remedy}, if they are not.")
    if (count := len(layer.values)) > 1:
        layer.notes.append(
            f"{layer.source}: took {len(repeats.rows)} of {count} matrices as repeats."
        )
