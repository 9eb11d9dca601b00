"""What the page says. test_layout.py opens it in a browser."""

import html
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connfit import (
    Dataset,
    DiagonalConnectivity,
    MatchedConnectivity,
    PosteriorConnectivity,
    load_run,
    simulate,
)
from connfit.evaluation.baselines import title_of
from connfit.findings import Findings

STORED = Path(__file__).parents[1] / "stored"
ODD = ["<script>alert(1)</script>", r"$\frac{$", "{{ 7*7 }}", 'a & "b"', "香草"]


@pytest.fixture
def written(tmp_path):
    def write(result, figures=False):
        result.save(tmp_path, figures=figures)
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
    data = simulate(5, 5).replace(name=ODD[0], stimuli=ODD, input_channels=ODD, notes=ODD)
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
    assert {"s₁", "w", "λ", "Boxed loss", "μ", "Closed form"} <= set(defined)
    assert {verdict.capitalize() for verdict in result.tables["claims"]["verdict"]} <= set(defined)


def test_the_answers_come_first_and_the_terminal_says_the_same_in_few_lines(results, written):
    for result in results.values():
        source, terminal = written(result), repr(result)
        ids = ("read", "verdict", "count", "baselines", "tests", "prediction", "post", "methods")
        order = [source.index(f'id="{id}"') for id in ids]
        assert order == sorted(order)
        assert words(source, "verdict") == result.evidence.sentence
        for id in ("read", "verdict", "baselines"):
            assert words(source, id) in " ".join(terminal.splitlines()[1:6])
        assert len(terminal.splitlines()) <= 16 + len(result.warnings)
        assert "12 stimuli (odour 1 to odour 12)" in words(source, "read")
        assert result.texts["advice"] in words(source)
        assert " ".join(result.methods.split()) in words(source, "methods")
        assert all(f"{name}.csv" in words(source, "files") for name in result.tables)
        for verdict, count in result.tables["claims"]["verdict"].value_counts().items():
            assert f"{verdict} {count}" in words(source, "tally")
        for claim in result.tables["claims"].itertuples():
            assert all(part in words(source, "claims") for part in claim.reason.split(". "))
            if claim.chance > 1e-6 and claim.value > 1e-6:
                assert f"{claim.value:.3g} {claim.chance:.3g}" in words(source, "claims")


def test_the_first_lines_say_what_the_layers_are_and_which_stimuli_were_dropped(quick, written):
    data = simulate(6, 12).replace(description="responses of <boutons> and of cells")
    result = quick(data)
    assert words(written(result), "read").startswith("The data are responses of <boutons> and")
    names = [f"odour {letter}" for letter in "abcdefghijkl"]
    result = quick(pd.DataFrame(data.X, names), pd.DataFrame(data.y, names)[:-2])
    source, lines = written(result), repr(result).splitlines()
    assert lines[1].split(maxsplit=1)[1].startswith("The data have 10 stimuli")
    assert "odour k" in lines[2] and "odour l" in words(source, "dropped")
    assert source.index('id="dropped"') < source.index('id="verdict"')
    assert repr(result).count("Dropped 2") == 1


def test_the_modes_are_counted_on_the_first_screen_and_described_below(planted, written):
    source, m = written(planted), planted.metrics
    assert m["n_modes_shown"] == 2
    assert words(source, "count").startswith("By 2 modes")
    for i in (1, 2):
        gain, low, high = (m[f"mode_gain_{i}{end}"] for end in ("", "_low", "_high"))
        said = f"{gain:.2f} (95% interval {low:.2f} to {high:.2f})"
        assert all(
            said in x for x in (words(source, "count"), words(source, "modes"), repr(planted))
        )
    assert words(source, "modes_in_words") == planted.texts["modes"]
    assert f"|cos| {m['align_tested']:.2f}" in words(source, "model")
    assert all(x in words(source, "model") for x in planted.tables["modes_paired"]["channels"])


