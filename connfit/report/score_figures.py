"""Figures of how well a run predicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from connfit._arrays import Array
from connfit.analysis.evidence import SCOPES, Comparison
from connfit.analysis.result import Findings
from connfit.report import drawing
from connfit.report.drawing import BLUE, GREEN, GREY, ORANGE, Drawn, name_axis, panels
from connfit.report.fonts import labels
from connfit.report.statements import deciding, opponent_name, outcome

_MOST_STIMULI, _MOST_CHANNELS = 26, 20
_MOST_POINTS = 20_000
_VERDICT_COLOURS = {"better": "#006b4f", "worse": "#b23c00", "inconclusive": "#555555"}
_SCORED = {"pairs": "held-out R²", "anchored": "held-out R², anchored"}


def _score_label(scope: str) -> str:
    return _SCORED.get(scope, f"R² of {SCOPES[scope].title}")


def scores(result: Findings) -> Drawn:
    """It is narrow, so that it can be read on a phone."""
    scope, score, against = deciding(result)
    values = np.array([score.value, *(each.theirs for each in against)])
    names = labels(["this fit", *(opponent_name(each.opponent) for each in against)], "row", 16)
    figure, (ax,) = panels(height=0.8 + 0.25 * len(values), width=4.8)
    # A score far below zero would squeeze the others together, so its bar is cut.
    lowest = min(values.min(), score.low or 0, 0)
    left = max(lowest, min(-0.5, 1.5 * score.value)) - 0.04
    ax.barh(range(len(values)), values, 0.62, color=["#56b4e9"] + ["#b5b5b5"] * len(against))
    if score.low is not None:
        ax.plot([score.low, score.high], [0, 0], "|-", color="black", lw=1.2)
    if len(cut := np.flatnonzero(np.r_[score.low or score.value, values[1:]] < left)):
        ax.plot(np.full(len(cut), left), cut, "<", color="black", ms=5, clip_on=False)
    ax.axvline(0, color="black", lw=0.6)
    texts = [f"{name}  {value:.3f}" for name, value in zip(names, values, strict=True)]
    name_axis(ax.yaxis, [text.replace("  -", "  −") for text in texts], 10)
    for row, each in enumerate(against, 1):
        look = {"color": _VERDICT_COLOURS[each.verdict], "va": "center", "size": 10}
        ax.text(1.02, row, outcome(each), transform=ax.get_yaxis_transform(), **look)
    ax.set(xlim=(left, 1), ylim=(len(values) - 0.5, -0.5))
    ax.set_xlabel(_score_label(scope), size=10)
    ax.xaxis.get_major_locator().set_params(nbins=4)
    ax.spines["left"].set_visible(False)
    ax.yaxis.set_tick_params(pad=7)
    caption = "Longer to the right is better."
    if score.low is not None:
        caption = "The line is the fit's 95% interval. The words judge each paired difference."
    return figure, caption + " ◀ marks what runs off the axis." * bool(len(cut))


def _recorded_and_predicted(
    result: Findings, observed: Array, predicted: Array, scored: Any, what: str, metric: str
) -> tuple[Figure, Any]:
    """Two maps with a row for each stimulus, and the one plotted against the other."""
    named = len(observed) <= _MOST_STIMULI
    figure, axes = panels(1, 3, height=3.9 if named else 3.1, width_ratios=[1, 1.12, 1])
    low, high = np.nanquantile(observed, [0.01, 0.99])
    for ax, matrix, title in zip(axes, (observed, predicted), ("Recorded", "Predicted")):  # noqa: B905
        image = drawing.heat_map(ax, matrix, low, high)
        ax.set_title(f"{title} {what}")
    _stimulus_axis(axes[0].yaxis, result)
    axes[1].set_yticks([])
    drawing.colour_bar(axes[1], image, "")
    every = 1 + scored.sum() // _MOST_POINTS
    x, y = observed[scored][::every], predicted[scored][::every]
    axes[2].plot(x, y, ".", ms=3, alpha=0.5, color=BLUE, rasterized=len(x) > 5000)
    axes[2].axline((low, low), slope=1, color=GREY, lw=1)
    score = result.metrics.get(metric)
    axes[2].set(xlabel="recorded", ylabel="predicted")
    axes[2].set_title("" if score is None else f"R² = {score:.3f}")
    return figure, axes


def _stimulus_axis(axis: Any, result: Findings) -> None:
    names = result.data.stimulus_labels
    if len(names) <= _MOST_STIMULI:
        name_axis(axis, labels(names, "stimulus", 22), 7.5)
    else:
        _numbered(axis, len(names), "stimulus, in the order read")


def _numbered(axis: Any, count: int, label: str) -> None:
    """Rows or columns of a map, counted from 1."""
    drawing.count_axis(axis)
    numbers = axis.get_major_locator().tick_values(0, count).astype(int)
    numbers = sorted({1, *numbers[(numbers >= 1) & (numbers <= count)]})
    axis.set_ticks([number - 1 for number in numbers], map(str, numbers))
    axis.set_label_text(label)


def heldout_similarity(result: Findings) -> Drawn:
    observed, predicted = result.held_out.observed, result.held_out.predicted
    scored = np.triu(np.isfinite(observed), 1)
    figure, axes = _recorded_and_predicted(
        result, observed, predicted, scored, "similarity", "r2_test"
    )
    for ax in axes[:2]:
        _numbered(ax.xaxis, len(observed), "stimulus, in the order of the rows")
    return figure, (
        "Each pair of stimuli is predicted only by fits that held its data out, so a good circuit "
        "makes the two maps alike and puts the dots on the line. Grey entries are not scored. "
        "A pair that several folds score is shown as their mean, while R² counts each fold's "
        "error, so the dots can look better than R²."
    )


def predicted_responses(result: Findings) -> Drawn:
    observed, predicted = result.held_out.observed_responses, result.held_out.predicted_responses
    assert observed is not None and predicted is not None
    count, most = observed.shape[1], result.config["report"]["max_channels"]
    shown = np.arange(count)
    if count > _MOST_CHANNELS:
        shown = drawing.spread_over(np.nan_to_num(observed).mean(axis=0), most)
    observed, predicted = observed[:, shown], predicted[:, shown]
    figure, axes = _recorded_and_predicted(
        result, observed, predicted, np.isfinite(observed), "responses", "r2_responses"
    )
    for ax in axes[:2]:
        if count <= _MOST_CHANNELS:
            name_axis(ax.xaxis, labels(result.data.output_channels, "channel", 14), 7.5)
        else:
            ax.set(xticks=[], xlabel="output channel, by mean response")
    subset = f" Shown: {len(shown)} of {count:,} channels, evenly spaced." * (len(shown) < count)
    return figure, (
        "A dot is one output channel's response to one stimulus, as recorded and as predicted by "
        f"fits that held it out.{subset}"
    )


def modes_kept(result: Findings) -> Drawn:
    curve = result.mode_curve
    assert curve is not None
    figure, (ax,) = panels(height=2.8)
    places, whole = np.arange(len(curve.counts)), curve.scores[0] + curve.losses[0].value
    ax.axhline(whole, color=GREY, ls="--", label="all modes")
    ax.plot(places, curve.scores, "o-", color=BLUE, label="the strongest modes alone")
    caption = "Each fold's circuit keeps only its strongest modes, and is scored on held-out pairs."
    if curve.losses[0].low is not None:
        ends = whole - np.array([(loss.high, loss.low) for loss in curve.losses], dtype=float)
        low, high = ax.get_ylim()
        ax.vlines(places, *ends.T, color=BLUE, lw=1)
        reach = (high - low) / 2
        ax.set_ylim(max(ax.get_ylim()[0], low - reach), min(ax.get_ylim()[1], high + reach))
        caption += (
            " A vertical line is the 95% interval of the difference from all modes: one that "
            "reaches the dashed line is not clearly worse."
        )
    if curve.enough is not None:
        at = curve.counts.index(curve.enough)
        label = "the fewest that are not clearly worse"
        ax.plot(at, curve.scores[at], "o", ms=11, mfc="none", color=ORANGE, label=label)
    ax.set_xticks(places, map(str, curve.counts))
    ax.set(xlabel="modes kept", ylabel="held-out R²")
    drawing.legend_below(figure, ax)
    return figure, caption


def animal_scores(result: Findings) -> Drawn:
    animals = result.animals
    assert animals is not None
    table, count = animals.scores, len(animals.scores)
    figure, (ax, gaps) = panels(1, 2, height=max(3.0, 1.4 + 0.2 * count))
    ax.plot(table["model"], range(count), "o", ms=7, color=BLUE, label="this fit", zorder=3)
    for i, each in enumerate(animals.comparisons):
        look = {"marker": "sx+d^v"[i % 6], "color": (GREY, "black", GREEN, ORANGE)[i % 4]}
        name = opponent_name(each.opponent)
        ax.plot(table[each.opponent], range(count), ls="", ms=5, mfc="none", label=name, **look)
        gains = table["model"] - table[each.opponent]
        gaps.plot(gains, np.full(count, i - 0.15), "o", ms=3.5, alpha=0.6, color=BLUE)
    name_axis(ax.yaxis, labels([str(name) for name in table["animal"]], "animal"), 9)
    ax.set(xlabel=_score_label(animals.scope), ylim=(count - 0.5, -0.5))
    ax.set_title(f"{count} animal{'s' * (count != 1)}")
    _differences(gaps, animals.comparisons)
    drawing.legend_below(figure, ax)
    interval = ", with its 95% interval across animals" * (animals.score.low is not None)
    return figure, (
        "Left: each animal's score beside its own baselines. Right: the fit minus each baseline. "
        f"A blue dot is an animal, and the black one is their mean{interval}."
    )


def _differences(ax: Any, comparisons: Sequence[Comparison]) -> None:
    for i, gap in enumerate(each.difference for each in comparisons):
        ax.plot(gap.value, i + 0.1, "o", color="black", ms=5)
        if gap.low is not None:
            ax.plot([gap.low, gap.high], [i + 0.1] * 2, color="black", lw=1.2)
    ax.axvline(0, color=GREY, lw=0.8)
    name_axis(ax.yaxis, [opponent_name(each.opponent) for each in comparisons], 9)
    ax.set(xlabel="ΔR²", ylim=(len(comparisons) - 0.5, -0.5), title="The fit minus each baseline")


def lambda_curve(result: Findings) -> Drawn:
    selection = result.selection
    scope = "responses" if deciding(result)[0] == "responses" else "pairs"
    curve, unseen = (x[selection.candidate] for x in (selection.scores, selection.unseen_scores))
    baselines = {each.opponent: each.theirs for each in result.comparisons if each.scope == scope}
    figure, axes = panels(1, 2, height=3.0)
    for ax in axes:
        ax.semilogx(selection.lams, curve, "o-", ms=3, color=BLUE, label=SCOPES[scope].title)
        if np.isfinite(unseen).any():
            ax.plot(selection.lams, unseen, ":", color=BLUE, label="both stimuli held out")
        for name, dashes in (("blind", "--"), ("identity", "-.")):
            if name in baselines:
                ax.axhline(baselines[name], color=GREY, ls=dashes, label=opponent_name(name))
        ax.axvline(selection.lam, color=ORANGE, label="chosen λ")
        ax.set(xlabel="λ", ylabel="R²")
        ax.xaxis.get_major_locator().set_params(numticks=7)
        drawing.log_axis(ax.xaxis)
    best = np.nanmax(curve)
    reach = min(max(best - np.nanmin(curve), 0.01), 0.4)
    axes[1].set(ylim=(best - reach / 2, best + reach / 8), title="Near the top")
    axes[0].set_title("The whole grid")
    drawing.legend_below(figure, axes[0])
    return figure, (
        "The grid was wide enough if the curve falls, or levels off, on both sides of the chosen "
        "λ. Its peak is optimistic: the R² reported is from folds that chose their own λ."
    )


def permutation_test(result: Findings) -> Drawn:
    null, m = result.null_scores, result.metrics
    figure, (ax,) = panels(height=2.6)
    values = [*null, m["r2_test"]]
    limits = (min(values) - 0.01, max(values) + 0.01)
    ax.hist(null, 60, range=limits, histtype="stepfilled", color=GREY, label="shuffled stimuli")
    ax.axvline(values[-1], color=ORANGE, label=f"these data, p = {m['p_permutation']:.3g}")
    ax.set(xlabel="held-out R²", ylabel="shuffles")
    drawing.count_axis(ax.yaxis)
    drawing.legend_below(figure, ax)
    return figure, (
        "Each shuffle breaks the match between the layers' stimuli, and repeats the whole "
        "cross-validation. A line to the right of them all shows that the match matters."
    )
