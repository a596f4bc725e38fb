"""The end of the batch job: tidies the folder, then rebuilds the indexes that are old."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from xfleet.inputs import Job
from xfleet.nodes import NODES, Node
from xfleet.store import (
    Catalog,
    Folder,
    index_files_and_modules,
    key_of_new_node_index,
    open_prepared,
    read_nodes,
    tidy,
    write_node_index,
)
from xfleet.transforms._metrics import count
from xfleet.transforms._nodes import DeduplicateNodes
from xfleet.transforms._storage import folder_of


class WriteIndexes(beam.PTransform):
    """Waits for all of its input, then indexes the whole output folder.

    The nodes are indexed again only if a record file has changed.

    Args:
        job: The same job that `CommitResults` was given.

    Input:
        The output of `SummarizeRuns` or `CommitResults`. The elements themselves are not used.

    Output:
        The output folder's path, once.
    """

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, committed: beam.PCollection) -> beam.PCollection:
        folder = folder_of(committed.pipeline, self._job.output)
        return committed | TidyAndIndex(self._job) | IndexNodes(folder)


class TidyAndIndex(beam.PTransform):
    """Does the files and the modules. Emits what `IndexNodes` needs, if there are nodes to do."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, committed: beam.PCollection) -> beam.PCollection:
        folder = folder_of(committed.pipeline, self._job.output)
        everything = beam.pvalue.AsIter(committed)  # A side input is not ready until all of it is.
        return (
            committed.pipeline
            | beam.Impulse()
            | beam.FlatMap(_tidy_and_index, folder, everything).with_output_types(Any)
        )


class IndexNodes(beam.PTransform):
    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = folder

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        shards = tasks | beam.FlatMap(_shards_of).with_output_types(Any) | beam.Reshuffle()
        nodes = shards | DistinctNodes(self._folder)
        return (
            tasks.pipeline
            | beam.Impulse()
            | beam.Map(_write_nodes, self._folder, *map(beam.pvalue.AsIter, (tasks, nodes)))
        )


class DistinctNodes(beam.PTransform):
    """Shards of the table `nodes` to each distinct node once."""

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = folder

    def expand(self, shards: beam.PCollection) -> beam.PCollection:
        return shards | beam.FlatMap(_read_nodes, self._folder) | DeduplicateNodes()


def _tidy_and_index(_: bytes, folder: Folder, after: Iterable[Any]) -> Iterator[Any]:
    tidy(catalog := open_prepared(folder))
    count(duplicate_modules=index_files_and_modules(catalog))
    if cache_key := key_of_new_node_index(catalog):
        if shards := list(catalog.shards(NODES.name)):
            yield cache_key, shards
        else:
            write_node_index(catalog, cache_key, [])


def _shards_of(task: Any) -> Any:
    return task[1]


def _read_nodes(shard: Any, folder: Folder) -> Iterator[Node]:
    return read_nodes(folder, shard)


def _write_nodes(_: bytes, folder: Folder, tasks: Iterable[Any], nodes: Iterable[Node]) -> str:
    for cache_key, _shards in tasks:
        write_node_index(Catalog(folder), cache_key, nodes)
    return folder.root
