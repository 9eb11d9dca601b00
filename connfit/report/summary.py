"""The lines that a result prints as: about 15, and every warning."""

import re
from collections.abc import Iterator

from connfit.report import statements
from connfit.report.blocks import counted, listed, number
from connfit.report.circuit import extreme_gains
from connfit.report.statements import interval, opponent_name
from connfit.result import Record

_MOST_NOTES = 3
_STANDING = {"better": "beats", "inconclusive": "is not shown to beat", "worse": "is worse than"}
Row = tuple[str, str]


def summary(result: Record) -> str:
    notes = result.notes[:_MOST_NOTES]
    if more := len(result.notes) - len(notes):
        notes.append(f"See the report, or result.notes, for {counted(more, 'more note')}.")
    rows = [
        ("Verdict", statements.verdict_text(result)),
        ("Replicates", result.texts.get("replicates", "")),
        ("Read", listed(list(statements.what_was_read(result)))),
        *_scores(result),
        *_circuit(result),
        *(("Note", note) for note in notes),
        *(("Warning", warning) for warning in result.warnings),
    ]
    title = f"{result.name} (simulated data)" if result.data.simulated else result.name
    lines = [title, *(f"  {label:<12} {text}" for label, text in rows if text)]
    # Control characters in a name would act on the terminal.
    return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)


def _scores(result: Record) -> Iterator[Row]:
    m = result.metrics
    others = {
        "r2_test_anchored": "anchored",
        "r2_responses": "responses",
        "r2_ceiling": "noise ceiling",
        "p_permutation": "permutation p",
    }
    rest = [f"{label} {number(m[name])}" for name, label in others.items() if name in m]
    yield "Held-out R²", "; ".join([interval(m, "r2_test"), *rest])
    scope, against = statements.chief_comparisons(result)
    standings: dict[str, list[str]] = {}
    for each in against:
        standing = _STANDING[each.verdict]
        if each.difference.low is None:
            standing = "has no interval to compare it with"
        name = f"{opponent_name(each.opponent)} ({number(each.theirs)})"
        standings.setdefault(standing, []).append(name)
    subject = "On the responses, the fit" if scope == "responses" else "The fit"
    clauses = (f"{standing} {listed(names)}" for standing, names in standings.items())
    yield "Baselines", f"{subject} {'; it '.join(clauses)}."
    if result.influence:
        yield "Influence", result.influence.sentence
    if result.animals:
        yield "Animals", result.animals.sentence


def _circuit(result: Record) -> Iterator[Row]:
    if "gains" not in result.findings.tables:
        return
    yield "Caveat", statements.caveat(result)
    yield "Gains", extreme_gains(result)
    if (pairs := result.findings.tables.get("strongest_pairs")) is None:
        return
    pairs = pairs.groupby("kind", sort=False).head(1)
    parts = []
    for name, row in zip(
        statements.pair_names(result, pairs), pairs.to_dict("records"), strict=True
    ):
        low, high = row.get("weight_low"), row.get("weight_high")
        weight = statements.with_ends(row["weight"], low, high, "+.2g")
        lacking = " (no interval)" if number(low) == "–" else ""
        parts.append(f"most {row['kind']}: {name} {weight}{lacking}")
    yield "Weights", "; ".join(parts)
