"""The circuit between two layers that have the same channels."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array
from connfit._checks import check_choice
from connfit.errors import InputError
from connfit.estimators.circuit_model import PenalisedModel
from connfit.estimators.contract import Capabilities, Theory
from connfit.solvers.circuit import Circuit, circuit_in, polar_split
from connfit.solvers.matched import STRUCTURES, MatchedProblem, solve_matched

_WORST_GAP = 1e-9


class MatchedConnectivity(PenalisedModel):
    """The circuit Z that minimises ``½‖X Zᵀ − y‖² + (λ/2)‖Z − I‖²``.

    Each output channel must be the counterpart of one input channel, as the projection neurons
    of a glomerulus are of its receptor neurons. The responses themselves are then fitted, and
    not only their similarity. Two DataFrames are matched by their column names, and anything
    else by position. Predictions list the channels in the order of X. As for every model,
    ``score`` is the R² of the similarities; ``predict_responses`` gives the responses.

    Args:
        structure: what Z may be. ``"free"`` is any matrix; ``"symmetric"`` has equal weights in
            both directions; ``"psd"`` is symmetric with no negative eigenvalue, a pure stretch;
            ``"orthogonal"`` keeps every similarity as it is; ``"rotation"`` is orthogonal with
            determinant +1; ``"diagonal"`` is one gain for each channel.
        lam: λ, which scales as the square of the data. ``"auto"`` is 0.01·s₁², where s₁ is the
            top singular value of X.
        scale_target: first scale y to the Frobenius norm of X.

    Attributes:
        lam_, lam_relative_: λ and λ/s₁².
        loss_, n_iter_: the loss reached and the steps taken. Only ``"psd"`` takes more than one.
        diagonal_, connectivity_: Z's diagonal, and Z.
        stretch_, rotation_: S and Q in Z = Q·S. Similarity depends on S alone.
        target_scale_: the square of the factor that ``scale_target`` put on y.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(20, 3))
        >>> MatchedConnectivity(lam=1e-6).fit(X, X * [2, 1, 0.5]).diagonal_.round(3).tolist()
        [2.0, 1.0, 0.5]
    """

    predicts = "responses"
    lam_power = 2
    advice = (
        "The matched model predicts each output channel's response, so use it when both layers "
        "have the same channels. If they do not, use model=posterior."
    )

    def __init__(
        self, structure: str = "free", lam: float | str = "auto", scale_target: bool = False
    ) -> None:
        self.structure = structure
        self.lam = lam
        self.scale_target = scale_target

    def fit(self, X: Any, y: Any, blocks: Any = None) -> Self:
        """Fit the circuit.

        Args:
            X, y: stimuli × channels, in the input and in the output layer.
            blocks: an id per row. Rows that share one form a pair (X_k, y_k), such as a trial,
                and the data term is the mean over the pairs.
        """
        self._check_params()
        problem = self._prepare(X, y, blocks)
        # y is never C here, so the warning that a symmetric y might be C is left out.
        checks.check_structure(problem.Y, target="precomputed")
        self._fit_on_path(problem, self._lam(problem.unit))
        return self

    def predict_responses(self, X: Any) -> Array:
        """The predicted output, stimuli × channels, in the units of the y given to ``fit``."""
        check_is_fitted(self)
        return self._apply(checks.check_inputs(self, X)) / np.sqrt(self.target_scale_)

    def circuit(self) -> Circuit:
        check_is_fitted(self)
        return circuit_in(self._basis, self._base, self._change, self._symmetric)

    def capabilities(self) -> Capabilities:
        return Capabilities.of(self, check_params=self._check_params)

    def theory(self) -> Theory:
        if not len(self._basis):
            imposes = frozenset({"symmetry", "two_terms"})
            return Theory(imposes=imposes, parts=lambda _: self.circuit())
        return Theory(
            imposes=frozenset({"orthogonal_modes"} | ({"symmetry"} if self._symmetric else set())),
            tests_symmetry=not self._symmetric,
        )

    @property
    def diagonal_(self) -> Array:
        check_is_fitted(self)
        return self._base + np.einsum("kn,kn->n", self._basis, self._change @ self._basis)

    @property
    def rotation_(self) -> Array:
        """The dense orthogonal Q in Z = Q·S, built anew on each access. It may also reflect."""
        return self._split()[0].dense()

    @property
    def stretch_(self) -> Array:
        """The dense S = (ZᵀZ)^½, built anew on each access."""
        return self._split()[1].dense()

    def _split(self) -> tuple[Circuit, Circuit]:
        parts = polar_split(self.circuit())
        assert parts is not None, "Every structure has a uniform base, or is diagonal."
        return parts

    def _apply(self, X: Array) -> Array:
        return X * self._base + ((X @ self._basis.T) @ self._change.T) @ self._basis

    def _check_params(self) -> None:
        check_choice("structure", self.structure, STRUCTURES)
        super()._check_params()

    def _prepare(self, X: Any, y: Any, blocks: Any) -> MatchedProblem:
        inputs, outputs, rows, _ = self._checked(X, checks.in_column_order(X, y), blocks)
        if inputs.shape[1] != outputs.shape[1]:
            raise InputError(
                f"X has {inputs.shape[1]} channels and y has {outputs.shape[1]}, but the matched "
                "model needs one output channel for each input channel. Keep the channels that "
                "both layers have, or use a model of similarity, such as FreeConnectivity."
            )
        share = 1 / np.sqrt(len(rows))
        return MatchedProblem(inputs * share, outputs * (share * np.sqrt(self.target_scale_)))

    def _fit_on_path(self, problem: MatchedProblem, lam: float, start: None = None) -> None:
        solution = solve_matched(problem, self.structure, lam)
        self._base, self._change, self._basis = solution.base, solution.change, solution.basis
        self._symmetric = self.structure in ("symmetric", "psd", "diagonal")
        self.lam_, self.lam_relative_ = lam, lam / problem.unit
        self.loss_, self.n_iter_ = solution.loss, solution.n_iter
        if not solution.gap <= _WORST_GAP:
            warnings.warn(
                f"The {self.structure} fit stopped after {solution.n_iter} steps, at λ/s₁² = "
                f"{self.lam_relative_:.1e}, with a loss that may exceed the minimum by "
                f"{solution.gap:.1e} of itself. Use a larger λ, or structure='symmetric'.",
                ConvergenceWarning,
                stacklevel=3,
            )
