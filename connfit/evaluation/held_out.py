"""Score the outer folds: the model and every baseline, on the same held-out values."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from connfit._arrays import Array, Index
from connfit._progress import Tick, no_tick
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.evaluation.baselines import BASELINES, Baseline, Known
from connfit.evaluation.folds import Fold
from connfit.evaluation.nested import CrossValidation, OuterFit, outer_fits
from connfit.evaluation.preparation import fold_of
from connfit.evaluation.schemes import Panel
from connfit.evaluation.scores import Mean, Totals
from connfit.evaluation.selection import Search

_MODE_COUNTS = (*range(9), 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The outer folds' results. The predictor ``model`` is the circuit, and ``anchored`` its
    prediction against the training stimuli's recorded output; the others are baselines.

    Attributes:
        observed, predicted, anchored: each pair's similarity, averaged over the folds that score
            it. The diagonal is NaN.
        fold_lams: the λ that each fold chose; empty for a model without one.
        totals: sums of errors over ``pairs`` (all that are scored), ``unseen`` (pairs of two
            held-out stimuli) and ``responses``, where the folds have them.
        units: for each stimulus, the number of the unit with which it is resampled.
        observed_responses, predicted_responses: stimuli × output channels, as recorded, unless
            preprocessing normalised each stimulus.
        deal_scores: the model's R² in each repeat of the folds.
        animal_scores: for each held-out group of output channels, by its number, each predictor's
            R² over ``pairs`` and ``responses``.
    """

    observed: Array
    predicted: Array
    fold_lams: Array
    folds_digest: str
    anchored: Array | None = None
    totals: dict[str, Totals] = field(default_factory=dict)
    units: Index | None = None
    observed_responses: Array | None = None
    predicted_responses: Array | None = None
    deal_scores: list[float] = field(default_factory=list)
    animal_scores: dict[int, dict[str, dict[str, float]]] = field(default_factory=dict)

    def scores(self) -> dict[str, dict[str, float]]:
        """Each predictor's R², for each kind of value."""
        return _scores(self.totals)


