"""One number for each trial and channel, from the samples or spikes in a window of time.

A window includes its start and not its end, so that adjoining windows share nothing.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from connfit._arrays import Array, Mask
from connfit.errors import InputError
from connfit.io.options import Options, check_size

_BLOCK = 2_000_000  # values read at once
_SLACK = 1e-3  # of a sample, by which a stored time may have been rounded
_TINY = 1e-9  # seconds
_UNITS = "One of them may count samples or milliseconds, where seconds are meant."

Reader = Callable[[slice], Any]  # reads a run of samples, with time on the first axis


@dataclass
class Trials:
    """The onsets, NaN where a trial has none, and the intervals that are marked as invalid."""

    source: str
    onsets: Array
    options: Options
    unit: str = "s"
    invalid: Any = ()

    def __post_init__(self) -> None:
        options = self.options
        if options.window is None:
            raise InputError(
                f"{self.source} is a recording over time. Set {options.prefix}window to the time "
                "of the response after each onset, as in [0,2]."
            )
        self.windows = np.array([x for x in (options.window, options.baseline) if x])
        named = zip(("window", "baseline"), self.windows, strict=False)
        self.spelt = [f"{options.prefix}{name}=[{a:g},{b:g}]" for name, (a, b) in named]
        self.edges = self.onsets[:, None, None] + self.windows

    def within(self, recorded: Any) -> Mask:
        """The trials whose window and baseline lie wholly in time that was recorded and valid."""
        starts, ends = np.sort(np.reshape(recorded, (-1, 2)), axis=0).T
        # With starts and ends sorted apart, nothing was recorded from each end to the next start.
        gaps = np.r_[np.c_[[-np.inf, *ends], [*starts, np.inf]], np.reshape(self.invalid, (-1, 2))]
        opens, closes = np.sort(gaps[gaps[:, 1] > gaps[:, 0] + _TINY], axis=0).T
        opened = np.searchsorted(opens, self.edges[..., 1] - _TINY)
        closed = np.searchsorted(closes, self.edges[..., 0] + _TINY, side="right")
        return np.isfinite(self.onsets) & (opened == closed).all(axis=1)

    def usable(self, recorded: Array) -> Mask:
        """As ``within``, but so few trials that the times must be wrong are an error."""
        whole, prefix = self.within(recorded), self.options.prefix
        if 8 * whole.sum() > np.isfinite(self.onsets).sum():
            return whole
        raise InputError(
            f"{' or '.join(self.spelt)} lies outside the recording, or in a gap of it, in "
            f"{(~whole).sum()} of {len(whole)} trials. They span {np.nanmin(self.edges):g} to "
            f"{np.nanmax(self.edges):g} {self.unit}, and {self.source} runs from "
            f"{recorded.min():g} to {recorded.max():g}. {_UNITS} Check the onsets, {prefix}rate "
            f"and {prefix}start, or shorten the window."
        )

    def notes(self, responses: Array, whole: Mask, what: str) -> list[str]:
        spans = [f"from {first:g} to {last:g} {self.unit}" for first, last in self.windows]
        notes = [f"each response is the {what} {', against a baseline '.join(spans)}"]
        if untimed := np.isnan(self.onsets).sum():
            notes.append(f"{untimed} of {len(whole)} trials have no onset, and are missing")
        if lost := (~whole).sum() - untimed:
            notes.append(
                f"{lost} of {len(whole)} trials are missing, since their window or baseline "
                "reaches outside the recording, into a gap, or into time marked as invalid"
            )
        if unseen := np.isnan(responses[whole]).sum():
            notes.append(f"{unseen} windows in which a channel was not wholly observed are missing")
        reach = np.ptp([*self.windows.flat, 0])
        if close := (np.diff(np.sort(self.onsets)) < reach - _TINY).sum():
            notes.append(f"the windows of {close} trials reach into a neighbouring trial")
        return [f"{self.source}: {note}." for note in notes]


@dataclass
class Clock:
    """When each of ``count`` samples was taken: at ``times``, or evenly from ``start``."""

    source: str
    count: int
    rate: float
    start: float
    times: Array | None = None
    unit: str = "s"

    @classmethod
    def of(cls, source: str, count: int, options: Options, times: Array | None = None) -> Self:
        if times is None and options.rate is not None:
            return cls(source, count, options.rate, options.start or 0.0)
        if times is None:
            given = (*(options.window or ()), *(options.baseline or ()), options.start or 0)
            if options.reduction == "rate" or any(x != round(x) for x in given):
                raise InputError(
                    f"{source} does not say how fast it was sampled, so times count frames. To "
                    f"work in seconds, set {options.prefix}rate to the samples per second."
                )
            return cls(source, count, 1.0, options.start or 0.0, unit="frames")
        options.refuse(("start",), "a recording that gives the time of each sample")
        times = _in_seconds(source, times, options)
        steps = np.diff(times[~np.isnan(times)])
        if len(times) != count or not len(steps) or steps.min() <= 0:
            raise InputError(
                f"{source} has {count:,} samples and {len(times):,} times. It needs a time for "
                f"each sample, in ascending order on one clock. Check {options.prefix}time."
            )
        # A sample with no time takes the next one's, which keeps the times sorted and the gap open.
        times = np.fmin.accumulate(times[::-1])[::-1]
        return cls(source, count, 1 / np.median(steps), times[0], times[~np.isnan(times)])

    def recorded(self) -> Array:
        """The intervals in which a window lacks no sample. Stored times are often rounded."""
        step = 1 / self.rate
        if self.times is None:
            return self.start + step * np.array([[-0.9, self.count + 0.1]])
        steps = np.diff(times := np.unique(self.times))
        # A stretch that was sampled more slowly is no gap.
        beside = np.minimum(np.r_[steps[1:], step], np.r_[step, steps[:-1]])
        gaps = steps > 1.5 * np.maximum(beside, step)
        return np.c_[times[np.r_[True, gaps]] - 0.9 * step, times[np.r_[gaps, True]] + 1.1 * step]

    def time(self, frames: Array) -> Array:
        """The time of each frame, counted from 0."""
        if self.times is None:
            return self.start + frames / self.rate
        beyond = frames - np.clip(frames, 0, len(self.times) - 1)
        return np.interp(frames, np.arange(len(self.times)), self.times) + beyond / self.rate

    def samples(self, edges: Array) -> range:
        """The samples from one time up to another."""
        if self.times is None:
            places = np.clip(np.ceil((edges - self.start) * self.rate - _SLACK), 0, self.count)
            return range(*places.astype(int))
        return range(*np.searchsorted(self.times, edges - _SLACK / self.rate))


def _in_seconds(source: str, times: Array, options: Options) -> Array:
    """Times are seconds or, if there is a ``rate`` too, whole numbers of samples."""
    if options.rate is not None and (times % 1 > 0).any():
        raise InputError(
            f"The times of {source} are not whole numbers of samples, so they need no "
            f"{options.prefix}rate. Give them in seconds, and leave it out."
        )
    return times / (options.rate or 1.0)


def trial_responses(read: Reader, clock: Clock, options: Options, notes: list[str]) -> Array:
    """The responses in a recording that is already cut into trials, with the onset at time 0."""
    trials = Trials(clock.source, np.zeros(1), options, clock.unit)
    first, last = clock.time(np.array([0, clock.count]))
    notes.append(f"{clock.source}: each trial runs from {first:g} to {last:g} {clock.unit}.")
    return trace_responses(read, clock, trials, notes)[0]


def trace_responses(
    read: Reader, clock: Clock, trials: Trials, notes: list[str], channels: Any = None
) -> Array:
    """The response to each onset. Only the samples in the windows are read."""
    options, whole = trials.options, trials.usable(clock.recorded())
    prefix, reduction = options.prefix, options.reduction or "mean"
    spans = [[clock.samples(edges) for edges in trial] for trial in trials.edges[whole]]
    lengths = np.array([list(map(len, trial)) for trial in spans])
    if not lengths.all():
        raise InputError(
            f"{trials.spelt[lengths.min(axis=0).argmin()]} is empty: the samples of {clock.source} "
            f"come every {1 / clock.rate:g} {clock.unit}. Widen it, or check the unit of the times."
        )
    shape = read(slice(0, 1)).shape[1:]
    check_size(f"{clock.source}, as trials × channels,", len(whole) * math.prod(shape))
    change, rest = _levels(read, [x[0] for x in spans], shape, reduction == "peak"), np.zeros(1)
    if options.baseline:
        rest = _levels(read, [x[1] for x in spans], shape, False)
    if reduction == "dff" and (rest <= 0).any():
        faulty = np.flatnonzero((rest <= 0).reshape(-1, rest.shape[-1]).any(axis=0))
        named = ",".join(str(i + 1) if channels is None else channels[i] for i in faulty[:20])
        raise InputError(
            f"{clock.source} has a baseline of {np.nanmin(rest):g} in channel {named}, and ΔF/F "
            f"needs a positive one. If it is empty, leave it out with {prefix}ignore=[{named}]. If "
            f"the values are ΔF/F already, set {prefix}reduction=mean."
            if options.baseline
            else f"{prefix}reduction=dff needs a resting level. Set {prefix}baseline, as in [-1,0]."
        )
    counts = lengths[:, 0].reshape(-1, *np.ones(len(shape), int))
    divisor = {"dff": rest, "rate": 1 / clock.rate, "sum": 1 / counts}.get(reduction, 1)
    responses = np.full((len(whole), *shape), np.nan)
    responses[whole] = (change - rest) / divisor
    held = " to ".join(map(str, np.unique([counts.min(), counts.max()])))
    notes += trials.notes(responses, whole, f"{reduction.replace('dff', 'ΔF/F')} of {held} samples")
    return responses


def _levels(read: Reader, spans: list[range], shape: tuple[int, ...], peak: bool) -> Array:
    """The mean or the peak in each span; NaN where a channel lacks some of its samples."""
    totals, absent = np.zeros((2, len(spans), *shape))
    peaks, step = np.full(totals.shape, np.nan), max(_BLOCK // math.prod(shape), 1)
    for i, span in enumerate(spans):
        for first in span[::step]:
            block = np.asarray(read(slice(first, min(first + step, span.stop))), dtype=float)
            totals[i] += np.nansum(block, axis=0)
            absent[i] += np.isnan(block).sum(axis=0)
            peaks[i] = np.fmax(peaks[i], np.fmax.reduce(block, axis=0))
    # A channel that lacks samples in every window, as in one of several planes, is merely slower.
    usual = absent.reshape(-1, shape[-1]).min(axis=0)
    present = np.reshape(list(map(len, spans)), (-1, *np.ones(len(shape), int))) - absent
    whole = (absent <= np.where(usual > 0, usual + 2, 0)) & (present > 0)
    return np.where(whole, peaks if peak else totals / np.maximum(present, 1), np.nan)


def spike_responses(units: Iterable[tuple[Array, Any]], trials: Trials, notes: list[str]) -> Array:
    """Onsets × units, from each unit's spike times and, if known, the intervals it was observed."""
    source, options = trials.source, trials.options
    options.refuse(("start",), "spike times")
    if options.reduction in ("peak", "dff"):
        raise InputError(f"For spike times, {options.prefix}reduction is rate or sum.")
    widths, columns, extents, observed = np.ptp(trials.windows, axis=1), [], [], []
    for spikes, intervals in units:
        times = _ascending(source, _in_seconds(source, spikes[~np.isnan(spikes)], options), notes)
        rates = np.diff(np.searchsorted(times, trials.edges - _TINY))[..., 0] / widths
        columns.append(rates[:, 0] - rates[:, 1:].sum(axis=1))
        if intervals is not None:
            observed.append(np.reshape(intervals, (-1, 2)))
            columns[-1][~trials.within(intervals)] = np.nan
        if len(times):
            extents.append((times[0], times[-1], np.diff(times).max(initial=0), len(times)))
    if not extents:
        raise InputError(f"{source} holds no spikes. Check the file and {options.prefix}where.")
    recorded = np.concatenate(observed) if observed else _extent(np.array(extents), trials)
    if not len(recorded):
        raise InputError(f"The obs_intervals of {source} are all empty. Fill or remove them.")
    whole = trials.usable(recorded)
    responses = np.where(whole[:, None], np.column_stack(columns), np.nan)
    counted = options.reduction == "sum"
    notes += trials.notes(responses, whole, "count of spikes" if counted else "rate of spikes")
    return responses * widths[0] if counted else responses


