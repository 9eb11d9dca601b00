"""One layer from one file, or from several that form a population."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from connfit._checks import check_choice
from connfit.data import names
from connfit.data.layer import KINDS, Layer
from connfit.errors import ConnfitWarning, InputError
from connfit.io.assembly import grouped_names, renamed
from connfit.io.checks import check_lines
from connfit.io.containers import CONTAINERS
from connfit.io.grid import read_grid
from connfit.io.layouts import read_table
from connfit.io.lists import check_names, given_names
from connfit.io.matching import with_names
from connfit.io.matrices import squared
from connfit.io.opening import Paths, expanded, opened
from connfit.io.options import MAX_STIMULI, Options, check_size
from connfit.io.population import combined
from connfit.io.recordings.dispatch import read_container
from connfit.io.recordings.sources import table_recording
from connfit.io.table import Table


def read_layer(paths: Paths, kind: str = "responses", **options: Any) -> Layer:
    """Read one population, with the reading options of ``load_files`` as keywords."""
    check_choice("kind", kind, KINDS)
    reading = with_aliases(Options.of("", options))
    files = read_files(paths, reading, kind)
    check_ignored(reading, files.values())
    layer = combined(files, "auto")
    issue_warnings(*layer.warnings)
    return layer


def issue_warnings(*texts: str) -> list[str]:
    """Raise each text once as a warning, at the caller of the public function. Return them."""
    for text in dict.fromkeys(texts):
        warnings.warn(text, ConnfitWarning, stacklevel=3)
    return list(dict.fromkeys(texts))


def read_files(paths: Paths, options: Options, kind: str) -> dict[str, Layer]:
    """The parts of a layer, each under the name of its file, its variable or both."""
    layers: dict[str, Layer] = {}
    found = expanded(paths)
    onsets: list[Any] = [None] if options.onsets is None else expanded(options.onsets)
    if len(onsets) not in (1, len(found)):
        raise InputError(
            f"{options.prefix}onsets names {len(onsets)} files for {len(found)} recordings. Give "
            "one for all, or one for each in the same order."
        )
    labels = [path.stem for path in found]
    if names.duplicates(labels):
        root = os.path.commonpath([path.resolve() for path in found])
        labels = [path.resolve().relative_to(root).as_posix() for path in found]
    for path, label, own in zip(found, labels, onsets * (len(found) // len(onsets)), strict=True):
        with opened(path):
            parts = _read_file(path, replace(options, onsets=own and str(own)), kind)
            for variable, part in parts.items():
                key = f"{label}/{variable}" if variable and len(found) > 1 else variable or label
                layers[key] = _checked(part, options, kind)
        check_size(f"The layer in {path}", sum(layer.values.size for layer in layers.values()))
    return layers


def check_ignored(options: Options, layers: Iterable[Layer], excused: Collection[str] = ()) -> None:
    """Each entry of ``ignore`` must match something in one of the files that it applies to."""
    layers = list(layers)
    found = {*excused, *(name for layer in layers for name in layer.ignored)}
    if idle := [name for name in options.ignore if name not in found]:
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
    aliases: dict[str, str] = {}
    for source in options.aliases or ():
        aliases |= _read_aliases(source, options)
    return replace(options, aliases=aliases or None)


def _read_aliases(source: Any, options: Options) -> dict[str, str]:
    if isinstance(source, Mapping):
        pairs = [(names.clean(a), names.clean(b)) for a, b in source.items()]
    else:
        table = two_columns(source, options, "a name in the files, and the name to use")
        pairs = list(zip(table.labels(0, False), table.labels(1, False), strict=True))
        if all(table.header):
            # A real header matches no name, so nothing is lost if the file has none.
            pairs.append((table.header[0], table.header[1]))
    aliases: dict[str, str] = {}
    for old, new in pairs:
        if aliases.setdefault(names.canonical(old), new) != new:
            raise InputError(
                f"The aliases rename {old!r} to both {aliases[names.canonical(old)]!r} and "
                f"{new!r}. Put the names in the files first, and the name to use second."
            )
    return aliases


def _read_file(path: Path, options: Options, kind: str) -> dict[str, Layer]:
    if kind == "responses":
        options.refuse(("diagonal", "measure"), "responses")
    else:
        options.refuse(("window", "onsets"), f"a {kind} matrix")
    if path.suffix.lower() in CONTAINERS:
        return read_container(path, options, kind)
    options.refuse(("variable",), "a table")
    table = Table(read_grid(path, options)).tidied(kind != "responses")
    if options.onsets is not None:
        layer = table_recording(table)
        if not (options.channel or options.axes[:1] == ("channel",)):
            layer.terms = ("stimulus", "column")
        return {"": layer}
    return {"": _with_given_names(read_table(table, kind != "responses"), options)}


def _checked(layer: Layer, options: Options, kind: str) -> Layer:
    layer.kind = kind
    check_names(layer, options)
    for found in (layer.stimuli, layer.identities or layer.channels, layer.groups):
        if twins := names.lookalikes(found or ()):
            layer.warnings.append(
                f"{layer.source}: {names.listed(twins)} differ only by case or punctuation, and "
                "were kept apart. If they are the same, list them in data.aliases."
            )
    if layer.ignored:
        layer.notes.append(f"{layer.source}: ignored {names.listed(sorted(layer.ignored), 20)}.")
    if layer.oriented:
        check_size(layer.source, layer.values.shape[1], MAX_STIMULI, "stimuli")
    check_lines(layer, options)
    layer.notes = list(dict.fromkeys(layer.notes))
    return layer if kind == "responses" else squared(layer, kind, options)


def _with_given_names(layer: Layer, options: Options) -> Layer:
    if stimuli := given_names("stimulus", {}, options):
        layer = with_names(layer, list(renamed(stimuli, options.aliases, layer.notes)))
        layer.numbered = False
    if channels := given_names("channel", {}, options):
        layer.channels = channels = list(renamed(channels, options.aliases, layer.notes))
        if layer.groups and len(channels) == len(layer.groups):
            layer.channels = grouped_names(channels, layer.groups)
            layer.identities = channels
    return layer
