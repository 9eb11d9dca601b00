"""Whole commands of this checkout against another's, in CPU time and in disk space.

    python -m experiments.run_speed OTHER/.venv/bin/python [--rows sweep run] [--repeats 3]

Each command starts in an empty folder, with one BLAS thread, and so pays for the imports and for a
new MLflow store. The two checkouts take turns, and the median of the repeats counts. Python's
compiled files and Matplotlib's list of fonts are made beforehand by a small run, as a user would
have them. A file that has several names counts once towards the disk space.

The rows on chae2019 download it, unless CONNFIT_DATA names a folder that holds it.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROWS = {
    "sweep": "-m data=chae2019 seed=0,1,2,3 n_components=1,2,3",
    "run": "data=chae2019",
    "joint": "trials=joint data.n_trials=5 data.n_stimuli=50 data.n_inputs=1000",
    "stimuli": "data.n_stimuli=500",
}
_WARM_UP = "-m data.n_inputs=6 data.n_stimuli=8 lam_grid=fixed"


class Cost(NamedTuple):
    cpu_seconds: float
    megabytes: float


def measure(python: str, arguments: str, caches: Path) -> Cost:
    """What one command costs, with all the processes that it starts."""
    environment = os.environ | {
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPYCACHEPREFIX": str(caches / "python"),
        "MPLCONFIGDIR": str(caches / "matplotlib"),
    }
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPATH", "MLFLOW_TRACKING_URI"):
        environment.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        before = _cpu_seconds_of_children()
        command = [python, "-m", "connfit", *arguments.split()]
        ending = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True
        )
        if ending.returncode != 0:
            sys.exit(f"{' '.join(command)} failed:\n{ending.stdout}{ending.stderr}")
        return Cost(_cpu_seconds_of_children() - before, _megabytes_in(Path(folder)))


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _megabytes_in(folder: Path) -> float:
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", help="the Python that has the other checkout installed")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--caches", type=Path, help="a folder in which to keep the compiled files")
    options = parser.parse_args()
    # A virtual environment's Python is a link, which must not be followed.
    pythons = {"other": os.path.abspath(options.other), "this": sys.executable}

    with tempfile.TemporaryDirectory() as scratch:
        caches = (options.caches or Path(scratch)).resolve()
        for python in pythons.values():
            measure(python, _WARM_UP, caches)
        print("| Command | Other, s | This, s | Times faster | Other, MB | This, MB | Disk |")
        print("|---|---|---|---|---|---|---|")
        for row in options.rows:
            costs: dict[str, list[Cost]] = {name: [] for name in pythons}
            for _ in range(options.repeats):
                for name, python in pythons.items():
                    costs[name].append(measure(python, ROWS[row], caches))
            other, this = (Cost(*map(median, zip(*costs[x], strict=True))) for x in pythons)
            print(
                f"| `{ROWS[row]}` | {other.cpu_seconds:.1f} | {this.cpu_seconds:.1f} "
                f"| {other.cpu_seconds / this.cpu_seconds:.2f} | {other.megabytes:.1f} "
                f"| {this.megabytes:.1f} | {this.megabytes / other.megabytes:.0%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
