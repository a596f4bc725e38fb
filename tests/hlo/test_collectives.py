"""The groups of collectives, in each way that XLA has of listing them."""

import pytest

from xfleet.hlo._collectives import describe_collectives
from xfleet.protos.hlo_pb2 import HloProto

SHAPE = {"element_type": 11, "dimensions": [8, 2]}
MESH = {"axes": [{"size": 2}, {"size": 4}]}
GLOBAL = {"channel_id": 1, "use_global_device_ids": True}
COLUMNS = [[0, 4], [1, 5], [2, 6], [3, 7]]


def described(*ops, partitions=(), inner=()):
    parameter = {"name": "x", "opcode": "parameter", "id": 1, "shape": SHAPE}
    computations = [{"id": 1, "instructions": [parameter, *ops]}]
    computations.append({"id": 2, "root_id": 2, "instructions": [parameter, *inner]})
    assignment = {"partitions": [{"ids": ids} for ids in partitions]}
    module = {"computations": computations, "device_assignment": assignment}
    return describe_collectives(HloProto(hlo_module=module).SerializeToString())


def groups(opcode="all-reduce", partitions=(), **fields):
    op = {"name": "op", "opcode": opcode, "id": 2, "operand_ids": [1], **fields}
    found = described(op, partitions=partitions)["op"].groups
    return None if found is None else found.tolist()


@pytest.mark.parametrize(
    "fields",
    [
        {"replica_groups": [{"ids": ids} for ids in COLUMNS]},
        {"device_list": {"groups": [{"ids": ids} for ids in COLUMNS]}},
        {"device_list": {"iota": {"group_size": 2, "dimensions": [2, 4], "permutation": [1, 0]}}},
        {"iota_groups": {"group_size": 2, "dimensions": [2, 4], "permutation": [1, 0]}},
        {"mesh_groups": {"mesh": MESH, "axes": [{}]}},
        {"mesh_groups": {"mesh": {"axes": [{"size": 8}]}, "axes": [{"part": {"size": 2}}]}},
    ],
)
def test_each_way_to_list_them(fields):
    assert groups(**fields) == COLUMNS
    devices = [[10 * position] for position in range(8)]
    assert groups(partitions=devices, **GLOBAL, **fields) == [[10 * a, 10 * b] for a, b in COLUMNS]


@pytest.mark.parametrize(
    ("opcode", "fields", "expected"),
    [
        ("all-reduce", {}, [[10, 11], [20, 21]]),
        ("all-reduce", {"channel_id": 1}, [[10, 20, 11, 21]]),
        ("all-reduce", {"channel_id": 1, "replica_groups": [{"ids": [1]}]}, [[11, 21]]),
        ("all-to-all", {"channel_id": 1}, [[10, 20], [11, 21]]),
        ("all-gather", {**GLOBAL, "replica_groups": [{"ids": [0, 3]}]}, [[10, 21]]),
    ],
)
def test_ids_are_positions_in_the_assignment(opcode, fields, expected):
    assert groups(opcode, [[10, 11], [20, 21]], **fields) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"replica_groups": [{"ids": [0]}, {"ids": [1, 2]}]},
        {"replica_groups": [{"ids": [99]}]},
        {"iota_groups": {"group_size": 2, "dimensions": [2**40, 2**40]}},
        {"iota_groups": {"dimensions": [4], "permutation": [3]}},
        {"mesh_groups": {"mesh": MESH, "axes": [{"index": 7}]}},
    ],
)
def test_groups_that_cannot_be_are_unknown(fields):
    assert groups(partitions=[[0]] * 8, **GLOBAL, **fields) is None


def test_both_halves_of_an_asynchronous_one_and_what_it_wraps():
    found = described(
        {"name": "begin", "opcode": "async-start", "id": 5, "called_computation_ids": [2]},
        {"name": "end", "opcode": "async-done", "id": 6, "operand_ids": [5]},
        inner=[{"name": "psum", "opcode": "reduce-scatter", "id": 2, "operand_ids": [1, 1]}],
    )
    assert {name: (c.kind, c.operand_bytes, c.started_by) for name, c in found.items()} == {
        "begin": ("reduce-scatter", 128, None),
        "end": ("reduce-scatter", 128, "begin"),
        "psum": ("reduce-scatter", 128, None),
    }
