"""Cross-validation of a model's parameters, as a scikit-learn estimator."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators import contract
from connfit.estimators.base import SupervisedTransformer
from connfit.estimators.free import FreeConnectivity
from connfit.evaluation.folds import Fold, TrainingSet, make_fold
from connfit.evaluation.selection import LamGrid, Search, Selection, edge_warning, select


class ConnectivityCV(MetaEstimatorMixin, SupervisedTransformer):
    """Choose λ, and any other searched parameters, on held-out stimuli; then refit on all.

    Each fold is factorised once and follows a warm-started path. Its score takes every pair with
    at least one held-out stimulus, and R² is pooled over folds, so leave-one-out works. A
    precomputed C is sliced along both axes.

    Args:
        estimator: a connfit model, ``FreeConnectivity()`` by default, or one of your own.
            A model of matched channels is scored on its predicted responses.
        lams: ``"auto"``, two values per decade over the range that X's singular values make
            useful, or a list.
        cv: a number of folds, a scikit-learn splitter, or a list of (train, test) rows.
        n_jobs: folds to run at once.
        n_components_grid: numbers of components to choose among, for an estimator that has them.
        param_grid: values to try for other parameters, by name, the simplest first.

    Attributes:
        lam_, best_estimator_: the choice, and the model refitted with it. Of a plateau, the
            largest λ is taken. A best λ at the edge of the grid gives a warning.
        best_score_: its cross-validated R². This is optimistic, since it chose λ.
        cv_results_: columns for a DataFrame: ``lam``, ``r2_test``, ``r2_test_unseen`` (pairs of
            two held-out stimuli, where the folds have them) and any other searched parameter. For
            a model of matched channels, the score is ``r2_responses``.
        best_params_: the values chosen.
    """

    # For a search that was stored without this parameter.
    param_grid: Mapping[str, Sequence[Any]] | None = None
    # From X's order of the channels to y's, if a matched model was given both by name.
    _output_order: Index | None = None

    def __init__(
        self,
        estimator: Any = None,
        lams: str | Sequence[float] = "auto",
        cv: Any = 5,
        n_jobs: int | None = None,
        *,
        n_components_grid: Sequence[int] | None = None,
        param_grid: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.estimator = estimator
        self.lams = lams
        self.cv = cv
        self.n_jobs = n_jobs
        self.n_components_grid = n_components_grid
        self.param_grid = param_grid

    def fit(self, X: Any, y: Any, groups: Any = None, blocks: Any = None) -> Self:
        """Search and refit.

        Args:
            X, y, blocks: as for the estimator's ``fit``.
            groups: a label per row; rows that share one are held out together. With ``blocks``
                it must at least name each row's stimulus. It can be left out if every block
                lists the same stimuli in the same order.
        """
        search = self._search()
        model = search.model
        target = contract.target_of(model)
        inputs = checks.check_inputs(self, X, reset=True)
        self._output_order = None
        if contract.fits_responses(model):
            y, self._output_order = checks.in_column_order(X, y)
        outputs = checks.check_target(X, y, target)
        checks.check_fittable(inputs)
        checks.check_structure(outputs, target)
        block_rows = checks.block_rows(blocks, len(inputs))
        block_numbers = None if blocks is None else np.unique(blocks, return_inverse=True)[1]
        data = TrainingSet(inputs, outputs, target, block_numbers)

        splits = self._splits(inputs, outputs, groups, block_rows)
        folds = (_fold(data, groups, train, test) for train, test in splits)
        selection = select(model, search.grid(data), folds, self.n_jobs)
        if selection.lam is not None:
            self.lam_ = selection.lam
            if message := edge_warning(selection.lam, selection.place):
                warnings.warn(message, ConnfitWarning, stacklevel=2)
        self.best_params_ = selection.params
        self.best_estimator_ = contract.fit_copy(model, selection.params, X, y, blocks)
        self.best_score_ = float(selection.scores[selection.candidate, selection.index])
        score_name = "r2_responses" if contract.fits_responses(model) else "r2_test"
        self.cv_results_ = _results(selection, score_name)
        return self

    def transform(self, X: Any) -> Array:
        """The refitted circuit's responses, X Zᵀ."""
        check_is_fitted(self)
        return self.best_estimator_.transform(X)

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """X ZᵀZ Xᵀ, or the cross block X ZᵀZ X2ᵀ, under the refitted circuit."""
        check_is_fitted(self)
        return self.best_estimator_.predict_similarity(*((X,) if X2 is None else (X, X2)))

    @available_if(lambda self: contract.response_predictor(self._model()) is not None)
    def predict(self, X: Any) -> Array:
        """The refitted model's prediction of the output, stimuli × output channels."""
        check_is_fitted(self)
        predict = contract.response_predictor(self.best_estimator_)
        assert predict is not None
        responses = predict(X)
        return responses if self._output_order is None else responses[:, self._output_order]

    @available_if(lambda self: contract.capabilities_of(self._model()).predict_responses)
    def predict_responses(self, X: Any, **options: Any) -> Any:
        """The refitted model's own ``predict_responses``, if it has that method."""
        check_is_fitted(self)
        return self.best_estimator_.predict_responses(X, **options)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the refitted circuit over the off-diagonal pairs of these stimuli."""
        check_is_fitted(self)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.best_estimator_.score(X, y, **weights)

    def _model(self) -> Any:
        """The refitted model or, before the fit, the model that will be searched."""
        if hasattr(self, "best_estimator_"):
            return self.best_estimator_
        return FreeConnectivity() if self.estimator is None else self.estimator

    def _search(self) -> Search:
        model = FreeConnectivity() if self.estimator is None else self.estimator
        contract.require_methods(model)
        more = dict(self.param_grid or {})
        if self.n_components_grid is not None:
            if not contract.has_parameter(model, "n_components"):
                raise InputError(
                    f"{type(model).__name__} has no n_components to choose. Use "
                    "LowRankConnectivity."
                )
            if not np.iterable(self.n_components_grid) or not len(self.n_components_grid):
                raise InputError(
                    f"n_components_grid must be a list of numbers, not {self.n_components_grid!r}."
                )
            more["n_components"] = sorted(set(self.n_components_grid))
        given: Any = None if isinstance(self.lams, str) and self.lams == "auto" else self.lams
        return Search(model, LamGrid(given), more)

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
        if groups is not None and np.shape(groups) != (len(X),):
            raise InputError(f"groups must give one label for each of the {len(X)} rows of X.")
        if groups is not None and (self.cv is None or isinstance(self.cv, Integral)):
            splitter = GroupKFold(splitter.get_n_splits())
        count, what = (len(X), "stimuli") if groups is None else (len(np.unique(groups)), "groups")
        if type(splitter).__name__.endswith("KFold") and count < getattr(splitter, "n_splits", 0):
            raise InputError(
                f"There are too few {what} for the folds: {count} {what} (n_samples={len(X)}) for "
                f"{splitter.n_splits} folds. Use fewer folds."
            )
        with warnings.catch_warnings():
            # Each fold is checked against the groups, which says more than this warning does.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            splits = list(splitter.split(X, y, groups))
        yield from splits


def _fold(sample: TrainingSet, groups: Any, train: Index, test: Index) -> Fold:
    train, test = (np.arange(len(sample.X))[rows] for rows in (train, test))
    if len(train) < 2 or not len(test) or np.intersect1d(train, test).size:
        raise InputError(
            f"A fold has {len(train)} training and {len(test)} held-out stimuli. Each needs at "
            "least 2 to train on and 1 other to hold out: use more stimuli or another splitter."
        )
    if groups is not None:
        labels = np.asarray(groups)
        if len(both := np.intersect1d(labels[train], labels[test])):
            raise InputError(
                f"cv puts the group {both.tolist()[0]!r} on both sides of a fold, which would leak "
                "it into training. Give a number of folds, or a splitter that uses the groups, "
                "such as GroupKFold."
            )
    used = np.union1d(train, test)
    part = sample.rows(used)
    responses = part.y if sample.target == "responses" else None
    return make_fold(sample.rows(train), part.X, part.similarity(), responses, np.isin(used, test))


def _results(selection: Selection, score_name: str) -> dict[str, Any]:
    """The columns of ``cv_results_``, with a row for each point that was tried."""
    points = [selection.point(*place) for place in np.ndindex(selection.shape)]
    columns: dict[str, Any] = {}
    for name in selection.params:
        values = [point[name] for point in points]
        columns[name] = np.array(values) if all(map(np.isscalar, values)) else values
    columns[score_name] = selection.scores.ravel()
    if not np.isnan(selection.unseen_scores).all():
        columns["r2_test_unseen"] = selection.unseen_scores.ravel()
    return columns
