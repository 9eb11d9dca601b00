"""A fitted circuit's parts, and what the model's own theory predicts for them."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from connfit import _validation as checks
from connfit._arrays import Array, unit_rows
from connfit.circuit.decomposition import Decomposition, decompose_circuit
from connfit.circuit.factored import squared_change
from connfit.circuit.metrics import Metrics, per_mode, ratio
from connfit.estimators import contract
from connfit.findings import Findings, applicable
from connfit.post.alignment import Alignment
from connfit.post.diagonal_law import DiagonalLaw, diagonal_statistics
from connfit.post.stationarity import Stationarity
from connfit.solvers.circuit import Circuit

# The parts that a run stores, each as an array under its record's prefix.
_PARTS = ("diagonal", "weights", "modes")
_ALIGNMENT = ("cosines", "predicted", "subspace", "tied")
_LAW = ("observed", "law", "first_order", "linear", "from_modes")


@dataclass(frozen=True, eq=False)
class Explanation:
    """A circuit's parts beside what the theory predicts for them.

    Attributes:
        diagonal, weights, modes: the parts explained, without any zero terms. They are the
            model's own if it has such parts, and else those of the decomposition.
        decomposition: Z's symmetric part as a diagonal plus rank-1 terms.
        stimulus_modes: how strongly each row of X drives each mode, v = Xu, as unit rows.
        alignments: by name: ``u``, ``u_gain``, ``linear`` and ``input``, whose predictions are
            over channels, and ``v`` and ``approx``, over stimuli. Empty without modes, or for a
            model that states no equations.
        diagonal_law: each gain beside its predictions, if the model's loss is the post's.
    """

    diagonal: Array
    weights: Array
    modes: Array
    decomposition: Decomposition
    stimulus_modes: Array | None = None
    alignments: dict[str, Alignment] = field(default_factory=dict)
    diagonal_law: DiagonalLaw | None = None
    values: dict[str, float] = field(default_factory=dict)

    def metrics(self) -> dict[str, float]:
        """Every number, under its MLflow name. One that does not apply is left out."""
        return dict(self.values)

    def findings(self) -> Findings:
        def parts(prefix: str, record: Any, names: tuple[str, ...]) -> dict[str, Any]:
            return {prefix + name: getattr(record, name) for name in names} if record else {}

        fit = self.decomposition
        arrays = parts("", self, _PARTS) | parts("decomposition_", fit, (*_PARTS, "converged"))
        arrays |= {"decomposition_r2": fit.r2, "decomposition_r2_offdiag": fit.r2_offdiag}
        arrays |= parts("law_", self.diagonal_law, _LAW)
        for name, alignment in self.alignments.items():
            arrays |= parts(f"align_{name}_", alignment, _ALIGNMENT)
        arrays |= {"alignments": np.array(list(self.alignments), dtype=str)}
        arrays |= {"explained_metrics": np.array(list(self.values), dtype=str)}
        return Findings(
            metrics=self.values, arrays=arrays | {"stimulus_modes": self.stimulus_modes}
        )

    @classmethod
    def of(cls, found: Findings) -> Self | None:
        def parts(prefix: str, names: tuple[str, ...]) -> list[Any]:
            stored = (found.arrays.get(prefix + name) for name in names)
            return [x if x is None or x.ndim else x.item() for x in stored]

        if "diagonal" not in found.arrays:
            return None
        diagonal, weights, modes = parts("", _PARTS)
        return cls(
            diagonal,
            weights,
            modes,
            Decomposition(*parts("decomposition_", (*_PARTS, "r2", "r2_offdiag", "converged"))),
            found.arrays.get("stimulus_modes"),
            {
                name: Alignment(*parts(f"align_{name}_", _ALIGNMENT))
                for name in found.arrays["alignments"].tolist()
            },
            DiagonalLaw(*parts("law_", _LAW)) if "law_observed" in found.arrays else None,
            {name: found.metrics[name] for name in found.arrays["explained_metrics"].tolist()},
        )


def explain(
    model: Any, X: Any, y: Any, n_components: int | None = None, blocks: Any = None
) -> Explanation:
    """Test the post's logic on a fitted model, given the data that it was fitted to.

    A model is held only to the equations that its ``theory`` states. Without any, this describes
    its circuit and tests nothing.

    Args:
        model: a model, or a search or pipeline that ends in one.
        n_components: the modes to explain: by default the model's ``n_components``, or else 2.
        blocks: as given to ``fit``.
    """
    checks.check_row_labels(X, y)
    y = y.to_numpy() if hasattr(y, "iloc") else y
    model, X = contract.unwrap(model, X)
    whole, theory = contract.circuit_of(model), contract.theory_of(model)
    Z, asymmetry = whole.symmetric_part()
    inputs = checks.check_inputs(model, _as_fitted(model, X))
    if n_components is None:
        n_components = min(getattr(model, "n_components", 2), inputs.shape[1])
    decomposition = decompose_circuit(Z, asymmetry, n_components)
    parts = leading_parts(theory, n_components) or _without_zeros(decomposition.circuit)

    change = np.sqrt(squared_change(Z) + asymmetry)
    metrics: Metrics = {
        "symmetry_error": ratio(2 * np.sqrt(asymmetry), change),
        **diagonal_statistics(parts.base),
        **diagonal_statistics(Z.diagonal(), "zdiag"),
        **per_mode("mode_weight", parts.weights, mean=False),
        **per_mode("mode_sign", np.sign(parts.weights), mean=False),
    }
    if Z.weights.any():
        metrics |= {"decomp_r2": decomposition.r2, "decomp_r2_offdiag": decomposition.r2_offdiag}
    if len(parts.modes) > 1:
        metrics["mode_overlap"] = largest_overlap(parts.modes)
    found = Explanation(parts.base, parts.weights, parts.modes, decomposition)
    if theory.equations is not None:
        fit = Stationarity.of(model, theory.equations, _as_fitted(model, X), y, blocks)
        law, of_law = fit.diagonal_law(whole, parts, change)
        alignments, of_modes = fit.modes(parts)
        found = replace(found, alignments=alignments, diagonal_law=law)
        inputs, metrics = fit.inputs, metrics | of_law | of_modes
    stimulus_modes = unit_rows(parts.modes @ inputs.T)
    return replace(found, stimulus_modes=stimulus_modes, values=applicable(metrics))


def leading_parts(theory: contract.Theory, k: int) -> Circuit | None:
    """A model's own diagonal and first k modes, if it has such parts."""
    return None if theory.parts is None else _without_zeros(theory.parts(k))


def largest_overlap(components: Array) -> float:
    """The largest |cos| between two of the rows."""
    modes = unit_rows(components)
    return float(np.abs(np.triu(modes @ modes.T, 1)).max())


def _as_fitted(model: Any, X: Any) -> Any:
    """X without column names that an earlier step added, if the model never saw any."""
    return X if hasattr(model, "feature_names_in_") or not hasattr(X, "iloc") else X.to_numpy()


def _without_zeros(parts: Circuit) -> Circuit:
    kept = parts.modes.any(axis=1)
    return Circuit(parts.base, parts.weights[kept], parts.modes[kept])