def test_a_broad_change_within_the_recordings_is_called_so_and_has_no_gains(broad, written):
    source, m = written(broad), broad.metrics
    assert (broad.texts["modes_extent"], broad.texts["modes_scope"]) == ("broad", "within")
    count = words(source, "count")
    assert f"{m['mode_share_1'] + m['mode_share_2']:.0%}" in count
    assert "broad" in count and "these recordings only" in count and "gain" not in count
    assert "A change is shown for these recordings" in words(source, "model")
    assert f"{m['agreement_within']:.2f} (95%" in words(source, "tests")
    for row in broad.tables["error_sources"].itertuples():
        assert f"{row.source.capitalize()} {row.share:.0%}" in words(source, "tests")
    assert not re.search(r"\bnan\b", words(source))
    assert "3 animals" in broad.methods and "900 channels from 3 fields of view" in broad.methods


def test_claims_are_judged_where_a_change_is_shown_only_within_the_recordings(broad, written):
    reasons = broad.tables["claims"]["reason"]
    assert not broad.evidence.shows_change
    assert not reasons.str.contains("not shown to change").any()
    assert reasons.str.contains("judged for those alone").sum() > 1
    assert words(written(broad), "claims").count("judged for those alone") == 1


def test_a_mode_of_undetermined_effect_is_given_no_gain_and_drawn_grey(planted, written):
    modes = planted.tables["tested_modes"].copy()
    modes.loc[0, ["gain", "gain_low", "gain_high"]] = np.nan
    modes.loc[0, "effect"] = "undetermined"
    result = replace(planted, findings=planted.findings | Findings(tables={"tested_modes": modes}))
    source = written(result)
    assert "not shown whether mode 1 is amplified or suppressed" in words(source, "count")
    assert f"gain of {modes['gain'][1]:.2f}" in words(source, "count")
    assert not re.search(r"\bnan\b", words(source))
    red, green, blue, _ = result.figure("tested_modes").axes[1].collections[1].get_facecolor()[0]
    assert red == green == blue


def test_a_tested_mode_without_a_partner_in_the_model_is_named(planted, written):
    tables = dict(planted.tables)
    tables["modes_paired"] = tables["modes_paired"][:1]
    one = replace(planted, findings=replace(planted.findings, tables=tables))
    assert "no partner for tested mode 2." in words(written(one), "pairing")
    assert "no partner" not in words(written(planted), "pairing")
    del tables["modes_paired"]
    none = replace(planted, findings=replace(planted.findings, tables=tables))
    assert "None of them resembles a tested mode" in words(written(none), "model")


@pytest.mark.parametrize(
    ("n_beaten", "others", "said"),
    [
        (0, "inconclusive", "is not shown to beat any baseline."),
        (2, "inconclusive", "beats 2 of the 5 baselines."),
        (1, "worse", "beats 1 of the 5 baselines, and is worse than 4."),
        (5, "worse", "beats all 5 baselines."),
    ],
)
def test_the_answer_on_the_baselines_opens_with_their_count(
    results, written, n_beaten, others, said
):
    result = results["free"]
    beaten = ["identity", "scaled", "blind", "strength", "ridge"][:n_beaten]
    scores = result.tables["scores"].assign(verdict=others)
    scores.loc[scores["against"].isin(beaten), "verdict"] = "better"
    result = replace(result, findings=result.findings | Findings(tables={"scores": scores}))
    assert words(written(result), "baselines").startswith(f"The fit {said}")


def test_every_warning_is_printed_and_shown(results, written):
    result = replace(results["free"], warnings=[f"Doubt number {i}." for i in range(20)])
    assert all(x in repr(result) and x in words(written(result)) for x in result.warnings)


def test_every_test_mechanism_and_plain_number_is_shown(changed, written):
    source, tables = written(changed), changed.tables
    assert changed.evidence.shows_change and len(tables["change_tests"]) == 5
    for row in tables["change_tests"].itertuples():
        answer = "yes" if row.p <= 0.05 else "not shown"
        p = "p < 0.001" if row.p < 0.001 else f"p = {row.p:.2g}"
        assert f"{row.question} {answer} ({p})" in words(source, "tests")
    for row in tables["mechanisms"].itertuples():
        assert f"{row.correlation:z.2f} {row.agreement:z.2f}" in words(source, "mechanisms")
    for row in tables["plain_numbers"].itertuples():
        cells = f"{row.output:z.2f} {row.difference:+z.2f} {row.low:+z.2f} to {row.high:+z.2f}"
        assert cells in words(source, "layers")
    assert "Noise is included" in words(source, "layers")


