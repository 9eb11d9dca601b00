"""Several header rows, animals, columns by number, aliases and workbooks."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

from connfit import InputError, load_files, read_layer
from tests.io.layouts import CUBE, GLOMERULI, MEANS, NAMES, ODOURS, levelled, tidy
from tests.running import config

LEVELS = {"stimulus": "odour", "trial": "repeat", "channel": "region", "channel_group": "animal"}
ANIMALS = tuple(animal for animal, _ in GLOMERULI)
IDENTITIES = tuple(name for _, name in GLOMERULI)


def assert_whole(layer):
    np.testing.assert_allclose(layer.values, CUBE)
    assert (layer.stimuli, layer.channels) == (ODOURS, NAMES)
    assert (tuple(layer.groups), tuple(layer.identities)) == (ANIMALS, IDENTITIES)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize("turned", [False, True])
def test_a_table_as_pandas_writes_a_multiindex(tmp_path, ending, turned):
    table, path = levelled().T if turned else levelled(), tmp_path / f"a.{ending}"
    (table.to_csv if ending == "csv" else table.to_excel)(path)
    assert_whole(read_layer(path, header=3, **LEVELS))
    assert_whole(read_layer(path, header=4, **LEVELS))
    part = read_layer(path, header=3, where="date=day2;panel=B", group="panel", **LEVELS)
    np.testing.assert_allclose(part.values, CUBE[:, 3:, 5:])
    assert set(part.stimulus_groups.values()) == {"B"}
    with pytest.raises(InputError, match="differ in 'animal'"):
        read_layer(path, header=3, **(LEVELS | {"channel_group": None}))


def test_repeats_in_the_index_are_never_taken_for_stimuli(tmp_path):
    levelled().to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="any of 'panel', 'odour', 'repeat' may name the stimulus"):
        read_layer(tmp_path / "a.csv", header=3)


def test_header_rows_without_names_and_with_merged_cells(tmp_path):
    rows = ["Flies of May", ",fly1,,,fly2,,fly3,", "odour," + ",".join(IDENTITIES)]
    (tmp_path / "a.csv").write_text("\n".join(rows) + "\n" + MEANS.to_csv(header=False))
    layer = read_layer(tmp_path / "a.csv", header=2, channel_group="header1")
    assert (layer.channels, layer.values[0].tolist()) == (NAMES, MEANS.values.tolist())


def test_the_same_glomerulus_in_several_animals(tmp_path):
    tidy().to_csv(tmp_path / "tidy.csv", index=False)
    long = {"stimulus": "odour", "trial": "repeat", "channel": "glomerulus", "value": "value"}
    assert_whole(read_layer(tmp_path / "tidy.csv", channel_group="animal", **long))
    with pytest.raises(InputError, match=r"differ in 'animal'.*channel_group"):
        read_layer(tmp_path / "tidy.csv", **long)
    wide = tidy().pivot(index=["animal", "odour", "repeat"], columns="glomerulus", values="value")
    wide.to_csv(tmp_path / "rows.csv")
    for animal in dict.fromkeys(ANIMALS):
        wide.loc[animal].dropna(axis=1).to_csv(tmp_path / f"{animal}.csv")
    options = {"stimulus": "odour", "trial": "repeat"}
    data = load_files(
        tmp_path / "fly*.csv", tmp_path / "rows.csv", options=options,
        output_options={"channel_group": "animal"},
    )  # fmt: skip
    assert data.input.channels == data.output.channels == tuple(NAMES)
    assert data.input.groups == data.output.groups == ANIMALS
    assert data.input.identities == data.output.identities == IDENTITIES
    assert data.inputs.tolist() == data.outputs.tolist() == CUBE.tolist()


def test_unnamed_channels_stay_unnamed(tmp_path):
    for i in (1, 2):
        np.save(tmp_path / f"mouse{i}.npy", np.c_[CUBE[i], np.full(6, np.nan)])
    options = {"axes": ["stimulus", "channel"]}
    data = load_files(tmp_path / "mouse*.npy", tmp_path / "mouse1.npy", options=options)
    assert data.input.groups == ("mouse1",) * 7 + ("mouse2",) * 7
    assert data.input.matching_names is data.output.matching_names is None


def test_aliases_join_stimuli_and_channels(tmp_path):
    spelt = tidy()
    second = spelt["animal"] == "fly2"
    spelt[second] = spelt[second].replace({"DM1": "dm-1", "anisole": "methoxybenzene"})
    spelt.rename(columns={"odour": "stimulus", "glomerulus": "channel", "repeat": "trial"}).to_csv(
        tmp_path / "in.csv"
    )
    MEANS.rename({"anisole": "anisol"}).to_csv(tmp_path / "out.csv")
    (tmp_path / "aliases.csv").write_text(
        "written,name\ndm-1,DM1\nmethoxybenzene,anisole\nanisol,anisole\n"
    )
    paths, settings = (
        (tmp_path / "in.csv", tmp_path / "out.csv"),
        {"input_options": {"channel_group": "animal"}},
    )
    assert "'anisole ~ anisol'" in " ".join(load_files(*paths, **settings).warnings)
    data = load_files(*paths, aliases=tmp_path / "aliases.csv", **settings)
    assert (data.stimuli, data.input.identities) == (tuple(ODOURS), IDENTITIES)
    np.testing.assert_array_equal(data.inputs, CUBE)
    assert "dm-1 → DM1" in " ".join(data.notes)
    (tmp_path / "aliases.csv").write_text("name,written\nanisole,anisol\nanisole,methoxybenzene\n")
    with pytest.raises(InputError, match="names in the files first"):
        load_files(*paths, aliases=tmp_path / "aliases.csv", **settings)


def test_two_spellings_in_one_file_are_asked_about(tmp_path):
    MEANS.rename({"anisole": "Acetone."}).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"'acetone', 'Acetone.' differ only by.*aliases.*keep"):
        read_layer(tmp_path / "a.csv")
    assert len(read_layer(tmp_path / "a.csv", keep=["acetone", "Acetone."]).stimuli) == 6
    joined = read_layer(tmp_path / "a.csv", aliases={"Acetone.": "acetone"}, repeats=True)
    np.testing.assert_array_equal(joined.values[:, 0], MEANS[:2])


def test_where_does_not_pass_over_another_spelling(tmp_path):
    MEANS.assign(cell=["ORN"] * 4 + ["orn", "PN"]).to_csv(path := tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"where=cell=ORN\|orn.*keep=\[ORN\]"):
        read_layer(path, where="cell=ORN")
    assert read_layer(path, where="cell=ORN|orn").stimuli == ODOURS[:5]
    assert read_layer(path, where="cell=ORN", keep="ORN").stimuli == ODOURS[:4]


@pytest.mark.parametrize("index", [False, True])
def test_long_headings_need_no_options(tmp_path, index):
    long = MEANS.rename_axis(index="Stimulus", columns="Channel").stack().rename("Value")
    long.reset_index().assign(Remarks="fine").to_csv(tmp_path / "a.csv", index=index)
    np.testing.assert_array_equal(read_layer(tmp_path / "a.csv").values[0], MEANS)


def test_columns_by_number_and_range(tmp_path):
    table = MEANS.reset_index().assign(remark="ok")
    table.insert(0, "notebook", "p. 4")
    table.to_csv(path := tmp_path / "a.csv", index=False, header=["", "", *NAMES, ""])
    for options in (
        {"stimulus": "#2", "columns": "#3-#9"},
        {"stimulus": 2, "columns": ["3-5", 6, *NAMES[4:]]},
        {"ignore": ["#1", "#10"]},
    ):
        layer = read_layer(path, **options)
        assert (layer.stimuli, layer.values[0].tolist()) == (ODOURS, MEANS.values.tolist())
    with pytest.raises(InputError, match="no columns named '#3-#11'"):
        read_layer(path, stimulus="#2", columns="#3-#11")
    MEANS.set_axis([1, 2, 5, 6, 7, 8, 9], axis=1).to_csv(path)
    with pytest.raises(InputError, match="matches no"):
        read_layer(path, ignore=3)


def test_a_legacy_workbook(tmp_path):
    book = xlwt.Workbook()
    book.add_sheet("empty")
    sheet = book.add_sheet("Fig 2")
    for column, name in enumerate(["odour", "repeat", *range(11, 18)]):
        sheet.write(0, column, name)
    for i, odour in enumerate(ODOURS):
        sheet.write_merge(3 * i + 1, 3 * i + 3, 0, 0, odour)
        for trial in range(3):
            for column, value in enumerate([trial, *CUBE[trial, i]], 1):
                sheet.write(3 * i + 1 + trial, column, value)
    book.save(tmp_path / "a.xls")
    layer = read_layer(tmp_path / "a.xls", trial="repeat")
    assert (layer.values.tolist(), layer.channels[0]) == (CUBE.tolist(), "11")
    sheet.row(19).set_cell_error(2, "#DIV/0!")
    sheet.write(19, 0, "blank"), sheet.write(19, 1, 0)
    book.save(tmp_path / "a.xls")
    with pytest.raises(InputError, match="'#DIV/0!' is not a number"):
        read_layer(tmp_path / "a.xls", trial="repeat")


def test_a_formula_that_was_never_calculated_is_named(tmp_path):
    MEANS.to_excel(path := tmp_path / "a.xlsx")
    book = openpyxl.load_workbook(path)
    book.active["H3"] = "=B3*2"
    book.save(path)
    with pytest.raises(
        InputError, match="line 3, column 'fly3/VA2' holds a formula that was never"
    ):
        read_layer(path)
    np.testing.assert_allclose(read_layer(path, ignore="#8").values[0], MEANS.values[:, :6])


def test_trials_side_by_side(tmp_path):
    table = tidy().pivot(index=["animal", "glomerulus", "odour"], columns="repeat", values="value")
    table.add_prefix("trial ").to_csv(tmp_path / "a.csv")
    options = {"stimulus": "odour", "channel": "glomerulus", "channel_group": "animal"}
    assert_whole(read_layer(tmp_path / "a.csv", trial="header1", **options))


def test_the_command_knows_every_option_and_gives_none_a_default():
    with pytest.raises(InputError, match="Choose from: ") as error:
        read_layer("a.csv", no_such_option=1)
    known = str(error.value).partition("Choose from: ")[2].rstrip(".").split(", ")
    assert config("data=files").data.input_options == dict.fromkeys(known)


@pytest.mark.parametrize(
    ("shared", "own"),
    [
        ("dose=low", "cell={}"),
        ({"dose": ["low"]}, "cell={}"),
        ("dose=low|high", "cell={};dose=low"),
        ("dose=low", "dose=high|low;cell={}"),
    ],
)
def test_a_where_for_both_layers_applies_beside_a_layers_own(tmp_path, shared, own):
    factors = {("ORN", "low"): 1, ("ORN", "high"): 2, ("PN", "low"): 3, ("PN", "high"): 4}
    parts = {key: factor * MEANS.rename_axis("odour") for key, factor in factors.items()}
    pd.concat(parts, names=["cell", "dose"]).to_csv(path := tmp_path / "a.csv")
    first, second = ({"where": own.format(cell)} for cell in ("ORN", "PN"))
    both = {"where": shared, "stimulus": "odour", "ignore": NAMES[0]}
    second["ignore"] = NAMES[1]
    data = load_files(path, path, options=both, input_options=first, output_options=second)
    np.testing.assert_allclose(data.X, MEANS[NAMES[1:]])
    np.testing.assert_allclose(data.y, 3 * MEANS[NAMES[2:]])
    with pytest.raises(InputError, match="dose=low and for dose=high"):
        load_files(path, path, options={"where": "dose=low"}, input_options={"where": "dose=high"})


def test_an_empty_upper_header_cell_that_gives_two_channels_one_name(tmp_path):
    def read(upper, lower, **options):
        body = MEANS[NAMES[:4]].to_csv(header=False)
        (tmp_path / "a.csv").write_text(f",{upper}\nodour,{lower}\n{body}")
        return read_layer(tmp_path / "a.csv", header=2, **options)

    regions_above = {"channel": "header1", "channel_group": "header2"}
    with pytest.raises(InputError, match=r"empty in '#3'.*here 'DM1'.*keep=merged"):
        read("DM1,,VA2,DL5", "f1,f2,f1,f2", **regions_above)
    merged = read("DM1,,VA2,DL5", "f1,f2,f1,f2", keep="merged", **regions_above)
    assert merged.channels == ["f1/DM1", "f2/DM1", "f1/VA2", "f2/DL5"]
    assert read("DM1,,VA2,", "f1,f2,f1,f2", **regions_above).identities == [
        *["DM1"] * 2,
        *["VA2"] * 2,
    ]
    for repeats in (False, True):
        with pytest.raises(InputError, match="empty in '#4'"):
            read("f1,,,f3", "DM1,VA2,DM1,DM1", channel_group="header1", repeats=repeats)
    assert not read("f1,,f2,", "DM1,VA2,DM1,VA2", channel_group="header1").warnings
    assert not read("DM1,,VA2,", "1,2,1,2", trial="header2").warnings


@pytest.mark.parametrize(
    ("title", "rows"),
    [
        ("Sheet2", [["Recorded in May"], ["Fly 3 moved"]]),
        ("Blatt2", [["rig", "B"], ["gain", 3], ["by", "the second shift"], ["degrees", 22]]),
        ("Notes", [["gain", 3], ["degrees", 22], ["flies", 9]]),
    ],
)
def test_a_sheet_of_notes_needs_no_option_but_a_second_table_does(tmp_path, title, rows):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame(rows).to_excel(book, sheet_name=title, header=False, index=False)
        MEANS.to_excel(book, sheet_name="dff")
    layer = read_layer(path)
    np.testing.assert_allclose(layer.values[0], MEANS)
    assert f"took '{title}' for notes" in layer.notes[0]
    with pd.ExcelWriter(path, mode="a", engine="openpyxl") as book:
        MEANS.to_excel(book, sheet_name="more notes")
    with pytest.raises(InputError, match="several sheets"):
        read_layer(path)


def test_words_that_may_tell_conditions_apart_are_not_taken_for_remarks(tmp_path):
    table = pd.concat([MEANS.assign(dose="low", trial=1), MEANS.assign(dose="high", trial=2)])
    table.to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="differ in 'dose'"):
        read_layer(tmp_path / "a.csv", trial="trial")
