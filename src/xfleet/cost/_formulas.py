"""How many operations and bytes TensorFlow's own model counts for an op."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

from xfleet.cost._task import Task, size_of
from xfleet.graph import SCATTERS, Shape, Tensor, channels_last, dims, einsum_dims, product_dims
from xfleet.protos.tensor_pb2 import DT_FLOAT


class Counts(NamedTuple):
    operations: int = 0
    bytes: int = 0
    least_ns: int = 0
    is_known: bool = True


Formula = Callable[[Task], Counts]
FORMULAS: dict[str, Formula] = {}

PERSISTENT = """Const Variable VariableV2 AutoReloadVariable VarHandleOp ReadVariableOp
    _VarHandlesOp _ReadVariablesOp"""
_WEIGHTS = {
    50: "Log Log1p",
    40: "Sigmoid",
    36: "Tanh",
    34: "Exp Expm1",
    19: "Atan2",
    14: "Div RealDiv FloorDiv TruncateDiv",
    8: "Sqrt Mod FloorMod TruncateMod",
    5: "Rsqrt Sin Cos Tan Asin Acos Atan QuantizeAndDequantizeV2 QuantizeAndDequantizeV4",
    4: "Inv Reciprocal QuantizeV2",
    3: "Sign",
    2: "SquaredDifference",
    1: """Add AddV2 Sub Mul Neg Square BiasAdd Relu Relu6 ReluGrad Maximum Minimum Sum Prod Max Min
        All ArgMax TopKV2 Cast Ceil Floor Round Rint Erf Erfc Lgamma InvGrad Dequantize Select
        SelectV2 Where LogicalAnd LogicalOr LogicalNot Equal NotEqual Less LessEqual Greater
        GreaterEqual ApproximateEqual QuantizedAdd QuantizedBiasAdd QuantizedMul""",
}
WEIGHTS = {op: weight for weight, ops in _WEIGHTS.items() for op in ops.split()}


def formula(ops: str, table: dict[str, Formula] = FORMULAS) -> Callable[[Formula], Formula]:
    def register(function: Formula) -> Formula:
        table.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def moving_all(task: Task, operations: int = 0) -> Counts:
    return Counts(operations, size_of(*task.inputs, *task.outputs))


def unknown(task: Task) -> Counts:
    return moving_all(task)._replace(is_known=False)


def trivial(task: Task) -> Counts:
    return Counts(least_ns=1)


def elementwise(weight: int) -> Formula:
    return lambda task: moving_all(task, weight * _largest(task))


def _largest(task: Task) -> int:
    """The elements of an input, of the first output, or of the inputs broadcast together."""
    aligned = zip_longest(*(reversed(t.shape or ()) for t in task.inputs), fillvalue=-1)
    together = math.prod(max(0, *sizes) for sizes in aligned)
    return max([together, *(tensor.elements for tensor in task.inputs + task.outputs[:1])])


def least(tensor: Tensor, rank: int) -> Shape:
    """The shape at that rank, with 1 for whatever is unknown."""
    return (*map(abs, tensor.shape or ()), *[1] * rank)[:rank]


FORMULAS.update({op: elementwise(weight) for op, weight in WEIGHTS.items()})
formula("NoOp GuaranteeConst")(lambda task: Counts())
formula(
    f"""{PERSISTENT} Placeholder Identity IdentityN RefIdentity StopGradient PreventGradient Reshape
    _Send _Recv Switch Merge Enter Exit NextIteration Rank Shape ShapeN Size _Arg _Retval"""
)(trivial)
formula(
    """ConcatV2 DataFormatVecPermute DepthToSpace SpaceToDepth ExpandDims Fill OneHot Pack Unpack
    Range Split Squeeze Transpose Tile"""
)(moving_all)
formula("AddN")(lambda task: moving_all(task, _largest(task) * (len(task.inputs) - 1)))
formula("AssignVariableOp")(lambda task: Counts(0, size_of(*task.inputs)))
formula("AssignAddVariableOp AssignSubVariableOp")(
    lambda t: Counts(t.inputs[1].elements, size_of(*t.inputs))
)
formula("Softmax")(
    lambda t: moving_all(t, 36 * t.inputs[0].elements + 4 * least(t.inputs[0], 1)[0])
)


@formula("MatMul SparseMatMul QuantizedMatMul BatchMatMul BatchMatMulV2")
def product(task: Task) -> Counts:
    batch, *sizes = product_dims(task.node, *task.inputs[:2])
    return moving_all(task, 2 * abs(math.prod(batch) * math.prod(sizes)))


@formula("Einsum XlaEinsum")
def _plain_einsum(task: Task) -> Counts:
    operands, _, result = task.node.attr("equation").s.decode().partition("->")
    terms = operands.split(",")
    inputs = [tensor._replace(shape=dims(tensor, 2)) for tensor in task.inputs]
    is_plain = len(terms) == 2 and all(
        len(set(term)) == len(term) == len(dims(tensor)) >= 2
        and "." not in term
        and set(term) <= set(other + result)
        for tensor, term, other in zip(inputs, terms, terms[::-1], strict=True)
    )
    return einsum(replace(task, inputs=inputs)) if is_plain else unknown(task)


def einsum(task: Task) -> Counts:
    batch, sizes = einsum_dims(task.node, *task.inputs)
    return moving_all(task, 2 * abs(math.prod(batch) * math.prod(sizes.values())))


def _positions(task: Task, space: Shape, window: Shape) -> Shape:
    """How many places a window takes along each axis. Dilation is ignored."""
    strides = channels_last(task.node, task.node.attr("strides").list.i)[1:-1]
    if task.node.attr("padding").s != b"VALID":
        window = (1,) * len(window)
    return tuple(max((n - k + s) // s, 0) for n, k, s in zip(space, window, strides, strict=True))


@formula(
    """Conv2D Conv2DBackpropInput Conv2DBackpropFilter DepthwiseConv2dNative
    DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter"""
)
def _convolution(task: Task) -> Counts:
    image = task.outputs[0] if "BackpropInput" in task.op else task.inputs[0]
    kernel = task.outputs[0] if "BackpropFilter" in task.op else task.inputs[1]
    if not image.elements:
        return Counts()
    return moving_all(task, 2 * math.prod(_convolved(task, image, least(kernel, 4))))


def _convolved(task: Task, image: Tensor, kernel: Shape) -> tuple[int, int]:
    """How many elements come out, and how many terms each of them has."""
    batch, height, width, channels = channels_last(task.node, least(image, 4))
    window, (depth, filters) = kernel[:2], kernel[2:]
    if depth == 1 or "Depthwise" in task.op:  # A depth of 1 is taken for an unknown one.
        depth = max(depth, channels)
    places = _positions(task, (height, width), window)
    return batch * math.prod(places) * filters, math.prod(window) * depth


@formula("FusedConv2DBiasActivation")
def _biased_convolution(task: Task) -> Counts:
    image, kernel, _, side, *_ = task.inputs
    if task.node.attr("data_format").s == b"NCHW_VECT_C":
        batch, outer, height, width, inner = least(image, 5)
        image = image._replace(shape=(batch, outer * inner, height, width))
    shape = least(kernel, 4)
    if task.node.attr("filter_format").s.startswith(b"OIHW"):
        filters, outer, height, width, inner = least(kernel, 5)
        shape = height, width, outer * inner, filters
    y, terms = _convolved(task, image, shape)
    # It scales, adds the bias and activates. A side input is scaled and added as well.
    operations = y * (2 * terms + 3) + (max(side.elements, 1) + y if side.shape else 0)
    return Counts(operations, size_of(*task.inputs, Tensor(DT_FLOAT, (y,))))


@formula("MaxPool AvgPool MaxPoolGrad AvgPoolGrad")
def _pooling(task: Task) -> Counts:
    image = task.outputs[0] if task.op == "AvgPoolGrad" else task.inputs[0]
    batch, height, width, channels = channels_last(task.node, least(image, 4))
    window, strides = (
        channels_last(task.node, task.node.attr(a).list.i)[1:3] for a in ("ksize", "strides")
    )
    places, k = _positions(task, (height, width), window), math.prod(window)
    x, y = batch * height * width * channels, batch * math.prod(places) * channels
    item = size_of(Tensor(image.dtype))
    overlap = any(size > stride for size, stride in zip(window, strides, strict=True))
    if task.op == "MaxPoolGrad":
        operations = y * (k - 1) + x * (2 if overlap else 1)
        return Counts(operations, size_of(image, image, task.inputs[2]))
    if task.op == "AvgPoolGrad":
        return moving_all(task, x + y * (k + 1 if overlap else 1))
    rows = window[0] * places[0] if window[0] < strides[0] else height
    operations = y * (max(k - 1, 1) if task.op == "MaxPool" else k)
    return Counts(operations, batch * rows * width * channels * item + size_of(*task.outputs))


@formula("FusedBatchNorm FusedBatchNormGrad")
def batch_norm(task: Task) -> Counts:
    image = task.inputs[0]
    x, c = image.elements, channels_last(task.node, least(image, len(image.shape or "NHWC")))[-1]
    if "Grad" in task.op:
        operations, moved = 11 * x + 10 * c, 4 * x + 4 * c
    elif task.node.attr("is_training").b:
        operations, moved = 4 * x + 11 * c, 3 * x + 6 * c
    else:
        operations, moved = 2 * x, 2 * x + 4 * c
    return Counts(operations, moved * size_of(Tensor(image.dtype)))


@formula("Gather GatherV2 GatherNd Slice StridedSlice")
def gathering(task: Task) -> Counts:
    indices = task.inputs[1:2] if "Gather" in task.op else task.inputs[1:]
    moved = 2 * size_of(task.outputs[0]) + sum(tensor.elements for tensor in indices)
    return Counts(task.outputs[0].elements, moved)


@formula(SCATTERS)
def _scattering(task: Task) -> Counts:
    variable, indices, updates = task.inputs
    touched = Tensor(variable.dtype, (indices.elements, *(variable.shape or ())[1:]))
    return Counts(touched.elements, size_of(touched, touched, indices, updates))


@formula("ResizeBilinear")
def _resizing(task: Task) -> Counts:
    _, height, width, _ = least(task.outputs[0], 4)
    a_line = 12 if task.node.attr("half_pixel_centers").b else 10  # To find its two neighbours.
    return moving_all(task, a_line * (height + width) + 9 * task.outputs[0].elements)


@formula("CropAndResize")
def _cropping_known_boxes(task: Task) -> Counts:
    return cropping(task) if (task.inputs[1].shape or (-1,))[0] >= 0 else Counts(is_known=False)


def cropping(task: Task) -> Counts:
    boxes, height, width, channels = least(task.outputs[0], 4)
    is_nearest = task.node.attr("method").s == b"nearest"
    a_row, a_pixel, an_element = (4, 6, 1) if is_nearest else (7, 7, 13)
    a_box = 28 + height * (a_row + width * (a_pixel + channels * an_element))
    return moving_all(task, boxes * a_box)


def sparse_product(task: Task, columns: int | None = None) -> Counts:
    """TensorFlow overlooks `adjoint_b` when it counts the columns."""
    *sparse, dense = task.inputs
    terms = sparse[1].elements * (columns or least(dense, 2)[1])
    return Counts(2 * terms, size_of(*sparse, Tensor(dense.dtype, (terms,)), *task.outputs))


formula("SparseTensorDenseMatMul")(sparse_product)
