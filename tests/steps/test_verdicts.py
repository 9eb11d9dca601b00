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
    Preprocessor,
    Theory,
    describe_change,
    simulate,
)
from connfit.evaluation.scores import Interval
from connfit.post import claims
from connfit.post.claims import Grounds
from connfit.steps import cache
from experiments.panels import Design
from tests.problems import THREE_FOLDS, planted, quick, verdicts

MODELS = [FreeConnectivity(), PosteriorConnectivity(), MatchedConnectivity()]
GRID = {"values": [1, 1e-2, 1e-4], "relative": True}
SHOWN = Grounds(True, "better")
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


def judged(values, shuffles, grounds=SHOWN):
    found = claims.structure_claims(values, shuffles, Theory(parts=print), grounds)
    return {claim.name: claim.verdict for claim in found}


@pytest.mark.parametrize(("name", "key", "value"), SPOILERS)
def test_each_claim_follows_its_own_value_and_its_chance_level(name, key, value):
    others = dict.fromkeys(judged(GOOD, [BAD]), "holds")
    assert judged(GOOD | {key: value}, [BAD]) == others | {name: "fails"}
    lucky = BAD | {k: GOOD[k] for claim, k, _ in SPOILERS if claim == name}
    assert judged(GOOD, [BAD] * 4 + [lucky]) == others | {name: "uninformative"}


def test_a_claim_is_imposed_only_if_its_value_meets_the_criterion():
    theory, name = Theory(imposes=frozenset({"eigenvectors"})), "Modes are leading eigenvectors"
    for values, expected in ((GOOD, "imposed"), (GOOD | {"align_u_2": 0.0}, "fails")):
        found = claims.structure_claims(values, [BAD], theory, SHOWN)
        assert {claim.name: claim.verdict for claim in found}[name] == expected


def test_claims_say_when_the_model_is_no_better_than_input_blind():
    for against_blind in ("better", "inconclusive", "worse"):
        found = claims.structure_claims(
            GOOD, [BAD], Theory(parts=print), Grounds(True, against_blind)
        )
        assert {claim.verdict for claim in found} == {"holds"}
        assert {"ignores the input" in x.reason for x in found} == {against_blind != "better"}


def test_nothing_holds_without_a_change_or_without_shuffles():
    assert set(judged(GOOD, [BAD], Grounds(False, "better")).values()) == {"uninformative"}
    assert set(judged(GOOD, []).values()) == {"inconclusive"}


def test_two_terms_cannot_hold_for_a_fit_where_the_data_need_more_modes():
    for grounds in (Grounds(True, "better", 3), Grounds(True, "better", 2, broad=True)):
        verdicts = judged(GOOD, [BAD], grounds)
        doubted = {name for name, verdict in verdicts.items() if verdict != "holds"}
        assert doubted == {"Two terms, overall", "Two terms, off-diagonal"}


def test_a_score_above_the_post_s_is_not_said_to_equal_it():
    claim = claims.fit_claim(Interval(0.63, 0.5, 0.75), SHOWN)
    assert (claim.verdict, claim.post_value) == ("holds", "R² about 0.4")
    assert "0.4" not in claim.post
    assert "higher than the post's" in claim.reason


def test_high_lambda_is_judged_in_the_data_s_own_units():
    theory = FreeConnectivity().fit(*planted()[:2]).theory()
    found = [claims.lam_claim({"lam_relative": x}, theory, True, SHOWN) for x in (0.1, 0.09)]
    assert [claim.verdict for claim in found] == ["holds", "fails"]


@pytest.mark.parametrize(
    ("score", "grounds", "verdict"),
    [
        ((0.35, 0.6), SHOWN, "holds"),
        ((0.25, 0.6), SHOWN, "inconclusive"),
        ((0.1, 0.29), SHOWN, "fails"),
        ((0.35, 0.6), Grounds(True, "worse"), "fails"),
        ((0.35, 0.6), Grounds(False, "better"), "uninformative"),
    ],
)
def test_the_claim_on_prediction_follows_the_interval(score, grounds, verdict):
    assert claims.fit_claim(Interval(np.mean(score), *score), grounds).verdict == verdict


