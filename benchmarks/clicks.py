"""From a click on the served page to a timeline on screen."""

import html
import http.server
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import Browser, Playwright, sync_playwright

from benchmarks import inputs
from benchmarks.measuring import OUTPUT, job, report
from tests.support import perfetto
from tests.support.commands import SAMPLES
from tests.support.loopback import listening
from tests.support.serving import serving

_HAS_TRACKS = """[...document.querySelectorAll(".pf-track__title")].some(
    (title) => title.textContent.includes("Steps") && title.checkVisibility())"""


def clicks() -> None:
    """The first finding of two hosts with 40 MB each, in Chromium and a real Perfetto."""
    with sync_playwright() as playwright, perfetto.serving_the_viewer() as viewer:

        def measure(what: str) -> None:
            serving_seconds = min(_seconds_to_serve() for _ in range(3))
            seconds = sorted(_seconds_to_open(playwright, viewer) for _ in range(3))
            report(f"{what}: made in {serving_seconds:.1f} s", seconds[1], "s", "5")

        job(SAMPLES)
        measure("the demo")
        for shape in inputs.SHAPES:
            logs = inputs.folder(f"to-be-lost-{shape}", [inputs.profile(shape)] * 2)
            job(logs, "--max_events=0")
            measure(f"{shape}, from the profiles")
            shutil.rmtree(logs)
            measure(f"{shape}, from stored traces")


def _seconds_to_serve() -> float:
    """The server's part alone."""
    with serving(OUTPUT) as server:
        query = re.search(r'href="#timeline\?([^"]*finding=.*?)"', server.ask("/").body.decode())[1]
        began = time.perf_counter()
        answer = server.ask(f"/trace?{html.unescape(query)}")
        assert answer.status == 200, answer
        return time.perf_counter() - began


class _Refusal(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _browser_for(playwright: Playwright, *servers: str) -> Iterator[Browser]:
    """A proxy refuses all else. Playwright's routes would put each request through this process."""
    direct = ";".join(["<-loopback>", *(urlsplit(server).netloc for server in servers)])
    with listening(_Refusal) as port:
        flags = [f"--proxy-server=127.0.0.1:{port}", f"--proxy-bypass-list={direct}"]
        launched = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        with closing(launched) as browser:
            yield browser


def _seconds_to_open(playwright: Playwright, viewer: str) -> float:
    """From the first click, which also has to load the viewer."""
    with serving(OUTPUT, viewer) as server, _browser_for(playwright, viewer, server.url) as browser:
        context = browser.new_context(service_workers="block")
        page = context.new_page()
        page.goto(server.url, wait_until="domcontentloaded")
        began = time.perf_counter()
        page.locator(".findings a.open").first.click()
        frame = perfetto.viewer_in(page)
        frame.wait_for_function(_HAS_TRACKS, polling=100)  # A locator looks only twice a second.
        return time.perf_counter() - began
