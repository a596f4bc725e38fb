"""How many times a loop runs, where constants decide it."""

from bisect import bisect_left
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from xfleet.cost._containers import guess_node
from xfleet.graph import (
    MERGES,
    PASS_THROUGH,
    Graph,
    Node,
    Tensor,
    Tensors,
    consumers_of,
    in_order,
    inputs_of,
    library_of,
)

State = list[Tensor]
Turn = Callable[[State], tuple[Tensor, State]]  # To whether the loop goes on, and the next state.

_MOST_DOUBLINGS = 30
_EXITS = ("Exit", "RefExit")


def run_loop(start: State, turn: Turn) -> tuple[int | None, State]:
    """The trip count and the last state, whose counter tells a gradient's loop how often to run.

    Two turns show which variables count steadily. Bisection then finds where the loop ends.
    """
    second = turn(start)[1]
    third = turn(second)[1]

    def after(trips: int) -> State:
        return [_after(trips, *each) for each in zip(start, second, third, strict=True)]

    def has_ended(trips: int) -> bool:
        goes_on = turn(after(trips))[0]
        if goes_on.value is None or goes_on.elements != 1:
            raise LookupError
        return not goes_on.value.item()

    try:
        limit = next(1 << n for n in range(_MOST_DOUBLINGS) if has_ended(1 << n))
        trips = bisect_left(range(limit), True, key=has_ended)
    except (LookupError, StopIteration):
        return None, [tensor._replace(value=None) for tensor in start]
    return trips, after(trips)


def _after(trips: int, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    a, b, c = first.value, second.value, third.value
    if a is not None and b is not None and c is not None and a.shape == b.shape == c.shape:
        if (a == b).all() and (b == c).all():
            return first
        if a.dtype.kind == "i" and (c - b == b - a).all():
            return first._replace(value=np.asarray(a + (b - a).astype(np.int64) * trips))
    return first._replace(value=None)


def in_order_of_running(graph: Graph) -> list[Node]:
    """With the Exits of a lowered loop after its body, which fills the lists that they pass on."""
    if not any(node.op in _EXITS for node in graph.nodes.values()):
        return in_order(graph)
    stricter = graph.copy()
    for node in stricter.nodes.values():
        if node.op in _EXITS and (merge := _merge_before(node, graph)):
            node.controls += merge.sources()
    return [graph.nodes[node.name] for node in in_order(stricter)]


def _merge_before(node: Node, graph: Graph) -> Node | None:
    """Of the variable that an Exit gives out."""
    while node.inputs and node.op not in MERGES:
        node = graph.nodes[node.inputs[0].node]
    return node if node.inputs else None


def lowered_loops(
    graph: Graph, known: Tensors
) -> Iterator[tuple[list[Node], set[str], int | None]]:
    """For each loop of Enter, Merge and Switch: its nodes, those that run once more, its trips."""
    members: dict[bytes, list[Node]] = defaultdict(list)
    frames: dict[str, tuple[bytes, ...]] = {}
    conditions = []
    for node in in_order(graph):
        inside = max((frames.get(source, ()) for source in node.sources()), key=len, default=())
        inside = inside[:-1] if node.op in _EXITS else inside
        for frame in inside:
            members[frame].append(node)
        if "frame_name" in node.attrs:
            inside = (*inside, node.attr("frame_name").s)
        frames[node.name] = inside
        if node.op == "LoopCond" and inside:
            conditions.append(node)

    consumers = consumers_of(graph) if conditions else {}
    for condition in conditions:
        nodes = members[frames[condition.name][-1]]
        merges = [
            node
            for node in nodes
            if node.op in MERGES
            and frames[node.name] == frames[condition.name]
            and "frame_name" in graph.nodes[node.inputs[0].node].attrs
        ]
        trips, last = _run_lowered(graph, known, nodes, merges, condition)
        for merge, tensor in zip(merges, last, strict=True):
            exits = (n for switch in consumers[merge.name] for n in consumers[switch.name])
            _pass_on(tensor, [node for node in exits if node.op in _EXITS], consumers, known)
        yield nodes, _between(merges, condition, nodes), trips


def _pass_on(
    last: Tensor, exits: list[Node], consumers: Mapping[str, list[Node]], known: Tensors
) -> None:
    """Takes a variable's last value as far as the Enter of a later loop."""
    known.update({node.name: [last] for node in exits if last.value is not None})
    pending = list(exits) if last.value is not None else []
    while pending:
        name = pending.pop().name
        for node in consumers[name]:
            if node.op in PASS_THROUGH and any(edge.node == name for edge in node.inputs):
                known[node.name] = inputs_of(node, known)
                pending.append(node)


def _between(merges: Sequence[Node], condition: Node, nodes: Sequence[Node]) -> set[str]:
    names, starts = {condition.name}, {merge.name for merge in merges}
    for node in reversed(nodes):
        if node.name in names and node.name not in starts:
            names.update(node.sources())
    return names | starts


def _run_lowered(
    graph: Graph, known: Tensors, nodes: Sequence[Node], merges: Sequence[Node], condition: Node
) -> tuple[int | None, State]:
    def turn(state: State) -> tuple[Tensor, State]:
        now: Tensors = {
            merge.name: [value, Tensor(0)] for merge, value in zip(merges, state, strict=True)
        }
        tensors = ChainMap(now, known)
        for node in nodes:
            if node.name not in now:
                now[node.name] = guess_node(node, inputs_of(node, tensors), library_of(graph))
        return now[condition.name][0], [inputs_of(merge, tensors)[-1] for merge in merges]

    return run_loop([inputs_of(merge, known)[0] for merge in merges], turn)
