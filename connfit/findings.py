"""What every step of an analysis returns, and all that a run stores of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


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
        vars(self).update(
            metrics=applicable(self.metrics),
            tables={name: x for name, x in self.tables.items() if x is not None and len(x)},
            arrays={name: np.asarray(x) for name, x in self.arrays.items() if x is not None},
        )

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
    rows = [] if table is None else table.to_dict("records")
    return [{name: x if x == x else None for name, x in row.items()} for row in rows]


def applicable(metrics: Mapping[str, float | None]) -> dict[str, float]:
    """The metrics that have a value. The others are left out, and never logged as 0."""
    return {name: float(x) for name, x in metrics.items() if x is not None and np.isfinite(x)}
