"""What a host was doing at each instant, which is why its devices sat idle then."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from xfleet.measures._intervals import NO_SPANS, Intervals, Labelled, distinct_times, in_pieces
from xfleet.measures._sweep import SpanType, Sweep
from xfleet.measures.ops._plane_ops import PlaneOps, new_tally, rows_of_kinds, rows_of_line, swept
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._user_code import frame_of
from xfleet.measures.time._plane_times import MOST_CELLS, PlaneTimes
from xfleet.xspace import MAX_PS, Line, Times

_VAGUE_LAYERS = 2  # The spans of the first layers of activity say no more than the cause does.
_LONGEST_NAME = 80
_TIME_ZERO = np.zeros(1, np.int64)
_OF_THE_USER = {SpanType.ANNOTATION, SpanType.PYTHON}
_OF_THE_RUNTIME = {SpanType.RUNTIME, SpanType.OP}
_MOST_DOINGS = 32  # Past it, the briefest are told apart only by their activity.


class Activity(StrEnum):
    UNTRACED = "untraced"
    PYTHON = "python"  # The user's code, of no known purpose.
    DISPATCH = "dispatch"
    WAITING = "waiting"  # For a result, or for other hosts.
    CHECKPOINT = "checkpoint"
    INPUT = "input"
    COMPILING = "compiling"
    OTHER_DEVICES = "other devices"
    IN_PROGRAM = "inside a program"


NOT_THE_HOSTS = (Activity.OTHER_DEVICES, Activity.IN_PROGRAM)  # The host does not cause these.
_PASSIVE = (Activity.WAITING, Activity.UNTRACED)


class Doing(NamedTuple):
    activity: Activity
    cause: str | None = None
    """What the main thread is in: an annotation, else a wait, a call or a function."""
    detail: str | None = None
    """The span that showed the activity."""
    source: str | None = None
    """The user's function that the main thread is in, as `file:line`."""


class Timeline(NamedTuple):
    """From each of the `edges` to the next, the host is doing `doings[label]`."""

    edges: Times
    label: NDArray[np.int32]
    doings: list[Doing]

    def spans_of(self, activity: Activity) -> Intervals:
        is_match = np.array([doing.activity == activity for doing in self.doings])[self.label[:-1]]
        return Intervals.of(self.edges[:-1][is_match], self.edges[1:][is_match])


def host_timeline(host: PlaneOps | None) -> Timeline:
    if host is None:
        return Timeline(_TIME_ZERO, np.zeros(1, np.int32), [Doing(Activity.UNTRACED)])
    spans = _HostSpans(host)
    calls = spans.on_main(spans.is_runtimes)
    compiling = spans.anywhere(names.COMPILING_SPAN.fullmatch)
    # In each list, a later layer covers the earlier ones.
    activities = [
        (Activity.PYTHON, spans.on_main(spans.is_users)),
        (Activity.DISPATCH, spans.framework),
        (Activity.WAITING, waits := spans.on_main(spans.is_wait)),
        (Activity.DISPATCH, spans.anywhere(names.EXECUTING_SPAN.search, besides_main=True)),
        (Activity.PYTHON, spans.anywhere(names.TF_PYTHON_SPAN.search)),
        (Activity.INPUT, spans.named_like(names.INPUT_WORD.search)),
        (Activity.INPUT, spans.anywhere(names.TF_INPUT_SPAN.search)),
        (Activity.CHECKPOINT, spans.named_like(names.CHECKPOINT_WORD.search)),
        (Activity.CHECKPOINT, spans.anywhere(names.SAVING_SPAN.search)),
        (Activity.COMPILING, calls.around(compiling)),  # Tracing has no span of its own.
        (Activity.COMPILING, compiling),
    ]
    functions = spans.users_functions()
    causes = [functions, calls, waits, spans.annotations()]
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
    return Timeline(edges, label, doings)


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


