"""What figures draw into their axes: colours, named axes, maps and overlays.

Importing this module does not import Matplotlib.
"""

from collections.abc import Mapping, Sequence
from math import log10
from typing import Any, NamedTuple

import numpy as np

from connfit._arrays import Array, Index
from connfit.report.contents import Axes
from connfit.report.names import fonts, labels

# These stay distinct for readers who are colour-blind.
BLUE, ORANGE, GREY, GREEN, PINK = "#0072b2", "#d55e00", "#707070", "#009e73", "#cc79a7"
LIGHT_BLUE = "#8fcaec"
COLOURS = (BLUE, ORANGE, GREEN, PINK, GREY)
# Widths in inches. A narrow figure can be read on a phone, and two fit side by side on a desk.
NARROW, WIDE = 4.8, 9.5
# The most names along an axis, and the most rows in a map, which has few more pixels.
MOST_NAMES, MOST_ROWS = 30, 250

_LETTERS_PER_INCH = 10
_NOT_SCORED = "#d9d9d9"
# The eye tells no more shades apart, and more would only make the files larger.
_SHADES = 65


def legend_above(ax: Axes, columns: int = 2) -> None:
    """A legend over the axes' right corner, where it covers no data."""
    ax.legend(
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        borderaxespad=0.2,
        borderpad=0,
        columnspacing=1,
        handlelength=1.5,
    )


def log_axis(axis: Any) -> None:
    """Plain labels for a logarithmic axis, whose default ones need mathtext."""

    def label(value: float, _: int) -> str:
        return f"{value:g}" if 0.01 <= value <= 100 else f"1e{log10(value):.0f}"

    axis.set_major_formatter(label)
    axis.set_ticks([], minor=True)


def name_axis(axis: Any, names: Sequence[str], size: float = 8, places: Any = None) -> None:
    """Names, by default at 0, 1, 2 and so on. Along the bottom, crowded ones stand upright."""
    room = _LETTERS_PER_INCH * axis.axes.bbox.width / axis.axes.figure.dpi
    crowded = len(names) * (1 + max(map(len, names))) > room
    rotation = 90 if axis.axis_name == "x" and crowded else 0
    axis.set_tick_params(labelsize=size, length=0, labelrotation=rotation)
    if not all(name.isascii() for name in names):
        # The axes may be the user's own, in a font that lacks these letters.
        axis.set_tick_params(labelfontfamily=[*fonts(), "sans-serif"])
    if places is None:
        places = range(len(names))
    axis.set_ticks(places, names, parse_math=False, usetex=False)


def name_rows(ax: Axes, names: Sequence[str], size: float = 8) -> None:
    """A row for each name, at 0, 1, 2 and so on from the top down."""
    name_axis(ax.yaxis, names, size)
    ax.set_ylim(len(names) - 0.5, -0.5)


def name_rows_with_values(ax: Axes, names: Sequence[str], values: Sequence[str]) -> None:
    rows = zip(names, values, strict=True)
    name_rows(ax, [f"{name}  {value.replace('-', '−')}" for name, value in rows], 9)
    ax.yaxis.set_tick_params(pad=7)


def stimulus_axis(ax: Axes, names: Sequence[str], shown: Index) -> float:
    """Name a map's rows, or number them if they are many. Returns the inches that they need."""
    if len(shown) <= MOST_NAMES:
        every = labels(names, "stimulus")
        name_axis(ax.yaxis, [every[i] for i in shown], 7.5)
        return max(3.0, 0.7 + 0.125 * len(shown))
    places = evenly(len(shown), 4)
    ax.set_yticks(places, map(str, shown[places] + 1))
    ax.set_ylabel("stimulus, by its number")
    return 3.2


def maps(
    ax: Axes, matrices: Mapping[str, Array], label: str, low: float, high: float, colours: str
) -> None:
    """Matrices of one shape side by side, each under its title, with one colour bar.

    They share one Axes, since each further one is slow to make and could not be the user's own.
    """
    for i, (title, matrix) in enumerate(matrices.items()):
        rows, columns = matrix.shape
        left = 1.04 * i * columns - 0.5
        image = ax.imshow(
            matrix,
            colours,
            vmin=low,
            vmax=high,
            interpolation="nearest",
            extent=(left, left + columns, rows - 0.5, -0.5),
            aspect="auto",
        )
        image.set_cmap(image.get_cmap().resampled(_SHADES).with_extremes(bad=_NOT_SCORED))
        above = ax.get_xaxis_transform()
        ax.text(
            left + columns / 2, 1.015, title, ha="center", va="bottom", size=10, transform=above
        )
    ax.set(xlim=(-0.5, left + columns), xticks=[], frame_on=False)
    bar = ax.figure.colorbar(image, ax=ax, label=label, fraction=0.05, pad=0.02)
    bar.locator.set_params(nbins=4)


class Overlay(NamedTuple):
    """Two patterns over the same entries, to be compared.

    Attributes:
        line, dots: the patterns. Their entries are drawn in the order of the first.
        band: the lower and the upper ends of an interval around the first, if it has one.
    """

    title: str
    line: Array
    dots: Array
    band: tuple[Array, Array] | None = None


def overlays(ax: Axes, grid: Sequence[Sequence[Overlay]], line: str, dots: str, most: int) -> None:
    """A grid of overlays in one Axes, all on one scale. Each is a broad line under small dots, so
    that neither hides the other where they agree.

    Args:
        grid: its rows.
        line, dots: what the legend calls them.
        most: the most entries to draw in a cell.
    """
    cells = [(i, j, cell) for i, row in enumerate(grid) for j, cell in enumerate(row)]
    reach = max(np.nanmax(np.abs([cell.line, cell.dots, *(cell.band or ())])) for *_, cell in cells)
    # A cell is one unit high and wide. Its title takes the top quarter.
    scale = 0.36 / (reach or 1.0)
    for row, column, cell in cells:
        shown = spread_over(cell.line, most)
        places = column + np.linspace(0.04, 0.96, len(shown))
        ax.plot(places[[0, -1]], [-row, -row], color=GREY, lw=0.5)
        if cell.band:
            low, high = (scale * end[shown] - row for end in cell.band)
            ax.fill_between(places, low, high, color=LIGHT_BLUE, alpha=0.35, lw=0)
        (curve,) = ax.plot(places, scale * cell.line[shown] - row, color=LIGHT_BLUE, lw=4.5)
        size = 5 if len(shown) <= 60 else 3
        heights = scale * cell.dots[shown] - row
        (points,) = ax.plot(places, heights, ".", color=ORANGE, ms=size, mew=0)
        ax.text(column + 0.04, 0.58 - row, cell.title, va="top", size=8.5)
    curve.set_label(line)
    points.set_label(dots)
    ax.set(xlim=(0, len(grid[0])), ylim=(0.6 - len(grid), 0.62), xticks=[], yticks=[])
    ax.set_frame_on(False)
    legend_above(ax)


def evenly(count: int, most: int) -> Index:
    """At most so many of ``count`` positions, evenly spaced, with both ends."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)


def spread_over(values: Array, most: int) -> Index:
    """At most so many positions, evenly spaced in the order of the values."""
    return np.argsort(values, kind="stable")[evenly(len(values), most)]


def subset(shown: int, count: int, what: str) -> str:
    """A sentence for the end of a caption, unless all are shown."""
    return "" if shown == count else f" The figure shows {shown:,} of the {count:,} {what}."
