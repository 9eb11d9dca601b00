"""The verdict, the modes and the method in words, each built from the numbers that it describes."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from connfit.change.difference import LEVEL, Difference
from connfit.change.layers import Comparable
from connfit.change.mechanisms import MECHANISMS
from connfit.change.modes import MOST_MODES, evenness
from connfit.change.pattern import n_permutations, uses_separate_trials
from connfit.change.replicates import FEWEST_GROUPS, MOST_BLOCKS, Replicates, group_noun
from connfit.change.sequence import Answer, ChangeTests
from connfit.data.names import NUMBER, joined
from connfit.findings import Findings

_QUESTIONS = {
    "related": "Are the layers related at all?",
    "pattern": "Do they share more than each stimulus's strength?",
    "change": "Do their geometries differ by more than their error?",
    "beyond_generic": "Do they still differ after the generic mechanisms?",
    "circuit": "Does a circuit predict the rest, for new stimuli?",
}
_CENTRING = {
    "none": "as recorded",
    "stimulus": "after removing each stimulus's mean",
    "channel": "after removing each channel's mean",
    "both": "after removing each stimulus's and each channel's mean",
}
_NUMBERS = ("No", "One", "Two", "Three", "Four", "Five", "Six")
_STIMULI_NAMED = 3  # on either side of a mode
_MODES_DESCRIBED = 3
_EVEN = 0.98  # the evenness of loadings that vary by a fifth of their mean


def p_text(p: float) -> str:
    if p < 0.001:
        return "p < 0.001"
    # Two digits could round a p just above the level down to it.
    return f"p = {p:.3g}" if LEVEL < p < 1.02 * LEVEL else f"p = {p:.2g}"


def agreement_text(agreement: float, low: float, high: float) -> str:
    """The estimate and its interval, with enough digits to show whether that reaches 1."""
    digits = next((n for n in range(2, 6) if high == 1 or round(high, n) < 1), 6)
    return f"{agreement:z.{digits}f} (95% interval {low:z.{digits}f} to {high:z.{digits}f})"


def table_of_tests(tests: ChangeTests, metrics: Mapping[str, float]) -> pd.DataFrame:
    """A row for each test that was made. With both answers, ``p_within`` is the second one's."""
    rows = [
        (name, question, metrics[f"p_{name}"], metrics[f"p_{name}"] <= LEVEL)
        for name, question in _QUESTIONS.items()
        if f"p_{name}" in metrics
    ]
    table = pd.DataFrame(rows, columns=["test", "question", "p", "shown"])
    if tests.within is not None and tests.within.obstacle is None:
        within = {**tests.relation, "p_change": tests.within.difference.p}
        within |= tests.beyond_generic_within
        table["p_within"] = [within[f"p_{name}"] for name in table["test"]]
    return table


# The verdict


def verdict(tests: ChangeTests, findings: Findings) -> str:
    """The answer first, and then what it rests on."""
    outcome, metrics = tests.outcome(), findings.metrics
    across = f" across {_groups(tests.main)}" if tests.main and tests.within else ""
    if tests.obstacle:
        untested = (
            f"Whether the layer changes the geometry{across} was not tested, because "
            f"{tests.obstacle}."
        )
        if not tests.relation:
            return untested
        return " ".join([untested, *_answer_within(tests), _relation(metrics)])
    if tests.main is None:
        return (
            "The output's geometry is the input's: their similarities are the same but for a gain "
            "and a constant (agreement 1.00), so there is no change to test."
        )

    difference = tests.main.difference
    if outcome in ("nothing", "strength"):
        sentences = [
            _relation(metrics),
            "So no difference between them can be put down to the layer, although more stimuli "
            "may yet show a shared pattern.",
            _agreement(difference, across),
        ]
    elif outcome == "unchanged":
        sentences = [
            f"No change of geometry is shown{across} ({p_text(difference.p)}).",
            *_answer_within(tests),
            _agreement(difference, across),
            _relation(metrics),
            "A change that is too small or too variable for these data remains possible.",
        ]
    else:
        sentences = [
            f"The layer changes the geometry{across} ({p_text(difference.p)}).",
            *_answer_within(tests),
            _agreement(difference, across),
            _mechanisms(findings),
            _beyond_mechanisms(outcome, metrics),
        ]
    return " ".join(sentences)


