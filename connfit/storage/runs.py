"""Find and read runs and jobs, for comparisons, studies and the harness. No model is loaded.

Whatever is damaged or unfinished is named in a ``ConnfitWarning`` and left out.
"""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from connfit._flat import flattened
from connfit.errors import ConnfitWarning, InputError
from connfit.storage.jobs import Job, finished_job
from connfit.storage.summary_files import read_result

Settings = dict[str, Any]
# These tell runs apart only where no setting does.
_DIGESTS = ("data.digest", "code")


@dataclass(frozen=True, eq=False)
class Run:
    """What tells a run from others, and its metrics.

    Attributes:
        source: the folder that holds it, or the result in memory.
        outcome: the verdict, which says so if it is from the earlier method.
        record: what ``read_result`` gives; empty for a result in memory.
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
        return cls(
            source=result,
            name=result.name,
            data_name=result.texts["data_name"] or "unnamed",
            simulated=bool(result.arrays["simulated"]),
            data_digest=result.texts["data_digest"],
            folds_digest=result.texts["folds_digest"],
            config=result.config,
            metrics=result.metrics,
            outcome=_outcome(result.evidence and vars(result.evidence)),
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        record, job = read_result(folder), finished_job(folder)
        keys = (
            "name",
            "data_name",
            "simulated",
            "data_digest",
            "folds_digest",
            "config",
            "metrics",
        )
        for name, content, needed in (
            ("result.json", record, keys),
            (
                "config.yaml",
                record["config"],
                ("data", "preprocess", "model", "seed", "uncertainty"),
            ),
            ("metrics.json", record["metrics"], ("r2_test",)),
        ):
            if not isinstance(content, dict) or any(content.get(key) is None for key in needed):
                raise InputError(f"{folder / name} is damaged. Restore it, or repeat the run.")
        outcome = _outcome(record.get("evidence"))
        record["data_name"] = record["data_name"] or "unnamed"
        parts = {key: record[key] for key in keys}
        code = job.modules | {"connfit": job.versions.get("code", "")} if job else {}
        return cls(folder, **parts, outcome=outcome, record=record, code=code)

    def result(self) -> Any:
        """It is read anew each time, since a large sweep's would not all fit in memory."""
        # The process that launches a sweep finds jobs, and should not wait for the solvers.
        from connfit.storage.folder import read_folder

        return read_folder(self.source) if isinstance(self.source, Path) else self.source

    @property
    def data_label(self) -> str:
        unsaid = self.simulated and "simulated" not in self.data_name
        return f"{self.data_name} (simulated)" if unsaid else self.data_name

    @cached_property
    def settings(self) -> Settings:
        """The config as dotted keys, with each group's choice under the group's own name."""
        flat = {"data": None, "model": None} | flattened(self.config) | {"data": self.data_name}
        if "data.seed" not in flat:
            # Only this tells apart two arrays of one name, or two versions of one file.
            flat["data.digest"] = self.data_digest[:8]
        return {key: json.dumps(x) if isinstance(x, list | tuple) else x for key, x in flat.items()}


def read_runs(given: Iterable[Any]) -> list[Run]:
    """The runs among some results, folders and lists of those. A folder counts once."""
    runs: dict[Any, Run] = {}
    for item in given:
        if isinstance(item, str | os.PathLike):
            found = _runs_in(Path(item).expanduser())
        elif isinstance(item, list | tuple | Iterator):
            found = read_runs(item)
        elif hasattr(item, "findings"):
            found = [Run.from_result(item)]
        else:
            raise InputError(
                f"Cannot compare a {type(item).__name__}. Give results of analyse or load_run, "
                "folders that hold runs, or lists of those."
            )
        runs |= {run.source if run.record else run: run for run in found}
    return list(runs.values())


def run_in(folder: Path) -> Run | None:
    """A run saved from Python has no job, and a job that reused work names its source."""
    with skipping_damage(folder):
        has_job = (folder / "job.json").exists()
        if source := Job.read(folder).result_in(folder) if has_job else folder.resolve():
            return Run.read(source)
        raise InputError("Its job has no result. Run its sweep again.")
    return None


def jobs_in(folder: Path) -> dict[Path, Job]:
    """The jobs at or below a folder, in the order of their numbers."""
    jobs = {}
    for place in _folders_with(folder, "job.json"):
        with skipping_damage(place):
            jobs[place] = Job.read(place)
    return jobs


def last_sweep(output_dir: Path) -> Path:
    """The folder of the last sweep, or else that of all runs."""
    sweeps = (path.parent.parent for path in output_dir.glob("sweeps/*/*/job.json"))
    return max(sweeps, default=output_dir)


@contextmanager
def skipping_damage(what: Path | str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        warnings.warn(f"{what} is left out. {error}", ConnfitWarning, stacklevel=3)


def differing(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that tell some runs apart.

    A key that only follows from its group's choice, as preprocess.center does, is left out. So is
    one that some runs merely lack, as a model without λ lacks lam_grid. Such a key, and a digest,
    are shown only where two runs would otherwise look the same.
    """

    def kinds(keys: Sequence[str], among: Sequence[Mapping[str, Any]] = settings) -> int:
        return len({tuple(flat.get(key) for key in keys) for flat in among})

    def differs(key: str) -> bool:
        group = [key.partition(".")[0]] if "." in key else []
        having = [flat for flat in settings if key in flat]
        return key not in _DIGESTS and kinds([*group, key], having) > kinds(group, having)

    keys = list(dict.fromkeys(key for flat in settings for key in flat))
    shown = list(filter(differs, keys))
    for key in keys:
        if kinds([*shown, key]) > kinds(shown):
            shown.append(key)
    return [key for key in keys if key in shown]


def _outcome(evidence: Mapping[str, Any] | None) -> str:
    if not evidence:
        return ""
    # A folder of format 2 lacks the key.
    earlier = evidence.get("earlier_method", True)
    return f"earlier method: {evidence['outcome']}" if earlier else evidence["outcome"]


def _runs_in(folder: Path) -> list[Run]:
    runs = list(filter(None, map(run_in, _folders_with(folder, "result.json", "job.json"))))
    if not runs:
        absent = "" if folder.is_dir() else ": there is no folder of that name"
        raise InputError(
            f"There are no finished runs in {folder}{absent}. Run a sweep with `connfit -m`, or "
            "name a folder that holds one."
        )
    return runs


def _folders_with(folder: Path, *names: str) -> list[Path]:
    """At or below a folder, with 2 before 10."""
    found = {path.parent for name in names for path in folder.rglob(name)}
    return sorted(found, key=lambda p: (p.parent, len(p.name) if p.name.isdigit() else 0, p.name))
