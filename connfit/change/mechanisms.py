"""Generic mechanisms: changes to the input that need no knowledge of which channel is which."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, minimize_scalar

from connfit._arrays import Array
from connfit.change.similarity import (
    ROUNDING,
    Moments,
    diagonals,
    double_centred,
    matrix_power,
    moments_of,
    standardised_pairs,
)
from connfit.data.layer import Layer

Setting = Mapping[str, float]


class Mechanism(NamedTuple):
    """One mechanism with one parameter.

    Attributes:
        rest, low, high: the parameter at which it does nothing, and the range that is tried.
        needs_channels: whether it needs responses, and cannot be applied to a matrix.
        form: what it does, in words.
        below_rest, above_rest: what it is called on either side of its resting value.
    """

    rest: float
    low: float
    high: float
    needs_channels: bool
    form: str
    below_rest: str
    above_rest: str


# In the order in which they are applied.
MECHANISMS = {
    "saturation": Mechanism(
        rest=1,
        low=0.2,
        high=2,
        needs_channels=True,
        form="Each response is raised to the power p, and keeps its sign.",
        below_rest="saturation",
        above_rest="sharpening",
    ),
    "inhibition": Mechanism(
        rest=0,
        low=-1,
        high=1,
        needs_channels=True,
        form="α times the stimulus's mean response is subtracted.",
        below_rest="global excitation",
        above_rest="global inhibition",
    ),
    "normalisation": Mechanism(
        rest=0,
        low=-0.5,
        high=1,
        needs_channels=False,
        form="Each pattern is divided by its strength to the power q.",
        below_rest="amplification of strong stimuli",
        above_rest="normalisation",
    ),
    "offset": Mechanism(
        rest=0,
        low=-1,
        high=2,
        needs_channels=True,
        form="c times the typical response is added.",
        below_rest="a negative offset",
        above_rest="an offset",
    ),
    "whitening": Mechanism(
        rest=0,
        low=-0.25,
        high=0.75,
        needs_channels=False,
        form="The similarity matrix is raised to the power 1 − w, which evens out its directions.",
        below_rest="amplification of the leading directions",
        above_rest="whitening",
    ),
}


def signed_power(responses: Array, power: float) -> Array:
    """Saturation, which is the one mechanism that must be applied before the moments are taken."""
    return responses if power == 1 else np.copysign(np.abs(responses) ** power, responses)


def transformed(moments: Moments, setting: Setting) -> Array:
    """The similarity after every mechanism but saturation. Leading axes are kept."""
    K, means = moments
    alpha, q = setting.get("inhibition", 0), setting.get("normalisation", 0)
    offset, gamma = setting.get("offset", 0), setting.get("whitening", 0)
    if alpha and means is not None:
        K = K - alpha * (2 - alpha) * means[..., None] * means[..., None, :]
        means = (1 - alpha) * means
    if q:
        squares = diagonals(K)
        is_silent = squares <= ROUNDING**2 * np.abs(squares).max(axis=-1, keepdims=True)
        factors = np.where(is_silent, 1.0, squares) ** (-q / 2)
        K = K * factors[..., None] * factors[..., None, :]
        means = None if means is None else means * factors
    if offset and means is not None:
        shift = offset * np.sqrt(np.abs(diagonals(K).mean(axis=-1, keepdims=True)))
        rows = shift * (means + shift / 2)
        K = K + rows[..., None] + rows[..., None, :]
    if gamma:
        K = matrix_power(K, 1 - gamma)
    return K


class MechanismFit(NamedTuple):
    """Some mechanisms' parameters, and the plain correlation with the output that they reach."""

    setting: Setting
    correlation: float


def fit_mechanisms(
    layer: Layer, C: Array, centred: bool
) -> tuple[dict[str, MechanismFit], MechanismFit]:
    """Each mechanism alone, and all together, to maximise the input's plain correlation with C.

    The agreement would be no criterion for a fit: it can be raised by destroying the reliability.

    Args:
        centred: whether similarities are compared without the mean stimulus.
    """
    mean, target = layer.mean, standardised_pairs(C)

    @cache
    def saturated(power: float) -> Moments:
        if layer.is_matrix:
            return Moments(double_centred(mean) if centred else mean)
        return moments_of(signed_power(mean, power))

    def misfit(setting: Setting) -> Array:
        K = transformed(saturated(setting.get("saturation", 1.0)), setting)
        return standardised_pairs(double_centred(K) if centred else K) - target

    def fit_at(setting: Setting) -> MechanismFit:
        residual = misfit(setting)
        return MechanismFit(setting, 1 - float(residual @ residual) / 2)

    def fit_alone(name: str) -> MechanismFit:
        mechanism = MECHANISMS[name]
        best = minimize_scalar(
            lambda parameter: -fit_at({name: parameter}).correlation,
            bounds=(mechanism.low, mechanism.high),
            options={"xatol": 0.01},
        )
        if -best.fun <= at_rest + ROUNDING**2:
            return MechanismFit({name: mechanism.rest}, at_rest)
        return MechanismFit({name: float(best.x)}, -float(best.fun))

    at_rest = fit_at({}).correlation
    names = [name for name, x in MECHANISMS.items() if not (x.needs_channels and layer.is_matrix)]
    alone = {name: fit_alone(name) for name in names}
    best_alone = max(alone.values(), key=lambda fit: fit.correlation)
    joint = least_squares(
        lambda parameters: misfit(dict(zip(names, parameters, strict=True))),
        [best_alone.setting.get(name, MECHANISMS[name].rest) for name in names],
        bounds=(
            [MECHANISMS[name].low for name in names],
            [MECHANISMS[name].high for name in names],
        ),
        method="dogbox",
        ftol=1e-3,
        max_nfev=10,
    )
    together = fit_at(dict(zip(names, joint.x.tolist(), strict=True)))
    if together.correlation > best_alone.correlation + ROUNDING**2:
        return alone, together
    return alone, best_alone
