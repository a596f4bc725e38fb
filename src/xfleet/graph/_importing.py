"""Stage 1: a FunctionDef, or a GraphDef, to a graph."""

from collections.abc import Iterable, Mapping

from xfleet import BadInputError
from xfleet.graph._graph import Graph, in_order
from xfleet.graph._library import Library, default_attrs, dtypes_of
from xfleet.graph._node import UNSET, Edge, Node
from xfleet.protos.graph_pb2 import FunctionDef, OpDef
from xfleet.protos.node_pb2 import AttrValue, NodeDef

Attrs = Mapping[str, AttrValue]


def import_graph(nodes: Iterable[NodeDef], library: Library) -> Graph:
    graph = Graph(library)
    for proto in nodes:
        node = graph.add(_node(proto, library, {}))
        node.inputs = [parse_edge(name) for name in proto.input if not name.startswith("^")]
    _check(graph)
    return graph


def parse_edge(name: str) -> Edge:
    node, colon, port = name.rpartition(":")
    return Edge(node, int(port)) if colon and port.isdecimal() else Edge(name)


def import_function(function: FunctionDef, library: Library, attrs: Attrs | None = None) -> Graph:
    """`attrs` are those of the call, which a generic function's placeholders stand for."""
    signature, graph = function.signature, Graph(library)
    call = Node(signature.name, signature.name, attrs={**default_attrs(signature), **(attrs or {})})
    tensors: dict[str, list[Edge]] = {}
    for position, arg in enumerate(signature.input_arg):
        dtypes = dtypes_of(arg, call)
        names = [arg.name] if len(dtypes) == 1 else [f"{arg.name}_{i}" for i in range(len(dtypes))]
        tensors[arg.name] = [Edge(name) for name in names]
        for name, dtype in zip(names, dtypes, strict=True):
            known = _known_of_arg(function, position, arg) | _slot(dtype, len(graph.args))
            graph.args.append(graph.add(Node(name, "_Arg", attrs=known)).name)

    body = [graph.add(_node(proto, library, call.attrs)) for proto in function.node_def]
    for node in body:
        port = 0
        for arg in library.signature(node.op).output_arg:
            size = len(dtypes_of(arg, node))
            tensors[f"{node.name}:{arg.name}"] = [Edge(node.name, port + i) for i in range(size)]
            port += size

    def resolve(name: str) -> list[Edge]:
        """`arg` or `node:output` is a whole list, and `:index` after either is one of it."""
        if name in tensors:
            return tensors[name]
        whole, index = parse_edge(name)
        if index >= len(tensors.get(whole, ())):
            raise BadInputError(f"{signature.name} uses the tensor {name!r}, which does not exist")
        return [tensors[whole][index]]

    for node, proto in zip(body, function.node_def, strict=True):
        node.inputs = [e for name in proto.input if not name.startswith("^") for e in resolve(name)]
    for arg in signature.output_arg:
        edges = resolve(function.ret.get(arg.name, ""))
        for edge, dtype in zip(edges, dtypes_of(arg, call), strict=False):
            name, slot = graph.unused_name(f"{arg.name}_RetVal"), _slot(dtype, len(graph.results))
            graph.results.append(graph.add(Node(name, "_Retval", [edge], attrs=slot)).name)
    graph.control_returns = dict(sorted(function.control_ret.items()))
    _check(graph)
    return graph


def _slot(dtype: int, index: int) -> dict[str, AttrValue]:
    return {"T": AttrValue(type=dtype), "index": AttrValue(i=index)}  # type: ignore[arg-type]


def _known_of_arg(function: FunctionDef, position: int, arg: OpDef.ArgDef) -> dict[str, AttrValue]:
    known = {}
    if shapes := function.attr.get("_input_shapes", UNSET).list.shape[position : position + 1]:
        known["_output_shapes"] = AttrValue(list={"shape": shapes})
    if arg.handle_data:
        known["_handle_shapes"] = AttrValue(list={"shape": [arg.handle_data[0].shape]})
    return known | dict(function.arg_attr[position].attr if position in function.arg_attr else {})


def _node(proto: NodeDef, library: Library, bindings: Attrs) -> Node:
    attrs = dict(library.defaults(proto.op))
    for name, value in proto.attr.items():
        attrs[name] = _bind(value, bindings) if bindings else value
    controls = dict.fromkeys(name[1:] for name in proto.input if name.startswith("^"))
    return Node(proto.name, proto.op, [], list(controls), attrs, proto.device, proto)


def _bind(value: AttrValue, bindings: Attrs) -> AttrValue:
    if value.func.attr:
        attrs = {name: _bind(inner, bindings) for name, inner in value.func.attr.items()}
        return AttrValue(func={"name": value.func.name, "attr": attrs})
    return bindings.get(value.placeholder, value)


def _check(graph: Graph) -> None:
    library = graph._library
    outputs = {node.name: len(library.output_dtypes(node)) for node in in_order(graph)}
    for node in graph.nodes.values():
        if len(node.inputs) != (wanted := len(library.input_dtypes(node))):
            raise BadInputError(
                f"{node.name} ({node.op}) has {len(node.inputs)} inputs, not {wanted}"
            )
        for edge in node.inputs:
            if edge.port >= outputs[edge.node]:
                raise BadInputError(
                    f"{node.name} uses output {edge.port} of {edge.node}, which has none"
                )
    for name in graph.control_returns.values():
        if name not in graph.nodes:
            raise BadInputError(f"the control return {name} is not a node")
