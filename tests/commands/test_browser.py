import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import PROBE, small, train, vectors

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
@pytest.mark.system
def test_a_real_tensorboard_shows_pictures_scalars_and_a_sweeps_hparams(cli):
    from playwright.sync_api import expect, sync_playwright

    cli("train", *small("objects_room"), "trainer.steps=2", "hydra.run.dir=runs/rooms")
    vectors()
    train(
        "-m",
        *PROBE,
        "trainer.steps=1",
        "trainer.pictures=0",
        "optimizer.learning_rate=0.125",
        "hydra.sweep.dir=runs/sweep",
    )
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir=runs",
        "--host=127.0.0.1",
        "--port=0",
        "--load_fast=false",
    ]
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ) as board,
        sync_playwright() as driver,
    ):
        try:
            address = next(found[0] for line in board.stderr if (found := re.search(r"http://127.0.0.1:\d+/", line)))
            page = driver.chromium.launch(executable_path=CHROMIUM, args=quiet).new_page(
                viewport={"width": 1500, "height": 1000}
            )
            page.route(lambda url: not url.startswith(address), lambda route: route.abort())
            page.goto(f"{address}?tagFilter=inputs|val/foreground_ari#timeseries")
            picture = page.locator("image-card img").first
            expect(picture).not_to_have_js_property("naturalWidth", 0, timeout=60_000)
            expect(page.locator("scalar-card").first).to_contain_text("foreground_ari")
            page.goto(f"{address}#hparams")
            expect(page.locator("vaadin-grid").first).to_contain_text("0.125", timeout=60_000)
        finally:
            board.kill()
