"""A fold: data that are ready to fit, and the held-out values on which that fit is scored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from connfit._arrays import Array, Index, Mask
from connfit.estimators import contract
from connfit.estimators.similarity import similarity


@dataclass(frozen=True, eq=False)
class Sample:
    """The arguments of ``fit``. ``target`` says whether y holds responses or is C itself."""

    X: Array
    y: Array
    target: str = "responses"
    blocks: Index | None = None

    @property
    def n_blocks(self) -> int:
        return 1 if self.blocks is None else len(np.unique(self.blocks))

    def rows(self, rows: Index) -> Self:
        y = self.y[np.ix_(rows, rows)] if self.target == "precomputed" else self.y[rows]
        blocks = None if self.blocks is None else self.blocks[rows]
        return replace(self, X=self.X[rows], y=y, blocks=blocks)

    def similarity(self) -> Array:
        """C, with NaN for a pair of rows from different blocks."""
        C = similarity(self.y, self.target)
        return (
            C if self.blocks is None else np.where(self.blocks[:, None] == self.blocks, C, np.nan)
        )

    def fit(self, model: Any, params: Mapping[str, Any]) -> Any:
        return contract.fit_copy(model, params, self.X, self.y, self.blocks)


@dataclass(frozen=True, eq=False)
class Fold:
    """
    Attributes:
        train: what the model is fitted to.
        X_test: the inputs whose output is predicted.
        held_out: which of those stimuli training lacks. It is all false where trials or channels
            are held out instead.
        observed: their observed output similarity.
        scored: the pairs that count, above the diagonal.
        unseen: those among them with two held-out stimuli.
        responses: their observed responses, with NaN wherever these are not scored; None if the
            test data have no responses of the channels that the model was fitted to.
    """

    train: Sample
    X_test: Array
    held_out: Mask
    observed: Array
    scored: Mask
    unseen: Mask
    responses: Array | None


def make_fold(
    train: Sample,
    X_test: Array,
    observed: Array,
    responses: Array | None = None,
    held_out: Mask | None = None,
) -> Fold:
    """Decide what is scored: all that was observed, but nothing of training stimuli alone.

    NaN marks a similarity or a response that was not observed. Without ``held_out``, the test data
    are other trials or channels of the training stimuli, so every pair is scored.
    """
    scored = np.triu(~np.isnan(observed), 1)
    if held_out is None:
        held_out = np.zeros(len(observed), dtype=bool)
    else:
        scored &= held_out[:, None] | held_out
        responses = None if responses is None else np.where(held_out[:, None], responses, np.nan)
    unseen = scored & held_out[:, None] & held_out
    return Fold(train, X_test, held_out, np.nan_to_num(observed), scored, unseen, responses)