def _ascending(source: str, times: Array, notes: list[str]) -> Array:
    """Times that mostly ascend, but leap far back, are blocks with a clock each."""
    steps = np.diff(times)
    if not (steps < 0).any():
        return times
    if (steps < 0).mean() < 0.1 and -steps.min() > 0.1 * np.ptp(times):
        raise InputError(
            f"The spike times of a unit in {source} are not ascending: they go back from "
            f"{times[steps.argmin()]:g} to {times[steps.argmin() + 1]:g} s. If a clock restarted, "
            "put all blocks and their onsets on one clock. If not, sort the times."
        )
    notes.append(f"{source}: spike times were not ascending, and were taken to share one clock.")
    return np.sort(times)


def _extent(units: Array, trials: Trials) -> Array:
    """When a recording ran, from each unit's first spike, last spike, longest silence and count.

    It may run on past the last spike, but hardly for twice the longest silence of its busiest unit.
    """
    first, last, end = units[:, 0].min(), units[:, 1].max(), np.nanmax(trials.edges)
    if last > max(200 * end, units[:, 3].max()) and np.nanmin(trials.onsets) >= 0:
        raise InputError(
            f"The trials end at {end:g} s, and the spikes of {trials.source} run to {last:g}. "
            f"{_UNITS} Set {trials.options.prefix}rate to how many of the spikes' units make one."
        )
    margin = 2 * np.max([units[:, 0] - first, last - units[:, 1], units[:, 2]], axis=0).min()
    return np.array([[first - margin if first < 0 else max(first - margin, 0.0), last + margin]])
