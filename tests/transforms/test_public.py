"""The transforms in a pipeline of the user's own."""

import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to

from tests.support.commands import SAMPLES, put, query, results
from xfleet import transforms as xf


def test_the_steps_of_the_job_with_their_counters(tmp_path, sample_output):
    job = xf.Job([SAMPLES], tmp_path)
    pipeline = beam.Pipeline("FnApiRunner")
    inputs = pipeline | xf.MatchInputs(job)
    profiles = inputs.profiles | xf.ConvertProfiles(job)
    node_files = inputs.node_files | xf.CollectNodes(job)
    (profiles, node_files) | beam.Flatten() | xf.WriteIndexes(job)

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
        paths = pipeline | "Records" >> beam.Create([bad, *map(str, SAMPLES.rglob("node_defs*"))])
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
