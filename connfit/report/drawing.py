"""Whole figures: their style, layout and files. They need neither pyplot nor a display."""

import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from connfit.report.names import FONT, fonts

SCREEN_DPI = 110
# In an SVG or a PDF, only maps and dense clouds of dots are made of pixels.
_LEAST_DPI_OF_MAPS = 300
_STYLE: Any = {
    # Names are text, even those with dollar signs or backslashes.
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    # These keep the text of an SVG or a PDF editable.
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    # An SVG names all of these, so a computer without the first shows the next.
    "font.family": ["sans-serif", *fonts()[1:]],
    "font.sans-serif": [FONT, "Verdana", "Arial"],
    "font.size": 9,
    # Fitting letters to the pixels nearly doubles the time that text takes, and hardly shows.
    "text.hinting": "no_hinting",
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
    """Within it, Matplotlib draws in the report's style."""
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
    figure = StyledFigure(figsize=(width, height * rows), dpi=SCREEN_DPI)
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for ax in axes:
        # Ticks are most of the cost of drawing.
        ax.locator_params(nbins=5)
    return figure, axes


def legend_below(figure: Figure, *axes: Any, columns: int = 6) -> None:
    """One legend for some axes, under the figure, where it covers no data."""
    entries: dict[str, Any] = {}
    for ax in axes:
        handles, names = ax.get_legend_handles_labels()
        entries.update(zip(names, handles, strict=True))
    if entries:
        handles, names = list(entries.values()), list(entries)
        figure.legend(handles, names, loc="lower center", ncols=columns, borderaxespad=0)


def finish(figure: Figure, simulated: bool = False) -> Figure:
    """Mark simulated data, and lay the figure out once for all its files."""
    if simulated:
        top = 1 - 0.04 / figure.get_figheight()
        figure.suptitle("Simulated data", x=0.995, y=top, ha="right", fontsize=8)
    # Matplotlib measures everything twice if it is given an area, so it gets one only if it must.
    area = None
    for legend in figure.legends:
        area = (0, legend.get_window_extent().y1 / figure.bbox.height, 1, 1)
    figure.tight_layout(pad=0.7, w_pad=1.4, h_pad=1.2, rect=area)
    # With any layout engine, even an idle one, Matplotlib draws a figure twice to save it.
    figure.set_layout_engine(None)
    return figure


def rendered(figure: Figure, form: str = "png", dpi: int = SCREEN_DPI) -> bytes:
    """The figure's file, as ``png``, ``svg`` or ``pdf``."""
    file = io.BytesIO()
    if form != "png":
        figure.savefig(file, format=form, dpi=max(dpi, _LEAST_DPI_OF_MAPS))
    elif dpi != SCREEN_DPI:
        figure.savefig(file, format=form, dpi=dpi)
    else:
        _screen_image(figure).save(file, "png", dpi=(dpi, dpi), compress_level=3)
    return file.getvalue()


def _screen_image(figure: Figure) -> Image.Image:
    """The figure's pixels. Lines and text look the same in 256 colours, in a third of the bytes."""
    canvas = figure.canvas
    assert isinstance(canvas, FigureCanvasAgg)
    canvas.draw()
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    if any(ax.images for ax in figure.axes):
        # A map's colours are its values, so they must stay exact.
        return pixels
    image = pixels.quantize(256, Image.Quantize.FASTOCTREE)
    # Averaging with the faintest edges turns the background slightly grey.
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    palette[palette.min(axis=1) >= 252] = 255
    image.putpalette(palette.ravel().tolist())
    return image
