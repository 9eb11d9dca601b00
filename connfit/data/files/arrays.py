"""A layer from a variable of a NumPy, MATLAB or HDF5 file."""

from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import squareform

from connfit._arrays import Array
from connfit.data.files.containers import Variable
from connfit.data.files.layer import Layer
from connfit.data.files.names import canonical, clean, duplicates, listed, suggests
from connfit.data.files.options import MAX_STIMULI, Options, check_size
from connfit.errors import InputError

_TABLE_OPTIONS = (
    "sheet",
    "stimulus",
    "channel",
    "trial",
    "value",
    "group",
    "channel_group",
    "where",
    "ignore",
    "repeats",
)


def read_array(path: Path, content: dict[str, Variable], options: Options, kind: str) -> Layer:
    options.refuse(_TABLE_OPTIONS, f"a {path.suffix} file")
    name = _chosen(path, content, options)
    source = str(path) if len(content) == 1 else f"{path}, variable {name!r}"
    check_size(source, content[name].size)
    values = np.asarray(content[name].load())
    if values.ndim == 1 and kind == "dissimilarity":
        values = _from_condensed(source, values)
    lists = {role: given_names(role, content, options) for role in ("stimulus", "channel")}
    axes = options.axes or implied_axes(values.shape, lists["stimulus"] or _evident(content), kind)
    oriented = bool(axes)
    if not axes and values.ndim == 2:
        axes = ("stimulus", "channel")
    layer = Layer(source, _arranged(source, values, axes, options), oriented=oriented)
    layer.stimuli = lists["stimulus"] or _found_names("stimulus", layer, content, options)
    if kind == "responses":
        layer.channels = lists["channel"] or _found_names("channel", layer, content, options)
    return layer


def given_names(role: str, content: dict[str, Variable], options: Options) -> list[str] | None:
    """The names that an option gives: a list, a variable, or a text file with one on each line."""
    given = getattr(options, f"{role}_names")
    if given is None:
        return None
    if isinstance(given, str) and given in content:
        return _names(_readable(given, content[given]).load(), role)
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


def check_names(layer: Layer, options: Options) -> None:
    for role, names, count in (
        ("stimulus", layer.stimuli, layer.values.shape[1]),
        ("channel", layer.channels, layer.values.shape[2]),
    ):
        if names is not None and len(names) != count:
            raise InputError(
                f"{layer.source} has {count} places on its {role} axis, but {len(names)} names. "
                f"Check {options.prefix}axes and {options.prefix}{role}_names."
            )
        if repeated := duplicates(names or ()):
            raise InputError(
                f"{layer.source} has duplicate {role} names: {listed(repeated)}. Give each its own "
                "name; trials belong on an axis of their own."
            )


def implied_axes(shape: tuple[int, ...], stimuli: list[str] | None, kind: str) -> tuple[str, ...]:
    """The axes, where the names or a matrix's shape leave only one reading; else nothing."""
    if kind != "responses" and len(shape) == 2:
        return "stimulus", "stimulus"
    if kind != "responses" and len(shape) == 3 and len(set(shape)) == 2:
        return tuple("stimulus" if shape.count(size) == 2 else "trial" for size in shape)
    if stimuli and len(shape) == 2 and shape.count(len(stimuli)) == 1:
        return tuple("stimulus" if size == len(stimuli) else "channel" for size in shape)
    return ()


def name_lists(content: dict[str, Variable]) -> dict[str, Variable]:
    """The variables that may name an axis: text, or numbers under a name such as stimulus_id."""
    return {
        name: variable
        for name, variable in content.items()
        if variable.size == max(variable.shape, default=0) > 1
        and (variable.kind == "text" or suggests(name.rpartition("/")[2], "stimulus"))
    }


def _evident(content: dict[str, Variable]) -> list[str] | None:
    lists = [
        v
        for name, v in name_lists(content).items()
        if v.kind == "text" and suggests(name, "stimulus")
    ]
    return _names(lists[0].load(), "stimulus") if len(lists) == 1 else None


