"""What matching tells of a run's collectives, and of its hosts' clocks."""

import math
from typing import NamedTuple

import numpy as np

from xfleet.analysis._matched import Matched, absent_peers, compared_kind, matched
from xfleet.analysis._stragglers import lockstep_of
from xfleet.lockstep import Floats, Indices, greatest_by, members_of, numbered
from xfleet.measures import without_program_id
from xfleet.run import Run, StepKind, per_kind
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


def collectives(run: Run) -> list[CollectiveTotals]:
    return [totals for totals, _ in totals_in(run, kind)] if (kind := compared_kind(run)) else []


@per_kind
def totals_in(run: Run, kind: StepKind) -> list[tuple[CollectiveTotals, Indices]]:
    """Each with its spans. One kernel may serve several kinds, sizes and groups."""
    if not kind.collectives.collectives:
        return []
    found, is_complete = matched(run, kind), absent_peers(run, kind) is None
    spans, meeting = found.recording.spans, found.meetings.meeting + 1
    if not len(meeting):
        return []
    names = [
        f"{without_program_id(each.module)} {each.name} {each.kind} {each.group_size}"
        for each in found.recording.collectives
    ]
    # A meeting goes by its largest message, since those of an all-to-all differ.
    size = np.where(meeting > 0, greatest_by(meeting, np.nan_to_num(spans.bytes)), spans.bytes)
    size_class = np.log2(np.nan_to_num(size).clip(1)).astype(np.intp)
    members = np.bincount(meeting)[meeting]
    longest_wait = greatest_by(meeting, np.nan_to_num(found.meetings.wait))
    groups = members_of(numbered(numbered(np.array(names))[spans.collective], size_class))
    totals = (_totals(found, rows, members[rows], longest_wait[rows]) for rows in groups)
    return [
        (each if is_complete else each._replace(bus_bytes_per_second=None), rows)
        for each, rows in zip(totals, groups, strict=True)
    ]


def _totals(
    found: Matched, rows: Indices, members: Indices, longest_wait: Floats
) -> CollectiveTotals:
    recording, meetings = found.recording, found.meetings
    spans, is_matched = recording.spans, meetings.is_matched[rows]
    module, name, kind, _, group_size, _ = recording.collectives[spans.collective[rows[0]]]
    sizes = spans.bytes[rows]
    size = round(sizes.mean()) if np.isfinite(sizes).all() else None
    exposed_ps = round(spans.exposed[rows].sum() * PS_PER_MS)
    steps = len(np.unique(spans.step[rows]))
    totals = CollectiveTotals(module, name, kind, group_size, size, exposed_ps, len(rows), steps)
    if 2 * is_matched.sum() <= len(rows):
        return totals
    met = rows[is_matched]
    wait, transfer = meetings.wait[met], meetings.transfer[met]
    # Groups that end together are matched as one, so only a pair or everyone is certain.
    if not group_size and set(members[is_matched]) in ({2}, {len(recording.host)}):
        group_size = int(members[is_matched].max())
    rate, factor = None, _bus_factor(kind, group_size or math.nan)
    if totals.bytes and transfer.any() and factor > 0:
        rates = sizes[is_matched] / np.maximum(transfer, 1e-9) * 1e3 * factor
        rate = float(f"{np.quantile(rates, 0.5, method='inverted_cdf'):.6g}")
    # Not how often each came last, which chance decides where all come at once.
    host = recording.host[spans.worker[met]]
    kept_waiting = np.bincount(host, longest_wait[is_matched] * (wait == 0))
    last = found.workers[int((recording.host == kept_waiting.argmax()).argmax())]
    return totals._replace(
        group_size=group_size,
        wait_ps=round(wait.sum() * PS_PER_MS),
        transfer_ps=round(transfer.sum() * PS_PER_MS),
        bus_bytes_per_second=rate,
        last_host=last.host if kept_waiting.any() else None,
    )


def _bus_factor(kind: str, size: float) -> float:
    """How many times each member's links carry the message. NaN if that is not known."""
    return {
        "all-reduce": 2 * (size - 1) / size,
        "all-gather": size - 1,
        "reduce-scatter": size - 1,
        "all-to-all": (size - 1) / size,
        **dict.fromkeys(["permute", "broadcast", "reduce", "send", "recv"], 1),
    }.get(kind, math.nan)


def clock_offsets(run: Run) -> list[ClockOffset]:
    """Of the hosts that the collectives could place."""
    if (lockstep := lockstep_of(run)) is None:
        return []
    offsets = zip(lockstep.hosts, lockstep.judgement.meetings.offsets * PS_PER_MS, strict=True)
    return [ClockOffset(host, round(ps)) for host, ps in offsets if abs(ps) < 2**63]
