"""Data whose answer is known, for the calibration of the verdict and of the modes.

Each function draws a data set from a generator, which is its last argument.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from connfit import Dataset, load_chae2019, load_pashkovski2020, simulate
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
    inputs = [(data.inputs, data.input.groups) for data in (chae[0], cortex[0])]
    return inputs + [(data.outputs, data.output.groups) for data in chae + cortex]


# Layers that do not differ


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
    return _distances(inputs, outputs, "sqeuclidean")


def _distances(inputs: Array, outputs: Array, measure: str) -> Dataset:
    return Dataset(
        inputs,
        outputs,
        input_kind="dissimilarity",
        output_kind="dissimilarity",
        input_measure=measure,
        output_measure=measure,
    )


def correlation_matrices(gains: Sequence[float], as_distances: bool, rng: Rng) -> Dataset:
    """Eight subjects a layer, with stimuli of unequal strength and far more noise in the output."""
    signal = _signal(24, rng) * rng.lognormal(0, 0.4, (24, 1))
    changed = rescaled_directions(signal - signal.mean(axis=1, keepdims=True), gains)[0]
    inputs, outputs = (
        np.array([np.corrcoef(x + rng.normal(0, noise, x.shape)) for _ in range(8)])
        for x, noise in ((signal, 0.3), (changed, 1.0))
    )
    if as_distances:
        return _distances(1 - inputs, 1 - outputs, "correlation")
    return Dataset(inputs, outputs, input_kind="similarity", output_kind="similarity")


def large_baseline(size: float, rng: Rng) -> Dataset:
    """Fresh noise, where each of the output's channels also has a baseline of about this size."""
    data = fresh_noise(24, (0.5, 0.5), 4, rng)
    return data.replace(outputs=data.outputs + size * rng.lognormal(0, 0.3, N_CHANNELS))


def missing_trials(rng: Rng) -> Dataset:
    """Fresh noise with 9 trials against 4, of which each stimulus lacks about a third."""
    data = fresh_noise(24, (0.7, 0.5), 9, rng)
    inputs, outputs = data.inputs, data.outputs[:4]
    for values in (inputs, outputs):
        values[1:][rng.random(values[1:].shape[:2]) < 0.4] = np.nan
    return data.replace(inputs=inputs, outputs=outputs)


# Layers that are recorded together, or that come from the same cells


class Planted(NamedTuple):
    """Data with known modes: their gains, and their loadings (modes × stimuli) if known."""

    data: Dataset
    gains: Sequence[float]
    loadings: Array | None


def rescaled_directions(
    responses: Array, gains: Sequence[float], first: int = 1
) -> tuple[Array, Array]:
    """With the second, third, … leading directions scaled by the gains; and their loadings.

    Args:
        first: 0 starts at the leading direction, which is close to the mean response.
    """
    left, sizes, right = np.linalg.svd(responses, full_matrices=False)
    chosen = slice(first, first + len(gains))
    sizes[chosen] *= gains
    return left * sizes @ right, left[:, chosen].T


def modes_on_halves(responses: Array, gains: Sequence[float], rng: Rng, first: int = 1) -> Planted:
    """Half of a recorded layer's channels, against the other half after a circuit."""
    one, other = np.array_split(rng.permutation(responses.shape[1]), 2)
    changed, loadings = rescaled_directions(responses, gains, first)
    return Planted(Dataset(responses[:, one], changed[:, other]), gains, loadings)


def _tuning(n_stimuli: int, n_channels: int, rng: Rng) -> Array:
    return simulate(n_channels, n_stimuli, 1, noise=0, seed=int(rng.integers(2**31))).X


def simultaneous(
    fluctuation: float, drift: float, n_trials: int, gains: Sequence[float], rng: Rng
) -> Planted:
    """Two samples of 120 cells, recorded together. The animal's state scales each trial in both.

    Args:
        fluctuation: the s.d. of that state, and of a second factor that only the output has.
        drift: how far the state rises over the session, whose stimuli come in random order.
    """
    signal = _tuning(24, 240, rng)
    changed, loadings = rescaled_directions(signal, gains)
    shared, own = 1 + fluctuation * rng.normal(size=(2, n_trials, 24, 1))
    times = np.linspace(-1, 1, n_trials * 24).reshape(n_trials, 24)
    shared *= 1 + drift * rng.permuted(times, axis=1)[..., None]
    inputs, outputs = signal[:, :120] * shared, changed[:, 120:] * shared * own
    inputs, outputs = (x + rng.normal(0, 0.5, x.shape) for x in (inputs, outputs))
    return Planted(Dataset(inputs, outputs), gains, loadings)


