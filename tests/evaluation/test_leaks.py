from dataclasses import replace

import numpy as np
import pytest

from connfit import (
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    PosteriorConnectivity,
    Preprocessor,
    simulate,
)
from connfit.config import SCHEMES, CvSettings
from connfit.evaluation.baselines import Baseline
from connfit.evaluation.folds import CrossValidation
from connfit.evaluation.held_out import cross_validate, outer_fits
from connfit.evaluation.selection import LamGrid, Search, select
from connfit.evaluation.splits import LayerArrays, check_splittable, outer_splits

FREE = Search(FreeConnectivity(), LamGrid([1, 0.1, 0.01], relative=True))
POSTERIOR = Search(PosteriorConnectivity())
ARRAYS = LayerArrays.of(simulate(16, 12, n_trials=4))
SCALERS = [
    Preprocessor(adjust=True),
    Preprocessor(),
    Preprocessor("channel", "channel"),
    Preprocessor("stimulus", "stimulus"),
]


def spoiled(arrays, split):
    """The arrays with other values wherever the split holds data out."""
    rng, inputs, outputs = np.random.default_rng(1), arrays.inputs.copy(), arrays.outputs.copy()
    held = split.held_out
    if split.unit == "stimuli":
        inputs[:, held] = rng.normal(3, 9, inputs[:, held].shape)
        outputs[:, held] **= 2
        if arrays.output_kind != "responses":
            outputs[:, :, held] **= 2
    elif split.unit == "channels":
        outputs[:, :, held] = rng.normal(3, 9, outputs[:, :, held].shape)
    else:
        outputs[held] **= 2
        inputs[[any(np.array_equal(a, b) for b in split.test.inputs) for a in inputs]] += 5
    return replace(arrays, inputs=inputs, outputs=outputs)


def assert_no_leak(arrays, validation, search):
    before = next(outer_fits(arrays, search, validation))
    after = next(outer_fits(spoiled(arrays, before.split), search, validation))
    assert not np.allclose(after.fold.observed, before.fold.observed)
    assert after.fold.train.scale == before.fold.train.scale
    for name in ("input_scaler", "output_scaler"):
        for statistic in ("mean_", "scale_", "gain_", "compression_", "constant_"):
            a, b = (getattr(getattr(fit.fold.train, name), statistic, 0) for fit in (before, after))
            assert np.array_equal(a, b)
    assert after.params == before.params
    assert np.array_equal(after.model.connectivity_, before.model.connectivity_)


@pytest.mark.parametrize("trials", ["average", "joint"])
@pytest.mark.parametrize("scaler", SCALERS, ids=str)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_held_out_data_change_neither_scalers_nor_lambda_nor_circuit(scheme, scaler, trials):
    for search in (FREE, POSTERIOR):
        assert_no_leak(ARRAYS, CrossValidation(CvSettings(scheme, 3, 2), scaler, trials), search)


def test_the_quick_low_rank_search_lets_no_held_out_stimulus_reach_a_fit():
    predicted = []

    class Watched(LowRankConnectivity):
        def capabilities(self):
            return replace(super().capabilities(), similarity_path=self.watched_path)

        def watched_path(self, X, y, lams, blocks, X_test):
            for similarity in self._similarity_path(X, y, lams, blocks, X_test):
                predicted.append(similarity)
                yield similarity

    search, validation = replace(FREE, model=Watched()), CrossValidation(CvSettings(n_splits=3))
    assert_no_leak(ARRAYS, validation, search)
    # Each fold's stimuli are in the training of the folds before and after it.
    grid, middle = search.grid(validation.prepare(ARRAYS)), list(validation.outer_splits(ARRAYS))[1]
    changed = replace(ARRAYS, outputs=spoiled(ARRAYS, middle).outputs)
    predicted.clear()
    for arrays in (ARRAYS, changed):
        select(search.model, grid, validation.folds_of_all(arrays, validation.prepare(arrays)))
    before, after = np.reshape(predicted, (2, 3, -1))
    assert (before == after).all(axis=1).tolist() == [False, True, False]


@pytest.mark.parametrize("scaler", SCALERS, ids=str)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_baseline_knows_no_held_out_output(scheme, scaler):
    validation, told = CrossValidation(CvSettings(scheme, 3, 2), scaler), []
    spy = Baseline("spy", "", lambda known: told.append(known) or known.X @ known.X.T)
    for arrays in (ARRAYS, spoiled(ARRAYS, next(validation.outer_splits(ARRAYS)))):
        cross_validate(arrays, POSTERIOR, validation, [spy])
    before, after = (
        np.concatenate([known.X_train, known.C_train, *(x for _, x in known.inner)], axis=1)
        for known in (told[0], told[3])
    )
    assert after == pytest.approx(before, rel=1e-12, nan_ok=True)


@pytest.mark.parametrize("kind", ["similarity", "dissimilarity"])
def test_a_matrix_leaks_through_neither_rows_nor_columns(kind):
    C = ARRAYS.outputs @ ARRAYS.outputs.mT
    lengths = C.diagonal(axis1=1, axis2=2)
    matrix = C if kind == "similarity" else lengths[:, :, None] + lengths[:, None] - 2 * C
    arrays = replace(ARRAYS, outputs=matrix, output_kind=kind)
    assert_no_leak(arrays, CrossValidation(CvSettings(n_splits=3)), Search(FreeConnectivity()))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_unit_is_held_out_once_per_repeat_and_seeds_deal_differently(scheme):
    held = [
        np.array(
            [s.held_out for s in outer_splits(ARRAYS, CvSettings(scheme, 2, n_repeats=3), seed)]
        )
        for seed in (0, 0, 1)
    ]
    assert np.all(held[0].sum(axis=0) == 3)
    assert np.array_equal(held[0], held[1])
    assert not np.array_equal(held[0], held[2])


def test_groups_stay_whole():
    for scheme, groups in (
        ("groups", ARRAYS.stimulus_groups),
        ("channel_groups", ARRAYS.output_groups),
    ):
        for split in outer_splits(ARRAYS, CvSettings(scheme, 3), 0):
            assert not set(groups[split.held_out]) & set(groups[~split.held_out])


@pytest.mark.parametrize(
    ("scheme", "arrays", "message"),
    [
        (CvSettings("groups"), replace(ARRAYS, stimulus_groups=None), "data.stimulus_groups"),
        (
            CvSettings("trials"),
            replace(ARRAYS, outputs=ARRAYS.outputs[:2]),
            "too few output trials",
        ),
        (CvSettings(n_splits=20), ARRAYS, "cv.n_splits=12 or less"),
    ],
)
def test_a_scheme_that_the_data_cannot_support_says_why(scheme, arrays, message):
    with pytest.raises(InputError, match=message):
        check_splittable(arrays, scheme)
