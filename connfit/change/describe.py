"""From a data set to the verdict: the tests in turn, with their numbers, tables and sentences."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Index
from connfit._checks import check_choice, check_count
from connfit.change import wording
from connfit.change.plain_numbers import plain_numbers
from connfit.change.replicates import deal_replicates
from connfit.change.sequence import (
    Answer,
    ChangeTests,
    error_shares,
)
from connfit.config import REPLICATES
from connfit.data.dataset import LAYERS, Dataset
from connfit.errors import ConnfitWarning, InputError
from connfit.findings import Findings
from connfit.solvers.threads import threads_for

CENTERS = ("none", "stimulus", "channel", "both")
_ENDS = ("", "_low", "_high")
_EFFECTS = {1: "amplified", -1: "suppressed", 0: "undetermined"}


class Change(Findings):
    """What a layer does: the ``outcome``, a ``sentence`` or four, ``metrics`` and ``tables``."""

    @property
    def outcome(self) -> str:
        """``untested``, ``nothing``, ``strength``, ``unchanged``, ``generic``, ``changed`` or
        ``circuit``."""
        return self.texts["outcome"]

    @property
    def sentence(self) -> str:
        """The verdict in words."""
        return self.texts["verdict"]

    def __repr__(self) -> str:
        names = ("verdict", "replicates", "verdict_within", "modes", "error_sources")
        paragraphs = [self.texts[name] for name in names if self.texts.get(name)]
        return f"Change: {self.outcome}. " + "\n".join(paragraphs)


def describe_change(
    X: Any, y: Any = None, replicates: str = "auto", seed: int = 0, center: str = "none"
) -> Change:
    """Test whether a layer changes the geometry of its input, by what, and by how many modes.

    The difference between the layers' similarities is compared with its own error, so no model
    is chosen. Data that cannot be tested give the outcome ``untested``, with the reason.

    Args:
        X, y: the input and the output, as (trials ×) stimuli × channels; or a ``Dataset`` alone.
        replicates: what the answer is to hold for: other ``"groups"`` (animals or fields of
            view), other ``"channels"`` or new ``"trials"``. ``"auto"`` takes a layer's groups if
            it has three or more; else the trials, if both layers have trials and the same named
            channels; else the channels. A matrix has its repeats.
        seed: for the permutations of the stimuli, and for the choice of 500 if there are more.
        center: ``"stimulus"`` removes each stimulus's mean, ``"channel"`` each channel's, and
            ``"both"`` both. Each channel's mean is also removed if a layer has a large baseline.
    """
    check_choice("replicates", replicates, REPLICATES)
    check_choice("center", center, CENTERS)
    check_count("seed", seed, 0)
    if isinstance(X, Dataset) == (y is not None):
        raise InputError("Give the input and the output, or else a Dataset alone.")
    data = (X if isinstance(X, Dataset) else Dataset(X, y)).in_name_order()
    for doubt in data.warnings:
        warnings.warn(doubt, ConnfitWarning, stacklevel=2)
    tests = ChangeTests(data, replicates, seed, center)
    with threads_for(len(tests.comparable.rows)):
        return _change_of(data, tests)


def _change_of(data: Dataset, tests: ChangeTests) -> Change:
    comparable = tests.comparable
    # The tests take the stimuli in an order of their own. Findings list them in the data set's.
    back = np.argsort(comparable.rows)
    rows = comparable.rows[back]
    labels = [(data.stimulus_labels or data.stimuli)[row] for row in rows]
    arrays: dict[str, Any] = {"similarity_stimuli": labels, "tested_rows": rows}
    for role, similarity in zip(LAYERS, tests.similarities, strict=True):
        arrays[f"{role}_similarity"] = similarity[np.ix_(back, back)].astype(np.float32)

    findings = Findings(metrics=tests.relation, arrays=arrays)
    findings |= _main_findings(tests) | _within_findings(tests) | _plain_findings(tests)
    findings |= _mode_findings(tests, back, [data.stimuli[row] for row in rows])
    shares: Mapping[str, float] = {}
    if tests.main is not None:
        shares = error_shares(comparable, tests.main, tests.within)

    tables = findings.tables | {
        "change_tests": wording.table_of_tests(tests, findings.metrics),
        "error_sources": pd.DataFrame({"source": list(shares), "share": list(shares.values())}),
    }
    texts = findings.texts | {
        "outcome": tests.outcome(),
        "verdict": wording.verdict(tests, findings),
        "replicates": wording.replicates(tests),
        "modes": wording.modes(tests, findings, labels),
        "change_methods": wording.methods(tests),
    }
    if shares:
        texts["error_sources"] = wording.error_sources(tests, shares)
    return Change(
        metrics=findings.metrics,
        tables=tables,
        arrays=findings.arrays,
        texts=texts,
        notes=[*data.warnings, *comparable.notes, *wording.same_cells(tests)],
    )


def _metrics_of(answer: Answer, suffix: str = "") -> dict[str, float]:
    difference = answer.difference
    return {
        f"agreement{suffix}": difference.agreement,
        f"agreement{suffix}_low": difference.low,
        f"agreement{suffix}_high": difference.high,
        f"p_change{suffix}": difference.p,
    }


def _main_findings(tests: ChangeTests) -> Findings:
    if tests.main is None:
        return Findings(metrics={"agreement": 1.0} if tests.is_identical else {})
    metrics = {
        f"reliability_{role}": reliability
        for role, reliability in zip(LAYERS, tests.main.reliabilities, strict=True)
    }
    if tests.main.obstacle:
        return Findings(metrics=metrics)
    table = tests.mechanism_table()
    metrics |= _metrics_of(tests.main) | tests.beyond_generic
    metrics.update(zip("agreement_" + table["mechanism"], table["agreement"], strict=True))
    metrics.update(zip("mechanism_" + table["mechanism"], table["parameter"], strict=True))
    return Findings(metrics=metrics, tables={"mechanisms": table})


def _within_findings(tests: ChangeTests) -> Findings:
    if tests.main is None or tests.within is None:
        return Findings()
    metrics = {} if tests.within.obstacle else _metrics_of(tests.within, "_within")
    texts = {
        "outcome_within": tests.outcome(within=True),
        "verdict_within": wording.verdict_within(tests, tests.main, tests.within),
    }
    return Findings(metrics=metrics, texts=texts)


def _plain_findings(tests: ChangeTests) -> Findings:
    comparable = tests.comparable
    if comparable.obstacle:
        return Findings()
    table = plain_numbers(comparable.recorded, deal_replicates(comparable.layers, tests.units))
    metrics: dict[str, float] = {}
    for role in LAYERS:
        metrics.update(zip(table["measure"] + f"_{role}", table[role], strict=True))
    return Findings(metrics=metrics, tables={"plain_numbers": table})


def _mode_findings(tests: ChangeTests, back: Index, stimuli: list[str]) -> Findings:
    modes, main = tests.modes, tests.main
    if modes is None:
        metrics: dict[str, float] = {}
        if tests.outcome() == "unchanged":
            metrics = {"n_modes_shown": 0, "p_beyond_modes": main.difference.p if main else 1.0}
        return Findings(metrics=metrics, texts={"modes_extent": "none", "modes_scope": "main"})

    numbers = np.arange(1, modes.count + 1)
    loadings = modes.loadings[..., back]
    table = pd.DataFrame({"mode": numbers})
    metrics = {"n_modes_shown": modes.count, "p_beyond_modes": modes.p_beyond}
    for name, estimates in (("gain", modes.gains), ("share", modes.shares)):
        for end, values in zip(_ENDS, estimates, strict=True):
            table[name + end] = values
            metrics |= {f"mode_{name}_{i}{end}": x for i, x in zip(numbers, values, strict=True)}
    table["effect"] = [_EFFECTS[sign] for sign in modes.signs]
    together = [numbers[modes.planes == plane] for plane in modes.planes]
    table["plane"] = [", ".join(map(str, own)) if len(own) > 1 else "" for own in together]

    over_stimuli = pd.DataFrame(
        {"stimulus": stimuli * modes.count, "mode": np.repeat(numbers, len(stimuli))}
    )
    for end, values in zip(_ENDS, loadings, strict=True):
        over_stimuli["loading" + end] = values.ravel()
    return Findings(
        metrics=metrics,
        tables={"tested_modes": table, "tested_modes_over_stimuli": over_stimuli},
        arrays={"tested_loadings": loadings[0]},
        texts={
            "modes_extent": "broad" if modes.is_broad else "few",
            "modes_scope": "main" if tests.answer_with_change is main else "within",
        },
    )
