"""The full model: TensorFlow's formulas, and formulas for the ops that it counts as nothing."""

import math

from xfleet.cost import _formulas
from xfleet.cost._formulas import Counts, Formula, elementwise, formula, least, moving_all
from xfleet.cost._numeric import NUMERIC
from xfleet.cost._task import Task, size_of
from xfleet.graph import SCATTERS, channels_last

FULL: dict[str, Formula] = _formulas.FORMULAS | NUMERIC

# On the scale of TensorFlow's, by what each is made of.
_WEIGHTS = {
    85: "Pow",
    75: "Softplus",
    50: "Xlogy Sinh Cosh SoftplusGrad RandomStandardNormal TruncatedNormal StatelessRandomNormalV2",
    38: "LogSoftmax SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits Elu Selu",
    30: "ResourceApplyAdam ApplyAdam ResourceApplyAdagradV2 ResourceApplyRMSProp",
    15: "DivNoNan SqrtGrad Softsign RandomUniform RandomUniformInt StatelessRandomUniformV2",
    20: "LRN LRNGrad",
    8: "ResizeBilinearGrad",
    11: "ComplexAbs",
    4: "RsqrtGrad ResourceApplyMomentum ResourceApplyKerasMomentum ApplyMomentum",
    3: "TanhGrad SigmoidGrad ReciprocalGrad EluGrad SeluGrad",
    2: """LeakyRelu LeakyReluGrad Relu6Grad ClipByValue L2Loss MulNoNan ApplyGradientDescent
        ResourceApplyGradientDescent""",
    1: """Mean BiasAddGrad Abs Any ArgMin Cumsum Cumprod IsFinite IsNan IsInf UnsortedSegmentSum
        CheckNumerics AssignAdd AssignSub ResizeNearestNeighborGrad SegmentSum Unique Real Imag
        Complex Conj""",
}
WEIGHTS = _formulas.WEIGHTS | {op: weight for weight, ops in _WEIGHTS.items() for op in ops.split()}

FULL.update({op: elementwise(weight) for op, weight in WEIGHTS.items()})
# These copy nothing. The bodies of the control flow are tasks of their own.
formula(
    """ExpandDims Squeeze Bitcast LoopCond EnsureShape PlaceholderWithDefault BroadcastGradientArgs
    If StatelessIf While StatelessWhile Case StatelessCase ControlTrigger ConcatOffset VariableShape
    InvertPermutation ListDiff StatelessRandomGetKeyCounter StatelessRandomGetAlg Assert
    EmptyTensorList TensorListReserve TensorListLength TensorListElementShape
    TensorArrayV3 TensorArrayGradV3 TensorArraySizeV3 StackV2 OptionalFromValue OptionalGetValue
    OptionalNone FakeParam HashTableV2 MutableHashTableV2 RefSwitch RefMerge RefEnter RefExit
    RefNextIteration""",
    FULL,
)(_formulas.trivial)
formula(
    """Pad PadV2 MirrorPad SplitV ZerosLike OnesLike BroadcastTo ReverseV2 StridedSliceGrad Assign
    Snapshot DynamicStitch ResizeNearestNeighbor SpaceToBatchND BatchToSpaceND ScatterNd
    MatrixBandPart MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3 Roll ReverseSequence DeepCopy
    ConjugateTranspose TensorScatterUpdate DynamicPartition ExtractImagePatches""",
    FULL,
)(moving_all)
formula("BatchMatMulV3", FULL)(_formulas.product)
formula("Einsum XlaEinsum", FULL)(_formulas.einsum)
formula("CropAndResize", FULL)(_formulas.cropping)
formula("SparseTensorDenseMatMul", FULL)(
    lambda task: _formulas.sparse_product(task, least(task.outputs[0], 2)[1])
)
formula("ResourceGather", FULL)(_formulas.gathering)
formula(
    "FusedBatchNormV2 FusedBatchNormV3 FusedBatchNormGradV2 FusedBatchNormGradV3 _FusedBatchNormEx",
    FULL,
)(_formulas.batch_norm)
formula(
    """TensorListGetItem TensorListPopBack TensorListStack TensorArrayReadV3 TensorArrayGatherV3
    StackPopV2""",
    FULL,
)(lambda task: Counts(0, 2 * size_of(*task.outputs)))
formula(
    """TensorListSetItem TensorListPushBack TensorListFromTensor TensorArrayWriteV3
    TensorArrayScatterV3 StackPushV2""",
    FULL,
)(lambda task: Counts(0, 2 * size_of(*task.inputs)))


@formula(" ".join(f"Resource{op}" for op in SCATTERS.split()), FULL)
def _scattering(task: Task) -> Counts:
    variable, indices, updates = task.inputs
    touched = updates._replace(shape=(indices.elements, *(variable.held or ())[1:]))
    return Counts(touched.elements, size_of(touched, touched, indices, updates))


@formula(
    """Conv2D Conv2DBackpropInput Conv2DBackpropFilter Conv3D Conv3DBackpropInputV2
    Conv3DBackpropFilterV2 DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput
    DepthwiseConv2dNativeBackpropFilter""",
    FULL,
)
def _convolution(task: Task) -> Counts:
    """From the size of the result, so that dilation, padding and groups all count."""
    result = task.inputs[2] if "Backprop" in task.op else task.outputs[0]
    kernel = task.outputs[0] if "BackpropFilter" in task.op else task.inputs[1]
    *places, _ = channels_last(task.node, least(result, 5 if "3D" in task.op else 4))
    return moving_all(task, 2 * math.prod(places) * kernel.elements)


@formula("Conv", FULL)
def _convolution_at_any_rank(task: Task) -> Counts:
    terms = math.prod(map(abs, (task.inputs[1].shape or ())[:-1]))
    return moving_all(task, 2 * task.outputs[0].elements * terms)


@formula("MaxPool3D AvgPool3D MaxPool3DGrad AvgPool3DGrad", FULL)
def _pooling_in_3d(task: Task) -> Counts:
    """As in 2D: a step for each element of each window, and a gradient also writes the input's."""
    window, is_gradient = math.prod(task.node.attr("ksize").list.i), task.op.endswith("Grad")
    pooled = task.inputs[-1] if is_gradient else task.outputs[0]
    operations = pooled.elements * (max(window - 1, 1) if "Max" in task.op else window)
    return moving_all(task, operations + is_gradient * task.outputs[0].elements)


@formula("_FusedMatMul _FusedConv2D _UnaryOpsComposition", FULL)
def _fused(task: Task) -> Counts:
    main = {"_FusedMatMul": _formulas.product, "_FusedConv2D": _convolution}
    counts = main.get(task.op, moving_all)(task)
    names = task.node.attr("fused_ops").list.s or task.node.attr("op_names").list.s
    weight = sum(WEIGHTS.get(name.decode(), 2) for name in names)
    return counts._replace(operations=counts.operations + weight * task.outputs[0].elements)
