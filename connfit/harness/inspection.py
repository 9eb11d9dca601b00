"""``connfit inspect``: what one file or a pair holds, and a command that has been tried on it."""

import os
import re
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from connfit.data.dataset import LAYERS, Dataset, not_presented
from connfit.data.layer import Layer, Positions
from connfit.data.names import listed, near_misses
from connfit.errors import ConnfitWarning, InputError
from connfit.harness.overrides import as_typed, quoted
from connfit.io.guessing.reading import Reading
from connfit.io.guessing.survey import Pair, paired, survey

_SETTINGS = ("input_kind", "output_kind", "match", "missing", "stimulus_groups", "name")
_CANNOT_TELL = "connfit cannot tell how to read this: the likely options do not yet load it."


def inspect_command(words: Sequence[str]) -> str:
    """The answer to ``connfit inspect``, whose words are one or two files and any OPTION=VALUE."""
    arguments = [x for x in words if re.match(r"[\w.]+=", x) and not os.path.exists(x)]
    paths = [Path(word).expanduser() for word in words if word not in arguments]
    if len(paths) not in (1, 2):
        raise InputError("Name one file, or two: connfit inspect INPUT [OUTPUT] [OPTION=VALUE ...]")
    with warnings.catch_warnings():
        # The answer lists the warnings of the reading that it offers.
        warnings.simplefilter("ignore", ConnfitWarning)
        lines = (_one_file if len(paths) == 1 else _two_files)(paths, _parsed(arguments))
    # Control characters in a name would act on the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f]", "?", "\n".join(lines))


