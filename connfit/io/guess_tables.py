"""The guesser, for tables: it proposes the header and the layout that ``tables`` then follows.

The ``evident`` functions fill in only what a table leaves beyond doubt, and ask about the rest.
Every reading goes through them. The ``likely`` ones go further, for ``connfit inspect``, which
shows the user each guess; ``guess_roles`` continues from there.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.names import (
    are_row_numbers,
    canonical,
    duplicates,
    is_plain,
    listed,
    suggests,
    words,
)
from connfit.errors import InputError
from connfit.io.checks import is_counter
from connfit.io.grid import TextGrid, coded
from connfit.io.matrices import likely_kind
from connfit.io.options import Doubt, Options
from connfit.io.table import Table
from connfit.io.tables import (
    TableLayout,
    given_layout,
    ignored_columns,
    picked_columns,
    still_wanted,
)

# The kinds of words, in ``names.suggests``, that head a label and not a response.
LABEL_WORDS = (
    "stimulus",
    "channel",
    "trial",
    "animal",
    "metadata",
    "label",
    "time",
    "occasion",
    "dose",
)
# What pandas, R and spreadsheets put above row numbers.
_NO_HEADING = ("", "index", "unnamed: 0", "#", "row", "...1")
_MOST_HEADER_ROWS = 8
_SAMPLE_ROWS = 20  # so many cells decide whether a column holds words


# The header


def evident_header(grid: TextGrid) -> int:
    """The number of header rows: as the options say, or else one or none."""
    options = grid.options
    if options.header is not None:
        return int(options.header)
    corner, others = grid.top[0, 0], grid.numbers(grid.top[0, 1:])
    # With onsets, the option stimulus names a column of that other table.
    names_a_column = _names_a_heading(options) and not options.onsets
    if others is None or names_a_column:
        return 1
    below = np.array([[grid.number(cell) for cell in cells] for cells in grid.top[1:50]], float)
    if not corner:
        _check_empty_corner(grid, others, below)
        return 1
    first = grid.number(corner)
    if first is None:
        is_heading = is_plain(corner) and suggests(corner, "stimulus", "channel", "label")
        if is_heading or is_counter(others):
            return 1
        raise _header_doubt(grid, f"begins with {corner!r} and then numbers", likely=False)
    return 1 if _are_headings(grid, np.r_[first, others], below) else 0


def _check_empty_corner(grid: TextGrid, row: Array, below: Array) -> None:
    """pandas leaves the corner above the names empty, but so does a missing first value."""
    first_column = grid.column_numbers(grid.columns[0][1:])
    if first_column is None or is_counter(row) or _like_ids(row, below[:, 1:]):
        return
    if is_counter(np.sort(first_column)) or _names_a_matrix(row, first_column, below):
        return
    raise _header_doubt(grid, "begins with an empty cell and then numbers", likely=False)


def _are_headings(grid: TextGrid, row: Array, below: Array) -> bool:
    """Whether a first row that is all numbers is the header."""
    # pandas numbers unnamed columns from 0.
    if row[0] == 0 and is_counter(row) and (len(row) > 3 or _like_ids(row, below)):
        return True
    if _like_ids(row, below) or _like_ids(row[1:], below[:, 1:]):
        finding = f"begins with the numbers {', '.join(grid.top[0, :4])}, unlike the rows below"
        raise _header_doubt(grid, finding, likely=True)
    return False


def _names_a_matrix(row: Array, column: Array, below: Array) -> bool:
    """Whether the first row and column are the same names, and no part of a symmetric matrix."""
    has_diagonal = not np.isnan(np.diagonal(below[:, 1:])).all()
    return np.array_equal(row, column) and has_diagonal


def _names_a_heading(options: Options) -> bool:
    """Whether the option ``stimulus`` gives a column's name, and not its number."""
    return bool(options.stimulus) and not options.stimulus[0].startswith("#")


def _header_doubt(grid: TextGrid, finding: str, likely: bool) -> Doubt:
    prefix = grid.options.prefix
    return Doubt(
        f"{grid.source} {finding}, which may be a header or the first row of data.",
        remedy={"header": True} if likely else None,
        advice=f"Set {prefix}header=true or {prefix}header=false.",
    )


