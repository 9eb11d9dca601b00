"""The lists in a file of arrays that name, group or select the places on an axis."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._arrays import Mask
from connfit.data.files.assembly import (
    Labels,
    assembled,
    grouped_names,
    joined,
    one_group_each,
    real_names,
    renamed,
)
from connfit.data.files.layer import Layer
from connfit.data.files.names import canonical, clean, duplicates, listed, suggests
from connfit.data.files.options import Options
from connfit.data.files.table import Table
from connfit.data.files.variable import Variable
from connfit.errors import InputError

Content = dict[str, Variable]
# The groups in which rsatoolbox keeps the labels of each axis.
_DESCRIPTORS = {
    "pattern_descriptors": "stimulus",
    "obs_descriptors": "stimulus",
    "channel_descriptors": "channel",
    "rdm_descriptors": "trial",
    "time_descriptors": "time",
}


def descriptor(name: str) -> str | None:
    """The axis that a variable labels, if rsatoolbox saved it."""
    return _DESCRIPTORS.get(name.partition("/")[0]) if "/" in name else None


def name_lists(content: Content) -> Content:
    """The variables that may name an axis: text, or numbers under a name such as stimulus_id."""
    return {
        name: variable
        for name, variable in content.items()
        if variable.is_vector
        and not name.endswith("_descriptors/index")
        and not (variable.derived and _has_twin(name, content))
        and (
            variable.kind == "text"
            or suggests(name.rpartition("/")[2], "stimulus")
            or (descriptor(name) == "stimulus" and not suggests(name.removesuffix("s"), "trial"))
        )
    }


def _has_twin(name: str, content: Content) -> bool:
    form = content[name].shape, content[name].kind
    return any((x.shape, x.kind) == form for x in content.values() if not x.derived)


def evident_stimuli(content: Content) -> list[str] | None:
    lists = [
        v
        for name, v in name_lists(content).items()
        if v.kind == "text" and suggests(name, "stimulus")
    ]
    return _names(lists[0].load(), "stimulus") if len(lists) == 1 else None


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
    likely = [
        x for x in fitting if suggests(x, role) or x.endswith("_descriptors/conds")
    ] or fitting
    if (
        len(likely) == 1
        and content[likely[0]].kind in ("text", "numbers")
        and (suggests(likely[0], role) or descriptor(likely[0]) or n_stimuli != n_channels)
    ):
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
        if (
            role == "stimulus"
            and not variable.shape
            and "MATLAB" in variable.kind
            and suggests(name, role)
        ):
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
        return _names(
            [x for x in Path(given).read_text(options.encoding).splitlines() if x.strip()], role
        )
    if isinstance(given, str) or not np.iterable(given):
        raise InputError(
            f"{options.prefix}{role}_names is {given!r}, which is neither a text file, a list, nor "
            f"one of the variables: {listed(content, 20) or 'there are none'}."
        )
    return _names(list(given), role)


def listed_names(role: str, content: Content, options: Options) -> list[str] | None:
    found = _joined_lists(role, content, options)
    return given_names(role, content, options) if found is None else list(found)


def _joined_lists(option: str, content: Content, options: Options) -> Any:
    """A name for each place, from the variables that an option names; None if it names none."""
    role = "channel" if option == "channel" else "stimulus"
    lists = (vector(name, option, content, options) for name in getattr(options, option))
    parts = (np.array(_names(values, role), dtype=object) for values in lists)
    return joined(parts)


def vectors(content: Content, count: int) -> dict[str, Any]:
    """The variables that have one number or one text for each of so many things."""
    return {
        name: np.ravel(variable.load())
        for name, variable in content.items()
        if variable.is_vector and variable.size == count and variable.kind in ("numbers", "text")
    }


def vector(name: str, option: str, content: Content, options: Options) -> Any:
    name = name.lstrip("/")
    if name not in content or not readable(name, content[name]).is_vector:
        choices = [other for other, variable in content.items() if variable.is_vector]
        raise InputError(
            f"{options.prefix}{option} is {name!r}, which is none of the file's lists: "
            f"{listed(choices, 20) or 'there are none'}."
        )
    return np.ravel(content[name].load())


def _names(values: Any, role: str) -> list[str]:
    names = [
        clean(x.decode() if isinstance(x, bytes) else x)
        for x in np.ravel(np.asarray(values, dtype=object))
    ]
    return [canonical(name) for name in names] if role == "stimulus" else names


def readable(name: str, variable: Variable) -> Variable:
    if variable.kind not in ("numbers", "text"):
        raise InputError(
            f"{name!r} holds {variable.kind}, which connfit does not load. Save it as a plain "
            "array of real numbers or of text: np.array(names, dtype=str), or cellstr in MATLAB."
        )
    return variable


def check_names(layer: Layer, options: Options, unique: bool = True) -> None:
    for role, names, count in (
        ("stimulus", layer.stimuli, layer.values.shape[1]),
        ("channel", layer.channels, layer.values.shape[2]),
    ):
        if names is not None and len(names) != count:
            raise InputError(
                f"{layer.source} has {count} places on its {role} axis, but {len(names)} names. "
                f"Check {options.prefix}axes and {options.prefix}{role}_names."
            )
        if unique and (repeated := duplicates(names or ())):
            raise InputError(
                f"{layer.source} has duplicate {role} names: {listed(repeated)}. Give each its own "
                "name; trials belong on an axis of their own."
            )


def labelled(layer: Layer, content: Content, options: Options, matrix: bool) -> Layer:
    """Apply the options that name lists in the file. Rows that share a stimulus are its trials."""
    check_names(layer, options, unique=False)
    _, n_rows, n_columns = layer.values.shape
    rows, columns = _kept(layer, content, options)
    columns = rows if matrix and n_rows == n_columns else columns
    if not (rows.all() and columns.all()):
        layer.values = layer.values[:, rows][:, :, columns]
    stimuli, channels = (
        names and list(renamed(np.array(names, dtype=object)[kept], options.aliases, layer.notes))
        for names, kept in ((layer.stimuli, rows), (layer.channels, columns))
    )
    trials, classes, animals = (
        _label(option, kept, content, options)
        for option, kept in (("trial", rows), ("group", rows), ("channel_group", columns))
    )
    if stimuli and classes is not None:
        layer.stimulus_groups = one_group_each(layer.source, np.array(stimuli, object), classes)
    if stimuli and duplicates(stimuli) and len(layer.values) == 1 and not matrix:
        labels = Labels(np.array(stimuli, dtype=object)[:, None])
        labels.trial = None if trials is None else trials[:, None]
        stacked = assembled(layer.source, layer.values[0], labels, options, None)
        layer.notes.append(
            f"{layer.source}: took its {len(stimuli)} labelled rows for trials of "
            f"{stacked.values.shape[1]} stimuli."
        )
        layer.values, stimuli = stacked.values, stacked.stimuli
    if animals is not None:
        layer.channel_groups, layer.identities = list(animals), real_names(channels)
        channels = channels and grouped_names(channels, layer.channel_groups)
    return replace(layer, stimuli=stimuli, channels=channels)


def _label(option: str, kept: Mask, content: Content, options: Options) -> Any:
    names = _joined_lists(option, content, options)
    if names is None:
        return None
    if len(names) != len(kept):
        raise InputError(
            f"{options.prefix}{option} names a list of {len(names)}, where its axis has "
            f"{len(kept)} places. Check it and {options.prefix}axes."
        )
    return names[kept]


def _kept(layer: Layer, content: Content, options: Options) -> list[Mask]:
    """The stimuli and the channels that ``where`` and ``ignore`` leave."""
    sizes = layer.values.shape[1:]
    kept = [np.ones(size, dtype=bool) for size in sizes]
    for name, wanted in options.conditions().items():
        table = Table.of(layer.source, {name: vector(name, "where", content, options)}, options)
        if sizes.count(len(table.cells)) != 1:
            raise InputError(
                f"{options.prefix}where needs a list that fits just one axis of {layer.source}, "
                f"which is {sizes[0]} × {sizes[1]}, and {name!r} has {len(table.cells)} entries."
            )
        mask = kept[sizes.index(len(table.cells))]
        table.select({name: wanted})
        mask &= np.isin(np.arange(len(mask)), table.rows)
    for mask, names in zip(kept, (layer.stimuli, layer.channels), strict=True):
        if names and options.ignore:
            layer.ignored |= set(names) & set(options.ignore)
            mask &= ~np.isin(names, options.ignore)
        if not mask.any():
            raise InputError(
                f"The options leave nothing of {layer.source}. Check where and ignore."
            )
    return kept
