"""The manual's examples run, and its reference is complete."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from omegaconf import OmegaConf

from connfit._flat import flattened
from experiments.manual import BLOCK, is_example, run_examples, with_outputs
from tests.running import CHOICES, SMALL, composed, environment, python, quick_run, shell

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SAMPLES = (
    "bhandawat2007_firing_rates.csv",
    "chae2019_tufted_fov3.mat",
    "kriegeskorte_92_brainRDMs.mat",
    "manning2024_v1_v2.npz",
    "si2019_Data S1.csv",
    "si2019_ORN_Dose_Response_Fig2A.xlsx",
    "si2019_doseResponseData_v73.mat",
)


def examples_of(page):
    """The page's code, and the files that it asks the reader to save."""
    blocks = BLOCK.finditer(page.read_text("utf-8"))
    return "".join(block["text"] for block in blocks if block["file"] or is_example(block))


def run_script(language, script, folder):
    said = (python if language == "python" else shell)(folder, script)
    assert not re.search("Not in MLflow|could not be stored|do not yet load", said)
    return said


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, request):
    code, text = examples_of(page), page.read_text("utf-8")
    for sample in filter(code.__contains__, SAMPLES):
        shutil.copy(request.getfixturevalue("samples") / sample, tmp_path)
    if re.search("chae2019|pashkovski2020", code):
        request.getfixturevalue("recordings")
    outputs = run_examples(text, tmp_path, run_script)
    assert with_outputs(text, outputs) == text, "Run python -m experiments.manual."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_is_of_a_kind_that_is_run(page):
    openings = re.findall(r"^```(\w*)$", page.read_text("utf-8"), re.MULTILINE)[::2]
    assert len(openings) == len(BLOCK.findall(page.read_text("utf-8")))


def test_the_notebook_runs_and_finds_what_it_planted(tmp_path, monkeypatch):
    notebook = nbformat.read(ROOT / "docs" / "notebook.ipynb", as_version=4)
    checks = (
        "modes = change.tables['tested_modes']",
        "assert list((modes.gain_low < [1.8, 0.5]) & ([1.8, 0.5] < modes.gain_high)) == [1, 1]",
        "assert connfit.describe_change(no_circuit).outcome == 'unchanged'",
    )
    notebook.cells.append(nbformat.v4.new_code_cell("\n".join(checks)))
    monkeypatch.setenv("PATH", environment()["PATH"])
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


def documented():
    text = "".join(page.read_text("utf-8") for page in PAGES if page.parent.name == "docs")
    text = re.sub(r"^```.*?^```", "", text, flags=re.DOTALL | re.MULTILINE)
    return {word for quoted in re.findall("`([^`\n]+)`", text) for word in re.split("[=,]", quoted)}


def test_every_option_and_key_is_documented():
    names = {choice.partition("=")[2] for choice in CHOICES}
    for choice in CHOICES:
        keys = flattened(OmegaConf.to_container(composed(choice)))
        names |= {
            re.sub(r"^data\.\w*options\.", "", key).replace("versus.", "model.") for key in keys
        }
    assert {
        name for name in names - documented() if not name.endswith(("_target_", ".name"))
    } == set()


def test_every_metric_is_documented(tmp_path):
    costly = [
        "analysis.boxed=true",
        "versus=diagonal",
        "uncertainty.permutations=1",
        "uncertainty.stability=2",
    ]
    known = documented()
    others = ["model=matched", "versus=posterior", "data.n_animals=3", "animals=separate"]
    runs = (costly, ["model=posterior", "cv.n_repeats=2"], others)
    for name in {name for more in runs for name in quick_run(tmp_path, *SMALL, *more).metrics}:
        bare = re.sub("_(low|high)$", "", name)
        forms = {name, bare, re.sub("identity|scaled|blind|strength|ridge|versus", "NAME", bare)}
        forms |= {re.sub(r"_(\d+|mean)$", end, bare) for end in ("_i", "_k")}
        forms |= {x.replace("zdiag_", "diag_").replace("boxed_fair_", "boxed_") for x in forms}
        forms |= {f"{start}_NAME" for start, _, end in [name.partition("_")] if end in known}
        forms |= {f"MEASURE_{end}" for start, _, end in [name.rpartition("_")] if start in known}
        assert forms & known, name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
