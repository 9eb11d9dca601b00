"""The variables in NumPy, MATLAB and HDF5 files. Nothing is ever unpickled."""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy

from connfit.io.matlab import matlab_variables
from connfit.io.variable import Variable, kind_of

CONTAINERS = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nwb")


def variables(path: Path) -> dict[str, Variable]:
    reader = {".npy": _npy, ".npz": _npz, ".mat": matlab_variables}.get(path.suffix.lower(), _hdf5)
    return dict(reader(path))


def _header(file: Any) -> tuple[tuple[int, ...], str]:
    old = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    return shape, kind_of(dtype)


def _npy(path: Path) -> Iterator[tuple[str, Variable]]:
    with path.open("rb") as file:
        load = partial(np.load, path, allow_pickle=False)
        yield path.stem, Variable(*_header(file), load, partial(load, mmap_mode="r"))


def _npz(path: Path) -> Iterator[tuple[str, Variable]]:
    def load(name: str) -> Any:
        with np.load(path, allow_pickle=False) as archive:
            return archive[name]

    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                yield member.removesuffix(".npy"), Variable(*_header(file), partial(load, member))


def _hdf5(path: Path) -> Iterator[tuple[str, Variable]]:
    def load(name: str, text: bool) -> Any:
        with h5py.File(path) as file:
            data = file[name]
            if text:
                return data.asstr("utf-8", "replace")[()]
            if path.suffix.lower() == ".nwb" and "conversion" in data.attrs:
                return data[()] * float(data.attrs["conversion"]) + data.attrs.get("offset", 0.0)
            return data[()]

    def walk(group: Any, prefix: str, linked: bool, above: set[Any]) -> Iterator[Any]:
        # rsatoolbox keeps single texts and tuples of names as attributes.
        for key in group.attrs:
            if prefix.endswith("descriptors/") or key == "dissimilarity_measure":
                texts = np.array(group.attrs[key], dtype=str)
                yield prefix + key, Variable(texts.shape, "text", texts.copy)
        for key in group:
            item, name = group.get(key), prefix + key
            link = linked or not isinstance(group.get(key, getlink=True), h5py.HardLink)
            if item is None:
                yield name, Variable((), "a link to something that is not there")
            elif isinstance(item, h5py.Group) and item not in above:
                yield from walk(item, f"{name}/", link, above | {item})
            elif isinstance(item, h5py.Dataset) and item.shape is not None:
                text = h5py.check_string_dtype(item.dtype) is not None
                kind = "text" if text else kind_of(item.dtype).replace("pickled ", "")
                on_disk = partial(lambda name: h5py.File(path)[name], name)
                yield name, Variable(item.shape, kind, partial(load, name, text), on_disk, link)

    with h5py.File(path) as file:
        yield from walk(file, "", False, {file["/"]})
