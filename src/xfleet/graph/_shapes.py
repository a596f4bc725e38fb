"""Works out what can be known of every tensor in a graph: its shape, and its value if small."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from xfleet.graph._graph import MERGES, Graph, Node, in_order
from xfleet.graph._library import REF, Library
from xfleet.graph._shape_rules import RULES, Rule, as_shape, dims
from xfleet.graph._tensors import (
    LARGEST_VALUE,
    NUMPY_TYPES,
    Shape,
    Tensor,
    from_proto,
    refine,
    shape_from,
)
from xfleet.graph._values import evaluate

Tensors = dict[str, list[Tensor]]

PASS_THROUGH = frozenset(
    """Identity IdentityN RefIdentity Snapshot StopGradient PreventGradient GuaranteeConst Enter
    RefEnter Exit RefExit NextIteration RefNextIteration LoopCond""".split()
)
_NOT_ENOUGH_KNOWN = (ArithmeticError, LookupError, StopIteration, TypeError, ValueError)


def infer(graph: Graph, given: Mapping[str, list[Tensor]] | None = None) -> Tensors:
    """The outputs of each node. Those in `given` are taken as they are."""
    known = dict(given or {})
    for node in in_order(graph):
        if node.name not in known:
            known[node.name] = infer_node(node, inputs_of(node, known), graph._library)
    return known


def inputs_of(node: Node, known: Mapping[str, Sequence[Tensor]]) -> list[Tensor]:
    """Without the back edge of a loop, which is not known yet."""
    return [known[name][port] for name, port in node.inputs if name in known]


def infer_node(node: Node, inputs: Sequence[Tensor], library: Library) -> list[Tensor]:
    """What follows from the inputs, and failing that, what the graph has recorded."""
    outputs = [Tensor(dtype % REF) for dtype in library.output_dtypes(node)]
    with suppress(*_NOT_ENOUGH_KNOWN):
        outputs = _with_shapes(node, inputs, outputs)
    recorded = node.attr("_output_shapes").list.shape or node.attr("output_shapes").list.shape
    if len(recorded) == len(outputs) and not node.op.endswith(("Dataset", "DatasetV2")):
        pairs = zip(outputs, map(shape_from, recorded), strict=True)
        outputs = [tensor._replace(shape=refine(tensor.shape, shape)) for tensor, shape in pairs]
    is_small = node.op == "BroadcastGradientArgs" or all(
        tensor.is_sized and tensor.elements <= LARGEST_VALUE for tensor in outputs
    )
    if is_small and (values := evaluate(node, inputs)) and len(values) == len(outputs):
        return [_with_value(tensor, value) for tensor, value in zip(outputs, values, strict=True)]
    return outputs


def _with_value(tensor: Tensor, value: object) -> Tensor:
    if value is None or tensor.dtype not in NUMPY_TYPES:
        return tensor
    with np.errstate(all="ignore"):
        array = np.asarray(value).astype(NUMPY_TYPES[tensor.dtype])
    return Tensor(tensor.dtype, array.shape, array)


def _with_shapes(node: Node, inputs: Sequence[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    if node.op in PASS_THROUGH:
        return list(inputs)
    if node.op == "Const":
        return [from_proto(node.attr("value").tensor)]
    if node.op in ("Switch", "RefSwitch"):
        return [inputs[0]] * 2
    if node.op in MERGES:
        either = Tensor(outputs[0].dtype, common([t.shape for t in inputs]), None, inputs[0].held)
        return [either, outputs[1]._replace(shape=())]
    if node.op == "_Arg" or node.op == "VarHandleOp":
        held = node.attr("_handle_shapes").list.shape or [node.attrs["shape"].shape]
        return [Tensor(outputs[0].dtype, (), None, shape_from(held[0]))]
    if node.op in _LIST_RULES:
        return [Tensor(outputs[0].dtype, (), None, _LIST_RULES[node.op](*inputs))]
    found = RULES[node.op](node, *inputs)
    shapes = [*(found if isinstance(found, list) else [found]), *[None] * len(outputs)]
    return [tensor._replace(shape=shape) for tensor, shape in zip(outputs, shapes, strict=False)]


def common(shapes: Sequence[Shape | None]) -> Shape | None:
    """What is true of a tensor that may have any of these shapes."""
    ranked = [shape for shape in shapes if shape is not None]
    if len(ranked) < len(shapes) or len(set(map(len, ranked))) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*ranked, strict=True))


def _length(handle: Tensor) -> Shape:
    return handle.held[:1] if handle.held else (-1,)


_LIST_RULES: dict[str, Rule] = {
    "TensorListFromTensor": lambda stacked, _: dims(stacked),
    "TensorListReserve": lambda element, size: (
        *(as_shape(size) if size.is_constant else [-1]),
        *as_shape(element),
    ),
    "TensorListSetItem": lambda handle, _, item: _length(handle) + dims(item),
}
