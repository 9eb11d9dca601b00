"""Array aliases, and the small checks and conventions that every layer shares."""

import numpy as np
from numpy.typing import NDArray

from connfit.errors import InputError

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Index = NDArray[np.intp]

# Loose enough for a matrix that was computed in float32.
_ASYMMETRY = 1e-5


def symmetrised(matrix: Array, what: str) -> Array:
    """Remove rounding asymmetry from a matrix, or a stack of them, and refuse any more."""
    mirror = matrix.swapaxes(-1, -2)
    excess = np.nan_to_num(np.abs(matrix - mirror))
    if excess.max() > _ASYMMETRY * np.nanmax(np.abs(matrix)):
        *_, row, column = np.unravel_index(excess.argmax(), excess.shape)
        raise InputError(
            f"{what} is not symmetric: row {row + 1}, column {column + 1} differs from its mirror "
            f"entry by {excess.max():.3g}. Put rows and columns in the same order or, if the "
            "difference is noise, average the matrix with its transpose."
        )
    return (matrix + mirror) / 2


def orientation(rows: Array) -> Array:
    """The factor ±1 for each row that makes its entry of largest magnitude positive."""
    return np.where(rows.max(axis=1) >= -rows.min(axis=1), 1.0, -1.0)


def unit_rows(rows: Array) -> Array:
    """Rows scaled to length 1. A zero row stays zero."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(lengths > 0, lengths, 1.0)
