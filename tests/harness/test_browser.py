"""The MLflow UI, from the link that ``connfit ui`` prints."""

import re
import shutil
import signal

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from experiments.forking import NO_SHORT_CUTS
from tests.running import COMMAND, SMALL, connfit, free_port, started, tracked, wait_for

BROWSER = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


@pytest.fixture
def page():
    if BROWSER is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=QUIET)
        page = browser.new_page(viewport={"width": 2400, "height": 1100})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        # MLflow's assistant panel would have the server look for language models nearby.
        page.route(re.compile(r"api/.*/assistant"), lambda route: route.abort())
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page
        browser.close()


def expect_columns(page):
    for column in ("lam_grid", "r2_test", "evidence", "r2_blind", "log10_lam_relative", "sweep"):
        expect(page.get_by_role("columnheader").filter(has_text=column).first).to_be_visible()


def test_the_link_shows_the_runs_which_can_be_compared_and_their_reports_read(page, lab):
    connfit(lab, "-m", *SMALL, "lam_grid=coarse,fine", "analysis.boxed=false")
    moved = lab / "moved"
    moved.mkdir()
    (lab / "outputs").rename(moved / "outputs")
    with started(moved, [*COMMAND, "ui", "--port", free_port()], **{NO_SHORT_CUTS: 1}) as ui:
        link = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\S+", ui.log.read_text()))[0]
        runs = tracked(moved)

        page.goto(link)
        expect_columns(page)
        expect(page.get_by_text(str(runs[0].data.metrics["r2_test"])[:5]).first).to_be_visible()

        page.goto(link + "&compareRunsMode=CHART")
        expect(page.locator(".parcoords").get_by_text("lam_grid").first).to_be_visible()
        page.mouse.move(1000, 800)
        page.mouse.wheel(0, 300)
        curves = page.locator(".js-plotly-plot").filter(has_text="cv_log10_lam").first
        expect(curves.locator(".scatterlayer .js-line").nth(1)).to_be_attached()

        # The button that the command names keeps the columns through a reload and Back.
        page.goto(link)
        page.get_by_text(re.search('press "(.*?)"', ui.log.read_text())[1], exact=True).click()
        expect(page).not_to_have_url(re.compile("viewStateShareKey"))
        page.reload()
        expect_columns(page)
        page.get_by_role("link", name=runs[0].info.run_name).first.click()
        expect(page.get_by_text("Simulated data.", exact=True)).to_be_visible()
        page.go_back()
        expect_columns(page)

        page.locator(".ag-header-select-all input:visible").first.click()
        page.get_by_text("Compare", exact=True).click()
        expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()

        info = runs[0].info
        page.goto(
            f"{link.partition('#')[0]}#/experiments/{info.experiment_id}/runs/{info.run_id}/artifacts/report.html"
        )
        report = page.frame_locator("iframe").first
        expect(report.locator("#claims")).to_contain_text("Held-out fit")
        assert (
            report.locator("img").first.evaluate(
                "image => image.decode().then(() => image.naturalWidth)"
            )
            > 500
        )

        children = psutil.Process(ui.pid).children(recursive=True)
        ui.send_signal(signal.SIGINT)
        assert ui.wait(60) == 0
        assert children
        assert not [
            child
            for child in children
            if child.is_running() and child.status() != psutil.STATUS_ZOMBIE
        ]
