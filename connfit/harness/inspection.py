"""``connfit inspect``: what one file or a pair holds, and a command that has been tried on it."""

import os
import re
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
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
from connfit.io.survey import TriedProposal, TriedSettings, survey, tried_together

# The keywords of load_files that are no reading options.
_SETTINGS = ("input_kind", "output_kind", "match", "missing", "stimulus_groups", "name")
_CANNOT_TELL = "connfit cannot tell how to read this: the likely options do not yet load it."
# What Hydra reads back as the same text without quotes: in a list, and as an option's whole value.
_PLAIN_ITEM = re.compile(r"(?!(null|true|false)$)[A-Za-z_][\w-]*", re.ASCII)
_NEEDS_QUOTES = re.compile(r"^[\[{'\"]|\$\{|^null$|[()]")


@dataclass
class _Given:
    """What the user wrote after the files: each layer's options, and the settings for the pair."""

    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


def inspect_command(words: Sequence[str]) -> str:
    """The answer to ``connfit inspect``, whose words are one or two files and any OPTION=VALUE."""
    arguments = [word for word in words if re.match(r"[\w.]+=", word) and not os.path.exists(word)]
    paths = [Path(word).expanduser() for word in words if word not in arguments]
    if len(paths) not in (1, 2):
        raise InputError("Name one file, or two: connfit inspect INPUT [OUTPUT] [OPTION=VALUE ...]")
    given = _parsed(arguments)
    with warnings.catch_warnings():
        # The answer lists the warnings of the reading that it offers.
        warnings.simplefilter("ignore", ConnfitWarning)
        lines = _one_file(paths[0], given) if len(paths) == 1 else _two_files(paths, given)
    # Control characters in a name would act on the terminal.
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f]", "?", "\n".join(lines))


def _parsed(arguments: Sequence[str]) -> _Given:
    given = _Given()
    options: dict[str, dict[str, Any]] = {"both": {}, "input": {}, "output": {}}
    for argument in arguments:
        key, _, text = argument.partition("=")
        scope, _, name = key.rpartition(".")
        try:
            typed = as_typed([f"data.options.{name}={text}"])
            (override,) = OverridesParser.create().parse_overrides(typed)
        except HydraException as error:
            raise InputError(f"Cannot read {argument!r}. Write it as OPTION=VALUE.") from error
        if override.value() is None:
            continue
        if name in _SETTINGS:
            given.settings[name] = override.value()
        else:
            role = scope.removeprefix("data.").removesuffix("_options")
            options[role if role in LAYERS else "both"][name] = override.value()
    given.options = {role: options["both"] | options[role] for role in LAYERS}
    return given


def _one_file(path: Path, given: _Given) -> list[str]:
    kind = given.settings.get("output_kind") or given.settings.get("input_kind")
    description, proposals = survey(path, given.options["input"] | given.options["output"], kind)
    lines = [str(path), *description]
    for proposal in proposals:
        lines.append("")
        variable = proposal.options.get("variable") if len(proposals) > 1 else None
        if proposal.doubt:
            lines += [f"{variable}: {_CANNOT_TELL}" if variable else _CANNOT_TELL, proposal.doubt]
            if proposal.kind != "responses" and not kind:
                lines.append(f"It seems to be a matrix, for data.output_kind={proposal.kind}.")
        elif proposal.both_layers:
            layers = [proposal.as_layer(role) for role in LAYERS]
            lines += _preview_pair(tried_together([path, path], layers, given.settings))
        else:
            lines += _preview_layer(path, proposal, variable, given)
    if not proposals:
        lines.append("\nIt has no array or recording that connfit can read.")
    elif any(x.kind == "responses" and not (x.both_layers or x.doubt) for x in proposals):
        lines.append("\nTo get the whole command, name both layers: connfit inspect INPUT OUTPUT")
    return lines


def _two_files(paths: list[Path], given: _Given) -> list[str]:
    lines, chosen, doubts = [], [], []
    for role, path in zip(LAYERS, paths, strict=True):
        kind = given.settings.get(f"{role}_kind")
        description, proposals = survey(path, given.options[role], kind)
        lines += [f"{role.capitalize()}: {path}", *description, ""]
        usable = [proposal for proposal in proposals if not proposal.doubt]
        if len(usable) == 1:
            chosen.append(usable[0].as_layer(role))
        elif usable:
            choices = listed(proposal.options["variable"] for proposal in usable)
            doubts.append(f"For the {role}, add {role}_options.variable=NAME, one of: {choices}.")
        else:
            reason = proposals[0].doubt if proposals else "It has no array that connfit can read."
            doubts.append(f"For the {role} (write {role}_options. before an option): {reason}")
    if not doubts and paths[0] == paths[1] and chosen[0].options == chosen[1].options:
        doubts.append(
            "Both layers would be the same data. Tell them apart, as with "
            "input_options.where=COLUMN=VALUE and output_options.where=COLUMN=VALUE."
        )
    if doubts:
        return [*lines, _CANNOT_TELL, *doubts]
    return lines + _preview_pair(tried_together(paths, chosen, given.settings))


# What the options load


