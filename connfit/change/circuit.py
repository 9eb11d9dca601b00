"""Does a circuit predict the change, for new stimuli, beyond the error?

The posterior circuit predicts each pair of stimuli from all the others. What the input explains is
removed from that prediction and from the output, and what is left of the two is multiplied. They
share their errors, so every error matrix is pushed through the prediction, and the product that
errors alone would give is subtracted.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import stdtr

from connfit._arrays import Array
from connfit.change.difference import Draws, Nuisance
from connfit.change.error_model import INPUT, OUTPUT, Measured
from connfit.change.similarity import ROUNDING, diagonals, double_centred, matrix_power
from connfit.solvers.posterior import Block, solve_posterior

_PREDICTION = 2  # its place after the input and the output
_STIMULI_FOR_SCALES = 100
_FLAT = 1e3  # an offset so large that the mean response is not constrained
_STEP = 1e-3  # along an error matrix, for the prediction's slope
_BATCH = 250_000  # entries of a layer's errors that are pushed through at a time


def p_circuit(measured: Measured) -> float:
    """The larger of two p values for a useless prediction: over replicates, and over stimuli."""
    with_prediction = _predictor(measured)
    nuisance, draws = Nuisance.of(measured, None), Draws.of(measured)

    def cleaned(matrices: Array) -> Array:
        flat = matrices.reshape(-1, *matrices.shape[-2:])
        return nuisance.removed_from(flat).reshape(matrices.shape)

    at_data = with_prediction(measured.layers[None])
    layers = cleaned(at_data)[0]
    # The products of each draw's three errors: over each stimulus's pairs, and with the layers.
    by_stimulus, with_layers = [], []
    for errors in _paired_errors(measured):
        slopes = cleaned((with_prediction(measured.layers + _STEP * errors) - at_data) / _STEP)
        by_stimulus.append(_row_products(slopes))
        with_layers.append(slopes.reshape(len(slopes), 3, -1) @ layers.reshape(3, -1).T)
    signal_by_stimulus = _row_products(layers) - draws.total(np.concatenate(by_stimulus))
    signal = signal_by_stimulus.sum(axis=0)
    if signal[INPUT, INPUT] <= 0:
        return 1.0

    seen = np.array([-signal[INPUT, OUTPUT] / signal[INPUT, INPUT], 1, 0])
    predicted = np.array([-signal[INPUT, _PREDICTION] / signal[INPUT, INPUT], 0, 1])
    evidence = signal_by_stimulus @ seen @ predicted
    if evidence.sum() <= ROUNDING**2 * signal[OUTPUT, OUTPUT]:
        return 1.0
    both_ways = np.outer(seen, predicted) + np.outer(predicted, seen)
    error, dof = draws.standard_error(np.sum(np.concatenate(with_layers) * both_ways, axis=(1, 2)))
    over_replicates = stdtr(dof, -evidence.sum() / max(error, ROUNDING**2))
    # A pair counts for two stimuli, so the usual standard error is half of the true one.
    error_over_stimuli = 2 * evidence.std(ddof=1) / np.sqrt(len(evidence))
    over_stimuli = stdtr(len(evidence) - 1, -evidence.mean() / error_over_stimuli)
    return float(max(over_replicates, over_stimuli))


def _predictor(measured: Measured) -> Callable[[Array], Array]:
    """A function that adds the prediction to pairs of layers: n × 2 × M × M to n × 3 × M × M."""
    K, C = measured.layers
    gain, offset, noise = likely_scales(K, C, measured.centred)
    # Gaps, or a matrix as the input, can leave negative eigenvalues, which no covariance has.
    rest = gain * (matrix_power(K, 1) - K) + offset + noise * np.eye(len(K))

    def with_prediction(pairs: Array) -> Array:
        prediction = left_out_similarity(gain * pairs[:, INPUT] + rest, pairs[:, OUTPUT])
        diagonals(prediction)[...] = 0
        if measured.centred:
            prediction = double_centred(prediction)
        return np.concatenate([pairs, prediction[:, None]], axis=1)

    return with_prediction


def _paired_errors(measured: Measured) -> Iterator[Array]:
    """Every draw's errors in both layers, in batches of draws × 2 × M × M."""
    step = max(_BATCH // measured.layers[0].size, 1)
    for source in measured.sources:
        n_draws = len(next(iter(source.errors.values())))
        for start in range(0, n_draws, step):
            batch = np.zeros((min(step, n_draws - start), *measured.layers.shape))
            for layer, errors in source.errors.items():
                batch[:, layer] = errors[start : start + step]
            yield batch


def _row_products(layers: Array) -> Array:
    """From … × 3 × M × M, the inner products of each stimulus's rows: … × M × 3 × 3."""
    rows = layers.swapaxes(-2, -3)
    return rows @ rows.mT


def left_out_similarity(covariance: Array, C: Array) -> Array:
    """Each pair's expected similarity, given the responses to all the other stimuli.

    With P the inverse covariance and I a pair, the two errors are (P_II)⁻¹(PY)_I, and their
    covariance is (P_II)⁻¹. The diagonal has no meaning.
    """
    P = np.asarray(np.linalg.inv(covariance), dtype=np.float64)
    PC = P @ C
    Q = PC @ P
    p, pc, q = (diagonals(x)[..., None] for x in (P, PC, Q))
    determinant = p * p.mT - P * P
    diagonals(determinant)[...] = 1
    # The first row of (P_II)⁻¹, for every pair at once.
    own, mixed = p.mT / determinant, -P / determinant
    one_side = own * PC + mixed * (pc.mT - own * q)
    return C + mixed - one_side - one_side.mT + (own * own.mT + mixed * mixed) * Q


def likely_scales(K: Array, C: Array, centred: bool) -> tuple[float, float, float]:
    """The gain, offset and noise for which gain·K + offset + noise·I makes C most likely."""
    some = slice(None, None, math.ceil(len(K) / _STIMULI_FOR_SCALES))
    root, target = matrix_power(K[some, some], 0.5), matrix_power(C[some, some], 1)
    if not (root.any() and target.any()):
        return 1.0, 1.0, 1.0
    block = Block(root, np.zeros(len(root)), target, centred)
    solution = solve_posterior([block], compression=0.0, offset=True)
    return solution.gain, _FLAT if centred else solution.offset, solution.noise
