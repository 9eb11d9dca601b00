"""The variables in a MATLAB file, with its structs and cell arrays taken apart."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse
from scipy.io.matlab import MatlabFunction, MatlabOpaque, varmats_from_mat

from connfit._arrays import Array
from connfit.io.options import MAX_VALUES
from connfit.io.variable import Variable, kind_of, stacked

_OBJECT = Variable((), "a MATLAB object, such as a table or string array")
# MATLAB stores an object as a few 32-bit numbers that refer to its contents. This is the first.
_OBJECT_MARK = 0xDD000000


def matlab_variables(path: Path) -> Iterator[tuple[str, Variable]]:
    """What is large or unreadable, such as a raw movie, does no harm to the other variables."""
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            for name in (name for name in file if name[0] != "#"):
                yield from _modern(path, name, file, name)
        return
    sizes, total = _older_sizes(path), 0
    for name, size in sorted(sizes.items(), key=lambda item: item[1]):
        total += size
        if size > MAX_VALUES or total > 2 * MAX_VALUES:
            yield name, Variable((size,), "more values than the size limit allows")
        elif size < 0:
            yield name, _OBJECT
        else:
            yield from _older(name, scipy.io.loadmat(path, variable_names=[name])[name])


def _older_sizes(path: Path) -> dict[str, int]:
    """The number of values in each variable; -1 for an object."""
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
                    # Some versions call every object None, and keep its name in its first field.
                    own = scipy.io.loadmat(part)[name][0][0].decode() if name == "None" else name
                    listing.append((own, (-1,), None))
    return {name: math.prod(shape) for name, shape, _ in listing if name[:2] != "__"}


def _older(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    """A struct's fields as ``name.field``, and the elements of a cell or struct array."""
    if scipy.sparse.issparse(value):
        yield name, Variable(value.shape, "numbers", value.toarray)
    elif value is None or isinstance(value, MatlabOpaque | MatlabFunction):
        yield name, _OBJECT
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _older(f"{name}.{field}", value[field])
    elif value.dtype.kind == "O":
        yield from _elements(name, value.ravel(order="F"), _older)
    elif value.dtype == np.uint32 and value.size > 4 and value.flat[0] == _OBJECT_MARK:
        yield name, _OBJECT
    else:
        yield name, Variable(value.squeeze().shape, kind_of(value.dtype), value.squeeze)


def _modern(path: Path, name: str, parent: Any, key: Any) -> Iterator[tuple[str, Variable]]:
    """The same for version 7.3, whose axes are reversed. Numbers are read only when wanted."""
    try:
        item = parent[key]
        kind = str(np.array(item.attrs.get("MATLAB_class", ""), dtype=str))
        if "MATLAB_object_decode" in item.attrs:
            yield name, _OBJECT
        elif "MATLAB_sparse" in item.attrs:
            parts = tuple(np.array(item.get(x, []), ndmin=1) for x in ("data", "ir", "jc"))
            shape = (int(item.attrs["MATLAB_sparse"]), len(parts[2]) - 1)
            yield from _older(name, scipy.sparse.csc_array(parts, shape=shape))
        elif isinstance(item, h5py.Group):
            for field in item:
                yield from _modern(path, f"{name}.{field}", item, field)
        elif "MATLAB_empty" in item.attrs:
            yield from _older(name, np.array("" if kind == "char" else []))
        elif item.dtype.kind == "O":
            yield from _elements(
                name, item[()].ravel(), lambda x, y: _modern(path, x, item.file, y)
            )
        elif kind == "char":
            rows = np.atleast_2d(item[()].squeeze().T).astype("<u2")
            yield from _older(name, np.array([x.tobytes().decode("utf-16-le") for x in rows]))
        else:
            shape, place = tuple(n for n in item.shape[::-1] if n != 1), item.ref
            kind = kind_of(item.dtype)
            yield name, Variable(shape, kind, lambda: h5py.File(path)[place][()].squeeze().T)
    except (KeyError, OSError, TypeError, ValueError) as error:
        yield name, Variable((), f"something unreadable ({error})")


def _elements(name: str, items: Any, unpack: Any) -> Iterator[tuple[str, Variable]]:
    """Elements that are alike become a new first axis, in MATLAB's order.

    Others are ``name.1``, ``name.2`` and so on. If they differ along one axis only, ``name`` is
    all of them, padded with NaN.
    """
    names = [name] if len(items) == 1 else [f"{name}.{i + 1}" for i in range(len(items))]
    parts = dict(pair for x, item in zip(names, items, strict=True) for pair in unpack(x, item))
    if len(items) > 1 and list(parts) == names:
        members = list(parts.values())
        if whole := stacked(members):
            parts = {name: whole}
        elif {x.kind for x in members} == {"numbers"} and (whole := _padded(members)):
            parts = {name: whole} | parts
    yield from parts.items()


def _padded(members: Sequence[Variable]) -> Variable | None:
    shapes = [member.shape for member in members if member.size]
    ndim = max(map(len, shapes), default=0)
    # An element with one trial has lost that axis.
    rests = [{s[:i] + s[i + 1 :] if len(s) == ndim else s for s in shapes} for i in range(ndim)]
    if (axis := next((i for i in range(ndim) if len(rests[i]) == 1), None)) is None:
        return None
    (rest,) = rests[axis]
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
