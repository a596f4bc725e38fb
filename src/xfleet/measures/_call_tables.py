"""The tables of PyTorch's calls, and of what they allocate."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures._measure import Measures
from xfleet.measures._op_tables import DEVICE, NAME, SELF, WORK, cost_columns
from xfleet.measures._roofline import Floats, math_names
from xfleet.measures.calls._formulas import Cost
from xfleet.measures.calls._host_calls import Call
from xfleet.measures.calls._places import Place
from xfleet.measures.calls._plane_calls import Amounts, PlaneCalls, summed
from xfleet.measures.time._op_sums import as_cells
from xfleet.measures.time._plane_times import MOST_CELLS, PlaneTimes
from xfleet.tables import (
    BYTES,
    FLOAT,
    INTEGER,
    LABEL,
    TEXT,
    Column,
    Columns,
    Table,
    by_column,
    repeated,
)

UNFUSED_ATTENTION = "unfused_attention"
VARYING = "varying"  # In place of shapes.

_PLACE = [
    Column("scope", TEXT, "Its modules, as in `Model_0/Block_3/Linear_7`, or its name in JAX"),
    Column("source", TEXT, "The nearest line outside the framework, as `file:line`"),
    Column("phase", TEXT, "In PyTorch: `forward`, `backward`, `recompute` or `optimizer`"),
]
_COSTS = [
    Column("executions", INTEGER, "How often it was called"),
    Column("total_ps", INTEGER, "Its kernels' time. On a CPU, its own with what ran inside it."),
    SELF,
    Column("flops", INTEGER, "Of all its executions"),
    Column("bytes_accessed", INTEGER, "That they all read and wrote"),
]


def _described(names: Sequence[str], calls: Sequence[Call]) -> dict[str, Any]:
    places = zip(Place._fields, zip(*(call.place for call in calls), strict=True), strict=False)
    return {
        "name": names,
        "shapes": [call.shapes for call in calls],
        "dtype": [call.cost.dtype for call in calls],
        "family": [call.family for call in calls],
        **{name: list(values) for name, values in places},
    }


def _op_calls(measures: Measures) -> Iterator[Columns]:
    for device, found in measures.calls.items():
        ops = measures.planes[device].plane_ops.ops
        yield {
            "device": repeated(device, len(found.calls)),
            **_described([ops[op].name for op in found.op.tolist()], found.calls),
            **cost_columns(found, found.which, len(found.calls)),
            "math": math_names(found.math),
        }


_CALL_COLUMNS = [
    DEVICE,
    NAME,
    *WORK,
    *_PLACE,
    *_COSTS,
    Column("bound", TEXT, "`compute` or `memory`: the peak that it comes nearer to"),
    Column("efficiency", FLOAT, "Its share of that peak"),
]
_LISTED = ", ".join(column.name for column in _CALL_COLUMNS if column.name != "phase")

OP_CALLS = Table(
    name="op_calls",
    version=1,
    row="An op with one shape at one place, on a device",
    columns=_CALL_COLUMNS,
    build=_op_calls,
    # Each of XLA's and TensorFlow's ops is that already.
    view=f"""
        SELECT run, host, {_LISTED}, phase FROM {{rows}}
        UNION ALL
        SELECT run, host, {_LISTED}, NULL FROM stored.ops
        ANTI JOIN {{rows}} USING (run, host, device, name)
        WHERE coalesce(role, 'compute') IN ('compute', 'collective', 'transfer')
    """,
)


class _InSteps:
    """The calls of all of a host's workers, in one kind of step."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, Call, int], int] = {}
        self._events: list[tuple[Rows, Rows, Amounts[Floats]]] = []

    def add(self, times: PlaneTimes, found: PlaneCalls, kind: str) -> None:
        column = times.step_of(found.rows)
        chosen = np.append(times.steps.name == kind, False)[column]
        names = (times.plane_ops.ops[op].name for op in found.op.tolist())
        keys = zip(names, found.calls, found.math.tolist(), strict=True)
        number = np.array([self._numbers.setdefault(k, len(self._numbers)) for k in keys], np.intp)
        amounts = Amounts(*(each[chosen] for each in found.amounts))
        self._events.append(
            (number[found.which[chosen]], times.steps.numbers()[column[chosen]], amounts)
        )

    def columns(self, kind: str) -> Iterator[Columns]:
        numbers, of_events, parts = zip(*self._events, strict=True)
        which = np.concatenate(numbers)
        amounts = Amounts(*(np.concatenate(each) for each in zip(*parts, strict=True)))
        steps, column = np.unique(np.concatenate(of_events), return_inverse=True)
        keys, row = self._rows(which, column, max(len(steps), 1), amounts.self_ps)
        if not keys:
            return
        is_kept = row[which] >= 0
        totals = summed(amounts, row[which], len(keys))
        cells = (row[which] * len(steps) + column)[is_kept]
        by_step = np.bincount(cells, amounts.self_ps[is_kept], len(keys) * len(steps))
        names, calls, math = zip(*keys, strict=True)
        flaws = (UNFUSED_ATTENTION if c.is_unfused_attention else c.cost.odd_size for c in calls)
        yield {
            "step_name": repeated(kind, len(keys)),
            **_described(names, calls),
            "math": math_names(np.array(math)),
            "flaw": [flaw and str(flaw) for flaw in flaws],
            **{name: pa.array(sums, from_pandas=True) for name, sums in totals._asdict().items()},
            "steps": pa.repeat(pa.scalar(steps.tobytes(), BYTES), len(keys)),
            "by_step": as_cells(by_step.astype(np.int64).reshape(len(keys), -1)),
        }

    def _rows(
        self, which: Rows, column: Rows, steps: int, self_ps: Floats
    ) -> tuple[list[tuple[str, Call, int]], Rows]:
        """A row for each call. Shapes that vary share one, and so do an op's lightest calls.

        An op of which nothing is known but its name gets none.
        """
        size = len(self._numbers)
        steps_run = np.bincount(np.unique(which * steps + column) // steps, minlength=size)
        by_time = np.argsort(-np.bincount(which, self_ps, size), kind="stable")
        described = {name for name, call, _ in self._numbers if call != Call()}
        keys, rows = list(self._numbers), dict[tuple[str, Call, int], int]()
        row = np.full(size, -1)
        for at in by_time[steps_run[by_time] > 0].tolist():
            name, call, math = keys[at]
            if steps_run[at] < thresholds.STEADY_CALL * steps:
                call = call._replace(
                    shapes=call.shapes and VARYING, cost=Cost(dtype=call.cost.dtype)
                )
            if (name, call, math) not in rows and len(rows) * steps >= MOST_CELLS:
                call = Call(name, call.family)
            if name in described:
                row[at] = rows.setdefault((name, call, math), len(rows))
        return list(rows), row


def _step_calls(measures: Measures) -> Iterator[Columns]:
    by_kind: dict[str, _InSteps] = defaultdict(_InSteps)
    for layer in measures.layers:
        for device, times in layer.with_steps.items():
            for kind, _ in times.steps.by_kind() if device in measures.calls else ():
                by_kind[kind].add(times, measures.calls[device], kind)
    for kind, calls in by_kind.items():
        yield from calls.columns(kind)


STEP_CALLS = Table(
    name="step_calls",
    version=1,
    row="A call in one kind of step on a host, as the analyses read it: see `Amounts`",
    columns=[
        Column("step_name", LABEL, "The kind of step"),
        NAME,
        *WORK,
        *_PLACE,
        Column("flaw", TEXT, "`unfused_attention`, or a length of rows that is not aligned"),
        *(Column(name, FLOAT, "Over those steps") for name in Amounts._fields),
        Column("steps", BYTES, "Their numbers"),
        Column("by_step", BYTES, "Its self time in each: see `read_by_step`"),
    ],
    build=_step_calls,
    view=None,
)


def _allocations(measures: Measures) -> Iterator[Columns]:
    for device, peak in measures.memory.items():
        rows = [each._asdict() | {"device": device} for each in peak.live]
        yield by_column(rows, ALLOCATIONS.columns)


ALLOCATIONS = Table(
    name="allocations",
    version=1,
    row="What one of PyTorch's ops at one place holds when a device's memory peaks",
    columns=[
        DEVICE,
        Column("op", TEXT, "The op that allocated it"),
        *_PLACE,
        Column("tensors", INTEGER, "How many. Null for all that is from before the recording."),
        Column("bytes", INTEGER, "Their size. A device's rows add up to its `peak_bytes`."),
    ],
    build=_allocations,
)
