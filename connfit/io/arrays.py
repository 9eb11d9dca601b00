"""A layer from a variable of a NumPy, MATLAB or HDF5 file."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from connfit._arrays import Array
from connfit.data.layer import Layer
from connfit.data.names import listed, suggests
from connfit.errors import InputError
from connfit.io import lists, matrices
from connfit.io.lists import Content, descriptor
from connfit.io.options import TIMING, Options, check_size
from connfit.io.recordings.windows import Clock, trial_responses
from connfit.io.variable import Variable


def read_array(path: Path, content: Content, options: Options, kind: str) -> Layer:
    options.refuse(("sheet", "value", "columns"), f"a {path.suffix} file")
    name = chosen(path, content, options, kind)
    source, variable = described(path, content, name), content[name]
    if is_condensed(name, content, kind) and not options.axes:
        if kind != "dissimilarity":
            setting = matrices.kind_option(options)
            raise InputError(f"{source} lists distances. Set {setting}=dissimilarity.")
        variable = matrices.from_condensed(source, variable)
        options = replace(options, axes=("trial", "stimulus", "stimulus"))
    axes = options.axes or implied_axes(name, content, options, kind)
    layer = Layer(source, np.empty(0), oriented=bool(axes), kind=kind)
    axes, order = _with_roles(axes or ("stimulus", "channel")), ("trial", "stimulus", "channel")
    if "time" in axes:
        read = sliced(source, variable, axes, ("time", *order), options)
        clock = clock_of(source, variable.shape[axes.index("time")], content, options)
        layer.values = trial_responses(read, clock, options, layer.notes)
    else:
        options.refuse(TIMING, f"an array without time among its {options.prefix}axes, or onsets")
        whole = sliced(source, replace(variable, on_disk=None), axes, order, options)
        layer.values = whole(slice(None))
    if kind == "dissimilarity" and not options.measure and "dissimilarity_measure" in content:
        matrices.square_distances(layer, _measure(content), options.prefix)
    layer = lists.labelled(layer, content, options)
    if "trial" in options.axes and "stimulus" not in options.axes and not layer.stimuli:
        raise InputError(
            f"{source} has trials but no stimuli. Set {options.prefix}stimulus_names to the "
            "variable or text file that names the stimulus of each trial."
        )
    return layer


def _measure(content: Content) -> str:
    """The distance that rsatoolbox names. Its movies and unbalanced RDMs omit "squared"."""
    measure = str(np.ravel(content["dissimilarity_measure"].load())[0])
    if {"rdm_descriptors/time", "descriptors/cv_descriptor"} & content.keys():
        return re.sub("(?<!squared )(euclidean|mahalanobis)", r"squared \1", measure)
    return measure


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
            "is, as in axes=[trial,stimulus,channel], or with time as a fourth. It needs one "
            "stimulus and one channel axis; a number, counted from 0, picks one place on any "
            f"other axis. A continuous recording needs {options.prefix}onsets."
        )
    if variable.on_disk is None:
        check_size(source, variable.size)
    data = (variable.on_disk or variable.load)()

    def read(part: slice) -> Array:
        index = tuple(int(x) if x.isdigit() else {order[0]: part}.get(x, slice(None)) for x in axes)
        values = np.asarray(data[index], dtype=float)
        values = values[..., None] if absent else values
        return values.transpose([(roles + absent).index(role) for role in order])

    return read


def clock_of(source: str, count: int, content: Content, options: Options) -> Clock:
    name = options.time and options.time.lstrip("/")
    if name is None and options.rate is None and "time_descriptors/time" in content:
        name = "time_descriptors/time"
    choices = [x for x, variable in content.items() if variable.is_list_of(count)]
    if name and name not in choices:
        raise InputError(
            f"{options.prefix}time must name a list of {count:,} times, one for each sample of "
            f"{source}. The file has: {listed(choices) or 'none'}."
        )
    times = np.ravel(content[name].load()).astype(float) if name else None
    return Clock.of(source, count, options, times)


def implied_axes(name: str, content: Content, options: Options, kind: str) -> tuple[str, ...]:
    """The axes, where the names or the file's form leave only one reading; else nothing."""
    shape, uneven = content[name].shape, content[name].uneven
    evident = [x for x, v in lists.name_lists(content).items() if v.kind == "text"]
    named = options.stimulus[:1] or [x for x in evident if suggests(x, "stimulus")]
    n = content[named[0]].size if len(named) == 1 and named[0] in content else None
    n = len(lists.given_names("stimulus", content, options) or ()) or n
    if name == "measurements" and _from_rsatoolbox(name, content):
        return ("stimulus", "channel", "time")[: len(shape)]
    if uneven and len(shape) == 3 and shape[0] == n != shape[3 - uneven]:
        return ("stimulus", "trial", "channel") if uneven == 1 else ("stimulus", "channel", "trial")
    if kind != "responses" and len(shape) in (2, 3) and len(set(shape)) == len(shape) - 1:
        return tuple("stimulus" if shape.count(size) == 2 else "trial" for size in shape)
    if len(shape) == 2 and shape.count(n) == 1:
        return tuple("stimulus" if size == n else "channel" for size in shape)
    return ()


def chosen(path: Path, content: Content, options: Options, kind: str = "responses") -> str:
    """The variable that the options name, or else the file's only array."""
    arrays = [name for name, x in content.items() if x.is_array]
    square = [x for x in arrays if len(set(content[x].shape)) < len(content[x].shape)]
    arrays = square if square and kind != "responses" else arrays
    stored = [name for name in arrays if not content[name].derived]
    # The elements of a cell array count as one with the padded whole.
    whole = [x for x in arrays if x.rpartition(".")[0] not in arrays]
    saved = [x for x in ("dissimilarities", "measurements") if _from_rsatoolbox(x, content)]
    cells = [x for x in whole if content[x].uneven and len(content[x].shape) > 2]
    name: str | None = options.variable and options.variable.lstrip("/")
    numbers = [name for name, x in content.items() if x.kind == "numbers"] or list(content)
    for choices in (saved, whole if cells else stored, stored or whole, numbers):
        if name is None and len(choices) == 1:
            name = choices[0]
    if name not in content or lists.readable(name, content[name]).kind == "text":
        found = (
            f"no variable {name!r} that holds numbers" if name else "no single array of responses"
        )
        raise InputError(
            f"{path} has {found}. Set {options.prefix}variable to one of: "
            f"{listed(arrays or content, 20)}. `connfit inspect` shows them all."
        )
    return name


def _from_rsatoolbox(name: str, content: Content) -> bool:
    return name in content and any(descriptor(x) or x == "dissimilarity_measure" for x in content)


def is_condensed(name: str, content: Content, kind: str) -> bool:
    """Whether a variable lists pairs of stimuli, in one row for each repeat."""
    shape = content[name].shape
    rows = len(shape) == 2 and shape[0] != shape[1] and matrices.n_from_pairs(shape[1])
    if kind == "dissimilarity" and (rows or content[name].is_vector):
        return True
    return name == "dissimilarities" and len(shape) == 2 and _from_rsatoolbox(name, content)
