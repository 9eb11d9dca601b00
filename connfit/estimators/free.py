"""The unconstrained circuit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, orientation
from connfit.errors import InputError
from connfit.estimators.base import BaseConnectivity, Training
from connfit.estimators.contract import Capabilities, Theory
from connfit.solvers.circuit import Circuit
from connfit.solvers.free import (
    FreeSolution,
    solve_centred,
    solve_dense,
    solve_free,
    solve_free_linear,
)
from connfit.solvers.free_dual import LARGE_RANK, ascend
from connfit.solvers.iteration import Solution
from connfit.solvers.threads import threads_for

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
        center_output: take away each stimulus's mean over channels after the circuit, for a
            target that is a covariance over channels. ``transform`` and ``predict_similarity``
            do so too. The fit is then a local minimum, with no ``dual_gap_``, and Z is not
            symmetric: it is I + J(A − I), where J centres and A is symmetric. ``gains_`` and
            ``modes_`` are those of A, which gives the same centred responses as Z.

    Attributes:
        lam_, lam_relative_: λ and λ/s₁⁴.
        loss_, n_iter_: the loss reached and the steps taken.
        dual_gap_: a proven bound on (loss − minimum) / loss, which allows for rounding. A fit
            that cannot show ``tol`` warns. A gap of 1 says that nothing could be shown.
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
        center_output: bool = False,
    ) -> None:
        super().__init__(
            lam, solver=solver, target=target, scale_target=scale_target,
            tol=tol, max_iter=max_iter, warm_start=warm_start,
        )  # fmt: skip
        self.center_output = center_output

    @property
    def modes_(self) -> Array:
        check_is_fitted(self)
        modes = self._mix @ self._checked_source()
        modes *= orientation(modes)[:, None]
        return modes

    @property
    def diagonal_(self) -> Array:
        check_is_fitted(self)
        return (
            self._factors().diagonal() if self._matrix is None else self._matrix.diagonal().copy()
        )

    @property
    def connectivity_(self) -> Array:
        """The dense N × N circuit Z, built anew on each access."""
        check_is_fitted(self)
        return self._factors().dense() if self._matrix is None else self._matrix.copy()

    def circuit(self) -> Circuit:
        return self._factors() if self._matrix is None else Circuit.of(self._matrix)

    def capabilities(self) -> Capabilities:
        return Capabilities.of(
            self,
            check_params=self._check_params,
            similarity_path=self._similarity_path,
            needs_channels=self.center_output,
        )

    def theory(self) -> Theory:
        if self.center_output:
            return Theory(imposes=frozenset({"orthogonal_modes"}))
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
        drives = (X @ self._checked_source().T) @ self._mix.T
        means = X.mean(axis=1)
        mode_means = self._mix @ self._source.mean(axis=1)
        at_rest = X @ X.T
        for k in counts:
            predicted = at_rest + (drives[:, :k] * (self.gains_[:k] ** 2 - 1)) @ drives[:, :k].T
            if self.center_output:
                shared = means + drives[:, :k] @ ((self.gains_[:k] - 1) * mode_means[:k])
                predicted -= X.shape[1] * np.outer(shared, shared)
            yield predicted

    def _factors(self) -> Circuit:
        modes = self.modes_
        sources = modes if self.center_output else None
        return Circuit(np.ones(modes.shape[1]), self.gains_ - 1, self._centred(modes), sources)

    def _apply(self, X: Array) -> Array:
        if self._matrix is not None:
            return self._centred(X @ self._matrix.T)
        source = self._checked_source()
        outputs = (((X @ source.T) @ self._mix.T * (self.gains_ - 1)) @ self._mix) @ source
        outputs += X
        return self._centred(outputs)

    def _scored_path(self, data: Training, lams: Iterable[float], X_test: Array) -> Iterator[Array]:
        """The dual solver's A² gives the similarity at once, without finding the modes."""
        problem, remaining = data.problem, list(lams)
        if self.solver == "newton" and not self.center_output:
            costly = problem.rank >= LARGE_RANK and not self.tol
            tol, enough = (self._tol(), self._scored) if costly else (self.tol or 1e-13, 0.0)
            with threads_for(problem.rank):
                inside, ascent = problem.basis.coordinates(X_test), None
                outside = X_test @ X_test.T - inside @ inside.T
            while remaining:
                lam = remaining[0] / problem.unit
                with threads_for(problem.rank):
                    ascent = ascend(problem, lam, tol, self._max_iter(), ascent, enough)
                    if ascent is None:
                        break
                    outputs = inside.astype(ascent.circuit.dtype) @ ascent.circuit
                    predicted = outside + outputs @ outputs.T
                yield predicted
                del remaining[0]
        yield from super()._scored_path(data, remaining, X_test)

    def _sample(self) -> Array:
        return self._source[:, :: max(1, self._source.shape[1] // 32)]

    def _checked_source(self) -> Array:
        if self._witness is not None and not np.array_equal(self._sample(), self._witness):
            raise InputError(
                "The large array that this model was fitted on has since been changed in place. "
                "Fit again, on a copy if you need to change it."
            )
        return self._source

    def _solve(
        self, data: Training, lam: float, start: Any, tol: float, enough: float = 0.0
    ) -> tuple[Solution, Any]:
        problem = data.problem
        solution: Solution
        if self.solver == "lbfgs":
            root = problem.unit**0.25
            pairs = [
                (data.X[rows] / root, C / root**2)
                for rows, C in zip(data.blocks, data.similarities, strict=True)
            ]
            solution = solve_dense(pairs, lam, tol, self._max_iter(), start, self.center_output)
            self._matrix = solution.matrix
            gains, vectors = np.linalg.eigh(self._symmetric_twin(solution.matrix))
            mix, source = vectors.T, np.eye(len(gains))
        else:
            if self.center_output:
                solution = solve_centred(problem, lam, self.solver, tol, self._max_iter(), start)
            elif self.solver == "linear":
                solution = solve_free_linear(problem, lam)
            else:
                solution = solve_free(problem, lam, tol, self._max_iter(), start)
            self._matrix, gains = None, solution.gains
            mix, source = solution.vectors.T @ problem.basis.mix, problem.basis.source
        order = np.argsort(-np.abs(gains - 1), kind="stable")
        self.gains_, self._mix = gains[order], mix[order]
        self._certify(solution)
        borrowed = source.nbytes > _LARGEST_COPY
        self._source = source if borrowed else source.copy()
        self._witness = self._sample().copy() if borrowed else None
        return solution, solution if self._matrix is None else self._matrix

    def _symmetric_twin(self, Z: Array) -> Array:
        """The symmetric matrix nearest to giving the responses that Z gives."""
        if self.center_output:
            # Centring hides any row that is added to all of Z's rows.
            Z = Z + (Z.mean(axis=1) - Z.mean(axis=0))
        return (Z + Z.T) / 2

    def _restart(self, data: Training) -> Any:
        if self.solver == "lbfgs":
            return self.connectivity_
        overlap = self._mix @ data.problem.basis.coordinates(self._source)
        change, vectors = np.linalg.eigh((overlap.T * (self.gains_ - 1)) @ overlap)
        return FreeSolution(
            lam=self.lam_ / data.problem.unit, loss=np.nan, error=np.nan, n_iter=0,
            gains=np.maximum(np.abs(1 + change), 1e-12), vectors=vectors,
        )  # fmt: skip
