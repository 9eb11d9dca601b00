"""Making room in a folder that holds an earlier run, which is moved aside and never lost.

Such a folder has two sets of connfit's files, each with its manifest: the ``run``, which is the
result, and the ``job``, which is the command's record of it. Releases before format 4 wrote no
manifests. Their files are known by their names beside a readable ``result.json`` or ``job.json``.
That cannot show them unedited, so they are replaced only after they have been copied aside.
"""

import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from connfit.storage.jobs import job_in
from connfit.storage.records import whole_run
from connfit.storage.writing import OwnFiles, files_below, link_or_copy

SMALL_FILES = ("result.json", "config.yaml", "metrics.json", "rerun.sh")
JOB_FILES = ("job.json", "traceback.txt")
HYDRA_FILES = ("config.yaml", "hydra.yaml", "overrides.yaml")
_MODEL_FILES = ("MLmodel", "model.skops", "conda.yaml", "python_env.yaml", "requirements.txt")
_FIGURES_BEFORE_MANIFESTS = (
    "agreement", "animal_scores", "diagonal_law", "heldout_similarity", "lambda_curve",
    "lateral_weights", "modes_and_eigenvectors", "modes_kept", "modes_over_channels",
    "modes_over_stimuli", "offdiagonal", "permutation_test", "predicted_responses", "rank_curve",
    "scores", "sign_losses", "similarities", "sorted_diagonal", "stretch_and_rotation",
)  # fmt: skip


def check_folder(folder: Path, subject: str, names: Iterable[str], elsewhere: str = "") -> None:
    """Raise InputError unless these names will be free once any earlier run is aside.

    Args:
        subject: ``run`` or ``job``.
        elsewhere: the setting with which the user can choose another folder.
    """
    unlisted = unlisted_run_files(folder) if subject == "run" else unlisted_job_files(folder)
    OwnFiles(folder, subject, elsewhere).check(set(names) - set(unlisted))


def holds_result(folder: Path) -> bool:
    """Whether the folder holds a run, or a job that reused one."""
    job = job_in(folder)
    return (whole_run(folder) / "result.json").is_file() or (job is not None and job.done)


def model_files(folder: Path) -> list[str]:
    """Whatever is in the places of a run's models."""
    numbered = [path for path in folder.glob("animals/*") if path.name.isdecimal()]
    return [
        (place / name).relative_to(folder).as_posix()
        for place in [folder / "model", *numbered]
        for name in files_below(place)
    ]


def unlisted_run_files(folder: Path) -> list[str]:
    """The files of a run that has no manifest. There are none if the folder holds no such run."""
    if OwnFiles(folder, "run").listed():
        return []
    try:
        record = json.loads((folder / "result.json").read_bytes())
        is_run = "connfit_version" in record and record["format_version"] >= 1
    except (OSError, ValueError, KeyError, TypeError):
        return []
    if not is_run:
        return []
    # The process that launches a sweep comes here rarely, and this import loads the solvers.
    from connfit.storage import findings

    tables = findings.stored_tables(folder) if record["format_version"] > 1 else []
    names = [*SMALL_FILES, *findings.FILES, "report.html"]
    names += [path.name for path in folder.glob("*.csv") if path.stem in tables]
    names += [name for name in model_files(folder) if Path(name).name in _MODEL_FILES]
    for figure in _FIGURES_BEFORE_MANIFESTS:
        names += [f"figures/{figure}.{form}" for form in ("png", "svg", "pdf")]
    return _regular_files(folder, names)


def unlisted_job_files(folder: Path) -> list[str]:
    """The files of the folder's job that no manifest lists."""
    if job_in(folder) is None:
        return []
    listed = OwnFiles(folder, "job").listed()
    names = [*JOB_FILES, *(f".hydra/{name}" for name in HYDRA_FILES)]
    return _regular_files(folder, [name for name in names if name not in listed])


def copy_aside(folder: Path, target: Path) -> None:
    """Make ``target``, which must not exist, a whole copy of the folder's run and job.

    The originals may then be replaced, and jobs that reused the result find the copy. A file that
    the user has edited is copied too, but stays the user's in both places.
    """
    job = job_in(folder)
    unlisted = {"run": unlisted_run_files(folder), "job": unlisted_job_files(folder)}
    spare = target.with_name(f".{os.urandom(6).hex()}.partial")
    spare.mkdir(parents=True)
    try:
        for subject in unlisted:
            _copy_files(OwnFiles(folder, subject), unlisted[subject], OwnFiles(spare, subject))
        if job and job.state == "reused":
            source = os.path.relpath((folder / job.source).resolve(), target)
            replace(job, source=source).write(spare)
        spare.rename(target)
    finally:
        shutil.rmtree(spare, ignore_errors=True)
    if job and job.state == "finished":
        job.forward(folder, target)
    for subject, names in unlisted.items():
        OwnFiles(folder, subject).adopt(names)


def clear_folder(folder: Path) -> None:
    """Delete connfit's own files of a run and its job, once nothing is lost by that."""
    run = OwnFiles(folder, "run")
    run.finish_swap()
    # Without result.json, what is left never looks like a whole run.
    run.remove(["result.json"])
    OwnFiles(folder, "job").clear()
    run.clear()


def _copy_files(files: OwnFiles, unlisted: list[str], copies: OwnFiles) -> None:
    files.finish_swap()
    unchanged = files.unchanged()
    for name in _regular_files(files.folder, [*files.listed(), *unlisted]):
        if name in unchanged or name in unlisted:
            link_or_copy(files.folder / name, copies.folder / name)
        else:
            # A link would follow the user's next edit.
            (copies.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(files.folder / name, copies.folder / name)
    copies.adopt(unchanged)


def _regular_files(folder: Path, names: Iterable[str]) -> list[str]:
    return [x for x in names if (folder / x).is_file() and not (folder / x).is_symlink()]
