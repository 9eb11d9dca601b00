"""What each layer is split by, and its similarity in either half or with one block left out.

A block is an animal or field, a repeat of a matrix, a trial, or a set of channels. Layers that
share a block always put it in the same half.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from connfit._arrays import Array, Index, Mask
from connfit.change.layers import Layer, Moments, moments_of, ratio
from connfit.data.dataset import LAYERS, Dataset
from connfit.data.layer import trial_mean
from connfit.errors import InputError

FEWEST_SPLITS = 19  # With the data counted as one more, p can then reach 0.05.
_MOST_BLOCKS = 20
ENOUGH_BLOCKS = 6  # for their splits alone to reach that p
_BATCH = 25_000  # entries, so that a batch of halves stays in the processor's cache


def choose_units(data: Dataset, layers: Sequence[Layer], choice: str) -> list[str]:
    """For the input and the output: ``groups``, ``channels``, ``trials`` or ``repeats``."""
    recorded = [layer for layer in layers if not layer.is_matrix]
    grouped = [layer for layer in recorded if len(set(layer.groups or ())) > 1]
    with_trials = all(len(layer.values) > 1 for layer in recorded)
    lacks = {
        "groups": (not grouped, "neither layer's channels come from several animals or fields"),
        "channels": (not recorded, "both layers are matrices"),
        "trials": (not with_trials, "a layer has only one trial"),
    }
    if choice in lacks and lacks[choice][0]:
        raise InputError(
            f"replicates={choice} is impossible, since {lacks[choice][1]}. Use replicates=auto."
        )
    rest = "trials" if choice == "trials" else "channels"
    if choice == "auto" and len(recorded) == 2:
        named = data.input.matching_names is not None and data.output.matching_names is not None
        if (named or data.simulated) and set(layers[0].names) == set(layers[1].names):
            rest = "trials" if with_trials else "channels"
            if len(grouped) == 1 and len(layers[0].names) == len(layers[1].names):
                grouped = []  # The other layer has the very same channels, and no groups.
    if choice in ("channels", "trials"):
        grouped = []
    return ["repeats" if x.is_matrix else "groups" if x in grouped else rest for x in layers]


@dataclass(eq=False)
class Replicated:
    """A layer with the block of each of its channels, or of each of its trials or repeats."""

    layer: Layer
    unit: str
    blocks: Index
    _sums: dict[float, list[Array]] = field(default_factory=dict)

    @property
    def own_blocks(self) -> Index:
        return np.unique(self.blocks)

    @property
    def count(self) -> int:
        """How many animals, channels, trials or repeats it has."""
        return len(set(self.layer.groups or ())) if self.unit == "groups" else len(self.blocks)

    @property
    def typical_count(self) -> int:
        """How many blocks hold a typical response."""
        if self.unit != "trials":
            return len(self.own_blocks)
        return int(np.median((~np.isnan(self.layer.values)).sum(axis=0)))

    def values_without(self, block: int) -> Array:
        axis = 0 if self.unit in ("trials", "repeats") else 2
        return self.layer.values.compress(self.blocks != block, axis)

    def leaving_out_each(self) -> Array:
        """The similarity without each of its blocks in turn."""
        if self.unit == "trials":
            means = (trial_mean(self.values_without(block)) for block in self.own_blocks)
            return np.array([moments_of(mean).similarity for mean in means])
        return self.of_blocks(~np.eye(len(self.own_blocks), dtype=bool)).similarity

    def of_blocks(self, kept: Mask, power: float = 1.0) -> Moments:
        """For each set of its own blocks. The responses are first raised to the power."""
        if power not in self._sums:
            self._sums = {1.0: self._sums[1.0]} if 1.0 in self._sums else {}
            sums = (self._block_sums(block, power) for block in self.own_blocks)
            self._sums[power] = [np.array(each) for each in zip(*sums, strict=True)]
        weights = kept.astype(float)
        totals = [
            (weights @ each.reshape(len(each), -1)).reshape(-1, *each.shape[1:])
            for each in self._sums[power]
        ]
        return Moments(*map(ratio, totals[::2], totals[1::2]))

    def of_trials(self, kept: Mask, power: float = 1.0) -> Moments:
        """For each choice of trials, given as choices × trials × stimuli."""
        values = self.layer.values.swapaxes(0, 1)
        weights, present = kept.transpose(2, 0, 1).astype(float), ~np.isnan(values)
        if present.all():
            means = ratio(weights, weights.sum(axis=2, keepdims=True)) @ values
        else:
            means = ratio(weights @ np.where(present, values, 0), weights @ present.astype(float))
        return moments_of(signed_power(means.swapaxes(0, 1), power))

    def _block_sums(self, block: int, power: float) -> list[Array]:
        """The sum and the count behind each moment."""
        if self.layer.is_matrix:
            repeats = self.layer.values[self.blocks == block]
            return [np.nansum(repeats, axis=0), (~np.isnan(repeats)).sum(axis=0, dtype=float)]
        values = signed_power(self.layer.mean[:, self.blocks == block], power)
        present = np.ones((1, values.shape[1]))
        if self.layer.has_gaps:
            values, present = np.nan_to_num(values), (~np.isnan(values)).astype(float)
        return [values @ values.T, present @ present.T, values.sum(axis=1), present.sum(axis=1)]


def signed_power(values: Array, power: float) -> Array:
    return values if power == 1 else np.copysign(np.abs(values) ** power, values)


class Splits:
    """Random ways to halve layers (input, output, input, …) together; all, if there are few.

    Attributes:
        sides: splits × blocks, true for the first half. Trials are instead dealt for each stimulus.
    """

    def __init__(self, layers: Sequence[Layer], units: Sequence[str], seed: int) -> None:
        rng = np.random.default_rng(seed)
        labels = _labels(layers, units)
        block_of = _deal(labels, rng)
        self.layers = [
            Replicated(layer, unit, np.array([block_of[label] for label in own]))
            for layer, unit, own in zip(layers, units, labels, strict=True)
        ]
        self._own = [each.own_blocks for each in self.layers]
        n_stimuli = layers[0].values.shape[1]
        wanted = 199 if n_stimuli <= 120 else 59 if n_stimuli <= 300 else 29
        sides = rng.random((10 * wanted, max(block_of.values()) + 1)) < 0.5
        for own, unit in zip(self._own, units, strict=True):
            if unit != "trials":
                sides = sides[sides[:, own].any(axis=1) & ~sides[:, own].all(axis=1)]
        if "trials" not in units:
            mirrored = np.packbits(sides ^ sides[:, :1], axis=1)
            sides = sides[sorted({row.tobytes(): i for i, row in enumerate(mirrored)}.values())]
        self.sides = sides[:wanted]
        dealt = [x.layer.values.shape for x in self.layers if x.unit == "trials"]
        n_trials, width = (max((shape[i] for shape in dealt), default=0) for i in (0, 2))
        self._keys = rng.random((len(self), n_trials + 1, n_stimuli), dtype=np.float32)
        self._step = max(_BATCH // (n_stimuli * max(n_stimuli, width)), 1)

    def __len__(self) -> int:
        return len(self.sides)

    def batches(self, count: int | None = None) -> Iterator[slice]:
        """Slices that cover the splits, or the first few."""
        count = len(self) if count is None else min(count, len(self))
        return (slice(i, min(i + self._step, count)) for i in range(0, count, self._step))

    def halves(self, index: int, batch: slice, power: float = 1.0) -> Moments:
        """A layer's moments, with leading axes splits × 2."""
        each = self.layers[index]
        if each.unit == "trials":
            absent = np.isnan(each.layer.values).all(axis=2)
            keys = self._keys[batch, : len(each.blocks) + 1]
            ranks = (keys[:, 1:] + absent).argsort(axis=1).argsort(axis=1)
            first, moments = (ranks % 2 == 0) ^ (keys[:, :1] < 0.5), each.of_trials
        else:
            first, moments = self.sides[batch][:, self._own[index]], each.of_blocks
        found = moments(np.stack([first, ~first], axis=1).reshape(-1, *first.shape[1:]), power)
        return Moments(*(x.reshape(-1, 2, *x.shape[1:]) for x in found if x is not None))

    def shared_blocks(self) -> int:
        return len(np.intersect1d(self._own[0], self._own[1]))


