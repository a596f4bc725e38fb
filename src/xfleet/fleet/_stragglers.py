"""Which hosts hold the others up."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from xfleet.fleet._causes import UNEXPLAINED, find_causes
from xfleet.fleet._lateness import FEWEST_HOSTS, FEWEST_STEPS, Late, late_hosts
from xfleet.fleet._statistics import lower_median
from xfleet.fleet._step_times import (
    StepTimes,
    caveats,
    check_run,
    lateness,
    load_step_times,
    runs_of,
)
from xfleet.fleet._views import Fleet


@dataclass(frozen=True)
class Straggler:
    """A host that holds the others up."""

    run: str
    host: str
    share_of_steps: float
    """In which it is late, from 0 to 1."""
    cost_ms: float
    """The time that it costs a step, on average."""
    step_ms: float
    cause: str


@dataclass(frozen=True)
class Stragglers:
    """The stragglers of some runs."""

    rows: list[Straggler]
    """Within each run, the costliest first."""
    findings: list[str]
    """In sentences: the same, and the runs that are healthy or too small to judge."""


def find_stragglers(fleet: Fleet, run: str | None = None) -> Stragglers:
    """In one run, or in all."""
    if run is not None:
        check_run(fleet, run)
    found = [examine(fleet, load_step_times(fleet, r)) for r in ([run] if run else runs_of(fleet))]
    return Stragglers(
        [row for each in found for row in each.rows],
        [finding for each in found for finding in each.findings],
    )


def examine(fleet: Fleet, times: StepTimes) -> Stragglers:
    if obstacle := _obstacle(times):
        return Stragglers([], [f"Cannot tell which host is slow in {times.run}: {obstacle}."])
    late, doubts = find_late(times), [*caveats(fleet, times), *_unjudged(fleet, times)]
    if not late:
        size = f"{len(times.hosts):,} hosts, {len(times.steps):,} steps"
        return Stragglers([], [f"No host holds up {times.run} ({size}).", *doubts])

    causes = find_causes(fleet, times, late)
    step_ms = round(float(np.nanmedian(times.period)), 3)
    rows = [
        Straggler(
            times.run, host, round(each.share, 3), round(each.cost_ms, 3), step_ms, causes[host]
        )
        for host, each in sorted(late.items(), key=lambda item: -item[1].cost_ms)
    ]
    findings = [*map(_sentence, rows[:5])]
    if len(rows) > 5:
        findings.append(f"{len(rows) - 5:,} more hosts hold up {times.run}.")
    return Stragglers(rows, findings + doubts)


def find_late(times: StepTimes) -> dict[str, Late]:
    if _obstacle(times):
        return {}
    step_ms = float(np.nanmedian(times.period))
    found: dict[str, Late] = {}
    lags = lateness(times)
    for lag in lags:
        for index, late in late_hosts(lag, step_ms).items():
            found.setdefault(times.hosts[index], late)
    # Noisy ops can drown a stall that is plain in the idle time. It counts if the others wait.
    for index, late in late_hosts(times.idle - lower_median(times.idle), step_ms).items():
        cost_ms = float(lags[0][index, late.steps].mean()) * late.share
        if late.share < 0.5 and cost_ms > late.cost_ms / 2:
            found.setdefault(times.hosts[index], late._replace(cost_ms=cost_ms))
    return found


def _obstacle(times: StepTimes) -> str | None:
    if not len(times.steps):
        return (
            "it has no steps; mark them with StepTraceAnnotation or tf.profiler.experimental.Trace"
        )
    if (hosts := int(np.isfinite(times.duration).sum(axis=0).max())) < FEWEST_HOSTS:
        return f"too few hosts share its steps ({hosts}; it takes {FEWEST_HOSTS})"
    if len(times.steps) < FEWEST_STEPS:
        return f"too few steps ({len(times.steps)}; it takes {FEWEST_STEPS})"
    return None


def _unjudged(fleet: Fleet, times: StepTimes) -> Iterator[str]:
    counts = np.isfinite(times.duration).sum(axis=1)
    judged = {
        host for host, steps in zip(times.hosts, counts, strict=True) if steps >= FEWEST_STEPS
    }
    hosts = {entry.host for entry in fleet._catalog.current.values() if entry.run == times.run}
    if others := sorted(filter(None, hosts - judged)):
        more = f" and {len(others) - 5:,} more" if len(others) > 5 else ""
        yield f"Too few steps to judge in {times.run}: {', '.join(others[:5])}{more}."


def _sentence(row: Straggler) -> str:
    cause = (
        "no op or annotation shows why" if row.cause == UNEXPLAINED else f"the cause is {row.cause}"
    )
    return (
        f"{row.host} holds up {row.run} in {row.share_of_steps:.0%} of steps, "
        f"costing {row.cost_ms:,.1f} ms of each {row.step_ms:,.1f} ms step: {cause}."
    )
