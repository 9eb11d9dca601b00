"""The pieces of a report. They hold plain text, which the template escapes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Block:
    """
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
    return Block("text", " ".join(filter(None, sentences)), style, id)


def aside(*sentences: str) -> Block:
    return text(*sentences, style="aside")


def heading(title: str) -> Block:
    return Block("heading", title)


def bullets(items: Iterable[str], id: str = "") -> Block:
    return Block("list", id=id, items=list(items))


def terms(definitions: Iterable[tuple[str, str]]) -> Block:
    return Block("terms", items=list(definitions))


def table(columns: Mapping[str, Iterable[Any]], style: str = "") -> Block:
    """A cell is a text, or a word and a remark on it. The style ``prose`` stacks on a phone."""
    rows = list(zip(*columns.values(), strict=True))
    return Block("table", style=style, columns=list(columns), items=rows)


def figures(*names: str) -> list[Block]:
    """The places of some figures. One that is not drawn is dropped."""
    return [Block("figure", id=name) for name in names]


def fold(title: str, blocks: Iterable[Block]) -> Block:
    return Block("fold", title, items=list(blocks))


def number(value: float | None, form: str = ".3f") -> str:
    """A dash for no value, and no minus sign on a zero."""
    return "–" if value is None or pd.isna(value) else format(value, form.replace(".", "z."))


def numbers(values: Iterable[float | None], form: str = ".3f") -> list[str]:
    return [number(value, form) for value in values]


def spans(lows: Iterable[Any], highs: Iterable[Any], form: str = ".3f") -> list[str]:
    ends = zip(numbers(lows, form), numbers(highs, form), strict=True)
    return [low if low == "–" else f"{low} to {high}" for low, high in ends]


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
