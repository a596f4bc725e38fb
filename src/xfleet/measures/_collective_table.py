"""The table from which a run's collectives are matched across its devices."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from xfleet.hlo import HloProtoMap
from xfleet.measures._classify import Op
from xfleet.measures._collective_facts import CollectiveFacts, collective_facts
from xfleet.measures._columns import DEVICE, MODULE
from xfleet.measures._measure import Measures
from xfleet.measures._plane_times import BUSY_ROLES, PlaneTimes
from xfleet.measures._stamps import Rows
from xfleet.tables import INTEGER, LABEL, Column, Columns, Table, labels, repeated
from xfleet.xspace import Times


def _collective_spans(measures: Measures) -> Iterator[Columns]:
    for capture in measures.captures:
        for layer in capture.layers:
            for device, times in layer.workers.items():
                if (times.steps.name[times.collectives.step] == capture.main_kind).any():
                    spans = _spans(times, capture.main_kind, measures.modules, len(layer.workers))
                    yield {"device": repeated(device, len(spans["step"])), **spans}


def _spans(times: PlaneTimes, step_name: str | None, modules: HloProtoMap, chips: int) -> Columns:
    plane_ops, events = times.plane_ops, times.collectives
    kinds, kind = np.unique(plane_ops.plane.kind[events.rows], return_inverse=True)
    of_kind = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
    ops = [plane_ops.ops[index] for index in plane_ops.op_of_kind[kinds]]
    facts = [collective_facts(plane_ops, events.rows[some], modules, chips) for some in of_kind]
    size = np.zeros(len(kind), np.int64)
    for some, each in zip(of_kind, facts, strict=True):
        size[some] = each.message_bytes

    # A span runs from the start of its first event to the end of the one that ends last.
    opener = _openers(events.times, ops, facts, of_kind, is_host=not plane_ops.is_device)
    by_end = np.lexsort((events.times[1], opener))
    last = by_end[np.diff(opener[by_end], append=-1) != 0]
    last = last[times.steps.name[events.step[opener[last]]] == step_name]
    first = opener[last]
    kind = kind[first]

    compute, blocked, transfer = (times.exposed_by_collective[role] for role in BUSY_ROLES)
    exposed = np.zeros(len(opener), np.int64)
    np.add.at(exposed, opener, blocked[1] - blocked[0])
    work, idle = compute + transfer, events.times - events.origin - compute - blocked - transfer
    return {
        "step_name": repeated(step_name, len(first)),
        "step": times.steps.numbers()[events.step[first]],
        "module": labels([op.module for op in ops], kind),
        "name": labels([op.name for op in ops], kind),
        "kind": labels([each.kind for each in facts], kind),
        "group_name": labels([each.group_name for each in facts], kind),
        "group_size": pa.array([each.group_size or None for each in facts], INTEGER).take(kind),
        "members_here": np.array([each.members_here for each in facts], np.int64)[kind],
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
    times: Times,
    ops: Sequence[Op],
    facts: Sequence[CollectiveFacts],
    of_kind: Sequence[Rows],
    *,
    is_host: bool,
) -> Rows:
    """For each event, the first of the execution that it is a part of."""
    opener = np.arange(times.shape[1])
    pieces = defaultdict(list)
    for op, some in zip(ops, of_kind, strict=True):
        pieces[op.module, op.name].append(some)
    of_op = {key: np.sort(np.concatenate(some)) for key, some in pieces.items()}
    for some in of_op.values() if is_host else ():  # It shows on each thread that it uses.
        start, end = times[:, some]
        opens = np.append(True, start[1:] >= np.maximum.accumulate(end)[:-1])
        opener[some] = some[opens][np.cumsum(opens) - 1]
    for op, each, dones in zip(ops, facts, of_kind, strict=True):
        if (starts := of_op.get((op.module, each.started_by or ""))) is not None:
            before = np.searchsorted(starts, dones) - 1
            opener[dones[before >= 0]] = opener[starts[before[before >= 0]]]
    return opener


COLLECTIVE_SPANS = Table(
    name="collective_spans",
    version=2,
    row="An execution of a collective on a device, in a step of its host's main kind",
    columns=[
        DEVICE,
        Column("step_name", LABEL, "The kind of step"),
        Column("step", INTEGER, "One between two steps belongs to the second"),
        MODULE,
        Column("name", LABEL, "The op that begins it"),
        Column("kind", LABEL, "Such as `all-reduce` or `send`"),
        Column("group_name", LABEL, "The same on all its members, if the profile tells them"),
        Column("group_size", INTEGER, "How many members it has"),
        Column("members_here", INTEGER, "How many of them this plane stands for"),
        Column("bytes", INTEGER, "Its message"),
        Column("start_ps", INTEGER, "When the device arrived"),
        Column("end_ps", INTEGER, "When it had the result"),
        Column("exposed_ps", INTEGER, "While it ran, and nothing computed"),
        Column("work_to_start_ps", INTEGER, "Computing and copying, since the step before ended"),
        Column("work_to_end_ps", INTEGER, "Likewise"),
        Column("idle_to_start_ps", INTEGER, "With nothing running, since the step before ended"),
        Column("idle_to_end_ps", INTEGER, "Likewise"),
    ],
    build=_collective_spans,
    view=None,
)
