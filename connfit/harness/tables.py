"""Tables for the terminal, in which names stay text."""

import re
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


def cell(value: Any) -> str:
    if value is None or value != value:
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:.3g}"
    # Control characters in a name would act on the terminal.
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", str(value))


def print_table(table: pd.DataFrame) -> None:
    """Print every column in full; a narrow terminal wraps the lines, but loses nothing."""
    shown = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in table.columns:
        shown.add_column(Text(cell(name)), no_wrap=True)
    for row in table.itertuples(index=False):
        shown.add_row(*(Text(cell(value)) for value in row))
    Console(width=10_000).print(shown)


def with_spread(table: pd.DataFrame) -> pd.DataFrame:
    """For print: each mean and its standard deviation, ``NAME_sd``, in one column."""
    table = table.copy()
    for name in [name for name in table.columns if f"{name}_sd" in table.columns]:
        pairs = zip(table[name], table.pop(f"{name}_sd"), strict=True)
        table[name] = [cell(mean) + (f" ± {cell(sd)}" if sd == sd else "") for mean, sd in pairs]
    return table


def with_intervals(table: pd.DataFrame) -> pd.DataFrame:
    """For print: each value and its interval, ``NAME_low`` to ``NAME_high``, in one column."""
    table = table.copy()
    for name in [name for name in table.columns if f"{name}_low" in table.columns]:
        form = "+.3f" if name.startswith("delta_") else ".3f"
        rows = zip(table[name], table.pop(f"{name}_low"), table.pop(f"{name}_high"), strict=True)
        table[name] = [
            ("–" if pd.isna(value) else f"{value:{form}}")
            + ("" if pd.isna(low) else f" ({low:{form}} to {high:{form}})")
            for value, low, high in rows
        ]
    return table
