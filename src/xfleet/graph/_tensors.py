"""What is known of a tensor before anything runs."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.nodes import ENCODINGS, stored_values
from xfleet.protos import tensor_pb2 as pb

Shape = tuple[int, ...]  # With -1 for an unknown dimension.
Array = NDArray[Any]

LARGEST_VALUE = 1 << 14  # In elements. Larger constants are neither read nor made.
# Stands in a partly known shape vector. No real size, axis or stride is ever this.
UNKNOWN = -(2**31) + 1

NUMPY_TYPES: dict[int, np.dtype[Any]] = {
    dtype: np.dtype(code)
    for dtype, (code, field) in ENCODINGS.items()
    if field != "half_val" and not pb.DataType.Name(dtype).startswith("DT_Q")
}


class Tensor(NamedTuple):
    dtype: int
    shape: Shape | None = None  # None if even the rank is unknown.
    value: Array | None = None
    held: Shape | None = None  # That of a variable.
    items: "Items | None" = None

    @property
    def is_sized(self) -> bool:
        return self.shape is not None and -1 not in self.shape

    @property
    def is_constant(self) -> bool:
        return self.value is not None and not (
            self.value.dtype.kind == "i" and UNKNOWN in self.value
        )

    @property
    def elements(self) -> int:
        """At the least: what is unknown counts as 1."""
        return math.prod(abs(size) for size in self.shape or ())


@dataclass(eq=False)
class Items:
    """What is in a list, an array or a stack. All the handles to it share this."""

    length: int
    each: Tensor
    is_uneven: bool = False  # Whether items of different shapes went in.


def shape_from(proto: pb.TensorShapeProto) -> Shape | None:
    return None if proto.unknown_rank else tuple(max(dim.size, -1) for dim in proto.dim)


def shape_proto(shape: Shape) -> pb.TensorShapeProto:
    return pb.TensorShapeProto(dim=[{"size": size} for size in shape])


def agree(one: Shape | None, other: Shape | None) -> bool:
    """Whether one tensor could have both shapes."""
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(
        a == b or min(a, b) < 0 for a, b in zip(one, other, strict=True)
    )


def refine(shape: Shape | None, other: Shape | None) -> Shape | None:
    """`shape`, with what it leaves unknown taken from `other`."""
    if shape is None or other is None or len(shape) != len(other):
        return other if shape is None else shape
    return tuple(b if a < 0 else a for a, b in zip(shape, other, strict=True))


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    aligned = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(
        next((size for size in sorted(sizes, reverse=True) if size != 1), 1) for sizes in aligned
    )


def from_proto(proto: pb.TensorProto) -> Tensor:
    tensor = Tensor(proto.dtype, shape_from(proto.tensor_shape))
    if proto.dtype not in NUMPY_TYPES or not tensor.is_sized or tensor.elements > LARGEST_VALUE:
        return tensor
    if (values := stored_values(proto)) is None:
        return tensor
    filled = np.full(tensor.elements, values[-1] if len(values) else 0, values.dtype)
    filled[: len(values)] = values[: len(filled)]
    return tensor._replace(value=filled.reshape(tensor.shape or ()))


def to_proto(dtype: int, value: Array) -> pb.TensorProto:
    proto = pb.TensorProto(tensor_shape=shape_proto(value.shape), tensor_content=value.tobytes())
    proto.dtype = dtype  # type: ignore[assignment]
    return proto