def test_the_verdict_is_the_same_for_every_model_scheme_seed_and_scaling():
    data = simulate(24, 16)
    alone = describe_change(data)
    for settings in (
        {"model": MODELS[0], "seed": 3},
        {"model": MODELS[1], "cv": "trials"},
        {"model": MODELS[1], "preprocess": Preprocessor(scale="stimulus")},
        {"model": MODELS[2], "preprocess": "none"},
    ):
        cache.forget()
        result = quick(data, **settings, lam_grid="fixed")
        assert result.metrics.items() >= alone.metrics.items()
        assert result.evidence.outcome == alone.outcome != "untested"
        assert result.evidence.sentence.startswith(alone.sentence)
        assert ("rotation of the channels" in result.evidence.sentence) == (
            "responses" in result.texts["scope"]
        )


def test_the_user_s_centring_and_replicates_reach_the_verdict():
    data = simulate(24, 16)
    result = quick(data, model=MODELS[1], preprocess="center_channel", replicates="channels")
    alone = describe_change(data, replicates="channels", center="channel")
    assert result.metrics["agreement"] == alone.metrics["agreement"]
    assert alone.metrics["agreement"] != describe_change(data).metrics["agreement"]


def test_a_stimulus_that_spoils_the_score_is_not_said_to_carry_it():
    X, y, _ = planted(n_stimuli=24, n_channels=6)
    y[3] = -y[3] * 2
    result = quick(X, y, model=MODELS[1])
    assert result.arrays["influential_stimuli"][0] == "4"
    assert result.arrays["r2_without_each"][0] > result.metrics["r2_test"]


def test_a_planted_circuit_earns_its_claims_and_shows_chance_beside_them():
    X, y, _ = planted(n_stimuli=40, n_channels=16)
    noise = 0.01 * np.random.default_rng(1).normal(size=(2, 4, 40, 16))
    data = Dataset(X + noise[0], y + noise[1])
    result = quick(
        data, replicates="trials", preprocess="none", boxed=True, shuffles=2, cv=THREE_FOLDS
    )
    found = {claim.name: claim for claim in result.tables["claims"].itertuples()}
    assert result.evidence.outcome == "circuit"
    assert found["Held-out fit"].verdict == found["Two terms, off-diagonal"].verdict == "holds"
    assert (
        found["Two terms, off-diagonal"].value
        > 0.99
        > 0.75
        > found["Two terms, off-diagonal"].chance
    )
    assert np.isfinite(found["Same solution"].chance)
    assert found["Orthogonal modes"].verdict == "imposed"


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("link", ["noise", "gain", "unrelated"])
def test_layers_without_a_circuit_earn_no_claim(link, model):
    for seed in range(2):
        data = Design("stimuli", 30, link=link, spread=0.5).draw(seed)
        result = quick(data, model=model, lam_grid=GRID, cv=THREE_FOLDS, shuffles=1)
        assert result.evidence.outcome in ("nothing", "strength", "untested")
        assert "holds" not in verdicts(result).values()


def test_shared_strength_is_called_by_its_name():
    result = quick(Design("stimuli", 60, link="gain", spread=0.5).draw(0), model=MODELS[1])
    assert result.metrics["r2_test"] > 0.6
    assert result.metrics["delta_blind_low"] > 0
    assert result.evidence.outcome == "strength"


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("noise", [0.1, 0.5, 1.0])
def test_an_output_that_is_the_input_plus_noise_shows_no_circuit(model, noise):
    X, added = np.random.default_rng(1).normal(size=(2, 40, 10))
    result = quick(X, X + noise * added, model=model, lam_grid=GRID, cv=THREE_FOLDS)
    assert result.evidence.outcome in ("unchanged", "strength", "untested")
    assert "holds" not in verdicts(result).values()


def test_repeats_of_a_stimulus_cannot_leak_across_folds():
    X, y = np.tile(np.random.default_rng(0).normal(size=(2, 8, 12)), (1, 3, 1))
    names = list("abcdefgh") * 3
    with pytest.raises(InputError, match="Several rows are labelled 'a'"):
        quick(pd.DataFrame(X, names), pd.DataFrame(y, names))
    grouped = Dataset(X, y, stimuli=names, stimulus_groups=names)
    result = quick(grouped, model=MODELS[1], cv="groups")
    assert not result.evidence.predicts
    assert not [warning for warning in result.warnings if "repeats" in warning]


def test_trials_passed_as_rows_are_named_and_earn_no_pattern():
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.normal(size=(2, 16, 30)), (1, 3, 1)) + 0.1 * rng.normal(size=(2, 48, 30))
    result = quick(X, y, model=MODELS[1])
    assert "repeats" in result.warnings[0]
    assert not result.evidence.predicts
