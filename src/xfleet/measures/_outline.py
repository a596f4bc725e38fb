"""The rows that make a timeline readable, if a plane lacks them: steps, modules, ops, scopes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.hlo import HloProtoMap
from xfleet.measures._measure import named_captures, plane_ops_of, with_pools
from xfleet.measures.ops._classify import Role
from xfleet.measures.ops._facts import scopes_of
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._user_code import scope_path
from xfleet.measures.steps._find import find_steps, runs_by_module
from xfleet.measures.steps._steps import Steps
from xfleet.xspace import Mask, Plane, Profile, Times

Integers = NDArray[np.integer]

_DEEPEST_SCOPE = 8
_NO_OP = ("kernel", "memcpy")  # The categories of kernels that nothing is known to have launched.


class Spans(NamedTuple):
    titles: Sequence[str]
    title: Integers  # An index of those, for each span.
    start: Times
    end: Times

    def only(self, chosen: Mask) -> "Spans":
        return Spans(self.titles, self.title[chosen], self.start[chosen], self.end[chosen])


def outline(
    profile: Profile, shown: Mapping[Plane, Integers], steps: Mapping[str, Spans] | None = None
) -> Iterator[tuple[Plane, dict[str, Spans]]]:
    """For each plane that runs ops, the rows that it lacks, under the names that XProf gives them.

    They have the spans around the `shown` events. `steps`, by device, saves looking for those.
    """
    modules = HloProtoMap()
    modules.add_profile(profile)
    for capture in named_captures(profile):
        planes = plane_ops_of(with_pools(capture, profile.step_marker)[0], modules)
        if (by_device := steps) is None:
            timelines = zip(*find_steps([*planes.values()], profile.step_marker), strict=True)
            by_device = dict(zip(planes, map(_step_spans, timelines), strict=True))
        has_chips = any(plane_ops.is_chip for plane_ops in planes.values())
        for device, plane_ops in planes.items():
            rows = shown.get(capture[device], np.empty(0, int))
            if len(rows) and (plane_ops.is_chip if has_chips else not plane_ops.is_device):
                deriver = _Deriver(plane_ops, modules, by_device.get(device, _joined([])), rows)
                yield capture[device], deriver.missing_rows()


class _Deriver:
    def __init__(
        self, plane_ops: PlaneOps, modules: HloProtoMap, steps: Spans, shown: Integers
    ) -> None:
        self._plane_ops, self._modules, self._steps = plane_ops, modules, steps
        self._is_shown = np.zeros(len(plane_ops.plane), bool)
        self._is_shown[shown] = True

    def missing_rows(self) -> dict[str, Spans]:
        plane_ops = self._plane_ops
        lines = {line.name for line in plane_ops.plane.lines if line.rows.stop > line.rows.start}
        ops = names.OP_LINE if any(op.module for op in plane_ops.ops) else names.FRAMEWORK_OP_LINE
        derivations: list[tuple[str, str, Callable[[], Spans]]] = [
            (names.STEP_LINE, names.STEP_LINE, lambda: self._around_shown(self._steps)),
            (names.MODULE_LINE, names.MODULE_LINE, lambda: self._around_shown(self._executions)),
            (names.SCOPE_LINE, names.ANY_SCOPE_LINE, self._scopes),
            (ops, names.ANY_OP_LINE, self._ops),
        ]
        rows = {
            name: derive()
            for name, pattern, derive in derivations
            if not any(re.fullmatch(pattern, line) for line in lines)
        }
        return {name: spans for name, spans in rows.items() if len(spans.start)}

    @cached_property
    def _executions(self) -> Spans:
        runs = runs_by_module(self._plane_ops).items()
        return _joined([Spans([module], np.zeros_like(at[0]), *at) for module, at in runs])

    def _ops(self) -> Spans:
        """An op's kernels follow one another on a stream. The same one again is a new execution."""
        gpu, plane = self._plane_ops, self._plane_ops.plane
        if not gpu.has_kernels:
            return _joined([])
        rows = gpu.op_rows(np.array([op.category not in _NO_OP for op in gpu.ops], bool))
        (start, end), line = gpu.spans(rows), plane.line_of(rows)
        order = np.lexsort((start, line))
        rows, start, end, kind = rows[order], start[order], end[order], plane.kind[rows[order]]
        is_new = _changes(line[order]) | ~_changes(kind) | self._is_past_an_edge(start)
        is_new[1:] |= start[1:] - end[:-1] > np.maximum((end - start)[1:], (end - start)[:-1])
        events = Spans([op.name for op in gpu.ops], gpu.op_of_kind[kind], start, end)
        return _runs(events, is_new, self._is_shown[rows])

    def _scopes(self) -> Spans:
        """A scope lasts while the ops that start are in it."""
        plane_ops = self._plane_ops
        paths = [scope_path(scope) for scope in scopes_of(plane_ops, self._modules)]
        is_leaf = np.array([not names.CONTAINER_OP.match(o.category) for o in plane_ops.ops], bool)
        has_path = np.array([bool(path) for path in paths], bool)
        rows = plane_ops.op_rows(plane_ops.with_role(Role.COMPUTE) & is_leaf & has_path.any())
        start, end = plane_ops.spans(rows)
        order = np.argsort(start, kind="stable")
        rows, start, end = rows[order], start[order], np.maximum.accumulate(end[order])
        end[:-1] = np.minimum(end[:-1], start[1:])
        op, is_new = plane_ops.op_of_kind[plane_ops.plane.kind[rows]], self._is_past_an_edge(start)
        levels = []
        for depth in range(min(max(map(len, paths), default=0), _DEEPEST_SCOPE)):
            parts = np.array([path[depth] if path[depth:] else "" for path in paths], object)
            titles, title = np.unique(parts, return_inverse=True)
            is_new |= _changes(title[op])
            is_wanted = self._is_shown[rows] & (titles != "")[title[op]]
            levels.append(_runs(Spans(titles.tolist(), title[op], start, end), is_new, is_wanted))
        return _joined(levels)

    def _is_past_an_edge(self, start: Times) -> Mask:
        """Whether a step or an execution has begun since the event before."""
        edges = np.sort(np.append(self._steps.start, self._executions.start))
        return _changes(np.searchsorted(edges, start, side="right"))

    def _around_shown(self, spans: Spans) -> Spans:
        starts = np.sort(self._plane_ops.plane.start_ps[self._is_shown], kind="stable")
        return spans.only(np.searchsorted(starts, spans.end) > np.searchsorted(starts, spans.start))


