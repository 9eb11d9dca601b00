"""The report in a browser, on a desktop's screen and a phone's."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from connfit import DiagonalConnectivity, PosteriorConnectivity, simulate

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
SCREENS = [(1280, 800), (390, 844)]
# Whatever sticks out of the screen, even inside something that scrolls.
STICKING_OUT = """() => [...document.querySelectorAll('body *')]
    .filter(x => x.getBoundingClientRect().right > innerWidth + 0.5).map(x => x.tagName)"""
RIGHT_EDGES = "all => all.map(x => x.getBoundingClientRect().right)"
# MLflow's artifact viewer shows a page so.
AS_IN_MLFLOW = """source => Object.assign(document.querySelector('iframe'),
    {src: URL.createObjectURL(new Blob([source], {type: 'text/html'}))}).src"""
FRAME = '<iframe sandbox="allow-scripts" width="390" height="600"></iframe>'


@pytest.fixture(scope="module")
def tab():
    if BROWSER is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=QUIET)
        yield browser.new_page(offline=True)
        browser.close()


def check(tab, result, folder):
    result.save(folder)
    tab.set_content((folder / "report.html").read_text("utf-8"))
    assert tab.locator("#verdict").inner_text() == result.evidence.sentence
    assert tab.locator("#checks details[open]").count() == 0
    tab.evaluate("document.querySelectorAll('details').forEach(x => x.open = true)")
    for width, height in SCREENS:
        tab.set_viewport_size({"width": width, "height": height})
        on_a_desk = ["#answer img"] if width > 1000 else []
        for part in ("#read", "#verdict", "#count", "#baselines", *on_a_desk):
            box = tab.locator(part).bounding_box()
            assert box["y"] + box["height"] <= height and box["x"] + box["width"] <= width, part
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate(STICKING_OUT) == []
        assert max(tab.locator("img").evaluate_all(RIGHT_EDGES)) <= width
        verdicts = tab.locator("#claims td:nth-child(2) b")
        edges = verdicts.evaluate_all(RIGHT_EDGES)
        assert len(edges) == len(result.tables["claims"]) and max(edges) <= width


def test_the_answers_are_on_the_first_screen_and_nothing_overflows(tab, results, broad, tmp_path):
    for result in (results["matched"], broad):
        check(tab, result, tmp_path)


def test_long_names_do_not_break_the_layout(tab, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "connfit.report.figures.names", lambda result: ["agreement", "similarities"]
    )
    names = [f"{'WideUnbrokenName' * 6}_{i}" for i in range(10)]
    data = simulate(10, 10).replace(stimuli=names, input_channels=names, output_channels=names)
    result = quick(data, model=PosteriorConnectivity(), versus=DiagonalConnectivity())
    result = replace(result, name=names[0], command=" ".join(names), warnings=names[:2])
    check(tab, result, tmp_path)
    listed = tab.locator("details", has_text="Every name in full").inner_text()
    assert all(f"#{i} {name}" in listed for i, name in enumerate(names, 1))


def test_links_enlarging_and_closing_work_in_a_sandboxed_frame(tab, changed, tmp_path, monkeypatch):
    monkeypatch.setattr("connfit.report.figures.names", lambda result: ["similarities"])
    changed.save(tmp_path)
    (tmp_path / "viewer.html").write_text(FRAME)
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto((tmp_path / "viewer.html").as_uri())
    tab.evaluate(AS_IN_MLFLOW, (tmp_path / "report.html").read_text("utf-8"))
    frame = tab.frame_locator("iframe")
    frame.locator("nav a", has_text="Claims").click()
    assert abs(frame.locator("#claims").evaluate("x => x.getBoundingClientRect().top")) < 2
    image, widths = frame.locator("#similarities img"), "x => [x.clientWidth, x.naturalWidth]"
    fitted, natural = image.evaluate(widths)
    assert fitted <= 390 < natural
    close = frame.locator("#similarities").get_by_text("Close")
    for way_out in (
        lambda: image.click(position={"x": 50, "y": 50}),
        close.click,
        lambda: tab.keyboard.press("Escape"),
    ):
        assert not close.is_visible()
        image.click(position={"x": 50, "y": 50})
        assert image.evaluate(widths)[0] == natural
        way_out()
        assert image.evaluate(widths)[0] == fitted
