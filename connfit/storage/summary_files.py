"""The small files of a run's folder, which say what it found without loading any solver."""

import json
from pathlib import Path
from typing import Any

import yaml

from connfit.errors import InputError
from connfit.storage.records import read_versioned

FORMAT_VERSION = 3


def read_result(folder: str | Path) -> dict[str, Any]:
    """``result.json``, with the run's ``metrics`` and ``config`` added."""
    folder = Path(folder).expanduser()
    if not (folder / "result.json").is_file():
        raise InputError(
            f"{folder} holds no finished run: it has no result.json. Check the folder's name, or "
            "run it again."
        )
    record = read_versioned(folder / "result.json", FORMAT_VERSION)
    try:
        metrics = json.loads((folder / "metrics.json").read_bytes())
        config = yaml.safe_load((folder / "config.yaml").read_bytes())
    except (FileNotFoundError, ValueError, yaml.YAMLError) as error:
        raise InputError(
            f"The run in {folder} is damaged or incomplete ({error}). Copy the whole folder again, "
            "or repeat the run."
        ) from error
    return record | {"metrics": metrics, "config": config}
