"""A run's answers in a few plain sentences: the report's first screen, and what a result prints."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from connfit.data.names import counted, joined
from connfit.evaluation.scores import SCOPES
from connfit.report import circuit, modes, prediction, wording
from connfit.report.contents import Facts
from connfit.report.names import short
from connfit.report.wording import about, estimate
from connfit.result import Record

_MOST_NOTES = 3
# Every note or warning on stimuli that were left out starts so.
_DROPPED = re.compile(r"Dropped [\d,]+ stimul")


class Answer(NamedTuple):
    """
    Attributes:
        id: its anchor on the page.
        label, question: what stands before it in print, and on the page.
        sentences: the answer. If it is empty, the question does not apply to the run.
        brief: what the page's first screen says in their place, if a section has them in full.
    """

    id: str
    label: str
    question: str
    sentences: str
    brief: str = ""


def answers(facts: Facts) -> list[Answer]:
    """What a reader asks first, in the order of asking."""
    subject = wording.fit_name(facts)
    holds_for, within = facts.texts.get("replicates", ""), facts.texts.get("verdict_within", "")
    every = [
        Answer("read", "Data", "Which layers are these?", _layers(facts)),
        Answer("dropped", "Dropped", "Was any stimulus left out?", _dropped(facts)),
        Answer("verdict", "Verdict", "Does the geometry change?", _verdict(facts)),
        Answer("replicates", "Holds for", "For whom does that hold?", holds_for),
        Answer("within", "Within", "And in these recordings alone?", within),
        Answer("count", "Modes", "By how many modes?", _modes(facts), modes.in_brief(facts)),
        *_across_animals(facts),
        Answer("baselines", "Fit", f"Does {subject} beat the baselines?", _fit(facts)),
    ]
    return [answer for answer in every if answer.sentences]


def others(remarks: Sequence[str]) -> list[str]:
    """The notes or warnings that are not among the answers."""
    return [remark for remark in remarks if not _DROPPED.match(remark)]


def summary(result: Record) -> str:
    """The answers, the extremes of the fitted circuit, a few notes, and every warning."""
    facts = Facts.of(result)
    notes = others(facts.notes)
    if (more := len(notes) - _MOST_NOTES) > 0:
        pointer = f"See the report, or result.notes, for {counted(more, 'more note')}."
        notes = [*notes[:_MOST_NOTES], pointer]
    rows = [
        *((answer.label, answer.sentences) for answer in answers(facts)),
        ("Other scores", _other_scores(facts)),
        ("Influence", prediction.influence(facts)),
        *_circuit(facts),
        *(("Note", note) for note in notes),
        *(("Warning", warning) for warning in others(facts.warnings)),
    ]
    title = f"{result.name} (simulated data)" if facts.simulated else result.name
    lines = [title, *(f"  {label:<12} {sentences}" for label, sentences in rows if sentences)]
    # Control characters in a name would act on the terminal.
    return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)


def _layers(facts: Facts) -> str:
    """The source's description, if it has one, and the counts and names that were read."""
    description = facts.texts.get("data_description")
    # A run of format 1 does not record its trials.
    n_input_trials, n_output_trials = facts.arrays["n_trials"].tolist() or (1, 1)
    sizes = [
        f"{len(facts.stimuli):,} stimuli ({_ends(facts.stimuli)})",
        _layer(facts, "input", facts.channels, n_input_trials),
        _layer(facts, "output", facts.output_channels, n_output_trials),
    ]
    read = joined([size for size in sizes if size])
    return (
        f"The data are {description}. They have {read}."
        if description
        else f"The data have {read}."
    )


def _layer(facts: Facts, role: str, channels: list[str], n_trials: int) -> str:
    kind = facts.texts[f"{role}_kind"]
    if kind != "responses":
        repeats = f" ({n_trials} repeats)" if n_trials > 1 else ""
        return f"an {role} {kind} matrix{repeats}"
    if not channels:
        return ""
    trials = f"; {n_trials} trials" if n_trials > 1 else ""
    return f"{counted(len(channels), f'{role} channel')} ({_ends(channels)}{trials})"


def _ends(names: list[str]) -> str:
    """The first and the last name, by which a reader can tell that the file was read aright."""
    if len(names) <= 2:
        return ", ".join(short(names))
    return " to ".join(short([names[0], names[-1]]))


def _dropped(facts: Facts) -> str:
    remarks = dict.fromkeys([*facts.warnings, *facts.notes])
    return " ".join(remark for remark in remarks if _DROPPED.match(remark))


def _verdict(facts: Facts) -> str:
    if "verdict" not in facts.texts:
        return "This run was stored without a verdict. Run it again to get one."
    if wording.outcome_of(facts) == "earlier":
        return f"By an earlier method, since found unreliable: {facts.texts['verdict']}"
    return facts.texts["verdict"]


def _modes(facts: Facts) -> str:
    return facts.texts.get("modes", "This run did not test its modes. Run it again to count them.")


def _across_animals(facts: Facts) -> Iterator[Answer]:
    if "animals" not in facts.texts:
        return
    sentences = prediction.animals_score(facts)
    if "animals_r2_low" in facts.metrics:
        sentences += " " + wording.standings("That mean", facts.tables["animal_differences"])
    question = f"How well is each {prediction.group_name(facts, plural=False)} predicted?"
    yield Answer("group", "Group", question, sentences)


def _fit(facts: Facts) -> str:
    comparisons, metrics = wording.chief_comparisons(facts), facts.metrics
    target = "responses" if facts.scope == "responses" else "similarities"
    metric = SCOPES["responses" if facts.scope == "responses" else "pairs"].score
    score = f"It predicts held-out {target} with R² {estimate(metrics, metric, '.2f')}"
    if facts.scope == "anchored":
        anchored = wording.number(metrics["r2_test_anchored"], ".2f")
        score += f", or {anchored} if it may use the training stimuli's outputs as the baselines do"
    return (
        f"{_baselines_beaten(facts, comparisons)} {score}. {wording.standings('It', comparisons)}"
    )


def _baselines_beaten(facts: Facts, comparisons: pd.DataFrame) -> str:
    """The short answer. A second model is among the comparisons, but is no baseline."""
    subject = wording.capitalised(wording.fit_name(facts))
    baselines = comparisons[comparisons["against"] != "versus"]
    standings = [wording.standing_of(row) for row in baselines.itertuples()]
    count, n_beaten = len(standings), standings.count("better")
    if "unknown" in standings:
        return f"{subject} was not tested against the baselines."
    if n_beaten == count:
        return f"{subject} beats all {count} baselines."
    worse = f", and is worse than {standings.count('worse')}" if "worse" in standings else ""
    if n_beaten == 0:
        return f"{subject} is not shown to beat any baseline{worse}."
    return f"{subject} beats {n_beaten} of the {count} baselines{worse}."


def _other_scores(facts: Facts) -> str:
    other = "For held-out responses, R² is {r2_responses}."
    if facts.scope == "responses":
        other = "For held-out similarities, R² is {r2_test}."
    return about(
        facts,
        other,
        "The noise ceiling is {r2_ceiling}.",
        "The permutation test gives p = {p_permutation}.",
        form=".2f",
    )


def _circuit(facts: Facts) -> Iterator[tuple[str, str]]:
    if "gains" not in facts.tables:
        return
    yield "Caveat", wording.caveat(facts)
    yield "Gains", circuit.extreme_gains(facts)
    yield "Weights", circuit.extreme_weights(facts)
