"""The report in a browser, on a desktop's screen and a phone's."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from connfit import DiagonalConnectivity, PosteriorConnectivity, simulate
from connfit.report import page as report
from connfit.report.options import ReportOptions

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SCREENS = [(1280, 800), (390, 844)]
# Whatever sticks out of the screen without being inside something that scrolls.
STICKING_OUT = """() => [...document.querySelectorAll('body *')]
    .filter(x => !x.parentElement.closest('.scroll'))
    .filter(x => x.getBoundingClientRect().right > innerWidth + 0.5).map(x => x.tagName)"""
# The height in pixels of a 9-point label in each figure, whose PNG has 110 dots per inch.
LABEL_HEIGHTS = "images => images.map(x => 9 / 72 * 110 * x.clientWidth / x.naturalWidth)"


@pytest.fixture(scope="module")
def tab():
    if BROWSER is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=QUIET)
        yield browser.new_page(offline=True)
        browser.close()


def check(tab, result, folder):
    report.write_report(result, folder, ReportOptions())
    tab.set_content((folder / "report.html").read_text("utf-8"))
    assert tab.locator("#verdict").inner_text() == result.evidence.sentence
    assert tab.locator("#checks details[open]").count() == 0
    tab.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    for width, height in SCREENS:
        tab.set_viewport_size({"width": width, "height": height})
        for part in ("nav", "#read", "#verdict", "#score", "#effect", "#answer img"):
            box = tab.locator(part).bounding_box()
            assert box["y"] + box["height"] <= height and box["x"] + box["width"] <= width, part
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(STICKING_OUT) == []
        assert min(tab.locator("img").evaluate_all(LABEL_HEIGHTS)) >= 9
        verdicts = tab.locator("#claims td:nth-child(2) b")
        edges = verdicts.evaluate_all("all => all.map(x => x.getBoundingClientRect().right)")
        assert len(edges) == len(result.claims) and max(edges) <= width


def test_every_models_answer_is_on_the_first_screen_and_nothing_overflows(tab, results, tmp_path):
    for result in results.values():
        check(tab, result, tmp_path)


def test_long_names_do_not_break_the_layout(tab, quick, tmp_path, monkeypatch):
    monkeypatch.setattr("connfit.report.figures.names", lambda result: ["scores"])
    names = [f"{'WideUnbrokenName' * 6}_{i}" for i in range(10)]
    data = replace(simulate(10, 10), stimuli=names, input_channels=names, output_channels=names)
    result = quick(data, model=PosteriorConnectivity(), versus=DiagonalConnectivity())
    result = replace(result, name=names[0], command=" ".join(names), warnings=names[:2])
    check(tab, result, tmp_path)
