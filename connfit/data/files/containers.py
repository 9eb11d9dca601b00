"""The variables in NumPy, MATLAB and HDF5 files. Nothing is ever unpickled."""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from connfit.data.files.matlab import matlab_variables
from connfit.data.files.variable import Variable, datasets, kind_of

CONTAINERS = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".nwb")


def variables(path: Path) -> dict[str, Variable]:
    reader = {".npy": _npy, ".npz": _npz, ".mat": matlab_variables}.get(path.suffix.lower(), _hdf5)
    return dict(reader(path))


def _header(file: Any) -> tuple[tuple[int, ...], str]:
    formats = np.lib.format
    read = (
        formats.read_array_header_1_0
        if formats.read_magic(file) == (1, 0)
        else formats.read_array_header_2_0
    )
    shape, _, dtype = read(file)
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
                return data.asstr("utf-8")[()]
            if path.suffix.lower() == ".nwb" and "conversion" in data.attrs:
                return data[()] * float(data.attrs["conversion"]) + data.attrs.get("offset", 0.0)
            return data[()]

    def on_disk(name: str) -> Any:
        return h5py.File(path)[name]

    with h5py.File(path) as file:
        for name, data, linked in datasets(file):
            if data is None:
                yield name, Variable((), "a link to something that is not there")
                continue
            text = h5py.check_string_dtype(data.dtype) is not None
            kind = (
                "text" if text else "references" if data.dtype.kind == "O" else kind_of(data.dtype)
            )
            yield (
                name,
                Variable(
                    data.shape, kind, partial(load, name, text), partial(on_disk, name), linked
                ),
            )