def _labels(layers: Sequence[Layer], units: Sequence[str]) -> list[list[tuple[str, str]]]:
    """A name for each replicate, which is the same wherever it may be the same one."""
    counts = {len(layer.values) for layer in layers if layer.is_matrix}
    # Repeats are unnamed. Splitting a subject's matrices apart costs power, but is safe.
    paired = len(counts) == 1 and min(counts) >= ENOUGH_BLOCKS
    labels = []
    for index, (layer, unit) in enumerate(zip(layers, units, strict=True)):
        positions = [f"{i:06}" for i in range(len(layer.values))]
        names = {"groups": layer.groups or (), "channels": layer.names}.get(unit, positions)
        kind = f"{LAYERS[index % 2]} repeats" if unit == "repeats" and not paired else unit
        labels.append([(kind, name) for name in names])
    return labels


def _deal(
    labels: Sequence[Sequence[tuple[str, str]]], rng: np.random.Generator
) -> dict[tuple[str, str], int]:
    """Each replicate's block. Those of one block are in just the same layers."""
    owned = [set(own) for own in labels]
    strata: dict[tuple[bool, ...], list[tuple[str, str]]] = {}
    for label in sorted(set().union(*owned)):
        strata.setdefault(tuple(label in own for own in owned), []).append(label)
    block_of: dict[tuple[str, str], int] = {}
    for members in strata.values():
        blocks = len(set(block_of.values())) + rng.permutation(len(members)) % _MOST_BLOCKS
        block_of.update(zip(members, blocks.tolist(), strict=True))
    return block_of