def _preview_layer(
    path: Path, proposal: TriedProposal, variable: str | None, given: _Given
) -> list[str]:
    """What one file gives, and its half of the command. A matrix is shown as the output."""
    layer = proposal.layers[0]
    role = "output" if layer.is_matrix and "input_kind" not in given.settings else "input"
    settings: dict[str, Any] = {role: str(path), f"{role}_options": proposal.options}
    if layer.is_matrix:
        settings[f"{role}_kind"] = layer.kind
    gaps = layer.gaps
    n_stray = np.sum(gaps & ~gaps.all(axis=0) & ~not_presented(gaps, layer.groups))
    remark = f"; {n_stray} responses have no trial, so set data.missing" if n_stray else ""
    lines = [
        f"{f'{variable}, as' if variable else 'As'} the {role}: {_shape(layer)}{remark}.",
        f"  stimuli: {_first_and_last(layer.stimuli)}",
    ]
    if layer.channels:
        lines.append(f"  channels: {_first_and_last(layer.channels)}")
    lines += [*_animals(layer), "This half of a command reads it so:", _command(settings)]
    lines += [*proposal.caveats, *_warnings(layer.warnings)]
    if role == "output":
        lines.append(f"To use it as the input, set data.input_kind={layer.kind}.")
    return lines


def _preview_pair(tried: TriedSettings) -> list[str]:
    """What two files give, and the whole command."""
    data = tried.data
    if data is None:
        return [_CANNOT_TELL, tried.doubt]
    lines = [f"{role.capitalize()}: {_shape(layer)}." for role, layer in data.layers.items()]
    lines.append(f"  stimuli in both: {_first_and_last(data.stimuli)}")
    for role, layer in data.layers.items():
        if not layer.is_matrix:
            lines.append(f"  {role} channels: {_first_and_last(layer.channels)}")
        lines += _animals(layer, f"{role} ")
    lines += [*_shared_channels(data), *data.notes]
    lines += ["", "This command reads them so, and analyses them:", _command(tried.settings)]
    return [*lines, *tried.caveats, *_warnings(data.warnings)]


def _shape(layer: Layer) -> str:
    n_trials, n_stimuli, n_columns = layer.values.shape
    trials, columns = ("repeats", "stimuli") if layer.is_matrix else ("trials", "channels")
    one_trial = f"{n_stimuli:,} stimuli × {n_columns:,} {columns}"
    return one_trial if n_trials == 1 else f"{n_trials} {trials} × {one_trial}"


def _first_and_last(names: Sequence[str]) -> str:
    if not names or isinstance(names, Positions):
        return "unnamed"
    return listed(names) if len(names) <= 5 else f"{listed(names[:3])} … {listed(names[-2:])}"


def _animals(layer: Layer, role: str = "") -> list[str]:
    names = layer.group_names
    return [f"  {len(names)} {role}animals or groups: {_first_and_last(names)}"] if names else []


def _shared_channels(data: Dataset) -> list[str]:
    in_input = dict.fromkeys(data.input.matching_names or ())
    in_output = dict.fromkeys(data.output.matching_names or ())
    if not (in_input and in_output):
        return []
    shared = [name for name in in_input if name in in_output]
    lines = [f"  channel names in both: {len(shared)}"]
    if shared:
        lines[0] += f" ({_first_and_last(shared)})"
    only_in_input = [name for name in in_input if name not in in_output]
    only_in_output = [name for name in in_output if name not in in_input]
    if close := near_misses(only_in_input, only_in_output):
        lines.append(f"  nearly alike, which data.aliases could join: {listed(close)}")
    return lines


def _warnings(texts: Sequence[str]) -> list[str]:
    return [f"Warning: {text}" for text in texts]


# The command


def _command(settings: dict[str, Any]) -> str:
    """The keywords of ``load_files`` as a command. What both layers share is written once."""
    settings = dict(settings)
    options = {role: settings.pop(f"{role}_options", {}) for role in LAYERS}
    shared = {key: x for key, x in options["input"].items() if options["output"].get(key) == x}
    words = [f"data.{key}={_spelt(value, is_option=False)}" for key, value in settings.items()]
    words += [f"data.options.{key}={_spelt(value)}" for key, value in shared.items()]
    for role in LAYERS:
        own = {key: value for key, value in options[role].items() if key not in shared}
        words += [f"data.{role}_options.{key}={_spelt(value)}" for key, value in own.items()]
    return "  connfit data=files " + " \\\n    ".join(map(_for_the_shell, words))


def _for_the_shell(word: str) -> str:
    # Double quotes spare the reader the shell's way of nesting single ones.
    if "'" in word and not re.search(r'["$`\\!]', word):
        return f'"{word}"'
    return shlex.quote(word)


def _spelt(value: Any, is_option: bool = True) -> str:
    """A value as the command line reads it back."""
    if isinstance(value, list) and len(value) == 1:
        return _spelt(value[0], is_option)
    if isinstance(value, list):
        return f"[{','.join(map(_spelt_item, value))}]"
    if isinstance(value, dict):
        return ";".join(f"{key}={'|'.join(map(str, np.ravel(x)))}" for key, x in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    if is_option and isinstance(value, str) and _NEEDS_QUOTES.search(value):
        return quoted(value)
    return str(value)


def _spelt_item(item: Any) -> str:
    return quoted(item) if isinstance(item, str) and not _PLAIN_ITEM.fullmatch(item) else str(item)
