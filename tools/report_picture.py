"""Draws docs/report.png, the README's picture of the page, from an invented month."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from ray_reaper.store.marker import create_store
from ray_reaper.store.urls import open_store
from tests.support.browser import chromium
from tests.support.invented_month import put_month

PICTURE = Path(__file__).parents[1] / "docs" / "report.png"


def main() -> None:
    with TemporaryDirectory() as folder, closing(open_store(folder)) as store:
        create_store(store, timeout=30)
        put_month(store)
        flags = f"--store={folder}", "--month=2025-03", "--by=label:team", "--output=html"
        html = subprocess.check_output([Path(sys.executable).with_name("ray-reaper"), "report", *flags])
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1056, "height": 800})
        page.set_content(html.decode())
        last = page.locator("#ttls").bounding_box()
        top = {"x": 0, "y": 0, "width": 1056, "height": last["y"] + last["height"] + 14}
        page.screenshot(path=PICTURE, full_page=True, clip=top)


if __name__ == "__main__":
    main()
