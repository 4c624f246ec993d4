"""Headless Chromium, for the tests of pages."""

import shutil
from contextlib import contextmanager

from tests.production.programs import program


@contextmanager
def browser_page(timezone="UTC"):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or program("chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1600, "height": 1000}, locale="en-US", timezone_id=timezone)
        page.set_default_timeout(60_000)
        yield page
