"""Totals, counters, headers and metadata are never read as responses, and honest tables load."""

import numpy as np
import pandas as pd
import pytest

from connfit import (
    ConnfitWarning,
    InputError,
    load_chae2019,
    load_files,
    load_pashkovski2020,
    read_layer,
)
from tests.io.random_tables import HONEST, PLANTED, honest, planted, verdict

RNG = np.random.default_rng(0)
ODOURS = ["acetone", "anisole", "butanol", "citral", "hexanal", "limonene", "octanol", "pinene"]
FIRST = pd.DataFrame(
    RNG.gamma(3, 0.3, (8, 6)).round(4), ODOURS, ["DA1", "DL5", "DM2", "VA1d", "VM7", "DC3"]
)
SECOND = pd.DataFrame(
    RNG.gamma(3, 0.3, (8, 5)).round(4), ODOURS, ["DA1p", "DL5p", "VA2", "VM3", "DP1m"]
)
TURNED = {"axes": ["channel", "stimulus"]}


@pytest.fixture
def load(tmp_path):
    def load(first, second=SECOND, saving=None, **settings):
        for name, table in (("in", first), ("out", second)):
            table.to_csv(tmp_path / f"{name}.csv", **(saving or {}))
        return load_files(tmp_path / "in.csv", tmp_path / "out.csv", **settings)

    return load


def with_margins(table, name, how):
    table = table.assign(**{name: table.agg(how, axis=1)})
    return pd.concat([table, table.agg(how).to_frame(name).T]).round(4)


@pytest.mark.parametrize("name", ["Grand Total", "Gesamtergebnis", "合计", "R7"])
@pytest.mark.parametrize("how", ["sum", "mean"])
def test_margins_are_named_whatever_they_are_called(load, name, how):
    tables = [with_margins(table, name, how) for table in (FIRST, SECOND)]
    with pytest.raises(
        InputError, match=f"column '{name}' is the {how}.*row '{name}' is the {how}"
    ):
        load(*tables)
    data = load(*tables, options={"ignore": name})
    assert data.digest() == load(FIRST).digest()
    assert f"ignored '{name}'" in data.notes[0]


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("reason", "line"),
    [
        ("is the sum", FIRST.sum()),
        ("is the mean", FIRST.mean().round(2)),
        ("counts in equal steps", np.arange(6) + 101),
    ],
)
def test_the_same_checks_apply_on_both_axes(load, turned, reason, line):
    table = FIRST.copy()
    table.loc["zeile"] = line
    table, options = (table.T, TURNED) if turned else (table, {})
    with pytest.raises(InputError, match=f"'zeile' [a-z ]*{reason}"):
        load(table, input_options=options)
    assert (
        load(table, input_options=options | {"ignore": "zeile"}).X.tolist() == FIRST.values.tolist()
    )
    assert "'zeile'" in load(table, input_options=options | {"keep": "zeile"}).warnings[0]


def test_a_mean_is_found_above_a_row_of_deviations(load):
    table = pd.concat([FIRST, FIRST.agg(["mean", "std"]).set_axis(["Mittel", "Abw."])])
    with pytest.warns(ConnfitWarning, match="'Mittel' is the mean of those before it"):
        load(table)


def test_totals_are_found_in_long_tables_and_arrays(tmp_path):
    table = with_margins(FIRST, "alle", "sum")
    table.rename_axis(index="stimulus", columns="channel").stack().rename("value").to_csv(
        tmp_path / "a.csv"
    )
    np.save(tmp_path / "a.npy", table.to_numpy())
    with pytest.raises(InputError, match="stimulus 'alle' is the sum"):
        read_layer(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"stimulus 9 is the sum.*keep=all"):
        read_layer(tmp_path / "a.npy")
    assert read_layer(tmp_path / "a.csv", ignore="alle").values[0].tolist() == FIRST.values.tolist()


