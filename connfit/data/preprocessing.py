"""Centring, scaling and adjusting a population, learnt from its training stimuli alone."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from connfit._arrays import Array, Index
from connfit._checks import check_choice, check_flag
from connfit._stored import Versioned
from connfit._validation import TARGETS, block_rows, check_fittable, check_inputs, check_target
from connfit.errors import InputError
from connfit.estimators.similarity import similarity
from connfit.solvers.posterior import Block, is_centred, log_sizes, solve_posterior

# An adjusted input keeps at least this share of the variance that the output has over stimuli.
_LEAST_SHARE = 0.01


class Preprocessor(Versioned, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Centre, then scale, then divide by the root mean square of the training entries.

    With ``adjust``, a last step takes over three jobs that would otherwise fall to the circuit: it
    compresses strong stimuli, sets the overall gain, and adds a constant column, from which the
    circuit can make a response that all stimuli share. A stimulus x becomes
    ``[gain·x·(‖x‖/ρ)^−q, constant]``, where ρ is the root mean square of the training norms. The
    three numbers are those under which the output's similarity is most likely, as in
    ``PosteriorConnectivity``. So this step needs ``y``, and its result is in the units of ``y``.
    ``Preprocessor(adjust=True)`` is what ``preprocess="auto"`` does to a run's input.

    Args:
        center: ``"none"``, ``"stimulus"`` (remove each row's mean over channels), ``"channel"``
            (remove each channel's training mean) or ``"both"``.
        scale: ``"none"``, ``"stimulus"`` or ``"channel"``: divide by that standard deviation.
            A row or channel that does not vary is left unscaled.
        rms: whether to divide by the root mean square.
        adjust: whether to take the last step. The result then has one column more than X.
        target: what ``y`` is, for that step: ``"responses"``, or ``"precomputed"`` if it is the
            similarity matrix itself.

    Attributes:
        mean_, scale_: what is subtracted from each channel, and what it is then divided by.
        gain_, compression_, constant_: the three numbers of ``adjust``. The compression q runs
            from 0 (none) to 1 (all stimuli become equally strong).
        channels_: set by a run whose input channels have names. A DataFrame's columns are then
            taken by name, and an array's by position.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X = rng.random((30, 8))
        >>> Preprocessor(adjust=True).fit_transform(X, X @ rng.normal(size=(8, 20))).shape
        (30, 9)
    """

    channels_: list[str] | None
    # For a preprocessor that was stored without these.
    adjust = False
    target = "responses"
    n_constant_columns_ = 0

    def __init__(
        self,
        center: str = "none",
        scale: str = "none",
        rms: bool = True,
        *,
        adjust: bool = False,
        target: str = "responses",
    ) -> None:
        self.center = center
        self.scale = scale
        self.rms = rms
        self.adjust = adjust
        self.target = target

    def fit(self, X: Any, y: Any = None, blocks: Any = None) -> Self:
        """Learn from the training stimuli.

        Args:
            X: stimuli × input channels.
            y, blocks: as for a model's ``fit``. Only ``adjust`` uses them.
        """
        self.check_params()
        inputs = check_inputs(self, X, reset=True)
        self._learn(inputs)
        if self.adjust:
            outputs = check_target(X, y, self.target)
            self._learn_adjustment(self.applied_to(inputs), outputs, blocks)
        return self

    def transform(self, X: Any) -> Array:
        """Stimuli × channels, with the constant as one more column if there is one."""
        check_is_fitted(self)
        return self.applied_to(check_inputs(self, self._by_name(X)))

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        check_is_fitted(self)
        names = super().get_feature_names_out(self.channels_ or input_features)
        return np.append(names, "constant") if self.n_constant_columns_ else names

    def check_params(self) -> None:
        check_choice("preprocess.center", self.center, ("none", "stimulus", "channel", "both"))
        check_choice("preprocess.scale", self.scale, ("none", "stimulus", "channel"))
        check_flag("preprocess.rms", self.rms)
        check_flag("preprocess.adjust", self.adjust)
        check_choice("target", self.target, TARGETS)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = bool(self.adjust)
        tags.target_tags.multi_output = True
        return tags

    # A run takes the same steps one at a time, on arrays that it has checked already.

    def learnt_from(self, X: Array) -> Self:
        """A copy that has learnt to centre and scale, and not yet to adjust."""
        return clone(self).set_params(adjust=False)._learn(X)

    def adjusted_to(self, scaled: Array, y: Array, target: str, blocks: Index | None) -> Self:
        """A copy that has also learnt to adjust. ``scaled`` is what this one made of X."""
        adjusted = copy.copy(self).set_params(adjust=True, target=target)
        adjusted._learn_adjustment(scaled, y, blocks)
        return adjusted

    def adjusted_like(self, other: "Preprocessor", scaled: Array) -> Self:
        """The same, but with the three numbers that another has learnt."""
        adjusted = copy.copy(self).set_params(adjust=True, target=other.target)
        adjusted._set_adjustment(
            scaled, other.gain_, other.compression_, other.constant_, other.centred_
        )
        return adjusted

    def applied_to(self, X: Array) -> Array:
        """``transform``, without its checks. It always gives an array."""
        X = self._by_stimulus(X) - self.mean_
        X /= self.scale_
        return self.adjustment_of(X) if self.n_constant_columns_ else X

    def adjustment_of(self, scaled: Array) -> Array:
        """The last step alone, for inputs that have been centred and scaled."""
        adjusted = np.empty((len(scaled), scaled.shape[1] + 1))
        adjusted[:, :-1] = self.gain_ * (self._compressed(scaled) - self.compressed_mean_)
        adjusted[:, -1] = self.constant_
        return adjusted

    def _learn_adjustment(self, scaled: Array, y: Array, blocks: Any) -> None:
        check_fittable(scaled)
        rows = block_rows(blocks, len(scaled))
        similarities = [similarity(y, self.target, block) for block in rows]
        centred = all(is_centred(C) for C in similarities)
        if self.target == "precomputed":
            similarities = [_without_negative_part(C) for C in similarities]
        if not any(C.any() for C in similarities):
            raise InputError(
                "The input cannot be adjusted to an output whose similarity is zero. Check the "
                "output, or use preprocess=rms."
            )
        sizes = log_sizes(scaled, _typical_norm(scaled))
        solution = solve_posterior(
            [
                Block(scaled[block], sizes[block], C, centred)
                for block, C in zip(rows, similarities, strict=True)
            ],
            compression=None,
            offset=True,
        )
        # The solution's gain and offset act on similarities, which are products of two responses.
        gain = float(np.sqrt(max(solution.gain, _least_gain(scaled, similarities))))
        constant = float(np.sqrt(solution.offset))
        self._set_adjustment(scaled, gain, solution.compression, constant, centred)

    def _set_adjustment(
        self, scaled: Array, gain: float, compression: float, constant: float, centred: bool
    ) -> None:
        self.gain_, self.compression_, self.constant_ = gain, compression, constant
        self.typical_norm_, self.n_constant_columns_ = _typical_norm(scaled), 1
        # Compression moves the mean, which must stay at zero if the output's is.
        self.centred_ = centred
        self.compressed_mean_ = self._compressed(scaled).mean(axis=0) if centred else np.zeros(1)

    def _compressed(self, scaled: Array) -> Array:
        factors = np.exp(-self.compression_ * log_sizes(scaled, self.typical_norm_))
        return scaled * factors[:, None]

    def _learn(self, X: Array) -> Self:
        self.channels_, self.n_features_in_, self.n_constant_columns_ = None, X.shape[1], 0
        X = self._by_stimulus(X)
        self.mean_ = X.mean(axis=0) if self.center in ("channel", "both") else np.zeros(1)
        self.scale_ = np.ones(1)
        if self.scale == "channel":
            spread = _spread(X, axis=0)[0]
            # A silent channel gets a typical scale, so that results do not depend on the units.
            self.scale_ = np.where(spread > 0, spread, np.sqrt(np.mean(spread**2)) or 1.0)
        if self.rms:
            scaled = (X - self.mean_) / self.scale_
            self.scale_ = self.scale_ * (np.sqrt(np.vdot(scaled, scaled) / X.size) or 1.0)
        return self

    def _by_name(self, X: Any) -> Any:
        """A DataFrame's columns in the order of a run's channels, if both have names."""
        labels = list(getattr(X, "columns", ()))
        if not labels or hasattr(self, "feature_names_in_"):
            # An array needs no ordering, and scikit-learn checks the names that it has seen.
            return X
        if self.channels_ is None:
            return np.asarray(X) if any(isinstance(label, str) for label in labels) else X
        names = [str(label) for label in labels]
        # Columns numbered from 0 are pandas' default, unless the channels have just those names.
        unnamed = labels == list(range(len(labels))) and set(names) != set(self.channels_)
        if unnamed or names == self.channels_:
            return np.asarray(X)
        if len(set(names)) < len(names) or len(set(self.channels_)) < len(self.channels_):
            raise InputError(
                "Several channels share a name, so they cannot be taken by name. Pass an array "
                "with the channels in the order of the fit."
            )
        position = {name: i for i, name in enumerate(names)}
        missing = [name for name in self.channels_ if name not in position]
        if missing:
            raise InputError(
                f"X lacks {len(missing)} of the model's channels, such as {missing[0]!r}. Name its "
                "columns as they were in the fit, or pass an array with them in that order."
            )
        return np.asarray(X)[:, [position[name] for name in self.channels_]]

    def _by_stimulus(self, X: Array) -> Array:
        if self.scale == "stimulus":
            spread = _spread(X, axis=1)
            X = X / np.where(spread > 0, spread, 1.0)
        return X - X.mean(axis=1, keepdims=True) if self.center in ("stimulus", "both") else X


def _typical_norm(X: Array) -> float:
    return float(np.sqrt(np.vdot(X, X) / len(X)))


def _least_gain(X: Array, similarities: list[Array]) -> float:
    """The factor on X Xᵀ at which the stimuli differ by a set share of what they do in C.

    If the layers are unrelated, the most likely gain is zero. The circuit would then be left
    without an input, and could only fit by amplifying it a thousandfold.
    """
    output_variance = np.mean([C.diagonal().mean() - C.mean() for C in similarities])
    input_variance = X.var(axis=0).sum()
    return float(_LEAST_SHARE * output_variance / input_variance) if input_variance > 0 else 0.0


def _without_negative_part(C: Array) -> Array:
    """Only a similarity with no negative eigenvalue has a likelihood."""
    values, vectors = np.linalg.eigh(C)
    return (vectors * np.maximum(values, 0)) @ vectors.T if values[0] < 0 else C


def _spread(X: Array, axis: int) -> Array:
    """The standard deviation, and exactly 0 where it is only rounding."""
    spread = X.std(axis=axis, keepdims=True)
    return spread * (spread > 1e-12 * np.abs(X).max(axis=axis, keepdims=True))
