"""Saving a run costs no file of the user's and no finished run, however it is cut short."""

import os
import shutil
import sys
import warnings
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connfit import InputError, PosteriorConnectivity, analyse, load_model, load_run, simulate
from connfit.findings import Findings
from connfit.storage.folder import TABLE_NAMES
from connfit.storage.records import whole_run

STORED = Path(__file__).parents[1] / "stored"
OLD_RUNS = ["format1/free", "format2/matched", "format3/matched"]


@pytest.fixture(scope="module")
def results():
    """Two runs, each with a table that the other lacks."""
    quick = {"bootstrap": 0, "shuffles": 0, "boxed": False}
    with warnings.catch_warnings(action="ignore"):
        first = analyse(simulate(6, 8), model=PosteriorConnectivity(), name="first", **quick)
        second = analyse(simulate(6, 8, seed=1), lam_grid=[1.0, 10.0], name="second", **quick)
    return first, second


def contents(folder):
    """The bytes of each file that is in view."""
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {x.as_posix(): (folder / x).read_bytes() for x in paths if x.parts[0][0] != "."}


def kept(folder):
    return sorted(folder.glob(".connfit/replaced/[!.]*"))


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my own {name}")
    return {name: f"my own {name}".encode() for name in names}


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "result.json",
        "scores.csv",
        "report.html",
        "model/weights.txt",
        "model",
        "figures",
    ],
)
def test_a_file_in_the_way_is_named_and_nothing_is_written(results, name, tmp_path):
    mine = plant(tmp_path, name)
    with pytest.raises(InputError, match=f"{name}, .*Choose another folder"):
        results[0].save(tmp_path, figures=False)
    assert contents(tmp_path) == mine
    assert len(list(tmp_path.iterdir())) == 1


def test_a_link_is_the_user_s_even_if_it_leads_to_the_same_bytes(results, tmp_path):
    results[0].save(tmp_path / "run", figures=False)
    (tmp_path / "run" / "scores.csv").rename(tmp_path / "paper.csv")
    (tmp_path / "run" / "scores.csv").symlink_to(tmp_path / "paper.csv")
    with pytest.raises(InputError, match=r"scores\.csv"):
        results[1].save(tmp_path / "run", figures=False)


def test_another_run_moves_the_earlier_one_aside_and_the_user_s_files_stay(results, tmp_path):
    first, second = results
    first.save(tmp_path, figures=False)
    earlier = contents(tmp_path)
    mine = plant(tmp_path, "notes.csv", "figures/mine.png", "animals/fly.csv")
    second.save(tmp_path, figures=False)
    assert [contents(folder) for folder in kept(tmp_path)] == [earlier]
    assert mine.items() <= contents(tmp_path).items()
    assert {path.stem for path in tmp_path.glob("*.csv")} == {*second.tables, "notes"}
    assert load_run(tmp_path).metrics == second.metrics
    assert set(first.tables) | set(second.tables) <= set(TABLE_NAMES)


def test_the_same_run_replaces_itself(results, tmp_path):
    results[0].save(tmp_path, figures=False)
    load_run(tmp_path).save(tmp_path, figures=False)
    assert kept(tmp_path) == []


def test_a_file_that_was_edited_is_the_user_s(results, tmp_path):
    first, second = results
    first.save(tmp_path, figures=False)
    plant(tmp_path, "scores.csv")
    before = contents(tmp_path)
    for result in results:
        with pytest.raises(InputError, match=r"scores\.csv"):
            result.save(tmp_path, figures=False)
    assert contents(tmp_path) == before

    # One that the new run does not need stays where it is.
    (tmp_path / "scores.csv").unlink()
    mine = plant(tmp_path, "predicted_responses.csv")
    second.save(tmp_path, figures=False)
    assert mine.items() <= contents(tmp_path).items()


@pytest.mark.filterwarnings("ignore::connfit.ConnfitWarning")
@pytest.mark.parametrize("old_run", OLD_RUNS)
@pytest.mark.parametrize("is_same_run", [True, False], ids=["itself", "another"])
def test_a_run_without_a_manifest_is_kept_whole(results, old_run, is_same_run, tmp_path):
    folder = shutil.copytree(STORED / old_run, tmp_path / "run")
    earlier = contents(folder)
    mine = plant(folder, "notes.csv", "figures/mine.png")
    result = load_run(folder) if is_same_run else results[0]
    result.save(folder, figures=False)
    assert [contents(place) for place in kept(folder)] == [earlier]
    assert mine.items() <= contents(folder).items()
    assert load_run(folder).metrics == result.metrics
    if not is_same_run:
        assert not (folder / "job.json").exists()
        assert not (folder / "animals").exists()


