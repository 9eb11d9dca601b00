"""What a report is made of: the facts that it reads, its blocks, and its sections and figures.

To add a section and a figure, write two functions in the file of their topic::

    @section(55, "Lambdas", "Do the folds agree on λ?")
    def lambdas(facts: Facts) -> Iterator[Block]:
        yield text("Each fold chose its own λ.")
        yield from figures("fold_lams")

    @plot("Each fold's λ", has("fold_lams"))
    def fold_lams(facts: Facts, ax: Axes) -> Drawn:
        ax.plot(facts.arrays["fold_lams"], "o")
        return Drawn("A dot is a fold.", width=NARROW, height=2.5)
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from connfit.result import Record

# Matplotlib is imported only when a figure is drawn, so its types go by these names.
Axes = Any
Canvas = Any


@dataclass(frozen=True)
class Facts:
    """All that a section or a figure may read of a result. Nothing in it may be changed.

    A run that an earlier release stored lacks the findings that were added since.
    """

    metrics: Mapping[str, float]
    tables: Mapping[str, pd.DataFrame]
    arrays: Mapping[str, Any]
    texts: Mapping[str, str]
    config: Mapping[str, Any]
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    command: str | None = None

    @classmethod
    def of(cls, result: Record) -> Self:
        return cls(
            metrics=result.metrics,
            tables=result.findings.tables,
            arrays=result.arrays,
            texts=result.texts,
            config=result.config,
            notes=result.notes,
            warnings=result.warnings,
            command=result.command,
        )

    @property
    def stimuli(self) -> list[str]:
        """What to call each stimulus."""
        return self.arrays["stimulus_labels"].tolist()

    @property
    def channels(self) -> list[str]:
        """The input channels that the circuit links. A matrix has none."""
        return self.arrays["channels"].tolist()

    @property
    def output_channels(self) -> list[str]:
        return self.arrays["output_channels"].tolist()

    @property
    def simulated(self) -> bool:
        return bool(self.arrays["simulated"])

    @property
    def scope(self) -> str:
        """The scores by which the fit is judged: a key of ``evaluation.scores.SCOPES``."""
        return self.texts.get("scope", "pairs")

    @property
    def max_channels(self) -> int:
        """The most channels in a picture."""
        return self.config["report"]["max_channels"]


@dataclass(frozen=True)
class Block:
    """A piece of the page. It holds plain text, which the template escapes.

    Attributes:
        kind: the part of the template that shows it.
        text: a paragraph, a title or a caption.
        style: CSS classes.
        id: its anchor; for a figure, the figure's name.
        items: a list's items, a table's rows, or the blocks inside a section or a fold.
        columns: a table's headings.
        image: a figure's title, PNG and size.
    """

    kind: str
    text: str = ""
    style: str = ""
    id: str = ""
    items: Sequence[Any] = ()
    columns: Sequence[str] = ()
    image: dict[str, Any] = field(default_factory=dict)


def text(*sentences: str, style: str = "", id: str = "") -> Block:
    """A paragraph. Empty sentences are left out, and so is a paragraph without any."""
    return Block("text", " ".join(filter(None, sentences)), style, id)


def aside(*sentences: str) -> Block:
    """A paragraph in smaller print."""
    return text(*sentences, style="aside")


def heading(title: str) -> Block:
    return Block("heading", title)


def bullets(items: Iterable[str], id: str = "") -> Block:
    return Block("list", id=id, items=list(items))


def code(lines: str, id: str = "") -> Block:
    return Block("code", lines, id=id)


def terms(definitions: Iterable[tuple[str, str]]) -> Block:
    """Some terms, each with its meaning."""
    return Block("terms", items=list(definitions))


def table(columns: Mapping[str, Iterable[Any]], prose: bool = False) -> Block:
    """A table, from each heading and its cells. A cell is a text, or a word and a remark on it.

    Args:
        prose: whether the cells hold phrases, which are aligned left, and not numbers.
    """
    rows = list(zip(*columns.values(), strict=True))
    style = "prose" if prose else "numbers"
    if prose or len(columns) > 3:
        # It would not fit across a phone, so there each row becomes a small paragraph.
        style += " stacks"
    return Block("table", style=style, columns=list(columns), items=rows)


def figures(*names: str) -> list[Block]:
    """The places of some figures. One that does not apply to the run is left out."""
    return [Block("figure", id=name) for name in names]


def fold(title: str, blocks: Iterable[Block]) -> Block:
    """Blocks that are hidden until the reader opens them."""
    return Block("fold", title, items=list(blocks))


class Drawn(NamedTuple):
    """What a figure's function returns: its caption, and the size that it needs, in inches."""

    caption: str
    width: float
    height: float


Applies = Callable[[Facts], object]
Build = Callable[[Facts], Iterable[Block]]
Draw = Callable[[Facts, Any], Drawn]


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


def section(place: float, link: str, title: str) -> Callable[[Build], Build]:
    """Add a function that yields blocks to the page. A section without any is left out.

    Args:
        place: sections are sorted by it.
        link: the word for it in the page's menu. In lower case, that is its anchor.
    """

    def add(build: Build) -> Build:
        SECTIONS[link.lower()] = Section(place, link, title, build)
        return build

    return add


def plot(title: str, applies: Applies, one_panel: bool = True) -> Callable[[Draw], Draw]:
    """Add a figure to ``result.figure``, under the name of its function.

    The function must depend on nothing but the findings and the config in its ``Facts``: while
    those that it reads stay the same, its picture is reused.

    Args:
        applies: whether a run has what the figure needs; see ``has``.
        one_panel: whether the function draws into one Axes. If not, it is given an empty Figure.
    """

    def add(draw: Draw) -> Draw:
        PLOTS[draw.__name__] = Plot(title, applies, one_panel, draw)
        return draw

    return add


def has(*names: str) -> Applies:
    """Whether a run has all of these, each as a table, a metric or an array that is not empty."""

    def applies(facts: Facts) -> bool:
        return all(
            name in facts.tables or name in facts.metrics or np.size(facts.arrays.get(name, ()))
            for name in names
        )

    return applies
