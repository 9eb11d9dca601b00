"""One analysis from start to end: evaluate, refit on everything, explain, and judge."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from connfit.analysis.alignment import align
from connfit.analysis.boxed import compare_losses
from connfit.analysis.claims import Setting, judge
from connfit.analysis.decomposition import Decomposition, as_circuit, decompose_circuit
from connfit.analysis.diagonal_law import correlation
from connfit.analysis.explanation import Explanation, Metrics, applicable, explain, per_mode
from connfit.analysis.resampling import choose_rank
from connfit.analysis.result import Result
from connfit.analysis.uncertainty import Effort, Stage, Statistics
from connfit.data.dataset import Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.diagonal import DiagonalConnectivity
from connfit.estimators.free import FreeConnectivity
from connfit.estimators.low_rank import LowRankConnectivity
from connfit.estimators.pipeline import CircuitPipeline
from connfit.estimators.similarity import r2, similarity
from connfit.evaluation.lam_grid import LamGrid, edge_warning
from connfit.evaluation.nested import Protocol, choose_on_all, cross_validate
from connfit.evaluation.preparation import Prepared
from connfit.evaluation.schemes import Panel
from connfit.evaluation.selection import fit_at

_KINDS = {
    FreeConnectivity: "free",
    DiagonalConnectivity: "diagonal",
    LowRankConnectivity: "lowrank",
}
_RANK_CURVE = 6


@dataclass(frozen=True)
class Plan:
    """What to run.

    Attributes:
        candidates: the model, once for each number of components if it has them.
        rivals: likewise, a second model to score on the same folds; or none.
        counts: the numbers of components to choose among.
        boxed: whether to fit the post's two losses side by side.
    """

    candidates: Sequence[Any]
    rivals: Sequence[Any]
    counts: Sequence[int]
    protocol: Protocol
    effort: Effort
    boxed: bool


def analyse(
    dataset: Dataset, plan: Plan, name: str, config: dict[str, Any], stage: Stage
) -> Result:
    """Carry out the plan. Warnings on the way are gathered in the result."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConnfitWarning)
        warnings.simplefilter("always", ConvergenceWarning)
        result = _analyse(dataset, plan, name, config, stage)
    result.warnings.extend(_condensed(caught))
    return result


def _analyse(
    dataset: Dataset, plan: Plan, name: str, config: dict[str, Any], stage: Stage
) -> Result:
    panel, protocol = Panel.of(dataset), plan.protocol
    protocol.scheme.check(panel)
    n_channels = panel.inputs.shape[2]
    counts = [k for k in plan.counts if k <= n_channels]
    if not counts:
        raise InputError(
            f"n_components exceeds the {n_channels} input channels. Use at most {n_channels}."
        )
    n_folds = protocol.scheme.n_folds(panel) * protocol.scheme.n_repeats
    candidates = plan.candidates[: len(counts)]
    held_out = cross_validate(panel, candidates, protocol, stage("Nested folds", n_folds))
    rival = (
        cross_validate(panel, plan.rivals, protocol, stage("Second model", n_folds))
        if plan.rivals
        else None
    )

    data = protocol.prepare(panel)
    selection = choose_on_all(panel, data, candidates, protocol, stage("λ curve", n_folds))
    done = stage("Refit and explain", 1)
    started = time.perf_counter()
    model = fit_at(
        data.adapt(candidates[selection.candidate]), selection.lam, data.X, data.y, data.blocks
    )
    metrics = {"fit_seconds": time.perf_counter() - started, **_fit_metrics(model, data)}
    kind = next((kind for cls, kind in _KINDS.items() if isinstance(model, cls)), "custom")
    k = counts[selection.candidate]
    if len(counts) > len(candidates) and kind != "diagonal":
        k = choose_rank(model, protocol.folds(protocol.scheme.outer(panel, protocol.seed)), counts)
    explanation = explain(model, data.X, data.y, k, data.blocks)
    circuit, asymmetry = as_circuit(model)
    ranks: dict[int, Decomposition] = {
        rank: explanation.decomposition
        if rank == k
        else decompose_circuit(circuit, asymmetry, rank)
        for rank in range(1, min(max(_RANK_CURVE, k), n_channels) + 1)
    }
    sign_losses = getattr(model, "sign_losses_", {})
    if plan.boxed and len(explanation.modes):
        boxed = compare_losses(data.X, data.y, selection.lam, k, data.target, data.blocks)
        metrics |= boxed.metrics
        sign_losses = sign_losses or boxed.sign_losses
    done()

    statistics = Statistics(panel, protocol, plan.effort, stage)
    statistics.scores(held_out, rival)
    statistics.ceiling()
    null = statistics.permutation_test(candidates, held_out)
    statistics.stability(model, explanation.modes, float(metrics["lam_relative"] or 0))
    metrics |= {"n_modes": len(explanation.modes), **explanation.metrics(), **statistics.metrics}
    final = applicable(metrics | _recovery(dataset, explanation))

    if message := edge_warning(selection.lam, selection.place):
        warnings.warn(message, ConnfitWarning, stacklevel=2)
    setting = Setting(
        model=kind,
        solver=getattr(model, "solver", ""),
        lam_fixed=selection.place == "fixed",
        orthogonal=getattr(model, "orthogonal", True) or getattr(model, "solver", "") == "linear",
        n_modes=len(explanation.modes),
        two_terms=(ranks[2].r2, ranks[2].r2_offdiag) if 2 in ranks else None,
    )
    return Result(
        name=name,
        config=config,
        dataset=dataset,
        model=_for_raw_data(model, data, dataset),
        circuit=circuit,
        held_out=held_out,
        selection=selection,
        explanation=explanation,
        rank_curve={
            rank: part.r2_offdiag for rank, part in ranks.items() if part.r2_offdiag is not None
        },
        sign_losses=sign_losses,
        null_scores=null,
        metrics=final,
        claims=judge(final, setting),
        notes=[
            *dataset.notes,
            *_notes(panel, protocol, selection.place, explanation),
            *statistics.notes,
        ],
        warnings=[],
    )


