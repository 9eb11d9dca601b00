"""The post's claims, and the fitted circuit held against its theory."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from connfit.circuit.factored import stored_circuit
from connfit.post import claims as verdicts
from connfit.report import axes, blocks
from connfit.report.axes import BLUE, COLOURS, GREY, NARROW, ORANGE
from connfit.report.blocks import Block, aside, figures, numbers, table, text
from connfit.report.circuit import circuit_maps
from connfit.report.contents import Drawn, plot, section
from connfit.result import Record
from connfit.solvers.circuit import Circuit

_VERDICTS = {
    verdicts.HOLDS: "The criterion is met, and chance does not explain it.",
    verdicts.FAILS: "The criterion is not met.",
    verdicts.INCONCLUSIVE: "These data cannot say whether the criterion is truly met.",
    verdicts.UNINFORMATIVE: "Shuffled data do as well, or no change is shown, so "
    "meeting or missing the criterion means nothing.",
    verdicts.IMPOSED: "The model, solver or settings build this in, so the run did not find it.",
    verdicts.UNTESTED: "The claim does not apply to this model, or its test was turned off.",
}
_MODE_ROWS = {
    "mode_weight": "Weight in Z",
    "align_u": "|cos| with the eigenvectors of X E Xᵀ, ranked by |μ| as in the post",
    "align_u_gain": "The same, ranked by gain (near 1 by construction if Z shares them)",
    "align_v": "Over stimuli, with the eigenvectors of XᵀX E",
    "align_approx": "Over stimuli, with those of XᵀX(C − XᵀX); needs no fit",
    "align_linear": "With the closed form's modes; needs no fit",
    "align_input": "Control: with the input's leading axes",
    "align_chance": "Control: with a random direction in the span of X",
    "align_v_chance": "Control: the same, over stimuli",
    "eigen_residual": "Residual of the eigenvalue equation",
    "notquite_residual": "Residual of the post's “not-quite” eigenvalue equation over stimuli",
    "dropped_coupling": "Dropped term: the cos θ coupling between modes",
    "dropped_self": "Dropped term: the mode's action on itself",
    "dropped_gains": "Dropped term: D² − I",
    "stability": "Stability: median |cos| in refits on half of the stimuli",
    "stability_low": "Stability: 5th percentile",
}
_PREDICTIONS = {
    "u": "X E Xᵀ, by |μ| (the post)",
    "u_gain": "X E Xᵀ, by gain",
    "linear": "closed form",
}


@section(100, "Claims", "The post's claims, on these data")
def claims(result: Record) -> Iterator[Block]:
    if "claims" not in result.findings.tables:
        return
    rows = list(result.findings.tables["claims"].itertuples())
    counts = Counter(claim.verdict for claim in rows)
    tally = ", ".join(f"{name} {counts[name]}" for name in _VERDICTS if counts[name])
    yield text(f"Verdicts on the {len(rows)} claims: {tally}.", style="tally", id="tally")
    yield text(
        "Each claim of the post is tested by a criterion that was fixed in advance. The gains that "
        "the claims speak of are D.",
        "“By chance” is the tested value's median over refits with the stimulus labels shuffled."
        if any(pd.notna(claim.chance) for claim in rows)
        else "",
    )
    columns: dict[str, list[Any]] = {
        "The post says": [(claim.name, claim.post) for claim in rows],
        "Verdict": [(claim.verdict, claim.reason) for claim in rows],
        "This run": [claim.measured for claim in rows],
        "Tested value": numbers((claim.value for claim in rows), ".3g"),
        "By chance": numbers((claim.chance for claim in rows), ".3g"),
        "Criterion": [claim.criterion for claim in rows],
    }
    yield table(columns, "prose")
    if result.evidence is None:
        yield text("In this stored run, “holds” only means meeting the criterion.", style="caveat")
    yield blocks.terms((name.capitalize(), _VERDICTS[name]) for name in _VERDICTS if counts[name])
    yield blocks.fold("The modes against the post's theory", _against_theory(result))


def _against_theory(result: Record) -> Iterator[Block]:
    m = result.metrics
    measures = {name: label for name, label in _MODE_ROWS.items() if f"{name}_1" in m}
    columns = {
        f"Mode {i}": numbers((m.get(f"{name}_{i}") for name in measures), ".3g")
        for i in range(1, len(result.findings.tables.get("modes", ())) + 1)
    }
    yield table({"Measure": measures.values(), **columns})
    if "dropped_cross" in m and "dropped_trace" in m:
        yield aside(
            "Residuals and dropped terms are shares of the side of the equation that the post "
            f"keeps. Likewise, the cross terms that it drops from Z² are {m['dropped_cross']:.3g}, "
            f"and the trace term that it drops from the penalty is {m['dropped_trace']:.3g}."
        )
    yield from figures("offdiagonal", "rank_curve", "modes_and_eigenvectors")
    yield from figures("diagonal_law", "sign_losses")


@plot("Z off its diagonal", lambda result: np.any(result.arrays.get("z_weights")))
def offdiagonal(result: Record, ax: Any) -> Drawn:
    circuit = stored_circuit(result.arrays)
    assert circuit
    parts = Circuit(
        *(result.arrays[f"decomposition_{x}"] for x in ("diagonal", "weights", "modes"))
    )
    title = f"Its {blocks.counted(len(parts.weights), 'mode')}"
    caption, size = circuit_maps(result, ax, {"Z": circuit, title: parts})
    return (
        "If a few modes make up the connections between channels, the first two maps match and "
        f"the third is blank. {caption}"
    ), size


@plot("How many modes Z needs", lambda result: len(result.arrays.get("ranks", ())))
def rank_curve(result: Record, ax: Any) -> Drawn:
    counts, scores = result.arrays["ranks"], result.arrays["rank_r2"]
    ax.plot(counts, scores, "o-", color=BLUE, label="this run")
    ax.plot([2], [0.8], "D", color=ORANGE, label="the post")
    ax.set(xlabel="modes", ylabel="R² off the diagonal", xticks=counts)
    ax.set_ylim(min(0, *scores), 1.05)
    axes.legend_above(ax)
    return (
        "How much of the fitted Z a few modes describe; no held-out data enter this. A bend would "
        "show that so many modes stand out from the others."
    ), (NARROW, 2.8)


@plot(
    "Modes and eigenvectors",
    lambda r: len(r.arrays.get("align_u_predicted", ())),
)
def modes_and_eigenvectors(result: Record, ax: Any) -> Drawn:
    modes = result.arrays["modes"][: len(COLOURS)]
    shown = np.array([axes.spread_over(x, result.config["report"]["max_channels"]) for x in modes])
    places = np.arange(len(modes))[:, None] + np.linspace(-0.45, 0.45, shown.shape[1])
    for colour, (name, label) in zip(COLOURS, _PREDICTIONS.items(), strict=False):
        if (predicted := result.arrays.get(f"align_{name}_predicted")) is not None:
            dots = np.take_along_axis(predicted[: len(modes)], shown, axis=1)
            label += ": |cos| " + ", ".join(
                numbers(result.arrays[f"align_{name}_cosines"][: len(modes)], ".2f")
            )
            ax.plot(places.ravel(), dots.ravel(), ".", ms=4, color=colour, label=label)
    ax.plot(places.T, np.take_along_axis(modes, shown, axis=1).T, color="black", lw=1)
    axes.name_axis(ax.xaxis, [f"mode {i + 1}" for i in range(len(modes))], 9)
    ax.set(xlabel="channel, in the order of each mode", ylabel="share in the mode")
    axes.legend_above(ax, 1)
    return (
        "A line is a fitted mode and the dots are its predictions. The eigenvectors of X E Xᵀ are "
        "picked by |μ|, as in the post, or by the change in gain that they imply. Where Z shares "
        "its eigenvectors with X E Xᵀ exactly, the second kind is expected to agree, and only a "
        "prediction that needs no fit, such as the closed form, is a real test."
        + axes.subset(shown.shape[1], modes.shape[1], "channels")
    ), (max(NARROW, 1.8 * len(modes)), 3.2)


@plot(
    "The gains against their law",
    lambda r: "law_observed" in r.arrays and "diag_law_r2" in r.metrics,
)
def diagonal_law(result: Record, ax: Any) -> Drawn:
    arrays, m = result.arrays, result.metrics
    predictions = (
        (arrays.get("law_law"), "the law", "diag_law_r2"),
        (arrays.get("law_first_order"), "first order, no fit", "diag_first_order_r2"),
        (arrays.get("law_linear"), "closed form, no fit", "diag_linear_r2"),
        (arrays.get("law_from_modes"), "leading modes", "diag_modes_r2"),
    )
    shown = axes.spread_over(arrays["law_observed"], 5000)
    for colour, (values, name, metric) in zip(COLOURS, predictions, strict=False):
        if values is not None and metric in m:
            label = f"{name}: R² {m[metric]:z.3g}"
            ax.plot(
                arrays["law_observed"][shown], values[shown], ".", ms=4, color=colour, label=label
            )
    low, high = arrays["law_observed"].min(), arrays["law_observed"].max()
    ax.axline((low, low), slope=1, color=GREY, lw=1)
    # One poor prediction must not squeeze the others together.
    reach = 2 * (high - low) + 1e-6
    ax.set(xlabel="fitted gain", ylabel="predicted gain")
    ax.set_ylim(np.clip(ax.get_ylim(), low - reach, high + reach))
    axes.legend_above(ax, 1)
    return (
        "A dot is a channel, and lies on the line if the prediction is right; one that is far off "
        "is not drawn. The law is 1/(1 + 2xᵀEx/λ), where x holds the channel's responses. It is "
        "exact for a model that fits D itself, and an approximation otherwise. Its first-order "
        "form takes E from the identity circuit."
        + axes.subset(len(shown), len(arrays["law_observed"]), "channels")
    ), (NARROW, 3.8)


@plot(
    "The boxed loss for each count of signs",
    lambda result: any(result.arrays.get("sign_counts", ())),
)
def sign_losses(result: Record, ax: Any) -> Drawn:
    pairs = zip(result.arrays["sign_counts"].tolist(), result.arrays["sign_losses"], strict=True)
    losses = {signs: loss for signs, loss in pairs if signs}
    colours = [ORANGE if loss == min(losses.values()) else GREY for loss in losses.values()]
    names = [" ".join(signs).replace("-", "−") for signs in losses]
    ax.bar_label(ax.barh(names, list(losses.values()), color=colours), fmt="%.5g", padding=3)
    ax.margins(x=0.25)
    ax.set(xlabel="loss", ylabel="signs")
    return (
        "A + mode amplifies its pattern and a − mode suppresses it. The shortest bar is the "
        "mixture that the boxed loss prefers at this λ."
    ), (NARROW, 0.9 + 0.3 * len(losses))
