"""Signs that a row or column holds something other than responses: a total, a counter, metadata.

Each test takes an array of lines × entries, and is run once for the rows and once for the columns.
A test that rests on a coincidence also asks how often the table's own values would produce it by
chance, so that small and sparse tables are not refused.
"""

import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.dataset import trial_mean
from connfit.data.files.layer import Layer
from connfit.data.files.names import is_plain, is_summary, listed, suggests
from connfit.data.files.options import Doubt, Options

_CHANCE = 1e-4  # a pattern that is likelier than this to arise by chance is not held against a line
_MOST_ENTRIES = 200  # of a longer line, only so many are examined
_MOST_VALUES = 500_000  # and fewer, if there are very many lines

Findings = Iterator[tuple[int, str]]


@dataclass
class Side:
    """The rows or the columns of a table.

    Attributes:
        role: ``stimulus`` or ``channel``.
        word: what to call one of them in a message, such as ``row``.
        numbers: their numbers in the file.
        handles: what ``ignore`` and ``keep`` call them, if not their names.
    """

    role: str
    word: str
    names: Sequence[str] | None
    numbers: Any
    handles: Sequence[str] | None = None


def is_counter(values: Array | None) -> bool:
    """Whether the values count up by one from 0 or 1."""
    if values is None or len(values) < 2:
        return False
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def kept_anyway(name: str | None, options: Options) -> bool:
    return options.keep == ("all",) or name in options.keep


def check_numbers(layer: Layer, options: Options) -> None:
    """Check a layer that was not laid out as a wide table, by its trial means."""
    values = trial_mean(layer.values)
    sides = [
        Side(role, role, names, np.arange(count) + 1)
        for role, names, count in zip(
            ("stimulus", "channel"), (layer.stimuli, layer.channels), values.shape, strict=True
        )
    ]
    check_lines(layer.source, values, sides, options, headed=False)


def check_lines(
    source: str, values: Array | None, sides: Sequence[Side | None], options: Options, headed: bool
) -> None:
    """Refuse doubtful rows and columns. Names are evidence only in a table with a header.

    Args:
        values: None for a matrix of stimuli against stimuli, which is judged by its names alone.
        sides: the rows and the columns; None for a side that is not checked.
    """
    if options.keep == ("all",):
        return
    doubts: list[tuple[Side, int, str | None, str]] = []
    for axis in (1, 0):
        if (side := sides[axis]) is None:
            continue
        found = {} if values is None else _by_values(values.T if axis else values, side)
        if headed and side.names:
            found = dict(_by_name(side, sides[1 - axis], values is None)) | found
        handles = side.handles or side.names
        for i, reason in sorted(found.items()):
            handle = handles[i] if handles else None
            if handle not in options.keep and not (side.names and side.names[i] in options.keep):
                doubts.append((side, i, handle, reason))
    if doubts:
        raise _refusal(source, doubts, options)


def _refusal(
    source: str, doubts: Sequence[tuple[Side, int, str | None, str]], options: Options
) -> Doubt:
    prefix = options.prefix
    described = []
    for side, i, handle, reason in doubts:
        name = side.names[i] if side.names else handle
        described.append(f"{side.word} {repr(name) if name else side.numbers[i]} {reason}")
    more = f"; and {len(doubts) - 4} more" if len(doubts) > 4 else ""
    message = f"{source} seems to hold more than responses: {'; '.join(described[:4])}{more}."
    if any(side.word == "row" and i == 0 for side, i, _, _ in doubts):
        message += (
            f" If the first row belongs to the header, set {prefix}header to its number of rows."
        )
    if sum(side.word == "column" for side, _, _, _ in doubts) > 1:
        message += (
            " Columns beside these may be metadata too; to pick the responses, set "
            f"{prefix}columns, as in #5-."
        )
    handles = list(dict.fromkeys(handle for _, _, handle, _ in doubts if handle))
    if not all(handle for _, _, handle, _ in doubts):
        return Doubt(
            f"{message} Remove them from the file or, if they are responses, set {prefix}keep=all."
        )

    def spelt(names: Sequence[str]) -> str:
        text = names[0] if len(names) == 1 else f"[{','.join(names[:40])}]"
        if len(names) > 1 and any("," in name for name in names):
            return f'"[{listed(names[:40], 40)}]"'
        return text if re.fullmatch(r"[\w#,.\[\]-]+", text) else f'"{text}"'

    ignore = [*options.ignore, *handles]
    return Doubt(
        f"{message} Set {prefix}ignore={spelt(ignore)} to leave them out, {prefix}trial or "
        f"{prefix}where to use them, or {prefix}keep={spelt([*options.keep, *handles])} if they "
        "are responses.",
        {"ignore": ignore},
    )


