"""People read of kernels. Programs get a row for each node."""

import pytest

from tests.support.commands import put, query, xfleet
from tests.support.tensorflow import tensorflow
from xfleet.nodes import frame_record
from xfleet.protos.node_pb2 import NodeDef
from xfleet.replay import Replayer, Verdict


def test_plumbing_is_not_new(graph_cases, tmp_path):
    xfleet("run", graph_cases / "varhandle-noise/rec", "--output", tmp_path)
    listing = "kernels", graph_cases / "varhandle-noise/model", "--output", tmp_path
    assert "VarHandleOp" in xfleet(*listing, "--format=csv").out
    table = xfleet(*listing).out
    assert "MatMul" in table and "VarHandleOp" not in table
    for runs in (("model", "real"), ("real", "model")):
        ran = xfleet("coverage", tmp_path, *runs)
        assert (ran.out, " has 0 nodes " in ran.err) == ("", True)
    rows = xfleet("coverage", tmp_path, "model", "real", "--format=json").rows
    assert {row["op"] for row in rows} == {"_Arg", "_Retval", "VarHandleOp"}


def test_a_kernel_is_replayed_and_shown_once(tmp_path, monkeypatch):
    notes = [{}, {"_XlaHasReferenceVars": {"b": True}}, {"_user_specified_name": {"s": b"a"}}]
    nodes = [NodeDef(op=op, attr=attrs) for op in ("Relu", "_Arg") for attrs in notes]
    put(tmp_path / "node_defs", b"".join(frame_record(n.SerializeToString()) for n in nodes))
    xfleet("run", tmp_path / "node_defs", "--output", tmp_path / "out")
    log = tmp_path / "replayed"

    def replay(_, record):
        with log.open("a") as file:
            print(NodeDef.FromString(record).op, file=file)
        return Verdict("deterministic")

    monkeypatch.setattr(Replayer, "replay", replay)
    ran = xfleet("replay", tmp_path / "out")

    assert sorted(log.read_text().split()) == ["Relu", "_Arg"]
    assert [line.split()[1] for line in ran.out.splitlines()[2:]] == ["Relu"]
    assert (ran.err.startswith("1 deterministic.\n"), "never records" in ran.err) == (True, True)
    assert query(tmp_path / "out", "SELECT count(*) FROM replays") == [(6,)]


@pytest.mark.slow
def test_the_kernels_that_tensorflow_never_records_are_replayed_on_request(tmp_path):
    tf = tensorflow()
    with tf.Graph().as_default() as built:
        x, w = (tf.compat.v1.placeholder(tf.float32, s) for s in ([2, 8, 8, 3], [3, 3, 3, 4]))
        y = tf.abs(tf.signal.rfft(tf.nn.conv2d(x, w, 1, "SAME")))
        tf.gradients(tf.gather(y, tf.constant([1, 1, 0], tf.int64), axis=1), [x, w])
    model = put(tmp_path / "m.pb", built.as_graph_def(add_shapes=True).SerializeToString())
    command = "kernels", model, "--output", tmp_path / "out", "--format=json"
    wanted = {"Conv2DBackpropInput", "Conv2DBackpropFilter", "GatherV2", "ComplexAbs"}

    plain = xfleet(*command)
    assert wanted.isdisjoint(row["op"] for row in plain.rows)
    assert all(op in plain.err for op in wanted)

    xfleet(*command, "--unrecorded")
    verdicts = xfleet("replay", tmp_path / "out", "--format=json", "--repeats=2").rows
    assert {row["op"] for row in verdicts if row["verdict"] == "deterministic"} >= wanted
    assert [row for row in verdicts if row["verdict"] == "failed"] == []
