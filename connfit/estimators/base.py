"""What the models of the post's loss share: fitting at one λ, or along a path of them."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit._checks import check_choice, check_count, check_flag, check_positive
from connfit.errors import InputError
from connfit.estimators.circuit_model import PenalisedModel
from connfit.estimators.contract import Equations
from connfit.solvers.iteration import Solution
from connfit.solvers.subspace import Problem, reduce

SOLVERS = ("newton", "lbfgs", "linear")
# The solvers square and multiply their numbers, which must stay within the range of a float.
_RANGE = 1e60


@dataclass(frozen=True, eq=False)
class Training:
    """Checked training data, with the one factorisation that every λ shares."""

    X: Array
    y: Array
    blocks: list[Index]
    similarities: list[Array]
    problem: Problem


class BaseConnectivity(PenalisedModel):
    """A model supplies ``_solve``, ``_restart`` and ``circuit``."""

    # Also the value for a model that has no such parameter, or was stored before it had.
    center_output = False
    _tolerances = (1e-10, 1e-8)  # for newton and for lbfgs
    # A fit that is only to be scored stops after a Newton step that gains less than this share of
    # the loss.
    _scored = 1e-4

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
        self._fit_anew(X, y, blocks)
        self._warn_of_fit()
        return self

    def _fit_anew(self, X: Any, y: Any, blocks: Any) -> tuple[Training, Any]:
        """Fit, and return the checked data and the solution, from which other fits can start."""
        self._check_params()
        width = self.n_features_in_ if self.warm_start and hasattr(self, "lam_") else None
        data = self._prepare(X, y, blocks)
        checks.check_structure(data.y, self.target)
        start = self._restart(data) if width == self.n_features_in_ else None
        return data, self._fit_at(data, self._lam(data.problem.unit), start, self._tol())

    def _fit_on_path(self, data: Training, lam: float, start: Any) -> Any:
        return self._fit_at(data, lam, start, self._path_tol())

    def _similarity_path(
        self, X: Any, y: Any, lams: Iterable[float], blocks: Any, X_test: Array
    ) -> Iterator[Array]:
        self._check_params()
        return self._scored_path(self._prepare(X, y, blocks), lams, X_test)

    def _scored_path(self, data: Training, lams: Iterable[float], X_test: Array) -> Iterator[Array]:
        start, tol, enough = None, self._path_tol(), 0.0 if self.tol else self._scored
        for lam in lams:
            solution, start = self._solve(data, _relative(lam, data), start, tol, enough)
            if solution.n_iter >= self._max_iter():
                self._warn_unless_converged(solution, tol, data.problem)
            yield self._similarity(X_test, X_test)

    def _centred(self, outputs: Array) -> Array:
        return outputs - outputs.mean(axis=1, keepdims=True) if self.center_output else outputs

    def _apply(self, X: Array) -> Array:
        return self._centred(super()._apply(X))

    def _error_name(self) -> str:
        return "remaining relative decrease" if self.center_output else "relative duality gap"

    def _certify(self, solution: Solution) -> None:
        """Keep the duality gap, which a centred loss does not have."""
        self.dual_gap_ = solution.error
        if self.center_output:
            del self.dual_gap_

    def _equations(self, **own: Any) -> Equations:
        """The conditions of optimality under the free loss, but for those that a model replaces."""
        lam = self.lam_

        def change_of_gain(mu: Array) -> Array:
            coupling = 1 + 2 * mu / lam
            return 1 / np.where(coupling == 0, 1e-300, coupling) - 1

        free: dict[str, Any] = {
            "eigenvalue": lambda weights: 0.5 * lam * (1 / (1 + weights) - 1),
            "squared_weight": lambda weights: (1 + weights) ** 2 - 1,
        }
        return Equations(change_of_gain=change_of_gain, lam=lam, **(free | own))

    def _warn_of_fit(self) -> None:
        """Give the caveats that concern a final fit, and not each fit of a path."""

    def _solve(
        self, data: Training, lam: float, start: Any, tol: float, enough: float = 0.0
    ) -> tuple[Solution, Any]:
        """Set the model's own attributes. Return its solution and a start for the next λ.

        The solver may stop short of ``tol`` after a step that gained less than ``enough`` of
        the loss.
        """
        raise NotImplementedError

    def _restart(self, data: Training) -> Any:
        """The present fit, as a start on these data."""
        raise NotImplementedError

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("solver", self.solver, SOLVERS)
        check_choice("target", self.target, checks.TARGETS)
        check_flag("warm_start", self.warm_start)
        check_flag("center_output", self.center_output)
        if self.tol is not None:
            check_positive("tol", self.tol, " or None")
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter, 1, " or None")

    def _tol(self) -> float:
        return self.tol or self._tolerances[self.solver == "lbfgs"]

    def _path_tol(self) -> float:
        return self._tol()

    def _max_iter(self) -> int:
        return self.max_iter or (5000 if self.solver == "lbfgs" else 200)

    def _prepare(self, X: Any, y: Any, blocks: Any) -> Training:
        inputs, y, rows, similarities = self._checked(X, y, blocks)
        _check_sizes(inputs, similarities)
        if self.center_output and not _channels_differ(inputs):
            raise InputError(
                f"center_output needs channels that differ, and those of X (n_features="
                f"{inputs.shape[1]}) are all alike, so centring leaves nothing. Turn it off."
            )
        problem = reduce(inputs, similarities, rows)
        if self.solver == "newton" and not self.center_output and problem.is_at_rest():
            # A loss of zero is otherwise beyond certifying, as it cannot be told from rounding.
            problem = problem.at_rest()
        return Training(inputs, y, rows, similarities, problem)

    def _fit_at(self, data: Training, lam: float, start: Any, tol: float) -> Any:
        relative, start = _relative(lam, data), None if data.problem.precision.at_rest else start
        solution, following = self._solve(data, relative, start, tol)
        if start is not None and self.solver == "newton" and not solution.error <= tol:
            # A start from other data or a far λ can be worse than none.
            solution, following = self._solve(data, relative, None, tol)
        self.lam_, self.lam_relative_ = lam, relative
        self.loss_, self.n_iter_ = solution.loss * data.problem.unit, solution.n_iter
        self._warn_unless_converged(solution, tol, data.problem)
        return following

    def _warn_unless_converged(self, solution: Solution, tol: float, problem: Problem) -> None:
        if self.solver == "linear" or solution.error <= tol:
            return
        advice = "Raise max_iter, use a larger λ, or rescale channels of very different sizes."
        if solution.loss < 1e-16 * problem.precision.target**2:
            advice = (
                "The circuit fits C almost to rounding error, and so small a loss cannot be known "
                "more closely. A larger λ or tol avoids this warning."
            )
        warnings.warn(
            f"The {self.solver} solver stopped after {solution.n_iter} steps with a "
            f"{self._error_name()} of {solution.error:.1e}, above tol={tol:.0e}, at "
            f"λ/s₁⁴ = {solution.lam:.1e}. {advice}",
            ConvergenceWarning,
            stacklevel=5,
        )


def _relative(lam: float, data: Training) -> float:
    relative = float(lam) / data.problem.unit
    if not 1 / _RANGE < relative < _RANGE:
        raise InputError(
            f"λ = {lam:.3g} is out of all proportion to X, for which s₁⁴ = "
            f"{data.problem.unit:.3g}. Use a λ near that, or lam='auto'."
        )
    return relative


def _check_sizes(X: Array, similarities: list[Array]) -> None:
    flat = X.ravel(order="K")
    size = float(flat @ flat)
    if size < _RANGE**-2:
        raise InputError("X has values so small that the loss underflows. Rescale it.")
    if max(max(C.max(), -C.min()) for C in similarities) > size * _RANGE**0.5:
        raise InputError(
            "The output is over 1e15 times as large as the input. Put them in like units, or pass "
            "scale_target=True."
        )


def _channels_differ(X: Array) -> bool:
    return bool(np.ptp(X, axis=1).max() > 1e-5 * max(X.max(), -X.min()))
