"""The transforms in a pipeline of the user's own."""

import gzip
import io
import pickle
import weakref

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.util import assert_that, equal_to

from tests.support.commands import SAMPLES, put, query, results, xfleet
from tests.support.folders import contents
from xfleet import UsageError
from xfleet import transforms as xf
from xfleet.readers import ProfileFile
from xfleet.trace import TraceOptions


def commit_inputs(pipeline, job):
    loaded = pipeline | xf.ReconcileInputs(job) | xf.ReadInputs()
    return loaded | xf.MeasureProfiles() | xf.ConvertToTraces() | xf.CommitResults(job)


def test_the_steps_of_the_job_with_their_counters(tmp_path, sample_output):
    job = xf.Job([SAMPLES], tmp_path)
    pipeline = beam.Pipeline("FnApiRunner")
    commit_inputs(pipeline, job) | xf.WriteIndexes(job)

    metrics = pipeline.run().metrics().query()["counters"]

    assert results(tmp_path) == results(sample_output)
    names = ["files", "bytes", "events", "duplicate_nodes", "duplicate_modules"]
    counted = [sum(m.committed for m in metrics if m.key.metric.name == name) for name in names]
    assert [tuple(counted)] == query(
        tmp_path,
        """SELECT count(*), sum(bytes), sum(events),
                  (SELECT sum(occurrences) - count(*) FROM nodes),
                  (SELECT count(*) - count(DISTINCT sha256) FROM modules) FROM files""",
    )


def test_nodes_and_modules_with_no_output_folder(tmp_path, sample_output):
    bad = str(put(tmp_path / "bad", b"neither a profile nor records"))
    with beam.Pipeline("FnApiRunner") as pipeline:
        first, second = SAMPLES.rglob("node_defs*")
        zipped = put(tmp_path / f"{second.name}.gz", gzip.compress(second.read_bytes()))
        paths = pipeline | "Records" >> beam.Create(
            [bad, f"{bad}-missing", str(first), str(zipped)]
        )
        nodes = paths | xf.ReadNodeRecords() | xf.DeduplicateNodes()
        assert_that(
            nodes | beam.Map(lambda node: (node.hash, node.occurrences)),
            equal_to(query(sample_output, "SELECT hash, occurrences FROM nodes")),
            label="Nodes",
        )
        paths = pipeline | "Profiles" >> beam.Create([bad, *map(str, SAMPLES.rglob("*.xplane.pb"))])
        modules = paths | xf.ReadModules() | xf.DeduplicateModules()
        assert_that(
            modules | beam.Map(lambda module: (module.sha256,)),
            equal_to(query(sample_output, "SELECT DISTINCT sha256 FROM modules")),
            label="Modules",
        )


def test_building_a_pipeline_writes_and_deletes_nothing(tmp_path):
    xfleet("run", SAMPLES / "nodes", tmp_path / "typo", "--output", tmp_path / "old")
    before = contents(tmp_path)
    for output in ("old", "new"):
        job, pipeline = xf.Job([SAMPLES], tmp_path / output), beam.Pipeline("FnApiRunner")
        commit_inputs(pipeline, job) | xf.SummarizeRuns(job) | xf.WriteIndexes(job)
        arrivals = pipeline | xf.PollInputs(job) | xf.AdmitArrivals(job)
        arrivals | xf.CommitWindows(job) | xf.RefreshIndexes(job)
    assert (contents(tmp_path), (tmp_path / "new").exists()) == (before, False)


@pytest.mark.parametrize("table", ["ops", "steps", "modules"])
def test_rows_reach_a_sink_of_beams_as_they_reach_the_folder(tmp_path, sample_output, table):
    with beam.Pipeline("FnApiRunner") as pipeline:
        measured = pipeline | xf.FindInputs(SAMPLES) | xf.ReadInputs() | xf.MeasureProfiles()
        rows = measured | xf.ToBatches(table) | xf.ToRows()
        rows | beam.io.WriteToParquet(f"{tmp_path}/measured/part", xf.table_schema(table))
        stored = pipeline | xf.ReadTable(sample_output, table)
        stored | beam.io.WriteToParquetBatched(f"{tmp_path}/stored/part", xf.table_schema(table))

    expected = query(sample_output, f"SELECT * EXCLUDE (commit_id) FROM stored.{table}")
    for name in ("measured", "stored"):
        rows = [tuple(row.values()) for row in pq.read_table(tmp_path / name).to_pylist()]
        assert sorted(rows, key=repr) == sorted(expected, key=repr) != []


def test_a_worker_lets_go_of_each_file_before_it_reads_the_next(tmp_path, monkeypatch):
    parse, earlier, held = ProfileFile.read, weakref.WeakSet(), []

    def parse_and_count(*arguments):
        held.append(len(earlier))
        earlier.add(profile := parse(*arguments))
        return profile

    monkeypatch.setattr(ProfileFile, "read", parse_and_count)
    xfleet("run", SAMPLES, "--output", tmp_path, "--direct_num_workers=1")
    with beam.Pipeline("FnApiRunner") as p:
        p | xf.FindInputs(SAMPLES) | xf.ReadInputs() | xf.MeasureProfiles() | xf.ToBatches("ops")
    assert held == [0] * 16


def trace_of(loaded):
    loaded.traces.write(file := io.BytesIO())
    return f"traces/{loaded.run}/{loaded.host}.trace.json.gz", file.getvalue()


@pytest.mark.parametrize("shuffled", [False, True])
def test_traces_with_no_output_folder(tmp_path, shuffled):
    xfleet("run", SAMPLES, "--output", tmp_path, "--max_events=50")
    stored = contents(tmp_path)
    names = (f"traces/{each.parent.name}/{each.name}" for each in SAMPLES.glob("plugins/*/*/*"))
    expected = [(n, stored[n]) for n in (n.replace("xplane.pb", "trace.json.gz") for n in names)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        loaded = pipeline | xf.FindInputs(SAMPLES / "plugins/profile") | xf.ReadInputs()
        converted = loaded | xf.ConvertToTraces(TraceOptions(max_events=50))
        if shuffled:
            converted |= beam.Reshuffle()
        assert_that(converted | beam.Map(trace_of), equal_to(expected))
        sizes = converted | beam.Map(lambda each: len(pickle.dumps(each)) < 3000)
        assert_that(sizes, equal_to([True] * 8), label="The bytes of a file never travel")


@pytest.mark.parametrize(
    ("last_step", "message"),
    [
        (lambda job: xf.ToBatches("ops"), "apply MeasureProfiles first"),
        (lambda job: xf.ToBatches("runs"), "no table runs here"),
        (xf.CommitResults, "was not matched by the job"),
    ],
)
def test_steps_in_an_order_that_cannot_work(tmp_path, last_step, message):
    with (
        pytest.raises((UsageError, RuntimeError), match=message),
        beam.Pipeline("FnApiRunner") as p,
    ):
        p | xf.FindInputs(SAMPLES) | xf.ReadInputs() | last_step(xf.Job([SAMPLES], tmp_path))
