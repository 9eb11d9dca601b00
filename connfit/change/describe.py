"""From a data set to the verdict, with its numbers, tables and sentences."""

import warnings
from typing import Any

import numpy as np

from connfit._checks import check_choice, check_count
from connfit.change import obstacles, wording
from connfit.change.layers import centring_for, choose_stimuli, layer_of
from connfit.change.plain_numbers import plain_numbers
from connfit.change.replicates import Splits, choose_units
from connfit.change.sequence import outcome_of, run_tests
from connfit.config import REPLICATES
from connfit.data.dataset import LAYERS, Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.findings import Findings
from connfit.solvers.threads import threads_for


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
    return find_change(data, replicates, seed, center)


def find_change(
    data: Dataset, replicates: str, seed: int, center: str, in_full: bool = True
) -> Change:
    """Unless ``in_full``, it leaves out what cannot alter the outcome."""
    rows, notes = choose_stimuli(data, np.arange(len(data.stimuli)), seed)
    center = centring_for([data], center)
    recorded = [layer_of(data, role, rows) for role in LAYERS]
    layers = [layer.with_centring(center) for layer in recorded]
    units = choose_units(data, layers, replicates)

    with threads_for(len(rows)):
        found, splits, numbers = Findings(), None, None
        if (obstacle := obstacles.in_the_layers(layers)) is None:
            splits = Splits(layers, units, seed)
            found, obstacle = run_tests(splits, seed, in_full)
            numbers = plain_numbers(recorded, splits.layers) if in_full else None
    metrics = dict(found.metrics)
    if numbers is not None:
        for role in LAYERS:
            metrics.update(zip(numbers["measure"] + f"_{role}", numbers[role], strict=True))
    outcome = "untested" if obstacle else outcome_of(metrics)
    back = np.argsort(rows)
    arrays = {
        f"{x.role}_similarity": x.moments.similarity[np.ix_(back, back)].astype(np.float32)
        for x in layers
    }
    names = data.stimulus_labels or data.stimuli
    return Change(
        metrics=metrics,
        tables=found.tables
        | {"change_tests": wording.table_of_tests(metrics), "plain_numbers": numbers},
        arrays=arrays | {"similarity_stimuli": [names[i] for i in rows[back]]},
        texts={
            "outcome": outcome,
            "verdict": wording.verdict(outcome, obstacle, found),
            "replicates": wording.replicates(splits if "p_change" in metrics else None),
            "change_methods": wording.methods(splits, center, obstacle, metrics),
        },
        notes=[*data.warnings, *notes, *wording.cautions(recorded, center)],
    )
