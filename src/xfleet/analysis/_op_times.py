"""What each op costs a step, from one pass over the hosts.

There are two measures, for two questions:
- `OpCost` is a mean over all workers, so that the ops add up to the budget. `explain` shows it.
- `OpTime` is the time where the step waits for it: on a host's slowest device, and only on the
  stragglers if there are any. A mean would hide a regression on one device. `diff` shows it.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._causes import compiled_alike
from xfleet.analysis._statistics import Mean, means_of, median_sizes
from xfleet.analysis._stragglers import stragglers_in, usual_rows
from xfleet.lockstep import Floats, Indices, Kind
from xfleet.measures import BUSY_ROLES, NOT_RUN, Role, size_classes, without_program_id
from xfleet.run import HostOps, Op, Run, StepKind, per_run
from xfleet.xspace import PS_PER_MS, Mask, Times

Measure = Literal["typical", "overall"]
_MOST_SIZES = 16


class OpCost(NamedTuple):
    """Milliseconds a step, as a mean over the workers."""

    op: Op
    exposed_ms: float
    self_ms: float
    usual_ms: float  # Exposed, without the outliers and the slow hosts.
    stalled_ms: float  # What the outliers add to `exposed_ms`.
    step: int  # Of the usual ones, the one in which it is longest.
    hosts: int  # How many run it.
    most_on: str
    most_ms: float  # Exposed, on that host.


class CallShape(NamedTuple):
    """What a call of PyTorch's is known by in another run, besides its name and its place."""

    shapes: str | None
    dtype: str | None
    family: str | None
    phase: str | None
    flops: float | None  # Of one execution.


class OpTime(NamedTuple):
    """Exposed milliseconds a step, where the step waits for it."""

    module: str  # With no program id.
    name: str
    category: str
    role: str
    scope: str | None
    source: str | None
    time: Mean
    hidden_ms: float = 0  # Its time besides, while other ops were running.
    host_error: float = 0  # The standard error from how the hosts differ.
    path: str = ""  # The scopes that it is in.
    each_ms: float = 0  # Of one execution.
    call: CallShape | None = None

    @property
    def shapes(self) -> str | None:
        return self.call.shapes if self.call else None

    @property
    def dtype(self) -> str | None:
        return self.call.dtype if self.call else None

    @property
    def identity(self) -> Hashable:
        """No other op of its run has it."""
        return self.module, self.name, self.role, self.scope, self.source, self.call


class OpTimes(NamedTuple):
    ops: list[OpTime]
    stragglers: list[str]  # The hosts that the times are from, if not from all.
    threads: float  # How many ops run side by side on a CPU, while any does.

    @property
    def computing_ms(self) -> float:
        return compute_ms(self.ops) / self.threads


class KindOps(NamedTuple):
    costs: list[OpCost]
    times: dict[str, OpTimes]  # By `times_key`.


def compute_ms(ops: Sequence[OpTime]) -> float:
    return sum(op.time.value for op in ops if op.role == Role.COMPUTE)


def times_key(measure: Measure, size_class: int = -1) -> str:
    """Serving steps also have the times of each of their common sizes."""
    return measure if size_class < 0 else f"{measure} {size_class}"


@per_run
def op_times(run: Run) -> dict[str, KindOps]:
    """By kind of step."""
    costs = {kind.name: _Costs(run, kind) for kind in run.kinds}
    hosts = {kind.name: _hosts_waited_for(run, kind) for kind in run.kinds}
    times = {
        kind.name: {chosen: _Times(run, kind, chosen) for chosen in set(hosts[kind.name].values())}
        for kind in run.kinds
    }
    for host in run.details.host_ops():
        costs[host.step_name].add(host)
        for each in times[host.step_name].values():
            each.add(host)
    found = {}
    for kind in run.kinds:
        of_kind = costs[kind.name].result()
        threads = _threads(kind, of_kind)
        sizes = size_classes(median_sizes(kind)[:, 1])
        common = [size for size, _ in Counter(sizes.tolist()).most_common(_MOST_SIZES)]
        by_measure = {
            times_key(measure, size): OpTimes(
                times[kind.name][chosen].result(measure, (sizes == size) | (size < 0)),
                list(chosen),
                threads,
            )
            for measure, chosen in hosts[kind.name].items()
            for size in dict.fromkeys([-1, *common])
        }
        found[kind.name] = KindOps(of_kind, by_measure)
    return found


def _hosts_waited_for(run: Run, kind: StepKind) -> dict[Measure, tuple[str, ...]]:
    if not kind.is_a_step:  # Of a run with nothing else, `diff` compares each call.
        return {} if any(each.is_a_step for each in run.kinds) else {"typical": ()}
    named = (finding for finding in stragglers_in(run, kind) if finding.names_straggler)
    late = [finding for finding in named if finding.kind != Kind.LINK]
    steadily = [finding for finding in late if finding.kind != Kind.STALLS]
    return {
        "typical": tuple(dict.fromkeys(host for finding in steadily for host in finding.hosts)),
        "overall": tuple(dict.fromkeys(host for finding in late for host in finding.hosts)),
    }


