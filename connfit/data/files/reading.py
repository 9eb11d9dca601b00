"""One layer from one file, or from several that form a population."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from connfit._validation import check_choice
from connfit.data.dataset import OUTPUT_KINDS
from connfit.data.files import names
from connfit.data.files.arrays import check_names, given_names, read_array
from connfit.data.files.containers import CONTAINERS, variables
from connfit.data.files.grid import EXCEL, TEXT, read_grid
from connfit.data.files.layer import Layer
from connfit.data.files.long import read_long
from connfit.data.files.matrices import squared
from connfit.data.files.options import MAX_STIMULI, Options, check_size
from connfit.data.files.table import Table
from connfit.data.files.wide import read_wide
from connfit.errors import InputError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
_PLAIN_LONG = {"stimulus", "channel", "value"}


def read_layer(paths: Paths, kind: str = "responses", **options: Any) -> Layer:
    """Read one population, with the reading options of ``load_files`` as keywords."""
    check_choice("kind", kind, OUTPUT_KINDS)
    return combined(read_files(paths, Options.of("", options), kind), "auto")


def read_files(paths: Paths, options: Options, kind: str) -> dict[Path, Layer]:
    layers: dict[Path, Layer] = {}
    for path in _expanded(paths):
        with opened(path):
            layers[path] = _read_file(path, options, kind)
        check_size(f"The layer in {path}", sum(layer.values.size for layer in layers.values()))
    if len(layers) > 1 and kind != "responses":
        raise InputError(
            f"A {kind} matrix comes from one file. Stack repeats in it as a 3-D array."
        )
    return layers


@contextmanager
def opened(path: Path) -> Iterator[None]:
    """Check that a file can be read, and name it in any complaint of the library that reads it."""
    if not path.is_file():
        remedy = (
            f"Name files in it, as in {path}/*.csv."
            if path.is_dir()
            else f"Paths start from {Path.cwd()}."
        )
        raise InputError(f"There is no file {path}. {remedy}")
    if path.suffix.lower() not in TEXT + EXCEL + CONTAINERS:
        raise InputError(
            f"connfit does not read files like {path}. Save it as one of: "
            f"{' '.join(TEXT + EXCEL + CONTAINERS)}."
        )
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as a {path.suffix} file ({type(error).__name__}: {error}). "
            "Check that it is whole and has the right ending, or save it again."
        ) from error


def _expanded(paths: Paths) -> list[Path]:
    found = []
    for given in paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]:
        path = os.path.expanduser(str(given))
        matches = [] if os.path.exists(path) else sorted(glob.glob(path), key=names.natural)
        found += [Path(match) for match in matches or [path]]
    if not found or names.duplicates(str(path.resolve()) for path in found):
        raise InputError(
            "A layer's files must each be listed once, and it has: "
            f"{names.listed(map(str, found)) or 'none'}."
        )
    return found


def _read_file(path: Path, options: Options, kind: str) -> Layer:
    if path.suffix.lower() in CONTAINERS:
        layer = read_array(path, variables(path), options, kind)
    else:
        options.refuse(("variable",), "a table")
        table = Table(read_grid(path, options))
        if options.value is None and set(table.header) - {"trial"} == _PLAIN_LONG:
            trial = ("trial",) if "trial" in table.header else ()
            table.options = replace(
                options, stimulus=("stimulus",), channel=("channel",), value="value", trial=trial
            )
        layer = (
            read_wide(table, kind != "responses")
            if table.options.value is None
            else read_long(table)
        )
        layer.stimuli = given_names("stimulus", {}, options) or layer.stimuli
        layer.channels = given_names("channel", {}, options) or layer.channels
    check_names(layer, options)
    if layer.oriented:
        check_size(layer.source, layer.values.shape[1], MAX_STIMULI, "stimuli")
    return layer if kind == "responses" else squared(layer, kind)


def combined(layers: dict[Path, Layer], match: str) -> Layer:
    """The files' channels side by side, each file a group, with NaN for trials that one lacks."""
    parts = list(layers.values())
    if len(parts) == 1:
        return parts[0]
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
    whole.channels, whole.channel_groups = channels, groups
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
