"""DataFrames as the layers of a data set: their labels become names, and match their rows."""

from typing import Any

import numpy as np

from connfit._validation import both_name_columns, has_labels
from connfit.errors import InputError

_LISTED = 20


def is_frame(values: Any) -> bool:
    return hasattr(values, "iloc")


def unpacked(data: Any) -> dict[str, Any]:
    """The fields of a ``Dataset`` that change when its frames are turned into arrays."""
    first, second = (_table(layer) for layer in (data.inputs, data.outputs))
    matrix = data.output_kind != "responses"
    if matrix and is_frame(second):
        second = _in_row_order(second)
    fields: dict[str, Any] = {}
    frames = [layer for layer in (first, second) if is_frame(layer)]
    labelled = [frame for frame in frames if has_labels(frame.index)]
    if len(frames) == 2 and labelled and _labels(first.index) != _labels(second.index):
        rows, others, notes = _matched_rows(first, second)
        for field in ("stimuli", "stimulus_groups", "stimulus_labels"):
            given = getattr(data, field)
            if given is not None and len(given) == len(first):
                fields[field] = np.asarray(given, dtype=object)[rows].tolist()
        first = first.iloc[rows]
        second = second.iloc[others, others] if matrix else second.iloc[others]
        fields["notes"], labelled = [*data.notes, *notes], [first]
    if labelled and not len(data.stimuli):
        fields["stimuli"] = _labels(labelled[0].index)
    for layer, frame in (("input", first), ("output", second)):
        fields[f"{layer}s"] = _numbers(frame, layer)
        named = is_frame(frame) and (has_labels(frame.columns) or both_name_columns(first, second))
        if named and not len(getattr(data, f"{layer}_channels")):
            fields[f"{layer}_channels"] = _labels(frame.columns)
    return fields


def _table(values: Any) -> Any:
    return values.to_frame() if is_frame(values) and values.ndim == 1 else values


def _labels(index: Any) -> list[str]:
    return ["/".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in index]


def _in_row_order(matrix: Any) -> Any:
    """A square frame, with its columns in the order of its rows."""
    rows, columns = _labels(matrix.index), _labels(matrix.columns)
    if rows == columns or sorted(rows) != sorted(columns):
        return matrix
    return matrix.iloc[:, [columns.index(name) for name in rows]]


def _matched_rows(first: Any, second: Any) -> tuple[list[int], list[int], list[str]]:
    """The rows of each frame that hold the stimuli of both, in the first's order, and notes."""
    ours, theirs = _labels(first.index), _labels(second.index)
    for layer, names in (("input", ours), ("output", theirs)):
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InputError(
                f"The {layer} has several rows labelled {twice!r}, so the layers cannot be matched "
                "by name. Average the repeats, or pass arrays of trials × stimuli × channels."
            )
    place = {name: i for i, name in enumerate(theirs)}
    shared = [i for i, name in enumerate(ours) if name in place]
    same_set = len(shared) == len(ours) == len(theirs)
    if not same_set and (
        len(shared) < 3 or not (has_labels(first.index) and has_labels(second.index))
    ):
        raise InputError(
            f"The layers' row labels do not match: the input's begin {', '.join(ours[:3])}, and "
            f"the output's {', '.join(theirs[:3])}. Label them alike or, to pair rows by position, "
            "pass the output as an array with .to_numpy()."
        )
    notes = []
    for layer, names, other in (("input", ours, place), ("output", theirs, set(ours))):
        if alone := [name for name in names if name not in other]:
            listed = ", ".join(alone[:_LISTED]) + ", …" * (len(alone) > _LISTED)
            notes.append(f"Dropped {len(alone)} stimuli that only the {layer} has: {listed}.")
    return shared, [place[ours[i]] for i in shared], notes


def _numbers(values: Any, layer: str) -> Any:
    if not is_frame(values):
        return values
    if text := [name for name, dtype in values.dtypes.items() if dtype.kind not in "biufO"]:
        raise InputError(f"The {layer}'s column {text[0]!r} does not hold real numbers. Drop it.")
    try:
        return values.astype(float).to_numpy()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {layer} holds something other than numbers ({error}). Make the column of "
            "stimulus names the index, with set_index, and drop other columns of text."
        ) from error
