"""Seeded inputs that are valid for an op."""

import re

import numpy as np

from xfleet.graph import Array, builtin_ops, from_proto
from xfleet.nodes import FLOATS, recorded_inputs
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.tensor_pb2 import DT_BOOL, DT_COMPLEX64, DT_COMPLEX128

_POSITIVE_DEFINITE = re.compile(
    r"Cholesky|MatrixInverse|Matrix(Triangular)?Solve$|MatrixSquareRoot|^Lu$"
)
_BETWEEN_0_AND_1 = re.compile(
    r"^(Log|Log1p|R?[Ss]qrt(Grad)?|Pow|Lgamma|Digamma|Igammac?|Betainc|Asin|Acos|Atanh|Erfinv|Ndtri"
    r"|Xlogy|Xlog1py|Spence|Reciprocal|MatrixSolveLs|_UnaryOpsComposition)$|Bessel|BatchNorm"
    r"|CropAndResize|ScaleAndTranslate|Random|TruncatedNormal|NonMaxSuppression|Hue"
)
_ABOVE_1 = ("Acosh", "Zeta")
_END_OF_A_RANGE = re.compile(r"(?:^|_)(min|max)")


def make_inputs(node: NodeDef, seed: int) -> list[Array]:
    """Floats are doubles here, to be cast to the recorded dtype."""
    random = np.random.default_rng(seed)
    inputs = []
    for index, (dtype, shape) in enumerate(zip(*recorded_inputs(node), strict=True)):
        sizes = [dim.size for dim in shape.dim]
        constant = node.attr.get(f"_input_tensor_{index}")
        if constant is not None and (value := from_proto(constant.tensor).value) is not None:
            inputs.append(value)
        elif dtype in FLOATS:
            inputs.append(_floats(node.op, index, sizes, random))
        elif dtype in (DT_COMPLEX64, DT_COMPLEX128):
            inputs.append(_floats(node.op, index, sizes, random) * np.exp(0.5j))
        elif dtype == DT_BOOL:
            inputs.append(np.asarray(random.random(sizes) < 0.5))
        else:
            inputs.append(np.zeros(sizes, np.int32))  # The one index that is always in range.
    return inputs


def _floats(op: str, index: int, sizes: list[int], random: np.random.Generator) -> Array:
    if index == 0 and _POSITIVE_DEFINITE.search(op) and len(sizes) >= 2 and sizes[-1] == sizes[-2]:
        half = random.uniform(-0.5, 0.5, sizes)
        matrix: Array = half + half.swapaxes(-1, -2) + (sizes[-1] + 1) * np.eye(sizes[-1])
        return matrix
    arguments = builtin_ops()[op].input_arg
    if index < len(arguments) and (end := _END_OF_A_RANGE.search(arguments[index].name)):
        return np.full(sizes, -1.0 if end[1] == "min" else 1.0)
    if op in _ABOVE_1:
        return random.uniform(1, 2, sizes)
    if _BETWEEN_0_AND_1.search(op):
        return random.uniform(0.05, 0.95, sizes)
    return random.normal(size=sizes)
