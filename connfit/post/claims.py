"""The post's claims, each tested by a criterion fixed in advance, and held against chance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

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
# The post calls its held-out R² a reasonable fit. A run must surely exceed a little less.
_POST_R2 = 0.4
_LEAST_R2 = 0.3
_HIGH_LAM = 0.1
_BLIND = "This model is not shown to predict better than a guess that ignores the input."
_ONLY_WITHIN = (
    "A change is shown only within the animals or fields that were recorded, so the claims are "
    "judged for those alone."
)
# These sentences of a ``reason`` are about the whole run, so a report says each of them once.
CAUTIONS = (_ONLY_WITHIN, _BLIND)

Values = Mapping[str, float]


@dataclass(frozen=True)
class Claim:
    """A row of the table ``claims``.

    Attributes:
        post, measured, criterion: what the post says, what this run found, and the test.
        post_value: the post's own figure, if it gives one.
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
    post_value: str = ""


@dataclass(frozen=True)
class Rule:
    """A claim about the circuit's structure.

    Attributes:
        value: the number tested, from the values of a fit; None if the fit does not have it.
        passes: whether that number meets the criterion.
        measured: the finding in words.
        lacking: what a run needs in order to test the claim.
        built_in: the entry of ``Theory.imposes`` that makes the claim true by construction.
        post_value: the post's own figure, if it gives one.
    """

    name: str
    post: str
    criterion: str
    value: Callable[[Values], float | None]
    passes: Callable[[float], bool]
    measured: Callable[[Values], str]
    lacking: str
    built_in: str = ""
    post_value: str = ""

    def met(self, values: Values) -> bool:
        value = self.value(values)
        return value is not None and self.passes(value)

    def met_by_chance(self, shuffles: Sequence[Values]) -> bool:
        """Whether refits with shuffled labels meet the criterion often enough to explain it."""
        met = [self.met(shuffle) for shuffle in shuffles if self.value(shuffle) is not None]
        return bool(met) and bool(np.mean(met) >= _BY_CHANCE)


def _listed(values: Values, name: str) -> str:
    return ", ".join(f"{value:z.2f}" for value in each_mode(values, name))


def _least(name: str) -> Callable[[Values], float | None]:
    return lambda values: min(each_mode(values, name), default=None)


