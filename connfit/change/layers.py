"""A layer as the tests see it: some stimuli in a fixed order, in units of its own size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from connfit._arrays import Array, Index
from connfit.data.dataset import LAYERS, Dataset
from connfit.data.layer import trial_mean
from connfit.data.screening import repeated_stimuli

MOST_STIMULI = 500


class Moments(NamedTuple):
    """Means over channels: of each pair of stimuli's product, and of each stimulus.

    Leading axes hold several sets of channels or trials. NaN marks what no channel has, and a
    matrix has no ``means``.
    """

    similarity: Array
    means: Array | None = None


@dataclass(frozen=True, eq=False)
class Layer:
    """
    Attributes:
        role: ``input`` or ``output``.
        values: trials × stimuli × channels or, for a matrix, repeats × stimuli × stimuli.
        names: the channels' names without their animals; positions if they have none.
        centred: whether the mean stimulus has been removed.
    """

    role: str
    values: Array
    is_matrix: bool
    names: Sequence[str]
    groups: Sequence[str] | None
    centred: bool = False

    @cached_property
    def mean(self) -> Array:
        return trial_mean(self.values)

    @cached_property
    def moments(self) -> Moments:
        return Moments(self.mean) if self.is_matrix else moments_of(self.mean)

    @cached_property
    def has_gaps(self) -> bool:
        return bool(np.isnan(self.mean).any())

    def with_centring(self, center: str) -> "Layer":
        """A matrix can be centred only as ``channel`` centres responses."""
        values, by_channel = self.values, center in ("channel", "both")
        if self.is_matrix and by_channel:
            values = values - mean_present(values, 1)[:, None]
            values = values - mean_present(values, 2)[..., None]
            values = (values + values.mT) / 2
        if not self.is_matrix and center in ("stimulus", "both"):
            values = values - mean_present(self.mean, 1)[:, None]
        if not self.is_matrix and by_channel:
            values = values - mean_present(trial_mean(values), 0)
        return self if values is self.values else replace(self, values=values, centred=by_channel)


def kind_of(data: Dataset, role: str) -> str:
    return data.layers[role].kind


def layer_of(data: Dataset, role: str, rows: Index) -> Layer:
    """Some stimuli of a layer. Squared distances become inner products, yet to be centred."""
    values, kind = data.layers[role].values[:, rows], kind_of(data, role)
    if kind != "responses":
        values = values[:, :, rows]
    scale = np.abs(np.nan_to_num(values)).max() or 1.0
    values /= -2 * scale if kind == "dissimilarity" else scale
    names = data.layers[role].identities or data.layers[role].channels
    return Layer(role, values, kind != "responses", names, data.layers[role].groups)


def centring_for(datasets: Sequence[Dataset], center: str) -> str:
    """Distances have lost the mean stimulus, so what is compared with them must lose it too."""
    if all(kind_of(d, role) != "dissimilarity" for d in datasets for role in LAYERS):
        return center
    return "both" if center in ("stimulus", "both") else "channel"


def choose_stimuli(data: Dataset, rows: Index, seed: int) -> tuple[Index, list[str]]:
    """Which of the rows to test, in an order that the input's values decide; and notes."""
    mean = np.nan_to_num(data.X)
    mean /= np.abs(mean).max() or 1.0
    if kind_of(data, "input") == "responses":
        keys = np.array([mean @ mean.mean(axis=0), np.einsum("ij,ij->i", mean, mean)])
    else:
        keys = np.array([mean.sum(axis=1), mean.diagonal()])
    rows = rows[np.lexsort(np.round(keys[:, rows] / (np.abs(keys).max() or 1.0), 9))]
    notes = []
    copies = [row for each in repeated_stimuli(data) for row in rows[np.isin(rows, each)][:-1]]
    if copies:
        rows = rows[~np.isin(rows, copies)]
        notes.append(
            f"The tests of change left out {len(copies)} stimuli that look like repeats of others, "
            "since they need distinct stimuli."
        )
    if len(rows) > MOST_STIMULI:
        notes.append(f"The tests of change used a random {MOST_STIMULI} of {len(rows)} stimuli.")
        chosen = np.random.default_rng(seed).choice(len(rows), MOST_STIMULI, replace=False)
        rows = rows[np.sort(chosen)]
    return rows, notes


def moments_of(responses: Array) -> Moments:
    """Each pair of stimuli uses the channels that have both."""
    present = ~np.isnan(responses)
    if present.all():
        return Moments(responses @ responses.mT / responses.shape[-1], responses.mean(axis=-1))
    filled, weights = np.where(present, responses, 0), present.astype(float)
    similarity = ratio(filled @ filled.mT, weights @ weights.mT)
    return Moments(similarity, mean_present(responses, -1))


def ratio(top: Array, bottom: Array) -> Array:
    """NaN where the divisor is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def mean_present(values: Array, axis: int) -> Array:
    total = values.sum(axis=axis)
    if not np.isnan(total).any():
        return total / values.shape[axis]
    present = ~np.isnan(values)
    return ratio(values.sum(axis=axis, where=present), present.sum(axis=axis))


def diagonals(matrices: Array) -> Array:
    """A view that can be written to."""
    return np.einsum("...ii->...i", matrices)


def without_gaps(similarity: Array) -> Array:
    """A missing pair is guessed from its stimuli's means; a missing stimulus resembles none."""
    gaps = np.isnan(similarity)
    if not gaps.any():
        return similarity
    rows = np.nan_to_num(mean_present(similarity, -1))
    guess = ratio(rows[..., None] * rows[..., None, :], np.abs(rows).mean(axis=-1)[..., None, None])
    diagonals(guess)[...] = mean_present(diagonals(similarity), -1)[..., None]
    return np.where(gaps, np.nan_to_num(guess), similarity)


def matrix_power(similarity: Array, power: float) -> Array:
    """The power of the positive part."""
    values, vectors = np.linalg.eigh(similarity)
    values = np.where(values > 1e-12 * np.abs(values[..., -1:]), values, 0)
    vectors *= values[..., None, :] ** (power / 2)
    return vectors @ vectors.mT
