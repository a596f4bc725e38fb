"""How many operations and bytes TensorFlow's own model counts for an op."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xfleet.cost._task import Task, size_of
from xfleet.graph._shape_rules import channels_last, einsum_dims, product_dims
from xfleet.graph._tensors import Shape, Tensor, broadcast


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
    5: "Rsqrt Sin Cos Tan Asin Acos Atan QuantizeAndDequantizeV2",
    4: "Inv Reciprocal QuantizeV2",
    3: "Sign",
    2: "SquaredDifference",
    1: """Add AddV2 Sub Mul Neg Square BiasAdd Relu Relu6 ReluGrad Maximum Minimum Sum Prod Max Min
        All ArgMax TopKV2 Cast Ceil Floor Round Rint Erf Erfc Lgamma InvGrad Dequantize Select
        SelectV2 Where LogicalAnd LogicalOr LogicalNot Equal NotEqual Less LessEqual Greater
        GreaterEqual ApproximateEqual""",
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
    def count(task: Task) -> Counts:
        together = (
            Tensor(0, broadcast(*(t.shape or () for t in task.inputs[:2])))
            if task.inputs
            else Tensor(0)
        )
        return moving_all(
            task, weight * max(t.elements for t in [*task.inputs, *task.outputs[:1], together])
        )

    return count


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
formula("AddN")(lambda task: moving_all(task, task.inputs[0].elements * (len(task.inputs) - 1)))
formula("AssignVariableOp")(lambda task: Counts(0, size_of(*task.inputs)))
formula("AssignAddVariableOp AssignSubVariableOp")(
    lambda t: Counts(t.inputs[1].elements, size_of(*t.inputs))
)
formula("Softmax")(
    lambda t: moving_all(t, 36 * t.inputs[0].elements + 4 * least(t.inputs[0], 1)[0])
)


@formula("MatMul BatchMatMul BatchMatMulV2")
def product(task: Task) -> Counts:
    batch, *sizes = product_dims(task.node, *task.inputs[:2])
    return moving_all(task, 2 * abs(math.prod(batch) * math.prod(sizes)))


@formula("Einsum")
def _plain_einsum(task: Task) -> Counts:
    operands, _, result = task.node.attr("equation").s.decode().partition("->")
    terms = operands.split(",")
    is_plain = len(terms) == 2 and all(
        len(set(term)) == len(term) >= 2 and "." not in term and set(term) <= set(other + result)
        for term, other in zip(terms, terms[::-1], strict=True)
    )
    return einsum(task) if is_plain else unknown(task)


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
def convolution(task: Task) -> Counts:
    rank = 5 if "3D" in task.op else 4
    image = task.outputs[0] if "BackpropInput" in task.op else task.inputs[0]
    kernel = least(task.outputs[0] if "BackpropFilter" in task.op else task.inputs[1], rank)
    batch, *space, _ = channels_last(task.node, least(image, rank))
    if not image.elements:
        return Counts()
    places = _positions(task, tuple(space), kernel[:-2])
    return moving_all(task, 2 * batch * math.prod(places) * math.prod(kernel))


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
        return Counts(y * (k - 1) + x * (2 if overlap else 1), (2 * x + y) * item)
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


@formula("SparseTensorDenseMatMul")
def _sparse_product(task: Task) -> Counts:
    *sparse, dense = task.inputs
    terms = sparse[1].elements * least(dense, 2)[not task.node.attr("adjoint_b").b]
    return Counts(2 * terms, size_of(*sparse, Tensor(dense.dtype, (terms,)), *task.outputs))