class _HostSpans:
    """Finds spans by what they are. Each is labelled with its kind."""

    def __init__(self, host: PlaneOps) -> None:
        self._host, self._kinds = host, host.plane.kinds
        self._main = [host.main_line] if host.main_line else []
        self._types: list[int] = host.span_types.tolist()
        # A launch is named after its kernel, which we never look for, and is slow to search.
        self._short_names = [
            "" if names.is_launch(kind) else kind.name[-_LONGEST_NAME:] for kind in self._kinds
        ]
        self._frames = [frame_of(kind.name) for kind in self._kinds]
        # What a framework calls is not the user's, however its files are named.
        self._frame_types = [frame.type if frame else SpanType.MARKER for frame in self._frames]

    def name_of(self, kind: int) -> str | None:
        if kind < 0:
            return None
        op = self._host.op_of_kind[kind]
        return self._host.ops[op].name if op >= 0 else self._kinds[kind].name

    def source_of(self, kind: int) -> str | None:
        frame = self._frames[kind] if kind >= 0 else None
        return frame.source if frame else None

    def is_users(self, kind: int) -> bool:
        return self._types[kind] in _OF_THE_USER

    def is_runtimes(self, kind: int) -> bool:
        return self._types[kind] in _OF_THE_RUNTIME

    def is_wait(self, kind: int) -> bool:
        name = self._kinds[kind].name
        has_wait_name = self.is_users(kind) and names.WAITING_WORD.search(name)
        return bool(has_wait_name or names.FETCHING_SPAN.search(name))

    def named_like(self, search: Callable[[str], object]) -> Labelled:
        """The user's annotations and functions. Those inside the framework are its own.

        One with a whole step in it, such as `train_and_save`, is the loop, whatever it is called.
        """

        def matches(kind: int) -> bool:
            if frame := self._frames[kind]:
                return frame.type == SpanType.PYTHON and bool(search(frame.function))
            is_annotation = self._types[kind] == SpanType.ANNOTATION
            return bool(is_annotation and search(self._kinds[kind].name))

        plane = self._host.plane
        rows = rows_of_kinds(plane, self._chosen_on_main(matches), self._main)
        if not len(rows):
            return NO_SPANS
        start, end = self._host.spans(rows)
        first_step = np.searchsorted(self._steps.start, start)
        kept = np.append(self._steps.end, MAX_PS + 1)[first_step] > end
        found = Labelled.outermost(start[kept], end[kept], plane.kind[rows[kept]])
        return found.only(~self.framework.paint(found.start, found.label.copy()))

    @cached_property
    def framework(self) -> Labelled:
        """When the main thread is in the framework's Python, or its runtime."""
        return self.on_main(
            lambda k: self._frame_types[k] == SpanType.RUNTIME or self.is_runtimes(k)
        )

    def on_main(self, is_chosen: Callable[[int], bool]) -> Labelled:
        return self._outermost(self._chosen_on_main(is_chosen), self._main)

    def anywhere(self, search: Callable[[str], object], *, besides_main: bool = False) -> Labelled:
        """On any thread but tf.data's own, which work ahead and hold nothing up."""
        lines = [
            line
            for line in self._host.lines
            if not (besides_main and line in self._main)
            if not line.name.startswith(names.TF_DATA_THREAD) or names.TF_DATA_CONSUMER in line.name
        ]
        return self._outermost([bool(search(name)) for name in self._short_names], lines)

    def annotations(self) -> Labelled:
        types = self._host.span_types
        is_annotation = types == SpanType.ANNOTATION
        span_types = np.where(is_annotation | (types == SpanType.RUNTIME), types, SpanType.MARKER)
        return self._innermost(is_annotation.tolist(), span_types.tolist())

    def users_functions(self) -> Labelled:
        return self._innermost(
            [each == SpanType.PYTHON for each in self._frame_types], self._frame_types
        )

    @cached_property
    def _kinds_on_main(self) -> list[int]:
        counts = (np.bincount(self._host.plane.kind[line.rows]) for line in self._main)
        return next((np.flatnonzero(each).tolist() for each in counts), [])

    def _chosen_on_main(self, is_chosen: Callable[[int], bool]) -> list[bool]:
        chosen = np.zeros(len(self._kinds), bool)
        chosen[self._kinds_on_main] = list(map(is_chosen, self._kinds_on_main))
        return list(chosen & ~self._host.is_aggregate)

    @cached_property
    def _steps(self) -> Labelled:
        return self.on_main(lambda kind: names.is_whole_step(self._kinds[kind]))

    def _outermost(self, chosen: Sequence[bool], lines: list[Line]) -> Labelled:
        if not any(chosen):
            return NO_SPANS
        rows = rows_of_kinds(self._host.plane, chosen & ~self._host.is_aggregate, lines)
        return Labelled.outermost(*self._host.spans(rows), self._host.plane.kind[rows])

    def _innermost(self, chosen: Sequence[bool], span_types: Sequence[SpanType]) -> Labelled:
        if not any(chosen[kind] for kind in self._kinds_on_main):
            return NO_SPANS
        plane, rows = self._host.plane, self._main[0].rows
        labels = np.where(chosen, np.arange(len(chosen)), -1).astype(np.int32)
        tally = new_tally(len(labels))
        sweep = Sweep(labels, np.array(span_types, np.uint8), NO_SPANS.start, tally)
        pieces = swept(sweep, plane.start_ps[rows], plane.duration_ps[rows], plane.kind[rows])
        start, end, label = np.hstack([np.array(piece[:3]) for piece in pieces])
        return Labelled(start, end, label.astype(np.int32))


def idle_by_slot(
    worker: PlaneTimes, host: Timeline, any_worker: Intervals
) -> tuple[list[Doing], Times]:
    """Splits a worker's idle time by what its host was doing: a row each, with a column a slot."""
    steps, plane_ops, step_edges = worker.steps, worker.plane_ops, worker.steps.edges
    programs = Intervals.of(*plane_ops.spans(rows_of_line(plane_ops.plane, names.MODULE_LINE)))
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
    row_of_label = np.zeros(len(host.doings), np.intp)
    for index in np.flatnonzero(totals).tolist():
        doing = host.doings[index] if index in detailed else Doing(host.doings[index].activity)
        row_of_label[index] = rows.setdefault(doing, len(rows))
    cells = np.zeros((len(rows), len(in_program)), np.int64)
    cells[:2] = in_program, for_others
    np.add.at(cells.ravel(), row_of_label[label] * cells.shape[1] + slot, idle)
    return list(rows), cells
