import io
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import put, query, xfleet
from xfleet.cost import record_kernels
from xfleet.graph import read_model
from xfleet.nodes import KernelInput, NodeFileWriter, frame_record, node_hash, read_node_file
from xfleet.nodes._writer import _warn_once
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.tensor_pb2 import DT_FLOAT, DT_INT32

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
RELU = NodeDef(name="any", op="Relu", input=["x"], device=CPU).SerializeToString()

# Runs a graph just as it stands, and saves it.
TENSORFLOW = """
import sys
import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_eager_execution()
x, cube = tf.placeholder(tf.float32, [4, 4]), tf.placeholder(tf.float32, [1] * 11)
image = tf.reshape(x, [1, 4, 4, 1])
recorded = [
    x @ x, tf.matmul(x, x, transpose_a=True), tf.nn.relu(x), tf.nn.relu(x), tf.tile(x, [2, 1]),
    tf.split(x, 2)[0], tf.slice(x, [0, 1], [2, 2]), tf.expand_dims(x, 0),
    tf.nn.max_pool2d(image, 2, 2, "SAME"), tf.tanh(tf.cast(x, tf.half)),
    tf.exp(tf.cast(x, tf.double)), tf.sigmoid(tf.cast(x, tf.bfloat16)),
]
left_out = [
    x + x, x * x, tf.transpose(x), tf.reduce_sum(x, 0), tf.tile(cube, [2] + [1] * 10),
    tf.tile(x, tf.constant([2, 1], tf.int64)), tf.abs(tf.cast(x, tf.complex64)),
    tf.negative(tf.cast(x, tf.int32)),
]
config = tf.ConfigProto()
config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
config.graph_options.rewrite_options.disable_meta_optimizer = True
tf.Session(config=config).run(recorded + left_out, {x: np.ones([4, 4]), cube: np.ones([1] * 11)})
open(sys.argv[1], "wb").write(tf.get_default_graph().as_graph_def().SerializeToString())
"""


