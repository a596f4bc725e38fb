"""When two nodes are the same, as TensorFlow sees it.

The hash is stored in users' folders, so what goes into it must never change. That is why maps
are laid out here: protobuf does not promise their order from one release to the next.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping

import numpy as np

from xfleet.nodes._records import frame_record
from xfleet.nodes._tensors import shape_text, stored_values
from xfleet.protos.node_pb2 import AttrValue, NameAttrList, NodeDef
from xfleet.protos.tensor_pb2 import DT_STRING, TensorProto


def node_hash(record: bytes) -> str:
    """Hashes a node, so that equal nodes have equal hashes.

    Args:
        record: A serialized NodeDef.

    Returns:
        A 128-bit hash, in hex.
    """
    return hash_node(NodeDef.FromString(record))


def hash_node(node: NodeDef) -> str:
    data = [name.encode() for name in node.input if not name.startswith("^")]
    control = sorted({name.encode() for name in node.input if name.startswith("^")})
    header = [node.name.encode(), node.op.encode(), node.device.encode()]
    canonical = _join([*header, _join(data), _join(control), canonical_attrs(node.attr)])
    return hashlib.blake2b(canonical, digest_size=16).hexdigest()


def canonical_attrs(attrs: Mapping[str, AttrValue], by_value: bool = True) -> bytes:
    """Bytes that are equal for equal attrs. Tensors compare by value, except inside a list."""
    return _join(_join([key.encode(), _attr(attrs[key], by_value)]) for key in sorted(attrs))


def _join(parts: Iterable[bytes]) -> bytes:
    return b"".join(map(frame_record, parts))


def _attr(value: AttrValue, by_value: bool) -> bytes:
    if by_value and value.HasField("tensor"):
        return b"T" + _tensor(value.tensor)
    if value.HasField("func"):
        return b"F" + _func(value.func, by_value)
    if value.list.func:
        return b"L" + _join(_func(func, by_value=False) for func in value.list.func)
    return b"V" + value.SerializeToString()


def _func(func: NameAttrList, by_value: bool) -> bytes:
    return _join([func.name.encode(), canonical_attrs(func.attr, by_value)])


def _tensor(tensor: TensorProto) -> bytes:
    """The shortest way to write the values, so that a huge shape is never filled in."""
    size = max(math.prod(dim.size for dim in tensor.tensor_shape.dim), 0)
    header = [str(tensor.dtype).encode(), shape_text(tensor.tensor_shape).encode()]
    if tensor.dtype == DT_STRING and not tensor.tensor_content:
        strings = (list(tensor.string_val) or [b""])[:size]
        while len(strings) > 1 and strings[-1] == strings[-2]:
            strings.pop()
        return _join(header + strings)
    if (values := stored_values(tensor)) is None:
        return _join([tensor.SerializeToString()])
    # Bits, not numbers: NaN equals itself, and 0.0 is not -0.0.
    bits = (values if len(values) else np.zeros(1, values.dtype))[:size].view(f"V{values.itemsize}")
    changes = np.flatnonzero(bits[1:] != bits[:-1])
    return _join([*header, bits[: changes[-1] + 2 if len(changes) else 1].tobytes()])
