"""The report's symbols. Each section ends by defining those that it uses."""

import re

# The symbol, a pattern that finds it, and its meaning.
_TERMS = (
    ("Z", r"\bZ", "The circuit: the matrix that turns input responses into output responses."),
    ("I", r"[−+] I\b", "The identity circuit, which passes the input on unchanged."),
    ("D", r"\bD(\b|²)", "The gains beside the modes: Z is roughly D plus a term for each mode."),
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
        r"boxed loss",
        "The post's second loss, which it prints in a box. It fits a gain for each channel and a "
        "few modes directly, where the free fit fits every entry of Z.",
    ),
    (
        "w",
        r"\bw =",
        "The weight of the boxed loss's penalty on the modes. The post has w = 1, and w = ¼ "
        "matches the free fit's penalty.",
    ),
    (
        "Closed form",
        r"(?i)closed form",
        "A formula that approximates the circuit in one step from the identity, with no fit. It "
        "is the more exact the larger λ is.",
    ),
)


def used_in(text: str) -> list[tuple[str, str]]:
    """The symbols in a text and those in their definitions, each with its meaning."""
    found: list[tuple[str, str]] = []
    while True:
        more = [(term, meaning) for term, pattern, meaning in _TERMS if re.search(pattern, text)]
        if more == found:
            return found
        found, text = more, " ".join([text, *(meaning for _, meaning in more)])
