"""Node records as elements of a pipeline."""

import posixpath
from collections.abc import Iterator

import apache_beam as beam

from xfleet._errors import BadInputError
from xfleet.nodes import Node, merge_nodes, read_node_file
from xfleet.transforms._buckets import AnyStorage
from xfleet.transforms._metrics import count


class ReadNodeRecords(beam.PTransform):
    """Paths of record files to the `Node`s of each. A bad file is counted and passed over."""

    def expand(self, paths: beam.PCollection) -> beam.PCollection:
        return paths | beam.FlatMap(_read)


class DeduplicateNodes(beam.PTransform):
    """Each distinct `Node` once, with its occurrences and devices added up."""

    def expand(self, nodes: beam.PCollection) -> beam.PCollection:
        return (
            nodes | beam.Map(_by_hash) | beam.CombinePerKey(merge_nodes) | beam.MapTuple(_counted)
        )


def _read(path: str) -> Iterator[Node]:
    try:
        nodes, damage = read_node_file(AnyStorage().read(path), posixpath.basename(path))
    except BadInputError:
        count(files_rejected=1)
    else:
        count(files_partial=bool(damage))
        yield from nodes


def _by_hash(node: Node) -> tuple[str, Node]:
    return node.hash, node


def _counted(_: str, node: Node) -> Node:
    count(distinct_nodes=1, duplicate_nodes=node.occurrences - 1)
    return node
