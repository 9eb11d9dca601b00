"""What the layer does: the tests behind the verdict, the generic mechanisms and plain numbers."""

from collections.abc import Iterator
from textwrap import fill

import numpy as np
import pandas as pd

from connfit.change.difference import LEVEL
from connfit.change.mechanisms import MECHANISMS
from connfit.change.wording import p_text
from connfit.report import axes
from connfit.report.axes import BLUE, GREY, NARROW, ORANGE, WIDE
from connfit.report.contents import (
    Axes,
    Block,
    Drawn,
    Facts,
    aside,
    figures,
    has,
    heading,
    plot,
    section,
    table,
    text,
)
from connfit.report.wording import NO_VALUE, about, capitalised, number, numbers, spans

_MEASURES = {
    "dimensionality": "Dimensionality (participation ratio)",
    "mean_correlation": "Mean correlation between stimuli",
    "population_sparseness": "Population sparseness",
    "lifetime_sparseness": "Lifetime sparseness",
    "strength_spread": "Spread of response strength (s.d. over mean)",
}
_NOISE = {
    "both": "Noise was estimated from the trials, and removed from both layers.",
    "input": "Noise was removed from the input, by its trials, but is included in the output.",
    "output": "Noise was removed from the output, by its trials, but is included in the input.",
    "neither": "Noise is included, so a noisier layer seems to have more dimensions and weaker "
    "correlations.",
}


@section(10, "Tests", "Does the layer change the geometry?")
def tests(facts: Facts) -> Iterator[Block]:
    if "change_tests" in facts.tables:
        yield text(
            "These tests look at the recordings themselves. They give the same answers whichever "
            f"model you fit, and however you fit it. An answer is yes if p is at most {LEVEL}. "
            "“Not shown” does not mean no: more data might show it. The second test sets aside how "
            "strongly each stimulus drives a layer, so it can find what the first one misses."
        )
        yield _table_of_tests(facts.tables["change_tests"])
    yield text(
        about(
            facts,
            "The input's similarities and the output's have a correlation of "
            "{similarity_correlation}.",
            "Noise lowers that correlation. A layer's reliability is the share of the variation in "
            "its similarities that is not noise; it is {reliability_input} for the input and "
            "{reliability_output} for the output.",
            "The correlation corrected for noise is called the agreement, and is {agreement}. It "
            "would be 1 if the geometry did not change.",
            "For these recordings alone, it is {agreement_within}.",
            form=".2f",
        )
    )
    if "error_sources" in facts.tables:
        sources = facts.tables["error_sources"]
        yield heading("What would make the answer surer?")
        yield text(facts.texts.get("error_sources", ""), id="error_sources")
        if len(sources) > 1:
            shares = numbers(sources["share"], ".0%")
            yield table({"Source of error": map(capitalised, sources["source"]), "Share": shares})


def _table_of_tests(rows: pd.DataFrame) -> Block:
    def answer(p: float) -> str:
        if pd.isna(p):
            return NO_VALUE
        return f"{'yes' if p <= LEVEL else 'not shown'} ({p_text(p)})"

    answers = {"Answer": map(answer, rows["p"])}
    if "p_within" in rows:
        answers["For these recordings alone"] = map(answer, rows["p_within"])
    return table({"Test": rows["question"], **answers}, prose=True)


@section(30, "Mechanisms", "Does a generic mechanism account for the change?")
def mechanisms(facts: Facts) -> Iterator[Block]:
    if "mechanisms" not in facts.tables:
        return
    rows = _mechanisms_by_agreement(facts)
    yield text(
        "A generic mechanism, such as normalisation, treats all channels alike, and so needs no "
        "particular wiring. Each was applied to the input, with the parameter that makes the "
        "input correlate best with the output. They are listed by the agreement that they reach. "
        "Mechanisms mimic each other, and these numbers have no intervals, so read the order as a "
        "hint."
    )
    parameters = [
        f"{number(row.parameter, '.2f')} ({row.at_rest:g} does nothing)"
        for row in rows.itertuples()
    ]
    columns = {
        "Mechanism": map(capitalised, rows["name"]),
        "What it makes of the input": rows["form"],
        "Parameter": parameters,
        "Plain correlation": numbers(rows["correlation"], ".2f"),
        "Agreement": numbers(rows["agreement"], ".2f"),
    }
    yield table(columns, prose=True)


def _mechanisms_by_agreement(facts: Facts) -> pd.DataFrame:
    """With a ``name`` for the direction of the fit: saturation in reverse is sharpening."""
    rows = facts.tables["mechanisms"].sort_values("agreement", ascending=False, kind="stable")
    names = []
    for name, parameter in zip(rows["mechanism"], rows["parameter"], strict=True):
        mechanism = MECHANISMS[name]
        if parameter > mechanism.rest:
            names.append(mechanism.above_rest)
        elif parameter < mechanism.rest:
            names.append(mechanism.below_rest)
        else:
            names.append(name)
    return rows.assign(name=names)


