"""A layer given as a matrix of similarities or dissimilarities, from a file of any format."""

import math
import re
from dataclasses import replace

import numpy as np

from connfit._arrays import Array
from connfit.data import names
from connfit.data.limits import MAX_STIMULI
from connfit.errors import InputError
from connfit.io.assembly import FileLayer
from connfit.io.options import Doubt, Options, check_size
from connfit.io.variable import Variable

_PLAIN_DISTANCES = ("euclid", "mahalanobis")
# Words that say that such a distance is squared, as a cross-validated one always is.
_SQUARED = re.compile(r"sq|cross|\bcv|²|\^2")
# Each of these is a squared Euclidean distance, between patterns that may have been normalised.
_KNOWN_MEASURES = ("euclid", "mahalanobis", "crossnobis", "correlation", "cosine")


def n_from_pairs(count: int) -> int | None:
    """The number of stimuli that have so many pairs, if there is one."""
    n_stimuli = math.isqrt(2 * count) + 1
    return n_stimuli if math.comb(n_stimuli, 2) == count else None


def unfolded(source: str, variable: Variable, axis: int) -> Variable:
    """The variable with two axes of stimuli in the place of one that lists each pair once.

    The pairs are in the order of SciPy's and MATLAB's ``pdist``.
    """
    before, n_pairs, after = variable.shape[:axis], variable.shape[axis], variable.shape[axis + 1 :]
    n_stimuli = n_from_pairs(n_pairs)
    if n_stimuli is None:
        raise InputError(
            f"{source} has {n_pairs} values, which is no number of pairs. Give a square."
        )
    check_size(source, n_stimuli, MAX_STIMULI, "stimuli")

    def load() -> Array:
        pairs = np.moveaxis(variable.load(), axis, -1)
        square = np.zeros((*before, *after, n_stimuli, n_stimuli))
        rows, columns = np.triu_indices(n_stimuli, 1)
        square[..., rows, columns] = square[..., columns, rows] = pairs
        return np.moveaxis(square, (-2, -1), (axis, axis + 1))

    return Variable((*before, n_stimuli, n_stimuli, *after), "numbers", load)


def as_matrix(layer: FileLayer, options: Options) -> FileLayer:
    """A layer that was read as stimuli × channels, as repeats × stimuli × stimuli.

    Its columns come in the order of its rows, an empty triangle is filled from the other, and
    distances are squared ones with a zero diagonal.
    """
    source, kind = layer.source, layer.kind
    _, n_rows, n_columns = layer.values.shape
    if n_rows != n_columns:
        raise InputError(
            f"{source} is {n_rows} × {n_columns}, and a {kind} matrix is square. Give a row "
            f"and a column for each stimulus, or set {options.kind_setting}=responses."
        )
    values = _in_row_order(layer)
    values = np.where(np.isnan(values), values.swapaxes(1, 2), values)
    if options.diagonal != ("zero" if kind == "dissimilarity" else "keep"):
        _check_diagonal(source, values, kind, options)
    if kind == "dissimilarity":
        values[:, range(n_rows), range(n_rows)] = 0
        values = _squared_distances(layer, values, options)
        if options.diagonal == "zero":
            values = (values + values.swapaxes(1, 2)) / 2
            layer.notes.append(f"{source}: set the diagonal to zero and averaged the triangles.")
    if not layer.stimuli:
        layer.stimuli, layer.numbered = layer.channels, names.are_row_numbers(layer.channels)
    return replace(layer, values=values, channels=(), identities=None, oriented=True)


