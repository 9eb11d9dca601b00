"""The command that ``connfit inspect`` offers loads the whole file; otherwise it offers none."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy.spatial.distance import pdist, squareform

from connfit import ConnfitWarning, InputError, read_layer
from connfit.harness.inspection import inspect_command
from tests.io.layouts import CUBE, MEANS, ODOURS, levelled, offered, tidy

OTHER = pd.DataFrame(np.random.default_rng(1).random((6, 4)), ODOURS).add_prefix("m")
NUMBERS = {"day1": 20240101, "day2": 20240102, "fly1": 1, "fly2": 2, "fly3": 3}
PLAIN = MEANS.set_axis(range(7), axis=1).add_prefix("roi")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OTHER.to_csv("out.csv")


def two_rows(named):
    columns = pd.MultiIndex.from_tuples(name.split("/") for name in MEANS)
    return MEANS.set_axis(columns.set_names(["animal", "glomerulus"]) if named else columns, axis=1)


LAYOUTS = {
    "levels.csv": lambda p: levelled().to_csv(p),
    "levels.xlsx": lambda p: levelled().to_excel(p),
    "numbered levels.csv": lambda p: levelled().rename(columns=NUMBERS).to_csv(p),
    "turned levels.csv": lambda p: levelled().T.to_csv(p),
    "two rows.csv": lambda p: two_rows(True).to_csv(p),
    "two unnamed rows.csv": lambda p: two_rows(False).to_csv(p),
    "two unnamed rows.xlsx": lambda p: two_rows(False).to_excel(p),
    "tidy.csv": lambda p: tidy().to_csv(p),
    "subjects.csv": lambda p: tidy().rename(columns={"animal": "subject"}).to_csv(p, index=False),
    "channels in rows.csv": lambda p: MEANS.T.to_csv(p),
    "metadata.csv": lambda p: (
        PLAIN.T.rename_axis("cell").assign(date="May 4", xpos=CUBE[0, 0] + 300, depth=90).to_csv(p)
    ),
    "animals in rows.csv": lambda p: two_rows(True).T.to_csv(p),
    "totals.csv": lambda p: PLAIN.assign(
        **{"all, summed (a.u.)": PLAIN.sum(axis=1), "it's": "ok"}
    ).to_csv(p),
    "repeated.csv": lambda p: (
        levelled().droplevel([0, 2]).set_axis(PLAIN.columns, axis=1).to_csv(p)
    ),
    "trials across.csv": lambda p: (
        tidy()
        .set_index(["animal", "glomerulus", "odour", "repeat"])["value"]
        .unstack()
        .add_prefix("trial")
        .to_csv(p)
    ),
    "turned.npz": lambda p: np.savez(p, dff=MEANS.values.T, odours=ODOURS),
    "cube.npz": lambda p: np.savez(p, dff=CUBE.T, odours=ODOURS, cells=list(MEANS)),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_offered_command_keeps_all_the_data(name):
    LAYOUTS[name](name)
    data = offered(name, "out.csv")
    assert data.stimuli == tuple(ODOURS)
    np.testing.assert_allclose(data.X, MEANS, atol=1e-4)
    np.testing.assert_array_equal(data.y, OTHER)


def test_trials_over_time_and_metadata_beside_unnamed_channels():
    over_time = pd.concat({time: tidy() for time in (0.0, 0.5, 1.0)}, names=["time"]).droplevel(1)
    over_time.to_csv("time.csv")
    np.testing.assert_allclose(offered("time.csv", "out.csv").inputs, CUBE)
    table = MEANS.T.assign(animal=[1, 1, 1, 2, 2, 3, 3], radius=CUBE[0, 0])
    table.to_csv("rois.csv", index=False)
    assert "cannot tell" in inspect_command(["rois.csv"])
    data = offered("rois.csv", "out.csv", "input_options.axes=[channel,stimulus]")
    assert (data.X.tolist(), data.input.groups[-1]) == (MEANS.values.tolist(), "3")


def test_both_layers_in_one_file():
    layers = {"ORN": tidy(), "PN": tidy().assign(value=lambda x: x["value"] ** 2)}
    pd.concat(layers, names=["cell type"]).droplevel(1).to_csv("both.csv")
    for words in (["both.csv"], ["both.csv", "both.csv"]):
        data = offered(*words)
        np.testing.assert_allclose([data.inputs, data.outputs], [CUBE, CUBE**2])


def test_a_pair_is_previewed_with_its_near_misses():
    MEANS.rename({"hexanal": "hexenal"}).set_axis(
        ["DM1", "DM2", "DL5", "VA1d", "m1", "m2", "x1"], axis=1
    ).to_csv("in.csv")
    OTHER.rename(columns={"m0": "VA1D"}).to_csv("out.csv")
    said = inspect_command(["in.csv", "out.csv"])
    for part in (
        "5 stimuli × 7 channels",
        "'hexenal ~ hexanal'",
        "in both: 2 ('m1', 'm2')",
        "'VA1d ~ VA1D'",
    ):
        assert part in said
    pd.DataFrame({"written": ["hexenal"], "name": "hexanal"}).to_csv("a,b.csv", index=False)
    assert len(offered("in.csv", "out.csv", "aliases=a,b.csv").stimuli) == 6


def test_it_says_so_when_it_cannot_tell():
    tidy().rename(columns={"animal": "prep"}).to_csv("prep.csv", index=False)
    np.save("4d.npy", np.ones((2, 3, 4, 5)))
    np.save("long.npy", np.random.default_rng(0).random((2400, 5)))
    pd.DataFrame(np.load("long.npy")).add_prefix("c").rename_axis("time").to_csv("trace.csv")
    for name, advice in (
        ("prep.csv", "channel_group=prep"),
        ("4d.npy", "axes="),
        ("long.npy", "onsets=FILE"),
        ("trace.csv", "onsets=FILE"),
    ):
        said = inspect_command([name])
        assert "cannot tell" in said
        assert advice in said
        assert "connfit data=files" not in said
    np.testing.assert_allclose(
        offered("prep.csv", "out.csv", "input_options.channel_group=prep").inputs, CUBE
    )
    pd.DataFrame({"onset": np.arange(6) * 10, "odour": ODOURS}).to_csv("onsets.csv", index=False)
    data = offered("trace.csv", "out.csv", "input_options.onsets=onsets.csv")
    np.testing.assert_allclose(data.X, np.load("long.npy")[:60:10])


def test_its_arguments():
    OTHER.to_csv("dose=1.csv")
    assert "6 stimuli × 3 channels" in inspect_command(["ignore=m0", "dose=1.csv"])
    assert "6 stimuli × 3 channels" in inspect_command(["out.csv", "data.options.ignore=m0"])
    with pytest.raises(InputError, match="one file, or two"):
        inspect_command(["sheet=1"])


def test_the_real_samples(samples):
    assert offered(str(samples / "bhandawat2007_firing_rates.csv")).y.shape == (18, 7)
    said = inspect_command([str(samples / "si2019_Data S1.csv")])
    assert "14 trials × 176 stimuli × 21 channels" in said


def test_a_strong_control_stays_in_the_command_and_gets_a_warning():
    for name, table in (("in.csv", PLAIN), ("out.csv", OTHER)):
        pd.concat([table, (100 + table[:1]).set_axis(["KCl"])]).to_csv(name)
    assert "'KCl' is far larger" in inspect_command(["in.csv", "out.csv"]).partition("Warning:")[2]
    with pytest.warns(ConnfitWarning):
        assert "KCl" in offered("in.csv", "out.csv").stimuli


def test_gaps_get_the_policy_that_loses_least():
    PLAIN.mask(np.arange(42).reshape(6, 7) < 3).to_csv("in.csv")
    assert offered("in.csv", "out.csv").X.shape == (5, 7)


def test_matrices_for_both_layers():
    np.save("pairs.npy", pdist(OTHER, "sqeuclidean"))
    (PLAIN @ PLAIN.T).to_csv("in.csv")
    said = inspect_command(["pairs.npy"])
    assert "measure=euclidean" in said and "connfit data=files" not in said
    assert "data.input_kind=dissimilarity" in inspect_command(["pairs.npy", "measure=sqeuclidean"])
    data = offered("in.csv", "pairs.npy", "output_options.measure=sqeuclidean", "match=position")
    assert (data.input.kind, data.output.kind) == ("similarity", "dissimilarity")
    np.testing.assert_allclose(data.X, PLAIN @ PLAIN.T)


@pytest.mark.parametrize("shape", [(3, 6, 7), (20, 6, 7), (7, 6, 30)])
def test_axes_are_not_guessed_from_their_lengths(shape):
    values = np.random.default_rng(0).random(shape)
    np.savez("a.npz", dff=values, odours=ODOURS)
    said = inspect_command(["a.npz"])
    assert "axes=[trial,stimulus,channel]" in said and "connfit data=files" not in said
    data = offered("a.npz", "out.csv", "input_options.axes=[channel,stimulus,trial]")
    np.testing.assert_array_equal(data.inputs, values.T)


def test_neither_time_nor_stimuli_are_found_by_length():
    rng = np.random.default_rng(0)
    np.save("cells.npy", rng.random((700, 100)))
    pd.DataFrame({"onset": np.arange(6), "odour": ODOURS}).to_csv("onsets.csv", index=False)
    assert "cannot tell" in inspect_command(["cells.npy", "onsets=onsets.csv", "rate=10"])
    np.save("in.npy", rng.random((9, 6)))
    np.save("out.npy", rng.random((7, 6)))
    assert "cannot tell" in inspect_command(["in.npy", "out.npy"])


def test_the_people_in_a_file_of_matrices_are_repeats():
    people = ["BE", "KO", "SN", "TI", "AA", "ZZ"]
    pairs = np.array([pdist(np.random.default_rng(i).random((6, 9))) for i in range(6)])
    np.savez("pairs.npz", data=pairs, subjects=people)
    np.savez("squares.npz", data=np.dstack([squareform(x) for x in pairs]))
    records = np.empty(6, dtype=[("RDM", object), ("subject", object), ("color", object)])
    for i, person in enumerate(people):
        records[i] = (squareform(pairs[i]), person, np.random.default_rng(i).random(3))
    scipy.io.savemat("struct.mat", {"RDMs": records})
    for name in ("pairs.npz", "squares.npz", "struct.mat"):
        said = inspect_command([name, "measure=euclidean"])
        assert "6 repeats × 6 stimuli × 6 stimuli" in said, name
        assert "channels" not in said and "'BE'" not in said, name
        data = offered("out.csv", name, "output_options.measure=euclidean", "match=position")
        np.testing.assert_allclose(data.outputs, [squareform(x) ** 2 for x in pairs])
    options = {"axes": ["trial", "stimulus", "stimulus"], "measure": "sqeuclidean"}
    two = read_layer("struct.mat", "dissimilarity", where="subject=KO|SN", **options)
    np.testing.assert_allclose(two.values, [squareform(x) for x in pairs[1:3]])


@pytest.mark.parametrize("turned", [False, True])
def test_a_recording_of_very_many_cells(turned):
    values = np.random.default_rng(0).gamma(2, size=(6, 25_740)).round(3)
    table = pd.DataFrame(values, pd.Index(ODOURS, name="odour")).add_prefix("cell")
    (table.T.rename_axis("cell") if turned else table).to_csv("a.csv")
    assert "6 stimuli × 25,740 channels" in inspect_command(["a.csv"])


def test_names_that_fit_either_way_get_the_usual_layout_and_a_caveat():
    MEANS.to_csv("in.csv")
    (MEANS**2).to_csv("out.csv")
    assert "rows are taken for stimuli" in inspect_command(["in.csv", "out.csv"])
    np.testing.assert_allclose(offered("in.csv", "out.csv").X, MEANS)


def test_many_columns_of_responses_take_one_line(tmp_path):
    values = np.random.default_rng(0).integers(7, size=(8, 1200)) / 6
    values[3, 700] = np.nan
    table = pd.DataFrame(values, list("abcdefgh")).add_prefix("bouton ").rename_axis("odour")
    table.to_csv(tmp_path / "a.csv")
    said = inspect_command([str(tmp_path / "a.csv")])
    assert "#2 to #1201, bouton 0 to bouton 1199: numbers from 0 to 1, 1 missing\n" in said
    assert "8 stimuli × 1,200 channels" in said
    assert len(said.splitlines()) < 16
