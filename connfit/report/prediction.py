"""How well the model predicts held-out data, beside the baselines."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.evaluation.scores import SCOPES
from connfit.report import axes, blocks, statements
from connfit.report.axes import BLUE, GREY, NARROW, ORANGE, WIDE
from connfit.report.blocks import Block, figures, heading, number, numbers, text
from connfit.report.contents import Drawn, has, plot, section
from connfit.report.fonts import labels
from connfit.report.statements import about, chief_comparisons, opponent_name, score_label
from connfit.result import Record

_MEANINGS = {
    "identity": "The input passed on unchanged.",
    "scaled": "The input with one overall gain and offset, and no change to its pattern.",
    "blind": "A guess from the training output alone, which ignores the input.",
    "strength": "A guess from how strongly the input responds, which ignores its pattern.",
    "ridge": "Ridge regression from input to output, which predicts but gives no circuit.",
    "versus": "The model that was given as versus, on the same folds.",
}
_STANDING = {
    "better": ("fit is better", "#006b4f"),
    "worse": ("fit is worse", "#b23c00"),
    "inconclusive": ("inconclusive", "#555555"),
    "": ("no interval", "#555555"),
}
_MOST_DOTS = 40_000


@section(50, "Prediction", "How well does the model predict?")
def prediction(result: Record) -> Iterator[Block]:
    _, against = chief_comparisons(result)
    yield text(
        "These scores judge the model, and are no verdict on the layer: smoothing noise away can "
        "beat a baseline where there is no circuit. R² is the share of the held-out variation that "
        "is predicted: 1 is perfect, and below 0 is worse than the held-out data's own mean."
    )
    scores = about(
        result,
        "For the similarity of held-out pairs of stimuli, R² is {r2_test}.",
        "Over the repeated deals into folds, it runs from {r2_test_min} to {r2_test_max}.",
        "Anchored, which means that a training stimulus enters a pair with its recorded output, "
        "it is {r2_test_anchored}.",
        "The most that the output's noise allows, its ceiling, is {r2_ceiling}.",
        "For the held-out responses themselves, R² is {r2_responses}.",
        "Against shuffled stimuli, the permutation test gives p = {p_permutation}.",
    )
    yield text(scores, id="score")
    yield blocks.bullets(map(statements.comparison_sentence, against), id="comparisons")
    yield text(statements.influence_sentence(result))
    yield from figures("scores", "permutation_test", "heldout_similarity", "predicted_responses")
    names = (each.against for each in against if each.against in _MEANINGS)
    yield blocks.terms((opponent_name(name).capitalize(), _MEANINGS[name]) for name in names)
    yield blocks.fold("Every score and baseline", _every_score(result.findings.tables["scores"]))
    if result.texts.get("advice", ""):
        yield heading("Which model to use")
        yield text(result.texts.get("advice", ""), id="advice")


def _every_score(rows: pd.DataFrame) -> Iterator[Block]:
    for scope, some in rows.groupby("scored_on", sort=False):
        columns = {
            f"On {scope}": map(opponent_name, some["against"]),
            "Its R²": numbers(some["their_r2"]),
            "The fit's": numbers(some["r2"]),
            "ΔR²": numbers(some["difference"], "+.3f"),
            "95% interval": blocks.spans(some["low"], some["high"], "+.3f"),
        }
        yield blocks.table(columns)


@plot("The fit against the baselines", has("scores"))
def scores(result: Record, ax: Any) -> Drawn:
    m, (scope, against) = result.metrics, chief_comparisons(result)
    ours = {"this fit": SCOPES[scope].score}
    if scope == "anchored":
        # Some baselines meet the plain prediction, and some the anchored one.
        scope, ours = "pairs", {"this fit": "r2_test", "fit, anchored": "r2_test_anchored"}
    values = np.array([*(m[name] for name in ours.values()), *(each.their_r2 for each in against)])
    names = labels([*ours, *(opponent_name(each.against) for each in against)], "row", 16)
    colours = ["#56b4e9" if row < len(ours) else "#b5b5b5" for row in range(len(values))]
    ax.barh(range(len(values)), values, 0.62, color=colours)
    lows, caption = values.copy(), "Longer to the right is better."
    for row, name in enumerate(ours.values()):
        if f"{name}_low" in m:
            lows[row] = m[f"{name}_low"]
            ax.plot([lows[row], m[f"{name}_high"]], [row, row], "|-", color="black", lw=1.2)
            caption = "A line is the fit's 95% interval. The words judge each paired difference."
    # A score far below zero would squeeze the others together, so its bar is cut.
    left = max(min(lows.min(), 0), min(-0.5, 1.5 * values[0])) - 0.04
    if len(cut := np.flatnonzero(lows < left)):
        ax.plot(np.full(len(cut), left), cut, "<", color="black", ms=5, clip_on=False)
        caption += " ◀ marks what runs off the axis."
    ax.axvline(0, color="black", lw=0.6)
    axes.value_axis(ax, names, numbers(values))
    for row, each in enumerate(against, len(ours)):
        word, colour = _STANDING["" if pd.isna(each.low) else each.verdict]
        ax.text(1.02, row, word, color=colour, va="center", transform=ax.get_yaxis_transform())
    ax.set(xlim=(left, 1), xlabel=score_label(scope))
    ax.spines["left"].set_visible(False)
    return caption, (NARROW, 0.8 + 0.25 * len(values))


def _against_recorded(
    result: Record, figure: Any, values: Sequence[Array], columns: Any, what: str, metric: str
) -> Drawn:
    """Two maps with a row for each stimulus, and the one plotted against the other."""
    left, right = figure.subplots(1, 2, width_ratios=[2.3, 1])
    names = result.arrays["stimulus_labels"].tolist()
    rows = axes.evenly(len(names), axes.MOST_ROWS)
    observed, predicted = (x[np.ix_(rows, rows if columns is None else columns)] for x in values)
    low, high = np.nanquantile(observed, [0.01, 0.99])
    axes.maps(left, {"Recorded": observed, "Predicted": predicted}, what, low, high, "viridis")
    height = axes.stimulus_axis(left, names, rows)
    x, y = (np.ravel(each[rows]) for each in values)
    if columns is None:
        x, y = (each[np.triu_indices(len(rows), 1)] for each in (observed, predicted))
    scored = np.flatnonzero(np.isfinite(x))
    dots = scored[axes.evenly(len(scored), _MOST_DOTS)]
    x, y = x[dots], y[dots]
    right.plot(x, y, ".", ms=4, mew=0, alpha=0.5, color=BLUE, rasterized=len(x) > 5000)
    right.axline((low, low), slope=1, color=GREY, lw=1)
    shown = number(1 - np.mean((x - y) ** 2) / x.var() if x.var() else None)
    right.set(xlabel="recorded", ylabel="predicted", title=f"R² of the dots: {shown}")
    right.locator_params(nbins=4)
    caption = axes.subset(len(rows), len(names), "stimuli")
    caption += axes.subset(len(dots), len(scored), "dots")
    if (score := number(result.metrics.get(metric))) not in (shown, "–"):
        caption += (
            f" The run's R², {score}, differs from the dots': it counts every value in every fold "
            "that scores it, in that fold's preprocessed units."
        )
    return caption, (WIDE, height)


@plot("Held-out similarity", has("scores"), one_panel=False)
def heldout_similarity(result: Record, figure: Any) -> Drawn:
    values = [result.arrays["observed"], result.arrays["predicted"]]
    more, size = _against_recorded(result, figure, values, None, "similarity", "r2_test")
    return (
        "Each pair of stimuli is predicted only by fits that held its data out, so a good model "
        "makes the two maps alike and puts the dots on the line. Columns are in the order of the "
        f"rows, and grey entries are not scored.{more}"
    ), size


@plot("Held-out responses", has("predicted_responses"), one_panel=False)
def predicted_responses(result: Record, figure: Any) -> Drawn:
    count = len(result.arrays["output_channels"].tolist())
    tables = (result.findings.tables[f"{kind}_responses"] for kind in ("observed", "predicted"))
    values = [table.iloc[:, -count:].to_numpy(float) for table in tables]
    most = result.config["report"]["max_channels"]
    shown = axes.spread_over(np.nan_to_num(values[0]).mean(axis=0), most)
    more, size = _against_recorded(result, figure, values, shown, "response", "r2_responses")
    figure.axes[0].set_xlabel("output channel, by mean response")
    return (
        "A dot is one output channel's response to one stimulus, as recorded and as predicted by "
        f"fits that held it out.{axes.subset(len(shown), count, 'channels in the maps')}{more}"
    ), size


@plot("The permutation test", has("p_permutation"))
def permutation_test(result: Record, ax: Any) -> Drawn:
    null, m = result.arrays["null_scores"], result.metrics
    values = [*null, m["r2_test"]]
    limits = (min(values) - 0.01, max(values) + 0.01)
    ax.hist(null, 60, range=limits, histtype="stepfilled", color=GREY, label="shuffled stimuli")
    ax.axvline(values[-1], color=ORANGE, label=f"these data, p = {m['p_permutation']:.3g}")
    ax.set(xlabel="held-out R²", ylabel="shuffles")
    ax.locator_params("y", integer=True)
    axes.legend_above(ax)
    return (
        "Each shuffle breaks the match between the layers' stimuli, and repeats the whole "
        "cross-validation. A line to the right of them all shows that the match matters."
    ), (NARROW, 2.5)


@plot("The choice of λ", lambda result: len(result.arrays["search_lams"]) > 1)
def lambda_curve(result: Record, ax: Any) -> Drawn:
    lams, (candidate, chosen) = result.arrays["search_lams"], result.arrays["search_choice"]
    scope = "responses" if chief_comparisons(result)[0] == "responses" else "pairs"
    curve, unseen = (result.arrays[x][candidate] for x in ("search_scores", "search_unseen_scores"))
    ax.semilogx(lams, curve, "o-", ms=3, color=BLUE, label=SCOPES[scope].title)
    best, lowest = np.nanmax(curve), np.nanmin(curve)
    if np.isfinite(unseen).any():
        lowest = min(lowest, np.nanmax(unseen))
        ax.plot(lams, unseen, ":", color=BLUE, label="both stimuli held out")
    ax.axvline(lams[chosen], color=ORANGE, label="chosen λ")
    reach = np.clip(best - lowest, 0.01, 1)
    ax.set(xlabel="λ", ylabel="R²", ylim=(best - 1.1 * reach, best + reach / 8))
    ax.xaxis.get_major_locator().set_params(numticks=6)
    axes.log_axis(ax.xaxis)
    axes.legend_above(ax)
    return (
        "The grid was wide enough if the curve falls, or levels off, on both sides of the chosen "
        "λ. Its peak is optimistic: the R² reported is from folds that chose their own λ."
    ), (NARROW, 3.2)
