"""The streaming transforms on a TestStream, whose processing time the test moves."""

import re
import shutil
import time
from collections import Counter
from types import SimpleNamespace

import apache_beam as beam
import pytest
from apache_beam.io.gcp.pubsub import PubsubMessage
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.trigger import InMemoryUnmergedState

from tests.support.commands import SAMPLE_PROFILE, SAMPLES, put, query, results, xfleet
from xfleet import transforms as xf
from xfleet.inputs import Committed, admit, listing, settled
from xfleet.pipelines import watch
from xfleet.storage import Storage
from xfleet.store import Catalog, Folder
from xfleet.trace import TraceOptions
from xfleet.transforms import _admit, _sources


def streaming():
    return beam.Pipeline("BundleBasedDirectRunner", PipelineOptions(["--streaming"]))


def starting_now():
    """Timers are set by the real clock, and the stream's starts at 1970."""
    return test_stream.TestStream().advance_processing_time(int(time.time()))


def let_pass(stream, *seconds):
    for step in seconds:
        stream.advance_processing_time(step)


def run(job, stream):
    pipeline = streaming()
    inputs = pipeline | stream.advance_watermark_to_infinity() | xf.AdmitArrivals(job)
    inputs | xf.CommitWindows(job, window_seconds=10, lanes=1) | xf.RefreshIndexes(job)
    pipeline.run().wait_until_finish()


def commits(job):
    catalog = Catalog(Folder.at(Storage(), job.output))
    return [len(commit.entries) for commit in catalog.commits.values() if "files" in commit.shards]


def test_windows_repeats_and_late_data_give_what_a_batch_gives(tmp_path, sample_output):
    job = xf.Job([SAMPLES], tmp_path)
    found = listing(Storage(), job)
    stream = starting_now().add_elements([found[:3], found[:4]], event_timestamp=1000)
    let_pass(stream, 20, 20, 20)
    stream.advance_watermark_to(10**6).add_elements([found[2:]], event_timestamp=5)
    let_pass(stream, 20, 20, 20)
    stream.add_elements([found], event_timestamp=5)
    let_pass(stream, 20, 20, 200)

    run(job, stream)

    assert commits(job) == [4, 6]
    assert results(tmp_path) == results(sample_output)
    assert "worker-3 is a straggler" in (tmp_path / "report.html").read_text()


def test_a_restart_reads_only_what_changed(tmp_path):
    records = put(tmp_path / "logs/node_defs", min((SAMPLES / "nodes").iterdir()).read_bytes())
    put(tmp_path / "logs/a.xplane.pb", SAMPLE_PROFILE.read_bytes())
    job = xf.Job([tmp_path / "logs"], tmp_path / "out")
    xfleet("run", *job.inputs, "--output", job.output)
    put(records, records.read_bytes() * 3)
    stream = starting_now().add_elements([listing(Storage(), job)])
    let_pass(stream, 20, 20, 200)

    trace = tmp_path / "out/traces/logs/a.trace.json.gz"
    written_at = trace.stat().st_mtime_ns

    run(job, stream)

    assert trace.stat().st_mtime_ns == written_at
    assert query(job.output, "SELECT DISTINCT occurrences FROM nodes") == [(3,)]


def test_a_restart_rebuilds_the_snapshots_though_nothing_arrives(tmp_path, monkeypatch):
    job = xf.Job([SAMPLES / "nodes"], tmp_path)
    xfleet("run", *job.inputs, "--output", tmp_path)
    before = results(tmp_path)
    shutil.rmtree(tmp_path / "nodes")  # As if the job had ended just after its commit.
    monkeypatch.setattr("xfleet.pipelines._stream.build", lambda *_, **__: None)

    watch(job, ["--runner=BundleBasedDirectRunner"])

    assert results(tmp_path) == before


