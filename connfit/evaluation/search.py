"""Cross-validation of a model's parameters, as a scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.model_selection import check_cv
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit._checks import check_count
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators import contract
from connfit.estimators.base import PenalisedModel, SupervisedTransformer
from connfit.estimators.free import FreeConnectivity
from connfit.estimators.scaling import choose_scaling
from connfit.evaluation.folds import Fold, TrainingSet, make_fold
from connfit.evaluation.selection import LamGrid, Search, Selection, edge_warning, select
from connfit.evaluation.splits import outer_folds

# The training rows and the held-out rows of each fold.
Splits = list[tuple[Index, Index]]

_N_FOLDS = 5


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
        cv: a number of folds, a scikit-learn splitter, or a list of (train, test) rows. A number
            shuffles the stimuli, or their groups, into the folds that the command uses.
        n_jobs: how many folds to run at once.
        n_components_grid: numbers of components to choose among, for an estimator that has them.
        param_grid: values to try for other parameters, by name, the simplest first.
        random_state: the seed of that shuffle, a whole number like the command's ``seed``.

    Attributes:
        lam_: the chosen λ. Of a plateau, the largest λ is taken. A best λ at the edge of the grid
            gives a warning.
        best_params_: all the chosen values, by name.
        best_estimator_: the model, refitted with them on all stimuli.
        best_score_: their cross-validated R². This is optimistic, since it made the choice.
        cv_results_: columns for a DataFrame: ``lam``, ``r2_test``, ``r2_test_unseen`` (pairs of
            two held-out stimuli, where the folds have them) and any other searched parameter. For
            a model of matched channels, the score is ``r2_responses``.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.normal(size=(30, 5))
        >>> y = X * [2, 1, 1, 1, 0.5] + 0.3 * rng.normal(size=X.shape)
        >>> ConnectivityCV(FreeConnectivity()).fit(X, y).best_score_ > 0.8
        True
    """

    # These values serve a search that was stored without them.
    param_grid: Mapping[str, Sequence[Any]] | None = None
    random_state = 0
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
        random_state: int = 0,
    ) -> None:
        self.estimator = estimator
        self.lams = lams
        self.cv = cv
        self.n_jobs = n_jobs
        self.n_components_grid = n_components_grid
        self.param_grid = param_grid
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, blocks: Any = None) -> Self:
        """Search and refit.

        Args:
            X: stimuli × input channels.
            y: stimuli × output channels, or their similarity if the estimator's ``target`` says so.
            groups: a label for each row; rows that share one are held out together. With
                ``blocks`` it must at least name each row's stimulus. It can be left out if every
                block lists the same stimuli in the same order.
            blocks: as for the estimator's ``fit``.

        Returns:
            This search.
        """
        search = self._search()
        model = search.model
        target = contract.target_of(model)
        inputs = checks.check_inputs(self, X, reset=True)
        self._output_order = None
        if contract.fits_responses(model):
            y, self._output_order = checks.in_column_order(X, y)
        checks.check_not_labels(y)
        outputs = checks.check_target(X, y, target)
        checks.check_fittable(inputs)
        checks.check_structure(outputs, target)
        block_rows = checks.block_rows(blocks, len(inputs))
        block_numbers = None if blocks is None else np.unique(blocks, return_inverse=True)[1]
        data = TrainingSet(inputs, outputs, target, block_numbers)

        splits = self._splits(data, groups, block_rows)
        fold_model, data = _with_scaling_settled(model, data)
        folds = (_fold(data, groups, train, test) for train, test in splits)
        selection = select(fold_model, search.grid(data), folds, self.n_jobs)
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
        """The refitted circuit's responses X Zᵀ, stimuli × input channels."""
        check_is_fitted(self)
        return self.best_estimator_.transform(X)

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """The refitted circuit's similarity of these stimuli to each other, or to those of X2."""
        check_is_fitted(self)
        if X2 is None:
            return self.best_estimator_.predict_similarity(X)
        return self.best_estimator_.predict_similarity(X, X2)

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
        """R² of the refitted circuit's similarity, over all pairs of different stimuli."""
        check_is_fitted(self)
        y = checks.in_fitted_order(y, self._output_order)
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
        if isinstance(self.lams, str) and self.lams == "auto":
            return Search(model, LamGrid(), more)
        lams: Any = self.lams
        return Search(model, LamGrid(lams), more)

    def _splits(self, data: TrainingSet, groups: Any, blocks: list[Index]) -> Splits:
        if groups is not None and np.shape(groups) != (len(data.X),):
            raise InputError(f"groups must give one label for each of the {len(data.X)} rows of X.")
        rows_are_listed = np.iterable(self.cv)
        if groups is not None or len(blocks) == 1 or rows_are_listed:
            return self._split_rows(data.X, data.y, groups)

        # Hold a stimulus out of every block at once.
        if len({len(rows) for rows in blocks}) > 1:
            raise InputError(
                "The blocks differ in size, so it is unknown which rows share a stimulus. "
                "Pass groups, with each row's stimulus."
            )
        rows = np.array(blocks)  # blocks × stimuli
        of_stimuli = self._split_rows(data.X[rows[0]], data.y[rows[0]], None)
        return [(rows[:, train].ravel(), rows[:, test].ravel()) for train, test in of_stimuli]

    def _split_rows(self, X: Array, y: Array, groups: Any) -> Splits:
        if self.cv is None or isinstance(self.cv, Integral):
            n_folds = _N_FOLDS if self.cv is None else self.cv
            check_count("cv", n_folds, 2, ", a splitter, or a list of splits")
            check_count("random_state", self.random_state, 0)
            _check_enough(len(X), groups, int(n_folds))
            labels = np.arange(len(X)) if groups is None else np.asarray(groups)
            folds = outer_folds(labels, int(n_folds), self.random_state)
            return [
                (np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(n_folds)
            ]

        splitter = check_cv(self.cv)
        if type(splitter).__name__.endswith("KFold"):
            _check_enough(len(X), groups, getattr(splitter, "n_splits", 0))
        with warnings.catch_warnings():
            # Each fold is checked against the groups, which says more than this warning does.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return list(splitter.split(X, y, groups))


def _check_enough(n_rows: int, groups: Any, n_folds: int) -> None:
    count, units = (n_rows, "stimuli") if groups is None else (len(np.unique(groups)), "groups")
    if count < n_folds:
        raise InputError(
            f"There are too few {units} for the folds: {count} {units} (n_samples={n_rows}) for "
            f"{n_folds} folds. Use fewer folds."
        )


def _with_scaling_settled(model: Any, data: TrainingSet) -> tuple[Any, TrainingSet]:
    """The model and the data for the folds, which must treat y as the final fit will.

    A part of a z-scored X is no longer z-scored, so a fold could not decide that for itself.
    """
    if not isinstance(model, PenalisedModel) or not contract.has_parameter(model, "scale_target"):
        return model, data
    scaling = choose_scaling(model.scale_target, data.X, data.y, data.target)
    model = clone(model).set_params(scale_target=scaling.rescale)
    return model, replace(data, y=data.y - scaling.mean)


def _fold(data: TrainingSet, groups: Any, train: Index, test: Index) -> Fold:
    # A splitter may give masks, or rows counted from the end.
    all_rows = np.arange(len(data.X))
    train, test = all_rows[train], all_rows[test]
    if len(train) < 2 or not len(test) or np.intersect1d(train, test).size:
        raise InputError(
            f"A fold has {len(train)} training and {len(test)} held-out stimuli. Each needs at "
            "least 2 to train on and 1 other to hold out: use more stimuli or another splitter."
        )
    if groups is not None:
        labels = np.asarray(groups)
        divided = np.intersect1d(labels[train], labels[test]).tolist()
        if divided:
            raise InputError(
                f"cv puts the group {divided[0]!r} on both sides of a fold, which would leak "
                "it into training. Give a number of folds, or a splitter that uses the groups, "
                "such as GroupKFold."
            )
    used_rows = np.union1d(train, test)
    used = data.rows(used_rows)
    responses = used.y if data.target == "responses" else None
    held_out = np.isin(used_rows, test)
    return make_fold(data.rows(train), used.X, used.similarity(), responses, held_out)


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
