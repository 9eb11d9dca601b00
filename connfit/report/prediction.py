"""How well the model predicts held-out data, beside the baselines."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.analysis.evidence import SCOPES, Comparison
from connfit.report import axes, blocks
from connfit.report.axes import BLUE, GREY, NARROW, ORANGE, WIDE
from connfit.report.blocks import Block, figure, heading, number, numbers, text
from connfit.report.contents import Drawn, plot, section
from connfit.report.fonts import labels
from connfit.report.statements import chief_comparisons, interval, opponent_name, score_label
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
}
_MOST_DOTS = 40_000


@section(50, "Prediction", "How well does the model predict?")
def prediction(result: Record) -> Iterator[Block]:
    m, (_, against) = result.metrics, chief_comparisons(result)
    yield text(
        "These scores judge the model, and are no verdict on the layer: smoothing noise away can "
        "beat a baseline where there is no circuit. R² is the share of the held-out variation that "
        "is predicted: 1 is perfect, and below 0 is worse than the held-out data's own mean."
    )
    yield text(*_scores(m), id="score")
    yield blocks.bullets((each.sentence for each in against), id="comparisons")
    yield text(result.influence.sentence if result.influence else "")
    yield from map(
        figure, ("scores", "permutation_test", "heldout_similarity", "predicted_responses")
    )
    names = (each.opponent for each in against if each.opponent in _MEANINGS)
    yield blocks.terms((opponent_name(name).capitalize(), _MEANINGS[name]) for name in names)
    tables = (_comparisons(result, name) for name, scope in SCOPES.items() if scope.score in m)
    yield blocks.fold("Every score against every baseline", (x for two in tables for x in two))
    if result.advice:
        yield heading("Which model to use")
        yield text(result.advice, id="advice")


def _scores(m: dict[str, float]) -> Iterator[str]:
    yield f"For the similarity of held-out pairs of stimuli, R² is {interval(m, 'r2_test')}."
    if "r2_test_min" in m:
        low, high = numbers([m["r2_test_min"], m["r2_test_max"]])
        yield f"Over the repeated deals of the data into folds, it runs from {low} to {high}."
    if "r2_test_anchored" in m:
        yield (
            "Anchored, which means that a training stimulus enters a pair with its recorded "
            f"output, it is {interval(m, 'r2_test_anchored')}."
        )
    if "r2_ceiling" in m:
        yield f"The most that the output's noise allows, its ceiling, is {number(m['r2_ceiling'])}."
    if "r2_responses" in m:
        yield f"For the held-out responses themselves, R² is {interval(m, 'r2_responses')}."
    if "p_permutation" in m:
        yield f"Against shuffled stimuli, the permutation test gives p = {m['p_permutation']:.3g}."


def _standing(each: Comparison) -> str:
    return "no interval" if each.difference.low is None else _STANDING[each.verdict][0]


def _comparisons(result: Record, scope: str) -> tuple[Block, Block]:
    against = [each for each in result.comparisons if each.scope == scope]
    gaps = [each.difference for each in against]
    columns = {
        "Against": [opponent_name(each.opponent) for each in against],
        "Outcome": list(map(_standing, against)),
        "Its R²": numbers(each.theirs for each in against),
        "ΔR²": numbers((gap.value for gap in gaps), "+.3f"),
        "95% interval": blocks.spans((x.low for x in gaps), (x.high for x in gaps), "+.3f"),
    }
    score = interval(result.metrics, SCOPES[scope].score)
    return text(f"On {SCOPES[scope].title}, R² is {score}."), blocks.table(columns)


@plot("The fit against the baselines", lambda result: True)
def scores(result: Record, ax: Any) -> Drawn:
    m, (scope, against) = result.metrics, chief_comparisons(result)
    ours = {"this fit": SCOPES[scope].score}
    if scope == "anchored":
        # Some baselines meet the plain prediction, and some the anchored one.
        scope, ours = "pairs", {"this fit": "r2_test", "fit, anchored": "r2_test_anchored"}
    values = np.array([*(m[name] for name in ours.values()), *(each.theirs for each in against)])
    names = labels([*ours, *(opponent_name(each.opponent) for each in against)], "row", 16)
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
    rows = (f"{name}  {value}" for name, value in zip(names, numbers(values), strict=True))
    axes.name_axis(ax.yaxis, [row.replace("  -", "  −") for row in rows], 9)
    for row, each in enumerate(against, len(ours)):
        look = {"color": _STANDING[each.verdict][1], "va": "center", "size": 9}
        ax.text(1.02, row, _standing(each), transform=ax.get_yaxis_transform(), **look)
    ax.set(xlim=(left, 1), ylim=(len(values) - 0.5, -0.5), xlabel=score_label(scope))
    ax.spines["left"].set_visible(False)
    ax.yaxis.set_tick_params(pad=7)
    return caption, (NARROW, 0.8 + 0.25 * len(values))


def _recorded_and_predicted(
    result: Record, figure: Any, values: Sequence[Array], columns: Any, what: str, metric: str
) -> tuple[Any, Drawn]:
    """Two maps with a row for each stimulus, and the one plotted against the other."""
    left, right = figure.subplots(1, 2, width_ratios=[2.3, 1])
    names = result.data.stimulus_labels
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
    return left, (caption, (WIDE, height))


@plot("Held-out similarity", lambda result: True, one_panel=False)
def heldout_similarity(result: Record, figure: Any) -> Drawn:
    values = [result.arrays["observed"], result.arrays["predicted"]]
    _, (more, size) = _recorded_and_predicted(result, figure, values, None, "similarity", "r2_test")
    return (
        "Each pair of stimuli is predicted only by fits that held its data out, so a good model "
        "makes the two maps alike and puts the dots on the line. Columns are in the order of the "
        f"rows, and grey entries are not scored.{more}"
    ), size


@plot(
    "Held-out responses",
    lambda result: "predicted_responses" in result.findings.tables,
    one_panel=False,
)
def predicted_responses(result: Record, figure: Any) -> Drawn:
    count = len(result.data.output_channels)
    tables = (result.findings.tables[f"{kind}_responses"] for kind in ("observed", "predicted"))
    values = [table.iloc[:, -count:].to_numpy(float) for table in tables]
    most = result.config["report"]["max_channels"]
    shown = axes.spread_over(np.nan_to_num(values[0]).mean(axis=0), most)
    ax, (more, size) = _recorded_and_predicted(
        result, figure, values, shown, "response", "r2_responses"
    )
    ax.set_xlabel("output channel, by mean response")
    return (
        "A dot is one output channel's response to one stimulus, as recorded and as predicted by "
        f"fits that held it out.{axes.subset(len(shown), count, 'channels in the maps')}{more}"
    ), size


@plot("The permutation test", lambda result: "p_permutation" in result.metrics)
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


@plot("The choice of λ", lambda result: "lam" in result.selection.searched)
def lambda_curve(result: Record, ax: Any) -> Drawn:
    selection = result.selection
    scope = "responses" if chief_comparisons(result)[0] == "responses" else "pairs"
    curve, unseen = (x[selection.candidate] for x in (selection.scores, selection.unseen_scores))
    ax.semilogx(selection.lams, curve, "o-", ms=3, color=BLUE, label=SCOPES[scope].title)
    if np.isfinite(unseen).any():
        ax.plot(selection.lams, unseen, ":", color=BLUE, label="both stimuli held out")
    ax.axvline(selection.lam, color=ORANGE, label="chosen λ")
    best = np.nanmax(curve)
    reach = np.clip(best - np.nanmin(curve), 0.01, 1)
    ax.set(xlabel="λ", ylabel="R²", ylim=(best - 1.1 * reach, best + reach / 8))
    ax.xaxis.get_major_locator().set_params(numticks=6)
    axes.log_axis(ax.xaxis)
    axes.legend_above(ax)
    return (
        "The grid was wide enough if the curve falls, or levels off, on both sides of the chosen "
        "λ. Its peak is optimistic: the R² reported is from folds that chose their own λ."
    ), (NARROW, 3.2)
