"""Verdicts on data where the answer is known, and above all where it is no."""

import numpy as np
import pandas as pd
import pytest

from connfit import (
    Dataset,
    FreeConnectivity,
    InputError,
    MatchedConnectivity,
    PosteriorConnectivity,
    Theory,
)
from connfit.analysis import claims
from connfit.analysis.evidence import Comparison, Evidence, weigh
from connfit.evaluation.intervals import Interval
from experiments.panels import Design
from tests.problems import THREE_FOLDS, planted, quick, verdicts

MODELS = [FreeConnectivity(), PosteriorConnectivity(), MatchedConnectivity()]
GRID = {"values": [1, 1e-2, 1e-4], "relative": True}
SHOWN = Evidence("circuit", "pairs", "")
GOOD = {
    "asymmetry": 0.001, "two_terms_r2": 0.951, "two_terms_r2_offdiag": 0.751, "near_rest": 0.9,
    "resting_gain": 1, "diag_min": 1, "diag_max": 1, "align_u_1": 1, "align_u_2": 0.9,
    "align_approx_1": 0.9, "align_approx_2": 1, "mode_overlap": 0.1, "literal_overlap": 0.1,
    "literal_overlap_worst": 1, "boxed_cos_1": 0.9, "boxed_diag_corr": 0.9,
}  # fmt: skip
SPOILERS = [
    ("Symmetry", "asymmetry", 0.0011),
    ("Two terms, overall", "two_terms_r2", 0.95),
    ("Two terms, off-diagonal", "two_terms_r2_offdiag", 0.75),
    ("Diagonal mostly 1", "near_rest", 0.89),
    ("Modes are leading eigenvectors", "align_u_2", 0.89),
    ("Closing approximation", "align_approx_1", 0.89),
    ("Orthogonal modes", "mode_overlap", 0.11),
    ("Orthogonality for free", "literal_overlap", 0.11),
    ("Same solution", "boxed_cos_1", 0.89),
    ("Same solution", "boxed_diag_corr", 0.89),
]
BAD = GOOD | {key: value for _, key, value in SPOILERS}


def judged(values, shuffles, evidence=SHOWN):
    found = claims.structure_claims(values, shuffles, Theory(parts=print), evidence)
    return {claim.name: claim.verdict for claim in found}


@pytest.mark.parametrize(("name", "key", "value"), SPOILERS)
def test_each_claim_follows_its_own_value_and_its_chance_level(name, key, value):
    others = dict.fromkeys(judged(GOOD, [BAD]), "holds")
    assert judged(GOOD | {key: value}, [BAD]) == others | {name: "fails"}
    lucky = BAD | {k: GOOD[k] for claim, k, _ in SPOILERS if claim == name}
    assert judged(GOOD, [BAD] * 4 + [lucky]) == others | {name: "uninformative"}


def test_nothing_holds_without_a_prediction_or_without_shuffles():
    for outcome in ("nothing", "strength", "untested"):
        found = judged(GOOD, [BAD], Evidence(outcome, "pairs", ""))
        assert set(found.values()) == {"uninformative"}
    assert set(judged(GOOD, []).values()) == {"inconclusive"}


def test_high_lambda_is_judged_in_the_data_s_own_units():
    theory = FreeConnectivity().fit(*planted()[:2]).theory()
    found = [claims.lam_claim({"lam_relative": x}, theory, True, SHOWN) for x in (0.1, 0.09)]
    assert [claim.verdict for claim in found] == ["holds", "fails"]


@pytest.mark.parametrize(
    ("lows", "score", "outcome", "verdict"),
    [
        ((0.1, 0.1, 0.1), (0.35, 0.6), "circuit", "holds"),
        ((0.1, 0.1, 0.1), (0.25, 0.6), "circuit", "inconclusive"),
        ((0.1, 0.1, 0.1), (0.1, 0.29), "circuit", "fails"),
        ((-0.1, 0.1, 0.1), (0.35, 0.6), "nothing", "inconclusive"),
        ((-0.5, 0.1, 0.1), (0.35, 0.6), "nothing", "fails"),
        ((0.1, -0.1, 0.1), (0.35, 0.6), "strength", "inconclusive"),
        ((0.1, 0.1, -0.1), (0.35, 0.6), "unchanged", "inconclusive"),
    ],
)
def test_the_verdict_on_prediction_follows_the_intervals(lows, score, outcome, verdict):
    comparisons = [
        Comparison("pairs", name, name, 0.0, Interval(low + 0.2, low, low + 0.4))
        for name, low in zip(("blind", "strength", "scaled", "identity"), (*lows, 0.1), strict=True)
    ]
    evidence = weigh(comparisons, "pairs")
    assert evidence.outcome == outcome
    assert (
        claims.fit_claim(Interval(np.mean(score), *score), comparisons, evidence).verdict == verdict
    )


def test_a_planted_circuit_earns_its_claims_and_shows_chance_beside_them():
    X, y, _ = planted(n_stimuli=40, n_channels=16)
    result = quick(X, y, preprocess="none", boxed=True, shuffles=2, cv=THREE_FOLDS)
    found = {claim.name: claim for claim in result.claims}
    assert result.evidence.outcome == "circuit"
    assert found["Held-out fit"].verdict == found["Two terms, off-diagonal"].verdict == "holds"
    assert (
        found["Two terms, off-diagonal"].value
        > 0.99
        > 0.75
        > found["Two terms, off-diagonal"].chance
    )
    assert found["Same solution"].chance is not None
    assert found["Orthogonal modes"].verdict == "imposed"


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("link", ["noise", "gain", "unrelated"])
def test_layers_without_a_circuit_earn_no_claim(link, model):
    for seed in range(2):
        data = Design("stimuli", 30, link=link, spread=0.5).draw(seed)
        result = quick(data, model=model, lam_grid=GRID, cv=THREE_FOLDS, shuffles=1)
        assert result.evidence.outcome in ("nothing", "strength")
        assert "holds" not in verdicts(result).values()


def test_shared_strength_is_called_by_its_name():
    result = quick(Design("stimuli", 60, link="gain", spread=0.5).draw(0), model=MODELS[1])
    assert result.metrics["r2_test"] > 0.6
    assert result.metrics["delta_blind_low"] > 0
    assert "no more than shared strength" in str(result)


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("noise", [0.1, 0.5, 1.0])
def test_an_output_that_is_the_input_plus_noise_shows_no_circuit(model, noise):
    X, added = np.random.default_rng(1).normal(size=(2, 40, 10))
    result = quick(X, X + noise * added, model=model, lam_grid=GRID, cv=THREE_FOLDS)
    assert result.evidence.outcome in ("unchanged", "nothing")
    assert "beats the input with one overall gain" not in str(result)


def test_repeats_of_a_stimulus_cannot_leak_across_folds():
    X, y = np.tile(np.random.default_rng(0).normal(size=(2, 8, 12)), (1, 3, 1))
    names = list("abcdefgh") * 3
    with pytest.raises(InputError, match="Several rows are labelled 'a'"):
        quick(pd.DataFrame(X, names), pd.DataFrame(y, names))
    grouped = Dataset(X, y, stimuli=names, stimulus_groups=names)
    assert quick(grouped, model=MODELS[1], cv="groups").evidence.outcome == "nothing"
