"""Stage 3: the user's own passes."""

from collections.abc import Callable, Sequence

from xfleet._errors import BadInputError
from xfleet.graph._graph import Graph, in_order

Pass = Callable[[Graph], None]

_registry: list[Pass] = []


def register_pass(function: Pass) -> Pass:
    """A decorator. The pass changes a graph in place, after pinning and before inlining.

    It is part of every TransformOptions made after it is registered. If it renames or replaces a
    node that is a control return, it says so in `graph.control_returns`.
    """
    _registry.append(function)
    return function


def registered_passes() -> tuple[Pass, ...]:
    return tuple(_registry)


def run_passes(graph: Graph, passes: Sequence[Pass]) -> None:
    for function in passes:
        function(graph)
        graph.nodes = {node.name: node for node in graph.nodes.values()}  # In case of renaming.
        for node in in_order(graph):
            node.attrs = {**graph._library.defaults(node.op), **node.attrs}
        if lost := set(graph.control_returns.values()) - set(graph.nodes):
            raise BadInputError(f"the pass {function!r} lost the control return {min(lost)}")
