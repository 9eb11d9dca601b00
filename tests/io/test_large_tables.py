"""Below its first rows, a text file is split by a quicker way, which must give the same cells."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connfit import InputError, read_layer
from connfit.io import delimited
from connfit.io.formats import read_grid
from connfit.io.options import Options

N_ROWS = 400
PLAIN = ["a", "2,3-butanedione", "β-ionone", "", "NaN", "-1.5e3", "x y", "a;b"]


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 300)
    monkeypatch.setattr("connfit.io.grid._CHUNK_ROWS", 50)
    monkeypatch.setattr("connfit.io.assembly._BLOCK_LABELS", 70)


@pytest.mark.parametrize("awkward", ["plain", 'a 5" screen', "two\nlines"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    ("separator", "ending", "encoding"),
    [(",", "\n", "utf-8"), (";", "\r\n", "utf-8-sig"), ("\t", "\r", "utf-16")],
)
def test_the_cells_are_those_that_were_written(separator, ending, encoding, quoting, awkward):
    rng = np.random.default_rng(0)
    rows = [[f"row{i}", *rng.choice(PLAIN, 3).tolist()] for i in range(N_ROWS)]
    rows[0], rows[350][2] = list("abcd"), awkward
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerows([*rows[:300], [], *rows[300:], ["a footnote"]])
    with open("a.csv", "w", encoding=encoding, newline=ending) as file:
        file.write(text.getvalue().rstrip())
    grid = read_grid(Path("a.csv"), Options(encoding=encoding, sep=separator))
    cells = np.transpose([column.to_pylist() for column in grid.columns]).tolist()
    assert cells == [*rows, ["a footnote", "", "", ""]]
    assert grid.lines[[299, 300]].tolist() == [300, 302]


@pytest.mark.parametrize(
    ("line", "message"),
    [("x,1", "line 352 has 2 cells"), ("x,1,2,3", "line 352 has 4"), ('"x,1,2', "quotation")],
)
def test_a_faulty_line_far_down_is_named(line, message):
    lines = [f"odour {i},{i % 7}.5,{i % 5}.5" for i in range(N_ROWS)]
    lines[350] = line
    with open("a.csv", "w") as file:
        print("odour,DM1,DM2", *lines, sep="\n", file=file)
    with pytest.raises(InputError, match=message):
        read_layer("a.csv")


def test_a_shuffled_long_table_with_gaps():
    values = np.random.default_rng(0).gamma(2, size=(3, 30, 8)).round(3)
    values[1, 20:, 3] = np.nan
    names = ["trial", "stimulus", "channel"]
    index = pd.MultiIndex.from_product(map(range, values.shape), names=names)
    table = pd.Series(values.ravel(), index, name="value").sample(frac=1, random_state=0)
    table.to_csv("a.csv", na_rep="NA")
    layer = read_layer("a.csv")
    stimuli, channels = np.array(layer.stimuli, dtype=int), np.array(layer.channels, dtype=int)
    np.testing.assert_array_equal(layer.values, values[:, stimuli][:, :, channels])
