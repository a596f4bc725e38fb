"""A plane's collectives: their kinds, sizes and groups, and their executions."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from xfleet.hlo import Collective, HloProtoMap, collectives_of
from xfleet.measures._intervals import Rows
from xfleet.measures.ops._classify import BUSY_ROLES, Op, module_of
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.protos.hlo_pb2 import CoreDetails
from xfleet.tables import INTEGER, Columns, labels, repeated
from xfleet.xspace import Kind, Times


class CollectiveFacts(NamedTuple):
    """Of one kind of event. Sizes are 0 where they are not known."""

    kind: str
    group_name: str | None  # The same on all its members, if the profile says who they are.
    group_size: int
    operand_bytes: int | Times  # PyTorch's differ from one event to the next.
    started_by: str | None
    members_here: int = 1  # A host's CPU may stand for several devices.
    element_bytes: int = 0


def _collective_facts(
    plane_ops: PlaneOps, rows: Rows, modules: HloProtoMap, chips: int
) -> CollectiveFacts:
    """`rows` are events of one kind, on one of a host's `chips`."""
    plane = plane_ops.plane
    kind, op = plane.kinds[index := plane.kind[rows[0]]], plane_ops.ops[plane_ops.op_of_kind[index]]
    module = module_of(kind, modules)[1] if op.module else None
    if module and (found := collectives_of(module.sha256, module.data).get(op.name)):
        size = 0 if found.groups is None else found.groups.shape[1]
        group = _group_name(plane_ops, rows, found, chips)
        operand_bytes = found.operand_bytes if 0 < found.operand_bytes < 2**63 else 0
        here = 1
        if not plane_ops.is_device:
            here = len(np.unique(plane.integers(names.DEVICE_ORDINAL, rows)))
        return CollectiveFacts(found.kind, group, size, operand_bytes, found.started_by, here)
    ranks = kind.label(names.GROUP_RANKS)
    element_bytes = names.PYTORCH_TYPE_BYTES.get(str(kind.label(names.PYTORCH_DTYPE)), 0)
    launcher = str(kind.label(names.PYTORCH_LAUNCHER) or "")
    call = launcher if names.COLLECTIVE_CALL.match(launcher) else ""
    return CollectiveFacts(
        _kind_called(
            str(kind.label(names.COLLECTIVE_NAME) or ""), call, op.category, op.name, kind.name
        ),
        str(ranks) if ranks and ranks != "[]" else None,
        max(int(plane.integers(names.GROUP_SIZE, rows[:1], 0)[0]), 0),
        plane.integers(names.ELEMENTS_IN, rows, 0) * element_bytes,
        _started_by(op, kind),
        element_bytes=element_bytes,
    )


@lru_cache(1 << 12)
def _kind_called(*clues: str) -> str:
    kinds = names.COLLECTIVE_KINDS.items()
    return next((kind for clue in clues for kind, name in kinds if name.search(clue)), "other")


def _started_by(op: Op, kind: Kind) -> str | None:
    if names.ASYNC_DONE not in op.name:
        return None
    operand = names.FIRST_HLO_OPERAND.search(kind.name)  # A TPU's event has its line of HLO.
    return operand[1] if operand else op.name.replace(names.ASYNC_DONE, names.ASYNC_START)


def _group_name(plane_ops: PlaneOps, rows: Rows, found: Collective, chips: int) -> str | None:
    if found.groups is None:
        return None
    if len(found.groups) == 1:
        return str(found.groups.min())
    device = _global_id(plane_ops, rows, is_whole_job=found.groups.size == chips)
    group = np.flatnonzero((found.groups == device).any(axis=1))
    return str(found.groups[group[0]].min()) if len(group) else None


def _global_id(plane_ops: PlaneOps, rows: Rows, *, is_whole_job: bool) -> int | None:
    """A GPU knows only its number on its host."""
    plane = plane_ops.plane
    if not plane_ops.is_device:
        ordinals = np.unique(plane.integers(names.DEVICE_ORDINAL, rows))
        return int(ordinals[0]) if len(ordinals) == 1 else None
    if isinstance(details := plane.stats.get(names.CORE_DETAILS), bytes):
        try:
            return CoreDetails.FromString(details).global_core_id
        except DecodeError:
            return None
    number = names.DEVICE_NUMBER.search(plane.name)
    return int(number[1]) if number and is_whole_job else None


