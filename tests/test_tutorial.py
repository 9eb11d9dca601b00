"""The numbers in the prose of the tutorial and the README are those that their examples give."""

from pathlib import Path

import pandas as pd

from connfit import Dataset, analyse, load_pashkovski2020

ROOT = Path(__file__).resolve().parents[1]
WITHOUT_CLAIMS = {"shuffles": 0, "boxed": False}


def missing_from(page, quotes, result):
    text = " ".join((ROOT / page).read_text("utf-8").split())
    filled = [quote.format(**result.metrics).replace(" -", " −") for quote in quotes]
    return [quote for quote in filled if quote not in text]


def test_the_tutorial_says_what_its_example_shows(recordings):
    data = load_pashkovski2020(3)
    X, y = (pd.DataFrame(values, data.stimulus_labels) for values in (data.X, data.y))
    result = analyse(Dataset(X.add_prefix("bouton "), y.add_prefix("cell ")), **WITHOUT_CLAIMS)
    quotes = [
        "Here it is {agreement:.2f}",
        "only to {agreement_generic:.2f}",
        f"therefore `{result.evidence.outcome}`",
        "Here it takes {n_modes_shown:.0f}",
        "The circuit explains {r2_test:.0%}",
        "ignores the input explains {r2_blind:.0%}",
    ]
    assert missing_from("docs/tutorial.md", quotes, result) == []
    assert list(result.tables["tested_modes"]["effect"]) == ["undetermined", *["amplified"] * 5]
    assert result.metrics["delta_ridge_low"] < 0 < result.metrics["delta_ridge_high"]


def test_the_readme_says_what_its_example_shows(recordings):
    result = analyse(load_pashkovski2020(3), **WITHOUT_CLAIMS)
    quotes = [
        "{agreement:.2f} (95% interval {agreement_low:.2f} to {agreement_high:.2f})",
        "only to {agreement_generic:.2f}",
        "needs {n_modes_shown:.0f} modes",
        "an R² of {r2_test:.2f}",
    ]
    assert missing_from("README.md", quotes, result) == []