_NO_EQUATIONS = "needs modes, and a model whose theory states their equation"
STRUCTURE = (
    Rule(
        name="Symmetry",
        post="The fitted Z is symmetric.",
        criterion="‖Z − Zᵀ‖/‖Z − I‖ ≤ 0.001",
        value=lambda values: values.get("asymmetry"),
        passes=lambda value: value <= ASYMMETRY,
        measured=lambda values: f"‖Z − Zᵀ‖/‖Z − I‖ = {values['asymmetry']:.1e}",
        lacking="Z is symmetric, but the model does not say whether it builds that in",
        built_in="symmetry",
    ),
    Rule(
        name="Two terms, overall",
        post="A diagonal plus two rank-1 terms fits Z very well.",
        criterion="R² > 0.95",
        value=lambda values: values.get("two_terms_r2"),
        passes=lambda value: value > 0.95,
        measured=lambda values: f"R² {values['two_terms_r2']:.4f}",
        lacking="needs two channels",
        built_in="two_terms",
        post_value="R² above 0.95",
    ),
    Rule(
        name="Two terms, off-diagonal",
        post="The two terms also explain most of Z off its diagonal.",
        criterion="R² > 0.75",
        value=lambda values: values.get("two_terms_r2_offdiag"),
        passes=lambda value: value > 0.75,
        measured=lambda values: f"R² {values['two_terms_r2_offdiag']:.4f}",
        lacking="Z is diagonal",
        built_in="two_terms",
        post_value="R² about 0.8",
    ),
    Rule(
        name="Diagonal mostly 1",
        post="Most entries of the diagonal are 1, and a few differ a little.",
        criterion="at least 90% of the diagonal D lies within 5% of its resting value",
        value=lambda values: values.get("near_rest"),
        passes=lambda value: value >= 0.9,
        measured=lambda values: (
            f"{values['near_rest']:.1%} within 5% of {values['resting_gain']:.3g}; "
            f"from {values['diag_min']:z.3f} to {values['diag_max']:z.3f}"
        ),
        lacking="needs a diagonal",
        built_in="unit_diagonal",
        post_value="mostly 1",
    ),
    Rule(
        name="Modes are leading eigenvectors",
        post="The modes are the eigenvectors of X E Xᵀ with the largest |eigenvalue|.",
        criterion=f"every |cos| ≥ {_ALIGNED}",
        value=_least("align_u"),
        passes=lambda value: value >= _ALIGNED,
        measured=lambda values: (
            f"|cos| {_listed(values, 'align_u')}; "
            f"ranked by gain instead, {_listed(values, 'align_u_gain')}; "
            f"residual of the eigenvalue equation {values.get('eigen_residual_mean', 0):.1g}"
        ),
        lacking=_NO_EQUATIONS,
        built_in="eigenvectors",
    ),
    Rule(
        name="Closing approximation",
        post="Over stimuli, the modes are roughly eigenvectors of XᵀX(C − XᵀX).",
        criterion=f"every |cos| ≥ {_ALIGNED}",
        value=_least("align_approx"),
        passes=lambda value: value >= _ALIGNED,
        measured=lambda values: f"|cos| {_listed(values, 'align_approx')}",
        lacking=_NO_EQUATIONS,
    ),
    Rule(
        name="Orthogonal modes",
        post="The modes are orthogonal.",
        criterion="every |cos| between modes ≤ 0.1",
        value=lambda values: values.get("mode_overlap"),
        passes=lambda value: value <= 0.1,
        measured=lambda values: f"largest |cos| {values['mode_overlap']:z.3f}",
        lacking="this run has fewer than two modes",
        built_in="orthogonal_modes",
    ),
)
# These need the post's boxed loss to be fitted too, which is slow.
BOXED = (
    Rule(
        name="Orthogonality for free",
        post="The boxed loss gives orthogonal modes with no constraint.",
        criterion="every |cos| ≤ 0.1 when that loss is fitted as written, at its best signs",
        value=lambda values: values.get("literal_overlap"),
        passes=lambda value: value <= 0.1,
        measured=lambda values: (
            f"largest |cos| {values['literal_overlap']:z.2f} at the best signs; "
            f"{values['literal_overlap_worst']:z.2f} at the worst"
        ),
        lacking="needs two modes, a model of the post's loss, and analysis.boxed=true",
    ),
    Rule(
        name="Same solution",
        post="Fitting the boxed loss finds the free fit's diagonal and modes.",
        criterion=f"every |cos|, and the diagonals' correlation, ≥ {_ALIGNED} at the same λ",
        value=lambda values: (
            min(values["boxed_diag_corr"], *each_mode(values, "boxed_cos"))
            if "boxed_diag_corr" in values
            else None
        ),
        passes=lambda value: value >= _ALIGNED,
        measured=lambda values: (
            f"modes |cos| {_listed(values, 'boxed_cos')}; diagonals correlate at "
            f"{values['boxed_diag_corr']:z.2f}; at w = ¼, |cos| {_listed(values, 'boxed_fair_cos')}"
        ),
        lacking="needs a mode, a model of the post's loss, and analysis.boxed=true",
    ),
)


