"""Guesses what is in tensor lists, arrays, stacks and optionals: more of what was put in last.

Nearly every model bears that out, but nothing assures it, so the optimiser does without.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from xfleet.graph import (
    MERGES,
    NOT_ENOUGH_KNOWN,
    Items,
    Library,
    Node,
    Tensor,
    agree,
    as_shape,
    common,
    dims,
    infer_node,
    ints,
    refine,
    shape_from,
    shape_vector,
)

# Which input goes in.
_PUTS = {"TensorListPushBack": 1, "TensorListSetItem": 2, "TensorArrayWriteV3": 2, "StackPushV2": 1}
_TAKES = (
    "TensorListPopBack",
    "TensorListGetItem",
    "TensorArrayReadV3",
    "StackPopV2",
    "OptionalGetValue",
)
_MAKES: dict[str, Callable[..., Items]] = {
    "EmptyTensorList": lambda _, shape, most: Items(-1, _shaped_as(shape)),
    "TensorListReserve": lambda _, shape, size: Items(_length(size), _shaped_as(shape)),
    "TensorListFromTensor": lambda _, x, shape: Items(dims(x)[0], Tensor(0, dims(x)[1:])),
    "TensorArrayV3": lambda node, size: Items(
        -1 if node.attr("dynamic_size").b else _length(size),
        Tensor(0, shape_from(node.attr("element_shape").shape)),
    ),
    "StackV2": lambda _, most: Items(-1, Tensor(0)),
    "OptionalFromValue": lambda _, x: Items(1, x),  # How a branch keeps a tensor for its gradient.
}


def guess_node(node: Node, inputs: Sequence[Tensor], library: Library) -> list[Tensor]:
    outputs = infer_node(node, inputs, library)
    with suppress(*NOT_ENOUGH_KNOWN):
        if node.op in _MAKES:
            items = _MAKES[node.op](node, *inputs)
            outputs[0] = outputs[0]._replace(shape=outputs[0].shape or (), items=items)
        elif node.op in MERGES:
            outputs[0] = outputs[0]._replace(items=items_of(inputs))
        elif inputs and inputs[0].items and outputs:
            _use(inputs[0].items, node.op, inputs, outputs)
    return outputs


def items_of(alternatives: Sequence[Tensor]) -> Items | None:
    return next((tensor.items for tensor in alternatives if tensor.items), None)


def _use(items: Items, op: str, inputs: Sequence[Tensor], outputs: list[Tensor]) -> None:
    first, last, each = outputs[0], outputs[-1], items.each
    if first.dtype == inputs[0].dtype and op not in ("IdentityN", "TensorListGetItem"):
        outputs[0] = first._replace(items=items)  # The same list, or its gradient.
    if op in _PUTS:
        item = inputs[_PUTS[op]]
        # What a loop pushes for its gradient may be a shape, whose value matters there.
        value = item.value if "Push" in op else None
        items.is_uneven |= not agree(item.shape, each.shape)
        shape = (
            common([item.shape, each.shape]) if items.is_uneven else refine(item.shape, each.shape)
        )
        items.each = item._replace(shape=shape, value=None if items.is_uneven else value)
    elif op == "TensorArrayScatterV3":
        items.each = Tensor(0, dims(inputs[2])[1:])
    elif op in _TAKES:
        outputs[-1] = each._replace(dtype=last.dtype, shape=refine(each.shape, last.shape))
    elif op in ("TensorListStack", "TensorArrayGatherV3"):
        length = items.length if op == "TensorListStack" else dims(inputs[1], 1)[0]
        outputs[0] = first._replace(shape=refine((length, *dims(each)), first.shape))
    elif op == "TensorListElementShape":
        outputs[0] = Tensor(first.dtype, (len(dims(each)),), shape_vector(each))
    elif op in ("TensorListLength", "TensorArraySizeV3") and items.length >= 0:
        outputs[0] = Tensor(first.dtype, (), np.array(items.length, np.int32))


def _length(size: Tensor) -> int:
    return ints(size)[0] if size.is_constant else -1


def _shaped_as(shape: Tensor) -> Tensor:
    """A scalar in place of the vector stands for an unknown rank."""
    return Tensor(0, as_shape(shape) if shape.shape and shape.is_sized else None)
