"""The unconstrained circuit."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, orientation
from connfit.errors import InputError
from connfit.estimators.base import BaseConnectivity, Training
from connfit.estimators.contract import Theory
from connfit.solvers.circuit import Circuit
from connfit.solvers.dense import solve_dense
from connfit.solvers.free import FreeSolution, solve_free, solve_free_linear
from connfit.solvers.iteration import Solution

_LARGEST_COPY = 2**28  # bytes


class FreeConnectivity(BaseConnectivity):
    """The circuit Z that minimises ``½‖X ZᵀZ Xᵀ − C‖² + (λ/2)‖Z − I‖²``.

    The optimum is unique, symmetric and positive definite, and is the identity outside the span
    of X. The model keeps X in place of Z. Above 256 MB it keeps your array and not a copy, so
    do not change that array afterwards.

    Args:
        lam: λ, which scales as the fourth power of the data. ``"auto"`` is 0.01·s₁⁴, where s₁
            is the top singular value of X.
        solver: ``"newton"`` works in the span of X; ``"lbfgs"`` on all N² entries, assuming
            nothing; ``"linear"`` takes one Gauss-Newton step from I.
        target: ``"responses"`` (C = y yᵀ) or ``"precomputed"`` (y is C).
        scale_target: first scale y to the Frobenius norm of X.
        tol: the relative duality gap to reach: 1e-10 by default, or 1e-8 for ``lbfgs``.
        max_iter: the most steps: 200 by default, or 5,000 for ``lbfgs``.
        warm_start: start from the previous fit.

    Attributes:
        lam_, lam_relative_: λ and λ/s₁⁴.
        loss_, n_iter_: the loss reached and the steps taken.
        dual_gap_: a proven bound on (loss − minimum) / loss.
        gains_, modes_: Z's eigenvalues and eigenvectors (rows), the largest change from 1 first.
            Eigenvalues not listed are 1. For ``lbfgs`` they are those of Z's symmetric part.
        diagonal_, connectivity_: Z's diagonal, and Z.
        target_scale_: the factor that ``scale_target`` put on C.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X, y = rng.normal(size=(10, 30)), rng.normal(size=(10, 20))
        >>> FreeConnectivity().fit(X, y).dual_gap_ < 1e-9
        True
    """

    advice = (
        "The free model is the post's, so use it to test the post. To predict new stimuli, use "
        "model=posterior, which allows for noise and for a response shared by all stimuli."
    )
    # The modes are ``_mix @ _source``. ``_matrix`` is the dense Z that lbfgs found, else None.
    _mix: Array
    _source: Array
    _matrix: Array | None

    @property
    def modes_(self) -> Array:
        check_is_fitted(self)
        modes = self._mix @ self._checked_source()
        modes *= orientation(modes)[:, None]
        return modes

    @property
    def diagonal_(self) -> Array:
        return self._symmetric().diagonal()

    @property
    def connectivity_(self) -> Array:
        """The dense N × N circuit Z, built anew on each access."""
        check_is_fitted(self)
        return self._symmetric().dense() if self._matrix is None else self._matrix.copy()

    def circuit(self) -> Circuit:
        return self._symmetric() if self._matrix is None else Circuit.of(self._matrix)

    def theory(self) -> Theory:
        unconstrained = self._matrix is not None
        return Theory(
            imposes=frozenset({"orthogonal_modes"} | (set() if unconstrained else {"symmetry"})),
            tests_symmetry=unconstrained,
            equations=self._equations(whole_circuit=True),
        )

    def predict_by_modes(self, X: Any, counts: Sequence[int]) -> Iterator[Array]:
        """The predicted similarity with only the so many modes of largest change in gain."""
        check_is_fitted(self)
        X = checks.check_inputs(self, X)
        at_rest, drives = X @ X.T, (X @ self._checked_source().T) @ self._mix.T
        for k in counts:
            yield at_rest + (drives[:, :k] * (self.gains_[:k] ** 2 - 1)) @ drives[:, :k].T

    def _symmetric(self) -> Circuit:
        modes = self.modes_
        return Circuit(np.ones(modes.shape[1]), self.gains_ - 1, modes)

    def _apply(self, X: Array) -> Array:
        if self._matrix is not None:
            return X @ self._matrix.T
        source = self._checked_source()
        outputs = (((X @ source.T) @ self._mix.T * (self.gains_ - 1)) @ self._mix) @ source
        outputs += X
        return outputs

    def _sample(self) -> Array:
        return self._source[:, :: max(1, self._source.shape[1] // 32)]

    def _checked_source(self) -> Array:
        if self._witness is not None and not np.array_equal(self._sample(), self._witness):
            raise InputError(
                "The large array that this model was fitted on has since been changed in place. "
                "Fit again, on a copy if you need to change it."
            )
        return self._source

    def _solve(self, data: Training, lam: float, start: Any, tol: float) -> tuple[Solution, Any]:
        problem = data.problem
        solution: Solution
        if self.solver == "lbfgs":
            root = problem.unit**0.25
            pairs = [
                (data.X[rows] / root, C / root**2)
                for rows, C in zip(data.blocks, data.similarities, strict=True)
            ]
            solution = solve_dense(pairs, lam, tol, self._max_iter(), start)
            self._matrix = following = solution.matrix
            gains, vectors = np.linalg.eigh((following + following.T) / 2)
            mix, source = vectors.T, np.eye(len(gains))
        else:
            solution = (
                solve_free_linear(problem, lam)
                if self.solver == "linear"
                else solve_free(problem, lam, tol, self._max_iter(), start)
            )
            self._matrix, gains = None, solution.gains
            mix, source = solution.vectors.T @ problem.basis.mix, problem.basis.source
        order = np.argsort(-np.abs(gains - 1), kind="stable")
        self.gains_, self._mix, self.dual_gap_ = gains[order], mix[order], solution.error
        borrowed = source.nbytes > _LARGEST_COPY
        self._source = source if borrowed else source.copy()
        self._witness = self._sample().copy() if borrowed else None
        return solution, solution if self._matrix is None else self._matrix

    def _restart(self, data: Training) -> Any:
        if self.solver == "lbfgs":
            return self.connectivity_
        overlap = self._mix @ data.problem.basis.coordinates(self._source)
        change, vectors = np.linalg.eigh((overlap.T * (self.gains_ - 1)) @ overlap)
        return FreeSolution(
            lam=self.lam_ / data.problem.unit, loss=np.nan, error=np.nan, n_iter=0,
            gains=np.maximum(np.abs(1 + change), 1e-12), vectors=vectors,
        )  # fmt: skip
