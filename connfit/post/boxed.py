"""Test two of the post's assumptions by fitting its losses side by side at one λ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from connfit._arrays import unit_rows
from connfit.circuit.decomposition import decompose
from connfit.circuit.metrics import Metrics, per_mode
from connfit.estimators.low_rank import LossFits
from connfit.post.alignment import align
from connfit.post.diagonal_law import correlation
from connfit.post.explanation import largest_overlap


@dataclass(frozen=True, eq=False)
class BoxedComparison:
    metrics: Metrics
    sign_losses: dict[str, float]


def compare_losses(
    X: Any, y: Any, lam: float, n_components: int, target: str = "responses", blocks: Any = None
) -> BoxedComparison:
    """Does the boxed loss find the free fit's parts, and orthogonal ones without being made to?

    ``boxed_*`` is at the post's w = 1, ``boxed_fair_*`` at w = 1/4, and ``literal_*`` for the
    loss with no orthogonality built in.
    """
    fits = LossFits(X, y, lam, n_components, target, blocks)
    parts = decompose(fits.free, n_components)
    modes = parts.modes[parts.weights != 0]
    metrics: Metrics = {}
    if not len(modes):
        return BoxedComparison(metrics, {})
    boxed = fits.boxed()
    for name, model in (("boxed", boxed), ("boxed_fair", fits.boxed(mode_penalty=0.25))):
        match = align(modes, model.components_)
        metrics |= per_mode(f"{name}_cos", match.cosines)
        metrics[f"{name}_subspace"] = match.subspace
        metrics[f"{name}_diag_corr"] = correlation(parts.diagonal, model.diagonal_)
        if size := np.linalg.norm(parts.diagonal - 1):
            metrics[f"{name}_diag_ratio"] = float(np.linalg.norm(model.diagonal_ - 1) / size)
    if n_components > 1:
        literal = [fits.boxed(orthogonal=False, signs=count) for count in boxed.sign_losses_]
        best = min(literal, key=lambda model: model.loss_)
        if unit_rows(best.components_).any(axis=1).sum() > 1:
            metrics["literal_overlap"] = largest_overlap(best.components_)
        metrics["literal_overlap_worst"] = max(largest_overlap(m.components_) for m in literal)
    return BoxedComparison(metrics, boxed.sign_losses_)
