import html
import json
import re
import shutil
import signal
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.support.commands import COMMAND, SAMPLES, put, query, xfleet
from tests.support.serving import Server, serving
from tests.support.traces import read_perfetto
from tests.support.waiting import background, eventually, watching
from xfleet.server import _site

TRACE = "traces/baseline/worker-0.trace.json.gz"


@pytest.fixture(scope="module")
def server(sample_output, viewer):
    with serving(sample_output, viewer) as server:
        yield server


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
    for path in (
        "/",
        "/report.html",
        "/whatif?run=baseline&fix=1",
        f"/{TRACE}",
        "/trace?run=baseline",
    ):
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
        ("/trace", 400, "names no run"),
        ("/timeline", 404, "nothing at this address"),
        ("/whatif?run=baseline", 400, "name a change"),
        ("/whatif?run=baseline&scale=dot&factor=NaN", 400, "must be 0 or more"),
        ("/whatif?run=baseline&scale=dot&factor=half", 400, "as a number"),
        ("/whatif?run=baseline&fix=99", 404, "has no finding 99"),
    ],
)
def test_a_wrong_request_is_told_why(server, path, status, message):
    answer = server.ask(path)
    assert (answer.status, message in answer.body.decode()) == (status, True)
    assert answer.headers.get_content_type() == "text/plain"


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
        link = re.search(
            rb'#timeline\?(run=rocm-jax-conv[^"]*;device=[^&"]*GPU%3A6[^"]*)"', server.ask("/").body
        )[1]
        trace = server.ask(f"/trace?{html.unescape(link.decode())}&step=1").body
    processes = read_perfetto(trace).processes
    assert processes[min(processes)].endswith("GPU:6")


def test_long_host_names_are_shown_from_where_they_differ(tmp_path):
    for number in (0, 3):
        data = (SAMPLES / f"plugins/profile/slow-host/worker-{number}.xplane.pb").read_bytes()
        put(tmp_path / f"run/prod-us-central1-a3-megagpu-node-{number}-abcd.xplane.pb", data)
    xfleet("run", tmp_path / "run", "--output", tmp_path / "out")
    with serving(tmp_path / "out") as server:
        processes = read_perfetto(server.ask("/trace?run=run").body).processes
    assert {name.split()[0] for name in processes.values()} == {"…-node-0-abcd", "…-node-3-abcd"}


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


def test_an_unchanged_page_is_not_sent_again(server):
    version = server.ask("/").headers["ETag"]
    assert server.ask("/", **{"If-None-Match": version}).status == 304


@pytest.mark.slow
def test_it_can_start_beside_a_watch_on_a_new_folder(tmp_path):
    serve = *COMMAND, "serve", tmp_path / "out", "--port=0"
    with background(*serve, stdout=subprocess.PIPE) as job:
        server = Server(job.stdout.readline().split()[-1].decode())
        assert b"Waiting for a job" in server.ask("/").body
        with watching(SAMPLES, "--output", tmp_path / "out"):
            eventually(lambda: b"worker-3 is a straggler" in server.ask("/").body)
        assert job.poll() is None


@pytest.mark.slow
def test_every_finding_of_a_real_profile_selects_what_it_names(shared, tmp_path):
    """Also a Python function, a TensorFlow op, and an op in a CUDA graph."""
    inputs = shared / "profiles", shared / "pytorch", shared / "fleets"
    assert xfleet("run", *inputs, "--output", tmp_path, "--trace_format=none").status == 0
    named = query(tmp_path, "SELECT run, id FROM findings WHERE cause IS NOT NULL")
    with serving(tmp_path) as server:
        for run, id in named:
            page = server.ask(f"/?run={run}").body.decode()
            link = re.search(rf'#timeline\?(run={run}&[^"]*finding={id}[^"]*)', page)[1]
            about = json.loads(server.ask(f"/trace?{html.unescape(link)}").headers["X-Timeline"])
            assert about["viewer_arguments"].keys() == {"ts", "dur"}, (run, id)
    assert len(named) > 40


def test_the_command_listens_on_loopback_until_it_is_stopped(sample_output, server):
    assert "try --port 0" in xfleet("serve", sample_output, "--port", server.port).err
    assert xfleet("serve", sample_output, "--perfetto=javascript:alert(1)").status == 2
    with background(*COMMAND, "serve", sample_output, "--port=0", stdout=subprocess.PIPE) as job:
        link = job.stdout.readline().split()[-1].decode()
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[0-9a-f]{32}/", link)
        assert urlsplit(link).path != urlsplit(server.url).path
        assert b'data-viewer="https://ui.perfetto.dev"' in Server(link).ask("/").body
        job.send_signal(signal.SIGTERM)
        eventually(lambda: job.poll() is not None)
    assert job.returncode == 0
