"""The MLflow UI, from the link that ``connfit ui`` prints."""

import re
import shutil
import signal
import socket

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect, sync_playwright

from connfit import simulate
from connfit.harness.tracking.display import legible
from tests.forking import NO_SHORT_CUTS
from tests.running import (
    COMMAND,
    SMALL,
    TINY,
    client,
    connfit,
    free_port,
    started,
    tracked,
    wait_for,
)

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
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        # MLflow's assistant panel would have the server look for language models nearby.
        page.route(re.compile(r"api/.*/assistant"), lambda route: route.abort())
        page.set_default_timeout(90_000)
        expect.set_options(timeout=90_000)
        yield page
        browser.close()


def expect_columns(page, swept):
    """r2_test and the swept keys come in that order, and are whole on the screen."""
    edges = []
    for column in ("r2_test", *swept):
        header = page.get_by_role("columnheader", name=re.compile(f"^{column}$")).first
        expect(header).to_be_in_viewport(ratio=0.95)
        edges.append(header.bounding_box()["x"])
    assert edges == sorted(edges)


def test_the_link_shows_the_runs_which_can_be_compared_and_their_reports_read(page, lab):
    long = f"+note={'a_long_path/' * 20}"
    sweep = ["lam_grid=coarse,fine", "analysis.boxed=false", "tracking.register=bulb", long]
    connfit(lab, "-m", *SMALL, *sweep)
    moved = lab / "moved"
    moved.mkdir()
    (lab / "outputs").rename(moved / "outputs")
    with started(moved, [*COMMAND, "ui", "--port", free_port()], **{NO_SHORT_CUTS: 1}) as ui:
        link = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\S+", ui.log.read_text()))[0]
        runs = tracked(moved)

        page.goto(link)
        expect_columns(page, ["lam_grid"])
        expect(page.get_by_text(str(runs[0].data.metrics["r2_test"])[:5]).first).to_be_visible()
        # MLflow opens this panel on a browser's first visit.
        page.get_by_role("button", name="Close", exact=True).last.click()
        expect(page.get_by_text("Welcome to MLflow Assistant")).to_be_hidden()

        page.goto(link + "&compareRunsMode=CHART")
        expect(page.locator(".parcoords").get_by_text("lam_grid").first).to_be_visible()
        page.mouse.move(1000, 700)
        page.mouse.wheel(0, 300)
        curves = page.locator(".js-plotly-plot").filter(has_text="cv_log10_lam").first
        expect(curves.locator(".scatterlayer .js-line").nth(1)).to_be_attached()
        expect(page.get_by_text("Step", exact=True)).to_have_count(0)

        # The button that the command names keeps the columns through a reload and Back.
        page.goto(link)
        page.get_by_text(re.search('press "(.*?)"', ui.log.read_text())[1], exact=True).click()
        expect(page).not_to_have_url(re.compile("viewStateShareKey"))
        page.reload()
        expect_columns(page, ["lam_grid"])
        page.get_by_role("link", name=runs[0].info.run_name).first.click()
        expect(page.get_by_text("Simulated data.", exact=True)).to_be_visible()
        page.get_by_text("Show more").click()
        expect(page.get_by_text(f"runs:/{runs[0].info.run_id}/model")).to_be_visible()
        expect(page.get_by_text("About this run")).to_be_in_viewport(ratio=1)
        expect(page.get_by_role("link", name=re.compile("bulb")).first).to_be_attached()
        page.go_back()
        expect_columns(page, ["lam_grid"])

        page.locator(".ag-header-select-all input:visible").first.click()
        page.get_by_text("Compare", exact=True).click()
        expect(page.get_by_text("Comparing 2 Runs").first).to_be_visible()

        info, model_id = runs[0].info, runs[0].data.tags["connfit.model_id"]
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

        page.get_by_text("rerun.txt").first.click()
        expect(page.get_by_text(long).first).to_be_attached()

        page.goto(f"{link.partition('#')[0]}#/experiments/{info.experiment_id}/models/{model_id}")
        expect(page.get_by_role("link", name=re.compile("bulb")).first).to_be_attached()

        # A sweep that is made while the UI is open has its own names and columns.
        data = simulate(6, 8)
        paths = [f"recordings/of/the/whole/year/mouse_{i}/responses.npy" for i in (1, 2)]
        for i, path in enumerate(paths):
            (moved / path).parent.mkdir(parents=True)
            np.save(moved / path, data.y + i)
        np.save(moved / "in.npy", data.X)
        files = ["data=files", "data.input=in.npy", f"data.output={','.join(paths)}"]
        files.append("data.options.axes=[stimulus,channel]")
        connfit(moved, "-m", *files, *TINY[2:], "seed=1,2", "model=posterior,diagonal")
        store, last = client(moved), tracked(moved)[-1].info
        store.log_metric(last.run_id, "r2_blind", legible(-2.5712345e-11))
        page.goto(link)
        page.reload()
        expect(page.get_by_role("link", name="mouse_2 seed=1 diagonal")).to_be_visible()
        expect_columns(page, ["seed", "model", "outcome"])
        tiny = page.get_by_role("gridcell", name="-2.6e-11")
        assert tiny.evaluate("cell => cell.scrollWidth <= cell.clientWidth")

        # While the UI is open, it closes a killed run and follows the registry.
        dead = {"connfit.host": socket.gethostname(), "connfit.process": f"{ui.pid} 0"}
        other = store.create_experiment("other", str(moved / "other"))
        killed = store.create_run(other, tags=dead).info.run_id
        MlflowClient(store.tracking_uri, store.tracking_uri).delete_registered_model("bulb")
        wait_for(lambda: store.get_run(killed).info.status == "KILLED")
        wait_for(lambda: "mlflow.modelVersions" not in store.get_logged_model(model_id).tags)

        children = psutil.Process(ui.pid).children(recursive=True)
        ui.send_signal(signal.SIGINT)
        assert ui.wait(60) == 0
        assert children
        assert not [
            child
            for child in children
            if child.is_running() and child.status() != psutil.STATUS_ZOMBIE
        ]
