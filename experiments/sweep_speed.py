"""What Hydra and MLflow add to a sweep, and what a second worker saves.

Each time is a whole process, start-up included; the store exists already, as after any first run.
"""

import subprocess
import sys
import tempfile

from connfit.harness.tracking.store import tracking_uri
from experiments.timing import report, timed

JOBS = 24
SWEEP = ["-m", "connfit", "-m", f"seed=range({JOBS})", "report.figures=false"]
FROM_PYTHON = f"""
from hydra import compose, initialize_config_module
from connfit.harness.run import run

with initialize_config_module("connfit.conf", version_base="1.3"):
    cfg = compose("config", ["report.figures=false"])
for cfg.seed in range({JOBS}):
    run(cfg, str(cfg.seed))
"""


def seconds(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        tracking_uri(uri=f"sqlite:///{folder}/outputs/mlflow.db")
        command = [sys.executable, *arguments]
        return timed(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))[
            0
        ]


if __name__ == "__main__":
    store = "tracking.uri=sqlite:///outputs/mlflow.db"
    parallel = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    commands = (["-c", FROM_PYTHON], [*SWEEP, store], [*SWEEP, store, *parallel])
    # A machine's speed drifts, so the three take turns and each keeps its best time.
    rounds = [[seconds(*command) for command in commands] for _ in range(3)]
    print(
        "Seconds in each round:",
        *(" / ".join(f"{x:.1f}" for x in row) for row in rounds),
        sep="\n  ",
    )
    direct, one, two = map(min, zip(*rounds, strict=True))
    extra = (one - direct) / JOBS
    measured = f"{extra:.2f} s more per job ({one:.1f} s against {direct:.1f} s)"
    report(f"A {JOBS}-job sweep against Python", measured, "≤ 0.5 s", extra <= 0.5)
    report(
        "Two workers against one",
        f"{one / two:.2f}× faster ({two:.1f} s)",
        "≥ 1.5×",
        one >= 1.5 * two,
    )
