import pytest

from xfleet import BadInputError
from xfleet.nodes import frame_record, read_node_file
from xfleet.protos.node_pb2 import NodeDef


def record(op, **attrs):
    return frame_record(NodeDef(name="NodeFileWriter", op=op, attr=attrs).SerializeToString())


def test_a_node_has_its_shapes_dtypes_device_and_count():
    shapes = {"list": {"shape": [{"dim": [{"size": 2}, {"size": 3}]}, {}]}}
    relu = record("Relu", _input_shapes=shapes, _input_dtypes={"list": {"type": [1, 3]}})
    name = "node_defs_job_my_worker_replica_0_task_7_device_XLA_GPU_1_12345"

    (node,), damage = read_node_file(relu * 2, name)

    assert (node.op, node.input_shapes, node.input_dtypes) == (
        "Relu",
        ("[2,3]", "[]"),
        ("float", "int32"),
    )
    assert node.devices == ("/job:my_worker/replica:0/task:7/device:XLA_GPU:1",)
    assert (node.occurrences, damage) == (2, None)


@pytest.mark.parametrize(
    ("tail", "reason"),
    [
        (record("C")[:3], "at byte offset 54, is cut short"),
        (record("C")[:-1], "at byte offset 54, is cut short"),
        (b"\xff" * 20, "claims a length of 18,446,744,073,709,551,615 bytes"),
        (bytes(4096), "claims a length of 0 bytes"),
        (frame_record(b"\xff\xff"), "not NodeDefs: 1"),
    ],
)
def test_records_before_the_damage_are_kept(tail, reason):
    nodes, damage = read_node_file(record("A") + record("B") + tail)
    assert [node.op for node in nodes] == ["A", "B"]
    assert reason in damage


def test_a_file_with_no_whole_record_is_refused():
    with pytest.raises(BadInputError, match="no record is whole"):
        read_node_file(b"some notes about node_defs")
