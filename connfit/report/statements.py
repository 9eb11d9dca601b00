"""Wording that the printed summary, the report and the figures share."""

from connfit._arrays import Array
from connfit.analysis.evidence import SCOPES, Comparison, on_equal_terms
from connfit.analysis.result import Findings
from connfit.evaluation.intervals import Interval

_OPPONENTS = {
    "scaled": "scaled input",
    "blind": "input-blind",
    "strength": "strength-only",
    "versus": "second model",
}


def with_interval(metrics: dict[str, float], name: str) -> Interval:
    return Interval(metrics[name], metrics.get(f"{name}_low"), metrics.get(f"{name}_high"))


def interval(metrics: dict[str, float], name: str, form: str = ".3f") -> str:
    """A metric, with its interval if it has one."""
    return with_interval(metrics, name).text(form)


def opponent_name(opponent: str) -> str:
    """What to call a baseline, or the second model, in a table or on an axis."""
    return _OPPONENTS.get(opponent, opponent)


def outcome(comparison: Comparison) -> str:
    """A comparison's verdict, for a table or a figure."""
    if comparison.difference.low is None:
        return "no interval"
    return {"better": "fit is better", "worse": "fit is worse"}.get(
        comparison.verdict, comparison.verdict
    )


def deciding(result: Findings) -> tuple[str, Interval, list[Comparison]]:
    """The scope on which the verdict rests, with the fit's score and its comparisons there."""
    scope = result.evidence.scope if result.evidence else "pairs"
    against = on_equal_terms(result.comparisons, scope)
    return scope, with_interval(result.metrics, SCOPES[scope].score), against


def by_stimulus(result: Findings, rows: Array) -> Array:
    """Rows over the fitted stimuli. A joint fit has an entry for each trial; those are averaged."""
    return rows.reshape(len(rows), -1, len(result.data.stimuli)).mean(axis=1)
