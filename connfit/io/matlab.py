"""MATLAB's files, with their structs and cell arrays taken apart.

A struct's fields become ``name.field``. Axes of length 1 are dropped, since MATLAB gives every
vector two axes. SciPy reads versions up to 7, and version 7.3 is HDF5.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabFunction, MatlabOpaque, varmats_from_mat

from connfit._arrays import Array
from connfit.data.limits import MAX_VALUES
from connfit.io.variable import Variable, kind_of, stacked

Named = Iterator[tuple[str, Variable]]

_OBJECT = Variable((), "a MATLAB object, such as a table or string array")
# MATLAB stores an object as a few 32-bit numbers that refer to its contents. This is the first.
_OBJECT_MARK = 0xDD000000


def matlab_variables(path: Path) -> Named:
    """Every variable. One that is large or unreadable, such as a movie, harms no other."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            for name in file:
                # Groups such as #refs# hold what the variables refer to.
                if not name.startswith("#"):
                    yield from _unpack_hdf5(path, file, name, name)
        return
    # SciPy reads a variable whole, so the small ones go first, until the limit is reached.
    sizes, total = _sizes(path), 0
    for name in sorted(sizes, key=lambda name: sizes[name] or 0):
        size = sizes[name]
        if size is None:
            yield name, _OBJECT
            continue
        total += size
        if size > MAX_VALUES or total > 2 * MAX_VALUES:
            yield name, Variable((size,), "more values than the size limit allows")
        else:
            yield from _unpack(name, scipy.io.loadmat(path, variable_names=[name])[name])


def _sizes(path: Path) -> dict[str, int | None]:
    """The number of values in each variable of a file before version 7.3; None for an object."""
    try:
        return _listed_sizes(path)
    except TypeError:
        pass
    # SciPy cannot list a file that holds an object, so each variable is listed by itself.
    sizes: dict[str, int | None] = {}
    with path.open("rb") as file:
        for name, part in varmats_from_mat(file):
            try:
                sizes |= _listed_sizes(part)
            except TypeError:
                if name == "None":
                    # Some versions call every object so, and keep its name in its first field.
                    name = scipy.io.loadmat(part)[name][0][0].decode()
                sizes[name] = None
    return sizes


def _listed_sizes(file: Any) -> dict[str, int | None]:
    listing = scipy.io.whosmat(file)
    return {name: math.prod(shape) for name, shape, _ in listing if not name.startswith("__")}


def _unpack(name: str, value: Any) -> Named:
    """The variables in a value as SciPy loads it."""
    if scipy.sparse.issparse(value):
        yield name, Variable(value.shape, "numbers", value.toarray)
    elif value is None or isinstance(value, MatlabOpaque | MatlabFunction):
        yield name, _OBJECT
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _unpack(f"{name}.{field}", value[field])
    elif value.dtype.kind == "O":
        yield from _elements(name, value, _unpack)
    elif value.dtype == np.uint32 and value.size > 4 and value.flat[0] == _OBJECT_MARK:
        yield name, _OBJECT
    else:
        yield name, Variable(value.squeeze().shape, kind_of(value.dtype), value.squeeze)


def _unpack_hdf5(path: Path, parent: Any, name: str, key: Any) -> Named:
    """The variables in ``parent[key]``, for version 7.3, whose axes are stored in reverse.

    Numbers are read only when they are wanted.
    """
    try:
        item = parent[key]
        is_text = str(np.array(item.attrs.get("MATLAB_class", ""), dtype=str)) == "char"
        if "MATLAB_object_decode" in item.attrs:
            yield name, _OBJECT
        elif "MATLAB_sparse" in item.attrs:
            yield from _unpack(name, _sparse_matrix(item))
        elif isinstance(item, h5py.Group):
            for field in item:
                yield from _unpack_hdf5(path, item, f"{name}.{field}", field)
        elif "MATLAB_empty" in item.attrs:
            yield from _unpack(name, np.array("" if is_text else []))
        elif item.dtype.kind == "O":
            yield from _elements(name, item[()].T, partial(_unpack_hdf5, path, item.file))
        elif is_text:
            rows = np.atleast_2d(item[()].squeeze().T).astype("<u2")
            yield from _unpack(name, np.array([row.tobytes().decode("utf-16-le") for row in rows]))
        else:
            shape = tuple(length for length in reversed(item.shape) if length != 1)
            yield name, Variable(shape, kind_of(item.dtype), partial(_load_hdf5, path, item.ref))
    except (KeyError, OSError, TypeError, ValueError) as error:
        yield name, Variable((), f"something unreadable ({error})")


