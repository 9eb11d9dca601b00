"""The unconstrained circuit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from connfit._arrays import Array, Index, orientation
from connfit.errors import InputError
from connfit.estimators.contract import Capabilities, Theory
from connfit.estimators.similarity_loss import Accuracy, ReducedData, SimilarityLossModel
from connfit.solvers.circuit import Circuit
from connfit.solvers.free import (
    DenseSolution,
    FreeSolution,
    solve_centred,
    solve_dense,
    solve_free,
    solve_free_linear,
)
from connfit.solvers.free_dual import solve_dual
from connfit.solvers.free_primal import follow_roughly
from connfit.solvers.numerics import Solution
from connfit.solvers.subspace import LARGE_RANK, Problem
from connfit.solvers.threads import threads_for

_LARGEST_COPY = 2**28  # bytes
# A small fit is so quick that a search takes it to this gap.
_SMALL_FIT_TOL = 1e-13
# A large fit on a path stops at this one.
_LARGE_PATH_TOL = 1e-6


class FreeConnectivity(SimilarityLossModel):
    """The circuit Z that minimises ``½‖X ZᵀZ Xᵀ − C‖² + (λ/2)‖Z − I‖²``.

    X holds the input's responses, stimuli × channels, and C = y yᵀ is the output's similarity.
    The optimum is unique, symmetric and positive definite, and is the identity outside the span
    of X. The model keeps X in place of Z. Above 256 MB it keeps your array and not a copy, so
    do not change that array afterwards.

    Args:
        lam: λ, which scales as the fourth power of the data. ``"auto"`` is 0.01·s₁⁴, where s₁
            is the top singular value of X.
        solver: ``"newton"`` works in the span of X; ``"lbfgs"`` on all entries of Z, assuming
            nothing; ``"linear"`` takes one Gauss-Newton step from I.
        target: ``"responses"`` if y is stimuli × output channels, or ``"precomputed"`` if y is C.
        scale_target: ``True`` first scales y to the Frobenius norm of X, and ``False`` takes y as
            it is. ``"auto"`` scales y if X's channels are z-scored, as by ``StandardScaler``.
            Otherwise it does not, but warns if y's norm is under a third of X's, and refuses it
            under a tenth. Unless this is ``False``, y's channels lose their means if X's have none.
        tol: the relative duality gap to reach: 1e-10 by default, or 1e-8 for ``lbfgs``. If X has
            a rank of 100 or more, a ``path`` stops at 1e-6, and a search over λ earlier still.
            Setting ``tol`` makes every fit reach it.
        max_iter: the most steps: 200 by default, or 5,000 for ``lbfgs``.
        warm_start: whether to start from the previous fit.
        center_output: whether to take away each stimulus's mean over channels after the circuit,
            for a target that is a covariance over channels. ``transform`` and
            ``predict_similarity`` do so too. The fit is then a local minimum, with no
            ``dual_gap_``, and Z is not symmetric: it is I + J(A − I), where J centres and A is
            symmetric. ``gains_`` and ``modes_`` are those of A, which gives the same centred
            responses as Z.

    Attributes:
        gains_: Z's eigenvalues, the largest change from 1 first. Those not listed are 1. For
            ``lbfgs`` they are those of Z's symmetric part.
        lam_: the λ that was used.
        lam_relative_: λ/s₁⁴, which does not depend on the data's units.
        loss_: the loss reached.
        dual_gap_: a proven bound on (loss − minimum) / loss, which allows for rounding. A fit
            that cannot show ``tol`` warns. A gap of 1 says that nothing could be shown.
        n_iter_: the steps taken.
        target_scale_: the factor that ``scale_target`` put on C.
        target_mean_: the mean that ``scale_target`` took from each channel of y, or 0.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> X, y = rng.normal(size=(10, 30)), rng.normal(size=(10, 20))
        >>> FreeConnectivity().fit(X, y).dual_gap_ < 1e-9
        True
    """

    # The modes are ``_mix @ _source``, left unmultiplied because the source may be huge.
    _mix: Array
    _source: Array
    # A few columns of a source that is the user's own array, to notice if that is changed.
    _witness: Array | None
    # The dense Z that lbfgs found. The other solvers leave it None.
    _matrix: Array | None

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
        center_output: bool = False,
    ) -> None:
        super().__init__(lam, solver, target, scale_target, tol, max_iter, warm_start)
        self.center_output = center_output

    @property
    def modes_(self) -> Array:
        """Z's eigenvectors, modes × channels, in the order of ``gains_``."""
        check_is_fitted(self)
        modes = self._mix @ self._checked_source()
        modes *= orientation(modes)[:, None]
        return modes

    @property
    def diagonal_(self) -> Array:
        """Z's diagonal: the gain of each channel."""
        check_is_fitted(self)
        if self._matrix is not None:
            return self._matrix.diagonal().copy()
        return self._circuit_of_modes().diagonal()

    @property
    def connectivity_(self) -> Array:
        """The dense circuit Z, channels × channels, built anew on each access."""
        check_is_fitted(self)
        if self._matrix is not None:
            return self._matrix.copy()
        return self._circuit_of_modes().dense()

    def circuit(self) -> Circuit:
        """The fitted Z, as a diagonal plus rank-1 terms."""
        return self._circuit_of_modes() if self._matrix is None else Circuit.of(self._matrix)

    def capabilities(self) -> Capabilities:
        """What a run may ask of this model."""
        return Capabilities.of(
            self,
            needs_channels=self.center_output,
            adjusted_input=not self.center_output,
            description=self._description(
                "an unconstrained linear circuit Z", "Z's distance from the identity"
            ),
            advice=(
                "The free model is the post's, and assumes nothing about the circuit's form. For "
                "hundreds of stimuli, model=posterior is much quicker, since it has no λ to search."
            ),
            check_params=self._check_params,
            similarity_path=self._similarity_path,
        )

    def theory(self) -> Theory:
        """What the fit builds in, and the equations that hold at its optimum."""
        if self.center_output:
            return Theory(imposes=frozenset({"orthogonal_modes"}))
        equations = self._equations(whole_circuit=True)
        if self._matrix is None:
            return Theory(frozenset({"orthogonal_modes", "symmetry"}), equations=equations)
        return Theory(frozenset({"orthogonal_modes"}), tests_symmetry=True, equations=equations)

    def predict_by_modes(self, X: Any, counts: Sequence[int]) -> Iterator[Array]:
        """Predict the similarity with only the modes of largest change in gain.

        Args:
            X: stimuli × input channels.
            counts: the numbers of modes to keep. The others get a gain of 1.

        Yields:
            Stimuli × stimuli, for each count.
        """
        X = self._new_inputs(X)
        drives = self._drives(X)
        input_means = X.mean(axis=1)
        mode_means = self._mix @ self._source.mean(axis=1)
        at_rest = X @ X.T
        for k in counts:
            kept_drives, gains = drives[:, :k], self.gains_[:k]
            predicted = at_rest + (kept_drives * (gains**2 - 1)) @ kept_drives.T
            if self.center_output:
                output_means = input_means + kept_drives @ ((gains - 1) * mode_means[:k])
                predicted -= X.shape[1] * np.outer(output_means, output_means)
            yield predicted

    def _circuit_of_modes(self) -> Circuit:
        modes = self.modes_
        sources = modes if self.center_output else None
        return Circuit(np.ones(modes.shape[1]), self.gains_ - 1, self._centred(modes), sources)

    def _drives(self, X: Array) -> Array:
        """Stimuli × modes: each input's part along each mode."""
        return (X @ self._checked_source().T) @ self._mix.T

    def _apply(self, X: Array) -> Array:
        if self._matrix is not None:
            return self._centred(X @ self._matrix.T)
        outputs = ((self._drives(X) * (self.gains_ - 1)) @ self._mix) @ self._source
        outputs += X
        return self._centred(outputs)

    def _patterns(self, X: Array) -> Array:
        if self._matrix is not None or self.center_output:
            return self._apply(X)
        # Along the modes, the read-out needs no second array as wide as the input.
        return self._drives(X) * self.gains_

    def _training_patterns(self, data: ReducedData, fit: Any) -> Array:
        if self._matrix is not None or self.center_output:
            return self._apply(data.X)
        # The factorisation already holds these, which saves a pass over X.
        modes = fit.vectors[:, _largest_change_first(fit.gains)]
        return data.problem.stimulus_coordinates(data.blocks) @ modes * self.gains_

    def _may_stop_early(self, problem: Problem) -> bool:
        return problem.rank >= LARGE_RANK and self.tol is None and self.solver == "newton"

    def _path_tol(self, problem: Problem) -> float:
        return _LARGE_PATH_TOL if self._may_stop_early(problem) else self._tol()

    def _scored_path(
        self, data: ReducedData, lams: Iterable[float], X_test: Array
    ) -> Iterator[Array]:
        lams = list(lams)
        n_done = 0
        if self.solver == "newton" and not self.center_output:
            for predicted in self._quick_path(data.problem, lams, X_test):
                yield predicted
                n_done += 1
        yield from super()._scored_path(data, lams[n_done:], X_test)

    def _quick_path(self, problem: Problem, lams: list[float], X_test: Array) -> Iterator[Array]:
        """The similarity at each λ, straight from the solver's state, until that gives up."""
        with threads_for(problem.rank):
            in_span = problem.basis.coordinates(X_test)
            outside_span = X_test @ X_test.T - in_span @ in_span.T
        solve = self._dual_roots if problem.n_pairs == 1 else self._primal_roots
        roots = solve(problem, [lam / problem.unit for lam in lams])
        for _ in lams:
            with threads_for(problem.rank):
                root = next(roots, None)
                if root is None:
                    return
                outputs = in_span.astype(root.dtype, copy=False) @ root
                predicted = outside_span + outputs @ outputs.T
            yield predicted

    def _dual_roots(self, problem: Problem, lams: list[float]) -> Iterator[Array]:
        """For each λ/s₁⁴, an r × r matrix R for which R Rᵀ is ZᵀZ in the problem's basis."""
        accuracy = Accuracy(self.tol or _SMALL_FIT_TOL)
        if self._may_stop_early(problem):
            accuracy = self._scoring_accuracy(problem)
        dual = None
        for lam in lams:
            dual = solve_dual(problem, lam, accuracy.tol, self._max_iter(), dual, accuracy.enough)
            if dual is None:
                return
            yield dual.circuit

    def _primal_roots(self, problem: Problem, lams: list[float]) -> Iterator[Array]:
        """The same for several pairs, which the dual solver cannot fit."""
        if self._may_stop_early(problem):
            for point in follow_roughly(problem, lams, self._max_iter()):
                yield point.vectors * point.gains

    def _solve(
        self, data: ReducedData, lam: float, start: Any, accuracy: Accuracy
    ) -> tuple[Solution, Any]:
        if self.solver == "lbfgs":
            dense = self._solve_dense(data, lam, start, accuracy.tol)
            self._matrix = dense.matrix
            gains, vectors = np.linalg.eigh(self._symmetric_twin(dense.matrix))
            self._keep_modes(gains, vectors.T, np.eye(len(gains)))
            self._keep_dual_gap(dense)
            return dense, dense.matrix

        problem, tol = data.problem, accuracy.tol
        if self.center_output:
            solution = solve_centred(problem, lam, self.solver, tol, self._max_iter(), start)
        elif self.solver == "linear":
            solution = solve_free_linear(problem, lam)
        else:
            solution = solve_free(problem, lam, tol, self._max_iter(), start)
        self._matrix = None
        basis = problem.basis
        self._keep_modes(solution.gains, solution.vectors.T @ basis.mix, basis.source)
        self._keep_dual_gap(solution)
        return solution, solution

    def _solve_dense(
        self, data: ReducedData, lam: float, start: Array | None, tol: float
    ) -> DenseSolution:
        top = data.problem.unit**0.25
        pairs = [
            (data.X[rows] / top, C / top**2)
            for rows, C in zip(data.blocks, data.similarities, strict=True)
        ]
        return solve_dense(pairs, lam, tol, self._max_iter(), start, self.center_output)

    def _symmetric_twin(self, Z: Array) -> Array:
        """The symmetric matrix nearest to giving the responses that Z gives."""
        if self.center_output:
            # Centring hides any row that is added to all of Z's rows.
            Z = Z + (Z.mean(axis=1) - Z.mean(axis=0))
        return (Z + Z.T) / 2

    def _keep_modes(self, gains: Array, mix: Array, source: Array) -> None:
        order = _largest_change_first(gains)
        self.gains_ = gains[order]
        self._mix = mix[order]
        borrowed = source.nbytes > _LARGEST_COPY
        self._source = source if borrowed else source.copy()
        self._witness = self._some_source_columns().copy() if borrowed else None

    def _some_source_columns(self) -> Array:
        return self._source[:, :: max(1, self._source.shape[1] // 32)]

    def _checked_source(self) -> Array:
        witness = self._witness
        if witness is not None and not np.array_equal(self._some_source_columns(), witness):
            raise InputError(
                "The large array that this model was fitted on has since been changed in place. "
                "Fit again, on a copy if you need to change it."
            )
        return self._source

    def _restart(self, data: ReducedData) -> Array | FreeSolution:
        if self.solver == "lbfgs":
            return self.connectivity_
        modes_in_basis = self._mix @ data.problem.basis.coordinates(self._source)
        changes, vectors = np.linalg.eigh((modes_in_basis.T * (self.gains_ - 1)) @ modes_in_basis)
        gains = np.maximum(np.abs(1 + changes), 1e-12)
        return FreeSolution(lam=self.lam_ / data.problem.unit, gains=gains, vectors=vectors)


def _largest_change_first(gains: Array) -> Index:
    return np.argsort(-np.abs(gains - 1), kind="stable")
