"""The words that the summary, the page and the figures share: numbers, names, caveats, symbols."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from connfit.data.names import joined
from connfit.evaluation.baselines import title_of
from connfit.evaluation.scores import SCOPES, on_equal_terms
from connfit.report.contents import Block, Facts, aside, text

NO_VALUE = "–"

_OPPONENTS = {
    "scaled": "scaled input",
    "blind": "input-blind",
    "strength": "strength-only",
    "versus": "second model",
}
_STANDINGS = {
    "better": "beats",
    "inconclusive": "is not shown to beat",
    "worse": "is worse than",
    "unknown": "has no interval by which to compare it with",
}
_DOUBTS = {
    "untested": "This run cannot say whether the layer changes anything",
    "nothing": "The layers are not shown to be related",
    "strength": "The layers are not shown to share a pattern",
    "unchanged": "No change of geometry is shown",
    "generic": "No change is shown beyond the generic mechanisms, which a fit can imitate",
    "changed": "A change is shown, but no circuit is shown to predict it",
    "earlier": "This run has no verdict by today's tests",
}
# Each symbol, the pattern by which it is found in a text, and its meaning.
_SYMBOLS = (
    ("Z", r"\bZ", "The circuit: the matrix that turns input responses into output responses."),
    ("I", r"[−+] I\b", "The identity circuit, which passes the input on unchanged."),
    (
        "D",
        r"\bD(\b|²)",
        "The diagonal term, when Z is written as a diagonal plus one term for each mode. It is "
        "what is left of each channel's gain once the modes' part is taken out.",
    ),
    ("X", r"\bX", "The input's responses, channels × stimuli. Xᵀ is its transpose."),
    ("C", r"\(C −", "The output's recorded similarity, stimuli × stimuli."),
    (
        "E",
        r"\bE\b|ᵀEx",
        "The residual: the predicted similarity minus the recorded one. A model that allows for "
        "noise weights it accordingly.",
    ),
    ("μ", r"\|μ\|", "An eigenvalue of X E Xᵀ."),
    (
        "λ",
        r"λ",
        "The strength of the penalty that keeps the circuit near the identity. It depends on the "
        "data's units, so a bare λ cannot be compared between data sets.",
    ),
    (
        "s₁",
        r"s₁",
        "The input's largest singular value, a measure of its size. λ/s₁⁴ has no units, so it is "
        "what the claim of a high λ is judged by, even where λ itself exceeds 10⁶.",
    ),
    ("‖ ‖", r"‖", "A matrix's size: the root of the sum of its squared entries."),
    (
        "|cos|",
        r"\|cos\|",
        "How well two patterns agree, whatever their signs: 1 is the same, and 0 is unrelated.",
    ),
    ("θ", r"θ", "The angle between two modes, taken over the stimuli."),
    ("ΔR²", r"ΔR²", "The fit's R² minus the other's, on the same held-out values."),
    (
        "The post",
        r"[Tt]he post\b",
        "“The Logic of Free Connectivity”, the blog post by S. Tootoonian that connfit implements.",
    ),
    (
        "Rank-1 term",
        r"rank-1",
        "One mode's part of Z. It adds or takes away a single pattern over the channels.",
    ),
    (
        "Boxed loss",
        r"[Bb]oxed loss",
        "The post's second loss, which it prints in a box. It fits a diagonal and a few modes "
        "directly, where the free fit fits every entry of Z.",
    ),
    (
        "w",
        r"\bw =",
        "The weight of the boxed loss's penalty on the modes. The post has w = 1, and w = ¼ "
        "matches the free fit's penalty.",
    ),
    (
        "Closed form",
        r"[Cc]losed form",
        "A formula that approximates the circuit in one step from the identity, with no fit. The "
        "larger λ is, the more exact it becomes.",
    ),
)


def number(value: float | None, form: str = ".3f") -> str:
    """A number in a format such as ``+.2f``: a dash for no value, and no minus sign on a zero."""
    if value is None or pd.isna(value):
        return NO_VALUE
    return format(value, form.replace(".", "z."))


def numbers(values: Iterable[float | None], form: str = ".3f") -> list[str]:
    return [number(value, form) for value in values]


def span(low: float | None, high: float | None, form: str = ".3f") -> str:
    """An interval's two ends, or a dash."""
    return NO_VALUE if pd.isna(low) else f"{number(low, form)} to {number(high, form)}"


def spans(lows: Iterable[Any], highs: Iterable[Any], form: str = ".3f") -> list[str]:
    return [span(low, high, form) for low, high in zip(lows, highs, strict=True)]


def with_interval(value: float, low: float | None, high: float | None, form: str = ".3f") -> str:
    if pd.isna(low):
        return number(value, form)
    return f"{number(value, form)} (95% interval {span(low, high, form)})"


