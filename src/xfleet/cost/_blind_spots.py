"""The full model: TensorFlow's formulas, and formulas for the ops that it counts as nothing."""

from xfleet.cost import _formulas
from xfleet.cost._formulas import Counts, Formula, elementwise, formula, moving_all
from xfleet.cost._task import Task, size_of

FULL: dict[str, Formula] = dict(_formulas.FORMULAS)

# On the scale of TensorFlow's, by what each is made of.
_WEIGHTS = {
    85: "Pow",
    75: "Softplus",
    50: "Xlogy Sinh Cosh SoftplusGrad RandomStandardNormal TruncatedNormal StatelessRandomNormalV2",
    38: "LogSoftmax SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits Elu Selu",
    30: "ResourceApplyAdam ApplyAdam ResourceApplyAdagradV2 ResourceApplyRMSProp",
    15: "DivNoNan SqrtGrad Softsign RandomUniform RandomUniformInt StatelessRandomUniformV2",
    8: "ResizeBilinear",
    4: "RsqrtGrad ResourceApplyMomentum ResourceApplyKerasMomentum ApplyMomentum",
    3: "TanhGrad SigmoidGrad ReciprocalGrad EluGrad SeluGrad",
    2: """LeakyRelu LeakyReluGrad Relu6Grad ClipByValue L2Loss MulNoNan ApplyGradientDescent
        ResourceApplyGradientDescent""",
    1: """Mean BiasAddGrad Abs Any ArgMin Cumsum Cumprod IsFinite IsNan IsInf UnsortedSegmentSum
        CheckNumerics AssignAdd AssignSub""",
}
WEIGHTS = _formulas.WEIGHTS | {op: weight for weight, ops in _WEIGHTS.items() for op in ops.split()}

FULL.update({op: elementwise(weight) for op, weight in WEIGHTS.items()})
# These copy nothing. The bodies of the control flow are tasks of their own.
formula(
    """ExpandDims Squeeze Bitcast LoopCond EnsureShape PlaceholderWithDefault BroadcastGradientArgs
    TensorListReserve TensorListLength If StatelessIf While StatelessWhile Case StatelessCase""",
    FULL,
)(_formulas.trivial)
formula(
    """Pad PadV2 MirrorPad SplitV ZerosLike OnesLike BroadcastTo ReverseV2 StridedSliceGrad Assign
    Snapshot DynamicStitch ResizeNearestNeighbor""",
    FULL,
)(moving_all)
formula("BatchMatMulV3", FULL)(_formulas.product)
formula("Einsum", FULL)(_formulas.einsum)
formula("Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2", FULL)(_formulas.convolution)
formula("ResourceGather", FULL)(_formulas.gathering)
formula(
    "FusedBatchNormV2 FusedBatchNormV3 FusedBatchNormGradV2 FusedBatchNormGradV3 _FusedBatchNormEx",
    FULL,
)(_formulas.batch_norm)
formula("TensorListGetItem TensorListStack", FULL)(
    lambda task: Counts(0, 2 * size_of(*task.outputs))
)
formula("TensorListSetItem TensorListFromTensor", FULL)(
    lambda task: Counts(0, 2 * size_of(*task.inputs))
)


@formula("_FusedMatMul _FusedConv2D _UnaryOpsComposition", FULL)
def _fused(task: Task) -> Counts:
    main = {"_FusedMatMul": _formulas.product, "_FusedConv2D": _formulas.convolution}
    counts = main.get(task.op, moving_all)(task)
    names = task.node.attr("fused_ops").list.s or task.node.attr("op_names").list.s
    weight = sum(WEIGHTS.get(name.decode(), 2) for name in names)
    return counts._replace(operations=counts.operations + weight * task.outputs[0].elements)
