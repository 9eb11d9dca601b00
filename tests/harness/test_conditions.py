"""``connfit conditions``, on simulated files of which two share a circuit."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from connfit import compare_conditions, load_files
from tests.running import TINY, client, connfit, tracked

OUTPUTS = ("before.csv", "again.csv", "after.csv")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("conditions"), np.random.default_rng(0)
    features = rng.normal(size=(20, 4))
    gains = ([1, 1, 1, 1], [2, 0.3, 1, 1], [2, 0.3, 1, 1], [0.3, 2, 1, 1])
    for name, gain in zip(("in.csv", *OUTPUTS), gains, strict=True):
        values = (features * gain) @ rng.normal(size=(4, 80)) + 0.1 * rng.normal(size=(20, 80))
        frame = pd.DataFrame(values).rename(index="odour{}".format).add_prefix(name[:2])
        frame.to_csv(folder / name)
    files = ["data=files", "data.input=in.csv", f"data.output={','.join(OUTPUTS)}"]
    connfit(folder, "-m", *files, *TINY[3:], "model=posterior", "tracking=none")
    return folder


@pytest.fixture
def copy(swept, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(swept, tmp_path / "copy"))
    return next(Path().glob("outputs/sweeps/*"))


def test_the_last_sweep_gives_the_library_s_table_a_figure_and_an_mlflow_run(copy):
    said = connfit(Path.cwd(), "conditions")
    table = pd.read_csv(copy / "conditions.csv")
    datasets = [load_files("in.csv", name) for name in OUTPUTS]
    expected = compare_conditions({data.name: data for data in datasets})
    for column in ("agreement", "p_differ", "delta_transfer"):
        assert table[column].tolist() == pytest.approx(expected[column].tolist())
    assert "before" in table["first"][0] and "after" in table["second"][1]
    assert table["p_differ"][1] <= 0.05 < table["p_differ"][0]
    assert f"{table['agreement'][1]:.3f} (" in said

    assert said.endswith(expected.attrs["conclusion"].splitlines()[-1] + "\n")

    (run,) = tracked(Path.cwd())
    assert "before" in run.data.tags["mlflow.note.content"]
    assert run.info.status == "FINISHED"
    assert run.data.params["condition_3"] == table["second"][1]
    assert run.data.metrics["agreement_1_3"] == pytest.approx(table["agreement"][1])
    sent = {entry.path for entry in client(Path.cwd()).list_artifacts(run.info.run_id)}
    assert sent == {"conditions.csv", "conditions.png"}


def test_a_default_condition_is_named_beside_the_others(tmp_path, recordings):
    sweep = ["data=pashkovski2020", "data.layer=2,3", "model=posterior", "tracking=none"]
    connfit(tmp_path, "-m", *sweep, *TINY[3:])
    said = connfit(tmp_path, "conditions", "--no-tracking")
    assert "The changes of geometry in data.layer=2 and data.layer=3" in said


def test_changed_data_and_a_single_data_set_are_refused(copy):
    assert "all on one data set" in connfit(Path.cwd(), "conditions", copy / "0", code=1)
    shutil.copy("again.csv", "after.csv")
    assert "2 have changed" in connfit(Path.cwd(), "conditions", code=1)


def test_the_user_s_own_table_is_refused_before_the_data_are_loaded(copy):
    Path("conditions.csv").write_text("mouse,condition")
    Path("in.csv").unlink()
    said = connfit(Path.cwd(), "conditions", "--out", ".", code=1)
    assert "conditions.csv" in said and "--out" in said
    assert Path("conditions.csv").read_text() == "mouse,condition"


@pytest.mark.parametrize("nested", [False, True])
def test_a_stored_config_calls_no_other_code_unless_it_is_trusted(copy, nested, monkeypatch):
    module = f"own_source_{nested}"
    Path(f"{module}.py").write_text(
        "from connfit import load_files\nopen('called', 'w').close()\nname = lambda: 'in.csv'"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    config = yaml.safe_load((copy / "0" / "config.yaml").read_bytes())
    target = f"{module}.name" if nested else f"{module}.load_files"
    config["data"] |= {"input": {"_target_": target}} if nested else {"_target_": target}
    (copy / "0" / "config.yaml").write_text(yaml.safe_dump(config))
    assert "--trust" in connfit(Path.cwd(), "conditions", code=1)
    assert not Path("called").exists()
    connfit(Path.cwd(), "conditions", "--trust", target, "--no-tracking")
    assert Path("called").exists() and (copy / "conditions.csv").exists()
    assert not Path("outputs/mlflow.db").exists()
