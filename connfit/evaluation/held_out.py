"""Score the outer folds: the model and every baseline, on the same held-out values."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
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
# For each kind of value that is scored, ``pairs`` or ``responses``, each predictor's prediction.
Predictions = dict[str, dict[str, Array]]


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
    means: dict[str, Mean] = {}
    lams, digest = [], hashlib.sha256(scheme.unit.encode())
    for fit in outer_fits(panel, search, validation, tick):
        fold, predictions = fit.fold, _predictions(fit, validation, baselines)
        if scheme.name == "channel_groups":
            for animal, split in fit.split.by_animal():
                own = fold_of(split, fit.prepared, validation.joint)
                _add(animals.setdefault(animal, {}), own, predictions, (n,))
        _add(totals, fold, predictions, (n, n), _by_modes(fit, counts))
        model = [("model", predictions["pairs"]["model"])]
        deals[fit.number // per_deal].add(fold.observed, model, fold.scored)
        _add_means(means, fit, predictions)
        lams += [fit.params["lam"]] if "lam" in fit.params else []
        digest.update(fit.split.held_out.tobytes())
        del fit, fold, predictions, model  # For many stimuli, two folds do not fit in memory.
    mean = {name: means.pop(name).value() for name in list(means)}
    if totals["pairs"].r2("model") is None:
        raise InputError(
            "The held-out similarities do not vary, so they cannot be scored. Check the output "
            "responses, or use more stimuli or trials."
        )
    return HeldOut(
        observed=mean["observed"],
        predicted=mean["model"],
        fold_lams=np.array(lams, dtype=float),
        folds_digest=digest.hexdigest(),
        anchored=mean.get("anchored"),
        totals=totals,
        units=scheme.resampled_units(panel),
        observed_responses=mean.get("y"),
        predicted_responses=mean.get("predicted y"),
        deal_scores=[score for deal in deals if (score := deal.r2("model")) is not None],
        animal_scores={animal: _scores(animals[animal]) for animal in sorted(animals)},
    )


def _add(
    totals: dict[str, Totals],
    fold: Fold,
    predictions: Predictions,
    shape: tuple[int, ...],
    more_pairs: Iterable[tuple[str, Array]] = (),
) -> None:
    def sums(kind: str, *shape: int) -> Totals:
        return totals.get(kind) or totals.setdefault(kind, Totals.empty(*shape))

    pairs = predictions["pairs"].items()
    sums("pairs", *shape).add(fold.observed, chain(pairs, more_pairs), fold.scored)
    if fold.unseen.any():
        whole = ((name, predicted) for name, predicted in pairs if name != "anchored")
        sums("unseen", *shape).add(fold.observed, whole, fold.unseen)
    if "responses" in predictions and fold.responses is not None:
        responses, scored = predictions["responses"].items(), ~np.isnan(fold.responses)
        sums("responses", shape[0]).add(fold.responses, responses, scored)


def _by_modes(fit: OuterFit, counts: list[int]) -> Iterator[tuple[str, Array]]:
    if counts and (predict := contract.capabilities_of(fit.model).predict_by_modes):
        for k, predicted in zip(counts, predict(fit.fold.X_test, counts), strict=True):
            yield f"modes_{k}", np.asarray(predicted)


def _add_means(means: dict[str, Mean], fit: OuterFit, predictions: Predictions) -> None:
    fold = fit.fold
    for name, values in (predictions["pairs"] | {"observed": fold.observed}).items():
        if name in ("observed", "model", "anchored"):
            means.setdefault(name, Mean(values.shape)).add(values, fold.scored | fold.scored.T)
    if "responses" in predictions and fold.responses is not None:
        factor, offset = fit.prepared.recorded_units() or (1.0, 0.0)
        for name, y in (("y", fold.responses), ("predicted y", predictions["responses"]["model"])):
            means.setdefault(name, Mean(y.shape)).add(
                y * factor + offset, ~np.isnan(fold.responses)
            )


def _scores(totals: Mapping[str, Totals]) -> dict[str, dict[str, float]]:
    return {
        kind: {name: score for name in sums.errors if (score := sums.r2(name)) is not None}
        for kind, sums in totals.items()
    }


def _predictions(
    fit: OuterFit, validation: CrossValidation, baselines: Sequence[Baseline]
) -> Predictions:
    fold, model, who = fit.fold, fit.model, type(fit.model).__name__
    pairs = {"model": _checked(model.predict_similarity(fold.X_test), fold.observed, who)}
    found = {"pairs": pairs}
    responses = None
    if fold.responses is not None and (
        predict := contract.capabilities_of(model).predict_responses
    ):
        responses = _checked(predict(fold.X_test), fold.responses, who)
        found["responses"] = {"model": responses}
    if (anchored := _anchored(fold, model, responses)) is not None:
        pairs["anchored"] = pairs["model"].copy()
        pairs["anchored"][np.ix_(fold.held_out, ~fold.held_out)] = anchored
        pairs["anchored"][np.ix_(~fold.held_out, fold.held_out)] = anchored.T
    known = _known(fit, validation) if baselines else None
    for baseline in baselines:
        assert known is not None
        who = f"The baseline {baseline.name}"
        pairs[baseline.name] = _checked(baseline.similarity(known), fold.observed, who)
        if responses is None or baseline.responses is None:
            continue
        if (theirs := baseline.responses(known)) is not None:
            found["responses"][baseline.name] = _checked(theirs, responses, who)
    return found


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
