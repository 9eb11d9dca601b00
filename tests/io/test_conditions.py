"""Trials of two concentrations, or of two treatments, are not averaged unasked."""

import numpy as np
import pandas as pd
import pytest

from connfit import InputError, load_files, read_layer
from tests.io.layouts import ODOURS, offered

# Trials × stimuli × channels. The first two trials are of the low concentration.
VALUES = np.random.default_rng(0).gamma(2, size=(4, 6, 5)).round(3)
DOSES = [0.001, 0.001, 0.1, 0.1]
ROWS = pd.MultiIndex.from_tuples(
    [(odour, DOSES[trial], trial + 1) for trial in range(4) for odour in ODOURS],
    names=["odour", "concentration", "repeat"],
)
WIDE = pd.DataFrame(VALUES.reshape(24, 5), ROWS).add_prefix("roi").rename_axis(columns="cell")
LONG = WIDE.stack().rename("dff").reset_index()
COLUMNS = {"stimulus": "odour", "channel": "cell", "value": "dff"}
LISTS = {name: np.array(list(ROWS.get_level_values(name))) for name in ("odour", "concentration")}

FORMS = {
    "long.csv": (lambda path: LONG.to_csv(path, index=False), COLUMNS | {"trial": "repeat"}),
    "unnumbered.csv": (
        lambda path: LONG.drop(columns="repeat").to_csv(path, index=False),
        COLUMNS | {"repeats": True},
    ),
    "wide.xlsx": (
        lambda path: WIDE.reset_index().to_excel(path, index=False),
        {"stimulus": "odour", "trial": "repeat"},
    ),
    "turned.csv": (
        lambda path: WIDE.T.to_csv(path),
        {"header": 3, "stimulus": "odour", "trial": "repeat", "channel": "cell"},
    ),
    "rows.npz": (lambda path: np.savez(path, dff=WIDE.to_numpy(), **LISTS), {}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FORMS)
def test_each_reading_has_its_option(name):
    save, options = FORMS[name]
    save(name)
    with pytest.raises(InputError, match=r"stimulus=\[odour,concentration\].*where=conc") as error:
        read_layer(name, **options)
    apart = read_layer(name, **options | {"stimulus": ["odour", "concentration"]})
    np.testing.assert_allclose(apart.mean, np.vstack([VALUES[:2].mean(0), VALUES[2:].mean(0)]))
    np.testing.assert_allclose(
        read_layer(name, where="concentration=0.1", **options).values, VALUES[2:]
    )
    key, value = str(error.value).rstrip(".").rpartition(" ")[2].split("=")
    together = read_layer(name, **options | {key: True if value == "true" else value})
    np.testing.assert_allclose(together.values, VALUES)


@pytest.mark.parametrize("name", FORMS)
def test_inspect_keeps_them_apart(name):
    FORMS[name][0](name)
    FORMS[name][0](f"other {name}")
    data = offered(name, f"other {name}")
    assert len(data.stimuli) == 12
    np.testing.assert_allclose(data.X[data.stimuli.index("anisole / 0.1")], VALUES[2:, 1].mean(0))


def test_along_the_trial_axis_of_an_array():
    np.savez("a.npz", dff=VALUES, dose=DOSES)
    axes = ["trial", "stimulus", "channel"]
    with pytest.raises(InputError, match=r"where=dose=0.001.*repeats=true"):
        read_layer("a.npz", axes=axes)
    np.testing.assert_array_equal(
        read_layer("a.npz", axes=axes, where="dose=0.1").values, VALUES[2:]
    )


@pytest.mark.parametrize(
    ("column", "values", "is_condition"),
    [
        ("drug", ["saline", "saline", "TTX", "TTX"], True),
        ("laser", ["", "on", "", "on"], True),
        ("Konz", DOSES, True),
        ("trial_type", ["go", "stop", "go", "stop"], True),
        ("date", ["May 4", "May 4", "May 5", "May 5"], False),
        ("recorded", ["2024-05-04"] * 2 + ["2024-05-05"] * 2, False),
        ("block", [1, 1, 2, 2], False),
        ("pupil", [0.31, 0.52, 0.44, 0.29], False),
        ("comment", ["", "", "weak", ""], False),
        ("concentration", [0.1] * 4, False),
    ],
)
def test_which_other_columns_are_conditions(column, values, is_condition):
    table = LONG.drop(columns="concentration")
    table[column] = np.array(values)[table["repeat"] - 1]
    table.to_csv("a.csv", index=False)
    if is_condition:
        with pytest.raises(InputError, match=f"differ in '{column}'"):
            read_layer("a.csv", trial="repeat", **COLUMNS)
    else:
        np.testing.assert_array_equal(read_layer("a.csv", trial="repeat", **COLUMNS).values, VALUES)


@pytest.mark.parametrize("name", ["long", "wide"])
def test_a_treatment_that_is_marked_only_where_it_was_given(name):
    table, options = (LONG, COLUMNS) if name == "long" else (WIDE.reset_index(), {})
    options = options | {"stimulus": "odour", "trial": "repeat"}
    table = table.drop(columns="concentration")
    table.assign(laser=np.where(table["repeat"] > 2, "on", "")).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="differ in 'laser'"):
        read_layer("a.csv", **options)
    np.testing.assert_array_equal(read_layer("a.csv", where="laser=", **options).values, VALUES[:2])
    one_trial = (table["repeat"] == 2) & (table["odour"] == ODOURS[0])
    table.assign(mishap=np.where(one_trial, "moved", "")).to_csv("a.csv", index=False)
    np.testing.assert_array_equal(read_layer("a.csv", **options).values, VALUES)


def test_two_layers_from_one_file_are_described_apart(tmp_path):
    values = np.random.default_rng(0).random((2, 6, 4))
    np.savez(tmp_path / "areas.npz", v1=values[0], v2=values[1])
    path, options = tmp_path / "areas.npz", {"axes": ["stimulus", "channel"]}
    data = load_files(
        path,
        path,
        options=options,
        input_options={"variable": "v1"},
        output_options={"variable": "v2"},
    )
    assert data.description == (
        "the variable v1 of areas.npz (the input) and the variable v2 of areas.npz (the output)"
    )
