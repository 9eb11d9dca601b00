"""The patterns that the layer amplifies or suppresses.

The tested modes come from the recordings alone. The model's modes come from the fitted circuit,
and say which channels carry them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Array, Index
from connfit.data.names import counted, joined
from connfit.report import axes, wording
from connfit.report.axes import BLUE, COLOURS, GREY, NARROW, ORANGE, WIDE, Overlay
from connfit.report.contents import (
    Axes,
    Block,
    Canvas,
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
from connfit.report.names import labels
from connfit.report.wording import NO_VALUE, about, estimate, number, numbers

# How many stimuli or channels a table names for a mode, and how many a figure does.
_LISTED, _NAMED = 4, 14
_PANELS_IN_A_ROW = 3
_MOST_GAINS_IN_BRIEF = 3
_EFFECT_COLOURS = {"amplified": ORANGE, "suppressed": BLUE, "undetermined": GREY}


@section(20, "Modes", "Which patterns does the layer amplify or suppress?")
def modes(facts: Facts) -> Iterator[Block]:
    if "tested_modes" not in facts.tables:
        return
    rows = facts.tables["tested_modes"]
    yield text(
        "A mode is a pattern of response that the layer scales differently from the rest. Its gain "
        "is that factor: 2 doubles the pattern, and 0.5 halves it. Its share is the part of the "
        "change, beyond noise, that it accounts for. A stimulus's loading says how much of the "
        "pattern that stimulus evokes. These tested modes come from the recordings themselves, so "
        "they do not depend on which model is fitted, or how."
    )
    yield text(facts.texts["modes"], id="modes_in_words")
    records = rows.to_dict("records")
    columns = {"Tested mode": [_title(row["mode"], row["effect"]) for row in records]}
    if rows["gain"].notna().any():
        columns["Gain"] = [estimate(row, "gain", ".2f") for row in records]
    columns["Share of the change"] = [estimate(row, "share", ".0%") for row in records]
    loadings = [_tested_loadings(facts, mode) for mode in rows["mode"]]
    if rows["plane"].any():
        planes = [f"modes {plane}" if plane else NO_VALUE for plane in rows["plane"]]
        columns["Identified only together"] = planes
    columns["Highest loadings"] = [_named_loadings(mode[::-1]) for mode in loadings]
    columns["Lowest loadings"] = [_named_loadings(mode) for mode in loadings]
    yield table(columns, prose=True)
    yield aside("The count is a lower bound, since a weak mode can hide in the noise.")
    yield from figures("tested_modes")


def in_brief(facts: Facts) -> str:
    """The number of tested modes, with their gains if they are few; nothing if there are none."""
    if "tested_modes" not in facts.tables:
        return ""
    rows = facts.tables["tested_modes"]
    leading = f"The two leading modes carry {rows['share'][:2].sum():.0%} of the change."
    if _is_broad(facts):
        answer = f"By more than {len(rows)}: the change is broad, and two are too few. {leading}"
    elif len(rows) > _MOST_GAINS_IN_BRIEF:
        answer = f"By {len(rows)} modes. {leading}"
    else:
        effects = [_effect_in_brief(row) for row in rows.to_dict("records")]
        answer = " ".join([f"By {counted(len(rows), 'mode')}.", *effects])
    if facts.texts["modes_scope"] == "within":
        answer += " This is shown for these recordings only."
    return answer


def _effect_in_brief(mode: Mapping[Any, Any]) -> str:
    if mode["effect"] == "undetermined":
        return f"It is not shown whether mode {mode['mode']} is amplified or suppressed."
    return f"Mode {mode['mode']} scales its pattern by a gain of {estimate(mode, 'gain', '.2f')}."


def _title(mode: object, effect: object) -> str:
    return f"Mode {mode}" if effect == "undetermined" else f"Mode {mode}, {effect}"


def _is_broad(facts: Facts) -> bool:
    return facts.texts.get("modes_extent") == "broad"


def _tested_loadings(facts: Facts, mode: int) -> pd.DataFrame:
    """One tested mode's rows, lowest loading first, with each stimulus's place and label."""
    every = facts.tables["tested_modes_over_stimuli"]
    places = facts.arrays["tested_rows"]
    rows = every[every["mode"] == mode].assign(place=places, label=np.array(facts.stimuli)[places])
    return rows.sort_values("loading", kind="stable")


def _named_loadings(rows: pd.DataFrame) -> str:
    first = rows[: min(_LISTED, len(rows) // 2)]
    return "; ".join(f"{row.label} ({number(row.loading, '+.2f')})" for row in first.itertuples())


@plot("The tested modes", has("tested_modes"), one_panel=False)
def tested_modes(facts: Facts, figure: Canvas) -> Drawn:
    rows = facts.tables["tested_modes"]
    # A broad change has no set number of modes, so its first two stand for it.
    shown = rows[:2] if _is_broad(facts) else rows
    n_panels = 1 + len(shown)
    n_columns = 2 if n_panels == 4 else min(n_panels, _PANELS_IN_A_ROW)
    n_rows = math.ceil(n_panels / n_columns)
    grid = figure.add_gridspec(n_rows, n_columns)
    first, *others = (figure.add_subplot(grid[i]) for i in range(n_panels))

    if _is_broad(facts):
        _dots_with_intervals(first, rows, "share", 100)
        first.set(title="Shares", xlabel="share of the change (%)", xlim=(0, None))
        caption = "The first panel has each mode's share of the change."
    else:
        _dots_with_intervals(first, rows, "gain")
        first.axvline(1, color="black", lw=0.8)
        first.set(title="Gains", xlabel="gain (1 is no change)", xlim=(0, None))
        caption = "The first panel has each mode's gain."
    axes.name_rows(first, [f"mode {mode}" for mode in rows["mode"]], 9)

    names = labels(facts.stimuli, "stimulus", 22)
    for ax, mode in zip(others, shown.itertuples(), strict=True):
        loadings = _tested_loadings(facts, mode.mode)[::-1]
        named = loadings.iloc[_both_ends(len(loadings))].assign(effect=mode.effect)
        _dots_with_intervals(ax, named, "loading")
        ax.axvline(0, color="black", lw=0.8)
        if len(named) < len(loadings):
            ax.axhline(len(named) / 2 - 0.5, color=GREY, lw=0.6, ls=":")
        axes.name_rows(ax, [names[place] for place in named["place"]])
        ax.set(title=_title(mode.mode, mode.effect), xlabel="loading")
    caption += (
        " The others show the stimuli that a mode separates: those at its two ends. Only relative "
        "signs matter. Lines are 95% intervals; orange is amplified, and blue is suppressed."
    )
    if (rows["effect"] == "undetermined").any():
        caption += " A grey mode could be either."
    caption += axes.subset(len(named), len(loadings), "stimuli for each mode")
    caption += axes.subset(len(shown), len(rows), "modes' loadings")
    return Drawn(caption, WIDE * n_columns / _PANELS_IN_A_ROW, n_rows * (1 + 0.15 * len(named)))


def _both_ends(count: int) -> Index:
    if count <= _NAMED + 4:
        return np.arange(count)
    return np.r_[: _NAMED // 2, count - _NAMED // 2 : count]


def _dots_with_intervals(ax: Axes, rows: pd.DataFrame, name: str, unit: float = 1) -> None:
    """A row for each value of a column, coloured by the column ``effect``."""
    places = np.arange(len(rows))
    colours = [_EFFECT_COLOURS[effect] for effect in rows["effect"]]
    ax.hlines(places, unit * rows[f"{name}_low"], unit * rows[f"{name}_high"], colours, lw=1.2)
    ax.scatter(unit * rows[name], places, 22, colours, zorder=3)
    ax.locator_params("x", nbins=4)


@section(60, "Model", "Which channels carry the modes, in the model?")
def model_modes(facts: Facts) -> Iterator[Block]:
    if "modes" in facts.tables:
        yield wording.caveat_block(facts)
        yield text(
            "The fitted circuit has modes of its own: the patterns of input that it scales most. "
            "Their number is the setting n_components, and not a finding.",
            about(
                facts,
                "Taken together, the leading ones agree with the leading tested modes at |cos| "
                "{align_tested}.",
                "They recover the planted modes at |cos| {planted_cos_mean}.",
                form=".2f",
            ),
        )
        if "tested_modes" in facts.tables:
            yield from _pairs_of_modes(facts)
        yield _table_of_model_modes(facts)
        if "stability_1" in facts.metrics:
            yield aside("The model's modes have no intervals.")
        else:
            yield aside(
                "The model's modes have no intervals; uncertainty.stability=50 shows how stable "
                "they are."
            )
        yield from figures("modes_over_channels", "modes_over_stimuli")
    if "modes_kept" in facts.tables:
        yield heading("How many modes does the prediction use?")
        yield text(
            "Each fold's circuit was cut down to its strongest modes, and scored again. The result "
            "varies much with the folds, so take the number of modes from the test, and not from "
            "these scores. They are in the table modes_kept.",
            "What the circuit does to the response that all stimuli share is always kept, and "
            "does not count as a mode here."
            if "adjust_gain" in facts.metrics
            else "",
        )
        yield from figures("modes_kept")


def _loadings_over(facts: Facts, what: str) -> Array:
    """The model's modes × its ``channels`` or ``stimuli``."""
    return facts.tables[f"modes_over_{what}"].filter(regex=r"^mode_\d").to_numpy(float).T