@section(40, "Layers", "The two layers, side by side")
def layers(facts: Facts) -> Iterator[Block]:
    if "plain_numbers" in facts.tables:
        rows = facts.tables["plain_numbers"]
        columns = {
            "Measure": [_MEASURES.get(name, name) for name in rows["measure"]],
            "Input": numbers(rows["input"], ".2f"),
            "Output": numbers(rows["output"], ".2f"),
            "Output − input": numbers(rows["difference"], "+.2f"),
            "95% interval": spans(rows["low"], rows["high"], "+.2f"),
        }
        yield table(columns)
        yield aside(
            _NOISE[rows["noise_removed_from"].iloc[0]],
            "The dimensionality is roughly how many independent patterns the responses hold. It "
            "also rises with the number of channels recorded.",
            "Population sparseness is 0 if a stimulus drives all channels alike, and 1 if it "
            "drives only one. Lifetime sparseness is the same for a channel, over the stimuli. A "
            "stimulus's response strength is the size of its whole pattern over the channels.",
        )
    yield from figures("similarities")


@plot("How well the layers agree", has("agreement"))
def agreement(facts: Facts, ax: Axes) -> Drawn:
    metrics = facts.metrics
    rows = [("the input as it is", metrics["agreement"], "black")]
    intervals = ["agreement"]
    if "agreement_within" in metrics:
        rows.append(("in these recordings", metrics["agreement_within"], GREY))
        intervals.append("agreement_within")
    if "mechanisms" in facts.tables:
        fitted = _mechanisms_by_agreement(facts)
        for name, value in zip(fitted["name"], fitted["agreement"], strict=True):
            rows.append((fill(f"with {name}", 26), value, BLUE))
    if "agreement_generic" in metrics:
        rows.append(("with all of them", metrics["agreement_generic"], ORANGE))
    names, values, colours = map(list, zip(*rows, strict=True))

    ax.axvline(metrics["agreement"], color=GREY, lw=0.6, ls=":")
    ax.axvline(1, color="black", lw=1)
    ax.text(1, 1.01, "no change", ha="center", va="bottom", transform=ax.get_xaxis_transform())
    caption = (
        "The agreement is the correlation of the two layers' similarities, corrected for noise. "
        "At 1, the output has the input's geometry."
    )
    for row, name in enumerate(intervals):
        if f"{name}_low" in metrics:
            ends = [metrics[f"{name}_low"], metrics[f"{name}_high"]]
            ax.plot(ends, [row, row], "|-", color=colours[row], lw=1.2)
    if "agreement_low" in metrics:
        caption += " A bar is a 95% interval."
    if "agreement_within" in metrics:
        caption += " The black row is for other animals or fields, and the grey for these."
    if len(rows) > len(intervals):
        caption += " The lower rows first apply a generic mechanism to the input."
    ax.scatter(values, range(len(rows)), 45, colours, zorder=3)
    axes.name_rows_with_values(ax, names, numbers(values, ".2f"))
    low, high = ax.get_xlim()
    ax.set(xlim=(min(low, 0), max(high, 1.15)), xlabel="agreement with the output")
    return Drawn(caption, NARROW, 0.9 + 0.29 * len(rows))


@plot("The input's and the output's similarity", has("input_similarity"))
def similarities(facts: Facts, ax: Axes) -> Drawn:
    names = facts.arrays["similarity_stimuli"].tolist()
    shown = axes.evenly(len(names), axes.MOST_ROWS)
    matrices = {}
    for role in ("input", "output"):
        matrix = facts.arrays[f"{role}_similarity"][np.ix_(shown, shown)].astype(float)
        np.fill_diagonal(matrix, np.nan)
        pairs = np.ma.masked_invalid(matrix)
        matrices[role.capitalize()] = (pairs - pairs.mean()) / (pairs.std() or 1)
    axes.maps(ax, matrices, "similarity, in s.d. from the mean", -3, 3, "RdBu_r")
    height = axes.stimulus_axis(ax, names, shown)
    caption = (
        "An entry is the similarity of two stimuli: the inner product of their responses, with "
        "noise included. Columns are in the order of the rows. If the layer passes its input on "
        "unchanged, the two maps match."
    )
    if len(shown) < len(facts.stimuli):
        # The tests may have taken a sample, whose rows do not have the run's numbers.
        ax.set_ylabel("stimulus")
        caption += axes.subset(len(shown), len(facts.stimuli), "stimuli")
    return Drawn(caption, min(WIDE, 1.8 + 2 * height), height)
