"""Metrics: numbers under flat names. None marks one that does not apply."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Metrics = dict[str, float | None]


def per_mode(name: str, values: Any, mean: bool = True) -> Metrics:
    """``name_1``, ``name_2`` and so on, with ``name_mean``."""
    found = {f"{name}_{i}": value for i, value in enumerate(values, 1) if value is not None}
    return found | ({f"{name}_mean": np.mean(list(found.values()))} if mean and found else {})


def each_mode(metrics: Mapping[str, float], name: str) -> list[float]:
    """The values of ``name_1``, ``name_2`` and so on."""
    values: list[float] = []
    while (key := f"{name}_{len(values) + 1}") in metrics:
        values.append(metrics[key])
    return values


def ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole > 0 else None
