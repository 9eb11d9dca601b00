"""One number for each trial and channel, from the samples or spikes in a window of time.

A window includes its start and not its end, so that adjoining windows share nothing.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from connfit._arrays import Array
from connfit.data.files.options import Options, check_size
from connfit.errors import InputError

_BLOCK = 2_000_000  # values read at once
_SLACK = 1e-3  # of a sample, by which a stored time may have been rounded
_WORDS = {"mean": "mean", "peak": "peak", "dff": "ΔF/F", "rate": "rate", "sum": "sum"}

Reader = Callable[[slice], Any]
"""Reads a run of samples, with time on the first axis."""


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
        prefix = options.prefix
        if times is None and options.rate is not None:
            return cls(source, count, options.rate, options.start or 0.0)
        if times is None:
            given = (*(options.window or ()), *(options.baseline or ()), options.start or 0)
            if options.reduction == "rate" or any(x != round(x) for x in given):
                raise InputError(
                    f"{source} does not say how fast it was sampled, so times count frames. To "
                    f"work in seconds, set {prefix}rate to the samples per second."
                )
            return cls(source, count, 1.0, options.start or 0.0, unit="frames")
        options.refuse(("start",), "a recording that gives the time of each sample")
        times = in_seconds(source, times, options)
        if len(times) != count or count < 2 or not (np.diff(times) > 0).all():
            raise InputError(
                f"{source} has {count:,} samples and {len(times):,} times. It needs a time for "
                f"each sample, each later than the one before. Check {prefix}time."
            )
        return cls(source, count, 1 / float(np.median(np.diff(times))), float(times[0]), times)

    @property
    def end(self) -> float:
        if self.times is None:
            return self.start + self.count / self.rate
        return float(self.times[-1]) + 1 / self.rate

    def index(self, time: float) -> int:
        """The first sample at or after a time."""
        if self.times is None:
            return min(max(math.ceil((time - self.start) * self.rate - _SLACK), 0), self.count)
        return int(np.searchsorted(self.times, time - _SLACK / self.rate))

    def time(self, frames: Array) -> Array:
        """The time of each frame, counted from 0."""
        if self.times is None:
            return self.start + frames / self.rate
        beyond = frames - np.clip(frames, 0, self.count - 1)
        return np.interp(frames, np.arange(self.count), self.times) + beyond / self.rate

    def samples(self, onset: float, option: str, options: Options) -> slice:
        first, last = (onset + x for x in getattr(options, option))
        # Stored times are often rounded, which blurs where the last sample ends.
        slack = (_SLACK if self.times is None else 0.1) / self.rate
        if first < self.start - slack or last > self.end + slack:
            raise _outside(self.source, option, options, onset, self.start, self.end, self.unit)
        found = slice(self.index(first), self.index(last))
        if found.start >= found.stop:
            raise InputError(
                f"{_spelt(option, options)} is empty: {self.source} has no sample from {first:g} "
                f"to {last:g} {self.unit}. Samples come every {1 / self.rate:g} {self.unit}. "
                "Widen it, or check the onsets."
            )
        return found


def in_seconds(source: str, times: Array, options: Options) -> Array:
    """Times are seconds or, if there is a ``rate`` too, whole numbers of samples."""
    if options.rate is None:
        return times
    if (times != np.round(times)).any():
        raise InputError(
            f"The times of {source} are not whole numbers of samples, so they need no "
            f"{options.prefix}rate. Give them in seconds, and leave it out."
        )
    return times / options.rate


def require_window(source: str, options: Options) -> tuple[float, float]:
    if options.window is None:
        raise InputError(
            f"{source} is a recording over time. Set {options.prefix}window to the time of the "
            "response after each onset, as in [0,2]."
        )
    if options.reduction == "dff" and options.baseline is None:
        raise InputError(
            f"{options.prefix}reduction=dff needs a resting level. Set {options.prefix}baseline, "
            "as in [-1,0]."
        )
    return options.window


def trial_responses(read: Reader, clock: Clock, options: Options, notes: list[str]) -> Array:
    """The responses in a recording that is already cut into trials, with the onset at time 0."""
    responses = trace_responses(read, clock, np.zeros(1), options, notes)[0]
    notes.append(
        f"{clock.source}: each trial runs from {clock.start:g} to {clock.end:g} {clock.unit}."
    )
    return responses


def trace_responses(
    read: Reader, clock: Clock, onsets: Array, options: Options, notes: list[str]
) -> Array:
    """The response to each onset. Only the samples in the windows are read."""
    require_window(clock.source, options)
    reduction = options.reduction or "mean"
    spans = {
        option: [clock.samples(onset, option, options) for onset in onsets.tolist()]
        for option in ("window", "baseline")
        if getattr(options, option)
    }
    shape = read(slice(0, 1)).shape[1:]
    check_size(f"{clock.source}, as trials × channels,", len(onsets) * math.prod(shape))
    responses, partial = np.empty((len(onsets), *shape)), 0
    step = max(_BLOCK // math.prod(shape), 1)
    for i, span in enumerate(spans["window"]):
        mean, peak, gaps = _summary(read, span, step)
        rest = _summary(read, spans["baseline"][i], step)[0] if options.baseline else 0.0
        if reduction == "dff" and np.any(rest <= 0):
            raise InputError(
                f"{clock.source} has a baseline of {np.nanmin(rest):g}, and ΔF/F needs a positive "
                f"one. If the values are ΔF/F already, set {options.prefix}reduction=mean; if a "
                "channel is empty, leave it out."
            )
        factors = {"rate": clock.rate, "sum": span.stop - span.start}
        change = (peak if reduction == "peak" else mean) - rest
        responses[i] = change / rest if reduction == "dff" else change * factors.get(reduction, 1)
        partial += gaps
    lengths = [span.stop - span.start for span in spans["window"]]
    held = " to ".join(map(str, sorted({min(lengths), max(lengths)})))
    notes.append(f"{_described(clock.source, reduction, options, clock.unit)} ({held} samples).")
    if partial:
        notes.append(f"{clock.source}: {partial} windows lack some samples; the rest were used.")
    _note_overlap(clock.source, onsets, options, notes)
    return responses


def _summary(read: Reader, span: slice, step: int) -> tuple[Array, Array, int]:
    """The mean and the peak of the samples that are present, and how many lines lack some."""
    total: Any = 0.0
    count: Any = 0
    peak: Any = np.nan
    for first in range(span.start, span.stop, step):
        block = np.asarray(read(slice(first, min(first + step, span.stop))), dtype=float)
        present = ~np.isnan(block)
        total, count = total + block.sum(axis=0, where=present), count + present.sum(axis=0)
        peak = np.fmax(peak, np.fmax.reduce(block, axis=0))
    with np.errstate(invalid="ignore"):
        return total / count, peak, int(((count > 0) & (count < span.stop - span.start)).sum())


def spike_responses(
    source: str,
    units: Iterable[tuple[Array, Array | None]],
    onsets: Array,
    options: Options,
    notes: list[str],
) -> Array:
    """Onsets × units, from each unit's spike times and, if known, the intervals it was observed."""
    window = require_window(source, options)
    options.refuse(("start",), "spike times")
    if options.reduction in ("peak", "dff"):
        raise InputError(f"For spike times, {options.prefix}reduction is rate or sum.")
    edges = {
        option: onsets[:, None] + np.array(getattr(options, option))
        for option in ("window", "baseline")
        if getattr(options, option)
    }
    columns, extents, observed = [], [], []
    for spikes, intervals in units:
        times = in_seconds(source, np.sort(spikes[~np.isnan(spikes)]), options)
        rates = {
            option: np.diff(np.searchsorted(times, x - 1e-9))[:, 0]
            / np.ptp(getattr(options, option))
            for option, x in edges.items()
        }
        columns.append(rates["window"] - rates.get("baseline", 0.0))
        if intervals is not None and len(intervals):
            observed.append((intervals.min(), intervals.max()))
            for x in edges.values():
                inside = (intervals[:, 0] <= x[:, :1] + 1e-9) & (x[:, 1:] - 1e-9 <= intervals[:, 1])
                columns[-1][~inside.any(axis=1)] = np.nan
        if len(times):
            extents.append((times[0], times[-1], np.diff(times).max(initial=0)))
    if not extents:
        raise InputError(f"{source} holds no spikes. Check the file and {options.prefix}where.")
    start, end = _extent(np.array(extents))
    if len(observed) == len(columns):
        start, end = np.min(observed), np.max(observed)
    for option, x in edges.items():
        if (beyond := (x[:, 0] < start - 1e-9) | (x[:, 1] > end + 1e-9)).any():
            raise _outside(source, option, options, onsets[beyond][0], start, end, "s")
    responses = np.column_stack(columns)
    reduction = "sum" if options.reduction == "sum" else "rate"
    notes.append(f"{_described(source, reduction, options, 's')}, from spike times.")
    if unseen := np.isnan(responses).sum():
        notes.append(f"{source}: {unseen} windows in which a unit was not observed are missing.")
    _note_overlap(source, onsets, options, notes)
    return responses * (window[1] - window[0]) if reduction == "sum" else responses


