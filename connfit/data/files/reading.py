"""One layer from one file, or from several that form a population."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._validation import check_choice
from connfit.data.dataset import OUTPUT_KINDS
from connfit.data.files import names
from connfit.data.files.arrays import read_array
from connfit.data.files.assembly import grouped_names, real_names, renamed
from connfit.data.files.containers import CONTAINERS, variables
from connfit.data.files.grid import read_grid
from connfit.data.files.layer import Layer
from connfit.data.files.layouts import read_table
from connfit.data.files.lists import check_names, given_names
from connfit.data.files.matching import without_row_numbers
from connfit.data.files.matrices import squared
from connfit.data.files.opening import Paths, expanded, opened
from connfit.data.files.options import MAX_STIMULI, Options, check_size
from connfit.data.files.recordings.nwb import is_nwb, read_nwb
from connfit.data.files.recordings.sources import array_recording, table_recording
from connfit.data.files.table import Table
from connfit.errors import InputError


def read_layer(paths: Paths, kind: str = "responses", **options: Any) -> Layer:
    """Read one population, with the reading options of ``load_files`` as keywords."""
    check_choice("kind", kind, OUTPUT_KINDS)
    reading = with_aliases(Options.of("", options))
    files = read_files(paths, reading, kind)
    check_ignored(reading, files.values())
    return combined(files, "auto")


def read_files(paths: Paths, options: Options, kind: str) -> dict[Path, Layer]:
    layers: dict[Path, Layer] = {}
    found = expanded(paths)
    onsets: list[Any] = [None] if options.onsets is None else expanded(options.onsets)
    if len(onsets) not in (1, len(found)):
        raise InputError(
            f"{options.prefix}onsets names {len(onsets)} files for {len(found)} recordings. Give "
            "one for all, or one for each in the same order."
        )
    for path, own in zip(found, onsets * (len(found) // len(onsets)), strict=True):
        with opened(path):
            layers[path] = _read_file(path, replace(options, onsets=own and str(own)), kind)
        check_size(f"The layer in {path}", sum(layer.values.size for layer in layers.values()))
    if len(layers) > 1 and kind != "responses":
        raise InputError(
            f"A {kind} matrix comes from one file. Stack repeats in it as a 3-D array."
        )
    return layers


def check_ignored(options: Options, layers: Iterable[Layer]) -> None:
    """Each entry of ``ignore`` must match something in one of the files that it applies to."""
    layers = list(layers)
    if idle := [x for x in options.ignore if not any(x in layer.ignored for layer in layers)]:
        first = layers[0]
        stimuli, channels = (
            names.listed(x or ["unnamed"]) for x in (first.stimuli, first.channels)
        )
        raise InputError(
            f"{options.prefix}ignore lists {names.listed(idle)}, which matches no column, stimulus "
            f"or channel. {first.source} has the stimuli {stimuli} and the channels {channels}."
        )


def two_columns(path: str | Path, options: Options, meaning: str) -> Table:
    """A small table beside the recordings, such as the aliases or the groups of the stimuli."""
    path = Path(path).expanduser()
    plain = Options(header=True, encoding=options.encoding, prefix=options.prefix)
    with opened(path, tables_only=True):
        table = Table(read_grid(path, plain)).tidied()
    if len(table.header) != 2:
        raise InputError(
            f"{path} has {len(table.header)} columns. Give two, under a header: {meaning}."
        )
    return table


def with_aliases(options: Options) -> Options:
    """The options, with ``aliases`` as a mapping from each name in a file to the name to use."""
    if options.aliases is None:
        return options
    if isinstance(options.aliases, Mapping):
        pairs = [(names.clean(a), names.clean(b)) for a, b in options.aliases.items()]
    else:
        table = two_columns(options.aliases, options, "a name in the files, and the name to use")
        # A real header matches no name, so nothing is lost if the file has none.
        pairs = [(table.header[0], table.header[1])] * all(table.header)
        pairs += zip(table.labels(0, False), table.labels(1, False), strict=True)
    aliases: dict[str, str] = {}
    for old, new in pairs:
        if aliases.setdefault(names.canonical(old), new) != new:
            raise InputError(
                f"The aliases rename {old!r} to both {aliases[names.canonical(old)]!r} and "
                f"{new!r}. Put the names in the files first, and the name to use second."
            )
    return replace(options, aliases=aliases)


def _read_file(path: Path, options: Options, kind: str) -> Layer:
    if kind == "responses":
        options.refuse(("diagonal",), "responses")
    else:
        options.refuse(("window", "onsets"), f"a {kind} matrix")
    if path.suffix.lower() in CONTAINERS:
        layer = _read_container(path, options, kind)
    else:
        options.refuse(("variable",), "a table")
        table = Table(read_grid(path, options)).tidied(kind != "responses")
        if options.onsets is None:
            layer = read_table(table, kind != "responses")
            _take_given_names(layer, options)
        else:
            layer = table_recording(table)
    check_names(layer, options)
    for found in (layer.stimuli, layer.identities or layer.channels, layer.channel_groups):
        if twins := names.lookalikes(found or ()):
            layer.notes.append(
                f"{layer.source}: {names.listed(twins)} differ only by case or punctuation, and "
                "were kept apart. If they are the same, list them in data.aliases."
            )
    if layer.ignored:
        layer.notes.append(f"{layer.source}: ignored {names.listed(sorted(layer.ignored), 20)}.")
    if layer.oriented:
        check_size(layer.source, layer.values.shape[1], MAX_STIMULI, "stimuli")
    layer.notes = list(dict.fromkeys(layer.notes))
    return layer if kind == "responses" else squared(layer, kind, options)


def _read_container(path: Path, options: Options, kind: str) -> Layer:
    # Without a window, a dataset of an NWB file can be read by its path, as in any HDF5 file.
    if is_nwb(path) and kind == "responses":
        plain = options.window is None and options.variable
        if not (plain and plain.lstrip("/") in variables(path)):
            return read_nwb(path, options)
    if options.onsets is None:
        return read_array(path, variables(path), options, kind)
    return array_recording(path, variables(path), options)


def _take_given_names(layer: Layer, options: Options) -> None:
    if stimuli := given_names("stimulus", {}, options):
        stimuli = list(renamed(stimuli, options.aliases, layer.notes))
        if layer.stimulus_groups:
            groups = (layer.stimulus_groups[name] for name in layer.stimuli or ())
            layer.stimulus_groups = dict(zip(stimuli, groups, strict=False))
        layer.stimuli, layer.numbered = stimuli, False
    if channels := given_names("channel", {}, options):
        layer.channels = channels = list(renamed(channels, options.aliases, layer.notes))
        if layer.channel_groups and len(channels) == len(layer.channel_groups):
            layer.channels = grouped_names(channels, layer.channel_groups)
            layer.identities = channels


def combined(layers: dict[Path, Layer], match: str) -> Layer:
    """The files' channels side by side, each file a group, with NaN for trials that one lacks."""
    parts = list(layers.values())
    if len(parts) == 1:
        return parts[0]
    parts = without_row_numbers(parts) if match == "auto" else parts
    stimuli, rows = _union(parts, match)
    shape = (
        max(len(p.values) for p in parts),
        len(stimuli or rows[0]),
        sum(p.values.shape[2] for p in parts),
    )
    check_size("The population", np.prod(shape, dtype=float))
    whole = Layer(f"{parts[0].source} and {len(parts) - 1} more", np.full(shape, np.nan), stimuli)
    labels = [path.stem for path in layers]
    if names.duplicates(labels):
        root = os.path.commonpath([path.resolve() for path in layers])
        labels = [path.resolve().relative_to(root).as_posix() for path in layers]
    channels: list[str] = []
    groups: list[str] = []
    for label, part, places in zip(labels, parts, rows, strict=True):
        n_trials, _, n = part.values.shape
        whole.values[:n_trials, places, len(channels) : len(channels) + n] = part.values
        channels += [f"{label}/{name}" for name in part.channels or range(1, n + 1)]
        groups += part.channel_groups or [label] * n
        whole.notes += part.notes
        if part.stimulus_groups and stimuli and part.stimuli:
            known = {
                stimuli[i]: part.stimulus_groups[name]
                for i, name in zip(places, part.stimuli, strict=True)
            }
            whole.stimulus_groups = known | (whole.stimulus_groups or {})
    whole.channel_groups = groups
    whole.channels = channels if any(part.channels for part in parts) else None
    own = [part.identities if part.channel_groups else real_names(part.channels) for part in parts]
    whole.identities = [name for found in own for name in found or ()] if all(own) else None
    whole.numbered = all(part.numbered for part in parts)
    whole.oriented = all(part.oriented for part in parts)
    return whole


def _union(parts: Sequence[Layer], match: str) -> tuple[list[str] | None, list[list[int]]]:
    """Every stimulus of any file, and the places of each file's stimuli among them."""
    if match == "position" or any(part.stimuli is None for part in parts):
        counts = [part.values.shape[1] for part in parts]
        if len(set(counts)) > 1 or (match != "position" and any(part.stimuli for part in parts)):
            raise InputError(
                f"{parts[0].source} and the files beside it have {', '.join(map(str, counts))} "
                "stimuli, and cannot be matched by name. Name the stimuli in all of them, or "
                "check the axes option."
            )
        return parts[0].stimuli, [list(range(count)) for count in counts]
    places: dict[str, int] = {}
    rows = []
    for part in parts:
        own = part.stimuli or []
        same = names.match(list(places), own) if match == "auto" else {}
        rows.append([places.setdefault(same.get(name, name), len(places)) for name in own])
    return list(places), rows