def _threads(kind: StepKind, costs: Sequence[OpCost]) -> float:
    computing_ms = sum(part.ms for part in kind.parts if part.part == Role.COMPUTE) / kind.samples
    if kind.has_devices or not computing_ms:
        return 1
    return max(sum(c.exposed_ms for c in costs if c.op.role == Role.COMPUTE) / computing_ms, 1)


class _Costs:
    def __init__(self, run: Run, kind: StepKind) -> None:
        self._ops, self._kind = [*run.ops, *run.calls], kind
        self._is_usual, self._slow_hosts = usual_rows(run, kind)
        self._is_odd = kind.is_stall.copy()  # No op shows well in such a step.
        if kind.excused_ms is not None:
            self._is_odd[kind.step_of_row[kind.excused_ms > 0]] = True
        self._sums = np.zeros((5, len(self._ops)))
        self._longest = _Greatest(len(self._ops))  # Labelled with the step.
        self._most = _Greatest(len(self._ops))  # Labelled with the host.

    def add(self, host: HostOps) -> None:
        steps, rows, ran = self._kind.steps, self._kind.rows_on[host.host], host.self_ps > 0
        op, usual_ps = host.op[ran], host.usual_ps * (host.host not in self._slow_hosts)
        stalled_ps = host.exposed_ps - host.usual_ps / (~steps.is_outlier[rows]).mean()
        sums = np.array([host.exposed_ps, host.self_ps, stalled_ps, usual_ps, ran])
        self._sums[:, op] += sums[:, ran]
        is_odd = steps.is_outlier[rows] | self._is_odd[self._kind.step_of_row[rows]]
        usual = np.setdiff1d(steps.number[rows], steps.number[rows[is_odd]])
        usual = usual if len(usual) else np.unique(steps.number[rows])
        by_step = host.by_step[ran].take(np.searchsorted(host.steps, usual), axis=1)
        self._longest.offer(op, by_step.max(axis=1), usual[by_step.argmax(axis=1)])
        number = np.full(len(op), self._kind.host_of_row[rows[0]])
        self._most.offer(op, host.exposed_ps[ran] / len(rows), number)

    def result(self) -> list[OpCost]:
        kind = self._kind
        exposed, self_ms, stalled = (self._sums[:3] / kind.samples / PS_PER_MS).tolist()
        usual = (self._sums[3] / max(self._is_usual.sum(), 1) / PS_PER_MS).tolist()
        hosts = self._sums[4]
        return [
            OpCost(
                self._ops[at],
                exposed_ms=exposed[at],
                self_ms=self_ms[at],
                usual_ms=usual[at],
                stalled_ms=stalled[at],
                step=int(self._longest.label[at]),
                hosts=int(hosts[at]),
                most_on=kind.hosts[self._most.label[at]],
                most_ms=float(self._most.value[at]) / PS_PER_MS,
            )
            for at in np.flatnonzero(hosts).tolist()
            if self._ops[at].role in BUSY_ROLES
        ]


class _Greatest:
    """For each op, the greatest value that was offered. Of equals, the least label wins."""

    def __init__(self, size: int) -> None:
        self.value, self.label = np.full(size, -np.inf), np.zeros(size, np.int64)

    def offer(self, op: Indices, value: Floats, label: Indices) -> None:
        wins = (value > self.value[op]) | ((value == self.value[op]) & (label < self.label[op]))
        self.value[op[wins]], self.label[op[wins]] = value[wins], label[wins]


