"""The inverse of a positive definite matrix, as a product of triangular factors."""

import numpy as np
from scipy.linalg.lapack import get_lapack_funcs

from connfit._arrays import Array

# SciPy and NumPy have a thread pool each, and alternating between the two is slow. So SciPy gets
# only blocks that are too small to wake its pool, and NumPy's products do the rest.
_BLOCK = 63
_ROUTINES = {kind: get_lapack_funcs(("potrf", "trtri"), dtype=kind) for kind in "fd"}


def inverse_root(matrix: Array) -> Array | None:
    """The lower triangular R for which RᵀR is the inverse; None if not positive definite."""
    if len(matrix) <= _BLOCK:
        potrf, trtri = _ROUTINES[matrix.dtype.char]
        factor, failed = potrf(matrix, lower=True)
        return None if failed else trtri(factor, lower=True, overwrite_c=True)[0]
    half = len(matrix) // 2
    first = inverse_root(matrix[:half, :half])
    if first is None:
        return None
    link = matrix[half:, :half] @ first.T
    second = inverse_root(matrix[half:, half:] - link @ link.T)
    if second is None:
        return None
    root = np.zeros_like(matrix)
    root[:half, :half], root[half:, half:] = first, second
    root[half:, :half] = -second @ (link @ first)
    return root
