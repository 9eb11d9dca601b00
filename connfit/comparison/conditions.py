"""Is it the same circuit in two conditions, such as two cell types, doses or days?"""

from collections.abc import Mapping
from itertools import combinations, permutations
from typing import Any

import numpy as np
import pandas as pd

from connfit._arrays import Index
from connfit._checks import check_choice, check_count
from connfit.change.describe import CENTERS
from connfit.change.difference import LEVEL
from connfit.change.layers import FEWEST_STIMULI
from connfit.change.two_conditions import compare_changes
from connfit.change.wording import agreement_text, p_text
from connfit.config import REPLICATES, Config
from connfit.data import names
from connfit.data.dataset import Dataset
from connfit.data.layer import Positions
from connfit.errors import InputError
from connfit.estimators.posterior import PosteriorConnectivity
from connfit.evaluation.held_out import OuterFit, outer_fits
from connfit.evaluation.scores import Bootstrap, Totals
from connfit.steps.arrangement import ArrangedData, arrange
from connfit.steps.procedure import Procedure

Row = dict[str, Any]
_NUMBERS = (
    *("agreement", "agreement_low", "agreement_high", "p_differ", "r2_own", "r2_transfer"),
    *("delta_transfer", "delta_transfer_low", "delta_transfer_high"),
)
_RESAMPLES = 1000


def compare_conditions(
    conditions: Mapping[str, Any], replicates: str = "auto", seed: int = 0, center: str = "none"
) -> pd.DataFrame:
    """Compare what a layer does in several conditions, with a row for each ordered pair.

    Stimuli are matched by name. The conditions may have different output cells.

    Args:
        conditions: by name, each a ``Dataset``, an ``(X, y)`` pair, or what ``analyse`` returned.
        replicates, center: as in ``describe_change``.

    Returns:
        ``first``, ``second`` and their ``n_stimuli`` in common. The ``agreement`` of their changes
        of geometry (1 if they are the same) with its 95% interval, ``p_differ`` for a difference,
        and the ``replicates`` for which that holds. The held-out R² in the second condition of its
        own posterior circuit (``r2_own``), and of the first's with a new gain and offset
        (``r2_transfer``); ``delta_transfer`` is the latter less the former, with its interval.
        The ``note`` says why a number is missing. ``attrs["conclusion"]`` says it all in words,
        with a line for each pair.
    """
    check_choice("replicates", replicates, REPLICATES)
    check_choice("center", center, CENTERS)
    check_count("seed", seed, 0)
    if not isinstance(conditions, Mapping) or len(conditions) < 2:
        raise InputError('Give two or more conditions by name, as in {"before": a, "after": b}.')
    datasets = {name: _as_dataset(name, condition) for name, condition in conditions.items()}
    procedure = Procedure.of(
        Config(model=PosteriorConnectivity(), preprocess={"center": center}, seed=seed)
    )
    empty = {"n_stimuli": 0} | dict.fromkeys(_NUMBERS, np.nan) | {"replicates": "", "note": ""}
    rows: dict[tuple[str, ...], Row] = {}
    # Each pair is taken in the order of its names, so that the order given changes no number.
    for pair in combinations(sorted(datasets, key=str), 2):
        both_ways = _compare_pair({name: datasets[name] for name in pair}, procedure, replicates)
        for (first, second), row in zip(permutations(pair), both_ways, strict=True):
            rows[first, second] = {"first": first, "second": second} | empty | row

    table = pd.DataFrame(rows[pair] for pair in permutations(datasets, 2))
    lines = [_conclusion(rows[a, b], rows[b, a]) for a, b in combinations(datasets, 2)]
    if len(lines) > 1:
        lines.append(f"No p value is corrected for comparing {len(lines)} pairs.")
    table.attrs["conclusion"] = "\n".join(lines)
    return table


def _conclusion(forth: Row, back: Row) -> str:
    """Whether two conditions' changes differ, and whether either circuit serves for the other."""
    pair = f"{forth['first']} and {forth['second']}"
    if np.isnan(forth["agreement"]):
        sentences = [f"The changes of geometry in {pair} could not be compared.", forth["note"]]
    else:
        differ = "differ" if forth["p_differ"] <= LEVEL else "are not shown to differ"
        estimate = agreement_text(*(forth[f"agreement{end}"] for end in ("", "_low", "_high")))
        sentences = [
            f"The changes of geometry in {pair} {differ} ({p_text(forth['p_differ'])}, over "
            f"{forth['replicates']}).",
            f"Their agreement is {estimate}, where 1 is the same change.",
        ]
    sentences += [_transfer_in_words(row) for row in (forth, back) if np.isfinite(row["r2_own"])]
    return " ".join(sentences)


def _transfer_in_words(row: Row) -> str:
    verdict = "is not shown to differ from"
    if row["delta_transfer_high"] < 0:
        verdict = "is worse than"
    if row["delta_transfer_low"] > 0:
        verdict = "is better than"
    return (
        f"The circuit fitted to {row['first']} predicts {row['second']} with a held-out R² of "
        f"{row['r2_transfer']:z.2f}, which {verdict} the {row['r2_own']:z.2f} of that "
        "condition's own circuit."
    )


