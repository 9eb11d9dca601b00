"""The pieces of a report. They hold plain text, which the template escapes."""

from collections.abc import Iterable, Sequence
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


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], style: str = "") -> Block:
    return Block("table", style=style, columns=columns, items=list(rows))


def figure(name: str) -> Block:
    """The place of a figure. It is dropped if the figure is not drawn."""
    return Block("figure", id=name)


def fold(title: str, blocks: Iterable[Block]) -> Block:
    return Block("fold", title, items=list(blocks))


def section(id: str, title: str, blocks: Iterable[Block]) -> Block:
    return Block("section", title, id=id, items=list(blocks))


def number(value: float | None, form: str = ".3g") -> str:
    return "–" if value is None or pd.isna(value) else format(value, form)


def span(low: float | None, high: float | None, form: str = ".3f") -> str:
    return "–" if low is None or pd.isna(low) else f"{low:{form}} to {high:{form}}"


def listed(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
