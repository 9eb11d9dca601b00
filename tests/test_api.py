"""analyse, its result, and the run's folder."""

import ast
import inspect
import json
import subprocess
import sys
import warnings
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.utils import get_object
from matplotlib.figure import Figure
from sklearn import config_context
from threadpoolctl import threadpool_limits

import connfit
from connfit import (
    ConnfitWarning,
    FreeConnectivity,
    InputError,
    LowRankConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    analyse,
    load_model,
    load_run,
    simulate,
)
from connfit._flat import as_plain
from connfit.config import GROUPS, Config, default_keys
from connfit.findings import Findings
from connfit.harness.run import run
from connfit.harness.settings import analysis_config, resolved
from connfit.solvers import threads
from connfit.steps.procedure import Procedure
from tests.lab import Gain
from tests.problems import THREE_FOLDS, quick
from tests.running import CHOICES, config, quick_run

DATA = simulate(8, 10)
TINY = ["data.n_inputs=8", "data.n_stimuli=10", "report.figures=false"]


def assert_same(ours, theirs):
    if is_dataclass(ours):
        for field in fields(ours):
            if field.name not in ("model", "animal_models", "dataset", "given_dataset"):
                assert_same(getattr(ours, field.name), getattr(theirs, field.name))
    elif isinstance(ours, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, check_column_type=False)
    elif isinstance(ours, dict):
        assert set(ours) == set(theirs)
        assert_same([ours[key] for key in ours], [theirs[key] for key in ours])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("overrides", "settings"),
    [
        ([], {}),
        (
            ["model=posterior", "cv=trials", "seed=3"],
            {"model": PosteriorConnectivity(), "cv": "trials", "seed": 3},
        ),
        (
            ["model=rank1", "lam_grid=fixed", "analysis.boxed=false", "versus=matched"],
            {
                "model": LowRankConnectivity(n_components=1),
                "lam_grid": "fixed",
                "boxed": False,
                "versus": MatchedConnectivity(),
            },
        ),
    ],
)
def test_analyse_and_the_command_give_equal_metrics(overrides, settings, tmp_path):
    ours, theirs = analyse(DATA, **settings), run(config(*TINY, *overrides), tmp_path)
    assert ours.metrics | {"fit_seconds": 0} == theirs.metrics | {"fit_seconds": 0}
    assert json.loads((tmp_path / "metrics.json").read_bytes()) == theirs.metrics


def test_every_setting_is_an_argument_and_a_key_with_one_default():
    arguments, keys = inspect.signature(analyse).parameters, resolved(config())
    released = {
        "model": None, "cv": "stimuli", "seed": 0, "preprocess": "auto", "lam_grid": None,
        "n_components": None, "trials": "average", "animals": "auto", "versus": None,
        "baselines": None, "bootstrap": 2000, "shuffles": 5, "permutations": 0, "stability": 0,
        "ceiling": "auto", "boxed": True, "max_channels": 200, "name": None, "progress": False,
    }  # fmt: skip
    assert {name: arguments[name].default for name in released} == released
    assert all(f"{name}:" in analyse.__doc__ for name in released)
    assert {name: keys[name] for name in default_keys()} == as_plain(default_keys())
    assert vars(Config.from_keys(keys)) == vars(Config())
    with pytest.raises(TypeError, match="bootstraps"):
        analyse(DATA, bootstraps=100)


@pytest.mark.parametrize("group", GROUPS)
def test_a_group_s_option_means_the_same_by_name_and_on_the_command_line(group):
    for option in GROUPS[group]:
        ours = Procedure.of(Config(**{group: option}))
        theirs = Procedure.of(analysis_config(resolved(config(f"{group}={option}"))))
        assert ours.as_keys("")[group] == theirs.as_keys("")[group]
        assert ours.as_keys("")[group]["name"] == option


@pytest.mark.parametrize("choice", [x for x in CHOICES if x.startswith(("model=", "data="))])
def test_a_config_file_repeats_no_default_wrongly(choice):
    group = choice.partition("=")[0]
    keys = resolved(config(choice))[group]
    parameters = inspect.signature(get_object(keys["_target_"])).parameters
    for key in set(keys) & set(parameters) - {"name", "n_components", "random_state"}:
        if parameters[key].default not in (None, inspect.Parameter.empty):
            assert as_plain(parameters[key].default) == keys[key], key


def test_a_model_s_config_leaves_out_what_it_cannot_use():
    plain = resolved(config("model=posterior"))
    assert resolved(config("model=posterior", "solver=linear", "lam_grid=fine")) == plain
    assert {"solver", "lam_grid"} <= set(resolved(config("model=posterior", "versus=free")))
    assert set(resolved(config("model=matched"))) - set(plain) == {"lam_grid"}


