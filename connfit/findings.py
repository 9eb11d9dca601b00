"""What every step of an analysis returns, and all that a run stores of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

# Numbers under flat names. None marks one that does not apply.
Metrics = dict[str, float | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Findings:
    """Named numbers, tables, arrays and sentences. ``a | b`` joins those of two steps.

    Attributes:
        metrics: numbers, under the flat names that MLflow shows. One that is None or not finite
            does not apply, and is left out.
        tables: each is also written as ``NAME.csv``. One that is None or has no rows is left out.
        arrays: what figures and later comparisons need, as numbers or text. None is left out.
        texts: sentences and labels.
        notes: what was done to the data, and the limits that were met.
    """

    metrics: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, "pd.DataFrame | Any"] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        tables = {
            name: table for name, table in self.tables.items() if table is not None and len(table)
        }
        arrays = {
            name: np.asarray(values) for name, values in self.arrays.items() if values is not None
        }
        object.__setattr__(self, "metrics", applicable(self.metrics))
        object.__setattr__(self, "tables", tables)
        object.__setattr__(self, "arrays", arrays)

    def __or__(self, other: "Findings") -> "Findings":
        return Findings(
            metrics=self.metrics | other.metrics,
            tables=self.tables | other.tables,
            arrays=self.arrays | other.arrays,
            texts=self.texts | other.texts,
            notes=[*self.notes, *other.notes],
        )


def rows_of(table: "pd.DataFrame | None") -> list[dict[str, Any]]:
    """A table's rows, with None for a missing value. An absent table has none."""
    if table is None:
        return []
    return table.astype(object).where(table.notna(), None).to_dict("records")


def applicable(metrics: Mapping[str, float | None]) -> dict[str, float]:
    """The metrics that have a value. The others are left out, and never logged as 0."""
    return {
        name: float(value)
        for name, value in metrics.items()
        if value is not None and np.isfinite(value)
    }


def per_mode(name: str, values: Any, mean: bool = True) -> Metrics:
    """The metrics ``name_1``, ``name_2`` and so on, with ``name_mean``."""
    metrics = {f"{name}_{i}": value for i, value in enumerate(values, 1) if value is not None}
    if mean and metrics:
        metrics[f"{name}_mean"] = np.mean(list(metrics.values()))
    return metrics


def each_mode(metrics: Mapping[str, float], name: str) -> list[float]:
    """The values of ``name_1``, ``name_2`` and so on."""
    values: list[float] = []
    while f"{name}_{len(values) + 1}" in metrics:
        values.append(metrics[f"{name}_{len(values) + 1}"])
    return values
