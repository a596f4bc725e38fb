"""The part of a graph between some feeds and fetches, as a function."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from xfleet import BadInputError
from xfleet.graph._exporting import export_function
from xfleet.graph._graph import Graph, ancestors, keep_only
from xfleet.graph._importing import parse_edge
from xfleet.graph._library import REF
from xfleet.graph._node import Edge, Node
from xfleet.graph._tensors import shape_from
from xfleet.protos.graph_pb2 import FunctionDef
from xfleet.protos.node_pb2 import AttrValue
from xfleet.typed_files import suggestion


class Seam(NamedTuple):
    """Where a function was cut out of a graph."""

    feeds: Sequence[Edge]  # One for each argument.
    results: Sequence[Edge]
    effects: Sequence[str]  # The fetched nodes that have no output.


def edges_named(graph: Graph, names: Iterable[str], purpose: str) -> list[Edge]:
    """Raises BadInputError if the graph lacks one. The `purpose` is "feed" or "fetch"."""
    edges = [parse_edge(name.removeprefix("^")) for name in names]
    for name, port in edges:
        if name not in graph.nodes:
            hint = suggestion(name, graph.nodes)
            raise BadInputError(f"it has no node {name} to {purpose}{hint}")
        has_output = port < len(graph._library.output_dtypes(graph.nodes[name]))
        if not has_output and (port or purpose == "feed"):
            raise BadInputError(f"{name} has no output {port} to {purpose}")
    return edges


def needed_for(graph: Graph, fetched: Iterable[Edge], fed: Collection[Edge]) -> set[str]:
    """The nodes that must run."""

    def unfed_sources(node: Node) -> list[str]:
        sources = [*node.inputs, *map(Edge, node.controls)]
        return [edge.node for edge in sources if edge not in fed]

    roots = (edge.node for edge in fetched if edge not in fed)
    return {node.name for node in ancestors(graph, roots, unfed_sources)}


def read_instead(graph: Graph, stand_ins: dict[Edge, Edge]) -> None:
    """Makes every reader of a fed tensor read the one that stands in for it."""
    for node in graph.nodes.values():
        node.inputs = [stand_ins.get(edge, edge) for edge in node.inputs]
        node.controls = [source for source in node.controls if Edge(source) not in stand_ins]


def wrap(
    graph: Graph, name: str, feeds: Sequence[str], fetches: Sequence[str]
) -> tuple[FunctionDef, Seam]:
    """Its arguments are the feeds, and then any other placeholder that it needs."""
    library, function = graph._library, FunctionDef(signature={"name": name, "is_stateful": True})
    fetched, fed = edges_named(graph, fetches, "fetch"), edges_named(graph, feeds, "feed")
    needed = needed_for(graph, fetched, fed)
    fed += (
        Edge(n.name) for n in graph.nodes.values() if n.op == "Placeholder" and n.name in needed
    )
    keep_only(graph, (edge.node for edge in [*fetched, *fed]))
    results = [edge for edge in fetched if library.output_dtypes(graph.nodes[edge.node])]
    seam = Seam([*dict.fromkeys(fed)], results, [e.node for e in fetched if e not in results])

    for edge in seam.results:
        _add_result(graph, function, edge)
    graph.control_returns = {name: name for name in seam.effects}
    read_instead(graph, {edge: _add_argument(graph, function, edge) for edge in seam.feeds})
    keep_only(graph, [*graph.args, *graph.results, *graph.control_returns])
    return export_function(graph, function), seam


def _add_result(graph: Graph, function: FunctionDef, edge: Edge) -> None:
    dtype = graph._library.output_dtypes(graph.nodes[edge.node])[edge.port]
    name = _plain_name(graph, f"{edge.node}_result")
    if dtype > REF:  # A function cannot return a reference, and grappler would drop an Identity.
        attrs = {"T": AttrValue(type=dtype % REF)}  # type: ignore[arg-type]
        value = Node(graph.unused_name(f"{edge.node}/value"), "DeepCopy", [edge], attrs=attrs)
        edge = Edge(graph.add(value).name)
    graph.results.append(graph.add(Node(name, "_Retval", [edge])).name)
    function.signature.output_arg.add(name=name, type=dtype % REF)


def _add_argument(graph: Graph, function: FunctionDef, edge: Edge) -> Edge:
    source, name = graph.nodes[edge.node], _plain_name(graph, f"{edge.node}_arg")
    # In old graphs a placeholder of any shape looks like a scalar.
    if (declared := source.attr("shape")).HasField("shape") and shape_from(declared.shape):
        shapes = AttrValue(list={"shape": [declared.shape]})
        function.arg_attr[len(graph.args)].attr["_output_shapes"].CopyFrom(shapes)
    graph.args.append(graph.add(Node(name, "_Arg")).name)
    dtype = graph._library.output_dtypes(source)[edge.port] % REF
    function.signature.input_arg.add(name=name, type=dtype)
    return Edge(name)


def _plain_name(graph: Graph, wanted: str) -> str:
    """TensorFlow is strict about the names in a function's signature."""
    return graph.unused_name(re.sub(r"^(?![a-z])", "t", re.sub(r"[^a-z0-9]", "_", wanted.lower())))
