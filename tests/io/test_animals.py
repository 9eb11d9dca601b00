"""Layers from different animals, animals that lack stimuli, and runs that are no animals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connfit import InputError, load_files, read_layer
from tests.io.layouts import ODOURS, offered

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
    options = LONG | {"channel_group": "fly"}
    with pytest.raises(InputError, match=r"same_animals=true.*same_animals=false"):
        load_files(*saved(*tables), options=options)
    for same in (True, False):
        data = load_files("in.csv", "out.csv", options=options | {"same_animals": same})
        assert len(set(data.input.groups) & set(data.output.groups)) == (count if same else 0)
        assert (len(data.input.group_names), len(data.output.group_names)) == (3, count)


def test_files_that_each_number_their_own_animals():
    saved(flies(3, 3, 5), flies(2, 3, 6))
    paths, options = ["in.csv", "out.csv"], LONG | {"channel_group": "fly"}
    with pytest.raises(InputError, match="same_animals=true"):
        read_layer(paths, **options)
    assert read_layer(paths, same_animals=True, **options).group_names == ["1", "2", "3"]
    assert len(read_layer(paths, same_animals=False, **options).group_names) == 5


RUNS = np.random.default_rng(0).random((8, 20)) + np.random.default_rng(1).random((4, 8, 20)) / 2


@pytest.mark.parametrize(
    "name", ["sub-1_run-{}", "sub-1_ses-0{}_bold", "mouse3Block{}", "run{}/betas", "x{}"]
)
@pytest.mark.parametrize("ending", ["npy", "csv"])
def test_runs_of_one_subject_are_not_animals(name, ending):
    for i, values in enumerate(RUNS):
        path = Path(f"{name.format(i)}.{ending}")
        path.parent.mkdir(exist_ok=True)
        np.save(path, values) if ending == "npy" else np.savetxt(path, values, delimiter=",")
    pattern = f"{name.format('*')}.{ending}"
    with pytest.raises(InputError, match=r"combine=trials.*combine=channels.*combine=animals"):
        read_layer(pattern)
    as_trials = read_layer(pattern, combine="trials")
    np.testing.assert_array_equal(as_trials.values, RUNS)
    as_channels = read_layer(pattern, combine="channels")
    np.testing.assert_array_equal(as_channels.values[0], np.hstack(RUNS))
    assert as_trials.groups is as_channels.groups is None
    assert len(read_layer(pattern, combine="animals").group_names) == 4


def test_runs_in_variables():
    np.savez("a.npz", **{f"run{i}": values for i, values in enumerate(RUNS)})
    with pytest.raises(InputError, match="combine=trials"):
        read_layer("a.npz", variable="run*")
    np.testing.assert_array_equal(
        read_layer("a.npz", variable="run*", combine="trials").values, RUNS
    )


def test_runs_of_several_subjects_are_matched_by_name():
    stimuli = pd.Index(list("abcdefgh"), name="stimulus")
    for run, values in enumerate(RUNS):
        table = pd.DataFrame(values, stimuli).add_prefix("v")
        for subject, own in ((1, table.iloc[:, :8]), (2, table.iloc[:, 8:])):
            if (subject, run) != (2, 3):
                (own.iloc[::-1, ::-1] if run else own).to_csv(f"sub-{subject}_run-{run}.csv")
    layer = read_layer("sub-*.csv", combine="trials")
    expected = RUNS.copy()
    expected[3, :, 8:] = np.nan
    np.testing.assert_array_equal(layer.values, expected)
    assert layer.groups == ["sub-1"] * 8 + ["sub-2"] * 12
    assert read_layer("sub-*.csv", combine="channels").group_names == ["sub-1", "sub-2"]


@pytest.mark.parametrize("seed", range(10))
def test_animals_with_equally_many_cells_need_no_option(seed):
    """They share the strength of each stimulus, but no cell."""
    rng = np.random.default_rng(seed)
    strengths, n_cells = rng.lognormal(size=(12, 1)), rng.choice([8, 30, 200])
    for name in "ab":
        np.save(f"{name}.npy", strengths * rng.gamma(2, size=(12, n_cells)))
    assert read_layer("?.npy", keep="all").group_names == ["a", "b"]
