"""An output given as a matrix of similarities or dissimilarities."""

from dataclasses import replace

import numpy as np

from connfit._arrays import Array
from connfit.data.files import names
from connfit.data.files.layer import Layer
from connfit.data.files.options import Doubt, Options
from connfit.errors import InputError


def squared(layer: Layer, kind: str, options: Options) -> Layer:
    """With its columns in the order of its rows, and an empty triangle filled from the other."""
    values, n = layer.values, layer.values.shape[1]
    if n != values.shape[2]:
        raise InputError(
            f"{layer.source} is {n} × {values.shape[2]}, and a {kind} matrix is square. Give a row "
            "and a column for each stimulus, or set data.output_kind=responses."
        )
    if (
        layer.stimuli
        and layer.channels
        and not set(layer.channels) <= set(map(str, range(n + 1))) - set(layer.stimuli)
    ):
        same = names.match(layer.channels, layer.stimuli)
        if odd := [name for name in layer.stimuli if name not in same]:
            raise InputError(
                f"{layer.source} has no column for the rows {names.listed(odd)}. Name rows and "
                "columns alike."
            )
        values = values[:, :, [layer.channels.index(same[name]) for name in layer.stimuli]]
    values = np.where(np.isnan(values), values.swapaxes(1, 2), values)
    notes = list(layer.notes)
    if options.diagonal == "zero" and kind == "dissimilarity":
        said = f"{layer.source}: set the diagonal to zero"
        if not np.array_equal(values, values.swapaxes(1, 2), equal_nan=True):
            values, said = (
                (values + values.swapaxes(1, 2)) / 2,
                f"{said} and averaged the triangles",
            )
        notes.append(f"{said}.")
    elif options.diagonal != "keep" or kind == "dissimilarity":
        _check_diagonal(layer.source, values, kind, options.prefix)
    if kind == "dissimilarity":
        values[:, range(n), range(n)] = 0
    stimuli = layer.stimuli or layer.channels
    return replace(
        layer,
        values=values,
        stimuli=stimuli,
        channels=None,
        identities=None,
        oriented=True,
        numbered=layer.numbered or (not layer.stimuli and names.are_row_numbers(stimuli)),
        notes=notes,
    )


def diagonal_kind(values: Array) -> str:
    """``zero``; ``low``, as for distances between runs; or ``high``, as for similarities."""
    diagonal = np.nan_to_num(values.diagonal(axis1=-2, axis2=-1))
    filled = np.nan_to_num(values)
    if not (np.abs(diagonal) > 1e-5 * np.abs(filled).max()).any():
        return "zero"
    # The diagonal of a matrix of inner products is never below the mean of all its entries.
    return "low" if filled.mean() > 0 and diagonal.mean() < 0.9 * filled.mean() else "high"


def _check_diagonal(source: str, values: Array, kind: str, prefix: str) -> None:
    found = diagonal_kind(values)
    if found == ("zero" if kind == "dissimilarity" else "high"):
        return
    if found == "low":
        settings = f"{prefix}diagonal=zero"
        if kind == "similarity":
            settings = (
                f"data.output_kind=dissimilarity and {settings}. If they are similarities, set "
                f"{prefix}diagonal=keep"
            )
        raise Doubt(
            f"The diagonal of {source} is not zero, but is smaller than the other entries, as "
            "for distances between separate runs. connfit needs a zero diagonal for distances: "
            f"set {settings}.",
            {"diagonal": "zero"} if kind == "dissimilarity" else None,
        )
    described, other = (
        ("a zero or empty", "dissimilarity") if found == "zero" else ("a large", "similarity")
    )
    raise InputError(
        f"{source} has {described} diagonal, which a {kind} matrix cannot have. Correct the "
        f"diagonal, or set data.output_kind={other}."
    )


def check_not_matrix(layer: Layer, remedy: str) -> None:
    """Read as responses, a similarity matrix would leak held-out stimuli through its columns."""
    first = np.nan_to_num(layer.values[0])
    if first.shape[0] != first.shape[1] or len(first) < 3:
        return
    labelled = (
        layer.stimuli
        and set(layer.stimuli) == set(layer.channels or ())
        and not layer.stimuli[0].isdigit()
    )
    if labelled or np.abs(first - first.T).max() <= 1e-6 * np.abs(first).max() > 0:
        raise InputError(
            f"{layer.source} looks like a matrix of stimuli against stimuli, not responses. "
            f"{remedy}"
        )
