"""A run's folder, which is the stored form of a result."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import yaml

from connfit._secrets import redacted, redacted_copy, without_passwords
from connfit._version import __version__
from connfit.errors import InputError
from connfit.findings import rows_of
from connfit.result import Record
from connfit.storage import findings
from connfit.storage.model import save_model
from connfit.storage.records import (
    FORMAT_VERSION,
    csv_bytes,
    damaged_run,
    read_summary,
    whole_run,
    write_json,
)
from connfit.storage.replacing import (
    SMALL_FILES,
    check_folder,
    copy_aside,
    holds_result,
    model_files,
    unlisted_run_files,
)
from connfit.storage.writing import PRIVATE, OwnFiles, files_below, link_or_copy

# Every table that a run may have, so that a command can refuse a folder before it knows which.
TABLE_NAMES = (
    "animal_differences",
    "animal_gains",
    "animal_pairs",
    "animal_scores",
    "change_tests",
    "claims",
    "error_sources",
    "gains",
    "lateral_weights",
    "mechanisms",
    "modes",
    "modes_kept",
    "modes_over_channels",
    "modes_over_stimuli",
    "modes_paired",
    "observed_responses",
    "plain_numbers",
    "predicted_responses",
    "scores",
    "search",
    "stimulus_gains",
    "strongest_pairs",
    "tested_modes",
    "tested_modes_over_stimuli",
)


def check_run_folder(
    folder: Path,
    report_files: Iterable[str],
    tables: Iterable[str] = TABLE_NAMES,
    elsewhere: str = "",
) -> None:
    """Raise InputError if saving a run here could cost a file that is not connfit's.

    Args:
        report_files: the names that the page and the figures may have.
        elsewhere: the setting with which the user can choose another folder.
    """
    names = [*SMALL_FILES, *findings.FILES, *report_files, *(f"{name}.csv" for name in tables)]
    # A model is copied and loaded as a whole folder, so it shares that with no other file.
    check_folder(folder, "run", [*names, "model/MLmodel", *model_files(folder)], elsewhere)


def write_folder(
    result: Record,
    folder: Path,
    write_report: Callable[[Record, Path], None],
    report_files: Sequence[str],
) -> Record:
    """Store a result. The folder holds either its earlier run or the whole new one at all times.

    An earlier run that is not this one is kept, in ``.connfit/replaced``.

    Args:
        write_report: writes a result's page and figures into the folder that it is given.
        report_files: the names that those may have.

    Returns:
        The result as it was stored: without secrets, and with a warning if its model could not be
        stored as it is.
    """
    result, files = _without_secrets(result), OwnFiles(folder, "run")
    check_run_folder(folder, report_files, result.findings.tables)
    with files.staging() as staging:
        is_same_run = _holds(folder, result)
        result = replace(result, warnings=result.warnings + _write_models(result, staging))
        if is_same_run and result.model is None:
            # A run that was loaded without its model is being saved back.
            for name in model_files(folder):
                link_or_copy(folder / name, staging / name)
        _write_files(result, staging)
        write_report(result, staging)

        check_folder(folder, "run", files_below(staging))
        # Of files without a manifest nobody can tell that they were not edited, so they are kept.
        if holds_result(folder) and (not is_same_run or unlisted_run_files(folder)):
            kept = folder / PRIVATE / "replaced" / f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}"
            copy_aside(folder, kept)
            print(f"The folder's earlier run is kept in {os.path.relpath(kept)}.", file=sys.stderr)
            if not is_same_run:
                OwnFiles(folder, "job").clear()
        files.swap_in()
    return result


def read_folder(folder: Path) -> Record:
    """All of a result but its models, which take longer to load and may need to be trusted."""
    record, metrics, config = read_summary(folder)
    try:
        stored = findings.read_findings(
            whole_run(folder), record | {"metrics": metrics, "config": config}
        )
    except (FileNotFoundError, BadZipFile, EOFError, KeyError) as error:
        raise damaged_run(folder, error) from error
    return Record(
        name=record["name"],
        config=config,
        findings=stored,
        warnings=record["warnings"],
        command=record.get("command"),
    )


def animal_model_folders(result: Record, folder: Path) -> dict[str, Path]:
    """The folder of each animal's own model. It has a number, as not every name can be a path."""
    if result.texts.get("animals") != "separate":
        return {}
    names = result.findings.tables["animal_scores"]["animal"]
    return {name: whole_run(folder) / "animals" / str(i) for i, name in enumerate(names, 1)}


def _without_secrets(result: Record) -> Record:
    """A command's config has its references already, and one from Python may hold a password."""
    # A text of one word, other than the data's name, is a keyword that programs read.
    texts = {
        name: text if text.isidentifier() and name != "data_name" else redacted(text)
        for name, text in result.texts.items()
    }
    return replace(
        result,
        name=redacted(result.name),
        config=redacted_copy(result.config, without_passwords),
        findings=replace(result.findings, texts=texts, notes=redacted_copy(result.notes)),
        warnings=redacted_copy(result.warnings),
    )


def _holds(folder: Path, result: Record) -> bool:
    """Whether the run in the folder is this result."""
    try:
        record, metrics, _ = read_summary(folder)
    except InputError:
        return False
    is_same_data = record.get("data_digest") == result.texts["data_digest"]
    return is_same_data and record.get("name") == result.name and metrics == result.metrics


def _write_models(result: Record, folder: Path) -> list[str]:
    """Store the model and each animal's, and return any warning. A failure costs only those."""
    models = {folder / "model": result.model}
    for name, place in animal_model_folders(result, folder).items():
        models[place] = result.animal_models.get(name)
    warnings = []
    for place, model in models.items():
        if model is None:
            continue
        public_model = redacted_copy(model)
        try:
            save_model(public_model, place)
        except InputError as error:
            return [redacted(str(error))]
        if public_model is not model:
            warnings = [
                "The model holds a password or a value from the environment, and is stored "
                "without it. If it needs that to predict, put it back with set_params after "
                "loading."
            ]
    return warnings


def _write_files(result: Record, folder: Path) -> None:
    """Everything but the models and the report."""
    findings.write_findings(result.findings, folder)
    config = yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False)
    (folder / "config.yaml").write_text(config, encoding="utf-8")
    write_json(folder / "metrics.json", result.metrics)
    for name, table in result.findings.tables.items():
        (folder / f"{name}.csv").write_bytes(csv_bytes(table))
    if result.command:
        (folder / "rerun.sh").write_text(result.command + "\n", encoding="utf-8")
    write_json(folder / "result.json", _record(result))


def _record(result: Record) -> dict[str, Any]:
    """The content of ``result.json``."""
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
