"""A simulated olfactory bulb with a known circuit."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from connfit._arrays import orientation
from connfit._validation import check_count
from connfit.data.dataset import Dataset, Planted
from connfit.errors import InputError
from connfit.solvers.circuit import Circuit

_CLASSES = 6
_FIELDS = 4


def simulate(
    n_inputs: int = 148,
    n_stimuli: int = 48,
    n_trials: int = 5,
    noise: float = 0.5,
    weights: Sequence[float] = (0.8, -0.5),
    diagonal_spread: float = 0.2,
    seed: int = 0,
) -> Dataset:
    """Glomerular responses to odours, and their image under a diagonal plus rank-1 terms.

    Odours fall into six classes with shared tuning, and responses are positive and skewed.

    Args:
        noise: the s.d. of each trial's Gaussian noise, in both layers, over the input's RMS.
        weights: the rank-1 terms' weights. Their modes are orthonormal, and lie in the span of
            the noise-free input, since nothing outside it can be recovered.
        diagonal_spread: a tenth of the gains are drawn from 1 ± this; the others are 1.
    """
    counts = {"n_inputs": n_inputs, "n_stimuli": n_stimuli, "n_trials": n_trials, "seed": seed}
    for (name, value), least in zip(counts.items(), (2, 2, 1, 0), strict=True):
        check_count(name, value, least)
    for name, size in (("noise", noise), ("diagonal_spread", diagonal_spread)):
        if not isinstance(size, Real) or not 0 <= size < np.inf:
            raise InputError(f"{name} must be a number from 0 up, not {size!r}.")
    most = min(n_inputs, n_stimuli - 1)
    if not (
        np.iterable(weights) and all(isinstance(w, Real) for w in weights) and len(weights) <= most
    ):
        raise InputError(f"weights must be a list of at most {most} numbers, not {weights!r}.")

    rng = np.random.default_rng(seed)
    classes = np.arange(n_stimuli) % _CLASSES
    drive = rng.normal(size=(_CLASSES, n_inputs))[classes] + rng.normal(size=(n_stimuli, n_inputs))
    X = np.logaddexp(0, 2 * drive - 1.5) * rng.lognormal(0, 0.25, size=(n_stimuli, 1))
    X /= np.sqrt(np.mean(X**2))

    strongest_first = np.array(sorted(weights, key=abs, reverse=True), dtype=float)
    mixtures = rng.normal(size=(len(weights), n_stimuli))
    modes = np.linalg.qr(((mixtures - mixtures.mean(axis=1, keepdims=True)) @ X).T)[0].T
    modes = modes * orientation(modes)[:, None]
    diagonal = np.ones(n_inputs)
    changed = rng.choice(n_inputs, max(1, n_inputs // 10), replace=False)
    diagonal[changed] += rng.uniform(-diagonal_spread, diagonal_spread, len(changed))
    y = Circuit(diagonal, strongest_first, modes).apply(X)

    return Dataset(
        inputs=X + rng.normal(0, noise, size=(n_trials, *X.shape)),
        outputs=y + rng.normal(0, noise, size=(n_trials, *y.shape)),
        name="simulated",
        stimuli=[f"odour {i + 1}" for i in range(n_stimuli)],
        stimulus_groups=[f"class {c + 1}" for c in classes],
        output_groups=[f"field {i % _FIELDS + 1}" for i in range(n_inputs)],
        planted=Planted(diagonal, strongest_first, modes),
    )
