"""Find and read runs and jobs, for comparisons, studies and the harness. No model is loaded.

Whatever is damaged or unfinished is named in a ``ConnfitWarning`` and left out.
"""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from connfit._flat import flattened
from connfit.errors import ConnfitWarning, InputError
from connfit.storage.jobs import Job, finished_job, read_pointer, write_pointer
from connfit.storage.records import FORMAT_VERSION, read_summary, read_versioned, whole_run
from connfit.storage.writing import PRIVATE

# A config as dotted keys, such as {"model": "free", "cv.n_splits": 5}.
Settings = dict[str, Any]
EARLIER_METHOD = "earlier method"
_FIRST_FORMAT_OF_THIS_METHOD = 4
# These tell runs apart only where no setting does.
_DIGESTS = ("data.digest", "code")
_LAST_SWEEP = Path(PRIVATE, "last_sweep.json")


@dataclass(frozen=True, eq=False)
class Run:
    """What tells a run from others, and its metrics.

    Attributes:
        source: the folder that holds it, or the result in memory.
        data_digest, folds_digest: equal for runs on the same data, and on the same folds.
        outcome: the verdict, which says so if it is from an earlier method.
        record: the content of its ``result.json``; empty for a result in memory.
        code: a digest of connfit and of each module of the user's, if a command made the run.
    """

    source: Any
    name: str
    data_name: str
    simulated: bool
    data_digest: str
    folds_digest: str
    config: dict[str, Any]
    metrics: dict[str, float]
    outcome: str
    record: dict[str, Any] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_result(cls, result: Any) -> Self:
        """From what ``analyse`` or ``load_run`` returned."""
        evidence = result.evidence
        return cls(
            source=result,
            name=result.name,
            data_name=result.texts["data_name"] or "unnamed",
            simulated=bool(result.arrays["simulated"]),
            data_digest=result.texts["data_digest"],
            folds_digest=result.texts["folds_digest"],
            config=result.config,
            metrics=result.metrics,
            outcome=_marked(evidence.outcome, evidence.earlier_method) if evidence else "",
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From the small files of a run's folder, in any stored format."""
        record, metrics, config = read_summary(folder)
        about = ("name", "data_name", "simulated", "data_digest", "folds_digest")
        groups = ("data", "preprocess", "model", "seed", "uncertainty")
        _require(record, about, folder / "result.json")
        _require(config, groups, folder / "config.yaml")
        _require(metrics, ["r2_test"], folder / "metrics.json")

        outcome = ""
        if evidence := record.get("evidence"):
            # An old run that was loaded and saved again is in a new format, and says so itself.
            is_old = record["format_version"] < _FIRST_FORMAT_OF_THIS_METHOD
            outcome = _marked(evidence["outcome"], is_old or evidence.get("earlier_method", False))
        code = {}
        if job := finished_job(folder):
            code = job.modules | {"connfit": job.versions.get("code", "")}
        return cls(
            source=folder,
            name=record["name"],
            data_name=record["data_name"] or "unnamed",
            simulated=record["simulated"],
            data_digest=record["data_digest"],
            folds_digest=record["folds_digest"],
            config=config,
            metrics=metrics,
            outcome=outcome,
            record=record,
            code=code,
        )

    def result(self) -> Any:
        """Its tables and arrays, read anew each time, since a sweep's may not fit in memory."""
        # The process that launches a sweep finds jobs, and should not wait for the solvers.
        from connfit.storage.folder import read_folder

        return read_folder(self.source) if isinstance(self.source, Path) else self.source

    @cached_property
    def texts(self) -> dict[str, str]:
        """Its sentences and labels, without loading its tables and arrays.

        A folder has none if it is of format 1 or 2, or if the file that holds them is damaged.
        """
        if not isinstance(self.source, Path):
            return self.source.texts
        try:
            details = read_versioned(whole_run(self.source) / "details.json", FORMAT_VERSION)
        except (InputError, OSError):
            return {}
        return details.get("texts", {})

    @property
    def outcome_within(self) -> str:
        """The verdict for the recorded animals, where ``outcome`` is that for new ones."""
        return self.texts.get("outcome_within", "")

    @property
    def data_label(self) -> str:
        """The data's name, which says so if they are simulated."""
        if self.simulated and "simulated" not in self.data_name:
            return f"{self.data_name} (simulated)"
        return self.data_name

    @cached_property
    def settings(self) -> Settings:
        """The config as dotted keys, with each group's choice under the group's own name."""
        # Tables follow this order, and should begin with the data and the model.
        settings: Settings = {"data": None, "model": None}
        for key, value in flattened(self.config).items():
            settings[key] = json.dumps(value) if isinstance(value, list | tuple) else value
        settings["data"] = self.data_name
        if "data.seed" not in settings:
            # Only this tells apart two arrays of one name, or two versions of one file.
            settings["data.digest"] = self.data_digest[:8]
        return settings


def _require(content: Any, keys: Iterable[str], path: Path) -> None:
    if not isinstance(content, dict) or any(content.get(key) is None for key in keys):
        raise InputError(f"{path} is damaged. Restore it, or repeat the run.")


def _marked(outcome: str, is_earlier: bool) -> str:
    return f"{EARLIER_METHOD}: {outcome}" if is_earlier else outcome


def read_runs(given: Iterable[Any]) -> list[Run]:
    """The runs among some results, folders and lists of those. A folder counts once."""
    runs: list[Run] = []
    for item in given:
        if isinstance(item, str | os.PathLike):
            runs += _runs_in(Path(item).expanduser())
        elif isinstance(item, list | tuple | Iterator):
            runs += read_runs(item)
        elif hasattr(item, "findings"):
            runs.append(Run.from_result(item))
        else:
            raise InputError(
                f"Cannot compare a {type(item).__name__}. Give results of analyse or load_run, "
                "folders that hold runs, or lists of those."
            )
    unique = {run.source if isinstance(run.source, Path) else run: run for run in runs}
    return list(unique.values())


def _runs_in(folder: Path) -> list[Run]:
    places = _folders_with(folder, "result.json", "job.json")
    runs = [run for run in map(run_in, places) if run is not None]
    if not runs:
        absent = "" if folder.is_dir() else ": there is no folder of that name"
        raise InputError(
            f"There are no finished runs in {folder}{absent}. Run a sweep with `connfit -m`, or "
            "name a folder that holds one."
        )
    return runs


def run_in(folder: Path) -> Run | None:
    """The run that a folder holds, or whose work its job reused; None if there is none."""
    with skipping_damage(folder):
        if not (folder / "job.json").exists():
            # A run that was saved from Python has no job.
            return Run.read(folder.resolve())
        source = Job.read(folder).result_in(folder)
        if source is None:
            raise InputError("Its job has no result. Run its sweep again.")
        return Run.read(source)
    return None


def jobs_in(folder: Path) -> dict[Path, Job]:
    """The jobs at or below a folder, in the order of their numbers."""
    jobs = {}
    for place in _folders_with(folder, "job.json"):
        with skipping_damage(place):
            jobs[place] = Job.read(place)
    return jobs


def _folders_with(folder: Path, *names: str) -> list[Path]:
    """Those at or below a folder that hold a file of one of these names, with 2 before 10.

    Hidden folders are passed over. They hold runs that are half written, or have been replaced.
    """
    places = []
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        if any(name in files for name in names):
            places.append(Path(parent))

    def order(place: Path) -> tuple[Path, int, str]:
        n_digits = len(place.name) if place.name.isdigit() else 0
        return place.parent, n_digits, place.name

    return sorted(places, key=order)


def note_last_sweep(output_dir: Path, sweep: Path) -> None:
    """Remember the folder of the sweep that is starting, wherever it is."""
    output_dir = output_dir.resolve()
    write_pointer(output_dir / _LAST_SWEEP, sweep.resolve(), output_dir)


def last_sweep(output_dir: Path) -> Path:
    """The folder of the sweep that started last, or else that of all runs."""
    noted = read_pointer(output_dir / _LAST_SWEEP, output_dir)
    if noted and _folders_with(noted, "job.json"):
        return noted
    # That sweep is gone, or an earlier release made this folder. Each job says when it started.
    started: dict[Path, int] = {}
    for path in output_dir.glob("sweeps/*/*/job.json"):
        sweep = path.parent.parent
        with suppress(InputError, OSError):
            started[sweep] = max(started.get(sweep, 0), Job.read(path.parent).started)
    return max(started, key=started.__getitem__, default=output_dir)


@contextmanager
def skipping_damage(what: Path | str) -> Iterator[None]:
    """Turn a failure to read something into a warning that it is left out."""
    try:
        yield
    except (InputError, OSError) as error:
        warnings.warn(f"{what} is left out. {error}", ConnfitWarning, stacklevel=3)


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that tell some runs apart, given each run's settings.

    A key that only follows from its group's choice, as preprocess.center does, is left out. So is
    one that some runs merely lack, as a model without λ lacks lam_grid. Such a key, and a digest,
    are shown only where two runs would otherwise look the same.
    """
    keys = list(dict.fromkeys(key for own in settings for key in own))
    shown = []
    for key in keys:
        group = [key.partition(".")[0]] if "." in key else []
        having_it = [own for own in settings if key in own]
        if key not in _DIGESTS and _tells_more(key, group, having_it):
            shown.append(key)
    for key in keys:
        if _tells_more(key, shown, settings):
            shown.append(key)
    return [key for key in keys if key in shown]


def _tells_more(key: str, known: Sequence[str], settings: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a key tells apart some runs that agree in all the known keys."""
    without_key = {tuple(own.get(name) for name in known) for own in settings}
    with_key = {tuple(own.get(name) for name in [*known, key]) for own in settings}
    return len(with_key) > len(without_key)
