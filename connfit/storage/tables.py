"""Tables as CSV files that a spreadsheet opens safely."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Names stay text in a spreadsheet. The byte-order mark makes Excel read UTF-8."""
    table = table.rename(columns=_inert)
    for i in np.flatnonzero([dtype.kind == "O" for dtype in table.dtypes]):
        table.isetitem(i, table.iloc[:, i].map(_inert))
    table.to_csv(path, index=False, encoding="utf-8-sig")


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula, behind an apostrophe."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return "'" + value if formula else value
