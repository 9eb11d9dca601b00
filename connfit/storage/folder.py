"""A run's folder, which is its stored form. ``result.json`` is written last, and marks it whole."""

import shutil
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import yaml

from connfit._version import __version__
from connfit.analysis.result import Findings
from connfit.errors import InputError
from connfit.report.figures import DRAWINGS
from connfit.report.options import FORMATS
from connfit.report.tables import TABLES, tables, write_csv
from connfit.solvers.circuit import Circuit
from connfit.storage import format1
from connfit.storage.details import read_details, write_details
from connfit.storage.model import save_model
from connfit.storage.records import write_json
from connfit.storage.summary_files import FORMAT_VERSION, read_result

# The fields of a result that are in files of their own, or are not stored.
_ELSEWHERE = {"name", "config", "metrics", "warnings", "command", "circuit"}
_ELSEWHERE |= {"model", "animal_models", "dataset"}
# result.json goes first, so that a folder never looks whole while it is not.
_FILES = ["result.json", "config.yaml", "metrics.json", "heldout.npz", "details.json"]
_FILES += ["details.npz", "report.html", "rerun.sh"]


def write_folder(result: Findings, folder: Path, report: Callable[[Findings], None]) -> Findings:
    """Write everything, with ``report`` for the page and its figures.

    A model that cannot be stored costs only itself: the result that is returned warns of it.
    """
    _clear(folder, result)
    _write_arrays(result, folder)
    result = replace(result, warnings=result.warnings + _write_models(result, folder))
    config = yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False)
    (folder / "config.yaml").write_text(config, encoding="utf-8")
    write_json(folder / "metrics.json", result.metrics)
    parts = {f.name: getattr(result, f.name) for f in fields(Findings) if f.name not in _ELSEWHERE}
    write_details(folder, parts, FORMAT_VERSION)
    for name, table in tables(result).items():
        write_csv(table, folder / f"{name}.csv")
    if result.command:
        (folder / "rerun.sh").write_text(result.command + "\n", encoding="utf-8")
    report(result)
    write_json(folder / "result.json", _record(result))
    return result


def read_folder(folder: Path) -> Findings:
    """All but the models, which take longer to load and may need to be trusted."""
    record = read_result(folder)
    try:
        circuit = _read_circuit(folder)
        if record["format_version"] == 1:
            parts = format1.parts_of(folder, record, circuit)
        else:
            parts = read_details(folder, FORMAT_VERSION)
    except (FileNotFoundError, BadZipFile, EOFError, KeyError) as error:
        raise InputError(
            f"The run in {folder} is damaged or incomplete ({error}). Copy the whole folder again, "
            "or repeat the run."
        ) from error
    named = {name: record[name] for name in ("name", "config", "metrics", "warnings")}
    return Findings(**named, command=record.get("command"), circuit=circuit, **parts)


def animal_model_folders(result: Findings, folder: Path) -> dict[str, Path]:
    """They are numbered, since an animal's name may not be one that a folder can have."""
    if result.animals is None or result.animals.how != "separate":
        return {}
    names = result.animals.scores["animal"]
    return {name: folder / "animals" / str(i) for i, name in enumerate(names, 1)}


def _clear(folder: Path, result: Findings) -> None:
    """Remove what an earlier run wrote here, and nothing else; or refuse to replace other files."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder in which to save the run.")
    folder.mkdir(parents=True, exist_ok=True)
    names = [*_FILES, *(f"{table}.csv" for table in TABLES)]
    names += [f"figures/{figure}.{ending}" for figure in DRAWINGS for ending in FORMATS]
    models = [folder / "model", *(path.parent for path in folder.glob("animals/*/MLmodel"))]
    present = [path for path in (*(folder / name for name in names), *models) if path.exists()]
    # factors.npz is the first file that a run writes.
    if present and not any((folder / name).exists() for name in ("factors.npz", "job.json")):
        raise InputError(
            f"{folder} is not a run's folder, and saving would replace its {present[0].name}. "
            "Choose another folder."
        )
    if result.model is None and _holds(folder, result):
        # A run that was loaded without its model is being saved back.
        present = [path for path in present if path not in models]
    for path in present:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _holds(folder: Path, result: Findings) -> bool:
    return (folder / "result.json").is_file() and read_result(folder)["metrics"] == result.metrics


def _write_models(result: Findings, folder: Path) -> list[str]:
    models = {folder / "model": result.model}
    for name, place in animal_model_folders(result, folder).items():
        models[place] = result.animal_models.get(name)
    try:
        for place, model in models.items():
            if model is not None:
                save_model(model, place)
    except InputError as error:
        return [str(error)]
    return []


def _record(result: Findings) -> dict[str, Any]:
    selection, m = result.selection, result.metrics
    scores = selection.scores[selection.candidate][: len(selection.lams)]
    lams, scores = selection.lams[np.isfinite(scores)], scores[np.isfinite(scores)]
    return {
        "format_version": FORMAT_VERSION,
        "connfit_version": __version__,
        "name": result.name,
        "data_name": result.data.name,
        "data_digest": result.data.digest,
        "folds_digest": result.held_out.folds_digest,
        "simulated": result.data.simulated,
        "command": result.command,
        "evidence": result.evidence and asdict(result.evidence),
        "notes": result.notes,
        "warnings": result.warnings,
        "claims": [asdict(claim) for claim in result.claims],
        "curve": {
            "lam": lams.tolist(),
            "lam_relative": (lams * (m.get("lam_relative", 1) / m.get("lam", 1))).tolist(),
            "cv_r2": scores.tolist(),
        },
    }


def _write_arrays(result: Findings, folder: Path) -> None:
    Z, parts, held_out = result.circuit, result.explanation, result.held_out
    symmetric = Z.symmetric_part()[0]
    whole: dict[str, Any] = {}
    if not Z.symmetric:
        whole = {"whole_weights": Z.weights, "whole_modes": Z.modes, "whole_sources": Z.right}
    np.savez(
        folder / "factors.npz",
        format_version=FORMAT_VERSION,
        channels=np.array(result.data.input_channels),
        z_base=symmetric.base,
        z_weights=symmetric.weights,
        z_modes=symmetric.modes,
        diagonal=parts.diagonal,
        weights=parts.weights,
        modes=parts.modes,
        **whole,
    )
    np.savez(
        folder / "heldout.npz",
        format_version=FORMAT_VERSION,
        stimuli=np.array(result.data.stimuli),
        observed=held_out.observed,
        predicted=held_out.predicted,
        fold_lams=held_out.fold_lams,
        null_scores=result.null_scores,
    )


def _read_circuit(folder: Path) -> Circuit:
    with np.load(folder / "factors.npz") as factors:
        names = ["z_weights", "z_modes"]
        if "whole_sources" in factors:
            names = ["whole_weights", "whole_modes", "whole_sources"]
        return Circuit(factors["z_base"], *(factors[name] for name in names))
