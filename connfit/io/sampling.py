"""What a file says about when it was sampled, and whether the options agree with that."""

import math
import re
from collections import Counter

import numpy as np

from connfit._arrays import Array
from connfit.data.names import NUMBER, listed, suggests
from connfit.errors import InputError
from connfit.io.options import Options
from connfit.io.table import Table
from connfit.io.variable import Content

_RATE_NAME = re.compile(r"fs|fr|fps|srate|sfreq|(frame|sampl(e|ing)|imaging)?_?(rate|frequency)")
_SAME_RATE = 1e-4  # a calibrated clock may differ this much from its nominal rate
_SAME_SPACING = 1e-2  # stored times are often rounded


def check_rate(source: str, origin: str, stated: float, options: Options) -> None:
    """Refuse a ``rate`` that contradicts the one that ``origin`` states."""
    if options.rate is None or "rate" in options.keep:
        return
    if not math.isclose(options.rate, stated, rel_tol=_SAME_RATE):
        prefix = options.prefix
        raise InputError(
            f"{prefix}rate is {options.rate:g}, but {origin} gives {stated:.10g} samples a second "
            f"for {source}. If the file is right, set {prefix}rate={stated:.10g}; a rate that is "
            "meant for one layer belongs in that layer's options. If the file is wrong, add "
            f"{prefix}keep=rate."
        )


def check_rate_against_times(source: str, origin: str, times: Array, options: Options) -> None:
    """Refuse a ``rate`` that fits the times neither as seconds, milliseconds nor counts."""
    if options.rate is None or len(times) < 2 or not (np.diff(times) > 0).all():
        return
    step = (times[-1] - times[0]) / (len(times) - 1)
    fitting = (1 / options.rate, 1000 / options.rate, 1)
    if not any(math.isclose(step, x, rel_tol=_SAME_SPACING) for x in fitting):
        check_rate(source, origin, float(f"{1 / step:.6g}"), options)


def check_rate_against_file(
    source: str, n_samples: int | None, content: Content, options: Options
) -> None:
    """Refuse a ``rate`` that a file of arrays contradicts, by a number such as fs or by its times.

    A file may state the rates of several signals, so it is enough that one of them agrees. For the
    same reason, none is taken unasked for a trace that has no ``rate``.

    Args:
        n_samples: of a trace; None for spike times.
    """
    if options.time is not None:
        return
    stated = {}
    for name, variable in content.items():
        field = re.split("[./]", name)[-1]
        if variable.kind != "numbers":
            continue
        if variable.size == 1 and _RATE_NAME.fullmatch(field.lower()):
            stated[name] = float(np.ravel(variable.load())[0])
        elif n_samples and variable.is_list_of(n_samples) and suggests(field, "time"):
            times = np.ravel(variable.load()).astype(float)
            check_rate_against_times(source, f"the list {name!r}", times, options)
    stated = {name: value for name, value in stated.items() if value > 0}
    rate, prefix = options.rate, options.prefix
    if stated and rate is not None:
        nearest = min(stated, key=lambda name: abs(stated[name] - rate))
        check_rate(source, repr(nearest), stated[nearest], options)
    elif stated and n_samples:
        name, value = next(iter(stated.items()))
        raise InputError(
            f"{source} has {name}={value:.10g} beside it, and no {prefix}rate is set. If the "
            f"window is in seconds, set {prefix}rate={value:.10g}. If it counts frames, set "
            f"{prefix}rate=1 and {prefix}keep=rate."
        )


def in_time_order(table: Table, columns: list[int]) -> list[int]:
    """Columns of samples, sorted by the numbers in their headings, as in 0.5 or t10."""
    if not table.has_header:
        return columns
    headings = [table.header[i] for i in columns]
    numbers = table.grid.numbers(np.array(headings, dtype=object))
    if numbers is None:
        counters = [re.fullmatch(r"[^\d-]*(\d+)\D*", heading) for heading in headings]
        numbers = np.array([int(match[1]) if match else np.nan for match in counters])
    if np.isnan(numbers).any():
        return columns
    return [columns[i] for i in np.argsort(numbers, kind="stable")]


def heading_times(table: Table, columns: list[int]) -> Array | None:
    """The times in seconds that head the samples of a table with a trace in each row.

    None means that the headings only count the samples, and that the options must time them.
    """
    if not table.has_header:
        return None
    source, options, prefix = table.source, table.options, table.options.prefix
    headings = [table.header[i] for i in columns]
    times = table.grid.numbers(np.array(headings, dtype=object))
    if times is None or np.isnan(times).any():
        _check_one_form(table, headings, columns)
        return None
    steps = np.diff(times)
    if not (np.isfinite(times).all() and steps.all()):
        raise InputError(f"The header of {source} must give each sample a finite time of its own.")
    if (times % 1 == 0).all():
        if (steps == 1).all() and (times[0] in (0, 1) or options.start is not None):
            return None
        raise InputError(
            f"The samples of {source} are headed {listed(headings, 3)}. If those are times, set "
            f"{prefix}time=header1, leave out {prefix}start, and set {prefix}rate to how many of "
            "their units make a second, such as 1000 for milliseconds."
        )
    if "rate" in options.keep:
        return None
    check_rate_against_times(source, "its header", times, options)
    if options.start is not None and abs(options.start - times[0]) > steps.min() / 2:
        raise InputError(
            f"{prefix}start is {options.start:g}, but the header of {source} begins at "
            f"{times[0]:g} s. Leave {prefix}start out or, if the header is wrong, set "
            f"{prefix}rate and {prefix}keep=rate."
        )
    return times


def heading_form(heading: str) -> str:
    """A heading without its number: t1 and t20 have one form, and depth has another."""
    return NUMBER.sub("0", heading.replace(",", "."))


def _check_one_form(table: Table, headings: list[str], columns: list[int]) -> None:
    """Headings such as t0, t1, t2 must all have one form."""
    source, options = table.source, table.options
    forms = [heading_form(heading) for heading in headings]
    usual = Counter(forms).most_common(1)[0][0]
    odd = [table.name(i) for i, form in zip(columns, forms, strict=True) if form != usual]
    if odd and not options.columns and not all(map(options.keeps, odd)):
        raise InputError(
            f"In {source}, {listed(odd)} is headed unlike the samples. If it is no sample, set "
            f"{options.prefix}ignore={odd[0]}; if it is one, {options.prefix}keep={odd[0]}."
        )
