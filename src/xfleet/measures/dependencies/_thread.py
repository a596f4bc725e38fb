"""The host's threads that drive the job, as one: while one of them works, the others wait."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from xfleet.measures._intervals import NO_SPANS, Labelled, Rows, distinct_times
from xfleet.measures._search import counts_until
from xfleet.measures._sweep import SpanType, enclosing
from xfleet.measures.calls._plane_calls import PlaneCalls
from xfleet.measures.dependencies._graph import Builder, Work
from xfleet.measures.ops._classify import BUSY_ROLES, Op, OpTable, Role
from xfleet.measures.ops._plane_ops import PlaneOps, innermost
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._activities import Activity, Timeline
from xfleet.xspace import Line, Mask, Times, distinct_rows

_DEEPEST_PATH = 16  # Of annotations, and of ops.
_BETWEEN_OPS = Work(Role.COMPUTE, activity=Activity.IN_PROGRAM)


class Host(NamedTuple):
    """What is known of it over the whole capture."""

    plane_ops: PlaneOps | None
    threads: Sequence[Line]  # The main one, and those that launch kernels for it.
    timeline: Timeline
    calls: PlaneCalls | None  # If those threads compute, as PyTorch's do on a CPU.
    launches_kernels: bool
    background_threads: Sequence[Line] = ()  # Others that run the user's annotations.


class Thread:
    """Between two times."""

    def __init__(self, host: Host, start: int, end: int, graph: Builder) -> None:
        self.host, self.start, self.end, self._graph = host, start, end, graph
        self.rows = self._starts = self._ends = self._kind = np.empty(0, np.int64)
        if ops := host.plane_ops:
            self.rows = ops.rows_between(start, end, host.threads)
            self._starts, self._ends = ops.spans(self.rows)
            self._kind = ops.plane.kind[self.rows].astype(np.int64)
        self.paths: list[tuple[str, ...]] = [()]
        self.annotated = self._annotations()
        self._works: dict[tuple[OpTable, bytes], Rows] = {}

    def _with_role(self, *roles: Role) -> Mask:
        """For each of its events."""
        if not (ops := self.host.plane_ops):
            return np.zeros(0, bool)
        chosen: Mask = np.append(ops.with_role(*roles), False)[ops.op_of_kind[self._kind]]
        return chosen

    def _annotations(self) -> Labelled:
        """Labelled with their `paths`."""
        if not (ops := self.host.plane_ops):
            return NO_SPANS
        # Inside the runtime, its own spans look like the user's.
        types = ops.span_types[self._kind]
        is_runtimes = (types == SpanType.RUNTIME) & (not names.is_pytorch_host(ops.plane))
        runtime = Labelled.outermost(
            self._starts[is_runtimes], self._ends[is_runtimes], self._kind[is_runtimes]
        )
        at = np.flatnonzero(types == SpanType.ANNOTATION)
        at = at[~runtime.paint(self._starts[at], np.zeros(len(at), np.int32))]
        at = at[np.lexsort((-self._ends[at], self._starts[at]))]
        numbers, path = {self.paths[0]: 0}, np.zeros(len(at), np.int32)
        around: list[tuple[int, tuple[str, ...]]] = []
        events = zip(*(c[at].tolist() for c in (self._starts, self._ends, self._kind)), strict=True)
        for index, (start, end, kind) in enumerate(events):
            while around and around[-1][0] <= start:
                around.pop()
            outer = around[-1][1][-_DEEPEST_PATH:] if around else ()
            around.append((end, (*outer, ops.plane.kinds[kind].name)))
            path[index] = numbers.setdefault(around[-1][1], len(numbers))
        self.paths = list(numbers)
        found = innermost(self._starts[at], self._ends[at])
        return found._replace(label=path[found.label])

    def path_at(self, times: Times) -> Rows:
        """Indices of `paths`."""
        return self.annotated.at(times, 0)

    def works_of(self, worker: PlaneOps, op: Rows, path: Rows) -> Rows:
        """Of some ops that it launched under those `paths`. -1 is the time between ops."""

        def works() -> list[Work]:
            return [
                op_work(worker.ops[o], None, self.paths[p]) if o >= 0 else _BETWEEN_OPS
                for o, p in zip(op.tolist(), path.tolist(), strict=True)
            ]

        # The devices and hosts of a job mostly do the same.
        if (key := (worker.op_table, op.tobytes() + path.tobytes())) not in self._works:
            found = worker.plane.kinds.once(Thread.works_of, works, given=(key, self.paths))
            self._works[key] = self._graph.numbers(found)
        return self._works[key]

    def ops_around(self, times: Times) -> tuple[Rows, list[tuple[str, ...]]]:
        """The names of PyTorch's ops that it is in: an index for each time, and the paths."""
        if not ((ops := self.host.plane_ops) and names.is_pytorch_host(ops.plane)):
            return np.zeros(len(times), np.intp), [()]
        spans, parent, name, titles = self._op_tree
        row, levels = spans.at(times, -1), list[Rows]()
        while len(levels) < _DEEPEST_PATH and (not levels or (row >= 0).any()):
            levels.append(name[row])
            row = parent[row]
        first, which = distinct_rows(*levels)
        paths = np.array(levels[::-1])[:, first].T.tolist()
        return which, [tuple(titles[at] for at in path if at >= 0) for path in paths]

    @cached_property
    def _op_tree(self) -> tuple[Labelled, Rows, Rows, list[str]]:
        """Which op is innermost when, and each one's parent and name, with one more for -1."""
        assert self.host.plane_ops
        plane = self.host.plane_ops.plane
        at = np.flatnonzero(np.array([*map(names.is_pytorch_op, plane.kinds)])[self._kind])
        start, end, line = self._starts[at], self._ends[at], plane.line_of(self.rows[at])
        begins_thread = (np.diff(line, prepend=-1) != 0).view(np.uint8)
        parent = enclosing(start, end, np.ones(len(at), np.uint8), begins_thread)
        titles: dict[str, int] = {}
        name = np.array([titles.setdefault(kind.name, len(titles)) for kind in plane.kinds])
        tree = np.append(parent, -1), np.append(name[self._kind[at]], -1)
        return innermost(start, end), *tree, list(titles)

    @cached_property
    def moments(self) -> tuple[Times, Times]:
        """When its events begin or end, ascending, and a code for what happens then."""
        is_own = ~self._with_role(*BUSY_ROLES)
        if self.host.calls:
            is_own = ~self._with_role(Role.COLLECTIVE)
        times = np.append(self._starts[is_own], self._ends[is_own])
        order = np.argsort(times, kind="stable")
        return times[order], np.append(2 * self._kind[is_own], 2 * self._kind[is_own] + 1)[order]

    @property
    def inline_ops(self) -> Times:
        """When it begins an op of a program that it has launched, ascending."""
        return np.sort(self._starts[self._with_role(*BUSY_ROLES) & (not self.host.calls)])

    @cached_property
    def collectives(self) -> tuple[Rows, Times, Times]:
        """Those that it runs itself, as Gloo's sends and receives: its events, and their spans."""
        at = np.flatnonzero(self._with_role(Role.COLLECTIVE) & bool(self.host.calls))
        return at, self._starts[at], self._ends[at]

    @cached_property
    def _computing(self) -> Labelled:
        """Labelled with its events. A collective holds it up only once it does nothing else."""
        if not (self.host.calls and self.host.plane_ops):
            return NO_SPANS
        is_call = self.host.plane_ops.span_types[self._kind] == SpanType.PYTHON
        ops = np.flatnonzero(self._with_role(Role.COMPUTE, Role.HOST, Role.WAIT) & ~is_call)
        (sends, begin, end), moments = self.collectives, np.append(0, self.moments[0])
        begin = np.maximum(begin, moments[np.searchsorted(moments, end).clip(1) - 1])
        found = innermost(np.append(self._starts[ops], begin), np.append(self._ends[ops], end))
        event = np.append(ops, sends).astype(np.int32)[found.label]
        return found._replace(label=event).only(self._with_role(*BUSY_ROLES)[event])

    def work_at(self, times: Times) -> Rows:
        timeline, ops, calls = self.host.timeline, self.host.plane_ops, self.host.calls
        doing = timeline.label[np.searchsorted(timeline.edges, times, side="right").clip(1) - 1]
        path, event = self.path_at(times), self._computing.at(times, -1)
        op = call = outer = np.full(len(times), -1)
        outer_ops: list[tuple[str, ...]] = []
        if ops and calls and len(self.rows):
            op = np.where(event < 0, -1, ops.op_of_kind[self._kind[event]])
            call = np.where(event < 0, -1, calls.of(self.rows[event]))
            outer, outer_ops = self.ops_around(times)
        first, which = distinct_rows(np.where(op < 0, doing, -1), path, op, call, outer)

        def work(doing: int, path: int, op: int, call: int, outer: int) -> Work:
            if ops and op >= 0:
                plain = op_work(ops.ops[op], None, self.paths[path])
                return as_called(plain, calls, call, outer_ops[outer])
            activity, cause, detail, source, _ = timeline.doings[doing]
            return Work(Role.HOST, cause, detail, activity, self.paths[path], source=source)

        works = map(work, *(column[first].tolist() for column in (doing, path, op, call, outer)))
        return self._graph.numbers(works)[which]

    def pieces(self, start: Times, end: Times) -> tuple[Rows, Rows, Times]:
        """What it does in some spans, which may not overlap: the span, the work, and how long."""
        edges = self.host.timeline.edges
        edges = edges[slice(*np.searchsorted(edges, [self.start, self.end]))]
        cuts = distinct_times(edges, *self.annotated[:2], *self._computing[:2])
        span, begin, length = cut(start, end, cuts)
        work = self.work_at(begin)
        # A thread goes back and forth between a few things, thousands of times.
        first, which = distinct_rows(span, work)
        return span[first], work[first], np.bincount(which, length).astype(np.int64)


