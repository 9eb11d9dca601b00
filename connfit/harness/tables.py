"""Tables for the terminal, in which names stay text."""

import re
from typing import Any

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_GAP = 2


def print_table(table: pd.DataFrame, keys: int = 1) -> None:
    """Print each value with its spread or interval. Columns that do not fit the terminal go into
    further blocks, which repeat the first ``keys`` columns."""
    console, ends = Console(), ("_sd", "_low", "_high")
    merged = {name + end for name in table for end in ends}
    columns = {
        _cell(name): [_entry(line, name) for line in table.to_dict("records")]
        for name in table
        if name not in merged
    }
    width = {name: _GAP + max(map(cell_len, [name, *cells])) for name, cells in columns.items()}
    first = list(columns)[:keys]
    blocks = [first.copy()]
    for name in list(columns)[keys:]:
        if blocks[-1] != first and sum(map(width.__getitem__, [*blocks[-1], name])) > console.width:
            blocks.append(first.copy())
        blocks[-1].append(name)
    for block in blocks:
        headers = (Column(Text(name), overflow="fold") for name in block)
        shown = Table(*headers, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
        for cells in zip(*map(columns.__getitem__, block), strict=True):
            shown.add_row(*map(Text, cells))
        console.print(shown, "")


def _entry(line: dict[Any, Any], name: str) -> str:
    """A value, with ``NAME_sd``, or with the interval from ``NAME_low`` to ``NAME_high``."""
    value, sd, low, high = (line.get(name + end) for end in ("", "_sd", "_low", "_high"))
    if pd.notna(low):
        form = "+z.3f" if name.startswith("delta_") else "z.3f"
        return f"{value:{form}} ({low:{form}} to {high:{form}})"
    return f"{_cell(value)} ± {_cell(sd)}" if pd.notna(sd) else _cell(value)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}" if 0.01 <= abs(value) < 1000 else f"{value:z.3g}"
    # Control characters in a name would act on the terminal.
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", str(value))
