"""Nested cross-validation: inner folds choose λ, and outer folds score that choice."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit._validation import check_choice, check_count
from connfit.data.preprocessing import Preprocessor
from connfit.errors import InputError
from connfit.evaluation.lam_grid import LamGrid
from connfit.evaluation.preparation import Prepared, make_fold, prepare
from connfit.evaluation.schemes import Panel, Scheme, Split
from connfit.evaluation.scores import PairTotals, blind_prediction
from connfit.evaluation.selection import Fold, Selection, fit_at, select

Tick = Callable[[], None]


def no_tick() -> None:
    """Stands in for a progress bar."""


@dataclass(frozen=True)
class Protocol:
    """Everything about an evaluation but the data and the model."""

    scheme: Scheme = field(default_factory=Scheme)
    preprocessor: Preprocessor = field(default_factory=Preprocessor)
    grid: LamGrid = field(default_factory=LamGrid)
    trials: str = "average"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("trials", self.trials, ("average", "joint"))
        check_count("seed", self.seed, 0)
        self.preprocessor._check_params()

    @property
    def joint(self) -> bool:
        return self.trials == "joint"

    def prepare(self, panel: Panel) -> Prepared:
        return prepare(panel, self.preprocessor, self.joint)

    def folds(self, splits: Iterator[Split], tick: Tick = no_tick) -> Iterator[Fold]:
        for split in splits:
            yield make_fold(split, self.preprocessor, self.joint)[0]
            tick()


@dataclass(frozen=True, eq=False)
class OuterFit:
    split: Split
    fold: Fold
    prepared: Prepared
    model: Any


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The outer folds' results. ``pairs`` has the predictors model, identity and blind."""

    pairs: PairTotals
    unseen: PairTotals
    fold_lams: Array
    folds_digest: str


def outer_fits(panel: Panel, candidates: Sequence[Any], protocol: Protocol) -> Iterator[OuterFit]:
    """Each outer fold's model. Its scalers, grid, λ and circuit see the training part alone."""
    for number, split in enumerate(protocol.scheme.outer(panel, protocol.seed)):
        fold, prepared = make_fold(split, protocol.preprocessor, protocol.joint)
        adapted = [prepared.adapt(candidate) for candidate in candidates]
        lams = protocol.grid.build(prepared.X, prepared.n_pairs)
        chosen, lam = adapted[0], lams[0]
        if len(lams) > 1 or len(adapted) > 1:
            inner = protocol.scheme.inner(split.train, protocol.seed, number)
            found = select(adapted, protocol.folds(inner), lams)
            chosen, lam = adapted[found.candidate], found.lam
        yield OuterFit(split, fold, prepared, fit_at(chosen, lam, fold.X, fold.y, fold.blocks))


def cross_validate(
    panel: Panel, candidates: Sequence[Any], protocol: Protocol, tick: Tick = no_tick
) -> HeldOut:
    pairs, unseen = PairTotals(panel.n_stimuli), PairTotals(panel.n_stimuli)
    lams, digest = [], hashlib.sha256(protocol.scheme.unit.encode())
    for fit in outer_fits(panel, candidates, protocol):
        fold = fit.fold
        predictions = {
            "model": fit.model.predict_similarity(fold.X_test),
            "identity": fold.X_test @ fold.X_test.T,
            "blind": _blind(fit),
        }
        pairs.add(fold.observed, predictions, fold.scored)
        unseen.add(fold.observed, predictions, fold.unseen)
        lams.append(fit.model.lam)
        digest.update(fit.split.held_out.tobytes())
        tick()
    if pairs.r2("model") is None:
        raise InputError(
            "The held-out similarities do not vary, so they cannot be scored. Check the output "
            "responses, or use more stimuli or trials."
        )
    return HeldOut(pairs, unseen, np.array(lams), digest.hexdigest())


def choose_on_all(
    panel: Panel,
    prepared: Prepared,
    candidates: Sequence[Any],
    protocol: Protocol,
    tick: Tick = no_tick,
) -> Selection:
    """The λ curve over the outer folds, which chooses the λ of the refit on everything."""
    folds = protocol.folds(protocol.scheme.outer(panel, protocol.seed), tick)
    lams = protocol.grid.build(prepared.X, prepared.n_pairs)
    return select([prepared.adapt(candidate) for candidate in candidates], folds, lams)


def _blind(fit: OuterFit) -> Array:
    """Without held-out stimuli, the prediction that ignores the input is the training C itself."""
    if fit.split.unit == "stimuli":
        return blind_prediction(fit.fold.observed, ~fit.split.held_out)
    y, n = fit.prepared.y, len(fit.fold.observed)
    return y @ y.T if fit.prepared.target == "responses" else y[:n, :n]
