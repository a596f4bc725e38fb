"""Takes the README's picture of the report. It needs `make demo` and Chromium."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[1]


def main() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 860}, offline=True)
        page.goto((ROOT / "out/demo/report.html").as_uri())
        page.locator("#views").get_by_text("slow-host").click()
        page.mouse.move(0, 0)
        page.screenshot(path=ROOT / "docs/report.png")


if __name__ == "__main__":
    main()
