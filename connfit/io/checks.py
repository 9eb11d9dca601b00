"""Signs that a stimulus or a channel holds no responses, or that trials are no repeats.

A *line* is one stimulus or one channel, and its values are its *entries*. Only firm evidence stops
the reading: a name such as Total or depth, a counter, the sum or mean of all the other lines, or
odd values under an odd name. A line that is merely large, or merely oddly named, gets a warning.

Each test of values takes lines × entries. One that rests on a coincidence also asks how often the
table's own values would produce it by chance, so that small and sparse tables are not refused.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.data.names import DATE, NUMBER, is_plain, is_summary, listed, suggests, words
from connfit.io.assembly import FileLayer
from connfit.io.options import Doubt, Options

_CHANCE = 1e-5  # a pattern that is likelier than this to arise by chance is not held against a line
_MOST_ENTRIES = 200  # of a longer line, only so many are examined
_MOST_VALUES = 500_000  # and fewer, if there are very many lines


class _Sign(NamedTuple):
    """A line's position, what is odd about it, and whether that is firm evidence."""

    line: int
    reason: str
    firm: bool


class _Suspect(NamedTuple):
    """A line's name, if it has one, and a phrase that says which line it is and what is odd."""

    name: str | None
    phrase: str
    firm: bool


def is_counter(values: Array | None) -> bool:
    """Whether the values count up by one from 0 or 1."""
    if values is None or len(values) < 2:
        return False
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def condition_among_trials(keys: Sequence[Any], labels: Mapping[str, Any]) -> str | None:
    """The name of a label that divides the trials of a stimulus into conditions, if one does.

    Args:
        keys: labels, such as the stimulus and the channel, that all trials of a response share.
        labels: the other labels of the same rows, by their names.
    """
    candidates = {name: texts for name, texts in labels.items() if not _is_of_repeats(name)}
    if not candidates:
        return None
    rows = pd.DataFrame({i: pd.factorize(key)[0] for i, key in enumerate(keys)})
    response_at = rows.groupby(list(rows.columns)).ngroup().to_numpy()
    n_responses, most_trials = response_at.max() + 1, np.bincount(response_at).max()
    for name, texts in candidates.items():
        codes, values = pd.factorize(texts)
        responses_of_pairs = pd.unique(response_at * len(values) + codes) // len(values)
        n_split = np.count_nonzero(np.bincount(responses_of_pairs) > 1)
        if not n_split:
            continue
        if suggests(name, "dose"):
            return name
        # A measurement, such as the running speed, has more values than a condition has.
        most_values = most_trials / 2 if any(map(NUMBER.fullmatch, values)) else most_trials
        if len(values) > most_values or all(map(DATE.match, values)):
            continue
        # Among empty cells, a word marks a treatment if most responses have it, and else a mishap.
        if all(values) or 2 * n_split > n_responses:
            return name
    return None


def _is_of_repeats(name: str) -> bool:
    """Whether a label is one in which repeats usually differ, such as their number or date."""
    usual = ("trial", "occasion", "time", "animal", "remarks")
    if suggests(name, "dose") or "type" in words(name):
        return False
    singular = name.removesuffix("s")
    return suggests(singular, *usual) or bool({"block", "position", "index"} & set(words(singular)))


def question_of_conditions(
    source: str, name: str, texts: Any, stimulus: list[str], as_repeats: str, options: Options
) -> Doubt:
    """The error for trials that differ in a label, with the option for each reading.

    Args:
        stimulus: the labels that name the stimuli so far, if this one can be added to them.
        as_repeats: the option which confirms that the trials are repeats.
    """
    prefix, both = options.prefix, [*stimulus, name]
    values = list(pd.unique(texts))
    advice = (
        f"To take one, set {prefix}where={_as_typed([f'{name}={values[0]}'])}. If they are repeats "
        f"all the same, set {prefix}{as_repeats}."
    )
    if stimulus:
        mend = "" if all(values) else "fill in the empty cells, and "
        apart = f"To keep them apart as stimuli, {mend}set {prefix}stimulus={_as_typed(both)}."
        advice = f"{apart} {advice}"
    return Doubt(
        f"In {source}, trials of one stimulus differ in {name!r} ({listed(values, 4)}).",
        remedy={"stimulus": both} if stimulus and suggests(name, "dose") else None,
        advice=advice,
    )


def check_lines(layer: FileLayer, options: Options) -> None:
    """Refuse the stimuli and channels that are no responses, and warn of the doubtful ones."""
    means = layer.mean
    suspects = [
        *_suspects(layer, "channel", means.T, options),
        *_suspects(layer, "stimulus", means, options),
    ]
    firm = [suspect for suspect in suspects if suspect.firm]
    if firm:
        advice, remedy = _advice(firm, options)
        finding = f"{layer.source} seems to hold more than responses: {_described(firm)}."
        raise Doubt(finding, remedy, advice)
    if suspects:
        advice, _ = _advice(suspects, options)
        layer.warnings.append(
            f"{layer.source} was read whole, but {_described(suspects)}. {advice}"
        )


