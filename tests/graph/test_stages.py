import pytest

from tests.support.graphs import FLOAT, call, function, node, transformed
from xfleet import BadInputError
from xfleet.graph import Device, TransformOptions, _passes, _transform, inline_calls, register_pass
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.tensor_pb2 import DT_INT32, DT_STRING

MACHINE = [Device("CPU:0"), Device("GPU:0"), Device("GPU:1", unsupported_ops=["Ex*"])]
EXP = function("exp", "e:y:0", node("e", "Exp", "x"))


def devices_of(*nodes, **options):
    body = function("f", "x", *nodes)
    placed, _, _ = transformed(body, devices=MACHINE, optimize=False, **options)
    return [each.device.rpartition("device:")[2] for each in placed.values()]


def test_placement():
    a = node("a", "Exp", "x")
    assert devices_of(a) == ["CPU:0"]
    assert devices_of(a, device="GPU:0") == ["GPU:0"]
    assert devices_of(a, device="TPU:0") == ["GPU:0"]  # No default, so the best there is.
    assert devices_of(node("a", "Exp", "x", device="/gpu:*")) == ["GPU:0"]
    assert devices_of(node("s", "AsString", "x", device="/device:GPU:0")) == ["CPU:0"]
    together = node("b", "Neg", "x", device="/device:GPU:0", _class={"list": {"s": [b"loc:@a"]}})
    assert devices_of(a, together) == ["GPU:0", "GPU:0"]
    on_gpu = node("a", "Neg", "x", device="GPU:1")
    assert devices_of(on_gpu, node("shape", "Shape", "a:y:0")) == ["GPU:1", "GPU:1"]


@pytest.mark.parametrize(
    ("device", "message"), [("GPU:7", "no such device"), ("GPU:1", "no kernel")]
)
def test_a_request_that_cannot_be_met(device, message):
    assert devices_of(node("a", "Exp", "x", device=device)) == ["CPU:0"]
    with pytest.raises(BadInputError, match=message):
        devices_of(node("a", "Exp", "x", device=device), soft_placement=False)


def test_calls_are_inlined_unless_they_ask_not_to_be():
    kept = function("kept", "c:output:0", call("c", "exp", "x"), attr={"_noinline": {"b": True}})
    main = function("f", "b:output:0", node("a", "exp", "x"), call("b", "kept", "a:y:0"))
    nodes, library, _ = transformed(main, kept, EXP, function("unused", "x"))
    assert {name: each.op for name, each in nodes.items()} == {"a/e": "Exp", "b": "PartitionedCall"}
    assert [each.signature.name for each in library.function] == ["f", "kept", "exp"]


def test_a_generic_function_takes_its_type_from_the_call():
    generic = function("generic", "e:y:0", node("e", "Exp", "x", T={"placeholder": "U"}))
    for arg in (*generic.signature.input_arg, *generic.signature.output_arg):
        arg.type, arg.type_attr = 0, "U"
    nodes, _, _ = transformed(function("f", "a:y:0", node("a", "generic", "x", U=FLOAT)), generic)
    assert nodes["a/e"].attr["T"].type == FLOAT["type"]


def doubling(levels):
    for level in range(levels):
        inner = f"f{level + 1}" if level + 1 < levels else "exp"
        yield function(
            f"f{level}", "b:output:0", call("a", inner, "x"), call("b", inner, "a:output:0")
        )


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ([function("f", "c:output:0", call("c", "f", "x"))], "recursive: f <- f"),
        ([function("f", "a:y:0", node("a", "Frobnicate", "x"))], "op Frobnicate is unknown"),
        ([function("f", "c:output:0", call("c", "gone", "x"))], "function gone is not in"),
        ([function("f", "a:0", node("a", "Exp", "x"))], "'a:0', which does not exist"),
        ([function("f", "a:y:0", node("a", "Exp", "a:y:0"))], "cycle"),
        ([function("f", "a:y:0", node("a", "Exp", "x", "x"))], "2 inputs, not 1"),
        ([function("f", "a:y:0", node("a", "Exp", "x", T={"type": DT_STRING}))], "no kernel"),
        ([*doubling(40), EXP], "over 2,000,000 nodes"),
    ],
)
def test_bad_functions(functions, message):
    with pytest.raises(BadInputError, match=message):
        transformed(*functions)


def test_stateful_ops_are_neither_merged_nor_dropped_and_unknown_fields_stay():
    def noise(name):
        return node(name, "RandomUniform", "s:output:0", T={"type": DT_INT32}, dtype=FLOAT)

    debug_info = b"\x32\x03\x0a\x01n"
    twin = NodeDef.FromString(node("a", "Exp", "x").SerializeToString() + debug_info)
    body = [node("s", "Shape", "x"), noise("r1"), noise("r2"), twin, node("b", "Exp", "x")]
    body += [node("dead", "Neg", "x"), node("sum", "AddV2", "a:y:0", "b:y:0")]
    nodes, _, _ = transformed(function("f", "sum:z:0", *body))
    assert list(nodes) == ["s", "r1", "r2", "a", "sum"]
    assert debug_info in nodes["a"].SerializeToString()


def test_a_registered_pass_may_rename_a_control_return(monkeypatch):
    monkeypatch.setattr(_passes, "_registry", [])

    @register_pass
    def rename(graph):
        graph.nodes["log"].name = graph.control_returns["effect"] = "renamed"

    log = node("log", "CheckNumerics", "x", message={"s": b""})
    _, library, _ = transformed(function("f", "x", log, control_ret={"effect": "log"}))
    assert dict(library.function[0].control_ret) == {"effect": "renamed"}
    assert TransformOptions().passes == (rename,)


def test_a_pass_that_asks_for_the_options_gets_them():
    def to_the_last_device(graph, options):
        graph.nodes["a"].device = options.devices[-1].name

    def with_a_default(graph, name="b"):
        graph.nodes[name].device = "GPU:0"

    nodes = node("a", "Neg", "x"), node("b", "Neg", "x")
    assert devices_of(*nodes, passes=[to_the_last_device, with_a_default]) == ["GPU:1", "GPU:0"]
    with pytest.raises(BadInputError, match=r"the pass with_a_default failed: KeyError\('b'\)"):
        devices_of(nodes[0], passes=[with_a_default])


def test_a_pass_sees_inside_calls_if_it_asks_and_is_warned_if_it_does_not():
    def to_sine(graph):
        for each in graph.nodes.values():
            each.op = each.op.replace("Exp", "Sin")

    main = function("f", "c:output:0", call("c", "exp", "x"))
    nodes, _, result = transformed(main, EXP, passes=[inline_calls, to_sine])
    assert (nodes["c/e"].op, result.warnings) == ("Sin", [])
    assert "changed nothing in f" in transformed(main, EXP, passes=[to_sine])[2].warnings[0]


def test_a_failure_to_optimise_leaves_the_placed_graph(monkeypatch):
    def fail(graph, **_):
        graph.nodes.clear()
        raise RuntimeError("oops")

    monkeypatch.setattr(_transform, "optimize", fail)
    nodes, _, result = transformed(EXP)
    assert (list(nodes), "oops" in result.warnings[0]) == (["e"], True)


def test_a_chain_deeper_than_the_recursion_limit():
    chain = [node(f"n{i}", "Exp", f"n{i - 1}:y:0" if i else "x") for i in range(3000)]
    assert len(transformed(function("f", "n2999:y:0", *chain))[0]) == 3000
