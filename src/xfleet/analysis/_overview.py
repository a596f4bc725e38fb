"""The numbers behind a run's pictures: small, whatever the size of the run. Times are milliseconds.

They are stored, so a change to these records needs a new version of the table `summaries`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from xfleet.analysis._breakdown import breakdown, breakdowns, peaks
from xfleet.analysis._explain import explain
from xfleet.analysis._finding import Finding
from xfleet.analysis._layers import with_layers_joined
from xfleet.analysis._memory import holders
from xfleet.analysis._op_times import OpCost
from xfleet.analysis._parts import Timed
from xfleet.analysis._scope_tree import ScopeTree, scope_tree
from xfleet.analysis._statistics import median_periods
from xfleet.analysis._stragglers import Lockstep, lockstep_of, stragglers
from xfleet.hlo import Buffer
from xfleet.lockstep import Floats, Indices, Kind, greatest_by, lags, members_of, stages_of
from xfleet.measures import BUSY_ROLES, IDLE, Allocation
from xfleet.run import Device, Place, Run, StepTimeline, Worker, by_fullness

_MOST_COLUMNS = 32
_MOST_CELLS = 100_000
_MOST_DEVICES_APART = 64  # Past that, a host is shown by its latest device.
_MOST_TIMELINES = 8
_MOST_OPS = 40
_MOST_IN_MEMORY = 8  # Devices, and buffers.


class StepColumn(Struct):
    """A step, or in a long run several."""

    first: int
    last: int
    longest: int
    ms: float  # Their mean period.


class WorkerRow(Struct, array_like=True):
    host: str
    device: str | None  # Only if its host has several.
    group: int  # Into the overview's `groups`.
    late_ms: float  # The mean of its cells.
    waiting_ms: float  # A step, in collectives.
    worst_step: int
    cells: list[float | None]  # How much more time of its own it takes than a typical peer.


class Group(Struct):
    """Peers: a pipeline's stage, or else workers that run the same collectives."""

    workers: int  # If only one, it is compared with all the others.
    own_ms: float  # A step of its median worker, without its waiting.


class Lane(Struct):
    """One step of one worker, cut into bins."""

    host: str
    device: str
    step: int
    edges: list[float]
    shares: list[list[float]]  # For compute, collectives and transfers: the share of each bin.
    totals: dict[str, float]  # For those and for idle time.
    idle_in: Timed | None  # The span with the largest part in that.


class Timeline(Struct):
    culprit: Lane
    normal: Lane  # A peer in that step, or the same worker in another.
    has_one_clock: bool  # Or else each lane starts at zero.


class Memory(Struct):
    devices: list[Device]  # The fullest.
    measured: int  # How many devices have a known peak.
    module: str | None  # The one that needs most.
    module_bytes: int
    buffers: list[Buffer]  # Its largest.
    holders: list[Allocation]  # In PyTorch: the largest at the peak of the fullest device.


