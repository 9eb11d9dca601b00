"""The report's first screen: what was read, whether the circuit predicts, and what it does."""

from collections.abc import Iterator, Sequence

import numpy as np

from connfit.analysis.evidence import SCOPES
from connfit.analysis.result import Findings
from connfit.report import blocks
from connfit.report.blocks import Block, listed, text
from connfit.report.names import short
from connfit.report.statements import deciding, opponent_name

_NAMED, _LONGEST = 2, 24


def answer(result: Findings) -> Iterator[Block]:
    evidence = result.evidence
    yield text(_read(result), id="read")
    if evidence:
        yield text(evidence.sentence, style=f"verdict {evidence.outcome}", id="verdict")
    else:
        stored = "This run was stored without a verdict on whether the data show a circuit."
        yield text(stored, style="verdict untested", id="verdict")
    yield text(_scores(result), id="score")
    yield text(_channels(result), _stimuli(result), id="effect")


def caveat(result: Findings) -> str:
    """What must be said of every read-out, unless the data show a circuit."""
    outcome = result.evidence.outcome if result.evidence else "untested"
    if outcome == "circuit":
        return ""
    opening = (
        "This run cannot say whether there is a circuit"
        if outcome == "untested"
        else "No circuit is shown"
    )
    return (
        f"{opening}, so the gains, weights and modes below describe this fit alone. Do not report "
        "them as properties of the real circuit."
    )


def rescaled(result: Findings) -> bool:
    """Whether preprocessing changed the layers' scales, which makes the gains relative."""
    preprocess = result.config.get("preprocess", {})
    return bool(preprocess.get("rms", True)) or preprocess.get("scale", "none") != "none"


def _counted(names: Sequence[str], what: str, trials: int = 1) -> str:
    labels = short(names, _LONGEST)
    ends = ", ".join(labels) if len(labels) <= 2 else f"{labels[0]} to {labels[-1]}"
    return f"{len(names):,} {what} ({ends}{f'; {trials} trials' * (trials > 1)})"


def _read(result: Findings) -> str:
    data = result.data
    trials = data.n_trials or [1, 1]
    parts = [
        _counted(data.stimulus_labels, "stimuli"),
        _counted(data.input_channels, "input channels", trials[0]),
    ]
    if data.output_channels:
        parts.append(_counted(data.output_channels, "output channels", trials[1]))
    elif data.output_kind != "responses":
        parts.append(f"an output {data.output_kind} matrix")
    return f"The data have {listed(parts)}."


def _scores(result: Findings) -> str:
    scope, score, against = deciding(result)
    theirs = [f"{opponent_name(each.opponent)} {each.theirs:.3f}" for each in against]
    title = SCOPES[scope].title
    return f"On {title}, R² is {score.text()}, against {listed(theirs)}."


def _names(names: Sequence[str], kind: str) -> list[str]:
    """For a sentence, in which a bare number would not read as a name."""
    return [f"{kind} {name}" if name.isdigit() else name for name in short(names, _LONGEST)]


def _channels(result: Findings) -> str:
    gains = result.readout.gains["gain"].to_numpy()
    names, median = _names(result.data.input_channels, "channel"), np.median(gains)
    order = np.argsort(gains, kind="stable")
    subject = "The circuit"
    if caveat(result):
        subject = "The rest describes the fit, and is no finding. The fit"
    relative = "; gains are relative, since the layers were rescaled" * rescaled(result)
    ends = []
    for verb, some, sign in (("down", order[:_NAMED], -1), ("up", order[::-1][:_NAMED], 1)):
        moved = [f"{names[i]} ({gains[i]:.3f})" for i in some if sign * (gains[i] - median) > 5e-4]
        ends += [f"{verb} most for {listed(moved)}"] * bool(moved)
    if not ends:
        return f"{subject} gives every channel a gain of {median:.3f}{relative}."
    return (
        f"{subject} turns the gain, from a channel's input to its own output, "
        f"{', and '.join(ends)}. The median gain is {median:.3f}{relative}."
    )


def _stimuli(result: Findings) -> str:
    gains = result.stimulus_gains
    if gains is None or not np.nanmax(gains) - np.nanmin(gains) > 1e-3:
        return ""
    names = _names(result.data.stimulus_labels, "stimulus")
    order = np.argsort(gains, kind="stable")[: np.isfinite(gains).sum()]
    least, most = (f"{names[i]} ({gains[i]:.2f})" for i in (order[0], order[-1]))
    return f"Of the stimuli, it turns {least} down most, and {most} up most."


def grounds(result: Findings) -> Iterator[Block]:
    """What follows the answer at once: the comparisons behind it, and every caveat."""
    scope, _, against = deciding(result)
    yield from (text(warning, style="warning") for warning in result.warnings)
    yield blocks.bullets((each.sentence for each in against), id="comparisons")
    yield blocks.aside(
        "R² is the share of the variation in the held-out data that is predicted: 1 is perfect, "
        "and below 0 is worse than their own mean.",
        "A pair's value is the similarity of the output's responses to two stimuli."
        * (scope != "responses"),
        "Anchored means that a training stimulus enters a pair with its recorded output, as it "
        "does for the baselines that use the training output." * (scope == "anchored"),
    )
    meanings = {
        "identity": "The input passed on unchanged.",
        "scaled": "The input with one overall gain and offset, and no change to its pattern.",
        "blind": "A guess from the training output alone, which ignores the input.",
        "strength": "A guess from how strongly the input responds, which ignores its pattern.",
        "ridge": "Ridge regression from input to output, which predicts but gives no circuit.",
        "versus": f"The {result.config.get('versus', {}).get('name')} model that was given as "
        "versus, on the same folds.",
    }
    yield blocks.terms(
        (opponent_name(each.opponent).capitalize(), meanings[each.opponent])
        for each in against
        if each.opponent in meanings
    )
    if result.notes:
        yield blocks.heading("Notes on the data and the limits met")
        yield blocks.bullets(result.notes, id="notes")
