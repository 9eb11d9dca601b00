"""What the page says. test_layout.py opens it in a browser."""

import html
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from connfit import DiagonalConnectivity, MatchedConnectivity, load_run, simulate
from connfit.report import page
from connfit.report.options import ReportOptions

STORED = Path(__file__).parents[1] / "stored" / "format1"
ODD = ["<script>alert(1)</script>", r"$\frac{$", "{{ 7*7 }}", 'a & "b"', "香草"]


@pytest.fixture
def written(tmp_path):
    def write(result, figures=False):
        page.write_report(result, tmp_path, ReportOptions(figures))
        return (tmp_path / "report.html").read_text("utf-8")

    return write


def words(source, id=None):
    """The text of a page, or of the paragraph or section with an id."""
    if id:
        source = re.search(rf'<(p|section|pre)\b[^>]* id="{id}".*?</\1>', source, re.S)[0]
    return " ".join(
        html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", source, flags=re.S)).split()
    )


def test_the_page_is_whole_in_itself_and_names_stay_text(quick, written, tmp_path):
    data = replace(simulate(5, 5), name=ODD[0], stimuli=ODD, input_channels=ODD, notes=ODD)
    command = "connfit 'data.input=Ana'\"'\"'s <in>.csv'"
    result = replace(quick(data, boxed=True, permutations=3), command=command)
    source = written(result, figures=True)
    assert "<script" not in source
    assert all(name in words(source, "gains") for name in ODD)
    assert words(source, "command") == command
    links = set(re.findall(r'(?:src|href)="([^,"]*)', source)) - {"data:image/png;base64"}
    assert links and all(f'id="{link.removeprefix("#")}"' in source for link in links)
    drawn = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert drawn == set(result.figure_names) == set(re.findall(r'<figure id="(\w+)"', source))
    assert drawn > {"permutation_test", "sign_losses", "diagonal_law", "modes_and_eigenvectors"}
    assert "Simulated data" in source
    # Each symbol is defined in the section that uses it.
    defined = re.findall(r"<dt>(.*?)</dt>", source[source.index('id="claims"') :].split("<h2>")[1])
    assert {"s₁", "w", "λ", "Boxed loss", "Uninformative", "Inconclusive"} <= set(defined)
    assert {"μ", "Closed form"} <= set(re.findall("<dt>(.*?)</dt>", source.split('"checks"')[1]))


def test_the_answer_comes_first_and_says_what_the_terminal_says(results, written):
    for result in results.values():
        source, terminal = written(result), repr(result)
        order = [source.index(f'id="{id}"') for id in ("answer", "gains", "claims", "checks")]
        assert order == sorted(order)
        assert words(source, "verdict") == result.evidence.sentence
        assert "12 stimuli (odour 1 to odour 12)" in words(source, "read")
        said = re.findall(r"The fit (?:beats|is).*", terminal.split("Compared")[1])
        assert len(said) >= 3 and all(sentence in words(source, "grounds") for sentence in said)
        assert result.advice in words(source)
        assert not result.mode_curve or result.mode_curve.sentence in words(source, "modes")
        for claim in result.claims:
            assert claim.reason in words(source, "claims")
            if claim.chance is not None:
                assert f"{claim.value:.3g} {claim.chance:.3g}" in words(source, "claims")


def test_the_planted_gains_are_named(quick, written):
    X = np.random.default_rng(0).lognormal(size=(30, 5))
    result = quick(X, X * [1, 0.4, 1, 1, 1.8], model=DiagonalConnectivity(), lam_grid=1e-3)
    effect = words(written(result), "effect")
    assert re.search(
        r"The circuit turns the gain.* down most for channel 2 .*up most for channel 5", effect
    )
    assert "relative" in effect
    assert "caveat" not in written(result).split("</style>")[1]
    assert "relative" not in words(written(quick(X, 2 * X, preprocess="none")), "effect")


