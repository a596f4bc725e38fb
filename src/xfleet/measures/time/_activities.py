"""What a host was doing at each instant, which is why its devices sat idle then."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import (
    NO_SPANS,
    Intervals,
    Labelled,
    Rows,
    distinct_times,
    in_pieces,
)
from xfleet.measures._search import counts_until
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_line
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import Steps
from xfleet.measures.time._host_spans import HostSpans
from xfleet.measures.time._plane_times import MOST_CELLS, PlaneTimes
from xfleet.xspace import PS_PER_MS, Mask, Times

_VAGUE_LAYERS = 3  # The spans of the first layers of activity say no more than the cause does.
_TIME_ZERO = np.zeros(1, np.int64)
_CELLS_AT_A_TIME = 1 << 17
_MOST_DOINGS = 64  # Past it, the briefest are told apart only by their activity.


class Activity(StrEnum):
    UNTRACED = "untraced"
    PYTHON = "python"  # The user's code, of no known purpose.
    DISPATCH = "dispatch"
    WAITING = "waiting"  # For a result or a copy, or in a span that is named so.
    OTHER_HOSTS = "other hosts"  # In a collective on the CPU.
    CHECKPOINT = "checkpoint"
    INPUT = "input"
    ALLOCATION = "allocation"  # And the rest of a runtime's warming up.
    COMPILING = "compiling"
    PROFILER = "profiler"
    OTHER_DEVICES = "other devices"
    IN_PROGRAM = "inside a program"  # Or between two kernels that were both queued.


NOT_THE_HOSTS = (Activity.OTHER_DEVICES, Activity.IN_PROGRAM)  # The host does not cause these.
_PASSIVE = (Activity.WAITING, Activity.UNTRACED)


class Sync(NamedTuple):
    """A place where the host waits for its device."""

    call: str | None = None
    """Such as `cudaStreamSynchronize`."""
    op: str | None = None
    """The framework's op that makes the call, such as `aten::item`."""
    within: str | None = None
    """The annotation around it."""
    source: str | None = None


class Doing(NamedTuple):
    activity: Activity
    cause: str | None = None
    """What the main thread is in: an annotation, else a wait, a call or a function."""
    detail: str | None = None
    """The span that showed the activity."""
    source: str | None = None
    """The user's function that the main thread is in, as `file:line`."""
    sync: Sync = Sync()
    """The one that it is in, or without which the device would have had work queued meanwhile."""


class Timeline(NamedTuple):
    """From each of the `edges` to the next, the host is doing `doings[label]`."""

    edges: Times
    label: NDArray[np.int32]
    doings: list[Doing]
    sync_spans: Labelled = NO_SPANS  # Into `syncs`.
    syncs: Sequence[Sync] = ()

    def spans_of(self, activity: Activity) -> Intervals:
        is_match = np.array([doing.activity == activity for doing in self.doings])[self.label[:-1]]
        return Intervals.of(self.edges[:-1][is_match], self.edges[1:][is_match])


