"""What the three models share: validation, fitting at one λ or along a path, and scoring."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit._stored import Versioned
from connfit.evaluation.scores import matching_scale, offdiagonal_r2, similarity
from connfit.solvers.circuit import Circuit
from connfit.solvers.iteration import Solution
from connfit.solvers.subspace import Problem, reduce

SOLVERS = ("newton", "lbfgs", "linear")
AUTO_LAM = 0.01


@dataclass(frozen=True, eq=False)
class Training:
    """Checked training data, with the one factorisation that every λ shares."""

    X: Array
    y: Array
    blocks: list[Index]
    similarities: list[Array]
    problem: Problem


class BaseConnectivity(Versioned, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A model supplies ``_solve``, ``_restart`` and ``_circuit``."""

    _tolerances = (1e-10, 1e-8)  # for newton and for lbfgs
    _error_name = "relative duality gap"

    def __init__(
        self,
        lam: float | str = "auto",
        *,
        solver: str = "newton",
        target: str = "responses",
        scale_target: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self.lam = lam
        self.solver = solver
        self.target = target
        self.scale_target = scale_target
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start

    def fit(self, X: Any, y: Any, blocks: Any = None) -> Self:
        """Fit the circuit.

        Args:
            X: stimuli × input channels.
            y: stimuli × output channels, so that C = y yᵀ; or C itself, if ``target`` says so.
            blocks: an id per row. Rows that share one form a pair (X_k, C_k), such as a trial,
                and the data term is the mean over the pairs.
        """
        self._check_params()
        width = self.n_features_in_ if self.warm_start and hasattr(self, "lam_") else None
        data = self._prepare(X, y, blocks)
        checks.check_structure(data.y, self.target)
        lam = AUTO_LAM * data.problem.unit if self.lam == "auto" else float(self.lam)
        start = self._restart(data) if width == self.n_features_in_ else None
        self._fit_at(data, lam, start, self._tol())
        return self

    def path(self, X: Any, y: Any, lams: Iterable[float], blocks: Any = None) -> Iterator[Self]:
        """Yield a fitted copy for each λ, from one factorisation, each started from the last.

        Decreasing order is the quickest. This estimator itself is left as it is.
        """
        template = clone(self)
        template._check_params()
        data = template._prepare(X, y, blocks)
        start = None
        for lam in lams:
            checks.check_positive("Each λ", lam)
            model = copy.copy(template)
            model.lam = float(lam)
            start = model._fit_at(data, float(lam), start, template._path_tol())
            yield model

    def transform(self, X: Any) -> Array:
        """The circuit's responses, X Zᵀ."""
        check_is_fitted(self)
        return self._apply(checks.check_inputs(self, X))

    def predict_similarity(self, X: Any, X2: Any = None) -> Array:
        """X ZᵀZ Xᵀ, or the cross block X ZᵀZ X2ᵀ."""
        check_is_fitted(self)
        X = checks.check_inputs(self, X)
        return self._similarity(X, X if X2 is None else checks.check_inputs(self, X2))

    def score(self, X: Any, y: Any) -> float:
        """R² of the predicted similarity over the off-diagonal pairs of these stimuli."""
        predicted = self.predict_similarity(X)
        observed = similarity(checks.check_target(X, y, self.target), self.target)
        return offdiagonal_r2(self.target_scale_ * observed, predicted)

    @property
    def connectivity_(self) -> Array:
        """The dense N × N circuit Z, built anew on each access."""
        check_is_fitted(self)
        return self._circuit().dense()

    def _apply(self, X: Array) -> Array:
        return self._circuit().apply(X)

    def _similarity(self, X: Array, X2: Array) -> Array:
        outputs = self._apply(X)
        return outputs @ (outputs if X2 is X else self._apply(X2)).T

    def _circuit(self) -> Circuit:
        raise NotImplementedError

    def _solve(self, data: Training, lam: float, start: Any, tol: float) -> tuple[Solution, Any]:
        """Set the model's own attributes. Return its solution and a start for the next λ."""
        raise NotImplementedError

    def _restart(self, data: Training) -> Any:
        """The present fit, as a start on these data."""
        raise NotImplementedError

    def _check_params(self) -> None:
        if not (isinstance(self.lam, str) and self.lam == "auto"):
            checks.check_positive("lam (λ)", self.lam, " or 'auto'")
        checks.check_choice("solver", self.solver, SOLVERS)
        checks.check_choice("target", self.target, checks.TARGETS)
        checks.check_flag("scale_target", self.scale_target)
        checks.check_flag("warm_start", self.warm_start)
        if self.tol is not None:
            checks.check_positive("tol", self.tol, " or None")
        if self.max_iter is not None:
            checks.check_count("max_iter", self.max_iter, 1, " or None")

    def _tol(self) -> float:
        return self.tol or self._tolerances[self.solver == "lbfgs"]

    def _path_tol(self) -> float:
        return self._tol()

    def _max_iter(self) -> int:
        return self.max_iter or (5000 if self.solver == "lbfgs" else 200)

    def _prepare(self, X: Any, y: Any, blocks: Any) -> Training:
        inputs = checks.check_inputs(self, X, reset=True)
        y = checks.check_target(X, y, self.target)
        checks.check_fittable(inputs)
        rows = checks.block_rows(blocks, len(y))
        similarities = [similarity(y, self.target, block) for block in rows]
        self.target_scale_ = 1.0
        if self.scale_target:
            self.target_scale_ = matching_scale(inputs, sum(np.trace(C) for C in similarities))
            similarities = [self.target_scale_ * C for C in similarities]
        return Training(inputs, y, rows, similarities, reduce(inputs, similarities, rows))

    def _fit_at(self, data: Training, lam: float, start: Any, tol: float) -> Any:
        unit = data.problem.unit
        solution, following = self._solve(data, lam / unit, start, tol)
        if start is not None and self.solver == "newton" and solution.error > tol:
            # A start from other data or a far λ can be worse than none.
            solution, following = self._solve(data, lam / unit, None, tol)
        self.lam_, self.lam_relative_ = lam, lam / unit
        self.loss_, self.n_iter_ = solution.loss * unit, solution.n_iter
        if self.solver != "linear" and not solution.error <= tol:
            warnings.warn(
                f"The {self.solver} solver stopped after {solution.n_iter} steps with a "
                f"{self._error_name} of {solution.error:.1e}, above tol={tol:.0e}, at "
                f"λ/s₁⁴ = {lam / unit:.1e}. Raise max_iter, use a larger λ, or rescale channels "
                "of very different sizes.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return following

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "lam_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        return tags
