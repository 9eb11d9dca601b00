"""What the models of the post's loss, ½‖E‖² + (λ/2)‖Z − I‖², share.

Each is fitted in three ways, from the most exact to the quickest: by ``fit``, along a ``path``,
or only to be scored in a search over λ.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from connfit import _validation as checks
from connfit._arrays import Array
from connfit._checks import check_choice, check_count, check_flag, check_positive
from connfit.errors import InputError
from connfit.estimators.base import CheckedData, PenalisedModel
from connfit.estimators.contract import Equations
from connfit.solvers.matched import solve_read_out
from connfit.solvers.numerics import TINY, Solution
from connfit.solvers.subspace import Problem, reduce

SOLVERS = ("newton", "lbfgs", "linear")
# The relative duality gap to reach, and the most steps to take, unless the user gives them.
NEWTON_TOL = 1e-10
LBFGS_TOL = 1e-8
NEWTON_MAX_ITER = 200
LBFGS_MAX_ITER = 5000
# The solvers square and multiply their numbers, which must stay within the range of a float.
_RANGE = 1e60


@dataclass(frozen=True, eq=False)
class ReducedData(CheckedData):
    """Checked data, with the one factorisation that every λ shares."""

    problem: Problem


@dataclass(frozen=True)
class Accuracy:
    """How closely one λ is to be fitted.

    Attributes:
        tol: the error to reach.
        on_path: whether the fit is one of a sequence.
        enough: the solver may stop short of ``tol`` after a step that gained less than this share
            of the loss. Such a fit is only to be scored.
    """

    tol: float
    on_path: bool = False
    enough: float = 0.0


class SimilarityLossModel(PenalisedModel):
    """A subclass supplies ``circuit``, ``_solve`` and ``_restart``."""

    # Also the value for a model that has no such parameter, or was stored before it had.
    center_output = False
    # The rotation onto the output's channels costs half as much as a fit, and most fits never
    # predict. So a fit keeps the training patterns and y, and leaves the list of the rotation's
    # factors empty until the model predicts or is stored. Both are None for a model that was fitted
    # to a similarity matrix, or stored before models could predict.
    _read_out: list[Array] | None = None
    _read_out_data: tuple[Array, Array] | None = None
    # A fit that is only to be scored stops after a Newton step that gains less than this share of
    # the loss.
    _enough_for_a_score = 1e-4

    def __init__(
        self,
        lam: float | str,
        solver: str,
        target: str,
        scale_target: bool | str,
        tol: float | None,
        max_iter: int | None,
        warm_start: bool,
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
            blocks: an id for each row. Rows that share one, such as those of a trial, are compared
                only with each other, and the data term is the mean over the blocks.

        Returns:
            This estimator.
        """
        data, fit = self._fit_anew(X, y, blocks)
        self._prepare_read_out(data, fit)
        self._warn_of_final_fit()
        return self

    def _solve(
        self, data: ReducedData, lam: float, start: Any, accuracy: Accuracy
    ) -> tuple[Solution, Any]:
        """Fit at λ/s₁⁴ = ``lam``, and set the model's own attributes.

        Returns:
            The solver's solution, and a start for the next λ.
        """
        raise NotImplementedError

    def _restart(self, data: ReducedData) -> Any:
        """The present fit, as a start on these data."""
        raise NotImplementedError

    def _warn_of_final_fit(self) -> None:
        """Give the caveats that concern a final fit, and not each fit of a path."""

    def _fit_anew(self, X: Any, y: Any, blocks: Any) -> tuple[ReducedData, Any]:
        """Fit, and return the data and a start, from which other fits can go on."""
        self._check_params()
        can_restart = self.warm_start and hasattr(self, "lam_")
        earlier_width = self.n_features_in_ if can_restart else None
        data = self._prepare(X, y, blocks)
        checks.check_structure(data.y, self.target)
        start = self._restart(data) if earlier_width == self.n_features_in_ else None
        lam = self._chosen_lam(data.problem.unit)
        return data, self._fit_at(data, lam, start, Accuracy(self._tol()))

    def _fit_on_path(self, prepared: ReducedData, lam: float, start: Any) -> Any:
        accuracy = Accuracy(self._path_tol(prepared.problem), on_path=True)
        fit = self._fit_at(prepared, lam, start, accuracy)
        self._prepare_read_out(prepared, fit)
        return fit

    def _prepare_read_out(self, data: ReducedData, fit: Any) -> None:
        self._read_out = self._read_out_data = None
        if self.target == "responses":
            self._read_out = []
            self._read_out_data = self._training_patterns(data, fit), data.y.copy()

    def _solved_read_out(self) -> list[Array] | None:
        if self._read_out == [] and self._read_out_data is not None:
            # The list is filled in place, since predicting must not replace a fitted attribute.
            self._read_out[:] = solve_read_out(*self._read_out_data)
        return self._read_out

    def __getstate__(self) -> dict[str, Any]:
        """A stored model holds the rotation, and not the training output."""
        self._solved_read_out()
        state = super().__getstate__()
        state.pop("_read_out_data", None)
        return state

    def _patterns(self, X: Array) -> Array:
        """X Zᵀ, in any orthonormal coordinates that hold it for all the training stimuli."""
        return self._apply(X)

    def _training_patterns(self, data: ReducedData, fit: Any) -> Array:
        """``_patterns`` of the training stimuli. ``fit`` is the start that ``_solve`` returned."""
        return self._patterns(data.X)

    def _responses(self, X: Array) -> Array:
        read_out = self._solved_read_out()
        if read_out is None:
            raise InputError(
                "This model cannot predict responses, because it was stored before connfit 0.4 "
                "and so holds nothing of the output's channels. Fit it again, or use transform or "
                "predict_similarity."
            )
        rotated = np.linalg.multi_dot([self._patterns(X), *read_out])
        return self._in_output_units(rotated)

    def _similarity_path(
        self, X: Any, y: Any, lams: Iterable[float], blocks: Any, X_test: Array
    ) -> Iterator[Array]:
        """The ``similarity_path`` of ``Capabilities``."""
        self._check_params()
        return self._scored_path(self._prepare(X, y, blocks), lams, X_test)

    def _scored_path(
        self, data: ReducedData, lams: Iterable[float], X_test: Array
    ) -> Iterator[Array]:
        accuracy = self._scoring_accuracy(data.problem)
        start = None
        for lam in lams:
            solution, start = self._solve(data, _relative_lam(lam, data.problem), start, accuracy)
            if solution.n_iter >= self._max_iter():
                self._warn_unless_converged(solution, accuracy.tol, data.problem)
            yield self._similarity(X_test, X_test)

    def _prepare(self, X: Any, y: Any, blocks: Any) -> ReducedData:
        data = self._check_data(X, y, blocks)
        _check_sizes(data)
        if self.center_output and not _channels_differ(data.X):
            raise InputError(
                f"center_output needs channels that differ, and those of X (n_features="
                f"{data.X.shape[1]}) are all alike, so centring leaves nothing. Turn it off."
            )
        problem = reduce(data.X, data.similarities, data.blocks)
        if self.solver == "newton" and not self.center_output and problem.is_at_rest():
            # A loss of zero is otherwise beyond certifying, as it cannot be told from rounding.
            problem = problem.at_rest()
        return ReducedData(**vars(data), problem=problem)

    def _fit_at(self, data: ReducedData, lam: float, start: Any, accuracy: Accuracy) -> Any:
        """Fit at one λ, set all fitted attributes, and return a start for the next λ."""
        problem = data.problem
        relative_lam = _relative_lam(lam, problem)
        if problem.precision.at_rest:
            start = None
        solution, next_start = self._solve(data, relative_lam, start, accuracy)
        if start is not None and self.solver == "newton" and not solution.error <= accuracy.tol:
            # A start from other data or a far λ can be worse than none.
            solution, next_start = self._solve(data, relative_lam, None, accuracy)
        self.lam_ = lam
        self.lam_relative_ = relative_lam
        self.loss_ = solution.loss * problem.unit
        self.n_iter_ = solution.n_iter
        self._warn_unless_converged(solution, accuracy.tol, problem)
        return next_start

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
        return self.tol or (LBFGS_TOL if self.solver == "lbfgs" else NEWTON_TOL)

    def _path_tol(self, problem: Problem) -> float:
        return self._tol()

    def _scoring_accuracy(self, problem: Problem) -> Accuracy:
        """A user who sets ``tol`` has every fit reach it."""
        enough = 0.0 if self.tol else self._enough_for_a_score
        return Accuracy(self._path_tol(problem), on_path=True, enough=enough)

    def _max_iter(self) -> int:
        return self.max_iter or (LBFGS_MAX_ITER if self.solver == "lbfgs" else NEWTON_MAX_ITER)

    def _centred(self, outputs: Array) -> Array:
        """Each row without its mean over channels, if the model centres its output."""
        return outputs - outputs.mean(axis=1, keepdims=True) if self.center_output else outputs

    def _apply(self, X: Array) -> Array:
        return self._centred(super()._apply(X))

    def _keep_dual_gap(self, solution: Solution) -> None:
        if self.center_output:
            # A centred loss has no gap, and that of an earlier fit must not remain.
            self.__dict__.pop("dual_gap_", None)
        else:
            self.dual_gap_ = float(solution.error)

    def _description(self, circuit: str, penalised: str) -> str:
        """The ``description`` of ``Capabilities``, for this kind of circuit and of penalty."""
        if self.center_output:
            circuit += " (after which each stimulus's mean over channels was removed)"
        method = "by minimising"
        if self.solver == "linear":
            method = "by a closed-form, first-order approximation to the minimum of"
        return (
            f"{circuit}, {method} the squared error of the predicted similarities plus a penalty, "
            f"of strength λ, on {penalised}"
        )

    def _equations(self, **own: Any) -> Equations:
        """The conditions of optimality under the free loss, but for a model's ``own`` fields."""
        lam = self.lam_

        def change_of_gain(mu: Array) -> Array:
            coupling = 1 + 2 * mu / lam
            return 1 / np.where(coupling == 0, TINY, coupling) - 1

        free = Equations(
            change_of_gain=change_of_gain,
            eigenvalue=lambda weights: 0.5 * lam * (1 / (1 + weights) - 1),
            squared_weight=lambda weights: (1 + weights) ** 2 - 1,
            lam=lam,
        )
        return replace(free, **own)

    def _error_name(self) -> str:
        return "remaining relative decrease" if self.center_output else "relative duality gap"

    def _warn_unless_converged(self, solution: Solution, tol: float, problem: Problem) -> None:
        if self.solver == "linear" or solution.error <= tol:
            return
        advice = "Raise max_iter, use a larger λ, or rescale channels of very different sizes."
        if solution.loss < 1e-16 * problem.precision.target_norm**2:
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


def _relative_lam(lam: float, problem: Problem) -> float:
    """λ/s₁⁴, which is the λ that the solvers take."""
    relative = float(lam) / problem.unit
    if not 1 / _RANGE < relative < _RANGE:
        raise InputError(
            f"λ = {lam:.3g} is out of all proportion to X, for which s₁⁴ = "
            f"{problem.unit:.3g}. Use a λ near that, or lam='auto'."
        )
    return relative


def _check_sizes(data: CheckedData) -> None:
    entries = data.X.ravel(order="K")
    input_size = float(entries @ entries)
    if input_size < _RANGE**-2:
        raise InputError("X has values so small that the loss underflows. Rescale it.")
    output_size = max(max(C.max(), -C.min()) for C in data.similarities)
    if output_size > input_size * _RANGE**0.5:
        raise InputError(
            "The output is over 1e15 times as large as the input. Put them in like units, or pass "
            "scale_target=True."
        )


def _channels_differ(X: Array) -> bool:
    return bool(np.ptp(X, axis=1).max() > 1e-5 * max(X.max(), -X.min()))
