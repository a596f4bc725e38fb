"""Seeded inputs that are valid for an op."""

import re

import numpy as np

from xfleet.graph._tensors import Array, from_proto
from xfleet.protos.node_pb2 import NodeDef
from xfleet.protos.tensor_pb2 import DT_BFLOAT16, DT_DOUBLE, DT_FLOAT, DT_HALF

_FLOATS = (DT_HALF, DT_BFLOAT16, DT_FLOAT, DT_DOUBLE)
_POSITIVE_DEFINITE = re.compile(
    r"Cholesky|MatrixInverse|Matrix(Triangular)?Solve$|MatrixSquareRoot|^Lu$"
)
_BETWEEN_0_AND_1 = re.compile(
    r"^(Log|Log1p|R?[Ss]qrt(Grad)?|Pow|Lgamma|Digamma|Igammac?|Betainc|Asin|Acos|Atanh|Erfinv|Ndtri"
    r"|Xlogy|Reciprocal|_UnaryOpsComposition)$|BatchNorm|CropAndResize|Random|NonMaxSuppression|Hue"
)


def make_inputs(node: NodeDef, seed: int) -> list[Array]:
    """Floats are doubles here, to be cast to the recorded dtype."""
    random = np.random.default_rng(seed)
    shapes, dtypes = node.attr["_input_shapes"].list.shape, node.attr["_input_dtypes"].list.type
    inputs = []
    for index, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True)):
        sizes = [dim.size for dim in shape.dim]
        constant = node.attr.get(f"_input_tensor_{index}")
        if constant is not None and (value := from_proto(constant.tensor).value) is not None:
            inputs.append(value)
        elif dtype in _FLOATS:
            inputs.append(_floats(node.op, index, sizes, random))
        else:
            inputs.append(np.zeros(sizes, np.int32))  # The one index that is always in range.
    return inputs


def _floats(op: str, index: int, sizes: list[int], random: np.random.Generator) -> Array:
    if index == 0 and _POSITIVE_DEFINITE.search(op) and len(sizes) >= 2 and sizes[-1] == sizes[-2]:
        half = random.uniform(-0.5, 0.5, sizes)
        matrix: Array = half + half.swapaxes(-1, -2) + (sizes[-1] + 1) * np.eye(sizes[-1])
        return matrix
    if "Quant" in op and index:  # The range: a minimum, then a maximum.
        return np.full(sizes, -1.0 if index % 2 else 1.0)
    if op == "Acosh":
        return random.uniform(1, 2, sizes)
    return (
        random.uniform(0.05, 0.95, sizes)
        if _BETWEEN_0_AND_1.search(op)
        else random.normal(size=sizes)
    )
