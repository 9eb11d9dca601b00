"""A layer from a variable of a NumPy, MATLAB or HDF5 file."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.distance import squareform

from connfit._arrays import Array
from connfit.data.files.layer import Layer
from connfit.data.files.lists import (
    Content,
    descriptor,
    evident_stimuli,
    found_names,
    labelled,
    listed_names,
    readable,
    vector,
)
from connfit.data.files.names import listed
from connfit.data.files.options import MAX_STIMULI, TIMING, Options, check_size
from connfit.data.files.recordings.windows import Clock, trial_responses
from connfit.data.files.variable import Variable
from connfit.errors import InputError


def read_array(path: Path, content: Content, options: Options, kind: str) -> Layer:
    options.refuse(("sheet", "value", "columns"), f"a {path.suffix} file")
    name = chosen(path, content, options)
    source, variable, notes = described(path, content, name), content[name], list[str]()
    if kind == "dissimilarity" and not options.axes and _is_condensed(name, content):
        variable = _from_condensed(source, variable, notes)
        options = replace(options, axes=("trial", "stimulus", "stimulus"))
    lists = {role: listed_names(role, content, options) for role in ("stimulus", "channel")}
    stimuli = lists["stimulus"] or evident_stimuli(content)
    axes = options.axes or implied_axes(name, content, stimuli, kind)
    layer = Layer(source, np.empty(0), oriented=bool(axes), notes=notes)
    axes = _with_roles(axes or ("stimulus", "channel") * (len(variable.shape) == 2))
    order = ("trial", "stimulus", "channel")
    if "time" in axes:
        read = sliced(source, variable, axes, ("time", *order), options)
        clock = clock_of(source, variable.shape[axes.index("time")], content, options)
        layer.values = trial_responses(read, clock, options, notes)
    else:
        options.refuse(TIMING, f"an array without time among its {options.prefix}axes, or onsets")
        check_size(source, variable.size)
        whole = sliced(source, replace(variable, on_disk=None), axes, order, options)
        layer.values = whole(slice(None))
    layer.stimuli = lists["stimulus"] or found_names("stimulus", layer, content, options)
    if kind == "responses":
        layer.channels = lists["channel"] or found_names("channel", layer, content, options)
    if "trial" in options.axes and "stimulus" not in options.axes and not layer.stimuli:
        raise InputError(
            f"{source} has trials but no stimuli. Set {options.prefix}stimulus_names to the "
            "variable or text file that names the stimulus of each trial."
        )
    layer = labelled(layer, content, options, kind != "responses")
    return layer


def described(path: Path, content: Content, name: str) -> str:
    alone = len(content) == 1 or path.suffix == ".npy"
    return str(path) if alone else f"{path}, variable {name!r}"


def _with_roles(axes: tuple[str, ...]) -> tuple[str, ...]:
    """A matrix's second stimulus axis is read as channels, and labelled trials as stimuli."""
    if axes.count("stimulus") == 2:
        second = axes.index("stimulus", axes.index("stimulus") + 1)
        return (*axes[:second], "channel", *axes[second + 1 :])
    return axes if "stimulus" in axes else tuple("stimulus" if x == "trial" else x for x in axes)


def sliced(
    source: str, variable: Variable, axes: tuple[str, ...], order: tuple[str, ...], options: Options
) -> Callable[[slice], Array]:
    """A reader of slices along the first axis of ``order``, which gives the axes in that order.

    A number among the axes picks one place on that axis, from 0. The trial axis may be absent.
    """
    roles = [axis for axis in axes if not axis.isdigit()]
    inside = all(int(x) < n for x, n in zip(axes, variable.shape, strict=False) if x.isdigit())
    absent = ["trial"] if "trial" in order and "trial" not in roles else []
    if len(axes) != len(variable.shape) or not inside or sorted(roles + absent) != sorted(order):
        raise InputError(
            f"{source} has shape {variable.shape}. Set {options.prefix}axes to say what each axis "
            "is, as in [trial,stimulus,channel] or [trial,stimulus,channel,time]. It needs one "
            "stimulus and one channel axis; a number, counted from 0, picks one place on any "
            f"other axis. A continuous recording needs {options.prefix}onsets."
        )
    if variable.on_disk is None:
        check_size(source, variable.size)
    data = (variable.on_disk or variable.load)()

    def read(part: slice) -> Array:
        index = tuple(
            int(x) if x.isdigit() else part if x == order[0] else slice(None) for x in axes
        )
        values = np.asarray(data[index], dtype=float)
        values = values[..., None] if absent else values
        return values.transpose([(roles + absent).index(role) for role in order])

    return read


