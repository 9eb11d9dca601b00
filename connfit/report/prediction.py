"""How well the model predicts held-out data, beside the baselines and in each animal."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array
from connfit.change.replicates import group_noun
from connfit.evaluation.scores import SCOPES
from connfit.report import axes, wording
from connfit.report.axes import BLUE, GREEN, GREY, LIGHT_BLUE, NARROW, ORANGE, WIDE
from connfit.report.contents import (
    Axes,
    Block,
    Canvas,
    Drawn,
    Facts,
    figures,
    fold,
    has,
    heading,
    plot,
    section,
    table,
    terms,
    text,
)
from connfit.report.names import labels
from connfit.report.wording import about, capitalised, number, numbers, opponent_name, spans

_BASELINES = {
    "identity": "The input, passed on unchanged.",
    "scaled": "The input with one overall gain and offset, and no change to its pattern.",
    "blind": "A guess from the training stimuli's outputs alone, which ignores the input.",
    "strength": "A guess from how strongly the input responds, which ignores its pattern.",
    "ridge": "Ridge regression from input to output, which predicts but gives no circuit.",
    "versus": "The model that was given as versus, on the same folds.",
}
_STANDINGS = {
    "better": ("fit is better", "#006b4f"),
    "worse": ("fit is worse", "#b23c00"),
    "inconclusive": ("inconclusive", "#555555"),
    "unknown": ("no interval", "#555555"),
}
_LISTED = 5
_MOST_DOTS = 40_000


@section(50, "Prediction", "How well does the model predict?")
def prediction(facts: Facts) -> Iterator[Block]:
    comparisons = wording.chief_comparisons(facts)
    if facts.texts.get("animals") == "separate":
        yield text(
            "From here on, the report describes the combined fit: one circuit for the data of all "
            f"the {group_name(facts)}. Only the section above is about their own fits.",
            style="caveat",
        )
    yield text(
        "The data were split into parts, called folds. The model was fitted without each fold in "
        "turn, and then predicted it. R² is the share of the held-out variation that it predicts: "
        "1 is perfect, and below 0 is worse than the held-out data's own mean. These scores judge "
        "the model and not the layer, since a model that only smooths noise away can beat a "
        "baseline."
    )
    scores = about(
        facts,
        "For the similarity of held-out pairs of stimuli, R² is {r2_test}.",
        "Over the repeated splits into folds, it runs from {r2_test_min} to {r2_test_max}.",
        "It is {r2_test_anchored} when anchored, which means that a training stimulus enters a "
        "pair with its recorded output, and not its predicted one.",
        "The most that the output's noise allows, its ceiling, is {r2_ceiling}.",
        "For the held-out responses themselves, R² is {r2_responses}.",
        "Against shuffled stimuli, the permutation test gives p = {p_permutation}.",
    )
    yield text(scores, id="score")
    yield text(influence(facts))
    yield _comparison_table(facts, comparisons, "Baseline")
    opponents = [name for name in comparisons["against"] if name in _BASELINES]
    yield terms((capitalised(opponent_name(name)), _BASELINES[name]) for name in opponents)
    yield from figures("scores", "permutation_test", "predicted_responses")
    every_scope = facts.tables["scores"].groupby("scored_on", sort=False)
    tables = [_comparison_table(facts, rows, f"On {scope}") for scope, rows in every_scope]
    yield fold("Every score and baseline", tables)
    if advice := facts.texts.get("advice"):
        yield heading("Which model to use")
        yield text(advice, id="advice")


def _comparison_table(facts: Facts, rows: pd.DataFrame, title: str, fit: str = "") -> Block:
    """Rows of ``scores`` or ``animal_differences``. ``fit`` heads the column of the fit's R²."""
    fit = fit or f"{capitalised(wording.fit_name(facts))}'s R²"
    columns = {
        title: [capitalised(opponent_name(name)) for name in rows["against"]],
        "Its R²": numbers(rows["their_r2"]),
        fit: numbers(rows["r2"]),
        "ΔR²": numbers(rows["difference"], "+.3f"),
        "95% interval": spans(rows["low"], rows["high"], "+.3f"),
        "Outcome": [_STANDINGS[wording.standing_of(row)][0] for row in rows.itertuples()],
    }
    return table(columns)


def influence(facts: Facts) -> str:
    """A sentence on the stimuli that sway the score, if any do."""
    if "influential_stimuli" not in facts.arrays:
        return ""
    whole = facts.metrics["r2_test"]
    stimuli, scores = facts.arrays["influential_stimuli"], facts.arrays["r2_without_each"]
    moves = [
        f"without {name} it {'rises' if score > whole else 'falls'} to {number(score)}"
        for name, score in zip(stimuli, scores, strict=True)
    ]
    if len(stimuli) > 1 and "r2_test_without" in facts.metrics:
        moves.append(f"without all of them it is {number(facts.metrics['r2_test_without'])}")
    few = "one stimulus" if len(stimuli) == 1 else "a few stimuli"
    return f"The held-out R² of {number(whole)} depends much on {few}: {'; '.join(moves)}."


