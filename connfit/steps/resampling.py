"""What refits on parts of the data say about the circuit: how many modes, and how stable."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from connfit._progress import Tick
from connfit.circuit.decomposition import decompose_circuit
from connfit.circuit.metrics import Metrics, per_mode
from connfit.estimators import contract
from connfit.evaluation.folds import Fold, Sample
from connfit.evaluation.lam_grid import PLATEAU, LamGrid
from connfit.evaluation.nested import CrossValidation
from connfit.evaluation.schemes import Panel
from connfit.post.alignment import align
from connfit.post.explanation import leading_parts
from connfit.solvers.circuit import Circuit


def lam_unit(model: Any, sample: Sample) -> float:
    """The power of X's top singular value in which the model's λ is measured."""
    unit = LamGrid([1.0], relative=True)
    return float(
        unit.build(sample.X, sample.n_blocks, contract.capabilities_of(model).lam_power)[0]
    )


def half_refits(
    panel: Panel,
    validation: CrossValidation,
    model: Any,
    modes: np.ndarray,
    lam_relative: float | None,
    count: int,
    tick: Tick,
) -> tuple[list[Circuit], Metrics]:
    """The circuits of refits on random halves of the stimuli, and the modes' stability in them.

    Halves drawn without replacement vary as much as bootstrap samples do, and never pair a
    stimulus with its own copy. Each refit keeps λ the same multiple of its unit.
    """
    rng = np.random.default_rng([validation.seed, 5])
    circuits, cosines = [], []
    for _ in range(count):
        half = rng.permutation(panel.n_stimuli)[: (panel.n_stimuli + 1) // 2]
        sample = validation.prepare(panel.stimuli(half)).sample
        params = {} if lam_relative is None else {"lam": lam_relative * lam_unit(model, sample)}
        refit = sample.fit(model, params)
        circuits.append(contract.circuit_of(refit))
        if len(modes):
            parts = leading_parts(contract.theory_of(refit), len(modes))
            found = parts or decompose_circuit(*circuits[-1].symmetric_part(), len(modes))
            matched = align(modes, found.modes).cosines if len(found.modes) else 0 * modes[:, 0]
            cosines.append(matched)
        tick()
    if not cosines:
        return circuits, {}
    lowest = per_mode("stability_low", np.quantile(cosines, 0.05, axis=0), mean=False)
    return circuits, per_mode("stability", np.median(cosines, axis=0)) | lowest


def choose_rank(model: Any, folds: Iterable[Fold], counts: Sequence[int]) -> int:
    """The fewest modes with which a model's circuit predicts held-out pairs as well as with any.

    A model with parts of its own keeps its leading modes, and any other is decomposed.
    """
    errors, observed = np.zeros(len(counts)), []
    for fold in folds:
        refit = fold.train.fit(model, {})
        observed.append(fold.observed[fold.scored])
        by_modes = contract.capabilities_of(refit).predict_by_modes
        if by_modes and contract.theory_of(refit).parts:
            predictions = by_modes(fold.X_test, counts)
        else:
            Z = contract.circuit_of(refit).symmetric_part()
            outputs = (decompose_circuit(*Z, k).circuit.apply(fold.X_test) for k in counts)
            predictions = (y @ y.T for y in outputs)
        errors += [np.sum((each[fold.scored] - observed[-1]) ** 2) for each in predictions]
    pooled = np.concatenate(observed)
    return counts[int(np.argmax(errors <= errors.min() + PLATEAU * pooled.var() * len(pooled)))]
