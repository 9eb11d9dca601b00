"""Responses from spike times: the rate or the count of each unit in each window."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from connfit._arrays import Array
from connfit.errors import InputError
from connfit.io.windows import TINY, UNIT_ADVICE, Windows, in_seconds


class Unit(NamedTuple):
    """One unit's spike times and, if the file states them, the intervals × 2 it was observed."""

    times: Array
    observed: Array | None = None


def spike_responses(units: Iterable[Unit], windows: Windows, notes: list[str]) -> Array:
    """The response of each unit to each onset, as onsets × units; NaN where it is missing.

    A response is the rate in the window less the rate in the baseline. With ``reduction=sum`` it
    is multiplied by the window's length, which makes it a count.
    """
    source, options = windows.source, windows.options
    options.refuse(("start",), "spike times")
    if options.reduction in ("peak", "dff"):
        raise InputError(f"For spike times, {options.prefix}reduction is rate or sum.")
    widths = np.ptp(windows.offsets, axis=1)
    columns, trains, observed = [], [], []
    for unit in units:
        times = in_seconds(source, unit.times[~np.isnan(unit.times)], options)
        times = _ascending(source, times, notes)
        rates = np.diff(np.searchsorted(times, windows.edges - TINY))[..., 0] / widths
        change = rates[:, 0] - rates[:, 1] if options.baseline else rates[:, 0]
        if unit.observed is not None:
            observed.append(np.reshape(unit.observed, (-1, 2)))
            change[~windows.within(unit.observed)] = np.nan
        columns.append(change)
        if len(times):
            trains.append(times)
    if not trains:
        raise InputError(f"{source} holds no spikes. Check the file and {options.prefix}where.")
    recorded = np.concatenate(observed) if observed else _extent(trains, windows)
    if not len(recorded):
        raise InputError(f"The obs_intervals of {source} are all empty. Fill or remove them.")
    usable = windows.usable(recorded)
    responses = np.where(usable[:, None], np.column_stack(columns), np.nan)
    if options.reduction == "sum":
        notes += windows.notes(responses, usable, "count of spikes")
        return responses * widths[0]
    notes += windows.notes(responses, usable, "rate of spikes")
    return responses


def _ascending(source: str, times: Array, notes: list[str]) -> Array:
    """Sorted times. Times that mostly ascend, but leap far back, are blocks with a clock each."""
    steps = np.diff(times)
    if not (steps < 0).any():
        return times
    leap = steps.argmin()
    if (steps < 0).mean() < 0.1 and -steps[leap] > 0.1 * np.ptp(times):
        raise InputError(
            f"The spike times of a unit in {source} are not ascending: they go back from "
            f"{times[leap]:g} to {times[leap + 1]:g} s. If a clock restarted, put all blocks and "
            "their onsets on one clock. If not, sort the times."
        )
    notes.append(f"{source}: spike times were not ascending, and were taken to share one clock.")
    return np.sort(times)


def _extent(trains: list[Array], windows: Windows) -> Array:
    """When a recording ran, as one interval.

    It may run on past the last spike, but hardly for twice the longest silence of its busiest unit.
    """
    first = min(times[0] for times in trains)
    last = max(times[-1] for times in trains)
    trials_end = np.nanmax(windows.edges)
    most_spikes = max(map(len, trains))
    if last > max(200 * trials_end, most_spikes) and np.nanmin(windows.onsets) >= 0:
        raise InputError(
            f"The trials end at {trials_end:g} s, and the spikes of {windows.source} run to "
            f"{last:g}. {UNIT_ADVICE} Set {windows.options.prefix}rate to how many of the spikes' "
            "units make one."
        )
    margin = 2 * min(np.diff(np.r_[first, times, last]).max() for times in trains)
    start = first - margin if first < 0 else max(first - margin, 0.0)
    return np.array([[start, last + margin]])
