"""Each layer's similarity, and how far it could be off.

A *source* of error is a list of stimuli × stimuli *error matrices* whose outer products add up to
a covariance. Every test is built from inner products of such matrices, so no covariance is ever
formed. There are three kinds of source:

- The sample of groups, channels or repeats gives a jackknife: each block is left out in turn.
- Trial noise gives the slope of the similarity along each draw of the error in the trial mean.
- What those two count twice enters with a minus sign. Beside a jackknife, that is each block's own
  trial noise. With trials alone it is the similarity's curvature, since the slope is taken at a
  noisy mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from connfit._arrays import Array, Index
from connfit.change.mechanisms import Setting, signed_power, transformed
from connfit.change.replicates import MOST_BLOCKS, Replicates, trial_blocks
from connfit.change.similarity import Moments, double_centred, ratio

INPUT, OUTPUT = 0, 1
_OVERLAP_BLOCKS = 6
_BATCH = 2_000_000  # entries that are held in double precision at a time


@dataclass(frozen=True, eq=False)
class Source:
    """One source of error.

    Attributes:
        name: ``groups``, ``channels``, ``repeats``, ``trials`` or ``counted twice``.
        errors: for each layer that it affects, draws × stimuli × stimuli in single precision.
            The layers' errors in one draw occur together.
        rank: how many of the draws are independent.
        dof: the degrees of freedom with which their total size is known.
        sign: -1 for a part that is otherwise counted twice.
    """

    name: str
    errors: dict[int, Array]
    rank: int
    dof: float
    sign: int = 1


@dataclass(frozen=True, eq=False)
class Measured:
    """Similarities with their errors.

    Attributes:
        layers: layers × stimuli × stimuli, each with a mean diagonal of 1.
        centred: whether they are without the mean stimulus.
        rescaled: the similarities in which each stimulus's scale is unknown.
    """

    layers: Array
    sources: list[Source]
    centred: bool = False
    rescaled: Sequence[Array] = ()

    def with_smaller_errors(self, variance_factor: float, layers: Sequence[int]) -> Self:
        """With the variance of some layers' errors multiplied by a factor."""
        if variance_factor == 1:
            return self
        factor = float(np.sqrt(variance_factor))
        sources = []
        for source in self.sources:
            errors = {i: factor * x if i in layers else x for i, x in source.errors.items()}
            sources.append(replace(source, errors=errors))
        return replace(self, sources=sources)

    def only(self, layers: Sequence[int]) -> Self:
        """Some of the layers, numbered anew."""
        sources = []
        for source in self.sources:
            errors = {new: source.errors[i] for new, i in enumerate(layers) if i in source.errors}
            if errors:
                sources.append(replace(source, errors=errors))
        return replace(self, layers=self.layers[list(layers)], sources=sources)


class ErrorModel:
    """Measures a set of layers, as they are or with generic mechanisms applied to the input."""

    def __init__(
        self, replicates: Sequence[Replicates], centred: bool, rescaled: Sequence[Array] = ()
    ) -> None:
        self.replicates, self.centred, self.rescaled = replicates, centred, rescaled
        self._n_trial_blocks = trial_blocks([own.layer for own in replicates])
        self._later_layers = [self._measure_layer(own, {}) for own in replicates[1:]]

    def measure(self, setting: Setting | None = None) -> Measured:
        """The layers and their errors. The errors pass through the mechanisms too."""
        measured = [self._measure_layer(self.replicates[0], setting or {}), *self._later_layers]
        sources: dict[tuple[str, int], Source] = {}
        for index, (_, own_sources) in enumerate(measured):
            for key, source in own_sources.items():
                errors = {index: source.errors[0]}
                if key in sources:
                    errors = sources[key].errors | errors
                    source = replace(source, dof=min(source.dof, sources[key].dof))
                sources[key] = replace(source, errors=errors)
        layers = np.array([similarity for similarity, _ in measured])
        return Measured(layers, list(sources.values()), self.centred, self.rescaled)

    def noise_in_input(self) -> Array:
        """What the input's trial noise adds to its similarity, in the units of ``measure``."""
        own = self.replicates[0]
        if own.noise is None:
            return np.zeros((len(own.mean), len(own.mean)))
        variances = np.sum(own.noise**2, axis=(0, 2)) / np.sum(~np.isnan(own.mean), axis=1)
        noise = np.diag(variances) / _Similarities(own, {}, self.centred).size
        return double_centred(noise) if self.centred else noise

    def _measure_layer(
        self, own: Replicates, setting: Setting
    ) -> tuple[Array, dict[tuple[str, int], Source]]:
        """One layer's similarity and its sources, each under a key that its partners share."""
        similarities = _Similarities(own, setting, self.centred)
        n_places = 1 + max(x.places.max() for x in self.replicates if x.pairing == own.pairing)
        sources = {}
        if own.unit != "trials":
            n_blocks = min(n_places, MOST_BLOCKS)
            blocks = own.places % n_blocks
            errors = _jackknife(similarities.without_each(blocks)[1:], blocks, n_blocks)
            n_own = len(np.unique(blocks))
            sources["sample", own.pairing] = Source(own.unit, {0: errors}, n_blocks - 1, n_own - 1)
        if own.noise is not None and own.counts_noise:
            sources |= self._noise_sources(own, own.noise, similarities, n_places)
        return similarities.whole, sources

    def _noise_sources(
        self, own: Replicates, noise: Array, similarities: "_Similarities", n_places: int
    ) -> dict[tuple[str, int], Source]:
        n_draws, dof = len(noise), self._n_trial_blocks - 1
        n_blocks = 1 if own.unit == "trials" else min(n_places, _OVERLAP_BLOCKS)
        blocks = own.places % n_blocks
        # A step of this length along a draw is as large as the error in the mean.
        step = np.sqrt(n_draws)
        slopes, twice = [], []
        for draw in noise:
            above = similarities.without_each(blocks, step * draw)
            below = similarities.without_each(blocks, -step * draw)
            slope = (above - below) / (2 * step)
            slopes.append(slope[0].astype(np.float32))
            if own.unit == "trials":
                curvature = ((above + below) / 2 - similarities.whole) / step
                twice.append(curvature.astype(np.float32))
            else:
                twice.append(_jackknife(slope[1:], blocks, n_blocks))

        per_draw = max(n_blocks - 1, 1)
        twice_key = ("curvature", 0) if own.unit == "trials" else ("overlap", own.pairing)
        return {
            ("trials", 0): Source("trials", {0: np.array(slopes)}, n_draws, dof),
            twice_key: Source(
                "counted twice", {0: np.concatenate(twice)}, n_draws * per_draw, dof * per_draw, -1
            ),
        }


