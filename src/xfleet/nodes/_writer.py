"""Records the kernels that run on a device, as TensorFlow's NodeFileWriter does."""

import functools
import logging
import math
import os
import secrets
import threading
from collections.abc import Sequence
from typing import IO, NamedTuple

from xfleet.nodes._identity import hash_node
from xfleet.nodes._records import frame_record
from xfleet.nodes._tensors import FLOATS
from xfleet.protos.node_pb2 import AttrValue, NodeDef
from xfleet.protos.tensor_pb2 import DT_INT32

_LOG = logging.getLogger("xfleet")

# Common, and known to be deterministic.
_SKIPPED = frozenset(
    """Add AddV2 BroadcastTo Cast ConcatV2 Const _EagerConst Enter Exit Fill _HostSend Identity Less
    MatrixDiagV3 Merge Mul NextIteration Pack RandomStandardNormal RandomUniform Range RealDiv
    Reshape _Send Shape StridedSlice Sub Switch Transpose _XlaCompile""".split()
)
_MOST_INTEGERS = 10


class KernelInput(NamedTuple):
    """One input of a kernel, as it was when the kernel ran."""

    dtype: int
    """A value of TensorFlow's DataType enum."""
    shape: Sequence[int]
    """The size of each dimension."""
    values: Sequence[int] | None = None
    """The elements, flattened. Needed only for a small int32 input."""
    on_host: bool = False
    """Whether the kernel declares this argument as host memory. Even a CPU kernel may not."""
    is_ref: bool = False
    """Whether it is a reference to a variable. A node with such an input is not recorded."""


def record_of(node: NodeDef, inputs: Sequence[KernelInput | None]) -> NodeDef | None:
    """None if the op is not worth a record, or has an input that could not be made up again."""
    if node.op in _SKIPPED:
        return None
    record = NodeDef(name="NodeFileWriter", op=node.op, attr=node.attr)
    # With no inputs these stay unset, which is not the same as empty.
    shapes, dtypes = record.attr["_input_shapes"], record.attr["_input_dtypes"]
    for index, given in enumerate(inputs):
        if given is None or given.is_ref:
            return None
        shape = shapes.list.shape.add(dim=[{"size": size} for size in given.shape])
        dtypes.list.type.append(given.dtype)  # type: ignore[arg-type]
        is_small = given.dtype == DT_INT32 and math.prod(given.shape) <= _MOST_INTEGERS
        if is_small and given.on_host and given.values is not None:
            tensor = {"dtype": given.dtype, "tensor_shape": shape, "int_val": given.values}
            record.attr[f"_input_tensor_{index}"].CopyFrom(AttrValue(tensor=tensor))
        elif given.dtype not in FLOATS:
            return None
    return record


def file_name(device: str, number: int) -> str:
    return f"node_defs{device.replace('/', '_').replace(':', '_')}_{number}"


class NodeFileWriter:
    """Writes a record file. Each distinct node is written once and flushed. It is thread-safe.

    Args:
        file: A binary file, open for writing. The caller closes it.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._written: set[str] = set()

    @classmethod
    def for_device(cls, device: str) -> "NodeFileWriter | None":
        """Finds or creates this process's writer for a device.

        Args:
            device: The device's full name, which goes into the file's name.

        Returns:
            A writer into the folder `TF_NODE_FILE_WRITER_DIRECTORY`, or None if that environment
            variable is not set.
        """
        with _lock:
            if not (directory := _directory()):
                return None
            key = os.getpid(), directory, device  # A forked process gets files of its own.
            if key not in _writers:
                os.makedirs(directory, exist_ok=True)
                path = os.path.join(directory, file_name(device, secrets.randbits(64)))
                _writers[key] = cls(open(path, "xb"))  # noqa: SIM115 (it is never closed)
            return _writers[key]

    def record(self, node: bytes, inputs: Sequence[KernelInput | None]) -> bool:
        """Records one execution of a node.

        Args:
            node: A serialized NodeDef.
            inputs: Its inputs, in order, with None for a missing one.

        Returns:
            True if it was written. False for a duplicate, an op that is never recorded, or an input
            that could not be generated again for a replay.
        """
        if (record := record_of(NodeDef.FromString(node), inputs)) is None:
            return False
        key, framed = hash_node(record), frame_record(record.SerializeToString(deterministic=True))
        with self._lock:
            if key in self._written:
                return False
            self._file.write(framed)
            self._file.flush()
            self._written.add(key)
        return True


_lock = threading.Lock()
_writers: dict[tuple[int, str, str], NodeFileWriter] = {}


def _directory() -> str:
    directory = os.environ.get("TF_NODE_FILE_WRITER_DIRECTORY", "")
    if directory != "test_undeclared_outputs_dir":
        return directory
    if outputs := os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):
        return os.path.join(outputs, "node_defs")
    _warn_once()
    return ""


@functools.cache
def _warn_once() -> None:
    _LOG.warning(
        "No nodes are recorded: TF_NODE_FILE_WRITER_DIRECTORY is 'test_undeclared_outputs_dir', "
        "but TEST_UNDECLARED_OUTPUTS_DIR is unset or empty."
    )