def _answer_within(tests: ChangeTests) -> list[str]:
    """The second answer in brief, if the first is across animals or fields."""
    if tests.main is None or tests.within is None or not tests.shares_pattern:
        return []
    opening, p = f"Within these {_groups(tests.main)}", p_text(tests.within.difference.p)
    if tests.within.obstacle:
        return [f"{opening}, no change could be tested."]
    if tests.within.shows_change:
        return [f"{opening}, a change is shown ({p})."]
    return [f"{opening}, no change is shown ({p})."]


def _agreement(difference: Difference, across: str) -> str:
    estimate = agreement_text(difference.agreement, difference.low, difference.high)
    sentence = (
        f"The layers' agreement{across}, corrected for noise, is {estimate}, where 1 is no change."
    )
    if difference.p <= LEVEL and difference.high == 1:
        sentence += (
            " That interval reaches 1 because the agreement is dominated by the strongest "
            "directions of the geometry, while the test also sees a change in weaker ones."
        )
    return sentence


def _relation(metrics: Mapping[str, float]) -> str:
    pattern, related = p_text(metrics["p_pattern"]), p_text(metrics["p_related"])
    if metrics["p_pattern"] <= LEVEL:
        return f"The output follows the input's pattern, and not just its strength ({pattern})."
    if metrics["p_related"] <= LEVEL:
        return (
            f"The layers are related ({related}), but are not shown to share more than how "
            f"strongly each stimulus drives them ({pattern})."
        )
    return f"The layers are not shown to be related ({related}) or to share a pattern ({pattern})."


def _mechanisms(findings: Findings) -> str:
    best, metrics = findings.tables["mechanisms"].iloc[0], findings.metrics
    if not best["agreement"] > metrics["agreement"]:
        return "No generic mechanism, such as normalisation, raises it by itself."
    mechanism = MECHANISMS[best["mechanism"]]
    name = mechanism.above_rest if best["parameter"] > mechanism.rest else mechanism.below_rest
    sentence = f"Of the generic mechanisms, {name} raises it most, to {best['agreement']:z.2f}"
    if "agreement_generic" in metrics:
        sentence += f", and all together give {metrics['agreement_generic']:z.2f}"
    return f"{sentence}."


def _beyond_mechanisms(outcome: str, metrics: Mapping[str, float]) -> str:
    beyond, circuit = p_text(metrics["p_beyond_generic"]), p_text(metrics["p_circuit"])
    if outcome == "generic":
        return f"No change beyond the generic mechanisms is shown ({beyond}), but one is possible."
    predicts = "a circuit predicts" if outcome == "circuit" else "no circuit is shown to predict"
    return (
        f"A change remains beyond the generic mechanisms ({beyond}), and {predicts} it for new "
        f"stimuli ({circuit})."
    )


# For whom it holds


def _groups(answer: Answer) -> str:
    """What the groups of an answer across groups are called."""
    nouns = [own.noun for own in answer.replicates if own.unit == "groups"]
    return " and ".join(dict.fromkeys(nouns))


def _are_the_same(replicates: Sequence[Replicates]) -> bool:
    """Whether every replicate is in both layers."""
    first, second = replicates
    return first.pairing == second.pairing and set(first.places) == set(second.places)


def _counted(replicates: Sequence[Replicates]) -> str:
    first, second = (f"{own.count:,} {own.noun}" for own in replicates)
    if first == second and (_are_the_same(replicates) or replicates[0].unit == "trials"):
        return f"the {first} of both layers"
    return f"the input's {first} and the output's {second}"


def replicates(tests: ChangeTests) -> str:
    """For whom the verdict holds."""
    main = tests.main
    if main is None:
        return ""
    sentences = []
    if main.obstacle is None:
        sentences.append(
            f"The error was estimated from {_counted(main.replicates)}, so this answer holds for "
            f"{_scope(main)}."
        )
    for own in main.replicates:
        names = own.layer.group_names
        if 1 < len(names) < FEWEST_GROUPS:
            noun = group_noun(names)
            sentences.append(
                f"An answer across {noun} needs {FEWEST_GROUPS} of them, and {own.layer.source} "
                f"has {len(names)}."
            )
            break
    return " ".join([*sentences, *_doubt_about_groups(tests, main)])


