"""The end of the batch job: tidies the folder, then rebuilds its snapshots."""

from collections.abc import Iterable, Iterator

import apache_beam as beam

from xfleet._ingest.job import Job
from xfleet._store import indexes
from xfleet._store.catalog import Catalog, Shard
from xfleet._store.tidy import tidy
from xfleet.nodes import Node
from xfleet.transforms._buckets import open_folder
from xfleet.transforms._metrics import count
from xfleet.transforms._nodes import DeduplicateNodes


class WriteIndexes(beam.PTransform):
    """Waits for every committed path, then indexes all that is current, earlier jobs' too."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, committed: beam.PCollection) -> beam.PCollection:
        return committed | IndexFilesAndModules(self._job) | IndexNodes(self._job)


class IndexFilesAndModules(beam.PTransform):
    """Emits the current shards of the table `nodes`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._output = job.output

    def expand(self, committed: beam.PCollection) -> beam.PCollection:
        # A side input is not ready until all of it is.
        everything = beam.pvalue.AsIter(committed)
        return (
            committed.pipeline
            | beam.Impulse()
            | beam.FlatMap(_tidy_and_index, self._output, everything)
        )


class IndexNodes(beam.PTransform):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._output = job.output

    def expand(self, shards: beam.PCollection) -> beam.PCollection:
        return (
            shards
            | beam.Reshuffle()
            | DistinctNodes(self._output)
            | beam.combiners.ToList()
            | "IndexNodes" >> beam.Map(_write_nodes, self._output)
        )


class DistinctNodes(beam.PTransform):
    """Shards of the table `nodes` to each distinct node once."""

    def __init__(self, output: str) -> None:
        super().__init__()
        self._output = output

    def expand(self, shards: beam.PCollection) -> beam.PCollection:
        return shards | beam.FlatMap(_read_nodes, self._output) | DeduplicateNodes()


def _tidy_and_index(_: bytes, output: str, committed: Iterable[str]) -> list[Shard]:
    catalog = Catalog(open_folder(output))
    tidy(catalog)
    indexes.write_file_index(catalog)
    count(duplicate_modules=indexes.write_module_index(catalog))
    if not (shards := list(catalog.shards("nodes"))):
        indexes.write_nodes(catalog.folder, [])
    return shards


def _read_nodes(shard: Shard, output: str) -> Iterator[Node]:
    return indexes.read_nodes(open_folder(output), shard)


def _write_nodes(nodes: Iterable[Node], output: str) -> str:
    indexes.write_nodes(open_folder(output), nodes)
    return output
