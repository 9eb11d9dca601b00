"""NumPy's files, ``.npy`` and ``.npz``. Nothing is ever unpickled."""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from connfit.io.variable import Variable, kind_of


def npy_variables(path: Path) -> Iterator[tuple[str, Variable]]:
    """The one array of a ``.npy`` file, under the file's name."""
    with path.open("rb") as file:
        shape, kind = _read_header(file)
    load = partial(np.load, path, allow_pickle=False)
    yield path.stem, Variable(shape, kind, load, on_disk=partial(load, mmap_mode="r"))


def npz_variables(path: Path) -> Iterator[tuple[str, Variable]]:
    """The arrays of a ``.npz`` archive."""
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                shape, kind = _read_header(file)
            load = partial(_load_member, path, member)
            yield member.removesuffix(".npy"), Variable(shape, kind, load)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], str]:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return shape, kind_of(dtype)


def _load_member(path: Path, member: str) -> Any:
    with np.load(path, allow_pickle=False) as archive:
        return archive[member]
