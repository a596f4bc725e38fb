"""What one call of a PyTorch op costs. To add an op, add its formula.

Bytes are the operands and the result. docs/pytorch.md has the conventions.
"""

import math
import re
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import lru_cache, partial
from itertools import zip_longest
from typing import NamedTuple

from xfleet.measures.calls._arguments import Arguments, Tensor, width_of


class Family(StrEnum):
    MATMUL = "matmul"
    CONVOLUTION = "convolution"
    ATTENTION = "attention"
    NORM = "norm"
    SOFTMAX = "softmax"
    ELEMENTWISE = "elementwise"
    REDUCTION = "reduction"
    COPY = "copy"
    FUSED = "fused"  # By Inductor, of elementwise ops and reductions.


MATRIX_FAMILIES = frozenset({Family.MATMUL, Family.CONVOLUTION, Family.ATTENTION})
ELEMENTWISE_FAMILIES = frozenset({Family.ELEMENTWISE, Family.REDUCTION, Family.COPY})
_ALIGNMENT_BYTES = 16  # Of a matrix's rows, for the fastest kernels.


class Cost(NamedTuple):
    flops: int | None = None
    bytes_accessed: int | None = None
    dtype: str | None = None
    odd_size: int | None = None
    """A length of rows that keeps a product off the fastest kernels."""


Formula = Callable[[Arguments], Cost]
_FORMULAS: dict[str, tuple[Family, Formula]] = {}


def _add(family: Family, ops: str, formula: Formula) -> None:
    _FORMULAS.update((op if "::" in op else f"aten::{op}", (family, formula)) for op in ops.split())


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.bytes for tensor in tensors)


# Products.

_RESULT_WIDTHS = {5: 2, 6: 4, 15: 2}  # By PyTorch's number for the type.


def _product(args: Arguments, first: int = 0, result_type_at: int | None = None) -> Cost:
    left, right = args[first], args[first + 1]
    columns = right.shape[-1] if len(right.shape) > 1 else 1
    width = 4 if left.dtype == "int8" else width_of(left.dtype)
    if result_type_at and args.has_value(result_type_at):
        width = _RESULT_WIDTHS.get(args.numbers(result_type_at)[0], width)
    operands = _bytes(args[at] for at in range(first + 2))
    moved = operands + math.prod(left.shape[:-1]) * columns * width
    in_a_pair = 2 if left.dtype.startswith("float4") else 1
    odd = _odd_size(left, right) if len(right.shape) > 1 else None
    return Cost(2 * left.elements * in_a_pair * columns, moved, left.dtype, odd)


def _odd_size(left: Tensor, right: Tensor) -> int | None:
    """Rows of a few numbers waste a tile whatever their length."""
    lengths = [_row_length(each) for each in (left, right)]
    multiple = _ALIGNMENT_BYTES // width_of(left.dtype)
    odd = (size for size in [*lengths, right.shape[-1]] if size % multiple and size > 8 * multiple)
    return max(odd, default=None)


def _row_length(matrix: Tensor) -> int:
    is_transposed = len(matrix.strides) == len(matrix.shape) > 1 and matrix.strides[-1] > 1
    return matrix.shape[-2 if is_transposed else -1]


def _grouped_product(args: Arguments) -> Cost:
    """An upper bound where both are flat, since the groups' offsets are not recorded."""
    left, right = args[0], args[1]
    if len(left.shape) == 3 and len(right.shape) == 2:  # The groups divide the columns.
        return Cost(2 * left.shape[1] * right.elements, None, left.dtype)
    return Cost(2 * left.elements * right.shape[-1], None, left.dtype)


_add(Family.MATMUL, "mm bmm mv dot vdot _int_mm", _product)
_add(Family.MATMUL, "addmm addmv addbmm baddbmm _addmm_activation", partial(_product, first=1))
_add(Family.MATMUL, "_scaled_mm", partial(_product, result_type_at=6))
_add(Family.MATMUL, "_scaled_mm_v2", partial(_product, result_type_at=9))
_add(Family.MATMUL, "_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", _grouped_product)


# Convolutions.


def convolved(image: Tensor, weight: Tensor, output: int, is_transposed: bool = False) -> Cost:
    """One pass, given how many elements its output has."""
    flops = 2 * (image.elements if is_transposed else output) * math.prod(weight.shape[1:])
    return Cost(flops, _bytes([image, weight]) + output * width_of(image.dtype), image.dtype)


