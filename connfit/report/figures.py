"""A result's figures by name, and their pictures, each drawn once for as long as it stays the same.

Matplotlib is imported only when a figure is drawn.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import joblib

from connfit._checks import check_choice
from connfit.config import ReportOptions
from connfit.errors import InputError

# Importing a topic adds its sections and figures to the contents.
from connfit.report import change, circuit, modes, post, prediction  # noqa: F401
from connfit.report.axes import NARROW, WIDE
from connfit.report.contents import PLOTS, Axes, Facts
from connfit.result import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The page's images stay legible and light, whatever the dpi of the files.
_LEAST_PAGE_DPI, _MOST_PAGE_DPI = 110, 200
_MOST_KEPT_BYTES = 30_000_000
_READABLE = ("metrics", "tables", "arrays", "texts", "config")
# What marks a name that was shortened, or replaced by its number.
_ABBREVIATED = re.compile(r"…|(^| )#\d")


def names(result: Record) -> list[str]:
    """The figures that apply to a result."""
    facts = Facts.of(result)
    return [name for name, plot in PLOTS.items() if plot.applies(facts)]


def draw(result: Record, name: str, ax: Axes = None) -> "Figure":
    """A new figure; or that of ``ax``, which keeps its own size, layout and style."""
    check_choice("The figure", name, names(result))
    facts = Facts.of(result)
    if ax is None:
        return _new_figure(facts, name)[0]
    if not hasattr(ax, "add_line"):
        raise InputError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    if not PLOTS[name].one_panel:
        fitting = ", ".join(other for other in names(result) if PLOTS[other].one_panel)
        raise InputError(
            f"The figure {name} has several panels, so it cannot be drawn into one Axes. Leave ax "
            f"out, or choose one of {fitting}."
        )
    PLOTS[name].draw(facts, ax)
    if facts.simulated:
        corner = {"ha": "right", "va": "bottom", "transform": ax.transAxes}
        ax.text(0.99, 0.01, "Simulated data", size=7, **corner)
    return ax.figure


def _new_figure(facts: Facts, name: str) -> tuple["Figure", str]:
    """The figure, laid out, and its caption."""
    from connfit.report import drawing

    with drawing.style():
        if PLOTS[name].one_panel:
            figure, (target,) = drawing.panels(width=NARROW)
        else:
            figure = target = drawing.StyledFigure(figsize=(WIDE, 3), dpi=drawing.SCREEN_DPI)
        caption, width, height = PLOTS[name].draw(facts, target)
        figure.set_size_inches(width, height)
        drawing.finish(figure, facts.simulated)
    ticks = (tick for ax in figure.axes for tick in (*ax.xaxis.majorTicks, *ax.yaxis.majorTicks))
    if any(_ABBREVIATED.search(tick.label1.get_text()) for tick in ticks):
        caption += " The checks list every name in full, with the number that # refers to."
    return figure, caption


@dataclass(frozen=True)
class Picture:
    """A figure as bytes.

    Attributes:
        inches: its width and height.
        png: the image for the page.
        files: the content of its file in each format that was asked for.
    """

    caption: str
    inches: tuple[float, float]
    png: bytes
    files: dict[str, bytes]

    @property
    def n_bytes(self) -> int:
        return len(self.png) + sum(map(len, self.files.values()))


class _Watched(Mapping[str, Any]):
    """A mapping that notes the names that are looked up in it, whether it has them or not."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        raise TypeError("A figure must look findings up by name, and cannot list them.")

    def __len__(self) -> int:
        return len(list(self))


# The names that each figure has read in this process, as (part of the facts, name).
_READ: dict[str, set[tuple[str, str]]] = {}
# Pictures under the digest of all that their figure read. The latest to be used comes last.
_KEPT: dict[str, Picture] = {}


def picture(facts: Facts, name: str, options: ReportOptions) -> Picture:
    """A figure's picture, which is drawn only if none was drawn from equal findings.

    The jobs of a sweep share many figures: those of the data are the same for every model and
    seed. A figure is a function of the findings that it looks up, so those identify its picture.
    """
    digest = _digest(facts, name, options) if name in _READ else ""
    kept = _KEPT.pop(digest, None)
    if kept is None:
        watched: dict[str, Any] = {part: _Watched(getattr(facts, part)) for part in _READABLE}
        kept = _new_picture(Facts(**watched), name, options)
        read = _READ.setdefault(name, set())
        read.update((part, key) for part in _READABLE for key in watched[part].read)
        digest = _digest(facts, name, options)
    _KEPT[digest] = kept
    while sum(old.n_bytes for old in _KEPT.values()) > _MOST_KEPT_BYTES:
        del _KEPT[next(iter(_KEPT))]
    return kept


def _digest(facts: Facts, name: str, options: ReportOptions) -> str:
    read = [(part, key, getattr(facts, part).get(key)) for part, key in sorted(_READ[name])]
    return joblib.hash([name, options.formats, options.dpi, read])


def _new_picture(facts: Facts, name: str, options: ReportOptions) -> Picture:
    from connfit.report.drawing import rendered

    figure, caption = _new_figure(facts, name)
    page_dpi = min(max(options.dpi, _LEAST_PAGE_DPI), _MOST_PAGE_DPI)
    png = rendered(figure, "png", page_dpi)
    files = {}
    for form in options.formats:
        same = form == "png" and options.dpi == page_dpi
        files[form] = png if same else rendered(figure, form, options.dpi)
    return Picture(caption, (figure.get_figwidth(), figure.get_figheight()), png, files)
