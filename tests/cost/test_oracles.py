"""Estimates against TensorFlow's own, and against real profiles."""

import json

import pytest

from tests.support.commands import query, xfleet
from tests.support.tensorflow import counts_by_tensorflow, meta_graph, tensorflow
from xfleet.cost import EstimateOptions, compare_with_profile, estimate_model
from xfleet.cost._formulas import WEIGHTS
from xfleet.graph import read_devices, read_model
from xfleet.protos.graph_pb2 import MetaGraphDef
from xfleet.xspace import decode_profile

MODELS = ["mlp", "convnet", "lstm", "cond_nested"]
SAMPLES = [f"{model}/graph" for model in MODELS]
SAMPLES += ["mlp/cpu_gpu", "convnet/cpu_gpu", "lstm/lowered", "cond_nested/lowered"]


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_start_and_time_is_tensorflows(shared, sample):
    path = shared / f"models/{sample}.estimate.json"
    expected = json.loads(path.read_text())
    meta = MetaGraphDef.FromString((shared / f"models/{sample}.meta.pb").read_bytes())
    stored = {
        node["name"]: [each["shape"] for each in node["outputs"]] for node in expected["nodes"]
    }
    weaker = 0
    for node in meta.graph_def.node:
        recorded = node.attr["_output_shapes"].list.shape
        pairs = zip(recorded, stored.get(node.name, []), strict=False)
        if any(not p.unknown_rank and (s is None or min(s, default=0) < 0) for p, s in pairs):
            weaker += 1
            for proto, shape in zip(
                node.attr["_output_shapes"].list.shape, stored[node.name], strict=True
            ):
                proto.CopyFrom(
                    type(proto)(unknown_rank=shape is None, dim=[{"size": n} for n in shape or []])
                )
    options = EstimateOptions(devices=read_devices(path), cost_model="tensorflow")

    estimate = estimate_model(read_model(meta.SerializeToString()), options)

    assert weaker <= 7
    assert {
        node.name: (node.device, node.start_ns, node.execution_ns) for node in estimate.nodes
    } == {
        node["name"]: (node["device"], node["start_ns"], node["execution_ns"])
        for node in expected["nodes"]
    }
    assert estimate.total_ns == expected["total_ns"]
    if expected["scheduler_peak_bytes"]:
        assert list(estimate.peak_bytes.values()) == [expected["scheduler_peak_bytes"]]


def formula_cases(tf):
    ops = tf.raw_ops

    def x(*shape, dtype=tf.float32):
        return tf.compat.v1.placeholder(dtype, shape)

    def window(size, stride, padding="VALID"):
        return {"ksize": [1, size, size, 1], "strides": [1, stride, stride, 1], "padding": padding}

    image, kernel, strided = (
        x(2, 9, 9, 4),
        x(3, 3, 4, 6),
        {"strides": [1, 2, 2, 1], "padding": "VALID"},
    )
    same, out, norm = (
        {"strides": [1] * 4, "padding": "SAME"},
        x(2, 4, 4, 6),
        {"x": image, "scale": x(4)},
    )
    forward = norm | {"offset": x(4), "mean": x(4), "variance": x(4)}
    pooled = {
        "overlapping": (x(2, 4, 4, 4), window(3, 2)),
        "disjoint": (x(2, 4, 4, 4), window(2, 2)),
    }
    return {
        "MatMul": x(3, 5) @ x(5, 7),
        "MatMul unknown batch": x(None, 5) @ x(5, 7),
        "BatchMatMulV2": ops.BatchMatMulV2(x=x(4, 1, 3, 5), y=x(3, 5, 7)),
        "BatchMatMulV3": ops.BatchMatMulV3(x=x(2, 3, 5), y=x(2, 5, 7), Tout=tf.float32),
        "Einsum": ops.Einsum(inputs=[x(2, 3, 4, 5), x(2, 7, 4, 5)], equation="bqhd,bkhd->bhqk"),
        "Einsum ellipsis": ops.Einsum(inputs=[x(2, 3, 5), x(5, 7)], equation="...i,ij->...j"),
        "Conv2D": ops.Conv2D(input=image, filter=kernel, **strided),
        "Conv2D dilated": ops.Conv2D(
            input=image, filter=kernel, strides=[1] * 4, padding="VALID", dilations=[1, 2, 2, 1]
        ),
        "Conv2DBackpropInput": ops.Conv2DBackpropInput(
            input_sizes=[2, 9, 9, 4], filter=kernel, out_backprop=out, **strided
        ),
        "Conv2DBackpropFilter": ops.Conv2DBackpropFilter(
            input=image, filter_sizes=[3, 3, 4, 6], out_backprop=out, **strided
        ),
        "Depthwise": ops.DepthwiseConv2dNative(input=image, filter=x(3, 3, 4, 2), **same),
        "DepthwiseBackpropInput": ops.DepthwiseConv2dNativeBackpropInput(
            input_sizes=[2, 9, 9, 4], filter=x(3, 3, 4, 2), out_backprop=x(2, 9, 9, 8), **same
        ),
        "MaxPool": ops.MaxPool(input=image, **window(3, 2)),
        "MaxPool skipping rows": ops.MaxPool(input=image, **window(1, 2)),
        "AvgPool": ops.AvgPool(value=image, **window(3, 2)),
        **{
            f"MaxPoolGrad {k}": ops.MaxPoolGrad(orig_input=image, orig_output=y, grad=y, **w)
            for k, (y, w) in pooled.items()
        },
        **{
            f"AvgPoolGrad {k}": ops.AvgPoolGrad(orig_input_shape=[2, 9, 9, 4], grad=y, **w)
            for k, (y, w) in pooled.items()
        },
        "FusedBatchNorm training": ops.FusedBatchNorm(**forward)[0],
        "FusedBatchNorm inference": ops.FusedBatchNorm(**forward, is_training=False)[0],
        "FusedBatchNormGrad": ops.FusedBatchNormGrad(
            y_backprop=image, **norm, reserve_space_1=x(4), reserve_space_2=x(4)
        )[0],
        "FusedBatchNormV3": ops.FusedBatchNormV3(**forward)[0],
        "Softmax": ops.Softmax(logits=x(3, 5, 7)),
        "Mul broadcast": x(6, 1) * x(7),
        "AddN": tf.add_n([x(10), x(10), x(10)]),
        "GatherV2": tf.gather(x(100, 8), x(5, dtype=tf.int32)),
        "Slice": tf.slice(x(100, 8), [0, 0], [5, 8]),
        "StridedSlice": x(100, 8)[:5],
        "Transpose": tf.transpose(x(3, 5)),
        "AssignAddVariableOp": ops.AssignAddVariableOp(
            resource=ops.VarHandleOp(dtype=tf.float32, shape=[10]), value=x(10)
        ),
        "SparseTensorDenseMatMul": ops.SparseTensorDenseMatMul(
            a_indices=x(6, 2, dtype=tf.int64),
            a_values=x(6),
            a_shape=tf.constant([4, 9], tf.int64),
            b=x(9, 7),
        ),
        "Reshape": tf.reshape(x(2, 5), [10]),
        "Bitcast": tf.bitcast(x(10), tf.int32),
    }


