"""Figures of what a circuit does: its gains, lateral weights and modes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from connfit._arrays import Array, Index
from connfit.analysis.result import Findings
from connfit.report import drawing
from connfit.report.drawing import BLUE, GREY, ORANGE, Drawn, name_axis, panels, spread_over
from connfit.report.fonts import labels
from connfit.report.statements import by_stimulus
from connfit.solvers.circuit import Circuit
from connfit.solvers.matched_polar import polar_split

MOST_MODES = 5
MOST_POINTS = 5000
# How many names fit along an axis: of a whole figure, and of one map among three.
_MOST_NAMES, _MOST_NAMES_IN_MAP = 30, 20
# Of more names than fit, only so many are shown.
_STRONGEST = 20
_EXTREMES = 8


def _channel_labels(result: Findings, shown: Index, most: int = 28) -> list[str]:
    every = labels(result.data.input_channels, "channel", most)
    return [every[i] for i in shown]


def _room_for(count: int) -> int:
    return count if count <= _MOST_NAMES else _STRONGEST


def along(result: Findings, mode: Array) -> tuple[Index, str]:
    """The channels to show, in the order of a mode, and a phrase that says which they are."""
    shown = spread_over(mode, result.config["report"]["max_channels"])
    if len(shown) == len(mode):
        return shown, f"all {len(mode):,} channels"
    return shown, f"{len(shown)} of {len(mode):,} channels, evenly spaced"


def sorted_diagonal(result: Findings) -> Drawn:
    table, beside = result.readout.gains, result.explanation.diagonal
    gains, count = table["gain"].to_numpy(), len(table)
    named = np.argsort(gains, kind="stable")
    has_modes = not np.allclose(gains, beside)
    if count <= _MOST_NAMES:
        figure, (ax,) = panels(height=3.4)
    else:
        figure, (whole, ax) = panels(1, 2, height=3.8)
        named = np.r_[named[:_EXTREMES], named[-_EXTREMES:]]
        for values, colour in [(beside, ORANGE)] * has_modes + [(gains, BLUE)]:
            shown = values[spread_over(values, MOST_POINTS)]
            whole.plot(np.linspace(1, count, len(shown)), shown, color=colour)
        whole.set(xlabel="channel, by rank", ylabel="gain", title=f"All {count:,} channels")
        drawing.count_axis(whole.xaxis)
        ax.set_title(f"The {_EXTREMES} lowest and the {_EXTREMES} highest")
        ax.axvline(_EXTREMES - 0.5, color=GREY, lw=0.5, ls=":")
    ax.plot(gains[named], "o", ms=5, color=BLUE, label="gain, Z's own diagonal", zorder=3)
    if has_modes:
        ax.plot(beside[named], "x", ms=5, color=ORANGE, label="D, the gain beside the modes")
    caption = "Channels are sorted by gain."
    if "gain_low" in table:
        ends = table[["gain_low", "gain_high"]].to_numpy()[named]
        ax.vlines(range(len(named)), *ends.T, color=BLUE, lw=1)
        caption += " A vertical line is a gain's 95% interval."
    ax.axhline(np.median(gains), color=GREY, lw=0.8, ls="--", label="the median gain")
    ax.set(xlabel="channel", ylabel="gain")
    name_axis(ax.xaxis, _channel_labels(result, named, 20))
    drawing.legend_below(figure, ax)
    each = " On the left, D is sorted on its own." * (has_modes and count > _MOST_NAMES)
    return figure, caption + each


def lateral_weights(result: Findings) -> Drawn:
    table, channels = result.readout.lateral_weights, result.data.input_channels
    W = table.iloc[:, 1:].to_numpy(dtype=float, copy=True)
    np.fill_diagonal(W, 0)
    strength = np.sum(W**2 + W.T**2, axis=1)
    kept = np.sort(np.argsort(-strength, kind="stable")[: _room_for(len(W))])
    place = {name: i for i, name in enumerate(channels)}
    shown = np.array([place[name] for name in table.iloc[kept, 0]])
    caption = ""
    if len(shown) < len(channels):
        caption = f" Shown: the {len(shown)} of {len(channels):,} channels with the largest weights"
        if len(modes := result.explanation.modes):
            order = np.argsort(modes[0, shown], kind="stable")
            kept, shown, caption = kept[order], shown[order], caption + ", in the order of mode 1"
        caption += "."
    W, names = W[np.ix_(kept, kept)], _channel_labels(result, shown, 22)
    reach = np.abs(W).max() or 1.0
    np.fill_diagonal(W, np.nan)
    side = max(2.8, 0.14 * len(names)) + 0.07 * max(map(len, names))
    figure, (ax,) = panels(height=side + 0.5, width=side + 1.5)
    image = drawing.heat_map(ax, W, -reach, reach, "RdBu")
    name_axis(ax.xaxis, names)
    name_axis(ax.yaxis, names)
    ax.set(xlabel="from", ylabel="to")
    drawing.colour_bar(ax, image, "← excites      weight      inhibits →")
    return figure, (
        "Each column's channel acts on each row's: blue inhibits, and red excites. A channel's "
        f"weight on itself is left out.{caption}"
    )


def _mode_bars(
    result: Findings, rows: Array, names: Sequence[str], what: str
) -> tuple[Figure, Any, Index, str]:
    """A panel for each mode, with a bar for each of the entries that are largest in any mode."""
    rows = rows[:MOST_MODES]
    # Each mode names its own largest entries, however it compares with the others.
    ranks = np.argsort(np.argsort(-np.abs(rows), axis=1, kind="stable"), axis=1).min(axis=0)
    shown = np.argsort(ranks, kind="stable")[: _room_for(len(names))]
    shown = shown[np.argsort(rows[0, shown], kind="stable")]
    figure, axes = panels(1, len(rows), height=1.25 + 0.135 * len(shown))
    for i, (ax, row) in enumerate(zip(axes, rows, strict=True)):
        # One collection of thick lines is much quicker to draw than a patch for each bar.
        ax.hlines(range(len(shown)), 0, row[shown], color=BLUE, lw=6)
        ax.axvline(0, color="black", lw=0.6)
        ax.set(ylim=(-0.8, len(shown) - 0.2), yticks=[], xlabel=what)
        ax.set_title(f"mode {i + 1}\nweight {result.explanation.weights[i]:+.3g}", size=9)
        ax.xaxis.get_major_locator().set_params(nbins=5 if len(rows) < 4 else 3)
        ax.hlines(np.arange(1, len(shown), 2), 0, 1, color="#f0f0f0", lw=9, zorder=0,
                  transform=ax.get_yaxis_transform())  # fmt: skip
    name_axis(axes[0].yaxis, [names[i] for i in shown])
    subset = f" Shown: the strongest {len(shown)} of {len(names):,}." * (len(shown) < len(names))
    if len(result.explanation.modes) > MOST_MODES:
        subset += f" Only the first {MOST_MODES} modes are drawn."
    return figure, axes, shown, subset


def modes_over_channels(result: Findings) -> Drawn:
    names = labels(result.data.input_channels, "channel")
    figure, _, _, subset = _mode_bars(result, result.explanation.modes, names, "share in the mode")
    return figure, (
        "A bar is a channel's share in the mode. Only relative signs matter: channels with "
        f"opposite signs are pushed in opposite directions.{subset}"
    )


def modes_over_stimuli(result: Findings) -> Drawn:
    logic, names = result.explanation, labels(result.data.stimulus_labels, "stimulus")
    assert logic.stimulus_modes is not None
    rows = by_stimulus(result, logic.stimulus_modes)
    figure, axes, shown, subset = _mode_bars(result, rows, names, "drive")
    caption = "A bar is how strongly a stimulus drives the mode. Only relative signs matter."
    if (match := logic.alignments.get("approx")) is not None:
        for i, (ax, row) in enumerate(zip(axes, by_stimulus(result, match.predicted))):  # noqa: B905
            ax.plot(row[shown], range(len(shown)), "o", ms=3, color=ORANGE)
            ax.set_xlabel(f"drive (|cos| {match.cosines[i]:.2f})")
        caption += (
            " A dot is what the post predicts without any fit, and |cos| says how well the two "
            "agree."
        )
    return figure, caption + subset


def _maps(result: Findings, circuits: Mapping[str, Circuit], rest: bool) -> tuple[Figure, str]:
    """Circuits side by side without their diagonals; with ``rest``, the first minus the second."""
    modes = result.explanation.decomposition.modes
    shown, subset = along(result, modes[0] if len(modes) else result.circuit.modes[0])
    named = len(shown) <= _MOST_NAMES_IN_MAP
    if len(shown) == len(result.circuit.base) and named:
        shown = np.sort(shown)
    else:
        subset += ", in the order of mode 1"
    maps = {title: circuit.dense(shown) for title, circuit in circuits.items()}
    first, second, *_ = maps.values()
    maps |= {"What is left": first - second} if rest else {}
    for matrix in maps.values():
        np.fill_diagonal(matrix, np.nan)
    reach = (np.nanquantile(np.abs(first), 0.995) if len(shown) > 1 else 0) or 1.0
    figure, axes = panels(1, 3, height=3.4 if named else 3.0, width_ratios=[1, 1, 1.11])
    names = _channel_labels(result, shown, 16) if named else []
    for ax, (title, matrix) in zip(axes, maps.items(), strict=True):
        image = drawing.heat_map(ax, matrix, -reach, reach, "RdBu_r")
        ax.set(title=title, xticks=[], yticks=[], xlabel="from channel")
        if named:
            name_axis(ax.xaxis, names, 7.5)
    if named:
        name_axis(axes[0].yaxis, names, 7.5)
    axes[0].set_ylabel("to channel")
    drawing.colour_bar(axes[2], image, "")
    return figure, f"Diagonals are left out. Shown: {subset}."


def offdiagonal(result: Findings) -> Drawn:
    parts = result.explanation.decomposition
    count = len(parts.weights)
    circuits = {"Z": result.circuit, f"Its {count} mode{'s' * (count != 1)}": parts.circuit}
    figure, subset = _maps(result, circuits, rest=True)
    return figure, (
        "If a few modes make up the connections between channels, the first two maps match and "
        f"the third is blank. {subset}"
    )


def stretch_and_rotation(result: Findings) -> Drawn:
    parts = polar_split(result.circuit)
    assert parts is not None
    circuits = {"Z = Q·S": result.circuit, "The stretch, S": parts[1], "The rotation, Q": parts[0]}
    figure, subset = _maps(result, circuits, rest=False)
    return figure, f"Similarity shows the stretch, and nothing of the rotation. {subset}"
