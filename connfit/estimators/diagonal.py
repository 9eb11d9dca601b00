"""The gains-only circuit."""

from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit._checks import check_flag
from connfit.estimators.base import BaseConnectivity, Training
from connfit.estimators.contract import Capabilities, Theory
from connfit.solvers.circuit import Circuit
from connfit.solvers.diagonal import DiagonalSolution, solve_diagonal
from connfit.solvers.gains import GainLoss
from connfit.solvers.iteration import Solution


class DiagonalConnectivity(BaseConnectivity):
    """The circuit Z = diag(d) that minimises ``½‖X Z² Xᵀ − C‖² + (λ/2)‖d − 1‖²``.

    The optimum is unique, and obeys ``dᵢ = 1 / (1 + 2xᵢᵀExᵢ/λ)``, where xᵢ is channel i's
    responses and E the residual. Other parameters are those of ``FreeConnectivity``.

    Args:
        inhibition_only: keep every gain between 0 and 1. The optimum is still unique and
            certified. The law above then holds for the gains below 1. ``solver="linear"`` clips
            its one step to that range.
        center_output: take away each stimulus's mean over channels after the gains, for a target
            that is a covariance over channels. The law does not hold, a gain may be negative,
            and there is no ``dual_gap_``. ``connectivity_`` is Z, without the centring.

    Attributes:
        diagonal_: the gains d.
        dual_gap_: a proven bound on (loss − minimum) / loss.
        lam_, lam_relative_, loss_, n_iter_, connectivity_, target_scale_: as for the free model.
    """

    advice = (
        "The diagonal model asks whether a gain for each channel is enough. To predict new "
        "stimuli, try model=posterior."
    )
    # The value for a model that was stored before it had this parameter.
    inhibition_only = False
    diagonal_: Array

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
        inhibition_only: bool = False,
        center_output: bool = False,
    ) -> None:
        super().__init__(
            lam, solver=solver, target=target, scale_target=scale_target,
            tol=tol, max_iter=max_iter, warm_start=warm_start,
        )  # fmt: skip
        self.inhibition_only = inhibition_only
        self.center_output = center_output

    def capabilities(self) -> Capabilities:
        return Capabilities.of(
            self, check_params=self._check_params, similarity_path=self._similarity_path
        )

    def theory(self) -> Theory:
        lawful = not (self.inhibition_only or self.center_output)
        return Theory(
            imposes=frozenset({"symmetry", "two_terms"}),
            parts=lambda _: self.circuit(),
            equations=self._equations() if lawful else None,
        )

    def circuit(self) -> Circuit:
        return Circuit(self.diagonal_, np.empty(0), np.empty((0, len(self.diagonal_))))

    def _check_params(self) -> None:
        super()._check_params()
        check_flag("inhibition_only", self.inhibition_only)

    def _solve(
        self, data: Training, lam: float, start: Any, tol: float, enough: float = 0.0
    ) -> tuple[Solution, Any]:
        loss = GainLoss(data.problem, lam, self.inhibition_only, self.center_output)
        solution = solve_diagonal(loss, self.solver, tol, self._max_iter(), start, enough)
        self.diagonal_ = solution.diagonal
        self._certify(solution)
        return solution, solution

    def _restart(self, data: Training) -> DiagonalSolution:
        return DiagonalSolution(
            lam=self.lam_ / data.problem.unit, loss=np.nan, error=np.nan, n_iter=0,
            diagonal=np.maximum(np.abs(self.diagonal_), 1e-12),
        )  # fmt: skip
