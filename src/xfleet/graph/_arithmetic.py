"""Operations that change nothing, and pairs that undo each other."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from xfleet.graph._graph import Graph
from xfleet.graph._node import Edge, Node
from xfleet.graph._tensors import Tensor
from xfleet.protos.node_pb2 import AttrValue

# The neutral element, and the sides that it may be on. Adding +0.0 would turn -0.0 into +0.0.
_NEUTRAL: dict[str, tuple[float, tuple[int, ...]]] = {
    "Add": (-0.0, (0, 1)),
    "AddV2": (-0.0, (0, 1)),
    "BiasAdd": (-0.0, (1,)),
    "Sub": (0.0, (1,)),
    "Mul": (1, (0, 1)),
    "RealDiv": (1, (1,)),
    "Pow": (1, (1,)),
    "LogicalAnd": (1, (0, 1)),
    "LogicalOr": (0, (0, 1)),
}
_COPIES = ("StopGradient", "PreventGradient", "Snapshot")
_IDLE_IF_THE_SHAPE_STAYS = frozenset(
    "Reshape Tile BroadcastTo Slice Squeeze Pad PadV2 Sum Mean Prod Max Min EnsureShape".split()
)
_THEIR_OWN_INVERSE = ("Neg", "LogicalNot", "Conj", "Invert")


def same_as(node: Node, inputs: Sequence[Tensor], output: Tensor, graph: Graph) -> Edge | None:
    """A tensor that the node's one output is equal to."""
    if node.op in _COPIES or (node.op == "AddN" and len(inputs) == 1):
        return node.inputs[0]
    if node.op == "Cast" and inputs[0].dtype == output.dtype:
        return node.inputs[0]
    if (
        node.op in _IDLE_IF_THE_SHAPE_STAYS
        and inputs[0].is_sized
        and inputs[0].shape == output.shape
    ):
        return node.inputs[0]
    if node.op == "Transpose" and _is(inputs[1], np.arange(inputs[1].elements)):
        return node.inputs[0]
    if node.op in _THEIR_OWN_INVERSE and (inner := _plain_source(node, 0, node.op, graph)):
        return inner.inputs[0]
    neutral, sides = _NEUTRAL.get(node.op, (0, ()))
    for side in sides:
        constant, other = inputs[side], inputs[1 - side]
        keeps_shape = constant.shape == () or (other.is_sized and other.shape == output.shape)
        if keeps_shape and _is(constant, neutral):
            return node.inputs[1 - side]
    return None


def absorb_inputs(node: Node, graph: Graph, known: dict[str, list[Tensor]]) -> None:
    """Makes a node do without an input's work, which pruning may then remove."""
    if node.op == "Reshape" and (inner := _plain_source(node, 0, "Reshape", graph)):
        node.inputs[0] = inner.inputs[0]
    if node.op == "MatMul":
        for side, flag in enumerate(["transpose_a", "transpose_b"]):
            inner = _plain_source(node, side, "Transpose", graph)
            if inner and _is(known[inner.inputs[1].node][inner.inputs[1].port], [1, 0]):
                node.inputs[side] = inner.inputs[0]
                node.attrs[flag] = AttrValue(b=not node.attr(flag).b)


def _is(tensor: Tensor, wanted: ArrayLike) -> bool:
    if tensor.value is None or not tensor.is_constant:
        return False
    has_signs = tensor.value.dtype.kind in "fc"
    same_sign = not has_signs or np.all(np.signbit(tensor.value.real) == np.signbit(wanted))
    return bool(same_sign and np.all(tensor.value == wanted))


def _plain_source(node: Node, index: int, op: str, graph: Graph) -> Node | None:
    """An input's node, if it has that op and skipping it would lose no control edge."""
    source = graph.nodes[node.inputs[index].node]
    others = (graph.nodes[edge.node] for edge in source.inputs[1:])
    is_plain = not source.controls and all(n.op == "Const" and not n.controls for n in others)
    return source if source.op == op and is_plain else None