def group_name(facts: Facts, plural: bool = True) -> str:
    """What the groups that were scored one by one are: animals, fields of view or just groups."""
    return group_noun([str(name) for name in facts.tables["animal_scores"]["animal"]], plural)


def animals_score(facts: Facts) -> str:
    """The group's result: the mean of the animals' scores."""
    count = len(facts.tables["animal_scores"])
    groups = group_name(facts, plural=count > 1)
    how = "each with a fit of its own"
    if facts.texts["animals"] == "held out":
        how = "each predicted from the others"
    score = wording.estimate(facts.metrics, "animals_r2", ".2f")
    sentence = f"Across {count} {groups}, {how}, the mean R² is {score}."
    if "animals_r2_low" not in facts.metrics:
        sentence += " They are too few for an interval across them."
    return sentence


@section(45, "Animals", "How well is each animal or field of view predicted?")
def animals(facts: Facts) -> Iterator[Block]:
    if "animals" not in facts.texts:
        return
    yield text(
        animals_score(facts),
        f"These scores are for {SCOPES[facts.scope].title}. Each counts once, so the intervals "
        f"say what to expect of other {group_name(facts)} like these.",
    )
    differences = facts.tables["animal_differences"]
    yield _comparison_table(facts, differences, "Baseline", "The mean R² of the fits")
    yield from figures("animal_scores")
    scores = facts.tables["animal_scores"].rename(columns={"model": _animal_fit(facts)})
    columns = {
        capitalised(opponent_name(name)): numbers(scores[name]) for name in scores.columns[1:]
    }
    yield table(
        {capitalised(group_name(facts, plural=False)): map(str, scores["animal"]), **columns}
    )
    if "animal_gains" in facts.tables:
        yield from _circuits_across_animals(facts)


def _animal_fit(facts: Facts) -> str:
    return "its own fit" if facts.texts["animals"] == "separate" else "fit to the others"


def _circuits_across_animals(facts: Facts) -> Iterator[Block]:
    yield heading("Do their own circuits agree?")
    yield wording.caveat_block(facts)
    yield text(
        f"These are means over their own fits, with intervals across the {group_name(facts)}; a "
        "dash means too few for one. The rows were picked for being extreme, so they may "
        "overstate their effect."
    )
    gains = facts.tables["animal_gains"].sort_values("mean", kind="stable")
    if len(gains) > 2 * _LISTED:
        gains = pd.concat([gains[:_LISTED], gains[-_LISTED:]])
    yield _means("Lowest and highest gains", list(gains["channel"]), gains, ".3f")
    if "animal_pairs" in facts.tables:
        pairs = facts.tables["animal_pairs"].groupby("kind", sort=False).head(_LISTED)
        yield _means("Strongest lateral weights", wording.pair_names(facts, pairs), pairs, "+.2g")


def _means(title: str, names: Sequence[str], rows: pd.DataFrame, form: str) -> Block:
    columns: dict[str, Any] = {
        title: names,
        "Mean": numbers(rows["mean"], form),
        "95% interval": spans(rows["low"], rows["high"], form),
        "Fits": map(str, rows["n_animals"]),
    }
    return table(columns)


@plot("The fit against the baselines", has("scores"))
def scores(facts: Facts, ax: Axes) -> Drawn:
    metrics, comparisons = facts.metrics, wording.chief_comparisons(facts)
    subject = wording.fit_name(facts).removeprefix("the ")
    scope, fit_metrics = facts.scope, {subject: SCOPES[facts.scope].score}
    if scope == "anchored":
        # Some baselines meet the plain prediction, and some the anchored one.
        scope, fit_metrics = "pairs", {subject: "r2_test", "fit, anchored": "r2_test_anchored"}
    values = np.array([*(metrics[name] for name in fit_metrics.values()), *comparisons["their_r2"]])
    names = labels([*fit_metrics, *map(opponent_name, comparisons["against"])], "row", 16)
    colours = [LIGHT_BLUE] * len(fit_metrics) + ["#b5b5b5"] * len(comparisons)
    ax.barh(range(len(values)), values, 0.62, color=colours)

    caption, lows = "A longer bar to the right is better.", values.copy()
    for row, name in enumerate(fit_metrics.values()):
        if f"{name}_low" in metrics:
            lows[row] = metrics[f"{name}_low"]
            ax.plot([lows[row], metrics[f"{name}_high"]], [row, row], "|-", color="black", lw=1.2)
    if (lows != values).any():
        caption += (
            " A line is the fit's 95% interval. The words judge the difference from each baseline "
            "on the same held-out values, which can be clear even if the line spans both."
        )
    # A score far below zero would squeeze the others together, so its bar is cut.
    farthest = min(-0.5, 1.5 * values[0])
    left = np.clip(lows.min(), farthest, 0) - 0.04
    if len(cut := np.flatnonzero(lows < left)):
        ax.plot(np.full(len(cut), left), cut, "<", color="black", ms=5, clip_on=False)
        caption += " ◀ marks what runs off the axis."
    ax.axvline(0, color="black", lw=0.6)
    axes.name_rows_with_values(ax, names, numbers(values))
    for row, comparison in enumerate(comparisons.itertuples(), len(fit_metrics)):
        word, colour = _STANDINGS[wording.standing_of(comparison)]
        ax.text(1.02, row, word, color=colour, va="center", transform=ax.get_yaxis_transform())
    ax.set(xlim=(left, 1), xlabel=wording.score_label(scope))
    ax.spines["left"].set_visible(False)
    return Drawn(caption, NARROW, 0.8 + 0.25 * len(values))


