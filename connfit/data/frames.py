"""DataFrames as labelled layers: their labels become names, and match their rows."""

from typing import Any

from connfit._validation import both_name_columns, has_labels
from connfit.data import names
from connfit.data.layer import Layer, align, taken
from connfit.errors import InputError

_REMEDY = (
    "Label them alike or, to pair rows by position, pass the output as an array with .to_numpy()."
)


def is_frame(values: Any) -> bool:
    return hasattr(values, "iloc")


def unpacked(data: Any) -> dict[str, Any]:
    """The fields of a ``Dataset`` that change when its frames are turned into arrays."""
    frames = {
        side: frame.to_frame() if frame.ndim == 1 else frame
        for side, frame in (("input", data.inputs), ("output", data.outputs))
        if is_frame(frame)
    }
    layers = {side: _layer(frames[side], side, getattr(data, f"{side}_kind")) for side in frames}
    fields: dict[str, Any] = {}
    labelled = [side for side, layer in layers.items() if not layer.numbered]
    if len(layers) == 2 and labelled and layers["input"].stimuli != layers["output"].stimuli:
        first, second = layers.values()
        rows, others, notes = align(first, second, _REMEDY)
        if len(labelled) == 1 and len(rows) < max(len(frame) for frame in frames.values()):
            raise InputError(
                "The layers' row labels do not match, and one has only the default 0, 1, 2, …, "
                f"which are not names. {_REMEDY}"
            )
        for field in ("stimuli", "stimulus_groups", "stimulus_labels"):
            given = getattr(data, field)
            if given is not None and len(given) == len(frames["input"]):
                fields[field] = taken(list(given), rows)
        layers = {"input": first.with_stimuli(rows), "output": second.with_stimuli(others)}
        fields["notes"], labelled = [*data.notes, *notes], ["input"]
    if labelled and not len(data.stimuli):
        fields["stimuli"] = layers[labelled[0]].stimuli
    both = both_name_columns(data.inputs, data.outputs)
    for side, layer in layers.items():
        fields[f"{side}s"] = layer.values
        named = both or has_labels(frames[side].columns)
        if named and not len(getattr(data, f"{side}_channels")):
            fields[f"{side}_channels"] = layer.channels
    return fields


def _layer(frame: Any, side: str, kind: str) -> Layer:
    if text := [name for name, dtype in frame.dtypes.items() if dtype.kind not in "biufO"]:
        raise InputError(f"The {side}'s column {text[0]!r} does not hold real numbers. Drop it.")
    try:
        values = frame.astype(float).to_numpy()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {side} holds something other than numbers ({error}). Make the column of "
            "stimulus names the index, with set_index, and drop other columns of text."
        ) from error
    rows, columns = (
        ["/".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in index]
        for index in frame.axes
    )
    layer = Layer(f"the {side}", values[None], rows, columns, numbered=not has_labels(frame.index))
    layer.matrix = kind != "responses" and len(rows) == len(columns)
    if layer.matrix and len(same := names.match(columns, rows)) == len(rows):
        return layer.with_channels([columns.index(same[name]) for name in rows])
    return layer
