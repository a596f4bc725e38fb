"""The one graph type."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

from xfleet import BadInputError
from xfleet.graph._library import Library
from xfleet.graph._node import Node

MERGES = ("Merge", "RefMerge")
_BACK_EDGES = ("NextIteration", "RefNextIteration")


@dataclass(eq=False)
class Graph:
    """A function's graph, as a pass sees it."""

    _library: Library = field(repr=False)
    nodes: dict[str, Node] = field(default_factory=dict)
    """The nodes, by name."""
    args: list[str] = field(default_factory=list)
    """The name of the `_Arg` node of each argument, in order."""
    results: list[str] = field(default_factory=list)
    """The name of the `_Retval` node of each result, in order."""
    control_returns: dict[str, str] = field(default_factory=dict)
    """The nodes that must run for their side effects, keyed by the function's name for each."""

    def add(self, node: Node) -> Node:
        """Adds a node.

        Args:
            node: The node. `unused_name` finds it a free name.

        Returns:
            The same node.

        Raises:
            BadInputError: Another node has its name.
        """
        if self.nodes.setdefault(node.name, node) is not node:
            raise BadInputError(f"two nodes are called {node.name}")
        return node

    def unused_name(self, wanted: str) -> str:
        """Finds a name that no node has.

        Args:
            wanted: The preferred name.

        Returns:
            That name, with a suffix such as `_1` if it is taken.
        """
        if wanted not in self.nodes:
            return wanted
        return next(name for n in count(1) if (name := f"{wanted}_{n}") not in self.nodes)

    def copy(self) -> "Graph":
        """Returns a copy whose nodes can be changed without affecting this graph."""
        nodes = {name: node.copy() for name, node in self.nodes.items()}
        return Graph(self._library, nodes, [*self.args], [*self.results], {**self.control_returns})


def consumers_of(graph: Graph) -> dict[str, list[Node]]:
    """With an entry for each edge, data or control."""
    consumers = defaultdict(list)
    for node in graph.nodes.values():
        for source in node.sources():
            consumers[source].append(node)
    return consumers


def in_order(graph: Graph) -> list[Node]:
    """Each node after its inputs, except the back edge of a lowered loop."""
    waiting = dict.fromkeys(graph.nodes, 0)
    consumers = defaultdict(list)
    for node in graph.nodes.values():
        for source in node.sources():
            if source not in graph.nodes:
                raise BadInputError(f"{node.name} has the input {source}, which does not exist")
            if node.op not in MERGES or graph.nodes[source].op not in _BACK_EDGES:
                waiting[node.name] += 1
                consumers[source].append(node)
    order = [node for node in graph.nodes.values() if not waiting[node.name]]
    for node in order:
        for consumer in consumers.get(node.name, ()):
            waiting[consumer.name] -= 1
            if not waiting[consumer.name]:
                order.append(consumer)
    if len(order) < len(graph.nodes):
        raise BadInputError(f"the graph has a cycle, before {next(filter(waiting.get, waiting))}")
    return order


def ancestors(
    graph: Graph, roots: Iterable[str], sources: Callable[[Node], list[str]] = Node.sources
) -> Iterator[Node]:
    """The roots and all that they depend on, nearest first."""
    seen = dict.fromkeys(roots)
    pending = deque(seen)
    while pending:
        yield (node := graph.nodes[pending.popleft()])
        for source in sources(node):
            if source not in seen:
                seen[source] = None
                pending.append(source)


def keep_only(graph: Graph, roots: Iterable[str]) -> None:
    needed = {node.name for node in ancestors(graph, roots)}
    graph.nodes = {name: node for name, node in graph.nodes.items() if name in needed}