def estimate(values: Mapping[Any, Any], name: str, form: str = ".3f") -> str:
    """A metric, or a value in a table's row, with its interval if it has one."""
    form = ".3g" if name.startswith("p_") else form
    return with_interval(values[name], values.get(f"{name}_low"), values.get(f"{name}_high"), form)


def about(facts: Facts, *sentences: str, form: str = ".3f") -> str:
    """Sentences with each ``{metric}`` filled in. One whose metric the run lacks is left out."""
    filled = []
    for sentence in sentences:
        names = re.findall(r"{(\w+)}", sentence)
        if all(name in facts.metrics for name in names):
            values = {name: estimate(facts.metrics, name, form) for name in names}
            filled.append(sentence.format(**values))
    return " ".join(filled)


def as_name(name: str, kind: str) -> str:
    """Among other numbers, a bare number would not read as a name. So 7 becomes "channel 7"."""
    return f"{kind} {name}" if name.isdigit() else name


def capitalised(phrase: str) -> str:
    return phrase[:1].upper() + phrase[1:]


def opponent_name(opponent: str) -> str:
    """What to call a baseline, or the second model, in a table or on an axis."""
    return _OPPONENTS.get(opponent, opponent)


def fit_name(facts: Facts) -> str:
    """What to call the run's main fit. It needs a name if each animal also has a fit of its own."""
    return "the combined fit" if facts.texts.get("animals") == "separate" else "the fit"


def score_label(scope: str) -> str:
    """What to write on an axis of scores."""
    if scope == "pairs":
        return "held-out R²"
    if scope == "anchored":
        return "held-out R², anchored"
    return f"R² of {SCOPES[scope].title}"


def chief_comparisons(facts: Facts) -> pd.DataFrame:
    """The rows of the table ``scores`` by which the fit is judged: one for each opponent."""
    return on_equal_terms(facts.tables["scores"], facts.scope)


def standing_of(comparison: Any) -> str:
    """``better``, ``inconclusive``, ``worse`` or, without an interval, ``unknown``."""
    return "unknown" if pd.isna(comparison.low) else comparison.verdict


def standings(subject: str, comparisons: pd.DataFrame) -> str:
    """Which opponents the subject beats, and which it does not, each with the opponent's R²."""
    sentences: list[str] = []
    for standing, verb in _STANDINGS.items():
        opponents = [
            f"{title_of(row.against)} ({number(row.their_r2, '.2f')})"
            for row in comparisons.itertuples()
            if standing_of(row) == standing
        ]
        if opponents:
            last = "or" if standing == "inconclusive" else "and"
            sentences.append(f"{'It' if sentences else subject} {verb} {joined(opponents, last)}.")
    return " ".join(sentences)


def pair_names(facts: Facts, pairs: pd.DataFrame) -> list[str]:
    """Each row's two channels, joined by an arrow that points both ways if Z is symmetric."""
    arrow = "→" if "whole_sources" in facts.arrays else "↔"
    ends = zip(pairs["from"], pairs["to"], strict=True)
    return [f"{as_name(a, 'channel')} {arrow} {as_name(b, 'channel')}" for a, b in ends]


def outcome_of(facts: Facts) -> str:
    """The verdict's outcome, or ``earlier`` if it has none that today's tests stand behind."""
    if "outcome" not in facts.texts or "verdict_method" in facts.texts:
        return "earlier"
    return facts.texts["outcome"]


def caveat(facts: Facts) -> str:
    """Why the fitted gains, modes and weights are no finding, or nothing if they may be one."""
    doubt = _DOUBTS.get(outcome_of(facts))
    if facts.texts.get("modes_scope") == "within":
        doubt = "A change is shown for these recordings, but not yet for others like them"
    if doubt is None:
        verdicts = chief_comparisons(facts).set_index("against")["verdict"]
        if verdicts["blind"] == "better":
            return ""
        doubt = "A circuit is shown, but this model is not shown to beat the input-blind baseline"
    return f"{doubt}, so the model's gains, modes and weights describe this fit alone."


def caveat_block(facts: Facts) -> Block:
    if sentence := caveat(facts):
        return text(sentence, "Do not report them as the real circuit's.", style="caveat")
    return aside(
        "The verdict is that the change depends on which channels respond. It confirms no single "
        "gain, mode or weight of the model. A layer that only scales each channel can make such a "
        "change too, so the verdict does not prove that the channels are wired to each other."
    )


def symbols_in(passage: str) -> list[tuple[str, str]]:
    """The symbols in a passage, and those in their definitions, each with its meaning."""
    defined: list[tuple[str, str]] = []
    while True:
        used = [
            (name, meaning) for name, pattern, meaning in _SYMBOLS if re.search(pattern, passage)
        ]
        if used == defined:
            return defined
        defined = used
        passage = " ".join([passage, *(meaning for _, meaning in used)])
