"""Stage 6: makes a graph smaller, with the same results and side effects."""

from xfleet.graph._dependencies import bypass, drop_implied_controls, idle_unused_work
from xfleet.graph._graph import Graph, keep_only
from xfleet.graph._inlining import colocated_with
from xfleet.graph._node import Node
from xfleet.graph._rewriting import rewrite

_MOST_ROUNDS = 6


def optimize(graph: Graph, *, is_placed: bool, keep_gradients: bool) -> None:
    library = graph._library
    # Passing a resource on is not using it.
    stateful = {
        n.name for n in graph.nodes.values() if n.op != "Identity" and library.is_stateful(n)
    }
    fixed = {*stateful, *graph.args, *graph.results, *graph.control_returns.values()}
    untouched = {n.name for n in graph.nodes.values() if keep_gradients and _steers_gradients(n)}
    anchors = set() if is_placed else _anchors(graph)
    fixed |= anchors
    stateful |= anchors
    for node in graph.nodes.values():
        # Either the devices are settled, or inlining added it and nothing depends on where it is.
        if is_placed or not (node._origin or node.name in anchors):
            node.attrs.pop("_class", None)

    size = None
    for _ in range(_MOST_ROUNDS):
        bypass(graph, fixed | untouched)
        keep_only(graph, fixed)
        if size == (size := sum(1 + len(node.controls) for node in graph.nodes.values())):
            break
        rewrite(graph, fixed, stateful | untouched)
        keep_only(graph, fixed)
        idle_unused_work(graph, stateful)
        drop_implied_controls(graph)


def _anchors(graph: Graph) -> set[str]:
    """The nodes that decide where others go, and the Identities that only move a tensor."""
    own = [node for node in graph.nodes.values() if node._origin]
    moves = {
        n.name
        for n in own
        if n.op == "Identity" and n.device and n.device != graph.nodes[n.inputs[0].node].device
    }
    found, pending = moves, [name for node in own for name in colocated_with(node)]
    while pending:
        if (name := pending.pop()) in graph.nodes and name not in found:
            found.add(name)
            pending += colocated_with(graph.nodes[name])
    return found


def _steers_gradients(node: Node) -> bool:
    return node.op in ("StopGradient", "PreventGradient") or "_gradient_op_type" in node.attrs
