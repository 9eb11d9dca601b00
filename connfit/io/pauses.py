"""Time that was not recorded, in files that do not say so.

A paused spike recording simply has no spikes, and a paused trace may be filled with zeros. Either
way the whole population falls silent. But so do sparse populations, bursting ones, and those that
fire only when they are driven. A silence is therefore a pause only if all of these hold:

1. It stands far apart from the population's other silences, and lasts 2 s or more.
2. The population is otherwise active between its trials, so steadily that the silence cannot be
   chance.
3. It does not begin in a trial's window and end before the next trial, as inhibition would.
"""

from dataclasses import replace

import numpy as np

from connfit._arrays import Array, Mask
from connfit.io.assembly import FileLayer
from connfit.io.options import Options
from connfit.io.windows import VALUES_PER_READ, Clock, SampleReader, Windows, no_intervals

_SHORTEST_PAUSE = 2.0  # seconds
_OVER_LONGEST = 5  # a pause is this many times as long as the longest natural silence
_OVER_ORDINARY = 10  # and this many times as long as an ordinary long one,
_ORDINARY_RANK = 5  # which is the fifth longest, or the first after the pauses if there are more
_PHASES = 20  # the time from one onset to the next is examined in this many steps
_CHANCE = 1e-6
_FEWEST_CHANNELS = 3  # fewer may well all be 0 in one trial
# A recording may run on past its last spike for this many of its longest, or of its mean, silences.
_END_LONGEST, _END_MEAN = 3, 20


def spike_gaps(spikes: Array, n_units: int, windows: Windows) -> tuple[Array, Array]:
    """When a population was being recorded, judged by the sorted spike times of all its units.

    Returns:
        The start and end of the recording, and its pauses as intervals × (start, end).
    """
    silences = _silences_among_trials(spikes, windows)
    # A lone unit may well fall silent by itself, so more is asked of its silences.
    caution = 3 if n_units == 1 else 1
    is_pause, pauses = _pauses(spikes, silences, windows, caution)
    natural = np.diff(silences[~is_pause]) if len(silences) else np.diff(spikes)
    margin = max(_END_LONGEST * natural.max(), _END_MEAN * natural.mean()) if natural.size else 0.0
    start = spikes[0] - margin
    if spikes[0] >= 0:
        start = max(start, 0.0)
    return np.array([start, spikes[-1] + margin]), pauses


