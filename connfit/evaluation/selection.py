"""Score a model along a λ path on prepared folds, and choose λ."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from connfit._arrays import Array, Index, Mask
from connfit.errors import InputError
from connfit.evaluation.lam_grid import PLATEAU, choose


@dataclass(frozen=True, eq=False)
class Fold:
    """Training data, ready to fit, and the pairs on which the fit is then scored.

    Attributes:
        X, y, blocks: the arguments of ``fit``.
        X_test: the inputs whose similarity is predicted.
        observed: their observed output similarity.
        scored: the pairs that count, above the diagonal.
        unseen: those among them with two held-out stimuli.
    """

    X: Array
    y: Array
    blocks: Index | None
    X_test: Array
    observed: Array
    scored: Mask
    unseen: Mask


@dataclass(frozen=True, eq=False)
class Selection:
    """Pooled held-out R² for each candidate (rows) and λ (columns), and the choice made."""

    lams: Array
    scores: Array
    unseen_scores: Array
    candidate: int
    index: int
    place: str

    @property
    def lam(self) -> float:
        return float(self.lams[self.index])


def fit_at(estimator: Any, lam: float, X: Any, y: Any, blocks: Any) -> Any:
    """A copy of the estimator fitted at ``lam``. A user's own model need not know of blocks."""
    model = clone(estimator).set_params(lam=float(lam))
    return model.fit(X, y) if blocks is None else model.fit(X, y, blocks=blocks)


def fit_path(estimator: Any, fold: Fold, lams: Array) -> Iterator[Any]:
    if hasattr(estimator, "path"):
        return estimator.path(fold.X, fold.y, lams, blocks=fold.blocks)
    return (fit_at(estimator, lam, fold.X, fold.y, fold.blocks) for lam in lams)


def select(
    candidates: Sequence[Any], folds: Iterable[Fold], lams: Array, n_jobs: int | None = None
) -> Selection:
    """Choose a candidate, listed simplest first, and its λ, by R² pooled over the folds."""
    parts = Parallel(n_jobs)(delayed(_fold_errors)(candidates, fold, lams) for fold in folds)
    if not parts:
        raise InputError("cv gave no folds. Pass a splitter, or a list and not a used generator.")
    scores, unseen_scores = (
        _pooled(
            np.concatenate([part[kind][0] for part in parts]), sum(part[kind][1] for part in parts)
        )
        for kind in (0, 1)
    )
    if np.isnan(scores).all():
        raise InputError(
            "The held-out similarities do not vary, so they cannot be scored. Check the output "
            "responses, or use more stimuli."
        )
    best = scores.max(axis=1)
    candidate = int(np.argmax(best >= best.max() - PLATEAU))
    return Selection(lams, scores, unseen_scores, candidate, *choose(lams, scores[candidate]))


def _fold_errors(candidates: Sequence[Any], fold: Fold, lams: Array) -> list[tuple[Array, Array]]:
    """The observed values and the squared errors, for the scored pairs and for the unseen ones."""
    masks = (fold.scored, fold.unseen)
    errors = np.empty((2, len(candidates), len(lams)))
    observed = fold.observed
    for row, estimator in enumerate(candidates):
        for column, model in enumerate(fit_path(estimator, fold, lams)):
            observed = getattr(model, "target_scale_", 1.0) * fold.observed
            squares = (model.predict_similarity(fold.X_test) - observed) ** 2
            errors[:, row, column] = [squares[mask].sum() for mask in masks]
    return [(observed[mask], error) for mask, error in zip(masks, errors, strict=True)]


def _pooled(observed: Array, errors: Any) -> Array:
    if len(observed) < 2 or np.ptp(observed) <= 1e-12 * np.abs(observed).max():
        return np.full(errors.shape, np.nan)
    return 1 - errors / np.sum((observed - observed.mean()) ** 2)


def stimulus_pairs(held_out: Mask) -> tuple[Mask, Mask]:
    """The pairs with at least one held-out stimulus, and those with two."""
    return np.triu(held_out[:, None] | held_out, 1), np.triu(held_out[:, None] & held_out, 1)
