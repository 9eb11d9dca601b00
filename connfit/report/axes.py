"""What figures draw into their axes. Importing it does not import Matplotlib."""

from collections.abc import Mapping, Sequence
from math import log10
from typing import Any

import numpy as np

from connfit._arrays import Array, Index
from connfit.report.fonts import labels

BLUE, ORANGE, GREY, GREEN, PINK = "#0072b2", "#d55e00", "#707070", "#009e73", "#cc79a7"
COLOURS = (BLUE, ORANGE, GREEN, PINK, GREY)
# Widths in inches. A narrow figure can be read on a phone, and two fit side by side on a desk.
NARROW, WIDE = 4.8, 9.5
# The most names along an axis, and the most rows in a map, which has few more pixels.
MOST_NAMES, MOST_ROWS = 30, 250


def legend_above(ax: Any, columns: int = 2) -> None:
    look = {"borderaxespad": 0.2, "borderpad": 0, "columnspacing": 1, "handlelength": 1.5}
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=columns, frameon=False, **look)


def log_axis(axis: Any) -> None:
    """Plain labels for a logarithmic axis, whose default ones need mathtext."""
    axis.set_major_formatter(lambda x, _: f"{x:g}" if 0.01 <= x <= 100 else f"1e{log10(x):.0f}")
    axis.set_ticks([], minor=True)


def name_axis(axis: Any, names: Sequence[str], size: float = 8, places: Any = None) -> None:
    """Names, by default at 0, 1, 2 and so on. Along the bottom, crowded ones stand upright."""
    letters = 10 * axis.axes.bbox.width / axis.axes.figure.dpi
    upright = axis.axis_name == "x" and len(names) * (1 + max(map(len, names))) > letters
    axis.set_tick_params(labelsize=size, length=0, labelrotation=90 if upright else 0)
    places = range(len(names)) if places is None else places
    axis.set_ticks(places, names, parse_math=False, usetex=False)


def value_axis(ax: Any, names: Sequence[str], values: Sequence[str]) -> None:
    """A row for each name, from the top down, with its value beside it."""
    rows = zip(names, values, strict=True)
    name_axis(ax.yaxis, [f"{name}  {value.replace('-', '−')}" for name, value in rows], 9)
    ax.yaxis.set_tick_params(pad=7)
    ax.set_ylim(len(names) - 0.5, -0.5)


def stimulus_axis(ax: Any, names: Sequence[str], shown: Index) -> float:
    """Name a map's rows, or number them if they are many. Returns the height that they need."""
    if len(shown) <= MOST_NAMES:
        every = labels(names, "stimulus")
        name_axis(ax.yaxis, [every[i] for i in shown], 7.5)
        return max(3.0, 0.7 + 0.125 * len(shown))
    places = evenly(len(shown), 4)
    ax.set_yticks(places, map(str, shown[places] + 1))
    ax.set_ylabel("stimulus, by its number")
    return 3.2


def maps(
    ax: Any, matrices: Mapping[str, Array], label: str, low: float, high: float, colours: str
) -> None:
    """Titled maps side by side with one colour bar, in one axes, since axes are slow to make."""
    rows, columns = next(iter(matrices.values())).shape
    for i, (title, matrix) in enumerate(matrices.items()):
        left = 1.04 * i * columns - 0.5
        place = {"extent": (left, left + columns, rows - 0.5, -0.5), "aspect": "auto"}
        image = ax.imshow(matrix, colours, vmin=low, vmax=high, interpolation="nearest", **place)
        image.set_cmap(image.get_cmap().with_extremes(bad="#d9d9d9"))
        ax.text(left + columns / 2, 1.015, title, ha="center", va="bottom", size=10,
                transform=ax.get_xaxis_transform())  # fmt: skip
    ax.set(xlim=(-0.5, left + columns), xticks=[], frame_on=False)
    bar = ax.figure.colorbar(image, ax=ax, label=label, fraction=0.05, pad=0.02)
    bar.locator.set_params(nbins=4)


def evenly(count: int, most: int) -> Index:
    """At most so many of ``count`` positions, evenly spaced, with both ends."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)


def spread_over(values: Array, most: int) -> Index:
    """At most so many positions, evenly spaced in the order of the values."""
    return np.argsort(values, kind="stable")[evenly(len(values), most)]


def subset(shown: int, count: int, what: str) -> str:
    """A sentence for a caption, unless all are shown."""
    return "" if shown == count else f" Shown: {shown:,} of {count:,} {what}."
