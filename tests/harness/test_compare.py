"""``connfit compare`` and the named studies."""

import json
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from omegaconf import OmegaConf

from connfit import InputError, PosteriorConnectivity, analyse, simulate
from connfit.harness.compare import compare, conclude_study, print_table
from connfit.harness.folder import read_result
from connfit.harness.run import run
from connfit.report import drawing
from tests.running import TINY, config, connfit, shell

STORED = Path(__file__).parents[1] / "stored" / "format1"


@pytest.fixture(scope="module")
def saved():
    """Save a tiny run. Each model's config is composed once, since that is the slow part."""
    configs = {}

    def save(folder, model, *changes, dataset=None):
        if model not in configs:
            configs[model] = config(*TINY, f"model={model}", "uncertainty.shuffles=1")
        return run(
            OmegaConf.merge(configs[model], OmegaConf.from_dotlist(changes)), folder, dataset
        )

    return save


@pytest.fixture(scope="module")
def sweep(saved, tmp_path_factory):
    """A folder with two models at two seeds, and the results by model and seed."""
    folder = tmp_path_factory.mktemp("sweep")
    return folder, {
        (model, seed): saved(folder / f"{model}{seed}", model, f"seed={seed}")
        for model in ("free", "posterior")
        for seed in (0, 1)
    }


@pytest.fixture
def plotted(monkeypatch):
    """The texts and the intervals of the last figure that was saved."""
    seen, rendered = SimpleNamespace(), drawing.rendered

    def spy(figure, *options):
        seen.texts = [x.get_text() for x in figure.findobj(lambda x: hasattr(x, "get_text"))]
        lines = (line for x in figure.findobj(LineCollection) for line in x.get_segments())
        seen.intervals = [line[:, 0].tolist() for line in lines if len(line)]
        return rendered(figure, *options)

    monkeypatch.setattr(drawing, "rendered", spy)
    return seen


def test_seeds_are_aggregated_and_each_seeds_runs_are_paired(sweep, tmp_path, capsys, plotted):
    folder, results = sweep
    scores = {key: result.metrics["r2_test"] for key, result in results.items()}
    compare([folder], None, tmp_path)
    table = pd.read_csv(tmp_path / "compare.csv")
    assert list(table.columns[:3]) == ["model", "runs", "r2_test"]
    free = [scores["free", 0], scores["free", 1]]
    assert table.loc[0, ["r2_test", "r2_test_sd"]].tolist() == pytest.approx(
        [np.mean(free), np.std(free, ddof=1)]
    )
    assert np.isnan(table.loc[1, "lam_relative"])
    pairs = pd.read_csv(tmp_path / "compare_paired.csv")
    assert list(pairs["paired_with"]) == ["model=free seed=0", "model=free seed=1"]
    gains = [scores["posterior", seed] - scores["free", seed] for seed in (0, 1)]
    assert pairs["delta_r2_test"].tolist() == pytest.approx(gains)
    said = capsys.readouterr().out
    assert f"{gains[0]:+.3f} ({pairs['delta_r2_test_low'][0]:+.3f} to" in said
    assert "Warning" not in said
    assert (tmp_path / "compare.png").read_bytes()[1:4] == b"PNG"
    assert {"Simulated data", "paired difference in R², with 95% interval"} <= set(plotted.texts)
    ends = pairs[["delta_r2_test_low", "delta_r2_test_high"]].to_numpy().tolist()
    ends += [[x.metrics["r2_test_low"], x.metrics["r2_test_high"]] for x in results.values()]
    assert all(pytest.approx(interval) in plotted.intervals for interval in ends)
    tables, conclusion = said.split("Wrote")
    assert max(map(len, tables.splitlines())) <= 80
    best = table.loc[table["r2_test"].idxmax()]
    assert f"model={best['model']} has the highest held-out R², {best['r2_test']:.3f}" in conclusion
    compare([folder / "free0", folder / "posterior1"], None, tmp_path)
    assert "different folds" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "compare_paired.csv").empty


def test_a_mistyped_folder_or_metric_is_an_error(sweep, tmp_path):
    with pytest.raises(InputError, match=r"typo: there is no folder"):
        compare([sweep[0], tmp_path / "typo"], None, tmp_path)
    with pytest.raises(InputError, match="no finished runs"):
        compare([sweep[0], tmp_path], None, tmp_path)
    with pytest.raises(InputError, match="Choose from"):
        compare([sweep[0]], ["r2_tset"], tmp_path)


def test_different_data_are_named_and_flagged(saved, tmp_path, capsys, plotted):
    for seed, name in enumerate(["=1+1", "[red]$x^$[/red]"]):
        saved(tmp_path / str(seed), "free", dataset=simulate(6, 8, seed=seed).replace(name=name))
    frame = pd.DataFrame(simulate(6, 8).X, index=list("abcdefgh"), columns=list("uvwxyz"))
    frame.rename_axis("stimulus").to_csv(tmp_path / "in.csv")
    files = ["data=files", f"data.input={tmp_path}/in.csv", f"data.output={tmp_path}/in.csv"]
    own = run(config(*TINY[2:], "uncertainty.shuffles=1", *files), tmp_path / "2")
    compare([tmp_path], None, None)
    said = capsys.readouterr().out
    assert "different data" in said and "connfit conditions" in said
    assert "[red]$x^$[/red]" in said
    names = pd.read_csv(tmp_path / "compare.csv")["data"]
    assert (names[0], names[2]) == ("'=1+1", own.texts["data_name"])
    assert "data==1+1 (simulated)" in plotted.texts
    assert (
        f"data={own.texts['data_name']}" in plotted.texts and "Simulated data" not in plotted.texts
    )