@dataclass(frozen=True)
class Grounds:
    """What decides whether a claim has any meaning on these data.

    Attributes:
        changed: whether the layer is shown to change the geometry, if only in these animals.
        against_blind: the verdict of the model's comparison with the input-blind baseline.
        n_modes: how many modes the tests of change show, if they could be made.
        broad: whether a change remains after as many modes as could be tried.
        only_within: whether the change is shown only within the animals recorded.
    """

    changed: bool
    against_blind: str
    n_modes: int | None = None
    broad: bool = False
    only_within: bool = False

    @property
    def more_than_two_modes(self) -> bool:
        return self.broad or (self.n_modes or 0) > 2

    def judge(self, met: bool) -> tuple[str, str]:
        """The verdict on a criterion that is met or not, and any reason to read it with care."""
        if not self.changed:
            return UNINFORMATIVE, (
                f"The criterion is {'met' if met else 'not met'}, but the layer is not shown to "
                "change the geometry."
            )
        cautions = []
        if self.only_within:
            cautions.append(_ONLY_WITHIN)
        if self.against_blind != "better":
            cautions.append(_BLIND)
        return (HOLDS if met else FAILS), " ".join(cautions)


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
        metrics: the run's tested modes, scores and λ.
        values, shuffles: the numbers that the rules test, in the fit and with shuffled labels.
        lam_searched: whether λ was chosen by cross-validation.
    """
    score = Interval(metrics["r2_test"], metrics.get("r2_test_low"), metrics.get("r2_test_high"))
    claims = [
        count_claim(metrics, grounds),
        fit_claim(score, grounds),
        lam_claim(metrics, theory, lam_searched, grounds),
        *structure_claims(values, shuffles, theory, grounds),
    ]
    return pd.DataFrame([asdict(claim) for claim in claims])


def count_claim(metrics: Values, grounds: Grounds) -> Claim:
    """The claim of two terms, judged by the tested count, which depends on no model."""
    count, reason = grounds.n_modes, ""
    if count is None:
        measured, verdict = "needs the tests of change", UNTESTED
    elif grounds.broad:
        measured, verdict = f"a change remains after {count} modes", FAILS
    elif count == 0:
        measured, verdict = "no mode is shown", UNINFORMATIVE
        reason = "The layer is not shown to change the geometry."
    elif count == 1:
        measured, verdict = "1 mode leaves no change", INCONCLUSIVE
        reason = "The count is a lower bound: a weak second mode could hide in the error."
    else:
        measured = f"{count} modes are needed to leave no change"
        verdict = HOLDS if count == 2 else FAILS
    shares = each_mode(metrics, "mode_share")
    if grounds.more_than_two_modes and len(shares) >= 2:
        measured += f"; the first two carry {shares[0] + shares[1]:.0%} of it"
    if count and grounds.only_within:
        reason += f" {_ONLY_WITHIN}"
    return Claim(
        name="Two modes",
        post="Two rank-1 terms, or modes, are all that the change needs.",
        measured=measured,
        criterion="the tests of change show two modes, and no change beyond them",
        verdict=verdict,
        value=count,
        reason=reason.strip(),
        post_value="2 modes",
    )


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
        if score.low > _POST_R2:
            reason += " The score is higher than the post's."
    return Claim(
        name="Held-out fit",
        post="The fit predicts held-out similarity reasonably well.",
        measured=f"R² {score.text()}",
        criterion=f"the interval on R² lies above {_LEAST_R2}",
        verdict=verdict,
        value=score.value,
        reason=reason.strip(),
        post_value=f"R² about {_POST_R2}",
    )


def lam_claim(metrics: Values, theory: Theory, searched: bool, grounds: Grounds) -> Claim:
    """λ is judged beside s₁⁴, the fourth power of the input's top singular value."""
    untested = Claim(
        name="High λ",
        post="Cross-validation picks a high λ, at which Z stays near the identity.",
        measured="this model has no λ of the post's kind",
        criterion=f"λ/s₁⁴ ≥ {_HIGH_LAM}, since λ itself depends on the data's units",
        verdict=UNTESTED,
        post_value="λ above 10⁶, in units that it does not state",
    )
    if theory.equations is None or theory.equations.lam is None:
        return untested
    value = metrics["lam_relative"]
    if searched:
        verdict, reason = grounds.judge(value >= _HIGH_LAM)
    else:
        verdict = IMPOSED if value >= _HIGH_LAM else UNTESTED
        reason = "λ was fixed, not chosen."
    return replace(
        untested, measured=f"λ/s₁⁴ = {value:.2g}", verdict=verdict, value=value, reason=reason
    )


def structure_claims(
    values: Values, shuffles: Sequence[Values], theory: Theory, grounds: Grounds
) -> list[Claim]:
    """The claims about Z itself. There are no values at all for an input without channels."""
    imposed = set(theory.imposes)
    if theory.parts is None:
        # The modes that come from decomposing Z are orthogonal whatever the model.
        imposed.add("orthogonal_modes")
    return [_judge(rule, values, shuffles, imposed, grounds) for rule in (*STRUCTURE, *BOXED)]


def _judge(
    rule: Rule, values: Values, shuffles: Sequence[Values], imposed: set[str], grounds: Grounds
) -> Claim:
    lacking = rule.lacking if values else "needs the input's channels"
    untested = Claim(
        rule.name, rule.post, lacking, rule.criterion, UNTESTED, post_value=rule.post_value
    )
    value = rule.value(values)
    if value is None:
        return untested
    by_chance = [level for level in map(rule.value, shuffles) if level is not None]
    verdict, reason = grounds.judge(rule.passes(value))
    if rule.built_in in imposed and rule.passes(value):
        verdict, reason = IMPOSED, "The model or its solver builds this in."
    elif verdict == HOLDS and rule.met_by_chance(shuffles):
        verdict = UNINFORMATIVE
        reason = f"Shuffled stimulus labels meet the criterion too. {reason}"
    elif verdict == HOLDS and rule.built_in == "two_terms" and grounds.more_than_two_modes:
        verdict = UNINFORMATIVE
        reason = (
            f"The criterion is met by this fit, but the data need more than two modes. {reason}"
        )
    elif verdict == HOLDS and not by_chance:
        verdict = INCONCLUSIVE
        reason = f"There were no shuffles to show what chance gives. {reason}"
    return replace(
        untested,
        measured=rule.measured(values),
        verdict=verdict,
        value=value,
        chance=float(np.median(by_chance)) if by_chance else None,
        reason=reason.strip(),
    )
