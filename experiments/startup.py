"""The CPU time of a tiny run, against that of the first release, which is taken from git.

    python -m experiments.startup

Both run in this environment with their bytecode compiled, as after an installation.
"""

import compileall
import io
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from experiments.timing import report

RELEASE = "969090e"
ROOT = Path(__file__).resolve().parents[1]
TINY = ["data.n_inputs=20", "data.n_stimuli=12", "report.figures=false", "tracking=none"]
ROUNDS = 5


def install(source: Path, target: Path) -> Path:
    """Lay the package out as its wheel does."""
    shutil.copytree(source / "connfit", target / "connfit")
    shutil.copytree(source / "conf", target / "connfit" / "conf")
    compileall.compile_dir(target, quiet=1)
    return target


def cpu_seconds(package: Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        command, env = [sys.executable, "-m", "connfit", *TINY], {"PYTHONPATH": str(package)}
        subprocess.run(command, cwd=folder, env=os.environ | env, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE, "connfit", "conf"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(scratch / "source", filter="data")
        packages = install(scratch / "source", scratch / "release"), install(ROOT, scratch / "now")
        # A machine's speed drifts, so the two take turns.
        rounds = [[cpu_seconds(package) for package in packages] for _ in range(ROUNDS)]
    print("CPU seconds, release / now:", ", ".join(f"{a:.2f} / {b:.2f}" for a, b in rounds))
    ratio = statistics.median(now / release for release, now in rounds)
    report("A tiny run", f"{ratio:.2f} of the release's CPU time", "≤ 0.5", ratio <= 0.5)