def test_a_block_of_metadata_beside_channels_in_rows(load):
    scales = dict(xpos=200, ypos=200, area=90, npix=120, radius=6, skew=2, snr=9, fzero=700)
    cells = pd.DataFrame(RNG.gamma(1, 0.3, (30, 8)), columns=ODOURS).add_prefix("roi", axis=0)
    extra = pd.DataFrame({k: x * RNG.uniform(0.5, 1.5, 30) for k, x in scales.items()}, cells.index)
    with pytest.raises(InputError, match=r"ignore=\[xpos,ypos,area,npix,radius,skew,snr\]"):
        load(extra.join(cells), input_options=TURNED)
    with pytest.warns(ConnfitWarning, match="'fzero' is far larger"):
        load(extra.join(cells), input_options=TURNED | {"ignore": list(scales)[:-1]})
    data = load(extra.join(cells), input_options=TURNED | {"columns": "#10-"})
    np.testing.assert_array_equal(data.X, cells.T)


@pytest.mark.parametrize(
    "ids", [[3, 7, 12, 15, 21, 40], [1, 2, 3, 4, 5, 6], [40, 3, 21, 7, 15, 12]]
)
def test_a_header_of_roi_numbers_is_not_a_stimulus(load, ids):
    tables = FIRST.set_axis(ids, axis=1), SECOND.set_axis(ids[:5], axis=1)
    with pytest.raises(InputError, match="header=true"):
        load(*tables, saving={"index": False})
    data = load(*tables, saving={"index": False}, options={"header": True})
    np.testing.assert_array_equal(data.X, FIRST)


def test_a_header_of_roi_numbers_above_spike_counts(tmp_path):
    counts = pd.DataFrame(RNG.poisson(5, (9, 10)), columns=[2, 3, 5, 8, 9, 11, 12, 14, 17, 20])
    counts.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="header=true"):
        read_layer(tmp_path / "a.csv")


def test_row_numbers_are_not_names(load):
    first, second = FIRST.set_axis(range(8)), SECOND.set_axis(range(1, 9))
    data = load(first, second)
    assert (data.X.tolist(), data.y.tolist()) == (FIRST.values.tolist(), SECOND.values.tolist())
    assert "matched by position" in data.notes[-1]
    with pytest.raises(InputError, match="match=position"):
        load(first, SECOND)
    assert load(first, SECOND, match="position").stimuli == tuple(ODOURS)
    with pytest.raises(InputError, match="numbered differently"):
        load(first.T, second.T, options=TURNED)
    for tables in (
        (first, second[:7]),
        (first, second.set_axis(range(8))[:7]),
        (first.rename_axis("odour"), second.rename_axis("odour")),
    ):
        with pytest.raises(InputError, match="numbered differently"):
            load(*tables)
    named = first.rename_axis("odour"), second.rename_axis("odour")[:7]
    np.testing.assert_array_equal(load(*named).X, FIRST[1:])
    shuffled = SECOND.set_axis(range(8)).sample(frac=1, random_state=0)
    np.testing.assert_array_equal(load(first, shuffled).y, SECOND)


@pytest.mark.parametrize("form", ["{}", "odour_{}"])
def test_padded_numbers_match(load, form):
    first = FIRST.set_axis([form.format(f"{i:02}") for i in range(5, 13)]).rename_axis("stimulus")
    second = SECOND.set_axis([form.format(i) for i in range(5, 13)]).rename_axis("stimulus")
    np.testing.assert_array_equal(load(first, second[::-1]).y, SECOND)
    if form == "{}":
        np.testing.assert_array_equal(
            load(first, second, input_options={"ignore": 5}).y, SECOND[1:]
        )


def test_decimals_are_not_padding(load):
    data = load(FIRST.rename({"citral": "citral 0.01"}), SECOND.rename({"citral": "citral 0.1"}))
    assert len(data.stimuli) == 7