def test_the_counters(tmp_path, monkeypatch):
    records = min((SAMPLES / "nodes").iterdir()).read_bytes()
    profile = SAMPLE_PROFILE.read_bytes()
    for name, data in {"a.xplane.pb": profile, "node_defs_a": records}.items():
        put(tmp_path / "logs/first" / name, data)
        put(tmp_path / "logs/again" / name, data)
    put(tmp_path / "logs/junk.xplane.pb", b"junk")
    job = xf.Job([tmp_path / "logs"], tmp_path / "out", traces=TraceOptions(max_events=100))
    found = listing(Storage(), job)
    stream = starting_now().add_elements([found[:1], found[:1]])
    let_pass(stream, 200, 200)
    stream.add_elements([found[1:]])  # So one pair of twins shares a window, and one does not.
    let_pass(stream, 200, 200, 200)
    counted = Counter()

    def counter(name):
        return SimpleNamespace(inc=lambda amount: counted.update({name: amount}))

    # This runner reports no counters from a pipeline with timers, so listen where they go in.
    monkeypatch.setattr("xfleet.transforms._metrics._counter", counter)

    run(job, stream)

    ((events, dropped),) = query(job.output, "SELECT sum(events), sum(events_dropped) FROM files")
    ((modules,),) = query(job.output, "SELECT count(DISTINCT sha256) FROM modules")
    assert counted.pop("runs_summarized") >= 2  # How often depends on how the timers fall.
    assert counted == {
        "files": 5,
        "files_rejected": 1,
        "bytes": 2 * len(profile + records) + 4,
        "events": events,
        "events_dropped": dropped,
        "node_records": 64,
        "duplicate_arrivals": 1,
        "duplicate_modules": modules,
        "duplicate_nodes": 32,
    }


@pytest.mark.parametrize("together", [True, False])
def test_old_news_of_a_file_does_not_displace_newer(tmp_path, together):
    job, in_flight = xf.Job([tmp_path / "logs"], tmp_path / "out"), {}
    catalog = Catalog(Folder.at(Storage(), job.output))
    put(tmp_path / "logs/a.xplane.pb", b"cut")
    (old,) = listing(Storage(), job)
    old = old._replace(file=old.file._replace(modified=old.file.modified - 1))
    put(tmp_path / "logs/a.xplane.pb", b"cut short")
    (new,) = listing(Storage(), job)

    for found in [[new, old]] if together else [[new], [old]]:
        admit(found, in_flight, job, catalog, 60)

    assert [work.size for work in settled(in_flight, catalog, time.time() + 61)] == [9]


def test_an_old_file_is_not_admitted_twice_while_it_waits_to_be_read(tmp_path):
    job, in_flight = xf.Job([SAMPLE_PROFILE], tmp_path), {}
    catalog = Catalog(Folder.at(Storage(), job.output))
    found = [each._replace(file=each.file._replace(modified=1)) for each in listing(Storage(), job)]

    assert admit(found, in_flight, job, catalog, 60).to_read
    assert settled(in_flight, catalog, time.time() + 61) == []
    assert not admit(found, in_flight, job, catalog, 60).to_read


@pytest.mark.parametrize(
    ("waits", "statuses"), [((10, 20), []), ((10, 20, 40, 20), [("partial",)])]
)
def test_a_damaged_file_is_taken_only_when_it_has_settled(tmp_path, waits, statuses):
    put(tmp_path / "logs/a.xplane.pb", SAMPLE_PROFILE.read_bytes()[:-9])
    job = xf.Job([tmp_path / "logs"], tmp_path / "out")
    stream = starting_now().add_elements([listing(Storage(), job)])
    let_pass(stream, *waits)
    assert statuses_at_the_end_of(stream, job, tmp_path) == repr(statuses)


def statuses_at_the_end_of(stream, job, tmp_path):
    """The runner fires every timer when the stream ends, so this looks just before."""
    stream.add_elements([[]])
    pipeline = streaming()
    arrivals = pipeline | stream
    arrivals | xf.AdmitArrivals(job) | xf.CommitWindows(job, window_seconds=1)

    def look(found):
        if not found:
            put(tmp_path / "seen", repr(query(job.output, "SELECT status FROM files")).encode())

    arrivals | beam.Map(look)
    pipeline.run().wait_until_finish()
    return (tmp_path / "seen").read_text()


def test_sightings_are_deduplicated_until_the_state_expires():
    def commit(*hashes):
        return [Committed([], [("nodes", each) for each in hashes])]

    stream = starting_now().add_elements(commit("a", "b")).advance_processing_time(100)
    stream.add_elements(commit("b", "c")).advance_watermark_to(int(time.time()) + 5000)
    stream.advance_processing_time(1).add_elements(commit("a")).advance_watermark_to_infinity()
    with streaming() as pipeline:
        assert_that(pipeline | stream | xf.FirstSightings(), equal_to(["a", "b", "c", "a"]))


