"""The circuit of a diagonal plus a few signed rank-1 terms."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from connfit._arrays import Array, orientation, unit_rows
from connfit._checks import check_count, check_flag, check_positive
from connfit.errors import ConnfitWarning, InputError
from connfit.estimators.contract import Capabilities, Theory
from connfit.estimators.free import FreeConnectivity
from connfit.estimators.similarity_loss import Accuracy, ReducedData, SimilarityLossModel
from connfit.solvers.boxed import BoxedLoss
from connfit.solvers.circuit import Circuit
from connfit.solvers.low_rank import (
    LowRankSolution,
    sign_counts,
    signs_of,
    solve_low_rank,
    starts_near,
)
from connfit.solvers.numerics import Solution
from connfit.solvers.subspace import Problem

# A solution for each count of signs, such as "+-".
BySigns = dict[str, LowRankSolution]

# The residual of the stationarity equations to reach, unless the user gives one.
_NEWTON_TOL = 1e-7
_LBFGS_TOL = 1e-3
_PATH_TOL = 1e-3
_COMPARISON_TOL = 1e-6
# A path fits every count of signs roughly, and finishes those within this factor of the best loss.
_CLOSE = 1.05


class LowRankConnectivity(SimilarityLossModel):
    """The minimiser of ``½‖X(D² + Σσuuᵀ)Xᵀ − C‖² + (λ/2)‖D − I‖² + (wλ/2)Σ‖u‖⁴``.

    X holds the input's responses, stimuli × channels, and C = y yᵀ is the output's similarity.
    D is diagonal, and each component u has a sign σ = ±1. Similarities come from D² + Σσuuᵀ.
    ``transform`` and ``connectivity_`` use its approximate root, Z = D + Σ(√(1 + σ‖u‖²) − 1)ûûᵀ,
    where û is u scaled to length 1. The loss is not convex, so there is no certificate.

    Args:
        lam: λ, which scales as the fourth power of the data. ``"auto"`` is 0.01·s₁⁴, where s₁
            is the top singular value of X.
        n_components: the number k of rank-1 terms, from 0 up.
        signs: ``"search"`` fits all k + 1 counts of signs and keeps the lowest loss. Or fix them,
            as ``"+-"`` or ``[1, -1]``; their order does not matter.
        orthogonal: whether to penalise ‖Σσuuᵀ‖² and return that matrix's eigenvectors. ``False``
            is the literal loss, under which terms of one sign collapse onto one direction.
        mode_penalty: w. At 1/4 a mode costs as much as it does in the free model.
        solver: ``"newton"``, ``"lbfgs"``, or ``"linear"`` for the closed form with D = I.
        target: ``"responses"`` if y is stimuli × output channels, or ``"precomputed"`` if y is C.
        scale_target: ``True`` first scales y to the Frobenius norm of X, and ``False`` takes y as
            it is. ``"auto"`` scales y if X's channels are z-scored, as by ``StandardScaler``.
            Otherwise it does not, but warns if y's norm is under a third of X's, and refuses it
            under a tenth. Unless this is ``False``, y's channels lose their means if X's have none.
        tol: the largest residual of the eigenvalue equation (relative) and the diagonal law:
            1e-7 by default, or 1e-3 for ``lbfgs`` and along a ``path``. A search over λ stops its
            fits earlier still, and both stop early on a count of signs that trails. Setting
            ``tol`` fits every count at every λ to that tolerance.
        max_iter: the most steps: 200 by default, or 5,000 for ``lbfgs``.
        warm_start: whether to start from the previous fit.
        random_state: seeds the nudge that lets the literal loss leave an orthogonal start.

    Attributes:
        components_: the u, components × channels. The largest change of gain comes first, and
            each has its largest entry positive. A term that the data have no use for is zero.
        signs_: their σ.
        sign_losses_: the loss of each count of signs that was tried, under keys such as ``"+-"``.
        diagonal_: D's diagonal, one gain for each channel.
        lam_: the λ that was used.
        lam_relative_: λ/s₁⁴, which does not depend on the data's units.
        loss_: the loss reached.
        n_iter_: the steps taken.
        target_scale_: the factor that ``scale_target`` put on C.
        target_mean_: the mean that ``scale_target`` took from each channel of y, or 0.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(20, 6))
        >>> y = X - 0.5 * X.mean(axis=1, keepdims=True)
        >>> LowRankConnectivity(n_components=1).fit(X, y).signs_.tolist()
        [-1.0]
    """

    _enough_for_a_score = 1e-2
    diagonal_: Array
    components_: Array

    def __init__(
        self,
        lam: float | str = "auto",
        *,
        n_components: int = 2,
        signs: str | Sequence[int] = "search",
        orthogonal: bool = True,
        mode_penalty: float = 1.0,
        solver: str = "newton",
        target: str = "responses",
        scale_target: bool | str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        super().__init__(lam, solver, target, scale_target, tol, max_iter, warm_start)
        self.n_components = n_components
        self.signs = signs
        self.orthogonal = orthogonal
        self.mode_penalty = mode_penalty
        self.random_state = random_state

    def circuit(self) -> Circuit:
        """The fitted Z, as a diagonal plus rank-1 terms."""
        weights = _mode_weights(self.components_, self.signs_)
        return Circuit(self.diagonal_, weights, unit_rows(self.components_))

    def capabilities(self) -> Capabilities:
        """What a run may ask of this model."""
        modes = "1 mode" if self.n_components == 1 else f"{self.n_components} modes"
        return Capabilities.of(
            self,
            adjusted_input=True,
            description=self._description(
                f"a circuit with one gain for each input channel and {modes} (patterns over the "
                "channels that it amplified or suppressed)",
                "the gains' distance from 1 and on the size of the modes",
            ),
            advice=(
                "The low-rank model fits the post's diagonal plus rank-1 terms directly. To see "
                "what that restriction costs, add versus=free."
            ),
            check_params=self._check_params,
            similarity_path=self._similarity_path,
            sign_losses=lambda: self.sign_losses_,
        )

    def theory(self) -> Theory:
        """What the fit builds in, and the equations that hold at its optimum."""
        whole = self.circuit()
        squares = _signed_squares(self.components_, self.signs_)
        imposes = {"symmetry"}
        if np.count_nonzero(squares) <= 2:
            imposes.add("two_terms")
        if self.solver == "linear":
            imposes.add("unit_diagonal")
        if self.orthogonal or self.solver == "linear":
            imposes.add("orthogonal_modes")

        # A clipped weight no longer gives its σ‖u‖², so that is looked up. Parts are leading terms.
        def squared_weight(weights: Array) -> Array:
            return squares[: len(weights)]

        return Theory(
            imposes=frozenset(imposes),
            parts=lambda k: Circuit(whole.base, whole.weights[:k], whole.modes[:k]),
            equations=self._equations(
                mode_ridge=self.mode_penalty,
                squared_weight=squared_weight,
                eigenvalue=lambda weights: -self.mode_penalty * self.lam_ * squared_weight(weights),
            ),
        )

    def _similarity(self, X: Array, X2: Array) -> Array:
        metric = Circuit(self.diagonal_**2, self.signs_, self.components_)
        return metric.apply(X) @ X2.T

    def _warn_of_final_fit(self) -> None:
        if (_signed_squares(self.components_, self.signs_) < -1).any():
            warnings.warn(
                "A component has σ‖u‖² below −1, so no real circuit gives these "
                "similarities. transform and connectivity_ clip that mode's gain to 0; "
                "predict_similarity is exact. A larger λ or mode_penalty avoids this.",
                ConnfitWarning,
                stacklevel=3,
            )

    def _check_params(self) -> None:
        super()._check_params()
        check_count("n_components", self.n_components, 0)
        check_positive("mode_penalty", self.mode_penalty)
        check_flag("orthogonal", self.orthogonal)
        self._sign_counts()

    def _sign_counts(self) -> list[str]:
        """The counts of signs to try."""
        k = self.n_components
        if isinstance(self.signs, str) and self.signs == "search":
            return sign_counts(k)
        given = list(self.signs) if np.iterable(self.signs) else [self.signs]
        n_positive = sum(sign in ("+", 1) for sign in given)
        n_negative = sum(sign in ("-", -1) for sign in given)
        if len(given) != k or n_positive + n_negative != k:
            raise InputError(
                f"signs must be 'search', or one sign for each of the {k} components, such as "
                f"'+-' or [1, -1] for two; it is {self.signs!r}."
            )
        return ["+" * n_positive + "-" * n_negative]

    def _tol(self) -> float:
        if not self.n_components:
            # This is the diagonal model, which stops on its duality gap.
            return super()._tol()
        return self.tol or (_LBFGS_TOL if self.solver == "lbfgs" else _NEWTON_TOL)

    def _error_name(self) -> str:
        return "stationarity residual" if self.n_components else super()._error_name()

    def _has_rough_path(self) -> bool:
        return self.n_components > 0 and self.tol is None and self.solver != "lbfgs"

    def _path_tol(self, problem: Problem) -> float:
        return _PATH_TOL if self._has_rough_path() else self._tol()

    def _solve(
        self, data: ReducedData, lam: float, start: BySigns | None, accuracy: Accuracy
    ) -> tuple[Solution, BySigns]:
        problem = data.problem
        fits = self._solve_sign_counts(data, lam, start or {}, accuracy)
        best = min(fits.values(), key=lambda fit: fit.loss)
        u = problem.basis.vectors(best.components)
        order = np.argsort(-np.abs(_mode_weights(u, best.signs)), kind="stable")
        self.components_ = (u * orientation(u)[:, None])[order]
        self.signs_ = best.signs[order]
        self.diagonal_ = best.diagonal
        self.sign_losses_ = {
            signs: fits[signs].loss * problem.unit for signs in self._sign_counts()
        }
        return best, fits

    def _solve_sign_counts(
        self, data: ReducedData, lam: float, starts: BySigns, accuracy: Accuracy
    ) -> BySigns:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

        def solve(signs: str, start: LowRankSolution | None, **stops: float) -> LowRankSolution:
            loss = BoxedLoss(data.problem, lam, signs_of(signs), self.mode_penalty, self.orthogonal)
            return solve_low_rank(
                loss, self.solver, accuracy.tol, self._max_iter(), rng, start, **stops
            )

        counts = self._sign_counts()
        if not (accuracy.on_path and self._has_rough_path()):
            return {signs: solve(signs, starts.get(signs)) for signs in counts}

        # The count that led at the last λ goes first, and the others stop once they trail it.
        if starts:
            counts.sort(key=lambda signs: starts[signs].loss)
        fits: BySigns = {}
        best_loss = np.inf
        for signs in counts:
            fits[signs] = solve(
                signs, starts.get(signs), enough=self._enough_for_a_score, rival_loss=best_loss
            )
            best_loss = min(best_loss, fits[signs].loss)
        if not accuracy.enough:
            for signs, rough in fits.items():
                if rough.loss <= _CLOSE * best_loss:
                    fits[signs] = replace(solve(signs, rough), earlier=rough.earlier)
        return fits

    def _restart(self, data: ReducedData) -> BySigns:
        positive_first = np.argsort(-self.signs_, kind="stable")
        signs = self.signs_[positive_first]
        start = LowRankSolution(
            lam=self.lam_ / data.problem.unit,
            diagonal=np.maximum(self.diagonal_, 1e-12),
            components=data.problem.basis.coordinates(self.components_[positive_first]),
            signs=signs,
        )
        return {"".join("+" if sign > 0 else "-" for sign in signs): start}


def _signed_squares(u: Array, signs: Array) -> Array:
    """σ‖u‖² for each component."""
    return signs * np.einsum("kn,kn->k", u, u)


def _mode_weights(u: Array, signs: Array) -> Array:
    """√(1 + σ‖u‖²) − 1 for each component, or −1 where that has no real value."""
    return np.sqrt(np.maximum(1 + _signed_squares(u, signs), 0)) - 1


class LossFits:
    """The post's free and boxed losses, fitted at one λ from one factorisation, to compare them.

    Args:
        X, y, blocks: as for ``fit``.
        k: the number of components of the boxed fits.

    Attributes:
        free: the fitted free model.
    """

    def __init__(self, X: Any, y: Any, lam: float, k: int, target: str, blocks: Any) -> None:
        self.free = FreeConnectivity(lam, target=target, scale_target=False)
        self._k = k
        self._data, solution = self.free._fit_anew(X, y, blocks)
        self._near_free = starts_near(solution, self._data.problem.n_channels, k)
        self._first_fits: BySigns | None = None

    def boxed(self, **params: Any) -> LowRankConnectivity:
        """A low-rank fit. The first starts from the free fit, and later ones from that first."""
        lam = self.free.lam_
        model = LowRankConnectivity(lam, n_components=self._k, **params)
        starts = self._first_fits or self._near_free
        fits = model._fit_at(self._data, lam, starts, Accuracy(_COMPARISON_TOL))
        if self._first_fits is None:
            self._first_fits = fits
        return model