def test_each_baseline_is_named_with_its_own_outcome(results):
    result = results["matched"]
    line = next(line for line in repr(result).splitlines() if line.startswith("  Fit"))
    said = {"better": "beats", "inconclusive": "not shown to beat", "worse": "worse than"}
    rows = result.tables["scores"].query("scored_on == 'held-out responses'")
    assert len(rows) == 5
    for row in rows.itertuples():
        named = f"{title_of(row.against)} ({row.their_r2:z.2f})"
        (sentence,) = (x for x in line.split(". It ") if named in x)
        assert said[row.verdict] in sentence


def test_gains_are_named_as_lowest_and_highest_unless_they_are_equal(quick, written):
    X = np.random.default_rng(0).lognormal(size=(30, 5))
    result = quick(X, X * [1, 0.4, 1, 1, 1.8], model=DiagonalConnectivity(), lam_grid=1e-3)
    assert re.search(r"from 0\.\d+ for channel 2 to 1\.\d+ for channel 5", repr(result))
    assert "gains are relative" in words(written(result), "gains")
    equal = words(written(quick(X, X, preprocess="none")), "gains")
    assert "gains are all 1.000" in equal
    assert not re.search("relative|[Hh]ighest|[Ll]owest|stimulus's gain", equal)


def test_a_named_gain_or_weight_has_its_interval_or_says_how_to_get_one(results, quick, written):
    without, refitted = results["free"], quick(simulate(6, 12), stability=5)
    for id in ("gains", "weights", "model"):
        assert "no intervals; uncertainty.stability=50" in words(written(without), id)
    assert "stability=50" in repr(without) and "stability=50" not in repr(refitted)
    pair = refitted.tables["strongest_pairs"].iloc[0]
    ends = f"{pair.weight_low:+.2g} to {pair.weight_high:+.2g}"
    assert f"{pair.weight:+.2g} (95% interval {ends})" in repr(refitted)
    assert f"{pair.weight:+.2g} {ends}" in words(written(refitted), "weights")


def test_a_stimulus_gain_is_defined_and_is_that_of_the_circuit_alone(changed, written):
    X = changed.dataset.X
    gains = np.linalg.norm(X @ changed.model[-1].connectivity_.T, axis=1) / np.linalg.norm(
        X, axis=1
    )
    said = words(written(changed), "stimulus_gains")
    assert said.startswith("A stimulus's gain is")
    assert f"from {gains.min():.3f} for stimulus {gains.argmin() + 1} to {gains.max():.3f}" in said


@pytest.mark.parametrize(
    "outcome", ["untested", "nothing", "strength", "unchanged", "generic", "changed", "circuit"]
)
def test_read_outs_are_qualified_unless_a_circuit_is_shown_and_the_model_predicts(
    outcome, changed, written
):
    for predicts in (True, False):
        scores = changed.tables["scores"].assign(verdict="better" if predicts else "inconclusive")
        found = Findings(texts={"outcome": outcome}, tables={"scores": scores})
        result = replace(changed, findings=changed.findings | found)
        source, doubted = written(result), outcome != "circuit" or not predicts
        texts = [repr(result), *(words(source, id) for id in ("gains", "model", "weights"))]
        assert {"describe this fit alone" in text for text in texts} == {doubted}


def test_no_zero_has_a_minus_sign(results, written):
    result = results["free"]
    tables = {
        "scores": result.tables["scores"].assign(their_r2=-1e-6, difference=-1e-6, low=-1e-6),
        "gains": result.tables["gains"].assign(gain=-1e-6),
    }
    found = Findings(metrics={"r2_test": -1e-6, "r2_test_low": -1e-6}, tables=tables)
    result = replace(result, findings=result.findings | found)
    assert not re.search(r"-0\.0+\b", words(written(result)) + repr(result))


