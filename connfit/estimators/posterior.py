"""The circuit that a generative model of the output expects, given the data.

The fit is stored in terms of a stimulus's *features*: √g times its compressed input's part along
each of the r modes, and then the constant √β.
"""

import warnings
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, orientation
from connfit._checks import check_choice, check_flag
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.base import CheckedData, CircuitModel
from connfit.estimators.contract import Capabilities, Equations, Theory
from connfit.solvers.circuit import Circuit
from connfit.solvers.posterior import Block, is_centred, log_sizes, solve_posterior
from connfit.solvers.subspace import factorise
from connfit.solvers.threads import gram_order, threads_for


class PosteriorConnectivity(CircuitModel):
    """The circuit for predicting new stimuli. It has a closed form, and no λ to choose.

    Each stimulus is first compressed, ``x̃ = x·(‖x‖/ρ)^−q``, where ρ is the root mean square of
    the training norms. Each output channel is modelled as a random read-out of x̃, plus a
    constant, plus noise, so the expected similarity is ``Σ = g·X̃X̃ᵀ + β·11ᵀ + σ²·I``. The four
    numbers maximise the likelihood of the output's similarity C. With ``R = Σ⁻¹(C − Σ)Σ⁻¹``, the
    circuit is ``Z = (g·I + g²·X̃ᵀRX̃)^½``, the root of the read-outs' posterior second moment.

    ``transform`` gives X̃ Zᵀ. ``predict_similarity`` adds the constant's share to the similarity
    of that. If y has been centred on its mean stimulus, X̃ is centred too, and β is 0.

    Args:
        compression: q, from 0 (none) to 1 (all stimuli equally strong); ``"auto"`` fits it.
        offset: whether the output has a response that all stimuli share.
        target: ``"responses"`` if y is stimuli × output channels, or ``"precomputed"`` if y is C.
        scale_target: whether to first scale y to the Frobenius norm of X. This model fits its own
            gain, so that changes only the units of Z.

    Attributes:
        gain_: g.
        offset_: β.
        noise_: σ².
        compression_: q.
        gains_: Z's eigenvalues, the largest change first. Those not listed are at the resting
            gain, √g.
        loss_: the criterion minimised, (log det Σ + tr Σ⁻¹C) / M, for M stimuli.
        n_iter_: the steps taken.
        target_scale_: the factor that ``scale_target`` put on C.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.random((30, 8))
        >>> model = PosteriorConnectivity().fit(X, X @ rng.normal(size=(8, 20)))
        >>> model.predict(X[:3]).shape
        (3, 20)
    """

    _typical_norm: float  # ρ
    _centred: bool  # whether y had no mean stimulus
    _centre: Array  # what is taken from each compressed input: their mean if so, and else 0
    _modes: Array  # r × input channels
    _change: Array  # features × features: the read-outs' second moment, less the prior's
    _learnt: Array  # features × features: how much of the prior's variance the data removed
    _anchors: Array  # features × training rows: gives the similarity to their recorded output
    _read_out: Array | None  # features × output channels; None if y was C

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
            blocks: an id for each row. Rows that share one, such as those of a trial, are compared
                only with each other. The criterion and the posterior are averaged over the blocks.

        Returns:
            This estimator.
        """
        self._check_params()
        data = self._check_data(X, y, blocks)
        checks.check_structure(data.y, self.target)
        with threads_for(gram_order(*data.X.shape) / 2):
            self._typical_norm = float(np.sqrt(np.vdot(data.X, data.X) / len(data.X)))
            self._centred = all(is_centred(C) for C in data.similarities)
            solver_blocks = [
                self._block(data.X[rows], C)
                for rows, C in zip(data.blocks, data.similarities, strict=True)
            ]
            compression = None if self.compression == "auto" else float(self.compression)
            solution = solve_posterior(solver_blocks, compression, self.offset)
            self.gain_ = solution.gain
            self.offset_ = solution.offset
            self.noise_ = solution.noise
            self.compression_ = solution.compression
            self._condition_on(data, solver_blocks)
        self.n_iter_ = solution.n_iter
        self.loss_ = solution.criterion
        if not solution.converged:
            warnings.warn(
                f"The likelihood was still rising after {solution.n_iter} steps. Fix the "
                "compression, or rescale stimuli of very different strengths.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    @property
    def modes_(self) -> Array:
        """Z's eigenvectors, modes × channels, in the order of ``gains_``."""
        check_is_fitted(self)
        return self._modes

    @property
    def diagonal_(self) -> Array:
        """Z's diagonal: the gain of each channel."""
        return self.circuit().diagonal()

    def circuit(self) -> Circuit:
        """The fitted Z, as a diagonal plus rank-1 terms."""
        resting_gain = np.sqrt(self.gain_)
        base = np.full(self.n_features_in_, resting_gain)
        return Circuit(base, self.gains_ - resting_gain, self.modes_)

    def predict_responses(self, X: Any, return_variance: bool = False) -> Any:
        """Predict the output's responses, with their uncertainty if asked.

        Args:
            X: stimuli × input channels.
            return_variance: whether to also return each stimulus's predictive variance, noise
                included, summed over the channels. Divide it by their number for the variance of
                one channel.

        Returns:
            Stimuli × output channels, in the units of y; or that and the variances.
        """
        X = self._new_inputs(X)
        responses = self._responses(X)
        if not return_variance:
            return responses
        inputs, features = self._inputs_and_features(X)
        prior = self.gain_ * np.einsum("mn,mn->m", inputs, inputs) + self.offset_
        learnt = np.einsum("mi,mi->m", features @ self._learnt, features)
        noise = self.noise_
        if self._centred:
            # Centring adds the noise of the training mean.
            n_training_rows = self._anchors.shape[1]
            noise *= 1 + 1 / n_training_rows
        return responses, (np.maximum(prior - learnt, 0) + noise) / self.target_scale_

    def predict_anchored(self, X: Any) -> Array:
        """Predict the similarity of new stimuli to the recorded output of the training stimuli.

        Args:
            X: stimuli × input channels.

        Returns:
            Stimuli × training rows.
        """
        _, features = self._inputs_and_features(self._new_inputs(X))
        return features @ self._anchors

    def predict_by_modes(self, X: Any, counts: Sequence[int]) -> Iterator[Array]:
        """Predict the similarity with only the modes of largest change in gain.

        Args:
            X: stimuli × input channels.
            counts: the numbers of modes to keep. The others get the resting gain. The constant's
                share is not a mode, and is always kept.

        Yields:
            Stimuli × stimuli, for each count.
        """
        inputs, features = self._inputs_and_features(self._new_inputs(X))
        of_modes = np.append(self._change.diagonal()[:-1], 0)
        of_constant = self._change - np.diag(of_modes)
        at_rest = self.gain_ * inputs @ inputs.T + self.offset_
        at_rest += features @ of_constant @ features.T
        for k in counts:
            predicted = (features[:, :k] * of_modes[:k]) @ features[:, :k].T
            predicted += at_rest
            yield predicted

    def reported(self) -> dict[str, float]:
        """The four fitted numbers, which a run gives as metrics."""
        return {
            "gain": self.gain_,
            "offset": self.offset_,
            "noise": self.noise_,
            "compression": self.compression_,
        }

    def capabilities(self) -> Capabilities:
        """What a run may ask of this model."""
        constant = " plus a constant" if self.offset else ""
        inputs = "the input"
        if self.compression != 0:
            inputs += " (with strong stimuli compressed)"
        return Capabilities.of(
            self,
            needs_channels=False,
            description=(
                "the linear circuit expected under a Gaussian model, in which each output channel "
                f"was a random read-out of {inputs}{constant} plus noise, and whose parameters "
                "maximised the likelihood of the output's similarities"
            ),
            advice=(
                "The posterior model allows for noise in the output, and has no λ to search. To "
                "test the post's own loss, use model=free."
            ),
            check_params=self._check_params,
        )

    def theory(self) -> Theory:
        """What the fit builds in, and the equations that hold at its optimum."""
        whole = self.circuit()
        g, resting_gain = self.gain_, float(np.sqrt(self.gain_))

        def parts(k: int) -> Circuit:
            others = Circuit(whole.base, whole.weights[k:], whole.modes[k:])
            return Circuit(others.diagonal(), whole.weights[:k], whole.modes[:k])

        return Theory(
            imposes=frozenset({"symmetry", "orthogonal_modes", "eigenvectors"}),
            parts=parts,
            resting_gain=resting_gain,
            equations=Equations(
                change_of_gain=lambda mu: np.sqrt(np.maximum(g - g * g * mu, 0)) - resting_gain,
                eigenvalue=lambda weights: (g - (resting_gain + weights) ** 2) / g**2,
                squared_weight=lambda weights: (resting_gain + weights) ** 2 - g,
                residual=self._whitened_residual,
            ),
        )

    def _whitened_residual(self, X: Array, C: Array) -> tuple[Array, Array]:
        """X̃, and Σ⁻¹(Σ − C)Σ⁻¹ within its span, on which alone the modes depend."""
        block = self._block(X, C)
        inputs = self._compressed(X)
        axes, _, _ = factorise(inputs)
        weights = self._solve(block, axes)
        return inputs, axes @ (weights.T @ (axes - block.observed @ weights)) @ axes.T

    def _check_params(self) -> None:
        q: Any = self.compression
        is_auto = isinstance(q, str) and q == "auto"
        is_number = isinstance(q, Real) and not isinstance(q, bool)
        if not (is_auto or (is_number and 0 <= q <= 1)):
            raise InputError(f"compression must be a number from 0 to 1, or 'auto', not {q!r}.")
        check_flag("offset", self.offset)
        check_choice("target", self.target, checks.TARGETS)
        check_flag("scale_target", self.scale_target)

    def _block(self, X: Array, C: Array) -> Block:
        if self.target == "precomputed":
            C = _clipped(C)
        return Block(X, log_sizes(X, self._typical_norm), C, self._centred)

    def _solve(self, block: Block, right: Array) -> Array:
        """Σ⁻¹ times a matrix with a row for each stimulus of the block."""
        return block.solve((self.gain_, self.offset_, self.noise_, self.compression_), right)

    def _compressed(self, X: Array) -> Array:
        factors = np.exp(-self.compression_ * log_sizes(X, self._typical_norm))
        return X * factors[:, None] - self._centre

    def _condition_on(self, data: CheckedData, solver_blocks: list[Block]) -> None:
        """Find and store the posterior of the read-outs, given the four numbers."""
        self._centre = np.zeros(1)
        if self._centred:
            self._centre = self._compressed(data.X).mean(axis=0)
        inputs = self._compressed(data.X)
        if not inputs.any():
            raise InputError("X is the same for every stimulus. Check the input responses.")

        # The modes are not known yet, so these features lie along the inputs' principal axes.
        left, s, basis = factorise(inputs)
        features = self._with_constant(np.sqrt(self.gain_) * left * s)
        weights, anchors = np.empty_like(features), np.empty_like(features)
        for rows, block in zip(data.blocks, solver_blocks, strict=True):
            weights[rows] = self._solve(block, features[rows])
            anchors[rows] = block.observed @ weights[rows]
        n_blocks = len(data.blocks)
        learnt = weights.T @ features / n_blocks
        change = weights.T @ anchors / n_blocks - learnt
        change = (change + change.T) / 2

        changes_of_squares, vectors = np.linalg.eigh(change[:-1, :-1])
        gains = np.sqrt(self.gain_ * np.maximum(1 + changes_of_squares, 0))
        order = np.argsort(-np.abs(gains - np.sqrt(self.gain_)), kind="stable")
        modes = basis.vectors(vectors.T[order])
        signs = orientation(modes)
        self.gains_ = gains[order]
        self._modes = modes * signs[:, None]

        to_modes = np.eye(len(change))
        to_modes[:-1, :-1] = vectors[:, order] * signs
        self._change = to_modes.T @ change @ to_modes
        self._learnt = to_modes.T @ learnt @ to_modes
        self._anchors = (anchors @ to_modes).T
        self._read_out = None
        if self.target == "responses":
            scale = np.sqrt(self.target_scale_) / n_blocks
            self._read_out = (weights @ to_modes).T @ data.y * scale

    def _with_constant(self, drives: Array) -> Array:
        return np.c_[drives, np.full(len(drives), np.sqrt(self.offset_))]

    def _inputs_and_features(self, X: Array) -> tuple[Array, Array]:
        """The compressed inputs (stimuli × channels), and their features (stimuli × (r + 1))."""
        inputs = self._compressed(X)
        return inputs, self._with_constant(np.sqrt(self.gain_) * inputs @ self._modes.T)

    def _apply(self, X: Array) -> Array:
        return self.circuit().apply(self._compressed(X))

    def _responses(self, X: Array) -> Array:
        if self._read_out is None:
            raise InputError(
                "This model was fitted to a similarity matrix, so it has no output channels to "
                "predict. Fit it to responses, or use predict_anchored."
            )
        _, features = self._inputs_and_features(X)
        return features @ self._read_out / np.sqrt(self.target_scale_)

    def _similarity(self, X: Array, X2: Array) -> Array:
        inputs, features = self._inputs_and_features(X)
        inputs2, features2 = (inputs, features) if X2 is X else self._inputs_and_features(X2)
        prior = self.gain_ * inputs @ inputs2.T + self.offset_
        return prior + features @ self._change @ features2.T


def _clipped(C: Array) -> Array:
    """The nearest matrix with no negative eigenvalue, since only such a one has a likelihood."""
    values, vectors = np.linalg.eigh(C)
    least, largest = values[0], values[-1]
    if largest <= 0:
        raise InputError(
            "The similarity matrix has no positive eigenvalue. Give inner products, with their "
            "diagonal; for distances, set output_kind=dissimilarity."
        )
    if least >= 0:
        return C
    if least < -1e-6 * largest:
        warnings.warn(
            f"The similarity matrix has negative eigenvalues, down to {least / largest:.2g} "
            "of its largest. No responses have such a similarity, so they were set to 0.",
            ConnfitWarning,
            stacklevel=2,
        )
    return (vectors * np.maximum(values, 0)) @ vectors.T
