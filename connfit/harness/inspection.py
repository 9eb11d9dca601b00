"""``connfit inspect``: what a file holds, and overrides that have been tried on it."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser

from connfit.data.files import read_layer
from connfit.data.files.options import Options
from connfit.data.files.suggestions import Reading, survey
from connfit.errors import InputError
from connfit.harness.overrides import as_typed, quoted


def inspect_command(words: Sequence[str]) -> str:
    """The answer to ``connfit inspect``, whose words are one or two files and any OPTION=VALUE."""
    options = [word for word in words if "=" in word and not os.path.exists(word)]
    paths = [word for word in words if word not in options]
    if len(paths) not in (1, 2):
        raise InputError("Name one file, or two: connfit inspect INPUT [OUTPUT] [OPTION=VALUE ...]")
    return "\n\n".join(inspect_file(Path(path), options) for path in paths)


def inspect_file(path: Path, arguments: Sequence[str]) -> str:
    typed = as_typed([f"data.options.{argument.split('options.')[-1]}" for argument in arguments])
    overrides = OverridesParser.create().parse_overrides(typed)
    given = {override.key_or_group.rpartition(".")[2]: override.value() for override in overrides}
    path = path.expanduser()
    lines, readings = survey(path, Options.of("", given))
    lines = [str(path), *lines]
    for reading in readings:
        reading.options |= given
        lines += ["", *_tried(path, reading)]
    if not readings:
        lines.append("\nIt has no array of two or three dimensions that connfit can read.")
    elif any(reading.kind == "responses" and not reading.layers for reading in readings):
        lines.append("\nFor the output layer, write output in place of input.")
    # Control characters in a name would act on the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f]", "?", "\n".join(lines))


def _tried(path: Path, reading: Reading) -> list[str]:
    if reading.layers:
        settings = {"data.input": str(path), "data.output": str(path)}
        settings |= {f"data.options.{key}": value for key, value in reading.options.items()}
        sides = zip(("input", "output"), reading.layers, strict=True)
        settings |= {f"data.{side}_options.where": where for side, where in sides}
        outcomes = [_outcome(path, reading, where=where) for where in reading.layers]
        heading = f"Input: {outcomes[0]}\nOutput: {outcomes[1]}"
    else:
        side = "input" if reading.kind == "responses" else "output"
        settings = {f"data.{side}": str(path)} | (
            {"data.output_kind": reading.kind} if side == "output" else {}
        )
        settings |= {f"data.{side}_options.{key}": value for key, value in reading.options.items()}
        heading = f"As the {side}: {_outcome(path, reading)}"
    words = [shlex.quote(f"{key}={_spelt(value)}") for key, value in settings.items()]
    return [
        heading,
        "  connfit data=files " + " \\\n    ".join(words),
        *filter(None, [reading.caveat]),
    ]


def _outcome(path: Path, reading: Reading, **more: Any) -> str:
    try:
        values = read_layer(path, reading.kind, **(reading.options | more)).values
    except InputError as error:
        return f"these options do not yet load it. {error}"
    columns = "channels" if reading.kind == "responses" else "stimuli"
    text = (
        "{} trials × {} stimuli × {} ".format(*values.shape).removeprefix("1 trials × ") + columns
    )
    gaps = np.isnan(values).all(axis=0).sum()
    return text + (f"; {gaps} responses have no trial, so set data.missing." if gaps else ".")


def _spelt(value: Any) -> str:
    if isinstance(value, list):
        return (
            "["
            + ",".join(
                x if re.fullmatch(r"[\w-]+", x, re.ASCII) else quoted(x) for x in map(str, value)
            )
            + "]"
        )
    return str(value).lower() if isinstance(value, bool) else str(value)
