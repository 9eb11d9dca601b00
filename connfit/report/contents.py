"""The two decorators that put a section on the page and a figure in ``result.figure``."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from connfit.report.blocks import Block
from connfit.result import Record

# A figure's caption, and its width and height in inches.
Drawn = tuple[str, tuple[float, float]]
Applies = Callable[[Record], Any]
Build = Callable[[Record], Iterable[Block]]
Draw = Callable[[Record, Any], Drawn]


class Section(NamedTuple):
    place: float
    link: str
    title: str
    build: Build


class Plot(NamedTuple):
    title: str
    applies: Applies
    one_panel: bool
    draw: Draw


SECTIONS: dict[str, Section] = {}
PLOTS: dict[str, Plot] = {}


def has(name: str) -> Applies:
    """Whether a result has a table, a metric or an array of this name."""
    return lambda r: name in r.findings.tables or name in r.metrics or name in r.arrays


def section(place: float, link: str, title: str) -> Callable[[Build], Section]:
    """Add a function that yields blocks. Sections are sorted by place; an empty one is left out."""
    return lambda build: SECTIONS.setdefault(link.lower(), Section(place, link, title, build))


def plot(title: str, applies: Applies, one_panel: bool = True) -> Callable[[Draw], Plot]:
    """Add a figure, named as its function. That is given axes, or a figure for several panels."""
    return lambda draw: PLOTS.setdefault(draw.__name__, Plot(title, applies, one_panel, draw))
