"""What all figures share. They are drawn without pyplot, so they need no display."""

import io
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from math import log10
from typing import Any

import matplotlib
from matplotlib.figure import Figure

BLUE, ORANGE, GREY, GREEN = "#0072b2", "#d55e00", "#707070", "#009e73"
_LONGEST_LABEL = 28


def style() -> AbstractContextManager[None]:
    settings: Any = {
        # Names are text, even those with dollar signs or backslashes.
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    return matplotlib.rc_context(settings)


def panels(
    rows: int = 1, columns: int = 1, height: float = 3.2, **options: Any
) -> tuple[Figure, Any]:
    """A figure of the report's width, and its axes as a flat array."""
    figure = Figure(figsize=(9.5, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options).ravel()


def log_axis(axis: Any) -> None:
    """Plain labels for a logarithmic axis, whose default ones need mathtext."""
    axis.set_major_formatter(
        lambda value, _: f"{value:g}" if 0.01 <= value <= 100 else f"1e{log10(value):.0f}"
    )
    axis.set_minor_formatter("")


def short(names: Sequence[str], most: int = _LONGEST_LABEL) -> list[str]:
    return [name if len(name) <= most else name[: most - 1] + "…" for name in names]


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The report's tables show a name whose letters the font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
