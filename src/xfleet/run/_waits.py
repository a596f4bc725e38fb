"""Corrects a run's steps for the waits that no host could know of by itself.

One is a kernel that counted as compute, but waits for other ranks. The other is the wait for a rank
whose profiler began late, which the job does not have when nobody profiles it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep import evenly, is_a_wait
from xfleet.measures import POSSIBLE_WAITS, SPAN_FIELDS, STEP_FIELDS, without_program_id
from xfleet.run._series import Series, Wait
from xfleet.run._steps import StoredSteps
from xfleet.xspace import PS_PER_MS, Times

_HOSTS_COMPARED = 16
_WORKERS_COMPARED = 64
_NAMES = "device step_name module op name"

Kernel = tuple[str, str, str]  # Its module, op and name, as all hosts have them.


class KernelTimes(NamedTuple):
    series: Series
    kernel: Kernel
    module: str | None  # As its own host has it.
    times: Times  # A row for each field, of which the first is the step.


def find_waiting_kernels(steps: StoredSteps) -> None:
    """Gives each series its `waits`."""
    if not (kernels := _waiting_kernels(steps)):
        return
    for series, kernel, module, (step, *times) in kernel_times(steps, "by_step"):
        if kernel in kernels:
            by_step = np.zeros((2, len(series.numbers)), np.int64)
            by_step[:, np.searchsorted(series.times["step"], step)] = times
            series.waits.append(Wait(module, *kernel[1:], *by_step))


def kernel_times(
    steps: StoredSteps, column: str, hosts: set[str] | None = None
) -> Iterator[KernelTimes]:
    """Of each kernel that may wait, on the trusted workers. `column` is `by_step` or `spans`."""
    fields = len(SPAN_FIELDS if column == "spans" else STEP_FIELDS)
    for of_host in _stored(steps, column, hosts):
        pieces = defaultdict(list)
        for series, kernel, module, data in of_host:
            times = np.frombuffer(data, np.int64).reshape(fields, -1)
            pieces[series, kernel, module].append(times[:, np.isin(times[0], series.times["step"])])
        for key, found in pieces.items():
            if (times := np.hstack(found)).size or column == "spans":
                yield KernelTimes(*key, times[:, np.argsort(times[0], kind="stable")])


def _stored(
    steps: StoredSteps, column: str, hosts: set[str] | None = None
) -> Iterator[list[tuple[Series, Kernel, str | None, Any]]]:
    """Host by host: each value of a column, with each series that it may be about."""
    for entry, rows in steps.rows(POSSIBLE_WAITS, f"{_NAMES} {column}", hosts):
        yield [
            (series, (without_program_id(module), op, name), module, value)
            for plane, kind, module, op, name, value in map(dict.values, rows.to_pylist())
            for series in steps.holding(entry, plane, kind)
        ]


def _waiting_kernels(steps: StoredSteps) -> set[Kernel]:
    if all(len(of_kind) < 2 for of_kind in steps.by_kind.values()):
        return set()
    # Neighbours share groups, and the host that spends least in a wait is the one that is late.
    hosts = sorted(
        {s.worker.host for s in steps.trusted_series.values()}, key=lambda h: (len(h), h)
    )
    quickest: dict[Kernel, tuple[int, str]] = {}
    matter: set[Kernel] = set()
    for series, kernel, _, ps in chain.from_iterable(_stored(steps, "step_ps")):
        time = ps, series.worker.host
        quickest[kernel] = min(quickest.get(kernel, time), time)
        if time[0] > thresholds.SMALLEST_UNKNOWN_WAIT * series.typical_ps:
            matter.add(kernel)
    if not matter:
        return set()
    late = sorted({quickest[kernel][1] for kernel in matter})[:_HOSTS_COMPARED]
    executions: dict[tuple[str | None, Kernel], dict[Series, Times]] = defaultdict(dict)
    compared = {*hosts[:_HOSTS_COMPARED], *late}
    for series, kernel, _, spans in kernel_times(steps, "spans", compared):
        if kernel in matter and spans.size:
            executions[series.step_name, kernel][series] = spans[:3].copy()
    return {kernel for (_, kernel), spans in executions.items() if _behaves_as_a_wait(spans)}


def _behaves_as_a_wait(spans: Mapping[Series, Times]) -> bool:
    """In the steps in which most workers run it, and equally often."""
    chosen = [[*spans][at] for at in evenly(len(spans), _WORKERS_COMPARED)]
    numbers = [spans[series][0] + series.shift for series in chosen]
    counts = ({*zip(*np.unique(each, return_counts=True), strict=True)} for each in numbers)
    shared = [step for step, _ in reduce(set.intersection, counts)]
    first_ns = chosen[0].entry.wall_clock_ns or 0
    times = [
        spans[series][1:, np.isin(steps, shared)] / PS_PER_MS
        + ((series.entry.wall_clock_ns or first_ns) - first_ns) / 1e6
        for series, steps in zip(chosen, numbers, strict=True)
    ]
    start, end = np.swapaxes(times, 0, 1)
    return is_a_wait(start, end)


def excuse_late_starts(of_kind: Sequence[Series]) -> None:
    """Gives each series its `excused_ps`.

    Workers end a step together. So where some began to record with it, and took less time over it,
    the others began it that much earlier, and spent that time blocked.
    """
    for number in {int(series.numbers[0]) for series in of_kind}:
        rows = {s: row for s in of_kind for row in np.flatnonzero(s.numbers == number)[:1].tolist()}
        late = min((s for s, row in rows.items() if row == 0), key=lambda s: s.period_ps[0])
        excused = {series: _wait_for(late, series, row) for series, row in rows.items()}
        recorded = np.median([series.typical_ps * len(series.numbers) for series in rows])
        recorded = min(recorded, late.period_ps[0] * len(late.numbers))
        if max(excused.values()) > thresholds.SMALLEST_LATE_START * recorded:
            late.late_ps = max(excused.values())
            for series, row in rows.items():
                series.excused_ps[row] += excused[series]


def _wait_for(late: Series, series: Series, row: int) -> int:
    head_start, blocked = series.period_ps[row] - late.period_ps[0], series.blocked_ps
    if len(blocked) > 1:
        return max(int(min(head_start, blocked[row] - np.median(np.delete(blocked, row)))), 0)
    # With no other step to show what is usual, the clocks must agree that it began earlier.
    if not (series.entry.wall_clock_ns and late.entry.wall_clock_ns):
        return 0
    lead = 1000 * (late.entry.wall_clock_ns - series.entry.wall_clock_ns)
    lead += int(late.times["start_ps"][0] - series.times["start_ps"][0])
    return max(min(int(head_start), lead, int(blocked[0] - late.blocked_ps[0])), 0)
