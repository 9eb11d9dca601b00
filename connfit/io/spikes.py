"""Responses from spike times: the rate or the count of each unit in each window."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connfit._arrays import Array, Index, Mask
from connfit.errors import InputError
from connfit.io.options import Options
from connfit.io.pauses import pause_note, spike_gaps
from connfit.io.windows import TINY, UNIT_ADVICE, Windows, in_seconds

_MANY_SPIKES = 10  # a trial that usually has this many does not have none by chance


class Unit(NamedTuple):
    """One unit's spike times and, if the file states them, the intervals × 2 it was observed."""

    times: Array
    observed: Array | None = None


class _Activity:
    """The milliseconds in which any unit of a population fired, gathered in bounded memory."""

    def __init__(self) -> None:
        self._moments = np.empty(0)
        self._pending: list[Array] = []
        self._n_pending = 0

    def add(self, times: Array) -> None:
        self._pending.append(times.round(3))
        self._n_pending += len(times)
        if self._n_pending > max(len(self._moments), 1_000_000):
            self.moments()

    def moments(self) -> Array:
        if self._pending:
            merged = np.sort(np.concatenate([self._moments, *self._pending]))
            self._moments = merged[np.diff(merged, prepend=-np.inf) > 0]
            self._pending, self._n_pending = [], 0
        return self._moments


def spike_responses(
    units: Iterable[Unit], groups: Sequence[str], windows: Windows, notes: list[str]
) -> Array:
    """The response of each unit to each onset, as onsets × units; NaN where it is missing.

    A response is the rate in the window less the rate in the baseline. With ``reduction=sum`` it
    is multiplied by the window's length, which makes it a count.

    Args:
        groups: the animal of each unit. Each animal's recording has its own end and pauses.
    """
    source, options = windows.source, windows.options
    _check_options(options)
    columns, observed, most_spikes = [], [], 0
    activity: dict[str, _Activity] = defaultdict(_Activity)
    for unit, group in zip(units, groups, strict=True):
        times = in_seconds(source, unit.times[~np.isnan(unit.times)], options)
        times = _ascending(source, times)
        counts = np.diff(np.searchsorted(times, windows.edges - TINY))[..., 0]
        responses = _from_counts(counts, windows)
        if unit.observed is not None:
            observed.append(np.reshape(unit.observed, (-1, 2)))
            responses[~windows.within(unit.observed)] = np.nan
        columns.append(responses)
        if len(times):
            activity[group].add(times)
            most_spikes = max(most_spikes, len(times))
    if not activity:
        raise InputError(f"{source} holds no spikes. Check the file and {options.prefix}where.")
    if observed and not sum(map(len, observed)):
        raise InputError(f"The obs_intervals of {source} are all empty. Fill or remove them.")
    if not observed:
        _check_unit_of_time(max(x.moments()[-1] for x in activity.values()), most_spikes, windows)

    responses = np.column_stack(columns)
    extents = []
    for group, population in activity.items():
        members = np.asarray(groups) == group
        extent, pauses = spike_gaps(population.moments(), members.sum(), windows)
        extents.append(extent)
        if "silence" in options.keep:
            continue
        missing = windows.touch(pauses)
        if missing.any():
            silent = f"no unit of {group!r} fired" if group else "no unit fired"
            notes.append(pause_note(pauses, windows, silent))
        if not observed:
            missing |= ~windows.within(extent)
        responses[np.ix_(missing, members)] = np.nan
    if observed:
        usable = windows.usable(np.concatenate(observed))
    elif "silence" in options.keep:
        usable = windows.usable(np.array([[-np.inf, np.inf]]))
    else:
        usable = windows.usable(np.array(extents))
    usable &= ~np.isnan(responses).all(axis=1)
    responses[~usable] = np.nan
    notes += windows.notes(responses, usable, _measure(options))
    return responses


def trial_spike_responses(
    source: str, times: Array, owners: Index, n_owners: int, options: Options, notes: list[str]
) -> Array:
    """The responses in spike times that are already cut into trials, with the onset at time 0.

    Args:
        times: of every spike.
        owners: for every spike, which pair of a trial and a unit it belongs to.

    Returns:
        A response for each of the ``n_owners`` pairs. One that has no spike was silent.
    """
    _check_options(options)
    windows = Windows(source, np.zeros(1), options)
    if not len(times):
        raise InputError(f"{source} holds no spikes. Check the file and {options.prefix}where.")
    times = in_seconds(source, times, options)
    _check_unit_of_time(times.max(), 0, windows)
    if "silence" not in options.keep:
        _check_windows_were_cut(times, windows)
    counts = np.zeros((n_owners, len(windows.offsets)))
    for i, (start, end) in enumerate(windows.offsets - TINY):
        counts[:, i] = np.bincount(owners[(start <= times) & (times < end)], minlength=n_owners)
    responses = _from_counts(counts, windows)
    notes.append(f"{source}: the trials' spikes run from {times.min():g} to {times.max():g} s.")
    notes += windows.notes(responses[None], np.ones(1, dtype=bool), _measure(options))
    return responses


