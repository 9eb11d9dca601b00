"""The post's claims, each tested by a criterion fixed in advance, and held against chance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from connfit.estimators.contract import Theory
from connfit.evaluation.scores import Interval
from connfit.findings import each_mode

HOLDS, FAILS, INCONCLUSIVE = "holds", "fails", "inconclusive"
UNINFORMATIVE, IMPOSED, UNTESTED = "uninformative", "imposed", "not tested"
# Chance does as well as the data if this share of the shuffles meets a criterion too.
_BY_CHANCE = 0.2
# Z counts as symmetric up to this ‖Z − Zᵀ‖/‖Z − I‖.
ASYMMETRY = 1e-3
_ALIGNED = 0.9
_LEAST_R2 = 0.3
_BLIND = "This model is not shown to predict better than a guess that ignores the input."

Values = Mapping[str, float]


@dataclass(frozen=True)
class Claim:
    """A row of the table ``claims``.

    Attributes:
        post, measured, criterion: what the post says, what this run found, and the test.
        verdict: ``holds``, ``fails``, ``inconclusive`` (its interval allows both),
            ``uninformative`` (the data give it no meaning), ``imposed`` or ``not tested``.
        value: the number that the criterion tests.
        chance: its median over refits with the stimulus labels shuffled.
        reason: why the verdict is not simply whether the value meets the criterion.
    """

    name: str
    post: str
    measured: str
    criterion: str
    verdict: str
    value: float | None = None
    chance: float | None = None
    reason: str = ""


@dataclass(frozen=True)
class Rule:
    """A claim about the circuit's structure.

    Attributes:
        value: the number tested, from the values of a fit; None if the fit does not have it.
        passes: whether that number meets the criterion.
        measured: the finding in words.
        lacking: what a run needs in order to test the claim.
        built_in: the entry of ``Theory.imposes`` that makes the claim true by construction.
    """

    name: str
    post: str
    criterion: str
    value: Callable[[Values], float | None]
    passes: Callable[[float], bool]
    measured: Callable[[Values], str]
    lacking: str
    built_in: str = ""

    def met(self, values: Values) -> bool:
        value = self.value(values)
        return value is not None and self.passes(value)

    def met_by_chance(self, shuffles: Sequence[Values]) -> bool:
        """Whether refits with shuffled labels meet the criterion often enough to explain it."""
        met = [self.met(shuffle) for shuffle in shuffles if self.value(shuffle) is not None]
        return bool(met) and bool(np.mean(met) >= _BY_CHANCE)


def _listed(m: Values, name: str) -> str:
    return ", ".join(f"{value:z.2f}" for value in each_mode(m, name))


def _least(name: str) -> Callable[[Values], float | None]:
    return lambda m: min(each_mode(m, name), default=None)


_NO_EQUATIONS = "needs modes, and a model whose theory states their equation"
STRUCTURE = (
    Rule(
        "Symmetry",
        "The fitted Z is symmetric.",
        "‖Z − Zᵀ‖/‖Z − I‖ ≤ 0.001",
        lambda m: m.get("asymmetry"),
        lambda value: value <= ASYMMETRY,
        lambda m: f"‖Z − Zᵀ‖/‖Z − I‖ = {m['asymmetry']:.1e}",
        "Z is symmetric, but the model does not say whether it builds that in",
        "symmetry",
    ),
    Rule(
        "Two terms, overall",
        "A diagonal plus two rank-1 terms fits Z with R² above 0.95.",
        "R² > 0.95",
        lambda m: m.get("two_terms_r2"),
        lambda value: value > 0.95,
        lambda m: f"R² {m['two_terms_r2']:.4f}",
        "needs two channels",
        "two_terms",
    ),
    Rule(
        "Two terms, off-diagonal",
        "Off the diagonal, that R² is about 0.8.",
        "R² > 0.75",
        lambda m: m.get("two_terms_r2_offdiag"),
        lambda value: value > 0.75,
        lambda m: f"R² {m['two_terms_r2_offdiag']:.4f}",
        "Z is diagonal",
        "two_terms",
    ),
    Rule(
        "Diagonal mostly 1",
        "Most gains are 1, and a few differ a little.",
        "at least 90% of D, the gains beside the modes, within 5% of the resting gain",
        lambda m: m.get("near_rest"),
        lambda value: value >= 0.9,
        lambda m: (
            f"{m['near_rest']:.1%} within 5% of {m['resting_gain']:.3g}; "
            f"from {m['diag_min']:z.3f} to {m['diag_max']:z.3f}"
        ),
        "needs gains",
        "unit_diagonal",
    ),
    Rule(
        "Modes are leading eigenvectors",
        "The modes are the eigenvectors of X E Xᵀ with the largest |eigenvalue|.",
        f"every |cos| ≥ {_ALIGNED}",
        _least("align_u"),
        lambda value: value >= _ALIGNED,
        lambda m: (
            f"|cos| {_listed(m, 'align_u')}; ranked by gain instead, {_listed(m, 'align_u_gain')}; "
            f"residual of the eigenvalue equation {m.get('eigen_residual_mean', 0):.1g}"
        ),
        _NO_EQUATIONS,
        "eigenvectors",
    ),
    Rule(
        "Closing approximation",
        "Over stimuli, the modes are roughly eigenvectors of XᵀX(C − XᵀX).",
        f"every |cos| ≥ {_ALIGNED}",
        _least("align_approx"),
        lambda value: value >= _ALIGNED,
        lambda m: f"|cos| {_listed(m, 'align_approx')}",
        _NO_EQUATIONS,
    ),
    Rule(
        "Orthogonal modes",
        "The modes are orthogonal.",
        "every |cos| between modes ≤ 0.1",
        lambda m: m.get("mode_overlap"),
        lambda value: value <= 0.1,
        lambda m: f"largest |cos| {m['mode_overlap']:z.3f}",
        "this run has fewer than two modes",
        "orthogonal_modes",
    ),
)
# These need the post's boxed loss to be fitted too, which is slow.
BOXED = (
    Rule(
        "Orthogonality for free",
        "The boxed loss gives orthogonal modes with no constraint.",
        "every |cos| ≤ 0.1 when that loss is fitted as written, at its best signs",
        lambda m: m.get("literal_overlap"),
        lambda value: value <= 0.1,
        lambda m: (
            f"largest |cos| {m['literal_overlap']:z.2f} at the best signs; "
            f"{m['literal_overlap_worst']:z.2f} at the worst"
        ),
        "needs two modes, a model of the post's loss, and analysis.boxed=true",
    ),
    Rule(
        "Same solution",
        "Fitting the boxed loss finds the free fit's diagonal and modes.",
        f"every |cos|, and the diagonals' correlation, ≥ {_ALIGNED} at the same λ",
        lambda m: (
            min(m["boxed_diag_corr"], *each_mode(m, "boxed_cos"))
            if "boxed_diag_corr" in m
            else None
        ),
        lambda value: value >= _ALIGNED,
        lambda m: (
            f"modes |cos| {_listed(m, 'boxed_cos')}; diagonals correlate at "
            f"{m['boxed_diag_corr']:z.2f}; at w = ¼, |cos| {_listed(m, 'boxed_fair_cos')}"
        ),
        "needs a mode, a model of the post's loss, and analysis.boxed=true",
    ),
)


@dataclass(frozen=True)
class Grounds:
    """What decides whether a claim has any meaning on these data.

    Attributes:
        changed: whether the layer is shown to change the geometry.
        against_blind: the verdict of the model's comparison with the input-blind baseline.
    """

    changed: bool
    against_blind: str

    def judge(self, met: bool) -> tuple[str, str]:
        """The verdict on a criterion that is met or not, and any reason to read it with care."""
        if not self.changed:
            return UNINFORMATIVE, (
                f"The criterion is {'met' if met else 'not met'}, but the layer is not shown to "
                "change the geometry."
            )
        return (HOLDS if met else FAILS), "" if self.against_blind == "better" else _BLIND


def judge_claims(
    metrics: Values,
    theory: Theory,
    values: Values,
    shuffles: Sequence[Values],
    grounds: Grounds,
    lam_searched: bool,
) -> pd.DataFrame:
    """A row for each claim, with the columns of ``Claim``.

    Args:
        metrics: the run's scores and λ.
        values, shuffles: the numbers that the rules test, in the fit and with shuffled labels.
        lam_searched: whether λ was chosen by cross-validation.
    """
    score = Interval(metrics["r2_test"], metrics.get("r2_test_low"), metrics.get("r2_test_high"))
    claims = [
        fit_claim(score, grounds),
        lam_claim(metrics, theory, lam_searched, grounds),
        *structure_claims(values, shuffles, theory, grounds),
    ]
    return pd.DataFrame([asdict(claim) for claim in claims])


def fit_claim(score: Interval, grounds: Grounds) -> Claim:
    """The claim about prediction follows the interval on the score."""
    if score.high is not None and score.high < _LEAST_R2:
        verdict, reason = FAILS, f"The interval lies below {_LEAST_R2}."
    elif grounds.against_blind == "worse":
        verdict, reason = FAILS, "The model predicts worse than a guess that ignores the input."
    elif score.low is None or score.low < _LEAST_R2:
        verdict, reason = INCONCLUSIVE, f"R² may be above or below {_LEAST_R2}."
    else:
        verdict, reason = grounds.judge(True)
    return Claim(
        "Held-out fit",
        "Held-out R² is about 0.4.",
        f"R² {score.text()}",
        f"the interval on R² lies above {_LEAST_R2}",
        verdict,
        score.value,
        reason=reason,
    )


def lam_claim(m: Values, theory: Theory, searched: bool, grounds: Grounds) -> Claim:
    name, post = "High λ", "Cross-validation picks a high λ, at which Z stays near the identity."
    criterion = "λ/s₁⁴ ≥ 0.1; the post gives λ > 10⁶, but λ itself depends on the data's units"
    if theory.equations is None or theory.equations.lam is None:
        return Claim(name, post, "this model has no λ of the post's kind", criterion, UNTESTED)
    value = m["lam_relative"]
    verdict, reason = grounds.judge(value >= 0.1)
    if not searched:
        verdict, reason = IMPOSED if value >= 0.1 else UNTESTED, "λ was fixed, not chosen."
    return Claim(name, post, f"λ/s₁⁴ = {value:.2g}", criterion, verdict, value, reason=reason)


def structure_claims(
    values: Values, shuffles: Sequence[Values], theory: Theory, grounds: Grounds
) -> list[Claim]:
    """There are no values at all for an input without channels."""
    # The modes that come from decomposing Z are orthogonal whatever the model.
    imposed = theory.imposes | ({"orthogonal_modes"} if theory.parts is None else set())
    claims = []
    for rule in (*STRUCTURE, *BOXED):
        if (value := rule.value(values)) is None:
            lacking = rule.lacking if values else "needs the input's channels"
            claims.append(Claim(rule.name, rule.post, lacking, rule.criterion, UNTESTED))
            continue
        null = [x for shuffle in shuffles if (x := rule.value(shuffle)) is not None]
        verdict, reason = grounds.judge(rule.passes(value))
        if rule.built_in in imposed and rule.passes(value):
            verdict, reason = IMPOSED, "The model or its solver builds this in."
        elif verdict == HOLDS and not null:
            verdict = INCONCLUSIVE
            reason = f"There were no shuffles to show what chance gives. {reason}"
        elif verdict == HOLDS and rule.met_by_chance(shuffles):
            verdict = UNINFORMATIVE
            reason = f"Shuffled stimulus labels meet the criterion too. {reason}"
        chance = float(np.median(null)) if null else None
        text = (rule.name, rule.post, rule.measured(values), rule.criterion)
        claims.append(Claim(*text, verdict, value, chance, reason.strip()))
    return claims
