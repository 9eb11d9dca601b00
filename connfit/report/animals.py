"""Each animal's score, and intervals in which an animal is the unit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from connfit.evaluation.scores import SCOPES
from connfit.report import axes, blocks, statements
from connfit.report.axes import BLUE, GREEN, GREY, ORANGE
from connfit.report.blocks import Block, numbers, spans, table, text
from connfit.report.contents import Drawn, has, plot, section
from connfit.report.fonts import labels
from connfit.report.statements import caveat_block, opponent_name, pair_names, score_label
from connfit.result import Record

_LISTED = 5


@section(90, "Animals", "Across animals")
def animals(result: Record) -> Iterator[Block]:
    if "animals" not in result.texts:
        return
    scope, tables = result.texts["scope"], result.findings.tables
    yield text(statements.animals_sentence(result), f"These scores are on {SCOPES[scope].title}.")
    differences = tables["animal_differences"].dropna(subset="low")
    yield blocks.bullets(map(statements.comparison_sentence, differences.itertuples()))
    yield from blocks.figures("animal_scores")
    scores = tables["animal_scores"].rename(columns={"model": "this fit"})
    columns = {opponent_name(name): numbers(scores[name]) for name in scores.columns[1:]}
    yield table({"Animal": map(str, scores["animal"]), **columns})
    if (gains := result.findings.tables.get("animal_gains")) is None:
        return
    yield blocks.heading("Does it hold in every animal?")
    yield caveat_block(result)
    yield text(
        "Each animal has a circuit of its own, and these intervals are across the animals; a dash "
        "means too few for one. The rows were picked for being extreme, so they may overstate "
        "their effect."
    )
    gains = gains.sort_values("mean", kind="stable")
    if len(gains) > 2 * _LISTED:
        gains = pd.concat([gains[:_LISTED], gains[-_LISTED:]])
    yield _means("Lowest and highest gains", list(gains["channel"]), gains, ".3f")
    if (pairs := result.findings.tables.get("animal_pairs")) is not None:
        pairs = pairs.groupby("kind", sort=False).head(_LISTED)
        yield _means("Strongest lateral weights", pair_names(result, pairs), pairs, "+.2g")


def _means(title: str, names: Sequence[str], rows: pd.DataFrame, form: str) -> Block:
    means, ends = numbers(rows["mean"], form), spans(rows["low"], rows["high"], form)
    counts = map(str, rows["n_animals"])
    return table({title: names, "Mean": means, "95% interval": ends, "Animals": counts})


@plot("Each animal's score", has("animal_scores"), one_panel=False)
def animal_scores(result: Record, figure: Any) -> Drawn:
    scores = result.findings.tables["animal_scores"]
    count, comparisons = (
        len(scores),
        list(result.findings.tables["animal_differences"].itertuples()),
    )
    left, right = figure.subplots(1, 2)
    left.plot(scores["model"], range(count), "o", ms=7, color=BLUE, label="this fit", zorder=3)
    names = [opponent_name(each.against) for each in comparisons]
    for i, (name, each) in enumerate(zip(names, comparisons, strict=True)):
        look = {"marker": "sx+d^v"[i % 6], "color": (GREY, "black", GREEN, ORANGE)[i % 4]}
        left.plot(scores[each.against], range(count), ls="", ms=5, mfc="none", label=name, **look)
        gaps = scores["model"] - scores[each.against]
        # A baseline that is never anchored meets the plain prediction, which the table lacks.
        if np.isclose(gaps.mean(), each.difference):
            right.plot(gaps, np.full(count, i - 0.15), "o", ms=3.5, alpha=0.6, color=BLUE)
        right.plot(each.difference, i + 0.1, "o", color="black", ms=5)
        if pd.notna(each.low):
            right.plot([each.low, each.high], [i + 0.1, i + 0.1], color="black", lw=1.2)
    axes.name_axis(left.yaxis, labels(list(map(str, scores["animal"])), "animal"), 9)
    left.set(xlabel=score_label(result.texts["scope"]), ylim=(count - 0.5, -0.5))
    axes.legend_above(left, 3)
    right.axvline(0, color=GREY, lw=0.8)
    axes.name_axis(right.yaxis, names, 9)
    right.set(xlabel="ΔR²", ylim=(len(names) - 0.5, -0.5), title="The fit minus each baseline")
    interval = (
        "" if "animals_r2_low" not in result.metrics else ", with its 95% interval across animals"
    )
    return (
        "Left: each animal's score beside its own baselines. Right: a blue dot is an animal, and "
        f"the black one is the mean{interval}."
    ), (axes.WIDE, max(3.0, 1.4 + 0.2 * count))
