"""Why each gain has its value: dᵢ = 1 / (1 + 2xᵢᵀExᵢ/λ), and its forms that need no fit."""

from dataclasses import dataclass

import numpy as np

from connfit._arrays import Array
from connfit.estimators.similarity import r2

NEAR_ONE = 0.05


@dataclass(frozen=True, eq=False)
class DiagonalLaw:
    """One value per channel.

    Attributes:
        observed: what the law is about: Z's own diagonal for the free model, else D.
        law: the law, at the fit's residual.
        first_order: 1 − 2xᵢᵀE₀xᵢ/λ, at the residual E₀ of Z = I.
        linear: the diagonal of the free model's ``linear`` closed form, for that model.
        from_modes: 1 + Σαûᵢ², the leading modes' share of Z's diagonal, for that model.
    """

    observed: Array
    law: Array
    first_order: Array
    linear: Array | None = None
    from_modes: Array | None = None

    def metrics(self) -> dict[str, float | None]:
        predictions = {
            "diag_law_r2": self.law,
            "diag_first_order_r2": self.first_order,
            "diag_linear_r2": self.linear,
            "diag_modes_r2": self.from_modes,
        }
        found = {
            name: r2(self.observed, values)
            for name, values in predictions.items()
            if values is not None
        }
        return found | {
            "diag_first_order_corr": correlation(self.observed, self.first_order),
            "diag_law_residual": float(np.abs(self.observed - self.law).max()),
        }


def diagonal_statistics(d: Array, prefix: str = "diag") -> dict[str, float | None]:
    statistics = {
        "mean": d.mean(),
        "std": d.std(),
        "min": d.min(),
        "max": d.max(),
        "frac_near_one": np.mean(np.abs(d - 1) <= NEAR_ONE),
    }
    return {f"{prefix}_{name}": float(value) for name, value in statistics.items()}


def correlation(a: Array, b: Array) -> float | None:
    return float(np.corrcoef(a, b)[0, 1]) if min(np.ptp(a), np.ptp(b)) > 1e-13 else None
