"""A simulated olfactory bulb with a known circuit."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from connfit._arrays import Array, orientation, unit_rows
from connfit._checks import check_count
from connfit.data.dataset import Dataset, Planted
from connfit.data.limits import MAX_STIMULI, MAX_VALUES, check_limit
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
    rotation: float = 0.0,
    n_animals: int = 1,
    animal_spread: float = 0.2,
) -> Dataset:
    """Glomerular responses to odours, and their image under a diagonal plus rank-1 terms.

    Odours fall into six classes with shared tuning, and responses are positive and skewed.

    Args:
        noise: the s.d. of each trial's Gaussian noise, in both layers, over the input's RMS.
        weights: the rank-1 terms' weights. Their modes are orthonormal, and lie in the span of
            the noise-free input, since nothing outside it can be recovered.
        diagonal_spread: a tenth of the gains are drawn from 1 ± this; the others are 1.
        rotation: degrees by which the output is then turned, in a plane inside the span of the
            noise-free input. This leaves the noise-free similarities as they are.
        n_animals: with several, each has its own copy of every channel in both layers, named
            like ``animal 2/channel 7``. ``planted`` is then the circuit around which theirs vary,
            over one copy of the channels. Adding animals leaves the earlier ones unchanged. With
            ``n_animals=1`` the data are those of the planted circuit itself.
        animal_spread: how much animals differ. It is the s.d. of the change in each channel's
            drive by each odour (whose own s.d. is √2), and the relative size of the change in
            each gain, weight and mode, and in the angle.
    """
    check_count("seed", seed, 0)
    _check_size(n_inputs, n_stimuli, n_trials, n_animals)
    spreads = {"noise": noise, "diagonal_spread": diagonal_spread, "animal_spread": animal_spread}
    for name, size in spreads.items():
        if not isinstance(size, Real) or not 0 <= size < np.inf:
            raise InputError(f"{name} must be a number from 0 up, not {size!r}.")
    if isinstance(rotation, bool) or not isinstance(rotation, Real) or not np.isfinite(rotation):
        raise InputError(f"rotation must be an angle in degrees, such as 30, not {rotation!r}.")
    most = min(n_inputs, n_stimuli - 1)
    if not (
        np.iterable(weights) and all(isinstance(w, Real) for w in weights) and len(weights) <= most
    ):
        raise InputError(f"weights must be a list of at most {most} numbers, not {weights!r}.")

    rng = np.random.default_rng(seed)
    classes = np.arange(n_stimuli) % _CLASSES
    drive = rng.normal(size=(_CLASSES, n_inputs))[classes] + rng.normal(size=(n_stimuli, n_inputs))
    strengths = rng.lognormal(0, 0.25, size=(n_stimuli, 1))
    X = _responses(drive, strengths)
    planted = _plant(X, weights, diagonal_spread, rng)
    # The plane and each animal have their own random numbers, so that they change nothing else.
    if rotation:
        mixtures = np.random.default_rng([seed, 1]).normal(size=(2, n_stimuli))
        planted = replace(planted, plane=np.linalg.qr((mixtures @ X).T)[0].T, angle=float(rotation))

    def record(X: Array, circuit: Planted, rng: np.random.Generator) -> list[Array]:
        layers = X, _outputs(X, circuit)
        return [layer + rng.normal(0, noise, size=(n_trials, *X.shape)) for layer in layers]

    labels: dict[str, Any]
    if n_animals == 1:
        inputs, outputs = record(X, planted, rng)
        # Equal names say that the output's channels are the input's, as they are here.
        channels = [str(i + 1) for i in range(n_inputs)]
        labels = {
            "input_channels": channels,
            "output_channels": channels,
            "output_groups": [f"field {i % _FIELDS + 1}" for i in range(n_inputs)],
        }
    else:
        inputs, outputs = np.empty((2, n_trials, n_stimuli, n_animals * n_inputs))
        for animal in range(n_animals):
            rng = np.random.default_rng([seed, 2, animal])
            own = _responses(drive + rng.normal(0, animal_spread, drive.shape), strengths)
            circuit = _perturbed(planted, animal_spread, rng)
            columns = slice(animal * n_inputs, (animal + 1) * n_inputs)
            inputs[..., columns], outputs[..., columns] = record(own, circuit, rng)
        labels = _animal_labels(n_animals, n_inputs)
    return Dataset(
        inputs=inputs,
        outputs=outputs,
        name="simulated",
        stimuli=[f"odour {i + 1}" for i in range(n_stimuli)],
        stimulus_groups=[f"class {c + 1}" for c in classes],
        planted=planted,
        description="simulated responses of glomeruli to odours (the input), and their image "
        "under a known circuit (the output)",
        **labels,
    )


def _check_size(n_inputs: int, n_stimuli: int, n_trials: int, n_animals: int) -> None:
    check_count("n_inputs", n_inputs, 2)
    check_count("n_stimuli", n_stimuli, 2)
    check_count("n_trials", n_trials, 1)
    check_count("n_animals", n_animals, 1)
    check_limit("The simulation would have", n_stimuli, MAX_STIMULI, "stimuli", "Lower n_stimuli.")
    check_limit(
        "Each layer of the simulation would hold",
        int(n_inputs) * int(n_stimuli) * int(n_trials) * int(n_animals),
        MAX_VALUES,
        "values",
        "Lower n_inputs, n_stimuli, n_trials or n_animals.",
    )


def _responses(drive: Array, strengths: Array) -> Array:
    """Positive, skewed responses whose root mean square is 1."""
    X = np.logaddexp(0, 2 * drive - 1.5) * strengths
    X /= np.sqrt(np.mean(X**2))
    return X


def _plant(X: Array, weights: Sequence[float], spread: float, rng: np.random.Generator) -> Planted:
    n_stimuli, n_inputs = X.shape
    strongest_first = np.array(sorted(weights, key=abs, reverse=True), dtype=float)
    mixtures = rng.normal(size=(len(weights), n_stimuli))
    modes = np.linalg.qr(((mixtures - mixtures.mean(axis=1, keepdims=True)) @ X).T)[0].T
    diagonal = np.ones(n_inputs)
    changed = rng.choice(n_inputs, max(1, n_inputs // 10), replace=False)
    diagonal[changed] += rng.uniform(-spread, spread, len(changed))
    return Planted(diagonal, strongest_first, modes * orientation(modes)[:, None])


def _perturbed(planted: Planted, spread: float, rng: np.random.Generator) -> Planted:
    """One animal's version of the planted circuit."""
    modes = planted.modes
    return Planted(
        diagonal=planted.diagonal * rng.normal(1, spread, len(planted.diagonal)),
        weights=planted.weights * rng.normal(1, spread, len(modes)),
        modes=unit_rows(modes + rng.normal(0, spread / np.sqrt(modes.shape[1]), modes.shape)),
        plane=planted.plane,
        angle=planted.angle * rng.normal(1, spread),
    )


def _outputs(X: Array, circuit: Planted) -> Array:
    y = Circuit(circuit.diagonal, circuit.weights, circuit.modes).apply(X)
    if circuit.plane is not None:
        cos, sin = np.cos(np.radians(circuit.angle)), np.sin(np.radians(circuit.angle))
        y += (y @ circuit.plane.T) @ np.array([[cos - 1, sin], [-sin, cos - 1]]) @ circuit.plane
    return y


def _animal_labels(n_animals: int, n_inputs: int) -> dict[str, Any]:
    """The names, animals and identities of the channels, which are the same in both layers."""
    groups = [f"animal {a + 1}" for a in range(n_animals) for _ in range(n_inputs)]
    identities = [f"channel {i + 1}" for i in range(n_inputs)] * n_animals
    channels = [f"{group}/{name}" for group, name in zip(groups, identities, strict=True)]
    kinds = {"channels": channels, "groups": groups, "identities": identities}
    return {f"{layer}_{kind}": kinds[kind] for layer in ("input", "output") for kind in kinds}
