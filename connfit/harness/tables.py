"""Tables for the terminal and for spreadsheets, in which names stay text."""

from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def cell(value: Any) -> str:
    if isinstance(value, float):
        return (
            "–"
            if value != value
            else f"{value:.3f}"
            if 0.01 <= abs(value) < 1000
            else f"{value:.3g}"
        )
    return str(value)


def print_table(table: pd.DataFrame) -> None:
    """Print every column in full; a narrow terminal wraps the lines, but loses nothing."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in table.columns:
        shown.add_column(Text(str(name)), no_wrap=True)
    for row in table.itertuples(index=False):
        shown.add_row(*(Text(cell(value)) for value in row))
    Console(width=10_000).print(shown)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """The byte-order mark makes Excel read UTF-8."""
    table.rename(columns=_inert).map(_inert).to_csv(path, index=False, encoding="utf-8-sig")


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula, behind an apostrophe."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + value if formula else value
