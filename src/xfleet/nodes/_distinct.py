"""The distinct nodes of a record file, and how those of many files add up."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress
from typing import NamedTuple

from google.protobuf.message import DecodeError

from xfleet import BadInputError
from xfleet.nodes._identity import hash_node
from xfleet.nodes._records import split_records
from xfleet.nodes._scan import with_attrs_sorted
from xfleet.nodes._tensors import dtype_name, recorded_inputs, shape_text
from xfleet.protos.node_pb2 import NodeDef

_DEVICE = re.compile(r"_job_(.+)_replica_(\d+)_task_(\d+)_device_([A-Za-z_]+)_(\d+)_\d+")
_LARGEST_CACHED = 2048

_Description = tuple[str, str, tuple[str, ...], tuple[str, ...], bytes]  # The start of a Node.


class Node(NamedTuple):
    """One distinct node, and where it was seen."""

    hash: str
    """The `node_hash` of its record."""
    op: str
    """The op's type, such as `MatMul`."""
    input_shapes: tuple[str, ...]
    """The shape of each input, as text."""
    input_dtypes: tuple[str, ...]
    """The data type of each input."""
    record: bytes
    """The serialized NodeDef."""
    devices: tuple[str, ...]
    """The devices that it ran on, sorted."""
    occurrences: int
    """How many times it was recorded."""


class NodeFile(NamedTuple):
    """The contents of one record file."""

    nodes: list[Node]
    """Its distinct nodes."""
    damage: str | None
    """Why some records could not be read, or None."""


class Sightings(NamedTuple):
    """The nodes of one file. One that is written in two ways is there twice."""

    descriptions: list[_Description]
    occurrences: list[int]
    devices: tuple[str, ...]
    damage: str | None


def read_node_file(data: bytes, name: str = "") -> NodeFile:
    """Parses a record file, as TensorFlow's NodeFileWriter writes them.

    Args:
        data: The file's uncompressed contents.
        name: The file's name. The nodes' device is taken from it.

    Returns:
        The distinct nodes, and any damage.

    Raises:
        BadInputError: The file is damaged, and no record is intact.
    """
    found = sightings_in(data, name)
    nodes: dict[str, Node] = {}
    for description, occurrences in zip(found.descriptions, found.occurrences, strict=True):
        node = Node(*description, found.devices, occurrences)
        nodes[node.hash] = merge_nodes([nodes[node.hash], node]) if node.hash in nodes else node
    return NodeFile(list(nodes.values()), found.damage)


def sightings_in(data: bytes, name: str) -> Sightings:
    """What `read_node_file` adds up, for whoever adds up many files."""
    records, torn = split_records(data)
    # Every process writes the attrs in another order.
    counts = Counter(map(with_attrs_sorted, records))
    are_small = max(map(len, counts), default=0) <= _LARGEST_CACHED
    found = list(map(_describe_cached if are_small else _description, counts))
    occurrences = list(compress(counts.values(), found))

    damage = [torn] if torn else []
    if unparsable := len(records) - sum(occurrences):
        damage.append(f"records that are not NodeDefs: {unparsable:,}")
    if damage and not occurrences:
        raise BadInputError(f"no record is whole: {'; '.join(damage)}")
    return Sightings([*filter(None, found)], occurrences, _devices(name), "; ".join(damage) or None)


def node_of(record: bytes, devices: tuple[str, ...], occurrences: int) -> Node:
    description = _description(record)
    if description is None:
        raise BadInputError("a stored node is damaged")
    return Node(*description, devices, occurrences)


def merge_nodes(sightings: Iterable[Node]) -> Node:
    """Merges records of the same node. The result does not depend on their order or grouping.

    Args:
        sightings: One or more nodes with the same hash.

    Returns:
        One node, with all their devices and the sum of their occurrences.
    """
    nodes = list(sightings)
    return min(nodes, key=lambda node: node.record)._replace(
        devices=tuple(sorted({device for node in nodes for device in node.devices})),
        occurrences=sum(node.occurrences for node in nodes),
    )


def _devices(file_name: str) -> tuple[str, ...]:
    if found := _DEVICE.search(file_name):
        return ("/job:{}/replica:{}/task:{}/device:{}:{}".format(*found.groups()),)
    return ()


def _description(record: bytes) -> _Description | None:
    return _describe_cached(record) if len(record) <= _LARGEST_CACHED else _describe(record)


def _describe(record: bytes) -> _Description | None:
    try:
        node = NodeDef.FromString(record)
    except DecodeError:
        return None
    if not node.op:
        return None
    dtypes, shapes = recorded_inputs(node)
    inputs = tuple(map(shape_text, shapes)), tuple(map(dtype_name, dtypes))
    return hash_node(node), node.op, *inputs, node.SerializeToString(deterministic=True)


_describe_cached = lru_cache(maxsize=1 << 15)(_describe)