def _extent(units: Array) -> tuple[float, float]:
    """When a recording ran, from each unit's first spike, last spike and longest silence.

    It may run on past the last spike, but hardly for twice the longest silence of its busiest unit.
    """
    first, last = units[:, 0].min(), units[:, 1].max()
    margin = 2 * np.max([units[:, 0] - first, last - units[:, 1], units[:, 2]], axis=0).min()
    return (first - margin if first < 0 else max(first - margin, 0.0)), last + margin


def _spelt(option: str, options: Options) -> str:
    return "{}{}=[{:g},{:g}]".format(options.prefix, option, *getattr(options, option))


def _outside(
    source: str, option: str, options: Options, onset: float, start: float, end: float, unit: str
) -> InputError:
    first, last = (onset + x for x in getattr(options, option))
    return InputError(
        f"{_spelt(option, options)} lies outside the recording: it needs {first:g} to {last:g} "
        f"{unit}, and {source} runs from {start:g} to {end:g} {unit}. Shorten it, or check the "
        f"onsets, {options.prefix}rate and {options.prefix}start."
    )


def _described(source: str, reduction: str, options: Options, unit: str) -> str:
    first, last = require_window(source, options)
    text = f"{source}: each response is the {_WORDS[reduction]} from {first:g} to {last:g} {unit}"
    if options.baseline:
        text += ", against a baseline from {:g} to {:g}".format(*options.baseline)
    return text


def _note_overlap(source: str, onsets: Array, options: Options, notes: list[str]) -> None:
    reach = np.ptp([*(options.window or ()), *(options.baseline or ()), 0.0])
    if count := (np.diff(np.sort(onsets)) < reach - 1e-9).sum():
        notes.append(f"{source}: the windows of {count} trials reach into a neighbouring trial.")
