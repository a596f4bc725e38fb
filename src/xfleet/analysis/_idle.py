"""Why the devices sit idle in an ordinary step: the host's work, or its syncs."""

from collections.abc import Iterator, Sequence

from xfleet import thresholds
from xfleet.analysis._breakdown import Breakdown, breakdowns
from xfleet.analysis._finding import Finding
from xfleet.analysis._fix import Fix, Selection
from xfleet.analysis._parts import HostWork, Timed, host_work
from xfleet.analysis._statistics import ranked
from xfleet.measures import IDLE, NOT_THE_HOSTS, Activity, Role
from xfleet.run import Part, Run

# All of them, since one right behind another shows only once that is gone.
_SYNCS = Selection([Role.WAIT, Role.HOST], [Activity.WAITING])


def host_bound(run: Run) -> Iterator[Finding]:
    """The devices sit idle, and what the host does meanwhile."""
    for step in breakdowns(run):
        idle = _idle_parts(step)
        # After a sync, any job has to launch again from nothing. That is the sync's doing.
        refilling = (Activity.WAITING, Activity.DISPATCH)
        own = [part for part in idle if not (part.sync.call and part.activity in refilling)]
        besides_syncs = 2 * _ms(own) < _ms(idle)
        if not step.matters(cost := _ms(idle := own if besides_syncs else idle)):
            continue
        activities = [
            host_work([part for part in idle if part.activity == activity])
            for activity, ms in ranked((part.activity, part.ms) for part in idle)
            if ms > thresholds.ACTIVITY_WORTH_NAMING * cost
        ]
        top, hosts = activities[0], len(step.kind.hosts)
        longest = max((p for p in idle if p.activity == top.activity), key=lambda part: part.ms)
        by_host = ranked((part.worker.host, part.ms) for part in idle)
        idlest = [host for host, ms in by_host if ms > thresholds.UNEVEN_IDLE * cost / hosts]
        is_passive = top.activity in (Activity.UNTRACED, Activity.WAITING, Activity.OTHER_HOSTS)
        yield Finding(
            kind="host_bound",
            reason=top.reason,
            step_name=step.kind.name,
            cost_ms=cost,
            cause=top.cause.name if top.cause else None,
            source=top.source,
            step=longest.step,
            confidence="tentative" if is_passive or top.is_a_guess else "firm",
            fix=_without(step, top),
            evidence={
                "activities": activities,
                "has_devices": step.kind.has_devices,
                "without_hosts": step.slow_hosts,
                "besides_syncs": besides_syncs,
                "idlest_hosts": idlest,
                "may_wait_for_peers": is_passive
                and hosts > 1
                and top.activity != Activity.OTHER_HOSTS,
                "shown_on": longest.worker.host,
            },
        )


def _without(step: Breakdown, work: HostWork) -> Fix:
    """One piece of the user's code, if that is most of it. Else the whole activity."""
    span = work.within if work.activity == Activity.PYTHON or work.in_optimizer else None
    if not (span and 2 * span.ms > work.ms):
        change = step.change(Selection([Role.HOST, Role.WAIT], [work.activity]))
        return Fix("gone", [change], work.ms, {"activity": work.activity})
    change = step.change(Selection([Role.HOST, Role.WAIT], name=span.name))
    return Fix("gone", [change], span.ms, {"name": span.name})


def syncs(run: Run) -> Iterator[Finding]:
    """The host waits for its devices, so it cannot queue their next work in time."""
    for step in breakdowns(run):
        idle = [part for part in _idle_parts(step) if part.sync.call]
        if not step.matters(cost := _ms(idle)):
            continue
        places = ranked((part.sync, part.ms) for part in idle)
        sync, ms = places[0]
        there = [part for part in idle if part.sync == sync]
        blocked_ms = _ms([part for part in there if part.activity == Activity.WAITING])
        is_blocked, longest = 2 * blocked_ms > ms, max(there, key=lambda part: part.ms)
        afterwards = (
            None if is_blocked else host_work([p for p in there if p.activity != Activity.WAITING])
        )
        # With its own device idle, the host waits for something that the profile lacks.
        is_a_guess = afterwards.is_a_guess if afterwards else "Memcpy" not in str(sync.call)
        yield Finding(
            kind="sync",
            reason="blocked" if is_blocked else "drained",
            step_name=step.kind.name,
            cost_ms=cost,
            cause=sync.call if is_blocked else sync.op or sync.call,
            source=sync.source,
            step=longest.step,
            confidence="tentative" if is_a_guess else "firm",
            fix=Fix("no_sync", [step.change(_SYNCS)]),
            evidence={
                "sync": sync,
                "sync_ms": ms,
                "blocked": Timed(str(sync.call), blocked_ms) if is_blocked else None,
                "afterwards": afterwards,
                "other_syncs": len(places) - 1,
                "has_devices": step.kind.has_devices,
                "without_hosts": step.slow_hosts,
                "shown_on": longest.worker.host,
            },
        )


def _idle_parts(step: Breakdown) -> list[Part]:
    """Those that the job's host causes."""
    others = {*NOT_THE_HOSTS, Activity.PROFILER}
    if step.slow_hosts:  # Their findings have the wait for them.
        others.add(Activity.OTHER_HOSTS)
    return [part for part in step.usual_parts if part.part == IDLE and part.activity not in others]


def _ms(parts: Sequence[Part]) -> float:
    return sum(part.ms for part in parts)
