"""The scikit-learn side of a circuit, which all of connfit's own models share."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit._checks import check_flag, check_positive
from connfit._stored import Versioned
from connfit.errors import ConnfitWarning
from connfit.estimators.contract import Capabilities, target_of
from connfit.estimators.similarity import matching_scale, offdiagonal_r2, similarity
from connfit.solvers.circuit import Circuit

# An output whose similarities are off by more than this factor seems to be in other units.
_OTHER_SCALE = 1.25


class Supervised(Versioned, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A transformer that needs an output to fit."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags


class CircuitModel(Supervised):
    """A subclass has a ``scale_target`` parameter, supplies two methods, and sets ``loss_``."""

    scale_target: bool

    def capabilities(self) -> Capabilities:
        """What this model can do. Each model states its own, and a subclass inherits it."""
        raise NotImplementedError

    def circuit(self) -> Circuit:
        """The fitted Z, as a diagonal plus rank-1 terms."""
        raise NotImplementedError

    def transform(self, X: Any) -> Array:
        """The circuit's responses, X Zᵀ."""
        check_is_fitted(self)
        return self._apply(checks.check_inputs(self, X))

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """X ZᵀZ Xᵀ, or the cross block X ZᵀZ X2ᵀ."""
        check_is_fitted(self)
        X = checks.check_inputs(self, X)
        return self._similarity(X, X if X2 is None else checks.check_inputs(self, X2))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predicted similarity over the off-diagonal pairs of these stimuli."""
        predicted, target = self.predict_similarity(X), target_of(self)
        observed = self.target_scale_ * similarity(checks.check_target(X, y, target), target)
        score = offdiagonal_r2(observed, predicted, sample_weight)
        if self.scale_target and np.trace(observed) > 0:
            factor = matching_scale(checks.check_inputs(self, X), np.trace(observed))
            matched = offdiagonal_r2(factor * observed, predicted, sample_weight)
            if max(factor, 1 / factor) > _OTHER_SCALE and matched > score + 0.1:
                warnings.warn(
                    f"R² is {score:.3g} on the scale of the training output, but this y's "
                    f"similarities are {1 / factor:.3g} times as large. If y is from another "
                    "condition, use connfit.compare_conditions, which refits the scale.",
                    ConnfitWarning,
                    stacklevel=2,
                )
        return score

    @property
    def connectivity_(self) -> Array:
        """The dense N × N circuit Z, built anew on each access."""
        check_is_fitted(self)
        return self.circuit().dense()

    def _apply(self, X: Array) -> Array:
        return self.circuit().apply(X)

    def _similarity(self, X: Array, X2: Array) -> Array:
        outputs = self._apply(X)
        return outputs @ (outputs if X2 is X else self._apply(X2)).T

    def _checked(
        self, X: Any, y: Any, blocks: Any
    ) -> tuple[Array, Array, list[Index], list[Array]]:
        """X, y, the rows of each block, and each block's C. This also sets ``target_scale_``."""
        inputs, target = checks.check_inputs(self, X, reset=True), target_of(self)
        y = checks.check_target(X, y, target)
        checks.check_fittable(inputs)
        rows = checks.block_rows(blocks, len(y))
        similarities = [similarity(y, target, block) for block in rows]
        self.target_scale_ = 1.0
        if self.scale_target:
            self.target_scale_ = matching_scale(inputs, sum(np.trace(C) for C in similarities))
            similarities = [self.target_scale_ * C for C in similarities]
        return inputs, y, rows, similarities

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "loss_")


class PenalisedModel(CircuitModel):
    """A model with a λ. A subclass supplies ``_prepare`` and ``_fit_on_path``."""

    lam: float | str
    _prepare: Callable[..., Any]
    _fit_on_path: Callable[..., Any]

    def path(self, X: Any, y: Any, lams: Iterable[float], blocks: Any = None) -> Iterator[Self]:
        """Yield a fitted copy for each λ, from one factorisation, each started from the last.

        Decreasing order is the quickest. This estimator itself is left as it is.
        """
        template = clone(self)
        template._check_params()
        data, start = template._prepare(X, y, blocks), None
        for lam in lams:
            check_positive("Each λ", lam)
            model = copy.copy(template)
            model.lam = float(lam)
            start = model._fit_on_path(data, float(lam), start)
            yield model

    def _check_params(self) -> None:
        if not (isinstance(self.lam, str) and self.lam == "auto"):
            check_positive("lam (λ)", self.lam, " or 'auto'")
        check_flag("scale_target", self.scale_target)

    def _lam(self, unit: float) -> float:
        return 0.01 * unit if self.lam == "auto" else float(self.lam)
