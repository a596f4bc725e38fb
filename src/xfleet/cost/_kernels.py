"""The records that TensorFlow would write if it ran a graph as it stands."""

import io
from collections import defaultdict
from collections.abc import Iterator

from xfleet.cost._estimate import EstimateOptions, tasks_of
from xfleet.cost._task import Task
from xfleet.graph import Model
from xfleet.graph._devices import parse_device
from xfleet.graph._library import REF, Library, dtypes_of, functions_named_by, kernel_for
from xfleet.nodes import KernelInput, NodeFileWriter
from xfleet.protos.node_pb2 import NodeDef

_NOT_KERNELS = ("Placeholder", "_Arg", "_Retval", "NoOp")
_OF_THE_GRAPH = ("_output_shapes", "_class")


def record_kernels(
    model: Model, options: EstimateOptions | None = None
) -> tuple[dict[str, bytes], int]:
    """The contents of a record file for each device, and how many nodes had unknown shapes."""
    files: dict[str, io.BytesIO] = defaultdict(io.BytesIO)
    writers: dict[str, NodeFileWriter] = {}
    unknown = 0
    for task in tasks_of(model, options or EstimateOptions()):
        if task.op in _NOT_KERNELS or any(functions_named_by(task.node.attrs)):
            continue
        if not all(tensor.is_sized for tensor in task.inputs):
            unknown += 1
            continue
        if task.device not in writers:
            writers[task.device] = NodeFileWriter(files[task.device])
        attrs = {
            name: value for name, value in task.node.attrs.items() if name not in _OF_THE_GRAPH
        }
        node = NodeDef(op=task.op, attr=attrs).SerializeToString()
        writers[task.device].record(node, list(_inputs(task, model._library)))
    return {device: file.getvalue() for device, file in files.items()}, unknown


def _inputs(task: Task, library: Library) -> Iterator[KernelInput]:
    kernel = kernel_for(task.node, parse_device(task.device).type or "") or kernel_for(
        task.node, "CPU"
    )
    on_host = kernel.host_memory_arg if kernel else ()
    args = [
        (a.name, t) for a in library.signature(task.op).input_arg for t in dtypes_of(a, task.node)
    ]
    for (name, dtype), tensor in zip(args, task.inputs, strict=False):
        values = (
            tensor.value.reshape(-1).tolist()
            if tensor.value is not None and tensor.is_constant
            else None
        )
        yield KernelInput(tensor.dtype, tensor.shape or (), values, name in on_host, dtype > REF)
