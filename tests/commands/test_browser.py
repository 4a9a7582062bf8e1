import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import PROBE, train, vectors

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.mark.skipif(not CHROMIUM, reason="there is no Chromium")
@pytest.mark.system
def test_a_real_tensorboard_shows_pictures_scalars_and_a_sweeps_hparams():
    from playwright.sync_api import expect, sync_playwright

    vectors()
    train(
        "-m",
        *PROBE,
        "trainer.steps=1",
        "optimizer.learning_rate=0.125,1e39",
        "trainer.nan_patience=1",
        "hydra.sweep.dir=runs/sweep",
        code=1,
    )
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir=runs/sweep",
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
                viewport={"width": 1440, "height": 1000}
            )
            page.route(lambda url: not url.startswith(address), lambda route: route.abort())
            page.goto(address)
            expect(page.locator("scalar-card").first).to_contain_text("0_overview/accuracy", timeout=60_000)
            shared = page.locator("scalar-card").nth(1)
            expect(shared).to_contain_text("0_overview/loss")
            for run in ("0/learning_rate=0.125", "0/learning_rate=0.125/val"):
                expect(shared.get_by_text(run, exact=True).first).to_be_visible()
            expect(page.locator("image-card img").first).to_have_js_property("naturalWidth", 700)
            page.goto(f"{address}#hparams")
            table = page.locator("vaadin-grid").first
            expect(table).to_contain_text("failed", timeout=60_000)
            heads = "optimizer.learning_rate.*status.*val/accuracy.*val/loss.*0.125.*done"
            expect(table).to_contain_text(re.compile(heads, re.DOTALL))
        finally:
            board.kill()
