"""Evaluates ops with NumPy: only those whose result is TensorFlow's to the last bit, and Rsqrt."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xfleet.graph._node import Node
from xfleet.graph._tensors import NUMPY_TYPES, UNKNOWN, Array, Tensor
from xfleet.protos.tensor_pb2 import DT_INT32, DT_INT64

Evaluator = Callable[..., Any]  # Takes the node and its inputs. A list for several outputs.


def strided_index(node: Node, begin: Array, end: Array, strides: Array) -> tuple[Any, ...]:
    """The Python index that a StridedSlice stands for."""
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(
        zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True)
    ):
        flags = {
            name.removesuffix("_mask")
            for name in node.attrs
            if name.endswith("_mask") and node.attrs[name].i >> axis & 1
        }
        if "ellipsis" in flags:
            index.append(...)
        elif "new_axis" in flags:
            index.append(None)
        elif "shrink_axis" in flags:
            index.append(start)
        else:
            index.append(
                slice(None if "begin" in flags else start, None if "end" in flags else stop, step)
            )
    return tuple(index)


def _slice(_: Node, x: Array, begin: Array, size: Array) -> Array:
    spans = list(zip(begin.tolist(), size.tolist(), x.shape, strict=True))
    _require(all(at >= 0 and at + max(n, 0) <= whole for at, n, whole in spans))
    return x[tuple(slice(at, None if n < 0 else at + n) for at, n, _ in spans)]


def _gather(node: Node, x: Array, indices: Array, axis: Array) -> Array:
    _require(not node.attr("batch_dims").i and (indices >= 0).all())
    return np.take(x, indices, int(axis))


def _split(_: Node, x: Array, sizes: Array, axis: Array) -> list[Array]:
    """SplitV, whose sizes may leave one to be worked out."""
    whole = x.shape[axis.item()]
    sizes = np.where(sizes == -1, whole - sizes.sum() - 1, sizes)
    _require(sizes.sum() == whole and (sizes >= 0).all())
    return np.split(x, np.cumsum(sizes)[:-1], axis.item())


def _select(_: Node, condition: Array, x: Array, y: Array) -> Array:
    _require(x.shape == y.shape and condition.shape in ((), x.shape))  # A vector picks whole rows.
    return np.where(condition, x, y)


def _reduced_axes(_: Node, one: Array, other: Array) -> list[Array]:
    """BroadcastGradientArgs."""
    if np.array_equal(one, other):
        return [one[:0], one[:0]]
    rank = max(len(one), len(other))
    return [
        np.flatnonzero(np.pad(s, (rank - len(s), 0), constant_values=1) == 1) for s in (one, other)
    ]


def _stitch(_: Node, *inputs: Array) -> Array:
    """Only of numbers into a vector, as the gradient of a reduction has it."""
    halves = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    places, values = (np.concatenate([x.reshape(-1) for x in half]).tolist() for half in halves)
    _require(all(x.shape == y.shape for x, y in zip(*halves, strict=True)))
    found = dict(zip(places, values, strict=True))
    _require(sorted(found) == list(range(len(found))))
    return np.array([found[place] for place in range(len(found))], inputs[-1].dtype)


def _offsets(_: Node, axis: Array, *shapes: Array) -> list[Array]:
    """ConcatOffset."""
    offsets = np.zeros_like(shapes)
    offsets[1:, int(axis)] = np.cumsum([shape[int(axis)] for shape in shapes[:-1]])
    return list(offsets)


def _difference(_: Node, x: Array, y: Array) -> list[Array]:
    """ListDiff, by which `tensordot` and the gradient of a product find their other axes."""
    _require(x.ndim == y.ndim == 1)
    return [x[kept := ~np.isin(x, y)], np.flatnonzero(kept)]


def _invert(_: Node, order: Array) -> Array:
    _require(sorted(order.tolist()) == list(range(len(order))))
    return np.argsort(order)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _elementwise(function: Any, kinds: str = "biuf") -> Evaluator:
    def evaluate(_: Node, *inputs: Array) -> Any:
        _require(inputs[-1].dtype.kind in kinds)
        return function(*inputs)

    return evaluate


def _reduction(function: Any) -> Evaluator:
    def evaluate(node: Node, x: Array, axes: Array) -> Any:
        _require(x.dtype.kind != "f")  # The order of adding would show.
        return function(x, tuple(axes.reshape(-1).tolist()), keepdims=node.attr("keep_dims").b)

    return evaluate


def _cast(node: Node, x: Array) -> Array:
    _require(x.dtype.kind != "c" and not node.attr("Truncate").b)
    target = NUMPY_TYPES.get(node.attr("DstT").type, np.dtype("f"))
    if x.dtype.kind == "f" and target.kind in "iu":  # Out of range, each machine has its own way.
        _require(((x > np.iinfo(target).min - 1) & (x < np.iinfo(target).max)).all())
    return x


# These only move elements about, so a partly known shape vector can go through them.
REARRANGING: dict[str, Evaluator] = {
    "ConcatV2": lambda _, *xs: np.concatenate(xs[:-1], int(xs[-1])),
    "ExpandDims": lambda _, x, axis: np.expand_dims(x, axis.item()),
    "GatherV2": _gather,
    "Pack": lambda node, *xs: np.stack(xs, node.attr("axis").i),
    "Reshape": lambda _, x, shape: x.reshape(shape),
    "ReverseV2": lambda _, x, axes: np.flip(x, tuple(axes.tolist())),
    "Slice": _slice,
    "SplitV": _split,
    "Squeeze": lambda node, x: x.squeeze(tuple(node.attr("squeeze_dims").list.i) or None),
    "StridedSlice": lambda node, x, *spec: x[strided_index(node, *spec)],
    "Unpack": lambda node, x: list(np.moveaxis(x, node.attr("axis").i, 0)),
}
_UFUNCS = """Add:add AddV2:add Sub:subtract Mul:multiply Neg:negative Square:square Abs:abs
    Equal:equal NotEqual:not_equal Less:less LessEqual:less_equal Greater:greater
    GreaterEqual:greater_equal LogicalAnd:logical_and LogicalOr:logical_or LogicalNot:logical_not
    Maximum:maximum Minimum:minimum Floor:floor Ceil:ceil SelectV2:where ZerosLike:zeros_like
    OnesLike:ones_like"""
EVALUATORS: dict[str, Evaluator] = {
    **REARRANGING,
    **{op: _elementwise(getattr(np, f)) for op, f in (pair.split(":") for pair in _UFUNCS.split())},
    **{
        op: _reduction(getattr(np, op.lower()))
        for op in ("Sum", "Prod", "Max", "Min", "All", "Any")
    },
    "BroadcastGradientArgs": _reduced_axes,
    "BroadcastTo": lambda _, x, shape: np.broadcast_to(x, shape.tolist()),
    "Cast": _cast,
    "ConcatOffset": _offsets,
    "DynamicStitch": _stitch,
    "Fill": lambda _, shape, x: np.full(shape.tolist(), x),
    "FloorDiv": _elementwise(np.floor_divide, "iu"),
    "FloorMod": _elementwise(np.mod, "iu"),
    "InvertPermutation": _invert,
    "ListDiff": _difference,
    "Range": _elementwise(np.arange, "i"),
    "RealDiv": _elementwise(np.divide, "f"),
    "Relu": lambda _, x: np.maximum(x, 0),
    # TensorFlow's is an approximation. Without this a frozen batch norm would not fold.
    "Rsqrt": _elementwise(lambda x: 1 / np.sqrt(x), "f"),
    "Round": _elementwise(np.rint, "f"),
    "Select": _select,
    "Split": lambda node, axis, x: np.split(x, node.attr("num_split").i, axis.item()),
    "Sqrt": _elementwise(np.sqrt, "f"),
    "Tile": lambda _, x, times: np.tile(x, times),
    "Transpose": lambda _, x, order: x.transpose(order),
}


def shape_vector(tensor: Tensor) -> Array | None:
    if tensor.shape is None:
        return None
    return np.array([UNKNOWN if size < 0 else size for size in tensor.shape], np.int64)


def evaluate(node: Node, inputs: Sequence[Tensor]) -> list[Any] | None:
    """The value of each output, or None. The caller has made sure that they are small."""
    if node.op in ("Shape", "ShapeN"):
        return [shape_vector(tensor) for tensor in inputs]
    if node.op == "VariableShape":
        return [shape_vector(Tensor(0, inputs[0].held))]
    if node.op in ("Size", "Rank") and (shape := inputs[0].shape) is not None:
        return (
            [len(shape)]
            if node.op == "Rank"
            else [inputs[0].elements]
            if inputs[0].is_sized
            else None
        )
    if node.op not in EVALUATORS:
        return None
    values = [tensor.value for tensor in inputs]
    partial = len(inputs) if node.op in ("Pack", "ConcatV2") else int(node.op in REARRANGING)
    if node.op in ("Pack", "ConcatV2"):
        values = [_or_unknown(tensor) for tensor in inputs]
    if any(value is None for value in values) or not all(t.is_constant for t in inputs[partial:]):
        return None
    try:
        # Overflow, underflow and division by zero are left to the real kernel.
        with np.errstate(all="raise"):
            result = EVALUATORS[node.op](node, *values)
    except (ArithmeticError, ValueError, IndexError, TypeError):
        return None
    return result if isinstance(result, list) else [result]


def _or_unknown(tensor: Tensor) -> Array | None:
    is_shape_like = (
        tensor.dtype in (DT_INT32, DT_INT64) and tensor.is_sized and tensor.elements < 16
    )
    if tensor.value is None and is_shape_like:
        return np.full(tensor.shape or (), UNKNOWN, np.int64)
    return tensor.value