def test_the_formulas_are_tensorflows(shared):
    """With no recorded shapes."""
    tf = tensorflow()
    with tf.Graph().as_default() as graph:
        names = {case: result.name.partition(":")[0] for case, result in formula_cases(tf).items()}
    theirs = counts_by_tensorflow(meta := meta_graph(graph.as_graph_def()))

    estimate = estimate_model(
        read_model(meta.SerializeToString()), EstimateOptions(cost_model="tensorflow")
    )

    ours = {node.name: (node.operations, node.bytes) for node in estimate.nodes}
    assert {case: ours[name] for case, name in names.items()} == {
        case: theirs[name] for case, name in names.items()
    }
    recorded = json.loads((shared / "models/cost_formulas.json").read_text())
    assert {op: WEIGHTS.get(op, 0) for op in recorded["per_element"]} == recorded["per_element"]
    assert len(names) == len(recorded["cases"])


def compared(shared, model, source, profile):
    estimate = estimate_model(read_model((shared / "models" / model / source).read_bytes()))
    if source != "library.pb":  # Which does not say what shape its variables have.
        assert [node.name for node in estimate.nodes if node.doubt] == []
    return compare_with_profile(
        estimate, decode_profile((shared / "models" / model / profile).read_bytes())
    )


SOURCES = [
    (m, s) for m in MODELS for s in ("graph.meta.pb", "saved_model/saved_model.pb", "library.pb")
]
SOURCES += [("lstm", "lowered.meta.pb"), ("cond_nested", "lowered.meta.pb")]


@pytest.mark.parametrize(("model", "source"), SOURCES)
def test_against_profiles(shared, model, source):
    plain = compared(shared, model, source, "plain.xplane.pb")
    ran = [row for row in plain.rows if row.measured_count]
    assert (plain.matched_share, plain.steps) == (1, 3)
    assert [row for row in ran if row.estimated_count != row.measured_count] == []
    errors = [abs(row.estimated_ns - row.measured_ns) for row in ran]
    assert errors == sorted(errors, reverse=True)
    unrun = [name for row in plain.rows if not row.measured_count for name in row.names]
    assert any("cond/else/" in name for name in unrun) == (model == "cond_nested")

    optimized = compared(shared, model, source, "optimized.xplane.pb")
    assert optimized.matched_share >= 0.9
    fused = [row for row in optimized.rows if "_Fused" in row.description]
    assert fused
    assert all(len(row.names) >= 2 for row in fused)


def test_every_public_graph_gets_an_estimate(shared, tmp_path):
    graphs = shared / "graphs"
    inputs = graphs, graphs / "*/frozen.pb", graphs / "*/*.meta"
    assert xfleet("estimate", *inputs, "--output", tmp_path, "--batch_size=32").status == 0
    assert query(
        tmp_path, "SELECT count(DISTINCT model) FROM estimates WHERE execution_ns > 0"
    ) == [(5,)]
    products = "SELECT DISTINCT model, doubt FROM estimates WHERE op = 'MatMul' ORDER BY 1"
    assert query(tmp_path, products) == [("frozen", None), ("tf2-gru-while", None)]
