"""The arithmetic of one execution of an instruction. docs/measures.md has the conventions."""

import json
import math
from collections.abc import Sequence

import numpy as np

from xfleet.hlo._program import Computation, Program
from xfleet.hlo._shapes import elements, first_array
from xfleet.protos.hlo_pb2 import HloInstructionProto, Shape, Window

_ELEMENTWISE = frozenset(
    """abs acos acosh add and asin asinh atan2 atanh cbrt ceil clamp compare complex convert cosh
    cosine count-leading-zeros divide erf exponential exponential-minus-one floor imag is-finite
    log log-plus-one logistic maximum minimum multiply negate not or popcnt power real
    reduce-precision remainder round-nearest-afz round-nearest-even rsqrt select shift-left
    shift-right-arithmetic shift-right-logical sign sine sinh sqrt stochastic-convert subtract tan
    tanh xor""".split()
)
_ONLY_MOVE_DATA = frozenset(
    """add-dependency after-all bitcast bitcast-convert broadcast concatenate constant copy
    copy-done copy-start dynamic-reshape dynamic-slice dynamic-update-slice gather
    get-dimension-size get-tuple-element iota opt-barrier pad parameter partition-id replica-id
    reshape reverse set-dimension-size slice transpose tuple""".split()
)
_LONGEST_WINDOW = 1 << 20


def flops_of(op: HloInstructionProto, computation: Computation, program: Program) -> int | None:
    """None if there is no formula for it, or its shapes do not fit the formula."""
    try:
        return _flops(op, computation, program)
    except (LookupError, AttributeError, ValueError, TypeError, ArithmeticError, RecursionError):
        return None


def _flops(op: HloInstructionProto, computation: Computation, program: Program) -> int | None:
    if (opcode := op.opcode) in _ONLY_MOVE_DATA:
        return 0
    if opcode in _ELEMENTWISE:
        return elements(op.shape)
    inputs = [operand.shape for operand in computation.operands(op)]
    match opcode:
        case "fusion" if fused := program.called_by(op):
            parts = [_flops(each, fused, program) for each in fused.instructions]
            return None if None in parts else sum(filter(None, parts))
        case "dot":
            return _dot(op.shape, inputs[0], op.dot_dimensions.lhs_contracting)
        case "convolution":
            return _convolution(op, inputs[0], inputs[1], op.shape)
        case "custom-call":
            return _library_call(op, inputs)
        case "reduce":
            return max(elements(inputs[0]) - elements(op.shape), 0) * (len(inputs) // 2)
        case "reduce-window":
            return elements(op.shape) * (_taps(op.window) - 1)
        case "select-and-scatter":
            return elements(inputs[1]) * _taps(op.window)
        case "scatter":
            return elements(inputs[-1])
    return None


def _library_call(op: HloInstructionProto, inputs: Sequence[Shape]) -> int | None:
    """AMD's libraries go by the same targets as NVIDIA's."""
    target, result = op.custom_call_target, first_array(op.shape)
    if target.startswith((b"__cublas$gemm", b"__cublas$lt$matmul")):
        config = json.loads(op.backend_config)
        numbers = config.get("gemm_backend_config", config)["dot_dimension_numbers"]
        return _dot(result, inputs[0], list(map(int, numbers["lhs_contracting_dimensions"])))
    # A backward pass has the window and the dimensions of its forward pass, and as much work.
    if target.startswith(b"__cudnn$convBackwardInput"):
        return _convolution(op, result, inputs[1], inputs[0])
    if target.startswith(b"__cudnn$convBackwardFilter"):
        return _convolution(op, inputs[0], result, inputs[1])
    if target.startswith(b"__cudnn$conv"):
        return _convolution(op, inputs[0], inputs[1], result)
    return None


def _dot(result: Shape, left: Shape, contracting: Sequence[int]) -> int:
    return 2 * elements(result) * math.prod(left.dimensions[axis] for axis in contracting)


def _convolution(op: HloInstructionProto, image: Shape, kernel: Shape, result: Shape) -> int:
    axes = op.convolution_dimensions
    spatial = zip(op.window.dimensions, axes.input_spatial, axes.output_spatial, strict=True)
    return (
        2
        * (image.dimensions[axes.input_batch] // max(op.batch_group_count, 1))
        * kernel.dimensions[axes.kernel_input_feature]
        * result.dimensions[axes.output_feature]
        * math.prod(_real_taps(w, image.dimensions[i], result.dimensions[o]) for w, i, o in spatial)
    )


def _real_taps(window: Window.Dimension, inputs: int, outputs: int) -> int:
    """The pairs of an output and a tap that fall on an input, and not on padding or a hole."""
    stride, holes = max(window.stride, 1), max(window.base_dilation, 1)
    period = holes // math.gcd(stride, holes)  # Of the outputs at which one tap meets an input.
    if window.size * period > _LONGEST_WINDOW:
        raise ValueError("the window is too long to count")
    offset = np.arange(window.size)[:, None] * max(window.window_dilation, 1) - window.padding_low
    lowest = np.maximum(-(offset // stride), 0)
    highest = np.minimum(((inputs - 1) * holes - offset) // stride, outputs - 1)
    first = lowest + np.arange(period)
    meets = (first * stride + offset) % holes == 0
    return int((np.maximum((highest - first) // period + 1, 0) * meets).sum())


def _taps(window: Window) -> int:
    return math.prod(dimension.size for dimension in window.dimensions)
