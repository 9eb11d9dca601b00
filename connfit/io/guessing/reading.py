"""A guess at how to read a file, and the trial that decides whether to offer it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from connfit.data.layer import Layer
from connfit.data.names import listed
from connfit.errors import InputError
from connfit.io.options import Doubt, as_texts
from connfit.io.reading import read_layer

_TURNED = ["channel", "stimulus"]
NEEDS_ONSETS = (
    "It seems to be a continuous recording. Add onsets=FILE, a table with the time and the "
    "stimulus of each trial."
)
ROWS_AS_STIMULI = (
    "Check this guess: the rows are taken for stimuli. If they are channels, add "
    "axes=[channel,stimulus]."
)
EXAMPLE_WINDOW = "The window is only an example: set it to the time of the response."


@dataclass
class Reading:
    """One way to read a file.

    Attributes:
        layers: a ``where`` for each layer, if the file holds both.
        caveats: the guesses that the user should check.
        doubt: why no command can be offered, if none can.
        found: what was read, once it has been tried: one layer, or both.
    """

    options: dict[str, Any]
    kind: str = "responses"
    layers: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    doubt: str = ""
    found: list[Layer] = field(default_factory=list)


def try_out(path: Path, reading: Reading, given: dict[str, Any]) -> None:
    """Read the file, taking the reader's own advice where that is sure to keep the responses."""
    reading.options = {key: x for key, x in reading.options.items() if x not in (None, [], "")}
    told, kept = (as_texts(given.get(key, [])) for key in ("ignore", "keep"))
    ignored = [name for name in (*reading.options.get("ignore", ()), *told) if name not in kept]
    reading.options |= given | ({"ignore": list(dict.fromkeys(ignored))} if ignored else {})
    while not (reading.doubt or reading.found):
        try:
            reading.found = [
                read_layer(path, reading.kind, **(reading.options | where))
                for where in [{"where": x} for x in reading.layers] or [{}]
            ]
        except Doubt as doubt:
            overruled = doubt.remedy.keys() & given.keys() - {"ignore"}
            if overruled or reading.options | doubt.remedy == reading.options:
                reading.doubt = str(doubt)
            else:
                reading.options |= doubt.remedy
                reading.caveats.append(f"Check this guess. {doubt.finding}")
        except InputError as error:
            reading.doubt = str(error)
    left_out = [name for name in reading.options.get("ignore", ()) if name not in told]
    for layer in reading.found:
        _, n_stimuli, n_channels = layer.values.shape
        if n_stimuli < 3 or n_channels < 2 or len(left_out) > 3 * max(n_stimuli, n_channels):
            reading.doubt = (
                f"The likeliest reading leaves only {n_stimuli} stimuli and {n_channels} channels. "
                "Say which labels are which, with stimulus=COLUMN and channel=COLUMN, or axes."
            )
        elif left_out:
            reading.caveats.append(
                f"This leaves out {listed(left_out, 20)}. If any holds responses, move it to keep."
            )
    reading.caveats = list(dict.fromkeys(reading.caveats))
