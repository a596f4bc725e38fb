"""A few steps take far longer than the others, and in what."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._breakdown import Breakdown, breakdowns
from xfleet.analysis._finding import Finding
from xfleet.analysis._fix import OWN_WORK, Change, Fix, Selection
from xfleet.analysis._parts import Timed, host_work, where_stalls_are
from xfleet.analysis._statistics import medians_by
from xfleet.analysis._stragglers import stragglers_in
from xfleet.lockstep import Kind, numbered
from xfleet.measures import IDLE, NOT_THE_HOSTS, Activity, Role
from xfleet.run import Place, Run, StepKind, Worker

Spending = tuple[str, str]  # A part of the step, and for idle time the host's activity.


class _Stall(NamedTuple):
    """What one cause adds to one outlier of one worker."""

    place: Place
    spending: Spending
    excess_ms: float
    typical_ms: float
    is_one_of_several: bool


def outlier_steps(run: Run) -> Iterator[Finding]:
    """One finding for each cause, unless a straggler's finding has those steps already."""
    for step in breakdowns(run):
        stalls: dict[Spending, list[_Stall]] = defaultdict(list)
        for stall in _stalls(step.kind):
            stalls[stall.spending].append(stall)
        stalling = (f for f in stragglers_in(run, step.kind) if f.kind == Kind.STALLS)
        stalling_hosts = {host for finding in stalling for host in finding.hosts}

        # A cause costs the time for which it holds everyone up, if they do wait that long.
        unexplained = sum(s.excess_ms for each in stalls.values() for s in each) / step.kind.samples
        for spending in sorted(stalls, key=lambda s: (_is_wait(s), -_wall_ms(stalls[s]), s)):
            cost = min(_wall_ms(stalls[spending]) / step.kind.count, unexplained)
            unexplained -= cost
            if not step.matters(cost) or spending[1] == Activity.PROFILER:  # That is a doubt.
                continue
            finding = _finding(step, stalls[spending], cost)
            is_slow_host = len(finding.hosts) == 1 and finding.hosts[0] in step.slow_hosts
            is_stalling_host = stalling_hosts.issuperset(finding.hosts or step.kind.hosts)
            if not (is_slow_host or is_stalling_host):
                yield finding


def _is_wait(spending: Spending) -> bool:
    part, activity = spending
    passive = Activity.OTHER_DEVICES, Activity.OTHER_HOSTS, Activity.WAITING
    return part == Role.COLLECTIVE or activity in passive


def _wall_ms(stalls: Sequence[_Stall]) -> float:
    by_length = sorted(stalls, key=lambda stall: stall.excess_ms)
    return sum({stall.place[1]: stall.excess_ms for stall in by_length}.values())


def _stalls(kind: StepKind) -> Iterator[_Stall]:
    """For each outlier of each worker, the parts that grew most, which share its excess."""
    steps = kind.steps
    if not steps.is_outlier.any():
        return
    usual_steps = dict(zip(kind.workers, np.bincount(steps.worker, ~steps.is_outlier), strict=True))
    usual: dict[tuple[Worker, Spending], float] = defaultdict(float)
    in_outlier: dict[Place, dict[Spending, float]] = defaultdict(lambda: defaultdict(float))
    for part in kind.parts:
        spending = part.part, part.activity or ""
        if part.is_outlier:
            in_outlier[part.worker, part.step][spending] += part.ms
        else:
            usual[part.worker, spending] += part.ms / usual_steps[part.worker]

    alike = numbered(steps.worker, kind.size_classes)
    typical = medians_by(alike, steps.period_ms)[alike]
    excesses = steps.period_ms - typical
    # A larger serving step has more of each part.
    size = typical / medians_by(steps.worker, steps.period_ms)[steps.worker].clip(1e-12)
    for row in np.flatnonzero(steps.is_outlier).tolist():
        place, excess = (kind.workers[steps.worker[row]], int(steps.number[row])), excesses[row]
        growth = {
            s: ms - size[row] * usual[place[0], s] for s, ms in sorted(in_outlier[place].items())
        }
        own = {spending: ms for spending, ms in growth.items() if not _is_wait(spending)}
        if max(own.values(), default=0) > thresholds.OUTLIER_OWN_CAUSE * excess:
            least = thresholds.OUTLIER_FURTHER_CAUSE * excess
            causes = {spending: ms for spending, ms in own.items() if ms > least}
        else:
            causes = dict.fromkeys(sorted(growth, key=lambda s: -growth[s])[:1], 1)
        for spending, ms in causes.items():
            part_ms = float(excess * ms / sum(causes.values()))
            yield _Stall(
                place, spending, part_ms, float(typical[row]), is_one_of_several=len(causes) > 1
            )


def _finding(step: Breakdown, stalls: Sequence[_Stall], cost: float) -> Finding:
    kind, spending = step.kind, stalls[0].spending
    places = [stall.place for stall in sorted(stalls, key=lambda stall: -stall.excess_ms)]
    hosts = sorted({worker.host for worker, _ in places})
    number, evidence = where_stalls_are(kind, places)
    evidence |= {
        "of_steps": kind.count,
        "excess_ms": _wall_ms(stalls) / evidence["stalls"],
        "typical_ms": stalls[0].typical_ms if kind.is_serving else kind.step_ms,
        "is_one_of_several": any(stall.is_one_of_several for stall in stalls),
    }
    cause: Timed | None = None
    is_a_guess = False
    source: str | None = None
    stalled_in = Selection([*OWN_WORK.parts, Role.COLLECTIVE])
    if spending[0] == IDLE and spending[1] not in (*NOT_THE_HOSTS, Activity.OTHER_HOSTS):
        stalled = set(places)
        parts = [p for p in kind.parts if p.is_outlier and (p.worker, p.step) in stalled]
        work = host_work([part for part in parts if part.activity == spending[1]], len(places))
        reason, cause, source, evidence["activity"] = work.reason, work.cause, work.source, work
        is_a_guess, stalled_in = work.is_a_guess, Selection([Role.HOST], [work.activity])
    elif _is_wait(spending):
        reason, hosts = "late_peers", sorted(set(kind.hosts).difference(hosts))
    else:
        cause, source = _grown_op(step, spending[0], len(places))
        is_tracing = any(p.is_outlier and p.activity == Activity.COMPILING for p in kind.parts)
        reason = "compiling" if is_tracing else "slow_ops"
        op = cause and {"name": cause.name, "growth_ms": cause.ms, "source": source}
        evidence |= {"part": spending[0], "op": op}
        stalled_in = Selection([Role.COMPUTE if spending[0] == IDLE else spending[0]])
    return Finding(
        kind=Kind.STALLS.value,
        reason=reason,
        step_name=kind.name,
        cost_ms=cost,
        hosts=hosts if len(hosts) < len(kind.hosts) else [],
        cause=cause.name if cause else None,
        source=source,
        step=number,
        confidence="firm" if cause and not is_a_guess else "tentative",
        evidence=evidence,
        fix=Fix("no_stalls", [Change(stalled_in, 0, "excess", kind.name)], cost),
    )


def _grown_op(step: Breakdown, role: str, stalls: int) -> tuple[Timed | None, str | None]:
    """The op that has most of the growth, if any, with its growth in a stall and its source."""
    growth = [(cost.stalled_ms, cost.op) for cost in step.ops if cost.op.role == role]
    ms, op = max(growth, key=lambda each: each[0], default=(0, None))
    if op is None or ms <= sum(max(each, 0) for each, _ in growth) / 2:
        return None, None
    return Timed(op.name, ms * step.kind.samples / stalls), op.source
