"""Is the change of geometry the same in two conditions?

A condition's change is the part of its output's similarity that its input's does not explain.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.change import agreement, obstacles
from connfit.change.layers import centring_for, choose_stimuli, layer_of
from connfit.change.replicates import Splits, choose_units
from connfit.data.dataset import LAYERS, Dataset
from connfit.solvers.threads import threads_for


def compare_changes(
    pair: Mapping[str, Dataset], replicates: str = "auto", seed: int = 0, center: str = "none"
) -> tuple[dict[str, Any], list[str]]:
    """The agreement of two changes, with its interval and ``p_differ``; and what limits them.

    The two data sets list the same stimuli in the same order. All four layers are split together,
    so a shared input or animal is in the same half throughout.
    """
    datasets = list(pair.values())
    rows, notes = np.arange(len(datasets[0].stimuli)), []
    for data in datasets:
        rows, remarks = choose_stimuli(data, rows, seed)
        notes += remarks
    center = centring_for(datasets, center)
    layers, units = [], []
    for name, data in pair.items():
        own = [layer_of(data, role, rows).with_centring(center) for role in LAYERS]
        units += choose_units(data, own, replicates)
        layers += [replace(layer, role=f"{name} {layer.role}") for layer in own]
    if ("trials" in units[:2]) != ("trials" in units[2:]) and replicates == "auto":
        units = ["channels" if unit == "trials" else unit for unit in units]
    with threads_for(len(rows)):
        if (obstacle := obstacles.in_the_layers(layers)) is None:
            found, obstacle = _run_test(Splits(layers, units, seed), list(pair))
    if obstacle:
        return {}, [*notes, f"There is no agreement, because {obstacle}."]
    if np.isnan(found["agreement_low"]):
        notes.append("There are too few replicates for an interval on the agreement.")
    return found | {"replicates": " and ".join(dict.fromkeys(units))}, notes


def _run_test(splits: Splits, names: list[str]) -> tuple[dict[str, float], str | None]:
    if obstacle := obstacles.in_the_splits(splits):
        return {}, obstacle
    products = agreement.split_products(splits)
    if obstacle := obstacles.in_the_halves(splits, products):
        return {}, obstacle
    for name, own in zip(names, (slice(0, 4), slice(4, 8)), strict=True):
        if (p := agreement.p_different(products[..., own, own], splits)) > agreement.LEVEL:
            return {}, f"no change is shown in {name} (p = {p:.2g})"
    if np.isnan(value := _agreement_of_changes(agreement.across_halves(products))):
        return {}, "a change is too small to be measured"
    low, high = agreement.interval(splits, products, _agreement_of_changes)
    p = agreement.p_different(_products_of_changes(products), splits)
    return {"agreement": value, "agreement_low": low, "agreement_high": high, "p_differ": p}, None


def _agreement_of_changes(products: Array) -> float:
    """From the 4 × 4 products, without noise, of an input, its output, and another such pair."""
    weights = np.zeros((2, 4))
    for row, K in enumerate((0, 2)):
        weights[row, K : K + 2] = -products[K, K + 1] / products[K, K], 1
    return agreement.correlation(weights @ products @ weights.T)


def _products_of_changes(products: Array) -> Array:
    """Those of R = C·⟨K₁,K₂⟩ − K·⟨K′,C⟩ in each half, where K′ is the other half's input."""
    totals = products.sum(axis=1)
    weights = np.zeros((len(products), 1, 4, 8))
    for row, (K, other) in enumerate(((0, 1), (1, 0), (4, 5), (5, 4))):
        shared, C = totals[:, K, other], K + 2
        weights[:, 0, row, C] = np.maximum(shared, 0)
        weights[:, 0, row, K] = np.where(shared > 0, -totals[:, other, C], 0)
    return weights @ products @ weights.mT
