import contextlib
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest

from tests.support.perfetto import offline_context

_BROKEN_ANCHORS = "[...document.links].filter(a => a.hash && !document.querySelector(a.hash))"


@pytest.fixture
def opened(browser):
    """Opens a folder's report.html, at a run if one is named. It may ask for nothing else."""

    @contextlib.contextmanager
    def opening(output, run, width, options):
        url, viewport = (output / "report.html").as_uri(), {"width": width, "height": 800}
        with offline_context(browser, url, viewport=viewport, **options) as context:
            page, requests, errors = context.new_page(), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("pageerror", errors.append)
            page.goto(url)
            if run:
                page.locator("#views").get_by_text(run, exact=True).click()
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for link in map(urlparse, page.evaluate("[...document.links].map(a => a.href)")):
                assert Path(unquote(link.path)).is_file()
            assert page.evaluate(_BROKEN_ANCHORS) == []
            ids = page.evaluate("[...document.querySelectorAll('[id]')].map(e => e.id)")
            assert len(ids) == len(set(ids))
            yield page
            assert ({each.partition("#")[0] for each in requests}, errors) == ({url}, [])

    with contextlib.ExitStack() as stack:
        yield lambda output, run=None, width=1280, **options: stack.enter_context(
            opening(output, run, width, options)
        )
