"""The values and descriptions of types, shapes and constant tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xfleet.protos import tensor_pb2 as pb
from xfleet.protos.node_pb2 import AttrValue, NodeDef

# How each dtype lies in tensor_content, and the list that holds it otherwise.
ENCODINGS: dict[int, tuple[str, str]] = {
    pb.DT_FLOAT: ("<f4", "float_val"),
    pb.DT_DOUBLE: ("<f8", "double_val"),
    pb.DT_INT32: ("<i4", "int_val"),
    pb.DT_UINT8: ("u1", "int_val"),
    pb.DT_INT16: ("<i2", "int_val"),
    pb.DT_INT8: ("i1", "int_val"),
    pb.DT_COMPLEX64: ("<c8", "scomplex_val"),
    pb.DT_INT64: ("<i8", "int64_val"),
    pb.DT_BOOL: ("?", "bool_val"),
    pb.DT_QINT8: ("i1", "int_val"),
    pb.DT_QUINT8: ("u1", "int_val"),
    pb.DT_QINT32: ("<i4", "int_val"),
    pb.DT_BFLOAT16: ("<u2", "half_val"),  # As bits.
    pb.DT_QINT16: ("<i2", "int_val"),
    pb.DT_QUINT16: ("<u2", "int_val"),
    pb.DT_UINT16: ("<u2", "int_val"),
    pb.DT_COMPLEX128: ("<c16", "dcomplex_val"),
    pb.DT_HALF: ("<u2", "half_val"),  # As bits.
    pb.DT_UINT32: ("<u4", "uint32_val"),
    pb.DT_UINT64: ("<u8", "uint64_val"),
}
FLOATS = (pb.DT_HALF, pb.DT_BFLOAT16, pb.DT_FLOAT, pb.DT_DOUBLE)


def stored_values(tensor: pb.TensorProto) -> NDArray[Any] | None:
    """The values as written, without repeating the last. None if they are not plain numbers."""
    if tensor.dtype not in ENCODINGS:
        return None
    code, field = ENCODINGS[tensor.dtype]
    dtype = np.dtype(code)
    if content := tensor.tensor_content:
        return None if len(content) % dtype.itemsize else np.frombuffer(content, dtype)
    listed = list(getattr(tensor, field))
    if dtype.kind == "c":
        return np.array(listed[: len(listed) // 2 * 2], f"<f{dtype.itemsize // 2}").view(dtype)
    return np.array(listed, np.int32 if field in ("int_val", "half_val") else dtype).astype(dtype)


def recorded_inputs(node: NodeDef) -> tuple[list[int], list[pb.TensorShapeProto]]:
    """The dtypes and shapes of a record's inputs.

    For oneDNN, grappler notes its own guesses in `_input_shapes`, and the writer adds to those.
    """
    dtypes = node.attr.get("_input_dtypes", AttrValue()).list.type
    shapes = node.attr.get("_input_shapes", AttrValue()).list.shape
    return list(dtypes), shapes[-len(dtypes) :]


def dtype_name(dtype: int) -> str:
    """`float`, `int32`, `bfloat16`: TensorFlow's C++ names."""
    if dtype not in pb.DataType.values():
        return f"dtype_{dtype}"
    return pb.DataType.Name(dtype).removeprefix("DT_").lower()


def shape_text(shape: pb.TensorShapeProto) -> str:
    if shape.unknown_rank:
        return "<unknown>"
    return "[" + ",".join("?" if dim.size < 0 else str(dim.size) for dim in shape.dim) + "]"
