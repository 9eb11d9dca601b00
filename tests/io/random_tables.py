"""Simulated tables for the checks on numbers. Run as a module, it counts the verdicts."""

import sys
from collections import Counter

import numpy as np

from connfit import InputError
from connfit.io.assembly import FileLayer
from connfit.io.checks import check_lines
from connfit.io.options import Options

SIZES = (4, 5, 6, 8, 12, 20, 50, 200)


def gains(rng, shape, spread):
    rows, columns = (rng.lognormal(0, spread, n) for n in shape)
    return np.outer(rows, columns)


def centred(values):
    return values - values.mean(axis=0)


def in_order(values):
    return values[np.argsort(values.sum(axis=1))][:, np.argsort(values.sum(axis=0))]


def low_rank(r, s):
    return r.gamma(2, size=(s[0], 2)) @ r.gamma(2, size=(2, s[1])) + 0.05 * r.normal(size=s)


HONEST = {
    "normal": lambda r, s: r.normal(size=s),
    "gamma": lambda r, s: r.gamma(0.5, size=s),
    "lognormal": lambda r, s: r.lognormal(0, 2, s),
    "cauchy": lambda r, s: r.standard_cauchy(s),
    "uneven gains": lambda r, s: gains(r, s, 1.5) * r.gamma(2, size=s),
    "sorted by strength": lambda r, s: in_order(gains(r, s, 1.5) * r.gamma(2, size=s)),
    "sparse": lambda r, s: r.exponential(size=s) * (r.random(s) < 0.15),
    "sparse over noise": lambda r, s: (
        0.02 * r.normal(size=s) + r.lognormal(size=s) * (r.random(s) < 0.15 * gains(r, s, 1))
    ),
    "few spikes": lambda r, s: r.poisson(0.3, s),
    "spike counts": lambda r, s: r.poisson(3 * gains(r, s, 0.7)),
    "means of three counts": lambda r, s: r.poisson(6 * gains(r, s, 0.7)) / 3,
    "binary": lambda r, s: r.random(s) < 0.4,
    "ratings": lambda r, s: r.integers(0, 5, s),
    "raw fluorescence": lambda r, s: r.uniform(200, 900, s[1]) * (1 + 0.01 * r.normal(size=s)),
    "low rank": low_rank,
    "centred": lambda r, s: centred(r.gamma(1, size=s)),
    "fractions of one": lambda r, s: r.dirichlet(np.ones(s[1]), s[0]),
}
PLANTED = {
    "sum": lambda r, x: x.sum(axis=1),
    "mean": lambda r, x: x.mean(axis=1),
    "counter": lambda r, x: np.arange(len(x)) + 1,
    "depth": lambda r, x: r.uniform(100, 400, len(x)) * np.abs(x).mean(),
}


def verdict(values):
    """Whether a table is refused, gets a warning, or passes."""
    names = [
        [f"{side}{chr(0x4E00 + i)}" for i in range(n)]
        for side, n in zip("sc", values.shape, strict=True)
    ]
    layer = FileLayer("table", values[None].astype(float), *names)
    try:
        check_lines(layer, Options())
    except InputError:
        return "refused"
    return "warned" if layer.warnings else "passed"


def honest(kind, seed):
    rng = np.random.default_rng(seed)
    return np.round(1.0 * HONEST[kind](rng, tuple(rng.choice(SIZES, 2))), rng.choice([2, 4, 8]))


def planted(kind, seed):
    """Gamma responses with one more row or column, all rounded afterwards."""
    rng = np.random.default_rng(seed)
    values = rng.gamma(2, size=rng.choice(SIZES[2:], 2))
    values = np.round(np.c_[values, PLANTED[kind](rng, values)], rng.choice([2, 4, 8]))
    return values.T if seed % 2 else values


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]))
    for make, kinds in ((honest, HONEST), (planted, PLANTED)):
        for kind in kinds:
            print(make.__name__, kind, dict(Counter(verdict(make(kind, seed)) for seed in seeds)))
