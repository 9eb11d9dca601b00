"""Wording that the printed summary, the report and the figures share."""

from collections.abc import Iterator, Sequence

import pandas as pd

from connfit.analysis.evidence import SCOPES, Comparison, on_equal_terms
from connfit.report.blocks import Block, counted, number, text
from connfit.report.names import short
from connfit.result import Record

_OPPONENTS = {
    "scaled": "scaled input",
    "blind": "input-blind",
    "strength": "strength-only",
    "versus": "second model",
}
_DOUBTS = {
    "untested": "This run cannot say whether the layer changes anything",
    "nothing": "The layers are not shown to be related",
    "strength": "The layers are not shown to share a pattern",
    "unchanged": "No change of geometry is shown",
    "generic": "No change is shown beyond the generic mechanisms, which a fit can imitate",
    "changed": "A change is shown, but no circuit is shown to predict it",
    "earlier": "This run was not tested against halves of one layer",
}
NO_INTERVALS = "uncertainty.stability=50 (in Python, stability=50) gives them"


def interval(metrics: dict[str, float], name: str, form: str = ".3f") -> str:
    """A metric, with its interval if it has one."""
    return with_ends(*(metrics.get(name + end) for end in ("", "_low", "_high")), form)


def with_ends(value: float | None, low: float | None, high: float | None, form: str) -> str:
    if pd.isna(low):
        return number(value, form)
    return f"{number(value, form)} (95% interval {number(low, form)} to {number(high, form)})"


def opponent_name(opponent: str) -> str:
    """What to call a baseline, or the second model, in a table or on an axis."""
    return _OPPONENTS.get(opponent, opponent)


def chief_comparisons(result: Record) -> tuple[str, list[Comparison]]:
    """The scope in which the model's prediction is judged, and its comparisons there."""
    scope = result.texts.get("scope", "pairs")
    return scope, on_equal_terms(result.comparisons, scope)


def score_label(scope: str) -> str:
    known = {"pairs": "held-out R²", "anchored": "held-out R², anchored"}
    return known.get(scope, f"R² of {SCOPES[scope].title}")


def verdict_text(result: Record) -> str:
    if result.evidence is None:
        return "This run was stored without a verdict. Run it again to get one."
    if result.evidence.earlier_method:
        return (
            f"By the earlier method: {result.evidence.sentence} That method judged by held-out "
            "scores, and could take noise for a circuit. Run the data again to test them."
        )
    return result.evidence.sentence


def outcome_of(result: Record) -> str:
    evidence = result.evidence
    return "earlier" if evidence is None or evidence.earlier_method else evidence.outcome


def caveat(result: Record) -> str:
    """Why the gains, modes and weights are no finding, or nothing if they may be one."""
    blind = next(each for each in chief_comparisons(result)[1] if each.opponent == "blind")
    doubt = _DOUBTS.get(outcome_of(result))
    if doubt is None and blind.verdict != "better":
        doubt = "A circuit is shown, but this model is not shown to beat the input-blind baseline"
    return f"{doubt}, so the gains, modes and weights describe this fit alone." if doubt else ""


def caveat_block(result: Record) -> Block:
    if sentence := caveat(result):
        return text(sentence, "Do not report them as the real circuit's.", style="caveat")
    return text(
        "The verdict is that the change depends on which channels respond. It confirms no single "
        "gain, mode or weight. Gains alone can do that, so it does not prove lateral wiring.",
        style="aside",
    )


def what_was_read(result: Record) -> Iterator[str]:
    """The stimuli, the input and the output."""
    data = result.data
    yield f"{len(data.stimuli):,} stimuli ({_first_to_last(data.stimulus_labels)})"
    for layer, kind, channels, repeats in zip(
        ("input", "output"),
        (data.input_kind, data.output_kind),
        (data.input_channels, data.output_channels),
        data.n_trials or [1, 1],
        strict=True,
    ):
        if kind != "responses":
            yield f"an {layer} {kind} matrix" + (f" ({repeats} repeats)" if repeats > 1 else "")
        elif channels:
            trials = f"; {repeats} trials" if repeats > 1 else ""
            count = counted(len(channels), f"{layer} channel")
            yield f"{count} ({_first_to_last(channels)}{trials})"


def _first_to_last(names: Sequence[str]) -> str:
    ends = short([names[0], *names[1:][-1:]], 32)
    return ", ".join(ends) if len(names) <= 2 else " to ".join(ends)


def pair_names(result: Record, rows: pd.DataFrame) -> list[str]:
    link = "↔" if result.circuit and result.circuit.symmetric else "→"
    return [f"{a} {link} {b}" for a, b in zip(rows["from"], rows["to"], strict=True)]
