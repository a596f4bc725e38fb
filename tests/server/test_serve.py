import html
import json
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import perfetto
from tests.support.commands import COMMAND, SAMPLES, put, query, xfleet
from tests.support.jobs import ingest, write_run
from tests.support.serving import Server, serving
from tests.support.traces import read_perfetto
from tests.support.waiting import background, eventually
from xfleet.server import _site

TRACE = "traces/baseline/worker-0.trace.json.gz"
ON_SCREEN = """() => {
    const { start, duration } = app.trace.timeline.visibleWindow;
    const drawn = [...document.querySelectorAll(".pf-track__title")].map((t) => t.textContent);
    return [Number(start.integral), duration, drawn.join(" ")];
}"""

expect.set_options(timeout=60_000)  # It only ends a test that would hang.


@pytest.fixture(scope="module")
def server(sample_output, viewer):
    with serving(sample_output, viewer) as server:
        yield server


def viewer_showing_tracks(page):
    frame = perfetto.viewer_in(page)
    frame.wait_for_selector(".pf-track__title:has-text('XLA Modules')", timeout=60_000)
    return frame


@pytest.mark.slow
def test_from_the_demos_findings_to_their_steps_on_screen(browser, server, viewer, sample_output):
    def steps_on_screen(target):
        target.click()
        frame = viewer_showing_tracks(page)
        assert frame.evaluate("app.embeddedMode")
        start, length, drawn = frame.evaluate(ON_SCREEN)
        slices = perfetto.query(
            frame,
            f"""SELECT host.name, slice.name, dur FROM slice JOIN track ON track.id = track_id
            JOIN track AS host ON host.id = track.parent_id
            WHERE ts + 1000 >= {start} AND ts + dur - 1000 <= {start + length} AND dur > 1e6""",
        )
        page.get_by_role("button", name="Close").click()
        assert all(host in drawn for host, _, _ in slices)
        return {(host.split()[0], name): ns / 1e6 for host, name, ns in slices}

    steps = dict(query(sample_output, "SELECT kind, step FROM findings WHERE run = 'slow-host'"))
    with perfetto.offline_context(browser, viewer, server.url) as context:
        page = context.new_page()
        asked = []
        context.on("request", asked.append)
        page.goto(server.url)
        page.wait_for_event("request")  # By which time it follows the folder.
        assert {request.url for request in asked} == {server.url}

        shown = steps_on_screen(page.locator("#findings .text").first)
        assert {name for _, name in shown if " " in name} == {f"train {steps['host_bound']}"}

        shown = steps_on_screen(page.locator(".slow_host a.open"))
        assert ("worker-3", f"train {steps['slow_host']}") in shown
        loading = {host: ms for (host, name), ms in shown.items() if name == "load_batch"}
        assert loading.pop("worker-3") - loading.popitem()[1] == pytest.approx(25, abs=2)

        shown = steps_on_screen(page.locator(".heat [data-host=worker-0] td").nth(2 + 7))
        assert ("worker-0", "train 107") in shown

        others = [each for each in asked if not each.url.startswith((server.url, "blob:"))]
        assert {
            each.frame.url.partition("#")[0] for each in others if not each.is_navigation_request()
        } == {viewer}
        assert not any(server.url.split("/")[-2] in f"{each.url} {each.headers}" for each in others)


@pytest.mark.slow
def test_a_timeline_opens_in_a_tab_too_and_offers_the_rest(browser, server, viewer, monkeypatch):
    def slices():
        return perfetto.query(viewer_showing_tracks(tab), "SELECT count(*) FROM slice")[0][0]

    monkeypatch.setattr(_site, "_EVENTS_AT_FIRST", 100)
    with perfetto.offline_context(browser, viewer, server.url) as context:
        page = context.new_page()
        page.goto(server.url)
        with context.expect_page() as opening:
            page.locator(".slow_host a.open").click(modifiers=["ControlOrMeta"])
        tab = opening.value
        expect(page.locator("#timeline")).to_be_hidden()
        page.close()
        expect(tab).to_have_title(re.compile(r"slow-host, step \d+: worker-3 and worker-\d"))
        expect(tab.locator("#status")).to_contain_text("These are the longest 100 of")
        few = slices()
        tab.get_by_text("Load them all").click()
        expect(tab.locator("#status")).to_have_text(re.compile(r"^\d+ events"))
        expect(tab.locator("#whole")).to_be_hidden()
        assert slices() > few


@pytest.mark.slow
def test_a_timeline_can_be_closed_when_the_server_has_gone(browser, sample_output):
    with ExitStack() as running:
        server = running.enter_context(serving(sample_output))
        with perfetto.offline_context(browser, server.url) as context:
            page = context.new_page()
            page.goto(server.url)
            running.close()
            for _ in range(2):
                page.locator(".slow_host a.open").click()
                page.get_by_role("button", name="Close").click()
                expect(page.locator("#timeline")).to_be_hidden()