class _Times:
    """Each op's time in each step, as a mean over some hosts, or with none over all.

    A collective takes as long as on the worker that waits least, on any host. The rest is waiting.
    """

    def __init__(self, run: Run, kind: StepKind, hosts: Sequence[str]) -> None:
        self._kind, self._hosts = kind, set(hosts or kind.hosts)
        ops, group = compiled_alike(run)
        self._ops = [*ops, *run.calls]
        self._group = np.append(group, len(ops) + np.arange(len(run.calls)))
        self._is_collective = np.array([op.role == Role.COLLECTIVE for op in self._ops])
        # A span that only waits for other ops would count their time twice.
        only_waits = [op.role == Role.WAIT and op.category != "annotation" for op in self._ops]
        self._is_kept = ~np.array(only_waits)
        self._row = np.full(len(self._ops), -1)  # A run may have far more ops than a step has.
        self._by_step = np.zeros((0, kind.count))
        self._hosts_in_step = np.zeros(kind.count)
        self._hidden = np.zeros(len(self._ops))
        self._host_times = np.zeros((3, len(self._ops)))  # The sums of their powers 0, 1 and 2.

    def add(self, host: HostOps) -> None:
        steps = np.unique(self._kind.steps.number[self._kind.rows_on[host.host]])
        group = self._group[host.op]
        is_chosen = host.host in self._hosts
        kept = self._is_kept[group] & (is_chosen | self._is_collective[group])
        np.add.at(self._hidden, group[kept], host.hidden_ps[kept])
        by_step = host.by_step[_cells(np.flatnonzero(kept), np.searchsorted(host.steps, steps))]
        group, by_step = _merged(group[kept], by_step)
        row, columns = self._rows(group), np.searchsorted(self._kind.numbers, steps)

        waits = self._is_collective[group]
        cells = np.ix_(row[waits], columns)
        least = np.where(by_step[waits] == NOT_RUN, np.inf, by_step[waits])
        self._by_step[cells] = np.minimum(self._by_step[cells], least)
        by_step = by_step[~waits] if waits.any() else by_step
        if is_chosen:
            self._hosts_in_step[columns] += 1
            self._by_step[_cells(row[~waits], columns)] += by_step.clip(0)
        if is_chosen and len(self._hosts) > 1:
            typical = _median_where_run(by_step) / self._kind.count
            self._host_times[:, group[~waits]] += np.vander(typical, 3, increasing=True).T

    def _rows(self, group: Indices) -> Indices:
        new = group[self._row[group] < 0]
        self._row[new] = len(self._by_step) + np.arange(len(new))
        if len(new):
            blank = np.where(self._is_collective[new], np.inf, 0)[:, None]
            self._by_step = np.vstack([self._by_step, blank.repeat(self._kind.count, axis=1)])
        return self._row[group]

    def result(self, measure: Measure, steps: Mask) -> list[OpTime]:
        group, has_hosts = np.flatnonzero(self._row >= 0), steps & (self._hosts_in_step > 0)
        if not (len(group) and has_hosts.any()):
            return []
        ms = np.nan_to_num(self._by_step[self._row[group]][:, has_hosts], posinf=0) / PS_PER_MS
        ms[~self._is_collective[group]] /= self._hosts_in_step[has_hosts]
        means = means_of(ms, thresholds.TRIM if measure == "typical" else 0)
        if measure == "typical" and ms.shape[1] < thresholds.FEWEST_TO_TRIM:
            medians = np.median(ms, axis=1).tolist()
            means = [mean._replace(value=value) for mean, value in zip(means, medians, strict=True)]
        hosts, total, squares = self._host_times[:, group]
        variance = (squares - total**2 / hosts.clip(1)).clip(0) / (hosts - 1).clip(1)
        errors = (np.sqrt(variance / hosts.clip(1)) / PS_PER_MS).round(9).tolist()
        hidden = (
            self._hidden[group]
            / np.count_nonzero(self._hosts_in_step)
            / len(self._hosts)
            / PS_PER_MS
        ).tolist()
        found = []
        for at, time, hidden_ms, error in zip(group.tolist(), means, hidden, errors, strict=True):
            op = self._ops[at]
            names = without_program_id(op.module), op.name, op.category, op.role
            each_ms = (op.self_ms if op.is_call else op.total_ms) / (op.executions or np.inf)
            rest = "/".join(op.path), each_ms, _call_shape(op)
            found.append(OpTime(*names, op.scope, op.source, time, hidden_ms, error, *rest))
        return found


def _cells(rows: Indices, columns: Indices) -> tuple[Indices, Indices | slice]:
    """As `np.ix_`, for ascending columns. Those mostly follow on, and a slice is far quicker."""
    if len(columns) and columns[-1] - columns[0] == len(columns) - 1:
        return rows, slice(columns[0], columns[-1] + 1)
    return rows[:, None], columns


def _call_shape(op: Op) -> CallShape | None:
    flops = op.flops and op.flops / max(op.executions, 1)
    return CallShape(op.shapes, op.dtype, op.family, op.phase, flops) if op.is_call else None


def _merged(group: Indices, by_step: Times) -> tuple[Indices, Times]:
    """One row for each group that ran. A module that was compiled anew has its ops twice."""
    ran = (by_step != NOT_RUN).any(axis=1)
    groups, row = np.unique(group[ran], return_inverse=True)
    if len(groups) == len(row):
        return group[ran], by_step if ran.all() else by_step[ran]
    total, runs = np.zeros((2, len(groups), by_step.shape[1]), np.int64)
    np.add.at(total, row, by_step[ran].clip(0))
    np.add.at(runs, row, by_step[ran] != NOT_RUN)
    return groups, np.where(runs, total, NOT_RUN)


def _median_where_run(by_step: Times) -> Floats:
    """For each row: that median, times the number of steps in which the op ran."""
    ran, rows = (by_step != NOT_RUN).sum(axis=1), np.arange(len(by_step))
    descending = np.sort(by_step, axis=1)[:, ::-1]
    totals: Floats = (descending[rows, ran // 2] + descending[rows, (ran - 1) // 2]) / 2 * ran
    return totals