@pytest.mark.slow
def test_the_records_are_tensorflows(tmp_path):
    environment = os.environ | {"TF_NODE_FILE_WRITER_DIRECTORY": str(tmp_path / "real")}
    environment["TF_ENABLE_ONEDNN_OPTS"] = "0"  # On some processors, it swaps in other ops.
    command = [sys.executable, "-c", TENSORFLOW, tmp_path / "graph.pb"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    (real,) = (tmp_path / "real").iterdir()
    theirs = [
        n
        for n in read_node_file(real.read_bytes()).nodes
        if n.op not in ("_Arg", "_Retval", "NoOp")
    ]

    files, unknown = record_kernels(read_model((tmp_path / "graph.pb").read_bytes()))

    def without_runtime_notes(nodes):
        """The runtime notes on some nodes that the graph has no reference variables."""
        parsed = [NodeDef.FromString(node.record) for node in nodes]
        for node in parsed:
            node.attr.pop("_XlaHasReferenceVars", None)
        return sorted((node.op, node_hash(node.SerializeToString())) for node in parsed)

    ours = read_node_file(files[CPU]).nodes
    assert (len(ours), unknown, {node.occurrences for node in ours}) == (11, 0, {1})
    assert without_runtime_notes(ours) == without_runtime_notes(theirs)


def test_every_real_record_is_written_again_from_its_inputs(shared):
    for path in (shared / "node_defs").rglob("node_defs_*"):
        nodes, writer = (
            read_node_file(path.read_bytes()).nodes,
            NodeFileWriter(file := io.BytesIO()),
        )
        for node in (NodeDef.FromString(each.record) for each in nodes):
            described = zip(
                node.attr["_input_dtypes"].list.type,
                node.attr["_input_shapes"].list.shape,
                strict=True,
            )
            inputs = [
                KernelInput(
                    dtype,
                    [d.size for d in shape.dim],
                    list(node.attr[f"_input_tensor_{i}"].tensor.int_val),
                    True,
                )
                for i, (dtype, shape) in enumerate(described)
            ]
            bare = NodeDef(
                op=node.op, attr={k: v for k, v in node.attr.items() if not k.startswith("_input_")}
            )
            assert writer.record(bare.SerializeToString(), inputs)
        assert [each.hash for each in read_node_file(file.getvalue()).nodes] == [
            each.hash for each in nodes
        ]


@pytest.mark.parametrize(
    "given",
    [None, KernelInput(DT_FLOAT, [2], is_ref=True), KernelInput(DT_INT32, [1], [5], on_host=False)],
)
def test_missing_reference_and_device_integer_inputs_drop_the_op(given):
    assert not NodeFileWriter(file := io.BytesIO()).record(RELU, [KernelInput(DT_FLOAT, []), given])
    assert file.getvalue() == b""


def test_the_switch_and_one_flushed_file_a_device(tmp_path, monkeypatch, caplog):
    _warn_once.cache_clear()
    monkeypatch.delenv("TF_NODE_FILE_WRITER_DIRECTORY", raising=False)
    monkeypatch.delenv("TEST_UNDECLARED_OUTPUTS_DIR", raising=False)
    assert NodeFileWriter.for_device(CPU) is None
    monkeypatch.setenv("TF_NODE_FILE_WRITER_DIRECTORY", "test_undeclared_outputs_dir")
    assert NodeFileWriter.for_device(CPU) is None
    assert "TEST_UNDECLARED_OUTPUTS_DIR is unset" in caplog.text
    monkeypatch.setenv("TEST_UNDECLARED_OUTPUTS_DIR", str(tmp_path))

    def record(number):
        return NodeFileWriter.for_device(CPU).record(RELU, [KernelInput(DT_FLOAT, [number % 50])])

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(record, range(1000))) == 50
    (path,) = (tmp_path / "node_defs").iterdir()
    assert re.fullmatch(r"node_defs_job_localhost_replica_0_task_0_device_CPU_0_\d+", path.name)
    assert [node.occurrences for node in read_node_file(path.read_bytes()).nodes] == [1] * 50
    assert NodeFileWriter.for_device(CPU.replace("CPU", "GPU")) is not NodeFileWriter.for_device(
        CPU
    )


def test_the_kernels_of_a_saved_model(shared, tmp_path):
    ran = xfleet(
        "kernels", shared / "models/lstm/saved_model", "--output", tmp_path, "--format=json"
    )
    (warning,) = ran.err.splitlines()
    assert (ran.status, "never records 15 nodes" in warning) == (0, True)
    assert {"MatMul", "Split", "Sigmoid"} <= {row["op"] for row in ran.rows}
    assert query(tmp_path, "SELECT count(*) FROM nodes") == [(len(ran.rows),)]
    assert "nothing matched" in xfleet("run", tmp_path, "--output", tmp_path).err


def test_coverage_ignores_defaults_and_the_runtimes_notes(tmp_path):
    def records(*nodes):
        return b"".join(
            frame_record(NodeDef(op=op, attr=attrs).SerializeToString()) for op, attrs in nodes
        )

    put(tmp_path / "old/node_defs", records(("MatMul", {}), ("Tanh", {})))
    new = ("MatMul", {"grad_a": {"b": False}}), ("MatMul", {"grad_a": {"b": True}}), ("Relu", {})
    noted = "Tanh", {"_XlaHasReferenceVars": {"b": False}}
    put(tmp_path / "new/node_defs", records(*new, noted))
    xfleet("run", tmp_path, "--output", output := tmp_path / "out")
    rows = xfleet("coverage", output, "old", "new", "--format=json").rows
    assert [(row["op"], row["is_new_op"]) for row in rows] == [("MatMul", False), ("Relu", True)]
    assert "there are in: new, old" in xfleet("coverage", output, "old", "newer").err
