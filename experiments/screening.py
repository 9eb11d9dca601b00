"""How often the screen warns about simulated data, honest and spoilt.

Usage: python -m experiments.screening [DRAWS]
"""

import sys
from collections.abc import Callable

import numpy as np

from connfit import Dataset
from connfit._arrays import Array
from connfit.data.screening import screen

Draw = Callable[[np.random.Generator, int, int], Array]
SHAPES = [(n, channels) for n in (8, 16, 48, 150) for channels in (7, 30, 200)]


def smooth_axis(rng: np.random.Generator, n: int, channels: int) -> Array:
    """Tuning curves, at places drawn at random along one axis."""
    return np.exp(-(((rng.random((n, 1)) - rng.random(channels)) / 0.3) ** 2))


def even_axis(rng: np.random.Generator, n: int, channels: int) -> Array:
    return np.exp(-(((np.linspace(0, 1, n)[:, None] - rng.random(channels)) / 0.3) ** 2))


def dose_series(rng: np.random.Generator, n: int, channels: int) -> Array:
    """Four tenfold doses of each odour, on saturating receptors."""
    thresholds = np.repeat(rng.normal(3, 1.5, (n // 4 + 1, channels)), 4, axis=0)[:n]
    return 1 / (1 + 10 ** (thresholds - np.arange(n)[:, None] % 4))


HONEST: dict[str, Draw] = {
    "normal": lambda rng, *shape: rng.normal(size=shape),
    "gamma": lambda rng, *shape: rng.gamma(1, size=shape),
    "lognormal, σ = 2": lambda rng, *shape: rng.lognormal(0, 2, shape),
    "Student, 2 d.f.": lambda rng, *shape: rng.standard_t(2, shape),
    "sparse": lambda rng, *shape: rng.gamma(1, size=shape) * (rng.random(shape) < 0.2),
    "half are silent": lambda rng, n, m: rng.gamma(1, size=(n, m)) * (np.arange(n)[:, None] % 2),
    "even axis": even_axis,
    "uneven axis": smooth_axis,
    "dose series": dose_series,
}


def warned(rng: np.random.Generator, draw: Draw, shape: tuple[int, int], fault: str) -> str:
    """The warnings for an input and a linear image of it, both with 10% noise."""
    X = draw(rng, *shape)
    if fault == "three of each":
        X = np.repeat(X, 3, axis=0)
    elif fault == "one repeat":
        X = np.r_[X, X[-1:]]
    y = X @ rng.normal(size=(shape[1], shape[1]))
    X, y = (layer + rng.normal(0, 0.1 * layer.std() or 1, layer.shape) for layer in (X, y))
    if fault == "-9999":
        X[1, 1] = -9999
    return " ".join(screen(Dataset(X, y)))


def main(draws: int) -> None:
    rng = np.random.default_rng(2024)
    columns = [
        ("none", "repeats"),
        ("none", "far beyond"),
        ("none", "baseline"),
        ("three of each", "repeats"),
        ("one repeat", "repeats"),
        ("-9999", "-9999"),
    ]
    print(f"Share of {draws * len(SHAPES)} simulated data sets that get each warning")
    print("data", *(f"{fault}: {word}" for fault, word in columns), sep=" | ")
    for name, draw in HONEST.items():
        said = {
            fault: [warned(rng, draw, shape, fault) for shape in SHAPES * draws]
            for fault in dict(columns)
        }
        shares = (np.mean([word in text for text in said[fault]]) for fault, word in columns)
        print(name, *(f"{share:.1%}" for share in shares), sep=" | ")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 25)
