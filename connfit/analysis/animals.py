"""Statements across animals: a score for each, and intervals in which an animal is the unit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from connfit.analysis.evidence import SCOPES, Comparison
from connfit.analysis.lateral import entries, lateral_weights
from connfit.analysis.metrics import Metrics
from connfit.evaluation.baselines import Baseline
from connfit.evaluation.intervals import FEWEST_ANIMALS, Interval, across_animals
from connfit.solvers.circuit import Circuit

# For each kind of value that is scored, each predictor's R².
Scores = Mapping[str, Mapping[str, float]]


@dataclass(frozen=True, eq=False)
class Animals:
    """
    Attributes:
        how: ``held out`` if each animal was predicted from the others, or ``separate`` if each had
            a circuit of its own and was scored on its own held-out data.
        scope: the scores used; a key of ``evidence.SCOPES``.
        scores: a row for each ``animal``, with the R² of the ``model`` and of each baseline.
        score, comparisons: means over the animals, with Student's interval across them.
        gains, pairs: for separate circuits, each channel's gain and each listed lateral weight in
            every animal, with their mean and interval across the animals.
    """

    how: str
    scope: str
    scores: pd.DataFrame
    score: Interval
    comparisons: list[Comparison]
    gains: pd.DataFrame | None = None
    pairs: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)

    def metrics(self) -> Metrics:
        metrics = self.score.metrics("animals_r2") | {"n_animals": len(self.scores)}
        for each in self.comparisons:
            metrics |= each.difference.metrics(f"animals_delta_{each.opponent}")
        return metrics

    @property
    def sentence(self) -> str:
        n = len(self.scores)
        how = "each predicted from the others" if self.how == "held out" else "each fitted alone"
        if n < FEWEST_ANIMALS:
            return (
                f"There are too few animals for an interval across them: {n}, where it needs "
                f"{FEWEST_ANIMALS}. Their mean R² is {self.score.value:.3f}, {how}."
            )
        return f"Across {n} animals, {how}, the mean R² is {self.score.text()}."


def across(
    by_animal: Mapping[str, Scores], scope: str, baselines: Sequence[Baseline], n_folds: int | None
) -> Animals | None:
    """Sum up the scores of animals held out in ``n_folds`` folds or, with None, fitted alone."""
    totals, predictor = SCOPES[scope].totals, SCOPES[scope].predictor
    scored = {name: x[totals] for name, x in by_animal.items() if predictor in x.get(totals, {})}
    if not scored:
        return None
    opponents = [b for b in baselines if all(b.name in scores for scores in scored.values())]
    table = pd.DataFrame(
        {"animal": name, "model": scores[predictor]} | {b.name: scores[b.name] for b in opponents}
        for name, scores in scored.items()
    )
    ours, plain = table["model"].to_numpy(), np.array([x["model"] for x in scored.values()])
    comparisons = []
    for each in opponents:
        theirs = table[each.name].to_numpy()
        difference = across_animals((ours if each.anchored else plain) - theirs, n_folds)
        comparisons.append(
            Comparison(scope, each.name, each.title, float(theirs.mean()), difference)
        )
    score = across_animals(ours, n_folds)
    score = score if score.high is None else replace(score, high=min(score.high, 1.0))
    notes = [
        f"{name} has no score, since its held-out values do not vary."
        for name in by_animal
        if name not in scored
    ]
    how = "held out" if n_folds else "separate"
    return Animals(how, scope, table, score, comparisons, notes=notes)


def circuits_across(
    circuits: Mapping[str, tuple[Circuit, Sequence[str]]], listed: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each animal's gains, and its weights for the ``listed`` pairs, from its circuit and names."""
    gains = pd.DataFrame(
        {animal: pd.Series(Z.diagonal(), list(names)) for animal, (Z, names) in circuits.items()}
    )
    weights = {}
    for animal, (Z, names) in circuits.items():
        to, source = (pd.Index(names).get_indexer(listed[end]) for end in ("to", "from"))
        W = lateral_weights(Z)
        found = np.full(len(listed), np.nan) if W is None else entries(W, to, source)
        weights[animal] = np.where((to >= 0) & (source >= 0), found, np.nan)
    pairs = listed[["kind", "from", "to"]].reset_index(drop=True)
    channels = pd.DataFrame({"channel": gains.index})
    return _summed_up(channels, gains), _summed_up(pairs, pd.DataFrame(weights))


def _summed_up(labels: pd.DataFrame, values: pd.DataFrame) -> pd.DataFrame:
    rows = [row[~np.isnan(row)] for row in values.to_numpy(dtype=float)]
    found = [across_animals(row) if len(row) else Interval(np.nan) for row in rows]
    ends = [(x.value, x.low, x.high) for x in found]
    summary = pd.DataFrame(ends, columns=["mean", "low", "high"], dtype=float)
    summary["n_animals"] = [len(row) for row in rows]
    return pd.concat([labels, summary, values.reset_index(drop=True)], axis=1)
