"""Findings on disk. Any step's tables, arrays and texts are stored alike, by name."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit._flat import as_plain
from connfit.findings import Findings
from connfit.storage import format1, format2, format3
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


def write_findings(findings: Findings, folder: Path) -> None:
    """Write all but the metrics and notes, which are in the folder's small files."""
    arrays, layouts = dict(findings.arrays), {}
    for file, names in _ARRAY_FILES.items():
        documented = {name: arrays.pop(name) for name in names if name in arrays}
        np.savez(folder / file, format_version=FORMAT_VERSION, **documented)
    for name, table in findings.tables.items():
        layouts[name], arrays[_TABLE + name] = _split_table(table)
    np.savez(folder / "details.npz", **arrays)
    details = {"format_version": FORMAT_VERSION, "texts": findings.texts, "tables": layouts}
    write_json(folder / "details.json", details)


def read_findings(folder: Path, record: dict[str, Any]) -> Findings:
    """The findings of a folder of any format, under the names that they have today.

    Args:
        record: the content of ``result.json``, with the run's ``metrics`` and ``config``.
    """
    documented: dict[str, Any] = {}
    for file in _ARRAY_FILES:
        documented |= _read_arrays(folder / file)
    del documented["format_version"]

    version = record["format_version"]
    if version == 1:
        findings = format1.findings_of(record, documented)
    else:
        details = read_versioned(folder / "details.json", FORMAT_VERSION)
        arrays = _read_arrays(folder / "details.npz")
        if version == 2:
            parts = {name: format2.decoded(x, arrays) for name, x in details["parts"].items()}
            findings = format2.findings_of(parts)
        else:
            tables = {
                name: _join_table(layout, arrays.pop(_TABLE + name))
                for name, layout in details["tables"].items()
            }
            texts, notes = details["texts"], record["notes"]
            findings = Findings(tables=tables, arrays=arrays, texts=texts, notes=notes)
    if version <= 3:
        findings = format3.upgraded(findings)
    return replace(findings, metrics=record["metrics"], arrays=findings.arrays | documented)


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
    layout = {"names": list(table.columns), "columns": others}
    return layout, table.iloc[:, is_float].to_numpy(float)


def _join_table(layout: dict[str, Any], floats: np.ndarray) -> pd.DataFrame:
    """The reverse of ``_split_table``."""
    others = pd.DataFrame({int(i): column for i, column in layout["columns"].items()})
    places = np.setdiff1d(np.arange(len(layout["names"])), others.columns)
    table = pd.concat([pd.DataFrame(floats, columns=places), others], axis=1).sort_index(axis=1)
    return table.set_axis(layout["names"], axis=1)
