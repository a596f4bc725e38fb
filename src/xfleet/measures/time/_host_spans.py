"""Finds a host's spans by what they are, and by what they do."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures._intervals import NO_SPANS, Intervals, Labelled, Rows
from xfleet.measures._sweep import SpanType, Sweep
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps, new_tally, rows_of_kinds, swept
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._user_code import frame_of
from xfleet.measures.steps._steps import Steps
from xfleet.xspace import MAX_PS, PS_PER_MS, Line, Mask, Times

_LONGEST_NAME = 80
_LONGEST_USUAL_CALL_PS = thresholds.LONGEST_USUAL_CALL_MS * PS_PER_MS
_OF_THE_USER = {SpanType.ANNOTATION, SpanType.PYTHON}
_OF_THE_RUNTIME = {SpanType.RUNTIME, SpanType.OP}

Search = Callable[[str], object]


class HostSpans:
    """Each span is labelled with its kind."""

    def __init__(
        self, host: PlaneOps, planes: Sequence[PlaneOps], launches: Launches, steps: Steps
    ) -> None:
        self._host, self._kinds, self._planes, self._steps = host, host.plane.kinds, planes, steps
        self._launches = launches if launches.host is host else Launches([])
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

    def syncs(self) -> Labelled:
        """In which the host waits for a device: for all its work, for a result, or for a copy."""
        host = self._host
        is_fetch = self._chosen_on_main(
            lambda k: bool(names.FETCHING_SPAN.search(self._short_names[k]))
        )
        rows = [self._blocking_rows, rows_of_kinds(host.plane, is_fetch, self._main)]
        if not len(self._launches.rows):  # Then only their length shows that these wait.
            fetches = host.rows_named(names.FETCHING_OP.match)
            rows.append(fetches[host.durations(fetches) > _LONGEST_USUAL_CALL_PS])
        return self._spans_at(np.unique(np.concatenate(rows)))

    def collectives(self) -> Labelled:
        """Gloo's, which the ranks of a job on GPUs use to agree on what to do."""
        has_gpus = len(self._launches.rows) > 0
        return self.anywhere(lambda name: has_gpus and name.startswith(names.GLOO_SPAN))

    def blocking_calls(self) -> Labelled:
        return self._spans_at(self._blocking_rows)

    @cached_property
    def _blocking_rows(self) -> Rows:
        """Whatever it is called, a copy that is over when its call returns has held the host up."""
        calls = self._launches
        length, overrun = calls.end - calls.start, calls.copied_at - calls.end
        copies = (length > _LONGEST_USUAL_CALL_PS) & (
            overrun < thresholds.BLOCKING_COPY_OVERRUN * length
        )
        rows: Rows = calls.rows[(calls.called(names.SYNC_CALL) | copies) & self._is_driving]
        return rows

    def warming_up(self) -> Labelled:
        """The runtime allocates, or takes far too long over a call, as when it loads a library."""
        calls = self._launches
        is_slow = calls.end - calls.start > thresholds.WARM_UP_CALL_MS * PS_PER_MS
        is_slow &= ~calls.called(names.GRAPH_LAUNCH)
        return self._spans_at(
            calls.rows[(calls.called(names.ALLOCATING_CALL) | is_slow) & self._is_driving]
        )

    def profiling(self) -> Labelled:
        """The profiler's own work. It also reports that it loads kernels, which is no such work."""

        def is_the_profilers(kind: int) -> bool:
            is_overhead = (
                self._kinds[kind].constants.get(names.PYTORCH_CATEGORY) == names.PROFILER_OVERHEAD
            )
            name = self._kinds[kind].name
            return (
                not names.NOT_OVERHEAD.search(name)
                if is_overhead
                else bool(names.PROFILER_FRAME.search(self._short_names[kind]))
            )

        return self._outermost([*map(is_the_profilers, range(len(self._kinds)))], self._host.lines)

    def between_launches(self) -> Labelled:
        """Short pauses between kernel launches are what those cost, whatever code runs there."""
        calls = self._launches
        chosen = (calls.events > 0) | np.isin(calls.rows, self._blocking_rows)
        launches = Intervals.of(calls.start[chosen], calls.end[chosen])
        if not len(launches.start):
            launches = Intervals(*self._eager_ops[:2])
        start, end = launches.end[:-1], launches.start[1:]
        is_short = end - start < thresholds.LONGEST_LAUNCH_GAP_MS * PS_PER_MS
        return Labelled(start, end, np.zeros(len(start), np.int32)).only(is_short)

    def named_like(self, search: Search, *, precedes_work: bool = False) -> Labelled:
        """The user's annotations and functions, if what they do bears their name out.

        One that holds a whole step, or launches the step's work, is the job itself. One inside the
        framework is the framework's own.
        """

        def matches(kind: int) -> bool:
            if frame := self._frames[kind]:
                return frame.type == SpanType.PYTHON and bool(search(frame.function))
            name, is_annotation = self._kinds[kind].name, self._types[kind] == SpanType.ANNOTATION
            return bool(is_annotation and search(names.MISLEADING_WORDS.sub("", name)))

        plane = self._host.plane
        rows = rows_of_kinds(plane, self._chosen_on_main(matches), self._main)
        if not len(rows):
            return NO_SPANS
        (start, end), kind = self._host.spans(rows), plane.kind[rows]
        first_step = np.searchsorted(self._whole_steps.start, start)
        kept = np.append(self._whole_steps.end, MAX_PS + 1)[first_step] > end
        kept &= ~self._launch_the_work(start, end, kind, precedes_work)
        found = Labelled.outermost(start[kept], end[kept], kind[kept])
        begins, ends = (
            self.framework.paint(at, found.label.copy()) for at in (found.start, found.end - 1)
        )
        return found.only(~(begins & ends))

    def _launch_the_work(
        self, start: Times, end: Times, kind: NDArray[np.int32], precedes_work: bool
    ) -> Mask:
        """For each of some spans. All those of one kind get the same answer."""

        def of_its_kind(values: NDArray[np.generic]) -> NDArray[np.float64]:
            return np.bincount(kind, values).astype(float)[kind]

        does_work = np.zeros(len(kind), bool)
        for at, time in self._work():
            done = np.append(0, np.cumsum(time))
            inside = done[np.searchsorted(at, end)] - done[np.searchsorted(at, start)]
            does_work |= of_its_kind(inside) > thresholds.STEPS_WORK_SHARE * done[-1]
        if not self._is_pytorch:
            return does_work
        # Loading a batch may take a kernel or two, but not many, and not in the middle of a pass.
        at, time = self._kernel_launches
        done, steps = np.append(0, np.cumsum(time)), self._steps
        kernels = np.searchsorted(at, end) - np.searchsorted(at, start)
        is_dense = of_its_kind(kernels) * thresholds.DENSE_LAUNCHES_MS * PS_PER_MS > of_its_kind(
            end - start
        )
        step = np.searchsorted(steps.end, start, side="right")
        edges = done[np.searchsorted(at, np.concatenate([[0], steps.end, [MAX_PS]]))]
        progress = (done[np.searchsorted(at, start)] - edges[step]) / np.diff(edges)[step].clip(1)
        margin = thresholds.STEPS_WORK_SHARE / 2
        is_amid = (progress > margin) & (precedes_work | (progress < 1 - margin)) & (steps.size > 0)
        result: Mask = (
            does_work
            | is_dense
            | (2 * of_its_kind(is_amid & (kernels > 0)) > of_its_kind(np.ones(len(kind))))
        )
        return result

    def _work(self) -> Iterator[tuple[Times, Times]]:
        """Several ways to see when the main thread sets compute going, and how much."""
        yield self._kernel_launches
        plane, module_ps = self._host.plane, self._time_by_program
        programs = [names.PROGRAM_CALL.match(name) for name in self._short_names]
        rows = rows_of_kinds(plane, [*map(bool, programs)], self._main)
        calls = Labelled.outermost(*self._host.spans(rows), plane.kind[rows])
        of_kind = np.array([module_ps.get(found[1], 0) if found else 0 for found in programs])
        yield calls.start, of_kind[calls.label] // np.bincount(calls.label)[calls.label]
        yield self._eager_ops.start, self._eager_ops.end - self._eager_ops.start

    @cached_property
    def _eager_ops(self) -> Labelled:
        """On a CPU, PyTorch's ops run where they are called."""
        computes = np.append(self._host.with_role(Role.COMPUTE), False)[self._host.op_of_kind]
        return self._outermost((computes & self._is_pytorch).tolist(), self._main)

    @cached_property
    def _time_by_program(self) -> dict[str, int]:
        """By the name of the function that was compiled."""
        totals: dict[str, int] = {}
        for plane_ops in (each for each in self._planes if each.runs_xla):
            time = np.bincount(plane_ops.op_of_kind + 1, plane_ops.time_of_kind)[1:]
            for op, ps in zip(plane_ops.ops, time.tolist(), strict=False):
                if op.module and op.role == Role.COMPUTE:
                    name = names.without_program_id(op.module).partition("_")[2]
                    totals[name] = totals.get(name, 0) + int(ps)
        return totals

    @cached_property
    def _kernel_launches(self) -> tuple[Times, Times]:
        """Other threads launch for the main one in PyTorch, but beside it in other frameworks."""
        calls = self._launches
        chosen = calls.in_order((calls.compute_ps > 0) & (self._is_pytorch | self._is_on_main))
        return calls.start[chosen], calls.compute_ps[chosen]

    @cached_property
    def _is_pytorch(self) -> bool:
        return names.is_pytorch_host(self._host.plane)

    @cached_property
    def _is_on_main(self) -> Mask:
        rows, main = self._launches.rows, self._main[0].rows if self._main else slice(0, 0)
        is_on_main: Mask = (rows >= main.start) & (rows < main.stop)
        return is_on_main

    @cached_property
    def _is_driving(self) -> Mask:
        """For each call: whether its thread launches compute. Others hold nothing up."""
        thread = self._host.plane.line_of(self._launches.rows)
        return self._is_on_main | np.isin(thread, thread[self._launches.compute_ps > 0])

    def _spans_at(self, rows: Rows) -> Labelled:
        return Labelled.outermost(*self._host.spans(rows), self._host.plane.kind[rows])

    @cached_property
    def framework(self) -> Labelled:
        """When the main thread is in the framework's Python, or its runtime."""
        return self.on_main(
            lambda k: self._frame_types[k] == SpanType.RUNTIME or self.is_runtimes(k)
        )

    def on_main(self, is_chosen: Callable[[int], bool]) -> Labelled:
        return self._outermost(self._chosen_on_main(is_chosen), self._main)

    def anywhere(self, search: Search, *, besides_main: bool = False) -> Labelled:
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
    def _whole_steps(self) -> Labelled:
        return self.on_main(lambda kind: names.is_whole_step(self._kinds[kind]))

    def _outermost(self, chosen: Sequence[bool], lines: list[Line]) -> Labelled:
        if not any(chosen):
            return NO_SPANS
        return self._spans_at(
            rows_of_kinds(self._host.plane, chosen & ~self._host.is_aggregate, lines)
        )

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
