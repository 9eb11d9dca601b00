"""One layer from its files: each is opened, read as its options say, and checked."""

import glob
import os
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from connfit._checks import check_choice
from connfit.data import names
from connfit.data.layer import KINDS, Layer
from connfit.data.limits import MAX_STIMULI
from connfit.errors import ConnfitWarning, InputError
from connfit.io import guess_arrays, guess_tables, timeseries, tools
from connfit.io.arrays import check_count, read_array
from connfit.io.assembly import FileLayer
from connfit.io.checks import check_lines
from connfit.io.formats import holds_arrays, opened, read_grid, variables
from connfit.io.matrices import as_matrix
from connfit.io.options import Options, check_size
from connfit.io.pauses import without_blank_trials
from connfit.io.population import Parts, combined
from connfit.io.table import Table
from connfit.io.tables import read_table
from connfit.io.variable import Content, stacked

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read_layer(paths: Paths, kind: str = "responses", **options: Any) -> Layer:
    """Read one population, to look at it or to work on it before an analysis.

    Args:
        paths: A path, a pattern with ``*``, or a list of them.
        kind: ``responses``, ``similarity`` (inner products) or ``dissimilarity`` (distances).
        **options: The reading options, as in ``sheet="dff"`` or ``axes=["channel", "stimulus"]``.
            The manual's page "Reading options" lists them all.

    Returns:
        The layer. Its ``values`` are trials × stimuli × channels, with NaN where a value is
        missing; a matrix is repeats × stimuli × stimuli, and holds squared distances. ``stimuli``
        and ``channels`` are the names in the file's order, and are empty if it gives none.
        ``groups`` has the animal of each channel, and ``notes`` says what reading did.

    Raises:
        InputError: If a file cannot be read, or can be read in more than one way. The message
            names the option that settles it.
    """
    check_choice("kind", kind, KINDS)
    layer = read_population(paths, with_aliases(Options.of("", options)), kind)
    issue_warnings(layer.warnings)
    return layer


def read_population(paths: Paths, options: Options, kind: str) -> FileLayer:
    """One layer by itself, from options that have been checked."""
    parts = read_parts(paths, options, kind)
    check_ignored(options, list(parts.values()))
    return combined(parts, options, "auto")


def issue_warnings(texts: Iterable[str]) -> None:
    """Raise each text once as a warning, at the caller of the public function."""
    for text in dict.fromkeys(texts):
        warnings.warn(text, ConnfitWarning, stacklevel=3)


# Finding the files


def expanded(paths: Paths) -> list[Path]:
    """The files that a path, a pattern or a list of them stands for."""
    entries = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    files = []
    for entry in entries:
        path = os.path.expanduser(str(entry))
        matches = [] if os.path.exists(path) else sorted(glob.glob(path), key=names.natural)
        files += [Path(match) for match in matches or [path]]
    files = tools.main_files(files)
    if not files or names.duplicates(str(file.resolve()) for file in files):
        raise InputError(
            "A layer's files must each be listed once, and it has: "
            f"{names.listed(map(str, files)) or 'none'}."
        )
    return files


def _file_labels(files: Sequence[Path]) -> list[str]:
    """A name for each file: its stem or, if stems repeat, its path from their common folder."""
    stems = [file.stem for file in files]
    if not names.duplicates(stems):
        return stems
    root = os.path.commonpath([file.resolve() for file in files])
    return [file.resolve().relative_to(root).as_posix() for file in files]


def _onsets_of_each(n_files: int, options: Options) -> list[str | None]:
    if options.onsets is None:
        return [None] * n_files
    tables: list[str | None] = [str(path) for path in expanded(options.onsets)]
    if len(tables) not in (1, n_files):
        raise InputError(
            f"{options.prefix}onsets names {len(tables)} files for {n_files} recordings. Give "
            "one for all, or one for each in the same order."
        )
    return tables if len(tables) == n_files else tables * n_files


# Small tables beside the recordings


def two_columns(path: str | Path, options: Options, meaning: str) -> Table:
    """A table such as the aliases or the groups of the stimuli. ``meaning`` names its columns."""
    path = Path(path).expanduser()
    plain = Options(header=True, encoding=options.encoding, prefix=options.prefix)
    with opened(path, tables_only=True):
        table = Table(read_grid(path, plain), 1).tidied()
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
        pairs = [(names.clean(old), names.clean(new)) for old, new in source.items()]
    else:
        table = two_columns(source, options, "a name in the files, and the name to use")
        pairs = list(zip(table.labels(0, False), table.labels(1, False), strict=True))
        if all(table.header):
            # A real header matches no name, so nothing is lost if the file has none.
            pairs.append((table.header[0], table.header[1]))
    aliases: dict[str, str] = {}
    for old, new in pairs:
        earlier = aliases.setdefault(names.canonical(old), new)
        if earlier != new:
            raise InputError(
                f"The aliases rename {old!r} to both {earlier!r} and {new!r}. Put the names in "
                "the files first, and the name to use second."
            )
    return aliases


# Reading each file


def read_parts(paths: Paths, options: Options, kind: str) -> Parts:
    """Read and check each file of a layer, or each variable that the options name."""
    if kind == "responses":
        options.refuse(("diagonal", "measure"), "responses")
    else:
        options.refuse(("window", "onsets", "combine"), f"a {kind} matrix")
    if kind == "similarity":
        options.refuse(("measure",), "a similarity matrix")
    files = expanded(paths)
    labels, onsets = _file_labels(files), _onsets_of_each(len(files), options)
    parts: Parts = {}
    for path, label, own_onsets in zip(files, labels, onsets, strict=True):
        with opened(path):
            in_file = _read_file(path, replace(options, onsets=own_onsets), kind)
        for variable, part in in_file.items():
            key = f"{label}/{variable}" if variable and len(files) > 1 else variable or label
            parts[key] = part
        check_size(f"The layer in {path}", sum(part.values.size for part in parts.values()))
    return parts


