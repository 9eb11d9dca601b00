"""What similarity can and cannot see of a circuit that was fitted to matched responses.

Any circuit is a stretch followed by a rotation, Z = Q·S. Similarities depend on S alone, so a
circuit fitted to them can at best recover S.
"""

import numpy as np

from connfit.circuit.factored import offdiagonal_product, offdiagonal_sum, squared_change
from connfit.errors import InputError
from connfit.findings import Metrics
from connfit.solvers.circuit import Circuit, polar_split


def compare_with_similarity(circuit: Circuit, similarity_only: Circuit) -> Metrics:
    """Compare a circuit Z with the one that was fitted to the same data's similarities alone.

    Returns:
        Four metrics, each of which is None where it is undefined, as for a diagonal circuit,
        which has no entries to correlate.

        - ``rotation_share``: 1 − ‖S − I‖² / ‖Z − I‖². Of all circuits with Z's similarities, S is
          the nearest to the identity, so this is the share of Z's change that they do not call
          for. It is 0 for a pure stretch and 1 for an orthogonal Z. Noise in Z counts toward
          it too, so it describes the fit and is no test that the true circuit rotates.
        - ``stretch_corr``, ``circuit_corr``: the correlation of the similarity-only circuit with
          S and with Z, over the entries off the diagonal.
        - ``stretch_r2``: the R² with which its entries off the diagonal predict those of S.
    """
    if len(circuit.base) != len(similarity_only.base):
        raise InputError(
            f"The circuits have {len(circuit.base)} and {len(similarity_only.base)} channels. "
            "Fit both to the same input channels."
        )
    metrics: Metrics = dict.fromkeys(
        ("rotation_share", "stretch_corr", "circuit_corr", "stretch_r2")
    )
    metrics["circuit_corr"] = _correlation(circuit, similarity_only)
    split = polar_split(circuit)
    if split is None:
        return metrics
    _, stretch = split
    if (change := squared_change(circuit)) > 1e-20:
        metrics["rotation_share"] = float(np.clip(1 - squared_change(stretch) / change, 0, 1))
    metrics["stretch_corr"] = _correlation(stretch, similarity_only)
    if total := _variation(stretch):
        error = (
            offdiagonal_product(stretch, stretch)
            - 2 * offdiagonal_product(stretch, similarity_only)
            + offdiagonal_product(similarity_only, similarity_only)
        )
        metrics["stretch_r2"] = 1 - max(error, 0.0) / total
    return metrics


def _covariation(a: Circuit, b: Circuit) -> float:
    """``offdiagonal_product``, after each matrix has lost its mean off the diagonal."""
    n = len(a.base)
    return offdiagonal_product(a, b) - offdiagonal_sum(a) * offdiagonal_sum(b) / max(n * (n - 1), 1)


def _variation(circuit: Circuit) -> float:
    """The sum of squares off the diagonal, about their mean; 0 if that is only rounding."""
    variation = _covariation(circuit, circuit)
    sizes = np.linalg.norm(circuit.modes, axis=1) * np.linalg.norm(circuit.right, axis=1)
    rounding = 1e-12 * np.sum((circuit.weights * sizes) ** 2) + 1e-24 * np.max(circuit.base**2)
    return variation if variation > rounding else 0.0


def _correlation(a: Circuit, b: Circuit) -> float | None:
    spread = np.sqrt(_variation(a) * _variation(b))
    return float(np.clip(_covariation(a, b) / spread, -1, 1)) if spread else None
