"""A run's folder, which is its stored form. ``result.json`` is written last, and marks it whole."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from connfit._version import __version__
from connfit.errors import InputError

if TYPE_CHECKING:
    from connfit.analysis.result import Result

FORMAT_VERSION = 1


def write_result(result: "Result", folder: Path) -> None:
    from connfit.report.page import write_report

    folder.mkdir(parents=True, exist_ok=True)
    for earlier in (folder / "result.json", *folder.glob("figures/*.png")):
        earlier.unlink(missing_ok=True)
    config = yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False)
    (folder / "config.yaml").write_text(config, encoding="utf-8")
    write_json(folder / "metrics.json", result.metrics)
    _write_arrays(result, folder)
    write_report(result, folder)
    selection, dataset = result.selection, result.dataset
    unit = result.metrics["lam"] / result.metrics["lam_relative"]
    record = {
        "format_version": FORMAT_VERSION,
        "connfit_version": __version__,
        "name": result.name,
        "data_name": dataset.name,
        "data_digest": dataset.digest(),
        "folds_digest": result.held_out.folds_digest,
        "simulated": dataset.simulated,
        "notes": result.notes,
        "warnings": result.warnings,
        "claims": [asdict(claim) for claim in result.claims],
        "curve": {
            "lam": selection.lams.tolist(),
            "lam_relative": (selection.lams / unit).tolist(),
            "cv_r2": selection.scores[selection.candidate].tolist(),
        },
    }
    write_json(folder / "result.json", record)


def read_result(folder: str | Path) -> dict[str, Any]:
    """``result.json``, with the run's ``metrics`` and ``config`` added."""
    folder = Path(folder)
    if not (folder / "result.json").is_file():
        raise InputError(f"{folder} holds no finished run: it has no result.json. Run it again.")
    return read_versioned(folder / "result.json") | {
        "metrics": json.loads((folder / "metrics.json").read_bytes()),
        "config": yaml.safe_load((folder / "config.yaml").read_bytes()),
    }


def read_versioned(path: Path) -> dict[str, Any]:
    record = json.loads(path.read_bytes())
    if record.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} is stored in format {record.get('format_version')}, and this release reads "
            f"format {FORMAT_VERSION}. Upgrade connfit."
        )
    return record


def write_json(path: Path, content: dict[str, Any]) -> None:
    partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
    partial.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


def _write_arrays(result: "Result", folder: Path) -> None:
    circuit, parts, pairs = result.circuit, result.explanation, result.held_out.pairs
    np.savez(
        folder / "factors.npz",
        format_version=FORMAT_VERSION,
        channels=np.array(result.dataset.input_channels),
        z_base=circuit.base,
        z_weights=circuit.weights,
        z_modes=circuit.modes,
        diagonal=parts.diagonal,
        weights=parts.weights,
        modes=parts.modes,
    )
    np.savez(
        folder / "heldout.npz",
        format_version=FORMAT_VERSION,
        stimuli=np.array(result.dataset.stimuli),
        observed=pairs.mean(pairs.observed),
        predicted=pairs.mean(pairs.predicted["model"]),
        fold_lams=result.held_out.fold_lams,
        null_scores=result.null_scores,
    )
