"""The file formats, by their endings.

A new format is one module with one function, and one line in ``TABLE_FORMATS`` or
``ARRAY_FORMATS``. Options, checks and ``connfit inspect`` then work for it as for the others.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from connfit.errors import InputError
from connfit.io import delimited, excel, hdf5, matlab, npy
from connfit.io.grid import Sheet, TextGrid, grid_of
from connfit.io.options import Options
from connfit.io.variable import Content, Variable

# A format that holds a table gives its rows, as text.
TABLE_FORMATS: dict[str, Callable[[Path, Options], Sheet]] = {
    ".csv": delimited.read_sheet,
    ".tsv": delimited.read_sheet,
    ".txt": delimited.read_sheet,
    ".tab": delimited.read_sheet,
    ".xlsx": excel.read_sheet,
    ".xlsm": excel.read_sheet,
    ".xls": excel.read_sheet,
}

# A format that holds arrays gives the name of each, with its shape and a way to load it.
ARRAY_FORMATS: dict[str, Callable[[Path], Iterable[tuple[str, Variable]]]] = {
    ".npy": npy.npy_variables,
    ".npz": npy.npz_variables,
    ".mat": matlab.matlab_variables,
    ".h5": hdf5.hdf5_variables,
    ".hdf5": hdf5.hdf5_variables,
    ".hdf": hdf5.hdf5_variables,
    ".nwb": hdf5.hdf5_variables,
}


def holds_arrays(path: Path) -> bool:
    """Whether a file's format is one of arrays, and not a table."""
    return path.suffix.lower() in ARRAY_FORMATS


def variables(path: Path) -> Content:
    """What a file of arrays holds."""
    return dict(ARRAY_FORMATS[path.suffix.lower()](path))


def read_grid(path: Path, options: Options, names_first: bool = True) -> TextGrid:
    """The cells of a table. With ``names_first``, its first column is taken to hold names."""
    return grid_of(TABLE_FORMATS[path.suffix.lower()](path, options), options, names_first)


@contextmanager
def opened(path: Path, tables_only: bool = False) -> Iterator[None]:
    """Check that a file can be read, and name it in any complaint of the library that reads it."""
    if path.is_dir():
        raise InputError(f"There is no file {path}. Name files, as in {path}/*.csv.")
    if not path.is_file():
        raise InputError(f"There is no file {path}. Paths start from {Path.cwd()}.")
    endings = list(TABLE_FORMATS) if tables_only else [*TABLE_FORMATS, *ARRAY_FORMATS]
    if path.suffix.lower() not in endings:
        remedy = f"Save it as one of: {' '.join(endings)}."
        if path.suffix.lower() in (".pkl", ".pickle"):
            remedy += " It never opens a pickle; rsatoolbox also saves with file_type='hdf5'."
        raise InputError(f"connfit does not read files like {path}. {remedy}")
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as a {path.suffix} file ({type(error).__name__}: {error}). "
            "Check that it is whole and has the right ending, or save it again."
        ) from error