def _strengths(facts: Facts) -> list[str]:
    """Each mode's gain. Runs of earlier releases stored only the weight of its term in Z."""
    rows = facts.tables["modes"]
    if "gain" in rows:
        return [f"gain {gain}" for gain in numbers(rows["gain"], ".2f")]
    return [f"weight {weight}" for weight in numbers(rows["weight"], "+.3g")]


def _table_of_model_modes(facts: Facts) -> Block:
    rows = facts.tables["modes"]
    effects = np.where(rows["weight"] > 0, "amplified", "suppressed")
    columns = {
        "The model's mode": [f"Mode {mode}" for mode in rows["mode"]],
        "Effect": [f"{a}, {b}" for a, b in zip(effects, _strengths(facts), strict=True)],
    }
    for what, names in (("channels", facts.channels), ("stimuli", facts.stimuli)):
        if f"modes_over_{what}" in facts.tables:
            largest = [_largest(mode, names) for mode in _loadings_over(facts, what)]
            columns[f"{what.capitalize()} with the largest loadings"] = largest
    if "stability_1" in facts.metrics:
        stability = (facts.metrics.get(f"stability_{mode}") for mode in rows["mode"])
        columns["|cos| in refits on half of the stimuli"] = numbers(stability, ".2f")
    return table(columns, prose=True)