class _Similarities:
    """One layer's similarity after the mechanisms, in units of its mean diagonal."""

    def __init__(self, own: Replicates, setting: Setting, centred: bool) -> None:
        self.own, self.setting, self.centred, self.size = own, setting, centred, 1.0
        whole = self.without_each(np.zeros_like(own.places))[0]
        # Cross-validated distances can leave a diagonal that is not positive.
        self.size = float(np.abs(whole.diagonal()).mean()) or 1.0
        self.whole = whole / self.size

    def without_each(self, blocks: Index, shift: Array | float = 0.0) -> Array:
        """From all blocks, and then without each in turn, if there are several.

        Args:
            shift: what to add to the trial mean first.
        """
        if self.own.layer.is_matrix:
            similarity = _repeats_without_each(self.own.layer.values, blocks)
            moments = Moments(double_centred(similarity) if self.centred else similarity)
        else:
            responses = signed_power(self.own.mean + shift, self.setting.get("saturation", 1.0))
            moments = _channels_without_each(responses, blocks)
        similarity = transformed(moments, self.setting) / self.size
        return double_centred(similarity) if self.centred else similarity


def _repeats_without_each(repeats: Array, blocks: Index) -> Array:
    parts = [repeats[blocks == block] for block in np.unique(blocks)]
    sums = np.array([np.nansum(part, axis=0) for part in parts])
    counts = np.array([(~np.isnan(part)).sum(axis=0) for part in parts])
    return _means_without_each(sums, counts)


def _channels_without_each(responses: Array, blocks: Index) -> Moments:
    present = ~np.isnan(responses)
    if present.all():
        present = present[:1]  # Every stimulus then has the same counts.
    else:
        responses = np.where(present, responses, 0)
    products, pair_counts, sums, counts = [], [], [], []
    for block in np.unique(blocks):
        values, weights = responses[:, blocks == block], present[:, blocks == block].astype(float)
        products.append(values @ values.T)
        pair_counts.append(weights @ weights.T)
        sums.append(values.sum(axis=1))
        counts.append(weights.sum(axis=1))
    return Moments(
        _means_without_each(np.array(products), np.array(pair_counts)),
        _means_without_each(np.array(sums), np.array(counts)),
    )


def _means_without_each(sums: Array, counts: Array) -> Array:
    """The mean of all blocks, and then of all but each. What one block alone has stays as it is."""
    total, count = sums.sum(axis=0), counts.sum(axis=0)
    whole = (total / count)[None]
    if len(sums) == 1:
        return whole
    others = ratio(total - sums, count - counts)
    return np.concatenate([whole, np.where(counts < count, others, whole)])


def _jackknife(left_out: Array, blocks: Index, n_blocks: int) -> Array:
    """Errors from the values without each block. A block that the layer lacks moves nothing."""
    errors: NDArray[Any] = np.zeros((n_blocks, *left_out.shape[1:]), dtype=np.float32)
    if len(left_out):
        deviations = left_out - left_out.mean(axis=0)
        errors[np.unique(blocks)] = deviations * np.sqrt(1 - 1 / len(left_out))
    return errors


def in_batches(function: Callable[[Array], Array], stack: Array, dtype: type = float) -> Array:
    """A function of a stack of matrices, in double precision but with little memory."""
    step = max(_BATCH // stack[0].size, 1)
    parts: list[Array] = [
        function(stack[start : start + step].astype(float)).astype(dtype, copy=False)
        for start in range(0, len(stack), step)
    ]
    return np.concatenate(parts)
