"""Duality gaps: proven upper bounds on how far a loss lies above its global minimum.

Each takes a feasible dual point Λ and is a sum of terms that are not negative, so it suffers no
cancellation. ``Precision`` then widens it by all that rounding may hide.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from connfit._arrays import Array
from connfit.solvers.cholesky import inverse_root

# The relative error of a product or a factorisation of matrices, with some room to spare.
EPSILON = 2e-15


@dataclass(frozen=True)
class Precision:
    """How well a loss is known, for inputs whose top singular value is 1.

    Attributes:
        target: the norm of C.
        inputs: the norm of the error with which X is represented.
        cut: the norm of the part of X that was left out, as below its numerical rank.
        weakest: the smallest singular value kept, if X was factorised.
        at_rest: the output's similarity is the input's, so that Z = I is optimal. The solver must
            then start there.
    """

    target: float
    inputs: float = EPSILON
    cut: float = 0.0
    weakest: float = np.inf
    at_rest: bool = False

    def noise(self, loss: float) -> float:
        """A change of the loss smaller than this cannot be told from rounding."""
        return 1e-13 * (loss + sqrt(loss) * (self.target + sqrt(2 * loss)))

    def relative(self, gap: float, loss: float, lam: float, gain: float) -> float:
        """The gap as a share of the loss, for a circuit whose largest gain is ``gain``.

        A gap is half a squared length, to which each source of error adds a length of its own.
        Λ = 0 is always feasible, so the share is at most 1, which is to say that nothing is known.
        """
        if self.at_rest:
            return 0.0
        size = sqrt(2 * loss)
        outputs = sqrt(self.target + size)
        in_residual = outputs * (EPSILON * outputs + 2 * (self.inputs + self.cut) * max(gain, 1))
        # A circuit could amplify what was cut or blurred, as far as the penalty lets it.
        overlooked = self.cut / sqrt(lam) + self.inputs / sqrt(lam + self.weakest**2)
        length = sqrt(2 * gap) + in_residual + 4 * size * outputs * overlooked
        return (length / (size - in_residual)) ** 2 if length < size - in_residual else 1.0


def residual_gap(defect: Array, B: Array, lam: float) -> float:
    """The gap at Λ = E: (λ/2)‖(ZB − I)B^-½‖², given ``defect`` = ZB − I. It needs B ≻ 0."""
    root = inverse_root(B)
    if root is None:
        return np.inf
    whitened = defect @ root.T
    return 0.5 * lam * float(np.vdot(whitened, whitened))


def circuit_gap(residual: Array, gains: Array, scaled_modes: Array, lam: float) -> float:
    """The gap at the Λ for which B = Z⁻¹: ½‖E − Λ‖². It is for one pair, and sharp at tiny λ.

    ``scaled_modes`` is S⁻¹ times Z's eigenvectors, and ``gains`` its positive eigenvalues.
    """
    difference = residual - (scaled_modes * (0.5 * lam * (1 / gains - 1))) @ scaled_modes.T
    return 0.5 * float(np.vdot(difference, difference))


def diagonal_gap(d: Array, b: Array, lam: float, at_most_one: bool = False) -> float:
    """The gap of the diagonal model at Λ = E, where bᵢ = 1 + 2xᵢᵀExᵢ/λ.

    Each channel adds the excess of bᵢd² − 2d over its least value. That lies at d = 1/bᵢ or, if
    gains are ``at_most_one`` and bᵢ < 1, at d = 1.
    """
    bound = b < 1 if at_most_one else np.zeros(len(b), dtype=bool)
    if not np.all(b[~bound] > 0):
        return np.inf
    inside = (d * b - 1)[~bound] ** 2 / b[~bound]
    return 0.5 * lam * float(inside.sum() + ((1 - d) * (2 - b * (1 + d)))[bound].sum())