def _largest(mode: Array, names: Sequence[str]) -> str:
    largest = np.argsort(-np.abs(mode), kind="stable")[:_LISTED]
    return "; ".join(f"{names[i]} ({number(mode[i], '+.2f')})" for i in largest)


def _with_gain(mode: int, gain: float) -> str:
    """The modes of a broad change have no gain."""
    return f"mode {mode}" if pd.isna(gain) else f"mode {mode}, gain {number(gain, '.2f')}"


def _pairs_of_modes(facts: Facts) -> Iterator[Block]:
    if "modes_paired" not in facts.tables:
        yield text("None of them resembles a tested mode, so they do not say what carries one.")
        return
    pairs = facts.tables["modes_paired"]
    sentences = [
        "Each is paired with a tested mode that is likewise amplified or suppressed, by how their "
        "loadings correlate over the stimuli. Only where that correlation is high do the channels "
        "of the model's mode carry the tested one."
    ]
    alone = sorted(set(facts.tables["tested_modes"]["mode"]) - set(pairs["tested_mode"]))
    if alone:
        names = f"mode{'s' if len(alone) > 1 else ''} {joined(list(map(str, alone)))}"
        sentences.append(f"The model has no partner for tested {names}.")
    yield text(*sentences, id="pairing")
    yield _table_of_pairs(pairs)
    yield from figures("modes_compared")


def _table_of_pairs(pairs: pd.DataFrame) -> Block:
    columns = {
        "Tested mode": map(_with_gain, pairs["tested_mode"], pairs["tested_gain"]),
        "The model's closest mode": map(_with_gain, pairs["mode"], pairs["gain"]),
        "Correlation": numbers(pairs["correlation"], ".2f"),
    }
    if "channels" in pairs and pairs["channels"].any():
        title = "Its main channels (+ goes with the tested mode's highest loadings)"
        columns[title] = pairs["channels"]
    return table(columns, prose=True)


@plot("The model's modes beside the tested ones", has("modes_paired"))
def modes_compared(facts: Facts, ax: Axes) -> Drawn:
    pairs = facts.tables["modes_paired"]
    model_loadings = _loadings_over(facts, "stimuli")
    cells = []
    for pair in pairs[:_PANELS_IN_A_ROW].itertuples():
        tested = _tested_loadings(facts, pair.tested_mode)
        line = tested["loading"].to_numpy()
        # The tests may have left some stimuli out.
        dots = _laid_over(model_loadings[pair.mode - 1, tested["place"]], line)
        title = (
            f"tested {_with_gain(pair.tested_mode, pair.tested_gain)}\n"
            f"model's {_with_gain(pair.mode, pair.gain)}\n"
            f"correlation {number(pair.correlation, '.2f')}"
        )
        band = tested["loading_low"].to_numpy(), tested["loading_high"].to_numpy()
        cells.append(Overlay(title, line, dots, band))
    axes.overlays(ax, [cells], "tested mode", "model's mode", axes.MOST_ROWS)
    ax.set(xlabel="stimulus, in the order of the tested mode", ylabel="loading")
    caption = (
        "The line is a tested mode's loading on each stimulus, in a band of 95% intervals. The "
        "dots are the model's closest mode, shifted and scaled to the line's mean and spread. If "
        "they follow the line, the channels of the model's mode carry the tested one. The penalty "
        "tends to pull the model's gains toward 1."
    )
    caption += axes.subset(len(cells), len(pairs), "pairs")
    return Drawn(caption, min(WIDE, max(NARROW, 4 * len(cells))), 3.6)


