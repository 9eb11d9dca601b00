"""The gains-only circuit."""

from typing import Any

import numpy as np

from connfit._arrays import Array
from connfit._checks import check_flag
from connfit.estimators.contract import Capabilities, Theory
from connfit.estimators.similarity_loss import Accuracy, ReducedData, SimilarityLossModel
from connfit.solvers.circuit import Circuit
from connfit.solvers.diagonal import DiagonalSolution, GainLoss, solve_diagonal
from connfit.solvers.numerics import Solution


class DiagonalConnectivity(SimilarityLossModel):
    """The circuit Z = diag(d) that minimises ``½‖X Z² Xᵀ − C‖² + (λ/2)‖d − 1‖²``.

    X holds the input's responses, stimuli × channels, and C = y yᵀ is the output's similarity.
    The optimum is unique, and obeys the law ``dᵢ = 1 / (1 + 2xᵢᵀExᵢ/λ)``, where xᵢ is channel i's
    responses and E = X Z² Xᵀ − C.

    Args:
        lam: λ, which scales as the fourth power of the data. ``"auto"`` is 0.01·s₁⁴, where s₁
            is the top singular value of X.
        solver: ``"newton"``, ``"lbfgs"``, or ``"linear"`` for one Gauss-Newton step from d = 1.
        target: ``"responses"`` if y is stimuli × output channels, or ``"precomputed"`` if y is C.
        scale_target: ``True`` first scales y to the Frobenius norm of X, and ``False`` takes y as
            it is. ``"auto"`` scales y if X's channels are z-scored, as by ``StandardScaler``.
            Otherwise it does not, but warns if y's norm is under a third of X's, and refuses it
            under a tenth. Unless this is ``False``, y's channels lose their means if X's have none.
        tol: the relative duality gap to reach: 1e-10 by default, or 1e-8 for ``lbfgs``.
        max_iter: the most steps: 200 by default, or 5,000 for ``lbfgs``.
        warm_start: whether to start from the previous fit.
        inhibition_only: whether to keep every gain between 0 and 1. The optimum is still unique
            and certified. The law then holds for the gains below 1. ``solver="linear"`` clips its
            one step to that range.
        center_output: whether to take away each stimulus's mean over channels after the gains,
            for a target that is a covariance over channels. The law does not hold, a gain may be
            negative, and there is no ``dual_gap_``. ``connectivity_`` is Z, without the centring.

    Attributes:
        diagonal_: d, the gain of each channel.
        lam_: the λ that was used.
        lam_relative_: λ/s₁⁴, which does not depend on the data's units.
        loss_: the loss reached.
        dual_gap_: a proven bound on (loss − minimum) / loss, which allows for rounding.
        n_iter_: the steps taken.
        target_scale_: the factor that ``scale_target`` put on C.
        target_mean_: the mean that ``scale_target`` took from each channel of y, or 0.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(20, 3))
        >>> DiagonalConnectivity(lam=1e-3).fit(X, X * [2, 1, 0.5]).diagonal_.round(3).tolist()
        [2.0, 1.0, 0.5]
    """

    # The value for a model that was stored before it had this parameter.
    inhibition_only = False
    diagonal_: Array

    def __init__(
        self,
        lam: float | str = "auto",
        *,
        solver: str = "newton",
        target: str = "responses",
        scale_target: bool | str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        inhibition_only: bool = False,
        center_output: bool = False,
    ) -> None:
        super().__init__(lam, solver, target, scale_target, tol, max_iter, warm_start)
        self.inhibition_only = inhibition_only
        self.center_output = center_output

    def circuit(self) -> Circuit:
        """The fitted Z, which has no rank-1 terms."""
        return Circuit.of_gains(self.diagonal_)

    def capabilities(self) -> Capabilities:
        """What a run may ask of this model."""
        gain = "one gain between 0 and 1" if self.inhibition_only else "one gain"
        return Capabilities.of(
            self,
            adjusted_input=not self.center_output,
            description=self._description(
                f"a circuit with {gain} for each input channel", "the gains' distance from 1"
            ),
            advice=(
                "The diagonal model asks whether a gain for each channel is enough. To predict new "
                "stimuli, try model=posterior."
            ),
            check_params=self._check_params,
            similarity_path=self._similarity_path,
        )

    def theory(self) -> Theory:
        """What the fit builds in, and the equations that hold at its optimum."""
        obeys_law = not (self.inhibition_only or self.center_output)
        return Theory(
            imposes=frozenset({"symmetry", "two_terms"}),
            parts=lambda _: self.circuit(),
            equations=self._equations() if obeys_law else None,
        )

    def _check_params(self) -> None:
        super()._check_params()
        check_flag("inhibition_only", self.inhibition_only)

    def _solve(
        self, data: ReducedData, lam: float, start: Any, accuracy: Accuracy
    ) -> tuple[Solution, Any]:
        loss = GainLoss(data.problem, lam, self.inhibition_only, self.center_output)
        solution = solve_diagonal(
            loss, self.solver, accuracy.tol, self._max_iter(), start, accuracy.enough
        )
        self.diagonal_ = solution.diagonal
        self._keep_dual_gap(solution)
        return solution, solution

    def _restart(self, data: ReducedData) -> DiagonalSolution:
        gains = np.maximum(np.abs(self.diagonal_), 1e-12)
        return DiagonalSolution(lam=self.lam_ / data.problem.unit, diagonal=gains)
