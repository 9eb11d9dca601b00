"""What refits on parts of the data say about the modes: how many there are, and how stable."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.analysis.alignment import align
from connfit.analysis.decomposition import as_circuit, decompose, decompose_circuit
from connfit.evaluation.lam_grid import PLATEAU, LamGrid
from connfit.evaluation.nested import Protocol, Tick, no_tick
from connfit.evaluation.schemes import Panel
from connfit.evaluation.selection import Fold, fit_at

FEWEST_STIMULI = 8


def mode_stability(
    panel: Panel,
    model: Any,
    modes: Array,
    lam_relative: float,
    protocol: Protocol,
    count: int,
    tick: Tick = no_tick,
) -> Array:
    """|cos| between each mode and its match in ``count`` refits, each on half of the stimuli.

    Halves drawn without replacement vary as much as bootstrap samples do, and never pair a
    stimulus with its own copy. Each refit keeps λ/s₁⁴.
    """
    rng = np.random.default_rng([protocol.seed, 5])
    grid = LamGrid([lam_relative], relative=True)
    cosines = []
    for _ in range(count):
        half = rng.permutation(panel.n_stimuli)[: (panel.n_stimuli + 1) // 2]
        part = protocol.prepare(panel.stimuli(half))
        refit = fit_at(model, grid.build(part.X, part.n_pairs)[0], part.X, part.y, part.blocks)
        found = (
            refit.components_ if hasattr(refit, "signs_") else decompose(refit, len(modes)).modes
        )
        cosines.append(align(modes, found).cosines)
        tick()
    return np.array(cosines)


def choose_rank(model: Any, folds: Iterable[Fold], counts: Sequence[int]) -> int:
    """The fewest terms at which a model's decomposition predicts held-out pairs as well as any."""
    errors, observed = np.zeros(len(counts)), []
    for fold in folds:
        circuit = as_circuit(fit_at(model, model.lam, fold.X, fold.y, fold.blocks))
        observed.append(fold.observed[fold.scored])
        for i, k in enumerate(counts):
            outputs = decompose_circuit(*circuit, k).circuit.apply(fold.X_test)
            errors[i] += np.sum(((outputs @ outputs.T)[fold.scored] - observed[-1]) ** 2)
    pooled = np.concatenate(observed)
    return counts[int(np.argmax(errors <= errors.min() + PLATEAU * pooled.var() * len(pooled)))]
