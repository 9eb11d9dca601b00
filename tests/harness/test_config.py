import subprocess
import sys
from pathlib import Path

import pytest

from connfit import InputError
from connfit.harness import cli
from connfit.harness.settings import check_config, resolved
from tests.running import CHOICES, config


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_and_is_valid(choice):
    cfg = config(choice)
    check_config(cfg)
    assert resolved(cfg)["data"]["_target_"].startswith("connfit.")


@pytest.mark.parametrize(
    "path",
    [
        "a b.csv",
        "a,b.csv",
        "k=1.csv",
        "données é.csv",
        "[1].csv",
        "it's (2).csv",
        "${x}.csv",
        "a\\",
        "007",
    ],
)
@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_paths_work_as_typed(path, mode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(path).touch()
    override = cli.as_typed([*mode, f"data.input={path}"])[-1]
    assert config("data=files", override).data.input == path


def test_lists_and_sweeps_of_paths_and_names_keep_their_meaning():
    cfg = config(
        "data=files",
        "data.input=[é 1.csv, b=2.csv]",
        "data.options.where=a=b c",
        "data.options.sep=;",
        "data.options.sheet=1.10",
    )
    assert cfg.data.input == ["é 1.csv", "b=2.csv"]
    assert (cfg.data.options.where, cfg.data.options.sep, cfg.data.options.sheet) == (
        "a=b c",
        ";",
        "1.10",
    )
    assert cli.as_typed(["-m", "data.input=é.csv,b.csv"])[1] == "data.input='é.csv','b.csv'"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=fre", "Choose from: diagonal, free, lowrank"),
        ("-m seed=0,1 model=free,lowrnk,diagonal", "Choose from: diagonal, free, lowrank"),
        ("n_component=2", "Did you mean n_components?"),
        ("cv.nsplits=2", "Choose from: name, n_splits"),
        ("+data.nose=1", "Choose from: n_inputs"),
        ("trials=jont", "Choose from: average, joint"),
        ("model=lowrank model.signs=x", "signs must be 'search'"),
        ("lam_grid=fixed lam_grid.value=0", "positive, finite number"),
        ("data=files", "data.input=FILE"),
        ("data=files data.input=a.csv data.output=b.csv", "There is no file a.csv"),
        ("data.n_stimuli=4 tracking=none", "too few stimuli"),
        ("a=b=c", "Cannot read"),
        ("comapre", "Choose from: inspect, compare"),
        ("compare", "no finished runs"),
        ("ui", "There is no store"),
    ],
)
def test_a_mistake_gets_one_line_and_no_traceback(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["connfit", *arguments.split()])
    for name in ("HYDRA_FULL_ERROR", "PYTHONIOENCODING"):
        monkeypatch.setenv(name, "1" if "HYDRA" in name else "utf-8")
    with pytest.raises(SystemExit) as ending:
        cli.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert ending.value.code == 1
    assert line.startswith("Error: ")
    assert message in line
    assert not (tmp_path / "outputs" / "mlflow.db").exists()


def test_a_model_that_cannot_be_imported_is_named():
    with pytest.raises(InputError, match="Cannot import nowhere"):
        check_config(config("model._target_=nowhere.Model"))


def test_importing_connfit_loads_no_part_of_the_harness():
    code = (
        "from connfit import *; import sys; print([m for m in ('hydra', 'mlflow', 'matplotlib') "
        "if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
