"""Node records as elements of a pipeline."""

import posixpath
from collections.abc import Iterator

import apache_beam as beam

from xfleet import BadInputError
from xfleet.nodes import Node, merge_nodes, read_node_file
from xfleet.readers import read_contents
from xfleet.storage import Storage, absolute, printable
from xfleet.transforms._metrics import count
from xfleet.transforms._storage import storage_of


class ReadNodeRecords(beam.PTransform):
    """Reads record files. A bad file is counted and skipped.

    Input:
        Paths of record files.

    Output:
        The distinct `xfleet.nodes.Node`s of each file.
    """

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        return paths | beam.FlatMap(_read, storage_of(paths.pipeline))


class DeduplicateNodes(beam.PTransform):
    """Merges nodes with the same hash.

    Input:
        `xfleet.nodes.Node`s.

    Output:
        Each distinct `Node`, with all its devices and the sum of its occurrences.
    """

    def expand(self, nodes: beam.PCollection) -> beam.PCollection:
        return (
            nodes | beam.Map(_by_hash) | beam.CombinePerKey(merge_nodes) | beam.MapTuple(_counted)
        )


def _read(path: str, storage: Storage) -> Iterator[Node]:
    try:
        contents = read_contents(storage, absolute(path))
        nodes, damage = read_node_file(contents.data, printable(posixpath.basename(path)))
    except BadInputError:
        count(files_rejected=1)
    else:
        count(files_partial=bool(contents.damage or damage))
        yield from nodes


def _by_hash(node: Node) -> tuple[str, Node]:
    return node.hash, node


def _counted(_: str, node: Node) -> Node:
    count(distinct_nodes=1, duplicate_nodes=node.occurrences - 1)
    return node
