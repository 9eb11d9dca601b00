"""Names that look like numbers stay names, and numbers that are spelt two ways stay one."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

from connfit import (
    ConnfitWarning,
    Dataset,
    InputError,
    PosteriorConnectivity,
    analyse,
    load_files,
    read_layer,
)
from tests.io.layouts import cell, loaded

ITEMS = [f"1.{i}" for i in range(1, 13)]
VALUES = np.random.default_rng(0).gamma(2, size=(12, 5)).round(3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(names=ITEMS, heading="stimulus"):
    return pd.DataFrame(VALUES[: len(names)], pd.Index(names, name=heading)).add_prefix("cell")


def long(names=ITEMS):
    return table(names).rename_axis(columns="channel").stack().rename("value")


FORMS = {
    "wide.csv": (lambda path: table().to_csv(path), {}),
    "wide.xlsx": (lambda path: table().to_excel(path), {}),
    "turned.csv": (
        lambda path: table().T.to_csv(path),
        {"axes": ["channel", "stimulus"], "header": True},
    ),
    "long.csv": (lambda path: long().to_csv(path), {"repeats": True}),
    "a.npz": (lambda path: np.savez(path, R=VALUES, stimuli=ITEMS), {}),
    "a.mat": (lambda path: scipy.io.savemat(path, {"R": VALUES, "stimuli": cell(ITEMS)}), {}),
    "a.npy": (lambda path: np.save(path, VALUES), {"stimulus_names": ITEMS}),
}


@pytest.mark.parametrize("name", FORMS)
def test_item_1_and_item_10_stay_apart(name):
    save, options = FORMS[name]
    save(name)
    layer = read_layer(name, **options)
    assert (layer.stimuli, layer.warnings) == (ITEMS, [])
    np.testing.assert_array_equal(layer.values[0], VALUES)
    for item in ("1.1", "1.10"):
        others = [other for other in ITEMS if other != item]
        assert read_layer(name, ignore=item, **options).stimuli == others
        renamed = read_layer(name, aliases={item: "x"}, **options).stimuli
        assert renamed == ["x" if other == item else other for other in ITEMS]


def test_where_and_the_command_line_tell_them_apart():
    long().to_csv("a.csv")
    assert read_layer("a.csv", where="stimulus=1.10|1.2").stimuli == ["1.2", "1.10"]
    data = loaded("data.input=a.csv", "data.output=a.csv", "data.options.ignore=1.10")
    assert set(ITEMS) - set(data.stimuli) == {"1.10"}


@pytest.mark.filterwarnings("ignore::connfit.ConnfitWarning")
@pytest.mark.parametrize("input_lacks", [[], ["1.10"], ["1.10", "1.11", "1.12"]])
def test_one_is_not_paired_with_the_other(input_lacks):
    first, second = table().drop(input_lacks), table().drop("1.1")[::-1]
    first.to_csv("in.csv")
    second.to_csv("out.csv")
    for data in (load_files("in.csv", "out.csv"), Dataset(first, second)):
        assert set(data.stimuli) == set(ITEMS) - {"1.1", *input_lacks}
        np.testing.assert_array_equal(data.X, data.y)


@pytest.mark.parametrize("spelling", ["{:.2f}", "{:.3f}", "{:.2E}"])
def test_numbers_match_whatever_their_padding(spelling):
    doses = [0.05, 0.1, 0.25, 0.49, 0.5, 1, 2.5]
    table([f"{x:g}" for x in doses]).to_csv("in.csv")
    table([spelling.format(x) for x in doses])[::-1].to_csv("out.csv")
    data = load_files("in.csv", "out.csv")
    assert data.X.tolist() == data.y.tolist() == VALUES[:7].tolist()
    assert len(read_layer("out.csv", ignore=0.5).stimuli) == 6
    assert "x" in read_layer("out.csv", aliases={"0.1": "x"}).stimuli


def test_two_spellings_in_one_column():
    names = ["0.1", "0.10", "0.2", "0.3", "0.4"]
    table(names, "dose").to_csv("a.csv")
    assert read_layer("a.csv", stimulus="dose", repeats=True).values.shape == (2, 4, 5)
    table(names).to_csv("a.csv")
    with pytest.warns(ConnfitWarning, match="'0.1', '0.10' are different names"):
        assert read_layer("a.csv").stimuli == names
    with pytest.raises(InputError, match=r"where=stimulus=0.1\|0.10"):
        read_layer("a.csv", where="stimulus=0.1")


@pytest.mark.parametrize(
    "names",
    [
        [str(angle) for angle in range(-180, 180, 30)],
        ["-ve", "+ve", "=blank", "@rest", "'=quoted", "+5", "-5", "1.1", "1.10", "1.9", "1E3", "a"],
    ],
)
def test_connfits_own_table_reads_back(names):
    X = table(names).set_axis(["-a", "+b", "c", "d", "e"], axis=1)
    y = X + np.random.default_rng(1).random(X.shape)
    analyse(X, y, model=PosteriorConnectivity(), cv=2).save("run", figures=False)
    layer = read_layer("run/predicted_responses.csv")
    assert (set(layer.stimuli), layer.channels) == (set(names), list(X))


def test_negative_numbers_behind_an_apostrophe():
    table(["'-90", "'-45", "0", "45"]).to_csv("in.csv")
    table(["-90", "-45", "0", "45"]).to_csv("out.csv")
    assert load_files("in.csv", "out.csv").stimuli == ("-90", "-45", "0", "45")
