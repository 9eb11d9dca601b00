"""The variables in a MATLAB file, with its structs and cell arrays taken apart."""

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pymatreader
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabFunction, MatlabOpaque, varmats_from_mat

from connfit._arrays import Array
from connfit.data.files.options import MAX_VALUES
from connfit.data.files.variable import Variable, datasets, kind_of

_OBJECT = Variable((), "a MATLAB object, such as a table or string array")
# MATLAB stores an object as a few 32-bit numbers that refer to its contents. This is the first.
_OBJECT_MARK = 0xDD000000


def matlab_variables(path: Path) -> Iterator[tuple[str, Variable]]:
    """Variables are loaded smallest first, up to the size limit, so a raw movie does no harm."""
    modern = h5py.is_hdf5(path)
    sizes, objects = _modern_contents(path) if modern else _older_contents(path)
    wanted, total = [], 0
    for name in sorted(sizes, key=sizes.__getitem__):
        total += sizes[name]
        if total <= 2 * MAX_VALUES and sizes[name] <= MAX_VALUES:
            wanted.append(name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Complex objects")
        warnings.filterwarnings("ignore", module="pymatreader")
        # For older files, pymatreader drops elements of a struct array that has several dimensions.
        read = pymatreader.read_mat if modern else scipy.io.loadmat
        content = read(str(path), variable_names=wanted) if wanted else {}
    for name, size in sizes.items():
        if name in wanted:
            yield from _unpacked(name, content.get(name), objects)
        else:
            yield name, Variable((size,), "more values than the size limit allows")
    yield from ((name, _OBJECT) for name in objects if name not in sizes and "." not in name)


def _older_contents(path: Path) -> tuple[dict[str, int], set[str]]:
    """The size of each variable, and the names of the objects."""
    objects = set()
    try:
        listing = scipy.io.whosmat(path)
    except TypeError:
        # SciPy cannot list a file that holds an object, so each variable is listed by itself.
        listing = []
        with path.open("rb") as file:
            for name, part in varmats_from_mat(file):
                try:
                    listing += scipy.io.whosmat(part)
                except TypeError:
                    objects.add(_object_name(part, name))
    return {name: math.prod(shape) for name, shape, _ in listing if name[:2] != "__"}, objects


def _object_name(part: Any, name: str) -> str:
    """Some versions of SciPy call every object None, and keep its name in its first field."""
    return scipy.io.loadmat(part)[name][0][0].decode() if name == "None" else name


def _modern_contents(path: Path) -> tuple[dict[str, int], set[str]]:
    sizes, objects, referring = {}, set(), []

    def note_object(name: str, item: Any) -> None:
        if "MATLAB_object_decode" in item.attrs and name[0] != "#":
            objects.add(name.replace("/", "."))

    with h5py.File(path) as file:
        file.visititems(note_object)
        for name, item in file.items():
            found = [x for _, x, _ in datasets(item)] if isinstance(item, h5py.Group) else [item]
            sizes[name] = sum(data.size or 0 for data in found)
            referring += [name] * any(data.dtype.kind == "O" for data in found)
    # The contents of cells and struct arrays are all kept in one group.
    return {
        name: size + sizes.get("#refs#", 0) * (name in referring)
        for name, size in sizes.items()
        if name[0] != "#" and name not in objects
    }, objects


def _unpacked(name: str, value: Any, objects: set[str]) -> Iterator[tuple[str, Variable]]:
    """A struct's fields as ``name.field``, and the elements of a cell or struct array."""
    if scipy.sparse.issparse(value):
        yield name, Variable(value.shape, "numbers", value.toarray)
    elif value is None or name in objects or isinstance(value, MatlabOpaque | MatlabFunction):
        yield name, _OBJECT
    elif isinstance(value, dict) or getattr(getattr(value, "dtype", None), "names", None):
        for field in value if isinstance(value, dict) else value.dtype.names:
            yield from _unpacked(f"{name}.{field}", value[field], objects)
    elif isinstance(value, list) or np.asarray(value).dtype.kind == "O":
        items = value if isinstance(value, list) else list(value.ravel(order="F"))
        yield from _elements(name, items, objects)
    else:
        array = np.squeeze(value)
        marked = array.dtype == np.uint32 and array.size > 4 and array.flat[0] == _OBJECT_MARK
        yield (
            name,
            _OBJECT if marked else Variable(array.shape, kind_of(array.dtype), lambda: array),
        )


def _elements(name: str, items: Sequence[Any], objects: set[str]) -> Iterator[tuple[str, Variable]]:
    """Elements that are alike become a new first axis, in MATLAB's order.

    Others are ``name.1``, ``name.2`` and so on. If they differ along one axis only, ``name`` is
    all of them, padded with NaN.
    """
    parts = [
        dict(_unpacked(name if len(items) == 1 else f"{name}.{i}", item, objects))
        for i, item in enumerate(items, 1)
    ]
    members = [member for part in parts for member in part.values()]
    kinds = {member.kind for member in members} if len(items) == len(members) > 1 else set()
    if kinds in ({"numbers"}, {"text"}) and len({member.shape for member in members}) == 1:
        shape = (len(members), *members[0].shape)
        yield name, Variable(shape, members[0].kind, lambda: np.stack([m.load() for m in members]))
        return
    if kinds == {"numbers"} and (padded := _padded(members)):
        yield name, padded
    for part in parts:
        yield from part.items()


def _padded(members: Sequence[Variable]) -> Variable | None:
    shapes = [member.shape for member in members if member.size]
    ndim = max(map(len, shapes), default=0)
    for axis in range(ndim):
        # An element with one trial has lost that axis.
        rests = {s[:axis] + s[axis + 1 :] if len(s) == ndim else s for s in shapes}
        if len(rests) == 1:
            break
    else:
        return None
    (rest,) = rests
    longest = max(shape[axis] for shape in shapes if len(shape) == ndim)
    shape = (len(members), *rest[:axis], longest, *rest[axis:])

    def load() -> Array:
        whole = np.full(shape, np.nan)
        for place, member in zip(whole, members, strict=True):
            if member.size:
                values = member.load()
                values = np.moveaxis(values, axis, 0) if values.ndim == ndim else values[None]
                np.moveaxis(place, axis, 0)[: len(values)] = values
        return whole

    return Variable(shape, "numbers", load, derived=True, uneven=axis + 1)
