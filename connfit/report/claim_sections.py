"""The report's last sections: the post's claims, the technical checks, and how to rerun."""

from collections.abc import Iterator

import yaml

from connfit.analysis import claims as verdicts
from connfit.analysis.result import Findings
from connfit.report import blocks
from connfit.report.blocks import Block, aside, figure, fold, number, table, text

VERDICTS = {
    verdicts.HOLDS: "The criterion is met, and chance does not explain it.",
    verdicts.FAILS: "The criterion is not met.",
    verdicts.INCONCLUSIVE: "These data cannot say whether the criterion is truly met.",
    verdicts.UNINFORMATIVE: "Shuffled data do as well, or the fit is not shown to predict, so "
    "meeting or missing the criterion means nothing.",
    verdicts.IMPOSED: "The model, solver or settings build this in, so the run did not find it.",
    verdicts.UNTESTED: "The claim does not apply to this model, or its test was turned off.",
}
_MODE_ROWS = {
    "mode_weight": "Weight in Z",
    "align_u": "|cos| with the eigenvectors of X E Xᵀ, ranked by |μ| as in the post",
    "align_u_gain": "The same, ranked by gain (near 1 by construction if Z shares them)",
    "align_v": "Over stimuli, with the eigenvectors of XᵀX E",
    "align_approx": "Over stimuli, with those of XᵀX(C − XᵀX); needs no fit",
    "align_linear": "With the closed form's modes; needs no fit",
    "align_input": "Control: with the input's leading axes",
    "align_chance": "Control: with a random direction in the span of X",
    "align_v_chance": "Control: the same, over stimuli",
    "eigen_residual": "Residual of the eigenvalue equation",
    "notquite_residual": "Residual of the post's “not-quite” eigenvalue equation over stimuli",
    "dropped_coupling": "Dropped term: the cos θ coupling between modes",
    "dropped_self": "Dropped term: the mode's action on itself",
    "dropped_gains": "Dropped term: D² − I",
    "stability": "Stability: median |cos| in refits on half of the stimuli",
    "stability_low": "Stability: 5th percentile",
}
_FIT_ROWS = {
    "lam": "λ, for the preprocessed data",
    "lam_relative": "λ in the input's own units",
    "r2_train": "R² on the training data, which is optimistic",
    "loss": "The loss that the fit minimised",
    "dual_gap": "The most by which that loss can exceed the optimum, as a share",
    "n_iter": "The solver's steps",
}


def claims(result: Findings) -> Iterator[Block]:
    yield text(
        "connfit implements the blog post “The Logic of Free Connectivity” by S. Tootoonian. Each "
        "of its claims is tested here by a criterion that was fixed in advance. The gains "
        "that the claims speak of are D.",
        "“By chance” is the tested value's median over refits with the stimulus labels shuffled."
        if any(claim.chance is not None for claim in result.claims)
        else "",
    )
    rows = (
        (
            (claim.name, claim.post),
            (claim.verdict, claim.reason),
            claim.measured,
            number(claim.value),
            number(claim.chance),
            claim.criterion,
        )
        for claim in result.claims
    )
    columns = ["The post says", "Verdict", "This run", "Tested value", "By chance", "Criterion"]
    yield Block("table", style="prose claims", columns=columns, items=list(rows))
    if result.evidence is None:
        yield text(
            "These verdicts were stored by an earlier connfit, in which “holds” meant only that "
            "the criterion was met.",
            style="caveat",
        )
    yield blocks.terms((name.capitalize(), meaning) for name, meaning in VERDICTS.items())


def checks(result: Findings) -> Iterator[Block]:
    yield fold("The fit and its parameters", _fit(result))
    yield fold("The modes against the post's theory", _theory(result))
    metrics = ((name, f"{value:.6g}") for name, value in sorted(result.metrics.items()))
    yield fold("Every metric", [table(["Metric", "Value"], metrics)])
    config = yaml.safe_dump(result.config, allow_unicode=True, sort_keys=False)
    yield fold("Settings", [Block("code", config)])


def _fit(result: Findings) -> Iterator[Block]:
    m = result.metrics
    own = {
        name: f"The model's {name.removeprefix('fit_')}"
        for name in m
        if name.startswith("fit_") and name != "fit_seconds"
    }
    rows = ((label, f"{m[name]:.3g}") for name, label in (_FIT_ROWS | own).items() if name in m)
    yield table(["The final fit, to all the data", "Value"], rows)
    yield figure("lambda_curve")


def _theory(result: Findings) -> Iterator[Block]:
    m, numbers = result.metrics, range(1, len(result.explanation.modes) + 1)
    rows = [
        [label, *(number(m.get(f"{name}_{i}")) for i in numbers)]
        for name, label in _MODE_ROWS.items()
        if f"{name}_1" in m
    ]
    yield table(["Measure", *(f"Mode {i}" for i in numbers)], rows)
    if "dropped_cross" in m and "dropped_trace" in m:
        yield aside(
            "Residuals and dropped terms are shares of the side of the equation that the post "
            f"keeps. Likewise, the cross terms that it drops from Z² are {m['dropped_cross']:.3g}, "
            f"and the trace term that it drops from the penalty is {m['dropped_trace']:.3g}."
        )
    names = ("offdiagonal", "rank_curve", "modes_and_eigenvectors", "diagonal_law", "sign_losses")
    yield from map(figure, names)


def rerun(result: Findings) -> Iterator[Block]:
    if result.command:
        yield text("This command repeats the run:")
        yield Block("code", result.command, id="command")
    else:
        yield text("No command was stored with this run. Its settings are under the checks above.")
