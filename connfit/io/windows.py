"""The windows of time around each onset, and the response of a sampled trace in them.

A window includes its start and not its end, so that adjoining windows share nothing. A response
exists only if its window and its baseline lie wholly in time that was recorded.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from connfit._arrays import Array, Mask
from connfit.errors import InputError
from connfit.io.options import Options, check_size

VALUES_PER_READ = 2_000_000
TINY = 1e-9  # seconds; times that are closer than this are the same
UNIT_ADVICE = "One of them may count samples or milliseconds, where seconds are meant."
_FEW_FRAMES = 5
_ROUNDING = 1e-3  # the part of a sample by which a stored time may have been rounded

# Reads a run of samples. Time is the first axis of what it returns, and channels are the last.
SampleReader = Callable[[slice], Any]


def no_intervals() -> Array:
    return np.empty((0, 2))


def require_window(source: str, options: Options) -> None:
    """Refuse to read a recording over time without a window."""
    if options.window is None:
        raise InputError(
            f"{source} is a recording over time. Set {options.prefix}window to the time of the "
            "response after each onset, as in [0,2]."
        )


@dataclass
class Windows:
    """The window of each trial and, if the options give one, its baseline.

    Attributes:
        onsets: a time for each trial; NaN where a trial has none.
        unit: of all these times: ``s``, or ``frames`` if the rate of sampling is unknown.
        invalid: intervals × (start, end), in which nothing counts.
        offsets: (window, baseline) × (start, end), counted from the onset.
        edges: trials × (window, baseline) × (start, end), on the recording's clock.
    """

    source: str
    onsets: Array
    options: Options
    unit: str = "s"
    invalid: Array = field(default_factory=no_intervals)

    def __post_init__(self) -> None:
        require_window(self.source, self.options)
        offsets = [self.options.window]
        if self.options.baseline:
            offsets.append(self.options.baseline)
        self.offsets = np.array(offsets)
        self.edges = self.onsets[:, None, None] + self.offsets

    def as_typed(self) -> list[str]:
        """The options that set the window and the baseline, for messages."""
        return [
            f"{self.options.prefix}{name}=[{start:g},{end:g}]"
            for name, (start, end) in zip(("window", "baseline"), self.offsets, strict=False)
        ]

    def within(self, recorded: Array) -> Mask:
        """For each trial, whether its windows lie wholly in time that was recorded and is valid.

        Args:
            recorded: intervals × (start, end). They may touch or overlap.
        """
        # With starts and ends sorted apart, nothing was recorded from each end to the next start.
        starts, ends = np.sort(np.reshape(recorded, (-1, 2)), axis=0).T
        unrecorded = np.column_stack([[-np.inf, *ends], [*starts, np.inf]])
        return np.isfinite(self.onsets) & ~self.touch(np.vstack([unrecorded, self.invalid]))

    def touch(self, intervals: Array) -> Mask:
        """For each trial, whether a window overlaps any of these intervals × (start, end)."""
        lasting = intervals[intervals[:, 1] > intervals[:, 0] + TINY]
        starts, ends = np.sort(lasting, axis=0).T
        begun_by_its_end = np.searchsorted(starts, self.edges[..., 1] - TINY)
        over_by_its_start = np.searchsorted(ends, self.edges[..., 0] + TINY, side="right")
        return np.asarray((begun_by_its_end != over_by_its_start).any(axis=1))

    def usable(self, recorded: Array) -> Mask:
        """As ``within``, but an eighth of the trials or fewer mean that the times are wrong."""
        usable, prefix = self.within(recorded), self.options.prefix
        if usable.sum() > np.isfinite(self.onsets).sum() / 8:
            return usable
        raise InputError(
            f"{' or '.join(self.as_typed())} lies outside the recording, or in a gap of it, in "
            f"{(~usable).sum()} of {len(usable)} trials. They span {np.nanmin(self.edges):g} to "
            f"{np.nanmax(self.edges):g} {self.unit}, and {self.source} runs from "
            f"{recorded.min():g} to {recorded.max():g}. {UNIT_ADVICE} Check the onsets, "
            f"{prefix}rate and {prefix}start, or shorten the window."
        )

    def notes(self, responses: Array, usable: Mask, measure: str) -> list[str]:
        """What a response is, and which trials and windows are missing."""
        spans = [f"from {start:g} to {end:g} {self.unit}" for start, end in self.offsets]
        notes = [f"each response is the {measure} {', against a baseline '.join(spans)}"]
        n_untimed = np.isnan(self.onsets).sum()
        if n_untimed:
            notes.append(f"{n_untimed} of {len(usable)} trials have no onset, and are missing")
        n_lost = (~usable).sum() - n_untimed
        if n_lost:
            notes.append(
                f"{n_lost} of {len(usable)} trials are missing, since their window or baseline "
                "reaches outside the recording, into a gap, or into time marked as invalid"
            )
        n_unseen = np.isnan(responses[usable]).sum()
        if n_unseen:
            notes.append(
                f"{n_unseen} windows in which a channel was not wholly observed are missing"
            )
        reach = np.ptp([*self.offsets.flat, 0])
        n_crowded = (np.diff(np.sort(self.onsets)) < reach - TINY).sum()
        if n_crowded:
            notes.append(f"the windows of {n_crowded} trials reach into a neighbouring trial")
        return [f"{self.source}: {note}." for note in notes]


@dataclass
class Clock:
    """When each of ``count`` samples was taken: at ``times``, or else evenly from ``start``."""

    source: str
    count: int
    rate: float
    start: float
    times: Array | None = None
    unit: str = "s"

    @classmethod
    def of(cls, source: str, count: int, options: Options, times: Array | None = None) -> Self:
        """The clock that the samples' times give, or else the options ``rate`` and ``start``."""
        if times is not None:
            return cls._from_times(source, count, options, times)
        start = options.start or 0.0
        if options.rate is not None:
            return cls(source, count, options.rate, start)
        given_times = (*(options.window or ()), *(options.baseline or ()), start)
        if options.reduction == "rate" or any(time != round(time) for time in given_times):
            raise _question_of_rate(f"{source} does not say how fast it was sampled", options)
        return cls(source, count, 1.0, start, unit="frames")

    @classmethod
    def _from_times(cls, source: str, count: int, options: Options, times: Array) -> Self:
        options.refuse(("start",), "a recording that gives the time of each sample")
        times = in_seconds(source, times, options)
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
        """The intervals × (start, end) in which a window lacks no sample.

        Each reaches almost to the samples that would have come before and after it. The tenth of
        a step allows for stored times that were rounded.
        """
        step = 1 / self.rate
        if self.times is None:
            return self.start + step * np.array([[-0.9, self.count + 0.1]])
        times = np.unique(self.times)
        steps = np.diff(times)
        # A stretch that was sampled more slowly is no gap: a step is held against its neighbours.
        neighbours = np.minimum(np.r_[steps[1:], step], np.r_[step, steps[:-1]])
        is_gap = steps > 1.5 * np.maximum(neighbours, step)
        firsts, lasts = times[np.r_[True, is_gap]], times[np.r_[is_gap, True]]
        return np.column_stack([firsts - 0.9 * step, lasts + 1.1 * step])

    def time(self, frames: Array) -> Array:
        """The time of each frame, counted from 0. Beyond its ends the clock runs on evenly."""
        if self.times is None:
            return self.start + frames / self.rate
        beyond = frames - np.clip(frames, 0, len(self.times) - 1)
        return np.interp(frames, np.arange(len(self.times)), self.times) + beyond / self.rate

    def samples(self, edges: Array) -> range:
        """The samples from one time up to another."""
        if self.times is None:
            places = np.ceil((edges - self.start) * self.rate - _ROUNDING)
            first, stop = np.clip(places, 0, self.count).astype(int)
        else:
            first, stop = np.searchsorted(self.times, edges - _ROUNDING / self.rate)
        return range(first, stop)


