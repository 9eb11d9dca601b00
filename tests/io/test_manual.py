"""Each row of the manual's table of layouts loads data that look like that."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.io.layouts import MEANS, levelled, loaded, tidy

PAGE = (Path(__file__).resolve().parents[2] / "docs" / "files.md").read_text("utf-8")
TABLE = PAGE.partition("## Other layouts")[2].partition("\n## ")[0]
OPTIONS = dict(re.findall(r"^\| (.*?) \| .*? \| (`.*`) \|$", TABLE, re.MULTILINE))
DAYS = {("May 4", 1): "fly1", ("May 4", 2): "fly2", ("May 5", 1): "fly3"}


def by_day():
    flies = {
        key: MEANS.filter(like=fly).rename(columns=lambda name: name.partition("/")[2])
        for key, fly in DAYS.items()
    }
    return pd.concat(flies, names=["date", "fly", "odour"]).sort_index(axis=1)


LAYOUTS = {
    "A row for each channel": (
        MEANS.T.assign(x=112, y=40)[["x", "y", *MEANS.index]].rename_axis("cell")
    ),
    "One value on each row": tidy().set_index("animal"),
    "Flies numbered anew each day": by_day(),
    "Three header rows": levelled(),
}


@pytest.mark.parametrize("layout", OPTIONS | LAYOUTS)
def test_the_options_load_their_layout(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LAYOUTS[layout].to_csv("a.csv")
    options = [f"data.options.{x}" for x in re.findall("`(.*?)`", OPTIONS[layout])]
    data = loaded("data.input=a.csv", "data.output=a.csv", *options)
    np.testing.assert_allclose(data.X, MEANS, atol=1e-4)
