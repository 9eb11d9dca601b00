"""Channels for a layer that is known only by its similarities or distances."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from connfit._arrays import Array
from connfit._stored import Versioned
from connfit._validation import check_inputs
from connfit.errors import InputError


class Embedding(Versioned, TransformerMixin, BaseEstimator):
    """Responses whose inner products, or squared distances, are those of a matrix.

    ``fit`` takes the square matrix. ``transform`` takes a row for each stimulus, with its values
    against the fitted stimuli. Of a new stimulus, it gives the part that lies in their span.

    Attributes:
        clipped_: the share of the spectrum that is negative, which no responses can give.
    """

    def __init__(self, kind: str = "similarity") -> None:
        self.kind = kind

    def fit(self, X: Any, y: Any = None) -> Self:
        matrix = check_inputs(self, X, reset=True)
        self.means_ = matrix.mean(axis=0)
        values, vectors = np.linalg.eigh(self._similarity(matrix))
        kept = values > len(values) * np.finfo(float).eps * np.abs(values).max()
        if not kept.any():
            raise InputError(
                f"No responses have this {self.kind} matrix. Check whether the input holds "
                "similarities or distances, and set input_kind to that."
            )
        self.clipped_ = float(-values[values < 0].sum() / np.abs(values).sum())
        self.axes_ = (vectors[:, kept] / np.sqrt(values[kept]))[:, ::-1].copy()
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._similarity(check_inputs(self, np.asarray(X))) @ self.axes_

    def _similarity(self, rows: Array) -> Array:
        """Distances are taken from the mean of the fitted stimuli."""
        if self.kind == "similarity":
            return rows
        centred = rows - self.means_
        return -0.5 * (centred - centred.mean(axis=1, keepdims=True))
