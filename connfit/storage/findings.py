"""Findings on disk. Any step's tables, arrays and texts are stored alike, by name."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit._flat import as_plain
from connfit.findings import Findings
from connfit.storage import format1, format2
from connfit.storage.records import FORMAT_VERSION, read_versioned, write_json

# The arrays that have documented files. All others are in details.npz.
_ARRAY_FILES = {
    "factors.npz": (
        "channels", "z_base", "z_weights", "z_modes", "diagonal", "weights", "modes",
        "whole_weights", "whole_modes", "whole_sources",
    ),
    "heldout.npz": ("stimuli", "observed", "predicted", "fold_lams", "null_scores"),
}  # fmt: skip
FILES = (*_ARRAY_FILES, "details.npz", "details.json")
_TABLE = "table of "


def write_findings(found: Findings, folder: Path) -> None:
    """All but the metrics and notes, which are in the folder's small files."""
    arrays, tables = dict(found.arrays), {}
    for file, names in _ARRAY_FILES.items():
        own = {name: arrays.pop(name) for name in names if name in arrays}
        np.savez(folder / file, format_version=FORMAT_VERSION, **own)
    for name, table in found.tables.items():
        tables[name], arrays[_TABLE + name] = _split_table(table)
    np.savez(folder / "details.npz", **arrays)
    details = {"format_version": FORMAT_VERSION, "texts": found.texts, "tables": tables}
    write_json(folder / "details.json", details)


def read_findings(folder: Path, record: dict[str, Any]) -> Findings:
    """``record`` is what ``read_result`` gives."""
    arrays = {name: x for file in _ARRAY_FILES for name, x in _read_arrays(folder / file).items()}
    del arrays["format_version"]
    if record["format_version"] == 1:
        found = format1.findings_of(record, arrays)
    else:
        details = read_versioned(folder / "details.json", FORMAT_VERSION)
        more = _read_arrays(folder / "details.npz")
        if record["format_version"] == 2:
            parts = {name: format2.decoded(node, more) for name, node in details["parts"].items()}
            found = format2.findings_of(parts)
        else:
            tables = {
                name: _join_table(columns, more.pop(_TABLE + name))
                for name, columns in details["tables"].items()
            }
            texts, notes = details["texts"], record["notes"]
            found = Findings(tables=tables, arrays=more, texts=texts, notes=notes)
    return replace(found, metrics=record["metrics"], arrays=found.arrays | arrays)


def stored_tables(folder: Path) -> list[str]:
    """The names of the tables that an earlier run wrote here, as far as they can be known."""
    try:
        return list(json.loads((folder / "details.json").read_bytes())["tables"])
    except (OSError, ValueError, KeyError, TypeError):
        return list(format2.TABLES)


def _read_arrays(path: Path) -> dict[str, Any]:
    with np.load(path) as arrays:
        return dict(arrays)


def _split_table(table: pd.DataFrame) -> tuple[dict[str, Any], np.ndarray]:
    """The names and the columns that go into JSON, by position; and the floats, as one array."""
    is_float = np.array([dtype.kind == "f" for dtype in table.dtypes])
    others = {
        str(i): [None if pd.isna(x) is True else as_plain(x) for x in table.iloc[:, i]]
        for i in np.flatnonzero(~is_float)
    }
    return {"names": list(table.columns), "columns": others}, table.iloc[:, is_float].to_numpy(
        float
    )


def _join_table(stored: dict[str, Any], floats: np.ndarray) -> pd.DataFrame:
    others = pd.DataFrame({int(i): column for i, column in stored["columns"].items()})
    places = np.setdiff1d(np.arange(len(stored["names"])), others.columns)
    table = pd.concat([pd.DataFrame(floats, columns=places), others], axis=1).sort_index(axis=1)
    return table.set_axis(stored["names"], axis=1)
