"""The numbers that the tutorial and the README quote are those that their examples give."""

from pathlib import Path

import pandas as pd

from connfit import Dataset, PosteriorConnectivity, analyse, compare_conditions, load_pashkovski2020

ROOT = Path(__file__).resolve().parents[1]


def missing_from(page, quotes):
    text = " ".join((ROOT / page).read_text("utf-8").split())
    return [quote for quote in quotes if quote.replace("-", "−") not in text]


def as_in_the_files(layer):
    data = load_pashkovski2020(layer)
    X = pd.DataFrame(data.X, data.stimulus_labels).add_prefix("bouton ")
    return Dataset(X, pd.DataFrame(data.y, data.stimulus_labels).add_prefix("cell "))


def test_the_tutorial_says_what_its_example_shows(recordings):
    result = analyse(as_in_the_files(3), model=PosteriorConnectivity(), shuffles=0)
    both = compare_conditions({2: as_in_the_files(2), 3: result}).iloc[0]
    quotes = [
        "is {agreement:.2f}, with a 95% interval from {agreement_low:.2f} to {agreement_high:.2f}",
        "one layer do (p = {p_change:.2g})",
        "only to {agreement_generic:.2f}",
        "other half (p = {p_circuit:.2g})",
        "explains {r2_test:.0%} of their variation, against {r2_blind:.0%}",
    ]
    quotes = [quote.format(**result.metrics) for quote in quotes]
    quotes.append(f"therefore `{result.evidence.outcome}`")
    quotes.append(
        f"agree at {both.agreement:.2f}, but are shown to differ (p = {both.p_differ:.2g})"
    )
    quotes.append(f"predicts {both.r2_transfer:.0%} of")
    assert missing_from("docs/tutorial.md", quotes) == []
    best = result.tables["mechanisms"].iloc[0]
    assert (best.mechanism, best.parameter < 0) == ("offset", True)


def test_the_readme_says_what_its_example_shows(recordings):
    result = analyse(load_pashkovski2020(3), model=PosteriorConnectivity(), shuffles=0)
    quotes = [
        "{agreement:.2f} (95% interval {agreement_low:.2f} to {agreement_high:.2f})",
        "only to {agreement_generic:.2f}",
        "(p = {p_circuit:.2g})",
    ]
    assert missing_from("README.md", [quote.format(**result.metrics) for quote in quotes]) == []
    assert result.evidence.outcome == "circuit"
