"""The tests of change in turn, and the outcome that they reach."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit._checks import check_choice, check_count
from connfit.change import agreement, obstacles, pattern, wording
from connfit.change.agreement import LEVEL, ROUNDING, across_halves, correlation
from connfit.change.circuit import beyond_generic
from connfit.change.layers import centring_for, choose_stimuli, layer_of
from connfit.change.mechanisms import MECHANISMS, Setting, fit_mechanisms, transformed_halves
from connfit.change.plain_numbers import plain_numbers
from connfit.change.replicates import Splits, choose_units
from connfit.config import REPLICATES
from connfit.data.dataset import LAYERS, Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.findings import Findings
from connfit.solvers.threads import threads_for

_SPLITS_FOR_ONE_MECHANISM = 0.15  # as a share of all splits


class Change(Findings):
    """What a layer does: the ``outcome``, a ``sentence`` or four, ``metrics`` and ``tables``."""

    @property
    def outcome(self) -> str:
        """``untested``, ``nothing``, ``strength``, ``unchanged``, ``generic``, ``changed`` or
        ``circuit``."""
        return self.texts["outcome"]

    @property
    def sentence(self) -> str:
        return self.texts["verdict"]

    def __repr__(self) -> str:
        return f"Change: {self.outcome}. {self.sentence} {self.texts['replicates']}".strip()


def describe_change(
    X: Any, y: Any = None, replicates: str = "auto", seed: int = 0, center: str = "none"
) -> Change:
    """Test whether a layer changes the geometry of its input, and by what. No model is chosen.

    The difference between the layers is compared with that between two halves of each layer.
    Data that cannot be tested give the outcome ``untested``, with the reason.

    Args:
        X, y: the input and the output, as (trials ×) stimuli × channels; or a ``Dataset`` alone.
        replicates: what to halve: ``"groups"`` (animals or fields), ``"channels"`` or
            ``"trials"``. ``"auto"`` takes the groups if there are any; else the trials, if both
            layers have the same named channels; else the channels. A matrix has its repeats.
        center: ``"stimulus"`` removes each stimulus's mean, ``"channel"`` each channel's, and
            ``"both"`` both. Nothing is rescaled, since that turns unequal noise into a change.
    """
    check_choice("replicates", replicates, REPLICATES)
    check_choice("center", center, ("none", "stimulus", "channel", "both"))
    check_count("seed", seed, 0)
    if isinstance(X, Dataset) == (y is not None):
        raise InputError("Give the input and the output, or else a Dataset alone.")
    data = (X if isinstance(X, Dataset) else Dataset(X, y)).in_name_order()
    for doubt in data.warnings:
        warnings.warn(doubt, ConnfitWarning, stacklevel=2)
    rows, notes = choose_stimuli(data, np.arange(len(data.stimuli)), seed)
    center = centring_for([data], center)
    recorded = [layer_of(data, role, rows) for role in LAYERS]
    layers = [layer.with_centring(center) for layer in recorded]
    units = choose_units(data, layers, replicates)

    with threads_for(len(rows)):
        found, splits, numbers = Findings(), None, None
        if (obstacle := obstacles.in_the_layers(layers)) is None:
            splits = Splits(layers, units, seed)
            found, obstacle = _run_tests(splits, seed)
            numbers = plain_numbers(recorded, splits.layers)
    metrics = dict(found.metrics)
    if numbers is not None:
        for role in LAYERS:
            metrics.update(zip(numbers["measure"] + f"_{role}", numbers[role], strict=True))
    outcome = "untested" if obstacle else _outcome(metrics)
    back = np.argsort(rows)
    arrays = {
        f"{x.role}_similarity": x.moments.similarity[np.ix_(back, back)].astype(np.float32)
        for x in layers
    }
    names = data.stimulus_labels or data.stimuli
    return Change(
        metrics=metrics,
        tables=found.tables
        | {"change_tests": wording.test_table(metrics), "plain_numbers": numbers},
        arrays=arrays | {"similarity_stimuli": [names[i] for i in rows[back]]},
        texts={
            "outcome": outcome,
            "verdict": wording.verdict(outcome, obstacle, found),
            "replicates": wording.replicates(splits if "p_change" in metrics else None),
            "change_methods": wording.methods(splits, center, obstacle, metrics),
        },
        notes=[*data.warnings, *notes, *wording.cautions(recorded, center)],
    )


def _outcome(metrics: dict[str, float]) -> str:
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


def _run_tests(splits: Splits, seed: int) -> tuple[Findings, str | None]:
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
    estimate = across_halves(products)
    low, high = agreement.block_interval(splits.layers, correlation, estimate)
    metrics |= {"agreement": correlation(estimate), "agreement_low": low, "agreement_high": high}
    if obstacle:
        return Findings(metrics=metrics), obstacle
    metrics["p_change"] = agreement.p_different(products, splits)
    return Findings(metrics=metrics) | _explain(splits, products, metrics["agreement"]), None


def _explain(splits: Splits, products: Array, at_rest: float) -> Findings:
    """The generic mechanisms, and the tests of what they leave."""
    source, target = (each.layer for each in splits.layers)
    alone, together = fit_mechanisms(source, target.moments.similarity)
    few = max(round(_SPLITS_FOR_ONE_MECHANISM * len(splits)), 1)
    few = len(splits) if len(splits) < 39 else few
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