@pytest.mark.parametrize("model", [None, PosteriorConnectivity(), MatchedConnectivity()], ids=str)
def test_a_saved_result_comes_back_whole(model, tmp_path):
    data = simulate(6, 10, n_animals=3)
    result = quick(
        data,
        model=model,
        cv=THREE_FOLDS,
        animals="separate",
        stability=3,
        permutations=1,
        shuffles=1,
    )
    result.save(tmp_path, figures=False)
    loaded, X = load_run(tmp_path), result.dataset.X
    assert_same(result, loaded)
    assert str(loaded) == str(result)
    for model in (loaded.model, load_model(tmp_path)):
        assert model.predict(X) == pytest.approx(result.model.predict(X))
    stored = pd.read_csv(tmp_path / "gains.csv")
    assert stored["gain"].to_numpy() == pytest.approx(result.model[-1].connectivity_.diagonal()[:6])
    assert {path.stem for path in tmp_path.glob("*.csv")} == set(result.tables)


def test_the_stored_factors_are_the_circuit_on_scaled_inputs(tmp_path):
    result = quick(DATA, preprocess="rms").save(tmp_path, figures=False)
    factors = np.load(tmp_path / "factors.npz")
    Z = (
        np.diag(factors["z_base"])
        + (factors["z_modes"].T * factors["z_weights"]) @ factors["z_modes"]
    )
    assert result.model.transform(DATA.X) == pytest.approx(
        DATA.X @ Z.T / np.sqrt(np.mean(DATA.X**2))
    )
    assert tuple(factors["channels"]) == DATA.input.channels


def test_a_new_step_s_findings_are_stored_with_no_change_to_the_format(tmp_path):
    table = pd.DataFrame(
        {"name": ["=a", None], "n": [1, 2], "x": [np.nan, 0.1], "ok": [True, False]}
    )
    step = Findings(
        metrics={"mine": 1.5, "absent": None},
        tables={"mine": table, "empty": table[:0]},
        arrays={"mine": np.eye(2)},
        texts={"mine": "A sentence."},
        notes=["A note."],
    )
    result = quick(DATA, lam_grid="fixed")
    result = replace(result, findings=result.findings | step).save(tmp_path, figures=False)
    assert_same(result, load_run(tmp_path))
    assert "absent" not in result.metrics
    assert list(pd.read_csv(tmp_path / "mine.csv")["n"]) == [1, 2]
    quick(DATA, lam_grid="fixed").save(tmp_path, figures=False)
    assert not (tmp_path / "mine.csv").exists()


def test_changing_a_table_leaves_the_result_alone():
    result = quick(DATA, lam_grid="fixed")
    result.tables["gains"].drop(columns="gain", inplace=True)
    assert "gain" in result.tables["gains"]


def test_only_repeats_of_one_warning_are_merged():
    texts = [f"The fit of this model {end}." for end in ("is slow", "is odd", "lost 3", "lost 7")]

    class Doubtful(Gain):
        def fit(self, X, y):
            for text in (*texts, f"The input sums to {X.sum():.6f}."):
                warnings.warn(text, ConnfitWarning, stacklevel=1)
            return super().fit(X, y)

    found = quick(DATA, model=Doubtful(), lam_grid=1.0).warnings
    assert [line.partition(" (")[0] for line in found[:4]] == texts
    assert sum("The input sums to" in line for line in found) == 1


def test_the_methods_paragraph_is_stored(tmp_path):
    result = quick(DATA, lam_grid="fixed").save(tmp_path, figures=False)
    assert f"connfit {connfit.__version__}" in result.methods
    assert load_run(tmp_path).methods == result.methods


def test_a_result_prints_displays_and_plots():
    result = quick(DATA, model=PosteriorConnectivity())
    assert repr(result) == str(result)
    assert "10 stimuli (odour 1 to odour 10)" in str(result)
    assert "Simulated" in result._repr_html_() or "simulated" in result._repr_html_()
    assert isinstance(result.figure(result.figure_names[0]), Figure)
    with pytest.raises(InputError, match="Choose from"):
        result.figure("lambda_curve")


def test_names_stay_text_in_tables_and_on_the_terminal(tmp_path):
    names = ["=1+1", "-x", "to", "\x1b[2J", *"abcd"]
    result = quick(DATA.replace(input_channels=names), model=PosteriorConnectivity())
    result.save(tmp_path, figures=False)
    table = pd.read_csv(tmp_path / "lateral_weights.csv")
    assert list(table.columns[1:3]) == list(table.iloc[:2, 0]) == ["'=1+1", "'-x"]
    assert list(load_run(tmp_path).tables["lateral_weights"].columns) == ["to", *names]
    assert "\x1b" not in str(replace(result, name=names[3]))


