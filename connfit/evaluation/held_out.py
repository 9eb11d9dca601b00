"""Nested cross-validation: inner folds choose the parameters, and outer folds score that choice.

The model and every baseline are scored on the same held-out values.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from connfit._arrays import Array, Index, Mask
from connfit._progress import Tick, no_tick
from connfit.errors import InputError
from connfit.estimators import contract
from connfit.evaluation.baselines import BASELINES, Baseline, Known
from connfit.evaluation.folds import CrossValidation, Fold, TrainingSet
from connfit.evaluation.scores import Totals
from connfit.evaluation.selection import Search, Selection, select
from connfit.evaluation.splits import LayerArrays, RawSplit, count_folds, resampled_units

# The numbers of modes at which a model's score is taken.
_MODE_COUNTS = (*range(9), 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024)

# For each kind of value that is scored, such as ``pairs``, each predictor's R².
Scores = dict[str, dict[str, float]]


@dataclass(frozen=True, eq=False)
class OuterFit:
    """The model of one outer fold, with the ``params`` that its inner folds chose."""

    number: int
    split: RawSplit
    fold: Fold
    params: dict[str, Any]
    model: Any


def outer_fits(
    arrays: LayerArrays, search: Search, validation: CrossValidation, tick: Tick = no_tick
) -> Iterator[OuterFit]:
    """Each outer fold's model. Its scalers, grid, parameters and fit see training data alone.

    There is a tick for each inner fold, done or not needed, and one for each outer fit.
    """
    validation = validation.for_model(search.model)
    for number, split in enumerate(validation.outer_splits(arrays)):
        train = validation.prepare(split.train)
        model, grid = train.adapt(search.model), search.grid(train)
        if grid.offers_choice:
            folds = validation.inner_folds(split, number, train)
            params = select(model, grid, folds, tick=tick).params
        else:
            params = grid.point(0, 0)
            for _ in range(validation.cv.n_inner):
                tick()
        fitted = train.fit(model, params)
        yield OuterFit(number, split, validation.fold(split, train), params, fitted)
        tick()


def choose_on_all(
    arrays: LayerArrays,
    train: TrainingSet,
    search: Search,
    validation: CrossValidation,
    tick: Tick = no_tick,
) -> Selection:
    """Choose the parameters of the final fit, by the whole grid's scores on the outer folds.

    ``train`` is all of ``arrays``, prepared.
    """
    folds = validation.folds_of_all(arrays, train)
    return select(train.adapt(search.model), search.grid(train), folds, tick=tick)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The outer folds' results. The predictor ``model`` is the circuit, and ``anchored`` its
    prediction against the training stimuli's recorded output; the others are baselines.

    Attributes:
        observed, predicted, anchored: each pair's similarity, averaged over the folds that score
            it. The diagonal is NaN.
        fold_lams: the λ that each fold chose; empty for a model without one.
        folds_digest: tells whether two runs held out the same things.
        totals: sums of errors over ``pairs`` (all that are scored), ``unseen`` (pairs of two
            held-out stimuli) and ``responses``, where the folds have them.
        units: for each stimulus, the number of the unit with which it is resampled.
        observed_responses, predicted_responses: stimuli × output channels, as recorded, unless
            preprocessing normalised each stimulus.
        deal_scores: the model's R² in each repeat of the folds.
        animal_scores: the scores of each held-out group of output channels, by its number.
    """

    observed: Array
    predicted: Array
    anchored: Array | None
    fold_lams: Array
    folds_digest: str
    totals: dict[str, Totals]
    units: Index
    observed_responses: Array | None
    predicted_responses: Array | None
    deal_scores: list[float]
    animal_scores: dict[int, Scores]

    def scores(self) -> Scores:
        return _scores(self.totals)


