import re
from dataclasses import replace

from connfit import simulate
from tests.running import quick_run

ODD = ["<script>alert(1)</script>", r"$\frac{$", "{{ 7*7 }}", "a & b", "香草"]


def test_the_page_is_whole_in_itself_and_names_stay_text(tmp_path):
    data = replace(simulate(5, 5), name=ODD[0], stimuli=ODD, input_channels=ODD, notes=ODD)
    quick_run(
        tmp_path,
        "report.figures=true",
        "analysis.boxed=true",
        "uncertainty.permutations=3",
        dataset=data,
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)" in page
    assert "{{ 7*7 }}" in page
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page)) == {"data:image/png;base64"}
    assert page.count("<figcaption>") == len(list((tmp_path / "figures").glob("*.png"))) == 10
    assert page.index("<table") == page.index('<table id="claims"')
    assert "Simulated data" in page


def test_figures_that_do_not_apply_are_left_out(tmp_path):
    quick_run(tmp_path, "model=diagonal", "report.figures=true", dataset=simulate(10, 8))
    drawn = {path.stem for path in (tmp_path / "figures").iterdir()}
    assert drawn == {"heldout_similarity", "lambda_curve", "sorted_diagonal", "diagonal_law"}
