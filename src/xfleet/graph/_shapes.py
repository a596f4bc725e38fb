"""Works out what is sure of a node's outputs: their shapes, and their values if small."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from xfleet.graph import _numeric_shapes  # noqa: F401 (it adds to RULES)
from xfleet.graph._graph import MERGES
from xfleet.graph._library import REF, Library
from xfleet.graph._node import Node
from xfleet.graph._shape_rules import RULES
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
_SIZED_BY_VALUE = ("BroadcastGradientArgs", "DynamicStitch", "ListDiff")  # And never large.
NOT_ENOUGH_KNOWN = (ArithmeticError, LookupError, StopIteration, TypeError, ValueError)


def inputs_of(node: Node, known: Mapping[str, Sequence[Tensor]]) -> list[Tensor]:
    """Without the back edge of a loop, which is not known yet."""
    return [known[name][port] for name, port in node.inputs if name in known]


def infer_node(node: Node, inputs: Sequence[Tensor], library: Library) -> list[Tensor]:
    """What follows from the inputs, and failing that, what the graph has recorded."""
    outputs = [Tensor(dtype % REF) for dtype in library.output_dtypes(node)]
    with suppress(*NOT_ENOUGH_KNOWN):
        outputs = _with_shapes(node, inputs, outputs)
    recorded = node.attr("_output_shapes").list.shape or node.attr("output_shapes").list.shape
    if len(recorded) == len(outputs) and not node.op.endswith(("Dataset", "DatasetV2")):
        pairs = zip(outputs, map(shape_from, recorded), strict=True)
        outputs = [tensor._replace(shape=refine(tensor.shape, shape)) for tensor, shape in pairs]
    is_small = node.op in _SIZED_BY_VALUE or all(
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
        either = inputs[0]._replace(shape=common([t.shape for t in inputs]), value=None)
        return [either, outputs[1]._replace(shape=())]
    if node.op == "_Arg" or node.op == "VarHandleOp":
        held = node.attr("_handle_shapes").list.shape or [node.attrs["shape"].shape]
        return [Tensor(outputs[0].dtype, (), None, shape_from(held[0]))]
    found = RULES[node.op](node, *inputs)
    shapes = [*(found if isinstance(found, list) else [found]), *[None] * len(outputs)]
    return [tensor._replace(shape=shape) for tensor, shape in zip(outputs, shapes, strict=False)]


def common(shapes: Sequence[Shape | None]) -> Shape | None:
    """What is true of a tensor that may have any of these shapes."""
    ranked = [shape for shape in shapes if shape is not None]
    if len(ranked) < len(shapes) or len(set(map(len, ranked))) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*ranked, strict=True))
