"""The two decorators that put a section on the page and a figure in ``result.figure``."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from connfit.report.blocks import Block
from connfit.result import Record

# A figure's caption, and its width and height in inches.
Drawn = tuple[str, tuple[float, float]]
Build = TypeVar("Build", bound=Callable[[Record], Iterable[Block]])
Draw = TypeVar("Draw", bound=Callable[[Record, Any], Drawn])


class Section(NamedTuple):
    place: float
    link: str
    title: str
    build: Callable[[Record], Iterable[Block]]


class Plot(NamedTuple):
    title: str
    applies: Callable[[Record], Any]
    one_panel: bool
    draw: Callable[[Record, Any], Drawn]


SECTIONS: dict[str, Section] = {}
PLOTS: dict[str, Plot] = {}


def section(place: float, link: str, title: str) -> Callable[[Build], Build]:
    """Add a function that yields blocks. Sections are sorted by place; an empty one is left out."""

    def add(build: Build) -> Build:
        SECTIONS[link.lower()] = Section(place, link, title, build)
        return build

    return add


def plot(
    title: str, applies: Callable[[Record], Any], one_panel: bool = True
) -> Callable[[Draw], Draw]:
    """Add a figure, named as its function. That is given axes, or a figure for several panels."""

    def add(draw: Draw) -> Draw:
        PLOTS[draw.__name__] = Plot(title, applies, one_panel, draw)
        return draw

    return add
