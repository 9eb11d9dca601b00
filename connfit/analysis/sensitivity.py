"""What the held-out score depends on: single stimuli, and the number of modes kept."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connfit.analysis.metrics import Metrics
from connfit.evaluation.intervals import Bootstrap, Interval
from connfit.evaluation.scores import Totals, weighted

# A stimulus carries the score if leaving it out moves R² by this much, and by several times as
# much as leaving out a typical one does.
_LARGE, _TIMES_TYPICAL, _MOST_NAMED = 0.1, 4, 3
# Fewer modes are clearly worse than all if the whole interval on their loss of R² lies above this.
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Influence:
    """The stimuli that carry the score, each with the R² without it, and the R² without them all.

    Their pairs are left out of the score; the fits that trained on them stay as they are.
    """

    stimuli: list[str]
    without_each: list[float]
    without_all: float

    @property
    def sentence(self) -> str:
        each = zip(self.stimuli, self.without_each, strict=True)
        text = "; ".join(f"without {name} it is {score:.3f}" for name, score in each)
        if len(self.stimuli) == 1:
            return f"One stimulus carries much of the held-out R²: {text}."
        return (
            f"A few stimuli carry much of the held-out R²: {text}; without all of them it is "
            f"{self.without_all:.3f}."
        )


def influence(totals: Totals, names: Sequence[str]) -> Influence | None:
    def scores(copies: np.ndarray) -> np.ndarray:
        return 1 - weighted(totals.errors["model"], copies) / totals.spread(copies)

    n = len(names)
    without = scores(1 - np.eye(n))
    change = np.nan_to_num(np.abs(without - scores(np.ones((1, n)))))
    carrying = [
        i
        for i in np.argsort(-change)[:_MOST_NAMED]
        if change[i] > max(_LARGE, _TIMES_TYPICAL * np.median(change))
    ]
    if not carrying:
        return None
    together = scores(1.0 - np.isin(np.arange(n), carrying)[None])[0]
    return Influence([names[i] for i in carrying], without[carrying].tolist(), float(together))


@dataclass(frozen=True)
class ModeCurve:
    """Held-out R² when each fold's circuit keeps only its strongest modes.

    Attributes:
        counts, scores: each number of modes kept, and its R².
        losses: the R² with all modes minus each of those.
        enough: the smallest count that is not clearly worse than all modes. It is None if every
            count is, or if there are no intervals.
    """

    counts: list[int]
    scores: list[float]
    losses: list[Interval]
    enough: int | None

    def metrics(self) -> Metrics:
        scores = zip(self.counts, self.scores, strict=True)
        return {f"r2_modes_{k}": score for k, score in scores} | {"n_modes_enough": self.enough}

    @property
    def sentence(self) -> str:
        whole = self.scores[0] + self.losses[0].value
        if self.losses[0].low is None:
            return "Without intervals, these data cannot say how many modes are enough."
        if self.enough is None:
            return f"Even {self.counts[-1]} modes predict clearly worse than all (R² {whole:.3f})."
        score = self.scores[self.counts.index(self.enough)]
        doubt = " More may well help, but these data are too few to show it." * (
            whole - score > 0.05
        )
        return (
            f"The smallest number of modes that is not clearly worse than all is {self.enough} "
            f"(held-out R² {score:.3f} against {whole:.3f}).{doubt}"
        )


def mode_curve(totals: Totals, bootstrap: Bootstrap) -> ModeCurve | None:
    names = [name for name in totals.errors if name.startswith("modes_")]
    if not names:
        return None
    counts = [int(name.removeprefix("modes_")) for name in names]
    losses = [bootstrap.difference(totals, "model", totals, name) for name in names]
    scores = [1 - float(bootstrap.unexplained(totals, name)[0]) for name in names]
    pairs = zip(counts, losses, strict=True)
    level = [k for k, loss in pairs if loss.low is not None and loss.low <= _NEGLIGIBLE]
    return ModeCurve(counts, scores, losses, min(level, default=None))
