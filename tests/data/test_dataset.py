"""DataFrames are matched by their labels, in a data set and in a fit."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

from connfit import (
    ConnfitWarning,
    Dataset,
    FreeConnectivity,
    InputError,
    MatchedConnectivity,
    PosteriorConnectivity,
    explain,
    load_files,
)
from connfit.data.layer import Ordered
from tests.problems import planted, quick

ODOURS = list("abcdefghij")
X, y = (pd.DataFrame(x, ODOURS).add_prefix("cell") for x in planted(0, 10, 4)[:2])


def test_rows_are_matched_by_name_and_labels_become_names():
    data = Dataset(X, y[::-1])
    assert data.digest() == Dataset(X, y).digest()
    assert np.array_equal(data.y, y)
    assert (data.stimuli, data.output.channels) == (tuple(ODOURS), tuple(y.columns))
    unlabelled = y.reset_index(drop=True)
    assert np.array_equal(Dataset(X.reset_index(drop=True), unlabelled[::-1]).y, y)


def test_a_stimulus_of_one_layer_is_dropped_with_its_group_and_a_note():
    data = Dataset(X, y.drop("c"), stimulus_groups=list("0123456789"))
    assert data.warnings == ["Dropped 1 stimulus that only the input has: 'c'."]
    assert "".join(data.stimulus_groups) == "013456789"


def test_a_matrix_is_matched_on_both_axes():
    C = y @ y.T
    assert Dataset(X, C.iloc[::-1, np.r_[3:10, :3]], output_kind="similarity").y == pytest.approx(
        C.to_numpy()
    )


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (y.reset_index(drop=True), "row labels do not match"),
        (y.add_prefix("odour ", axis=0), "row labels do not match"),
        (y.rename(index={"b": "a"}), "several rows labelled 'a'"),
        (y.assign(note="fine"), "other than numbers"),
    ],
)
def test_frames_that_cannot_be_matched_are_refused(other, message):
    with pytest.raises(InputError, match=message):
        Dataset(X, other)


def test_masked_entries_are_missing_and_text_is_refused():
    trials = np.ma.masked_greater(np.stack([X, X + 100]), 50)
    assert np.array_equal(Dataset(trials, y.to_numpy()).X, X)
    for bad in ([[1, 2], [3]], [["a", "b"]]):
        with pytest.raises(InputError, match="not an array of real numbers"):
            Dataset(bad, y.to_numpy())


def test_a_stored_model_checks_the_rows_too():
    model = quick(X, y, model=PosteriorConnectivity()).model
    for call in (model.score, model.fit, partial(explain, model)):
        with pytest.raises(InputError, match="different orders"):
            call(X, y[::-1])


def test_columns_with_the_default_numbers_are_not_misread_when_reordered():
    inputs, outputs = (frame.set_axis(range(4), axis=1) for frame in (X, y))
    turned, model = outputs[[3, 2, 1, 0]], MatchedConnectivity()
    plain = quick(inputs, outputs, model=model)
    assert (
        quick(inputs, turned, model=model).metrics["r2_responses"] == plain.metrics["r2_responses"]
    )
    assert model.fit(inputs, turned).loss_ == MatchedConnectivity().fit(inputs, outputs).loss_
    for fitted in (plain.model, model):
        with pytest.raises(InputError, match="another order"):
            fitted.transform(inputs[[3, 2, 1, 0]])


def test_a_fit_is_not_silent_about_labels_that_differ():
    with pytest.raises(InputError, match="row 1 is 'a' in X and 'b' in y"):
        FreeConnectivity().fit(X[:-1], y[1:])
    with pytest.warns(ConnfitWarning, match="paired by position"):
        FreeConnectivity().fit(X, y.reset_index(drop=True))


@pytest.mark.parametrize("names", [["1", "2", "3", "4"], [1, 2, 3, 4], ["0", "1", "2", "3"]])
def test_channels_named_by_numbers_are_still_taken_by_name(names):
    frame = X.set_axis(names, axis=1)
    data = Dataset(frame, y).replace(name="copied")
    model = quick(data, model=PosteriorConnectivity()).model
    assert model.transform(frame.iloc[:, ::-1]) == pytest.approx(model.transform(X.to_numpy()))


def test_the_input_may_be_a_matrix_and_its_kind_is_in_the_digest():
    K, C = (X @ X.T).to_numpy(), (y @ y.T).to_numpy()
    data = Dataset(np.stack([K, K + 1e-9 * np.triu(K)]), C, input_kind="similarity")
    assert np.array_equal(data.inputs, data.inputs.swapaxes(1, 2))
    assert data.digest() != data.replace(input_kind="responses").digest()
    for bad, message in ((K[:, :4], "input_kind=responses"), (np.triu(K), "not symmetric")):
        with pytest.raises(InputError, match=message):
            Dataset(bad, C, input_kind="similarity")


def test_only_a_whole_animal_may_lack_a_stimulus():
    def lacking(*channels, groups="aabb"):
        values = X.to_numpy().copy()
        values[2, list(channels)] = np.nan
        return Dataset(values, y.to_numpy(), input_groups=groups and list(groups))

    assert np.isnan(lacking(0, 1).X).sum() == 2
    for channels, groups in (([0], "aabb"), ([0, 1, 2, 3], "aabb"), ([0, 1], None)):
        with pytest.raises(InputError, match=r"NaN .* in every trial"):
            lacking(*channels, groups=groups)


def test_named_stimuli_are_sorted_for_analysis_on_every_axis():
    rows = np.random.default_rng(0).permutation(10)
    K = (X @ X.T).to_numpy()
    names = dict(stimuli=ODOURS, stimulus_groups=list("0123456789"), input_channels=ODOURS)
    data = Dataset(K, y.to_numpy(), input_kind="similarity", **names)
    shuffled = data.with_stimuli(rows)
    assert np.array_equal(shuffled.X, K[rows][:, rows])
    assert shuffled.in_name_order().digest() == data.digest()
    kept = shuffled.replace(stimuli=Ordered(shuffled.stimuli)).replace(name="copy")
    assert kept.in_name_order() is kept


@pytest.mark.parametrize("spelt", [str.upper, " {} ".format, lambda name: name.replace(" ", " 0")])
def test_files_frames_and_named_arrays_give_one_result_in_any_order(tmp_path, spelt):
    names, rng = [f"odour {i}" for i in range(3, 13)], np.random.default_rng(1)
    first = X.set_axis(names).iloc[rng.permutation(10)]
    second = y.set_axis(names).rename(index=spelt).iloc[rng.permutation(10)]
    first.to_csv(tmp_path / "in.csv")
    second.to_csv(tmp_path / "out.csv")
    rows = rng.permutation(10)
    named = Dataset(X.values[rows], y.values[rows], stimuli=[spelt(names[i]) for i in rows])
    assert np.array_equal(named.X, X.values[rows])
    scores = [
        quick(data).metrics["r2_test"]
        for data in (
            load_files(tmp_path / "in.csv", tmp_path / "out.csv"),
            Dataset(first, second),
            named,
        )
    ]
    assert scores == pytest.approx([quick(X.values, y.values).metrics["r2_test"]] * 3)


def test_distances_must_say_whether_they_are_squared():
    points = np.random.default_rng(0).normal(size=(6, 4))
    plain, squared = (squareform(pdist(points, name)) for name in ("euclidean", "sqeuclidean"))

    def with_output(matrix, measure):
        return Dataset(points, matrix, output_kind="dissimilarity", output_measure=measure)

    with pytest.raises(InputError, match="output_measure='euclidean'"):
        with_output(plain, None)
    with pytest.raises(InputError, match="negative distances"):
        with_output(plain - 1, "euclidean")
    with pytest.raises(InputError, match="leave the measure out"):
        Dataset(points, points, input_measure="euclidean")
    data = with_output(plain, "euclidean")
    assert data.y == pytest.approx(squared)
    assert data.replace(name="again").with_stimuli([0, 1, 2]).y == pytest.approx(squared[:3, :3])
    assert with_output(squared, "sqeuclidean").y == pytest.approx(squared)