def _question_of_rate(finding: str, options: Options) -> InputError:
    return InputError(
        f"{finding}, so times count frames. To work in seconds, set {options.prefix}rate to the "
        f"samples per second. If frames are meant, set {options.prefix}rate=1."
    )


def _check_frames_are_meant(clock: Clock, windows: Windows) -> None:
    """A window of a few frames in a far longer trial is likelier to be meant in seconds."""
    n_frames = np.ptp(windows.offsets[0])
    frames_per_trial = clock.count / len(windows.onsets)
    if clock.unit == "frames" and n_frames <= min(_FEW_FRAMES, frames_per_trial / 10):
        raise _question_of_rate(
            f"{windows.as_typed()[0]} would hold only {n_frames:g} of a trial's "
            f"{frames_per_trial:.0f} frames. No rate is given for {clock.source}",
            windows.options,
        )


def in_seconds(source: str, times: Array, options: Options) -> Array:
    """Stored times are seconds or, if there is a ``rate`` too, whole numbers of samples."""
    if options.rate is None:
        return times
    if (times % 1 > 0).any():
        raise InputError(
            f"The times of {source} are not whole numbers of samples, so they need no "
            f"{options.prefix}rate. Give them in seconds, and leave it out."
        )
    return times / options.rate


def trial_responses(read: SampleReader, clock: Clock, options: Options, notes: list[str]) -> Array:
    """The responses in traces that are already cut into trials, with the onset at time 0.

    The result has the shape of one sample, such as trials × stimuli × channels.
    """
    windows = Windows(clock.source, np.zeros(1), options, clock.unit)
    start, end = clock.time(np.array([0, clock.count]))
    notes.append(f"{clock.source}: each trial runs from {start:g} to {end:g} {clock.unit}.")
    return trace_responses(read, clock, windows, notes)[0]