def simultaneous_fields(rng: Rng) -> Dataset:
    """The same with no change, where each layer is labelled as four fields of view."""
    data = simultaneous(0.3, 0, 6, (), rng).data
    return data.replace(
        input_groups=[f"field {i % 4}" for i in range(120)],
        output_groups=[f"field {4 + i % 4}" for i in range(120)],
    )


@cache
def _residuals(path: Path) -> tuple[Array, Array]:
    recorded = np.load(path)
    return recorded["V1"] / recorded["V1"].std(), recorded["V2"] / recorded["V2"].std()


def trial_noise(path: Path, signal: float, rng: Rng) -> Dataset:
    """Real noise of V1 and V2, recorded together, dealt to 20 made-up stimuli.

    Args:
        path: an .npz with ``V1`` and ``V2``, each 400 trials × cells.
        signal: the size of one simulated geometry that is added to both.
    """
    order = rng.permutation(400)
    inputs, outputs = (area[order].reshape(20, 20, -1) for area in _residuals(path))
    n_inputs = inputs.shape[2]
    tuned = signal * _tuning(20, n_inputs + outputs.shape[2], rng)
    return Dataset(inputs + tuned[:, :n_inputs], outputs + tuned[:, n_inputs:])


def simulated(
    shape: tuple[int, int, int], weights: Sequence[float], rng: Rng, **settings: float
) -> Planted:
    """``simulate`` for channels × stimuli × trials, by default with a diagonal of ones."""
    arguments = {"weights": weights, "diagonal_spread": 0, "seed": int(rng.integers(2**31))}
    data = simulate(*shape, **arguments | settings)  # type: ignore[arg-type]
    assert data.planted is not None
    gains, loadings = (1 + data.planted.weights).tolist(), None
    if "n_animals" not in settings:
        noise_free = simulate(*shape, noise=0, **arguments | settings)  # type: ignore[arg-type]
        loadings = data.planted.modes @ noise_free.X.T
    return Planted(data, gains, loadings)


def same_cells(kept: float, weights: Sequence[float], rng: Rng) -> Planted:
    """The output comes from a share of the input's very cells, in another order and unnamed."""
    data, gains, loadings = simulated((90, 36, 5), weights, rng)
    columns = rng.permutation(90)[: int(90 * kept)]
    return Planted(Dataset(data.inputs, data.outputs[..., columns]), gains, loadings)


def animals(n_animals: int, weights: Sequence[float], rng: Rng) -> Planted:
    """Each animal has both layers, with the same 60 named channels."""
    return simulated((60, 32, 4), weights, rng, n_animals=n_animals)


def animals_with_shuffled_output(weights: Sequence[float], rng: Rng) -> Dataset:
    """Three animals, whose channels have no names and stand in another order in the output."""
    data = animals(3, weights, rng).data
    output = data.output.with_channels(rng.permutation(180).tolist())
    return Dataset(
        data.inputs, output.values, input_groups=data.input.groups, output_groups=output.groups
    )


def partly_paired_animals(n_both: int, weights: Sequence[float], rng: Rng) -> Dataset:
    """Some animals have both layers. One more has only the input, and another only the output."""
    data = animals(n_both + 2, weights, rng).data
    n_channels = data.inputs.shape[2]
    data = data.with_layer("input", data.input.with_channels(range(n_channels - 60)))
    return data.with_layer("output", data.output.with_channels(range(60, n_channels)))


# Panels with noise, mechanisms and circuits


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


# Two conditions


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


# Layers whose true agreement is known


def resampled_channels(data: Dataset, rng: Rng) -> tuple[Dataset, float]:
    """Channels drawn anew from those recorded, and the agreement of that population."""
    X, y = (x[:, rng.integers(x.shape[1], size=x.shape[1])] for x in (data.X, data.y))
    return Dataset(X, y), _true_agreement(data.X, data.y)


def repeated_trials(rng: Rng) -> tuple[Dataset, float]:
    """Two to five trials of a circuit's input and output, and their agreement without noise."""
    X, modes = _signal(24, rng), np.linalg.qr(rng.normal(size=(N_CHANNELS, 2)))[0]
    y = X + 2 * X @ modes @ modes.T
    return _recorded(X, y, (0.5, 0.5), int(rng.integers(2, 6)), rng), _true_agreement(X, y)


def few_animals(n_animals: int, rng: Rng) -> tuple[Dataset, float]:
    """A few animals a layer out of 400, the same or others; and the agreement of all 400."""
    X, y = _animals()
    first = rng.integers(len(X), size=n_animals)
    second = first if rng.integers(2) else rng.integers(len(X), size=n_animals)
    tags = "aa" if second is first else "ab"
    groups = [[f"{tag} {i}" for i in range(n_animals) for _ in range(N_CHANNELS)] for tag in tags]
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
