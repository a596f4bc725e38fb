"""An estimate says what it does not know, and refuses what cannot be."""

import json
import re

import pytest

from tests.support.commands import put, xfleet
from tests.support.graphs import graph, node, placeholder
from tests.support.spaces import event, host, space
from tests.support.tensorflow import tensorflow
from xfleet import BadInputError
from xfleet.cost import EstimateOptions, compare_with_profile, estimate_model, summary
from xfleet.cost._profiled_shapes import shapes_in
from xfleet.graph import read_model
from xfleet.xspace import decode_profile

DENSE = [
    placeholder("x", -1, -1),
    placeholder("w", 8, 4),
    node("same", "Identity", "x"),
    node("dot", "MatMul", "same", "w"),
    node("y", "Relu", "dot"),
    node("other", "Neg", "x"),
]


@pytest.fixture
def case(graph_cases):
    def estimate(name, **options):
        model = read_model((graph_cases / name / "model/saved_model.pb").read_bytes())
        return estimate_model(model, EstimateOptions(**options))

    return estimate


def the(op, estimate):
    (found,) = (each for each in estimate.nodes if each.op == op)
    return found


def test_what_computes_a_fed_tensor_is_not_costed(case):
    estimate = case("fed-intermediate", input_shapes={"x": [1000, 16]})
    assert (estimate.total_flops, estimate.total_bytes) == (16_000, 2 * 64_000 + 4)
    assert (round(estimate.total_ns / 1000), estimate.is_lower_bound) == (8, False)


def test_a_batch_size_does_not_reach_an_input_of_unknown_rank(case):
    estimate = case("unknown-rank-batch", batch_size=64)
    product = the("MatMul", estimate)
    assert (product.doubt, "[?,16][16,16]" in product.description) == ("shape", True)
    assert [warning[:28] for warning in estimate.warnings] == ["--batch_size changed nothing"]


def test_a_lower_bound_says_so_first_and_gives_no_share(case):
    text = summary(case("doubt-share", batch_size=100_000), None)
    assert (text.startswith("Total: at least"), "%" in text) == (True, False)


def test_a_size_that_is_worked_out_in_floats(case):
    estimate = case("scaled-resize", input_shapes={"x": [1, 64, 64, 8]})
    assert the("Conv2D", estimate).operations == 18_874_368


def test_the_batch_size_flows_through_a_spectrogram(case):
    estimate = case("stft-shapes", batch_size=8)
    assert "[8,122,257]" in the("ComplexAbs", estimate).description
    assert (the("RFFT", estimate).operations, estimate.is_lower_bound) == (976 * 11520, False)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("impossible-input-shape", [4, 8, 16, 16], r"x is \[\?,16,16,8\], so it cannot be"),
        ("impossible-input-shape", [4, 16, 16], "so it cannot be"),
        ("unknown-rank-batch", [3, 7], r"\(Reshape\) would get \[3,7\]"),
    ],
)
def test_shapes_that_the_model_cannot_have(case, name, shape, message):
    with pytest.raises(BadInputError, match=message):
        case(name, input_shapes={"x": shape})


WINDOW = {"strides": {"list": {"i": [1] * 4}}, "padding": {"s": b"VALID"}}


@pytest.mark.parametrize(
    ("op", "other", "fits", "clashes"),
    [
        ("MatMul", (8, 4), (2, 8), (2, 7)),
        ("AddV2", (8, 4), (1, 4), (2, 4)),
        ("BatchMatMulV2", (3, 4, 4), (1, 4, 4), (2, 4, 4)),
        ("BiasAdd", (4,), (2, 4), (2, 5)),
        ("DepthwiseConv2dNative", (3, 3, 4, 1), (1, 3, 3, 4), (1, 3, 3, 8)),
        ("Conv2D", (3, 3, 2, 4), (1, 3, 3, 4), (1, 3, 3, 3)),
        ("Conv2D", (3, 3, 2, 4), (1, 3, 3, 2), (1, 3, 1, 2)),
    ],
)
def test_shapes_that_an_op_further_on_cannot_take(op, other, fits, clashes):
    inputs = placeholder("x", *[-1] * len(fits)), placeholder("w", *other)
    model = read_model(graph(*inputs, node("y", op, "x", "w", **WINDOW)))
    assert not estimate_model(model, EstimateOptions(input_shapes={"x": fits})).is_lower_bound
    with pytest.raises(BadInputError, match=f"y .{op}. would get"):
        estimate_model(model, EstimateOptions(input_shapes={"x": clashes}))


def traced(function, *shapes):
    tf = tensorflow()
    concrete = tf.function(function, autograph=False).get_concrete_function(
        *map(tf.TensorSpec, shapes)
    )
    return read_model(concrete.graph.as_graph_def().SerializeToString())


