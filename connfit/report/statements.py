"""Wording that the printed summary, the report and the figures share."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from connfit.evaluation.baselines import title_of
from connfit.evaluation.scores import SCOPES, Interval, on_equal_terms
from connfit.report.blocks import Block, aside, counted, listed, text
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


def estimate(values: Mapping[Any, Any], name: str, form: str = ".3f") -> str:
    """A metric, or a value in a table's row, with its interval if it has one."""
    form = ".3g" if name.startswith("p_") else form
    low, high = values.get(f"{name}_low"), values.get(f"{name}_high")
    return Interval(values[name], None if pd.isna(low) else low, high).text(form)


def about(result: Record, *sentences: str, form: str = ".3f") -> str:
    """The sentences that apply, with each ``{metric}`` in them filled in, interval and all."""
    m, filled = result.metrics, []
    for sentence in sentences:
        if set(names := re.findall(r"{(\w+)}", sentence)) <= set(m):
            filled.append(sentence.format(**{name: estimate(m, name, form) for name in names}))
    return " ".join(filled)


def opponent_name(opponent: str) -> str:
    """What to call a baseline, or the second model, in a table or on an axis."""
    return _OPPONENTS.get(opponent, opponent)


def chief_comparisons(result: Record) -> tuple[str, list[Any]]:
    """The scope in which the model's prediction is judged, and its comparisons there."""
    scope = result.texts.get("scope", "pairs")
    return scope, list(on_equal_terms(result.findings.tables["scores"], scope).itertuples())


def comparison_sentence(row: Any) -> str:
    opening = {
        "better": "The fit beats",
        "worse": "The fit is worse than",
        "inconclusive": "The fit is not shown to beat",
    }[row.verdict]
    if pd.isna(row.low):
        opening = "There is no interval to say whether the fit beats"
    values = {"d": row.difference, "d_low": row.low, "d_high": row.high}
    return f"{opening} {title_of(row.against)}: ΔR² = {estimate(values, 'd', '+.3f')}."


def influence_sentence(result: Record) -> str:
    if "influential_stimuli" not in result.arrays:
        return ""
    whole = result.metrics["r2_test"]
    stimuli, scores = result.arrays["influential_stimuli"], result.arrays["r2_without_each"]
    moves = [
        f"without {name} it {'rises' if score > whole else 'falls'} to {score:z.3f}"
        for name, score in zip(stimuli, scores, strict=True)
    ]
    few = "one stimulus" if len(moves) == 1 else "a few stimuli"
    if len(moves) > 1 and "r2_test_without" in result.metrics:
        moves.append(f"without all of them it is {result.metrics['r2_test_without']:z.3f}")
    return f"The held-out R² of {whole:z.3f} depends much on {few}: {'; '.join(moves)}."


def animals_sentence(result: Record) -> str:
    if "animals" not in result.texts:
        return ""
    held_out = result.texts["animals"] == "held out"
    how = "each predicted from the others" if held_out else "each fitted alone"
    score = estimate(result.metrics, "animals_r2")
    return f"Across {result.metrics['n_animals']:.0f} animals, {how}, the mean R² is {score}."


def score_label(scope: str) -> str:
    known = {"pairs": "held-out R²", "anchored": "held-out R², anchored"}
    return known.get(scope, f"R² of {SCOPES[scope].title}")


def verdict_text(result: Record) -> str:
    if result.evidence is None:
        return "This run was stored without a verdict. Run it again to get one."
    if result.evidence.earlier_method:
        return f"By an earlier method, since found unreliable: {result.evidence.sentence}"
    return result.evidence.sentence


def outcome_of(result: Record) -> str:
    evidence = result.evidence
    return "earlier" if evidence is None or evidence.earlier_method else evidence.outcome


def caveat(result: Record) -> str:
    """Why the gains, modes and weights are no finding, or nothing if they may be one."""
    blind = next(each for each in chief_comparisons(result)[1] if each.against == "blind")
    doubt = _DOUBTS.get(outcome_of(result))
    if doubt is None and blind.verdict != "better":
        doubt = "A circuit is shown, but this model is not shown to beat the input-blind baseline"
    return f"{doubt}, so the gains, modes and weights describe this fit alone." if doubt else ""


def caveat_block(result: Record) -> Block:
    if sentence := caveat(result):
        return text(sentence, "Do not report them as the real circuit's.", style="caveat")
    return aside(
        "The verdict is that the change depends on which channels respond. It confirms no single "
        "gain, mode or weight. Gains alone can do that, so it does not prove lateral wiring."
    )


def what_was_read(result: Record) -> str:
    def span(names: list[str]) -> str:
        return (" to " if len(names) > 2 else ", ").join(short([names[0], *names[1:][-1:]], 32))

    stimuli, n_trials = (result.arrays[name].tolist() for name in ("stimulus_labels", "n_trials"))
    parts = [f"{len(stimuli):,} stimuli ({span(stimuli)})"]
    for layer, count in zip(("input", "output"), n_trials or [1, 1], strict=True):
        if (kind := result.texts[f"{layer}_kind"]) != "responses":
            parts.append(f"an {layer} {kind} matrix ({counted(count, 'repeat')})")
        elif names := result.arrays["channels" if layer == "input" else "output_channels"].tolist():
            trials = f"; {count} trials" if count > 1 else ""
            parts.append(f"{counted(len(names), f'{layer} channel')} ({span(names)}{trials})")
    return listed(parts)


def pair_names(result: Record, rows: pd.DataFrame) -> list[str]:
    link = "→" if "whole_sources" in result.arrays else "↔"
    return [f"{a} {link} {b}" for a, b in zip(rows["from"], rows["to"], strict=True)]
