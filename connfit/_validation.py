"""Checks on the arrays and DataFrames that users give to an estimator.

Each message names the cause and the remedy.
"""

import warnings
from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from connfit._arrays import Array, Index, Mask, symmetrised
from connfit.errors import ConnfitWarning, InputError

TARGETS = ("responses", "precomputed")


def check_finite(name: str, values: Array) -> None:
    """Refuse a matrix with NaN, infinity, or values whose fourth power would overflow."""
    entries = values.ravel(order="K")
    # One dot product is much quicker than a test of every entry.
    with np.errstate(all="ignore"):
        if entries @ entries < 1e140:
            return

    def describe(fault: str, where: Mask) -> str:
        row, column = np.argwhere(where)[0]
        return (
            f"{name} contains {fault} in {where.sum()} entries, first at {name}[{row}, {column}]."
        )

    if (missing := np.isnan(values)).any():
        raise InputError(
            f"{describe('NaN', missing)} Average over the trials present, or drop what is missing."
        )
    if (infinite := np.isinf(values)).any():
        raise InputError(f"{describe('infinity', infinite)} Correct or remove those values.")
    raise InputError(f"{name} has values so large that the loss overflows. Rescale it.")


def check_inputs(estimator: Any, X: Any, reset: bool = False) -> Array:
    """X as a finite array of stimuli × channels.

    Args:
        reset: record X's channels on the estimator, as ``fit`` does. Otherwise they must be those
            that were recorded.
    """
    _check_numbered_columns(estimator, X, reset)
    X = validate_data(estimator, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
    check_finite("X", X)
    return X


def _check_numbered_columns(estimator: Any, X: Any, reset: bool) -> None:
    """scikit-learn checks the order of columns only if their labels are text."""
    labels = list(getattr(X, "columns", ()))
    numbers = []
    if all(isinstance(label, Integral) for label in labels):
        numbers = [int(label) for label in labels]
    if reset:
        estimator._numbered_columns = numbers
        return
    fitted = getattr(estimator, "_numbered_columns", None) or list(range(len(numbers)))
    if numbers != fitted and sorted(numbers) == sorted(fitted):
        raise InputError(
            "X's numbered columns are in another order than in the fit. Put them in that order, "
            "or pass an array to have them taken by position."
        )


def check_target(X: Any, y: Any, target: str) -> Array:
    """``y`` as a 2-D array with a row per row of ``X``; symmetric, if it is C itself."""
    if y is None:
        raise InputError(
            "The fit requires y to be passed, but the target y is None. Give the output "
            "responses, or their similarity matrix with target='precomputed'."
        )
    check_row_labels(X, y)
    y = check_array(y, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name="y")
    y = y.reshape(len(y), -1)
    check_finite("y", y)
    if target == "precomputed" and y.shape[0] != y.shape[1]:
        raise InputError(
            f"With target='precomputed', y must be the square matrix C, but it is {y.shape[0]} × "
            f"{y.shape[1]}. scikit-learn's cross-validation slices only its rows, which would leak "
            "the held-out stimuli: use ConnectivityCV, which slices both axes, or pass responses."
        )
    n_rows = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
    if len(y) != n_rows:
        raise InputError(
            f"X has {n_rows} stimuli (rows) and y has {len(y)}. Give both the same stimuli, one "
            "per row; transpose an array that has them in columns."
        )
    return symmetrised(y, "The similarity matrix C") if target == "precomputed" else y


def check_not_labels(y: Any) -> None:
    """Refuse a vector of class labels, which is what a pipeline that ends in a classifier gives."""
    labels = np.asarray(y)
    if labels.ndim != 1 or not labels.size:
        return
    if labels.dtype.kind == "f":
        are_labels = np.array_equal(labels, labels.round())
    else:
        are_labels = labels.dtype.kind in "biuUS" or isinstance(labels[0], str)
    if not are_labels:
        return
    message = (
        "y looks like class labels, but a circuit is fitted to the responses of an output layer. "
        "To put a circuit before a classifier, fit it to those responses first, and then use "
        "sklearn.frozen.FrozenEstimator(circuit) as the pipeline's step. If y is the counts of one "
        "output channel, pass it as a column."
    )
    # scikit-learn's own checks require that every transformer be fitted to the integers 0 and 1.
    if labels.dtype.kind == "i" and set(labels.tolist()) == {0, 1}:
        warnings.warn(message, ConnfitWarning, stacklevel=4)
    else:
        raise InputError(message)


def check_fittable(X: Array) -> None:
    """Refuse inputs to which no circuit can be fitted."""
    if len(X) < 2:
        raise InputError("X has 1 sample, and a similarity needs two stimuli. Give more stimuli.")
    # The first row nearly always settles this, without a pass over the whole of a large X.
    if not (X[0].any() or X.any()):
        raise InputError("X is all zeros, so no circuit can act on it. Check the input responses.")


def check_varies(y: Array) -> None:
    """Refuse an output that is the same for every stimulus."""
    if not (y != y[0]).any():
        raise InputError(
            "The target is constant: y is the same for every stimulus, so there is no similarity "
            "structure to fit. Check that y holds the output responses."
        )


def check_structure(y: Array, target: str) -> None:
    """Refuse a constant output, and warn of responses that look like a similarity matrix."""
    check_varies(y)
    is_square = y.shape[0] == y.shape[1] and len(y) > 2
    if target == "responses" and is_square and np.array_equal(y, y.T):
        warnings.warn(
            "y is square and symmetric, yet it is read as responses. If it is the similarity "
            "matrix C, pass target='precomputed'.",
            ConnfitWarning,
            stacklevel=3,
        )


def block_rows(blocks: Any, n_rows: int) -> list[Index]:
    """The rows of each pair (X_k, C_k)."""
    if blocks is None:
        return [np.arange(n_rows)]
    ids = np.asarray(blocks)
    has_nan = (ids != ids).any()  # np.isnan would refuse ids that are text.
    if ids.shape != (n_rows,) or has_nan:
        raise InputError(
            f"blocks must give one id, never NaN, for each of the {n_rows} rows of X; "
            f"its shape is {ids.shape}."
        )
    return [np.flatnonzero(ids == block) for block in np.unique(ids)]


def has_labels(index: Any) -> bool:
    """Whether a pandas index holds labels, and not just the default 0, 1, 2, …"""
    return index.name is not None or list(index) != list(range(len(index)))


def both_name_columns(X: Any, y: Any) -> bool:
    """Whether X and y are DataFrames whose columns can be matched by name.

    The default 0, 1, 2, … count as names if the other frame has them in another order.
    """
    if not all(hasattr(frame, "iloc") and frame.ndim == 2 for frame in (X, y)):
        return False
    named = [has_labels(frame.columns) for frame in (X, y)]
    return all(named) or (any(named) and set(X.columns) == set(y.columns))


def in_column_order(X: Any, y: Any) -> tuple[Any, Index | None]:
    """y with its columns in the order of X's, if both name them.

    Returns:
        That y; and the index that puts its columns back, or None if they were not matched.
    """
    if not both_name_columns(X, y):
        return y, None
    input_names = _distinct_names("X", X)
    output_names = _distinct_names("y", y)
    gaps = []
    if missing := set(input_names) - set(output_names):
        gaps.append(f"y lacks {_first_few(missing)}")
    if missing := set(output_names) - set(input_names):
        gaps.append(f"X lacks {_first_few(missing)}")
    if gaps:
        raise InputError(
            f"X and y name different channels: {'; '.join(gaps)}. Keep the columns that both "
            "have or, to match them by position, pass y.to_numpy()."
        )
    position = {name: column for column, name in enumerate(output_names)}
    columns = [position[name] for name in input_names]
    return y.iloc[:, columns], np.argsort(columns)


def in_fitted_order(y: Any, output_order: Index | None) -> Any:
    """Another y with the channels of a fit's, rearranged as ``in_column_order`` did that one."""
    if output_order is None or np.shape(y)[1:] != output_order.shape:
        return y
    columns = np.argsort(output_order)
    return y.iloc[:, columns] if hasattr(y, "iloc") else np.asarray(y)[:, columns]


def _distinct_names(argument: str, frame: Any) -> list[str]:
    names = [str(label) for label in frame.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{argument} has several channels named {repeated[0]!r}, so they cannot be matched "
            "by name. Average them, or give each its own name."
        )
    return names


def _first_few(names: set[str]) -> str:
    listed = ", ".join(repr(name) for name in sorted(names)[:5])
    return f"{listed} and {len(names) - 5} more" if len(names) > 5 else listed


def check_row_labels(X: Any, y: Any) -> None:
    """Refuse two DataFrames whose labels say that their rows must not be paired by position."""
    if not (hasattr(X, "iloc") and hasattr(y, "iloc")) or len(X) != len(y):
        return
    input_labels = [str(label) for label in X.index]
    output_labels = [str(label) for label in y.index]
    if input_labels == output_labels:
        return
    if set(input_labels) == set(output_labels):
        raise InputError(
            "X and y label the same stimuli in different orders. Align them: y.loc[X.index]."
        )
    row = next(row for row, label in enumerate(input_labels) if label != output_labels[row])
    fault = (
        f"X and y label their rows differently: row {row + 1} is {input_labels[row]!r} in X and "
        f"{output_labels[row]!r} in y."
    )
    remedy = (
        "Dataset(X, y) keeps the stimuli that they share; to pair rows by position, pass "
        "y.to_numpy()."
    )
    if has_labels(X.index) and has_labels(y.index) and set(input_labels) & set(output_labels):
        raise InputError(f"{fault} {remedy}")
    warnings.warn(f"{fault} They were paired by position. {remedy}", ConnfitWarning, stacklevel=4)