def _laid_over(dots: Array, line: Array) -> Array:
    """The dots with the line's mean and spread, and with the sign that suits the line."""
    centred = dots - dots.mean()
    return line.mean() + centred * math.copysign(line.std() / dots.std(), centred @ line)


@plot("The model's modes over the channels", has("modes_over_channels"))
def modes_over_channels(facts: Facts, ax: Axes) -> Drawn:
    drawn = _bars(facts, ax, "channels", labels(facts.channels, "channel"))
    caption = (
        "A bar is a channel's loading: how much it takes part in the mode. Only relative signs "
        "matter: channels with opposite signs are pushed in opposite directions."
    )
    return drawn._replace(caption=caption + drawn.caption)


@plot("The model's modes over the stimuli", has("modes_over_stimuli"))
def modes_over_stimuli(facts: Facts, ax: Axes) -> Drawn:
    names, predicted = labels(facts.stimuli, "stimulus"), None
    caption = (
        "A bar is a stimulus's loading: how much of the mode's pattern it evokes. Only relative "
        "signs matter."
    )
    if has("align_approx_predicted")(facts):
        # A joint fit has an entry for each trial of each stimulus.
        by_trial = facts.arrays["align_approx_predicted"]
        predicted = by_trial.reshape(len(by_trial), -1, len(names)).mean(axis=1)
        cosines = ", ".join(numbers(facts.arrays["align_approx_cosines"], ".2f"))
        caption += f" A dot is what the post predicts without any fit (|cos| {cosines})."
    drawn = _bars(facts, ax, "stimuli", names, predicted)
    return drawn._replace(caption=caption + drawn.caption)


def _bars(
    facts: Facts, ax: Axes, what: str, names: Sequence[str], dots: Array | None = None
) -> Drawn:
    """A bar for each mode, at the channels or stimuli whose loading is largest in any mode.

    The caption that it returns only says what was left out.
    """
    every = _loadings_over(facts, what)
    loadings, strengths = every[: len(COLOURS)], _strengths(facts)
    # Each mode names its own largest entries, however it compares with the others.
    by_size = np.argsort(-np.abs(loadings), axis=1, kind="stable")
    best_rank = np.argsort(by_size, axis=1).min(axis=0)
    count = len(names) if len(names) <= axes.MOST_NAMES else _NAMED
    shown = np.argsort(best_rank, kind="stable")[:count]
    shown = shown[np.argsort(-loadings[0, shown], kind="stable")]

    for i, mode in enumerate(loadings):
        places = np.arange(count) + 0.8 * ((i + 0.5) / len(loadings) - 0.5)
        # One collection of thick lines is much quicker to draw than a patch for each bar.
        label = f"mode {i + 1}, {strengths[i]}"
        ax.hlines(places, 0, mode[shown], color=COLOURS[i], lw=4, label=label)
        if dots is not None:
            ax.plot(dots[i, shown], places, "o", ms=3, color=COLOURS[i], mec="black", mew=0.6)
    ax.hlines(np.arange(count) + 0.5, 0, 1, "#e4e4e4", lw=0.5, transform=ax.get_yaxis_transform())
    ax.axvline(0, color="black", lw=0.6)
    axes.name_rows(ax, [names[i] for i in shown])
    ax.set_xlabel("loading")
    axes.legend_above(ax)
    caption = axes.subset(count, len(names), f"{what}: those with the largest loadings")
    caption += axes.subset(len(loadings), len(every), "modes")
    return Drawn(caption, NARROW, 1 + count * (0.06 + 0.065 * len(loadings)))


@plot("Held-out R² by the number of modes kept", has("modes_kept"))
def modes_kept(facts: Facts, ax: Axes) -> Drawn:
    rows = facts.tables["modes_kept"]
    counts, with_all = rows["modes"], (rows["r2"] + rows["below_all"]).iloc[0]
    ax.axhline(with_all, color=GREY, ls="--", label="all modes")
    ax.plot(counts, rows["r2"], "o-", ms=3.5, color=BLUE)
    caption = "Each fold's circuit keeps only its strongest modes, and is scored on held-out pairs."
    if rows["low"].notna().any():
        low, high = ax.get_ylim()
        ax.vlines(counts, with_all - rows["high"], with_all - rows["low"], color=BLUE, lw=0.8)
        # A long interval must not flatten the curve.
        reach = (high - low) / 2
        ax.set_ylim(np.clip(ax.get_ylim(), low - reach, high + reach))
        caption += (
            " A vertical line is the 95% interval of the difference from all modes: one that "
            "reaches the dashed line is not clearly worse."
        )
    ax.locator_params("x", integer=True)
    ax.set(xlabel="modes kept", ylabel="held-out R²")
    axes.legend_above(ax)
    return Drawn(caption, NARROW, 2.8)
