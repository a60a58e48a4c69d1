import shutil

import pytest

from tests.support import require


@pytest.fixture
def open_page():
    """Open a file in headless Chromium, and fail if the page runs a script or loads anything."""
    from playwright.sync_api import sync_playwright

    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    require(executable, "Chromium")
    events, opened_urls = [], []

    def open_page(path):
        opened_urls.append(path.resolve().as_uri())
        page.goto(opened_urls[-1])
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        # Bypass the Content-Security-Policy, so that the tests depend on escaping alone.
        page = browser.new_page(bypass_csp=True, offline=True)
        page.on("request", lambda request: events.append(request.url))
        page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        yield open_page
        browser.close()
    assert events == opened_urls