def _sparse_matrix(group: Any) -> Any:
    values, rows, column_starts = (
        np.array(group.get(part, []), ndmin=1) for part in ("data", "ir", "jc")
    )
    shape = (int(group.attrs["MATLAB_sparse"]), len(column_starts) - 1)
    return scipy.sparse.csc_array((values, rows, column_starts), shape=shape)


def _load_hdf5(path: Path, reference: Any) -> Any:
    with h5py.File(path) as file:
        return file[reference][()].squeeze().T


def _elements(name: str, cells: Any, unpack: Callable[[str, Any], Named]) -> Named:
    """The variables in a cell array, or in one field of a struct array.

    Elements that are alike become a new first axis, in MATLAB's order. Others are ``name.1``,
    ``name.2`` and so on. If they differ along one axis only, ``name`` is all of them, padded with
    NaN. Vectors of unequal length, such as spike times, keep the axes of their cell array too.
    """
    items = cells.ravel(order="F")
    if len(items) == 1:
        yield from unpack(name, items[0])
        return
    names = [f"{name}.{i + 1}" for i in range(len(items))]
    elements: dict[str, Variable] = {}
    for element_name, item in zip(names, items, strict=True):
        elements.update(unpack(element_name, item))
    # An element that is itself a struct has given other names.
    if names and list(elements) == names:
        members = list(elements.values())
        if whole := stacked(members):
            yield name, whole
            return
        if whole := _padded(members):
            yield name, _in_shape_of(cells, whole) if len(whole.shape) == 2 else whole
    yield from elements.items()


def _padded(members: Sequence[Variable]) -> Variable | None:
    """Arrays of numbers along a new first axis; None unless they differ along one axis only."""
    if any(member.kind != "numbers" for member in members):
        return None
    shapes = [member.shape for member in members if member.size]
    ndim = max(map(len, shapes), default=0)
    for axis in range(ndim):
        # An element of length 1 along this axis, such as a single trial, has lost the axis.
        others = {
            shape[:axis] + shape[axis + 1 :] if len(shape) == ndim else shape for shape in shapes
        }
        if len(others) == 1:
            (other,) = others
            longest = max(shape[axis] for shape in shapes if len(shape) == ndim)
            shape = (len(members), *other[:axis], longest, *other[axis:])
            load = partial(_load_padded, members, shape, axis)
            return Variable(shape, "numbers", load, derived=True, uneven=axis + 1)
    return None


def _in_shape_of(cells: Any, vectors: Variable) -> Variable:
    """Padded vectors, one for each element in MATLAB's order, with the axes of their cell array."""
    shape = (*cells.squeeze().shape, vectors.shape[1])
    return replace(
        vectors,
        shape=shape,
        load=lambda: vectors.load().reshape(shape, order="F"),
        uneven=len(shape) - 1,
    )


def _load_padded(members: Sequence[Variable], shape: tuple[int, ...], axis: int) -> Array:
    whole = np.full(shape, np.nan)
    for slot, member in zip(whole, members, strict=True):
        if member.size:
            values = member.load()
            values = np.moveaxis(values, axis, 0) if values.ndim == slot.ndim else values[None]
            np.moveaxis(slot, axis, 0)[: len(values)] = values
    return whole
