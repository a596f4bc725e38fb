"""The distinct nodes of a record file, and how those of many files add up."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from google.protobuf.message import DecodeError

from xfleet._errors import BadInputError
from xfleet.nodes._identity import hash_node
from xfleet.nodes._records import split_records
from xfleet.nodes._sort import with_attrs_sorted
from xfleet.nodes._tensors import dtype_name, shape_text
from xfleet.protos.node_pb2 import NodeDef

_DEVICE = re.compile(r"_job_(.+)_replica_(\d+)_task_(\d+)_device_([A-Za-z_]+)_(\d+)_\d+")
_LARGEST_CACHED = 2048


class Node(NamedTuple):
    """One distinct node, and where it was seen."""

    hash: str
    op: str
    input_shapes: tuple[str, ...]
    input_dtypes: tuple[str, ...]
    record: bytes
    """The serialized NodeDef."""
    devices: tuple[str, ...]
    occurrences: int


class NodeFile(NamedTuple):
    nodes: list[Node]
    damage: str | None
    """Why some records could not be read."""


def read_node_file(data: bytes, name: str = "") -> NodeFile:
    """The distinct nodes in the contents of a record file. Only its name tells their device.

    Raises BadInputError if the file is damaged and no record is whole.
    """
    records, torn = split_records(data)
    # Every process writes the attrs in another order.
    counts = Counter(map(with_attrs_sorted, records))
    damage = [torn] if torn else []
    unparsable = 0
    devices = _devices(name)
    nodes: dict[str, Node] = {}
    for record, count in counts.items():
        known = _describe_cached(record) if len(record) <= _LARGEST_CACHED else _describe(record)
        if known is None:
            unparsable += count
            continue
        node = tuple.__new__(Node, (*known, devices, count))  # Twice as fast as Node(...).
        nodes[node.hash] = merge_nodes([nodes[node.hash], node]) if node.hash in nodes else node

    if unparsable:
        damage.append(f"records that are not NodeDefs: {unparsable:,}")
    if damage and not nodes:
        raise BadInputError(f"no record is whole: {'; '.join(damage)}")
    return NodeFile(list(nodes.values()), "; ".join(damage) or None)


def merge_nodes(sightings: Iterable[Node]) -> Node:
    """Adds up sightings of one node. The result does not depend on their order or grouping."""
    nodes = list(sightings)
    return min(nodes, key=lambda node: node.record)._replace(
        devices=tuple(sorted({device for node in nodes for device in node.devices})),
        occurrences=sum(node.occurrences for node in nodes),
    )


def _devices(file_name: str) -> tuple[str, ...]:
    if found := _DEVICE.search(file_name):
        return ("/job:{}/replica:{}/task:{}/device:{}:{}".format(*found.groups()),)
    return ()


def _describe(record: bytes) -> tuple[str, str, tuple[str, ...], tuple[str, ...], bytes] | None:
    try:
        node = NodeDef.FromString(record)
    except DecodeError:
        return None
    if not node.op:
        return None
    node_hash, record = hash_node(node), node.SerializeToString(deterministic=True)
    shapes = tuple(map(shape_text, node.attr["_input_shapes"].list.shape))
    dtypes = tuple(map(dtype_name, node.attr["_input_dtypes"].list.type))
    return node_hash, node.op, shapes, dtypes, record


_describe_cached = lru_cache(maxsize=1 << 15)(_describe)
