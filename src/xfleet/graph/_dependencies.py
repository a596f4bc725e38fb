"""Removes the identities, NoOps and control edges that order nothing."""

from collections import Counter
from collections.abc import Collection
from itertools import islice

from xfleet.graph._graph import MERGES, Graph, ancestors, consumers_of, in_order
from xfleet.graph._library import REF
from xfleet.graph._node import Edge, Node
from xfleet.graph._rewriting import LOWERED_FLOW

# How far back to look for another path, which keeps the pass linear.
_LOOK_BACK = 200


def idle_unused_work(graph: Graph, stateful: Collection[str]) -> None:
    """A pure node whose outputs nobody reads is there only for its edges."""
    readers = Counter(edge.node for node in graph.nodes.values() for edge in node.inputs)
    for node in reversed(in_order(graph)):
        if readers[node.name] or node.name in stateful or node.op in LOWERED_FLOW:
            continue
        if not _follows_lowered_flow(node, graph):
            readers.subtract(edge.node for edge in node.inputs)
            node.controls = list(dict.fromkeys(node.sources()))
            node.op, node.inputs, node.attrs = "NoOp", [], {}


def bypass(graph: Graph, fixed: Collection[str]) -> None:
    """Connects the consumers of an Identity or a NoOp to its sources, where that adds no edges."""
    consumers = consumers_of(graph)
    skipped: dict[str, Node] = {}

    def reconnect(node: Node) -> None:
        controls = []
        for name in node.controls:
            source = graph.nodes[name]
            # A constant or an argument is ready as soon as whatever it waits for is.
            is_through = name in skipped or (
                source.op in ("Const", "_Arg") and len(source.controls) < 2
            )
            controls += _through(source, graph) if is_through else [name]
        for index, edge in enumerate(node.inputs):
            if through := skipped.get(edge.node):
                node.inputs[index] = through.inputs[edge.port]
                controls += through.controls
        read = {edge.node for edge in node.inputs} if node.op not in MERGES else set()
        node.controls = [name for name in dict.fromkeys(controls) if name not in read]

    order = in_order(graph)
    for node in order:
        reconnect(node)
        if node.name not in fixed and _is_needless(node, consumers[node.name], graph):
            skipped[node.name] = node
    for node in order:  # For the back edges of loops.
        if node.op in MERGES:
            reconnect(node)


def _through(node: Node, graph: Graph) -> list[str]:
    return [name for name in node.sources() if graph.nodes[name].op != "_Arg"]


def _is_needless(node: Node, consumers: list[Node], graph: Graph) -> bool:
    if node.op not in ("Identity", "NoOp") or _follows_lowered_flow(node, graph):
        return False
    if any(_is_reference(edge, graph) for edge in node.inputs):
        return False  # It takes a snapshot of a variable.
    # A result cannot have control inputs, and a Merge does not treat them as other ops do.
    if node.controls and any(each.op in ("_Retval", *MERGES) for each in consumers):
        return False
    return len(node.controls) * len(consumers) <= len(node.controls) + len(consumers)


def _follows_lowered_flow(node: Node, graph: Graph) -> bool:
    """A control edge cannot say which side of a Switch it means."""
    return any(graph.nodes[edge.node].op in LOWERED_FLOW for edge in node.inputs)


def _is_reference(edge: Edge, graph: Graph) -> bool:
    return graph._library.output_dtypes(graph.nodes[edge.node])[edge.port] > REF


def drop_implied_controls(graph: Graph) -> None:
    """A control edge is implied if its source comes before another of the node's sources."""
    if any(node.op in LOWERED_FLOW for node in graph.nodes.values()):
        return  # A path through a Merge implies nothing.
    for node in graph.nodes.values():
        if node.controls and len(sources := node.sources()) > 1:
            reach = islice(ancestors(graph, sources, _lasting_sources), len(sources) + _LOOK_BACK)
            implied = {name for each in reach for name in _lasting_sources(each)[:_LOOK_BACK]}
            node.controls = [name for name in node.controls if name not in implied]


def _lasting_sources(node: Node) -> list[str]:
    """Grappler may absorb a constant, such as a Transpose's order, and lose its control edges."""
    return [] if node.op == "Const" else node.sources()
