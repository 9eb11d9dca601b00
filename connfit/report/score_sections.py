"""The report's sections on prediction: the held-out scores, and the scores across animals."""

from collections.abc import Iterator, Sequence

import pandas as pd

from connfit.analysis.evidence import SCOPES, Comparison
from connfit.analysis.result import Findings
from connfit.report import blocks
from connfit.report.blocks import Block, figure, heading, number, span, table, text
from connfit.report.circuit_sections import pair_names, qualified
from connfit.report.statements import deciding, interval, opponent_name, outcome

_HELD_OUT = {
    "stimuli": "some of the stimuli",
    "groups": "whole groups of stimuli",
    "trials": "some of the trials",
    "channels": "some of the output's channels",
    "channel_groups": "whole groups of the output's channels, such as animals",
}
_PARAMETERS = {"lam": "λ", "n_components": "the number of modes"}
_LISTED = 5


def prediction(result: Findings) -> Iterator[Block]:
    m = result.metrics
    yield text(*_method(result))
    yield text(
        f"On held-out pairs, R² is {interval(m, 'r2_test')}.",
        f"Anchored to the training stimuli's recorded output, it is {m['r2_test_anchored']:.3f}."
        if "r2_test_anchored" in m
        else "",
        f"The noise ceiling, the most that the output's noise allows, is {m['r2_ceiling']:.3f}."
        if "r2_ceiling" in m
        else "",
        f"Over the repeated deals of the data into folds, R² runs from {m['r2_test_min']:.3f} to "
        f"{m['r2_test_max']:.3f}."
        if "r2_test_min" in m
        else "",
    )
    yield text(result.influence.sentence if result.influence else "")
    yield figure("heldout_similarity")
    if "r2_responses" in m:
        yield heading("Predicted responses")
        yield text(f"On the held-out responses themselves, R² is {interval(m, 'r2_responses')}.")
    yield figure("predicted_responses")
    if "p_permutation" in m:
        yield heading("Shuffled stimuli")
        yield text(f"The permutation test gives p = {m['p_permutation']:.3g}.")
        yield figure("permutation_test")
    yield blocks.fold("Every score against every baseline", _every_score(result))
    if result.advice:
        yield heading("Which model to use")
        yield text(result.advice, id="advice")


def _method(result: Findings) -> Iterator[str]:
    """Only what this run did."""
    scheme, selection = result.config["cv"]["name"], result.selection
    yield f"Each fold held out {_HELD_OUT[scheme]}, and was fitted to the rest."
    if names := [_PARAMETERS.get(name, name) for name in selection.searched]:
        yield f"It chose {blocks.listed(names)} in inner folds of its own training data."
    if selection.lam is not None and "lam" not in selection.searched:
        yield "λ was fixed, not chosen."
    if "r2_test_low" in result.metrics:
        yield f"The intervals resample the {'groups' if scheme == 'groups' else 'stimuli'}."


def _every_score(result: Findings) -> Iterator[Block]:
    for name, scope in SCOPES.items():
        if scope.score in result.metrics:
            rests = result.evidence is not None and name == deciding(result)[0]
            yield text(
                f"On {scope.title}, R² is {interval(result.metrics, scope.score)}.",
                "The verdict rests on these scores." * rests,
            )
            if against := [each for each in result.comparisons if each.scope == name]:
                yield _comparisons(against)


def _comparisons(against: Sequence[Comparison]) -> Block:
    rows = (
        (
            opponent_name(each.opponent),
            outcome(each),
            f"{each.theirs:.3f}",
            f"{each.difference.value:+.3f}",
            span(each.difference.low, each.difference.high, "+.3f"),
        )
        for each in against
    )
    return table(["Against", "Outcome", "Its R²", "ΔR²", "95% interval"], rows)


def animals(result: Findings) -> Iterator[Block]:
    if (found := result.animals) is None:
        return
    yield text(found.sentence, f"These scores are on {SCOPES[found.scope].title}.")
    yield blocks.bullets(x.sentence for x in found.comparisons if x.difference.low is not None)
    yield figure("animal_scores")
    scores = found.scores.rename(columns={"animal": "Animal", "model": "this fit"})
    rows = ([str(name), *(f"{x:.3f}" for x in rest)] for name, *rest in scores.to_numpy())
    yield table([opponent_name(name) for name in scores.columns], rows)
    if found.gains is None or found.pairs is None:
        return
    yield heading("Does it hold in every animal?")
    yield from qualified(result)
    yield text(
        "Each animal has a circuit of its own, and these intervals are across the animals. The "
        "rows were picked for being extreme, so they may overstate their effect."
    )
    gains = found.gains.sort_values("mean", kind="stable")
    if len(gains) > 2 * _LISTED:
        gains = pd.concat([gains[:_LISTED], gains[-_LISTED:]])
    tables = [_across("Lowest and highest gains", list(gains["channel"]), gains, ".3f")]
    if len(pairs := found.pairs.groupby("kind", sort=False).head(_LISTED)):
        tables.append(
            _across("Strongest lateral weights", pair_names(result, pairs), pairs, "+.2g")
        )
    yield Block("row", items=tables)


def _across(title: str, names: Sequence[str], values: pd.DataFrame, form: str) -> Block:
    columns = values[["mean", "low", "high", "n_animals"]].itertuples(index=False)
    rows = (
        (name, number(mean, form), span(low, high, form), str(count))
        for name, (mean, low, high, count) in zip(names, columns, strict=True)
    )
    return table([title, "Mean", "95% interval", "Animals"], rows)
