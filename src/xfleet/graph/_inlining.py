"""Stage 4: replaces calls by the bodies of their functions. Control flow stays functional."""

from collections import deque
from graphlib import CycleError, TopologicalSorter
from itertools import count

from xfleet import BadInputError, limits
from xfleet.graph._devices import parse_device
from xfleet.graph._graph import Graph
from xfleet.graph._importing import import_function
from xfleet.graph._library import Library
from xfleet.graph._node import Edge, Node
from xfleet.protos.graph_pb2 import FunctionDef
from xfleet.protos.node_pb2 import AttrValue
from xfleet.words import first_of

_KEEP_THE_CALL = ("_noinline", "_XlaMustCompile", "_XlaCompile")


def inline_calls(graph: Graph) -> None:
    """Inlines function calls, so that a pass can see their ops. A TF2 signature is one call.

    Args:
        graph: The graph that the pass was given. It is changed in place.
    """
    inline(graph)


def inline(graph: Graph, *, force: bool = False) -> None:
    """`force` inlines the calls that ask to be kept as well, for those who only want to look."""
    _Inliner(graph, force).run()


class _Inliner:
    def __init__(self, graph: Graph, force: bool) -> None:
        self._graph, self._library, self._force = graph, graph._library, force
        self._numbers = count()
        # What stands for a call that is gone. Applied at the end, which keeps the work linear.
        self._outputs: dict[Edge, Edge] = {}
        self._done: dict[str, str] = {}

    def run(self) -> None:
        graph = self._graph
        calls = deque(filter(self._callee, graph.nodes.values()))
        self._check_size(calls)
        while calls:
            calls.extend(filter(self._callee, self._inline(calls.popleft())))
        for node in graph.nodes.values():
            node.inputs = [self._outputs.get(edge, edge) for edge in node.inputs]
            node.controls = [self._done.get(name, name) for name in node.controls]
        for node in graph.nodes.values():
            if node.name.startswith("Func/") and node.op == "Identity" and not node._origin:
                node.attrs["_class"] = colocated([node.inputs[0].node])

    def _callee(self, node: Node) -> FunctionDef | None:
        if not (called := self._library.callee(node)):
            return None
        attrs = {**called[0].attr, **node.attrs}
        is_kept = "api_implements" in attrs or any(attrs[k].b for k in _KEEP_THE_CALL if k in attrs)
        return called[0] if self._force or not is_kept else None

    def _check_size(self, calls: deque[Node]) -> None:
        """Finds recursion, and growth past the limit, before any of the work is done."""
        library, callees = self._library, {}
        roots = [function.signature.name for function in map(self._callee, calls) if function]
        pending = list(roots)
        while pending:
            if (name := pending.pop()) not in callees:
                nodes = (
                    Node(n.name, n.op, attrs=dict(n.attr)) for n in library.function(name).node_def
                )
                callees[name] = [f.signature.name for f in map(self._callee, nodes) if f]
                pending += callees[name]
        sizes: dict[str, int] = {}
        try:
            for name in TopologicalSorter(callees).static_order():
                sizes[name] = _own_size(library, name) + sum(sizes[c] for c in callees[name])
        except CycleError as error:
            cycle = " <- ".join(first_of(error.args[1], 10))
            raise BadInputError(f"it is recursive: {cycle}") from None
        if sum(sizes[name] for name in roots) > limits.GRAPH_NODES:
            raise BadInputError(
                f"inlined, it would have over {limits.GRAPH_NODES:,} nodes, the limit"
            )

    def _inline(self, call: Node) -> list[Node]:
        called = self._library.callee(call)
        assert called
        body = import_function(called[0], self._library, called[1])
        if (len(body.args), len(body.results)) != (
            len(call.inputs),
            len(self._library.output_dtypes(call)),
        ):
            raise BadInputError(f"{call.name} does not fit the function {called[0].signature.name}")
        is_direct = call.op in self._library.functions

        started = (
            [self._helper(call, "input_control_node", [], call.controls)] if call.controls else []
        )
        names = {
            name: self._helper(call, "input", [edge], started, body.nodes[name])
            for name, edge in zip(body.args, call.inputs, strict=True)
        }
        nodes = [node for node in body.nodes.values() if node.op not in ("_Arg", "_Retval")]
        for node in nodes:
            inner, node.name = node.name, self._graph.unused_name(f"{call.name}/{node.name}")
            names[inner] = self._graph.add(node).name
        for node in nodes:
            _move_into(call, node, names, is_direct)
            # Whatever could start on its own must wait for the call's control inputs.
            if not node.controls and (not node.inputs or self._library.callee(node)):
                node.controls = list(started)

        outputs = []
        for port, result in enumerate(body.nodes[name] for name in body.results):
            (source,) = result.inputs
            outputs.append(
                self._helper(call, "output", [source._replace(node=names[source.node])], [], result)
            )
            self._outputs[Edge(call.name, port)] = Edge(outputs[-1])
        effects = [names[name] for name in body.control_returns.values()]
        if is_direct:  # TensorFlow runs all of such a function's side effects, listed or not.
            effects += outputs + [node.name for node in nodes if self._library.is_stateful(node)]
        self._done[call.name] = self._helper(call, "output_control_node", [], effects or started)

        # The name stays, since the caller may have it as a control return.
        call.op, call.inputs, call.attrs, call.controls = "NoOp", [], {}, [self._done[call.name]]
        return nodes

    def _helper(
        self,
        call: Node,
        role: str,
        inputs: list[Edge],
        controls: list[str],
        like: Node | None = None,
    ) -> str:
        """An Identity for an argument or a result, or a NoOp that gathers control edges."""
        name = self._graph.unused_name(f"Func/{call.name}/{role}/_{next(self._numbers)}")
        node = self._graph.add(Node(name, "NoOp", inputs, list(dict.fromkeys(controls))))
        if like:
            node.op = "Identity"
            node.attrs = {k: v for k, v in like.attrs.items() if k in ("T", "_output_shapes")}
        else:
            node.device = call.device
        return name


def _own_size(library: Library, name: str) -> int:
    function = library.function(name)
    return len(function.node_def) + len(function.signature.input_arg) + len(function.ret) + 2


def _move_into(call: Node, node: Node, names: dict[str, str], is_direct: bool) -> None:
    node.inputs = [Edge(names[name], port) for name, port in node.inputs]
    node.controls = [names[name] for name in node.controls]
    if is_direct or not node.device:
        node.device = call.device
    else:
        same_task = parse_device(call.device)._replace(type=None, id=None)
        node.device = str(parse_device(node.device).filled_from(same_task))
    if "_class" in node.attrs:
        node.attrs["_class"] = colocated([names[n] for n in colocated_with(node) if n in names])
    if "frame_name" in node.attrs:
        node.attrs["frame_name"] = AttrValue(
            s=call.name.encode() + b"/" + node.attr("frame_name").s
        )


def colocated_with(node: Node) -> list[str]:
    return [
        each.decode(errors="replace").removeprefix("loc:@") for each in node.attr("_class").list.s
    ]


def colocated(names: list[str]) -> AttrValue:
    return AttrValue(list={"s": [f"loc:@{name}".encode() for name in names]})
