"""The noise ceiling: the R² that the noise-free similarity would score on the held-out data."""

import numpy as np

from connfit._arrays import Array
from connfit.data.dataset import trial_mean
from connfit.evaluation.nested import Protocol
from connfit.evaluation.preparation import Prepared, matrix_similarity, prepare
from connfit.evaluation.schemes import Panel

_HALVINGS = 20
FEWEST_CHANNELS = 4


def noise_ceiling(panel: Panel, protocol: Protocol) -> tuple[float, str] | None:
    """The ceiling and its source, ``trials`` or ``channels``; None if the data allow neither.

    Where trials or channels are held out, the noise is that of one fold's share of them.
    """
    unit = protocol.scheme.unit
    share = 1.0 if unit == "stimuli" else 1 / protocol.scheme.n_folds(panel)
    fitted = prepare(panel, protocol.preprocessor, joint=False)
    mean = trial_mean(panel.outputs)
    pairs = np.triu_indices(panel.n_stimuli, 1)
    repeated = np.mean((~np.isnan(panel.outputs)).sum(axis=0) > 1) > 0.5
    if unit != "channels" and repeated:
        source, rng = "trials", np.random.default_rng([protocol.seed, 4])
        noises = [_trial_noise(panel, fitted, mean, rng) for _ in range(_HALVINGS)]
        linear, quadratic = np.mean(noises, axis=0)
    elif unit != "trials" and fitted.output_scaler is not None and mean.shape[1] >= FEWEST_CHANNELS:
        source, quadratic = "channels", 0.0
        linear = _channel_noise(fitted.output_scaler.transform(mean))[pairs].mean()
    else:
        return None
    signal = max(np.var(_similarity(mean, panel, fitted)[pairs]) - linear - quadratic, 0.0)
    total = signal + linear / share + quadratic / share**2
    return (float(signal / total), source) if total > 0 else None


def _similarity(outputs: Array, panel: Panel, fitted: Prepared) -> Array:
    if fitted.output_scaler is None:
        return matrix_similarity(outputs, panel.kind, fitted.input_scaler)
    y = fitted.output_scaler.transform(outputs)
    return y @ y.T


def _channel_noise(y: Array) -> Array:
    """Each pair's squared difference between halves of the channels, averaged over all halves."""
    n = y.shape[1]
    return np.maximum((y**2 @ (y**2).T - (y @ y.T) ** 2 / n) * n / (n - 1), 0)


def _trial_noise(
    panel: Panel, fitted: Prepared, mean: Array, rng: np.random.Generator
) -> tuple[float, float]:
    """The noise variance of the similarity: signal × noise, which falls as 1/trials, and
    noise × noise, which falls as its square."""
    outputs = panel.outputs[rng.permutation(len(panel.outputs))]
    present = ~np.isnan(outputs)
    odd = present & (present.cumsum(axis=0) % 2 == 1)
    even = present & ~odd
    n_odd, n_even = odd.sum(axis=0), even.sum(axis=0)
    difference = outputs.sum(axis=0, where=odd) / n_odd
    difference -= outputs.sum(axis=0, where=even) / np.maximum(n_even, 1)
    # So scaled, the halves' difference is distributed as the noise in the mean of all trials.
    noise = difference * np.sqrt(n_odd * n_even) / (n_odd + n_even)
    above, middle, below = (_similarity(mean + sign * noise, panel, fitted) for sign in (1, 0, -1))
    pairs = np.triu_indices(len(mean), 1)
    first = float(np.var((above - below)[pairs] / 2))
    second = float(np.var(((above + below) / 2 - middle)[pairs]))
    # The mean is itself noisy, which puts twice the second term into the first.
    return max(first - 2 * second, 0.0), second
