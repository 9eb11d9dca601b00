"""What all figures share. They are drawn without pyplot, so they need no display."""

import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from math import log10
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from connfit._arrays import Array, Index
from connfit.report.fonts import FONT, add_fallbacks

BLUE, ORANGE, GREY, GREEN = "#0072b2", "#d55e00", "#707070", "#009e73"
WIDTH = 9.5
# A figure, and the caption that says how to read it.
Drawn = tuple[Figure, str]

_STYLE: Any = {
    # Names are text, even those with dollar signs or backslashes.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    # These keep the text of an SVG or a PDF editable.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "font.family": [FONT],
    "font.size": 9,
    "axes.titlesize": 10,
    # A fixed height spares Matplotlib from measuring every tick label to place a title.
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)


class StyledFigure(Figure):
    """A figure that keeps its style wherever it is drawn or saved, and displays in Jupyter."""

    def draw(self, renderer: Any) -> None:
        with style():
            super().draw(renderer)

    def savefig(self, *args: Any, **options: Any) -> None:
        with style():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        return rendered(self)


def panels(
    rows: int = 1, columns: int = 1, height: float = 3.2, width: float = WIDTH, **options: Any
) -> tuple[Figure, Any]:
    """A figure, and its axes as a flat array. ``height`` is that of one row, in inches."""
    figure = StyledFigure(figsize=(width, height * rows), dpi=110)
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    # Ticks are most of the cost of drawing.
    for axis in (axis for ax in axes for axis in (ax.xaxis, ax.yaxis)):
        axis.get_major_locator().set_params(nbins=5)
    return figure, axes


def finish(figure: Figure, simulated: bool = False) -> Figure:
    """Mark simulated data, find the fonts, and lay the figure out once for all its files."""
    add_fallbacks(figure)
    height, bottom, top = figure.get_figheight(), 0.0, 1.0
    if simulated:
        figure.text(0.995, 1 - 0.04 / height, "Simulated data", ha="right", va="top", fontsize=8)
        top -= 0.12 / height
    for legend in figure.legends:
        bottom = legend.get_window_extent().y1 / figure.bbox.height
    figure.tight_layout(pad=0.7, w_pad=1.4, h_pad=1.2, rect=(0, bottom, 1, top))
    # With any layout engine, even an idle one, Matplotlib draws a figure twice to save it.
    figure.set_layout_engine(None)
    return figure


def rendered(figure: Figure, form: str = "png", dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    # In an SVG or a PDF, the dpi is that of the heat maps.
    figure.savefig(buffer, format=form, dpi=dpi if form == "png" else max(dpi, 300))
    return buffer.getvalue()


def legend_below(figure: Figure, *axes: Any, columns: int = 6) -> None:
    """One legend for some axes, under the figure, where it covers no data."""
    entries = {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    if entries:
        figure.legend(entries.values(), entries, loc="lower center", ncols=columns, borderaxespad=0)


def log_axis(axis: Any) -> None:
    """Plain labels for a logarithmic axis, whose default ones need mathtext."""
    axis.set_major_formatter(_power)
    axis.set_minor_locator(NullLocator())


def _power(value: float, _: Any) -> str:
    return f"{value:g}" if 0.01 <= value <= 100 else f"1e{log10(value):.0f}"


def count_axis(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def name_axis(axis: Any, names: Sequence[str], size: float = 8) -> None:
    """A name at 0, 1, 2 and so on. Along the bottom, names that would touch stand upright."""
    upright = axis.axis_name == "x" and len(names) * (1 + max(map(len, names))) > _room(axis)
    axis.set_tick_params(labelsize=size, length=0, labelrotation=90 * upright)
    axis.set_ticks(range(len(names)), names)


def _room(axis: Any) -> float:
    """Roughly how many letters fit along the bottom of an axis."""
    return 10 * axis.axes.get_position().width * axis.axes.figure.get_figwidth()


def heat_map(ax: Any, values: Array, low: float, high: float, colours: str = "viridis") -> Any:
    """Entries that are NaN are grey."""
    palette = matplotlib.colormaps[colours].with_extremes(bad="#d9d9d9")
    return ax.imshow(values, palette, vmin=low, vmax=high, aspect="auto", interpolation="nearest")


def colour_bar(ax: Any, image: Any, label: str) -> None:
    ax.figure.colorbar(image, ax=ax, label=label, ticks=MaxNLocator(4), fraction=0.06, pad=0.04)


def spread_over(values: Array, most: int) -> Index:
    """At most so many positions, evenly spaced in the order of the values, both ends included."""
    order = np.argsort(values, kind="stable")
    return order[np.linspace(0, len(order) - 1, min(most, len(order))).round().astype(int)]
