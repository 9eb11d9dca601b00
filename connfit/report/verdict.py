"""What the layer does: the verdict, its tests, the mechanisms and the plain numbers."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any

import numpy as np

from connfit.change.mechanisms import MECHANISMS
from connfit.report import axes, statements
from connfit.report.axes import BLUE, GREY, NARROW, ORANGE
from connfit.report.blocks import Block, aside, figures, numbers, spans, table, text
from connfit.report.contents import Drawn, has, plot, section
from connfit.result import Record

_MEASURES = {
    "dimensionality": "Dimensionality (participation ratio)",
    "mean_correlation": "Mean correlation between stimuli",
    "population_sparseness": "Population sparseness",
    "lifetime_sparseness": "Lifetime sparseness",
    "strength_spread": "Spread of strength (s.d. over mean)",
}
_NOISE = {
    "both": "Noise was estimated from the trials, and removed from both layers.",
    "input": "Noise was removed from the input, by its trials, but is included in the output.",
    "output": "Noise was removed from the output, by its trials, but is included in the input.",
    "neither": "Noise is included, so a noisier layer seems to have more dimensions and weaker "
    "correlations.",
}


def opening(result: Record) -> Iterator[Block]:
    """The text of the first screen."""
    style = f"verdict {statements.outcome_of(result)}"
    yield text(statements.verdict_text(result), style=style, id="verdict")
    yield text(result.texts.get("replicates", ""), id="replicates")
    yield text(f"The data have {statements.what_was_read(result)}.", style="aside", id="read")


@section(10, "Tests", "Does the layer change anything?")
def tests(result: Record) -> Iterator[Block]:
    if (rows := result.findings.tables.get("change_tests")) is not None:
        yield text(
            "A layer's geometry is the similarity of its responses to every pair of stimuli. These "
            "tests use no fitted model. An answer is yes if p is at most 0.05, and “not shown” "
            "does not mean no. The first test can miss a pattern that the second finds."
        )
        answers = rows["shown"].map({True: "yes", False: "not shown"})
        yield table({"Test": rows["question"], "p": numbers(rows["p"], ".3g"), "Answer": answers})
    sentences = (
        "A layer's reliability is the share of its similarity that its halves agree on. It is "
        "{reliability_input} for the input and {reliability_output} for the output.",
        "The layers' similarities correlate {similarity_correlation}.",
        "Corrected for noise, that is their agreement, {agreement}. An estimate can exceed 1.",
    )
    yield text(statements.about(result, *sentences, form=".2f"))


@section(20, "Mechanisms", "Does a generic mechanism account for it?")
def mechanisms(result: Record) -> Iterator[Block]:
    if (rows := result.findings.tables.get("mechanisms")) is None:
        return
    yield text(
        "A generic mechanism treats all channels alike. Each was applied to the input, with the "
        "parameter that brings it closest to the output; the best fit comes first. Mechanisms "
        "mimic each other, and neither their parameters nor their agreements have intervals, so "
        "read the order as a hint."
    )
    rests = zip(numbers(rows["parameter"], ".2f"), rows["at_rest"], strict=True)
    columns = {
        "Mechanism": map(_mechanism_name, rows.itertuples()),
        "What it makes of the input": rows["form"],
        "Parameter": [f"{value} (at rest {rest:g})" for value, rest in rests],
        "Plain correlation": numbers(rows["correlation"], ".2f"),
        "Agreement": numbers(rows["agreement"], ".2f"),
    }
    yield table(columns, "prose")


def _mechanism_name(row: Any) -> str:
    """By the direction of the fit, as in the verdict: saturation in reverse is sharpening."""
    each = MECHANISMS[row.mechanism]
    if row.parameter == each.rest:
        return row.mechanism
    return each.above_rest if row.parameter > each.rest else each.below_rest


@section(30, "Numbers", "The two layers, side by side")
def plain_numbers(result: Record) -> Iterator[Block]:
    if (rows := result.findings.tables.get("plain_numbers")) is not None:
        columns = {
            "Measure": [_MEASURES.get(name, name) for name in rows["measure"]],
            "Input": numbers(rows["input"], ".2f"),
            "Output": numbers(rows["output"], ".2f"),
            "Output − input": numbers(rows["difference"], "+.2f"),
            "95% interval": spans(rows["low"], rows["high"], "+.2f"),
        }
        yield table(columns, "prose")
        yield aside(
            _NOISE[rows["noise_removed_from"].iloc[0]],
            "The intervals are over replicates." if rows["low"].notna().any() else "",
            "Sparseness is 0 if all channels, or all stimuli, respond alike, and 1 if one does.",
        )
    yield from figures("similarities")


@plot("How well the layers agree", has("agreement"))
def agreement(result: Record, ax: Any) -> Drawn:
    m = result.metrics
    rows = [("the input as it is", m["agreement"], "black")]
    if (fits := result.findings.tables.get("mechanisms")) is not None:
        for row in fits.itertuples():
            rows.append((fill(f"with {_mechanism_name(row)}", 26), row.agreement, BLUE))
    if "agreement_generic" in m:
        rows.append(("with all of them", m["agreement_generic"], ORANGE))
    names, values, colours = map(list, zip(*rows, strict=True))
    ax.axvline(m["agreement"], color=GREY, lw=0.6, ls=":")
    ax.axvline(1, color="black", lw=1)
    ax.text(1, 1.01, "no change", ha="center", va="bottom", transform=ax.get_xaxis_transform())
    caption = "At 1, the output has the input's geometry. A mechanism helps if it comes closer."
    if "agreement_low" in m:
        ax.plot([m["agreement_low"], m["agreement_high"]], [0, 0], "|-", color="black", lw=1.2)
        caption += " The bar is the 95% interval; the other rows have none."
    ax.scatter(values, range(len(rows)), 45, colours, zorder=3)
    axes.value_axis(ax, names, numbers(values, ".2f"))
    low, high = ax.get_xlim()
    ax.set(xlim=(min(low, 0), max(high, 1.15)), xlabel="agreement with the output")
    return caption, (NARROW, 0.9 + 0.29 * len(rows))


@plot("The input's and the output's similarity", has("input_similarity"))
def similarities(result: Record, ax: Any) -> Drawn:
    names = result.arrays["similarity_stimuli"].tolist()
    shown, matrices = axes.evenly(len(names), axes.MOST_ROWS), {}
    for layer in ("input", "output"):
        matrix = result.arrays[f"{layer}_similarity"][np.ix_(shown, shown)].astype(float)
        np.fill_diagonal(matrix, np.nan)
        pairs = np.ma.masked_invalid(matrix)
        matrices[layer.capitalize()] = (pairs - pairs.mean()) / (pairs.std() or 1)
    axes.maps(ax, matrices, "similarity, in s.d. from the mean", -3, 3, "RdBu_r")
    height = axes.stimulus_axis(ax, names, shown)
    caption = (
        "An entry is the similarity (inner product) of two stimuli, with noise included. Columns "
        "are in the order of the rows. If the layer passes its input on, the maps match."
    )
    if len(shown) < len(result.arrays["stimuli"].tolist()):
        # The tests may have taken a sample, whose rows do not have the run's numbers.
        ax.set_ylabel("stimulus")
        caption += axes.subset(len(shown), len(result.arrays["stimuli"].tolist()), "stimuli")
    return caption, (min(axes.WIDE, 1.8 + 2 * height), height)
