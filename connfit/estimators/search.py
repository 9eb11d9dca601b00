"""Cross-validation of λ, and of the number of components."""

import warnings
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    MetaEstimatorMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
    clone,
)
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit._stored import Versioned
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.free import FreeConnectivity
from connfit.estimators.similarity import similarity
from connfit.evaluation.lam_grid import LamGrid, edge_warning
from connfit.evaluation.selection import Fold, fit_at, select, stimulus_pairs


class ConnectivityCV(
    Versioned, OneToOneFeatureMixin, MetaEstimatorMixin, TransformerMixin, BaseEstimator
):
    """Choose λ on held-out stimuli, then refit on all of them.

    Each fold is factorised once and follows a warm-started path. Its score takes every pair with
    at least one held-out stimulus, and R² is pooled over folds, so leave-one-out works. A
    precomputed C is sliced along both axes.

    Args:
        estimator: a connfit model, ``FreeConnectivity()`` by default, or any estimator with a
            ``lam`` parameter and ``predict_similarity``.
        lams: ``"auto"``, two values per decade over the range that X's singular values make
            useful, or a list.
        cv: a number of folds, a scikit-learn splitter, or a list of (train, test) rows.
        n_jobs: folds to run at once.
        n_components_grid: numbers of components to choose among, for an estimator that has them.

    Attributes:
        lam_, best_estimator_: the choice, and the model refitted with it. Of a plateau, the
            largest λ is taken. A best λ at the edge of the grid gives a warning.
        best_score_: its cross-validated R². This is optimistic, since it chose λ.
        cv_results_: columns for a DataFrame: ``lam``, ``r2_test``, ``r2_test_unseen`` (pairs of
            two held-out stimuli, where the folds have them) and any ``n_components``.
    """

    def __init__(
        self,
        estimator: Any = None,
        lams: str | Sequence[float] = "auto",
        cv: Any = 5,
        n_jobs: int | None = None,
        *,
        n_components_grid: Sequence[int] | None = None,
    ) -> None:
        self.estimator = estimator
        self.lams = lams
        self.cv = cv
        self.n_jobs = n_jobs
        self.n_components_grid = n_components_grid

    def fit(self, X: Any, y: Any, groups: Any = None, blocks: Any = None) -> Self:
        """Search and refit.

        Args:
            X, y, blocks: as for the estimator's ``fit``.
            groups: a label per row; rows that share one are held out together. With ``blocks``
                it must at least name each row's stimulus. It can be left out if every block
                lists the same stimuli in the same order.
        """
        candidates = self._candidates()
        target = getattr(candidates[0], "target", "responses")
        checks.check_choice("target", target, checks.TARGETS)
        inputs = checks.check_inputs(self, X, reset=True)
        outputs = checks.check_target(X, y, target)
        checks.check_fittable(inputs)
        checks.check_structure(outputs, target)
        rows = checks.block_rows(blocks, len(inputs))
        automatic = isinstance(self.lams, str) and self.lams == "auto"
        given: Any = None if automatic else self.lams
        lams = LamGrid(given).build(inputs, len(rows))
        ids = np.empty(len(inputs), dtype=np.intp)
        for number, block in enumerate(rows):
            ids[block] = number
        folds = (
            _fold(inputs, outputs, target, None if blocks is None else ids, train, test)
            for train, test in self._splits(inputs, outputs, groups, rows)
        )
        found = select(candidates, folds, lams, self.n_jobs)
        if message := edge_warning(found.lam, found.place):
            warnings.warn(message, ConnfitWarning, stacklevel=2)
        self.best_estimator_ = fit_at(candidates[found.candidate], found.lam, X, y, blocks)
        self.lam_ = found.lam
        self.best_score_ = float(found.scores[found.candidate, found.index])
        self.cv_results_ = {"lam": np.tile(lams, len(candidates)), "r2_test": found.scores.ravel()}
        if not np.isnan(found.unseen_scores).all():
            self.cv_results_["r2_test_unseen"] = found.unseen_scores.ravel()
        if self.n_components_grid is not None:
            counts = [candidate.n_components for candidate in candidates]
            self.cv_results_["n_components"] = np.repeat(counts, len(lams))
        return self

    def transform(self, X: Any) -> Array:
        """The refitted circuit's responses, X Zᵀ."""
        check_is_fitted(self)
        return self.best_estimator_.transform(X)

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """X ZᵀZ Xᵀ, or the cross block X ZᵀZ X2ᵀ, under the refitted circuit."""
        check_is_fitted(self)
        return self.best_estimator_.predict_similarity(*((X,) if X2 is None else (X, X2)))

    def score(self, X: Any, y: Any) -> float:
        """R² of the refitted circuit over the off-diagonal pairs of these stimuli."""
        check_is_fitted(self)
        return self.best_estimator_.score(X, y)

    def _candidates(self) -> list[Any]:
        estimator = FreeConnectivity() if self.estimator is None else self.estimator
        params = estimator.get_params(deep=False)
        name = type(estimator).__name__
        if "lam" not in params or not hasattr(estimator, "predict_similarity"):
            raise InputError(
                f"ConnectivityCV needs a model with a lam parameter and predict_similarity, which "
                f"{name} is not. To use a pipeline, make ConnectivityCV its last step."
            )
        if self.n_components_grid is None:
            return [estimator]
        if "n_components" not in params:
            raise InputError(f"{name} has no n_components to choose. Use LowRankConnectivity.")
        if not np.iterable(self.n_components_grid) or not len(self.n_components_grid):
            raise InputError(
                f"n_components_grid must be a list of numbers, not {self.n_components_grid!r}."
            )
        return [
            clone(estimator).set_params(n_components=k) for k in sorted(set(self.n_components_grid))
        ]

    def _splits(
        self, X: Array, y: Array, groups: Any, blocks: list[Index]
    ) -> Iterator[tuple[Index, Index]]:
        splitter = check_cv(self.cv)
        if (
            groups is None
            and len(blocks) > 1
            and hasattr(splitter, "split")
            and not np.iterable(self.cv)
        ):
            # Hold a stimulus out of every block at once.
            if len({len(block) for block in blocks}) > 1:
                raise InputError(
                    "The blocks differ in size, so it is unknown which rows share a stimulus. "
                    "Pass groups, with each row's stimulus."
                )
            table = np.array(blocks)
            for train, test in self._splits(X[blocks[0]], y[blocks[0]], None, blocks[:1]):
                yield table[:, train].ravel(), table[:, test].ravel()
            return
        if groups is not None and (self.cv is None or isinstance(self.cv, Integral)):
            splitter = GroupKFold(splitter.get_n_splits())
        count, what = (len(X), "stimuli") if groups is None else (len(np.unique(groups)), "groups")
        if type(splitter).__name__.endswith("KFold") and count < getattr(splitter, "n_splits", 0):
            raise InputError(
                f"There are too few {what} for the folds: {count} {what} (n_samples={len(X)}) for "
                f"{splitter.n_splits} folds. Use fewer folds."
            )
        yield from splitter.split(X, y, groups)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags


def _fold(X: Array, y: Array, target: str, blocks: Index | None, train: Index, test: Index) -> Fold:
    train, test = np.arange(len(X))[train], np.arange(len(X))[test]
    if len(train) < 2 or not len(test) or np.intersect1d(train, test).size:
        raise InputError(
            f"A fold has {len(train)} training and {len(test)} held-out stimuli. Each needs at "
            "least 2 to train on and 1 other to hold out: use more stimuli or another splitter."
        )
    used = np.union1d(train, test)
    scored, unseen = stimulus_pairs(np.isin(used, test))
    if blocks is not None:
        together = blocks[used, None] == blocks[used]
        scored, unseen, blocks = scored & together, unseen & together, blocks[train]
    y_train = y[np.ix_(train, train)] if target == "precomputed" else y[train]
    return Fold(X[train], y_train, blocks, X[used], similarity(y, target, used), scored, unseen)