def _parsed(arguments: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The options for the ``input`` and the ``output``, and the ``settings`` for the pair."""
    given: dict[str, dict[str, Any]] = {"both": {}, "input": {}, "output": {}, "settings": {}}
    for argument in arguments:
        key, _, text = argument.partition("=")
        *scope, name = key.split(".")
        try:
            (override,) = OverridesParser.create().parse_overrides(
                as_typed([f"data.options.{name}={text}"])
            )
        except HydraException as error:
            raise InputError(f"Cannot read {argument!r}. Write it as OPTION=VALUE.") from error
        side = next((side for side in LAYERS if scope and scope[-1].startswith(side)), "both")
        if override.value() is not None:
            given["settings" if name in _SETTINGS else side][name] = override.value()
    return {side: given["both"] | given[side] for side in LAYERS} | {"settings": given["settings"]}


def _one_file(paths: list[Path], given: dict[str, dict[str, Any]]) -> list[str]:
    (path,) = paths
    kind = given["settings"].get("output_kind") or given["settings"].get("input_kind")
    lines, readings = survey(path, given["input"] | given["output"], kind)
    lines = [str(path), *lines]
    for reading in readings:
        lines.append("")
        variable = reading.options.get("variable") if len(readings) > 1 else None
        if reading.doubt:
            lines += [f"{variable}: {_CANNOT_TELL}" if variable else _CANNOT_TELL, reading.doubt]
        elif reading.layers:
            both = [_as_layer(reading, side) for side in (0, 1)]
            lines += _preview(paired([path, path], both, given["settings"]))
        else:
            layer = reading.found[0]
            side = (
                "output" if layer.is_matrix and "input_kind" not in given["settings"] else "input"
            )
            settings: dict[str, Any] = {side: str(path), f"{side}_options": reading.options}
            if layer.is_matrix:
                settings[f"{side}_kind"] = reading.kind
            what = f"{variable}, as" if variable else "As"
            lines += [f"{what} the {side}: {_outcome(layer)}", *_names(layer)]
            lines += [_command(settings), *reading.caveats, *_warnings(layer.warnings)]
            if side == "output":
                lines.append(f"To use it as the input, set data.input_kind={reading.kind}.")
    if not readings:
        lines.append("\nIt has no array or recording that connfit can read.")
    elif any(x.kind == "responses" and not (x.layers or x.doubt) for x in readings):
        lines.append("\nTo get the whole command, name both layers: connfit inspect INPUT OUTPUT")
    return lines


def _as_layer(reading: Reading, side: int) -> Reading:
    """The input or the output of a file that holds both."""
    if not reading.layers:
        return reading
    return replace(reading, options=reading.options | {"where": reading.layers[side]})


def _two_files(paths: list[Path], given: dict[str, dict[str, Any]]) -> list[str]:
    lines, chosen, doubts = [], [], []
    for i, (side, path) in enumerate(zip(LAYERS, paths, strict=True)):
        kind = given["settings"].get(f"{side}_kind")
        described, readings = survey(path, given[side], kind)
        lines += [f"{side.capitalize()}: {path}", *described, ""]
        usable = [reading for reading in readings if not reading.doubt]
        if len(usable) == 1:
            chosen.append(_as_layer(usable[0], i))
        elif usable:
            choices = listed(reading.options["variable"] for reading in usable)
            doubts.append(f"For the {side}, add {side}_options.variable=NAME, one of: {choices}.")
        else:
            reason = readings[0].doubt if readings else "It has no array that connfit can read."
            doubts.append(f"For the {side} (write {side}_options. before an option): {reason}")
    if not doubts and paths[0] == paths[1] and chosen[0].options == chosen[1].options:
        doubts.append(
            "Both layers would be the same data. Tell them apart, as with "
            "input_options.where=COLUMN=VALUE and output_options.where=COLUMN=VALUE."
        )
    if doubts:
        return [*lines, _CANNOT_TELL, *doubts]
    return lines + _preview(paired(paths, chosen, given["settings"]))


def _preview(pair: Pair) -> list[str]:
    data = pair.data
    if data is None:
        return [_CANNOT_TELL, pair.doubt]
    lines, details = [], [f"  stimuli in both: {_ends(data.stimuli)}"]
    for side in LAYERS:
        matrix = data.layers[side].kind != "responses"
        lines.append(f"{side.capitalize()}: {_shape(data.layers[side].values, matrix)}.")
        if not matrix:
            details.append(f"  {side} channels: {_ends(data.layers[side].channels)}")
        details += _animals(data.layers[side].groups, f"{side} ")
    lines += [*details, *_shared_channels(data), *data.notes]
    return [*lines, _command(pair.settings), *pair.caveats, *_warnings(data.warnings)]


def _warnings(texts: Sequence[str]) -> list[str]:
    return [f"Warning: {text}" for text in texts]


def _animals(groups: Sequence[str] | None, side: str = "") -> list[str]:
    names = list(dict.fromkeys(groups or ()))
    return [f"  {len(names)} {side}animals or groups: {_ends(names)}"] if names else []


def _shared_channels(data: Dataset) -> list[str]:
    ours, theirs = (dict.fromkeys(data.layers[side].matching_names or ()) for side in LAYERS)
    shared = [name for name in ours if name in theirs]
    lines = [f"  channel names in both: {len(shared)}"]
    if shared:
        lines[0] += f" ({_ends(shared)})"
    if close := near_misses(
        (x for x in ours if x not in theirs), (x for x in theirs if x not in ours)
    ):
        lines.append(f"  nearly alike, which data.aliases could join: {listed(close)}")
    return lines if ours and theirs else []


def _shape(values: Any, matrix: bool) -> str:
    form = (
        "{} repeats × {} stimuli × {} stimuli" if matrix else "{} trials × {} stimuli × {} channels"
    )
    text = form.format(*values.shape)
    return text if len(values) > 1 else text.partition(" × ")[2]


def _ends(names: Sequence[str] | None) -> str:
    if not names or isinstance(names, Positions):
        return "unnamed"
    return listed(names) if len(names) <= 5 else f"{listed(names[:3])} … {listed(names[-2:])}"


def _outcome(layer: Layer) -> str:
    text = _shape(layer.values, layer.is_matrix)
    missing: Any = np.isnan(layer.values).all(axis=0)
    gaps = np.sum(missing & ~missing.all(axis=0) & ~not_presented(missing, layer.groups))
    return text + (f"; {gaps} responses have no trial, so set data.missing." if gaps else ".")


def _names(layer: Layer) -> list[str]:
    lines = [f"  stimuli: {_ends(layer.stimuli)}"]
    if layer.channels:
        lines.append(f"  channels: {_ends(layer.channels)}")
    return lines + _animals(layer.groups)


def _command(settings: dict[str, Any]) -> str:
    settings = dict(settings)
    first, second = (dict(settings.pop(f"{side}_options", {})) for side in LAYERS)
    shared = {key: value for key, value in first.items() if second.get(key) == value}
    for scope, options in (
        ("options", shared),
        ("input_options", first),
        ("output_options", second),
    ):
        settings |= {
            f"{scope}.{key}": x
            for key, x in options.items()
            if options is shared or key not in shared
        }
    words = [f"data.{key}={_spelt(x, 'options.' in key)}" for key, x in settings.items()]
    # Double quotes spare the reader the shell's way of nesting single ones.
    words = [
        f'"{x}"' if "'" in x and not re.search(r'["$`\\!]', x) else shlex.quote(x) for x in words
    ]
    return "  connfit data=files " + " \\\n    ".join(words)


def _spelt(value: Any, option: bool) -> str:
    """A value as the command line reads it back."""
    if isinstance(value, list) and len(value) == 1:
        return _spelt(value[0], option)
    if isinstance(value, list):
        plain = re.compile(r"[A-Za-z_][\w-]*(?<!^null)(?<!^true)(?<!^false)", re.ASCII)
        items = (
            quoted(x) if isinstance(x, str) and not plain.fullmatch(x) else str(x) for x in value
        )
        return f"[{','.join(items)}]"
    if isinstance(value, dict):
        return ";".join(f"{key}={'|'.join(map(str, np.ravel(x)))}" for key, x in value.items())
    if option and isinstance(value, str) and re.search(r"^[\[{'\"]|\$\{|^null$|[()]", value):
        return quoted(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
