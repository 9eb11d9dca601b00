"""Making layers comparable: which stimuli to test, and which differences are only bookkeeping.

Two things about how data were saved would pass for a change of geometry. One is a large baseline,
which centring removes. The other is a rescaling of every stimulus to the same strength, as in a
correlation matrix: noise then shrinks each stimulus's row by a factor of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from connfit._arrays import Array, Index
from connfit.change.similarity import (
    ROUNDING,
    cosines,
    diagonals,
    mean_present,
    moments_of,
    plain_correlation,
)
from connfit.data.dataset import Dataset
from connfit.data.layer import Layer, trial_mean
from connfit.data.screening import repeated_stimuli

FEWEST_STIMULI = 8
MOST_STIMULI = 500
FEWEST_CHANNELS = 4
# A baseline is large if it is this many times the spread between stimuli.
LARGE_BASELINE = 3
_BALANCING_ROUNDS = 30


@dataclass(eq=False)
class Comparable:
    """Layers as the tests see them: an input and its output, and perhaps another such pair.

    Attributes:
        recorded: each holds responses or similarities, in units of its largest value.
        layers: the same after centring, and with any rescaling undone.
        rows: the positions of their stimuli in the data set.
        center: ``none``, ``stimulus``, ``channel`` or ``both``: the means that are removed.
        rescaled: the similarities of the layers in which each stimulus's scale is unknown.
        notes: what was done to the layers, in sentences.
        obstacle: why they cannot be tested, as a clause; None if they can.
    """

    recorded: list[Layer]
    layers: list[Layer]
    rows: Index
    center: str
    rescaled: list[Array] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    obstacle: str | None = None

    @property
    def centred(self) -> bool:
        """Whether the similarities are compared without the mean stimulus."""
        return self.center in ("channel", "both")


def make_comparable(
    conditions: Mapping[str, Dataset], units: Sequence[str], center: str, seed: int
) -> Comparable:
    """The layers of data sets that list the same stimuli, ready for the tests.

    Args:
        conditions: one or two data sets, by the names that messages call them if there are two.
        units: what each layer's error is taken over; see ``replicates.choose_units``.
    """
    recorded = [
        replace(layer, source=f"the {role} of {name}" if len(conditions) > 1 else f"the {role}")
        for name, data in conditions.items()
        for role, layer in data.layers.items()
    ]
    rows, notes = _distinct_stimuli(list(conditions.values()), seed)
    n_distinct = len(rows)
    rows = _without_rare_stimuli(recorded, units, rows)
    layers = [_in_own_units(layer, rows) for layer in recorded]
    comparable = Comparable(layers, list(layers), rows, center, notes=notes)
    if any(layer.gaps.any() and not layer.is_matrix for layer in recorded):
        notes.append(
            "The data have gaps, so for each pair of stimuli the tests of change used the "
            "channels that have both."
        )
    if len(rows) < n_distinct:
        notes.append(
            f"The tests of change left out {n_distinct - len(rows)} of the stimuli, because too "
            "few replicates have them together with the other stimuli."
        )
    comparable.obstacle = _obstacle(comparable, n_distinct)
    if comparable.obstacle is None:
        _remove_stimulus_means(comparable)
        for first in range(0, len(layers), 2):
            _undo_rescaling(comparable, first)
        _remove_channel_means(comparable)
    return comparable


def similarity_of(layer: Layer) -> Array:
    """The similarity of the layer's trial means, stimuli × stimuli."""
    return layer.mean if layer.is_matrix else moments_of(layer.mean).similarity


# Choosing the stimuli


def _distinct_stimuli(datasets: Sequence[Dataset], seed: int) -> tuple[Index, list[str]]:
    """The rows to test, in an order that the first input's values decide; and notes."""
    layer = datasets[0].input
    mean = np.nan_to_num(layer.mean)
    mean /= np.abs(mean).max() or 1.0
    if layer.is_matrix:
        keys = np.array([mean.sum(axis=1), mean.diagonal()])
    else:
        keys = np.array([mean @ mean.mean(axis=0), np.einsum("ij,ij->i", mean, mean)])
    rows = np.lexsort(np.round(keys / (np.abs(keys).max() or 1.0), 9))

    notes = []
    for data in datasets:
        for copies in repeated_stimuli(data):
            all_but_one = rows[np.isin(rows, copies)][:-1]
            rows = rows[~np.isin(rows, all_but_one)]
    if len(rows) < len(mean):
        notes.append(
            f"The tests of change left out {len(mean) - len(rows)} stimuli that look like repeats "
            "of others, since they need distinct stimuli."
        )
    if len(rows) > MOST_STIMULI:
        notes.append(f"The tests of change used a random {MOST_STIMULI} of {len(rows)} stimuli.")
        chosen = np.random.default_rng(seed).choice(len(rows), MOST_STIMULI, replace=False)
        rows = rows[np.sort(chosen)]
    return rows, notes