@lru_cache(1 << 14)  # The devices and hosts of a job run the same ops.
def op_work(op: Op, kernel: str | None, annotations: tuple[str, ...]) -> Work:
    module = op.module and names.without_program_id(op.module)
    return Work(op.role, op.name, None if kernel == op.name else kernel, None, annotations, module)


def as_called(work: Work, calls: PlaneCalls | None, call: int, within: tuple[str, ...]) -> Work:
    """With what PyTorch has recorded of its call, unless that is -1."""
    if not calls or call < 0:
        return work
    shapes, (scope, source, phase) = calls.calls[call].shapes, calls.calls[call].place
    return work._replace(scope=scope, source=source, shapes=shapes, phase=phase, within=within)


def step_at(edges: Times, times: Times) -> Rows:
    """The step in which something ends, or else the nearest."""
    step: Rows = (np.searchsorted(edges, times) - 1).clip(0, len(edges) - 2)
    return step


def cut(start: Times, end: Times, cuts: Times) -> tuple[Rows, Times, Times]:
    """The pieces of some spans between ascending cuts: their span, their start and their length."""
    first = counts_until(cuts, start)
    count = (counts_until(cuts, end - 1) - first).clip(0) + 1
    span = np.repeat(np.arange(len(start)), count)
    after = np.arange(len(span)) - (np.cumsum(count) - count - first)[span]
    begin = np.maximum(start[span], np.append(np.iinfo(np.int64).min, cuts)[after])
    finish = np.minimum(end[span], np.append(cuts, np.iinfo(np.int64).max)[after])
    return span, begin, finish - begin
