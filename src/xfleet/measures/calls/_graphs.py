"""Gives the kernels of a replayed graph the calls that launched them while it was captured."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Rows
from xfleet.measures.calls._formulas import MATRIX_FAMILIES, Cost, Family
from xfleet.measures.calls._host_calls import Call, Calls, HostCalls
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._marks import UNKNOWN
from xfleet.xspace import Kind, Kinds, Plane, Profile, Times, distinct_rows


class Graph(NamedTuple):
    """The launches between the beginning and the end of one capture."""

    kernels: tuple[str, ...]
    """Their kernels' names, which are empty if the profiler does not record them."""
    calls: Calls


class Captured(NamedTuple):
    """The graphs under one mark, which a step replays in their order."""

    size: int
    """The tokens that they are for, or `UNKNOWN`."""
    pieces: list[Graph]
    has_rivals: bool = False
    """Whether other sizes were captured too, but not read."""


# Given the sizes of the steps that replay graphs. Captures are large, so only those are read.
FindCaptures = Callable[[Collection[int]], Iterable[Captured]]


class Replayed(NamedTuple):
    """The kernels of one GPU whose calls were found."""

    rows: Rows
    calls: Calls


def graphs_captured_in(profile: Profile) -> list[Captured]:
    hosts = (plane for plane in profile.planes if len(plane) and not names.is_device(plane))
    return [each for plane in hosts for each in _captured_on(HostCalls(plane))]


def _captured_on(host: HostCalls) -> Iterator[Captured]:
    named, start = host.nesting.named, host.plane.start_ps
    begins = np.flatnonzero(named(names.BEGIN_CAPTURE.search))
    if not len(begins):
        return
    ends = np.sort(start[named(names.END_CAPTURE.search)])
    # A backward pass is captured on another thread.
    launches = _launches(host, names.KERNEL_LAUNCH)
    kernels, kernel = host.plane.texts(names.LAUNCHED_KERNEL, launches)
    is_kept = np.array([not names.COPY_KERNEL.match(name) for name in kernels])[kernel]
    launches, kernel = launches[is_kept], kernel[is_kept]
    calls = host.calls_at(launches, are_launches=True)
    marks = host.nesting.around(named(names.CAPTURE_MARK.fullmatch))
    by_mark: dict[int, list[Graph]] = defaultdict(list)
    for begin in begins[np.argsort(start[begins])].tolist():
        if (following := np.searchsorted(ends, start[begin])) == len(ends):
            break
        inside = slice(*np.searchsorted(start[launches], [start[begin], ends[following]]))
        if inside.stop > inside.start:
            own = Calls(calls.distinct, calls.which[inside], calls.execution[inside])
            graph = Graph(tuple(kernels[at] for at in kernel[inside].tolist()), own)
            by_mark[int(marks[begin]) if marks[begin] >= 0 else -1 - begin].append(graph)
    for mark, pieces in by_mark.items():
        found = mark >= 0 and names.CAPTURE_MARK.fullmatch(host.nesting.name_of(mark))
        yield Captured(int(found[1]) if found else UNKNOWN, pieces)


def _launches(host: HostCalls, name: re.Pattern[str]) -> Rows:
    """The runtime's calls with that in their names, by when they began."""
    is_chosen = host.nesting.of_kinds(lambda kind: names.is_launch(kind) and name.search(kind.name))
    rows = np.flatnonzero(is_chosen)
    return rows[np.argsort(host.plane.start_ps[rows], kind="stable")]