def _for_raw_data(model: Any, data: Prepared, dataset: Dataset) -> CircuitPipeline:
    """The model behind its preprocessing, to be used on the data as they were recorded."""
    scaler, of_output = data.input_scaler, data.output_scaler
    if dataset.input_channels[:2] not in (("1",), ("1", "2")):
        scaler.channels_ = list(dataset.input_channels)
    if scaler.rms and hasattr(model, "target_scale_"):
        # So that score, explain and a refit put an unscaled y on the scale of this fit.
        model.scale_target = True
        model.target_scale_ = data.scale
        if of_output is not None and (scaler.center, scaler.scale) == ("none", "none"):
            model.target_scale_ /= float(of_output.scale_[0]) ** 2
    return CircuitPipeline([("preprocess", scaler), ("model", model)])


def _fit_metrics(model: Any, data: Prepared) -> Metrics:
    unit = LamGrid([1.0], relative=True).build(data.X, data.n_pairs)[0]
    pairs = np.triu(np.ones((len(data.X),) * 2, dtype=bool), 1)
    if data.blocks is not None:
        pairs &= data.blocks[:, None] == data.blocks
    return {
        "lam": model.lam,
        "lam_relative": model.lam / unit,
        "log10_lam_relative": np.log10(model.lam / unit),
        "r2_train": r2(
            similarity(data.y, data.target)[pairs], model.predict_similarity(data.X)[pairs]
        ),
        **{name: getattr(model, f"{name}_", None) for name in ("loss", "dual_gap", "n_iter")},
    }


def _recovery(dataset: Dataset, explanation: Explanation) -> Metrics:
    planted = dataset.planted
    if planted is None:
        return {}
    found: Metrics = {"planted_diag_corr": correlation(planted.diagonal, explanation.diagonal)}
    if len(planted.modes) and len(explanation.modes):
        found |= per_mode("planted_cos", align(planted.modes, explanation.modes).cosines)
    return found


def _notes(panel: Panel, protocol: Protocol, place: str, explanation: Explanation) -> list[str]:
    scheme, scaler = protocol.scheme, protocol.preprocessor
    by_channel = scaler.scale != "none" or scaler.center in ("stimulus", "both")
    notes = {
        f"There are only enough {scheme.name.replace('_', ' ')} for {scheme.n_folds(panel)} folds.":
            scheme.n_folds(panel) < scheme.n_splits,
        "Distances have no origin, so both layers were centred on their mean training stimulus.":
            panel.kind == "dissimilarity",
        "The output is a matrix, so only the input was z-scored, or centred by stimulus.":
            panel.kind != "responses" and by_channel,
        "In the joint fit, each missing trial was filled with the mean of the trials present.":
            protocol.joint and bool(np.isnan(panel.inputs).any() or np.isnan(panel.outputs).any()),
        "The λ curve ends in a plateau, whose largest λ was taken.": place == "plateau",
        "Some eigenvalues nearly tie, so those alignments are angles to their joint subspace.":
            any(match.tied.any() for match in explanation.alignments.values()),
        "The decomposition was still drifting when stopped: its modes and diagonal trade off.":
            not explanation.decomposition.converged,
    }  # fmt: skip
    return [note for note, applies in notes.items() if applies]


def _condensed(caught: list[warnings.WarningMessage]) -> list[str]:
    """One line for each kind of warning, since every fold may repeat it."""
    kinds: dict[tuple[type, str], list[str]] = {}
    for warning in caught:
        text = str(warning.message)
        kinds.setdefault((warning.category, text[:16]), []).append(text)
    return [
        texts[-1]
        + (f" ({len(texts)} fits of this run gave such a warning.)" if len(texts) > 1 else "")
        for texts in kinds.values()
    ]