def _without_rare_stimuli(layers: Sequence[Layer], units: Sequence[str], rows: Index) -> Index:
    """Drop stimuli, the worst first, until every pair's similarity has a known error."""
    unknown = np.zeros((len(rows), len(rows)), dtype=bool)
    for layer, unit in zip(layers, units, strict=True):
        if layer.is_matrix:
            counts = (~np.isnan(layer.values)).sum(axis=0)[np.ix_(rows, rows)]
            unknown |= counts < min(2, len(layer.values))
            continue
        present = ~layer.gaps[rows]
        if present.all():
            continue
        if unit == "groups":
            groups = np.array(layer.groups)
            present = np.array([present[:, groups == x].any(axis=1) for x in layer.group_names]).T
        unknown |= present.astype(float) @ present.T < 2
    kept = np.ones(len(rows), dtype=bool)
    while unknown.any():
        worst = unknown.sum(axis=1).argmax()
        unknown[worst] = unknown[:, worst] = kept[worst] = False
    return rows[kept]


def _in_own_units(layer: Layer, rows: Index) -> Layer:
    """A copy of some stimuli of a layer, with values of at most 1. Distances change their sign."""
    layer = layer.with_stimuli(rows.tolist())
    if layer.kind == "dissimilarity" and layer.measure in ("correlation", "cosine"):
        layer = replace(layer, values=1 - layer.values, kind="similarity")
    largest = np.nanmax(np.abs(layer.values), initial=0) or 1.0
    if layer.kind == "dissimilarity":
        # Once it is centred, this is the similarity of responses that have these distances.
        return replace(layer, values=layer.values / (-2 * largest))
    return replace(layer, values=layer.values / largest)


def _obstacle(comparable: Comparable, n_distinct: int) -> str | None:
    n_stimuli = len(comparable.rows)
    if n_distinct < FEWEST_STIMULI:
        return f"there are {n_distinct} distinct stimuli, and the tests need {FEWEST_STIMULI}"
    if n_stimuli < FEWEST_STIMULI:
        return (
            f"the data have so many gaps that fewer than {FEWEST_STIMULI} stimuli are all "
            "recorded together in two or more replicates"
        )
    for layer in comparable.layers:
        if not layer.is_matrix and layer.values.shape[2] < FEWEST_CHANNELS:
            return f"{layer.source} has fewer than {FEWEST_CHANNELS} channels"
        similarity = similarity_of(layer)
        pairs = similarity[~np.eye(n_stimuli, dtype=bool)]
        if pairs.std() <= ROUNDING**2 * np.abs(similarity).max():
            return f"all pairs of stimuli are equally similar in {layer.source}"
    return None


# Centring


def _remove_stimulus_means(comparable: Comparable) -> None:
    if comparable.center not in ("stimulus", "both"):
        return
    comparable.layers = [_without_stimulus_means(layer) for layer in comparable.layers]
    n_matrices = sum(layer.is_matrix for layer in comparable.layers)
    if 0 < n_matrices < len(comparable.layers):
        comparable.notes.append(
            "Each stimulus's mean was removed from one layer only, since the other is a matrix. "
            "That passes for a change unless the matrix was made from responses centred likewise."
        )


def _without_stimulus_means(layer: Layer) -> Layer:
    if layer.is_matrix:
        return layer
    return replace(layer, values=layer.values - mean_present(layer.mean, 1)[:, None])