def test_saving_again_leaves_nothing_of_the_earlier_run_and_nothing_else_is_touched(tmp_path):
    mine = [tmp_path / name for name in ("mine.csv", "figures/mine.png", "animals/fly.csv")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("kept")
    quick(DATA, model=PosteriorConnectivity()).save(tmp_path, figures=False)
    quick(DATA, lam_grid="fixed").save(tmp_path, figures=False)
    assert not (tmp_path / "predicted_responses.csv").exists()
    assert [path.read_text() for path in mine] == ["kept"] * 3
    for name in ("details.npz", "metrics.json"):
        (tmp_path / name).write_bytes(b"")
        with pytest.raises(InputError, match="damaged or incomplete"):
            load_run(tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "config.yaml").touch()
    with pytest.raises(InputError, match="Choose another folder"):
        quick(DATA, lam_grid="fixed").save(tmp_path / "other")


def test_a_model_that_cannot_be_stored_costs_only_itself(tmp_path):
    result = quick(DATA, model=Gain(), lam_grid=1.0)
    result.model[-1].hook = lambda: None
    with pytest.warns(ConnfitWarning, match="could not be stored"):
        result.save(tmp_path, figures=False)
    with pytest.warns(ConnfitWarning, match="without its model"):
        assert load_run(tmp_path).metrics == result.metrics


def test_a_run_loaded_without_its_model_keeps_it_when_saved_back(tmp_path):
    quick(DATA, model=Gain(), lam_grid=1.0).save(tmp_path, figures=False)
    with pytest.warns(ConnfitWarning, match="without its model"):
        load_run(tmp_path).save(tmp_path, figures=False)
    assert isinstance(load_model(tmp_path, [Gain])[-1], Gain)


def test_the_second_model_s_lambda_is_recorded_and_one_channel_is_enough():
    result = quick(
        DATA.X[:, :1],
        DATA.y,
        model=PosteriorConnectivity(),
        versus=FreeConnectivity(7.0),
        lam_grid=None,
    )
    assert result.config["versus"]["lam_grid"]["values"] == [7.0]


def test_a_run_on_a_given_data_set_records_it_and_saves_its_model(tmp_path):
    data = DATA.replace(name="mine", planted=None)
    result = quick_run(tmp_path, dataset=data)
    assert load_run(tmp_path).config["data"] == {"name": "mine"}
    assert load_model(tmp_path).predict(data.X) == pytest.approx(result.model.predict(data.X))


def test_scikit_learn_s_global_settings_change_nothing():
    plain = quick(DATA, cv=THREE_FOLDS)
    with config_context(transform_output="pandas", enable_metadata_routing=True):
        result = quick(DATA, cv=THREE_FOLDS)
        assert result.metrics["r2_test"] == plain.metrics["r2_test"]
        assert not set(result.warnings) - set(plain.warnings)
        similarity = result.model.predict_similarity(DATA.X)
        assert result.model.score(DATA.X, DATA.y) == pytest.approx(plain.metrics["r2_train"])
    assert similarity == pytest.approx(plain.model.predict_similarity(DATA.X))


def test_fits_side_by_side_give_the_same_result_and_lose_no_warning(monkeypatch):
    settings = {"model": FreeConnectivity(max_iter=1), "cv": THREE_FOLDS, "shuffles": 3}
    alone = quick(DATA, **settings)
    monkeypatch.setattr(threads, "_SHARED", 0)
    with threadpool_limits(2):
        shared = quick(DATA, **settings)
    assert shared.metrics | {"fit_seconds": 0} == alone.metrics | {"fit_seconds": 0}
    pd.testing.assert_frame_equal(shared.tables["claims"], alone.tables["claims"])
    assert len(shared.warnings) == len(alone.warnings) > 0


def test_the_library_imports_neither_hydra_nor_mlflow(tmp_path):
    code = f"""
import sys, connfit
result = connfit.analyse(connfit.simulate(6, 8), model=connfit.PosteriorConnectivity())
result.save({str(tmp_path)!r}, figures=False)
connfit.compare(result, connfit.load_run({str(tmp_path)!r}))
print([name for name in ("hydra", "omegaconf", "mlflow", "matplotlib") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


# From the bottom up. A module may import only from its own layer and from those before it.
LAYERS = [
    *("config", "findings", "solvers", "estimators", "data", "io", "change", "evaluation"),
    *("circuit", "post", "steps", "result", "storage", "report", "api", "comparison", "harness"),
]


def layer_of(name):
    """The small helpers at the top of the package lie below everything."""
    if name == "errors" or name.startswith("_"):
        return -1
    return LAYERS.index(name)


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        yield from (name.split(".")[1] for name in modules if name.startswith("connfit."))


def test_imports_point_one_way():
    root, upward = Path(connfit.__file__).parent, set()
    for path in root.rglob("*.py"):
        package = path.relative_to(root).parts[0].removesuffix(".py")
        if package in ("__init__", "__main__"):
            continue
        for imported in imported_layers(path):
            # A package that is missing from LAYERS fails here too.
            if layer_of(imported) > layer_of(package):
                upward.add((path.relative_to(root).as_posix(), imported))
    assert upward == set()
