"""Wording that the printed summary and the report share."""

from connfit.evaluation.intervals import Interval


def interval(metrics: dict[str, float], name: str, form: str = ".3f") -> str:
    """A metric, with its interval if it has one."""
    ends = (metrics.get(f"{name}_{end}") for end in ("low", "high"))
    return Interval(metrics[name], *ends).text(form)
