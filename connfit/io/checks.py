"""Signs that a stimulus or a channel holds something other than responses.

Only firm evidence stops the reading: a name such as Total or depth, a counter, or the sum or mean
of all the other lines. A line that is merely large or oddly named gets a warning.

Each test of values takes lines × entries. One that rests on a coincidence also asks how often the
table's own values would produce it by chance, so that small and sparse tables are not refused.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.data.layer import Layer, trial_mean
from connfit.data.names import is_plain, is_summary, listed, suggests, words
from connfit.io.options import Doubt, Options

_CHANCE = 1e-5  # a pattern that is likelier than this to arise by chance is not held against a line
_MOST_ENTRIES = 200  # of a longer line, only so many are examined
_MOST_VALUES = 500_000  # and fewer, if there are very many lines

# A line's position, what is odd about it, and whether that is firm evidence.
Signs = Iterator[tuple[int, str, bool]]


def is_counter(values: Array | None) -> bool:
    """Whether the values count up by one from 0 or 1."""
    if values is None or len(values) < 2:
        return False
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def check_lines(layer: Layer, options: Options) -> None:
    """Refuse the stimuli and channels that are no responses, and warn of the doubtful ones."""
    means = trial_mean(layer.values)
    # For the firm signs and for the others: the name of the line that each description is about.
    found: dict[bool, dict[str, str | None]] = {True: {}, False: {}}
    for role, term, names, lines in (
        ("channel", layer.terms[1], layer.identities or layer.channels, means.T),
        ("stimulus", layer.terms[0], layer.stimuli, means),
    ):
        signs = list(_by_name(names, "stimulus" if layer.is_matrix else role)) if names else []
        if not layer.is_matrix:
            # What connfit itself cut from a recording was not added up by anyone.
            written = not options.window or term == "column"
            signs += [(i, reason, firm and written) for i, reason, firm in _by_values(lines)]
        strongest = {sign[0]: sign for sign in sorted(signs, key=lambda sign: sign[2])}
        for i, reason, firm in sorted(strongest.values()):
            name = names[i] if names else None
            if not options.keeps(name):
                found[firm][f"{term} {repr(name) if name else i + 1} {reason}"] = name
    for firm, lines_found in found.items():
        if not lines_found:
            continue
        described = "; ".join(list(lines_found)[:4])
        if len(lines_found) > 4:
            described += f"; and {len(lines_found) - 4} more"
        advice, remedy = _advice(list(dict.fromkeys(lines_found.values())), options)
        if firm:
            finding = f"{layer.source} seems to hold more than responses: {described}."
            raise Doubt(finding, remedy, advice)
        layer.warnings.append(f"{layer.source} was read whole, but {described}. {advice}")


def _advice(names: list[Any], options: Options) -> tuple[str, dict[str, Any]]:
    prefix = options.prefix
    if None in names:
        return f"Remove what is no response from the file, or else set {prefix}keep=all.", {}
    ignore = [*options.ignore, *names]
    return (
        f"Set {prefix}ignore={_as_typed(ignore)} to leave out what is no response, or pick the "
        f"responses with {prefix}columns. To confirm that they are responses, set "
        f"{prefix}keep={_as_typed([*options.keep, *names])}."
    ), {"ignore": ignore}


def _as_typed(names: Sequence[str]) -> str:
    text = names[0] if len(names) == 1 else f"[{','.join(names[:40])}]"
    if len(names) > 1 and any("," in name for name in names):
        return f'"[{listed(names[:40], 40)}]"'
    return text if re.fullmatch(r"[\w#,.\[\]-]+", text) else f'"{text}"'


def _by_name(names: Sequence[str], role: str) -> Signs:
    usual, count = Counter(re.sub(r"\d+", "0", name) for name in names).most_common(1)[0]
    numbered = "0" in usual and count >= max(3, 0.7 * len(names))
    # A stimulus may be a picture of a fish, and a channel may be called a cell.
    kinds = ("bookkeeping", "channel") if role == "stimulus" else ("bookkeeping", "animal")
    coordinates = {"x", "y"} <= {x for x in names if len(x) == 1} <= {"x", "y", "z"}
    for i, name in enumerate(names):
        own = [word for word in words(name) if not suggests(word, "unit")]
        telling = bool(own) and is_plain(name) and all(suggests(word, *kinds) for word in own)
        if is_summary(name):
            yield i, "is named like a summary", True
        elif telling or (coordinates and len(name) == 1 and len(names) > 4):
            yield i, "is named like metadata", True
        elif role == "channel" and is_plain(name):
            if suggests(name, "trial", "metadata", "label", "stimulus"):
                yield i, "is named like metadata", False
            elif numbered:
                yield i, "is named unlike the others", False


def _by_values(lines: Array) -> list[tuple[int, str, bool]]:
    if min(lines.shape) < 3:
        return []
    entries = min(max(_MOST_VALUES // len(lines), 12), _MOST_ENTRIES)
    sample = lines[:, :: math.ceil(lines.shape[1] / entries)]
    sample = np.where(np.isfinite(sample), sample, np.nan)
    pool = np.sort(sample[~np.isnan(sample)])
    if not pool.any():
        return []
    with np.errstate(all="ignore"):
        return [*_odd_values(sample), *_counters(sample, pool), *_totals(sample, pool)]


def _chance(pool: Array, expected: Array, within: Any = 0.0) -> float:
    """How likely values drawn from the whole table are to come as near to the expected ones."""
    expected = expected[~np.isnan(expected)]
    within = within + 1e-9 * np.abs(expected)
    above = np.searchsorted(pool, expected + within, "right")
    near = above - np.searchsorted(pool, expected - within)
    return float(np.prod(np.maximum(near, 1) / len(pool)))


def _rounding(lines: Array) -> Array:
    """For each line, half a unit in its last decimal place."""
    halves = np.zeros(len(lines))
    for decimals in range(6, -1, -1):
        scaled = lines * 10**decimals
        rounded = ~(np.abs(scaled - np.round(scaled)) > 1e-6).any(axis=1)
        halves[rounded & (np.abs(scaled) > 0.5).any(axis=1)] = 0.5 / 10**decimals
    return halves


def _totals(lines: Array, pool: Array) -> Signs:
    """Lines that are, within rounding, the sum or mean of all others, or of all before them.

    The second kind may be a mean above a row of deviations, but may as well be a mixture.
    """
    filled, present = np.nan_to_num(lines), 1 * ~np.isnan(lines)
    rounding = _rounding(lines)[:, None]
    varies = np.fmax.reduce(lines, axis=1) > np.fmin.reduce(lines, axis=1)
    for which, add, least in (("those before it", np.cumsum, 3), ("the others", np.sum, 2)):
        total, count = (add(x, axis=0) - x for x in (filled, present))
        for word, divisor in (("sum", 1), ("mean", np.maximum(count, 1))):
            expected = np.where(present, total / divisor, np.nan)
            # The relative part allows for numbers that were saved to four significant digits.
            slack = rounding + 2 * np.median(rounding) * np.sqrt(count) / divisor
            slack = slack + 1e-3 * np.abs(filled).max(axis=1, keepdims=True)
            errors = np.nan_to_num(np.abs(lines - expected))
            close = varies & (count.max(axis=1) >= least) & (errors <= slack).all(axis=1)
            for i in np.flatnonzero(close).tolist():
                error = errors[i].max()
                # Where all lines are much alike, each is near the mean of the others.
                distances = np.fmax.reduce(np.abs(np.delete(lines, i, 0) - expected[i]), axis=1)
                alike = (distances <= 10 * error + 1e-9 * np.abs(filled[i]).max()).any()
                if not alike and _chance(pool, expected[i], 2 * error) * len(lines) <= _CHANCE:
                    yield i, f"is the {word} of {which}", which == "the others"


def _counters(lines: Array, pool: Array) -> Signs:
    """Lines that rise or fall in equal steps, as a row number or a time does."""
    steps = np.diff(lines, axis=1)
    even = (np.abs(steps - steps[:, :1]) < 1e-6 * np.abs(steps[:, :1])).all(axis=1)
    if lines.shape[1] < 4 or even.sum() > max(2, len(lines) // 4):
        return
    for i in np.flatnonzero(even).tolist():
        # Any two values set a step, so they are no evidence, unless they begin a count.
        evidence, limit = (lines[i], 100) if is_counter(lines[i]) else (lines[i, 2:], 1)
        if _chance(pool, evidence) * len(lines) < limit * _CHANCE:
            yield i, "counts in equal steps", True


def _odd_values(lines: Array) -> Signs:
    """Lines that alone hold whole numbers, and lines so large throughout that they rule the fit."""
    sizes = np.abs(np.nan_to_num(lines))
    whole = (sizes == np.round(sizes)) & (sizes > 0)
    counts = whole.all(axis=1) & (np.ptp(sizes, axis=1) > 0)
    if lines.shape[1] > 3 and whole[~counts].sum() < 0.03 * np.count_nonzero(sizes[~counts]):
        for i in np.flatnonzero(counts).tolist():
            yield i, "alone holds whole numbers", False
    peaks, power = sizes.max(axis=1), (sizes**2).sum(axis=1)
    large = np.quantile(sizes, 0.25, axis=1) > 5 * np.median(peaks[peaks > 0])
    if power[large].sum() > power[~large].sum():
        for i in np.flatnonzero(large).tolist():
            yield i, "is far larger than the rest, and dominates the similarities", False