def test_an_ignore_must_match_something(load, tmp_path):
    with pytest.raises(InputError, match="'DM3', which matches no"):
        load(FIRST, options={"ignore": ["DM2", "DM3"]})
    with pytest.raises(InputError, match=r"output_options.ignore lists 'DM2'"):
        load(FIRST, output_options={"ignore": "DM2"})
    assert load(FIRST, options={"ignore": "DM2"}).X.shape == (8, 5)
    FIRST.rename_axis(index="stimulus", columns="channel").stack().rename("value").to_csv(
        tmp_path / "a.csv"
    )
    with pytest.raises(InputError, match="matches no"):
        read_layer(tmp_path / "a.csv", ignore="blank")


def test_ignoring_the_first_column_does_not_turn_responses_into_names(tmp_path):
    FIRST.rename_axis("remark").to_csv(tmp_path / "a.csv")
    assert (
        read_layer(tmp_path / "a.csv", ignore="remark").values[0].tolist() == FIRST.values.tolist()
    )


@pytest.mark.parametrize("kind", HONEST)
def test_honest_tables_pass(kind):
    assert [seed for seed in range(10) if verdict(honest(kind, seed)) == "refused"] == []


@pytest.mark.parametrize("kind", PLANTED)
def test_planted_lines_are_found(kind):
    expected = "warned" if kind == "depth" else "refused"
    assert {verdict(planted(kind, seed)) for seed in range(10)} == {expected}


def test_real_recordings_pass(recordings):
    for data in (load_chae2019(), load_pashkovski2020()):
        for values in (data.X, data.y, data.X[:8, :12], data.y[:6, :6]):
            assert verdict(values) == "passed"


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize(
    ("reason", "line"),
    [
        ("is far larger", [212.5, 340.1, 198.7, 402.2, 260.9, 311.3]),
        ("alone holds whole numbers", [2, 1, 1, 3, 2, 1]),
    ],
)
def test_a_strong_control_loads_with_a_warning_that_keep_ends(load, turned, reason, line):
    tables = [FIRST.copy(), SECOND.copy()]
    tables[0].loc["KCl"], tables[1].loc["KCl"] = line, SECOND.max()
    tables, options = ([x.T for x in tables], TURNED) if turned else (tables, {})
    with pytest.warns(ConnfitWarning, match=f"'KCl' {reason}"):
        data = load(*tables, options=options)
    assert data.X[data.stimuli.index("KCl")].tolist() == line
    assert reason in data.warnings[0]
    assert not load(*tables, options=options | {"keep": "KCl"}).warnings


@pytest.mark.filterwarnings("ignore::connfit.ConnfitWarning")
@pytest.mark.parametrize("name", ["D", "V", "Orco", "class IV", "fast spiking", "NO"])
def test_an_oddly_named_line_loads(load, name):
    numbered = FIRST.set_axis([name, *(f"DM{i}" for i in range(5))], axis=1)
    assert load(numbered).input.channels[0] == name
    assert (
        name
        in load(*(x.rename({"citral": name}).T for x in (FIRST, SECOND)), options=TURNED).stimuli
    )


@pytest.mark.parametrize("name", ["depth", "Depth (um)", "depth_um", "MolWt", "trial", "mouse"])
def test_a_name_that_is_only_bookkeeping_is_refused(load, name):
    with pytest.raises(InputError, match="named like metadata"):
        load(FIRST.rename(columns={"DL5": name}))


@pytest.mark.filterwarnings("ignore::connfit.ConnfitWarning")
@pytest.mark.parametrize("how", ["sum", "mean"])
def test_noise_free_mixtures_load(load, how):
    parts = [slice(0, 2), slice(0, 3), slice(2, 6), slice(0, 8)]
    tables = [
        pd.concat([x, pd.DataFrame({f"mix {i}": x[p].agg(how) for i, p in enumerate(parts)}).T])
        for x in (FIRST, SECOND)
    ]
    assert len(load(*tables).stimuli) == 12