class Replays:
    """A host's launches of graphs, in their order, and the captures that they may replay."""

    def __init__(self, host: HostCalls, find_captures: FindCaptures | None) -> None:
        rows = _launches(host, names.GRAPH_LAUNCH)
        self._ids = host.plane.integers(names.CORRELATION_ID, rows).tolist()
        self._sizes: list[int] = []
        self._captures: list[Captured] = []
        if len(rows):
            marks, which = host.marks_at(rows)
            self._sizes = [marks[at].tokens for at in which.tolist()]
            beside = find_captures(set(self._sizes)) if find_captures else ()
            self._captures = sorted([*_captured_on(host), *beside], key=lambda each: each.size)
        self.has_captures = bool(self._captures)
        self._fitting: dict[tuple[str, ...], set[int]] = {}

    def on(self, gpu: Plane) -> Replayed | None:
        is_kernel = [
            kind.constants.get(names.PYTORCH_CATEGORY) == names.PYTORCH_KERNEL
            and not names.COPY_KERNEL.match(kind.name)
            for kind in gpu.kinds
        ]
        rows = np.flatnonzero(np.array(is_kernel, bool)[gpu.kind])
        ids = gpu.integers(names.CORRELATION_ID, rows)
        order = np.lexsort((gpu.start_ps[rows], ids))
        rows, ids = rows[order], ids[order]
        titles = np.array([kind.name for kind in gpu.kinds], object)
        found: list[tuple[Rows, Graph, bool]] = []
        following: tuple[Captured, int] | None = None
        for launch, size in zip(self._ids, self._sizes, strict=True):
            own = rows[slice(*np.searchsorted(ids, [launch, launch + 1]))]
            if len(own) and (piece := self._piece(tuple(titles[gpu.kind[own]]), size, following)):
                captured, at = piece
                found.append((own, captured.pieces[at], self._has_its_shapes(captured, size)))
                following = captured, at + 1
        return _joined(found) if found else None

    def _piece(
        self, kernels: tuple[str, ...], size: int, following: tuple[Captured, int] | None
    ) -> tuple[Captured, int] | None:
        """The next piece of the capture that is under way, else the first of another."""
        if kernels not in self._fitting:
            graphs = (graph for captured in self._captures for graph in captured.pieces)
            self._fitting[kernels] = {id(graph) for graph in graphs if _fits(graph, kernels)}
        large_enough = [each for each in self._captures if each.size >= size]
        options = [following] if following else []
        options += [(each, 0) for each in large_enough + self._captures[::-1]]
        fitting = self._fitting[kernels]
        return next(
            ((each, at) for each, at in options if fitting & {*map(id, each.pieces[at : at + 1])}),
            None,
        )

    def _has_its_shapes(self, captured: Captured, size: int) -> bool:
        """Graphs of all sizes may have the same kernels. A step is padded to the next size."""
        if UNKNOWN in (size, captured.size):
            alike = (c for c in self._captures if c.pieces[0].kernels == captured.pieces[0].kernels)
            is_alone = len({_shapes_in(each.pieces[0]) for each in alike}) == 1
            return is_alone and not captured.has_rivals
        padding = max(thresholds.MOST_PADDED_TOKENS, thresholds.MOST_PADDED_SHARE * size)
        return 0 <= captured.size - size < padding


def _shapes_in(graph: Graph) -> tuple[str | None, ...]:
    return tuple(call.shapes for call in graph.calls.of_each())


def _fits(graph: Graph, kernels: Sequence[str]) -> bool:
    """By the names. Without those, the products must stand where kernels named like them do."""
    if len(graph.kernels) != len(kernels):
        return False
    if any(graph.kernels):
        return all(own in ("", name) for own, name in zip(graph.kernels, kernels, strict=True))
    families = [call.family for call in graph.calls.of_each()]
    looks = [bool(names.MATRIX_KERNEL.search(name)) for name in kernels]
    pairs = list(zip(families, looks, strict=True))
    agreeing = [look for family, look in pairs if family == Family.MATMUL]
    agreeing += [not look for family, look in pairs if family and family not in MATRIX_FAMILIES]
    return bool(agreeing) and sum(agreeing) >= thresholds.GRAPH_AGREEMENT * len(agreeing)


def _joined(replays: Sequence[tuple[Rows, Graph, bool]]) -> Replayed:
    numbers: dict[Call, int] = {}
    known: dict[tuple[int, bool], tuple[Times, Times]] = {}
    which, executions, count = [], [], 0
    for _, graph, has_shapes in replays:
        if (key := (id(graph), has_shapes)) not in known:
            calls = graph.calls.of_each()
            if not has_shapes:
                calls = [c._replace(shapes=None, cost=Cost(dtype=c.cost.dtype)) for c in calls]
            own = np.array([numbers.setdefault(call, len(numbers)) for call in calls])
            known[key] = own, np.unique(graph.calls.execution, return_inverse=True)[1]
        which.append(known[key][0])
        executions.append(count + known[key][1])
        count += len(graph.kernels)
    rows = np.concatenate([rows for rows, _, _ in replays])
    return Replayed(rows, Calls(list(numbers), np.concatenate(which), np.concatenate(executions)))


def with_their_ops(gpu: Plane, replayed: Replayed) -> Plane:
    """The plane with those kernels labelled as the reader labels the ones that an op launched."""
    ops = [call.name for call in replayed.calls.distinct]
    op = np.unique([name or "" for name in ops], return_inverse=True)[1][replayed.calls.which]
    first, which = distinct_rows(gpu.kind[replayed.rows], op)
    added = []
    for row, call in zip(replayed.rows[first], replayed.calls.which[first], strict=True):
        kind = gpu.kinds[gpu.kind[row]]
        labels = {**kind.signature.labels, names.PYTORCH_LAUNCHER: ops[call] or ""}
        signature = kind.signature._replace(labels=labels)
        added.append(Kind(kind.name, kind.display_name, kind.constants, signature))
    kinds = gpu.kind.copy()
    kinds[replayed.rows] = len(gpu.kinds) + which
    positions = np.append(gpu.first_position, gpu.position[replayed.rows[first]]).astype(np.int64)
    return replace(gpu, kinds=Kinds([*gpu.kinds, *added]), kind=kinds, first_position=positions)
