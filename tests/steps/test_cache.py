"""Runs in one process share work, and must give what they would give alone."""

import warnings

import numpy as np
import pytest

from connfit import FreeConnectivity, simulate
from connfit.steps import cache
from tests.lab import Gain
from tests.problems import THREE_FOLDS, quick

DATA = simulate(12, 14)


@pytest.fixture(autouse=True)
def empty_cache():
    cache.forget()


def stages_of(capsys, data=DATA, **settings):
    result = quick(data, progress=True, **({"cv": THREE_FOLDS} | settings))
    return result, capsys.readouterr().err


def test_another_number_of_modes_repeats_no_shared_work_and_changes_no_result(capsys):
    model = FreeConnectivity(max_iter=1)
    alone, stages = stages_of(capsys, model=model, n_components=3)
    assert "Tests of change" in stages and "Nested folds" in stages
    cache.forget()
    first, _ = stages_of(capsys, model=model, n_components=1)
    for values in first.arrays.values():
        values[...] = np.zeros((), values.dtype)
    second, stages = stages_of(capsys, model=model, n_components=3)
    assert "Tests of change" not in stages and "Nested folds" not in stages
    assert second.metrics | {"fit_seconds": 0} == alone.metrics | {"fit_seconds": 0}
    np.testing.assert_equal(second.arrays, alone.arrays)
    assert second.warnings == alone.warnings != []


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"preprocess": "rms"},
        {"lam_grid": "fixed"},
        {"model": FreeConnectivity(solver="linear")},
        {"trials": "joint"},
    ],
    ids=str,
)
def test_other_settings_share_only_the_verdict(change, capsys):
    stages_of(capsys)
    _, stages = stages_of(capsys, **change)
    assert "Nested folds" in stages and "Tests of change" not in stages


def test_data_that_were_changed_in_place_share_nothing(capsys):
    data = simulate(12, 14)
    stages_of(capsys, data)
    data.outputs[0, 0, 0] += 1
    _, stages = stages_of(capsys, data)
    assert "Nested folds" in stages and "Tests of change" in stages


def test_a_user_s_own_model_is_always_fitted(capsys):
    stages_of(capsys, model=Gain(), lam_grid=1.0)
    assert "Nested folds" in stages_of(capsys, model=Gain(), lam_grid=1.0)[1]


def test_the_cache_is_bounded_and_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 20_000)
    computed = []

    def ask(name, size=1000):
        cache.remembered(name, lambda: computed.append(name) or np.zeros(size))

    for name in "abacab":
        ask(name)
    ask("large", 10_000)
    ask("large", 10_000)
    assert computed == ["a", "b", "c", "b", "large", "large"]


def test_a_failure_is_not_kept_and_loses_no_warning():
    def fail():
        warnings.warn("Careful.", UserWarning, stacklevel=1)
        raise ValueError("No.")

    with pytest.warns(UserWarning, match="Careful"), pytest.raises(ValueError, match="No"):
        cache.remembered("key", fail)
    assert cache.remembered("key", lambda: 1) == 1


def test_another_seed_with_the_same_final_fit_gives_what_it_would_alone():
    settings = {"lam_grid": "fixed", "cv": THREE_FOLDS, "boxed": True, "shuffles": 1}
    alone = quick(DATA, seed=1, n_components=3, **settings)
    cache.forget()
    quick(DATA, seed=0, n_components=3, **settings)
    quick(DATA, seed=1, n_components=1, **settings)
    after_others = quick(DATA, seed=1, n_components=3, **settings)
    assert after_others.metrics | {"fit_seconds": 0} == alone.metrics | {"fit_seconds": 0}
    assert after_others.tables["claims"].equals(alone.tables["claims"])
