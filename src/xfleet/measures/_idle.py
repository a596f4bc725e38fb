"""Shares a device's idle time out among the things that its host was doing meanwhile."""

import numpy as np

from xfleet.measures._activities import Activity, Doing, Timeline
from xfleet.measures._intervals import Intervals, distinct_times, in_pieces
from xfleet.measures._plane_ops import rows_of_line
from xfleet.measures._plane_times import MOST_CELLS, PlaneTimes
from xfleet.xspace import Times

_MOST_DOINGS = 32  # Past it, the briefest are told apart only by their activity.
_PASSIVE = (Activity.WAITING, Activity.UNTRACED)


def idle_by_slot(
    worker: PlaneTimes, host: Timeline, any_worker: Intervals
) -> tuple[list[Doing], Times]:
    """A row for each doing, and a column for each slot of the worker's steps."""
    steps, plane_ops, step_edges = worker.steps, worker.plane_ops, worker.steps.edges
    programs = Intervals.of(*plane_ops.spans(rows_of_line(plane_ops.plane, "XLA Modules")))
    edges = distinct_times(step_edges, host.edges, *programs)
    edges = edges[slice(*np.searchsorted(edges, [steps.start[0], steps.end[-1] + 1]))]
    is_passive = np.array([doing.activity in _PASSIVE for doing in host.doings])

    in_program, for_others = np.zeros((2, 2 * steps.size + 1), np.int64)
    pieces = [(np.empty(0, np.int32), np.empty(0, np.intp), np.empty(0, np.int64))]
    for times in in_pieces(edges, overlap=1):
        length = np.diff(times)
        idle = length - worker.busy.between(times)
        label = host.label[np.searchsorted(host.edges, times[:-1], side="right") - 1]
        slot = np.searchsorted(step_edges, times[:-1], side="right")
        is_inside = programs.between(times) > 0
        np.add.at(in_program, slot[is_inside], idle[is_inside])
        idle[is_inside] = 0
        if any_worker is not worker.busy and (waits := is_passive[label] & (idle > 0)).any():
            all_idle = (length - any_worker.between(times))[waits]
            np.add.at(for_others, slot[waits], idle[waits] - all_idle)
            idle[waits] = all_idle
        pieces.append((label[idle > 0], slot[idle > 0], idle[idle > 0]))
    label, slot, idle = map(np.concatenate, zip(*pieces, strict=True))

    totals = np.bincount(label, idle, len(host.doings))
    most = min(_MOST_DOINGS, MOST_CELLS // len(in_program), np.count_nonzero(totals))
    detailed = set(np.argsort(-totals, kind="stable")[:most].tolist())
    rows = {Doing(Activity.IN_PROGRAM): 0, Doing(Activity.OTHER_DEVICES): 1}
    row_of_label = [
        rows.setdefault(doing if index in detailed else Doing(doing.activity), len(rows))
        if totals[index]
        else 0
        for index, doing in enumerate(host.doings)
    ]
    cells = np.zeros((len(rows), len(in_program)), np.int64)
    cells[:2] = in_program, for_others
    np.add.at(cells.ravel(), np.array(row_of_label)[label] * cells.shape[1] + slot, idle)
    return list(rows), cells
