"""What the held-out score depends on: single stimuli, and the number of modes kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from connfit.evaluation.intervals import Bootstrap, Interval
from connfit.evaluation.scores import Totals, weighted
from connfit.findings import Findings, rows_of

# A stimulus sways the score if leaving it out moves R² by this much, and by several times as
# much as leaving out a typical one does.
_LARGE, _TIMES_TYPICAL, _MOST_NAMED = 0.1, 4, 3
# Fewer modes are clearly worse than all if the whole interval on their loss of R² lies above this.
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Influence:
    """The stimuli that sway the score, each with the R² without it, and the R² without them all.

    Their pairs are left out of the score; the fits that trained on them stay as they are.
    """

    stimuli: list[str]
    without_each: list[float]
    without_all: float
    with_all: float = np.nan

    def findings(self) -> Findings:
        arrays = {"influential_stimuli": self.stimuli, "r2_without_each": self.without_each}
        return Findings(metrics={"r2_test_without": self.without_all}, arrays=arrays)

    @classmethod
    def of(cls, found: Findings) -> Self | None:
        if "influential_stimuli" not in found.arrays:
            return None
        return cls(
            found.arrays["influential_stimuli"].tolist(),
            found.arrays["r2_without_each"].tolist(),
            found.metrics.get("r2_test_without", np.nan),
            found.metrics["r2_test"],
        )

    @property
    def sentence(self) -> str:
        moves = [
            f"without {name} it {'rises' if score > self.with_all else 'falls'} to {score:z.3f}"
            for name, score in zip(self.stimuli, self.without_each, strict=True)
        ]
        few = "one stimulus"
        if len(moves) > 1:
            few = "a few stimuli"
            moves.append(f"without all of them it is {self.without_all:z.3f}")
        return f"The held-out R² of {self.with_all:z.3f} depends much on {few}: {'; '.join(moves)}."


def influence(totals: Totals, names: Sequence[str]) -> Influence | None:
    def scores(copies: np.ndarray) -> np.ndarray:
        return 1 - weighted(totals.errors["model"], copies) / totals.spread(copies)

    n = len(names)
    without, whole = scores(1 - np.eye(n)), float(scores(np.ones((1, n)))[0])
    change = np.nan_to_num(np.abs(without - whole))
    swaying = [
        i
        for i in np.argsort(-change)[:_MOST_NAMED]
        if change[i] > max(_LARGE, _TIMES_TYPICAL * np.median(change))
    ]
    if not swaying:
        return None
    together = scores(1.0 - np.isin(np.arange(n), swaying)[None])[0]
    named = [names[i] for i in swaying]
    return Influence(named, without[swaying].tolist(), float(together), whole)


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

    def findings(self) -> Findings:
        rows = list(zip(self.counts, self.scores, self.losses, strict=True))
        table = pd.DataFrame(
            {"modes": k, "r2": score, "below_all": loss.value, "low": loss.low, "high": loss.high}
            for k, score, loss in rows
        )
        scores = {f"r2_modes_{k}": score for k, score, _ in rows}
        return Findings(
            metrics=scores | {"n_modes_enough": self.enough}, tables={"modes_kept": table}
        )

    @classmethod
    def of(cls, found: Findings) -> Self | None:
        if not (rows := rows_of(found.tables.get("modes_kept"))):
            return None
        enough = found.metrics.get("n_modes_enough")
        return cls(
            [row["modes"] for row in rows],
            [row["r2"] for row in rows],
            [Interval(row["below_all"], row["low"], row["high"]) for row in rows],
            None if enough is None else int(enough),
        )

    @property
    def sentence(self) -> str:
        whole = self.scores[0] + self.losses[0].value
        if self.losses[0].low is None:
            return "Without intervals, these data cannot say how many modes are enough."
        if self.enough is None:
            return f"Even {self.counts[-1]} modes predict clearly worse than all (R² {whole:z.3f})."
        score = self.scores[self.counts.index(self.enough)]
        doubt = ""
        if whole - score > 0.05:
            doubt = " More may well help, but these data are too few to show it."
        return (
            f"The smallest number of modes that is not clearly worse than all is {self.enough} "
            f"(held-out R² {score:z.3f} against {whole:z.3f}).{doubt}"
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