def _squared_distances(layer: FileLayer, values: Array, options: Options) -> Array:
    """The distances on the scale of squared Euclidean ones. The layer is given their measure."""
    source, measure = layer.source, options.measure
    choices = (
        f"Set {options.prefix}measure=euclidean for plain distances, as pdist gives by default, "
        "or measure=sqeuclidean for squared ones. The others are crossnobis, correlation (1 − r) "
        "and cosine."
    )
    if not measure:
        raise Doubt(f"{source} does not say whether its distances are squared.", advice=choices)
    name = " ".join(measure.lower().split())
    if "rank" in name or "transformed" in name:
        raise InputError(
            f"{source} holds {measure!r}. Ranks and other transforms do not keep the sizes "
            "of distances, which the fit needs. Save the matrices from before that step."
        )
    # rsatoolbox puts "sqrt of" before the name each time that it takes a root.
    n_roots = name.count("sqrt of")
    base = name.rpartition("sqrt of")[2].strip()
    if not any(known in base for known in _KNOWN_MEASURES):
        raise Doubt(
            f"{source} holds {measure!r}, which is not known to be a Euclidean distance or its "
            "square. To use it all the same, say which it is more like.",
            advice=choices,
        )
    is_plain = any(plain in base for plain in _PLAIN_DISTANCES) and not _SQUARED.search(base)
    if is_plain:
        n_roots += 1
    if is_plain and (values < 0).any():
        raise InputError(
            f"{source} has negative distances, so they are not plain {measure!r} ones. If they are "
            f"cross-validated, set {options.prefix}measure=crossnobis."
        )
    layer.measure = next((x for x in ("correlation", "cosine") if x in base), "sqeuclidean")
    treatment = "were squared" if n_roots else "were used as squared distances"
    layer.notes.append(f"{source}: its distances are {measure!r}, and {treatment}.")
    return np.copysign(values ** (2**n_roots), values) if n_roots else values


def _in_row_order(layer: FileLayer) -> Array:
    """The values, with each column at the position of the row of its name."""
    rows, columns = layer.stimuli, layer.channels
    mere_numbers = {str(i) for i in range(len(rows) + 1)} - set(rows)
    if not rows or set(columns) <= mere_numbers:
        return layer.values
    column_of = names.match(columns, rows)
    unmatched = [name for name in rows if name not in column_of]
    if unmatched:
        raise InputError(
            f"{layer.source} has no column for the rows {names.listed(unmatched)}. Name rows and "
            "columns alike."
        )
    position = {name: i for i, name in enumerate(columns)}
    return layer.values[:, :, [position[column_of[name]] for name in rows]]


def diagonal_kind(values: Array) -> str:
    """``zero``; ``low``, as for distances between runs; or ``high``, as for similarities."""
    filled = np.nan_to_num(values)
    diagonal = filled.diagonal(axis1=-2, axis2=-1)
    if not (np.abs(diagonal) > 1e-5 * np.abs(filled).max()).any():
        return "zero"
    # The diagonal of a matrix of inner products is never below the mean of all its entries.
    if filled.mean() > 0 and diagonal.mean() < 0.9 * filled.mean():
        return "low"
    return "high"


def likely_kind(values: Array) -> str:
    """The kind of layer that square matrices seem to be, by their diagonal."""
    return "similarity" if diagonal_kind(values) == "high" else "dissimilarity"


def _check_diagonal(source: str, values: Array, kind: str, options: Options) -> None:
    diagonal, setting, prefix = diagonal_kind(values), options.kind_setting, options.prefix
    if diagonal == "low":
        finding = (
            f"The diagonal of {source} is not zero, but is smaller than the other entries, as "
            "for distances between separate runs."
        )
        advice = "Distances need a zero diagonal: set"
        if kind == "dissimilarity":
            raise Doubt(finding, {"diagonal": "zero"}, f"{advice} {prefix}diagonal=zero.")
        raise Doubt(
            finding,
            advice=f"{advice} {setting}=dissimilarity and {prefix}diagonal=zero, or for "
            f"similarities {prefix}diagonal=keep.",
        )
    if likely_kind(values) != kind:
        raise InputError(
            f"{source} has {'a zero or empty' if diagonal == 'zero' else 'a large'} diagonal, "
            f"which a {kind} matrix cannot have. Correct the diagonal, or set "
            f"{setting}={likely_kind(values)}."
        )


def check_not_matrix(layer: FileLayer, setting: str) -> None:
    """Read as responses, a similarity matrix would leak held-out stimuli through its columns."""
    _, n_stimuli, n_channels = layer.values.shape
    if n_stimuli != n_channels or n_stimuli < 3:
        return
    rows, values = layer.stimuli, np.nan_to_num(layer.values[0])
    named_alike = bool(rows) and set(rows) == set(layer.channels) and not rows[0].isdigit()
    scale = np.abs(values).max()
    is_symmetric = scale > 0 and np.abs(values - values.T).max() <= 1e-6 * scale
    if named_alike or is_symmetric:
        raise InputError(
            f"{layer.source} looks like a matrix of stimuli against stimuli, not responses. "
            f"Set {setting}=similarity or {setting}=dissimilarity."
        )
