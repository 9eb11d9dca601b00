"""A permutation test of the link between the two layers' stimuli."""

from dataclasses import replace

import numpy as np

from connfit._arrays import Array
from connfit._progress import Tick, no_tick
from connfit.evaluation.held_out import cross_validate
from connfit.evaluation.nested import CrossValidation
from connfit.evaluation.schemes import Panel
from connfit.evaluation.selection import Search


def shuffled(panel: Panel, rng: np.random.Generator) -> Panel:
    """The panel with the input's stimulus labels shuffled, which breaks the layers' link."""
    return replace(panel, inputs=panel.inputs[:, rng.permutation(panel.n_stimuli)])


def null_scores(
    panel: Panel, search: Search, validation: CrossValidation, count: int, tick: Tick = no_tick
) -> Array:
    """Held-out R² after each shuffle, with the parameters chosen anew.

    The output and the folds stay as they are, so every shuffle is scored on the same pairs.
    """
    rng = np.random.default_rng([validation.seed, 3])
    scores = []
    for _ in range(count):
        held_out = cross_validate(shuffled(panel, rng), search, validation, baselines=())
        scores.append(held_out.totals["pairs"].r2("model"))
        tick()
    return np.array(scores, dtype=float)


def p_value(score: float, null: Array) -> float:
    """The observed labelling counts as one of the shuffles, so this is never 0."""
    return float(1 + np.sum(null >= score - 1e-9)) / (1 + len(null))
