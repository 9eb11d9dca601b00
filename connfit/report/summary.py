"""The lines that a result prints as: about 15, and every warning."""

import re
from collections.abc import Iterator

import pandas as pd

from connfit.report import statements
from connfit.report.blocks import counted, number
from connfit.report.circuit import extreme_gains
from connfit.report.statements import about, estimate, opponent_name
from connfit.result import Record

_MOST_NOTES = 3
_STANDING = {"better": "beats", "inconclusive": "is not shown to beat", "worse": "is worse than"}
_SUBJECTS = {"responses": "On responses, the fit", "anchored": "The fit, anchored if they are,"}
Row = tuple[str, str]


def summary(result: Record) -> str:
    notes = result.notes[:_MOST_NOTES]
    if more := len(result.notes) - len(notes):
        notes.append(f"See the report, or result.notes, for {counted(more, 'more note')}.")
    rows = [
        ("Verdict", statements.verdict_text(result)),
        ("Replicates", result.texts.get("replicates", "")),
        ("Read", statements.what_was_read(result)),
        *_scores(result),
        *_circuit(result),
        *(("Note", note) for note in notes),
        *(("Warning", warning) for warning in result.warnings),
    ]
    title = f"{result.name} (simulated data)" if result.arrays["simulated"] else result.name
    lines = [title, *(f"  {label:<12} {text}" for label, text in rows if text)]
    # Control characters in a name would act on the terminal.
    return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)


def _scores(result: Record) -> Iterator[Row]:
    others = ("anchored {r2_test_anchored}", "responses {r2_responses}", "ceiling {r2_ceiling}")
    scores = (about(result, x) for x in ("{r2_test}", *others, "permutation p {p_permutation}"))
    yield "Held-out R²", "; ".join(filter(None, scores))
    scope, against = statements.chief_comparisons(result)
    standings: dict[str, list[str]] = {}
    for each in against:
        standing = _STANDING[each.verdict]
        if pd.isna(each.low):
            standing = "has no interval to compare it with"
        name = f"{opponent_name(each.against)} ({number(each.their_r2)})"
        standings.setdefault(standing, []).append(name)
    clauses = (f"{standing} {', '.join(names)}" for standing, names in standings.items())
    yield "Baselines", f"{_SUBJECTS.get(scope, 'The fit')} {'; it '.join(clauses)}."
    yield "Influence", statements.influence_sentence(result)
    yield "Animals", statements.animals_sentence(result)


def _circuit(result: Record) -> Iterator[Row]:
    if "gains" not in result.findings.tables:
        return
    yield "Caveat", statements.caveat(result)
    yield "Gains", extreme_gains(result)
    if (pairs := result.findings.tables.get("strongest_pairs")) is not None:
        pairs = pairs.assign(pair=statements.pair_names(result, pairs)).drop_duplicates("kind")
        rows = pairs.to_dict("records")
        named = "; ".join(
            f"most {x['kind']}: {x['pair']} at {estimate(x, 'weight', '+.2g')}" for x in rows
        )
        yield "Weights", named if "95% interval" in named else f"{named}. They have no intervals."
