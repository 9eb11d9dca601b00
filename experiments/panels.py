"""Simulated panels for the calibration study: new stimuli each time, from one population."""

from dataclasses import dataclass

import numpy as np

from connfit import Dataset
from connfit._arrays import Array, Index

N_CHANNELS, N_CELLS, N_TRIALS, N_FIELDS = 60, 300, 3, 6
LINKS = ("circuit", "noise", "gain", "unrelated", "copy")


@dataclass(frozen=True)
class Design:
    """
    Attributes:
        scheme: what is held out.
        noise: the s.d. of each trial's noise; a typical response is about 1.
        spread: the s.d. of the log of a stimulus's strength. At 0.8, the strongest of 48 stimuli
            is typically six times the median.
        link: ``circuit`` passes the input through a diagonal plus two modes. In the others there
            is no circuit: ``noise`` is a constant plus noise in both layers, ``gain`` shares only
            each stimulus's strength, ``unrelated`` layers are tuned but share nothing, and in
            ``copy`` the output is the input at half its size.
        n_classes: the classes of stimuli, whose members have similar tuning.
    """

    scheme: str
    n_stimuli: int
    noise: float = 1.0
    spread: float = 0.25
    link: str = "circuit"
    n_classes: int = 6

    def draw(self, seed: int) -> Dataset:
        rng = np.random.default_rng([seed, LINKS.index(self.link)])
        classes = np.arange(self.n_stimuli) % self.n_classes
        strengths = rng.lognormal(0, self.spread, (2, self.n_stimuli, 1))
        first, second = self._patterns(rng, classes), self._patterns(rng, rng.permutation(classes))
        X, y = {
            "circuit": (strengths[0] * first, strengths[0] * first @ _circuit()),
            "noise": (np.ones_like(first), np.ones_like(first)),
            "gain": (strengths[0] * (first + 1), strengths[0] * (second + 1)),
            "unrelated": (strengths[0] * first, strengths[1] * second),
            "copy": (strengths[0] * first, strengths[0] * first / 2),
        }[self.link]
        if self.scheme.startswith("channel"):
            y = y @ _read_outs()
        inputs, outputs = (x + rng.normal(0, self.noise, (N_TRIALS, *x.shape)) for x in (X, y))
        return Dataset(
            inputs,
            outputs,
            stimulus_groups=[f"class {c}" for c in classes],
            output_groups=[f"field {i % N_FIELDS}" for i in range(y.shape[1])],
        )

    def _patterns(self, rng: np.random.Generator, classes: Index) -> Array:
        """If classes are held out they are new too, and else always alike."""
        if self.scheme == "groups":
            return patterns(rng, classes, rng.normal(size=(self.n_classes, N_CHANNELS)))
        return patterns(rng, rng.integers(self.n_classes, size=len(classes)))


def patterns(rng: np.random.Generator, classes: Index, centres: Array | None = None) -> Array:
    """Positive and skewed responses. By default the classes are the same in every panel."""
    if centres is None:
        centres = np.random.default_rng(1).normal(size=(classes.max() + 1, N_CHANNELS))
    drive = centres[classes] + rng.normal(size=(len(classes), N_CHANNELS))
    return np.logaddexp(0, 2 * drive - 1.5) / 1.5


def _read_outs() -> Array:
    """Where channels are held out, the output is many cells that each mix a few channels."""
    chosen = np.random.default_rng(2).random((N_CHANNELS, N_CELLS)).argsort(axis=0) < 3
    return chosen / np.sqrt(3)


def _circuit() -> Array:
    rng = np.random.default_rng(0)
    # The second mode is near the mean response, which it suppresses.
    modes = np.linalg.qr(rng.normal(size=(N_CHANNELS, 2)) + np.array([0, 1]))[0].T
    return np.diag(rng.uniform(0.8, 1.2, N_CHANNELS)) + (modes.T * [0.8, -0.5]) @ modes
