"""Nested cross-validation: inner folds choose the parameters, and outer folds score that choice."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from connfit._progress import Tick, no_tick
from connfit.data.preprocessing import Preprocessor
from connfit.evaluation.folds import Fold
from connfit.evaluation.preparation import Prepared, fold_of, prepare
from connfit.evaluation.schemes import Panel, Scheme, Split
from connfit.evaluation.selection import Search, Selection, select


@dataclass(frozen=True)
class CrossValidation:
    """How data are split and preprocessed, whatever the model."""

    scheme: Scheme = field(default_factory=Scheme)
    preprocessor: Preprocessor = field(default_factory=Preprocessor)
    trials: str = "average"
    seed: int = 0

    @property
    def joint(self) -> bool:
        return self.trials == "joint"

    def prepare(self, panel: Panel) -> Prepared:
        return prepare(panel, self.preprocessor, self.joint)

    def outer(self, panel: Panel) -> Iterator[Split]:
        return self.scheme.outer(panel, self.seed)

    def n_outer(self, panel: Panel) -> int:
        return self.scheme.n_folds(panel) * self.scheme.n_repeats

    def folds(self, splits: Iterable[Split]) -> Iterator[Fold]:
        return (fold_of(split, self.prepare(split.train), self.joint) for split in splits)

    def inner_folds(self, split: Split, number: int) -> Iterator[Fold]:
        return self.folds(self.scheme.inner(split.train, self.seed, number))


@dataclass(frozen=True, eq=False)
class OuterFit:
    number: int
    split: Split
    prepared: Prepared
    fold: Fold
    params: dict[str, Any]
    model: Any


def outer_fits(
    panel: Panel, search: Search, validation: CrossValidation, tick: Tick = no_tick
) -> Iterator[OuterFit]:
    """Each outer fold's model. Its scalers, grid, parameters and fit see training data alone.

    There is a tick for each inner fold, done or not needed, and one for each outer fit.
    """
    for number, split in enumerate(validation.outer(panel)):
        prepared = validation.prepare(split.train)
        model, grid = prepared.adapt(search.model), search.grid(prepared.sample)
        params = grid.point(0, 0)
        if np.prod(grid.shape) > 1:
            params = select(model, grid, validation.inner_folds(split, number), tick=tick).params
        else:
            for _ in range(validation.scheme.n_inner):
                tick()
        fit = prepared.sample.fit(model, params)
        yield OuterFit(
            number, split, prepared, fold_of(split, prepared, validation.joint), params, fit
        )
        tick()


def choose_on_all(
    panel: Panel,
    prepared: Prepared,
    search: Search,
    validation: CrossValidation,
    tick: Tick = no_tick,
) -> Selection:
    """The whole grid's scores on the outer folds, which choose the parameters of the final fit."""
    folds = validation.folds(validation.outer(panel))
    return select(prepared.adapt(search.model), search.grid(prepared.sample), folds, tick=tick)
