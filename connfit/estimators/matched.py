"""The circuit between two layers that have the same channels."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from connfit import _validation as checks
from connfit._arrays import Array, Index
from connfit._checks import check_choice
from connfit.errors import InputError
from connfit.estimators.base import PenalisedModel
from connfit.estimators.contract import Capabilities, Theory
from connfit.solvers.circuit import Circuit, circuit_in, polar_split
from connfit.solvers.matched import STRUCTURES, MatchedProblem, solve_matched

_WORST_GAP = 1e-9
_CIRCUIT_OF_STRUCTURE = {
    "free": "an unconstrained linear circuit Z",
    "symmetric": "a symmetric linear circuit Z",
    "psd": "a symmetric linear circuit Z with no negative eigenvalue",
    "orthogonal": "an orthogonal linear circuit Z",
    "rotation": "a rotation Z",
    "diagonal": "a circuit Z with one gain for each channel",
}


class MatchedConnectivity(PenalisedModel):
    """The circuit Z that minimises ``½‖X Zᵀ − y‖² + (λ/2)‖Z − I‖²``.

    Each output channel must be the counterpart of one input channel, as the projection neurons
    of a glomerulus are of its receptor neurons. The responses themselves are then fitted, and
    not only their similarity. Two DataFrames are matched by their column names, and anything
    else by position. As for every model, ``score`` is the R² of the similarities.

    Args:
        structure: what Z may be. ``"free"`` is any matrix; ``"symmetric"`` has equal weights in
            both directions; ``"psd"`` is symmetric with no negative eigenvalue, a pure stretch;
            ``"orthogonal"`` keeps every similarity as it is; ``"rotation"`` is orthogonal with
            determinant +1; ``"diagonal"`` is one gain for each channel.
        lam: λ, which scales as the square of the data. ``"auto"`` is 0.01·s₁², where s₁ is the
            top singular value of X.
        scale_target: ``True`` first scales y to the Frobenius norm of X, and ``False`` takes y as
            it is. ``"auto"`` scales y if X's channels are z-scored, as by ``StandardScaler``.
            Otherwise it does not, but warns if y's norm is under a third of X's, and refuses it
            under a tenth. Unless this is ``False``, y's channels lose their means if X's have none.

    Attributes:
        lam_: the λ that was used.
        lam_relative_: λ/s₁², which does not depend on the data's units.
        loss_: the loss reached.
        n_iter_: the steps taken. Only ``"psd"`` takes more than one.
        target_scale_: the square of the factor that ``scale_target`` put on y.
        target_mean_: the mean that ``scale_target`` took from each channel of y, or 0.

    Examples:
        >>> X = np.random.default_rng(0).normal(size=(20, 3))
        >>> MatchedConnectivity(lam=1e-6).fit(X, X * [2, 1, 0.5]).diagonal_.round(3).tolist()
        [2.0, 1.0, 0.5]
    """

    # Z is ``diag(_base) + _basis.T @ _change @ _basis``.
    _base: Array
    _basis: Array
    _change: Array
    _symmetric: bool
    # From X's order of the channels to y's, if they were matched by name.
    _output_order: Index | None = None

    def __init__(
        self, structure: str = "free", lam: float | str = "auto", scale_target: bool | str = "auto"
    ) -> None:
        self.structure = structure
        self.lam = lam
        self.scale_target = scale_target

    def fit(self, X: Any, y: Any, blocks: Any = None) -> Self:
        """Fit the circuit.

        Args:
            X: stimuli × channels, in the input layer.
            y: stimuli × the same channels, in the output layer.
            blocks: an id for each row, such as its trial. The data term is the mean over the
                blocks.

        Returns:
            This estimator.
        """
        self._check_params()
        problem = self._prepare(X, y, blocks)
        checks.check_varies(problem.Y)
        self._fit_on_path(problem, self._chosen_lam(problem.unit), start=None)
        return self

    def predict_responses(self, X: Any) -> Array:
        """Predict the output's responses, channel by channel of the input.

        Args:
            X: stimuli × channels.

        Returns:
            Stimuli × channels, in the units of y. The channels are in the order of X, whereas
            ``predict`` gives them in the order of y.
        """
        return self._in_output_units(self._apply(self._new_inputs(X)))

    @property
    def diagonal_(self) -> Array:
        """Z's diagonal: the gain of each channel."""
        check_is_fitted(self)
        return self._base + np.einsum("kn,kn->n", self._basis, self._change @ self._basis)

    @property
    def stretch_(self) -> Array:
        """The dense S = (ZᵀZ)^½, built anew on each access. Similarity depends on S alone."""
        _, stretch = self._polar_split()
        return stretch.dense()

    @property
    def rotation_(self) -> Array:
        """The dense orthogonal Q in Z = Q·S, built anew on each access. It may also reflect."""
        rotation, _ = self._polar_split()
        return rotation.dense()

    def circuit(self) -> Circuit:
        """The fitted Z, as a diagonal plus rank-1 terms."""
        check_is_fitted(self)
        return circuit_in(self._basis, self._base, self._change, self._symmetric)

    def capabilities(self) -> Capabilities:
        """What a run may ask of this model."""
        circuit = _CIRCUIT_OF_STRUCTURE.get(str(self.structure))
        return Capabilities.of(
            self,
            predicts="responses",
            lam_power=2,
            description=(
                f"{circuit}, which took each input channel to its counterpart in the output, by "
                "minimising the squared error of the predicted responses plus a penalty, of "
                "strength λ, on Z's distance from the identity"
            ),
            advice=(
                "The matched model predicts each output channel's response, so use it when both "
                "layers have the same channels. If they do not, use model=posterior."
            ),
            check_params=self._check_params,
        )

    def theory(self) -> Theory:
        """What the fit builds in."""
        only_gains = len(self._basis) == 0
        if only_gains:
            return Theory(frozenset({"symmetry", "two_terms"}), parts=lambda _: self.circuit())
        if self._symmetric:
            return Theory(frozenset({"orthogonal_modes", "symmetry"}))
        return Theory(frozenset({"orthogonal_modes"}), tests_symmetry=True)

    def _polar_split(self) -> tuple[Circuit, Circuit]:
        parts = polar_split(self.circuit())
        assert parts is not None, "Every structure has a uniform base, or is diagonal."
        return parts

    def _apply(self, X: Array) -> Array:
        return X * self._base + ((X @ self._basis.T) @ self._change.T) @ self._basis

    def _responses(self, X: Array) -> Array:
        responses = self._in_output_units(self._apply(X))
        return responses if self._output_order is None else responses[:, self._output_order]

    def _without_mean(self, outputs: Array) -> Array:
        return super()._without_mean(checks.in_fitted_order(outputs, self._output_order))

    def _check_params(self) -> None:
        check_choice("structure", self.structure, STRUCTURES)
        super()._check_params()

    def _prepare(self, X: Any, y: Any, blocks: Any) -> MatchedProblem:
        y, self._output_order = checks.in_column_order(X, y)
        data = self._check_data(X, y, blocks)
        n_inputs, n_outputs = data.X.shape[1], data.y.shape[1]
        if n_inputs != n_outputs:
            raise InputError(
                f"X has {n_inputs} channels and y has {n_outputs}, but the matched "
                "model needs one output channel for each input channel. Keep the channels that "
                "both layers have, or use a model of similarity, such as FreeConnectivity."
            )
        # This turns the sum over the blocks into their mean.
        weight = 1 / np.sqrt(len(data.blocks))
        return MatchedProblem(data.X * weight, data.y * (weight * np.sqrt(self.target_scale_)))

    def _fit_on_path(self, prepared: MatchedProblem, lam: float, start: None) -> None:
        solution = solve_matched(prepared, self.structure, lam)
        self._base, self._change, self._basis = solution.base, solution.change, solution.basis
        self._symmetric = self.structure in ("symmetric", "psd", "diagonal")
        self.lam_ = lam
        self.lam_relative_ = lam / prepared.unit
        self.loss_ = solution.loss
        self.n_iter_ = solution.n_iter
        if not solution.gap <= _WORST_GAP:
            warnings.warn(
                f"The {self.structure} fit stopped after {solution.n_iter} steps, at λ/s₁² = "
                f"{self.lam_relative_:.1e}, with a loss that may exceed the minimum by "
                f"{solution.gap:.1e} of itself. Use a larger λ, or structure='symmetric'.",
                ConvergenceWarning,
                stacklevel=3,
            )