def test_a_matrix_as_the_input_is_reported_without_channels(quick, written):
    data = simulate(6, 12)
    data = Dataset(data.X @ data.X.T, data.y, input_kind="similarity")
    result = quick(data, model=PosteriorConnectivity())
    source = written(result, figures=True)
    assert "an input similarity matrix" in repr(result) and "Gains" not in repr(result)
    assert 'id="gains"' not in source and 'id="weights"' not in source
    assert '<figure id="modes_over_stimuli"' in source
    assert source.count("<img") == len(result.figure_names)


def test_saving_again_removes_the_old_figures_and_no_other_file(results, tmp_path, monkeypatch):
    monkeypatch.setattr("connfit.report.figures.names", lambda result: ["scores"])
    results["diagonal"].save(tmp_path, formats=["svg"])
    assert (tmp_path / "figures" / "scores.svg").exists()
    (tmp_path / "figures" / "mine.png").touch()
    results["diagonal"].save(tmp_path, figures=False)
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.png"]


def test_animals_intervals_deals_and_the_rotation_are_reported(quick, written):
    result = quick(
        simulate(4, 10, n_trials=1, n_animals=3, rotation=30),
        model=MatchedConnectivity(),
        animals="separate",
        stability=5,
        cv={"n_splits": 3, "n_inner": 2, "n_repeats": 2},
    )
    source, m, gains = written(result), result.metrics, result.tables["gains"]
    assert "Across 3 animals, each with a fit of its own" in words(source, "group")
    assert f"{m['animals_r2']:z.2f}" in words(source, "group") in repr(result)
    assert words(source, "baselines").startswith("The combined fit ")
    assert all(
        f"{x:.3f}" in words(source, "animals") for x in result.tables["animal_scores"]["model"]
    )
    assert f"{gains.gain_low[0]:.3f} to {gains.gain_high[0]:.3f}" in words(source, "gains")
    assert f"from {m['r2_test_min']:.3f} to {m['r2_test_max']:.3f}" in words(source, "prediction")
    assert f"cannot see {m['rotation_share']:.0%}" in words(source, "weights")
    dots = result.figure("animal_scores").axes[0]
    assert dots.lines[0].get_xdata() == pytest.approx(result.tables["animal_scores"]["model"])


@pytest.mark.parametrize("name", ["format1/lowrank", "format1/diagonal", "format2/matched"])
def test_a_stored_run_is_printed_reported_and_plotted(name, written):
    result = load_run(STORED / name)
    source = written(result, figures=True)
    assert f"R² is {result.metrics['r2_test']:.3f}" in words(source, "score")
    assert all(x in words(source, "claims") for x in result.tables["claims"]["measured"])
    assert source.count("<img") == len(result.figure_names) >= 3
    assert ("modes_over_channels" in result.figure_names) == ("diagonal" not in name)
    marked = "without a verdict" if "format1" in name else f"unreliable: {result.evidence.sentence}"
    assert marked in words(source, "verdict") and marked in repr(result)


@pytest.mark.parametrize("name", ["free", "matched", "matrices"])
def test_a_run_from_before_the_tested_modes_keeps_its_figures_and_says_so(name, written):
    result = load_run(STORED / "format3" / name)
    assert {"similarities", "scores", "heldout_similarity"} <= set(result.figure_names)
    assert not {"tested_modes", "modes_compared"} & set(result.figure_names)
    assert "did not test its modes" in words(written(result), "count")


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
        "import sys, connfit; from connfit.report import page\n"
        "from connfit.api import Result; from connfit.storage.folder import read_folder\n"
        "from pathlib import Path; here = Path(sys.argv[1])\n"
        "result = Result(**vars(read_folder(here))); assert result.figure_names\n"
        "page.write_report(result, here, page.ReportOptions(False))\n"
        "assert len(connfit.compare(result, here)) == 2\n"
        "print(*{'matplotlib', 'hydra', 'mlflow', 'skops'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, ""), done.stderr