def host_timeline(
    host: PlaneOps | None, planes: Sequence[PlaneOps], launches: Launches, steps: Steps
) -> Timeline:
    """`steps` are the host's own."""
    if host is None:
        return Timeline(_TIME_ZERO, np.zeros(1, np.int32), [Doing(Activity.UNTRACED)])
    spans = HostSpans(host, planes, launches, steps)
    syncs = spans.syncs()
    around = np.full((4, len(syncs.start)), -1, np.int32)  # The kinds of each sync's `Sync`.
    if len(syncs.start):  # Before the layers take their room.
        spans.anywhere(names.FRAMEWORK_OP.match).paint(syncs.start, around[1])
    calls = spans.on_main(spans.is_runtimes)
    compiling = spans.anywhere(names.COMPILING_SPAN.fullmatch)
    loading = NO_SPANS
    if not steps.is_serving:  # An engine has no input to wait for.
        loading = spans.named_like(names.INPUT_WORD.search, precedes_work=True)
    # In each list, a later layer covers the earlier ones.
    activities = [
        (Activity.PYTHON, spans.on_main(spans.is_users)),
        (Activity.DISPATCH, spans.between_launches()),
        (Activity.DISPATCH, spans.framework),
        (Activity.WAITING, waits := spans.named_like(names.WAITING_WORD.search)),
        (Activity.OTHER_HOSTS, spans.collectives()),
        (Activity.WAITING, syncs),
        (Activity.DISPATCH, spans.anywhere(names.EXECUTING_SPAN.search, besides_main=True)),
        (Activity.ALLOCATION, spans.warming_up()),
        (Activity.WAITING, spans.blocking_calls()),  # Also those of a backward pass.
        (Activity.PYTHON, spans.anywhere(names.TF_PYTHON_SPAN.search)),
        (Activity.INPUT, loading),
        (Activity.INPUT, spans.anywhere(names.LOADING_SPAN.search)),
        (Activity.CHECKPOINT, spans.named_like(names.CHECKPOINT_WORD.search)),
        (Activity.CHECKPOINT, spans.anywhere(names.SAVING_SPAN.search)),
        (Activity.COMPILING, calls.around(compiling)),  # Tracing has no span of its own.
        (Activity.COMPILING, compiling),
        (Activity.PROFILER, spans.profiling()),
    ]
    functions, annotations = spans.users_functions(), spans.annotations()
    causes = [functions, calls, waits, syncs, annotations]
    layers = [*(layer for _, layer in activities), *causes]
    edges = distinct_times(_TIME_ZERO, *(times for each in layers for times in each[:2]))

    numbers: dict[tuple[int, ...], int] = {}
    pieces = []
    for times in in_pieces(edges):
        # The number of the activity's layer, and then kinds of event. -1 is none.
        layer_of, cause, detail, function = columns = np.full((4, len(times)), -1, np.int32)
        for number, (_, layer) in enumerate(activities):
            layer_of[layer.paint(times, detail)] = number
        detail[layer_of < _VAGUE_LAYERS] = -1
        for layer in causes:
            layer.paint(times, cause)
        functions.paint(times, function)
        changes = np.append(True, (columns[:, 1:] != columns[:, :-1]).any(axis=0))
        pieces.append((times[changes], _numbered(columns[:, changes], numbers)))
    doings = [
        Doing(
            activities[number][0] if number >= 0 else Activity.UNTRACED,
            spans.name_of(cause),
            spans.name_of(detail),
            spans.source_of(function),
        )
        for number, cause, detail, function in numbers
    ]
    edges, label = map(np.concatenate, zip(*pieces, strict=True))
    for row, layer in [(0, syncs), (2, annotations), (3, functions)]:
        layer.paint(syncs.start, around[row])
    distinct, place = np.unique(around, axis=1, return_inverse=True)
    places = [
        Sync._make([*map(spans.name_of, kinds), spans.source_of(at)]) for *kinds, at in distinct.T
    ]
    return Timeline(edges, label, doings, syncs._replace(label=place.astype(np.int32)), places)


def _numbered(columns: NDArray[np.int32], numbers: dict[tuple[int, ...], int]) -> NDArray[np.int32]:
    """Gives equal columns one number, adding those that are new to `numbers`."""
    rows = np.ascontiguousarray(columns.T)
    row_type = pa.binary(4 * rows.itemsize)
    as_bytes = pa.Array.from_buffers(row_type, len(rows), [None, pa.py_buffer(rows)])
    encoded = as_bytes.dictionary_encode()
    distinct = np.frombuffer(encoded.dictionary.buffers()[1], np.int32, len(encoded.dictionary) * 4)
    keys = map(tuple, distinct.reshape(-1, 4).tolist())
    found = [numbers.setdefault(key, len(numbers)) for key in keys]
    return np.array(found, np.int32).take(np.asarray(encoded.indices, np.intp))


