"""Generic mechanisms: changes to the input that need no knowledge of which channel is which."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares, minimize_scalar

from connfit._arrays import Array
from connfit.change.agreement import ROUNDING
from connfit.change.layers import (
    Layer,
    Moments,
    diagonals,
    matrix_power,
    mean_present,
    moments_of,
    without_gaps,
)
from connfit.change.replicates import Splits, signed_power

Setting = Mapping[str, float]


class Mechanism(NamedTuple):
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
        1, 0.2, 2, True, "each response to the power p", "saturation", "sharpening"
    ),
    "inhibition": Mechanism(
        0, -1, 1, True, "less α times the stimulus's mean", "global excitation", "global inhibition"
    ),
    "normalisation": Mechanism(
        0, -0.5, 1, False, "over the stimulus's strength to the power q",
        "amplification of strong stimuli", "normalisation",
    ),
    "offset": Mechanism(
        0, -1, 2, True, "plus c times the typical response", "a negative offset", "an offset"
    ),
    "whitening": Mechanism(
        0, -0.25, 0.75, False, "the similarity matrix to the power 1 − γ",
        "amplification of the leading directions", "whitening",
    ),
}  # fmt: skip


def transformed(moments: Moments, setting: Setting) -> Array:
    """The similarity after every mechanism but saturation, which comes before the moments."""
    K, means = moments
    if means is not None and (alpha := setting.get("inhibition")):
        K = K - alpha * (2 - alpha) * means[..., None] * means[..., None, :]
        means = (1 - alpha) * means
    if q := setting.get("normalisation"):
        squares = diagonals(K)
        silent = ~(squares > ROUNDING**2 * np.fmax.reduce(squares, axis=-1, keepdims=True))
        factors = np.where(silent, 1.0, squares) ** (-q / 2)
        K = K * factors[..., None] * factors[..., None, :]
        means = None if means is None else means * factors
    if means is not None and (c := setting.get("offset")):
        shift = c * np.sqrt(np.abs(mean_present(diagonals(K), -1)))[..., None]
        rows = shift * (means + shift / 2)
        K = K + rows[..., None] + rows[..., None, :]
    if gamma := setting.get("whitening"):
        K = np.where(np.isnan(K), np.nan, matrix_power(without_gaps(K), 1 - gamma))
    return K


def transformed_halves(splits: Splits, batch: slice, setting: Setting) -> Array:
    """Each half of the input is transformed by itself, so that their noise stays independent."""
    return transformed(splits.halves(0, batch, setting.get("saturation", 1.0)), setting)


class Fit(NamedTuple):
    setting: Setting
    correlation: float


def fit_mechanisms(layer: Layer, C: Array) -> tuple[dict[str, Fit], Fit]:
    """Each alone, best first, and all together, by the plain correlation with the output.

    The agreement would be no criterion: it can be raised by destroying the reliability.
    """

    @cache
    def saturated(power: float) -> Moments:
        return layer.moments if power == 1 else moments_of(signed_power(layer.mean, power))

    pairs = np.flatnonzero(np.triu(~np.isnan(layer.moments.similarity + C), 1))

    def standardised(similarity: Array) -> Array:
        values = similarity.take(pairs)
        values -= values.sum() / len(values)
        return values / (np.sqrt(values @ values) or 1.0)

    target = standardised(C)

    def misfit(setting: Setting) -> Array:
        K = transformed(saturated(setting.get("saturation", 1.0)), setting)
        return standardised(K) - target

    def fit_at(setting: Setting) -> Fit:
        residual = misfit(setting)
        return Fit(setting, 1 - float(residual @ residual) / 2)

    def fit_alone(name: str) -> Fit:
        each = MECHANISMS[name]
        found = minimize_scalar(
            lambda x: -fit_at({name: x}).correlation,
            bounds=(each.low, each.high),
            options={"xatol": 0.01},
        )
        if -found.fun <= at_rest + ROUNDING**2:
            return Fit({name: each.rest}, at_rest)
        return Fit({name: float(found.x)}, -float(found.fun))

    at_rest = fit_at({}).correlation
    names = [name for name, x in MECHANISMS.items() if not (x.needs_channels and layer.is_matrix)]
    fits = {name: fit_alone(name) for name in names}
    alone = dict(sorted(fits.items(), key=lambda item: -item[1].correlation))
    best = next(iter(alone.values()))
    rest, low, high = np.array([MECHANISMS[name][:3] for name in names]).T
    start = [best.setting.get(name, x) for name, x in zip(names, rest, strict=True)]
    joint = least_squares(
        lambda x: misfit(dict(zip(names, x, strict=True))),
        start,
        bounds=(low, high),
        method="dogbox",
        ftol=1e-3,
        max_nfev=10,
    )
    together = fit_at(dict(zip(names, joint.x.tolist(), strict=True)))
    return alone, together if together.correlation > best.correlation + ROUNDING**2 else best
