"""What a comparison needs of each run, from a result or from a folder. No model is loaded."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from connfit.analysis.result import Findings
from connfit.errors import ConnfitWarning, InputError
from connfit.evaluation.held_out import HeldOut
from connfit.storage.folder import read_folder
from connfit.storage.summary_files import read_result


@dataclass(frozen=True, eq=False)
class Run:
    """``record`` is what ``read_result`` gives, and is empty for a result in memory."""

    name: str
    data_name: str
    simulated: bool
    data_digest: str
    folds_digest: str
    config: dict[str, Any]
    metrics: dict[str, float]
    source: Findings | Path
    record: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Findings | Path) -> Self:
        if isinstance(source, Findings):
            data, digest = source.data, source.held_out.folds_digest
            known = (data.name or "unnamed", data.simulated, data.digest, digest)
            return cls(source.name, *known, source.config, source.metrics, source)
        record = read_result(source)
        keys = ("name", "simulated", "data_digest", "folds_digest", "config", "metrics")
        parts = {key: record[key] for key in keys}
        return cls(
            **parts, data_name=record["data_name"] or "unnamed", source=source, record=record
        )

    def held_out(self) -> HeldOut:
        """It is read anew each time, since a large sweep's would not all fit in memory."""
        return (read_folder(self.source) if isinstance(self.source, Path) else self.source).held_out


def gathered(given: Iterable[Any]) -> list[Run]:
    """The runs among some results, folders and lists of those. A folder counts once."""
    sources = {x if isinstance(x, Path) else i: x for i, x in enumerate(_sources(given))}
    if not sources:
        raise InputError("There is nothing to compare. Give results, or folders that hold runs.")
    return [Run.of(source) for source in sources.values()]


def _sources(given: Iterable[Any]) -> Iterator[Findings | Path]:
    for item in given:
        if isinstance(item, Findings):
            yield item
        elif isinstance(item, str | os.PathLike):
            folder = Path(item).expanduser()
            found = [run for place in folders_below(folder) if (run := _result_of(place))]
            yield from require_runs(found, folder)
        elif isinstance(item, list | tuple | Iterator):
            yield from _sources(item)
        else:
            raise InputError(
                f"Cannot compare a {type(item).__name__}. Give results of analyse or load_run, "
                "folders that hold runs, or lists of those."
            )


def folders_below(folder: Path) -> list[Path]:
    """The folders of runs and of a sweep's jobs, at or below one, with 2 before 10."""
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}. Check its spelling.")
    found = {path.parent for name in ("result.json", "job.json") for path in folder.rglob(name)}
    return sorted(found, key=lambda p: (p.parent, len(p.name) * p.name.isdigit(), p.name))


def require_runs(found: list[Path], folder: Path) -> list[Path]:
    if not found:
        raise InputError(
            f"There are no finished runs in {folder}. Run a sweep with `connfit -m`, or name a "
            "folder that holds one."
        )
    return found


def _result_of(folder: Path) -> Path | None:
    """A sweep's job that reused earlier work has no result of its own, but names its source."""
    if (job := _job_in(folder)) is None:
        return folder.resolve()
    source = (folder / job["source"]).resolve()
    holder = _job_in(source) or {}
    same_work = all(holder.get(key) == job.get(key) for key in ("fingerprint", "modules"))
    if same_work and holder["state"] == "finished" and (source / "result.json").is_file():
        return source
    warnings.warn(
        f"The job in {folder} has no result, or its result was moved, and so it is left out. "
        "Run its sweep again.",
        ConnfitWarning,
        stacklevel=2,
    )
    return None


def _job_in(folder: Path) -> dict[str, Any] | None:
    path = folder / "job.json"
    return json.loads(path.read_bytes()) if path.is_file() else None
