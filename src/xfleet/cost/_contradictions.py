"""Finds where the shapes that a user gave do not fit the model."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest

import numpy as np

from xfleet import BadInputError
from xfleet.cost._task import Task, shape_text
from xfleet.graph import (
    BROADCASTING,
    NOT_ENOUGH_KNOWN,
    Node,
    Shape,
    agree,
    channels_last,
    dims,
    ints,
    shape_from,
)

_BROADCASTING = frozenset(BROADCASTING.split())
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_POOLS = ("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")
# What comes after these may not run, or has a shape that is only a guess.
_UNSURE = ("Switch", "Enter", "If", "Case", "While", "TensorList", "TensorArray", "Optional")


def refuse_contradictions(tasks: Sequence[Task]) -> None:
    """The tasks are in order. Raises BadInputError for the first that TensorFlow could not run."""
    sure: set[str] = set()
    for task in tasks:
        is_flow = task.op.removeprefix("Stateless").removeprefix("Ref").startswith(_UNSURE)
        is_guess = any(tensor.shape is None for tensor in task.inputs)
        sources = [*(edge.node for edge in task.sources), *task.controls]
        may_not_run = task.chance < 1 or not task.executions
        if is_flow or is_guess or may_not_run or not sure.issuperset(sources):
            continue
        sure.add(task.name)
        is_wrong = False
        with suppress(*NOT_ENOUGH_KNOWN):
            is_wrong = _defies_the_record(task) or _has_inputs_that_clash(task)
        if is_wrong:
            shapes = " and ".join(shape_text(tensor.shape) for tensor in task.inputs)
            raise BadInputError(
                f"the shapes given do not fit it: {task.name} ({task.op}) would get {shapes}"
            )


def _defies_the_record(task: Task) -> bool:
    recorded = map(shape_from, task.node.attr("_output_shapes").list.shape)
    return not all(map(agree, recorded, (tensor.shape for tensor in task.outputs)))


def _has_inputs_that_clash(task: Task) -> bool:
    shapes = [dims(tensor) for tensor in task.inputs]
    if task.op in _BROADCASTING:
        return not _can_broadcast(shapes)
    if task.op in ("AddN", "Pack"):
        return not all(agree(shapes[0], other) for other in shapes)
    if task.op == "ConcatV2":
        (axis,) = ints(task.inputs[-1])
        rests = [tuple(np.delete(shape, axis)) for shape in shapes[:-1]]
        return not all(agree(rests[0], other) for other in rests)
    if task.op == "BiasAdd":
        return not agree(channels_last(task.node, shapes[0])[-1:], shapes[1])
    if task.op == "Reshape":
        x, y = task.inputs[0], task.outputs[0]
        return x.is_sized and y.is_sized and x.elements != y.elements
    if task.op in _PRODUCTS:
        return not _can_multiply(task.node, *shapes)
    if task.op in _CONVOLUTIONS and not _filter_fits(task.node, *shapes):
        return True
    is_known = all(each.is_sized and each.elements for each in task.inputs)
    return task.op in (*_CONVOLUTIONS, *_POOLS) and is_known and min(dims(task.outputs[0])) <= 0


def _can_broadcast(shapes: Sequence[Shape]) -> bool:
    aligned = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return all(len({*sizes} - {1, -1}) <= 1 for sizes in aligned)


def _can_multiply(node: Node, a: Shape, b: Shape) -> bool:
    if min(len(a), len(b)) < 2 or (node.op == "MatMul" and max(len(a), len(b)) > 2):
        return False
    left = a[-2 if node.attr("transpose_a").b or node.attr("adj_x").b else -1]
    right = b[-1 if node.attr("transpose_b").b or node.attr("adj_y").b else -2]
    return agree((left,), (right,)) and _can_broadcast([a[:-2], b[:-2]])


def _filter_fits(node: Node, x: Shape, kernel: Shape) -> bool:
    """A plain convolution may be in groups."""
    channels, depth = channels_last(node, x)[-1], kernel[-2]
    is_grouped = depth > 0 and channels % depth == 0 and not node.op.startswith("Depthwise")
    return len(x) == len(kernel) and (is_grouped or agree((channels,), (depth,)))
