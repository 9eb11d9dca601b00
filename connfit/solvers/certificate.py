"""Duality gaps: proven upper bounds on how far a loss lies above its global minimum.

Each takes a feasible dual point Λ and is a sum of squares, so it suffers no cancellation.
"""

import numpy as np

from connfit._arrays import Array


def residual_gap(defect: Array, B: Array, lam: float) -> float:
    """The gap at Λ = E: (λ/2)‖(ZB − I)B^-½‖², given ``defect`` = ZB − I. It needs B ≻ 0."""
    try:
        np.linalg.cholesky(B)
        return 0.5 * lam * abs(float(np.vdot(defect.T, np.linalg.solve(B, defect.T))))
    except np.linalg.LinAlgError:
        return np.inf


def circuit_gap(residual: Array, gains: Array, scaled_modes: Array, lam: float) -> float:
    """The gap at the Λ for which B = Z⁻¹: ½‖E − Λ‖². It is for one pair, and sharp at tiny λ.

    ``scaled_modes`` is S⁻¹ times Z's eigenvectors, and ``gains`` its positive eigenvalues.
    """
    difference = residual - (scaled_modes * (0.5 * lam * (1 / gains - 1))) @ scaled_modes.T
    return 0.5 * float(np.vdot(difference, difference))


def diagonal_gap(d: Array, b: Array, lam: float) -> float:
    """The gap of the diagonal model at Λ = E, where bᵢ = 1 + 2xᵢᵀExᵢ/λ."""
    return 0.5 * lam * float(np.sum((d * b - 1) ** 2 / b)) if b.min() > 0 else np.inf


def relative(gap: float, loss: float, floor: float) -> float:
    """The gap as a share of the loss. Λ = 0 is always feasible, so this is at most 1."""
    return min(gap, loss) / max(loss, floor)
