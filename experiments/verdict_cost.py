"""The time and memory of the verdict and of its modes, and how they grow with the data.

Times are CPU seconds on one thread. Memory is the most that NumPy held at once, beyond the data.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

from threadpoolctl import threadpool_limits

from connfit import Dataset, describe_change, simulate
from connfit.change.sequence import ChangeTests
from experiments.public_sets import SETS


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def seconds_for_modes(data: Dataset) -> float:
    tests = ChangeTests(data.in_name_order())
    assert tests.answer_with_change is not None
    return seconds(lambda: tests.modes)


def unnamed(n_channels: int, n_stimuli: int, n_trials: int) -> Dataset:
    """Different cells in the two layers, with trials. That takes the most error matrices."""
    data = simulate(2 * n_channels, n_stimuli, n_trials, weights=(2, -0.7))
    return Dataset(data.inputs[..., ::2], data.outputs[..., 1::2])


def print_public_sets() -> None:
    for name, load in SETS.items():
        data = load()
        whole = seconds(partial(describe_change, data))
        print(f"{name}: {whole:.2f} s in all, {seconds_for_modes(data):.2f} s for the modes")


def print_growth() -> None:
    base = seconds(partial(describe_change, unnamed(1000, 48, 10)))
    print(f"1,000 channels, 48 stimuli and 10 trials: {base:.1f} s")
    for name, shape in {"channels": (4000, 48, 10), "trials": (1000, 48, 40)}.items():
        ratio = seconds(partial(describe_change, unnamed(*shape))) / base
        print(f"4 times the {name}: {ratio:.1f} times as long")


def print_largest() -> None:
    data = unnamed(300, 500, 8)
    tracemalloc.start()
    duration = seconds(partial(describe_change, data))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"500 stimuli, 300 channels and 8 trials: {peak / 1e9:.2f} GB, {duration:.0f} s")


def main() -> None:
    parts = {"public": print_public_sets, "growth": print_growth, "largest": print_largest}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: all")
    with threadpool_limits(1):
        describe_change(simulate(20, 12))  # The first call loads libraries.
        for name in parser.parse_args().parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()
