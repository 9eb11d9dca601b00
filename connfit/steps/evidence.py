"""How well the model predicts held-out data, beside each baseline and any second model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from connfit.circuit.metrics import Metrics
from connfit.estimators import contract
from connfit.evaluation.baselines import Baseline, title_of
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.intervals import Bootstrap, Interval
from connfit.evaluation.scores import SCOPES
from connfit.findings import rows_of


@dataclass(frozen=True)
class Comparison:
    """The circuit against one opponent, on the same held-out values.

    Attributes:
        scope: a key of ``SCOPES``.
        opponent, title: its name in metrics, and in a sentence.
        theirs: its R².
        difference: the circuit's R² minus that.
    """

    scope: str
    opponent: str
    title: str
    theirs: float
    difference: Interval

    @property
    def verdict(self) -> str:
        """``better``, ``worse`` or ``inconclusive``, by the interval alone."""
        low, high = self.difference.low, self.difference.high
        if low is None or high is None or low <= 0 <= high:
            return "inconclusive"
        return "better" if low > 0 else "worse"

    @property
    def sentence(self) -> str:
        opening = {
            "better": "The fit beats",
            "worse": "The fit is worse than",
            "inconclusive": "The fit is not shown to beat",
        }[self.verdict]
        if self.difference.low is None:
            opening = "There is no interval to say whether the fit beats"
        return f"{opening} {self.title}: ΔR² = {self.difference.text('+z.3f')}."


def comparisons_table(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "scored_on": SCOPES[each.scope].title,
            "against": each.opponent,
            "r2": each.theirs + each.difference.value,
            "their_r2": each.theirs,
            "difference": each.difference.value,
            "low": each.difference.low,
            "high": each.difference.high,
            "verdict": each.verdict,
        }
        for each in comparisons
    )


def comparisons_in(table: pd.DataFrame | None) -> list[Comparison]:
    scopes = {scope.title: name for name, scope in SCOPES.items()}
    return [
        Comparison(
            scopes[row["scored_on"]],
            row["against"],
            title_of(row["against"]),
            row["their_r2"],
            Interval(row["difference"], row["low"], row["high"]),
        )
        for row in rows_of(table)
    ]


def compare_scores(
    held_out: HeldOut, rival: HeldOut | None, baselines: Sequence[Baseline], bootstrap: Bootstrap
) -> tuple[dict[str, Interval], list[Comparison]]:
    """The model's score in each scope that it has, and its comparison with each opponent there."""
    scores, comparisons = {}, []
    for name, scope in SCOPES.items():
        totals = held_out.totals.get(scope.totals)
        if totals is None or totals.r2(scope.predictor) is None:
            continue
        scores[name] = bootstrap.r2(totals, scope.predictor)
        # Anchored predictions are compared only with their like.
        alike = [b for b in baselines if b.anchored or name != "anchored"]
        opponents = [(b.name, totals, b.name) for b in alike]
        if rival is not None and scope.totals in rival.totals:
            opponents.append(("versus", rival.totals[scope.totals], scope.predictor))
        for opponent, theirs, predictor in opponents:
            if (score := theirs.r2(predictor)) is not None:
                difference = bootstrap.difference(totals, scope.predictor, theirs, predictor)
                comparisons.append(
                    Comparison(name, opponent, title_of(opponent), score, difference)
                )
    return scores, comparisons


def score_metrics(scores: Mapping[str, Interval], comparisons: Sequence[Comparison]) -> Metrics:
    metrics: Metrics = {}
    for name, score in scores.items():
        metrics |= score.metrics(SCOPES[name].score)
    for each in comparisons:
        scope = SCOPES[each.scope]
        # A baseline has one score on the pairs, but a second model may have an anchored one too.
        twice = (each.scope, each.opponent) == ("anchored", "versus")
        metrics["r2_versus_anchored" if twice else scope.opponent_score.format(each.opponent)] = (
            each.theirs
        )
        metrics |= each.difference.metrics(scope.delta.format(each.opponent))
    return metrics


def chief_scope(model: Any, scopes: Sequence[str]) -> str:
    """The responses for a model fitted to them. Otherwise the pairs: anchored, as the baselines'
    are, if the model can predict so."""
    wanted = "responses" if contract.fits_responses(model) else "anchored"
    return wanted if wanted in scopes else "pairs"


def on_equal_terms(comparisons: Sequence[Comparison], scope: str) -> list[Comparison]:
    """The comparisons in a scope. An opponent that is never anchored meets the plain prediction."""
    found = {each.opponent: each for each in comparisons if each.scope == scope}
    if scope != "anchored":
        return list(found.values())
    return [
        found.get(each.opponent) or replace(each, title=f"{each.title}, with neither anchored")
        for each in comparisons
        if each.scope == "pairs"
    ]
