"""The records that TensorFlow would write if it ran a graph as it stands."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from xfleet.cost._blind_spots import FULL
from xfleet.cost._estimate import EstimateOptions, work_of
from xfleet.cost._formulas import trivial
from xfleet.cost._task import Task
from xfleet.graph import (
    REF,
    Library,
    Model,
    dtypes_of,
    functions_named_by,
    kernel_for,
    library_of,
    parse_device,
    shape_proto,
    to_proto,
)
from xfleet.nodes import ENCODINGS, FLOATS, KernelInput, frame_record, hash_node, record_of
from xfleet.protos.node_pb2 import NodeDef

_NOT_KERNELS = ("Placeholder", "_Arg", "_Retval", "NoOp")
_OF_THE_GRAPH = ("_output_shapes", "_class")


class Kernels(NamedTuple):
    files: dict[str, bytes]  # The contents of a record file for each device.
    unknown: int  # How many nodes had unknown shapes.
    left_out: Mapping[str, int]  # How many nodes of each op do work, and have no record.
    warnings: Sequence[str]


def record_kernels(
    model: Model, options: EstimateOptions | None = None, *, unrecorded: bool = False
) -> tuple[dict[str, bytes], int]:
    """Lists the kernels of a model without running it.

    Args:
        model: From `read_model`.
        options: The fetches, shapes and devices.
        unrecorded: Also list kernels that TensorFlow's writer skips, if their inputs are numeric.

    Returns:
        The contents of a record file for each device, and how many nodes had unknown shapes.
    """
    return kernels_of(model, options or EstimateOptions(), unrecorded)[:2]


def kernels_of(model: Model, options: EstimateOptions, unrecorded: bool) -> Kernels:
    records: dict[str, dict[str, NodeDef]] = defaultdict(dict)
    left_out: Counter[str] = Counter()
    unknown, work = 0, work_of(model, options)
    for task in work.tasks:
        if task.op in _NOT_KERNELS or any(functions_named_by(task.node.attrs)):
            continue
        if not all(tensor.is_sized for tensor in task.inputs):
            unknown += 1
            continue
        attrs = {k: value for k, value in task.node.attrs.items() if k not in _OF_THE_GRAPH}
        node, inputs = NodeDef(op=task.op, attr=attrs), list(_inputs(task, library_of(model)))
        record, on_device = record_of(node, inputs), records[task.device]
        does_work = FULL.get(task.op) is not trivial
        if record is None and unrecorded and does_work and not any(each.is_ref for each in inputs):
            record = _any_record(node, task)
        if record is not None:
            on_device.setdefault(hash_node(record), record)
        elif does_work:
            left_out[task.op] += 1
    files = {
        device: b"".join(
            frame_record(r.SerializeToString(deterministic=True)) for r in found.values()
        )
        for device, found in records.items()
    }
    return Kernels(files, unknown, left_out, work.warnings)


def _any_record(node: NodeDef, task: Task) -> NodeDef | None:
    """Like the writer's, with the value of every input that is not a float, where that is known."""
    if any(tensor.dtype not in ENCODINGS for tensor in task.inputs):
        return None
    record = NodeDef(name="NodeFileWriter", op=node.op, attr=node.attr)
    for index, tensor in enumerate(task.inputs):
        record.attr["_input_shapes"].list.shape.append(shape_proto(tensor.shape or ()))
        record.attr["_input_dtypes"].list.type.append(tensor.dtype)  # type: ignore[arg-type]
        if tensor.dtype not in FLOATS and tensor.value is not None and tensor.is_constant:
            value = to_proto(tensor.dtype, tensor.value)
            record.attr[f"_input_tensor_{index}"].tensor.CopyFrom(value)
    return record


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