def test_no_element_and_no_value_of_state_grows_with_the_listing(tmp_path, monkeypatch):
    for index in range(35):
        put(tmp_path / f"logs/{index}/h.xplane.pb", b"")
    job, values = xf.Job([tmp_path / "logs"], tmp_path / "out"), []
    monkeypatch.setattr(_admit, "FILES_AT_A_TIME", 10)
    append = _admit._append

    def noting(log, in_flight):
        append(SimpleNamespace(add=lambda some: values.append(len(some))), in_flight)
        append(log, in_flight)

    monkeypatch.setattr(_admit, "_append", noting)
    polled = _sources._ListChanges(job, Storage(), 0)
    polled.setup()
    elements = list(polled.process(None))
    assert [*map(len, elements)] == [*map(len, _sources._list(job, Storage()))] == [10, 10, 10, 5]

    stream = starting_now().add_elements(elements * 2)
    let_pass(stream, 2, 2)
    with streaming() as pipeline:
        admitted = pipeline | stream.advance_watermark_to_infinity() | xf.AdmitArrivals(job)
        first = admitted | beam.Filter(lambda work: work.patience_seconds)
        assert_that(first | beam.Map(lambda work: work.entry.run), equal_to(map(str, range(35))))
    assert (sorted(values[:4]), max(values)) == ([5, 10, 10, 10], 10)


def test_a_drain_has_no_long_timer_to_wait_for(tmp_path, monkeypatch):
    """Dataflow moves the watermark to its end, and waits for the timers that go by the clock."""
    put(tmp_path / "logs/a.xplane.pb", SAMPLE_PROFILE.read_bytes())
    put(tmp_path / "logs/cut.xplane.pb", b"cut")
    job, waits = xf.Job([tmp_path / "logs"], tmp_path / "out"), []
    set_timer = InMemoryUnmergedState.set_timer

    def noting(self, window, name, domain, timestamp, *more, **named):
        if domain == beam.TimeDomain.REAL_TIME:
            waits.append(float(timestamp) - time.time())
        set_timer(self, window, name, domain, timestamp, *more, **named)

    monkeypatch.setattr(InMemoryUnmergedState, "set_timer", noting)
    stream = starting_now().add_elements([listing(Storage(), job)])
    let_pass(stream, 20, 20, 30, 20, 20)
    run(job, stream)
    assert len(query(job.output, "FROM files")) == 2
    assert 100 < max(waits) <= 120


def test_a_file_does_not_settle_on_the_timer_of_another(tmp_path):
    put(tmp_path / "logs/a.xplane.pb", SAMPLE_PROFILE.read_bytes())
    put(tmp_path / "logs/cut.xplane.pb", b"cut")
    job = xf.Job([tmp_path / "logs"], tmp_path / "out")
    whole, cut = listing(Storage(), job)
    whole = whole._replace(file=whole.file._replace(modified=whole.file.modified - 30))
    stream = starting_now().add_elements([[whole, cut]])
    let_pass(stream, 5, 5, 5, 25, 5, 5)
    assert statuses_at_the_end_of(stream, job, tmp_path) == repr([("ok",)])


def test_pieces_of_a_listing_with_no_news_never_reach_the_one_key(tmp_path, monkeypatch):
    for name in "abcd":
        put(tmp_path / f"logs/node_defs_{name}", b"")
    job, admitted = xf.Job([tmp_path / "logs"], tmp_path / "out"), []
    xfleet("run", *job.inputs, "--output", job.output, "--no_report")
    put(tmp_path / "logs/node_defs_d", b"changed")
    monkeypatch.setattr(_admit, "FILES_AT_A_TIME", 2)
    monkeypatch.setattr(_admit, "admit", lambda f, *a: admitted.extend(f) or admit(f, *a))
    stream = starting_now().add_elements(_sources._list(job, Storage()))
    let_pass(stream, 2, 2)
    with streaming() as pipeline:
        pipeline | stream.advance_watermark_to_infinity() | xf.AdmitArrivals(job)
    assert [each.key[-1] for each in admitted] == ["c", "d"]


@pytest.mark.parametrize("event", ["OBJECT_DELETE", "OBJECT_ARCHIVE"])
def test_an_object_has_left_whether_or_not_its_bucket_keeps_versions(gcs, event):
    bucket, _, key = f"{gcs[0]}/logs/a.xplane.pb".removeprefix("gs://").partition("/")
    message = PubsubMessage(b"", {"eventType": event, "bucketId": bucket, "objectId": key})
    ((found,),) = _sources._announced(message, xf.Job(f"{gcs[0]}/logs", f"{gcs[0]}/out"), Storage())
    assert (found.key, found.exists) == (f"gs://{bucket}/{key}", False)


def test_ticks_count_from_the_start_of_the_job_and_not_from_its_template():
    def fail_with(tick):
        raise ValueError(f"the first tick was at {float(tick)}")

    (template := beam.Pipeline("FnApiRunner")) | _sources.ticks(60) | beam.Map(fail_with)
    launched = time.time()
    with pytest.raises(Exception, match="the first tick") as first:
        template.run()
    assert float(re.search(r"was at ([\d.]+)", str(first.value))[1]) >= launched - 1e-6
