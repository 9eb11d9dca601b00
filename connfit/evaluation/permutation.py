"""A permutation test of the link between the two layers' stimuli."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.evaluation.nested import Protocol, Tick, cross_validate, no_tick
from connfit.evaluation.schemes import Panel


def null_scores(
    panel: Panel, candidates: Sequence[Any], protocol: Protocol, count: int, tick: Tick = no_tick
) -> Array:
    """Held-out R² after each shuffle of the input's stimulus labels, with λ chosen anew.

    The output and the folds stay as they are, so every shuffle is scored on the same pairs.
    """
    rng = np.random.default_rng([protocol.seed, 3])
    scores = []
    for _ in range(count):
        shuffled = replace(panel, inputs=panel.inputs[:, rng.permutation(panel.n_stimuli)])
        scores.append(cross_validate(shuffled, candidates, protocol).pairs.r2("model"))
        tick()
    return np.array(scores, dtype=float)


def p_value(score: float, null: Array) -> float:
    """The observed labelling counts as one of the shuffles, so this is never 0."""
    return float(1 + np.sum(null >= score - 1e-9)) / (1 + len(null))