@pytest.mark.slow
def test_the_page_follows_the_folder_and_keeps_its_place(browser, tmp_path):
    write_run(tmp_path / "first", {"dot": 10})
    with (
        serving(ingest(tmp_path)) as server,
        perfetto.offline_context(browser, server.url) as context,
    ):
        page = context.new_page()
        page.goto(server.url)
        page.fill("#search", "host-1")
        version = server.ask("/").headers["ETag"]
        assert server.ask("/", **{"If-None-Match": version}).status == 304
        write_run(tmp_path / "second", {"dot": 10}, late={"extra": 5})
        ingest(tmp_path)
        expect(page.locator("#findings")).to_contain_text("host-0 is a straggler: `extra`")
        expect(page.locator("#found li")).to_have_count(2)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.test"},
        {"Host": "localhost.rebound.test:80"},
        {"Host": "127.0.0.1:80@rebound.test"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_other_hosts_and_origins_are_refused(server, headers):
    for path in ("/", f"/{TRACE}", "/trace?run=baseline"):
        assert server.ask(path, **headers).status == 403


@pytest.mark.parametrize("root", ["/", f"/{'0' * 32}/", "/%C3%A9/"])
def test_nothing_is_served_without_the_secret_of_the_link(server, root):
    stranger, secret = Server(f"http://127.0.0.1:{server.port}{root}"), server.url.split("/")[-2]
    for path in ("/", "/report.html", "/timeline", f"/{TRACE}", "/trace?run=baseline"):
        answer = stranger.ask(path)
        assert (answer.status, server.ask(path).status) == (403, 200)
        assert secret not in f"{answer.headers} {answer.body}"


def test_it_only_reads_and_only_our_files(sample_output, tmp_path):
    output = shutil.copytree(sample_output, tmp_path / "out")
    secret = put(tmp_path / "secret", b"secret")
    put(output / "traces/notes.trace.pb", b"secret")
    (link := output / TRACE.replace("-0", "-1")).unlink()
    link.symlink_to(secret)
    before = {path: path.stat().st_mtime_ns for path in output.rglob("*")}
    with serving(output) as server:
        tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9"}
        assert server.ask(f"/{TRACE}", **tunnel).body == (output / TRACE).read_bytes()
        module = re.search(rb'href="(hlo/[^"]+)', server.ask("/").body)[1].decode()
        assert server.ask(f"/{module}").body == (output / module).read_bytes()
        outside = ["../secret", "%2e%2e/secret", "traces/../../secret", f"{secret}", "FORMAT"]
        for name in [*outside, "traces/notes.trace.pb", link.relative_to(output)]:
            assert server.ask(f"/{name}").status in (308, 404)
        assert {server.ask("/", method).status for method in ("POST", "PUT", "DELETE")} == {405}
    assert before == {path: path.stat().st_mtime_ns for path in output.rglob("*")}


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/?run=<b>", 404, "there is no run <b>"),
        ("/trace?run=baseline&host=x", 404, "baseline has no host x"),
        ("/trace?run=baseline&step=1&step_name=eval", 404, "there are: train"),
        ("/trace?run=baseline&step=5", 404, "no events in those steps"),
        ("/trace?run=baseline&step=x", 400, "not a whole number"),
    ],
)
def test_a_wrong_request_is_told_why(server, path, status, message):
    answer = server.ask(path)
    assert (answer.status, message in answer.body.decode()) == (status, True)
    assert status == 400 or answer.headers.get_content_type() == "text/plain"


def test_a_long_timeline_opens_with_its_longest_events_and_says_so(server, monkeypatch):
    monkeypatch.setattr(_site, "_EVENTS_AT_FIRST", 100)
    for more, kept in [("", 100), ("&whole", None)]:
        answer = server.ask(f"/trace?run=baseline{more}")
        about = json.loads(answer.headers["X-Timeline"])
        guides = ("Steps", "XLA", "Critical path")
        events = [e for e in read_perfetto(answer.body).events if not e.tid.startswith(guides)]
        assert len(events) == about["events"] - about["events_dropped"] == (kept or about["events"])


def test_the_device_of_a_cell_comes_first(shared_output):
    with serving(shared_output) as server:
        link = re.search(rb'timeline#(run=rocm-jax-conv[^"]*GPU%3A6)"', server.ask("/").body)[1]
        trace = server.ask(f"/trace?{html.unescape(link.decode())}&step=1").body
    processes = read_perfetto(trace).processes
    assert processes[min(processes)].endswith("GPU:6")


def test_a_colleague_with_only_the_folder_is_told_what_it_lacks(tmp_path):
    logs = shutil.copytree(SAMPLES / "plugins/profile/slow-host", tmp_path / "run")
    xfleet("run", logs, "--output", tmp_path / "out", "--max_events=500")
    shutil.rmtree(logs)
    with serving(shutil.move(tmp_path / "out", tmp_path / "copy")) as server:
        answer = server.ask("/trace?run=run&host=worker-3&step=103")
        assert "train 103" in read_perfetto(answer.body).names
        (note,) = json.loads(answer.headers["X-Timeline"])["notes"]
        assert re.search(r"stored trace, which was trimmed by \d+ events", note)
        assert b"which was trimmed" in server.ask("/trace?run=run&host=worker-3&step=118").body


def test_the_command_listens_on_loopback_until_it_is_stopped(sample_output, server):
    assert "try --port 0" in xfleet("serve", sample_output, "--port", server.port).err
    assert xfleet("serve", sample_output, "--perfetto=javascript:alert(1)").status == 2
    with background(*COMMAND, "serve", sample_output, "--port=0", stdout=subprocess.PIPE) as job:
        link = job.stdout.readline().split()[-1].decode()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/", link)
        assert urlsplit(link).path != urlsplit(server.url).path
        page = Server(link).ask("/timeline").body
        assert b'src="https://ui.perfetto.dev#!/viewer?mode=embedded&' in page
        job.send_signal(signal.SIGTERM)
        eventually(lambda: job.poll() is not None)
    assert job.returncode == 0
