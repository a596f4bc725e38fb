"""A graph as tasks: as it is given, or with the bodies of its calls and control flow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from xfleet import BadInputError, limits
from xfleet.cost._containers import guess_node, items_of
from xfleet.cost._loops import State, in_order_of_running, lowered_loops, run_loop
from xfleet.cost._task import Task
from xfleet.graph import (
    BROADCASTING,
    MERGES,
    Edge,
    Graph,
    Node,
    Shape,
    Tensor,
    Tensors,
    common,
    import_function,
    in_order,
    infer_node,
    inline,
    inputs_of,
    keep_only,
    library_of,
    refine,
    shape_from,
)
from xfleet.protos.node_pb2 import NameAttrList

_DEEPEST = 32
_BROADCASTING = frozenset(BROADCASTING.split())


def tasks_as_given(graph: Graph, feeds: Tensors, seen: Mapping[Edge, Shape]) -> list[Task]:
    """Recorded shapes are taken at their word, unless the feeds have changed."""
    known = dict(feeds)
    for node in in_order_of_running(graph):
        if node.name not in known:
            known[node.name] = outputs = guess_node(node, inputs_of(node, known), library_of(graph))
            recorded = node.attr("_output_shapes").list.shape
            if not (feeds or seen) and len(recorded) == len(outputs):
                for port, shape in enumerate(map(shape_from, recorded)):
                    if shape != outputs[port].shape:
                        outputs[port] = outputs[port]._replace(shape=shape, value=None)
        known[node.name] = _as_seen(node.name, known[node.name], seen)
    return [
        Task(
            n.name, n, n.device, n.inputs, n.controls, inputs_of(n, known), known[n.name], _hint(n)
        )
        for n in graph.nodes.values()
    ]


def _as_seen(name: str, outputs: State, seen: Mapping[Edge, Shape]) -> State:
    """With what a profile adds to their shapes."""
    return (
        [
            tensor._replace(shape=refine(tensor.shape, seen.get(Edge(name, port))))
            for port, tensor in enumerate(outputs)
        ]
        if seen
        else outputs
    )


def _hint(node: Node) -> int:
    return max(node.attr("_execution_count").i, 1)


@dataclass(frozen=True)
class _Scope:
    """Where a body runs, and how often."""

    prefix: str = ""
    device: str = ""
    executions: int = 1
    chance: float = 1
    in_unknown_loop: bool = False
    depth: int = 0


class Expansion:
    """The tasks of a graph whose calls are inlined. Bodies are named as TensorFlow lowers them."""

    def __init__(
        self, graph: Graph, feeds: Tensors, seen: Mapping[Edge, Shape], unknown_trips: int
    ) -> None:
        self.tasks: list[Task] = []
        self._library, self._seen, self._unknown_trips = library_of(graph), seen, unknown_trips
        self._add(graph, feeds, {}, _Scope())

    def _add(
        self, graph: Graph, given: Tensors, args: Mapping[str, Edge], scope: _Scope
    ) -> dict[str, Task]:
        if scope.depth > _DEEPEST or len(self.tasks) > limits.GRAPH_NODES:
            raise BadInputError(
                f"its control flow is recursive, or too large, at {scope.prefix[:200]}"
            )
        known, tasks = dict(given), {}
        for node in in_order_of_running(graph):
            if node.name in args:
                continue
            inputs = inputs_of(node, known)
            task = Task(
                scope.prefix + node.name,
                node,
                node.device or scope.device,
                [args.get(name) or Edge(scope.prefix + name, port) for name, port in node.inputs],
                [scope.prefix + name for name in node.controls if name not in args],
                inputs,
                known.get(node.name) or guess_node(node, _guessed(node, inputs), self._library),
                scope.executions * _hint(node),
                scope.chance,
                scope.in_unknown_loop,
            )
            inner = replace(scope, device=task.device, depth=scope.depth + 1)
            if node.op in ("While", "StatelessWhile"):
                self._add_loop(task, inner)
            elif node.op.removeprefix("Stateless") in ("If", "Case"):
                self._add_branches(task, inner)
            task.outputs = _as_seen(task.name, task.outputs, self._seen)
            known[node.name], tasks[node.name] = task.outputs, task
            self.tasks.append(task)
        self._count_lowered_loops(graph, known, tasks)
        return tasks

    def _count_lowered_loops(self, graph: Graph, known: Tensors, tasks: Mapping[str, Task]) -> None:
        for nodes, deciding, trips in lowered_loops(graph, known):
            for node in nodes:
                task = tasks[node.name]
                task.in_unknown_loop |= trips is None
                if node.op in MERGES:
                    task.inputs = inputs_of(node, known)
                if "_execution_count" not in node.attrs:
                    task.executions *= (self._unknown_trips if trips is None else trips) + (
                        node.name in deciding
                    )

    def _body(self, function: NameAttrList) -> Graph:
        graph = import_function(self._library.function(function.name), self._library, function.attr)
        inline(graph, force=True)
        keep_only(graph, [*graph.args, *graph.results, *graph.control_returns.values()])
        return graph

    def _add_body(self, owner: Task, role: str, body: Graph, state: State, scope: _Scope) -> State:
        """Its owner comes after it, and stands for its results."""
        args = dict(zip(body.args, owner.sources[-len(body.args) :], strict=False))
        tasks = self._add(
            body, _bound(body, state), args, replace(scope, prefix=f"{owner.name}/{role}/")
        )
        owner.controls += (
            tasks[name].name for name in [*body.results, *body.control_returns.values()]
        )
        return [tasks[name].inputs[0] for name in body.results]

    def _add_loop(self, loop: Task, scope: _Scope) -> None:
        condition, body = (self._body(loop.node.attr(name).func) for name in ("cond", "body"))

        def turn(state: State) -> tuple[Tensor, State]:
            return _results(condition, state)[0], _results(body, state)

        # What holds in every turn: the values that come out as they went in, and the shapes.
        pairs = zip(loop.inputs, _results(body, loop.inputs), strict=True)
        state = [a if b.value is a.value is not None else _either(a, b) for a, b in pairs]
        trips, last = run_loop(loop.inputs, turn)
        if trips is None:
            trips, scope = self._unknown_trips, replace(scope, in_unknown_loop=True)
        self._add_body(
            loop,
            "cond",
            condition,
            state,
            replace(scope, executions=scope.executions * (trips + 1)),
        )
        self._add_body(
            loop, "body", body, state, replace(scope, executions=scope.executions * trips)
        )
        loop.outputs = [b if b.value is not None else a for a, b in zip(state, last, strict=True)]

    def _add_branches(self, choice: Task, scope: _Scope) -> None:
        node, (selector, *state) = choice.node, choice.inputs
        branches = {f"branch{i}": f for i, f in enumerate(node.attr("branches").list.func)} or {
            role: node.attr(f"{role}_branch").func for role in ("else", "then")
        }
        if selector.value is not None and selector.elements == 1:
            index = (
                int(selector.value.item())
                if "branches" in node.attrs
                else bool(selector.value.item())
            )
            branches = dict([list(branches.items())[index if 0 <= index < len(branches) else -1]])
        scope = replace(scope, chance=scope.chance / len(branches))
        results = [
            self._add_body(choice, role, self._body(f), state, scope)
            for role, f in branches.items()
        ]
        choice.outputs = [_either(*each) for each in zip(*results, strict=True)]


def _guessed(node: Node, inputs: State) -> State:
    """An operand of unknown rank, beside a batch, is most likely a dropout rate or the like."""
    if node.op in _BROADCASTING and any(len(tensor.shape or ()) > 1 for tensor in inputs):
        return [tensor._replace(shape=tensor.shape or ()) for tensor in inputs]
    return inputs


def _bound(body: Graph, state: Sequence[Tensor]) -> Tensors:
    recorded = (infer_node(body.nodes[name], [], library_of(body))[0] for name in body.args)
    return {
        name: [
            tensor._replace(
                shape=refine(tensor.shape, own.shape), held=refine(tensor.held, own.held)
            )
        ]
        for name, tensor, own in zip(body.args, state, recorded, strict=True)
    }


def _results(body: Graph, state: State) -> State:
    known = _bound(body, state)
    for node in in_order(body):
        if node.name not in known:
            known[node.name] = guess_node(node, inputs_of(node, known), library_of(body))
    return [inputs_of(body.nodes[name], known)[0] for name in body.results]


def _either(first: Tensor, *others: Tensor) -> Tensor:
    """Where inference has lost track of a shape, the one that it does know is the best guess."""
    shapes = [tensor.shape for tensor in (first, *others) if tensor.shape is not None]
    held = first.held
    for other in others:
        held = refine(held, other.held)
    return Tensor(first.dtype, common(shapes), None, held, items_of([first, *others]))