def cross_validate(
    arrays: LayerArrays,
    search: Search,
    validation: CrossValidation,
    baselines: Sequence[Baseline] = BASELINES,
    by_modes: bool = False,
    tick: Tick = no_tick,
) -> HeldOut:
    """Score a model, with its parameters chosen anew in each fold, and the baselines.

    With ``by_modes``, the predictor ``modes_k`` is the model with k modes kept, if it can tell.
    """
    cv, n_stimuli = validation.cv, arrays.n_stimuli
    folds_per_deal = count_folds(arrays, cv)
    most_modes = min(n_stimuli, arrays.inputs.shape[2]) - 1
    mode_counts = [k for k in _MODE_COUNTS if k <= most_modes] if by_modes else []
    totals: dict[str, Totals] = {}
    animal_totals: dict[int, dict[str, Totals]] = defaultdict(dict)
    deal_totals = [Totals.empty(n_stimuli) for _ in range(cv.n_repeats)]
    means = _FoldMeans()
    lams, digest = [], hashlib.sha256(cv.unit.encode())

    for fit in outer_fits(arrays, search, validation, tick):
        fold = fit.fold
        animal_folds = _animal_folds(fit, validation)
        # For many stimuli, only a few predictions fit in memory at once.
        for prediction in _predictions(fit, validation, baselines):
            _add_errors(totals, fold, prediction, by_pair=True)
            for animal, animal_fold in animal_folds.items():
                _add_errors(animal_totals[animal], animal_fold, prediction, by_pair=False)
            if prediction.predictor in ("model", "anchored"):
                means.add(fold, prediction)
            if prediction.kind == "pairs" and prediction.predictor == "model":
                deal = deal_totals[fit.number // folds_per_deal]
                deal.add("model", fold.observed, prediction.values, fold.scored)
        _add_errors_by_modes(totals["pairs"], fit, mode_counts)
        if "lam" in fit.params:
            lams.append(fit.params["lam"])
        digest.update(fit.split.held_out.tobytes())

    observed, predicted = means.pop("pairs", "observed"), means.pop("pairs", "model")
    if observed is None or predicted is None or totals["pairs"].r2("model") is None:
        raise InputError(
            "The held-out similarities do not vary, so they cannot be scored. Check the output "
            "responses, or use more stimuli or trials."
        )
    deal_scores = [deal.r2("model") for deal in deal_totals]
    return HeldOut(
        observed=observed,
        predicted=predicted,
        anchored=means.pop("pairs", "anchored"),
        fold_lams=np.array(lams, dtype=float),
        folds_digest=digest.hexdigest(),
        totals=totals,
        units=resampled_units(arrays, cv),
        observed_responses=means.pop("responses", "observed"),
        predicted_responses=means.pop("responses", "model"),
        deal_scores=[score for score in deal_scores if score is not None],
        animal_scores={animal: _scores(animal_totals[animal]) for animal in sorted(animal_totals)},
    )


def null_scores(
    arrays: LayerArrays,
    search: Search,
    validation: CrossValidation,
    count: int,
    tick: Tick = no_tick,
) -> Array:
    """Held-out R² after each of ``count`` shuffles of the input, with the parameters chosen anew.

    The output and the folds stay as they are, so every shuffle is scored on the same pairs.
    """
    rng = np.random.default_rng([validation.seed, 3])
    scores = []
    for _ in range(count):
        held_out = cross_validate(arrays.shuffled(rng), search, validation, baselines=())
        scores.append(held_out.totals["pairs"].r2("model"))
        tick()
    return np.array(scores, dtype=float)


def permutation_p(score: float, null: Array) -> float:
    """The share of labellings that score as well. The real one counts, so this is never 0."""
    return float(1 + np.sum(null >= score - 1e-9)) / (1 + len(null))


class _Prediction(NamedTuple):
    """What one predictor says of a fold's ``pairs`` or ``responses``."""

    kind: str
    predictor: str
    values: Array


class _FoldMeans:
    """Each observed and predicted value, averaged over the folds that score it."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, str], tuple[Array, Any]] = {}

    def add(self, fold: Fold, prediction: _Prediction) -> None:
        """The observed values are added with the prediction of ``model``."""
        kind, predictor, predicted = prediction
        if kind == "pairs":
            observed, scored = fold.observed, fold.scored | fold.scored.T
        else:
            assert fold.responses is not None
            factor, offset = fold.train.recorded_units() or (1.0, 0.0)
            observed, scored = fold.responses * factor + offset, ~np.isnan(fold.responses)
            predicted = predicted * factor + offset
        self._add((kind, predictor), predicted, scored)
        if predictor == "model":
            self._add((kind, "observed"), observed, scored)

    def _add(self, key: tuple[str, str], values: Array, scored: Mask) -> None:
        if key not in self._sums:
            self._sums[key] = np.zeros(values.shape), np.zeros(values.shape, np.uint16)
        sums, counts = self._sums[key]
        np.add(sums, values, out=sums, where=scored)
        counts += scored

    def pop(self, kind: str, predictor: str) -> Array | None:
        """The means, with NaN for what was never scored. Their sums are released."""
        if (kind, predictor) not in self._sums:
            return None
        sums, counts = self._sums.pop((kind, predictor))
        with np.errstate(invalid="ignore"):
            return sums / counts


def _animal_folds(fit: OuterFit, validation: CrossValidation) -> dict[int, Fold]:
    """Where animals are held out, a fold that scores each of them alone."""
    if validation.cv.name != "channel_groups":
        return {}
    splits = fit.split.by_animal()
    return {animal: validation.fold(split, fit.fold.train) for animal, split in splits}


def _add_errors(
    totals: dict[str, Totals], fold: Fold, prediction: _Prediction, by_pair: bool
) -> None:
    """Add a prediction to each sum that scores it. Only ``by_pair`` allows resampling pairs."""
    n_stimuli = len(fold.observed)

    def add(kind: str, shape: tuple[int, ...], observed: Array, scored: Mask) -> None:
        if kind not in totals:
            totals[kind] = Totals.empty(*shape)
        totals[kind].add(prediction.predictor, observed, prediction.values, scored)

    if prediction.kind == "pairs":
        shape = (n_stimuli, n_stimuli) if by_pair else (n_stimuli,)
        add("pairs", shape, fold.observed, fold.scored)
        if prediction.predictor != "anchored" and fold.unseen.any():
            add("unseen", shape, fold.observed, fold.unseen)
    elif fold.responses is not None:
        add("responses", (n_stimuli,), fold.responses, ~np.isnan(fold.responses))


def _add_errors_by_modes(pairs: Totals, fit: OuterFit, counts: Sequence[int]) -> None:
    predict = contract.capabilities_of(fit.model).predict_by_modes
    if not counts or predict is None:
        return
    predictions = fit.fold.with_fewer_modes(fit.model, lambda X: predict(X, counts))
    for count, predicted in zip(counts, predictions, strict=True):
        pairs.add(f"modes_{count}", fit.fold.observed, np.asarray(predicted), fit.fold.scored)


def _scores(totals: Mapping[str, Totals]) -> Scores:
    scores: Scores = {}
    for kind, sums in totals.items():
        by_predictor = {predictor: sums.r2(predictor) for predictor in sums.errors}
        scores[kind] = {name: score for name, score in by_predictor.items() if score is not None}
    return scores


def _predictions(
    fit: OuterFit, validation: CrossValidation, baselines: Sequence[Baseline]
) -> Iterator[_Prediction]:
    """All that the model and then each baseline predicts of a fold."""
    fold, model, name = fit.fold, fit.model, type(fit.model).__name__
    pairs = _checked(model.predict_similarity(fold.X_test), fold.observed, name)
    yield _Prediction("pairs", "model", pairs)

    responses = None
    predict_responses = contract.capabilities_of(model).predict_responses
    if fold.responses is not None and predict_responses:
        responses = _checked(predict_responses(fold.X_test), fold.responses, name)
        yield _Prediction("responses", "model", responses)

    anchored = _anchored(fold, model, responses)
    if anchored is not None:
        pairs = pairs.copy()
        pairs[np.ix_(fold.held_out, ~fold.held_out)] = anchored
        pairs[np.ix_(~fold.held_out, fold.held_out)] = anchored.T
        yield _Prediction("pairs", "anchored", pairs)

    if not baselines:
        return
    known = _known_to_baselines(fit, validation)
    for baseline in baselines:
        name = f"The baseline {baseline.name}"
        pairs = _checked(baseline.similarity(known), fold.observed, name)
        yield _Prediction("pairs", baseline.name, pairs)
        if responses is None or baseline.responses is None:
            continue
        guessed = baseline.responses(known)
        if guessed is not None:
            yield _Prediction("responses", baseline.name, _checked(guessed, responses, name))


def _anchored(fold: Fold, model: Any, responses: Array | None) -> Array | None:
    """Held-out × training stimuli: the predicted similarity to the latter's recorded output."""
    if not fold.held_out.any():
        return None
    predict_anchored = contract.capabilities_of(model).predict_anchored
    if predict_anchored:
        rows = np.asarray(predict_anchored(fold.X_test[fold.held_out]))
        return rows.reshape(len(rows), fold.train.n_blocks, -1).mean(axis=1)
    return None if responses is None else responses[fold.held_out] @ fold.train.y.T


def _known_to_baselines(fit: OuterFit, validation: CrossValidation) -> Known:
    """Baselines take the input unadjusted, so that they are the same beside every model."""
    validation, outer = validation.unadjusted(), fit.fold
    if outer.train.input_scaler.adjust:
        outer = validation.fold(fit.split, validation.prepare(fit.split.train))
    known = _known_in(outer, matched=contract.fits_responses(fit.model))
    if outer.held_out.any():
        return known
    inner = [
        (_known_in(fold), np.where(fold.scored, fold.observed, np.nan))
        for fold in validation.inner_folds(fit.split, fit.number, outer.train)
    ]
    return replace(known, inner=inner)


def _known_in(fold: Fold, matched: bool = False) -> Known:
    """The training data with one row for each stimulus, also where trials are fitted jointly."""
    train, in_training = fold.train, ~fold.held_out
    X = train.X.reshape(train.n_blocks, -1, train.X.shape[1]).mean(axis=0)
    if fold.held_out.any():
        C = fold.observed[np.ix_(in_training, in_training)]
    else:
        C = train.similarity()[: len(X), : len(X)]
    y = train.y if fold.responses is not None else None
    return Known(fold.X_test, in_training, X, C, y, matched)


def _checked(predicted: Any, observed: Array, predictor: str) -> Array:
    values = np.asarray(predicted, dtype=float)
    if values.shape != observed.shape:
        raise InputError(
            f"{predictor} predicted an array of shape {values.shape}, where {observed.shape} is "
            "needed. Return a row for each stimulus that was asked about."
        )
    if not np.isfinite(values).all():
        raise InputError(
            f"{predictor} predicted NaN or infinity for held-out data, so it cannot be scored. "
            "Check its fit and its parameters."
        )
    return values