@plot("The scores, one by one", has("animal_scores"), one_panel=False)
def animal_scores(facts: Facts, figure: Canvas) -> Drawn:
    scores, differences = facts.tables["animal_scores"], facts.tables["animal_differences"]
    left, right = figure.subplots(1, 2)
    rows = np.arange(len(scores))
    left.plot(scores["model"], rows, "o", ms=7, color=BLUE, label=_animal_fit(facts), zorder=3)
    for i, mean in enumerate(differences.itertuples()):
        baseline = scores[mean.against]
        look = {"marker": "sx+d^v"[i % 6], "color": (GREY, "black", GREEN, ORANGE)[i % 4]}
        left.plot(
            baseline, rows, ls="", ms=5, mfc="none", label=opponent_name(mean.against), **look
        )
        gaps = scores["model"] - baseline
        # A baseline that is never anchored meets the plain prediction, which the table lacks.
        if np.isclose(gaps.mean(), mean.difference):
            right.plot(gaps, np.full(len(gaps), i - 0.15), "o", ms=3.5, alpha=0.6, color=BLUE)
        right.plot(mean.difference, i + 0.1, "o", color="black", ms=5)
        if pd.notna(mean.low):
            right.plot([mean.low, mean.high], [i + 0.1, i + 0.1], color="black", lw=1.2)
    axes.name_rows(left, labels(list(map(str, scores["animal"])), "animal"), 9)
    left.set_xlabel(wording.score_label(facts.scope))
    axes.legend_above(left, 3)
    right.axvline(0, color=GREY, lw=0.8)
    axes.name_rows(right, [opponent_name(name) for name in differences["against"]], 9)
    right.set(xlabel="ΔR²", title="Each R² minus its baseline's")
    group = group_name(facts, plural=False)
    interval = ", with its 95% interval" if "animals_r2_low" in facts.metrics else ""
    caption = (
        f"Left: each {group}'s score beside its own baselines. Right: a blue dot is one {group}, "
        f"and the black one is the mean{interval}."
    )
    return Drawn(caption, WIDE, max(3.0, 1.4 + 0.2 * len(scores)))


@plot("Held-out similarity, observed and predicted", has("scores"), one_panel=False)
def heldout_similarity(facts: Facts, figure: Canvas) -> Drawn:
    left, right = figure.subplots(1, 2, width_ratios=[2.3, 1])
    rows = axes.evenly(len(facts.stimuli), axes.MOST_ROWS)
    observed = facts.arrays["observed"][np.ix_(rows, rows)]
    predicted = facts.arrays["predicted"][np.ix_(rows, rows)]
    _observed_and_predicted(left, observed, predicted, "similarity")
    height = axes.stimulus_axis(left, facts.stimuli, rows)
    pairs = np.triu_indices(len(rows), 1)
    thinned = _scatter(right, observed[pairs], predicted[pairs], facts.metrics["r2_test"])
    caption = (
        "An entry, and a dot, is a pair of stimuli, predicted only by fits that held its data out. "
        "A good model makes the two maps alike and puts the dots on the line. Columns are in the "
        "order of the rows, and grey entries are not scored. R² is the run's score, which counts "
        "each fold's prediction of a pair. The picture shows their mean, so it can look better."
    )
    caption += axes.subset(len(rows), len(facts.stimuli), "stimuli") + thinned
    return Drawn(caption, WIDE, height)


