"""Buckets that misbehave as real ones may, and what a job asks of them."""

import http.server
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.buckets import bucket_folder
from tests.support.commands import SAMPLE_PROFILE, SAMPLES, results, xfleet
from tests.support.loopback import listening
from tests.support.proxy import CUT, STALL
from tests.support.spaces import event, host, space
from xfleet import StorageError
from xfleet.fleet import Fleet
from xfleet.inputs import Job, admit, announced, listing, processed
from xfleet.pipelines import Watching, watch
from xfleet.storage import _bucket, _gcs, _retries, _s3, telling_of_waits
from xfleet.store import Catalog

pytestmark = pytest.mark.slow


def one_in_ten(injected):
    chance = random.Random(0)

    def fault_for(method, path):
        injected[fault := chance.choice([429, 503, STALL, CUT, *[None] * 36])] += 1
        return fault

    return fault_for


def test_faults_in_one_request_in_ten_change_nothing(bucket, monkeypatch):
    for path in [*SAMPLES.glob("plugins/profile/slow-host/*"), *SAMPLES.glob("nodes/*")]:
        bucket.folder.write_bytes(f"logs/r/{path.name}", path.read_bytes())
    logs, clean, injected = f"{bucket.root}/logs", f"{bucket.root}/clean", Counter()
    assert xfleet("run", logs, "--output", clean, *bucket.flags).status == 0

    monkeypatch.setitem(_gcs._ONE_TRY, "timeout", 1)
    monkeypatch.setattr(_s3, "TIMEOUT_SECONDS", 1)
    with bucket.spoiled(one_in_ten(injected)) as flags:
        # The second job has rows and traces to replace.
        for more in (["--trace_format=proto", "--no_report"], []):
            ran = xfleet("run", logs, "--output", f"{bucket.root}/out", *flags, *more)
            assert (ran.status, ran.err) == (0, "")
    monkeypatch.setitem(_gcs._ONE_TRY, "timeout", _bucket.TIMEOUT_SECONDS)

    assert min(injected[fault] for fault in (429, 503, STALL, CUT)) > 2
    assert results(f"{bucket.root}/out", bucket.flags) == results(clean, bucket.flags)
    assert b"worker-3 is a straggler" in bucket.folder.read("out/report.html")


def test_a_long_listing_and_many_deletes_get_to_their_ends(bucket, monkeypatch):
    names, asked = [f"many/{index:02}" for index in range(12)], []
    for name in names:
        bucket.folder.write_bytes(name, b"x")
    monkeypatch.setattr(_bucket, "PAGE_SIZE", 1)

    def every_third(method, path):
        asked.append(path)
        return None if len(asked) % 3 else 503

    with bucket.spoiled(every_third) as flags:
        folder = bucket_folder(bucket.root, flags)
        assert sorted(folder.files("many")) == names
        folder.delete(["many/gone", *names])
    assert bucket.folder.files("many") == {}


def test_a_small_input_costs_at_most_five_requests(bucket):
    names = [f"logs/run-{index % 4}/host-{index}.xplane.pb" for index in range(160)]
    bucket.folder.map(lambda name: bucket.folder.write_bytes(name, space(host(event(name)))), names)
    asked = []
    with bucket.spoiled(lambda *request: asked.append(request)) as flags:
        ran = xfleet("run", f"{bucket.root}/logs", "--output", f"{bucket.root}/out", *flags)
    assert (ran.status, "160 traces" in ran.out) == (0, True)
    assert len(asked) <= 5 * len(names)


def test_an_object_that_cannot_be_read_is_rejected_until_it_can(bucket):
    for name in ("open", "locked"):
        bucket.folder.write_bytes(f"logs/{name}.xplane.pb", SAMPLE_PROFILE.read_bytes())
    job = "run", f"{bucket.root}/logs", "--output", f"{bucket.root}/out", "--no_report"

    with bucket.spoiled(lambda _, path: 403 if "locked.xplane.pb" in path else None) as flags:
        ran = xfleet(*job, *flags)
    assert (ran.status, "locked.xplane.pb: it cannot be opened" in ran.out) == (3, True)

    again = xfleet(*job, *bucket.flags)
    assert (again.status, "1 unchanged" in again.out, "2 traces" in again.out) == (0, True, True)


