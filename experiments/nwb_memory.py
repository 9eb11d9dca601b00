"""The memory that it takes to read the windows from a large, simulated NWB file.

The file is written to a temporary folder and deleted afterwards. It is read in a fresh process,
whose peak resident memory includes Python and its libraries.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

N_ROIS, N_STIMULI, RATE, TRIAL_SAMPLES, CONVERSION = 2000, 50, 30.0, 600, 0.5
WINDOW, BASELINE = (0, 2), (-1, 0)


def planted() -> np.ndarray:
    return np.random.default_rng(0).gamma(2, size=(N_STIMULI, N_ROIS))


def write(path: Path, gigabytes: float) -> int:
    """Write trials of 20 s, each with a response from 5 to 7 s. Return how many there are."""
    from hdmf.data_utils import DataChunkIterator
    from pynwb import NWBHDF5IO, NWBFile, ophys

    n_trials = max(int(np.ceil(gigabytes * 1e9 / (4 * N_ROIS * TRIAL_SAMPLES))), N_STIMULI)
    file = NWBFile(
        session_description="simulated",
        identifier="benchmark",
        session_start_time=datetime(2020, 1, 1, tzinfo=UTC),
    )
    file.add_trial_column("odour", "the stimulus")
    for trial in range(n_trials):
        onset = trial * TRIAL_SAMPLES / RATE + 5
        file.add_trial(start_time=onset, stop_time=onset + 2, odour=f"odour {trial % N_STIMULI}")
    plane = file.create_imaging_plane(
        name="plane",
        optical_channel=ophys.OpticalChannel(name="green", description="", emission_lambda=520.0),
        description="simulated",
        device=file.create_device(name="microscope"),
        excitation_lambda=920.0,
        indicator="GCaMP",
        location="bulb",
    )
    module = file.create_processing_module("ophys", "simulated")
    module.add(segmentation := ophys.ImageSegmentation())
    rois = segmentation.create_plane_segmentation("simulated", plane, "rois")
    for _ in range(N_ROIS):
        rois.add_roi(pixel_mask=[(0, 0, 1.0)])

    def samples() -> Iterator[np.ndarray]:
        responses = planted()
        for trial in range(n_trials):
            block = np.full((TRIAL_SAMPLES, N_ROIS), 10.0, dtype=np.float32)
            block[150:210] += responses[trial % N_STIMULI] / CONVERSION
            yield from block

    module.add(fluorescence := ophys.Fluorescence())
    fluorescence.create_roi_response_series(
        name="F",
        data=DataChunkIterator(samples(), buffer_size=TRIAL_SAMPLES),
        rois=rois.create_roi_table_region("all", region=list(range(N_ROIS))),
        unit="a.u.",
        conversion=CONVERSION,
        rate=RATE,
    )
    with NWBHDF5IO(path, "w") as io:
        io.write(file)
    return n_trials


def read(path: Path) -> tuple[float, float]:
    """The peak memory in bytes, and the largest error against the planted responses."""
    from connfit import read_layer

    layer = read_layer(path, window=WINDOW, baseline=BASELINE)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024), np.nanmax(
        abs(layer.values - planted())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2.2)
    gigabytes = parser.parse_args().gigabytes
    # A process inherits its parent's peak, so the writing gets a process of its own too.
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        path = Path(folder, "session.nwb")
        n_trials = fresh.submit(write, path, gigabytes).result()
        size = path.stat().st_size
        peak, error = fresh.submit(read, path).result()
    print(
        f"{n_trials} trials of {N_ROIS:,} ROIs from an NWB file of {size / 1e9:.2f} GB: "
        f"{peak / 1e6:.0f} MB at the peak, with a largest error of {error:.1g}."
    )


if __name__ == "__main__":
    main()
