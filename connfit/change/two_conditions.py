"""Is the change of geometry the same in two conditions?

A condition's *change* is R = C − gK: the part of its output's similarity that its input's does not
explain. That is linear in the layers, so its errors follow from theirs, and those of a shared input
or of shared animals stay paired. Two changes are then compared as two layers are.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from connfit.change.difference import Products, Space, compare_layers
from connfit.change.layers import Comparable, make_comparable
from connfit.change.replicates import choose_units
from connfit.change.sequence import Answer, error_model_of, too_few_repeats
from connfit.change.wording import p_text
from connfit.data.dataset import Dataset
from connfit.solvers.threads import threads_for

# The input and the output of each condition, among the four layers.
_CONDITIONS = ((0, 1), (2, 3))


def compare_changes(
    pair: Mapping[str, Dataset], replicates: str = "auto", seed: int = 0, center: str = "none"
) -> tuple[dict[str, Any], list[str]]:
    """The agreement of two changes, with its interval and ``p_differ``; and what limits them.

    The two data sets list the same stimuli in the same order.
    """
    units = [unit for data in pair.values() for unit in choose_units(data, replicates)]
    if replicates == "auto" and ("trials" in units[:2]) != ("trials" in units[2:]):
        units = ["channels" if unit == "trials" else unit for unit in units]
    comparable = make_comparable(pair, units, center, seed)

    row: dict[str, Any] = {}
    obstacle = comparable.obstacle or too_few_repeats(comparable)
    if obstacle is None:
        with threads_for(len(comparable.rows)):
            row, obstacle = _compare(comparable, units, list(pair))
    notes = list(dict.fromkeys(comparable.notes))
    if obstacle:
        notes.append(f"The agreement of the two changes cannot be estimated, because {obstacle}.")
    return row, notes


def _compare(
    comparable: Comparable, units: list[str], names: list[str]
) -> tuple[dict[str, Any], str | None]:
    model = error_model_of(comparable, units)
    measured = model.measure()
    for name, layers in zip(names, _CONDITIONS, strict=True):
        answer = Answer([model.replicates[layer] for layer in layers], measured.only(layers))
        if answer.obstacle:
            return {}, answer.obstacle
        if not answer.shows_change:
            return {}, _no_change(name, answer)
        measured = measured.with_smaller_errors(answer.variance_factor, layers)
        del answer  # Its errors are as large as those that are needed next.

    plain = _changes(Space(measured).products())
    difference = compare_layers(plain, _changes(Space.whitened(measured).products()))
    if np.isnan(difference.agreement):
        return {}, "a change is too small to be measured"
    return {
        "agreement": difference.agreement,
        "agreement_low": difference.low,
        "agreement_high": difference.high,
        "p_differ": difference.p,
        "replicates": " and ".join(dict.fromkeys(own.noun for own in model.replicates)),
    }, None


def _no_change(name: str, answer: Answer) -> str:
    clause = f"no change is shown in {name} ({p_text(answer.difference.p)})"
    nouns = dict.fromkeys(own.noun for own in answer.replicates if own.unit == "groups")
    if nouns:
        clause += f" across {' and '.join(nouns)}. With replicates=channels, the changes are "
        clause += "compared within those that were recorded"
    return clause


def _changes(products: Products) -> Products:
    """From the four layers, the two changes. Their errors include those of the two gains."""
    signal, weights = products.signal, np.zeros((2, 4))
    for condition, (K, C) in enumerate(_CONDITIONS):
        weights[condition, [K, C]] = -signal[K, C] / signal[K, K], 1
    changes = products.combined(weights)

    # An error moves the gain so that the change stays orthogonal to the input.
    errors = changes.errors.copy()
    for condition, (K, _) in enumerate(_CONDITIONS):
        both_ways = np.outer(weights[condition], np.eye(4)[K])
        in_gain = np.sum(products.with_layers * (both_ways + both_ways.T), axis=(1, 2))
        errors[:, condition] -= np.outer(in_gain / signal[K, K], products.layers[K])
    return replace(changes, errors=errors)