def _found_names(
    role: str, layer: Layer, content: dict[str, Variable], options: Options
) -> list[str] | None:
    """Names in the file must not be passed over, or stimuli would be matched by position."""
    _, n_stimuli, n_channels = layer.values.shape
    count, other = (n_stimuli, "channel") if role == "stimulus" else (n_channels, "stimulus")
    fitting = [
        name
        for name, v in name_lists(content).items()
        if v.size == count and (suggests(name, role) or not suggests(name, other))
    ]
    likely = [name for name in fitting if suggests(name, role)] or fitting
    if (
        len(likely) == 1
        and content[likely[0]].kind in ("text", "numbers")
        and (suggests(likely[0], role) or n_stimuli != n_channels)
    ):
        names = _names(content[likely[0]].load(), role)
        if role == "stimulus" or not duplicates(names):
            layer.notes.append(f"{layer.source}: took the {role} names from {likely[0]!r}.")
            return names
    if likely and role == "stimulus":
        _readable(likely[0], content[likely[0]])
        raise InputError(
            f"{layer.source}: it is unclear whether {listed(likely)} names the stimuli. Set "
            f"{options.prefix}stimulus_names to the variable that does, or to a list."
        )
    return None


def _names(values: Any, role: str) -> list[str]:
    names = [
        clean(x.decode() if isinstance(x, bytes) else x)
        for x in np.ravel(np.asarray(values, dtype=object))
    ]
    return [canonical(name) for name in names] if role == "stimulus" else names


def _readable(name: str, variable: Variable) -> Variable:
    if variable.kind not in ("numbers", "text"):
        raise InputError(
            f"{name!r} holds {variable.kind}, which connfit does not load. Save it as a plain "
            "array of real numbers or of text: np.array(names, dtype=str), or cellstr in MATLAB."
        )
    return variable


def _chosen(path: Path, content: dict[str, Variable], options: Options) -> str:
    arrays = [
        name
        for name, v in content.items()
        if v.kind == "numbers" and sum(n > 1 for n in v.shape) > 1
    ]
    name = options.variable and options.variable.lstrip("/")
    if name is None and 1 in (len(arrays), len(content)):
        name = (arrays or list(content))[0]
    if name not in content:
        found = "no single array of responses" if name is None else f"no variable {name!r}"
        raise InputError(
            f"{path} has {found}. Set {options.prefix}variable to one of: "
            f"{listed(arrays or content, 20)}. `connfit inspect` shows them all."
        )
    if _readable(name, content[name]).kind == "text":
        raise InputError(
            f"{name!r} in {path} holds text. Set {options.prefix}variable to the responses."
        )
    return name


def _from_condensed(source: str, values: Array) -> Array:
    check_size(source, np.sqrt(2 * len(values)), MAX_STIMULI, "stimuli")
    try:
        return squareform(values)
    except ValueError as error:
        raise InputError(
            f"{source} has {len(values)} values, which is no number of pairs. Give the square "
            "matrix."
        ) from error


def _arranged(source: str, values: Array, axes: tuple[str, ...], options: Options) -> Array:
    """Trials × stimuli × channels. A number among the axes picks one place on that axis, from 0."""
    roles = [axis for axis in axes if not axis.isdigit()]
    if roles.count("stimulus") == 2:
        roles[roles.index("stimulus", roles.index("stimulus") + 1)] = "channel"
    inside = all(
        int(axis) < size for axis, size in zip(axes, values.shape, strict=False) if axis.isdigit()
    )
    if (
        len(axes) != values.ndim
        or not inside
        or sorted(roles) not in (["channel", "stimulus"], ["channel", "stimulus", "trial"])
    ):
        raise InputError(
            f"{source} has shape {values.shape}. Set {options.prefix}axes to say what each axis "
            "is, as in [trial,stimulus,channel]. It needs one stimulus and one channel axis; a "
            "number, counted from 0, picks one place on any other axis."
        )
    values = values[tuple(int(axis) if axis.isdigit() else slice(None) for axis in axes)]
    if "trial" not in roles:
        values, roles = values[None], ["trial", *roles]
    return np.asarray(
        values.transpose([roles.index(x) for x in ("trial", "stimulus", "channel")]), dtype=float
    )