def _read_file(path: Path, options: Options, kind: str) -> Parts:
    """The layer in a file, under the key ""; or a layer for each variable, under its name."""
    if not holds_arrays(path):
        return {"": _checked(_read_table(path, options, kind), options, kind)}
    if layer := tools.read_tool_file(path, options):
        return {"": _checked(layer, options, kind)}
    content = variables(path)
    wanted = guess_arrays.matching_variables(options.variable, content)
    if len(wanted) < 2:
        variable = wanted[0] if wanted else None
        return {"": _read_variable(path, content, replace(options, variable=variable), kind)}
    if kind != "responses":
        stack = set(wanted) <= set(content) and stacked([content[name] for name in wanted])
        if not stack:
            raise InputError(
                f"{path} must hold {names.listed(wanted)}, all of one shape. Check the names."
            )
        return {"": _read_variable(path, content | {str(options.variable): stack}, options, kind)}
    # In fly1.dff and fly2.dff, the animal is the struct.
    fields = {re.sub(r".*(?=[./])", "", name) for name in wanted}
    shared_field = fields.pop() if len(fields) == 1 else ""
    return {
        name.removesuffix(shared_field) or name: _read_variable(
            path, _without_others(name, wanted, content), replace(options, variable=name), kind
        )
        for name in wanted
    }


def _read_table(path: Path, options: Options, kind: str) -> FileLayer:
    options.refuse(("variable",), "a table")
    is_matrix = kind != "responses"
    grid = read_grid(path, options)
    table = Table(grid, guess_tables.evident_header(grid)).tidied(is_matrix)
    if timeseries.is_recording(table):
        return timeseries.read_table_recording(table)
    layer = read_table(table, guess_tables.evident_layout(table), is_matrix)
    return layer if is_matrix else without_blank_trials(layer, options)


def _read_variable(path: Path, content: Content, options: Options, kind: str) -> FileLayer:
    if options.onsets is not None:
        return _checked(timeseries.read_array_recording(path, content, options), options, kind)
    options.refuse(("sheet", "value", "columns"), f"a {path.suffix} file")
    options, notes = guess_arrays.evident_options(path, content, options, kind)
    layer = read_array(path, content, options, kind)
    layer.notes = notes + layer.notes
    layer.has_unread_names = not layer.stimuli and bool(guess_arrays.unread_names(content))
    if kind == "responses" and "spike" not in options.axes:
        layer = without_blank_trials(layer, options)
    return _checked(layer, options, kind)


def _without_others(name: str, animals: list[str], content: Content) -> Content:
    """Without the lists of the other animals: fly2.odours and odours_fly2 go with fly2.R."""

    def pieces(variable: str) -> set[str]:
        return set(re.split("[./_]", variable))

    marks = [pieces(other) - pieces(name) for other in animals]
    return {
        key: variable
        for key, variable in content.items()
        if not any(mark and mark <= pieces(key) for mark in marks)
    }


def _checked(layer: FileLayer, options: Options, kind: str) -> FileLayer:
    """What one file or variable gave, once its names and values are fit for use."""
    layer.kind = kind
    source, (_, n_stimuli, n_channels) = layer.source, layer.values.shape
    for role, given, count in (
        ("stimulus", layer.stimuli, n_stimuli),
        ("channel", layer.channels, n_channels),
    ):
        if given:
            check_count(source, f"{role} names", given, count, options)
        if repeated := names.duplicates(given):
            raise InputError(
                f"{source} has duplicate {role} names: {names.listed(repeated)}. Give each its own "
                "name; trials belong on an axis of their own."
            )
    for given in (layer.stimuli, layer.identities or layer.channels, layer.groups or ()):
        twins = names.lookalikes(given)
        if not all(map(options.keeps, twins)):
            raise InputError(
                f"In {source}, {names.listed(twins)} differ only by case or punctuation. If they "
                f"are the same, list them in {options.prefix}aliases. If they are not, list them "
                f"in {options.prefix}keep, or set {options.prefix}keep=all."
            )
    respelt = [name for name in names.same_values(layer.stimuli) if not options.keeps(name)]
    if respelt:
        layer.warnings.append(
            f"{source}: {names.listed(respelt)} are different names, and were kept apart. If they "
            f"stand for one number, list them in {options.prefix}aliases."
        )
    if layer.ignored:
        layer.notes.append(f"{source}: ignored {names.listed(sorted(layer.ignored), 20)}.")
    if layer.oriented:
        check_size(source, n_stimuli, MAX_STIMULI, "stimuli")
    check_lines(layer, options)
    layer.notes = list(dict.fromkeys(layer.notes))
    return as_matrix(layer, options) if layer.is_matrix else layer


def check_ignored(
    options: Options, parts: Sequence[FileLayer], excused: Collection[str] = ()
) -> None:
    """Each entry of ``ignore`` must match something in one of the files that it applies to."""
    matched = set(excused).union(*(part.ignored for part in parts))
    idle = [name for name in options.ignore if name not in matched]
    if idle:
        first = parts[0]
        raise InputError(
            f"{options.prefix}ignore lists {names.listed(idle)}, which matches no column, stimulus "
            f"or channel. {first.source} has the stimuli "
            f"{names.listed(first.stimuli or ['unnamed'])} and the channels "
            f"{names.listed(first.channels or ['unnamed'])}."
        )
