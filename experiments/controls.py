"""Data whose answer is known, for the calibration of the verdict. Each is drawn from a seed."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.spatial.distance import cdist

from connfit import Dataset, load_chae2019, load_pashkovski2020
from connfit._arrays import Array
from experiments.panels import N_CHANNELS, Design, patterns

Rng = np.random.Generator
Recorded = tuple[Array, Sequence[str] | None]
GAINS = {"directions 1 and 2": (0.3, 3, 1), "directions 2 and 3": (1, 3, 0.3)}
NAMES = [f"channel {i}" for i in range(N_CHANNELS)]


@cache
def public_layers() -> list[Recorded]:
    """The eight distinct public layers with their groups, Chae's glomeruli first."""
    chae = [load_chae2019(kind, dose) for kind in ("mitral", "tufted") for dose in ("high", "low")]
    cortex = [load_pashkovski2020(layer) for layer in (2, 3)]
    inputs = [(each.inputs, each.input.groups) for each in (chae[0], cortex[0])]
    return inputs + [(each.outputs, each.output.groups) for each in chae + cortex]


def channel_halves(values: Array, rng: Rng) -> Dataset:
    first, second = np.array_split(rng.permutation(values.shape[-1]), 2)
    return Dataset(values[..., first], values[..., second])


def group_halves(values: Array, groups: Sequence[str], rng: Rng) -> Dataset:
    labels = np.array(groups)
    distinct = rng.permutation(np.unique(labels))
    first = np.isin(labels, distinct[: (len(distinct) + rng.integers(2)) // 2])
    return Dataset(
        values[..., first],
        values[..., ~first],
        input_groups=labels[first].tolist(),
        output_groups=labels[~first].tolist(),
    )


def regrouped_halves(sizes: tuple[int, int], rng: Rng) -> Dataset:
    """Simulated animals of one population, each with its own cells, tuning and strengths."""
    shared = _signal(20, rng)
    animals = [
        shared * rng.lognormal(0, 0.2, (20, 1)) + 0.5 * _signal(20, rng) for _ in range(sum(sizes))
    ]
    values = np.hstack([x[:, rng.permutation(N_CHANNELS)[:30]] for x in animals])
    values += rng.normal(0, 0.5, values.shape)
    labels = [f"animal {i // 30}" for i in range(values.shape[1])]
    cut = 30 * sizes[0]
    return Dataset(
        values[:, :cut], values[:, cut:], input_groups=labels[:cut], output_groups=labels[cut:]
    )


def animals_with_gaps(rng: Rng) -> Dataset:
    """Nine animals against seven others. Two in each layer lack a quarter of the stimuli."""
    data = regrouped_halves((9, 7), rng)
    for values in (data.inputs, data.outputs):
        for columns in (slice(0, 30), slice(30, 60)):
            values[:, rng.permutation(values.shape[1])[:5], columns] = np.nan
    return data.replace()


def distance_matrices(rng: Rng) -> Dataset:
    """The squared distances of six animals, against those of eight others."""
    data = regrouped_halves((6, 8), rng)
    inputs, outputs = (
        np.array([cdist(x, x, "sqeuclidean") for x in np.hsplit(values, values.shape[1] // 30)])
        for values in (data.X, data.y)
    )
    return Dataset(inputs, outputs, input_kind="dissimilarity", output_kind="dissimilarity")


def repeated_rows(rng: Rng) -> Dataset:
    """Sixteen unrelated stimuli, each given as three rows with 10% noise."""
    X, y = (np.repeat(_signal(16, rng), 3, axis=0) for _ in range(2))
    return Dataset(X + rng.normal(0, 0.1, X.shape), y + rng.normal(0, 0.1, y.shape))


def _signal(n_stimuli: int, rng: Rng) -> Array:
    return rng.lognormal(0, 0.25, (n_stimuli, 1)) * patterns(rng, rng.integers(6, size=n_stimuli))


def _recorded(X: Array, y: Array, noise: tuple[float, float], n_trials: int, rng: Rng) -> Dataset:
    inputs, outputs = (
        x + rng.normal(0, size, (n_trials, *x.shape)) for x, size in zip((X, y), noise, strict=True)
    )
    return Dataset(inputs, outputs, input_channels=NAMES, output_channels=NAMES)


def fresh_noise(n_stimuli: int, noise: tuple[float, float], n_trials: int, rng: Rng) -> Dataset:
    X = _signal(n_stimuli, rng)
    return _recorded(X, X, noise, n_trials, rng)


def two_gains(n_stimuli: int, lean: float, rng: Rng) -> Dataset:
    """Gains of 3 and 0.3 on two directions. The second may lean toward the mean response."""
    X = _signal(n_stimuli, rng)
    modes = np.linalg.qr(rng.normal(size=(N_CHANNELS, 2)) + np.array([0, lean]))[0]
    return _recorded(X, X + (X @ modes * [2, -0.7]) @ modes.T, (1, 1), 4, rng)


def divisive(noise: float, rng: Rng) -> Dataset:
    """x/(1 + the stimulus's mean): generic, but of none of the forms that are fitted."""
    X = rng.gamma(2, size=(20, N_CHANNELS)) * rng.lognormal(0, 0.25, (20, 1))
    y = X / (1 + X.mean(axis=1, keepdims=True))
    return _recorded(X, y, (noise * _size(X), noise * _size(y)), 4, rng)


def no_pattern(link: str, spread: float, rng: Rng) -> Dataset:
    design = Design("stimuli", int(rng.choice([20, 48])), spread=spread, link=link)
    data = design.draw(int(rng.integers(2**31)))
    if link == "noise" and spread > 0.5:
        X, y = (1 + rng.standard_t(3, x.shape) for x in (data.inputs, data.outputs))
        return Dataset(X, y)
    return Dataset(data.inputs, data.outputs)


def planted(change: str, glomeruli: Array, rng: Rng) -> Dataset:
    """Half of the channels, against the other half changed, with noise of 0.3 of their size."""
    data = channel_halves(glomeruli / _size(glomeruli), rng)
    y = _changed(change, data.y)
    return Dataset(data.X, y + rng.normal(0, 0.3 * _size(y), y.shape))


def _size(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _changed(change: str, y: Array) -> Array:
    if change == "whitening" or change in GAINS:
        left, sizes, right = np.linalg.svd(y, full_matrices=False)
        if change == "whitening":
            return left * sizes**0.5 @ right
        sizes[:3] *= GAINS[change]
        return left * sizes @ right
    return {
        "saturation": np.tanh(y),
        "inhibition": y - 0.8 * y.mean(axis=1, keepdims=True),
        "normalisation": y / np.sqrt(np.mean(y**2, axis=1, keepdims=True)) ** 0.8,
        "offset": y + 1,
    }[change]


def two_outputs(data: Dataset, rng: Rng) -> dict[str, Dataset]:
    """One input, with either half of its output's channels."""
    halves = channel_halves(data.outputs, rng)
    return {"one": Dataset(data.X, halves.X), "other": Dataset(data.X, halves.y)}


def two_cohorts(rng: Rng) -> dict[str, Dataset]:
    """One input from six animals, with two outputs from six others each."""
    X, y = _animals()
    drawn = rng.permutation(len(X))[:18].reshape(3, 6)
    groups = [[f"animal {i}" for i in row for _ in range(N_CHANNELS)] for row in drawn]
    shared = _pooled(X[drawn[0]])
    return {
        name: Dataset(shared, _pooled(y[drawn[i]]), input_groups=groups[0], output_groups=groups[i])
        for i, name in enumerate(("one", "other"), 1)
    }


def two_sessions(same_circuit: bool, rng: Rng) -> dict[str, Dataset]:
    """The same 32 stimuli and channels, recorded twice with 4 trials."""
    X, modes = _signal(32, rng), np.linalg.qr(rng.normal(size=(N_CHANNELS, 3)))[0]
    chosen = {"before": modes[:, :2], "after": modes[:, :2] if same_circuit else modes[:, 1:]}
    return {k: _recorded(X, X + 2 * X @ u @ u.T, (0.5, 0.5), 4, rng) for k, u in chosen.items()}


def resampled_channels(data: Dataset, rng: Rng) -> tuple[Dataset, float]:
    """Channels drawn anew from those recorded, and the agreement of that population."""
    X, y = (x[:, rng.integers(x.shape[1], size=x.shape[1])] for x in (data.X, data.y))
    return Dataset(X, y), _true_agreement(data.X, data.y)


def repeated_trials(rng: Rng) -> tuple[Dataset, float]:
    """Two to five trials of a circuit's input and output, and their agreement without noise."""
    X, modes = _signal(24, rng), np.linalg.qr(rng.normal(size=(N_CHANNELS, 2)))[0]
    y = X + 2 * X @ modes @ modes.T
    return _recorded(X, y, (0.5, 0.5), int(rng.integers(2, 6)), rng), _true_agreement(X, y)


def five_animals(rng: Rng) -> tuple[Dataset, float]:
    """Five animals a layer out of 400, the same or others; and the agreement of all 400."""
    X, y = _animals()
    first = rng.integers(len(X), size=5)
    second = first if rng.integers(2) else rng.integers(len(X), size=5)
    tags = "aa" if second is first else "ab"
    groups = [[f"{tag} {i}" for i in range(5) for _ in range(N_CHANNELS)] for tag in tags]
    data = Dataset(
        _pooled(X[first]), _pooled(y[second]), input_groups=groups[0], output_groups=groups[1]
    )
    return data, _true_agreement(_pooled(X), _pooled(y))


@cache
def _animals() -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    shared = _signal(24, rng)
    X = np.array(
        [shared * rng.lognormal(0, 0.2, (24, 1)) + _signal(24, rng) / 2 for _ in range(400)]
    )
    modes = np.linalg.svd(shared, full_matrices=False)[2][1:3]
    y = X + (X @ modes.T * [1, -0.7]) @ modes
    return X + rng.normal(0, 0.5, X.shape), y + rng.normal(0, 0.5, X.shape)


def _pooled(animals: Array) -> Array:
    return np.hstack(list(animals))


def _true_agreement(X: Array, y: Array) -> float:
    pairs = np.triu_indices(len(X), 1)
    return float(np.corrcoef((X @ X.T)[pairs], (y @ y.T)[pairs])[0, 1])
