"""The output shapes of the common ops.

A rule takes the node and its inputs, and returns a shape, or a list of them for several outputs.
It may assume that it has what it needs: if it fails for want of something, they are unknown.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xfleet.graph._node import Node
from xfleet.graph._tensors import UNKNOWN, Shape, Tensor, broadcast, refine, shape_from
from xfleet.graph._values import strided_index
from xfleet.nodes import ENCODINGS

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}

SAME_SHAPE = """Abs Acos Acosh Asin Asinh Atan Atanh BiasAdd Cast Ceil CheckNumerics Cholesky
    ClipByValue Conj Cos Cosh Cumprod Cumsum Digamma Elu EluGrad Erf Erfc Exp Expm1 Floor Imag Inv
    InvertPermutation IsFinite IsInf IsNan LRN LeakyRelu LeakyReluGrad Lgamma Log Log1p LogSoftmax
    LogicalNot MatrixBandPart MatrixInverse Neg OnesLike Real Reciprocal ReciprocalGrad Relu Relu6
    Relu6Grad ReluGrad ReverseSequence ReverseV2 Rint Round Rsqrt RsqrtGrad Selu SeluGrad Sigmoid
    SigmoidGrad Sign Sin Sinh Softmax Softplus SoftplusGrad Softsign Sqrt SqrtGrad Square Tan Tanh
    TanhGrad ZerosLike AddN MaxPoolGrad AssignAdd AssignSub ApplyGradientDescent ApplyAdam
    ApplyMomentum TensorScatterAdd TensorScatterUpdate _UnaryOpsComposition LRNGrad MaxPool3DGrad
    Roll Dequantize QuantizeV2 QuantizeAndDequantizeV2 QuantizeAndDequantizeV4 QuantizedBiasAdd
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars AsString Bucketize StringToNumber
    StringToHashBucketFast ComplexAbs Angle"""
SCATTERS = "ScatterAdd ScatterDiv ScatterMax ScatterMin ScatterMul ScatterSub ScatterUpdate"
BROADCASTING = """Add AddV2 Atan2 BitwiseAnd BitwiseOr Complex Div DivNoNan FloorDiv FloorMod
    Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr Maximum Minimum Mod Mul MulNoNan
    Pow RealDiv SelectV2 SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlogy"""


def rule(ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def dims(tensor: Tensor, rank: int | None = None) -> Shape:
    if tensor.shape is None and rank is None:
        raise ValueError
    return (-1,) * (rank or 0) if tensor.shape is None else tensor.shape


def ints(tensor: Tensor) -> list[int]:
    if tensor.value is None or not tensor.is_constant:
        raise ValueError
    return [int(value) for value in tensor.value.reshape(-1)]


def as_shape(tensor: Tensor) -> Shape:
    """The shape that a vector spells out, as far as it is known."""
    if tensor.value is None:
        (rank,) = dims(tensor)
        if not 0 <= rank < 32:
            raise ValueError
        return (-1,) * rank
    return tuple(max(int(size), -1) for size in tensor.value.reshape(-1))


def known(function: Callable[..., int], *sizes: int) -> int:
    """Of some sizes. It is unknown if any of them is."""
    return -1 if min(sizes, default=0) < 0 else function(*sizes)


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    """`shape` with one axis replaced by any number."""
    axis = range(len(shape))[axis]
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _inserted(shape: Shape, axis: int, size: int) -> Shape:
    axis = range(len(shape) + 1)[axis]
    return (*shape[:axis], size, *shape[axis:])


rule(f"{SAME_SHAPE} {SCATTERS}")(lambda _, x, *rest: x.shape)
rule(BROADCASTING)(lambda _, *xs: broadcast(*map(dims, xs)))
rule("QuantizedAdd QuantizedMul")(lambda _, x, y, *ranges: broadcast(dims(x), dims(y)))
rule("Assign")(
    lambda node, x, y: refine(y.shape, x.shape if node.attr("validate_shape").b else None)
)
rule("Select")(lambda _, condition, x, y: refine(x.shape, y.shape))
rule(
    """Size Rank L2Loss VarHandleOp TensorListLength TensorArraySizeV3 TensorArrayWriteV3
    TensorArrayScatterV3"""
)(lambda *_: ())
rule("TensorArrayV3 TensorArrayGradV3 StackV2")(lambda *_: [(2,), ()])
rule("StackPushV2")(lambda _, handle, x: x.shape)
rule("Placeholder Variable VariableV2")(lambda node, *_: shape_from(node.attr("shape").shape))
rule("PlaceholderWithDefault EnsureShape")(
    lambda node, x: refine(
        shape_from(node.attr("shape").shape), x.shape if node.op == "EnsureShape" else None
    )
)
rule("Shape ShapeN")(lambda _, *xs: [(-1 if x.shape is None else len(x.shape),) for x in xs])
rule("VariableShape")(lambda _, handle: (len(handle.held),))
rule("ConcatOffset")(lambda _, axis, *shapes: [shape.shape for shape in shapes])
rule("BroadcastGradientArgs")(lambda *_: [(-1,), (-1,)])
rule("ReadVariableOp")(lambda _, handle: handle.held)
rule(
    """Fill RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal StridedSliceGrad
    StatelessRandomUniformV2 StatelessRandomNormalV2 AvgPoolGrad AvgPool3DGrad
    Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput"""
)(lambda _, shape, *rest: as_shape(shape))
rule("BroadcastTo Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter")(
    lambda _, x, shape, *rest: as_shape(shape)
)
rule("ExpandDims")(lambda _, x, axis: _inserted(dims(x), ints(axis)[0], 1))
rule("Pack")(
    lambda node, *xs: _inserted(
        dims(max(xs, key=lambda x: (x.is_sized, x.shape is not None))), node.attr("axis").i, len(xs)
    )
)
rule("Unpack")(lambda node, x: [_with(dims(x), node.attr("axis").i)] * node.attr("num").i)
rule("OneHot")(lambda node, x, depth, *_: _inserted(dims(x), node.attr("axis").i, ints(depth)[0]))
rule("Transpose ConjugateTranspose")(
    lambda _, x, order: tuple(dims(x, order.elements)[i] for i in ints(order))
)
rule("Range")(
    lambda _, *xs: (
        len(range(*(ints(x)[0] for x in xs)))
        if all(x.is_constant and x.value.dtype.kind == "i" for x in xs)
        else -1,
    )
)
rule("ArgMax ArgMin")(lambda _, x, axis: _with(dims(x), ints(axis)[0]))
rule("TopKV2")(lambda _, x, k: [_with(dims(x), -1, ints(k)[0])] * 2)
rule("GatherNd")(
    lambda _, x, at: dims(at)[:-1] + dims(x)[range(len(dims(x)) + 1).index(dims(at)[-1]) :]
)
rule("UnsortedSegmentSum")(lambda _, x, ids, n: as_shape(n) + dims(x)[len(dims(ids)) :])
rule("BiasAddGrad")(lambda node, x: (dims(x)[1 if is_channels_first(node) else -1],))
rule("SparseSoftmaxCrossEntropyWithLogits")(lambda _, x, y: [dims(x, 2)[:1], dims(x, 2)])
rule("ResizeBilinear ResizeBicubic ResizeArea ResizeNearestNeighbor ResizeNearestNeighborGrad")(
    lambda _, x, size: (dims(x, 4)[0], *as_shape(size), dims(x, 4)[3])
)
rule("ResizeBilinearGrad ResizeBicubicGrad")(lambda _, dy, x: x.shape)
rule("CropAndResize")(
    lambda _, x, boxes, at, size: (
        max(dims(boxes, 2)[0], *dims(at, 1)),
        *as_shape(size),
        dims(x, 4)[3],
    )
)
rule("ScatterNd")(lambda _, at, updates, shape: as_shape(shape))
rule("LookupTableFindV2")(
    lambda _, table, keys, default: keys.shape if default.shape == () else None
)
rule("Where")(lambda _, x: (-1, len(dims(x))))
rule("Unique")(lambda _, x: [(-1,), x.shape])
rule("SparseTensorDenseMatMul")(
    lambda node, _, __, a, b: (
        as_shape(a)[node.attr("adjoint_a").b],
        dims(b, 2)[not node.attr("adjoint_b").b],
    )
)


@rule("Equal NotEqual")
def _compare(node: Node, x: Tensor, y: Tensor) -> Shape | None:
    """Unless it is an error, shapes that do not fit give one boolean."""
    is_sure = node.attr("incompatible_shape_error").b or () in (x.shape, y.shape)
    return broadcast(dims(x), dims(y)) if is_sure or (x.is_sized and x.shape == y.shape) else None


@rule("SoftmaxCrossEntropyWithLogits")
def _cross_entropy(_: Node, logits: Tensor, labels: Tensor) -> list[Shape]:
    shape = broadcast(dims(logits, 2), dims(labels, 2))
    return [shape[:1], shape]


@rule("ResourceGather")
def _gather_from_variable(node: Node, handle: Tensor, indices: Tensor) -> Shape | None:
    batch, held = node.attr("batch_dims").i, handle.held
    if held is None or batch < 0:
        return None
    return held[:batch] + dims(indices)[batch:] + held[batch + 1 :]


@rule("Conv2DBackpropInput")
def _convolve_backwards(_: Node, sizes: Tensor, *rest: Tensor) -> Shape:
    """The sizes may also be just the height and the width."""
    return shape if len(shape := as_shape(sizes)) == 4 else (-1,) * 4


@rule("Reshape")
def _reshape(_: Node, x: Tensor, wanted: Tensor) -> Shape:
    shape = as_shape(wanted)
    rest = math.prod(size for size in shape if size >= 0)
    if shape.count(-1) == 1 and x.is_sized and rest:
        return _with(shape, shape.index(-1), x.elements // rest)
    return shape


@rule("ParseExample ParseExampleV2")
def _parse(node: Node, examples: Tensor, *_: Tensor) -> list[Shape | None]:
    """The dense features, which come after three outputs for each sparse one."""
    sparse = node.attr("num_sparse").i or node.attr("Nsparse").i
    dense = (shape_from(each) for each in node.attr("dense_shapes").list.shape)
    return [None] * 3 * sparse + [None if s is None else dims(examples) + s for s in dense]


@rule("Bitcast")
def _bitcast(node: Node, x: Tensor) -> Shape:
    old, new = (
        np.dtype(ENCODINGS[dtype][0]).itemsize for dtype in (x.dtype, node.attr("type").type)
    )
    return dims(x) if old == new else (*dims(x), old // new) if old > new else dims(x)[:-1]


@rule("Squeeze")
def _squeeze(node: Node, x: Tensor) -> Shape | None:
    shape = dims(x)
    axes = [axis % len(shape) for axis in node.attr("squeeze_dims").list.i]
    if not axes and not x.is_sized:
        return None
    return tuple(size for i, size in enumerate(shape) if (i not in axes if axes else size != 1))


@rule("Sum Mean Prod Max Min All Any EuclideanNorm")
def _reduce(node: Node, x: Tensor, over: Tensor) -> Shape:
    shape, keep = dims(x), node.attr("keep_dims").b
    axes = {axis % len(shape) for axis in ints(over)}
    return tuple(1 if i in axes else size for i, size in enumerate(shape) if keep or i not in axes)


@rule("ConcatV2")
def _concat(_: Node, *inputs: Tensor) -> Shape:
    *parts, (axis,) = *inputs[:-1], ints(inputs[-1])
    shape = None
    for part in parts:
        shape = refine(shape, part.shape)
    sizes = [-1 if part.shape is None else part.shape[axis] for part in parts]
    return _with(shape or (), axis, known(lambda *each: sum(each), *sizes))


@rule("Split")
def _split(node: Node, along: Tensor, x: Tensor) -> list[Shape]:
    (axis,), parts = ints(along), node.attr("num_split").i
    return [_with(dims(x), axis, known(lambda size: size // parts, dims(x)[axis]))] * parts


@rule("SplitV")
def _split_unevenly(_: Node, x: Tensor, sizes: Tensor, along: Tensor) -> list[Shape]:
    (axis,) = ints(along)
    rest = known(lambda whole: whole - sum(ints(sizes)) - 1, dims(x)[axis])
    return [_with(dims(x), axis, rest if size < 0 else size) for size in ints(sizes)]


@rule("Tile")
def _tile(_: Node, x: Tensor, times: Tensor) -> Shape:
    return tuple(known(int.__mul__, *pair) for pair in zip(dims(x), as_shape(times), strict=True))


@rule("Pad PadV2 MirrorPad")
def _pad(_: Node, x: Tensor, paddings: Tensor, *value: Tensor) -> Shape:
    margins = ints(paddings)
    return tuple(
        known(int.__add__, n, margins[2 * i] + margins[2 * i + 1]) for i, n in enumerate(dims(x))
    )


@rule("SpaceToBatchND BatchToSpaceND")
def _blocks(node: Node, x: Tensor, block: Tensor, margins: Tensor) -> Shape:
    """How a dilated convolution begins and ends."""
    (batch, *sizes), blocks, ends = dims(x), ints(block), ints(margins)
    is_folding = node.op == "SpaceToBatchND"
    for axis, factor in enumerate(blocks):
        size, margin = sizes[axis], ends[2 * axis] + ends[2 * axis + 1]
        if size >= 0:
            sizes[axis] = (size + margin) // factor if is_folding else size * factor - margin
    return (
        known(int.__mul__ if is_folding else int.__floordiv__, batch, math.prod(blocks)),
        *sizes,
    )


@rule("SpaceToDepth DepthToSpace")
def _shuffle_pixels(node: Node, x: Tensor) -> Shape:
    (batch, height, width, depth), block = (
        channels_last(node, dims(x, 4)),
        node.attr("block_size").i,
    )
    across, deep = (int.__mul__, int.__floordiv__)[:: 1 if node.op == "DepthToSpace" else -1]
    space, depth = (
        [known(across, size, block) for size in (height, width)],
        known(deep, depth, block**2),
    )
    return (batch, depth, *space) if is_channels_first(node) else (batch, *space, depth)


@rule("Slice")
def _slice(_: Node, x: Tensor, begin: Tensor, size: Tensor) -> Shape:
    if size.value is None:
        return as_shape(size)
    spans = zip(dims(x, size.elements), as_shape(begin), size.value.tolist(), strict=True)
    return tuple(
        known(int.__sub__, whole, at) if n == -1 else -1 if n == UNKNOWN else n
        for whole, at, n in spans
    )


@rule("StridedSlice")
def _strided_slice(node: Node, x: Tensor, *spec: Tensor) -> Shape:
    if not all(each.is_sized for each in spec):
        raise ValueError
    begin, end, strides = (
        np.full(t.elements, UNKNOWN) if t.value is None else t.value for t in spec
    )
    index = list(strided_index(node, begin, end, strides))
    at = index.index(...) if ... in index else len(index)
    spanned = len(dims(x)) - sum(each is not None and each is not ... for each in index)
    index[at : at + 1] = [slice(None)] * spanned
    sizes, shape = iter(dims(x)), []
    for each in index:
        size = 1 if each is None else next(sizes)
        if isinstance(each, slice):
            is_known = size >= 0 and UNKNOWN not in (each.start, each.stop, each.step)
            shape.append(len(range(size)[each]) if is_known else -1)
        elif each is None:
            shape.append(size)
    return tuple(shape)


@rule("Gather GatherV2")
def _gather(node: Node, x: Tensor, indices: Tensor, *axis: Tensor) -> Shape:
    return _with(
        dims(x), ints(axis[0])[0] if axis else 0, *dims(indices)[node.attr("batch_dims").i :]
    )


def product_dims(node: Node, a: Tensor, b: Tensor) -> tuple[Shape, int, int, int]:
    """The batch, M, N and K of a matrix product."""
    one, other = dims(a, 2), dims(b, 2)
    m, k = one[-2:][:: -1 if node.attr("transpose_a").b or node.attr("adj_x").b else 1]
    inner, n = other[-2:][:: -1 if node.attr("transpose_b").b or node.attr("adj_y").b else 1]
    return broadcast(one[:-2], other[:-2]), m, n, max(k, inner)


@rule("MatMul _FusedMatMul SparseMatMul QuantizedMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _product(node: Node, a: Tensor, b: Tensor, *_: Tensor) -> Shape | None:
    if node.op.startswith("Batch") and None in (a.shape, b.shape):
        return None
    batch, m, n, _k = product_dims(node, a, b)
    return (*batch, m, n)


def einsum_dims(node: Node, *operands: Tensor) -> tuple[Shape, dict[str, int]]:
    """What the ellipsis stands for, and the size of each index."""
    sizes: dict[str, int] = {}
    batches: list[Shape] = [()]
    terms = node.attr("equation").s.decode().partition("->")[0].split(",")
    for term, shape in zip(terms, map(dims, operands), strict=True):
        before, _, after = term.partition("...")
        end = len(shape) - len(after)
        batches.append(shape[len(before) : end])
        for label, size in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
            sizes[label] = max(sizes.get(label, -1), size)
    return broadcast(*batches), sizes


@rule("Einsum XlaEinsum")
def _einsum(node: Node, *operands: Tensor) -> Shape:
    batch, sizes = einsum_dims(node, *operands)
    before, _, after = node.attr("equation").s.decode().partition("->")[2].partition("...")
    return (*(sizes[label] for label in before), *batch, *(sizes[label] for label in after))


def is_channels_first(node: Node) -> bool:
    return node.attr("data_format").s.startswith((b"NC", b"CHANNELS_FIRST"))


def channels_last(node: Node, values: Any) -> Shape:
    """A shape or an attr, in the order batch, space, channels."""
    values = tuple(values)
    return (values[0], *values[2:], values[1]) if is_channels_first(node) else values


def _windowed(node: Node, x: Tensor, window: Shape, channels: int | None) -> Shape:
    batch, *space, depth = channels_last(node, dims(x, len(window) + 2))
    strides = channels_last(node, node.attr("strides").list.i)[1:]
    dilations = channels_last(node, node.attr("dilations").list.i or [1] * (len(window) + 2))[1:]
    explicit = list(node.attr("explicit_paddings").list.i) or [0] * (2 * len(window) + 4)
    margins = channels_last(node, map(int.__add__, explicit[::2], explicit[1::2]))[1:]
    for axis, size in enumerate(space):
        reach = 1 if node.attr("padding").s == b"SAME" else (window[axis] - 1) * dilations[axis] + 1
        is_known = size >= 0 and reach > 0
        places = (size + margins[axis] - reach) // strides[axis] + 1
        space[axis] = max(places, -1) if is_known else -1
    depth = depth if channels is None else channels
    return (batch, depth, *space) if is_channels_first(node) else (batch, *space, depth)


@rule("Conv2D _FusedConv2D Conv3D DepthwiseConv2dNative")
def _convolve(node: Node, x: Tensor, kernel: Tensor, *_: Tensor) -> Shape:
    *window, depth, filters = dims(kernel, 5 if node.op == "Conv3D" else 4)
    if node.op == "Conv3D" and len({*channels_last(node, node.attr("dilations").list.i)[2:4]}) > 1:
        raise ValueError  # TensorFlow's inference swaps those two.
    channels = known(int.__mul__, depth, filters) if node.op.startswith("Depthwise") else filters
    return _windowed(node, x, tuple(window), channels)


@rule("Conv")
def _convolve_at_any_rank(node: Node, x: Tensor, kernel: Tensor) -> Shape:
    (*window, _, filters), more = dims(kernel), node.attr("batch_dims").i - 1
    inner = _windowed(node, x._replace(shape=dims(x)[more:]), tuple(window), filters)
    return dims(x)[: range(len(dims(x))).index(more)] + inner


@rule("MaxPool AvgPool MaxPool3D AvgPool3D")
def _pool(node: Node, x: Tensor) -> Shape:
    batch, *window, depth = channels_last(node, node.attr("ksize").list.i)
    batch_stride, *_, depth_stride = channels_last(node, node.attr("strides").list.i)
    if (batch, batch_stride) != (1, 1):
        raise ValueError
    channels = None
    if (depth, depth_stride) != (1, 1):  # Its kernel takes only windows that tile the channels.
        whole = channels_last(node, dims(x, len(window) + 2))[-1]
        is_tiled = node.op == "MaxPool" and depth == depth_stride and whole >= 0 == whole % depth
        channels = whole // depth if is_tiled else -1
    return _windowed(node, x, tuple(window), channels)


@rule("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 _FusedBatchNormEx")
def _normalize(_: Node, x: Tensor, scale: Tensor, *rest: Tensor) -> list[Shape | None]:
    return [x.shape, *[scale.shape] * 4]


@rule("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def _normalize_backwards(_: Node, dy: Tensor, x: Tensor, scale: Tensor, *rest: Tensor) -> Any:
    return [refine(x.shape, dy.shape), scale.shape, scale.shape, (0,), (0,)]
