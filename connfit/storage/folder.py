"""A run's folder, which is its stored form. ``result.json`` is written last, and marks it whole."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import yaml

from connfit._version import __version__
from connfit.errors import InputError
from connfit.findings import rows_of
from connfit.result import Record
from connfit.storage import findings
from connfit.storage.model import save_model
from connfit.storage.records import write_json
from connfit.storage.summary_files import FORMAT_VERSION, read_result
from connfit.storage.tables import write_csv

# result.json goes first, so that a folder never looks whole while it is not.
_FILES = ("result.json", "config.yaml", "metrics.json", "rerun.sh", *findings.FILES)


def write_folder(
    result: Record, folder: Path, report: Callable[[Record], None], report_files: Sequence[str]
) -> Record:
    """Write everything, with ``report`` for the page and figures, which may have those files.

    A model that cannot be stored costs only itself: the result that is returned warns of it.
    """
    _clear(folder, result, report_files)
    findings.write_findings(result.findings, folder)
    result = replace(result, warnings=result.warnings + _write_models(result, folder))
    config = yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False)
    (folder / "config.yaml").write_text(config, encoding="utf-8")
    write_json(folder / "metrics.json", result.metrics)
    for name, table in result.findings.tables.items():
        write_csv(table, folder / f"{name}.csv")
    if result.command:
        (folder / "rerun.sh").write_text(result.command + "\n", encoding="utf-8")
    report(result)
    write_json(folder / "result.json", _record(result))
    return result


def read_folder(folder: Path) -> Record:
    """All but the models, which take longer to load and may need to be trusted."""
    record = read_result(folder)
    try:
        found = findings.read_findings(folder, record)
    except (FileNotFoundError, BadZipFile, EOFError, KeyError) as error:
        raise InputError(
            f"The run in {folder} is damaged or incomplete ({error}). Copy the whole folder again, "
            "or repeat the run."
        ) from error
    named = {name: record[name] for name in ("name", "config", "warnings")}
    return Record(**named, command=record.get("command"), findings=found)


def animal_model_folders(result: Record, folder: Path) -> dict[str, Path]:
    """They are numbered, since an animal's name may not be one that a folder can have."""
    if result.texts.get("animals") != "separate":
        return {}
    names = result.findings.tables["animal_scores"]["animal"]
    return {name: folder / "animals" / str(i) for i, name in enumerate(names, 1)}


def _clear(folder: Path, result: Record, report_files: Sequence[str]) -> None:
    """Remove what an earlier run wrote here, and nothing else; or refuse to replace other files."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder in which to save the run.")
    folder.mkdir(parents=True, exist_ok=True)
    # factors.npz is the first file that a run writes.
    is_run = any((folder / name).exists() for name in ("factors.npz", "job.json"))
    tables = {*result.findings.tables, *(findings.stored_tables(folder) if is_run else ())}
    names = [*_FILES, *report_files, *(x.name for x in folder.glob("*.csv") if x.stem in tables)]
    models = [folder / "model", *(path.parent for path in folder.glob("animals/*/MLmodel"))]
    present = [path for path in (*(folder / name for name in names), *models) if path.exists()]
    if present and not is_run:
        raise InputError(
            f"{folder} is not a run's folder, and saving would replace its {present[0].name}. "
            "Choose another folder."
        )
    if result.model is None and _holds(folder, result):
        # A run that was loaded without its model is being saved back.
        present = [path for path in present if path not in models]
    for path in present:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _holds(folder: Path, result: Record) -> bool:
    return (folder / "result.json").is_file() and read_result(folder)["metrics"] == result.metrics


def _write_models(result: Record, folder: Path) -> list[str]:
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


def _record(result: Record) -> dict[str, Any]:
    texts = result.texts
    return {
        "format_version": FORMAT_VERSION,
        "connfit_version": __version__,
        "name": result.name,
        "data_name": texts["data_name"],
        "data_digest": texts["data_digest"],
        "folds_digest": texts["folds_digest"],
        "simulated": bool(result.arrays["simulated"]),
        "command": result.command,
        "evidence": result.evidence and asdict(result.evidence),
        "notes": result.notes,
        "warnings": result.warnings,
        "claims": rows_of(result.findings.tables.get("claims")),
        "curve": _lam_curve(result),
    }


def _lam_curve(result: Record) -> dict[str, list[float]]:
    """The chosen candidate's inner score at each λ of the search that has one."""
    lams, (candidate, _) = result.arrays["search_lams"], result.arrays["search_choice"]
    scores = result.arrays["search_scores"][candidate][: len(lams)]
    scored = np.isfinite(scores)
    to_relative = result.metrics.get("lam_relative", 1) / result.metrics.get("lam", 1)
    return {
        "lam": lams[scored].tolist(),
        "lam_relative": (lams[scored] * to_relative).tolist(),
        "cv_r2": scores[scored].tolist(),
    }
