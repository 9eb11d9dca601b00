"""Finding the files that a setting names, and naming them when they cannot be read."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from connfit.data import names
from connfit.errors import InputError
from connfit.io.containers import CONTAINERS
from connfit.io.grid import TABLES

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@contextmanager
def opened(path: Path, tables_only: bool = False) -> Iterator[None]:
    """Check that a file can be read, and name it in any complaint of the library that reads it."""
    if not path.is_file():
        remedy = f"Name files, as in {path}/*.csv." if path.is_dir() else ""
        raise InputError(f"There is no file {path}. {remedy or f'Paths start from {Path.cwd()}.'}")
    endings = tuple(TABLES) + (() if tables_only else CONTAINERS)
    if path.suffix.lower() not in endings:
        remedy = f"Save it as one of: {' '.join(endings)}."
        if path.suffix.lower() in (".pkl", ".pickle"):
            remedy += " It never opens a pickle; rsatoolbox also saves with file_type='hdf5'."
        raise InputError(f"connfit does not read files like {path}. {remedy}")
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as a {path.suffix} file ({type(error).__name__}: {error}). "
            "Check that it is whole and has the right ending, or save it again."
        ) from error


def _main_file(path: Path) -> Path:
    """A folder from Kilosort or suite2p stands for its file of spike times or traces."""
    inside = (path / name for name in ("spike_times.npy", "Fall.mat", "F.npy"))
    return next((file for file in inside if file.is_file()), path)


def expanded(paths: Paths) -> list[Path]:
    found = []
    for given in paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]:
        path = os.path.expanduser(str(given))
        matches = [] if os.path.exists(path) else sorted(glob.glob(path), key=names.natural)
        found += [_main_file(Path(match)) for match in matches or [path]]
    if not found or names.duplicates(str(path.resolve()) for path in found):
        raise InputError(
            "A layer's files must each be listed once, and it has: "
            f"{names.listed(map(str, found)) or 'none'}."
        )
    return found