def span_columns(device: str, times: PlaneTimes, modules: HloProtoMap, chips: int) -> Columns:
    """A row for each execution of a collective in a step."""
    plane_ops, steps, events = times.plane_ops, times.steps, times.collectives
    kinds, kind = np.unique(plane_ops.plane.kind[events.rows], return_inverse=True)
    of_kind = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
    ops = [plane_ops.ops[index] for index in plane_ops.op_of_kind[kinds]]
    facts = [_collective_facts(plane_ops, events.rows[rows], modules, chips) for rows in of_kind]
    size = np.zeros(len(kind), np.int64)
    for rows, each in zip(of_kind, facts, strict=True):
        size[rows] = each.operand_bytes
        if each.kind == "reduce-scatter":  # NCCL counts what each member is left with.
            size[rows] = size[rows] // each.group_size if each.group_size else 0

    # A span runs from the start of its first event to the end of the one that ends last.
    opener = _openers(times, ops, facts, of_kind)
    by_end = np.lexsort((events.times[1], opener))
    last = by_end[np.diff(opener[by_end], append=-1) != 0]
    first = opener[last]
    kind = kind[first]

    compute, blocked, transfer = (times.exposed_by_collective[role] for role in BUSY_ROLES)
    exposed = np.zeros(len(opener), np.int64)
    np.add.at(exposed, opener, blocked[1] - blocked[0])
    work, idle = compute + transfer, events.times - events.origin - compute - blocked - transfer
    return {
        "device": repeated(device, len(first)),
        "step_name": pa.array(steps.name).dictionary_encode().take(events.step[first]),
        "step": steps.numbers()[events.step[first]],
        "module": labels([op.module for op in ops], kind),
        "name": labels([op.name for op in ops], kind),
        "kind": labels([each.kind for each in facts], kind),
        "group_name": labels([each.group_name for each in facts], kind),
        "group_size": pa.array([each.group_size or None for each in facts], INTEGER).take(kind),
        "members_here": np.array([each.members_here for each in facts], np.int64)[kind],
        "element_bytes": pa.array([each.element_bytes or None for each in facts], INTEGER).take(
            kind
        ),
        "bytes": pa.array(size[first], mask=size[first] <= 0),
        "start_ps": events.times[0, first],
        "end_ps": events.times[1, last],
        "exposed_ps": np.minimum(exposed[first], blocked[1, last] - blocked[0, first]),
        "work_to_start_ps": work[0, first],
        "work_to_end_ps": work[1, last],
        "idle_to_start_ps": idle[0, first],
        "idle_to_end_ps": idle[1, last],
    }


def _openers(
    plane: PlaneTimes, ops: Sequence[Op], facts: Sequence[CollectiveFacts], of_kind: Sequence[Rows]
) -> Rows:
    """For each event, the first of the execution that it is a part of."""
    opener = np.arange(len(plane.collectives.rows))
    pieces = defaultdict(list)
    for op, rows in zip(ops, of_kind, strict=True):
        pieces[op.module, op.name].append(rows)
    of_op = {key: np.sort(np.concatenate(parts)) for key, parts in pieces.items()}
    # On a host, one of XLA's shows on each thread that it uses, and Gloo's sends all last until
    # they are waited for. But its other collectives overlap only because several run at once.
    for (_, name), rows in () if plane.plane_ops.is_device else of_op.items():
        if name == names.GLOO_SEND or not name.startswith(names.GLOO_SPAN):
            start, end = plane.collectives.times[:, rows]
            opens = np.append(True, start[1:] >= np.maximum.accumulate(end)[:-1])
            opener[rows] = rows[opens][np.cumsum(opens) - 1]
    for op, each, dones in zip(ops, facts, of_kind, strict=True):
        if (starts := of_op.get((op.module, each.started_by or ""))) is not None:
            before = np.searchsorted(starts, dones) - 1
            opener[dones[before >= 0]] = opener[starts[before[before >= 0]]]
    return opener
