"""Puts transformed functions back into the graph that they were cut out of."""

from collections.abc import Iterable, Mapping

from xfleet.graph._graph import Graph, ancestors, keep_only
from xfleet.graph._importing import import_function
from xfleet.graph._inlining import colocated, colocated_with
from xfleet.graph._node import Edge, Node
from xfleet.graph._wrapping import Seam
from xfleet.protos.graph_pb2 import FunctionDef
from xfleet.protos.node_pb2 import AttrValue


def make_room(graph: Graph, seams: Iterable[Seam], in_use: Iterable[str]) -> None:
    """Removes the nodes that only the seams' fetches need, which frees their names."""
    fed, fetched = [], []
    for seam in seams:
        fed += [edge.node for edge in seam.feeds]
        fetched += [*(edge.node for edge in seam.results), *seam.effects]
    replaced = {node.name for node in ancestors(graph, fetched)}
    keep_only(graph, [*fed, *(graph.nodes.keys() - replaced), *(graph.nodes.keys() & in_use)])


def splice(graph: Graph, function: FunctionDef, seam: Seam) -> dict[Edge, Edge]:
    """Adds the function's nodes. Returns where each of the seam's fetches is now.

    A node that stayed, for a saver or for training, is not rewired: its readers go on reading it.
    """
    body = import_function(function, graph._library)
    fed = dict(zip(body.args, seam.feeds, strict=True))
    nodes = [node for node in body.nodes.values() if node.op not in ("_Arg", "_Retval")]
    names, added = {}, []
    for node in nodes:
        if _is_there(node, graph):
            graph.nodes[node.name].device, names[node.name] = node.device, node.name
        else:
            inner, node.name = node.name, _free_name(node.name, graph, body)
            names[inner] = node.name
            added.append(graph.add(node))

    def outside(edge: Edge) -> Edge:
        return fed.get(edge.node) or Edge(names[edge.node], edge.port)

    for node in added:
        node.inputs = [outside(edge) for edge in node.inputs]
        node.controls = [names[name] for name in node.controls]
        if "_class" in node.attrs:
            # One that is not in the function may still be in the graph around it.
            others = (fed[n].node if n in fed else names.get(n, n) for n in colocated_with(node))
            node.attrs["_class"] = colocated([*others])
        if "frame_name" in node.attrs:  # The loop that it was copied from may still be there.
            frame = function.signature.name.encode() + b"/" + node.attr("frame_name").s
            node.attrs["frame_name"] = AttrValue(s=frame)
    moved = {Edge(name): Edge(names[body.control_returns[name]]) for name in seam.effects}
    for edge, result in zip(seam.results, (body.nodes[n] for n in body.results), strict=True):
        moved[edge] = _under_its_old_name(edge, outside(result.inputs[0]), result.attrs, graph)
    return moved


def drop_lost_colocations(graph: Graph) -> None:
    """A node that stayed may have asked to be with one that did not."""
    for node in (each for each in graph.nodes.values() if "_class" in each.attrs):
        node.attrs["_class"] = colocated([n for n in colocated_with(node) if n in graph.nodes])
        if not node.attr("_class").list.s:
            del node.attrs["_class"]


def _is_there(node: Node, graph: Graph) -> bool:
    """A variable or a table must be shared with what fills it. A constant may as well be."""
    old = graph.nodes.get(node.name)
    if old is None or old.op != node.op or node.inputs:
        return False
    if node.op == "Const":
        return not (old.controls or node.controls) and old.attr("value") == node.attr("value")
    return graph._library.is_stateful(node)


def _free_name(name: str, graph: Graph, body: Graph) -> str:
    while name in graph.nodes:
        name = body.unused_name(f"{name}_transformed")
    return name


def _under_its_old_name(old: Edge, new: Edge, attrs: Mapping[str, AttrValue], graph: Graph) -> Edge:
    """For programs that fetch by name, and not through a signature."""
    if old.port or old.node in graph.nodes:
        return new
    device = graph.nodes[new.node].device
    graph.add(Node(old.node, "Identity", [new], [], {"T": attrs["T"]}, device))
    return old