def _scope(answer: Answer) -> str:
    scopes = []
    for own in answer.replicates:
        if own.unit == "channels":
            scopes.append(f"other channels of the same {_where_recorded(own)} only")
        elif own.unit == "trials":
            scopes.append("new trials of these channels only")
        else:
            scopes.append(f"other {own.noun} like these")
    if scopes[0] == scopes[1]:
        return scopes[0]
    return f"{scopes[0]} in the input, and for {scopes[1]} in the output"


def _where_recorded(own: Replicates) -> str:
    names = own.layer.group_names
    return group_noun(names) if len(names) > 1 else "recording"


def verdict_within(tests: ChangeTests, main: Answer, within: Answer) -> str:
    """The answer for these animals or fields only."""
    opening = f"Within these {_groups(main)}"
    if within.obstacle:
        return f"{opening}, no change could be tested, because {within.obstacle}."
    difference, outcome = within.difference, tests.outcome(within=True)
    estimate = agreement_text(difference.agreement, difference.low, difference.high)
    kinds = {
        "unchanged": " No change is shown.",
        "generic": " There is a change, and generic mechanisms can account for it.",
        "changed": " There is a change beyond the generic mechanisms.",
        "circuit": " There is a change beyond the generic mechanisms, and a circuit predicts it.",
    }
    text = f"{opening}, the agreement is {estimate}.{kinds.get(outcome, '')}"
    return " ".join([text, *_doubt_about_groups(tests, within)])


def _doubt_about_groups(tests: ChangeTests, answer: Answer) -> list[str]:
    """For a change that is shown only within animals, if the layers have different ones."""
    first, second = (own.layer.group_names for own in answer.replicates)
    is_across = any(own.unit == "groups" for own in answer.replicates)
    if is_across or tests.answer_with_change is not answer:
        return []
    if not first or not second or set(first) == set(second):
        return []
    groups = " and ".join(dict.fromkeys(map(group_noun, (first, second))))
    return [
        f"The layers do not come from the same {groups}, so the change may be a difference "
        "between those, and not between the layers."
    ]


def error_sources(tests: ChangeTests, shares: Mapping[str, float]) -> str:
    """The largest source of error, and so what to record more of."""
    assert tests.main is not None
    largest, share = next(iter(shares.items()))
    causes = {"cells": "which cells were recorded", "trials": "the noise from trial to trial"}
    cause = causes.get(largest, f"differences between {largest}")
    if len(shares) == 1:
        sentence = f"The error comes from {cause}, so more {largest} would reduce it."
    else:
        sentence = (
            f"The largest part of the error ({share:.0%}) comes from {cause}, so more {largest} "
            "would help most."
        )
    recorded = [own for own in tests.main.replicates if not own.layer.is_matrix]
    if "cells" in shares and any(own.noise is None for own in recorded):
        sentence += " Where there are no single trials, their noise is counted with the cells."
    return sentence


def same_cells(tests: ChangeTests) -> list[str]:
    """A note, if the error was reduced because the layers are no independent samples."""
    factors = [answer.variance_factor for answer in (tests.main, tests.within) if answer]
    if min(factors, default=1) == 1:
        return []
    return [
        "The layers agree far better than two independent samples of cells could, as if the output "
        "came from the very cells that were recorded as the input. The tests of change therefore "
        f"multiplied the variance of sampling cells by {min(factors):.2g}. Modes may then be "
        "undercounted. If the channels do correspond, give them the same names in both layers."
    ]


# The modes


