"""Duality gaps: proven upper bounds on how far a loss lies above its global minimum.

Any symmetric multiplier Λ for which B = I + (2/λ) XᵀΛX is positive definite gives a lower bound on
the free model's loss. Each function here takes one such Λ, and writes the distance to its bound
as a sum of terms that are not negative, so that it suffers no cancellation. ``Precision`` then
widens the gap by all that rounding may hide.
"""

from dataclasses import dataclass
from math import sqrt

import numpy as np

from connfit._arrays import Array
from connfit.solvers.numerics import inverse_root, squared_norm

# The relative error of a product or a factorisation of matrices, with some room to spare.
EPSILON = 2e-15


@dataclass(frozen=True)
class Precision:
    """How well a loss is known, for inputs whose top singular value is 1.

    Attributes:
        target_norm: the norm of C.
        input_error: the norm of the error with which X is represented.
        cut: the norm of the part of X that was left out, as below its numerical rank.
        weakest: the smallest singular value kept, if X was factorised.
        at_rest: the output's similarity is the input's, so that Z = I is optimal. The solver must
            then start there.
    """

    target_norm: float
    input_error: float = EPSILON
    cut: float = 0.0
    weakest: float = np.inf
    at_rest: bool = False

    def noise(self, loss: float) -> float:
        """A change of the loss smaller than this cannot be told from rounding."""
        return 1e-13 * (loss + sqrt(loss) * (self.target_norm + sqrt(2 * loss)))

    def relative(self, gap: float, loss: float, lam: float, largest_gain: float) -> float:
        """The gap as a share of the loss, with room for rounding.

        A gap is half a squared length, to which each source of error adds a length of its own.
        Λ = 0 is always feasible, so the share is at most 1, which is to say that nothing is known.
        """
        if self.at_rest:
            return 0.0
        loss_length = sqrt(2 * loss)
        output_norm = sqrt(self.target_norm + loss_length)
        output_error = 2 * (self.input_error + self.cut) * max(largest_gain, 1)
        residual_error = output_norm * (EPSILON * output_norm + output_error)
        # A circuit could amplify what was cut or blurred, as far as the penalty lets it.
        overlooked = self.cut / sqrt(lam) + self.input_error / sqrt(lam + self.weakest**2)
        gap_length = sqrt(2 * gap) + residual_error + 4 * loss_length * output_norm * overlooked
        least_loss_length = loss_length - residual_error
        if gap_length < least_loss_length:
            return (gap_length / least_loss_length) ** 2
        return 1.0


def residual_gap(defect: Array, B: Array, lam: float) -> float:
    """The gap at Λ = E, which is (λ/2)‖(ZB − I)B^-½‖². It holds for any Z, and any number of pairs.

    Args:
        defect: ZB − I, which is zero at the optimum.
        B: I + (2/λ) XᵀEX. Unless it is positive definite, the gap is infinite.
    """
    root = inverse_root(B)
    if root is None:
        return np.inf
    return 0.5 * lam * squared_norm(defect @ root.T)


def circuit_gap(residual: Array, gains: Array, scaled_modes: Array, lam: float) -> float:
    """The gap at the Λ for which B = Z⁻¹, which is ½‖E − Λ‖². It is for one pair, and stays sharp
    at a tiny λ.

    Args:
        residual: E, r × r, along the principal axes of X.
        gains: Z's r eigenvalues, all positive.
        scaled_modes: S⁻¹ times Z's eigenvectors (columns), r × r.
    """
    multiplier = (scaled_modes * (0.5 * lam * (1 / gains - 1))) @ scaled_modes.T
    return 0.5 * squared_norm(residual - multiplier)


def diagonal_gap(d: Array, b: Array, lam: float, at_most_one: bool = False) -> float:
    """The gap of the diagonal model at Λ = E.

    Each channel adds the excess of bᵢd² − 2d over its least value. That lies at d = 1/bᵢ or, if
    gains are ``at_most_one`` and bᵢ < 1, at d = 1.

    Args:
        d: the N gains.
        b: 1 + 2xᵢᵀExᵢ/λ for each channel, where xᵢ holds its responses.
    """
    at_bound = b < 1 if at_most_one else np.zeros(len(b), dtype=bool)
    inside = ~at_bound
    if not np.all(b[inside] > 0):
        return np.inf
    excess_inside = (d * b - 1)[inside] ** 2 / b[inside]
    excess_at_bound = ((1 - d) * (2 - b * (1 + d)))[at_bound]
    return 0.5 * lam * float(excess_inside.sum() + excess_at_bound.sum())