def _like_ids(row: Array, below: Array) -> bool:
    """Whether a row of numbers looks like the ids of the columns, and the rows below do not."""
    values = below[np.isfinite(below) & (below != 0)]
    if len(row) < 2 or len(set(row)) < len(row) or not np.isfinite(row).all() or not len(values):
        return False
    is_whole = bool((row == np.round(row)).all() and row.min() >= 0)
    chance_of_whole = np.mean(values == np.round(values)) ** len(row)
    if is_whole and chance_of_whole < 1e-4:
        return True
    alone_rises = (np.diff(row) > 0).all() and not (np.diff(below) > 0).all(axis=1).any()
    is_large = is_whole and len(row) > 3 and np.median(row) > 3 * np.abs(values).max()
    counts = len(row) > 4 and is_counter(row)
    return bool(alone_rises and (len(row) > 7 or is_large or counts))


def likely_header_rows(grid: TextGrid) -> int | None:
    """How many header rows there seem to be, if more than one.

    The grid must have been read with ``header=2``, so that no upper row is taken for a title.
    """
    top = grid.top
    body = top[max(min(_MOST_HEADER_ROWS, grid.n_rows - 3), 1) :][:20]
    columns = [
        i for i in range(1, top.shape[1]) if any(body[:, i]) and not grid.is_mostly_text(body[:, i])
    ]
    is_title = (top[0, 3:] == "").all() and not duplicates(top[1, columns])
    if len(columns) < 2 or is_title:
        return None
    count = 1
    while count < min(_MOST_HEADER_ROWS, grid.n_rows - 2):
        if not _continues_header(grid, count, columns):
            break
        count += 1
    return count if count > 1 else None


def _continues_header(grid: TextGrid, row: int, columns: list[int]) -> bool:
    """Whether a row holds text over the responses, their doses, or what seem to be their ids."""
    cells, name = grid.top[row, columns], grid.top[row, 0]
    numbers = grid.numbers(cells)
    if numbers is None:
        return grid.is_mostly_text(cells)
    if is_plain(name) and suggests(name, "dose"):
        return True
    numbers = numbers[~np.isnan(numbers)]
    if len(numbers) < 2 or not (numbers == np.round(numbers)).all():
        return False
    if is_plain(name) and suggests(name, "channel", "trial", "animal"):
        return True
    names_so_far = ("|".join(column) for column in grid.top[:row, columns].T)
    return bool(duplicates(names_so_far)) and (not name or suggests(name, *LABEL_WORDS))


# The layout


def evident_layout(table: Table) -> TableLayout:
    """The layout that the options give, completed by what the table says of itself.

    The table is left with the rows that ``where`` selects.
    """
    table.options = _with_long_headings(table)
    options, layout = table.options, given_layout(table)
    if options.value is None:
        _name_the_axes(table, layout)
        name_places = [*layout.roles["stimulus"], *layout.roles["channel"]]
        ignored = [i for places in ignored_columns(table, name_places).values() for i in places]
        layout.columns = response_columns(table, [*layout.labels, *ignored])

    stimulus = layout.roles["stimulus"]
    heading = table.header[stimulus[0]] if stimulus else ""
    is_said = bool(options.axes or options.stimulus or options.trial)
    layout.oriented = layout.turned or is_said or suggests(heading, "stimulus")
    if len(stimulus) == 1 and not _names_a_heading(options):
        if layout.turned:
            # A header that counts from 1 names the stimuli; pandas numbers columns from 0.
            names = list(dict.fromkeys(table.texts(stimulus[0])[layout.columns]))
            layout.numbered = names[0] == "0" and are_row_numbers(names)
        elif heading.casefold() in _NO_HEADING:
            layout.numbered = are_row_numbers(table.distinct(stimulus[0]))
    return layout


def _with_long_headings(table: Table) -> Options:
    """Columns headed stimulus, channel and value say by themselves what they hold."""
    options = table.options
    headings = {name.casefold(): name for name in table.header}
    if options.value is not None or not {"stimulus", "channel", "value"} <= headings.keys():
        return options
    return replace(
        options,
        value=headings["value"],
        stimulus=options.stimulus or (headings["stimulus"],),
        channel=options.channel or (headings["channel"],),
        trial=options.trial or ((headings["trial"],) if "trial" in headings else ()),
    )


