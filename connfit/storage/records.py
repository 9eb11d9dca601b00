"""A run's small files: versioned JSON records, CSV tables, and the summary that three of them give.

Reading these loads no solver.
"""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import yaml

from connfit.errors import InputError
from connfit.storage.writing import OwnFiles, write_atomically

if TYPE_CHECKING:
    import pandas as pd

# The format of a run's folder.
FORMAT_VERSION = 4
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


class Summary(NamedTuple):
    """The contents of a run's ``result.json``, ``metrics.json`` and ``config.yaml``."""

    record: dict[str, Any]
    metrics: dict[str, float]
    config: dict[str, Any]


def whole_run(folder: Path) -> Path:
    """Where to read the run of a folder: there, unless a save was killed as it swapped one in."""
    return OwnFiles(folder, "run").readable()


def read_summary(folder: Path) -> Summary:
    """What the run in a folder found, or InputError if it holds none that is finished."""
    place = whole_run(folder)
    if not (place / "result.json").is_file():
        raise InputError(
            f"{folder} holds no finished run: it has no result.json. Check the folder's name, or "
            "run it again."
        )
    record = read_versioned(place / "result.json", FORMAT_VERSION)
    try:
        metrics = json.loads((place / "metrics.json").read_bytes())
        config = yaml.safe_load((place / "config.yaml").read_bytes())
    except (FileNotFoundError, ValueError, yaml.YAMLError) as error:
        raise damaged_run(folder, error) from error
    return Summary(record, metrics, config)


def damaged_run(folder: Path, cause: Exception) -> InputError:
    return InputError(
        f"The run in {folder} is damaged or incomplete ({cause}). Copy the whole folder again, "
        "or repeat the run."
    )


def json_bytes(content: dict[str, Any]) -> bytes:
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write a record whole or not at all, in a place where only connfit writes."""
    write_atomically(path, json_bytes(content))


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a record whose ``format_version`` is between 1 and ``newest``."""
    remedy = "Restore it from a copy, or delete its folder and run that again."
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from error
    version = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} is damaged: it has no format version. {remedy}")
    if version > newest:
        raise InputError(
            f"{path} is stored in format {version}, and this release reads formats up to {newest}. "
            "Upgrade connfit."
        )
    return record


def csv_bytes(table: "pd.DataFrame") -> bytes:
    """A CSV file that a spreadsheet opens safely. The byte-order mark makes Excel read UTF-8."""
    table = table.rename(columns=_as_text)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(position, table.iloc[:, position].map(_as_text))
    return table.to_csv(index=False).encode("utf-8-sig")


def _as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula.

    A name such as -90 is harmless, and stays as it is. One that has such an apostrophe already gets
    another, so that a reader can always take one off.
    """
    if isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
        return "'" + value
    return value
