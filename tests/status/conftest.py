from contextlib import ExitStack

import pytest

from tools.testbed import browser


@pytest.fixture
def visit():
    """Opens an address in Chromium. Any error in the page's scripts fails the test."""
    if not browser.CHROMIUM:
        pytest.skip("Chromium isn't installed")
    errors = []

    def note_caught_error(message):
        if message.type == "error" and message.location["url"].endswith(".js"):
            errors.append(message.text)

    with ExitStack() as stack:

        def open_page(url, *, errors_expected=False, **options):
            page = stack.enter_context(browser.opened("about:blank", **options))
            page.on("pageerror", errors.append)
            if not errors_expected:
                page.on("console", note_caught_error)
            page.goto(url)
            return page

        yield open_page
    assert errors == []
