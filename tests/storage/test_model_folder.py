"""The stored model: who can load it, what is trusted, and what is never replaced."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from connfit import FreeConnectivity, InputError, Preprocessor, analyse, load_model
from connfit.estimators.pipeline import CircuitPipeline
from connfit.storage.model import save_model
from connfit.storage.records import read_versioned, write_json

STORED = Path(__file__).parents[1] / "stored" / "format1"
X, Y = np.random.default_rng(0).normal(size=(2, 8, 5))


class Mine(FreeConnectivity):
    pass


def fitted(cls=FreeConnectivity):
    return CircuitPipeline([("preprocess", Preprocessor()), ("model", cls(lam=10.0))]).fit(X, Y)


def test_connfit_and_mlflow_load_it_and_it_is_laid_out_as_mlflow_s_own(tmp_path):
    import mlflow.pyfunc
    import mlflow.sklearn

    model, folder = fitted(), tmp_path / "model"
    save_model(model, folder)
    for loaded in (
        load_model(folder),
        load_model(tmp_path),
        mlflow.sklearn.load_model(str(folder)),
        mlflow.pyfunc.load_model(str(folder)),
    ):
        assert np.array_equal(loaded.predict(X), model.predict(X))
    mlflow_s = STORED / "free" / "model"
    assert {path.name for path in folder.iterdir()} == {path.name for path in mlflow_s.iterdir()}
    new, old = (yaml.safe_load((path / "MLmodel").read_bytes()) for path in (folder, mlflow_s))
    assert new.keys() == {*old, "signature"}
    for flavor, entries in old["flavors"].items():
        assert new["flavors"][flavor].keys() == entries.keys()


@pytest.mark.parametrize("name", ["free", "diagonal", "lowrank"])
def test_a_model_of_the_first_release_gives_its_circuit(name):
    inputs, factors = np.load(STORED / "inputs.npy"), np.load(STORED / name / "factors.npz")
    modes = factors["z_modes"]
    Z = np.diag(factors["z_base"]) + (modes.T * factors["z_weights"]) @ modes
    expected = inputs @ Z / np.sqrt(np.mean(inputs**2))
    assert load_model(STORED / name).transform(inputs) == pytest.approx(expected)


def test_a_class_of_one_s_own_is_loaded_only_when_trusted(tmp_path):
    save_model(fitted(Mine), tmp_path / "model")
    name = f"{Mine.__module__}.Mine"
    assert name in (tmp_path / "model" / "MLmodel").read_text()
    with pytest.raises(InputError, match=rf"trusted=\['{name}'\]"):
        load_model(tmp_path)
    for trusted in ([Mine], [name], Mine, name):
        assert type(load_model(tmp_path, trusted)[-1]) is Mine


@pytest.mark.parametrize(
    "name",
    ["connfit.storage.model.Path", "connfit.storage.model.save_model", "connfit.nowhere.Model"],
)
def test_a_name_inside_connfit_is_not_trusted_unless_it_is_an_estimator(name, tmp_path):
    save_model(fitted(), tmp_path / "model")
    path = tmp_path / "model" / "model.skops"
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        schema = json.loads(old.read("schema.json"))
        schema["__module__"], _, schema["__class__"] = name.rpartition(".")
        for member in old.namelist():
            new.writestr(member, json.dumps(schema) if "schema" in member else old.read(member))
    with pytest.raises(InputError, match=f"does not know: {name}"):
        load_model(tmp_path)


def test_no_folder_is_replaced(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "MLmodel").write_text("mine")
    with pytest.raises(FileExistsError):
        save_model(fitted(), tmp_path / "model")
    assert [path.read_text() for path in (tmp_path / "model").iterdir()] == ["mine"]


@pytest.mark.parametrize("named", [False, True])
def test_pyfunc_has_a_signature_and_takes_named_columns_by_name(named, tmp_path):
    import mlflow.pyfunc

    frame = pd.DataFrame(X, columns=list("abcde"))
    output = np.column_stack([Y, X[:, :2]])
    result = analyse(frame if named else X, output, lam_grid="fixed", shuffles=0, boxed=False)
    save_model(result.model, tmp_path / "model")
    pyfunc = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    expected = result.model.predict(X)
    assert pyfunc.metadata.signature.outputs.inputs[0].shape == (-1, expected.shape[1])
    assert pyfunc.predict(X) == pytest.approx(expected)
    assert pyfunc.predict(frame[list("edcba")] if named else frame) == pytest.approx(expected)
    with pytest.raises(mlflow.MlflowException, match="5"):
        pyfunc.predict(X[:, :4])


def test_what_cannot_be_stored_or_loaded_is_said(tmp_path):
    model = fitted()
    model[-1].link_ = lambda x: x
    with pytest.raises(InputError, match="could not be stored"):
        save_model(model, tmp_path / "model")
    with pytest.raises(InputError, match="no stored model"):
        load_model(tmp_path)
    save_model(fitted(), tmp_path / "model")
    path = tmp_path / "model" / "model.skops"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)


def test_neither_mlflow_nor_hydra_is_imported(tmp_path):
    code = (
        "import sys; from connfit.storage.model import *; "
        "save_model(load_model(sys.argv[1]), sys.argv[2]); "
        "print(sorted({'mlflow', 'hydra'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, STORED / "free", tmp_path / "model"]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_records_of_every_version_up_to_the_newest_open(tmp_path):
    path = tmp_path / "record.json"
    for found in (1, 2):
        write_json(path, {"format_version": found, "λ": 1.5})
        assert read_versioned(path, 2) == {"format_version": found, "λ": 1.5}
    with pytest.raises(InputError, match="Upgrade connfit"):
        read_versioned(path, 1)
    for damaged in (b'{"format_ver', b"", b"[]", b"{}", b"\xff\xfe\x00"):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_versioned(path, 2)