@plot("Held-out responses", has("predicted_responses"), one_panel=False)
def predicted_responses(facts: Facts, figure: Canvas) -> Drawn:
    left, right = figure.subplots(1, 2, width_ratios=[2.3, 1])
    count = len(facts.output_channels)
    rows = axes.evenly(len(facts.stimuli), axes.MOST_ROWS)
    observed = facts.tables["observed_responses"].iloc[rows, -count:].to_numpy(float)
    predicted = facts.tables["predicted_responses"].iloc[rows, -count:].to_numpy(float)
    shown = axes.spread_over(np.nan_to_num(observed).mean(axis=0), facts.max_channels)
    _observed_and_predicted(left, observed[:, shown], predicted[:, shown], "response")
    height = axes.stimulus_axis(left, facts.stimuli, rows)
    left.set_xlabel("output channel, by mean response")
    thinned = _scatter(
        right, observed.ravel(), predicted.ravel(), facts.metrics.get("r2_responses")
    )
    caption = (
        "A dot is one output channel's response to one stimulus, as observed and as predicted by "
        "fits that held it out. R² is the run's score, which is taken in each fold's preprocessed "
        "units."
    )
    caption += axes.subset(len(shown), count, "channels in its maps")
    caption += axes.subset(len(rows), len(facts.stimuli), "stimuli") + thinned
    return Drawn(caption, WIDE, height)


def _observed_and_predicted(ax: Axes, observed: Array, predicted: Array, quantity: str) -> None:
    low, high = np.nanquantile(observed, [0.01, 0.99])
    axes.maps(ax, {"Observed": observed, "Predicted": predicted}, quantity, low, high, "viridis")


def _scatter(ax: Axes, observed: Array, predicted: Array, score: float | None) -> str:
    """Predicted against observed values, under the run's score. Returns a sentence if it thins."""
    scored = np.flatnonzero(np.isfinite(observed))
    dots = scored[axes.evenly(len(scored), _MOST_DOTS)]
    x, y = observed[dots], predicted[dots]
    ax.plot(x, y, ".", ms=4, mew=0, alpha=0.5, color=BLUE, rasterized=len(dots) > 5000)
    ax.axline((x.min(), x.min()), slope=1, color=GREY, lw=1)
    title = "" if score is None else f"Held-out R² = {number(score, '.2f')}"
    ax.set(xlabel="observed", ylabel="predicted", title=title)
    ax.locator_params(nbins=4)
    return axes.subset(len(dots), len(scored), "dots")


@plot("The permutation test", has("p_permutation"))
def permutation_test(facts: Facts, ax: Axes) -> Drawn:
    shuffled, score = facts.arrays["null_scores"], facts.metrics["r2_test"]
    limits = (min(shuffled.min(), score) - 0.01, max(shuffled.max(), score) + 0.01)
    ax.hist(shuffled, 60, range=limits, histtype="stepfilled", color=GREY, label="shuffled stimuli")
    ax.axvline(score, color=ORANGE, label=f"these data, p = {facts.metrics['p_permutation']:.3g}")
    ax.set(xlabel="held-out R²", ylabel="shuffles")
    ax.locator_params("y", integer=True)
    axes.legend_above(ax)
    caption = (
        "Each shuffle breaks the match between the layers' stimuli, and repeats the whole "
        "cross-validation. A line to the right of them all shows that the match matters."
    )
    return Drawn(caption, NARROW, 2.5)


@plot("The choice of λ", lambda facts: len(facts.arrays["search_lams"]) > 1)
def lambda_curve(facts: Facts, ax: Axes) -> Drawn:
    lams = facts.arrays["search_lams"]
    candidate, chosen = facts.arrays["search_choice"]
    curve = facts.arrays["search_scores"][candidate]
    unseen = facts.arrays["search_unseen_scores"][candidate]
    scope = "responses" if facts.scope == "responses" else "pairs"
    ax.semilogx(lams, curve, "o-", ms=3, color=BLUE, label=SCOPES[scope].title)
    best, lowest = np.nanmax(curve), np.nanmin(curve)
    if np.isfinite(unseen).any():
        lowest = min(lowest, np.nanmax(unseen))
        ax.plot(lams, unseen, ":", color=BLUE, label="both stimuli held out")
    ax.axvline(lams[chosen], color=ORANGE, label="chosen λ")
    # The curve can plunge at a large λ, which would flatten its peak.
    reach = np.clip(best - lowest, 0.01, 1)
    ax.set(xlabel="λ", ylabel="R²", ylim=(best - 1.1 * reach, best + reach / 8))
    ax.xaxis.get_major_locator().set_params(numticks=6)
    axes.log_axis(ax.xaxis)
    axes.legend_above(ax)
    caption = (
        "The grid was wide enough if the curve falls, or levels off, on both sides of the chosen "
        "λ. Its peak is optimistic: the R² reported is from folds that chose their own λ."
    )
    return Drawn(caption, NARROW, 3.2)
