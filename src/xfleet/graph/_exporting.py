"""Stage 7: a graph to a FunctionDef. Also to a GraphDef and to Graphviz, for people to read."""

import json
from collections.abc import Iterable

from xfleet.graph._graph import Graph
from xfleet.graph._library import dtypes_of
from xfleet.graph._node import Edge, Node
from xfleet.protos.graph_pb2 import FunctionDef, GraphDef
from xfleet.protos.node_pb2 import NodeDef


def export_function(graph: Graph, original: FunctionDef) -> FunctionDef:
    """With the original's name, signature and attrs, so that its callers need no change."""
    function = FunctionDef()
    function.CopyFrom(original)
    for name in ("node_def", "ret", "control_ret"):
        function.ClearField(name)
    names = {
        Edge(name): arg.name
        for name, arg in zip(graph.args, original.signature.input_arg, strict=True)
    }
    body = [node for node in graph.nodes.values() if node.op not in ("_Arg", "_Retval")]
    for node in body:
        outputs = graph._library.signature(node.op).output_arg
        places = (f"{arg.name}:{i}" for arg in outputs for i in range(len(dtypes_of(arg, node))))
        names |= {Edge(node.name, port): f"{node.name}:{at}" for port, at in enumerate(places)}

    args = set(graph.args)
    for node in body:
        controls = (name for name in node.controls if name not in args)  # Those are always ready.
        _fill(function.node_def.add(), node, (names[edge] for edge in node.inputs), controls)
    for arg, name in zip(original.signature.output_arg, graph.results, strict=True):
        function.ret[arg.name] = names[graph.nodes[name].inputs[0]]
    function.control_ret.update(graph.control_returns)
    function.signature.control_output[:] = graph.control_returns
    return function


def export_graph(graph: Graph) -> GraphDef:
    proto = GraphDef()
    for node in graph.nodes.values():
        _fill(proto.node.add(), node, map(tensor_name, node.inputs), node.controls)
    return proto


def tensor_name(edge: Edge) -> str:
    return f"{edge.node}:{edge.port}" if edge.port else edge.node


def as_graphviz(graph: Graph) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    lines = ["digraph {", "  node [shape=box]"]
    for node in graph.nodes.values():
        label = "\n".join(filter(None, [node.name, node.op, node.device.rpartition("device:")[2]]))
        lines.append(f"  {quoted(node.name)} [label={quoted(label)}]")
        lines += (f"  {quoted(edge.node)} -> {quoted(node.name)}" for edge in node.inputs)
        lines += (f"  {quoted(c)} -> {quoted(node.name)} [style=dashed]" for c in node.controls)
    return "\n".join([*lines, "}\n"])


def _fill(proto: NodeDef, node: Node, inputs: Iterable[str], controls: Iterable[str]) -> None:
    if node._origin is not None and node._origin.op == node.op:
        proto.CopyFrom(node._origin)
        proto.ClearField("attr")
    proto.name, proto.op, proto.device = node.name, node.op, node.device
    proto.input[:] = [*inputs, *(f"^{name}" for name in sorted(set(controls)))]
    for name, value in node.attrs.items():
        proto.attr[name].CopyFrom(value)
