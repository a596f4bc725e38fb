"""How many times a loop runs, where constants decide it."""

from bisect import bisect_left
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from xfleet.graph import Graph, Node
from xfleet.graph._graph import MERGES, in_order
from xfleet.graph._shapes import Tensors, infer_node, inputs_of
from xfleet.graph._tensors import Tensor

State = list[Tensor]
Turn = Callable[[State], tuple[Tensor, State]]  # To whether the loop goes on, and the next state.

_MOST_DOUBLINGS = 30


def trip_count(start: State, turn: Turn) -> int | None:
    """Two turns show which variables count steadily. Bisection then finds where the loop ends."""
    second = turn(start)[1]
    third = turn(second)[1]

    def has_ended(trips: int) -> bool:
        goes_on = turn([_after(trips, *each) for each in zip(start, second, third, strict=True)])[0]
        if goes_on.value is None or goes_on.elements != 1:
            raise LookupError
        return not goes_on.value.item()

    try:
        limit = next(1 << n for n in range(_MOST_DOUBLINGS) if has_ended(1 << n))
        return bisect_left(range(limit), True, key=has_ended)
    except (LookupError, StopIteration):
        return None


def _after(trips: int, first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    a, b, c = first.value, second.value, third.value
    if a is not None and b is not None and c is not None and a.shape == b.shape == c.shape:
        if (a == b).all() and (b == c).all():
            return first
        if a.dtype.kind == "i" and (c - b == b - a).all():
            return first._replace(value=np.asarray(a + (b - a).astype(np.int64) * trips))
    return first._replace(value=None)


def lowered_loops(
    graph: Graph, known: Tensors
) -> Iterator[tuple[list[Node], set[str], int | None]]:
    """For each loop of Enter, Merge and Switch: its nodes, those that run once more, its trips."""
    members: dict[bytes, list[Node]] = defaultdict(list)
    frames: dict[str, tuple[bytes, ...]] = {}
    for node in in_order(graph):
        inside = max((frames.get(source, ()) for source in node.sources()), key=len, default=())
        for frame in inside[:-1] if node.op in ("Exit", "RefExit") else inside:
            members[frame].append(node)
        if "frame_name" in node.attrs:
            inside = (*inside, node.attr("frame_name").s)
        frames[node.name] = inside[:-1] if node.op in ("Exit", "RefExit") else inside

    for frame, nodes in members.items():
        own = [node for node in nodes if frames[node.name][-1:] == (frame,)]
        if condition := next((node for node in own if node.op == "LoopCond"), None):
            merges = [
                n
                for n in own
                if n.op in MERGES and "frame_name" in graph.nodes[n.inputs[0].node].attrs
            ]
            deciding = _between(merges, condition, nodes)
            yield nodes, deciding, _lowered_trips(graph, known, nodes, merges, condition)


def _between(merges: Sequence[Node], condition: Node, nodes: Sequence[Node]) -> set[str]:
    names, starts = {condition.name}, {merge.name for merge in merges}
    for node in reversed(nodes):
        if node.name in names and node.name not in starts:
            names.update(node.sources())
    return names | starts


def _lowered_trips(
    graph: Graph, known: Tensors, nodes: Sequence[Node], merges: Sequence[Node], condition: Node
) -> int | None:
    def turn(state: State) -> tuple[Tensor, State]:
        now: Tensors = {
            merge.name: [value, Tensor(0)] for merge, value in zip(merges, state, strict=True)
        }
        tensors = ChainMap(now, known)
        for node in nodes:
            if node.name not in now:
                now[node.name] = infer_node(node, inputs_of(node, tensors), graph._library)
        return now[condition.name][0], [inputs_of(merge, tensors)[-1] for merge in merges]

    return trip_count([inputs_of(merge, known)[0] for merge in merges], turn)