def _suspects(layer: FileLayer, role: str, lines: Array, options: Options) -> Iterator[_Suspect]:
    """The doubtful stimuli or channels that the user has not confirmed, each by its best sign."""
    if role == "stimulus":
        names, term = layer.stimuli, layer.terms[0]
    else:
        names, term = layer.identities or layer.channels, layer.terms[1]
    signs = list(_by_name(names, "stimulus" if layer.is_matrix else role)) if names else []
    if not layer.is_matrix:
        oddly_named = {sign.line: sign.reason for sign in signs}
        # What connfit itself cut from a recording was not added up by anyone.
        was_written = not options.window or term == "column"
        for line, reason, firm in _by_values(lines):
            if line in oddly_named and not firm:
                reason, firm = f"{oddly_named[line]}, and {reason}", True
            signs.append(_Sign(line, reason, firm and was_written))
    # A later sign replaces an earlier one, and the firm ones come last.
    strongest = {sign.line: sign for sign in sorted(signs, key=lambda sign: sign.firm)}
    for line, reason, firm in sorted(strongest.values()):
        name = names[line] if names else None
        if not options.keeps(name):
            yield _Suspect(name, f"{term} {repr(name) if name else line + 1} {reason}", firm)


def _described(suspects: list[_Suspect]) -> str:
    phrases = list(dict.fromkeys(suspect.phrase for suspect in suspects))
    if len(phrases) > 4:
        phrases[4:] = [f"and {len(phrases) - 4} more"]
    return "; ".join(phrases)


def _advice(suspects: list[_Suspect], options: Options) -> tuple[str, dict[str, Any]]:
    """What to tell the user, and the options that leave the suspects out."""
    prefix = options.prefix
    if any(suspect.name is None for suspect in suspects):
        return f"Remove what is no response from the file, or else set {prefix}keep=all.", {}
    names = list(dict.fromkeys(str(suspect.name) for suspect in suspects))
    ignore = [*options.ignore, *names]
    advice = (
        f"Set {prefix}ignore={_as_typed(ignore)} to leave out what is no response, or pick the "
        f"responses with {prefix}columns. To confirm that they are responses, set "
        f"{prefix}keep={_as_typed([*options.keep, *names])}."
    )
    return advice, {"ignore": ignore}


def _as_typed(names: Sequence[str]) -> str:
    """Names as the value of an option on the command line."""
    if len(names) > 1 and any("," in name for name in names):
        return f'"[{listed(names[:40], 40)}]"'
    text = names[0] if len(names) == 1 else f"[{','.join(names[:40])}]"
    return text if re.fullmatch(r"[\w#,.=\[\]-]+", text) else f'"{text}"'


def _by_name(names: Sequence[str], role: str) -> Iterator[_Sign]:
    usual_form, count = Counter(re.sub(r"\d+", "0", name) for name in names).most_common(1)[0]
    mostly_numbered = "0" in usual_form and count >= max(3, 0.7 * len(names))
    letters = {name for name in names if len(name) == 1}
    has_coordinates = len(names) > 4 and letters in ({"x", "y"}, {"x", "y", "z"})
    for line, name in enumerate(names):
        if is_summary(name):
            yield _Sign(line, "is named like a summary", firm=True)
        elif _is_bookkeeping(name, role) or (has_coordinates and name in letters):
            yield _Sign(line, "is named like metadata", firm=True)
        elif role == "channel" and is_plain(name):
            if suggests(name, "trial", "metadata", "label", "stimulus"):
                yield _Sign(line, "is named like metadata", firm=False)
            elif mostly_numbered:
                yield _Sign(line, "is named unlike the others", firm=False)


def _is_bookkeeping(name: str, role: str) -> bool:
    """Whether every word of a name, apart from a unit, is one like depth or trial."""
    if not is_plain(name):
        return False
    # A stimulus may be a picture of a fish, and a channel may be called a cell.
    kinds = ("bookkeeping", "channel") if role == "stimulus" else ("bookkeeping", "animal")
    own_words = [word for word in words(name) if not suggests(word, "unit")]
    return bool(own_words) and all(suggests(word, *kinds) for word in own_words)


