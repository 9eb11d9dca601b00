"""The circuit that a generative model of the output expects, given the data."""

import warnings
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index, orientation
from connfit._checks import check_choice, check_flag
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.circuit_model import CircuitModel
from connfit.estimators.contract import Capabilities, Equations, Theory
from connfit.solvers.circuit import Circuit
from connfit.solvers.posterior import Block, solve_posterior
from connfit.solvers.subspace import factorise
from connfit.solvers.threads import threads_for

_REPORTED = ("gain", "offset", "noise", "compression")


class PosteriorConnectivity(CircuitModel):
    """The circuit for predicting new stimuli. It has a closed form, and no λ to choose.

    Each stimulus is first compressed, ``x̃ = x·(‖x‖/ρ)^−q``, where ρ is the root mean square of
    the training norms. Each output channel is modelled as a random read-out of x̃, plus a
    constant, plus noise, so the expected similarity is ``Σ = g·X̃X̃ᵀ + β·11ᵀ + σ²·I``. The four
    numbers maximise the likelihood of C. With ``R = Σ⁻¹(C − Σ)Σ⁻¹``, the circuit is
    ``Z = (g·I + g²·X̃ᵀRX̃)^½``, the root of the read-outs' posterior second moment.

    ``transform`` gives X̃ Zᵀ. ``predict_similarity`` adds the constant's share to the similarity
    of that. If y has been centred on its mean stimulus, X̃ is centred too, and β is 0.

    Args:
        compression: q, from 0 (none) to 1 (all stimuli equally strong); ``"auto"`` fits it.
        offset: whether the output has a response that all stimuli share.
        target: ``"responses"`` (C = y yᵀ) or ``"precomputed"`` (y is C).
        scale_target: first scale y to the Frobenius norm of X.

    Attributes:
        gain_, offset_, noise_, compression_: g, β, σ² and q.
        loss_: the criterion minimised, (log det Σ + tr Σ⁻¹C) / M.
        gains_, modes_: Z's eigenvalues and eigenvectors (rows), the largest change first.
            Eigenvalues not listed are at the resting gain, √g.
        diagonal_, connectivity_: Z's diagonal, and Z.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.random((30, 8))
        >>> model = PosteriorConnectivity().fit(X, X @ rng.normal(size=(8, 20)))
        >>> model.predict_responses(X[:3]).shape
        (3, 20)
    """

    advice = (
        "The posterior model is the one for predicting new stimuli. To test the post's own loss, "
        "use model=free."
    )

    def __init__(
        self,
        compression: float | str = "auto",
        *,
        offset: bool = True,
        target: str = "responses",
        scale_target: bool = False,
    ) -> None:
        self.compression = compression
        self.offset = offset
        self.target = target
        self.scale_target = scale_target

    def fit(self, X: Any, y: Any, blocks: Any = None) -> Self:
        """Fit the circuit.

        Args:
            X: stimuli × input channels.
            y: stimuli × output channels, or C itself if ``target`` says so.
            blocks: an id per row. Rows that share one form a pair of their own, such as a trial.
                The criterion and the posterior are then averaged over the pairs.
        """
        self._check_params()
        X, y, rows, similarities = self._checked(X, y, blocks)
        checks.check_structure(y, self.target)
        with threads_for((len(X) ** 2 * X.shape[1]) ** (1 / 3) / 2):
            self._typical_norm = float(np.sqrt(np.vdot(X, X) / len(X)))
            self._centred = all(map(_is_centred, similarities))
            pairs = [self._pair(X[block], C) for block, C in zip(rows, similarities, strict=True)]
            fixed = None if isinstance(self.compression, str) else float(self.compression)
            found = solve_posterior(pairs, fixed, self.offset)
            self.gain_, self.offset_, self.noise_ = found.gain, found.offset, found.noise
            self.compression_, self.n_iter_ = found.compression, found.n_iter
            self._condition(X, y, rows, pairs)
        self.loss_ = found.criterion
        if not found.converged:
            warnings.warn(
                f"The likelihood was still rising after {found.n_iter} steps. Fix the compression, "
                "or rescale stimuli of very different strengths.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    @property
    def modes_(self) -> Array:
        check_is_fitted(self)
        return self._modes

    @property
    def diagonal_(self) -> Array:
        return self.circuit().diagonal()

    def circuit(self) -> Circuit:
        rest = np.sqrt(self.gain_)
        return Circuit(np.full(self.n_features_in_, rest), self.gains_ - rest, self.modes_)

    def predict_responses(self, X: Any, return_variance: bool = False) -> Any:
        """The expected responses of the output channels, in the units of y.

        With ``return_variance``, also each stimulus's predictive variance, noise included, summed
        over the channels. Divide it by their number for the variance of one channel.
        """
        inputs, features = self._features(X)
        if self._read_out is None:
            raise InputError(
                "This model was fitted to a similarity matrix, so it has no output channels to "
                "predict. Fit it to responses, or use predict_anchored."
            )
        responses = features @ self._read_out / np.sqrt(self.target_scale_)
        if not return_variance:
            return responses
        prior = self.gain_ * np.einsum("mn,mn->m", inputs, inputs) + self.offset_
        learnt = np.einsum("mi,mi->m", features @ self._learnt, features)
        # Centring adds the noise of the training mean.
        noise = self.noise_ * (1 + self._centred / self._anchors.shape[1])
        return responses, (np.maximum(prior - learnt, 0) + noise) / self.target_scale_

    def predict_anchored(self, X: Any) -> Array:
        """The predicted similarity of each stimulus to each training row's recorded output."""
        return self._features(X)[1] @ self._anchors

    def predict_by_modes(self, X: Any, counts: Sequence[int]) -> Iterator[Array]:
        """The predicted similarity with only the so many modes of largest change in gain.

        The other modes are at the resting gain. The constant's share is not a mode, and is kept.
        """
        inputs, features = self._features(X)
        modal = np.diag(np.r_[self._change.diagonal()[:-1], 0])
        at_rest = self.gain_ * inputs @ inputs.T + self.offset_
        at_rest += features @ (self._change - modal) @ features.T
        for k in counts:
            predicted = (features[:, :k] * modal.diagonal()[:k]) @ features[:, :k].T
            predicted += at_rest
            yield predicted

    def reported(self) -> dict[str, float]:
        return {name: getattr(self, f"{name}_") for name in _REPORTED}

    def capabilities(self) -> Capabilities:
        return Capabilities.of(self, check_params=self._check_params, needs_channels=False)

    def theory(self) -> Theory:
        whole, g, rest = self.circuit(), self.gain_, float(np.sqrt(self.gain_))

        def parts(k: int) -> Circuit:
            others = Circuit(whole.base, whole.weights[k:], whole.modes[k:])
            return Circuit(others.diagonal(), whole.weights[:k], whole.modes[:k])

        def residual(X: Array, C: Array) -> tuple[Array, Array]:
            """Σ⁻¹(Σ − C)Σ⁻¹, within the span of the inputs, on which alone the modes depend."""
            pair, inputs = self._pair(X, C), self._compressed(X)
            axes = factorise(inputs)[0]
            weights = self._solve(pair, axes)
            return inputs, axes @ (weights.T @ (axes - pair.observed @ weights)) @ axes.T

        return Theory(
            imposes=frozenset({"symmetry", "orthogonal_modes", "eigenvectors"}),
            parts=parts,
            resting_gain=rest,
            equations=Equations(
                change_of_gain=lambda mu: np.sqrt(np.maximum(g - g * g * mu, 0)) - rest,
                eigenvalue=lambda weights: (g - (rest + weights) ** 2) / g**2,
                squared_weight=lambda weights: (rest + weights) ** 2 - g,
                residual=residual,
            ),
        )

    def _check_params(self) -> None:
        q: Any = self.compression
        number = isinstance(q, Real) and not isinstance(q, bool)
        if not (0 <= q <= 1 if number else isinstance(q, str) and q == "auto"):
            raise InputError(f"compression must be a number from 0 to 1, or 'auto', not {q!r}.")
        check_flag("offset", self.offset)
        check_choice("target", self.target, checks.TARGETS)
        check_flag("scale_target", self.scale_target)

    def _log_sizes(self, X: Array) -> Array:
        sizes = np.sqrt(np.einsum("mn,mn->m", X, X)) / self._typical_norm
        # A stimulus that is zero but for rounding must not be blown up into a pattern.
        return np.log(np.where(sizes > 1e-12, sizes, 1.0))

    def _pair(self, X: Array, C: Array) -> Block:
        C = _clipped(C) if self.target == "precomputed" else C
        return Block(X, self._log_sizes(X), C, self._centred)

    def _solve(self, pair: Block, right: Array) -> Array:
        return pair.solve((self.gain_, self.offset_, self.noise_, self.compression_), right)

    def _compressed(self, X: Array) -> Array:
        return X * np.exp(-self.compression_ * self._log_sizes(X))[:, None] - self._centre

    def _condition(self, X: Array, y: Array, rows: list[Index], pairs: list[Block]) -> None:
        """Store the posterior in terms of features: √g times each mode's drive, and then √β."""
        self._centre: Array = np.zeros(1)
        if self._centred:
            self._centre = self._compressed(X).mean(axis=0)
        inputs = self._compressed(X)
        if not inputs.any():
            raise InputError("X is the same for every stimulus. Check the input responses.")
        left, s, basis = factorise(inputs)
        F = np.c_[np.sqrt(self.gain_) * left * s, np.full(len(X), np.sqrt(self.offset_))]
        weights, anchors = np.empty_like(F), np.empty_like(F)
        for block, pair in zip(rows, pairs, strict=True):
            weights[block] = self._solve(pair, F[block])
            anchors[block] = pair.observed @ weights[block]
        learnt = weights.T @ F / len(rows)
        change = weights.T @ anchors / len(rows) - learnt
        change = (change + change.T) / 2

        squares, vectors = np.linalg.eigh(change[:-1, :-1])
        gains = np.sqrt(self.gain_ * np.maximum(1 + squares, 0))
        order = np.argsort(-np.abs(gains - np.sqrt(self.gain_)), kind="stable")
        modes = basis.vectors(vectors.T[order])
        signs = orientation(modes)
        self.gains_, self._modes = gains[order], modes * signs[:, None]
        turn = np.eye(len(change))
        turn[:-1, :-1] = vectors[:, order] * signs
        self._change, self._learnt = turn.T @ change @ turn, turn.T @ learnt @ turn
        self._anchors, self._read_out = (anchors @ turn).T, None
        if self.target == "responses":
            self._read_out = (weights @ turn).T @ y * (np.sqrt(self.target_scale_) / len(rows))

    def _features(self, X: Any) -> tuple[Array, Array]:
        check_is_fitted(self)
        return self._expanded(checks.check_inputs(self, X))

    def _expanded(self, X: Array) -> tuple[Array, Array]:
        """The compressed inputs, and their features."""
        inputs = self._compressed(X)
        constant = np.full(len(X), np.sqrt(self.offset_))
        return inputs, np.c_[np.sqrt(self.gain_) * inputs @ self._modes.T, constant]

    def _apply(self, X: Array) -> Array:
        return self.circuit().apply(self._compressed(X))

    def _similarity(self, X: Array, X2: Array) -> Array:
        inputs, features = self._expanded(X)
        others, theirs = (inputs, features) if X2 is X else self._expanded(X2)
        return self.gain_ * inputs @ others.T + self.offset_ + features @ self._change @ theirs.T


def _is_centred(C: Array) -> bool:
    return len(C) > 1 and bool(np.abs(C.mean(axis=1)).max() <= 1e-6 * np.abs(C).max())


def _clipped(C: Array) -> Array:
    """The nearest matrix with no negative eigenvalue, since only such a one has a likelihood."""
    values, vectors = np.linalg.eigh(C)
    if values[-1] <= 0:
        raise InputError(
            "The similarity matrix has no positive eigenvalue. Give inner products, with their "
            "diagonal; for distances, set output_kind=dissimilarity."
        )
    if values[0] < -1e-6 * values[-1]:
        warnings.warn(
            f"The similarity matrix has negative eigenvalues, down to {values[0] / values[-1]:.2g} "
            "of its largest. No responses have such a similarity, so they were set to 0.",
            ConnfitWarning,
            stacklevel=2,
        )
    return (vectors * np.maximum(values, 0)) @ vectors.T if values[0] < 0 else C
