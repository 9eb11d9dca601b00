"""The blog post on these data: its four figures, its claims, and the circuit against its theory."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from connfit.circuit.factored import stored_circuit
from connfit.data.names import counted
from connfit.post import claims as verdicts
from connfit.report import axes, wording
from connfit.report.axes import BLUE, COLOURS, GREY, NARROW, ORANGE, WIDE, Overlay
from connfit.report.circuit import has_lateral_terms, offdiagonal_maps
from connfit.report.contents import (
    Axes,
    Block,
    Drawn,
    Facts,
    aside,
    figures,
    fold,
    has,
    plot,
    section,
    table,
    terms,
    text,
)
from connfit.report.wording import NO_VALUE, number, numbers
from connfit.solvers.circuit import Circuit

# The post's R² for two rank-1 terms, off the diagonal.
_POSTS_R2 = 0.8
_MOST_MODES, _MOST_DOTS = 5, 5000
_VERDICTS = {
    verdicts.HOLDS: "The criterion is met, and chance does not explain it.",
    verdicts.FAILS: "The criterion is not met.",
    verdicts.INCONCLUSIVE: "These data cannot say whether the criterion is truly met.",
    verdicts.UNINFORMATIVE: "Shuffled data do as well, or no change is shown, so "
    "meeting or missing the criterion means nothing.",
    verdicts.IMPOSED: "The model, solver or settings build this in, so the run did not find it.",
    verdicts.UNTESTED: "The claim does not apply to this model, or its test was turned off.",
}
# The metrics that each mode has, as in align_u_1 and align_u_2.
_MEASURES = {
    "mode_weight": "Weight of its rank-1 term in Z",
    "align_u": "|cos| with the eigenvectors of X E Xᵀ, ranked by |μ| as in the post",
    "align_u_gain": "The same, ranked by gain (near 1 by construction if Z shares them)",
    "align_v": "Over stimuli, with the eigenvectors of XᵀX E",
    "align_approx": "Over stimuli, with those of XᵀX(C − XᵀX); needs no fit",
    "align_linear": "With the closed form's modes; needs no fit",
    "align_input": "Control: with the input's leading axes",
    "align_chance": "Control: with a random mixture of the input's patterns",
    "align_v_chance": "Control: the same, over stimuli",
    "eigen_residual": "Residual of the eigenvalue equation",
    "notquite_residual": "Residual of the post's “not-quite” eigenvalue equation over stimuli",
    "dropped_coupling": "Dropped term: the cos θ coupling between modes",
    "dropped_self": "Dropped term: the mode's action on itself",
    "dropped_gains": "Dropped term: D² − I",
    "stability": "Stability: median |cos| in refits on half of the stimuli",
    "stability_low": "Stability: 5th percentile",
}
_EIGENVECTORS = {"u": "by |μ| (the post)", "u_gain": "by gain", "linear": "of the closed form"}
# For each prediction of D: its array, its score, and its name in the legend.
_DIAGONAL_LAWS = (
    ("law_law", "diag_law_r2", "the law"),
    ("law_first_order", "diag_first_order_r2", "first order, no fit"),
    ("law_linear", "diag_linear_r2", "closed form, no fit"),
    ("law_from_modes", "diag_modes_r2", "leading modes"),
)


@section(90, "Post", "The post's four figures, for these data")
def post(facts: Facts) -> Iterator[Block]:
    yield text(
        "The post makes its case in four figures. The fit predicts held-out similarity; Z is a "
        "diagonal plus two rank-1 terms; that diagonal is near 1; and the terms' patterns are "
        "eigenvectors of X E Xᵀ. The report draws those that apply to this model and these data. "
        "A figure can look convincing by chance, so the next section tests each claim."
    )
    yield from figures(
        "heldout_similarity", "offdiagonal", "sorted_diagonal", "modes_and_eigenvectors"
    )


@section(100, "Claims", "The post's claims, on these data")
def claims(facts: Facts) -> Iterator[Block]:
    if "claims" not in facts.tables:
        return
    rows = facts.tables["claims"]
    counts = rows["verdict"].value_counts()
    given = [verdict for verdict in _VERDICTS if verdict in counts]
    tally = ", ".join(f"{verdict} {counts[verdict]}" for verdict in given)
    yield text(f"Verdicts on the {len(rows)} claims: {tally}.", style="tally", id="tally")
    yield text(
        "A verdict says whether this run meets the criterion in the last column, which was fixed "
        "in advance. It does not say that this run has the post's own number.",
        "“By chance” is the tested value's median over refits with the stimulus labels shuffled."
        if rows["chance"].notna().any()
        else "",
    )
    reasons = rows["reason"]
    for caution in verdicts.CAUTIONS:
        if reasons.str.contains(caution, regex=False).any():
            yield text(caution, style="caveat")
            reasons = reasons.str.replace(caution, "")
    columns: dict[str, Any] = {
        "The post says": zip(rows["name"], rows["post"], strict=True),
        "Verdict": zip(rows["verdict"], reasons.str.strip(), strict=True),
    }
    if "post_value" in rows:
        columns["The post's value"] = rows["post_value"].replace("", NO_VALUE)
    columns |= {
        "This run": rows["measured"],
        "Tested value": _without_rounding_error(rows["value"]),
        "By chance": _without_rounding_error(rows["chance"]),
        "Criterion": rows["criterion"],
    }
    yield table(columns, prose=True)
    if "outcome" not in facts.texts:
        yield text("In this stored run, “holds” only means meeting the criterion.", style="caveat")
    yield terms((verdict.capitalize(), _VERDICTS[verdict]) for verdict in given)
    yield fold("The model's modes against the post's theory", _against_theory(facts))


def _without_rounding_error(values: pd.Series) -> list[str]:
    return numbers(values.astype(float).round(10), ".3g")


def _against_theory(facts: Facts) -> Iterator[Block]:
    metrics = facts.metrics
    measures = {name: label for name, label in _MEASURES.items() if f"{name}_1" in metrics}
    columns = {
        f"Mode {mode}": numbers((metrics.get(f"{name}_{mode}") for name in measures), ".3g")
        for mode in range(1, len(facts.tables.get("modes", ())) + 1)
    }
    yield table({"Measure": measures.values(), **columns})
    yield aside(
        wording.about(
            facts,
            "Residuals and dropped terms are shares of the side of the equation that the post "
            "keeps. Likewise, the cross terms that it drops from Z² are {dropped_cross}, and the "
            "trace term that it drops from the penalty is {dropped_trace}.",
            form=".3g",
        )
    )
    yield from figures("rank_curve", "diagonal_law", "sign_losses")


@plot("Z off its diagonal, beside its rank-1 terms", has_lateral_terms)
def offdiagonal(facts: Facts, ax: Axes) -> Drawn:
    circuit = stored_circuit(facts.arrays)
    assert circuit is not None
    parts = Circuit(
        facts.arrays["decomposition_diagonal"],
        facts.arrays["decomposition_weights"],
        facts.arrays["decomposition_modes"],
    )
    title = f"Its {counted(len(parts.weights), 'term')}"
    if "decomp_r2_offdiag" in facts.metrics:
        title += f": R² = {number(facts.metrics['decomp_r2_offdiag'], '.2f')}"
    circuits = {"The fitted Z": circuit, title: parts}
    drawn = offdiagonal_maps(facts, ax, circuits, with_difference=True)
    sentences = [
        "If a few modes make up the connections between channels, the first two maps match and "
        "the third is blank. R² is over all entries off the diagonal; the post has about "
        f"{_POSTS_R2} for two terms.",
        wording.about(facts, "With the diagonal, R² is {decomp_r2}."),
        drawn.caption,
    ]
    return drawn._replace(caption=" ".join(filter(None, sentences)))


@plot("The modes over their predicted eigenvectors", has("modes", "align_u_predicted"))
def modes_and_eigenvectors(facts: Facts, ax: Axes) -> Drawn:
    modes = facts.arrays["modes"][:_MOST_MODES]
    grid = []
    for name, ranking in _EIGENVECTORS.items():
        if f"align_{name}_predicted" not in facts.arrays:
            continue
        predicted = facts.arrays[f"align_{name}_predicted"]
        cosines = numbers(facts.arrays[f"align_{name}_cosines"], ".2f")
        grid.append(
            [
                Overlay(
                    f"mode {i + 1}; eigenvector {ranking}\n|cos| = {cosines[i]}", mode, predicted[i]
                )
                for i, mode in enumerate(modes)
            ]
        )
    axes.overlays(ax, grid, "fitted mode", "predicted eigenvector", facts.max_channels)
    ax.set(xlabel="channel, in the order of the mode", ylabel="loading")
    caption = (
        "If the theory is right, the dots lie on the line. The top row is the post's figure, which "
        "picks the eigenvectors of X E Xᵀ with the largest |μ|. The next picks those whose gain is "
        "farthest from 1; where Z shares its eigenvectors with X E Xᵀ, they are bound to agree."
    )
    if "align_linear_predicted" in facts.arrays:
        caption += " The closed form needs no fit, so it is a real prediction."
    n_channels = modes.shape[1]
    caption += axes.subset(min(facts.max_channels, n_channels), n_channels, "channels")
    caption += axes.subset(len(modes), len(facts.arrays["modes"]), "modes")
    width = max(NARROW, min(4 * len(modes), 1.4 * WIDE))
    return Drawn(caption, width, 0.7 + 1.7 * len(grid))


@plot("How much of Z a few terms describe", has("ranks"))
def rank_curve(facts: Facts, ax: Axes) -> Drawn:
    counts, scores = facts.arrays["ranks"], facts.arrays["rank_r2"]
    ax.plot(counts, scores, "o-", color=BLUE, label="this run")
    ax.plot([2], [_POSTS_R2], "D", color=ORANGE, mfc="none", ms=8, label="the post")
    ax.set(xlabel="rank-1 terms", ylabel="R² off the diagonal", xticks=counts)
    ax.set_ylim(min(0, scores.min()), 1.05)
    axes.legend_above(ax)
    caption = (
        "This describes the fitted Z, and no held-out data enter it. A bend would show that so "
        "many modes stand out from the others."
    )
    return Drawn(caption, NARROW, 2.8)


@plot("The diagonal term against its law", has("law_observed", "diag_law_r2"))
def diagonal_law(facts: Facts, ax: Axes) -> Drawn:
    fitted = facts.arrays["law_observed"]
    shown = axes.spread_over(fitted, _MOST_DOTS)
    for colour, (array, metric, name) in zip(COLOURS, _DIAGONAL_LAWS, strict=False):
        if array in facts.arrays and metric in facts.metrics:
            label = f"{name}: R² = {number(facts.metrics[metric], '.2f')}"
            predicted = facts.arrays[array][shown]
            ax.plot(
                fitted[shown], predicted, ".", ms=4, mew=0, alpha=0.7, color=colour, label=label
            )
    low, high = fitted.min(), fitted.max()
    ax.axline((low, low), slope=1, color=GREY, lw=1)
    # One poor prediction must not squeeze the others together.
    reach = (high - low) + 1e-6
    ax.set_ylim(np.clip(ax.get_ylim(), low - reach, high + reach))
    ax.set(xlabel="fitted entry of D", ylabel="predicted entry of D")
    axes.legend_above(ax, 1)
    caption = (
        "A dot is a channel, and lies on the line if the prediction is right; one that is far off "
        "is not drawn. The law is 1/(1 + 2xᵀEx/λ), where x holds the channel's responses. It is "
        "exact for a model that fits D itself, and an approximation otherwise. Its first-order "
        "form takes E from the identity circuit."
    )
    return Drawn(caption + axes.subset(len(shown), len(fitted), "channels"), NARROW, 3.8)


@plot(
    "The boxed loss for each mixture of signs",
    lambda facts: any(facts.arrays.get("sign_counts", ())),
)
def sign_losses(facts: Facts, ax: Axes) -> Drawn:
    names = [" ".join(signs).replace("-", "−") for signs in facts.arrays["sign_counts"]]
    losses = facts.arrays["sign_losses"]
    colours = [ORANGE if loss == losses.min() else GREY for loss in losses]
    ax.bar_label(ax.barh(range(len(names)), losses, color=colours), fmt="%.6g", padding=3)
    axes.name_rows(ax, names, 9)
    ax.margins(x=0.3)
    ax.set(xlabel="loss", ylabel="signs", xticks=[])
    caption = (
        "A + mode amplifies its pattern and a − mode suppresses it. The shortest bar is the "
        "mixture that the boxed loss prefers at this λ."
    )
    return Drawn(caption, NARROW, 0.7 + 0.3 * len(losses))