def _name_the_axes(table: Table, layout: TableLayout) -> None:
    """Where no option names the stimuli or the channels, the labels that are left over do."""
    options, roles, filters = table.options, layout.roles, layout.filters
    down, across = ("channel", "stimulus") if layout.turned else ("stimulus", "channel")
    used = {place for places in roles.values() for place in places}
    if not roles[across]:
        levels = [level for level in table.levels if level not in used]
        roles[across] = [level for level in levels if level not in filters] or levels[-1:]
    if not roles[down] and table.top.n_labels:
        spare = [i for i in range(table.top.n_labels) if i not in used and i not in filters]
        roles[down] = [i for i in spare if table.header[i] not in options.ignore]
    elif not roles[down]:
        column = _name_column(table, down, used)
        roles[down] = [] if column is None else [column]

    for role in (down, across):
        if not getattr(options, role):
            _check_one_meaning(table, role, roles[role])


def _check_one_meaning(table: Table, role: str, places: list[int]) -> None:
    """Several labels may name a channel together, unless one of them numbers the trials."""
    names, prefix = [table.name(place) for place in places], table.options.prefix
    is_unclear = role == "stimulus" or any(suggests(name, "trial") for name in names)
    if len(names) > 1 and is_unclear:
        raise InputError(
            f"In {table.source}, any of {listed(names)} may name the {role}. Set {prefix}{role} to "
            f"one or a list of them, and {prefix}trial to the one that numbers the trials, if any."
        )


def _name_column(table: Table, role: str, used: set[int]) -> int | None:
    """The column that names the rows, each of which is a stimulus or a channel."""
    options = table.options
    skipped = used.union(*ignored_columns(table, [0]).values())
    free = [i for i in range(len(table.header)) if i not in skipped and not _is_remarks(table, i)]
    if not free or (options.columns and free[0] in picked_columns(table)):
        return None
    first, numbers = free[0], table.numbers(free[0])
    if numbers is None:
        if role == "stimulus" and not options.axes:
            _check_rows_are_stimuli(table, table.header[first])
        return first
    if first == 0 and _has_row_numbers(table):
        names_follow = len(free) > 1 and _names_rows_after_numbers(table, free[1], role)
        return free[1] if names_follow else first
    for column in free:
        if suggests(table.header[column], role) and table.numbers(column) is None:
            return column
    if _numbers_are_names(table, first, numbers, role):
        return first
    return _later_name_column(table, free[1:], role)


def _later_name_column(table: Table, columns: list[int], role: str) -> int | None:
    """Words that differ in every row name the rows, even if they come after the responses."""
    if getattr(table.options, f"{role}_names") is not None:
        return None
    naming = [
        i
        for i in columns
        if table.grid.is_mostly_text(table.column(i)[:_SAMPLE_ROWS].to_pylist())
        and len(table.distinct(i)) == table.n_rows
    ]
    if len(naming) > 1:
        raise InputError(
            f"In {table.source}, any of {listed(map(table.name, naming))} may name the {role}. Set "
            f"{table.options.prefix}{role} to one of them."
        )
    return naming[0] if naming else None


def _check_rows_are_stimuli(table: Table, heading: str) -> None:
    """Ask if the column that names the rows is headed like channels or animals."""
    prefix = table.options.prefix
    finding = f"The first column of {table.source} is headed {heading!r}, so its rows seem to be"
    if suggests(heading, "stimulus"):
        return
    if suggests(heading, "channel"):
        raise Doubt(
            f"{finding} channels.",
            remedy={"axes": ["channel", "stimulus"]},
            advice=f"If so, set {prefix}axes=[channel,stimulus]; if not, "
            f"{prefix}axes=[stimulus,channel].",
        )
    if suggests(heading, "animal"):
        raise Doubt(
            f"{finding} animals or people.",
            advice=f"If so, set {prefix}channel_group={heading}, and {prefix}stimulus to the "
            f"label of the stimuli. If the rows are stimuli, set {prefix}stimulus={heading}.",
        )


