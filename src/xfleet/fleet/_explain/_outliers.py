"""The finding `outlier_step`: a few steps take far longer than the others, and in what."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xfleet.fleet._explain._advice import advice
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._idle import host_work
from xfleet.fleet._explain._summary import Part, StepSummary
from xfleet.measures import IDLE, Activity, Role
from xfleet.words import code, listed, ms, step_called

# For each outlier of each worker, the parts that grew most, which share its excess. Waiting for
# peers only follows from some other part, so it is named only if no other explains a third.
_STALLS = f"""
    WITH parts AS (
        SELECT run, host, device, step_name, part, coalesce(activity, '') AS activity,
               if(is_outlier, step, NULL) AS outlier, usual_steps,
               min(period_ps - usual_ps) AS excess_ps, sum(time_ps) AS time_ps
        FROM step_parts JOIN counted USING (run, host, device, step_name, step) JOIN (
            SELECT run, host, device, step_name, count(*) FILTER (NOT is_outlier) AS usual_steps
            FROM counted GROUP BY ALL HAVING bool_or(is_outlier)
        ) USING (run, host, device, step_name)
        GROUP BY ALL
    ), grown AS (
        SELECT *, outlier AS step,
               time_ps - sum(if(outlier IS NULL, time_ps, 0)) OVER same / usual_steps AS growth_ps,
               part = '{Role.COLLECTIVE}'
                   OR activity IN ('{Activity.OTHER_DEVICES}', '{Activity.WAITING}') AS is_wait
        FROM parts WINDOW same AS (PARTITION BY run, host, device, step_name, part, activity)
    ), causes AS (
        SELECT *, greatest(growth_ps, 1) AS weight FROM grown WHERE step IS NOT NULL
        WINDOW its AS (PARTITION BY run, host, device, step_name, step)
        QUALIFY if(
            bool_or(NOT is_wait AND growth_ps > excess_ps / 3) OVER its,
            NOT is_wait AND growth_ps > excess_ps / 5,
            row_number() OVER (its ORDER BY growth_ps DESC, part, activity) = 1
        )
    )
    SELECT run, step_name, host, device, step, part, activity, is_wait,
           count(*) OVER its > 1 AS is_one_of_several,
           round(excess_ps / 1e9 * weight / sum(weight) OVER its, 9) AS excess_ms
    FROM causes WINDOW its AS (PARTITION BY run, host, device, step_name, step)
    ORDER BY ALL
"""


class _Stall(NamedTuple):
    host: str
    device: str
    step: int
    part: str
    activity: str
    is_wait: bool
    is_one_of_several: bool
    excess_ms: float


def outlier_steps(summary: StepSummary) -> Iterator[Finding]:
    if not any(part.is_outlier for part in summary.parts):
        return
    stalls = summary.records(_STALLS, _Stall)
    unexplained = sum(stall.excess_ms for stall in stalls) / summary.kind.samples
    causes: dict[tuple[str, str], list[_Stall]] = defaultdict(list)
    for stall in stalls:
        causes[stall.part, stall.activity].append(stall)
    # A cause costs the time for which it holds everyone up, if they do wait that long.
    for some in sorted(causes.values(), key=lambda some: (some[0].is_wait, -_wall_ms(some))):
        cost = min(_wall_ms(some) / summary.kind.steps, unexplained)
        unexplained -= cost
        finding = _finding(summary, some, cost)
        is_a_slow_host = any([host] == finding.hosts for host in summary.slow_hosts)
        if summary.matters(cost) and not is_a_slow_host:
            yield finding


def _wall_ms(stalls: Sequence[_Stall]) -> float:
    return sum({s.step: s.excess_ms for s in sorted(stalls, key=lambda s: s.excess_ms)}.values())


def _finding(summary: StepSummary, stalls: Sequence[_Stall], cost: float) -> Finding:
    kind, worst = summary.kind, max(stalls, key=lambda stall: stall.excess_ms)
    steps, hosts = sorted({s.step for s in stalls}), sorted({s.host for s in stalls})
    hosts = hosts if len(hosts) < kind.hosts else []
    cause = source = None
    trouble = "odd steps"
    if worst.part == IDLE and worst.activity not in (Activity.OTHER_DEVICES, Activity.IN_PROGRAM):
        trouble, cause, source, phrase = host_work(_idle_parts(summary, stalls))
        where = f"No op runs then, while {listed(hosts) or 'the host'} {phrase}"
    elif worst.is_wait:
        trouble, where = "late peers", "That time is spent waiting for a worker that is late"
        if hosts := sorted({part.host for part in summary.parts} - {s.host for s in stalls}):
            where += f", and {listed(hosts)} did not wait"
    else:
        cause, source, where = _grown_op(summary, worst.part)
        if any(p.is_outlier and p.activity == Activity.COMPILING for p in summary.parts):
            trouble = "compiling"
            where += ". The host also traced a function anew, so that may be compiling"
    subject = f"{len(steps):,} of {kind.steps:,} {step_called(kind.name)}s ({listed(steps)}) take"
    if len(steps) == 1:
        subject = f"Step {steps[0]}, one of {kind.steps:,} {step_called(kind.name)}s, takes"
    alone = ", for this reason alone" if any(s.is_one_of_several for s in stalls) else ""
    return Finding(
        kind="outlier_step",
        cost_ms=cost,
        hosts=hosts,
        cause=cause,
        source=source,
        step=worst.step,
        confidence="firm" if cause else "tentative",
        text=f"{subject} {ms(_wall_ms(stalls) / len(steps))} longer than the typical "
        f"{ms(kind.step_ms)}{alone}. {where}. That comes to {summary.of_a_step(cost)}.",
        advice=advice(trouble, summary.framework),
    )


def _idle_parts(summary: StepSummary, stalls: Sequence[_Stall]) -> list[Part]:
    hosts, activity = {stall.host for stall in stalls}, stalls[0].activity
    return [p for p in summary.parts if p.is_outlier and p.host in hosts and p.activity == activity]


def _grown_op(summary: StepSummary, role: str) -> tuple[str | None, str | None, str]:
    """Its name and source, if one op has most of the growth, and a sentence."""
    growth = {op: op.exposed_ms - op.usual_ms for op in summary.ops if op.role == role}
    top = max(growth, key=growth.__getitem__, default=None)
    if top and growth[top] > sum(max(each, 0) for each in growth.values()) / 2:
        origin = f", from {top.source}" if top.source else ""
        return top.name, top.source, f"The time goes to the op {code(top.name)}{origin}"
    many = {Role.COMPUTE.value: "many ops", Role.TRANSFER.value: "copies"}
    return None, None, f"The time goes to {many.get(role, 'gaps between the ops of a program')}"
