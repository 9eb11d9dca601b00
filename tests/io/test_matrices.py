"""Matrices as rsatoolbox writes them, chosen by their descriptors."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy.spatial.distance import pdist, squareform

from connfit import InputError, load_files, read_layer
from connfit.harness.inspection import inspect_command

rsa = pytest.importorskip("rsatoolbox")

NAMES = list("abcdef")
AREAS = ["V1", "V4", "IT"]
PATTERNS = np.random.default_rng(0).normal(size=(3, 2, 6, 9))  # area, subject, stimulus, voxel
# rsatoolbox divides by the number of channels.
SQUARES = np.array([[squareform(pdist(x, "sqeuclidean")) / 9 for x in area] for area in PATTERNS])
ONE = rsa.data.Dataset(PATTERNS[0, 0], obs_descriptors={"conds": NAMES})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(rdms, **options):
    rdms.save("a.h5", overwrite=True)
    return read_layer("a.h5", "dissimilarity", **options)


def study(key="roi"):
    sets = [
        rsa.data.Dataset(x, {key: area, "subj": i}, {"conds": NAMES})
        for area, own in zip(AREAS, PATTERNS, strict=True)
        for i, x in enumerate(own)
    ]
    return rsa.rdm.calc_rdm(sets, descriptor="conds")


def test_choosing_by_descriptors():
    np.testing.assert_allclose(read(study(), where="roi=IT").values, SQUARES[2])
    np.testing.assert_allclose(read(study(), where="roi=V1|IT;subj=1").values, SQUARES[::2, 1])
    layer = read(study(), where="roi=V4;conds=a|c|d")
    np.testing.assert_allclose(layer.values, SQUARES[1][:, [0, 2, 3]][:, :, [0, 2, 3]])
    assert (layer.stimuli, layer.warnings) == (list("acd"), [])
    with pytest.raises(InputError, match="roi holds: 'V1', 'V4', 'IT'"):
        read(study(), where="roi=MT")


@pytest.mark.parametrize("key", ["roi", "ROI_name", "brainArea"])
def test_areas_are_no_repeats(key):
    with pytest.raises(InputError, match=f"where={key}=V1"):
        read(study(key), where="subj=0")


def test_another_descriptor_that_differs_is_asked_about():
    with pytest.raises(InputError, match=r"differ in name \('V1', 'V4', 'IT'\).*repeats=true"):
        read(study("name"))
    np.testing.assert_allclose(read(study("name"), repeats=True).values, np.vstack(SQUARES))


def test_both_layers_from_one_file():
    study().save("a.h5")
    data = load_files(
        "a.h5",
        "a.h5",
        input_kind="dissimilarity",
        output_kind="dissimilarity",
        input_options={"where": "roi=V1"},
        output_options={"where": "roi=IT"},
    )
    np.testing.assert_allclose([data.inputs, data.outputs], SQUARES[::2])
    assert list(data.stimuli) == NAMES
    with pytest.raises(InputError, match=r"data\.input_kind=dissimilarity"):
        load_files("a.h5", "a.h5", output_kind="dissimilarity")


def test_names_that_are_stored_as_attributes():
    rdms = rsa.rdm.RDMs(SQUARES[:, 0], "squared euclidean")
    rdms.pattern_descriptors["conds"], rdms.rdm_descriptors["roi"] = tuple("fédcba"), tuple(AREAS)
    layer = read(rdms, where="roi=V4")
    assert layer.stimuli == list("fédcba")
    np.testing.assert_allclose(layer.values[0], SQUARES[1, 0])


def movie(method="euclidean", times=(0,)):
    over_time = rsa.data.TemporalDataset(
        np.dstack([PATTERNS[0, 0]] * len(times)),
        obs_descriptors={"conds": NAMES},
        time_descriptors={"time": list(times)},
    )
    return rsa.rdm.calc_rdm_movie(over_time, method, "conds")


def searchlight(n_centres=1):
    from rsatoolbox.util.searchlight import get_searchlight_RDMs

    neighbours = [np.arange(9)] * n_centres
    return get_searchlight_RDMs(PATTERNS[0, 0], range(n_centres), neighbours, NAMES, "euclidean")


EVIDENT = {
    "squared": lambda: rsa.rdm.calc_rdm(ONE),
    "by hand": lambda: rsa.rdm.RDMs(np.sqrt(SQUARES[0, :1]), "Euclidean"),
    "unbalanced": lambda: rsa.rdm.calc_rdm_unbalanced(ONE, descriptor="conds"),
    "movie": movie,
    "mahalanobis movie": lambda: movie(method="mahalanobis"),
    "root of a movie": lambda: rsa.rdm.sqrt_transform(movie()),
    "searchlight": searchlight,
    "one of several searchlights": lambda: searchlight(3).subset("voxel_index", 1),
    "root of a searchlight": lambda: rsa.rdm.sqrt_transform(searchlight()),
}
# rsatoolbox names all these alike, and leaves no descriptor that tells them apart.
AMBIGUOUS = {
    "root": (lambda: rsa.rdm.sqrt_transform(rsa.rdm.calc_rdm(ONE)), "euclidean"),
    "root of mahalanobis": (
        lambda: rsa.rdm.sqrt_transform(rsa.rdm.calc_rdm(ONE, "mahalanobis", noise=np.eye(9))),
        "mahalanobis",
    ),
    "mean of a movie": (lambda: movie(times=(0, 1)).mean(), "sqeuclidean"),
    "mean of searchlights": (lambda: searchlight(3).mean(), "sqeuclidean"),
    "no measure": (lambda: rsa.rdm.RDMs(SQUARES[0, :1]), "sqeuclidean"),
}


@pytest.mark.parametrize("form", EVIDENT)
def test_distances_are_squared_once(form):
    layer = read(EVIDENT[form]())
    np.testing.assert_allclose(layer.values[0], SQUARES[0, 0])
    assert (layer.measure, layer.warnings) == ("sqeuclidean", [])


@pytest.mark.parametrize("form", AMBIGUOUS)
def test_distances_that_may_or_may_not_be_squared_are_asked_about(form):
    make, measure = AMBIGUOUS[form]
    with pytest.raises(InputError, match=r"measure=euclidean.*measure=sqeuclidean"):
        read(make())
    np.testing.assert_allclose(read(make(), measure=measure).values[0], SQUARES[0, 0])


def test_searchlights_are_no_repeats():
    with pytest.raises(InputError, match="where=voxel_index=0"):
        read(searchlight(3))
    np.testing.assert_allclose(read(searchlight(3), where="voxel_index=2").values, SQUARES[0, :1])


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.npy", "pairs.npy", "a.mat"])
def test_plain_distances_are_never_taken_for_squared_ones(name):
    plain = np.sqrt(SQUARES[0, 0])
    pd.DataFrame(plain).to_csv("a.csv", header=False, index=False)
    pd.DataFrame(plain).to_excel("a.xlsx")
    np.save("a.npy", plain)
    np.save("pairs.npy", squareform(plain))
    scipy.io.savemat("a.mat", {"D": squareform(plain)})
    np.save("in.npy", PATTERNS[1, 0])
    with pytest.raises(InputError, match=r"data.output_options.measure=euclidean"):
        load_files("in.npy", name, output_kind="dissimilarity")
    data = load_files(
        "in.npy", name, output_kind="dissimilarity", output_options={"measure": "euclidean"}
    )
    np.testing.assert_allclose(data.y, SQUARES[0, 0])


def test_matrices_of_different_measures_are_no_repeats():
    rsa.rdm.calc_rdm(ONE).save("s1.h5")
    rsa.rdm.calc_rdm(ONE, "correlation").save("s2.h5")
    with pytest.raises(InputError, match="one measure"):
        read_layer("s*.h5", "dissimilarity")


@pytest.mark.parametrize("triangle", [np.tri(6, dtype=bool), np.tri(6, dtype=bool).T])
def test_one_triangle_with_no_names(triangle):
    pd.DataFrame(SQUARES[0, 0]).where(triangle).to_csv("a.csv", header=False, index=False)
    layer = read_layer("a.csv", "dissimilarity", measure="sqeuclidean")
    np.testing.assert_allclose(layer.values[0], SQUARES[0, 0])


def test_the_option_overrides_the_file():
    mislabelled = rsa.rdm.RDMs(SQUARES[0], "euclidean")
    np.testing.assert_allclose(read(mislabelled, measure="squared euclidean").values, SQUARES[0])
    np.savetxt("a.csv", np.sqrt(SQUARES[0, 0]), delimiter=",")
    layer = read_layer("a.csv", "dissimilarity", measure="euclidean")
    np.testing.assert_allclose(layer.values[0], SQUARES[0, 0])


def test_other_measures():
    correlation = rsa.rdm.calc_rdm(ONE, "correlation")
    for rdms in (correlation, rsa.rdm.sqrt_transform(correlation.copy())):
        np.testing.assert_allclose(
            read(rdms).values[0], 1 - np.corrcoef(PATTERNS[0, 0]), atol=1e-12
        )
    runs = {"conds": NAMES * 2, "run": [0] * 6 + [1] * 6}
    both = rsa.data.Dataset(np.vstack(PATTERNS[0]), obs_descriptors=runs)
    crossnobis = rsa.rdm.calc_rdm(both, "crossnobis", "conds", cv_descriptor="run")
    assert crossnobis.dissimilarities.min() < 0
    np.testing.assert_allclose(read(crossnobis).values, crossnobis.get_matrices())
    assert (read(correlation).measure, read(crossnobis).measure) == ("correlation", "sqeuclidean")
    with pytest.raises(InputError, match="negative distances"):
        read(crossnobis, measure="euclidean")
    with pytest.raises(InputError, match=r"'cityblock', which is not known.*measure=euclidean"):
        read(rsa.rdm.RDMs(SQUARES[0], "cityblock"))
    for transform in (rsa.rdm.rank_transform, rsa.rdm.minmax_transform):
        with pytest.raises(InputError, match="Ranks and other transforms"):
            read(transform(correlation))


def test_a_variable_for_each_subject():
    np.savez("a.npz", it_s1=SQUARES[2, 0], it_s2=SQUARES[2, 1], v1_s1=SQUARES[0, 0], conds=NAMES)
    layer = read_layer("a.npz", "dissimilarity", variable="it_*", measure="sqeuclidean")
    assert (layer.values.tolist(), layer.stimuli) == (SQUARES[2].tolist(), NAMES)
    with pytest.raises(InputError, match="'it_s3'"):
        read_layer("a.npz", "dissimilarity", variable=["it_s1", "it_s3"])


def test_inspect_recognises_condensed_matrices():
    pairs = np.array([squareform(x) for x in SQUARES[0]])
    np.save("vector.npy", pairs[0])
    np.save("rdms.npy", pairs)
    np.savez("named.npz", d=pairs, images=NAMES)
    scipy.io.savemat("row.mat", {"D": pairs[0], "images": np.array(NAMES, object), "n": 6})
    study().subset("roi", "IT").save("toolbox.h5")
    for name in ("vector.npy", "rdms.npy", "named.npz", "row.mat", "toolbox.h5"):
        assert "kind=dissimilarity" in inspect_command([name]), name
    np.save("responses.npy", pairs.repeat(3, axis=0))
    assert "dissimilarity" not in inspect_command(["responses.npy"])


def test_the_names_of_the_matlab_toolbox(samples):
    path = samples / "kriegeskorte_92_brainRDMs.mat"
    layer = read_layer(
        path, "dissimilarity", where="roi=hIT;subject=KO|TI;session=2", measure="correlation"
    )
    expected = scipy.io.loadmat(path)["RDMs"][0, [1, 3], 1]["RDM"]
    np.testing.assert_array_equal(layer.values, np.stack(expected))
    assert read_layer(path, "dissimilarity", measure="correlation").warnings == []
    said = inspect_command([str(path), "measure=correlation"])
    assert said.count("connfit data=files") == 1 and "8 repeats × 92 stimuli" in said


@pytest.mark.parametrize("header", ["", "distance"])
@pytest.mark.parametrize("shape", [(-1, 1), (1, -1)])
def test_a_condensed_matrix_in_a_text_file_is_named(shape, header):
    pairs = pdist(PATTERNS[0, 0]).reshape(shape)
    np.savetxt("a.csv", pairs, delimiter=",", header=header, comments="")
    with pytest.raises(InputError, match=r"condensed matrix of 6 stimuli.*square table"):
        read_layer("a.csv", "dissimilarity")