def _by_name(side: Side, other: Side | None, matrix: bool) -> Findings:
    names = side.names or ()
    usual, count = Counter(re.sub(r"\d+", "0", name) for name in names).most_common(1)[0]
    numbered = "0" in usual and count >= max(3, 0.7 * len(names))
    channels = side.role == "channel" and not matrix
    for i, name in enumerate(names):
        if is_summary(name):
            yield i, "is named like a summary"
        elif (
            channels and is_plain(name) and suggests(name, "trial", "metadata", "label", "stimulus")
        ):
            yield i, "is named like metadata"
        elif channels and is_plain(name) and numbered:
            yield i, "is named unlike the others"
        elif side.word == "column" and not (channels or matrix) and _is_metadata_heading(name):
            yield i, "is named like metadata"
    across = (other and other.names) or [""]
    corner = set(names) & set(across) == {names[-1]} == {across[-1]}
    if corner and is_plain(names[-1]) and not matrix:
        yield len(names) - 1, "is both the last row and the last column, like a margin"


def _is_metadata_heading(name: str) -> bool:
    """The stricter test for a name among stimuli, which may be called anything."""
    one_word = name.isalpha() and suggests(
        name, "trial", "metadata", "roi measure", "label", "channel"
    )
    return (
        one_word or name in ("x", "y", "z") or bool(re.fullmatch(r"(?i)\w+[ _](id|no|index)", name))
    )