def _remove_channel_means(comparable: Comparable) -> None:
    """If that was asked for, or if a layer has a large baseline or is known only by distances.

    The error model then centres every similarity. Responses are centred beforehand only where
    their own mean is unwanted, so that the mechanisms otherwise act on them as they were recorded.
    """
    was_asked_for = is_needed = comparable.centred
    for index, layer in enumerate(comparable.layers):
        has_baseline = layer.kind != "dissimilarity" and _has_large_baseline(layer)
        is_needed |= has_baseline or layer.kind == "dissimilarity"
        if has_baseline and not was_asked_for:
            comparable.notes.append(
                f"All stimuli share a baseline in {layer.source}, of more than {LARGE_BASELINE} "
                "times the spread between them. That would pass for a change, so the tests of "
                "change removed each channel's mean from both layers."
            )
        if (has_baseline or was_asked_for) and not layer.is_matrix:
            values = layer.values - mean_present(layer.mean, 0)
            comparable.layers[index] = replace(layer, values=values)
    if is_needed:
        comparable.center = "both" if comparable.center in ("stimulus", "both") else "channel"


def _has_large_baseline(layer: Layer) -> bool:
    if layer.is_matrix:
        shared = layer.mean.mean()
        varying = layer.mean.diagonal().mean() - shared
    else:
        mean = layer.mean
        baseline = mean_present(mean, 0)
        shared, varying = np.nansum(baseline**2), np.nansum(mean_present((mean - baseline) ** 2, 0))
    return bool(shared > LARGE_BASELINE**2 * varying)


# Layers whose stimuli were all rescaled to one strength


def _undo_rescaling(comparable: Comparable, first: int) -> None:
    """Give a rescaled layer's stimuli the scales that they have in the other layer of its pair."""
    layers = comparable.layers
    candidates = [index for index in (first + 1, first) if _is_rescaled(layers[index])]
    if not candidates:
        return
    index = candidates[0]
    other = first + 1 if index == first else first
    if layers[other].kind == "dissimilarity":
        comparable.obstacle = (
            f"{layers[index].source} holds correlations and {layers[other].source} holds "
            "distances, which differ even for the same responses (the tests need both in one form)"
        )
        return

    # Pearson's correlation removes each stimulus's mean, and the cosine does not.
    rescaled = similarity_of(layers[index])
    layers[other] = max(
        layers[other],
        _without_stimulus_means(layers[other]),
        key=lambda layer: round(plain_correlation(cosines(similarity_of(layer)), rescaled), 9),
    )
    scales = _balancing_scales(rescaled, similarity_of(layers[other]))[:, None]
    factors = scales * scales.T if layers[index].is_matrix else scales
    layers[index] = replace(layers[index], values=layers[index].values * factors)
    comparable.rescaled.append(similarity_of(layers[index]))
    comparable.notes.append(
        f"Every stimulus is equally strong in {layers[index].source}, as in a correlation matrix "
        "or after z-scoring. Noise then shrinks each stimulus's similarities by a factor of its "
        "own. The tests of change allowed for such factors, and so cannot see a change that only "
        "makes some stimuli stronger than others."
    )


def _is_rescaled(layer: Layer) -> bool:
    """Whether all stimuli are equally strong, in the mean or in every trial."""
    if layer.kind == "dissimilarity":
        return False
    similarity = similarity_of(layer)
    candidates = [similarity.diagonal()]
    if not layer.is_matrix:
        candidates.append(trial_mean(mean_present(layer.values**2, 2)))
    # Beside a large baseline, all stimuli would look equally strong. So compare with what varies.
    varying = similarity.diagonal().mean() - similarity.mean()
    return any(np.ptp(squares) < 1e-3 * varying for squares in candidates)


def _balancing_scales(similarity: Array, target: Array) -> Array:
    """The stimuli's scales that give each row the length of the target's, off the diagonal."""
    squares, wanted = similarity**2, target**2
    diagonals(squares)[...] = diagonals(wanted)[...] = 0
    wanted = np.maximum(wanted.sum(axis=1), ROUNDING * wanted.sum(axis=1).mean())
    squared_scales = np.ones(len(similarity))
    for _ in range(_BALANCING_ROUNDS):
        lengths = squares @ squared_scales
        lengths = np.maximum(lengths, ROUNDING * lengths.mean())
        squared_scales = np.sqrt(squared_scales * wanted / lengths)
    return np.sqrt(squared_scales / squared_scales.mean())
