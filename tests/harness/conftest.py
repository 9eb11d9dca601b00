import shutil
from pathlib import Path

import pytest

from tests.running import forks


@pytest.fixture(scope="session")
def empty_store():
    return forks() / "mlflow.db"


@pytest.fixture
def lab(tmp_path, empty_store, monkeypatch):
    """A working directory with an empty store, and a user's own model and its config."""
    (tmp_path / "outputs").mkdir()
    shutil.copy(empty_store, tmp_path / "outputs")
    shutil.copy(Path(__file__).with_name("troubled.py"), tmp_path)
    (tmp_path / "conf" / "model").mkdir(parents=True)
    (tmp_path / "conf" / "model" / "troubled.yaml").write_text(
        "name: troubled\n_target_: troubled.Troubled\ntrouble: none\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return tmp_path
