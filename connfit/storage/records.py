"""JSON records that are written whole or not at all, and that carry a format version."""

import json
import os
from pathlib import Path
from typing import Any

from connfit.errors import InputError


def write_json(path: Path, content: dict[str, Any]) -> None:
    """Write to a spare file and rename it, so that a reader never finds half a record."""
    text = json.dumps(content, indent=2, allow_nan=False) + "\n"
    partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a record whose ``format_version`` is between 1 and ``newest``."""
    remedy = "Restore it from a copy, or delete its folder and run that again."
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from error
    found = record.get("format_version") if isinstance(record, dict) else None
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{path} is damaged: it has no format version. {remedy}")
    if found > newest:
        raise InputError(
            f"{path} is stored in format {found}, and this release reads formats up to {newest}. "
            "Upgrade connfit."
        )
    return record