def _by_values(lines: Array) -> list[_Sign]:
    if min(lines.shape) < 3:
        return []
    n_entries = min(max(_MOST_VALUES // len(lines), 12), _MOST_ENTRIES)
    sample = lines[:, :: math.ceil(lines.shape[1] / n_entries)]
    sample = np.where(np.isfinite(sample), sample, np.nan)
    pool = np.sort(sample[~np.isnan(sample)])
    if not pool.any():
        return []
    with np.errstate(all="ignore"):
        return [*_odd_values(sample), *_counters(sample, pool), *_totals(sample, pool)]


def _chance(pool: Array, expected: Array, within: float = 0.0) -> float:
    """How likely values drawn from the sorted pool are to come as near to the expected ones."""
    expected = expected[~np.isnan(expected)]
    reach = within + 1e-9 * np.abs(expected)
    n_near = np.searchsorted(pool, expected + reach, "right") - np.searchsorted(
        pool, expected - reach
    )
    return float(np.prod(np.maximum(n_near, 1) / len(pool)))


def _rounding(lines: Array) -> Array:
    """For each line, half a unit in its last decimal place."""
    halves = np.zeros(len(lines))
    for decimals in range(6, -1, -1):
        scaled = lines * 10**decimals
        is_rounded = ~(np.abs(scaled - np.round(scaled)) > 1e-6).any(axis=1)
        halves[is_rounded & (np.abs(scaled) > 0.5).any(axis=1)] = 0.5 / 10**decimals
    return halves


def _totals(lines: Array, pool: Array) -> Iterator[_Sign]:
    """Lines that are, within rounding, the sum or mean of all others, or of all before them.

    The second kind may be a mean above a row of deviations, but may as well be a mixture.
    """
    filled, present = np.nan_to_num(lines), (~np.isnan(lines)).astype(int)
    rounding = _rounding(lines)[:, None]
    # This allows for numbers that were saved to four significant digits.
    precision = 1e-3 * np.abs(filled).max(axis=1, keepdims=True)
    varies = np.fmax.reduce(lines, axis=1) > np.fmin.reduce(lines, axis=1)
    for which, add, least_terms in (("those before it", np.cumsum, 3), ("the others", np.sum, 2)):
        total, n_terms = add(filled, axis=0) - filled, add(present, axis=0) - present
        eligible = varies & (n_terms.max(axis=1) >= least_terms)
        for word, divisor in (("sum", 1), ("mean", np.maximum(n_terms, 1))):
            expected = np.where(present, total / divisor, np.nan)
            slack = rounding + 2 * np.median(rounding) * np.sqrt(n_terms) / divisor + precision
            errors = np.nan_to_num(np.abs(lines - expected))
            for line in np.flatnonzero(eligible & (errors <= slack).all(axis=1)).tolist():
                if _is_no_coincidence(lines, line, expected[line], errors[line].max(), pool):
                    yield _Sign(line, f"is the {word} of {which}", firm=which == "the others")


def _is_no_coincidence(lines: Array, line: int, expected: Array, error: float, pool: Array) -> bool:
    """Whether a line is nearer to what was expected than chance, or any other line, comes."""
    if _chance(pool, expected, 2 * error) * len(lines) > _CHANCE:
        return False
    # Where all lines are much alike, each is near the mean of the others.
    distances = np.fmax.reduce(np.abs(np.delete(lines, line, 0) - expected), axis=1)
    return not (distances <= 10 * error + 1e-9 * np.nanmax(np.abs(lines[line]))).any()


def _counters(lines: Array, pool: Array) -> Iterator[_Sign]:
    """Lines that rise or fall in equal steps, as a row number or a time does."""
    steps = np.diff(lines, axis=1)
    is_even = (np.abs(steps - steps[:, :1]) < 1e-6 * np.abs(steps[:, :1])).all(axis=1)
    if lines.shape[1] < 4 or is_even.sum() > max(2, len(lines) // 4):
        return
    for line in np.flatnonzero(is_even).tolist():
        # Any two values set a step, so they are no evidence, unless they begin a count.
        if is_counter(lines[line]):
            chance, limit = _chance(pool, lines[line]), 100 * _CHANCE
        else:
            chance, limit = _chance(pool, lines[line, 2:]), _CHANCE
        if chance * len(lines) < limit:
            yield _Sign(line, "counts in equal steps", firm=True)


def _odd_values(lines: Array) -> Iterator[_Sign]:
    """Lines that alone hold whole numbers, and lines so large throughout that they rule the fit."""
    sizes = np.abs(np.nan_to_num(lines))
    is_whole = (sizes == np.round(sizes)) & (sizes > 0)
    all_whole = is_whole.all(axis=1) & (np.ptp(sizes, axis=1) > 0)
    rare_elsewhere = is_whole[~all_whole].sum() < 0.03 * np.count_nonzero(sizes[~all_whole])
    if lines.shape[1] > 3 and rare_elsewhere:
        for line in np.flatnonzero(all_whole).tolist():
            yield _Sign(line, "alone holds whole numbers", firm=False)
    peaks, power = sizes.max(axis=1), (sizes**2).sum(axis=1)
    is_large = np.quantile(sizes, 0.25, axis=1) > 5 * np.median(peaks[peaks > 0])
    if power[is_large].sum() > power[~is_large].sum():
        reason = "is far larger than the rest, and dominates the similarities"
        for line in np.flatnonzero(is_large).tolist():
            yield _Sign(line, reason, firm=False)
