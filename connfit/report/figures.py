"""A result's figures, by name. Matplotlib is imported only when one is drawn."""

import re
from typing import TYPE_CHECKING, Any

from connfit._checks import check_choice
from connfit.errors import InputError

# Importing a topic adds its sections and figures to the contents.
from connfit.report import animals, circuit, modes, prediction, record, theory, verdict  # noqa: F401
from connfit.report.axes import NARROW, WIDE
from connfit.report.contents import PLOTS
from connfit.report.fonts import add_fallbacks
from connfit.result import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def names(result: Record) -> list[str]:
    return [name for name, plot in PLOTS.items() if plot.applies(result)]


def draw(result: Record, name: str, ax: Any = None) -> "Figure":
    """A new figure; or that of ``ax``, which keeps its own size, layout and style."""
    check_choice("The figure", name, names(result))
    if ax is None:
        return draw_with_caption(result, name)[0]
    if not hasattr(ax, "add_line"):
        raise InputError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    if not PLOTS[name].one_panel:
        fitting = ", ".join(each for each in names(result) if PLOTS[each].one_panel)
        raise InputError(
            f"The figure {name} has several panels, so it cannot be drawn into one Axes. Leave ax "
            f"out, or choose one of {fitting}."
        )
    PLOTS[name].draw(result, ax)
    if result.arrays["simulated"]:
        ax.text(
            0.99, 0.01, "Simulated data", size=7, ha="right", va="bottom", transform=ax.transAxes
        )
    add_fallbacks(ax)
    return ax.figure


def draw_with_caption(result: Record, name: str) -> tuple["Figure", str]:
    from connfit.report.drawing import StyledFigure, finish, panels, style

    plot = PLOTS[name]
    with style():
        if plot.one_panel:
            figure, (target,) = panels(width=NARROW)
        else:
            figure = target = StyledFigure(figsize=(WIDE, 3), dpi=110)
        caption, size = plot.draw(result, target)
        figure.set_size_inches(size)
        finish(figure, result.arrays["simulated"])
    ticks = (tick for ax in figure.axes for tick in (*ax.xaxis.majorTicks, *ax.yaxis.majorTicks))
    if any(re.search(r"…|(^| )#\d", tick.label1.get_text()) for tick in ticks):
        caption += " The checks list every name in full, with the number that # refers to."
    return figure, caption