def trace_pauses(read: SampleReader, clock: Clock, windows: Windows) -> Array:
    """The pauses in which every channel of a trace is exactly 0, as intervals × (start, end).

    The whole trace is read only if a window begins or ends in a run of such samples.
    """
    edges = windows.edges[np.isfinite(windows.onsets)].reshape(-1, 2)
    spans = [span for span in map(clock.samples, edges) if span]
    ends = [sample for span in spans for sample in (span[0], span[-1])]
    if not any(_in_blank_run(read, sample, clock.count) for sample in ends):
        return no_intervals()
    step = max(VALUES_PER_READ // read(slice(0, 1)).size, 1)
    # Activity is imagined just outside the trace, so that zeros at its ends are silences too.
    active = [np.array([-1])]
    for first in range(0, clock.count, step):
        block = read(slice(first, min(first + step, clock.count)))
        active.append(first + np.flatnonzero(block.any(axis=1)))
    times = clock.time(np.concatenate([*active, [clock.count]]))
    return _pauses(times, _silences_among_trials(times, windows), windows)[1]


def without_blank_trials(layer: FileLayer, options: Options) -> FileLayer:
    """The layer with NaN for the trials that were left at 0 in an array made of zeros.

    In such a trial every channel of an animal is exactly 0. Other trials of its stimulus are not,
    and the animal has no exact 0 but in whole trials, so that the zeros cannot be responses.
    """
    n_trials, _, n_channels = layer.values.shape
    if n_trials == 1 or "silence" in options.keep:
        return layer
    groups = np.array(layer.groups or [""] * n_channels)
    is_zero, is_missing = layer.values == 0, np.isnan(layer.values)
    is_live = ~(is_zero | is_missing).all(axis=(0, 1))
    blank, n_blank = np.zeros_like(is_zero), 0
    for group in np.unique(groups):
        members = (groups == group) & is_live
        # Each of these is trials × stimuli.
        n_zeros = is_zero[..., members].sum(axis=2)
        n_others = (~is_missing[..., members]).sum(axis=2) - n_zeros
        if ((n_zeros > 0) & (n_others > 0)).any():
            continue
        is_blank = (n_zeros >= _FEWEST_CHANNELS) & (n_others > 0).any(axis=0)
        blank[..., groups == group] = is_blank[..., None]
        n_blank += is_blank.sum()
    if not n_blank:
        return layer
    return replace(layer, values=np.where(blank, np.nan, layer.values)).with_note(
        f"{n_blank} trials are exactly 0 in every channel, unlike any other value, and are "
        f"missing. If the zeros are responses, set {options.prefix}keep=silence."
    )


def pause_note(pauses: Array, windows: Windows, silent: str) -> str:
    """Which pauses cost trials, and how to overrule that. ``silent`` says what was seen in them."""
    costly = [pause for pause in pauses if windows.touch(pause[None]).any()]
    spans = " and ".join(f"from {start:.1f} to {end:.1f}" for start, end in costly)
    return (
        f"{windows.source}: {silent} {spans} {windows.unit}, far longer than is usual. That time "
        "counts as not recorded. If the silence is real, set "
        f"{windows.options.prefix}keep=silence."
    )


def _in_blank_run(read: SampleReader, sample: int, count: int) -> bool:
    first = max(sample - 4, 0)
    is_blank = ~read(slice(first, min(sample + 5, count))).any(axis=1)
    return bool(is_blank[sample - first] and is_blank.sum() >= 5)


def _silences_among_trials(activity: Array, windows: Windows) -> Array:
    """The intervals × 2 between moments of activity, from the first window to the last."""
    first = max(int(np.searchsorted(activity, np.nanmin(windows.edges))) - 1, 0)
    last = int(np.searchsorted(activity, np.nanmax(windows.edges)))
    moments = activity[first : last + 1]
    return np.column_stack([moments[:-1], moments[1:]])


def _pauses(
    activity: Array, silences: Array, windows: Windows, caution: float = 1
) -> tuple[Mask, Array]:
    """Which silences are pauses, and the time in them that was surely not recorded."""
    is_pause = np.zeros(len(silences), dtype=bool)
    onsets = np.unique(windows.onsets[np.isfinite(windows.onsets)])
    if len(onsets) < 3 or len(silences) < _ORDINARY_RANK:
        return is_pause, no_intervals()
    lengths = silences[:, 1] - silences[:, 0]
    spacing = float(np.median(np.diff(onsets)))
    shortest_pause, ordinary = _silence_scales(silences, spacing, windows)
    shortest_pause = max(caution * shortest_pause, _SHORTEST_PAUSE)
    candidates = np.flatnonzero(lengths >= shortest_pause)
    # What comes between pauses is a stretch of recording. A mere burst is none.
    time_between = lengths[lengths < shortest_pause].sum()
    if time_between < spacing * max(2, len(candidates) / 2):
        return is_pause, no_intervals()

    # Trials × phases: the steps of time after each onset, and whether each holds any activity.
    edges = onsets[:, None] + np.linspace(0, spacing, _PHASES + 1)
    is_active = np.diff(np.searchsorted(activity, edges)) > 0
    recorded = (edges[:, 1:] > activity[0]) & (edges[:, :-1] < activity[-1])
    # The longest come first, so that a pause does not count as evidence against a shorter one.
    for i in candidates[np.argsort(-lengths[candidates])]:
        start, end = silences[i]
        if _may_be_inhibition(start, end, onsets, spacing, 2 * ordinary, windows):
            continue
        elsewhere = recorded & ((edges[:, :-1] < start) | (edges[:, 1:] > end))
        # The median over the phases passes over the time in which the stimuli drive the cells.
        steadiness = np.median((is_active & elsewhere).sum(axis=0) / (elsewhere.sum(axis=0) + 1))
        chance = edges.size * (1 - steadiness) ** (_PHASES * lengths[i] / spacing)
        if chance < _CHANCE:
            is_pause[i] = True
            recorded = elsewhere
    # The recording ran on a little after the last activity, and resumed a little before the next.
    return is_pause, silences[is_pause] + np.array([0.5, -0.5]) * ordinary


def _silence_scales(silences: Array, spacing: float, windows: Windows) -> tuple[float, float]:
    """The length from which a silence stands apart, and the length of an ordinary long one."""
    lengths = silences[:, 1] - silences[:, 0]
    # A break between blocks of trials holds no window, and says nothing about the population.
    starts, ends = np.sort(windows.edges[np.isfinite(windows.onsets)].reshape(-1, 2), axis=0).T
    holds_window = np.searchsorted(starts, silences[:, 1]) > np.searchsorted(ends, silences[:, 0])
    # What happens in more than a quarter of the trials is the population's habit.
    most_pauses = max(len(windows.onsets) // 4, _ORDINARY_RANK - 1)
    ranked = np.sort(lengths[holds_window | (lengths < spacing)])[::-1][: most_pauses + 1]
    if len(ranked) < _ORDINARY_RANK:
        return np.inf, 0.0
    for n_pauses in range(len(ranked) - 1, -1, -1):
        ordinary = ranked[max(n_pauses, _ORDINARY_RANK - 1)]
        apart = max(_OVER_LONGEST * ranked[n_pauses], _OVER_ORDINARY * ordinary)
        if n_pauses and ranked[n_pauses - 1] >= apart:
            break
    return float(apart), float(ordinary)


def _may_be_inhibition(
    start: float, end: float, onsets: Array, spacing: float, slack: float, windows: Windows
) -> bool:
    """Whether a silence begins with a trial's response, and is over when the next trial comes."""
    next_onsets = np.minimum(np.r_[onsets[1:], np.inf], onsets + 2 * spacing)
    begins_in_trial = (onsets - slack <= start) & (start <= onsets + windows.offsets[0, 1])
    return bool((begins_in_trial & (end <= next_onsets + slack)).any())
