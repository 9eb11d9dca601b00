"""Make docs/images/mlflow.png: the README's sweep, in MLflow's table of runs at 1280 pixels.

    python -m experiments.mlflow_screenshot

It needs Chromium on PATH and the public data sets. The runs go into a temporary folder.
"""

import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

SWEEP = "-m data=chae2019,pashkovski2020 lam_grid=coarse,auto solver=newton,linear n_components=1,2"
PICTURE = Path(__file__).parents[1] / "docs" / "images" / "mlflow.png"
CONNFIT = [sys.executable, "-m", "connfit"]
# The browser is to talk to nothing but the server.
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]


def photograph(link: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 760})
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        # MLflow's assistant panel would have the server look for language models nearby.
        page.route(re.compile(r"api/.*/assistant"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        page.goto(link)
        page.get_by_role("columnheader", name="r2_test").first.wait_for()
        # MLflow opens that panel on a browser's first visit.
        page.get_by_role("button", name="Close", exact=True).last.click()
        page.get_by_text("Override saved view", exact=True).click()
        page.wait_for_url(lambda url: "viewStateShareKey" not in url)
        page.reload()
        page.get_by_role("link", name="chae2019").first.wait_for()
        page.mouse.move(0, 0)
        page.wait_for_timeout(2000)
        page.screenshot(path=PICTURE)
        browser.close()


def main() -> None:
    PICTURE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        # The table shows no figure, so none is drawn.
        subprocess.run([*CONNFIT, *SWEEP.split(), "report.figures=false"], cwd=folder, check=True)
        # MLflow's server would call docker if it found it.
        environment = {"PATH": str(Path(sys.executable).parent)}
        with subprocess.Popen(
            [*CONNFIT, "ui"], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        ) as ui:
            try:
                assert ui.stdout is not None
                link = next(line.split()[1] for line in ui.stdout if line.startswith("Runs: "))
                photograph(link)
            finally:
                ui.send_signal(signal.SIGTERM)
    print(f"Wrote {PICTURE}.")


if __name__ == "__main__":
    main()