def test_parts_that_cannot_be_joined():
    model = traced(lambda x, y: tensorflow().concat([x, y], 1), [None, 4], [None, 2])
    assert estimate_model(model, EstimateOptions(batch_size=2)).total_bytes == 2 * 48 + 4
    with pytest.raises(BadInputError, match="ConcatV2"):
        estimate_model(model, EstimateOptions(input_shapes={"x": [2, 4], "y": [3, 2]}))


def test_a_list_of_uneven_items_is_an_unknown():
    tf = tensorflow()

    def first_of(x, y):
        return tf.exp(
            tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, x).write(1, y).read(0)
        )

    assert not estimate_model(traced(first_of, [9, 4], [9, 4])).is_lower_bound
    assert estimate_model(traced(first_of, [9, 4], [1, 4])).is_lower_bound


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"batch_size": 3}, []),
        ({"batch_size": 3, "input_shapes": {"x": [-1, 8]}}, []),
        ({"batch_size": 3, "input_shapes": {"x": [2, 8]}}, ["--batch_size"]),
        ({"input_shapes": {"w": [8, 4]}}, ["--input_shape"]),
        ({"trip_count": 5}, ["--trip_count"]),
    ],
)
def test_a_flag_that_changed_nothing(options, flags):
    warnings = estimate_model(read_model(graph(*DENSE)), EstimateOptions(**options)).warnings
    assert [warning.partition(" changed nothing")[0] for warning in warnings] == flags


def profile_of(*batches, name="dot:MatMul"):
    shapes = (f"(float[{batch},8];float[8,4])" for batch in batches)
    return space(host(*(event(name, at * 10**7, 10**6, shape=s) for at, s in enumerate(shapes))))


@pytest.mark.parametrize("name", ["dot:MatMul", "y:_FusedMatMul"])
def test_a_profile_fills_in_the_shapes(name):
    model, profile = read_model(graph(*DENSE)), decode_profile(profile_of(50, 50, name=name))
    estimate = estimate_model(model, profile=profile)
    assert (estimate.total_flops, estimate.warnings) == (2 * 50 * 8 * 4 + 50 * 4 + 50 * 8, [])
    assert not compare_with_profile(estimate, profile).is_lower_bound
    assert compare_with_profile(estimate_model(model), profile).is_lower_bound


def test_a_profile_whose_shapes_vary_or_are_not_those_given():
    model, profile = read_model(graph(*DENSE)), decode_profile(profile_of(1, 40, 100))
    varied = estimate_model(model, profile=profile)
    assert (the("MatMul", varied).operations, "vary" in varied.warnings[0]) == (40 * 64, True)
    given = estimate_model(model, EstimateOptions(input_shapes={"x": [2, 8]}), profile=profile)
    assert the("MatMul", given).operations == 2 * 64
    assert "dot got [40,8] there, and [2,8] here" in given.warnings[0]


def test_the_shapes_in_a_real_profile(shared):
    profile = decode_profile((shared / "profiles/nvidia-tf2/gpu-worker-01.xplane.pb").read_bytes())
    found = {(each.op, each.inputs) for each in shapes_in(profile)}
    assert ("GreaterEqual", ((4, 384, 4096), ())) in found
    assert ("Switch", (None, ())) in found


def test_the_totals_lead_and_a_log_folder_gives_its_latest_profile(tmp_path):
    for day, batch in (("01", 10), ("02", 50)):
        path = f"logs/plugins/profile/2026_01_{day}_00_00_00/h.xplane.pb"
        put(tmp_path / path, profile_of(batch))
    command = "estimate", put(tmp_path / "m.pb", graph(*DENSE)), "--output", tmp_path / "out"

    ran = xfleet(*command, "--profile", tmp_path / "logs", "--fetch=dot", "--fit")

    total, time, ratio = ran.out.splitlines()[1:4]
    assert total == "Total: 3.2 kFLOP, 2.53 kB read and written."
    assert "an assumed CPU:0 (10 GFLOP/s, 20 GB/s), the modelled time is 450 ns" in time
    assert ratio.startswith("Overall ratio to the profile: 0.447. ")
    assert ("2026_01_02" in ran.err, "--fit changed nothing" in ran.err) == (True, True)
    document = json.loads((tmp_path / "out/m/estimate.json").read_text())
    assert [*document.values()][:5] == [450, 3200, 2528, False, 0.447]
    total, kind = xfleet(
        *command, "--devices=t4", "--batch_size=99999", "--fetch=dot"
    ).out.splitlines()[1:3]
    assert re.match(r"Total: at least \d(\.\d)? us modelled on GPU:0 \(NVIDIA T4, ", total), total
    assert "not from a run" in kind
    assert "no profile at" in xfleet(*command, "--profile", tmp_path / "out").err