def _as_dataset(name: str, condition: Any) -> Dataset:
    if isinstance(condition, tuple | list) and len(condition) == 2:
        condition = Dataset(*condition)
    data = getattr(condition, "given_dataset", condition)
    if not isinstance(data, Dataset):
        raise InputError(
            f"The condition {name!r} holds no data. Give a Dataset, an (X, y) pair, or a result "
            "straight from analyse; a stored run does not keep its data."
        )
    if len(set(data.stimuli)) < len(data.stimuli):
        raise InputError(
            f"Several rows of {name!r} have the same name, so they cannot be matched. Pass "
            "repeats as trials."
        )
    return data.in_name_order()


def _compare_pair(pair: dict[str, Dataset], procedure: Procedure, replicates: str) -> list[Row]:
    """The row from the first to the second, and the row back."""
    try:
        pair, notes = _with_common_stimuli(pair)
    except InputError as error:
        return [{"note": str(error)}] * 2
    center = procedure.validation.preprocessor.center
    shared, limits = compare_changes(pair, replicates, procedure.config.seed, center)
    notes += limits
    transfers: list[Row] = [{}, {}]
    try:
        transfers = _transfers(list(pair.values()), procedure)
    except InputError as error:
        notes.append(f"Neither circuit could be tried on the other condition. {error}")
    shared |= {"n_stimuli": len(next(iter(pair.values())).stimuli), "note": " ".join(notes)}
    return [shared | transfer for transfer in transfers]


def _with_common_stimuli(pair: dict[str, Dataset]) -> tuple[dict[str, Dataset], list[str]]:
    first, second = pair.values()
    counts, notes = (len(first.stimuli), len(second.stimuli)), []
    if unnamed := sum(isinstance(data.stimuli, Positions) for data in pair.values()):
        if unnamed == 1 or counts[0] != counts[1]:
            raise InputError("The stimuli cannot be matched. Name them in both conditions.")
        notes.append("The stimuli have no names, and were matched by position.")
    in_first = names.match(first.stimuli, second.stimuli)
    places = {in_first[name]: row for row, name in enumerate(second.stimuli) if name in in_first}
    rows = [row for row, name in enumerate(first.stimuli) if name in places]
    if len(rows) < FEWEST_STIMULI:
        raise InputError(
            f"The conditions share {len(rows)} stimuli by name, and the tests need "
            f"{FEWEST_STIMULI}."
        )
    if left_out := sum(counts) - 2 * len(rows):
        notes.append(f"Stimuli that only one condition has were left out: {left_out} in all.")
    first = first.with_stimuli(rows)
    second = second.with_stimuli([places[name] for name in first.stimuli])
    return dict(zip(pair, (first, second.replace(stimuli=first.stimuli)), strict=True)), notes


def _transfers(datasets: list[Dataset], procedure: Procedure) -> list[Row]:
    one, other = datasets
    is_matrix = (one.input.kind, other.input.kind) != ("responses", "responses")
    if is_matrix and not np.array_equal(one.inputs, other.inputs, equal_nan=True):
        raise InputError("That needs the same input channels, and a matrix has none.")
    arranged = [arrange(data, procedure) for data in datasets]
    columns = _channel_order(arranged[0][0], arranged[1][0])
    fits = [list(outer_fits(data.arrays, own.search, own.validation)) for data, own in arranged]
    return [
        _transfer(fits[0], fits[1], columns, procedure.config.seed),
        _transfer(fits[1], fits[0], np.argsort(columns), procedure.config.seed),
    ]


def _channel_order(first: ArrangedData, second: ArrangedData) -> Index:
    """The second's input columns in the order of the first's."""
    in_first, in_second = first.dataset.input.channels, second.dataset.input.channels
    if in_first == in_second:
        return np.arange(len(in_first))
    if sorted(in_first) != sorted(in_second) or len(set(in_first)) < len(in_first):
        raise InputError(
            f"That needs the same input channels, and {len(set(in_first) & set(in_second))} of "
            f"{len(in_first)} and {len(in_second)} are shared by name."
        )
    ranks_in_first = np.argsort(np.argsort(in_first))
    return np.argsort(in_second)[ranks_in_first]


def _transfer(source: list[OuterFit], target: list[OuterFit], columns: Index, seed: int) -> Row:
    """Both circuits on the target's held-out pairs. Neither has seen those stimuli."""
    n = len(target[0].fold.observed)
    totals = Totals.empty(n, n)
    for source_fit, target_fit in zip(source, target, strict=True):
        fold = target_fit.fold
        borrowed = source_fit.model.predict_similarity(fold.X_test[:, columns])
        training = np.ix_(~fold.held_out, ~fold.held_out)
        pairs = np.triu_indices(len(fold.train.X), 1)
        known = borrowed[training][pairs]
        design = np.column_stack([known, np.ones_like(known)])
        gain, offset = np.linalg.lstsq(design, fold.train.similarity()[pairs])[0]
        own = target_fit.model.predict_similarity(fold.X_test)
        totals.add("model", fold.observed, own, fold.scored)
        totals.add("transfer", fold.observed, gain * borrowed + offset, fold.scored)
    if totals.r2("model") is None:
        raise InputError("The held-out similarities do not vary.")
    bootstrap = Bootstrap(np.arange(n), _RESAMPLES, seed)
    delta = bootstrap.difference(totals, "transfer", totals, "model").metrics("delta_transfer")
    return {"r2_own": totals.r2("model"), "r2_transfer": totals.r2("transfer")} | delta
