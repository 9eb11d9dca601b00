import json
import os
from pathlib import Path

import pytest

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
# The tests' matrices are small, and each core has a test process of its own.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_folder(name):
    folder = SHARED / "data" / name
    if not folder.is_dir():
        pytest.skip(f"real recordings are not in ../shared/data/{name}")
    return folder


@pytest.fixture(scope="session")
def samples():
    """The folder of sample files as labs save them."""
    return shared_folder("samples")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public recordings, as CONNFIT_DATA would name it."""
    return shared_folder("pyrfume-data")


@pytest.fixture
def recordings(public_data, monkeypatch):
    monkeypatch.setenv("CONNFIT_DATA", str(public_data))


@pytest.fixture(scope="session")
def reference():
    if not (SHARED / "reference.json").is_file():
        pytest.skip("the reference values are not in ../shared/reference.json")
    return json.loads((SHARED / "reference.json").read_bytes())


@pytest.fixture(autouse=True)
def forget_shared_work():
    """No test may be given work that another did, perhaps with a patched solver."""
    from connfit.steps import cache

    cache.forget()
