"""The gains-only circuit."""

from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit.estimators.base import BaseConnectivity, Training
from connfit.estimators.contract import Theory
from connfit.solvers.circuit import Circuit
from connfit.solvers.diagonal import DiagonalSolution, solve_diagonal
from connfit.solvers.iteration import Solution


class DiagonalConnectivity(BaseConnectivity):
    """The circuit Z = diag(d) that minimises ``½‖X Z² Xᵀ − C‖² + (λ/2)‖d − 1‖²``.

    The optimum is unique, and obeys ``dᵢ = 1 / (1 + 2xᵢᵀExᵢ/λ)``, where xᵢ is channel i's
    responses and E the residual. Parameters are those of ``FreeConnectivity``.

    Attributes:
        diagonal_: the gains d.
        dual_gap_: a proven bound on (loss − minimum) / loss.
        lam_, lam_relative_, loss_, n_iter_, connectivity_, target_scale_: as for the free model.
    """

    advice = (
        "The diagonal model asks whether a gain for each channel is enough. To predict new "
        "stimuli, try model=posterior."
    )
    diagonal_: Array

    def theory(self) -> Theory:
        return Theory(
            imposes=frozenset({"symmetry", "two_terms"}),
            parts=lambda _: self.circuit(),
            equations=self._equations(),
        )

    def circuit(self) -> Circuit:
        return Circuit(self.diagonal_, np.empty(0), np.empty((0, len(self.diagonal_))))

    def _solve(self, data: Training, lam: float, start: Any, tol: float) -> tuple[Solution, Any]:
        solution = solve_diagonal(data.problem, lam, self.solver, tol, self._max_iter(), start)
        self.diagonal_, self.dual_gap_ = solution.diagonal, solution.error
        return solution, solution

    def _restart(self, data: Training) -> DiagonalSolution:
        return DiagonalSolution(
            lam=self.lam_ / data.problem.unit, loss=np.nan, error=np.nan, n_iter=0,
            diagonal=np.maximum(np.abs(self.diagonal_), 1e-12),
        )  # fmt: skip