def test_under_watch_a_new_object_that_is_forbidden_is_rejected_at_once(bucket):
    bucket.folder.write_bytes("logs/locked.xplane.pb", b"x")
    job = Job([f"{bucket.root}/logs"], f"{bucket.root}/out")
    with bucket.spoiled(lambda _, path: 403 if "locked.xplane.pb" in path else None) as flags:
        output = bucket_folder(job.output, flags)
        (work,) = admit(listing(output.storage, job), {}, job, Catalog(output), 3600).to_read
        assert processed(work, output.storage).status == "rejected"
        assert "cannot be opened" in announced(output.storage, job, work.entry.path).problem


def test_losing_the_race_to_write_a_module_is_success(bucket):
    rival, writes = bucket.folder.storage._backend(bucket.root), []

    def beaten(method, path):
        if method in ("PUT", "POST"):
            writes.append(rival.write(bucket.folder.path("m"), lambda to: to.write(b"hlo"), True))
            return 429
        return None

    with bucket.spoiled(beaten) as flags:
        bucket_folder(bucket.root, flags).write_once("m", b"hlo")
    assert (writes, bucket.folder.read("m")) == ([3], b"hlo")


@pytest.fixture
def pauses(monkeypatch):
    """Those between tries, which then take no time."""
    taken = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=taken.append))
    return taken


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_bucket_gets_over_a_minute_and_the_wait_is_told(bucket, pauses, status):
    told, busy = [], bucket.spoiled(lambda *_: status if sum(pauses) < 70 else None)
    with busy as flags, telling_of_waits(told.append):
        bucket_folder(bucket.root, flags).write_bytes("x", b"x")
    assert [news.partition(": cannot write")[0] for news in told] == ["Waiting for storage"]

    with bucket.spoiled(lambda *_: status) as flags, pytest.raises(StorageError):
        bucket_folder(bucket.root, flags).read("x")


def test_a_dropped_connection_does_not_end_the_wait_for_a_busy_bucket(pauses):
    def request():
        if sum(pauses) < 70:
            raise _retries.BusyError() if len(pauses) < 6 else ConnectionResetError()
        return "done"

    assert _retries.retried(request, "read") == "done"


def test_watch_outlasts_an_outage_of_any_length(bucket, pauses, monkeypatch):
    monkeypatch.setattr("xfleet.pipelines._watch._FIRST_PAUSE_SECONDS", 0.01)
    bucket.folder.write_bytes("logs/r/a.xplane.pb", SAMPLE_PROFILE.read_bytes())
    told, refusals = [], []

    def tell(news):
        told.append(news)
        if news.startswith("Read") or len(told) > 9:
            raise KeyboardInterrupt

    def down_from_the_next_write(method, path):
        if (refusals or (told and method in ("PUT", "POST"))) and sum(pauses) < 400:
            refusals.append(path)
            return 503
        return None

    job = Job([f"{bucket.root}/logs"], f"{bucket.root}/out")
    with bucket.spoiled(down_from_the_next_write) as flags, pytest.raises(KeyboardInterrupt):
        watch(job, flags, Watching(poll_seconds=0.1, report=False), tell=tell)
    assert [news.split()[0] for news in told] == [
        *("Watching", "Waiting", "Waiting", "Storage", "Watching", "Read")
    ]
    assert len(Fleet(job.output, bucket.flags).sql("FROM steps")) == 20


@pytest.mark.parametrize(
    ("status", "code", "error", "message"),
    [
        (400, "ExpiredToken", StorageError, "no credentials give access"),
        (403, "InvalidAccessKeyId", StorageError, "no credentials give access"),
        (400, "AuthorizationHeaderMalformed", StorageError, "AuthorizationHeaderMalformed"),
        (400, "InvalidRequest", PermissionError, "Server Side Encryption"),
        (403, "AccessDenied", PermissionError, "AccessDenied"),
    ],
)
def test_why_s3_refused_a_look_is_asked_and_not_guessed(pauses, status, code, error, message):
    said = "Server Side Encryption" if code == "InvalidRequest" else ""
    body = f"<Error><Code>{code}</Code><Message>{said}</Message></Error>".encode()

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(status)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with listening(Refusing) as port, pytest.raises(error, match=message):
        flags = [f"--s3_endpoint_url=http://127.0.0.1:{port}", "--s3_region_name=us-east-1"]
        flags += ["--s3_access_key_id=key", "--s3_secret_access_key=secret"]
        bucket_folder("s3://bucket", flags).size_of("x")
