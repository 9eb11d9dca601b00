"""The CPU time of large default analyses, in this checkout and in another one.

Each is timed in a fresh process with one thread, without its imports and without a report.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

# The arguments of simulate and of analyse. They must mean the same in both checkouts.
CASES = {
    "joint": ("n_inputs=1000, n_stimuli=50, n_trials=5", "trials='joint'"),
    "stimuli": ("n_inputs=1000, n_stimuli=500", ""),
}
PROGRAM = """
import time
from connfit import analyse, simulate
data = simulate({data})
started = time.process_time()
result = analyse(data, {settings})
print(time.process_time() - started, result.metrics["r2_test"])
"""


def measure(case: str, checkout: Path) -> tuple[float, float]:
    """The seconds, and the held-out R²."""
    data, settings = CASES[case]
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM.format(data=data, settings=settings)],
        cwd=checkout,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        text=True,
    )
    seconds, score = map(float, printed.split())
    return seconds, score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the folder of the checkout to compare with")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; default: all")
    options = parser.parse_args()
    for name in options.cases or CASES:
        before, score_before = measure(name, options.other)
        now, score_now = measure(name, Path(__file__).resolve().parents[1])
        print(
            f"{name}: {now:.1f} s here and {before:.1f} s there, {before / now:.2f} times as fast; "
            f"R² {score_now:.3f} and {score_before:.3f}",
            flush=True,
        )
