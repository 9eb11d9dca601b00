"""Put the output on the input's scale, which a scikit-learn pipeline cannot do.

A penalised circuit stays near the identity, and so predicts similarities of the input's size. That
fails in two ways when a pipeline has transformed X and left y as it was. If y is much smaller than
X, every prediction is far too large. If X has lost its mean stimulus, no circuit can give y's.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.errors import ConnfitWarning, InputError

# By default, an output whose norm is below these shares of the input's gets a warning, or is
# refused. A large output does no such harm: the circuit then predicts too little, which costs no
# more than predicting 0.
_DOUBTFUL_OUTPUT = 1 / 3
_SMALLEST_OUTPUT = 1 / 10
# Loose enough for data that were standardised in float32.
_ROUNDING = 1e-4
# So few channels nearly always settle a question, without a pass over the whole of a large X.
_FIRST_CHANNELS = 100


@dataclass(frozen=True, eq=False)
class TargetScaling:
    """What a fit does to y before it takes C = y yᵀ.

    Attributes:
        mean: what is taken from each stimulus: y's mean over the stimuli, or 0.
        rescale: whether y is then scaled to the Frobenius norm of X.
    """

    mean: Array | float = 0.0
    rescale: bool = False


def choose_scaling(setting: bool | str, X: Array, y: Array, target: str) -> TargetScaling:
    """Apply a model's ``scale_target`` to its training data.

    Args:
        setting: true, false or ``"auto"``.
        X: stimuli × input channels.
        y: stimuli × output channels, or their similarity if ``target`` is ``"precomputed"``.

    Raises:
        InputError: if the setting is ``"auto"``, and y is too small to be fitted as it is.
    """
    if not setting:
        return TargetScaling()
    mean: Array | float = 0.0
    if target == "responses" and _is_centred(X):
        mean = y.mean(axis=0)
    if setting != "auto" or _is_standardised(X):
        return TargetScaling(mean, rescale=True)
    _check_large_enough(X, y - mean if np.ndim(mean) else y, target)
    return TargetScaling(mean, rescale=False)


def _is_centred(X: Array) -> bool:
    """Whether every channel has a mean of 0 over the stimuli."""
    for channels in (X[:, :_FIRST_CHANNELS], X):
        means = channels.mean(axis=0)
        if len(X) * (means @ means) > _ROUNDING**2 * _squared_norm(channels):
            return False
    return True


def _is_standardised(X: Array) -> bool:
    """Whether every channel that varies has a variance of 1, so that X has no units left."""
    for channels in (X[:, :_FIRST_CHANNELS], X):
        variances = channels.var(axis=0)[np.ptp(channels, axis=0) > 0]
        if np.any(np.abs(variances - 1) > _ROUNDING):
            return False
    return len(variances) > 0


def _check_large_enough(X: Array, y: Array, target: str) -> None:
    if y.shape[1] == 1:
        # scikit-learn requires that an estimator fit a single column of any size.
        return
    output_size = np.trace(y) if target == "precomputed" else _squared_norm(y)
    if output_size <= 0:
        return
    ratio = np.sqrt(output_size / _squared_norm(X))
    message = (
        f"The output is only {ratio:.1g} times as large as the input, so a circuit near the "
        "identity predicts similarities that are far too large. If the layers are in different "
        "units, or a pipeline has rescaled X, give the model scale_target=True. If the output "
        "really is so much weaker, give it scale_target=False."
    )
    if ratio < _SMALLEST_OUTPUT:
        raise InputError(message)
    if ratio < _DOUBTFUL_OUTPUT:
        warnings.warn(message, ConnfitWarning, stacklevel=2)


def _squared_norm(array: Array) -> float:
    entries = array.ravel(order="K")
    return float(entries @ entries)