class Overview(Struct):
    columns: list[StepColumn]  # Of the main steps.
    workers: list[WorkerRow]  # The latest first. Empty if there is only one.
    groups: list[Group]
    is_a_pipeline: bool  # Then the groups are its stages, in order.
    has_one_row_a_host: bool  # Though hosts have several devices.
    timelines: dict[str, Timeline]  # By the id of their finding.
    ops_step_name: str | None  # The kind that the ops are of.
    ops: list[OpCost]  # The costliest.
    op_count: int
    scopes: ScopeTree
    host_count: int
    worker_count: int
    peak_flops: float | None
    peak_bytes_per_second: float | None
    memory: Memory

    def slowest_and_median(self) -> list[str]:
        return [self.workers[0].host, self.peers()[0].host] if self.workers else []

    def peers(self) -> list[WorkerRow]:
        """For each row: a typical other worker of its group, on another host if there is one."""

        def middle_first(rows: list[WorkerRow]) -> list[WorkerRow]:
            return rows[len(rows) // 2 :] + rows[: len(rows) // 2][::-1]

        groups = [[row for row in self.workers if row.group == n] for n in range(len(self.groups))]
        choices = [middle_first(rows if rows[1:] else self.workers) for rows in groups]
        return [
            next((peer for peer in choices[row.group] if peer.host != row.host), None)
            or next(peer for peer in choices[row.group] if peer is not row)
            for row in self.workers
        ]


def overview(run: Run) -> Overview:
    lockstep, (peak_flops, bandwidth) = lockstep_of(run), peaks(run)
    step = next(iter(breakdowns(run)), None) or (lockstep and breakdown(run, lockstep.kind))
    columns = _step_columns(lockstep) if lockstep else []
    peers = _peers_in(lockstep) if lockstep else None
    costs = with_layers_joined(cost for cost in step.ops if cost.exposed_ms) if step else []
    return Overview(
        columns=columns,
        workers=_worker_rows(run, lockstep, peers, columns) if lockstep and peers else [],
        groups=_groups(lockstep, peers) if lockstep and peers else [],
        is_a_pipeline=bool(peers and peers.are_stages),
        has_one_row_a_host=bool(lockstep and _is_shown_by_host(lockstep)),
        timelines=dict(_timelines(run, lockstep, peers)) if lockstep and peers else {},
        ops_step_name=step.kind.name if step else None,
        ops=sorted(costs, key=lambda cost: -cost.exposed_ms)[:_MOST_OPS],
        op_count=len(step.ops) if step else 0,
        scopes=scope_tree(step.ops if step else []),
        host_count=len(step.kind.hosts) if step else 0,
        worker_count=len(step.kind.workers) if step else 0,
        peak_flops=peak_flops,
        peak_bytes_per_second=bandwidth,
        memory=_memory(run),
    )


def _step_columns(lockstep: Lockstep) -> list[StepColumn]:
    numbers, periods = lockstep.kind.numbers, median_periods(lockstep.kind)
    count = min(_MOST_COLUMNS, max(_MOST_CELLS // len(lockstep.hosts), 1), len(numbers))
    columns = zip(np.array_split(numbers, count), np.array_split(periods, count), strict=True)
    return [
        StepColumn(int(steps[0]), int(steps[-1]), int(steps[ms.argmax()]), float(ms.mean()))
        for steps, ms in columns
    ]


class _Peers(NamedTuple):
    group: Indices  # Of each worker.
    are_stages: bool
    lateness: Floats  # By worker and step.


def _peers_in(lockstep: Lockstep) -> _Peers:
    own, role = lockstep.judgement.own, lockstep.judgement.role
    stage = stages_of(lockstep.recording, lockstep.judgement.meetings, role)
    everyone = np.zeros_like(role)
    group = stage if stage is not None else role if np.bincount(role).max() > 1 else everyone
    is_alone = np.bincount(group)[group] == 1
    lateness = np.where(is_alone[:, None], lags(own, everyone), lags(own, group))
    return _Peers(group, stage is not None, lateness)


def _groups(lockstep: Lockstep, peers: _Peers) -> list[Group]:
    own = lockstep.judgement.own.mean(axis=1)
    return [
        Group(len(workers), round(float(np.median(own[workers])), 6))
        for workers in members_of(peers.group)
    ]


def _is_shown_by_host(lockstep: Lockstep) -> bool:
    workers = len(lockstep.workers)
    return workers > _MOST_DEVICES_APART and 1 < len(lockstep.hosts) < workers


def _worker_rows(
    run: Run, lockstep: Lockstep, peers: _Peers, columns: list[StepColumn]
) -> list[WorkerRow]:
    """The stragglers come first, and then the latest."""
    if len(lockstep.workers) < 2:
        return []
    late, host = peers.lateness, lockstep.recording.host
    mean = late.mean(axis=1)
    shown: Indices = np.arange(len(mean))
    if _is_shown_by_host(lockstep):
        latest = np.flatnonzero(mean == greatest_by(host, mean))
        shown = latest[np.unique(host[latest], return_index=True)[1]]

    column = np.searchsorted([each.last for each in columns], lockstep.steps)
    cells = np.full((len(shown), len(columns)), None)
    for index in np.unique(column):
        cells[:, index] = late[np.ix_(shown, column == index)].mean(axis=1).round(6).tolist()
    has_several, waiting = np.bincount(host)[host] > 1, lockstep.recording.blocked.mean(axis=1)
    rows = [
        WorkerRow(
            lockstep.workers[index].host,
            lockstep.workers[index].device if has_several[index] else None,
            group=int(peers.group[index]),
            late_ms=round(float(np.mean([ms for ms in row_of_cells if ms is not None])), 6),
            waiting_ms=round(float(waiting[index]), 6),
            worst_step=int(lockstep.steps[late[index].argmax()]),
            cells=row_of_cells,
        )
        for index, row_of_cells in zip(shown, cells.tolist(), strict=True)
    ]
    named = (finding for finding in reversed(stragglers(run)) if finding.names_straggler)
    cost = {host: finding.cost_ms or 0 for finding in named for host in finding.hosts}
    return sorted(rows, key=lambda row: (-cost.get(row.host, 0), -row.late_ms))


def _timelines(run: Run, lockstep: Lockstep, peers: _Peers) -> Iterator[tuple[str, Timeline]]:
    """For a finding about some workers or some step: that step, beside a normal one."""
    kind = lockstep.kind
    findings = [f for f in explain(run) if f.kind in set(Kind) and f.step_name == kind.name]
    findings = sorted(findings, key=lambda finding: -(finding.cost_ms or 0))[:_MOST_TIMELINES]
    pairs = {f.id: pair for f in findings if (pair := _to_compare(run, lockstep, peers, f))}
    if not pairs:
        return
    steps = run.details.timelines(kind, {place for pair in pairs.values() for place in pair})
    offsets_ms = np.nan_to_num(lockstep.judgement.meetings.offsets)
    offsets = dict(zip(lockstep.hosts, offsets_ms, strict=True))
    clocks = {host.name: host.wall_clock_ns or 0 for host in run.hosts}
    for key, pair in pairs.items():
        if not all(place in steps for place in pair):
            continue
        hosts, edges = [worker.host for worker, _ in pair], [steps[p].edges_ms for p in pair]
        zeros = [(clocks[host] - clocks[hosts[0]]) / 1e6 - offsets[host] for host in hosts]
        starts = np.array([each[0] for each in edges]) + zeros
        is_one_step = pair[0][1] == pair[1][1]
        has_one_clock = is_one_step and bool(np.ptp(starts) < min(map(np.ptp, edges)))
        starts = starts - starts.min() if has_one_clock else np.zeros(2)
        culprit, normal = (_lane(p, steps[p], start) for p, start in zip(pair, starts, strict=True))
        yield key, Timeline(culprit, normal, has_one_clock)


def _to_compare(
    run: Run, lockstep: Lockstep, among: _Peers, finding: Finding
) -> tuple[Place, Place] | None:
    workers, group = lockstep.workers, among.group
    is_then = lockstep.steps == (step := finding.evidence["shown_in_step"])
    then = among.lateness[:, is_then if is_then.any() else slice(None)].mean(axis=1)
    by_lateness, hosts = np.argsort(-then, kind="stable").tolist(), set(finding.hosts)

    def is_meant(worker: Worker) -> bool:
        return worker.host in hosts and finding.device in (None, worker.device)

    culprit = next((w for w in by_lateness if is_meant(workers[w]) or not hosts), None)
    if culprit is None:
        return None
    blamed = {host for straggler in stragglers(run) for host in straggler.hosts}
    peers = [w for w in by_lateness if w != culprit and not is_meant(workers[w])]
    peers = [w for w in peers if workers[w].host not in blamed] or peers
    peers = [w for w in peers if group[w] == group[culprit]] or peers
    if peers and (hosts or finding.kind == Kind.IMBALANCE):
        return (workers[culprit], step), (workers[peers[len(peers) // 2]], step)
    by_period = lockstep.kind.numbers[np.argsort(median_periods(lockstep.kind), kind="stable")]
    return (workers[culprit], step), (workers[culprit], int(by_period[(len(by_period) - 1) // 2]))


def _lane(place: Place, step: StepTimeline, start_ms: float) -> Lane:
    widths = np.diff(step.edges_ms)
    totals = dict(zip(map(str, BUSY_ROLES), (step.shares @ widths).round(6).tolist(), strict=True))
    totals[IDLE] = round(max(float(widths.sum()) - sum(totals.values()), 0), 6)
    spans = (Timed(name, round(ms, 6)) for name, ms in step.idle_ms.items())
    return Lane(
        *place[0],
        step=place[1],
        edges=(step.edges_ms - step.edges_ms[0] + start_ms).round(6).tolist(),
        shares=step.shares.round(2).tolist(),
        totals=totals,
        idle_in=max(spans, key=lambda span: span.ms, default=None),
    )


def _memory(run: Run) -> Memory:
    devices, module = by_fullness(run.devices), run.largest_module
    return Memory(
        devices=devices[:_MOST_IN_MEMORY],
        measured=len(devices),
        module=module.name if module else None,
        module_bytes=module.buffer_bytes if module else 0,
        buffers=list(module.buffers[:_MOST_IN_MEMORY]) if module else [],
        holders=holders(run)[:_MOST_IN_MEMORY],
    )
