"""The report's symbols. Each section ends by defining those that it uses."""

import re

_MEANINGS = {
    "Z": "The circuit: the matrix that turns input responses into output responses.",
    "I": "The identity circuit, which passes the input on unchanged.",
    "D": "The gains beside the modes: Z is roughly D plus a term for each mode.",
    "X": "The input's responses, channels × stimuli. Xᵀ is its transpose.",
    "C": "The output's recorded similarity, stimuli × stimuli.",
    "E": "The residual: the predicted similarity minus the recorded one. A model that allows for "
    "noise weights it accordingly.",
    "μ": "An eigenvalue of X E Xᵀ.",
    "λ": "The strength of the penalty that keeps the circuit near the identity. It depends on the "
    "data's units, so a bare λ cannot be compared between data sets.",
    "s₁": "The input's largest singular value, a measure of its size. λ/s₁⁴ has no units, so it "
    "is what the claim of a high λ is judged by, even where λ itself exceeds 10⁶.",
    "‖ ‖": "A matrix's size: the root of the sum of its squared entries.",
    "|cos|": "How well two patterns agree, whatever their signs: 1 is the same, and 0 is "
    "unrelated.",
    "θ": "The angle between two modes, taken over the stimuli.",
    "ΔR²": "The fit's R² minus the other's, on the same held-out values.",
    "The post": "“The Logic of Free Connectivity”, the blog post by S. Tootoonian that connfit "
    "implements.",
    "Rank-1 term": "One mode's part of Z. It adds or takes away a single pattern over the "
    "channels.",
    "Boxed loss": "The post's second loss, which it prints in a box. It fits a gain for each "
    "channel and a few modes directly, where the free fit fits every entry of Z.",
    "w": "The weight of the boxed loss's penalty on the modes. The post has w = 1, and w = ¼ "
    "matches the free fit's penalty.",
    "Closed form": "A formula that approximates the circuit in one step from the identity, with "
    "no fit. It is the more exact the larger λ is.",
}
# How a symbol is found in a text, if not simply as it is written.
_PATTERNS = {
    "Z": r"\bZ",
    "I": r"[−+] I\b",
    "D": r"\bD(\b|²)",
    "X": r"\bX",
    "C": r"\(C −",
    "E": r"\bE\b|ᵀEx",
    "μ": r"\|μ\|",
    "‖ ‖": r"‖",
    "w": r"\bw =",
    "Rank-1 term": "rank-1",
}


def used_in(text: str) -> list[tuple[str, str]]:
    """The symbols in a text and those in their definitions, each with its meaning."""
    found: list[tuple[str, str]] = []
    while True:
        more = [x for x in _MEANINGS.items() if re.search(_pattern(x[0]), text)]
        if more == found:
            return found
        found, text = more, " ".join([text, *(meaning for _, meaning in more)])


def _pattern(term: str) -> str:
    return _PATTERNS.get(term, f"[{term[0]}{term[0].lower()}]{re.escape(term[1:])}")
