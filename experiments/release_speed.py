"""Whole runs of the command, against the same runs of release 969090e.

The release is taken from git into a temporary folder, and runs on this environment's packages.
Each run is a process of its own, so its time includes starting up and drawing the report.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from experiments.timing import report

RELEASE = "969090e"
CHECKOUT = Path(__file__).resolve().parents[1]
LARGE = ("data.n_stimuli=500", "data.n_inputs=1000")
LOW_RANK = ("data=chae2019", "model=lowrank")

# An editable install finds connfit and its conf folder wherever the process starts. This puts the
# given tree in their place.
LAUNCH = """
import importlib.util, runpy, sys
tree = sys.argv.pop(1)
for name, folder in (("connfit", "connfit"), ("connfit.conf", "conf")):
    spec = importlib.util.spec_from_file_location(name, f"{tree}/{folder}/__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
runpy.run_module("connfit", run_name="__main__")
"""


@dataclass(frozen=True)
class Row:
    """A run, the release's run that it is compared with, and what it must reach."""

    settings: tuple[str, ...]
    baseline: tuple[str, ...]
    speed_up: float
    gigabytes: float = float("inf")


ROWS = {
    "lowrank": Row(LOW_RANK, LOW_RANK, 5),
    "large": Row(LARGE, LARGE, 5, gigabytes=1),
    "posterior": Row((*LARGE, "model=posterior"), LARGE, 20),
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    gigabytes: float
    metrics: dict[str, float]

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} CPU-s, {self.gigabytes:.2f} GB"


@cache
def cost(tree: Path, settings: tuple[str, ...]) -> Cost:
    """One run of the connfit in this tree. A run that two rows share is made once."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = [sys.executable, "-c", LAUNCH, str(tree), *settings, "tracking=none"]
        with (folder / "log").open("w") as log:
            started = time.perf_counter()
            process = subprocess.Popen(
                [*command, "hydra.run.dir=run"], cwd=folder, stdout=log, stderr=log
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{' '.join(settings)} failed in {tree}:\n{(folder / 'log').read_text()}")
        metrics = json.loads((folder / "run" / "metrics.json").read_bytes())
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, usage.ru_utime + usage.ru_stime, peak / 1e9, metrics)


def compare(row: Row, release: Path) -> None:
    new, old = cost(CHECKOUT, row.settings), cost(release, row.baseline)
    work, ratio = " ".join(row.settings), old.seconds / new.seconds
    memory = f", under {row.gigabytes:g} GB" if row.gigabytes < float("inf") else ""
    met = ratio >= row.speed_up and new.gigabytes < row.gigabytes
    report(work, f"{ratio:.1f}× faster ({new} against {old})", f"≥ {row.speed_up}×{memory}", met)
    scores = f"R² {new.metrics['r2_test']:.4f} against {old.metrics['r2_test']:.4f}"
    if row.settings != row.baseline:
        print(f"  Its answer, from another model: {scores}.")
        return
    # Losses can be compared only at one λ. Each is known to about 1e-9 of itself.
    lam, loss = (new.metrics[name] / old.metrics[name] - 1 for name in ("lam", "loss"))
    same = abs(new.metrics["r2_test"] - old.metrics["r2_test"]) <= 0.005
    report(
        "  Its answer",
        f"{scores}; relative to the release's, λ {lam:+.0e} and loss {loss:+.0e}",
        "R² within 0.005, the same λ, and no higher loss",
        same and abs(lam) < 1e-9 and loss < 1e-9,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default all")
    names = parser.parse_args().rows or list(ROWS)
    if unknown := set(names) - set(ROWS):
        parser.error(f"There is no row {', '.join(unknown)}. Choose from {', '.join(ROWS)}.")
    if data := os.environ.get("CONNFIT_DATA"):
        os.environ["CONNFIT_DATA"] = str(Path(data).resolve())
    with tempfile.TemporaryDirectory() as name:
        release = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
        # A tiny run of each fills the caches of bytecode and fonts.
        for tree in (CHECKOUT, release):
            cost(tree, ("data.n_stimuli=10", "data.n_inputs=8", "lam_grid=fixed"))
        for row in names:
            compare(ROWS[row], release)


if __name__ == "__main__":
    main()
