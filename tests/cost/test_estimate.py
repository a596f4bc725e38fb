import json
from xml.etree import ElementTree

import pytest

from tests.support.commands import put, xfleet
from tests.support.graphs import FLOAT, graph, node, placeholder
from tests.support.spaces import event, host, space
from tests.support.tensorflow import tensorflow
from tests.support.traces import read_json
from xfleet.cost import EstimateOptions, compare_with_profile, estimate_model
from xfleet.graph import Device, read_devices, read_model
from xfleet.protos.tensor_pb2 import DT_RESOURCE
from xfleet.xspace import decode_profile

# An operation and a byte each take a nanosecond.
UNIT = {"gigaops": 1, "bandwidth": 1e6, "link_bandwidth": 2e6}
TWO = [Device("CPU:0", **UNIT), Device("CPU:1", **UNIT)]
FORK = [placeholder("x", 100), node("b", "Neg", "x"), node("a", "Neg", "x"), node("c", "Neg", "b")]


def estimate(*nodes, **options):
    return estimate_model(read_model(graph(*nodes)), EstimateOptions(devices=TWO, **options))


@pytest.mark.parametrize(
    ("manager", "order"), [("first_ready", "xabc"), ("fifo", "xbac"), ("lifo", "xabc")]
)
def test_managers(manager, order):
    result = estimate(*FORK, manager=manager)
    assert "".join(each.name for each in result.nodes) == order
    assert (result.total_ns, result.longest_chain_ns) == (1 + 3 * 900, 1 + 2 * 900)
    assert result.longest_chain == ["x", "b", "c"]


def test_lifo_goes_deep_first():
    nodes = [FORK[0], FORK[2], FORK[1], FORK[3]]
    assert "".join(each.name for each in estimate(*nodes, manager="lifo").nodes) == "xbca"


@pytest.mark.parametrize(("cost_model", "send_ns"), [("tensorflow", 1), ("full", 201)])
def test_one_transfer_serves_all_the_readers_on_a_device(cost_model, send_ns):
    readers = [node(name, "Neg", "x", device="CPU:1") for name in "ab"]
    result = estimate(placeholder("x", 100), *readers, cost_model=cost_model)
    assert [(n.op, n.execution_ns) for n in result.nodes[1:3]] == [("_Send", send_ns), ("_Recv", 1)]
    assert result.total_ns == 1 + send_ns + 1 + 2 * 900


@pytest.mark.slow
def test_a_batch_size_flows_through_loops_and_unknowns_are_owned_up_to():
    tf = tensorflow()

    @tf.function(autograph=False)
    def model(x, turns):
        def twice(count):
            def body(i, y):
                return i + 2, tf.reshape(y, [tf.shape(y)[0], -1]) @ tf.ones([8, 8])

            return tf.while_loop(lambda i, _: i < count, body, (0, x))[1]

        return twice(2000), twice(turns)

    traced = model.get_concrete_function(tf.TensorSpec([None, 8]), tf.TensorSpec([], tf.int32))
    data = read_model(traced.graph.as_graph_def(add_shapes=True).SerializeToString())

    def products(**options):
        nodes = estimate_model(data, EstimateOptions(**options)).nodes
        return {(n.executions, n.operations, n.doubt) for n in nodes if n.op == "MatMul"}

    assert products() == {(1000, 128, "shape"), (1, 128, "shape")}
    assert products(batch_size=5, trip_count=7) == {(1000, 640, None), (7, 640, "trip count")}
    assert products(input_shapes={"x": [3, 8]}) == {(1000, 384, None), (1, 384, "trip count")}


def test_the_shape_of_a_variable_can_be_given():
    handle = node("v", "Placeholder", dtype={"type": DT_RESOURCE})
    nodes = [handle, node("read", "ReadVariableOp", "v", dtype=FLOAT), node("y", "Neg", "read")]
    assert estimate(*nodes, input_shapes={"v": [3, 5]}).nodes[-1].operations == 15


def test_the_command(tmp_path):
    nodes = [placeholder("x", -1, 2), placeholder("w", 2, 3), node("y", "MatMul", "x", "w")]
    model = put(tmp_path / "model.pb", graph(*nodes, node("z", "Neg", "y")))

    ran = xfleet("estimate", model, "--output", tmp_path, "--input_shape=x=4x2", "--fetch=y:0")

    assert "[Op=MatMul, input_shapes=[[4,2][2,3]]" in ran.out
    document = json.loads((tmp_path / "model/estimate.json").read_text())
    trace = read_json((tmp_path / "model/schedule.trace.json.gz").read_bytes())
    assert [(e.name, e.start // 1000, e.duration // 1000) for e in trace.events] == [
        (each["name"], each["start_ns"], each["execution_ns"]) for each in document["nodes"]
    ]
    assert (trace.names, document["total_ns"]) == (["w", "x", "y"], 1 + 1 + 5 + 6)
    wrong = xfleet("estimate", model, "--output", tmp_path, "--input_shape=images=4")
    assert (wrong.status, "no input images; it has: x, w" in wrong.err) == (3, True)


def test_fitting_recovers_the_rates_behind_a_profile(tmp_path):
    nodes, events = [], []
    for size in (10, 300, 2000):
        name = f"x{size}"
        nodes += [
            placeholder(name, size, size),
            node(f"neg{size}", "Neg", name),
            node(f"dot{size}", "MatMul", name, name),
        ]
        # 50 operations and 4 bytes a nanosecond, and 700 ns a launch.
        for op, operations, tensors in (
            (f"neg{size}:Neg", size**2, 2),
            (f"dot{size}:MatMul", 2 * size**3, 3),
        ):
            ns = operations / 50 + tensors * size**2 + 700
            events.append(event(op, len(events) * 10**12, int(ns * 1000)))
    profile = put(tmp_path / "h.xplane.pb", space(host(*events)))
    command = ["estimate", put(tmp_path / "m.pb", graph(*nodes)), "--output", tmp_path]
    command += ["--format=json", "--profile", profile]

    xfleet(*command, "--fit")

    (device,) = read_devices(fitted := tmp_path / "m/fitted_devices.json")
    assert (device.gigaops, device.bandwidth, device.overhead_ns) == pytest.approx(
        (50, 4e6, 700), rel=0.01
    )
    assert [row["ratio"] for row in xfleet(*command, "--devices", fitted).rows] == pytest.approx(
        [1] * 6, rel=0.01
    )
    assert len(ElementTree.parse(tmp_path / "m/comparison.svg").findall("{*}circle")) == 6


def test_an_op_that_grappler_renamed_is_matched():
    nodes = [placeholder("x", 8, 8), node("a/dot", "MatMul", "x", "x"), node("b", "Neg", "a/dot")]
    names = ["a/ArithmeticOptimizer/FoldTransposeIntoMatMul_dot:MatMul", "b:Neg"]
    events = [event(name, at * 10**6, 10**6) for at, name in enumerate(names)]
    profile = decode_profile(space(host(*events)))
    assert compare_with_profile(estimate(*nodes), profile).matched_share == 1


@pytest.mark.parametrize(("cost_model", "device"), [("tensorflow", "GPU:0"), ("full", "CPU:0")])
def test_an_op_that_the_gpu_does_not_run(cost_model, device):
    devices = [Device("CPU:0"), Device("GPU:0", unsupported_ops=["Neg"])]
    options = EstimateOptions(devices=devices, cost_model=cost_model)
    nodes = estimate_model(read_model(graph(*FORK)), options).nodes
    assert {each.device[-5:] for each in nodes if each.op == "Neg"} == {device}
