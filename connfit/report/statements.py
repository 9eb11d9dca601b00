"""Sentences about a run's statistics, shared by the printed summary and the report."""

_OPPONENTS = {
    "blind": "the input-blind baseline",
    "identity": "the identity circuit",
    "versus": "the second model",
}


def interval(metrics: dict[str, float], name: str, form: str = ".3f") -> str:
    """A metric, with its interval if it has one."""
    text = f"{metrics[name]:{form}}"
    if f"{name}_low" in metrics:
        text += (
            f" (95% interval {metrics[f'{name}_low']:{form}} to {metrics[f'{name}_high']:{form}})"
        )
    return text


def comparison(metrics: dict[str, float], opponent: str) -> str:
    """Whether the fit beats ``blind``, ``identity`` or ``versus``, on the same held-out pairs."""
    name, other = f"delta_{opponent}", _OPPONENTS[opponent]
    if f"{name}_low" not in metrics:
        verdict = f"There is no interval to say whether the fit beats {other}"
    elif metrics[f"{name}_low"] > 0:
        verdict = f"The fit beats {other}"
    elif metrics[f"{name}_high"] < 0:
        verdict = f"The fit is worse than {other}"
    else:
        verdict = f"The fit is not shown to beat {other}"
    return f"{verdict}: ΔR² = {interval(metrics, name, '+.3f')}."
