"""Simulated populations that fall silent, by nature or because the recording was paused.

``python -m tests.io.silences 200`` counts how often the one is taken for the other.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from connfit import InputError, read_layer

HONEST = ["sparse", "irregular", "bursting", "up and down", "driven only", "inhibited"]


def poisson(rng, rate, start=0.0, end=90.0):
    return np.sort(rng.uniform(start, end, rng.poisson(rate * (end - start))))


def without(times, *pauses):
    return times[~np.any([(start < times) & (times < end) for start, end in pauses], axis=0)]


def honest_population(kind, rng, onsets, stimuli):
    end = onsets[-1] + 5
    if kind == "sparse":
        return [poisson(rng, 0.05, 0, end) for _ in range(3)]
    if kind == "irregular":
        trains = np.cumsum(rng.lognormal(-2, 1.5, (4, 1500)), axis=1)
        return [train[train < end] for train in trains]
    if kind == "bursting":
        bursts = poisson(rng, 0.2, 0, end)[:, None]
        return [np.sort(np.ravel(bursts + rng.uniform(0, 0.3, (len(bursts), 9)))) for _ in range(4)]
    if kind == "up and down":
        switches = np.cumsum(rng.exponential(2, 400))
        trains = [poisson(rng, 10, 0, end) for _ in range(4)]
        return [train[np.searchsorted(switches, train) % 2 == 0] for train in trains]
    if kind == "driven only":
        driving = onsets[(stimuli == 0) | (stimuli == stimuli.max())]
        return [np.concatenate([poisson(rng, 30, t, t + 1) for t in driving]) for _ in range(4)]
    assert kind == "inhibited"
    return [
        without(poisson(rng, 20, 0, end), *[(t, t + 4) for t in onsets[stimuli == 1]])
        for _ in range(4)
    ]


def save_padded(path, trains):
    padded = np.full((len(trains), max(map(len, trains))), np.nan)
    for row, train in zip(padded, trains, strict=True):
        row[: len(train)] = train
    np.save(path, padded)


def count_missing(folder, trains, onsets):
    """How many trials are missing; all of them if the file is refused."""
    save_padded(folder / "a.npy", trains)
    pd.DataFrame({"onset": onsets, "odour": "a"}).to_csv(folder / "a.csv", index=False)
    options = {"axes": ["channel", "spike"], "onsets": folder / "a.csv", "window": [0, 1]}
    try:
        return np.isnan(read_layer(folder / "a.npy", **options).values).any(axis=2).sum()
    except InputError:
        return len(onsets)


def main(repeats, folder):
    rng = np.random.default_rng(0)
    for n_trials in (8, 40):
        onsets = 5.0 * np.arange(n_trials) + 5
        for kind in HONEST:
            wrong = 0
            for _ in range(repeats):
                stimuli = rng.permutation(np.arange(n_trials) % 4)
                trains = honest_population(kind, rng, onsets, stimuli)
                wrong += count_missing(folder, trains, onsets) > 0
            print(f"{n_trials} trials, {kind}: {wrong} of {repeats} lost a trial")
    for rate in (2, 5, 20):
        found = 0
        for _ in range(repeats):
            trains = [without(poisson(rng, rate / 4, 0, 205), (52, 72)) for _ in range(4)]
            found += count_missing(folder, trains, onsets) >= 4
        print(f"40 trials, {rate} spikes a second: {found} of {repeats} pauses of 20 s were found")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), Path(scratch))