def modes(tests: ChangeTests, findings: Findings, labels: Sequence[str]) -> str:
    """How many modes there are, and what each does. ``labels`` are those of the tested stimuli."""
    if tests.modes is None:
        reasons = {
            "untested": "a change of geometry could not be tested",
            "unchanged": "no change of geometry is shown",
        }
        reason = reasons.get(tests.outcome(), "the layers are not shown to share a pattern")
        return f"No mode is shown, because {reason}."

    table, count = findings.tables["tested_modes"], tests.modes.count
    beyond, sentences = p_text(tests.modes.p_beyond), []
    if tests.main is not None and tests.answer_with_change is not tests.main:
        sentences.append(
            f"A change is shown only within these {_groups(tests.main)}, so the modes hold only "
            "for them."
        )
    if tests.modes.is_broad:
        sentences.append(
            f"The change is broad: some of it remains after {count} modes ({beyond}). A diagonal "
            "plus two modes, as in the post, does not describe it, although the two leading modes "
            f"carry {table['share'][:2].sum():.0%} of it. Their gains cannot be estimated, because "
            "no directions are shown to be left unchanged."
        )
    else:
        describe = "mode describes" if count == 1 else "modes describe"
        them = "it" if count == 1 else "them"
        sentences.append(
            f"{_NUMBERS[count]} {describe} the change, and no change is shown beyond {them} "
            f"({beyond})."
        )
        if count > 2:
            sentences.append(f"The two leading modes carry {table['share'][:2].sum():.0%} of it.")

    described = table.head(2 if tests.modes.is_broad else _MODES_DESCRIBED)
    over_stimuli = findings.tables["tested_modes_over_stimuli"]
    for mode in described.to_dict("records"):
        loadings = over_stimuli[over_stimuli["mode"] == mode["mode"]].assign(stimulus=labels)
        sentences += [_size_of_mode(mode), _stimuli_of_mode(loadings)]
        if mode["effect"] == "undetermined":
            sentences.append(
                "It differs too little between stimuli to show whether it is amplified or "
                "suppressed."
            )
    for plane in dict.fromkeys(described["plane"]):
        if plane:
            sentences.append(
                f"Modes {joined(plane.split(', '))} are identified only together: the data do not "
                "tell their strengths apart, so mixtures of them fit about as well."
            )
    return " ".join(sentences)


def _size_of_mode(mode: Mapping[Any, Any]) -> str:
    if mode["effect"] == "undetermined":
        return f"Mode {mode['mode']} carries {mode['share']:.0%} of the change."
    if mode["gain_low"] <= 1 <= mode["gain_high"]:
        return (
            f"Mode {mode['mode']} carries {mode['share']:.0%} of the change. It appears "
            f"{mode['effect']}, but its gain is poorly determined (95% interval "
            f"{mode['gain_low']:.2f} to {mode['gain_high']:.2f})."
        )
    sentence = f"Mode {mode['mode']} is {mode['effect']}"
    if pd.notna(mode["gain"]):
        sentence += (
            f", with a gain of {mode['gain']:.2f} (95% interval {mode['gain_low']:.2f} to "
            f"{mode['gain_high']:.2f}),"
        )
    return f"{sentence} and carries {mode['share']:.0%} of the change."


def _stimuli_of_mode(loadings: pd.DataFrame) -> str:
    """Names the stimuli with the largest loadings, of those whose interval excludes 0."""
    if evenness(loadings["loading"].to_numpy()) > _EVEN:
        return "It is a response that all stimuli share about equally."
    is_above, is_below = loadings["loading_low"] > 0, loadings["loading_high"] < 0
    above = loadings[is_above].nlargest(_STIMULI_NAMED, "loading")
    below = loadings[is_below].nsmallest(_STIMULI_NAMED, "loading")
    sides = [_named(list(side["stimulus"])) for side in (above, below) if len(side)]
    if len(sides) == 2:
        return f"It separates {sides[0]} from {sides[1]}."
    if (is_above | is_below).mean() > 0.5:
        return f"Most stimuli share it, and it is strongest for {sides[0]}."
    if sides:
        return f"It is strongest for {sides[0]}."
    return "The data do not show which stimuli it separates."


def _named(stimuli: Sequence[str]) -> str:
    if all(map(NUMBER.fullmatch, stimuli)):
        return f"{'stimulus' if len(stimuli) == 1 else 'stimuli'} {joined(stimuli)}"
    return joined(stimuli)


# The methods


def methods(tests: ChangeTests) -> str:
    """What was done to these data, in the past tense, for a paper."""
    sentences = []
    if tests.relation:
        sentences += _methods_of_relation(tests)
    if tests.main is not None:
        sentences += _methods_of_errors(tests, tests.main)
    if tests.obstacle:
        sentences.append(f"A change of geometry could not be tested, because {tests.obstacle}.")
    elif tests.main is not None:
        sentences += _methods_of_change(tests)
    if tests.modes is not None:
        sentences += _methods_of_modes(tests, tests.modes.is_broad)
    if tests.relation:
        sentences.append(f"These tests were one-sided, at a level of {LEVEL}.")
    return " ".join(sentences)