def test_without_a_circuit_every_read_out_is_qualified(quick, written):
    rng = np.random.default_rng(0)
    source = written(quick(rng.normal(size=(12, 6)), rng.normal(size=(12, 6))))
    assert "no finding" in words(source, "effect")
    assert all("No circuit is shown" in words(source, id) for id in ("gains", "modes", "weights"))


def test_only_what_was_done_is_described(results, quick, written):
    fixed, searched = results["free"], quick(simulate(6, 12), lam_grid=[1, 10], bootstrap=0)
    assert "λ was fixed" in words(written(fixed), "prediction")
    assert "inner folds" not in words(written(fixed))
    assert "chose λ in inner folds" in words(written(searched), "prediction")
    assert "intervals resample" not in words(written(searched))
    assert "λ" not in words(written(results["posterior"]), "prediction")
    assert ["lambda_curve" in r.figure_names for r in (fixed, searched)] == [False, True]


def test_animals_intervals_deals_and_the_rotation_are_reported(quick, written):
    result = quick(
        simulate(4, 10, n_trials=1, n_animals=3, rotation=30),
        model=MatchedConnectivity(),
        animals="separate",
        stability=5,
        cv={"n_splits": 3, "n_inner": 2, "n_repeats": 2},
    )
    source, m, gains = written(result), result.metrics, result.readout.gains
    assert "Across 3 animals" in words(source, "animals")
    assert all(f"{x:.3f}" in words(source, "animals") for x in result.animals.scores["model"])
    assert f"{gains.gain_low[0]:.3f} to {gains.gain_high[0]:.3f}" in words(source, "gains")
    assert f"from {m['r2_test_min']:.3f} to {m['r2_test_max']:.3f}" in words(source, "prediction")
    assert f"cannot see {m['rotation_share']:.0%}" in words(source, "weights")
    dots = result.figure("animal_scores").axes[0]
    assert dots.get_title() == "3 animals"
    assert dots.lines[0].get_xdata() == pytest.approx(result.animals.scores["model"])


@pytest.mark.parametrize("name", ["lowrank", "diagonal"])
def test_a_folder_of_format_1_is_reported_and_plotted(name, written):
    result = load_run(STORED / name)
    source = written(result, figures=True)
    assert f"R² is {result.metrics['r2_test']:.3f}" in words(source, "score")
    assert all(claim.measured in words(source, "claims") for claim in result.claims)
    assert source.count("<img") == len(result.figure_names) >= 3
    assert ("modes_over_channels" in result.figure_names) == (name == "lowrank")


def test_a_notebook_gets_the_answer_and_keeps_its_own_style(results):
    result = results["posterior"]
    source = result._repr_html_()
    assert result.evidence.sentence in words(source)
    assert source.count("<img") == 1
    assert "result.figure('predicted_responses')" in words(source)
    assert not re.search(r"<(html|body|script)| id=", source)
    css = re.sub(r"/\*.*?\*/|@media[^{]*\{", "", re.search("<style>(.*)</style>", source, re.S)[1])
    selectors = [x.strip() for rule in re.findall(r"([^{}]+)\{", css) for x in rule.split(",")]
    assert selectors and all(selector.startswith(".connfit") for selector in selectors)


def test_nothing_imports_matplotlib_until_a_figure_is_drawn(results, tmp_path):
    results["free"].save(tmp_path, figures=False)
    script = (
        "import sys, connfit; from connfit.report import page, options\n"
        "from connfit.api import Result; from connfit.storage.folder import read_folder\n"
        "from pathlib import Path; here = Path(sys.argv[1])\n"
        "result = Result(**vars(read_folder(here))); assert result.figure_names\n"
        "page.write_report(result, here, options.ReportOptions(False))\n"
        "assert len(connfit.compare(result, here)) == 2\n"
        "print(*{'matplotlib', 'hydra', 'mlflow', 'skops'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
