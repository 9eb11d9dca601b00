"""The post's claims, each held against a run's metrics by a criterion fixed in advance."""

from dataclasses import dataclass

HOLDS, FAILS, IMPOSED, UNTESTED = "holds", "fails", "imposed", "not tested"
_ALIGNED = 0.9


@dataclass(frozen=True)
class Claim:
    name: str
    post: str
    measured: str
    criterion: str
    verdict: str


@dataclass(frozen=True)
class Setting:
    """What a run fixed, and so cannot have found.

    ``two_terms`` is the overall and the off-diagonal R² of Z's decomposition at k = 2.
    """

    model: str
    solver: str
    lam_fixed: bool
    orthogonal: bool
    n_modes: int
    two_terms: tuple[float, float | None] | None


def judge(metrics: dict[str, float], setting: Setting) -> list[Claim]:
    return [
        *_fit_claims(metrics, setting),
        *_structure_claims(metrics, setting),
        *_mode_claims(metrics, setting),
        *_assumption_claims(metrics),
    ]


def _verdict(holds: bool, imposed: bool = False) -> str:
    return IMPOSED if imposed else HOLDS if holds else FAILS


def _each(metrics: dict[str, float], name: str) -> list[float]:
    values: list[float] = []
    while (key := f"{name}_{len(values) + 1}") in metrics:
        values.append(metrics[key])
    return values


def _listed(metrics: dict[str, float], name: str) -> str:
    return ", ".join(f"{value:.2f}" for value in _each(metrics, name))


def _fit_claims(m: dict[str, float], setting: Setting) -> list[Claim]:
    free_to_differ = setting.model == "custom" or (setting.model, setting.solver) == (
        "free",
        "lbfgs",
    )
    asymmetry = m.get("symmetry_error", 0.0)
    return [
        Claim(
            "Held-out fit",
            "Held-out R² is about 0.4.",
            f"R² {m['r2_test']:.3f}; identity {m['r2_identity']:.3f}; "
            f"input-blind {m['r2_blind']:.3f}",
            "R² ≥ 0.3, and above both baselines",
            _verdict(m["r2_test"] >= 0.3 and m["r2_test"] > max(m["r2_identity"], m["r2_blind"])),
        ),
        Claim(
            "High λ",
            "Cross-validation picks a high λ, above 10⁶.",
            f"λ = {m['lam']:.3g}; λ/s₁⁴ = {m['lam_relative']:.2g}",
            "λ/s₁⁴ ≥ 0.1, since λ itself depends on the data's units and size",
            _verdict(m["lam_relative"] >= 0.1, setting.lam_fixed),
        ),
        Claim(
            "Symmetry",
            "The fitted Z is symmetric.",
            f"‖Z − Zᵀ‖/‖Z − I‖ = {asymmetry:.1e}"
            if free_to_differ
            else "built in; model=free solver=lbfgs tests it",
            "‖Z − Zᵀ‖/‖Z − I‖ ≤ 0.001",
            _verdict(asymmetry <= 1e-3, not free_to_differ),
        ),
    ]


def _structure_claims(m: dict[str, float], setting: Setting) -> list[Claim]:
    built_in = setting.model == "diagonal" or (setting.model == "lowrank" and setting.n_modes <= 2)
    overall, off = setting.two_terms or (None, None)
    rows = (
        (
            "Two terms, overall",
            "A diagonal plus two rank-1 terms fits Z with R² above 0.95.",
            overall,
            0.95,
        ),
        ("Two terms, off-diagonal", "Off the diagonal, that R² is about 0.8.", off, 0.75),
    )
    claims = [
        Claim(
            name,
            post,
            "Z is diagonal" if value is None else f"R² {value:.4f}",
            f"R² > {least}",
            UNTESTED if value is None else _verdict(value > least, built_in),
        )
        for name, post, value, least in rows
    ]
    unfitted = (setting.model, setting.solver) == ("lowrank", "linear")
    return [
        *claims,
        Claim(
            "Diagonal mostly 1",
            "Most gains are 1, and a few differ a little.",
            f"{m['diag_frac_near_one']:.1%} within 0.05 of 1; "
            f"from {m['diag_min']:.3f} to {m['diag_max']:.3f}",
            "at least 90% of D within 0.05 of 1",
            _verdict(m["diag_frac_near_one"] >= 0.9, unfitted),
        ),
    ]


def _mode_claims(m: dict[str, float], setting: Setting) -> list[Claim]:
    def aligned(name: str, post: str, metric: str, context: str) -> Claim:
        criterion = f"every |cos| ≥ {_ALIGNED}"
        if not setting.n_modes:
            return Claim(name, post, "this run has no modes", criterion, UNTESTED)
        measured = f"|cos| {_listed(m, metric)}; {context}"
        return Claim(name, post, measured, criterion, _verdict(min(_each(m, metric)) >= _ALIGNED))

    overlap = m.get("mode_overlap")
    return [
        aligned(
            "Modes are leading eigenvectors",
            "The modes are the eigenvectors of X E Xᵀ with the largest |eigenvalue|.",
            "align_u",
            f"ranked by gain instead, {_listed(m, 'align_u_gain')}; "
            f"chance {_listed(m, 'align_chance')}; "
            f"residual of the eigenvalue equation {m.get('eigen_residual_mean', 0):.1g}",
        ),
        aligned(
            "Closing approximation",
            "Over stimuli, the modes are roughly eigenvectors of XᵀX(C − XᵀX).",
            "align_approx",
            f"chance {_listed(m, 'align_v_chance')}",
        ),
        Claim(
            "Orthogonal modes",
            "The modes are orthogonal.",
            "this run has fewer than two modes"
            if overlap is None
            else f"largest |cos| {overlap:.3f}",
            "every |cos| between modes ≤ 0.1",
            UNTESTED if overlap is None else _verdict(overlap <= 0.1, setting.orthogonal),
        ),
    ]


def _assumption_claims(m: dict[str, float]) -> list[Claim]:
    literal, same = (
        "needs two modes and analysis.boxed=true",
        "needs a mode and analysis.boxed=true",
    )
    literal_verdict = same_verdict = UNTESTED
    if "literal_overlap" in m:
        literal = (
            f"largest |cos| {m['literal_overlap']:.2f} at the best signs; "
            f"{m['literal_overlap_worst']:.2f} at the worst"
        )
        literal_verdict = _verdict(m["literal_overlap"] <= 0.1)
    if "boxed_diag_corr" in m:
        same = (
            f"modes |cos| {_listed(m, 'boxed_cos')}; "
            f"diagonals correlate at {m['boxed_diag_corr']:.2f}; "
            f"at w = ¼, |cos| {_listed(m, 'boxed_fair_cos')}"
        )
        same_verdict = _verdict(min(*_each(m, "boxed_cos"), m["boxed_diag_corr"]) >= _ALIGNED)
    return [
        Claim(
            "Orthogonality for free",
            "The boxed loss gives orthogonal modes with no constraint.",
            literal,
            "every |cos| ≤ 0.1 when that loss is fitted as written, at its best signs",
            literal_verdict,
        ),
        Claim(
            "Same solution",
            "Fitting the boxed loss finds the free fit's diagonal and modes.",
            same,
            f"every |cos|, and the diagonals' correlation, ≥ {_ALIGNED} at the same λ",
            same_verdict,
        ),
    ]
