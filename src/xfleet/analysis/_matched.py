"""The steps of one kind that a run's workers share, with their collectives matched."""

from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.lockstep import (
    Floats,
    Indices,
    Meetings,
    Recording,
    Spans,
    match_collectives,
    members_of,
)
from xfleet.measures import Fault
from xfleet.run import Run, StepKind, Worker, per_kind
from xfleet.xspace import Mask, Times


class Matched(NamedTuple):
    workers: list[Worker]  # The rows of the recording.
    steps: Times  # Its columns.
    rows: Indices  # Into the kind's `steps`, for each of its cells.
    recording: Recording
    meetings: Meetings


def compared_kind(run: Run) -> StepKind | None:
    """The main kind, or the whole capture if there is none. None if it cannot be trusted."""
    kind = run.main_kind or next(iter(run.kinds), None)
    return kind if kind and not kind.is_doubted else None


@per_kind
def matched(run: Run, kind: StepKind) -> Matched:
    frame = kind.steps
    row_of = np.full((len(kind.workers), kind.count), -1)
    row_of[frame.worker, kind.step_of_row] = np.arange(kind.samples)
    chosen, shared = _shared_steps(row_of >= 0)
    rows, steps = row_of[chosen][:, shared], kind.numbers[shared]
    workers = [kind.workers[at] for at in chosen]

    by_host = zero_ms_by_host(run)
    zero_ms = np.array([by_host[worker.host] for worker in workers])
    idle_ms = np.maximum(frame.period_ms - frame.work_ms - frame.blocked_ms, 0)
    spans = _shared_spans(kind.collectives.spans, chosen, steps, zero_ms)
    recording = Recording(
        host=np.unique([worker.host for worker in workers], return_inverse=True)[1],
        start=frame.start_ms[rows[:, 0]] + zero_ms,
        work=frame.work_ms[rows],
        blocked=frame.blocked_ms[rows],
        idle=idle_ms[rows],
        preparing=frame.preparing_ms[rows],
        collectives=kind.collectives.collectives,
        spans=_while_all_record(spans) if kind.is_whole_capture else spans,
        machine=_machines(run, workers),
        has_devices=kind.has_devices,
    )
    return Matched(workers, steps, rows, recording, match_collectives(recording))


def zero_ms_by_host(run: Run) -> dict[str, float]:
    """By the wall clocks, since that of the first host to begin."""
    first_ns = run.wall_clock_ns or 0
    return {host.name: ((host.wall_clock_ns or first_ns) - first_ns) / 1e6 for host in run.hosts}


def exposure(kind: StepKind, found: Matched) -> Floats:
    """Of each span, without the wait for a late profiler. That is in the longest of its step."""
    spans, exposed = found.recording.spans, found.recording.spans.exposed.copy()
    if kind.excused_ms is None:
        return exposed
    row = found.rows[spans.worker, spans.step]
    affected = np.flatnonzero(kind.excused_ms[row])
    affected = affected[np.argsort(-exposed[affected], kind="stable")]
    for rows in (affected[each] for each in members_of(row[affected])):
        left = kind.excused_ms[row[rows]] - np.cumsum(exposed[rows]) + exposed[rows]
        exposed[rows] -= left.clip(0, exposed[rows])
    return exposed


def job_size(run: Run) -> int:
    """How many ranks it has by its own account, or else by a gap in their numbers. 0 if unknown."""
    stated = max((host.world_size or 0 for host in run.hosts), default=0)
    numbered = max((host.rank or 0 for host in run.hosts), default=0) + 1
    return stated or (numbered if numbered > len(run.hosts) else 0)


def absent_ranks(run: Run) -> list[int]:
    """Those that the job has, and that have no profile."""
    ranks = job_size(run)
    present = {host.rank for host in run.hosts}
    if ranks <= len(run.hosts) or None in present:
        return []
    most = len(present) + 20  # A sentence names only the first few.
    return [rank for rank in range(min(ranks, most)) if rank not in present]


def absent_peers(run: Run, kind: StepKind) -> list[str] | None:
    """None if all are here. Else a wait for one would pass for a transfer, and these are known."""
    cut = {
        doubt.host for doubt in run.doubts if doubt.fault == Fault.DAMAGED_FILE or doubt.is_grave
    }
    communicating = (each for each in run.kinds if each.collectives.collectives)
    cut |= {host for each in communicating for host in each.hosts}.difference(kind.hosts)
    ranks, groups = job_size(run), kind.collectives
    names = [*map("rank-{}".format, absent_ranks(run))] if ranks else [*run.unread_hosts]
    is_short = ranks > len(run.hosts) or groups.largest_group > groups.members_recorded
    return [*names, *sorted(cut)] if names or cut or is_short else None


def _shared_steps(has: Mask) -> tuple[Indices, Mask]:
    """Hosts record different steps. One is left out only if it would leave the rest too few."""
    popular = 2 * has.sum(axis=0) >= has.sum(axis=0).max()
    order = np.argsort(-has[:, popular].sum(axis=1), kind="stable")
    shared, chosen = has[order[0]] & popular, []
    enough = max(min(thresholds.FEWEST_STEPS, (shared.sum() + 1) // 2), shared.sum() // 4)
    for worker in order:
        if (shared & has[worker]).sum() >= enough:
            shared = shared & has[worker]
            chosen.append(worker)
    return np.sort(chosen), shared


def _shared_spans(spans: Spans, workers: Indices, steps: Times, zero_ms: Floats) -> Spans:
    """Those of some workers and steps, renumbered, on the clock of the first host to begin."""
    kept = np.flatnonzero(np.isin(spans.worker, workers) & np.isin(spans.step, steps))
    worker, step = np.searchsorted(workers, spans.worker), np.searchsorted(steps, spans.step)
    # Each file keeps only so many, so not every worker has those of the later steps.
    cells = np.unique(step[kept] * len(workers) + worker[kept])
    present = np.bincount(cells // len(workers), minlength=1)
    kept = kept[present[step[kept]] == present.max()]
    spans = spans._replace(worker=worker, step=step).take(kept)
    shift = zero_ms[spans.worker]
    return spans._replace(start=spans.start + shift, end=spans.end + shift)


def _while_all_record(spans: Spans) -> Spans:
    """With no steps to go by, only the clocks show which executions some workers missed."""
    kept = np.ones(len(spans.start), bool)
    for rows in members_of(spans.collective):
        series = [rows[each] for each in members_of(spans.worker[rows])]
        if len(set(map(len, series))) > 1:
            began = max(spans.start[each[0]] for each in series)
            ended = min(spans.end[each[-1]] for each in series)
            shared = (spans.end[rows] > began) & (spans.start[rows] < ended)
            if len(set(np.bincount(spans.worker[rows], shared)) - {0}) == 1:
                kept[rows] = shared
    return spans.take(np.flatnonzero(kept))


def _machines(run: Run, workers: list[Worker]) -> Indices | None:
    """None unless there are several, and some of them hold several hosts."""
    machine_of = {device.worker: device.machine for device in run.devices}
    names = [machine_of.get(worker) or f"/{worker.host}" for worker in workers]
    is_shared = 1 < len(set(names)) < len({worker.host for worker in workers})
    return np.unique(names, return_inverse=True)[1] if is_shared else None
