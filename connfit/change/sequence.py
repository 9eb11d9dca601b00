"""The tests of change in turn, and the outcome that they reach."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.change import agreement, obstacles, pattern
from connfit.change.agreement import LEVEL, ROUNDING, across_halves, correlation
from connfit.change.circuit import beyond_generic
from connfit.change.mechanisms import MECHANISMS, Setting, fit_mechanisms, transformed_halves
from connfit.change.replicates import Splits
from connfit.data.dataset import LAYERS
from connfit.findings import Findings


def outcome_of(metrics: Mapping[str, float]) -> str:
    def shown(test: str) -> bool:
        return metrics.get(f"p_{test}", 1.0) <= LEVEL

    if "p_change" not in metrics:
        return "unchanged"  # The geometries are identical, which needs no test.
    if not shown("pattern"):
        return "strength" if shown("related") else "nothing"
    if not shown("change"):
        return "unchanged"
    if not shown("beyond_generic"):
        return "generic"
    return "circuit" if shown("circuit") else "changed"


def run_tests(splits: Splits, seed: int, in_full: bool) -> tuple[Findings, str | None]:
    """Every test that the data allow, and what prevented the others."""
    K, C = (each.layer.moments.similarity for each in splits.layers)
    rng = np.random.default_rng([seed, 1])
    metrics = {
        "p_related": pattern.p_related(K, C, rng),
        "p_pattern": pattern.p_pattern(K, C, rng),
        "similarity_correlation": agreement.plain_correlation(K, C),
    }
    if metrics["similarity_correlation"] > 1 - ROUNDING**2 * 100:
        return Findings(metrics=metrics | {"agreement": 1.0}), None
    obstacle = obstacles.in_the_splits(splits)
    if not len(splits):
        return Findings(metrics=metrics), obstacle
    products = agreement.split_products(splits)
    for index, role in enumerate(LAYERS):
        metrics[f"reliability_{role}"] = agreement.reliability(products, index)[0]
    if unreliable := obstacles.in_the_halves(splits, products):
        return Findings(metrics=metrics), obstacle or unreliable
    at_rest = correlation(across_halves(products))
    low, high = agreement.interval(splits, products, correlation)
    metrics |= {"agreement": at_rest, "agreement_low": low, "agreement_high": high}
    if obstacle:
        return Findings(metrics=metrics), obstacle
    metrics["p_change"] = agreement.p_different(products, splits)
    if not in_full and max(metrics["p_pattern"], metrics["p_change"]) > LEVEL:
        return Findings(metrics=metrics), None
    return Findings(metrics=metrics) | _explain(splits, products, at_rest), None


def _explain(splits: Splits, products: Array, at_rest: float) -> Findings:
    """The generic mechanisms, and the tests of what they leave."""
    source, target = (each.layer for each in splits.layers)
    alone, together = fit_mechanisms(source, target.moments.similarity)
    few = 30 if len(target.moments.similarity) <= 120 else 4
    outputs = [(batch, splits.halves(1, batch).similarity) for batch in splits.batches(few)]

    def extrapolated(after: Array) -> float:
        """What mechanisms add to the agreement hardly varies, so the first splits measure it."""
        before = products[: len(after)]
        added = correlation(across_halves(after)) - correlation(across_halves(before))
        return at_rest + added

    def products_with(setting: Setting) -> Array:
        halves = ((transformed_halves(splits, batch, setting), C) for batch, C in outputs)
        return np.concatenate([agreement.products_of(*each) for each in halves])

    reached = {name: extrapolated(products_with(fit.setting)) for name, fit in alone.items()}
    after, p_circuit = beyond_generic(splits, together.setting)
    metrics = {
        "agreement_generic": extrapolated(after),
        "p_beyond_generic": agreement.p_different(after, splits),
        "p_circuit": p_circuit,
    }
    rows = []
    for name, (setting, plain) in alone.items():
        metrics |= {f"agreement_{name}": reached[name], f"mechanism_{name}": setting[name]}
        each = MECHANISMS[name]
        rows.append((name, setting[name], each.rest, plain, reached[name], each.form))
    columns = ["mechanism", "parameter", "at_rest", "correlation", "agreement", "form"]
    return Findings(metrics=metrics, tables={"mechanisms": pd.DataFrame(rows, columns=columns)})
