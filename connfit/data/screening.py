"""Data that would break a fit, or flatter it, without any error."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.stats import false_discovery_control

from connfit._arrays import Array, Index, Mask
from connfit.data.dataset import Dataset
from connfit.data.layer import Layer

_NEAR = 0.4  # of the median distance between stimuli, within which repeats lie
_APART = 2  # times as far as a row's last repeat lies its nearest other row
_CHANCE = 0.001  # how often honest data may give a gap as wide as one that is reported
_BASELINE = 10  # times the spread between stimuli
_TAIL = 20  # the largest values, from which the heaviness of a layer's tail is estimated
_LIGHTEST_TAIL = 0.25  # ties, as in counts, would otherwise make any gap look impossible
_SHOWN = 4


def screen(dataset: Dataset, grouped: bool = False, centred: bool = False) -> list[str]:
    """Warnings about stray values, large baselines, and stimuli that look like repeats.

    Args:
        grouped: folds hold out whole stimulus groups, so repeats within a group do no harm.
        centred: each channel's mean will be subtracted, so a baseline does no harm.
    """
    warnings = []
    for layer in dataset.layers.values():
        warnings += _stray_value_warnings(layer, dataset.stimulus_labels or dataset.stimuli)
        if not centred:
            warnings += _baseline_warnings(layer)
    sets = repeated_stimuli(dataset)
    if grouped and (groups := dataset.stimulus_groups):
        sets = [rows for rows in sets if len({groups[i] for i in rows}) > 1]
    if sets:
        names = dataset.stimulus_labels or dataset.stimuli
        shown = "; ".join(
            _shortened([repr(names[i]) for i in rows], " ≈ ") for rows in sets[:_SHOWN]
        )
        if len(sets) > _SHOWN:
            shown += f"; and {len(sets) - _SHOWN} more sets"
        warnings.append(
            f"{sum(map(len, sets))} stimuli look like repeats, since they are near copies in both "
            f"layers: {shown}. A fit that has seen one can recall the others, which inflates "
            "held-out scores. Pass repeats as trials (an array of trials × stimuli × channels, or "
            "the reading option trial), or give them one stimulus group and use cv=groups."
        )
    return warnings


def repeated_stimuli(dataset: Dataset) -> list[list[int]]:
    """The sets of rows that are near copies of each other in both layers.

    A row's repeats are close to it, and then a gap follows. Where stimuli fill d dimensions, the
    m-th neighbour is nearer than r times the next one with chance r^(dm). So a gap counts for
    little along a dose series or another smooth axis, where d is small. Stimuli that evoke no
    response are alike too, but are no repeats.
    """
    n = len(dataset.stimuli)
    if n < 4:
        return []
    distances = _relative_distances(dataset.input)
    np.maximum(distances, _relative_distances(dataset.output), out=distances)
    ranked = np.sort(distances, axis=1)
    gaps = (ranked[:, :-1] < _NEAR) & (_APART * ranked[:, :-1] < ranked[:, 1:])
    counts = np.where(gaps.any(axis=1), n - 2 - gaps[:, ::-1].argmax(axis=1), 0)
    if not counts.any():
        return []
    reach, beyond = ranked[range(n), counts], ranked[range(n), counts + 1]
    near = distances <= reach[:, None]
    sets = connected_components(near & near.T, directed=False)[1]
    distinct = np.unique(sets, return_index=True)[1]
    dimension = _dimension(distances[np.ix_(distinct, distinct)])
    chances = (reach / np.maximum(beyond, 1e-30)) ** (dimension * counts)
    unlikely = false_discovery_control(chances) < 10 * _CHANCE
    silent = _silent(dataset.input, reach) & _silent(dataset.output, reach)
    found = (np.flatnonzero(sets == each) for each in np.unique(sets[unlikely]))
    return sorted(rows.tolist() for rows in found if len(rows) > 1 and not silent[rows].any())


def _relative_distances(layer: Layer) -> Array:
    """Euclidean distances between stimuli, over their median; infinite where they are unknown."""
    kind = layer.kind
    mean = layer.mean
    if kind == "responses":
        squares = _mean_square_differences(mean)
    elif kind == "similarity":
        squares = mean.diagonal()[:, None] + mean.diagonal() - 2 * mean
    else:
        squares = mean
    step = max(len(squares) // 500, 1)
    sample = squares[::step, ::step]
    typical = np.median(sample[sample > 0]) if (sample > 0).any() else 1.0
    # Exact copies differ by rounding.
    distances = np.sqrt(np.where(squares < 1e-5 * typical, 0, squares / typical), dtype=np.float32)
    distances[np.isnan(distances)] = np.inf
    np.fill_diagonal(distances, 0)
    return distances


def _mean_square_differences(responses: Array) -> Array:
    """For each pair of rows, over the channels that have both, in an arbitrary unit."""
    present = ~np.isnan(responses)
    centred = np.nan_to_num(responses - _resting_level(responses), copy=False)
    centred = (centred / (np.abs(centred).max() or 1)).astype(np.float32)
    squares = -2 * (centred @ centred.T)
    if present.all():
        own = squares.diagonal() / -2
        return squares + own[:, None] + own
    weights = present.astype(np.float32)
    shared = centred**2 @ weights.T
    with np.errstate(invalid="ignore", divide="ignore"):
        return (squares + shared + shared.T) / (weights @ weights.T)


def _resting_level(responses: Array) -> Array:
    """Each channel's median, from a sample of one or two hundred rows."""
    ranked = np.sort(responses[:: max(len(responses) // 100, 1)], axis=0)
    middle = (~np.isnan(ranked)).sum(axis=0) // 2
    return np.nan_to_num(ranked[middle, range(len(middle))])


def _dimension(distances: Array) -> float:
    """How many dimensions the stimuli fill, by Levina and Bickel's estimate.

    Noise fills every dimension at close range, so the lower of two ranges counts.
    """
    ranked = np.sort(distances, axis=1)[:, 1:]
    spread = 0.01
    for nearest in (ranked[:, :5], ranked[:, : max(len(ranked) // 2, 5)]):
        nearest = nearest[(np.isfinite(nearest) & (nearest > 0)).all(axis=1)]
        if nearest.shape[1] < 2 or not len(nearest):
            return 1.0
        spread = max(spread, float(np.log(nearest[:, -1:] / nearest[:, :-1]).mean()))
    return 1 / spread


def _silent(layer: Layer, reach: Array) -> Mask:
    """The stimuli whose responses lie as close to zero, or to rest, as to their copies."""
    kind = layer.kind
    if kind != "responses":
        return np.ones(len(reach), dtype=bool)
    mean = layer.mean
    from_rest = np.linalg.norm(np.nan_to_num(mean - _resting_level(mean)), axis=1)
    from_zero = np.linalg.norm(np.nan_to_num(mean), axis=1)
    return np.minimum(from_rest, from_zero) <= (_APART * reach + _NEAR / 2) * np.median(from_rest)


def _baseline_warnings(layer: Layer) -> list[str]:
    kind = layer.kind
    if kind == "dissimilarity":
        return []
    mean = layer.mean
    if kind == "responses":
        shared, varying = np.sum(np.nanmean(mean, axis=0) ** 2), np.nanvar(mean, axis=0).sum()
    else:
        shared = np.nanmean(mean)
        varying = np.nanmean(mean.diagonal()) - shared
    if not shared > _BASELINE**2 * varying > 0:
        return []
    return [
        f"{layer.source.capitalize()} has a baseline that all stimuli share, as raw fluorescence "
        f"does, and it is {np.sqrt(shared / varying):,.0f} times the spread between them. The "
        "similarities then show little else. Subtract the baseline, or set "
        "preprocess=center_channel."
    ]


def _stray_value_warnings(layer: Layer, stimuli: Sequence[str]) -> list[str]:
    values, kind = layer.values, layer.kind
    sizes = np.abs(values - _resting_level(values.reshape(-1, values.shape[2])))
    if kind != "responses":
        sizes = np.triu(sizes, 1)
    strays = _strays(values, np.nan_to_num(sizes, copy=False))
    if not len(strays):
        return []
    channels = layer.channels
    cells = []
    for trial, row, column in zip(
        *np.unravel_index(strays[: _SHOWN + 1], values.shape), strict=True
    ):
        if kind == "responses":
            place = f"trial {trial + 1}, stimulus {stimuli[row]!r}, channel {channels[column]!r}"
        else:
            place = f"repeat {trial + 1}, stimuli {stimuli[row]!r} and {stimuli[column]!r}"
        cells.append(f"{values[trial, row, column]:g} at {place}")
    count = "one value" if len(strays) == 1 else f"{len(strays):,} values"
    return [
        f"{layer.source.capitalize()} has {count} far beyond all others, which can decide the "
        f"whole fit: {_shortened(cells, '; ')}. If that is a code for a missing value or an "
        "artefact, make it NaN or leave the cell empty."
    ]


def _strays(values: Array, sizes: Array) -> Index:
    """The flat places of up to three values, however often each occurs, that stand apart.

    The logarithms of the largest sizes, times their ranks, are spaced about exponentially, however
    heavy the tail (Hill's estimator rests on this). The gap above them is judged by those spaces.
    """
    places = np.empty(0, dtype=np.intp)
    for _ in range(3):
        value = values.flat[sizes.argmax()]
        same = np.flatnonzero((values == value) & (sizes > 0))
        if not len(same):
            break
        places, size = np.r_[places, same], sizes.flat[same].min()
        sizes.flat[same] = 0
        if size <= 2 * sizes.max():
            continue
        tail = np.sort(sizes[sizes > 0])[: -_TAIL - 2 : -1]
        if len(tail) < 2:
            break
        heaviness = max(np.log(tail[:-1] / tail[-1]).mean(), _LIGHTEST_TAIL)
        gap, count = np.log(size / tail[0]), len(tail) - 1
        chance = (1 + gap / heaviness / count) ** -count
        if chance < _CHANCE or re.fullmatch(r"-?9{3,}(\.9+)?", f"{value:.10g}"):
            return places
    return places[:0]


def _shortened(items: list[str], between: str) -> str:
    return between.join(items if len(items) <= _SHOWN else [*items[:_SHOWN], "…"])