def test_a_manifest_cannot_name_a_file_outside_its_folder(results, tmp_path):
    results[0].save(tmp_path / "run", figures=False)
    shutil.copy(tmp_path / "run" / "scores.csv", tmp_path)
    manifest = tmp_path / "run" / ".connfit" / "run.sha256"
    manifest.write_text(manifest.read_text() + manifest.read_text().replace("  ", "  ../"))
    results[1].save(tmp_path / "run", figures=False)
    assert (tmp_path / "scores.csv").exists()


def test_a_file_system_without_links_gets_copies(results, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    for result in results:
        result.save(tmp_path, figures=False)
    assert [load_run(x).name for x in (*kept(tmp_path), tmp_path)] == ["first", "second"]


def save_until(step, ending, result, folder):
    """Save in a child process that ends before its ``step``th change to the folder.

    Return whether it came that far.
    """
    if (child := os.fork()) != 0:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
    steps = count()

    def end_at_step(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.rmdir", "os.link")
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (changes or writes) and next(steps) == step:
            if ending == "kill":
                os._exit(1)
            raise KeyboardInterrupt

    code = 2
    try:
        sys.addaudithook(end_at_step)
        result.save(folder, figures=False)
        code = int(next(steps) > step)
    except KeyboardInterrupt:
        code = 1
    finally:
        os._exit(code)


@pytest.mark.filterwarnings("ignore:This process.*fork")
@pytest.mark.parametrize(("ending", "is_same_run"), [("ctrl-c", True), ("kill", False)])
def test_a_save_that_ends_at_any_step_leaves_the_old_run_or_the_new(
    results, ending, is_same_run, tmp_path, monkeypatch
):
    """Each file is a few steps, so these runs have one table, and a model and page of a line."""

    def save_model(model, folder):
        folder.mkdir()
        (folder / "model.skops").write_text(model)

    def cut_down(result, table):
        findings = replace(result.findings, tables={table: result.tables[table]})
        return replace(result, findings=findings, model=result.name)

    monkeypatch.setattr("connfit.storage.folder.save_model", save_model)
    monkeypatch.setattr("connfit.api.load_model", lambda folder, _: stored_model(folder))
    monkeypatch.setattr(
        "connfit.report.page.write_report",
        lambda result, folder, _: (folder / "report.html").write_text(result.name),
    )
    old = cut_down(results[0], "predicted_responses")
    new = old if is_same_run else cut_down(results[1], "search")
    old.save(tmp_path / "start")
    mine = plant(tmp_path / "start", "notes.csv")

    def assert_is(result, folder):
        loaded = load_run(folder)
        assert (loaded.name, loaded.model) == (result.name, result.name)
        assert (loaded.metrics, loaded.config["model"]) == (result.metrics, result.config["model"])
        assert loaded.tables.keys() == result.tables.keys()
        np.testing.assert_array_equal(loaded.arrays["observed"], result.arrays["observed"])

    outcomes = []
    for step in count():
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(step))
        was_cut_short = save_until(step, ending, new, folder)
        outcomes.append(load_run(folder).name)
        present = old if outcomes[-1] == old.name else new
        assert_is(present, folder)
        if present is not old:
            assert_is(old, kept(folder)[0])
        if ending == "ctrl-c":
            assert (folder / "report.html").read_text() == present.name
        # Whatever was left, the next save mends it.
        new.save(folder)
        assert_is(new, folder)
        assert {path.stem for path in folder.glob("*.csv")} == {*new.tables, "notes"}
        assert mine.items() <= contents(folder).items()
        if not was_cut_short:
            break
    assert len(outcomes) > 40
    assert (outcomes[0], outcomes[-1]) == (old.name, new.name)


def stored_model(folder):
    return (whole_run(folder) / "model" / "model.skops").read_text()


def test_the_model_of_a_save_that_was_killed_in_mid_swap_loads(results, tmp_path, monkeypatch):
    first, second = results
    first.save(tmp_path, figures=False)

    def die(*_):
        raise SystemExit

    monkeypatch.setattr("connfit.storage.writing.link_or_copy", die)
    with pytest.raises(SystemExit):
        second.save(tmp_path, figures=False)
    assert type(load_model(tmp_path)[-1]) is type(second.model[-1])


def test_names_stay_text_in_a_spreadsheet_and_signed_numbers_stay_as_they_are(results, tmp_path):
    names = ["-90", "+1.5e3", "-ve", "=1+1", " @a", "'=b", "-1+2", "it's"]
    table = pd.DataFrame({"=name": names})
    findings = results[0].findings | Findings(tables={"mine": table})
    replace(results[0], findings=findings).save(tmp_path, figures=False)
    written = (tmp_path / "mine.csv").read_text("utf-8-sig").splitlines()
    assert written == ["'=name", "-90", "+1.5e3", "'-ve", "'=1+1", "' @a", "''=b", "'-1+2", "it's"]
