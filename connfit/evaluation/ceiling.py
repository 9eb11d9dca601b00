"""The noise ceiling: the R² that the noise-free similarity would score on the held-out data."""

from dataclasses import dataclass, replace

import numpy as np

from connfit._arrays import Array
from connfit.data.layer import trial_mean
from connfit.evaluation.folds import CrossValidation, TrainingSet, matrix_similarity
from connfit.evaluation.splits import LayerArrays, count_folds

FEWEST_CHANNELS = 4
_HALVINGS = 20
_FLIPS = 199

_FROM_HELD_OUT_CHANNELS = (
    "The noise ceiling comes from halves of the output's channels. It is what the similarity of a "
    "much larger population of such channels would score, with any noise that they share."
)
_FROM_CHANNELS = (
    "The noise ceiling comes from halves of the output's channels. It assumes that they are a "
    "random sample of similar cells, with independent noise. It is too low for identified cell "
    "types, and too high if noise is shared."
)
_FROM_TRIALS = (
    "The noise ceiling comes from halves of the output's trials. It assumes that the noise is "
    "independent between trials and between stimuli, and ignores the input's."
)


@dataclass(frozen=True)
class Ceiling:
    """The ceiling with what it assumes, or no value and the reason."""

    value: float | None
    note: str


def noise_ceiling(
    arrays: LayerArrays, validation: CrossValidation, source: str = "auto"
) -> Ceiling:
    """Estimate the noise from repeated trials or, where that is sound, from the channels.

    Channels are noisy copies of each other only if they are independent draws from one
    population. That is so by construction when a random share of them is held out, and otherwise
    only the user can know it, and says so with ``source="channels"``.
    """
    cv = validation.cv
    if source == "none":
        return _none("uncertainty.ceiling is none")
    if cv.name == "channel_groups":
        return _none("animals differ by more than noise, so nothing here measures the noise alone")
    train = replace(validation.unadjusted(), trials="average").prepare(arrays)
    mean = trial_mean(arrays.outputs)
    n_trials = (~np.isnan(arrays.outputs)).sum(axis=0)

    if cv.name == "channels" or (source == "channels" and cv.name != "trials"):
        if train.output_scaler is None or mean.shape[1] < FEWEST_CHANNELS:
            return _none(f"halving the channels needs responses of {FEWEST_CHANNELS} or more")
        noise = _channel_noise(train.output_scaler.applied_to(mean))
        linear, quadratic = _above_diagonal(noise).mean(), 0.0
        note = _FROM_HELD_OUT_CHANNELS if cv.name == "channels" else _FROM_CHANNELS
    elif np.mean(n_trials > 1) > 0.5:
        rng = np.random.default_rng([validation.seed, 4])
        # Many stimuli have so many pairs that a few halvings are enough.
        halvings = int(np.clip(2000 // arrays.n_stimuli, 4, _HALVINGS))
        noises = [_trial_noise(arrays, train, mean, rng) for _ in range(halvings)]
        linear, quadratic = np.mean(noises, axis=0)
        has_responses = arrays.output_kind == "responses"
        if has_responses and _shared_by_stimuli(arrays.outputs - mean, mean, rng):
            return _none(
                "the stimuli of one trial share a part of their noise, such as an offset, so "
                "halves of the trials do not measure it"
            )
        note = _FROM_TRIALS
    else:
        return _none("it needs repeated trials of the output")

    # Held-out trials or channels are only one fold's share of the data, and so are noisier.
    share = 1.0 if cv.unit == "stimuli" else 1 / count_folds(arrays, cv)
    signal = max(np.var(_pairs(mean, arrays, train)) - linear - quadratic, 0.0)
    total = signal + linear / share + quadratic / share**2
    return Ceiling(float(signal / total), note) if total > 0 else _none("the output does not vary")


def _none(reason: str) -> Ceiling:
    return Ceiling(None, f"No noise ceiling: {reason}.")


def _shared_by_stimuli(residuals: Array, mean: Array, rng: np.random.Generator) -> bool:
    """Whether a trial's noise adds up over its stimuli more than it does with their signs flipped
    at random, at the 1% level. The noise is measured by what it does to the similarities."""
    signs = np.vstack([np.ones(len(mean)), rng.choice([-1.0, 1.0], (_FLIPS, len(mean)))])
    sizes = np.zeros(len(signs))
    for trial in residuals:
        sizes += np.sum((signs @ np.nan_to_num(trial) @ mean.T) ** 2, axis=1)
    noisy = np.nanmax(np.abs(residuals)) > 1e-12 * np.abs(mean).max()
    return bool(noisy and np.mean(sizes >= sizes[0]) <= 0.01)


def _pairs(outputs: Array, arrays: LayerArrays, train: TrainingSet) -> Array:
    """The similarity of each pair of stimuli."""
    if train.output_scaler is None:
        return _above_diagonal(matrix_similarity(outputs, arrays.output_kind, train.input_scaler))
    y = train.output_scaler.applied_to(outputs)
    return _above_diagonal(y @ y.T)


def _above_diagonal(matrix: Array) -> Array:
    return matrix[~np.tri(len(matrix), dtype=bool)]


def _channel_noise(y: Array) -> Array:
    """Each pair's squared difference between halves of the channels, averaged over all halves."""
    n = y.shape[1]
    return np.maximum((y**2 @ (y**2).T - (y @ y.T) ** 2 / n) * n / (n - 1), 0)


def _trial_noise(
    arrays: LayerArrays, train: TrainingSet, mean: Array, rng: np.random.Generator
) -> tuple[float, float]:
    """The noise variance of the similarity: signal × noise, which falls as 1/trials, and
    noise × noise, which falls as its square."""
    outputs = arrays.outputs[rng.permutation(len(arrays.outputs))]
    present = ~np.isnan(outputs)
    odd = present & (present.cumsum(axis=0) % 2 == 1)
    even = present & ~odd
    n_odd, n_even = odd.sum(axis=0), even.sum(axis=0)
    difference = outputs.sum(axis=0, where=odd) / n_odd
    difference -= outputs.sum(axis=0, where=even) / np.maximum(n_even, 1)
    # So scaled, the halves' difference is distributed as the noise in the mean of all trials.
    noise = difference * np.sqrt(n_odd * n_even) / (n_odd + n_even)
    above, middle, below = (_pairs(mean + sign * noise, arrays, train) for sign in (1, 0, -1))
    linear = float(np.var(above - below) / 4)
    quadratic = float(np.var((above + below) / 2 - middle))
    # The mean is itself noisy, which puts twice the second term into the first.
    return max(linear - 2 * quadratic, 0.0), quadratic
