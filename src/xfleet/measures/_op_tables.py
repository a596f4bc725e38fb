"""The tables of a profile's ops and kernels, and the columns that other tables share."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.measures._devices import roofline
from xfleet.measures._intervals import Rows
from xfleet.measures._measure import Measures
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._facts import kernel_names, op_facts
from xfleet.measures.ops._plane_ops import PlaneOps, add_to_tally, new_tally
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.tables import FLOAT, INTEGER, LABEL, TEXT, Column, Columns, Table, repeated
from xfleet.xspace import Times

DEVICE = Column("device", LABEL, "The plane, such as `/device:TPU:0` or `/host:CPU`")
MODULE = Column("module", LABEL, "The op's module, as `modules` names it")
NAME = Column("name", LABEL, "The op, annotation or function")
OP = [DEVICE, MODULE, NAME, Column("category", LABEL, "Its opcode or type")]
ROLE = Column("role", LABEL, "`compute`, `collective`, `transfer`, `host` or `wait`")
SELF = Column("self_ps", INTEGER, "Time in which it was the innermost op")

_SIZED_OPS = 20
_SIZED_CALLS = 32
_SIZED_INPUTS = 4

_OCCURRENCES = Column("occurrences", INTEGER, "How many events there were")
_TOTAL = Column("total_ps", INTEGER, "Their time, with what ran inside them")
_EXTREMES = [Column("min_ps", INTEGER, "The shortest"), Column("max_ps", INTEGER, "The longest")]


def identify(device: str, plane_ops: PlaneOps, indices: NDArray[np.integer]) -> Columns:
    """The columns `OP` and `ROLE` of some ops. The index after the last is `OTHER_OPS`."""
    columns = {name: values.take(indices) for name, values in plane_ops.op_table.columns.items()}
    return {"device": repeated(device, len(indices)), **columns}


def _ops(measures: Measures) -> Iterator[Columns]:
    for device, times in measures.planes.items():
        if not len(ran := np.flatnonzero(times.tally[:, 0])):
            continue
        occurrences, total, shortest, longest = times.tally[ran].T
        only_aggregates = shortest > longest
        columns = {
            **identify(device, times.plane_ops, ran),
            "occurrences": occurrences,
            "total_ps": total,
            "self_ps": times.self_ps[ran],
            "min_ps": np.where(only_aggregates, total // occurrences, shortest),
            "max_ps": np.where(only_aggregates, total // occurrences, longest),
            **_fact_columns(measures, device, times, ran),
        }
        order = times.plane_ops.in_file_order(times.plane_ops.op_of_kind, ran)
        yield {name: column.take(order) for name, column in columns.items()}


def _fact_columns(measures: Measures, device: str, times: PlaneTimes, ran: Rows) -> Columns:
    facts, executions = op_facts(times.plane_ops, ran, times.tally, measures.modules)
    # The time of a copy or a collective is mostly spent elsewhere, or in waiting.
    computing_ps = times.plane_ops.with_role(Role.COMPUTE)[ran] * times.tally[ran, 1]
    seconds = computing_ps / 1e12 / executions.clip(1)
    about = measures.devices.get(device)
    bound, efficiency = roofline(facts.flops, facts.hbm_bytes, seconds, about)
    return {
        "executions": executions,
        "flops": _total(executions, facts.flops),
        "bytes_accessed": _total(executions, facts.bytes_accessed),
        "scope": facts.scope,
        "source": facts.source,
        "source_from": facts.source_from,
        "bound": bound,
        "efficiency": efficiency,
    }


def _total(executions: Times, each: Times) -> pa.Array:
    is_too_large = each > np.iinfo(np.int64).max // executions.clip(1)
    return pa.array(executions * each, mask=(each < 0) | is_too_large)


_FACTS = [
    Column("executions", INTEGER, "How often it ran. On a GPU, one may take several kernels."),
    Column("flops", INTEGER, "Of all its executions"),
    Column("bytes_accessed", INTEGER, "That they all read and wrote"),
    Column("scope", TEXT, "Its name in the framework, such as `jit(step)/layer3/attn/dot_general`"),
    Column("source", TEXT, "The line of code that it comes from, as `file:line`"),
    Column("source_from", TEXT, "For a copy with no source of its own, the op that lent it one"),
    Column("bound", TEXT, "`compute` or `memory`: the peak that it comes nearer to"),
    Column("efficiency", FLOAT, "Its share of that peak"),
]

OPS = Table(
    name="ops",
    version=5,
    row="An op on a device",
    columns=[*OP, _OCCURRENCES, _TOTAL, SELF, *_EXTREMES, ROLE, *_FACTS],
    build=_ops,
)


def _op_sizes(measures: Measures) -> Iterator[Columns]:
    hosts = [p for p in measures.profile.planes if names.INPUT_SHAPES in p.stat_names.values()]
    if not hosts:
        return
    time: Counter[str] = Counter()
    for times in measures.planes.values():
        for op in np.flatnonzero(times.plane_ops.with_role(Role.COMPUTE)).tolist():
            time[times.plane_ops.ops[op].name] += int(times.self_ps[op])
    costliest = dict(time.most_common(_SIZED_OPS))
    sizes: dict[str, list[float]] = defaultdict(list)
    for plane in hosts:
        for kind, calls in plane.sample(names.INPUT_SHAPES, _SIZED_CALLS, costliest):
            sizes[kind.name] += (_log_size(str(shapes)) for shapes in calls)
    if known := {name: float(np.mean(logs)) for name, logs in sizes.items() if logs}:
        yield {"name": list(known), "log_size": list(known.values())}


def _log_size(shapes: str) -> float:
    """Of a product and not a sum, so that large weights do not hide a change in the batch."""
    inputs = names.SHAPE.findall(shapes)[:_SIZED_INPUTS]
    sizes = (size for shape in inputs for size in re.findall(r"\d+", shape))
    return sum(math.log(max(int(size), 1)) for size in sizes)


OP_SIZES = Table(
    name="op_sizes",
    version=1,
    row="One of a host's costliest PyTorch ops, if their shapes were recorded",
    columns=[
        Column("name", TEXT, "The op"),
        Column("log_size", FLOAT, "The logarithm of the product of its inputs' sizes, as a mean"),
    ],
    build=_op_sizes,
    view=None,
)


def _kernels(measures: Measures) -> Iterator[Columns]:
    for device, times in measures.planes.items():
        gpu, plane = times.plane_ops, times.plane_ops.plane
        if not (gpu.has_kernels and gpu.ops):
            continue
        kernels = kernel_names(plane.kinds)
        keys = gpu.op_of_kind.astype(np.int64) * len(kernels) + kernels.indices.to_numpy()
        _, kind, of_kind = np.unique(keys, return_index=True, return_inverse=True)
        tally = new_tally(len(kind))
        for line in gpu.lines:
            add_to_tally(tally, of_kind[plane.kind[line.rows]], gpu.durations(line.rows))
        ran = np.flatnonzero((tally[:, 0] > 0) & (gpu.op_of_kind[kind] >= 0))
        ran = ran[gpu.in_file_order(of_kind, ran)]
        op = identify(device, gpu, gpu.op_of_kind[kind[ran]])
        yield {
            "device": op["device"],
            "module": op["module"],
            "op": op["name"],
            "name": kernels.take(kind[ran]),
            **dict(zip(["occurrences", "total_ps", "min_ps", "max_ps"], tally[ran].T, strict=True)),
        }


KERNELS = Table(
    name="kernels",
    version=3,
    row="A GPU kernel of an op",
    columns=[
        DEVICE,
        MODULE,
        Column("op", LABEL, "The op, as `ops` names it"),
        Column("name", LABEL, "The kernel"),
        _OCCURRENCES,
        _TOTAL,
        *_EXTREMES,
    ],
    build=_kernels,
)
