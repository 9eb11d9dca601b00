"""DataFrames as labelled layers: their labels become names, and match their rows."""

from dataclasses import replace
from typing import Any

from connfit._validation import both_name_columns, has_labels
from connfit.data import names
from connfit.data.layer import Layer, align
from connfit.errors import InputError

_REMEDY = (
    "Label them alike or, to pair rows by position, pass the output as an array with .to_numpy()."
)


def is_frame(values: Any) -> bool:
    """Whether the values are a pandas DataFrame or Series."""
    return hasattr(values, "iloc")


def labelled_layers(
    first: Layer, second: Layer
) -> tuple[Layer, Layer, list[int] | None, list[str]]:
    """The input and the output, where the values of one or both are a DataFrame, as arrays.

    Returns:
        Both layers, with the names that their frames give. If two frames had to be matched by
        their row labels, the input's rows that were kept, and otherwise None; and warnings on that.
    """
    columns_are_names = both_name_columns(first.values, second.values)
    two_frames = is_frame(first.values) and is_frame(second.values)
    first_is_labelled, second_is_labelled = _labels_rows(first), _labels_rows(second)
    first, second = _unpacked(first, columns_are_names), _unpacked(second, columns_are_names)
    any_is_labelled = first_is_labelled or second_is_labelled
    if not (two_frames and any_is_labelled and first.stimuli != second.stimuli):
        if not first_is_labelled:
            first.stimuli = ()
        if not second_is_labelled:
            second.stimuli = ()
        return first, second, None, []

    first_rows, second_rows, warnings, notes = align(first, second, _REMEDY)
    all_matched = len(first_rows) == len(first.stimuli) == len(second.stimuli)
    if not (all_matched or (first_is_labelled and second_is_labelled)):
        raise InputError(
            "The layers' row labels do not match, and one has only the default 0, 1, 2, …, "
            f"which are not names. {_REMEDY}"
        )
    first, second = first.with_stimuli(first_rows), second.with_stimuli(second_rows)
    return first, second, first_rows, warnings + notes


def _labels_rows(layer: Layer) -> bool:
    """Whether a layer is a DataFrame whose rows have labels, and not the default 0, 1, 2, …"""
    frame: Any = layer.values
    return is_frame(frame) and has_labels(frame.index)


def _unpacked(layer: Layer, columns_are_names: bool) -> Layer:
    """A layer whose values are a DataFrame, as one whose values are an array."""
    if not is_frame(layer.values):
        return layer
    frame: Any = layer.values
    if frame.ndim == 1:
        frame = frame.to_frame()
    subject = layer.source.capitalize()
    if text := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufO"]:
        raise InputError(f"{subject}'s column {text[0]!r} does not hold real numbers. Drop it.")
    try:
        values = frame.astype(float).to_numpy()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{subject} holds something other than numbers ({error}). Make the column of "
            "stimulus names the index, with set_index, and drop other columns of text."
        ) from error
    rows, columns = _labels(frame.index), _labels(frame.columns)
    if layer.is_matrix and len(rows) != len(columns):
        raise InputError(
            f"{subject} {layer.kind} matrix is {len(rows)} × {len(columns)}, not square. Give one "
            "row and one column per stimulus, or give responses."
        )
    unpacked = replace(layer, values=values[None], stimuli=rows, channels=columns)
    if layer.is_matrix:
        column_of = names.match(columns, rows)
        if len(column_of) == len(rows):
            unpacked = unpacked.with_channels([columns.index(column_of[name]) for name in rows])
    if len(layer.channels) or not (columns_are_names or has_labels(frame.columns)):
        unpacked.channels = list(layer.channels)
    return unpacked


def _labels(index: Any) -> list[str]:
    """A pandas index as names. The levels of a MultiIndex are joined by slashes."""
    return ["/".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in index]
