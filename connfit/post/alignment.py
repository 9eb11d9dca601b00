"""How well fitted modes and gains line up with predicted ones."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from connfit._arrays import Array, unit_rows

# Eigenvalues within this share of each other do not fix their eigenvectors, only their span.
TIE = 0.02


@dataclass(frozen=True, eq=False)
class Alignment:
    """Fitted modes matched one to one with predicted ones.

    Attributes:
        cosines: |cos| per fitted mode. Where the matched eigenvalue ties with others, it is the
            cosine of the angle to their joint span.
        predicted: the matched unit vectors, turned toward their modes.
        subspace: the mean cosine of the principal angles between the two sets.
        tied: which modes met a tie.
    """

    cosines: Array
    predicted: Array
    subspace: float
    tied: Array


def align(fitted: Array, candidates: Array, values: Array | None = None) -> Alignment:
    """Match the k rows of ``fitted`` with the k ``candidates`` of largest |value|.

    Fitted rows have length 1, or less if a part of them lies outside these coordinates. Without
    ``values``, every candidate takes part and none ties.
    """
    k = len(fitted)
    candidates = unit_rows(candidates)
    leading = np.arange(len(candidates))
    if values is not None:
        leading = np.argsort(-np.abs(values), kind="stable")[:k]
    rows, columns = linear_sum_assignment(-np.abs(fitted @ candidates[leading].T))
    cosines, tied = np.zeros(k), np.zeros(k, dtype=bool)
    predicted = np.zeros_like(fitted)
    for row, match in zip(rows, leading[columns], strict=True):
        group = np.array([match])
        if values is not None and values[match]:
            group = np.flatnonzero(np.abs(values - values[match]) <= TIE * abs(values[match]))
        span = _orthonormal(candidates[group])
        predicted[row] = (span @ fitted[row]) @ span
        cosines[row], tied[row] = np.linalg.norm(predicted[row]), len(group) > 1
    spanning = _orthonormal(unit_rows(fitted))
    inside = np.sqrt(np.mean(np.sum(fitted**2, axis=1)))
    angles = np.linalg.svd(spanning @ _orthonormal(candidates[leading]).T, compute_uv=False)
    subspace = inside * angles.sum() / max(len(spanning), 1)
    return Alignment(np.minimum(cosines, 1), unit_rows(predicted), float(min(subspace, 1)), tied)


def chance_cosine(dimension: int) -> float:
    """The mean |cos| between a fixed and a uniformly random direction."""
    return float(np.exp(gammaln(dimension / 2) - gammaln((dimension + 1) / 2)) / np.sqrt(np.pi))


def largest_overlap(components: Array) -> float:
    """The largest |cos| between two of the rows."""
    modes = unit_rows(components)
    return float(np.abs(np.triu(modes @ modes.T, 1)).max())


def correlation(a: Array, b: Array) -> float | None:
    """Pearson's correlation of two diagonals, or None if one of them is constant."""
    return float(np.corrcoef(a, b)[0, 1]) if min(np.ptp(a), np.ptp(b)) > 1e-13 else None


def _orthonormal(rows: Array) -> Array:
    _, sizes, span = np.linalg.svd(rows, full_matrices=False)
    return span[sizes > 1e-4]