def trace_responses(
    read: SampleReader,
    clock: Clock,
    windows: Windows,
    notes: list[str],
    channel_names: Sequence[str] | None = None,
) -> Array:
    """The response to each onset, as onsets × the shape of one sample; NaN where it is missing.

    A response is the mean or the peak in the window, less the mean in the baseline, and scaled as
    ``reduction`` says. Only the samples in the windows are read.

    Args:
        channel_names: what ``ignore`` calls each channel, for messages.
    """
    options = windows.options
    reduction = options.reduction or "mean"
    _check_frames_are_meant(clock, windows)
    usable = windows.usable(clock.recorded())
    spans = _sample_spans(clock, windows, usable)
    shape = read(slice(0, 1)).shape[1:]
    check_size(f"{clock.source}, as trials × channels,", len(usable) * math.prod(shape))
    if reduction == "dff" and not options.baseline:
        raise InputError(
            f"{options.prefix}reduction=dff needs a resting level. Set {options.prefix}baseline, "
            "as in [-1,0]."
        )

    change = _levels(read, spans[0], shape, peak=reduction == "peak")
    if options.baseline:
        rest = _levels(read, spans[1], shape, peak=False)
        change -= rest
    counts = _sample_counts(spans[0], shape)
    if reduction == "dff":
        _check_positive_rest(clock.source, rest, channel_names, options.prefix)
        change /= rest
    elif reduction == "rate":
        change /= 1 / clock.rate
    elif reduction == "sum":
        change /= 1 / counts

    responses = np.full((len(usable), *shape), np.nan)
    responses[usable] = change
    how_many = " to ".join(map(str, np.unique([counts.min(), counts.max()])))
    measure = "ΔF/F" if reduction == "dff" else reduction
    notes += windows.notes(responses, usable, f"{measure} of {how_many} samples")
    return responses


def _sample_spans(clock: Clock, windows: Windows, usable: Mask) -> list[list[range]]:
    """The samples in the window of each usable trial and then, if there is one, in its baseline."""
    all_spans = []
    for i, option in enumerate(windows.as_typed()):
        spans = [clock.samples(edges) for edges in windows.edges[usable, i]]
        if not all(spans):
            raise InputError(
                f"{option} is empty: the samples of {clock.source} come every "
                f"{1 / clock.rate:g} {clock.unit}. Widen it, or check the unit of the times."
            )
        all_spans.append(spans)
    return all_spans


def _sample_counts(spans: list[range], shape: tuple[int, ...]) -> Array:
    """The length of each span, with axes added so that it broadcasts against spans × shape."""
    return np.reshape([len(span) for span in spans], (-1,) + (1,) * len(shape))


def _levels(read: SampleReader, spans: list[range], shape: tuple[int, ...], peak: bool) -> Array:
    """The mean or the peak in each span, spans × shape; NaN where a channel lacks samples."""
    totals = np.zeros((len(spans), *shape))
    peaks = np.full(totals.shape, np.nan)
    n_absent = np.zeros(totals.shape)
    samples_per_read = max(VALUES_PER_READ // math.prod(shape), 1)
    for i, span in enumerate(spans):
        for first in span[::samples_per_read]:
            stop = min(first + samples_per_read, span.stop)
            block = np.asarray(read(slice(first, stop)), dtype=float)
            totals[i] += np.nansum(block, axis=0)
            peaks[i] = np.fmax(peaks[i], np.fmax.reduce(block, axis=0))
            n_absent[i] += np.isnan(block).sum(axis=0)
    n_present = _sample_counts(spans, shape) - n_absent
    # A channel that lacks samples in every window, as in one of several planes, is merely slower.
    always_absent = n_absent.reshape(-1, shape[-1]).min(axis=0)
    allowed = np.where(always_absent > 0, always_absent + 2, 0)
    complete = (n_absent <= allowed) & (n_present > 0)
    levels = peaks if peak else totals / np.maximum(n_present, 1)
    return np.where(complete, levels, np.nan)


def _check_positive_rest(
    source: str, rest: Array, channel_names: Sequence[str] | None, prefix: str
) -> None:
    faulty = np.flatnonzero((rest <= 0).reshape(-1, rest.shape[-1]).any(axis=0))
    if not len(faulty):
        return
    names = ",".join(str(i + 1) if channel_names is None else channel_names[i] for i in faulty[:20])
    raise InputError(
        f"{source} has a baseline of {np.nanmin(rest):g} in channel {names}, and ΔF/F needs a "
        f"positive one. If it is empty, leave it out with {prefix}ignore=[{names}]. If the values "
        f"are ΔF/F already, set {prefix}reduction=mean."
    )