def _numbers_are_names(table: Table, column: int, numbers: Array, role: str) -> bool:
    """Whether the numbers in the first column name the rows, or else are responses."""
    options, prefix, heading = table.options, table.options.prefix, table.header[column]
    headed_as_names = not heading or (is_plain(heading) and suggests(heading, role, "label"))
    if table.has_header and headed_as_names:
        return True
    if options.keeps(heading) or options.columns or options.stimulus_names is not None:
        return False
    like_ids = bool((numbers == np.round(numbers)).all()) and len(set(numbers)) == len(numbers)
    if like_ids or (table.has_header and is_plain(heading)):
        raise Doubt(
            f"The first column of {table.source}, {heading!r}, holds numbers.",
            remedy=None if like_ids else {"columns": f"{table.number(column)}-"},
            advice=f"If they name each {role}, set "
            f"{prefix}{role}={heading if table.has_header else '#1'}. If they are responses, and "
            f"the rows have no names, set {prefix}keep={heading}.",
        )
    return False


def _names_rows_after_numbers(table: Table, column: int, role: str) -> bool:
    heading = table.header[column]
    says_so = suggests(heading, role) and is_plain(heading) and not table.options.keeps(heading)
    return says_so or table.numbers(column) is None


def _has_row_numbers(table: Table) -> bool:
    if table.header[0].casefold() not in _NO_HEADING:
        return False
    numbers = table.numbers(0)
    return numbers is not None and is_counter(np.sort(numbers))


def response_columns(table: Table, used: list[int]) -> list[int]:
    """The columns that ``columns`` picks, or else all that hold no labels, remarks or row numbers.

    Args:
        used: the places that are known not to hold responses.
    """
    labelling = set(used)
    if _has_row_numbers(table):
        labelling.add(0)
    offered: Any = range(table.top.n_labels, len(table.header))
    if table.options.columns:
        offered = picked_columns(table)
    columns = [i for i in offered if table.wanted[i] and i not in labelling]
    remarks = [i for i in columns if _is_remarks(table, i) or _is_spare_text(table, i)]
    if remarks:
        which = listed(map(table.name, remarks))
        table.notes.append(f"{table.source}: left out columns of text or remarks: {which}.")
        table.wanted[remarks] = False
    return still_wanted(table, columns)


def _is_remarks(table: Table, column: int) -> bool:
    """Whether a column is headed as remarks and holds some text."""
    heading = table.header[column].rpartition(" / ")[2]
    if not suggests(heading, "remarks") or table.options.keeps(heading):
        return False
    # In the first column, a note may be a tone.
    if column == 0 and "note" in words(heading):
        return False
    return table.numbers(column) is None


def _is_spare_text(table: Table, column: int) -> bool:
    """Whether a column holds only words, and cannot be a label that the options have missed."""
    options = table.options
    if options.repeats or options.columns:
        return False
    # A number, also with a unit, or a spreadsheet's error marks a column of responses.
    like_a_response = re.compile(r"\s*[-+−#(.\d]").match
    if like_a_response(table.column(column)[0].as_py()) or table.numbers(column) is not None:
        return False
    if suggests(table.header[column], "stimulus", "channel", "animal", "label"):
        return False
    _, texts = coded(table.column(column))
    # Words on every trial may tell conditions apart, which would be averaged without them.
    if options.trial and all(texts) and len(texts) > 1:
        return False
    return not any(map(like_a_response, texts))


def likely_matrix_kind(table: Table) -> str | None:
    """``similarity`` or ``dissimilarity``, if a table seems to hold stimuli against stimuli."""
    first = 1 if table.has_header else 0
    if table.n_rows != len(table.header) - first or table.n_rows < 3:
        return None
    rows, order = list(table.texts(0)), list(range(table.n_rows))
    if table.has_header:
        column_of = {canonical(name): i for i, name in enumerate(table.header) if i > 0}
        if sorted(column_of) != sorted(rows):
            return None
        order = [column_of[name] for name in rows]
    columns = [table.numbers(i) for i in order]
    if any(column is None for column in columns):
        return None
    values = np.array(columns).T
    values = np.where(np.isnan(values), values.T, values)
    # Numbers for names may agree by chance, so the values must be symmetric too.
    is_numbered = table.grid.number(rows[0]) is not None
    if is_numbered and not np.allclose(values, values.T, equal_nan=True):
        return None
    return likely_kind(values)