def test_old_folders_and_runs_from_python_can_be_mixed_with_a_commands(sweep, tmp_path):
    analyse(simulate(6, 8), model=PosteriorConnectivity()).save(tmp_path / "python", figures=False)
    compare([STORED / "free", sweep[0] / "free0", tmp_path / "python"], None, tmp_path)
    assert pd.read_csv(tmp_path / "compare.csv")["runs"].tolist() == [1, 1, 1]
    pair = pd.read_csv(tmp_path / "compare_paired.csv").iloc[-1]
    free = read_result(STORED / "free")["metrics"]["r2_test"]
    posterior = sweep[1]["posterior", 0].metrics["r2_test"]
    assert pair["delta_r2_test"] == pytest.approx(posterior - free)


def test_a_wide_table_is_split_to_fit_and_loses_nothing(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    values = {f"metric_{i}": [i + 0.125, -1e-20] for i in range(1, 9)}
    print_table(pd.DataFrame({"run": ["first", "second"]} | values).set_index("run"))
    said = capsys.readouterr().out
    assert max(map(len, said.splitlines())) <= 50
    assert all(f"{i}.125" in said for i in range(1, 9))
    assert said.count("second") == 2


def test_the_runs_report_formats_are_those_of_the_figure(saved, tmp_path):
    saved(tmp_path / "0", "posterior", "report.formats=[pdf,svg]")
    compare([tmp_path], None, None)
    conclude_study("models", tmp_path)
    for name in ("compare", "models"):
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert "<svg" in (tmp_path / f"{name}.svg").read_text("utf-8")


def test_the_hint_after_a_sweep_opens_that_sweep(tmp_path):
    said = connfit(tmp_path, "-m", *TINY, "data.noise=0.25,0.75", "output_dir=my runs")
    to_compare, to_browse = re.findall("`(.*?)`", said.splitlines()[-1])
    shell(tmp_path, to_compare)
    table = pd.read_csv(next(tmp_path.glob("my runs/sweeps/*/compare.csv")))
    assert list(table["data.noise"]) == [0.25, 0.75]
    assert shlex.split(to_browse) == ["connfit", "ui", "--output-dir", "my runs"]


def test_the_last_sweep_is_the_one_that_ran_last_whatever_its_name(tmp_path):
    job = json.loads((STORED / "free" / "job.json").read_bytes())
    for name, model, started in (("zebra", "free", 1000), ("aardvark", "diagonal", 2000)):
        folder = shutil.copytree(STORED / model, tmp_path / "outputs" / "sweeps" / name / "0")
        (folder / "job.json").write_text(json.dumps(job | {"started": started}))
    assert "in outputs/sweeps/aardvark." in connfit(tmp_path, "compare")
    connfit(tmp_path, "-m", *TINY, "tracking=none", "hydra.sweep.dir=elsewhere")
    assert "in elsewhere." in connfit(tmp_path, "compare")


@pytest.mark.parametrize("name", ["compare.csv", "compare_paired.csv", "compare.png"])
def test_a_file_of_the_user_s_is_refused_before_any_work(name, sweep, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}.*--out"):
        compare([sweep[0]], None, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert (tmp_path / name).read_text() == "mine"
    assert capsys.readouterr().out == ""


def test_connfit_s_own_table_is_replaced_until_the_user_edits_it(sweep, tmp_path):
    compare([sweep[0] / "free0"], None, tmp_path)
    compare([sweep[0]], None, tmp_path)
    assert len(pd.read_csv(tmp_path / "compare.csv")) == 2
    with (tmp_path / "compare.csv").open("a") as table:
        table.write("my note")
    with pytest.raises(InputError, match=r"compare\.csv"):
        compare([sweep[0]], None, tmp_path)


def test_a_study_that_would_replace_a_file_of_the_user_s_does_not_start(tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here" / "models.csv").write_text("mine")
    study = ["study=models", "hydra.sweep.dir=here", "tracking=none"]
    assert "models.csv" in connfit(tmp_path, "-m", *TINY, *study, code=1)
    assert (tmp_path / "here" / "models.csv").read_text() == "mine"
    assert not list(tmp_path.rglob("job.json"))


def test_a_sweep_over_ranks_ends_with_each_against_the_one_below(saved, tmp_path, capsys, plotted):
    scores = [
        saved(tmp_path / str(rank), "lowrank", f"n_components={rank}").metrics["r2_test"]
        for rank in (1, 2, 3)
    ]
    compare([tmp_path], None, None)
    pairs = pd.read_csv(tmp_path / "compare_paired.csv")
    assert pairs["rank_below"].tolist() == [1, 2]
    assert pairs["delta_rank"].tolist() == pytest.approx(np.diff(scores))
    assert re.search(r"A fit of rank 3 is .* than rank 2 \(ΔR²", capsys.readouterr().out)
    assert "Minus the rank below" in plotted.texts


def concluded(study, folder):
    conclude_study(study, folder)
    assert (folder / f"{study}.png").read_bytes()[1:4] == b"PNG"
    return pd.read_csv(folder / f"{study}.csv")


def test_the_post_and_models_studies_give_verdicts_chance_and_baselines(sweep, tmp_path, capsys):
    for model in ("free", "posterior"):
        shutil.copytree(sweep[0] / f"{model}0", tmp_path / model)
    result = sweep[1]["posterior", 0]
    claims = concluded("post", tmp_path).query("run == 'simulated posterior'")
    assert list(claims["verdict"]) == list(result.tables["claims"]["verdict"])
    chance = result.tables["claims"]["chance"].dropna().tolist()
    assert chance and claims["chance"].dropna().tolist() == pytest.approx(chance)
    table = concluded("models", tmp_path).set_index("model")
    assert list(table.index) == ["free", "posterior"]
    assert table["r2_ridge"].tolist() == pytest.approx([result.metrics["r2_ridge"]] * 2)
    for name in ("r2_test_anchored", "delta_strength_low"):
        assert table.loc["posterior", name] == pytest.approx(result.metrics[name])
    assert f"{result.metrics['delta_ridge_anchored']:+.3f} (" in capsys.readouterr().out


@pytest.mark.parametrize(("model", "rows"), [("free", 2), ("posterior", 1)])
def test_the_validity_study_has_a_row_for_each_lam(model, rows, saved, tmp_path):
    for lam in (10, 0.01):
        saved(tmp_path / str(lam), model, f"lam_grid.value={lam}", "lam_grid.relative=true")
    table = concluded("validity", tmp_path)
    assert len(table) == table["align_u_mean"].nunique() == rows
    assert table["lam_relative"].notna().all() == (model == "free")


def test_the_recovery_study_averages_over_seeds(saved, tmp_path):
    cosines = {
        (noise, seed): saved(
            tmp_path / f"{noise}{seed}", "posterior", f"data.noise={noise}", f"data.seed={seed}"
        ).metrics["planted_cos_mean"]
        for noise in (0, 1)
        for seed in (0, 1)
    }
    means = [(cosines[noise, 0] + cosines[noise, 1]) / 2 for noise in (0, 1)]
    assert concluded("recovery", tmp_path)["planted_cos_mean"].tolist() == pytest.approx(means)


def test_the_matched_study_finds_a_planted_rotation_in_the_data_that_it_is_given(tmp_path):
    data = ["data.n_stimuli=24", "data.rotation=60", "data.noise=0.1", "uncertainty.shuffles=0"]
    tiny = [x for x in TINY if "n_stimuli" not in x]
    connfit(tmp_path, "-m", "+experiment=matched", "tracking=none", *tiny, *data)
    (folder,) = tmp_path.glob("outputs/sweeps/*")
    table = pd.read_csv(folder / "matched.csv").set_index("structure")
    assert list(table.index) == ["free", "symmetric", "psd", "orthogonal", "rotation", "diagonal"]
    gaps = (table["r2_responses"] - table["r2_responses"]["free"])[1:]
    assert table["delta_r2_responses"][1:].tolist() == pytest.approx(gaps.tolist())
    assert table["delta_r2_responses_high"]["psd"] < 0
    assert table["rotation_share"]["psd"] < 1e-6 < 0.2 < table["rotation_share"]["free"]
    assert table["r2_responses_ridge"].nunique() == 1
    assert len(pd.read_csv(folder / "matched_paired.csv").dropna()) == 15
    assert (folder / "matched.png").read_bytes()[1:4] == b"PNG"


def test_the_learning_curve_subsamples_the_user_s_files(tmp_path):
    data = simulate(10, 16, noise=0.1)
    for name, values in (("in.csv", data.X), ("out.csv", data.y)):
        frame = pd.DataFrame(values).rename(index="odour{}".format, columns="cell{}".format)
        frame.to_csv(tmp_path / name)
    files = ["data=files", "data.input=in.csv", "data.output=out.csv", "learning_curve.draws=5"]
    said = connfit(tmp_path, "+experiment=learning_curve", *files, *TINY[3:], "tracking=none")
    (folder,) = tmp_path.glob("outputs/sweeps/*")
    table = pd.read_csv(folder / "learning_curve.csv")
    assert list(table["size"][:4]) == [f"{n} stimuli" for n in (4, 8, 12, 16)]
    assert table["size"].iloc[-1] == "10 channels"
    assert table["r2_test"][3] == pytest.approx(read_result(folder / "0")["metrics"]["r2_test"])
    assert table["answer"][0] in said
    assert (folder / "learning_curve.png").read_bytes()[1:4] == b"PNG"
