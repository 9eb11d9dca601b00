"""A run's statistics: ceiling, intervals, paired differences, permutation test and stability."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit._validation import check_count
from connfit.analysis import resampling
from connfit.analysis.explanation import Metrics, per_mode
from connfit.errors import InputError
from connfit.evaluation import intervals
from connfit.evaluation.ceiling import noise_ceiling
from connfit.evaluation.nested import HeldOut, Protocol, Tick
from connfit.evaluation.permutation import null_scores, p_value
from connfit.evaluation.schemes import Panel

# Opens a stage of so many steps, and returns what to call after each.
Stage = Callable[[str, int], Tick]


@dataclass(frozen=True)
class Effort:
    """How many bootstrap resamples, permutations and half-sample refits. 0 skips that part."""

    bootstrap: int = 2000
    permutations: int = 0
    stability: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_count(f"uncertainty.{name}", value, 0)
        if 0 < self.bootstrap < 100:
            raise InputError(
                "uncertainty.bootstrap is too small for a 95% interval. Use 100 or more, or 0."
            )


@dataclass(eq=False)
class Statistics:
    """Collects metrics, and a note for each limit that keeps one from being given."""

    panel: Panel
    protocol: Protocol
    effort: Effort
    stage: Stage
    metrics: Metrics = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def ceiling(self) -> None:
        found = noise_ceiling(self.panel, self.protocol)
        if found is None:
            self.notes.append(
                "No noise ceiling: it needs repeated output trials, or 4 output channels."
            )
            return
        self.metrics["r2_ceiling"] = found[0]
        self.notes.append(f"The noise ceiling comes from split halves of the output's {found[1]}.")

    def scores(self, held_out: HeldOut, rival: HeldOut | None) -> None:
        pairs = held_out.pairs
        score = pairs.r2("model")
        self.metrics |= {"r2_test": score, "r2_test_unseen": held_out.unseen.r2("model")}
        others = {"identity": (pairs, "identity"), "blind": (pairs, "blind")}
        if rival is not None:
            others["versus"] = (rival.pairs, "model")
        for name, (totals, predictor) in others.items():
            theirs = totals.r2(predictor)
            assert score is not None and theirs is not None
            self.metrics |= {f"r2_{name}": theirs, f"delta_{name}": score - theirs}
        if not self.effort.bootstrap or self._too_few("intervals", intervals.FEWEST_STIMULI):
            return
        bootstrap = intervals.Bootstrap(
            self.panel.n_stimuli, self.effort.bootstrap, self.protocol.seed
        )
        found = {
            f"delta_{name}": bootstrap.difference(pairs, *other) for name, other in others.items()
        }
        for name, interval in (found | {"r2_test": bootstrap.r2(pairs)}).items():
            self.metrics |= {f"{name}_low": interval.low, f"{name}_high": interval.high}

    def permutation_test(self, candidates: Sequence[Any], held_out: HeldOut) -> Array:
        count, score = self.effort.permutations, held_out.pairs.r2("model")
        if not count or score is None:
            return np.empty(0)
        null = null_scores(
            self.panel, candidates, self.protocol, count, self.stage("Permutations", count)
        )
        self.metrics |= {"p_permutation": p_value(score, null), "r2_null_mean": null.mean()}
        self.notes.append(f"With {count} permutations, p cannot fall below {1 / (count + 1):.3g}.")
        return null

    def stability(self, model: Any, modes: Array, lam_relative: float) -> None:
        count = self.effort.stability
        if (
            not count
            or not len(modes)
            or self._too_few("mode stability", resampling.FEWEST_STIMULI)
        ):
            return
        tick = self.stage("Mode stability", count)
        cosines = resampling.mode_stability(
            self.panel, model, modes, lam_relative, self.protocol, count, tick
        )
        self.metrics |= per_mode("stability", np.median(cosines, axis=0))
        self.metrics |= per_mode("stability_low", np.quantile(cosines, 0.05, axis=0), mean=False)

    def _too_few(self, what: str, least: int) -> bool:
        n = self.panel.n_stimuli
        if n < least:
            self.notes.append(
                f"No {what}: resampling needs at least {least} stimuli, and there are {n}."
            )
        return n < least
