"""The few lines that a run prints when it ends."""

from connfit.analysis.result import Result
from connfit.report.statements import comparison, interval


def summary(result: Result) -> str:
    m, dataset = result.metrics, result.dataset
    _, n_stimuli, n_inputs = dataset.inputs.shape
    origin = "simulated data" if dataset.simulated else "data"
    baselines = f"identity {m['r2_identity']:.3f}, input-blind {m['r2_blind']:.3f}"
    if "r2_ceiling" in m:
        baselines += f"; noise ceiling {m['r2_ceiling']:.3f}"
    fit = f"{m['lam']:.3g} (λ/s₁⁴ = {m['lam_relative']:.2g})"
    if "dual_gap" in m:
        fit += f"; duality gap {m['dual_gap']:.0e}"
    rows = [
        ("Held-out R²", interval(m, "r2_test")),
        ("Baselines", baselines),
        *(("", comparison(m, other)) for other in ("blind", "versus") if f"delta_{other}" in m),
        *([("Permutation", f"p = {m['p_permutation']:.3g}")] if "p_permutation" in m else []),
        ("λ", fit),
        ("Modes", _modes(result)),
        (
            "Diagonal",
            f"{m['diag_min']:.3f} to {m['diag_max']:.3f}; {m['diag_frac_near_one']:.1%} near 1",
        ),
        *(("Note", note) for note in result.notes),
        *(("Warning", warning) for warning in result.warnings),
    ]
    title = f"{result.name} ({origin}: {n_stimuli} stimuli, {n_inputs} inputs)"
    return "\n".join([title, *(f"  {label:<12} {text}" for label, text in rows)])


def _modes(result: Result) -> str:
    m, weights = result.metrics, result.explanation.weights
    if not len(weights):
        return "none"
    text = "weights " + ", ".join(f"{weight:+.3g}" for weight in weights)
    if "decomp_r2_offdiag" in m:
        text += f"; off-diagonal R² {m['decomp_r2_offdiag']:.3f}"
    if "planted_cos_mean" in m:
        text += f"; planted modes recovered at |cos| {m['planted_cos_mean']:.2f}"
    return text
