"""Stage 6: makes a placed graph smaller, with the same results and side effects."""

from xfleet.graph._dependencies import bypass, drop_implied_controls, idle_unused_work
from xfleet.graph._graph import Graph, keep_only
from xfleet.graph._rewriting import rewrite

_MOST_ROUNDS = 6


def optimize(graph: Graph) -> None:
    library = graph._library
    # Passing a resource on is not using it.
    stateful = {
        n.name for n in graph.nodes.values() if n.op != "Identity" and library.is_stateful(n)
    }
    fixed = {*stateful, *graph.args, *graph.results, *graph.control_returns.values()}
    for node in graph.nodes.values():
        node.attrs.pop("_class", None)  # The devices are settled, and what it names may go.

    size = None
    for _ in range(_MOST_ROUNDS):
        bypass(graph, fixed)
        keep_only(graph, fixed)
        if size == (size := sum(1 + len(node.controls) for node in graph.nodes.values())):
            break
        rewrite(graph, fixed, stateful)
        keep_only(graph, fixed)
        idle_unused_work(graph, stateful)
        drop_implied_controls(graph)
