"""Time and memory of reading a large table, against pandas.

    python -m experiments.table_speed [CELLS]

It writes simulated tables of about CELLS cells (49 million by default, which is just under the
limit), and reads each in a process of its own. connfit's address space is capped at 2.5 GB.
pandas only parses a wide table. For a long one it also pivots, since connfit gives an array. The
last table is over the limit on cells, and must be refused. The two readers take turns, and the
least CPU time of each counts, since the time that the system takes to hand out memory varies much.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

CAP = 2_500_000_000
N_TRIALS = 5
N_TURNS = 3
LONG_COLUMNS = ["stimulus", "channel", "trial", "value"]


def random_texts(rng: np.random.Generator, count: int) -> np.ndarray:
    """Numbers between 0 and 1, with four decimals."""
    spellings = np.array([f"{i / 10_000:.4f}" for i in range(10_000)], dtype=object)
    return spellings[rng.integers(len(spellings), size=count)]


def write_wide(path: Path, n_cells: int, quote: str = "", footnote: str = "") -> None:
    rng = np.random.default_rng(0)
    n_stimuli = min(5000, int(n_cells**0.5))
    n_channels = n_cells // n_stimuli
    with path.open("w") as file:
        print("stimulus", *(f"cell{i}" for i in range(n_channels)), sep=",", file=file)
        for stimulus in range(n_stimuli):
            values = ",".join(random_texts(rng, n_channels))
            file.write(f"{quote}odour{stimulus}{quote},{values}\n")
        file.write(footnote)


def write_long(path: Path, n_cells: int) -> None:
    rng = np.random.default_rng(0)
    n_stimuli = 500
    n_channels = n_cells // (len(LONG_COLUMNS) * N_TRIALS * n_stimuli)
    with path.open("w") as file:
        print(*LONG_COLUMNS, sep=",", file=file)
        for stimulus in range(n_stimuli):
            for trial in range(N_TRIALS):
                values = enumerate(random_texts(rng, n_channels))
                file.writelines(f"odour{stimulus},cell{i},{trial},{x}\n" for i, x in values)


def write_too_large(path: Path) -> None:
    with path.open("w") as file:
        file.writelines(",".join("1" * 15_000) + "\n" for _ in range(5000))


def peak_bytes() -> int:
    """The most memory that this process has held. Linux gives it in kilobytes."""
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def read_here(reader: str, path: Path) -> None:
    """Read a table, and print the CPU time and the peak memory of that."""
    outcome = "read"
    if reader == "connfit":
        resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
        from connfit import InputError, read_layer

        start = time.process_time()
        try:
            read_layer(path)
        except InputError:
            outcome = "refused"
    else:
        start = time.process_time()
        table = pd.read_csv(path)
        if list(table.columns) == LONG_COLUMNS:
            table.pivot(index=["trial", "stimulus"], columns="channel", values="value")
    print(json.dumps([outcome, time.process_time() - start, peak_bytes()]))


def measured(reader: str, path: Path) -> tuple[str, float, int]:
    command = [sys.executable, "-m", __spec__.name, reader, str(path)]
    outcome, seconds, peak = json.loads(subprocess.check_output(command))
    return outcome, seconds, peak


def main(n_cells: int) -> None:
    writers = {
        "wide": lambda path: write_wide(path, n_cells),
        "wide, with quotes and a footnote": lambda path: write_wide(path, n_cells, '"', "In May"),
        "long": lambda path: write_long(path, n_cells),
    }
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, write in writers.items():
            write(path)
            turns = [(measured("connfit", path), measured("pandas", path)) for _ in range(N_TURNS)]
            outcome, seconds, peak = min(own for own, _ in turns)
            _, pandas_seconds, pandas_peak = min(of_pandas for _, of_pandas in turns)
            print(
                f"{name}, {path.stat().st_size / 1e6:.0f} MB: {outcome} in {seconds:.1f} s and "
                f"{peak / 1e9:.2f} GB; pandas {pandas_seconds:.1f} s and {pandas_peak / 1e9:.2f} "
                f"GB; ratios {seconds / pandas_seconds:.2f} and {peak / pandas_peak:.2f}",
                flush=True,
            )
        write_too_large(path)
        outcome, seconds, peak = measured("connfit", path)
        print(f"75 million cells, 150 MB: {outcome} in {seconds:.1f} s and {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        read_here(sys.argv[1], Path(sys.argv[2]))
    else:
        main(int(float(sys.argv[1])) if len(sys.argv) == 2 else 49_000_000)
