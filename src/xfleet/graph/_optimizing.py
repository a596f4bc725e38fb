"""Stage 6: makes a graph smaller, with the same results and side effects."""

from xfleet.graph._dependencies import bypass, drop_implied_controls, idle_unused_work
from xfleet.graph._graph import Graph, keep_only
from xfleet.graph._inlining import drop_lost_colocations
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
    for node in graph.nodes.values():
        if is_placed or not node._origin:  # The devices are settled, or inlining added the node.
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
    drop_lost_colocations(graph)


def _steers_gradients(node: Node) -> bool:
    return node.op in ("StopGradient", "PreventGradient") or "_gradient_op_type" in node.attrs
