"""What matching tells of a run's collectives, and of its hosts' clocks."""

import math
from typing import NamedTuple

import numpy as np

from xfleet.analysis._stragglers import Lockstep, lockstep_of
from xfleet.lockstep import Floats, Indices, greatest_by, members_of, numbered
from xfleet.measures import without_program_id
from xfleet.run import Run, per_run
from xfleet.xspace import PS_PER_MS


class CollectiveTotals(NamedTuple):
    """A row of the view `collectives`."""

    module: str | None
    name: str
    kind: str
    group_size: int | None
    bytes: int | None
    exposed_ps: int
    executions: int
    steps: int
    wait_ps: int | None = None
    transfer_ps: int | None = None
    bus_bytes_per_second: float | None = None
    last_host: str | None = None


class ClockOffset(NamedTuple):
    its_host: str
    clock_offset_ps: int


@per_run
def collectives(run: Run) -> list[CollectiveTotals]:
    if (lockstep := lockstep_of(run)) is None or not lockstep.recording.collectives:
        return []
    recording, meetings = lockstep.recording, lockstep.judgement.meetings
    names = [f"{without_program_id(each.module)} {each.name}" for each in recording.collectives]
    members = np.bincount(meetings.meeting + 1)[meetings.meeting + 1]
    longest_wait = greatest_by(meetings.meeting + 1, np.nan_to_num(meetings.wait))
    return [
        _totals(lockstep, rows, members[rows], longest_wait[rows])
        for rows in members_of(numbered(np.array(names))[recording.spans.collective])
    ]


def _totals(
    lockstep: Lockstep, rows: Indices, members: Indices, longest_wait: Floats
) -> CollectiveTotals:
    recording, meetings = lockstep.recording, lockstep.judgement.meetings
    spans, is_matched = recording.spans, meetings.is_matched[rows]
    # One kernel may serve several kinds. It goes by the one with the most exposed time.
    variants, variant = np.unique(spans.collective[rows], return_inverse=True)
    main = variants[np.bincount(variant, spans.exposed[rows]).argmax()]
    module, name, kind, _, group_size = recording.collectives[main]
    sizes = spans.bytes[rows]
    size = round(sizes.mean()) if np.isfinite(sizes).all() else None
    exposed_ps = round(spans.exposed[rows].sum() * PS_PER_MS)
    steps = len(np.unique(spans.step[rows]))
    totals = CollectiveTotals(module, name, kind, group_size, size, exposed_ps, len(rows), steps)
    if 2 * is_matched.sum() <= len(rows):
        return totals
    matched = rows[is_matched]
    wait, transfer = meetings.wait[matched], meetings.transfer[matched]
    # Groups that end together are matched as one, so only a pair or everyone is certain.
    if not group_size and members.max() in (2, len(recording.host)):
        group_size = int(members.max())
    rate, factor = None, _bus_factor(kind, group_size or math.nan)
    if totals.bytes and transfer.any() and factor > 0:
        # Weighted by size, since one kernel may carry many small messages and a few large.
        rates = sizes[is_matched] / np.maximum(transfer, 1e-9) * 1e3 * factor
        median = np.quantile(rates, 0.5, weights=sizes[is_matched], method="inverted_cdf")
        rate = float(f"{median:.6g}")
    # Not how often each came last, which chance decides where all come at once.
    host = recording.host[spans.worker[matched]]
    kept_waiting = np.bincount(host, longest_wait[is_matched] * (wait == 0))
    return totals._replace(
        group_size=group_size,
        wait_ps=round(wait.sum() * PS_PER_MS),
        transfer_ps=round(transfer.sum() * PS_PER_MS),
        bus_bytes_per_second=rate,
        last_host=lockstep.hosts[kept_waiting.argmax()] if kept_waiting.any() else None,
    )


def _bus_factor(kind: str, size: float) -> float:
    """How many times each member's links carry the message. NaN if that is not known."""
    return {
        "all-reduce": 2 * (size - 1) / size,
        "all-gather": size - 1,
        "reduce-scatter": size - 1,
        "all-to-all": (size - 1) / size,
        **dict.fromkeys(["permute", "broadcast", "send", "recv"], 1),
    }.get(kind, math.nan)


def clock_offsets(run: Run) -> list[ClockOffset]:
    """Of the hosts that the collectives could place."""
    if (lockstep := lockstep_of(run)) is None:
        return []
    offsets = zip(lockstep.hosts, lockstep.judgement.meetings.offsets * PS_PER_MS, strict=True)
    return [ClockOffset(host, round(ps)) for host, ps in offsets if abs(ps) < 2**63]