def _methods_of_relation(tests: ChangeTests) -> list[str]:
    comparable = tests.comparable
    n = len(comparable.rows)
    sentences = [
        f"We compared the layers' similarities over all pairs of {n} stimuli.",
        *_methods_of_similarities(comparable),
        f"We tested for any relation between them with {n_permutations(n)} permutations of the "
        "stimuli, and for a shared pattern with as many permutations among stimuli of similar "
        "strength, after removing each layer's common pattern.",
    ]
    if uses_separate_trials(comparable.layers):
        sentences.append(
            "Both tests took the input from odd and the output from even trials, so that shared "
            "trial noise could not pass for shared tuning."
        )
    if comparable.rescaled:
        sentences.append(
            "Because the similarities were normalised, we fitted and removed a scale factor for "
            "each stimulus."
        )
    return sentences


def _methods_of_similarities(comparable: Comparable) -> list[str]:
    """Where the similarities came from."""
    layers, sentences = comparable.recorded, []
    if recorded := [layer.source for layer in layers if not layer.is_matrix]:
        sentences.append(
            f"For {joined(recorded)}, they were inner products of the responses, "
            f"{_CENTRING[comparable.center]}."
        )
    if matrices := [layer.source for layer in layers if layer.is_matrix]:
        centring = ", after double centring" if comparable.centred else ""
        sentences.append(
            f"For {joined(matrices)}, they came from the mean of the given matrices{centring}."
        )
    return sentences


def _methods_of_errors(tests: ChangeTests, main: Answer) -> list[str]:
    sentences = [f"The error of the similarities was estimated {_how_estimated(main)}."]
    if tests.within is not None:
        sentences.append(
            f"For a second answer, within these {_groups(main)}, it was estimated "
            f"{_how_estimated(tests.within)}."
        )
    for answer in (main, tests.within):
        if answer is not None and answer.variance_factor < 1:
            sentences.append(
                "Because the layers agreed better than independent samples of cells could, the "
                f"variance over cells was multiplied by {answer.variance_factor:.2g}."
            )
    return sentences


def _how_estimated(answer: Answer) -> str:
    sampled = [own for own in answer.replicates if own.unit != "trials"]
    ways = []
    if sampled:
        counted = f"{sampled[0].layer.source}'s {sampled[0].count:,} {sampled[0].noun}"
        if len(sampled) == 2:
            counted = _counted(sampled)
        details = []
        if any(own.count > MOST_BLOCKS for own in sampled):
            details.append(f"in at most {MOST_BLOCKS} blocks")
        if len(sampled) == 2 and sampled[0].pairing == sampled[1].pairing:
            details.append("paired between the layers")
        in_brackets = f" ({', '.join(details)})" if details else ""
        ways.append(f"by a jackknife over {counted}{in_brackets}")
    if any(own.counts_noise for own in answer.replicates):
        ways.append(
            "from contrasts between whole trials, which retain any noise that channels share"
        )
    return " and ".join(ways)


def _methods_of_change(tests: ChangeTests) -> list[str]:
    return [
        "Agreement was the correlation between the layers' similarities of different stimuli, "
        "after subtracting the expected contribution of this error, and its 95% interval came "
        "from the same error.",
        "To test for a change of geometry, we compared the squared difference between the "
        "similarities, at the best overall gain, with its error by an F test (Huynh–Feldt and "
        "Satterthwaite degrees of freedom). We did so with and without down-weighting the "
        "strongest directions, and doubled the smaller p value.",
        "We repeated that test after fitting generic mechanisms "
        f"({joined(list(tests.mechanisms[0]))}) to the input.",
        "A Bayesian linear circuit then predicted each pair of stimuli from all the others. We "
        "tested its predicted change against the observed one, both over replicates and over "
        "stimuli, and took the larger p value.",
    ]


def _methods_of_modes(tests: ChangeTests, is_broad: bool) -> list[str]:
    most = min(MOST_MODES, len(tests.comparable.rows) // 3)
    error = "error"
    if tests.main is not None and tests.answer_with_change is not tests.main:
        error = f"error within these {_groups(tests.main)}"
    estimates = "shares of the change and their loadings over stimuli"
    if not is_broad:
        estimates = f"gains (relative to all other directions), their {estimates}"
    return [
        f"The number of modes was the smallest number of leading directions, up to {most}, whose "
        f"removal left no difference beyond the {error} in the down-weighted test.",
        f"The modes' {estimates} were given 95% intervals from that error, to first order.",
    ]
