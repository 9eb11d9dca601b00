"""Files as people save them give the clean result, or an error that names the remedy."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist, squareform

from connfit import ConnfitWarning, InputError, load_files, read_layer

NAMES = ["2,3-butanedione", "anisole", "hexanal", "limonene", "β-ionone"]
RNG = np.random.default_rng(0)
FIRST = pd.DataFrame(RNG.normal(size=(5, 4)).round(4), pd.Index(NAMES, name="odour")).add_prefix(
    "g"
)
SECOND = pd.DataFrame(RNG.normal(size=(5, 6)).round(4), pd.Index(NAMES, name="odour")).add_prefix(
    "m"
)
CLEAN = FIRST.to_csv()
GERMAN = FIRST.to_csv(sep=";", decimal=",")


@pytest.fixture
def load(tmp_path):
    def load(first=FIRST, second=SECOND, **settings):
        paths = []
        for name, content in (("in", first), ("out", second)):
            paths.append(
                tmp_path / (name + (".npy" if isinstance(content, np.ndarray) else ".csv"))
            )
            if isinstance(content, np.ndarray):
                np.save(paths[-1], content)
            else:
                text = content.to_csv() if isinstance(content, pd.DataFrame) else content
                paths[-1].write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_files(*paths, **settings)

    return load


SAME = {
    "semicolons": FIRST.to_csv(sep=";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": FIRST.to_csv(decimal=","),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "title": "Mouse 4, day 2\n\n" + CLEAN,
    "padded title": "Mouse 4;;;;\n;;;;\n" + GERMAN,
    "empty rows": CLEAN.replace("\nhexanal", "\n\n,,,,\nhexanal") + "\n\n",
    "footnote": CLEAN + "recorded in May\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "no corner": CLEAN.removeprefix("odour,"),
    "row numbers": FIRST.reset_index().to_csv(),
    "names last": FIRST.assign(odour=NAMES).to_csv(index=False),
    "spaces": CLEAN.replace("hexanal", " hexanal\u00a0"),
    "remarks": FIRST.assign(Remarks=["", "2nd try, weak", "", "3", ""]).to_csv(),
    "remarks first": FIRST.reset_index()
    .assign(comment="ok")
    .iloc[:, [5, *range(5)]]
    .to_csv(index=False),
    "remarks in German": FIRST.assign(Bemerkung=["", "schwach", "", "", "gut"]).to_csv(),
    "remarks with no heading": FIRST.assign(**{"": ["", "weak", "", "", ""]}).to_csv(),
    "minus signs": CLEAN.replace(",-", ",−"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_result_as_the_clean_file(load, form):
    data = load(SAME[form])
    assert (data.stimuli, data.input.channels) == (tuple(NAMES), tuple(FIRST.columns))
    np.testing.assert_array_equal(data.X, FIRST)


THOUSANDS = (FIRST.abs() + 1).round(3)
REFUSED = {
    "encoding": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "sep": (FIRST.to_csv(sep="|"), {"sep": "|"}),
    "ignore=trial": (FIRST.assign(trial=1), {"ignore": "trial"}),
    "ignore=MolWt": (FIRST.assign(MolWt=[86.1, 108.1, 100.2, 136.2, 192.3]), {"ignore": "MolWt"}),
    "ignore=g9": (FIRST.assign(g9=range(5)), {"ignore": "g9"}),
    "ignore=Mean": (CLEAN + "Mean,1,2,3,4\n", {"ignore": "Mean"}),
    "ignore, ": (FIRST.assign(dose="5 mM"), {"ignore": "dose"}),
    "axes=.channel,stimulus.": (FIRST.T, {"axes": ["channel", "stimulus"]}),
    "header=false": (FIRST.rename(index={NAMES[0]: "diacetyl"}).to_csv(header=False), None),
    "decimal=comma": (THOUSANDS.to_csv(sep=";", decimal=",", float_format="%.3f"), None),
    "repeats=true": (CLEAN + CLEAN.splitlines()[-1], {"repeats": True}),
    "duplicate column names": (CLEAN.replace("g1", "g0"), None),
    "line 4 has 4 cells": (CLEAN.replace(f",{FIRST.iloc[2, 3]}", ""), None),
    "line 3, column 'g0': '#DIV/0!'": (CLEAN.replace(str(FIRST.iloc[1, 0]), "#DIV/0!"), None),
    "is infinite": (CLEAN.replace(str(FIRST.iloc[1, 0]), "inf"), None),
    "holds no table": ("", None),
}


@pytest.mark.parametrize("message", REFUSED)
def test_the_error_names_the_cause_and_its_remedy_works(load, message):
    content, remedy = REFUSED[message]
    with pytest.raises(InputError, match=message):
        load(content)
    if remedy:
        np.testing.assert_array_equal(load(content, input_options=remedy).X, FIRST)


def test_metadata_beside_stimuli_in_columns_is_not_taken_for_a_stimulus(load):
    tables = [table.T.assign(depth=120.5) for table in (FIRST, SECOND)]
    with pytest.raises(InputError, match="ignore=depth"):
        load(*tables, options={"axes": ["channel", "stimulus"]})


@pytest.mark.parametrize("prefix", ["neuron_", "n"])
def test_two_turned_tables_whose_channel_names_match_are_not_misread(load, prefix):
    tables = [
        table.T.reset_index(drop=True).rename(index=lambda i: f"{prefix}{i}")
        for table in (FIRST, SECOND)
    ]
    with pytest.raises(InputError, match="orientation is ambiguous"):
        load(*tables)


def test_numbered_rows_under_shared_names_are_not_taken_for_stimuli(load):
    turned = FIRST.rename_axis(None).T
    with pytest.raises(InputError, match="orientation is ambiguous"):
        load(turned, 2 * turned)
    np.testing.assert_array_equal(load(turned.T, 2 * turned.T).X, FIRST)


def test_tables_that_share_both_row_and_column_names_are_asked_about(load):
    table = FIRST.rename_axis(None).set_axis(["DA1", "DL5", "VA2", "VM7"], axis=1)
    for either in (table, table.T):
        with pytest.raises(InputError, match=r"axes=\[channel,stimulus\].*axes=\[stimulus,chan"):
            load(either, 2 * either)
    turned = {"axes": ["channel", "stimulus"]}
    np.testing.assert_array_equal(load(table.T, 2 * table.T, options=turned).X, FIRST)
    np.testing.assert_array_equal(load(table.rename_axis("odour"), 2 * table).X, FIRST)


def test_a_named_layer_is_not_paired_with_an_unnamed_one_unasked(load):
    backwards = SECOND.to_numpy()[::-1]
    for unnamed in (
        backwards,
        pd.DataFrame(backwards),
        pd.DataFrame(backwards).to_csv(header=False, index=False),
    ):
        with pytest.raises(InputError, match=r"match=position.*output_options.stimulus_names"):
            load(FIRST, unnamed)
        with pytest.raises(InputError, match=r"input_options.stimulus_names"):
            load(unnamed, FIRST)
        np.testing.assert_array_equal(load(FIRST, unnamed, match="position").y, backwards)
        named = load(FIRST, unnamed, output_options={"stimulus_names": NAMES[::-1]})
        np.testing.assert_array_equal(named.y, SECOND)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("missing", "asked"),
    [(np.s_[0, 0], True), (np.s_[0, :5], True), (np.s_[0, 1:], False), (np.s_[4, 1:], False)],
)
def test_a_table_without_a_header_loses_nothing_to_missing_values(tmp_path, ending, missing, asked):
    values = np.random.default_rng(0).gamma(1, size=(10, 6)).round(3)
    values[missing] = np.nan
    table, path = pd.DataFrame(values), tmp_path / f"a.{ending}"
    (table.to_csv if ending == "csv" else table.to_excel)(path, header=False, index=False)
    if asked:
        with pytest.raises(InputError, match=r"header=true or header=false"):
            read_layer(path)
    layer = read_layer(path, header=False if asked else None)
    np.testing.assert_array_equal(layer.values[0], values)


def test_an_empty_row_among_unnamed_stimuli_shifts_nothing(load):
    holed = FIRST.copy()
    holed.loc["hexanal"] = np.nan
    with pytest.raises(InputError, match="line 4 is empty"):
        load(holed.to_csv(index=False), SECOND.to_numpy()[:4])
    with pytest.warns(ConnfitWarning, match="Dropped 1 stimulus"):
        data = load(holed.to_csv(index=False, na_rep="NaN"), SECOND.to_numpy())
    np.testing.assert_array_equal(data.y, SECOND.drop("hexanal"))


def test_names_above_the_header_are_not_taken_for_a_title(load):
    text = ",fly1,,,,fly2,,,\n" + FIRST.join(SECOND.iloc[:, :4]).to_csv()
    with pytest.raises(InputError, match=r"header=2.*skip_rows=1"):
        load(text)
    data = load(text, input_options={"header": 2, "channel_group": "header1"})
    assert data.input.groups == ("fly1",) * 4 + ("fly2",) * 4
    assert load(text, input_options={"skip_rows": 1}).X.shape == (5, 8)


def test_rows_of_people_are_not_taken_for_stimuli(load):
    with pytest.raises(InputError, match="animals or people"):
        load(FIRST.rename_axis("participant"))


def test_arrays_without_names_are_read_only_where_their_shapes_decide(load):
    X, y = FIRST.to_numpy(), SECOND.to_numpy()
    assert "matched by position" in load(X, y).notes[0]
    for first, second, message in (
        (X, y[:, :4], "orientation is ambiguous"),
        (X.T, y.T, r"data.options.axes=\[channel,stimulus\]"),
        (X[:3], y, "input has 3 stimuli"),
        (np.stack([X, X]), y, "input_options.axes"),
    ):
        with pytest.raises(InputError, match=message):
            load(first, second)


def test_names_match_whatever_their_order_and_case_and_losses_are_reported(load):
    with pytest.warns(ConnfitWarning, match="Dropped 1 stimulus"):
        data = load(
            FIRST, SECOND.rename(index=str.upper).rename(index={"ANISOLE": "octanol"})[::-1]
        )
    np.testing.assert_array_equal(data.y, SECOND.drop("anisole"))
    assert data.warnings == [
        "Dropped 1 stimulus that only the input has: 'anisole'.",
        "Dropped 1 stimulus that only the output has: 'octanol'.",
    ]
    assert data.description == "in.csv (the input) and out.csv (the output)"


def test_names_that_differ_only_by_case_are_not_merged(load):
    both = {"anisole": "C1CCCCC1", "hexanal": "c1ccccc1"}
    data = load(FIRST.rename(index=both), SECOND.rename(index=both)[::-1])
    assert data.y[data.stimuli.index("c1ccccc1")].tolist() == SECOND.loc["hexanal"].tolist()
    apart = load(
        FIRST.rename(index={"anisole": "C1CCCCC1"}), SECOND.rename(index={"anisole": "c1ccccc1"})
    )
    assert len(apart.stimuli) == 4
    with pytest.raises(InputError, match="differ only by letter case"):
        load(
            FIRST.rename(index={"anisole": "mix", "hexanal": "MIX"}),
            SECOND.rename(index={"anisole": "Mix"}),
            options={"keep": "all"},
        )


@pytest.mark.parametrize(
    ("policy", "shape", "said"),
    [
        ("drop_channels", (5, 3), "'g2'"),
        ("drop_stimuli", (4, 4), "'anisole'"),
        ("zero", (5, 4), "to zero"),
    ],
)
def test_a_wholly_missing_response_needs_a_policy_which_is_reported(load, policy, shape, said):
    holed = FIRST.copy()
    holed.loc["anisole", "g2"] = np.nan
    with pytest.raises(InputError, match=r"'anisole' in channel 'g2'.*data.missing"):
        load(holed)
    data = load(holed, missing=policy)
    np.testing.assert_array_equal(
        data.X, holed.loc[list(data.stimuli), list(data.input.channels)].fillna(0)
    )
    assert data.X.shape == shape
    assert said in " ".join([*data.notes, *data.warnings])


def test_matrices(load):
    D = pd.DataFrame(squareform(pdist(SECOND, "sqeuclidean")), NAMES, NAMES)
    for form in (
        D.iloc[::-1, [2, 0, 1, 4, 3]],
        D.where(np.tri(5, dtype=bool)),
        pdist(SECOND, "sqeuclidean"),
    ):
        data = load(
            second=form,
            output_kind="dissimilarity",
            output_options={"measure": "sqeuclidean"},
            match="position" if form.ndim == 1 else "auto",
        )
        np.testing.assert_allclose(data.y, D)
    for kind, message in (
        ("responses", "data.output_kind=similarity"),
        ("similarity", "zero or empty diagonal"),
    ):
        with pytest.raises(InputError, match=message):
            load(second=D, output_kind=kind)


def test_groups_come_from_a_column_or_a_file(load, tmp_path):
    classes = pd.Series(list("aabbc"), NAMES, name="family")
    assert load(
        FIRST.assign(family=classes), input_options={"group": "family"}
    ).stimulus_groups == tuple("aabbc")
    classes[::-1].rename(index=str.upper).to_csv(tmp_path / "classes.csv")
    assert load(stimulus_groups=tmp_path / "classes.csv").stimulus_groups == tuple("aabbc")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_pickled_arrays_are_refused_unopened(load, tmp_path):
    with pytest.raises(InputError, match="pickled objects"):
        load(np.array([[Trap(), 1], [2, 3]], dtype=object))
    np.savez(tmp_path / "a.npz", r=FIRST.to_numpy(), odours=np.array([Trap()] * 5))
    with pytest.raises(InputError, match="pickled objects"):
        read_layer(tmp_path / "a.npz")


def test_what_is_too_large_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("movie", (10**6, 10**6), "f8", chunks=True)
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        )
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(10**9)
    (tmp_path / "long.csv").write_text(
        "stimulus,channel,value\n" + "".join(f"s{i},c{i},1\n" for i in range(20_000))
    )
    for name in ("a.h5", "a.npy", "a.csv", "long.csv"):
        with pytest.raises(InputError, match="the limit is"):
            read_layer(tmp_path / name)


@pytest.mark.parametrize("ending", [".xlsx", ".npy", ".npz", ".mat", ".h5", ".pkl"])
def test_a_damaged_or_unknown_file_is_named(tmp_path, ending):
    (tmp_path / f"a{ending}").write_bytes(b"not what it says" * 20)
    with pytest.raises(InputError, match=f"a{ending}"):
        read_layer(tmp_path / f"a{ending}")


LARGE = (1000 * (FIRST + 1)).round(1)


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    ("sep", "marks"),
    [
        (",", ",."),
        ("\t", ",."),
        (";", ",."),
        (";", ".,"),
        (",", ".,"),
        (";", "'."),
        (";", "\u202f,"),
    ],
)
def test_thousands_separators(load, sep, marks, scale):
    spelling = str.maketrans(",.", marks)
    text = (scale * LARGE).map(lambda x: f"{x:,.1f}".translate(spelling)).to_csv(sep=sep)
    np.testing.assert_allclose(load(text).X, scale * LARGE)


def test_a_mark_that_may_be_either_kind_needs_an_option(load):
    text = LARGE.map("{:,.0f}".format).to_csv()
    with pytest.raises(InputError, match=r"if not, data.input_options.decimal=point"):
        load(text)
    np.testing.assert_allclose(load(text, options={"decimal": "point"}).X, LARGE, atol=0.5)
    with pytest.raises(InputError, match="'1,234' is not a number"):
        load(CLEAN.replace(str(FIRST.iloc[1, 0]), '"1,234"'))


def test_a_matrix_as_the_input_and_a_file_for_each_subject(tmp_path):
    matrices = [x @ x.T for x in (FIRST, SECOND)]
    matrices[0].to_csv(tmp_path / "s1.csv")
    matrices[1].iloc[::-1, [2, 0, 1, 4, 3]].to_csv(tmp_path / "s2.csv")
    SECOND[:0:-1].to_csv(tmp_path / "out.csv")
    with pytest.raises(InputError, match=r"data.input_kind=similarity"):
        load_files(tmp_path / "s1.csv", tmp_path / "out.csv")
    data = load_files(tmp_path / "s*.csv", tmp_path / "out.csv", input_kind="similarity")
    np.testing.assert_allclose(data.inputs, np.array(matrices)[:, 1:, 1:])
