import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from connfit import InputError
from connfit._flat import flattened
from connfit.harness import cli
from connfit.harness.overrides import as_typed
from connfit.harness.run import run
from connfit.harness.settings import build, check_config, resolved
from tests.running import CHOICES, TINY, composed, config, connfit, python


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_and_is_valid(choice):
    cfg = composed(choice)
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
    override = as_typed([*mode, f"data.input={path}"])[-1]
    cfg = config("data=files", override)
    assert cfg.data.input == path
    assert (
        build({"_target_": "builtins.dict", "path": resolved(cfg)["data"]["input"]})["path"] == path
    )


def test_every_key_for_files_takes_its_value_as_typed():
    chosen = ("input_kind", "output_kind", "match", "missing")
    keys = flattened(OmegaConf.to_container(config("data=files").data))
    numeric = (".window", ".baseline", ".rate", ".start", ".skip_rows")
    keys = [key or "name" for key in keys if key not in ("_target_", *chosen)]
    keys = [key for key in keys if not key.endswith(numeric)]
    assert {"input", "stimulus_groups", "name", "output_options.where"} <= set(keys)
    for text in ("Ana's (2), é=1.csv", "1.10"):
        cfg = config("data=files", *(f"data.{key}={text}" for key in keys))
        assert {key: OmegaConf.select(cfg.data, key) for key in keys} == dict.fromkeys(keys, text)


def test_inspect_is_given_its_words_in_order(monkeypatch, capsys):
    monkeypatch.setattr("connfit.harness.inspection.inspect_command", " | ".join)
    assert cli.run_command(["inspect", "a b.csv", "c.mat", "sheet=2", "where=a=b"]) == 0
    assert capsys.readouterr().out == "a b.csv | c.mat | sheet=2 | where=a=b\n"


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
    assert as_typed(["-m", "data.input=é.csv,b.csv"])[1] == "data.input='é.csv','b.csv'"


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (
            "data.options.keep=[2024_01,1.10,007,1e3,nan,a]",
            ["2024_01", "1.10", "007", "1e3", "nan", "a"],
        ),
        ("data.options.keep=['a, b', 1.10, 3, 0.5]", ["a, b", "1.10", 3, 0.5]),
        ("data.options.where={day:2024_01,dose:[1.10,2]}", {"day": "2024_01", "dose": ["1.10", 2]}),
        ("data.options.where=dose=1.10", "dose=1.10"),
        ("data.input=['a b.csv',2024_01]", ["a b.csv", "2024_01"]),
        ("+data.sessions=[2024_01,10_000,0.50]", ["2024_01", 10000, 0.5]),
        ("data.options.window=[0.0,1.50]", [0.0, 1.5]),
        ("data.options.rate=3e4", 30000.0),
    ],
)
def test_names_in_a_list_keep_their_spelling_and_numbers_stay_numbers(override, expected):
    key = override.partition("=")[0].lstrip("+")
    assert OmegaConf.select(config("data=files", override), key) == expected


def test_names_in_a_sweep_keep_their_spelling():
    assert as_typed(["-m", "data.name=1.1,1.10,2024_01"])[1] == "data.name=1.1,'1.10','2024_01'"


def test_a_path_can_take_a_part_from_the_environment(monkeypatch):
    monkeypatch.setenv("MOUSE", "m3")
    assert config("data=files", "data.input=é/${oc.env:MOUSE}.csv").data.input == "é/m3.csv"


def test_a_run_s_name_has_only_the_choices_that_are_not_the_default(tmp_path):
    def name(*overrides):
        return run(config(*TINY, "model=posterior", *overrides), tmp_path).name

    assert name() == "simulated posterior k=2"
    assert name("preprocess=none", "seed=3") == "simulated posterior k=2 none seed=3"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=fre", "Choose from: diagonal, free, lowrank"),
        ("-m seed=0,1 model=free,lowrnk,diagonal", "Choose from: diagonal, free, lowrank"),
        ("n_component=2", "Did you mean n_components?"),
        ("model.lam=1e6", "lam_grid=fixed lam_grid.value=1e6"),
        ("-m model.lam=1,2", "lam_grid=fixed lam_grid.value=1,2"),
        ("+model.lam=5", "lam_grid=fixed lam_grid.value=5"),
        ("lam_grid.value=5", "belongs to lam_grid=fixed"),
        ("model.solver=lbfgs", "Use solver=lbfgs"),
        ("objective=3", "the name of a metric"),
        ("data=files data.input=${oc.env:NOT_SET}", "'NOT_SET' not found"),
        ("cv.nsplits=2", "Choose from: name, n_splits"),
        ("+data.nose=1 tracking=none", "Choose from: n_inputs"),
        ("trials=jont", "Choose from: average, joint"),
        ("model=lowrank model.signs=x", "signs must be 'search'"),
        ("lam_grid=fixed lam_grid.value=0", "positive, finite number"),
        ("data=files tracking=none", "data.input=FILE"),
        ("data=files data.input=a.csv data.output=b.csv tracking=none", "There is no file a.csv"),
        ("data.n_stimuli=4 tracking=none", "too few stimuli"),
        ("a=b=c", "Cannot read"),
        ("-m seed=interval(0,1)", "List the values"),
        ("-m seed=0,1 hydra.sweeper.max_batch_size=0", "Give 1 or more"),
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
    monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", "20")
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


def test_a_first_run_without_tracking_loads_no_mlflow_and_says_nothing_of_fonts(tmp_path):
    code = """
import sys
from connfit.harness.cli import main
try:
    main()
finally:
    print("MLflow imported:", "mlflow" in sys.modules)
"""
    arguments = [*TINY, "tracking=none", "report.figures=true"]
    said = python(tmp_path, code, *arguments, fresh=True, MPLCONFIGDIR=tmp_path / "fonts",
                  PYTHONIOENCODING="ascii")  # fmt: skip
    assert list(tmp_path.glob("fonts/fontlist*"))
    assert "font" not in said
    assert "\\u03bb=fixed" in said
    assert "MLflow imported: False" in said
    assert list(tmp_path.glob("outputs/runs/*/model/MLmodel"))


@pytest.mark.parametrize("mode", [[], ["-m"]], ids=["run", "sweep"])
def test_running_out_of_memory_gives_one_message_with_the_size(mode, tmp_path):
    code = """
import resource
from connfit.harness.cli import main
resource.setrlimit(resource.RLIMIT_AS, (2_500_000_000,) * 2)
main()
"""
    (tmp_path / "greedy.py").write_text("import numpy\ndef load(): numpy.ones((20_000, 20_000))\n")
    (tmp_path / "conf" / "data").mkdir(parents=True)
    (tmp_path / "conf" / "data" / "greedy.yaml").write_text("_target_: greedy.load\n")
    said = python(tmp_path, code, *mode, "-cd", "conf", "data=greedy", "tracking=none", code=1)
    assert "Out of memory: this needed 3.2 GB for an array of 20,000 × 20,000 values" in said
    assert "Reduce the number of stimuli" in said
    assert "Traceback" not in said


def test_so_it_does_in_any_other_command(monkeypatch, capsys):
    def exhaust(words):
        raise InputError("The file is damaged.") from MemoryError()

    monkeypatch.setattr("connfit.harness.inspection.inspect_command", exhaust)
    assert cli.run_command(["inspect", "a.csv"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: Out of memory: this needed more than the ")


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_are_printed(flag, tmp_path):
    assert connfit(tmp_path, flag).startswith("connfit ")
    assert not list(tmp_path.iterdir())
