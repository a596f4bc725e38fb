import pytest

from tests.support.commands import put, query, xfleet
from tests.support.graphs import FLOAT, shape
from xfleet.nodes import frame_record
from xfleet.protos.node_pb2 import AttrValue, NodeDef
from xfleet.protos.tensor_pb2 import DT_FLOAT, DT_INT32, DT_STRING
from xfleet.replay import Replayer

INT32 = {"type": DT_INT32}
ONES = {"list": {"i": [1] * 4}}


def record(op, *inputs, **attrs):
    """An input is the shape of floats, a list of int32 values, or a dtype and a shape."""
    node = NodeDef(name="NodeFileWriter", op=op, attr=attrs)
    for index, given in enumerate(inputs):
        ((dtype, sizes),) = (given if isinstance(given, dict) else {DT_FLOAT: given}).items()
        if isinstance(given, list):
            dtype, sizes = DT_INT32, [len(given)]
            tensor = {"dtype": dtype, "tensor_shape": shape(*sizes), "int_val": given}
            node.attr[f"_input_tensor_{index}"].CopyFrom(AttrValue(tensor=tensor))
        node.attr["_input_dtypes"].list.type.append(dtype)
        node.attr["_input_shapes"].list.shape.add(**shape(*sizes))
    return node.SerializeToString()


def replay(tmp_path, records, *flags):
    put(tmp_path / "node_defs", b"".join(map(frame_record, records)))
    xfleet("run", tmp_path / "node_defs", "--output", tmp_path / "out")
    ran = xfleet("replay", tmp_path / "out", "--format=json", *flags)
    return ran.status, {row["op"]: row for row in ran.rows}


@pytest.mark.slow
def test_every_real_kernel_replays(shared, tmp_path):
    xfleet("run", shared / "node_defs", "--output", tmp_path)
    xfleet("replay", tmp_path, "--repeats=2")
    assert query(tmp_path, "SELECT count(*) FROM replays JOIN nodes USING (hash)") == [(346,)]
    unrun = (
        "SELECT DISTINCT op, verdict FROM replays WHERE verdict IN ('skipped', 'failed') ORDER BY 1"
    )
    assert query(tmp_path, unrun) == [("_Arg", "skipped"), ("_Retval", "skipped")]


@pytest.mark.slow
def test_a_real_difference_is_caught_and_op_determinism_cures_it(tmp_path):
    # Threads add the gradients of many boxes into one image, in whatever order they get there.
    # Nearly any two runs differ, even on one core.
    racy = record(
        "CropAndResizeGradImage",
        (40, 64, 64, 8),
        (40, 4),
        {DT_INT32: [40]},
        [1, 64, 64, 8],
        T=FLOAT,
    )

    status, rows = replay(tmp_path, [racy], "--repeats=50")
    assert (status, rows["CropAndResizeGradImage"]["verdict"]) == (4, "nondeterministic")
    assert 0 < rows["CropAndResizeGradImage"]["largest_difference"] < float("inf")

    assert replay(tmp_path, [racy], "--op_determinism")[0] == 0
    assert query(tmp_path / "out", "SELECT verdict FROM replays") == [("deterministic",)]


@pytest.mark.slow
def test_a_crash_a_hang_or_an_error_costs_only_its_own_row(tmp_path):
    records = [
        record("Abort"),
        # Some 10^13 steps: hours on any machine.
        record(
            "Dilation2D",
            (1, 2000, 2000, 1),
            (2000, 2000, 1),
            T=FLOAT,
            strides=ONES,
            rates=ONES,
            padding={"s": b"SAME"},
        ),
        record("MatMul", (2, 3), (4, 5), T=FLOAT),
        record("Tile", (4,), [2**30], T=FLOAT, Tmultiples=INT32),
        record("Cholesky", (3, 50, 50), T=FLOAT),
        record("TruncatedNormal", [4, 4], T=INT32, dtype=FLOAT),
    ]
    status, rows = replay(tmp_path, records, "--timeout_seconds=5")
    assert status == 0
    assert {op: (row["verdict"], (row["reason"] or "")[:12]) for op, row in rows.items()} == {
        "Abort": ("failed", "it crashed: "),
        "Dilation2D": ("failed", "it timed out"),
        "MatMul": ("failed", "Dimensions m"),
        "Tile": ("skipped", "its outputs "),
        "Cholesky": ("deterministic", ""),
        "TruncatedNormal": ("random", ""),
    }


@pytest.mark.slow
def test_sound_kernels_are_neither_blamed_nor_failed(tmp_path):
    channels = [(3,)] * 4
    inference = {"T": FLOAT, "U": FLOAT, "is_training": {"b": False}}
    records = {
        # These leave some outputs unwritten.
        record("FusedBatchNormV3", (2, 16, 16, 3), *channels, **inference): "deterministic",
        record("SelfAdjointEigV2", (2, 8, 8), T=FLOAT, compute_v={"b": False}): "deterministic",
        record("Svd", (2, 8, 8), T=FLOAT, compute_uv={"b": False}): "deterministic",
        # It writes to its input.
        record("InplaceAdd", (64, 64), [0], (1, 64), T=FLOAT): "deterministic",
        record("ScaleAndTranslate", (1, 8, 8, 3), [4, 4], (2,), (2,), T=FLOAT): "deterministic",
        record("DeepCopy", (4,), T=FLOAT): "deterministic",
        # As recorded with oneDNN on: with a label, and with shapes that grappler guessed before.
        record(
            "_MklMatMul",
            (8, 4),
            (4, 8),
            T=FLOAT,
            _kernel={"s": b"MklNameChangeOp"},
            _input_shapes={"list": {"shape": [shape(-1, 4), shape(4, -1)]}},
        ): "deterministic",
        record("ParameterizedTruncatedNormal", [3, 2], *channels, T=INT32, dtype=FLOAT): "random",
    }
    _, rows = replay(tmp_path, records, "--op_determinism", "--repeats=50")
    assert {op: row["reason"] or row["verdict"] for op, row in rows.items()} == {
        NodeDef.FromString(each).op: verdict for each, verdict in records.items()
    }


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        *(
            (op, [])
            for op in "WriteFile ReadFile PyFuncStateless EagerPyFunc ImmutableConst".split()
        ),
        *(
            (op, [])
            for op in "DebugIdentity PartitionedCall If _Recv CollectiveReduceV2 Custom".split()
        ),
        ("EncodeProto", []),  # Its `descriptor_source` is a file.
        ("Copy", []),  # Its `debug_ops_spec` holds URLs.
        ("AssignVariableOp", []),
        ("DecodeRaw", [{DT_STRING: [1]}]),
        ("Relu", [(2**40,)]),
        ("Relu", [(-1,)]),
    ],
)
def test_what_is_never_run(op, inputs, monkeypatch):
    monkeypatch.delattr(Replayer, "_start")
    assert Replayer().replay(record(op, *inputs)).verdict == "skipped"


def test_a_replay_that_could_run_nothing_does_not_pass(tmp_path):
    status, rows = replay(tmp_path, [record("NoSuchOp", (2,), T=FLOAT)])
    assert (status, rows["NoSuchOp"]["verdict"]) == (5, "skipped")
