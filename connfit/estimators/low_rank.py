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
from connfit.estimators.base import BaseConnectivity, Training
from connfit.estimators.contract import Capabilities, Theory
from connfit.estimators.free import FreeConnectivity
from connfit.solvers.boxed import BoxedLoss
from connfit.solvers.circuit import Circuit
from connfit.solvers.iteration import Solution
from connfit.solvers.low_rank import (
    LowRankSolution,
    sign_counts,
    signs_of,
    solve_low_rank,
    starts_near,
)

_PATH_TOL = 1e-3
# A path fits every count of signs roughly, and finishes those within this factor of the best loss.
_CLOSE = 1.05


class LowRankConnectivity(BaseConnectivity):
    """The minimiser of ``½‖X(D² + Σσuuᵀ)Xᵀ − C‖² + (λ/2)‖D − I‖² + (wλ/2)Σ‖u‖⁴``, σ = ±1.

    Similarities come from D² + Σσuuᵀ. ``transform`` and ``connectivity_`` use its approximate
    root, Z = D + Σ(√(1 + σ‖u‖²) − 1)ûûᵀ. The loss is not convex, so there is no certificate.
    Other parameters are those of ``FreeConnectivity``.

    Args:
        n_components: the number k of rank-1 terms, from 0 up.
        signs: ``"search"`` fits all k + 1 sign counts and keeps the lowest loss. Or fix them, as
            ``"+-"`` or ``[1, -1]``; their order does not matter.
        orthogonal: penalise ‖Σσuuᵀ‖² and return that matrix's eigenvectors. ``False`` is the
            literal loss, under which terms of one sign collapse onto one direction.
        mode_penalty: w. At 1/4 a mode costs as much as it does in the free model.
        random_state: seeds the nudge that lets the literal loss leave an orthogonal start.
        tol: the largest residual of the eigenvalue equation (relative) and the diagonal law:
            1e-7 by default, or 1e-3 for ``lbfgs`` and along a ``path``. A search over λ stops its
            fits earlier still, and both stop early on a count of signs that trails. Setting
            ``tol`` fits every count at every λ to that tolerance.

    Attributes:
        components_: k × N, the u. The largest change of gain comes first, and each has its
            largest entry positive. A term that the data have no use for is zero.
        signs_: their σ.
        sign_losses_: the loss of each sign count tried, as ``{"++": …, "+-": …, "--": …}``.
        diagonal_: D.
        lam_, lam_relative_, loss_, n_iter_, connectivity_, target_scale_: as for the free model.
    """

    advice = (
        "The low-rank model fits the post's diagonal plus rank-1 terms directly. To predict new "
        "stimuli, try model=posterior."
    )
    _tolerances = (1e-7, 1e-3)
    _scored = 1e-2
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
        scale_target: bool = False,
        tol: float | None = None,
        max_iter: int | None = None,
        warm_start: bool = False,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            lam, solver=solver, target=target, scale_target=scale_target,
            tol=tol, max_iter=max_iter, warm_start=warm_start,
        )  # fmt: skip
        self.n_components = n_components
        self.signs = signs
        self.orthogonal = orthogonal
        self.mode_penalty = mode_penalty
        self.random_state = random_state

    def capabilities(self) -> Capabilities:
        return Capabilities.of(
            self,
            check_params=self._check_params,
            similarity_path=self._similarity_path,
            sign_losses=lambda: self.sign_losses_,
        )

    def theory(self) -> Theory:
        whole, closed_form = self.circuit(), self.solver == "linear"
        squares = _signed_squares(self.components_, self.signs_)
        imposed = {
            "symmetry": True,
            "two_terms": np.count_nonzero(squares) <= 2,
            "unit_diagonal": closed_form,
            "orthogonal_modes": self.orthogonal or closed_form,
        }

        # A clipped weight no longer gives its σ‖u‖², so that is looked up. Parts are leading terms.
        def squared_weight(weights: Array) -> Array:
            return squares[: len(weights)]

        return Theory(
            imposes=frozenset(name for name, built_in in imposed.items() if built_in),
            parts=lambda k: Circuit(whole.base, whole.weights[:k], whole.modes[:k]),
            equations=self._equations(
                mode_ridge=self.mode_penalty,
                squared_weight=squared_weight,
                eigenvalue=lambda weights: -self.mode_penalty * self.lam_ * squared_weight(weights),
            ),
        )

    def _warn_of_fit(self) -> None:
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
        k = self.n_components
        if isinstance(self.signs, str) and self.signs == "search":
            return sign_counts(k)
        given = list(self.signs) if np.iterable(self.signs) else [self.signs]
        plus, minus = (sum(sign in kind for sign in given) for kind in (("+", 1), ("-", -1)))
        if not plus + minus == len(given) == k:
            raise InputError(
                f"signs must be 'search', or one sign for each of the {k} components, such as "
                f"'+-' or [1, -1] for two; it is {self.signs!r}."
            )
        return ["+" * plus + "-" * minus]

    def _tol(self) -> float:
        # Without components this is the diagonal model, which stops on its duality gap.
        certified = BaseConnectivity._tolerances[self.solver == "lbfgs"]
        return super()._tol() if self.n_components else self.tol or certified

    def _error_name(self) -> str:
        return "stationarity residual" if self.n_components else super()._error_name()

    def _path_tol(self) -> float:
        return self.tol or (_PATH_TOL if self.n_components else self._tol())

    def circuit(self) -> Circuit:
        weights = _mode_weights(self.components_, self.signs_)
        return Circuit(self.diagonal_, weights, unit_rows(self.components_))

    def _similarity(self, X: Array, X2: Array) -> Array:
        return Circuit(self.diagonal_**2, self.signs_, self.components_).apply(X) @ X2.T

    def _solve(
        self, data: Training, lam: float, start: Any, tol: float, enough: float = 0.0
    ) -> tuple[Solution, Any]:
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))

        def solve(count: str, last: LowRankSolution | None, *stops: float) -> LowRankSolution:
            loss = BoxedLoss(data.problem, lam, signs_of(count), self.mode_penalty, self.orthogonal)
            return solve_low_rank(loss, self.solver, tol, self._max_iter(), rng, last, *stops)

        start, counts, on_path = start or {}, self._sign_counts(), self._tol() < tol == _PATH_TOL
        fits: dict[str, LowRankSolution] = {}
        for count in sorted(counts, key=lambda c: start[c].loss) if on_path and start else counts:
            rival = min((fit.loss for fit in fits.values()), default=np.inf)
            stops = (self._scored, rival) if on_path else ()
            fits[count] = solve(count, start.get(count), *stops)
        if on_path and not enough:
            close = _CLOSE * min(fit.loss for fit in fits.values())
            for count, fit in fits.items():
                if fit.loss <= close:
                    fits[count] = replace(solve(count, fit), earlier=fit.earlier)
        best = min(fits.values(), key=lambda fit: fit.loss)
        u = data.problem.basis.vectors(best.components)
        order = np.argsort(-np.abs(_mode_weights(u, best.signs)), kind="stable")
        self.components_ = (u * orientation(u)[:, None])[order]
        self.signs_, self.diagonal_ = best.signs[order], best.diagonal
        self.sign_losses_ = {count: fits[count].loss * data.problem.unit for count in counts}
        return best, fits

    def _restart(self, data: Training) -> dict[str, LowRankSolution]:
        order = np.argsort(-self.signs_, kind="stable")
        signs = self.signs_[order]
        previous = LowRankSolution(
            lam=self.lam_ / data.problem.unit, loss=np.nan, error=np.nan, n_iter=0,
            diagonal=np.maximum(self.diagonal_, 1e-12), signs=signs,
            components=data.problem.basis.coordinates(self.components_[order]),
        )  # fmt: skip
        return {"".join("+" if sign > 0 else "-" for sign in signs): previous}


def _signed_squares(u: Array, signs: Array) -> Array:
    return signs * np.einsum("kn,kn->k", u, u)


def _mode_weights(u: Array, signs: Array) -> Array:
    return np.sqrt(np.maximum(1 + _signed_squares(u, signs), 0)) - 1


_TOL = 1e-6


class LossFits:
    """``free`` is the free fit. The first boxed fit starts from it, and later ones from that."""

    def __init__(self, X: Any, y: Any, lam: float, k: int, target: str, blocks: Any) -> None:
        self.free, self._k = FreeConnectivity(lam, target=target), k
        self._data, solution = self.free._fit_anew(X, y, blocks)
        self._near_free = starts_near(solution, self._data.problem.n_channels, k)
        self._first: Any = None

    def boxed(self, **params: Any) -> LowRankConnectivity:
        model = LowRankConnectivity(self.free.lam_, n_components=self._k, **params)
        fits = model._fit_at(self._data, self.free.lam_, self._first or self._near_free, _TOL)
        self._first = self._first or fits
        return model