def _convolution(args: Arguments) -> Cost:
    image, weight, is_transposed = args[0], args[1], args.flag(6)
    axes = len(weight.shape) - 2

    def per_axis(position: int) -> list[int]:
        return (args.numbers(position) * axes)[:axes]

    output = image.shape[0]
    output *= weight.shape[1] * args.numbers(8)[0] if is_transposed else weight.shape[0]
    columns = image.shape[2:], weight.shape[2:], *map(per_axis, (3, 4, 5))
    for size, taps, stride, padding, dilation in zip(*columns, strict=True):
        reach = dilation * (taps - 1) + 1 - 2 * padding
        output *= (size - 1) * stride + reach if is_transposed else (size - reach) // stride + 1
    return convolved(image, weight, output, is_transposed)


def _convolution_backward(args: Arguments) -> Cost:
    one = convolved(args[1], args[2], args[0].elements, args.flag(7))
    passes = sum(args.numbers(10)[:2])  # For the input's gradient, and for the weight's.
    return Cost(passes * (one.flops or 0), passes * (one.bytes_accessed or 0), one.dtype)


# Before PyTorch 1.11. It calls another op for each gradient, and each of those costs this.
OLD_CONVOLUTION_BACKWARD = "aten::cudnn_convolution_backward"
_add(Family.CONVOLUTION, "convolution", _convolution)
_add(Family.CONVOLUTION, "convolution_backward", _convolution_backward)
_add(
    Family.CONVOLUTION,
    "cudnn_convolution_backward",
    lambda args: convolved(args[0], args[2], args[1].elements),
)


# Attention.