def _changes(values: Integers) -> Mask:
    changes = np.ones(len(values), bool)
    changes[1:] = values[1:] != values[:-1]
    return changes


def _runs(events: Spans, is_new: Mask, is_wanted: Mask) -> Spans:
    """Joins neighbours that have one title, and keeps the runs in which some event is wanted."""
    firsts = np.flatnonzero(is_new | _changes(events.title))
    ends = np.maximum.reduceat(events.end, firsts)
    runs = Spans(events.titles, events.title[firsts], events.start[firsts], ends)
    return runs.only(np.logical_or.reduceat(is_wanted, firsts))


def _step_spans(timelines: Sequence[Steps]) -> Spans:
    kinds = np.concatenate([steps.name for steps in timelines])
    numbers = np.concatenate([steps.numbers() for steps in timelines])
    start, end = np.hstack([(steps.start, steps.end) for steps in timelines])
    return step_spans(kinds.tolist(), numbers.tolist(), start, end)


def step_spans(kinds: Sequence[str], numbers: Sequence[int], start: Times, end: Times) -> Spans:
    titles = [f"{kind} {number}" for kind, number in zip(kinds, numbers, strict=True)]
    return Spans(titles, np.arange(len(titles)), start, end)


def _joined(parts: Sequence[Spans]) -> Spans:
    firsts = np.cumsum([0, *(len(spans.titles) for spans in parts)])
    columns = [(s.title + first, s.start, s.end) for s, first in zip(parts, firsts, strict=False)]
    title, start, end = np.hstack([np.empty((3, 0), np.int64), *columns])
    return Spans([title for spans in parts for title in spans.titles], title, start, end)
