"""The lists in a file of arrays that name, group or select the places on an axis."""

import re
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
from connfit.data.files.options import Options
from connfit.data.files.table import Table
from connfit.data.files.variable import Variable
from connfit.data.layer import Layer
from connfit.data.names import canonical, clean, duplicates, listed, suggests, words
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
_AREAS = {"roi", "rois", "area", "areas", "region", "regions", "layer", "mask", "parcel", "time"}
_REPEATS = {"subj", "subject", "subjects", "sub", "sess", "index"}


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


def evident_stimuli(content: Content) -> list[str] | None:
    lists = [
        v for x, v in name_lists(content).items() if v.kind == "text" and suggests(x, "stimulus")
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
    likely = [x for x in fitting if suggests(x, role) or x.endswith("descriptors/conds")] or fitting
    one_axis = layer.matrix or n_stimuli != n_channels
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


def listed_names(role: str, content: Content, options: Options) -> list[str] | None:
    found = _joined_lists(role, content, options)
    return given_names(role, content, options) if found is None else list(found)


def _joined_lists(option: str, content: Content, options: Options) -> Any:
    """A name for each place, from the variables that an option names; None if it names none."""
    role = "channel" if option == "channel" else "stimulus"
    lists = (vector(name, option, content, options) for name in getattr(options, option))
    return joined(np.array(_names(values, role), dtype=object) for values in lists)


def _list_name(name: str, option: str, content: Content, options: Options) -> str:
    """The list with this path, or else the only one whose path ends so."""
    choices = [x for x, v in content.items() if v.size == max(v.shape, default=1)]
    found = [x for x in choices if x == name.lstrip("/")] or [
        x for x in choices if re.split("[./]", x)[-1].lower() == name.lower()
    ]
    if len(found) != 1:
        raise InputError(
            f"{options.prefix}{option} is {name!r}, which must be one of the file's lists: "
            f"{listed(found or choices, 20) or 'there are none'}."
        )
    return found[0]


def vector(name: str, option: str, content: Content, options: Options) -> Any:
    name = _list_name(name, option, content, options)
    return np.ravel(readable(name, content[name]).load())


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


def labelled(layer: Layer, content: Content, options: Options) -> Layer:
    """Apply the options that name lists in the file. Rows that share a stimulus are its trials."""
    check_names(layer, options, unique=False)
    _, n_rows, n_columns = layer.values.shape
    content = _with_rdm_names(content, len(layer.values)) if layer.matrix else content
    repeats, rows, columns = _kept(layer, content, options)
    columns = rows if layer.matrix and n_rows == n_columns else columns
    if layer.matrix:
        _check_repeats(layer, repeats, content, options)
    if not (repeats.all() and rows.all() and columns.all()):
        layer.values = layer.values[np.ix_(repeats, rows, columns)]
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
    if stimuli and duplicates(stimuli) and len(layer.values) == 1 and not layer.matrix:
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
    if names is not None and len(names) != len(kept):
        raise InputError(
            f"{options.prefix}{option} names a list of {len(names)}, where its axis has "
            f"{len(kept)} places. Check it and {options.prefix}axes."
        )
    return None if names is None else names[kept]


def _with_rdm_names(content: Content, count: int) -> Content:
    """With the parts of names such as "hIT | BE | Session: 1", as the MATLAB toolbox joins them."""
    for name, variable in content.items():
        if name.endswith("name") and variable.is_list_of(count):
            parts = [str(x).replace("Session:", "").split(" | ") for x in np.ravel(variable.load())]
            if {len(x) for x in parts} in ({2}, {3}):
                columns = zip(("roi", "subject", "session"), np.transpose(parts), strict=False)
                own = {
                    f"rdm_descriptors/{x}": Variable(v.shape, "text", v.copy) for x, v in columns
                }
                return own | content | {name: replace(variable, derived=True)}
    return content


def _check_repeats(layer: Layer, kept: Mask, content: Content, options: Options) -> None:
    """Matrices are averaged as repeats, which those of different brain areas are not."""
    asked = [_list_name(name, "where", content, options) for name in options.conditions()]
    for name, variable in content.items():
        axis = descriptor(name) or ("stimulus" if len(kept) == layer.values.shape[1] else "trial")
        if (
            axis != "trial"
            or name in asked
            or variable.derived
            or not variable.is_list_of(len(kept))
        ):
            continue
        found = list(dict.fromkeys(_names(np.ravel(variable.load())[kept], "stimulus")))
        short = re.split("[./]", name)[-1]
        if len(found) < 2 or _REPEATS & set(words(short)) or suggests(short, "trial", "animal"):
            continue
        differ = f"The matrices of {layer.source} differ in {short} ({listed(found)})"
        remedy = f"Choose among them, as in {options.prefix}where={short}={found[0]}"
        if _AREAS & set(words(short)):
            raise InputError(f"{differ}, so they are no repeats. {remedy}, or join several with |.")
        if variable.kind == "text" or descriptor(name):
            layer.warnings.append(
                f"{differ}, and were taken for repeats. {remedy}, if they are not."
            )
    if len(kept) > 1:
        layer.notes.append(f"{layer.source}: took {kept.sum()} of {len(kept)} matrices as repeats.")


def _kept(layer: Layer, content: Content, options: Options) -> list[Mask]:
    """The trials, stimuli and channels that ``where`` and ``ignore`` leave."""
    sizes = dict(zip(("trial", "stimulus", "channel"), layer.values.shape, strict=True))
    kept = {axis: np.ones(size, dtype=bool) for axis, size in sizes.items()}
    for name, wanted in options.conditions().items():
        table = Table.of(layer.source, {name: vector(name, "where", content, options)}, options)
        own = descriptor(_list_name(name, "where", content, options))
        axes = [x for x, size in sizes.items() if size == len(table.cells) and own in (None, x)]
        axes = [x for x in axes if x != ("channel" if layer.matrix else "trial")] or axes
        if len(axes) != 1:
            raise InputError(
                f"{options.prefix}where needs a list that fits just one axis of {layer.source}, "
                f"whose shape is {layer.values.shape}, and {name!r} has {len(table.cells)} entries."
            )
        table.select({name: wanted})
        kept[axes[0]] &= np.isin(np.arange(sizes[axes[0]]), table.rows)
    for mask, names in zip(kept.values(), (None, layer.stimuli, layer.channels), strict=True):
        if names and options.ignore:
            layer.ignored |= set(names) & set(options.ignore)
            mask &= ~np.isin(names, options.ignore)
        if not mask.any():
            raise InputError(f"Nothing is left of {layer.source}. Check where and ignore.")
    return list(kept.values())
