"""The patterns that the fitted circuit amplifies or suppresses, and how many of them matter."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.report import axes
from connfit.report.axes import BLUE, COLOURS, GREY, NARROW, ORANGE
from connfit.report.blocks import Block, figures, heading, numbers, table, text
from connfit.report.contents import Drawn, has, plot, section
from connfit.report.fonts import labels
from connfit.report.statements import about, caveat_block
from connfit.result import Record

_LISTED, _STRONGEST = 5, 16


def _modes_over(result: Record, what: str) -> Array:
    """A row for each mode."""
    return result.findings.tables[f"modes_over_{what}"].filter(regex=r"^mode_\d").to_numpy(float).T


@section(70, "Modes", "Which patterns does the fit amplify or suppress?")
def modes(result: Record) -> Iterator[Block]:
    m, tables = result.metrics, result.findings.tables
    if "modes" not in tables and "modes_kept" not in tables:
        return
    yield caveat_block(result)
    yield text(
        "A mode is a pattern of input that the circuit amplifies, if its weight is positive, or "
        "suppresses, if it is negative. A stimulus drives a mode as far as it has that pattern.",
        about(result, "The modes describe Z off its diagonal with R² {decomp_r2_offdiag}."),
        about(result, "They recover the planted modes at |cos| {planted_cos_mean}.", form=".2f"),
    )
    if "modes" in tables:
        yield _mode_table(result)
        how = "" if "stability_1" in m else "; uncertainty.stability=50 shows how stable a mode is"
        yield text(f"These weights and shares have no intervals{how}.", style="aside")
    yield from figures("modes_over_channels", "modes_over_stimuli")
    if "modes_kept" in tables:
        yield heading("How many modes matter?")
        yield from figures("modes_kept")


def _mode_table(result: Record) -> Block:
    m, rows = result.metrics, result.findings.tables["modes"]
    columns = {
        "Mode": [f"Mode {i}" for i in rows["mode"]],
        "Weight": [f"{w:+z.3g} ({'amplified' if w > 0 else 'suppressed'})" for w in rows["weight"]],
    }
    for what, title, names in (
        ("channels", "Strongest channels", result.arrays["channels"].tolist()),
        ("stimuli", "Stimuli that drive it most", result.arrays["stimulus_labels"].tolist()),
    ):
        if f"modes_over_{what}" in result.findings.tables:
            columns[title] = [_largest(mode, names) for mode in _modes_over(result, what)]
    if "stability_1" in m:
        stable = (m.get(f"stability_{i}") for i in rows["mode"])
        columns["|cos| in refits on half of the stimuli"] = numbers(stable, ".2f")
    return table(columns, "prose")


def _largest(mode: Array, names: Sequence[str]) -> str:
    largest = np.argsort(-np.abs(mode), kind="stable")[:_LISTED]
    return "; ".join(f"{names[i]} ({mode[i]:+z.2f})" for i in largest)


def _mode_bars(result: Record, ax: Any, what: str, names: Sequence[str], dots: Any = None) -> Drawn:
    """A bar for each mode, at each of the entries that are largest in any of them."""
    every, weights = _modes_over(result, what), result.findings.tables["modes"]["weight"]
    rows = every[: len(COLOURS)]
    # Each mode names its own largest entries, however it compares with the others.
    ranks = np.argsort(np.argsort(-np.abs(rows), axis=1, kind="stable"), axis=1).min(axis=0)
    count = len(names) if len(names) <= axes.MOST_NAMES else _STRONGEST
    shown = np.argsort(ranks, kind="stable")[:count]
    shown = shown[np.argsort(-rows[0, shown], kind="stable")]
    for i, row in enumerate(rows):
        places = np.arange(count) + 0.8 * ((i + 0.5) / len(rows) - 0.5)
        # One collection of thick lines is much quicker to draw than a patch for each bar.
        label = f"mode {i + 1} ({weights.iloc[i]:+z.3g})"
        ax.hlines(places, 0, row[shown], color=COLOURS[i], lw=4, label=label)
        if dots is not None:
            ax.plot(dots[i, shown], places, "o", ms=3, color=COLOURS[i], mec="black", mew=0.6)
    ax.hlines(np.arange(count) + 0.5, 0, 1, "#e4e4e4", lw=0.5, transform=ax.get_yaxis_transform())
    ax.axvline(0, color="black", lw=0.6)
    ax.set_ylim(count - 0.5, -0.5)
    axes.name_axis(ax.yaxis, [names[i] for i in shown])
    axes.legend_above(ax)
    caption = axes.subset(count, len(names), f"{what}, the strongest")
    caption += axes.subset(len(rows), len(every), "modes")
    return caption, (NARROW, 1 + count * (0.06 + 0.065 * len(rows)))


@plot("Modes over the channels", has("modes_over_channels"))
def modes_over_channels(result: Record, ax: Any) -> Drawn:
    more, size = _mode_bars(
        result, ax, "channels", labels(result.arrays["channels"].tolist(), "channel")
    )
    ax.set_xlabel("share in the mode")
    return (
        "A bar is a channel's share in the mode. Only relative signs matter: channels with "
        f"opposite signs are pushed in opposite directions.{more}"
    ), size


@plot("Modes over the stimuli", has("modes_over_stimuli"))
def modes_over_stimuli(result: Record, ax: Any) -> Drawn:
    names, dots = labels(result.arrays["stimulus_labels"].tolist(), "stimulus"), None
    caption = "A bar is how strongly a stimulus drives the mode. Only relative signs matter."
    if (predicted := result.arrays.get("align_approx_predicted")) is not None:
        # A joint fit has an entry for each trial of each stimulus.
        dots = predicted.reshape(len(predicted), -1, len(names)).mean(axis=1)
        cosines = ", ".join(numbers(result.arrays["align_approx_cosines"], ".2f"))
        caption += f" A dot is what the post predicts without any fit (|cos| {cosines})."
    more, size = _mode_bars(result, ax, "stimuli", names, dots)
    ax.set_xlabel("drive")
    return caption + more, size


@plot("Held-out R² by the number of modes", has("modes_kept"))
def modes_kept(result: Record, ax: Any) -> Drawn:
    rows = result.findings.tables["modes_kept"]
    places, whole = np.arange(len(rows)), (rows["r2"] + rows["below_all"]).iloc[0]
    ax.axhline(whole, color=GREY, ls="--", label="all modes")
    ax.plot(places, rows["r2"], "o-", ms=4, color=BLUE)
    caption = "Each fold's circuit keeps only its strongest modes, and is scored on held-out pairs."
    if rows["low"].notna().any():
        low, high = ax.get_ylim()
        ax.vlines(places, whole - rows["high"], whole - rows["low"], color=BLUE, lw=1)
        reach = (high - low) / 2
        ax.set_ylim(np.clip(ax.get_ylim(), low - reach, high + reach))
        caption += (
            " A vertical line is the 95% interval of the difference from all modes: one that "
            "reaches the dashed line is not clearly worse."
        )
    if (enough := rows["modes"] == result.metrics.get("n_modes_enough", -1)).any():
        look = {"ms": 11, "mfc": "none", "color": ORANGE, "label": "the fewest not clearly worse"}
        ax.plot(places[enough], rows["r2"][enough], "o", **look)
    ax.set_xticks(places, map(str, rows["modes"]), size=9 if len(rows) < 16 else 7)
    ax.set(xlabel="modes kept", ylabel="held-out R²")
    axes.legend_above(ax)
    return caption, (NARROW, 2.8)
