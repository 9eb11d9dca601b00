"""The variables in NumPy, MATLAB and HDF5 files. Nothing is ever unpickled."""

import math
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pymatreader
import scipy.io
import scipy.sparse

from connfit.data.files.options import MAX_VALUES

CONTAINERS = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nwb")
_KINDS = dict.fromkeys("biuf", "numbers") | dict.fromkeys("US", "text")


@dataclass(frozen=True)
class Variable:
    """``kind`` is ``numbers``, ``text``, or else what it is that connfit cannot read."""

    shape: tuple[int, ...]
    kind: str
    load: Callable[[], Any] = lambda: None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def variables(path: Path) -> dict[str, Variable]:
    reader = {".npy": _npy, ".npz": _npz, ".mat": _matlab}.get(path.suffix.lower(), _hdf5)
    return dict(reader(path))


def _kind(dtype: Any) -> str:
    return _KINDS.get(dtype.kind) or {"O": "pickled objects", "c": "complex numbers"}.get(
        dtype.kind, "records"
    )


def _header(file: Any) -> tuple[tuple[int, ...], str]:
    formats = np.lib.format
    read = (
        formats.read_array_header_1_0
        if formats.read_magic(file) == (1, 0)
        else formats.read_array_header_2_0
    )
    shape, _, dtype = read(file)
    return shape, _kind(dtype)


def _npy(path: Path) -> Iterator[tuple[str, Variable]]:
    with path.open("rb") as file:
        yield path.stem, Variable(*_header(file), partial(np.load, path, allow_pickle=False))


def _npz(path: Path) -> Iterator[tuple[str, Variable]]:
    def load(name: str) -> Any:
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                yield member.removesuffix(".npy"), Variable(*_header(file), partial(load, member))


def _datasets(item: Any) -> list[Any]:
    found = [item]
    if isinstance(item, h5py.Group):
        item.visititems(lambda _, child: found.append(child))
    return [child for child in found if isinstance(child, h5py.Dataset) and child.shape is not None]


def _hdf5(path: Path) -> Iterator[tuple[str, Variable]]:
    def load(name: str, text: bool) -> Any:
        with h5py.File(path) as file:
            return file[name].asstr("utf-8")[()] if text else file[name][()]

    with h5py.File(path) as file:
        for data in _datasets(file):
            text = h5py.check_string_dtype(data.dtype) is not None
            kind = "text" if text else "references" if data.dtype.kind == "O" else _kind(data.dtype)
            yield data.name.lstrip("/"), Variable(data.shape, kind, partial(load, data.name, text))


def _matlab(path: Path) -> Iterator[tuple[str, Variable]]:
    """Variables are loaded smallest first, up to the size limit, so a raw movie does no harm."""
    modern = h5py.is_hdf5(path)
    sizes = (
        _modern_sizes(path)
        if modern
        else {name: math.prod(shape) for name, shape, _ in scipy.io.whosmat(path)}
    )
    objects = _modern_objects(path) if modern else set()
    wanted, total = [], 0
    for name in sorted(sizes, key=sizes.__getitem__):
        total += sizes[name]
        if total <= 2 * MAX_VALUES and sizes[name] <= MAX_VALUES:
            wanted.append(name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Complex objects")
        # For older files, pymatreader drops elements of a struct array that has several dimensions.
        read = pymatreader.read_mat if modern else scipy.io.loadmat
        content = read(str(path), variable_names=wanted) if wanted else {}
    for name, size in sizes.items():
        if name not in wanted:
            yield name, Variable((size,), "more values than the size limit allows")
        else:
            yield from _unpacked(name, None if name in objects else content.get(name))


def _modern_objects(path: Path) -> set[str]:
    """Tables, string arrays and the like, which would be read as a few meaningless numbers."""
    with h5py.File(path) as file:
        return {name for name, item in file.items() if "MATLAB_object_decode" in item.attrs}


def _modern_sizes(path: Path) -> dict[str, int]:
    with h5py.File(path) as file:
        sizes = {name: sum(data.size for data in _datasets(item)) for name, item in file.items()}
        # The contents of cells and struct arrays are all kept in one group.
        for name, item in file.items():
            if not name.startswith("#") and any(data.dtype.kind == "O" for data in _datasets(item)):
                sizes[name] += sizes.get("#refs#", 0)
    return {name: size for name, size in sizes.items() if not name.startswith("#")}


def _unpacked(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    """A struct's fields as ``name.field``. The elements of a cell or struct array, in MATLAB's
    order, become a new first axis if they are alike, and else ``name.1``, ``name.2`` and so on."""
    if scipy.sparse.issparse(value):
        yield name, Variable(value.shape, "numbers", value.toarray)
    elif value is None or isinstance(value, scipy.io.matlab.MatlabOpaque):
        yield name, Variable((), "a MATLAB object, such as a table or string array")
    elif isinstance(value, dict) or getattr(getattr(value, "dtype", None), "names", None):
        for field in value if isinstance(value, dict) else value.dtype.names:
            yield from _unpacked(f"{name}.{field}", value[field])
    elif isinstance(value, list) or np.asarray(value).dtype.kind == "O":
        items = value if isinstance(value, list) else list(value.ravel(order="F"))
        parts = [
            dict(_unpacked(name if len(items) == 1 else f"{name}.{i}", x))
            for i, x in enumerate(items, 1)
        ]
        members = [member for part in parts for member in part.values()]
        forms = {(member.shape, member.kind) for member in members}
        if (
            len(items) == len(members) > 1
            and len(forms) == 1
            and members[0].kind in _KINDS.values()
        ):
            shape = (len(members), *members[0].shape)
            yield (
                name,
                Variable(shape, members[0].kind, lambda: np.stack([m.load() for m in members])),
            )
        else:
            for part in parts:
                yield from part.items()
    else:
        array = np.squeeze(value)
        yield name, Variable(array.shape, _kind(array.dtype), lambda: array)
