"""The tables of a profile's ops and kernels, and the columns that other tables share."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xfleet.hardware import Math
from xfleet.measures._intervals import Rows
from xfleet.measures._measure import Measures
from xfleet.measures._roofline import Rates, at_peak, known, math_names, roofline, whole
from xfleet.measures.calls._formulas import Family
from xfleet.measures.calls._plane_calls import PlaneCalls, summed
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._facts import kernel_names, op_facts
from xfleet.measures.ops._plane_ops import PlaneOps, add_to_tally, new_tally
from xfleet.measures.ops._pools import Pools
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.tables import (
    BOOLEAN,
    FLOAT,
    INTEGER,
    LABEL,
    TEXT,
    Column,
    Columns,
    Table,
    labels_at,
    repeated,
)
from xfleet.xspace import Mask, Times, distinct_rows

DEVICE = Column("device", LABEL, "The plane, such as `/device:TPU:0` or `/host:CPU`")
MODULE = Column("module", LABEL, "The op's module, as `modules` names it")
NAME = Column("name", LABEL, "The op, annotation or function")
OP = [DEVICE, MODULE, NAME, Column("category", LABEL, "Its opcode or type")]
ROLE = Column("role", LABEL, "`compute`, `collective`, `transfer`, `host` or `wait`")
SELF = Column("self_ps", INTEGER, "Time in which it was the innermost op")

WORK = [
    Column("shapes", TEXT, "Those of its tensors, as JSON: `[[8, 512], [512, 64]]`"),
    Column("dtype", TEXT, "The type of number that it works on, such as `bfloat16`"),
    Column("family", TEXT, "[Its sort of work](pytorch.md#the-cost-of-a-call), such as `matmul`"),
    Column("math", TEXT, "For matrix work, the type whose peak it is judged by, such as `tf32`"),
]

_ONLY_IN_OP_CALLS = ", ".join(column.name for column in WORK)
_TEXT_FACTS = "scope", "source", "source_from", "shapes", "dtype", "family"
_COUNTS = "executions", "flops", "bytes_accessed", "total_ps", "self_ps"
_TALLY = "occurrences", "total_ps", "min_ps", "max_ps"
_ROWS_AT_A_TIME = 1 << 15
_SIZED_OPS = 20
_SIZED_CALLS = 32
_SIZED_INPUTS = 4

_OCCURRENCES = Column("occurrences", INTEGER, "How many events there were")
_TOTAL = Column("total_ps", INTEGER, "Their time, with what ran inside them")
_EXTREMES = [Column("min_ps", INTEGER, "The shortest"), Column("max_ps", INTEGER, "The longest")]


def identify(device: str, plane_ops: PlaneOps, indices: NDArray[np.integer]) -> Columns:
    """The columns `OP` and `ROLE` of some ops. The index after the last is `OTHER_OPS`."""
    columns = {
        name: labels_at(values, indices) for name, values in plane_ops.op_table.columns.items()
    }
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
        if pools := measures.pools.get(device):
            columns["is_pool"] = _are_pools(times.plane_ops, pools)[ran]
        order = times.plane_ops.in_file_order(times.plane_ops.op_of_kind, ran)
        rows = pa.record_batch(columns).take(order)
        yield dict(zip(columns, rows.columns, strict=True))


def _are_pools(plane_ops: PlaneOps, pools: Pools) -> Mask:
    kinds = pools.kind_now[pools.is_member[pools.name]]
    return np.isin(np.arange(len(plane_ops.ops)), plane_ops.op_of_kind[kinds])


def _fact_columns(measures: Measures, device: str, times: PlaneTimes, ran: Rows) -> Columns:
    facts, executions = op_facts(times.plane_ops, ran, times.tally, measures.modules)
    # The time of a copy or a collective is mostly spent elsewhere, or in waiting.
    each_ps = (
        times.plane_ops.with_role(Role.COMPUTE)[ran] * times.tally[ran, 1] / executions.clip(1)
    )
    rates = about.rates if (about := measures.devices.get(device)) else Rates({}, None)
    peak = at_peak(known(facts.flops), known(facts.hbm_bytes), facts.math, each_ps, rates)
    scaled_ps = 1e12 * facts.scaled_flops / rates.flops.get(Math.BFLOAT16, np.nan)
    computing = np.where(facts.scaled_flops > 0, scaled_ps, peak.computing)
    is_convolution = pc.equal(facts.family, Family.CONVOLUTION.value).fill_null(False)
    columns = {
        "executions": pa.array(executions),
        "flops": _total(executions, facts.flops),
        "bytes_accessed": _total(executions, facts.bytes_accessed),
        **{name: getattr(facts, name) for name in _TEXT_FACTS},
        **roofline(computing, peak.moving, each_ps, is_convolution.to_numpy(zero_copy_only=False)),
        "math": math_names(peak.math),
        "computing_ps": pa.array(computing * executions, from_pandas=True),
    }
    if calls := measures.calls.get(device):
        has_calls = pa.array(np.isin(ran, calls.op))
        of_calls = _from_calls(calls, calls.op[calls.which], len(times.plane_ops.ops))
        for name in columns.keys() & of_calls.keys():
            columns[name] = pc.if_else(has_calls, of_calls[name].take(ran), columns[name])
    return columns


def _from_calls(found: PlaneCalls, op: Rows, size: int) -> dict[str, pa.Array]:
    """For each of PyTorch's ops: the totals of its calls, and what those have in common.

    `op` has that of each event, or -1.
    """
    first = distinct_rows(op, found.which)[0]
    first = first[op[first] >= 0]
    of_call, call = op[first], found.which[first]

    def in_common(values: list[str | None], of: Callable[[set[str | None]], str | None]) -> Any:
        common, has_several = np.full(size, None), np.bincount(of_call, minlength=size) > 1
        common[of_call] = np.array([of({value}) for value in values], object)[call]
        several, (at,) = defaultdict(set), np.nonzero(has_several[of_call])
        for each, index in zip(of_call[at].tolist(), call[at].tolist(), strict=True):
            several[each].add(values[index])
        common[[*several]] = [*map(of, several.values())]
        return pa.array(common, TEXT)

    return {
        **cost_columns(found, op, size),
        "scope": in_common([each.place.scope for each in found.calls], _outer_scope),
        "source": in_common([each.place.source for each in found.calls], _only_source),
    }


def _only_source(sources: set[str | None]) -> str | None:
    return next(iter(sources)) if len(sources) == 1 else None


def _outer_scope(scopes: set[str | None]) -> str | None:
    levels = zip(*((scope or "").split("/") for scope in scopes), strict=False)
    return "/".join(level[0] for level in takewhile(lambda at: len({*at}) == 1, levels)) or None


def cost_columns(found: PlaneCalls, group: Rows, size: int) -> dict[str, pa.Array]:
    """The totals of some groups of events, such as those of each op. -1 is no group."""
    totals = summed(found.amounts, group, size)
    is_convolution = np.array([call.family == Family.CONVOLUTION for call in found.calls], bool)
    convolutions = np.bincount(group + 1, is_convolution[found.which], size + 1)[1:]
    times = totals.computing_ps, totals.moving_ps, totals.total_ps
    counts = {name: whole(getattr(totals, name)) for name in _COUNTS}
    return counts | roofline(*times, convolutions > 0, totals.least_ps)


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
_COMPUTING = Column("computing_ps", FLOAT, "How long its FLOPs would take at the peak")
_IS_POOL = Column("is_pool", BOOLEAN, "Whether it stands for some rows of `pooled_ops`")

OPS = Table(
    name="ops",
    version=6,
    row="An op on a device",
    columns=[
        *OP,
        _OCCURRENCES,
        _TOTAL,
        SELF,
        *_EXTREMES,
        ROLE,
        *_FACTS,
        *WORK,
        _COMPUTING,
        _IS_POOL,
    ],
    build=_ops,
    view=f"""
        SELECT * EXCLUDE (path, commit_id, {_ONLY_IN_OP_CALLS}, computing_ps, is_pool)
        FROM {{rows}} WHERE is_pool IS NULL OR NOT is_pool
        UNION ALL BY NAME
        SELECT * EXCLUDE (path, commit_id, pool) FROM stored.pooled_ops
    """,
)


_OF_POOLED_CALLS = [column for column in _FACTS[1:] if column.name != "source_from"]


def _pooled_ops(measures: Measures) -> Iterator[Columns]:
    for device, pools in measures.pools.items():
        plane_ops = measures.planes[device].plane_ops
        tally, self_ps = plane_ops.by_name(pools)
        op = np.empty(len(tally), np.intp)
        op[pools.name] = plane_ops.op_of_kind[pools.kind_now]
        ran = np.flatnonzero(pools.is_member & (tally[:, 0] > 0))
        for some in np.split(ran, range(_ROWS_AT_A_TIME, len(ran), _ROWS_AT_A_TIME)):
            pool = identify(device, plane_ops, op[some])
            columns = {
                **{name: pool[name] for name in ("device", "category", "role")},
                "pool": pool["name"],
                "name": pools.names.take(some),
                **dict(zip(_TALLY, tally[some].T, strict=True)),
                "self_ps": self_ps[some],
                "executions": tally[some, 0],
            }
            if calls := measures.calls.get(device):
                place = np.full(len(tally), -1)
                place[some] = np.arange(len(some))
                columns |= _pooled_calls(
                    calls, place[pools.name[pools.kind[calls.rows]]], len(some)
                )
            yield columns


def _pooled_calls(found: PlaneCalls, op: Rows, size: int) -> Columns:
    has_calls, of_calls = np.isin(np.arange(size), op), _from_calls(found, op, size)
    return {c.name: pc.if_else(has_calls, of_calls[c.name], None) for c in _OF_POOLED_CALLS}


POOLED_OPS = Table(
    name="pooled_ops",
    version=0,  # A profile that was read before there were pools need not be read again.
    row="An op that the analyses take for one with others. `ops` shows it in place of their pool",
    columns=[
        DEVICE,
        Column("pool", LABEL, "Its name with `<id>` for its digits"),
        NAME._replace(type=TEXT),
        *OP[3:],
        ROLE,
        _OCCURRENCES,
        _TOTAL,
        SELF,
        *_EXTREMES,
        _FACTS[0],
        *_OF_POOLED_CALLS,
    ],
    build=_pooled_ops,
    view=None,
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
            **dict(zip(_TALLY, tally[ran].T, strict=True)),
        }


KERNELS = Table(
    name="kernels",
    version=4,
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
