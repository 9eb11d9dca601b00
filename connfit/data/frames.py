"""DataFrames as labelled layers: their labels become names, and match their rows."""

from typing import Any

from connfit._validation import both_name_columns, has_labels
from connfit.data import names
from connfit.data.layer import Layer, align
from connfit.errors import InputError

_REMEDY = (
    "Label them alike or, to pair rows by position, pass the output as an array with .to_numpy()."
)


def is_frame(values: Any) -> bool:
    return hasattr(values, "iloc")


def labelled_layers(
    first: Layer, second: Layer
) -> tuple[Layer, Layer, list[int] | None, list[str]]:
    """The input and the output, where the values of one or both are a DataFrame, as arrays.

    Returns:
        Both layers, with the names that their frames give. If two frames had to be matched by
        their row labels, the input's rows that were kept, and otherwise None; and notes on that.
    """
    columns_are_names = both_name_columns(first.values, second.values)
    two_frames = is_frame(first.values) and is_frame(second.values)
    first, second = (_unpacked(layer, columns_are_names) for layer in (first, second))
    n_labelled = sum(bool(layer.stimuli) and not layer.numbered for layer in (first, second))
    rows: list[int] | None = None
    notes: list[str] = []
    if two_frames and n_labelled and first.stimuli != second.stimuli:
        rows, others, notes = align(first, second, _REMEDY)
        if n_labelled == 1 and len(rows) < max(len(first.stimuli), len(second.stimuli)):
            raise InputError(
                "The layers' row labels do not match, and one has only the default 0, 1, 2, …, "
                f"which are not names. {_REMEDY}"
            )
        first, second = first.with_stimuli(rows), second.with_stimuli(others)
    else:
        for layer in (first, second):
            if layer.numbered:
                layer.stimuli = None
    return first, second, rows, notes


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
    unpacked = Layer(layer.source, values[None], rows, columns, kind=layer.kind)
    unpacked.numbered = not has_labels(frame.index)
    if layer.is_matrix and len(same := names.match(columns, rows)) == len(rows):
        unpacked = unpacked.with_channels([columns.index(same[name]) for name in rows])
    if len(layer.channels) or not (columns_are_names or has_labels(frame.columns)):
        unpacked.channels = list(layer.channels)
    return unpacked


def _labels(index: Any) -> list[str]:
    return ["/".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in index]
