"""One pass in order that folds constants, simplifies arithmetic and merges equal nodes."""

from collections.abc import Collection, Hashable

from xfleet.graph._aliases import readers_of_references
from xfleet.graph._arithmetic import absorb_inputs, same_as
from xfleet.graph._graph import Graph, in_order
from xfleet.graph._node import Edge, Node
from xfleet.graph._shapes import Tensors, infer_node, inputs_of
from xfleet.graph._tensors import Tensor, to_proto
from xfleet.nodes import canonical_attrs
from xfleet.protos.node_pb2 import AttrValue

# These decide whether, and in which turn of a loop, their consumers run.
LOWERED_FLOW = frozenset(
    prefix + op
    for prefix in ("", "Ref")
    for op in ("Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond", "ControlTrigger")
)
_MUST_BE_READ = ("Variable", "Switch", "RefSwitch")


def rewrite(graph: Graph, fixed: Collection[str], stateful: Collection[str]) -> None:
    """The nodes in `fixed` keep their names. Those that are left unused are for pruning."""
    known: Tensors = {}
    replaced: dict[Edge, Edge] = {}
    merged: dict[str, str] = {}
    first: dict[Hashable, Node] = {}

    def redirect(node: Node) -> None:
        edges = (replaced.get(edge, edge) for edge in node.inputs)
        node.inputs = [Edge(merged.get(name, name), port) for name, port in edges]
        node.controls = list(dict.fromkeys(merged.get(name, name) for name in node.controls))

    def merge(node: Node) -> None:
        twin = first.setdefault(_identity(node, graph), node)
        if twin is not node and node.name not in fixed:
            merged[node.name] = twin.name

    order = in_order(graph)
    readers = readers_of_references(graph, order)
    for node in order:
        redirect(node)
        inputs = inputs_of(node, known)
        if len(inputs) < len(node.inputs):  # A loop, whose later turns may have other shapes.
            inputs = [Tensor(tensor.dtype) for tensor in inputs]
        known[node.name] = outputs = infer_node(node, inputs, graph._library)
        # A reference may change, and a control edge could not stand for one side of a Switch.
        must_read = any(graph.nodes[edge.node].op.startswith(_MUST_BE_READ) for edge in node.inputs)
        if node.name in stateful or node.op in LOWERED_FLOW or must_read:
            continue
        if outputs and node.op not in ("Const", "Identity") and all(t.is_constant for t in outputs):
            for port, constant in enumerate(_fold(node, outputs, graph)):
                known[constant.name] = [outputs[port]]
                replaced[Edge(node.name, port)] = Edge(constant.name)
                if constant is not node:
                    merge(constant)
        elif not readers.isdisjoint([node.name, *(edge.node for edge in node.inputs)]):
            pass  # To skip it, or the node before it, would read the variable at a later time.
        elif len(outputs) == 1 and (equal := same_as(node, inputs, outputs[0], graph)):
            dropped = [edge.node for edge in node.inputs if edge != equal]
            if node.inputs[0] != equal and len(node.inputs) == 1:
                dropped = []  # A pair that undoes itself.
            _become(node, "Identity", {"T": _dtype(outputs[0])}, [equal], dropped)
        else:
            absorb_inputs(node, graph, known)
        merge(node)
    for node in order:  # For the back edges of loops.
        redirect(node)


def _fold(node: Node, outputs: list[Tensor], graph: Graph) -> list[Node]:
    """A Const for each output, which still waits for all that the node waited for."""
    sources = [edge.node for edge in node.inputs]
    targets = [node]
    if len(outputs) > 1:
        _become(node, "NoOp", {}, [], sources)
        names = (graph.unused_name(f"{node.name}/folded_{port}") for port in range(len(outputs)))
        targets = [graph.add(Node(name, "", [], [node.name], {}, node.device)) for name in names]
    for target, tensor in zip(targets, outputs, strict=True):
        assert tensor.value is not None
        attrs = {
            "dtype": _dtype(tensor),
            "value": AttrValue(tensor=to_proto(tensor.dtype, tensor.value)),
        }
        _become(target, "Const", attrs, [], sources if target is node else [])
    return targets


def _become(
    node: Node, op: str, attrs: dict[str, AttrValue], inputs: list[Edge], after: list[str]
) -> None:
    node.op, node.attrs, node.inputs = op, attrs, inputs
    node.controls = list(dict.fromkeys(node.controls + after))


def _dtype(tensor: Tensor) -> AttrValue:
    return AttrValue(type=tensor.dtype)  # type: ignore[arg-type]


def _identity(node: Node, graph: Graph) -> Hashable:
    # Add is listed as commutative for numbers, but it also joins strings.
    is_commutative = graph._library.signature(node.op).is_commutative and node.op != "Add"
    attrs = {name: value for name, value in node.attrs.items() if name != "_output_shapes"}
    inputs = tuple(sorted(node.inputs) if is_commutative else node.inputs)
    return node.op, node.device, inputs, frozenset(node.controls), canonical_attrs(attrs)
