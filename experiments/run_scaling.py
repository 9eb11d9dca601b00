"""A whole default run of each model, on simulated data, with ten times the channels."""

import argparse
import tempfile
from functools import partial

from hydra import compose, initialize_config_module

from connfit.harness.run import run
from experiments.timing import peak_bytes, report, timed


def cost(model: str, n_channels: int) -> tuple[float, int]:
    with initialize_config_module("connfit.conf", version_base="1.3"):
        cfg = compose(
            "config",
            [
                f"model={model}",
                f"data.n_inputs={n_channels}",
                "data.n_stimuli=24",
                "lam_grid=coarse",
            ],
        )
    with tempfile.TemporaryDirectory() as folder:
        work = partial(run, cfg, folder)
        return timed(work)[0], peak_bytes(work)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=1000, help="the smaller size")
    n = parser.parse_args().channels
    cost("diagonal", 10)  # Imports and font caches.
    for model in ("free", "diagonal", "lowrank"):
        (short, small), (long, large) = cost(model, n), cost(model, 10 * n)
        measured = (
            f"{long / short:.1f}× the time ({long:.1f} s against {short:.1f} s), "
            f"{large / small:.1f}× the memory ({large / 1e6:.0f} MB against {small / 1e6:.0f} MB)"
        )
        report(
            f"{model}, {n:,} to {10 * n:,} channels",
            measured,
            "≤ 12×",
            long <= 12 * short and large <= 12 * small,
        )
