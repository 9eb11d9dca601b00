"""Whole figures: their style, layout and files. They need neither pyplot nor a display."""

import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from connfit.report.fonts import FONT, add_fallbacks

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

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # The layout and the PNG then share a renderer, which measures each text once.
        FigureCanvasAgg(self)

    def draw(self, renderer: Any) -> None:
        with style():
            super().draw(renderer)

    def savefig(self, *args: Any, **options: Any) -> None:
        with style():
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        return rendered(self)


def panels(
    rows: int = 1, columns: int = 1, height: float = 3.2, width: float = 9.5, **options: Any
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
    if form == "png":
        figure.savefig(buffer, format=form, dpi=dpi, pil_kwargs={"compress_level": 3})
    else:
        # In an SVG or a PDF, the dpi is that of the heat maps.
        figure.savefig(buffer, format=form, dpi=max(dpi, 300))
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
