from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from connfit import InputError, simulate
from connfit.harness.compare import compare
from tests.running import SMALL, connfit, quick_run


def test_seeds_are_aggregated_under_the_settings_that_differ(tmp_path, capsys):
    scores = {
        (model, seed): quick_run(
            tmp_path / f"{model}{seed}", *SMALL, f"model={model}", f"seed={seed}"
        ).metrics["r2_test"]
        for model in ("diagonal", "free")
        for seed in (0, 1)
    }
    compare([tmp_path], None, None)
    table = pd.read_csv(tmp_path / "compare.csv")
    assert list(table.columns[:3]) == ["model", "runs", "r2_test"]
    free = [scores["free", 0], scores["free", 1]]
    assert table.loc[1, ["r2_test", "r2_test_sd"]].tolist() == pytest.approx(
        [np.mean(free), np.std(free, ddof=1)]
    )
    assert np.isnan(table.loc[0, "align_linear_mean"])
    assert (tmp_path / "compare.png").read_bytes()[1:4] == b"PNG"
    assert "Warning" not in capsys.readouterr().out
    compare([tmp_path / "free0", tmp_path / "diagonal1"], None, tmp_path)
    assert "different folds" in capsys.readouterr().out
    with pytest.raises(InputError, match="Choose from"):
        compare([tmp_path], ["r2_tset"], None)


def test_different_data_are_flagged_and_their_names_stay_text(tmp_path, capsys):
    for seed, name in enumerate(["=1+1", "[red]$x^$[/red]"]):
        quick_run(tmp_path / str(seed), dataset=replace(simulate(10, 8, seed=seed), name=name))
    compare([tmp_path], None, None)
    said = capsys.readouterr().out
    assert "different data" in said
    assert "[red]$x^$[/red]" in said
    assert pd.read_csv(tmp_path / "compare.csv")["data"][0] == "'=1+1"


@pytest.mark.parametrize(
    ("study", "overrides", "column", "rows"),
    [
        ("post", ["data=simulated", "model=free", *SMALL], "verdict", 11),
        (
            "models",
            ["data=simulated", "model=diagonal,rank1,free", "lam_grid=fixed", *SMALL],
            "r2_test_low",
            5,
        ),
        ("validity", ["data=simulated", "lam_grid.value=10,0.01", *SMALL], "align_approx_mean", 2),
        (
            "recovery",
            ["data.n_stimuli=12", "data.noise=0,1", "data.seed=0,1", "data.n_inputs=20"],
            "planted_cos_mean",
            2,
        ),
    ],
)
def test_a_study_ends_in_a_table_and_a_figure(study, overrides, column, rows, tmp_path):
    connfit(
        tmp_path, "-m", f"+experiment={study}", "report.figures=false", "tracking=none", *overrides
    )
    (sweep,) = tmp_path.glob("outputs/sweeps/*")
    table = pd.read_csv(sweep / f"{study}.csv")
    assert len(table) == rows
    assert table[column].nunique() > 1
    assert (sweep / f"{study}.png").read_bytes()[1:4] == b"PNG"