def _by_values(lines: Array, side: Side) -> dict[int, str]:
    if min(lines.shape) < 3:
        return {}
    entries = min(max(_MOST_VALUES // len(lines), 12), _MOST_ENTRIES)
    sample = lines[:, :: math.ceil(lines.shape[1] / entries)]
    sample = np.where(np.isfinite(sample), sample, np.nan)
    pool = np.sort(sample[~np.isnan(sample)])
    if not len(pool):
        return {}
    worded = np.array([is_plain(name) for name in side.names or ["1"] * len(lines)])
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # A line may be empty, and then all its statistics are NaN and no test flags it.
        warnings.simplefilter("ignore", RuntimeWarning)
        return dict(
            [
                *_whole_numbers(sample, worded, side.role),
                *_off_scale(sample, worded),
                *_counters(sample, pool),
                *_totals(sample, pool),
            ]
        )


def _chance(pool: Array, expected: Array, within: Any = 0.0) -> float:
    """How likely values drawn from the whole table are to come as near to the expected ones."""
    expected = expected[~np.isnan(expected)]
    within = within + 1e-9 * np.abs(expected)
    near = np.searchsorted(pool, expected + within, "right") - np.searchsorted(
        pool, expected - within
    )
    return float(np.prod(np.maximum(near, 1) / len(pool)))


def _rounding(lines: Array) -> Array:
    """For each line, half a unit in its last decimal place."""
    halves = np.zeros(len(lines))
    for decimals in range(6, -1, -1):
        scaled = lines * 10**decimals
        rounded = ~(np.abs(scaled - np.round(scaled)) > 1e-6).any(axis=1)
        halves[rounded & (np.abs(scaled) > 0.5).any(axis=1)] = 0.5 / 10**decimals
    return halves


def _totals(lines: Array, pool: Array) -> Findings:
    """Lines that are, within rounding, the sum or mean of all others, or of all on one side."""
    present, filled = ~np.isnan(lines), np.nan_to_num(lines)
    rounding = _rounding(lines)[:, None]
    varies = np.nanmax(lines, axis=1) > np.nanmin(lines, axis=1)

    def sums(x: Any) -> list[Any]:
        before, others = np.cumsum(x, axis=0) - x, x.sum(axis=0) - x
        return [before, others - before, others]

    for which, total, count in zip(
        ("those before it", "those after it", "the others"),
        sums(filled),
        sums(1 * present),
        strict=True,
    ):
        enough = count.max(axis=1) >= (2 if which == "the others" else 3)
        for word, divisor in (("sum", 1), ("mean", np.maximum(count, 1))):
            expected = total / divisor
            # The relative part allows for numbers that were saved to four significant digits.
            slack = rounding + 2 * np.median(rounding) * np.sqrt(count) / divisor
            slack = slack + 1e-3 * np.nanmax(np.abs(lines), axis=1, keepdims=True)
            errors = np.abs(lines - expected)
            for i in np.flatnonzero(varies & enough & ~(errors > slack).any(axis=1)).tolist():
                error = np.nanmax(errors[i])
                if (
                    _chance(pool, np.where(present[i], expected[i], np.nan), 2 * error) * len(lines)
                    > _CHANCE / 10
                ):
                    continue
                # Where all lines are much alike, each is near the mean of the others.
                distances = np.nanmax(np.abs(lines - expected[i]), axis=1)
                distances[i] = np.inf
                if np.nanmin(distances) > 10 * error + 1e-9 * np.abs(expected[i]).max():
                    yield i, f"is the {word} of {which}"


def _counters(lines: Array, pool: Array) -> Findings:
    """Lines that rise or fall in equal steps, as a row number or a time does."""
    steps = np.diff(lines, axis=1)
    even = (np.abs(steps - steps[:, :1]) < 1e-6 * np.abs(steps[:, :1])).all(axis=1)
    if lines.shape[1] < 4 or even.sum() > max(2, len(lines) // 4):
        return
    for i in np.flatnonzero(even).tolist():
        # Any two values set a step, so they are no evidence, unless they begin a count.
        evidence = lines[i] if is_counter(lines[i]) else lines[i, 2:]
        if _chance(pool, evidence) * len(lines) < _CHANCE * (10 if is_counter(lines[i]) else 0.1):
            yield i, "counts in equal steps"


def _whole_numbers(lines: Array, worded: Any, role: str) -> Findings:
    """Lines of positive whole numbers, named in words, where the others have almost none."""
    whole = ((lines == np.round(lines)) & (lines >= 0)).all(axis=1)
    rest = lines[~whole]
    rest = rest[~np.isnan(rest) & (rest != 0)]
    if (~whole).sum() < 3 or not len(rest):
        return
    share = (np.sum(rest == np.round(rest)) + 1) / (len(rest) + 1)
    counts = (lines > 0).sum(axis=1)
    flagged = (
        whole & worded & (counts >= lines.shape[1] - 1) & (share**counts * len(lines) < _CHANCE)
    )
    if role == "stimulus":
        # Responses may have been divided by the response to one stimulus.
        flagged &= np.ptp(lines, axis=1) > 0
    if share < 0.03 or role == "channel":
        yield from ((i, "alone holds whole numbers") for i in np.flatnonzero(flagged).tolist())


def _off_scale(lines: Array, worded: Any) -> Findings:
    """Lines that are far larger throughout than the lines of some core.

    Metadata come singly, or in blocks at the edges. So the core is all lines but the largest, or
    the first, middle or last half. The more its lines differ in size, the further out a line must
    lie. A name like roi12 makes a line likelier to be a response, so it must lie further still.
    """
    sizes = np.abs(lines)
    peaks = np.nanmax(sizes, axis=1)
    lows = np.sort(np.nan_to_num(sizes), axis=1)[:, lines.shape[1] // 4]
    order, half = np.arange(len(lines)), max(len(lines) // 2, 4)
    cores = [np.delete(order, lows.argmax())]
    if len(lines) >= 8:
        cores += [order[:half], order[-half:], order[half // 2 :][:half]]
    for core in cores:
        logs = np.log(peaks[core][peaks[core] > 0])
        # In a table sorted by strength, one half says nothing of the other.
        if len(logs) < 3 or (
            len(logs) > 4 and abs(np.corrcoef(logs, range(len(logs)))[0, 1]) > 0.85
        ):
            continue
        spread = logs.std(ddof=1) * (5 + 20 / len(logs))
        limit = np.maximum(
            peaks[core][peaks[core] > 0].max() * np.where(worded, 10, 50),
            np.exp(logs.mean() + spread),
        )
        yield from (
            (i, "is far larger than the rest") for i in np.flatnonzero(lows > limit).tolist()
        )
