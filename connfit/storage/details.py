"""``details.json`` and ``details.npz``: the parts of a result that have no plainer file.

The JSON holds a tree. A node with the key ``type`` is an array in the npz file, a table, a mapping
or one of the records below; nothing else is ever built from a file. The names of the records and
of their fields are part of the format. A field that a file lacks takes its default.
"""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from connfit.analysis.alignment import Alignment
from connfit.analysis.animals import Animals
from connfit.analysis.claims import Claim
from connfit.analysis.decomposition import Decomposition
from connfit.analysis.diagonal_law import DiagonalLaw
from connfit.analysis.evidence import Comparison, Evidence
from connfit.analysis.explanation import Explanation
from connfit.analysis.readouts import Readout
from connfit.analysis.result import DataSummary
from connfit.analysis.sensitivity import Influence, ModeCurve
from connfit.evaluation.held_out import HeldOut
from connfit.evaluation.intervals import Interval
from connfit.evaluation.scores import Totals
from connfit.evaluation.selection import Selection
from connfit.storage.records import read_versioned, write_json

_RECORDS: dict[str, Any] = {
    "alignment": Alignment,
    "animals": Animals,
    "claim": Claim,
    "comparison": Comparison,
    "data": DataSummary,
    "decomposition": Decomposition,
    "diagonal_law": DiagonalLaw,
    "evidence": Evidence,
    "explanation": Explanation,
    "held_out": HeldOut,
    "influence": Influence,
    "interval": Interval,
    "mode_curve": ModeCurve,
    "readout": Readout,
    "selection": Selection,
    "totals": Totals,
}
_NAMES = {cls: name for name, cls in _RECORDS.items()}


def write_details(folder: Path, parts: dict[str, Any], version: int) -> None:
    arrays: dict[str, Any] = {}
    tree = {name: _encoded(part, arrays) for name, part in parts.items()}
    np.savez(folder / "details.npz", **arrays)
    write_json(folder / "details.json", {"format_version": version, "parts": tree})


def read_details(folder: Path, newest: int) -> dict[str, Any]:
    tree = read_versioned(folder / "details.json", newest)["parts"]
    with np.load(folder / "details.npz") as arrays:
        return {name: _decoded(node, arrays) for name, node in tree.items()}


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    if type(value) in _NAMES:
        parts = {
            field.name: _encoded(getattr(value, field.name), arrays) for field in fields(value)
        }
        return {"type": _NAMES[type(value)], "fields": parts}
    if isinstance(value, pd.DataFrame):
        columns = [value.iloc[:, i].to_numpy() for i in range(value.shape[1])]
        return {
            "type": "table",
            "names": list(value.columns),
            # Text goes into the JSON, since an array of objects would be a pickle.
            "columns": [_encoded(list(x) if x.dtype == object else x, arrays) for x in columns],
        }
    if isinstance(value, np.ndarray):
        arrays[key := f"array_{len(arrays)}"] = value
        return {"type": "array", "key": key}
    if isinstance(value, dict):
        return {"type": "mapping", "items": _encoded(list(value.items()), arrays)}
    if isinstance(value, list | tuple):
        return [_encoded(item, arrays) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not np.isfinite(value):
        return {"type": "float", "text": str(value)}
    # What is left is a searched value of a user's own type, which is kept as its description.
    return value if value is None or isinstance(value, str | int | float) else repr(value)


def _decoded(node: Any, arrays: Any) -> Any:
    if isinstance(node, list):
        return [_decoded(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    match node["type"]:
        case "array":
            return arrays[node["key"]]
        case "float":
            return float(node["text"])
        case "mapping":
            return dict(_decoded(node["items"], arrays))
        case "table":
            table = pd.DataFrame(dict(enumerate(_decoded(node["columns"], arrays))))
            return table.set_axis(node["names"], axis=1)
    parts = {name: _decoded(item, arrays) for name, item in node["fields"].items()}
    return _RECORDS[node["type"]](**parts)
