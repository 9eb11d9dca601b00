"""An output given as a matrix of similarities or dissimilarities."""

from dataclasses import replace

import numpy as np

from connfit.data.files import names
from connfit.data.files.layer import Layer
from connfit.errors import InputError


def squared(layer: Layer, kind: str) -> Layer:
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
    diagonal = values[:, range(n), range(n)]
    hollow = not (
        np.abs(np.nan_to_num(diagonal)) > 1e-5 * np.abs(np.nan_to_num(values)).max()
    ).any()
    if hollow != (kind == "dissimilarity"):
        found, other = (
            ("a zero or empty", "dissimilarity") if hollow else ("a non-zero", "similarity")
        )
        raise InputError(
            f"{layer.source} has {found} diagonal, which a {kind} matrix cannot have. Correct the "
            f"diagonal, or set data.output_kind={other}."
        )
    if hollow:
        values[:, range(n), range(n)] = 0
    return replace(
        layer, values=values, stimuli=layer.stimuli or layer.channels, channels=None, oriented=True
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