def _attention(
    args: Arguments, causal_at: int, sequence_axis: int, window_at: int | None, is_backward: bool
) -> Cost:
    query, key, value = (args[at + is_backward] for at in range(3))
    if len(query.shape) != 4:  # Sequences of unrecorded lengths, packed together.
        return Cost(dtype=query.dtype)
    queries, keys = query.shape[sequence_axis], key.shape[sequence_axis]
    key_width, value_width = query.shape[-1], value.shape[-1]
    rows = query.elements // key_width
    output = rows * value_width * width_of(query.dtype)
    moved = (_bytes([query, key, value]) + output) * (1 + is_backward)
    # The backward pass works the scores out again, and then four gradients.
    widths = 3 * key_width + 2 * value_width if is_backward else key_width + value_width
    flops, is_causal = 2 * rows * keys * widths, args.flag(causal_at) and queries > 1
    has_window = window_at and args.has_value(window_at) and 0 < args.numbers(window_at)[0] < keys
    if has_window or (is_causal and queries != keys):  # Back ends place those masks differently.
        return Cost(None, moved, query.dtype)
    return Cost(flops // 2 if is_causal else flops, moved, query.dtype)


def _add_attention(
    forward: str, causal_at: tuple[int, int], axis: int = 2, window_at: tuple[int, int] = (0, 0)
) -> None:
    backward = f"{forward.removesuffix('_forward')}_backward"
    for is_backward, op in enumerate([forward, backward]):
        formula = partial(
            _attention,
            causal_at=causal_at[is_backward],
            sequence_axis=axis,
            window_at=window_at[is_backward],
            is_backward=bool(is_backward),
        )
        _add(Family.ATTENTION, op, formula)


_add_attention("_scaled_dot_product_flash_attention", (4, 11))
_add_attention("_scaled_dot_product_flash_attention_for_cpu", (4, 7))
_add_attention("_scaled_dot_product_efficient_attention", (6, 11))
_add_attention("_scaled_dot_product_cudnn_attention", (6, 14))
_add_attention("_scaled_dot_product_fused_attention_overrideable", (5, 13))
_add_attention("_cudnn_attention_forward", (10, 14))
_add_attention("_flash_attention_forward", (8, 11), axis=1, window_at=(11, 15))
_add_attention("_efficient_attention_forward", (9, 14), axis=1, window_at=(13, 18))
_add_attention("flash_attn::_flash_attn_forward", (5, 11), axis=1, window_at=(6, 12))

PAGED_ATTENTION = re.compile(r"paged_attention")


def _paged_attention(args: Arguments) -> Cost:
    """For each token of context, which only the step's mark gives. The shapes are the cache's."""
    _, heads, width = args[0].shape
    return Cost(4 * heads * width, None, args[0].dtype)


# Work that is bound by memory.


def _passes(args: Arguments, flops: int, passes: int) -> Cost:
    """So many FLOPs an element, and so many trips over a tensor like its first."""
    first = args[0]
    return Cost(flops * first.elements, passes * first.bytes, first.dtype)


def _elementwise(args: Arguments, flops: int = 1, result_type: str | None = None) -> Cost:
    tensors = [each for each in args.tensors if each.shape] or args.tensors
    axes = zip_longest(*(reversed(each.shape) for each in tensors), fillvalue=1)
    elements = math.prod(max(sizes) * all(sizes) for sizes in axes)
    dtype = max((each.dtype for each in tensors), key=lambda t: ("float" in t, width_of(t)))
    result = elements * width_of(result_type or dtype)
    return Cost(flops * elements, _bytes(tensors[:3]) + result, dtype)


def _arithmetic(args: Arguments, operands: int) -> Cost:
    """A further tensor is `out=`, which is written and not read."""
    cost = _elementwise(args)
    written = _bytes(args.tensors[operands:3])
    return cost._replace(bytes_accessed=(cost.bytes_accessed or 0) - written)


def _copy(args: Arguments) -> Cost:
    return Cost(0, args[0].bytes + args[1].bytes, args[0].dtype)


def _concatenation(args: Arguments) -> Cost:
    """The types in a list are not recorded, so its bytes are unknown."""
    return Cost(0, None) if args.listed_shapes else Cost()


def _reduction(args: Arguments) -> Cost:
    return Cost(args[0].elements, args[0].bytes, args[0].dtype)


_add(
    Family.NORM,
    """native_layer_norm native_group_norm native_batch_norm cudnn_batch_norm miopen_batch_norm
    _native_batch_norm_legit _native_batch_norm_legit_no_training _fused_rms_norm""",
    partial(_passes, flops=5, passes=2),
)
_add(
    Family.NORM,
    """native_layer_norm_backward native_group_norm_backward native_batch_norm_backward
    cudnn_batch_norm_backward miopen_batch_norm_backward _fused_rms_norm_backward""",
    partial(_passes, flops=9, passes=3),
)
_add(Family.SOFTMAX, "_softmax _log_softmax", partial(_passes, flops=5, passes=2))
_add(
    Family.SOFTMAX,
    "_softmax_backward_data _log_softmax_backward_data",
    partial(_passes, flops=4, passes=3),
)
_add(
    Family.ELEMENTWISE,
    """abs acos asin atan bitwise_not ceil celu cos cosh elu erf erfinv exp exp2 expm1 floor frac
    gelu hardsigmoid hardswish hardtanh leaky_relu log log10 log1p log2 logit mish nan_to_num neg
    reciprocal relu round rsqrt sgn sigmoid sign silu sin sinh softplus sqrt tan tanh threshold
    tril triu trunc native_dropout""",
    partial(_arithmetic, operands=1),
)
_add(
    Family.ELEMENTWISE,
    """add atan2 bitwise_and bitwise_or bitwise_xor clamp_max clamp_min div floor_divide fmod
    masked_fill maximum minimum mul pow remainder rsub sub elu_backward gelu_backward
    hardsigmoid_backward hardswish_backward hardtanh_backward leaky_relu_backward mish_backward
    native_dropout_backward sigmoid_backward silu_backward softplus_backward tanh_backward
    threshold_backward""",
    partial(_arithmetic, operands=2),
)
_add(Family.ELEMENTWISE, "addcdiv addcmul clamp lerp where", partial(_arithmetic, operands=3))
_add(
    Family.ELEMENTWISE,
    "eq ge gt le lt ne isinf isnan logical_and logical_not logical_or",
    partial(_elementwise, result_type="bool"),
)
_add(Family.COPY, "fill", partial(_passes, flops=0, passes=1))
_add(Family.COPY, "copy", _copy)
_add(Family.COPY, "cat _cat", _concatenation)
_add(
    Family.REDUCTION,
    "all amax amin any argmax argmin linalg_vector_norm mean norm prod std sum var var_mean",
    _reduction,
)

_FUSED_KERNEL = re.compile(r"triton_(poi|red|per)_")
# A back end, whose cost is that of the op around it.
_CONVOLVING_OP = re.compile(r"aten::\w*conv(?!ert)")
_ATTENDING_OP = re.compile(r"flash_attn|FlashAttn|flex_attention|unified_attention|mha_")


@lru_cache(1 << 12)
def formula_of(op: str) -> tuple[Family | None, Formula | None]:
    if known := _FORMULAS.get(op) or _FORMULAS.get(op.removesuffix("_")):
        return known
    if _FUSED_KERNEL.match(op):  # Its tensors include its results.
        return Family.FUSED, lambda args: Cost(None, _bytes(args.tensors), args.tensors[0].dtype)
    if PAGED_ATTENTION.search(op):
        return Family.ATTENTION, _paged_attention
    if _ATTENDING_OP.search(op):
        return Family.ATTENTION, None
    return Family.CONVOLUTION if _CONVOLVING_OP.match(op) else None, None


def cost_of(op: str, args: Arguments) -> Cost:
    """It is unknown if the op has no formula, or its arguments do not fit that."""
    try:
        if (formula := formula_of(op)[1]) and not args.has_sparse:
            cost = formula(args)
            if all(0 <= amount < 2**63 for amount in cost[:2] if amount):
                return cost if args.has_types else Cost(cost.flops)
    except (LookupError, ValueError, ArithmeticError):
        pass
    return Cost(dtype=next((tensor.dtype for tensor in args.tensors if tensor.shape), "") or None)
