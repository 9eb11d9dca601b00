"""Layers from different animals, animals that lack stimuli, and animals with two labels."""

import numpy as np
import pandas as pd
import pytest

from connfit import ConnfitWarning, InputError, load_files
from tests.io.layouts import ODOURS, offered
from tests.problems import quick

LONG = {"stimulus": "odour", "channel": "glomerulus", "trial": "repeat", "value": "value"}


def flies(count, per_day, month):
    """A long table of flies that are numbered anew each day."""
    rng = np.random.default_rng(count)
    rows = [
        (f"2024-{month:02}-{fly // per_day + 1:02}", fly % per_day + 1, name, odour, trial)
        for fly in range(count)
        for name in ("DA1", "DM1", "DL5", "VA2")
        for odour in ODOURS
        for trial in (1, 2)
    ]
    table = pd.DataFrame(rows, columns=["date", "fly", "glomerulus", "odour", "repeat"])
    return table.assign(value=rng.gamma(2, size=len(rows)))


def lacking(table):
    """The first day's second fly was never given two odours."""
    first_day = table["date"] == table["date"][0]
    return table[~(first_day & (table["fly"] == 2) & table["odour"].isin(ODOURS[1:3]))]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(first, second):
    first.to_csv("in.csv", index=False)
    second.to_csv("out.csv", index=False)
    return "in.csv", "out.csv"


def test_an_animal_that_lacks_stimuli_is_kept_and_so_are_they():
    table = lacking(flies(7, 2, 6))
    paths, options = saved(flies(9, 3, 5), table), LONG | {"channel_group": ["date", "fly"]}
    data = load_files(*paths, options=options)
    assert (data.X.shape, data.y.shape, data.warnings) == ((6, 36), (6, 28), [])
    assert np.argwhere(np.isnan(data.y)).tolist() == [[i, j] for i in (1, 2) for j in range(4, 8)]
    assert np.nansum(data.outputs) == pytest.approx(table["value"].sum())
    assert "('2024-06-01 / 2') each lack some of 2 stimuli" in " ".join(data.notes)
    assert len(load_files(*paths, options=options, missing="drop_stimuli").stimuli) == 4
    saved(flies(9, 3, 5), table[2:])
    with pytest.raises(InputError, match=r"'acetone' in channel '2024-06-01 / 1/DA1'.* 1 such"):
        load_files(*paths, options=options)


def test_a_file_for_each_animal_may_lack_stimuli():
    table = lacking(flies(3, 3, 5))
    for fly, own in table.groupby("fly"):
        own.to_csv(f"fly{fly}.csv", index=False)
    data = load_files("fly*.csv", "fly1.csv", options=LONG)
    assert np.isnan(data.X).sum(axis=0).tolist() == [0] * 4 + [2] * 4 + [0] * 4


def across(table):
    labels = ["date", "fly", "glomerulus"]
    return table.pivot(index=["odour", "repeat"], columns=labels, values="value")


FORMS = {
    "long": lambda x, path: x.to_csv(path, index=False),
    "named flies": lambda x, path: x.assign(fly="fly" + x["fly"].astype(str)).to_csv(path),
    "lettered flies": lambda x, path: x.assign(fly=x["fly"].map(" ABC".__getitem__)).to_csv(path),
    "dates as numbers": lambda x, path: x.assign(date=x["date"].str.replace("-", "")).to_csv(path),
    "another heading": lambda x, path: x.rename(columns={"date": "recorded"}).to_csv(path),
    "header rows": lambda x, path: across(x).to_csv(path),
    "wide": lambda x, path: x.pivot(
        index=["date", "fly", "odour", "repeat"], columns="glomerulus", values="value"
    ).to_csv(path),
}


@pytest.mark.parametrize("form", FORMS)
def test_inspect_joins_the_two_labels_that_name_an_animal(form):
    FORMS[form](flies(9, 3, 5), "in.csv")
    FORMS[form](lacking(flies(7, 2, 6)), "out.csv")
    data = offered("in.csv", "out.csv")
    ours, theirs = set(data.input.groups), set(data.output.groups)
    assert (len(ours), len(theirs), ours & theirs) == (9, 7, set())
    assert (data.inputs.shape, data.outputs.shape) == ((2, 6, 36), (2, 6, 28))


def test_inspect_does_not_split_an_animal_with_a_name_of_its_own():
    table = flies(6, 3, 5)
    table["fly"] = table["fly"].map({1: "M0417", 2: "M0533", 3: "M0610"})
    data = offered(*saved(table, table.assign(value=table["value"] ** 2)))
    assert (data.inputs.shape, data.warnings) == ((4, 6, 12), [])


@pytest.mark.parametrize(("prefix", "count"), [("", 3), ("", 2), ("fly", 2)])
def test_animals_are_never_paired_on_a_number_in_silence(prefix, count):
    tables = [
        x.assign(fly=prefix + x["fly"].astype(str)) for x in (flies(3, 3, 5), flies(count, 3, 6))
    ]
    with pytest.warns(ConnfitWarning, match="on their numbers alone"):
        data = load_files(*saved(*tables), options=LONG | {"channel_group": "fly"})
    assert data.warnings[0] in quick(data, cv=2).warnings