def cut_spike_responses(padded: Array, source: str, options: Options, notes: list[str]) -> Array:
    """Trials × stimuli × units, from trials × stimuli × units × spike times, padded with NaN."""
    if ((padded == 0).sum(axis=-1) > 1).any():
        raise InputError(
            f"A unit of {source} has several spikes at time 0 of one trial. If the array is padded "
            "with zeros, pad it with NaN instead."
        )
    shape, is_spike = padded.shape[:-1], ~np.isnan(padded)
    owners = np.flatnonzero(is_spike) // padded.shape[-1]
    n_owners = int(np.prod(shape))
    responses = trial_spike_responses(source, padded[is_spike], owners, n_owners, options, notes)
    responses = responses.reshape(shape)
    totals = is_spike.sum(axis=(2, 3))
    stimuli = np.indices(totals.shape)[1]
    absent = unrecorded_trials(source, totals.ravel(), stimuli.ravel(), options, notes)
    responses[absent.reshape(totals.shape)] = np.nan
    return responses


def unrecorded_trials(
    source: str, n_spikes: Index, conditions: Any, options: Options, notes: list[str]
) -> Mask:
    """The trials with no spike of any unit, though every other of their condition has many.

    Args:
        n_spikes, conditions: for each trial, the spikes of all units, and its stimulus and animal.
    """
    fewest = pd.Series(n_spikes).where(n_spikes > 0).groupby(conditions).transform("min")
    absent = (n_spikes == 0) & (fewest.to_numpy() >= _MANY_SPIKES) & ("silence" not in options.keep)
    if absent.any():
        notes.append(
            f"{source}: {absent.sum()} trials have no spike of any unit, unlike the other trials "
            "of their stimuli, and are missing. If the silence is real, set "
            f"{options.prefix}keep=silence."
        )
    return absent


def _check_options(options: Options) -> None:
    options.refuse(("start",), "spike times")
    if options.reduction in ("peak", "dff"):
        raise InputError(f"For spike times, {options.prefix}reduction is rate or sum.")


def _measure(options: Options) -> str:
    return "count of spikes" if options.reduction == "sum" else "rate of spikes"


def _from_counts(counts: Array, windows: Windows) -> Array:
    """A response for each row of counts, whose columns are the window and any baseline."""
    widths = np.ptp(windows.offsets, axis=1)
    rates = counts / widths
    change = rates[:, 0] - rates[:, 1] if windows.options.baseline else rates[:, 0]
    return change * widths[0] if windows.options.reduction == "sum" else change


def _ascending(source: str, times: Array) -> Array:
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
    return np.sort(times)


def _check_unit_of_time(last_spike: float, most_spikes: int, windows: Windows) -> None:
    """Refuse spikes that run far past the trials, unless a unit then still fires once a second."""
    trials_end = np.nanmax(windows.edges)
    if last_spike > max(200 * trials_end, most_spikes) and np.nanmin(windows.onsets) >= 0:
        raise InputError(
            f"The trials end at {trials_end:g} s, and the spikes of {windows.source} run to "
            f"{last_spike:g}. {UNIT_ADVICE} Set {windows.options.prefix}rate to how many of the "
            "spikes' units make one."
        )


def _check_windows_were_cut(times: Array, windows: Windows) -> None:
    """Refuse a window of which more than a third lies beyond the time that was saved.

    Spikes that stop abruptly were cut off there. Spikes that thin out are a response that ends.
    """
    per_tenth = np.histogram(times, 10)[0]
    is_abrupt = per_tenth >= max(np.median(per_tenth) / 2, 5)
    saved_from = times.min() if is_abrupt[0] else -np.inf
    saved_to = times.max() if is_abrupt[-1] else np.inf
    for option, (start, end) in zip(windows.as_typed(), windows.offsets, strict=True):
        covered = min(end, saved_to) - max(start, saved_from)
        if covered < 2 / 3 * (end - start):
            raise InputError(
                f"{option} reaches outside the trials of {windows.source}, whose spikes run from "
                f"{times.min():g} to {times.max():g} s. If no more was saved, shorten it. If the "
                f"units were recorded and silent, set {windows.options.prefix}keep=silence."
            )