def cross_validate(
    panel: Panel,
    search: Search,
    validation: CrossValidation,
    baselines: Sequence[Baseline] = BASELINES,
    by_modes: bool = False,
    tick: Tick = no_tick,
) -> HeldOut:
    """With ``by_modes``, ``modes_k`` is the model with k modes kept, if it can tell."""
    n, scheme = panel.n_stimuli, validation.scheme
    per_deal = scheme.n_folds(panel)
    counts = [k for k in _MODE_COUNTS if by_modes and k < min(n, panel.inputs.shape[2])]
    totals: dict[str, Totals] = {}
    animals: dict[int, dict[str, Totals]] = {}
    deals = [Totals.empty(n) for _ in range(scheme.n_repeats)]
    means: dict[tuple[str, str], Mean] = {}
    lams, digest = [], hashlib.sha256(scheme.unit.encode())
    for fit in outer_fits(panel, search, validation, tick):
        fold, deal = fit.fold, deals[fit.number // per_deal]
        by_animal = fit.split.by_animal() if scheme.name == "channel_groups" else ()
        own = {i: fold_of(split, fit.prepared, validation.joint) for i, split in by_animal}
        _add_mean(means, fit, "pairs", "observed", fold.observed)
        # For many stimuli, only a few predictions fit in memory at once.
        for kind, name, predicted in _predictions(fit, validation, baselines):
            _add(totals, (n, n), fold, kind, name, predicted)
            for animal, part in own.items():
                _add(animals.setdefault(animal, {}), (n,), part, kind, name, predicted)
            if name in ("model", "anchored"):
                _add_mean(means, fit, kind, name, predicted)
            if (kind, name) == ("pairs", "model"):
                deal.add(name, fold.observed, predicted, fold.scored)
            elif name == "model" and fold.responses is not None:
                _add_mean(means, fit, kind, "observed", fold.responses)
        if counts and (predict := contract.capabilities_of(fit.model).predict_by_modes):
            for k, predicted in zip(counts, predict(fold.X_test, counts), strict=True):
                totals["pairs"].add(f"modes_{k}", fold.observed, np.asarray(predicted), fold.scored)
        lams += [fit.params["lam"]] if "lam" in fit.params else []
        digest.update(fit.split.held_out.tobytes())
    mean = {name: means.pop(name).value() for name in list(means)}
    if totals["pairs"].r2("model") is None:
        raise InputError(
            "The held-out similarities do not vary, so they cannot be scored. Check the output "
            "responses, or use more stimuli or trials."
        )
    return HeldOut(
        observed=mean["pairs", "observed"],
        predicted=mean["pairs", "model"],
        fold_lams=np.array(lams, dtype=float),
        folds_digest=digest.hexdigest(),
        anchored=mean.get(("pairs", "anchored")),
        totals=totals,
        units=scheme.resampled_units(panel),
        observed_responses=mean.get(("responses", "observed")),
        predicted_responses=mean.get(("responses", "model")),
        deal_scores=[score for deal in deals if (score := deal.r2("model")) is not None],
        animal_scores={animal: _scores(animals[animal]) for animal in sorted(animals)},
    )


def _add(
    totals: dict[str, Totals], shape: tuple[int, ...], fold: Fold, kind: str, name: str, x: Array
) -> None:
    """Add the prediction ``x`` to each sum that scores it."""
    scopes = {"pairs": (fold.observed, fold.scored)} if kind == "pairs" else {}
    if kind == "pairs" and name != "anchored" and fold.unseen.any():
        scopes["unseen"] = fold.observed, fold.unseen
    if kind == "responses" and fold.responses is not None:
        scopes, shape = {"responses": (fold.responses, ~np.isnan(fold.responses))}, shape[:1]
    for scope, (observed, scored) in scopes.items():
        if scope not in totals:
            totals[scope] = Totals.empty(*shape)
        totals[scope].add(name, observed, x, scored)


def _add_mean(
    means: dict[tuple[str, str], Mean], fit: OuterFit, kind: str, name: str, values: Array
) -> None:
    fold, mean = fit.fold, means.setdefault((kind, name), Mean(values.shape))
    if kind == "pairs":
        mean.add(values, fold.scored | fold.scored.T)
    elif fold.responses is not None:
        factor, offset = fit.prepared.recorded_units() or (1.0, 0.0)
        mean.add(values * factor + offset, ~np.isnan(fold.responses))


def _scores(totals: Mapping[str, Totals]) -> dict[str, dict[str, float]]:
    return {
        kind: {name: score for name in sums.errors if (score := sums.r2(name)) is not None}
        for kind, sums in totals.items()
    }


def _predictions(
    fit: OuterFit, validation: CrossValidation, baselines: Sequence[Baseline]
) -> Iterator[tuple[str, str, Array]]:
    """What is predicted (``pairs`` or ``responses``), by whom, and the values."""
    fold, model, who = fit.fold, fit.model, type(fit.model).__name__
    pairs, responses = _checked(model.predict_similarity(fold.X_test), fold.observed, who), None
    yield "pairs", "model", pairs
    predict = contract.capabilities_of(model).predict_responses
    if fold.responses is not None and predict:
        responses = _checked(predict(fold.X_test), fold.responses, who)
        yield "responses", "model", responses
    if (anchored := _anchored(fold, model, responses)) is not None:
        pairs = pairs.copy()
        pairs[np.ix_(fold.held_out, ~fold.held_out)] = anchored
        pairs[np.ix_(~fold.held_out, fold.held_out)] = anchored.T
        yield "pairs", "anchored", pairs
    if not baselines:
        return
    known = _known(fit, validation)
    for baseline in baselines:
        who = f"The baseline {baseline.name}"
        pairs = _checked(baseline.similarity(known), fold.observed, who)
        yield "pairs", baseline.name, pairs
        if responses is None or baseline.responses is None:
            continue
        if (theirs := baseline.responses(known)) is not None:
            yield "responses", baseline.name, _checked(theirs, responses, who)


def _anchored(fold: Fold, model: Any, responses: Array | None) -> Array | None:
    """The held-out stimuli's predicted similarity to the training ones' recorded output."""
    if not fold.held_out.any():
        return None
    if predict := contract.capabilities_of(model).predict_anchored:
        rows = np.asarray(predict(fold.X_test[fold.held_out]))
        return rows.reshape(len(rows), fold.train.n_blocks, -1).mean(axis=1)
    return None if responses is None else responses[fold.held_out] @ fold.train.y.T


def _known(fit: OuterFit, validation: CrossValidation) -> Known:
    known = _known_in(fit.fold, contract.fits_responses(fit.model))
    if fit.fold.held_out.any():
        return known
    inner = validation.inner_folds(fit.split, fit.number)
    pairs = [(_known_in(fold), np.where(fold.scored, fold.observed, np.nan)) for fold in inner]
    return replace(known, inner=pairs)


def _known_in(fold: Fold, matched: bool = False) -> Known:
    """The training data with one row for each stimulus, also where trials are fitted jointly."""
    sample, train = fold.train, ~fold.held_out
    X = sample.X.reshape(sample.n_blocks, -1, sample.X.shape[1]).mean(axis=0)
    C = sample.similarity()[: len(X), : len(X)]
    if fold.held_out.any():
        C = fold.observed[np.ix_(train, train)]
    y = sample.y if fold.responses is not None else None
    return Known(fold.X_test, train, X, C, y, matched)


def _checked(predicted: Any, like: Array, who: str) -> Array:
    values = np.asarray(predicted, dtype=float)
    if values.shape != like.shape:
        raise InputError(
            f"{who} predicted an array of shape {values.shape}, where {like.shape} is needed. "
            "Return a row for each stimulus that was asked about."
        )
    if not np.isfinite(values).all():
        raise InputError(
            f"{who} predicted NaN or infinity for held-out data, so it cannot be scored. Check "
            "its fit and its parameters."
        )
    return values