class IdleTime(NamedTuple):
    """A worker's, by what its host was doing. Few slots have more than one of those."""

    doings: list[Doing]
    slots: int
    cells: Rows  # Ascending: a doing times `slots`, plus a slot.
    ps: Times

    def by_slot(self) -> Iterator[Times]:
        """A row for each doing, and a column for each slot. They come a few rows at a time."""
        size = len(self.doings) * self.slots
        at_a_time = max(_CELLS_AT_A_TIME // self.slots, 1) * self.slots
        for first in range(0, size, at_a_time):
            times = np.zeros(min(at_a_time, size - first), np.int64)
            own = slice(*np.searchsorted(self.cells, [first, first + len(times)]))
            times[self.cells[own] - first] = self.ps[own]
            yield times.reshape(-1, self.slots)

    def spent_on(self, *activities: Activity) -> Times:
        """In each slot."""
        is_chosen = np.array([doing.activity in activities for doing in self.doings])
        doing, slot = np.divmod(self.cells, self.slots)
        times = np.zeros(self.slots, np.int64)
        np.add.at(times, slot, self.ps * is_chosen[doing])
        return times


def idle_time(
    worker: PlaneTimes, host: Timeline, any_worker: Intervals, launches: Launches
) -> IdleTime:
    steps, plane_ops, step_edges = worker.steps, worker.plane_ops, worker.steps.edges
    programs = Intervals.of(*plane_ops.spans(rows_of_line(plane_ops.plane, names.MODULE_LINE)))
    programs = Intervals.union([programs, launches.gaps_in_queue(plane_ops)])
    draining = _Draining(host.sync_spans, worker.busy)
    edges = distinct_times(step_edges, host.edges, *programs, *host.sync_spans[:2])
    edges = edges[slice(*np.searchsorted(edges, [steps.start[0], steps.end[-1] + 1]))]
    is_passive = np.array([doing.activity in _PASSIVE for doing in host.doings])
    is_waiting, is_blocked = (
        np.array([doing.activity == activity for doing in host.doings])
        for activity in (Activity.WAITING, Activity.OTHER_HOSTS)
    )

    in_program, for_others = np.zeros((2, 2 * steps.size + 1), np.int64)
    pieces = [(np.empty(0, np.int64), np.empty(0, np.intp), np.empty(0, np.int64))]
    places = len(host.syncs) + 1  # A label is a doing times this, plus its sync counted from 1.
    for times in in_pieces(edges, overlap=1):
        length = np.diff(times)
        idle = length - worker.busy.between(times)
        label = host.label[counts_until(host.edges, times[:-1]) - 1]
        slot = counts_until(step_edges, times[:-1])
        is_inside = programs.between(times) > 0
        np.add.at(in_program, slot[is_inside], idle[is_inside])
        idle[is_inside] = 0
        if any_worker is not worker.busy and (waits := is_passive[label] & (idle > 0)).any():
            all_idle = (length - any_worker.between(times))[waits]
            np.add.at(for_others, slot[waits], idle[waits] - all_idle)
            idle[waits] = all_idle
        (at,) = np.nonzero(idle > 0)
        sync, for_sync = draining.blame(times[at], idle[at], is_waiting[label[at]])
        for_sync[is_blocked[label[at]]] = 0
        plain, due = places * label[at].astype(np.int64), for_sync > 0
        pieces.append((plain, slot[at], idle[at] - for_sync))
        pieces.append(((plain + sync + 1)[due], slot[at][due], for_sync[due]))
    label, slot, idle = map(np.concatenate, zip(*pieces, strict=True))

    encoded = pa.array(label).dictionary_encode()  # Which, unlike NumPy, need not sort them all.
    labels, rank = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
    which = rank.take(encoded.indices.to_numpy())
    totals = np.bincount(which, idle, len(labels))
    most = min(_MOST_DOINGS, MOST_CELLS // len(in_program))
    detailed = set(np.argsort(-totals, kind="stable")[:most].tolist())
    rows = {Doing(Activity.IN_PROGRAM): 0, Doing(Activity.OTHER_DEVICES): 1}
    row_of_label, syncs = np.zeros(len(labels), np.intp), [Sync(), *host.syncs]
    for index in np.flatnonzero(totals).tolist():
        doing, sync = host.doings[labels[index] // places], syncs[labels[index] % places]
        doing = doing if index in detailed else Doing(doing.activity)
        is_kept = index in detailed or len(rows) < 2 * most
        row_of_label[index] = rows.setdefault(
            doing._replace(sync=sync) if is_kept else doing, len(rows)
        )
    cells = np.zeros((len(rows), len(in_program)), np.int64)
    cells[:2] = in_program, for_others
    np.add.at(cells.ravel(), row_of_label[which] * cells.shape[1] + slot, idle)
    return IdleTime(list(rows), len(in_program), np.flatnonzero(cells), cells[cells != 0])


class _Draining:
    """A sync lets a device's queue run empty. Had the host gone on, it would be ahead by as long
    as it waited, and the device would have had work for that much of the idle time that follows."""

    def __init__(self, syncs: Labelled, busy: Intervals) -> None:
        self._syncs, self._busy = syncs, busy
        waited, moment = busy.within(*syncs[:2]), int(thresholds.DRAINED_WITHIN_MS * PS_PER_MS)
        is_drained = 4 * busy.within(syncs.end, syncs.end + moment) < 3 * moment
        drains = is_drained & (waited > thresholds.LONGEST_USUAL_CALL_MS * PS_PER_MS)
        self._drains, self._lead = syncs.only(drains), waited[drains]

    def blame(self, times: Times, idle: Times, is_waiting: Mask) -> tuple[Times, Times]:
        """For idle stretches that begin at those times: the sync, and how much is due to it."""
        sync, due = np.full(len(times), -1, np.int32), np.zeros(len(times), np.int64)
        last = counts_until(self._drains.end, times) - 1
        after, last = last >= 0, last[last >= 0]
        since = self._drains.end[last]
        idle_since = times[after] - since - self._busy.within(since, times[after])
        sync[after], due[after] = (
            self._drains.label[last],
            (self._lead[last] - idle_since).clip(0, idle[after]),
        )
        inside = self._syncs.paint(times, sync)
        return sync.astype(np.int64), np.where(inside, idle * is_waiting, due)
