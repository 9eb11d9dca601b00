"""Would more data help? Repeat the analysis on fewer stimuli, and on fewer replicates."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from connfit._checks import check_count
from connfit._progress import stages
from connfit._warnings import gathered_warnings
from connfit.change.difference import LEVEL
from connfit.change.replicates import choose_units
from connfit.change.sequence import ChangeTests
from connfit.config import Config
from connfit.data.dataset import LAYERS, Dataset
from connfit.errors import InputError
from connfit.evaluation.held_out import cross_validate
from connfit.findings import Findings
from connfit.solvers.threads import threads_for
from connfit.steps.arrangement import arrange
from connfit.steps.procedure import Procedure

OUTCOMES = ("untested", "nothing", "strength", "unchanged", "generic", "changed", "circuit")
AXES = ("stimuli", "replicates")
_FRACTIONS = (0.25, 0.5, 0.75)
# How many of its items, and of what, a subsample keeps: one entry, or one for each layer.
Sizes = list[tuple[int, int, str]]


def learning_curve(
    dataset: Dataset, draws: int = 20, progress: bool = False, **settings: Any
) -> Findings:
    """Score and test random quarters, halves and three quarters of the stimuli or replicates.

    Args:
        draws: the subsamples of each size.
        settings: those of ``analyse``. The replicates are those for which its verdict holds.

    Returns:
        The table ``learning_curve``, with medians and each outcome's share for each size; and the
        texts ``limit`` (``stimuli``, ``replicates``, ``undecided`` or ``untested``) and ``answer``.
    """
    check_count("learning_curve.draws", draws, 5)
    data, procedure = dataset.in_name_order(), Procedure.of(Config(**settings))
    replicates = choose_units(data, procedure.config.replicates)
    units = {
        "stimuli": {"input": "stimuli"},
        "replicates": dict(zip(LAYERS, replicates, strict=True)),
    }
    rng, lines = np.random.default_rng(procedure.config.seed), []
    with gathered_warnings(), stages(progress) as stage:
        whole = _measure(data, procedure, replicates)
        tick = stage("Subsamples", len(AXES) * len(_FRACTIONS) * draws)
        for axis, fraction in product(AXES, (*_FRACTIONS, 1)):
            for _ in range(draws if fraction < 1 else 1):
                part, sizes = _subsample(data, units[axis], fraction, rng)
                kept = np.mean([n_kept / n_all for n_kept, n_all, _ in sizes])
                size = " + ".join(dict.fromkeys(f"{n_kept} {unit}" for n_kept, _, unit in sizes))
                measures = whole if kept == 1 else _measure(part, procedure, replicates)
                lines.append({"subsampled": axis, "kept": kept, "size": size} | measures)
                if fraction < 1:
                    tick()
    table = pd.DataFrame(lines)
    limit, answer = _find_limit(table, whole)
    sizes_of = table.groupby(["subsampled", "kept", "size"], sort=False)
    summary = sizes_of[["r2_test", "agreement_width"]].median()
    summary[list(OUTCOMES)] = sizes_of[list(OUTCOMES)].mean()
    texts = {"limit": limit, "answer": answer}
    return Findings(tables={"learning_curve": summary.reset_index()}, texts=texts)


def _subsample(
    data: Dataset, units: Mapping[str, str], fraction: float, rng: np.random.Generator
) -> tuple[Dataset | None, Sizes]:
    """A share of each unit, and the sizes. The data are None if what is left is no data set."""
    # An animal or a channel that both layers have stays or goes in both.
    lots: dict[tuple[str, Any], float] = defaultdict(rng.random)
    chosen, sizes = [], []
    for role, unit in units.items():
        labels: Any = {
            "stimuli": range(len(data.stimuli)),
            "groups": data.layers[role].groups or (),
            "channels": data.layers[role].matching_names or data.layers[role].channels,
        }.get(unit, range(len(data.layers[role].values)))
        order = sorted(dict.fromkeys(labels), key=lambda label: lots[unit, label])
        kept = order[: max(round(fraction * len(order)), 2)]
        chosen.append((role, unit, np.flatnonzero(np.isin(labels, kept)).tolist()))
        sizes.append((len(kept), len(order), unit))
    with suppress(InputError):
        for role, unit, places in chosen:
            data = _keep(data, role, unit, places)
        return data, sizes
    return None, sizes


def _keep(data: Dataset, role: str, unit: str, places: list[int]) -> Dataset:
    if unit == "stimuli":
        return data.with_stimuli(places)
    if unit in ("groups", "channels"):
        return data.with_layer(role, data.layers[role].with_channels(places))
    # Where a chosen trial is missing, one that is present takes its place.
    values = data.layers[role].values
    unchosen = ~np.isin(range(len(values)), places)[:, None, None]
    order = np.argsort(2 * np.isnan(values) + unchosen, axis=0, kind="stable")[: len(places)]
    layer = replace(data.layers[role], values=np.take_along_axis(values, order, axis=0))
    return data.with_layer(role, layer)


def _measure(data: Dataset | None, procedure: Procedure, units: list[str]) -> dict[str, Any]:
    """What is too small to test is ``untested``, and what is too small to score has no R².

    Args:
        units: the whole data's replicates. A subsample with too few animals would be tested
            within them, which is another question, so it counts as untested.
    """
    measures = dict.fromkeys(("r2_test", "agreement", "agreement_width"), np.nan)
    outcome = "untested"
    if data is not None:
        center = procedure.validation.preprocessor.center
        with suppress(InputError), threads_for(len(data.stimuli)):
            tests = ChangeTests(data, procedure.config.replicates, center=center)
            if tests.units == units:
                outcome = tests.outcome()
            if outcome != "untested" and tests.main is not None:
                difference = tests.main.difference
                measures["agreement"] = difference.agreement
                measures["agreement_width"] = difference.high - difference.low
        with suppress(InputError):
            arranged, own = arrange(data, procedure)
            held_out = cross_validate(arranged.arrays, own.search, own.validation, ())
            measures["r2_test"] = held_out.scores()["pairs"]["model"]
    return measures | {name: name == outcome for name in OUTCOMES}


def _find_limit(table: pd.DataFrame, whole: dict[str, Any]) -> tuple[str, str]:
    """The one whose largest subsamples move the agreement more; losing it counts as most."""
    outcome = next(name for name in OUTCOMES if whole[name])
    if outcome == "untested":
        return outcome, "The whole data are untested. The run's verdict says what they lack."
    moves, facts = [], []
    for axis in AXES:
        parts = table[(table["subsampled"] == axis) & (table["kept"] < 1)]
        if parts.empty:
            return "replicates", "There are too few replicates to leave any out, so add some."
        parts = parts[parts["kept"] == parts["kept"].max()]
        # As in a delete-d jackknife, this puts subsamples of any size on the scale of the whole.
        scale = np.sqrt(parts["kept"] / (1 - parts["kept"]))
        moves.append(((parts["agreement"] - whole["agreement"]).abs() * scale).fillna(np.inf))
        facts.append(
            f"With {parts['size'].iloc[0]}, {parts[outcome].mean():.0%} of subsamples reach the "
            f"whole data's outcome ({outcome}), and {parts['untested'].mean():.0%} are untested."
        )
    test = mannwhitneyu(*moves)
    if not test.pvalue <= LEVEL:
        limit = "undecided"
        claim = "Neither stimuli nor replicates are shown to be the tighter limit."
    else:
        stimuli_move_more = test.statistic > len(moves[0]) * len(moves[1]) / 2
        limit, other = AXES if stimuli_move_more else AXES[::-1]
        claim = (
            f"The {limit} limit the answer: leaving some out moves the agreement more than leaving "
            f"out {other} does."
        )
    return limit, " ".join([claim, *facts, "Nothing is extrapolated beyond these data."])