def clock_of(source: str, count: int, content: Content, options: Options) -> Clock:
    name = options.time
    if name is None and options.rate is None and "time_descriptors/time" in content:
        name = "time_descriptors/time"
    times = None if name is None else vector(name, "time", content, options).astype(float)
    return Clock.of(source, count, options, times)


def implied_axes(
    name: str, content: Content, stimuli: list[str] | None, kind: str
) -> tuple[str, ...]:
    """The axes, where the names or the file's form leave only one reading; else nothing."""
    shape, uneven = content[name].shape, content[name].uneven
    if name == "measurements" and any(map(descriptor, content)):
        return ("stimulus", "channel", "time")[: len(shape)]
    if uneven and len(shape) == 3 and stimuli and shape[0] == len(stimuli) != shape[3 - uneven]:
        return ("stimulus", "trial", "channel") if uneven == 1 else ("stimulus", "channel", "trial")
    if kind != "responses" and len(shape) == 2:
        return "stimulus", "stimulus"
    if kind != "responses" and len(shape) == 3 and len(set(shape)) == 2:
        return tuple("stimulus" if shape.count(size) == 2 else "trial" for size in shape)
    if stimuli and len(shape) == 2 and shape.count(len(stimuli)) == 1:
        return tuple("stimulus" if size == len(stimuli) else "channel" for size in shape)
    return ()


def chosen(path: Path, content: Content, options: Options) -> str:
    """The variable that the options name, or else the file's only array."""
    arrays = [
        name
        for name, v in content.items()
        if v.kind == "numbers" and sum(n > 1 for n in v.shape) > 1
    ]
    stored = [name for name in arrays if not content[name].derived]
    # The elements of a cell array count as one with the padded whole.
    whole = [x for x in arrays if x.rpartition(".")[0] not in arrays]
    saved: list[str] = [x for x in ("dissimilarities", "measurements") if x in content]
    saved *= any(map(descriptor, content))
    cells = [x for x in whole if content[x].uneven and len(content[x].shape) > 2]
    name: str | None = options.variable and options.variable.lstrip("/")
    for choices in (saved, whole if cells else stored, stored or whole, list(content)):
        if name is None and len(choices) == 1:
            name = choices[0]
    if name not in content:
        found = "no single array of responses" if name is None else f"no variable {name!r}"
        raise InputError(
            f"{path} has {found}. Set {options.prefix}variable to one of: "
            f"{listed(arrays or content, 20)}. `connfit inspect` shows them all."
        )
    if readable(name, content[name]).kind == "text":
        raise InputError(
            f"{name!r} in {path} holds text. Set {options.prefix}variable to the responses."
        )
    return name


def n_from_pairs(count: int) -> int | None:
    """The number of stimuli that have so many pairs, if there is one."""
    n = math.isqrt(2 * count) + 1
    return n if n * (n - 1) == 2 * count else None


def _is_condensed(name: str, content: Content) -> bool:
    shape = content[name].shape
    if len(shape) != 2:
        return len(shape) == 1
    saved = name == "dissimilarities" and any(map(descriptor, content))
    return saved or (shape[0] != shape[1] and n_from_pairs(shape[1]) is not None)


def _from_condensed(source: str, variable: Variable, notes: list[str]) -> Variable:
    """Square matrices from rows that list each pair once, in the order of SciPy's pdist."""
    count = variable.size if variable.is_vector else variable.shape[-1]
    n = n_from_pairs(count)
    if n is None:
        raise InputError(
            f"{source} has {count} values, which is no number of pairs. Give the square matrix."
        )
    check_size(source, n, MAX_STIMULI, "stimuli")
    shape = (variable.size // count, n, n)
    if shape[0] > 1:
        notes.append(f"{source}: read as {shape[0]} repeats of the {count} pairs of {n} stimuli.")
    return Variable(
        shape,
        "numbers",
        lambda: np.stack([squareform(row) for row in np.reshape(variable.load(), (-1, count))]),
    )
