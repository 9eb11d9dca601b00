"""A layer given as a matrix of similarities or dissimilarities."""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import squareform

from connfit._arrays import Array
from connfit.data import names
from connfit.data.layer import Layer
from connfit.errors import InputError
from connfit.io.options import MAX_STIMULI, Doubt, Options, check_size
from connfit.io.variable import Variable


def n_from_pairs(count: int) -> int | None:
    """The number of stimuli that have so many pairs, if there is one."""
    n = math.isqrt(2 * count) + 1
    return n if n * (n - 1) == 2 * count else None


def from_condensed(source: str, variable: Variable) -> Variable:
    """Square matrices from rows that list each pair once, in the order of SciPy's pdist."""
    count = variable.size if variable.is_vector else variable.shape[-1]
    if (n := n_from_pairs(count)) is None:
        raise InputError(
            f"{source} has {count} values, which is no number of pairs. Give a square."
        )
    check_size(source, n, MAX_STIMULI, "stimuli")

    def load() -> Array:
        return np.stack([squareform(row) for row in np.reshape(variable.load(), (-1, count))])

    return Variable((variable.size // count, n, n), "numbers", load)


def square_distances(layer: Layer, measure: str, prefix: str) -> None:
    """Bring distances of a named measure to the scale of squared Euclidean ones."""
    name = " ".join(measure.lower().split())
    if any(word in name for word in ("rank", "transformed")):
        raise InputError(
            f"{layer.source} holds {measure!r}. Ranks and other transforms do not keep the sizes "
            "of distances, which the fit needs. Save the matrices from before that step."
        )
    root = name.rpartition("sqrt of")[2].strip()
    plain = root.removesuffix(" distance") in ("euclidean", "seuclidean", "mahalanobis")
    if (power := 2 ** (name.count("sqrt of") + plain)) > 1:
        layer.values = np.copysign(layer.values**power, layer.values)
    done = "were squared" if power > 1 else "were used as squared distances"
    layer.notes.append(f"{layer.source}: its distances are {measure!r}, and {done}.")
    if not any(x in root for x in ("euclid", "mahalanobis", "crossnobis", "correlation", "cosine")):
        layer.warnings.append(
            f"{layer.source} holds {measure!r}, which is not known to be a squared Euclidean "
            f"distance, and was used as one. If it is a plain one, set {prefix}measure=euclidean."
        )


def squared(layer: Layer, kind: str, options: Options) -> Layer:
    """With its columns in the order of its rows, and an empty triangle filled from the other."""
    if options.measure:
        square_distances(layer, options.measure, options.prefix)
    values, n, notes = layer.values, layer.values.shape[1], list(layer.notes)
    if n != values.shape[2]:
        raise InputError(
            f"{layer.source} is {n} × {values.shape[2]}, and a {kind} matrix is square. Give a row "
            f"and a column for each stimulus, or set {kind_option(options)}=responses."
        )
    rows, columns = layer.stimuli or [], layer.channels or []
    if rows and not set(columns) <= set(map(str, range(n + 1))) - set(rows):
        same = names.match(columns, rows)
        if odd := [name for name in rows if name not in same]:
            raise InputError(
                f"{layer.source} has no column for the rows {names.listed(odd)}. Name rows and "
                "columns alike."
            )
        values = values[:, :, [columns.index(same[name]) for name in rows]]
    values = np.where(np.isnan(values), values.swapaxes(1, 2), values)
    if options.diagonal == "zero" and kind == "dissimilarity":
        values = (values + values.swapaxes(1, 2)) / 2
        notes.append(f"{layer.source}: set the diagonal to zero and averaged the triangles.")
    elif options.diagonal != "keep" or kind == "dissimilarity":
        _check_diagonal(layer.source, values, kind, options)
    if kind == "dissimilarity":
        values[:, range(n), range(n)] = 0
    numbered = layer.numbered or (not rows and names.are_row_numbers(columns))
    layer = replace(layer, values=values, stimuli=rows or columns or None, numbered=numbered)
    return replace(layer, channels=None, identities=None, oriented=True, notes=notes)


def kind_option(options: Options) -> str:
    """The setting that says whether this layer is responses or a matrix."""
    return options.prefix.replace("_options.", "_") + "kind"


def diagonal_kind(values: Array) -> str:
    """``zero``; ``low``, as for distances between runs; or ``high``, as for similarities."""
    filled = np.nan_to_num(values)
    diagonal = filled.diagonal(axis1=-2, axis2=-1)
    if not (np.abs(diagonal) > 1e-5 * np.abs(filled).max()).any():
        return "zero"
    # The diagonal of a matrix of inner products is never below the mean of all its entries.
    return "low" if filled.mean() > 0 and diagonal.mean() < 0.9 * filled.mean() else "high"


def _check_diagonal(source: str, values: Array, kind: str, options: Options) -> None:
    found, setting, prefix = diagonal_kind(values), kind_option(options), options.prefix
    if found == "low":
        remedy = f"{prefix}diagonal=zero"
        if kind == "similarity":
            remedy = (
                f"{setting}=dissimilarity and {remedy}, or for similarities {prefix}diagonal=keep"
            )
        raise Doubt(
            f"The diagonal of {source} is not zero, but is smaller than the other entries, as "
            "for distances between separate runs.",
            {"diagonal": "zero"} if kind == "dissimilarity" else None,
            f"Distances need a zero diagonal: set {remedy}.",
        )
    fits = "dissimilarity" if found == "zero" else "similarity"
    if fits != kind:
        raise InputError(
            f"{source} has {'a zero or empty' if found == 'zero' else 'a large'} diagonal, which a "
            f"{kind} matrix cannot have. Correct the diagonal, or set {setting}={fits}."
        )


def check_not_matrix(layer: Layer, remedy: str) -> None:
    """Read as responses, a similarity matrix would leak held-out stimuli through its columns."""
    first = np.nan_to_num(layer.values[0])
    if first.shape[0] != first.shape[1] or len(first) < 3:
        return
    rows = layer.stimuli
    labelled = rows and set(rows) == set(layer.channels or ()) and not rows[0].isdigit()
    if labelled or np.abs(first - first.T).max() <= 1e-6 * np.abs(first).max() > 0:
        raise InputError(
            f"{layer.source} looks like a matrix of stimuli against stimuli, not responses. "
            f"{remedy}"
        )
