"""Where in the model a PyTorch host's events come from: their module, line and phase."""

from collections.abc import Callable
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.measures._intervals import Rows
from xfleet.measures._sweep import enclosing
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._user_code import source_line
from xfleet.xspace import MAX_PS, Kind, Mask, Plane, distinct_rows

Around = NDArray[np.int32]  # For each event of a plane: the row of another, or -1.
_DEEPEST_PATH = 64  # Of modules. A recursive one could make a path as long as the trace.
_MOST_THREADS = 64
_VOTERS = 64  # Of the nodes that name one thread.


class Phase(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    RECOMPUTE = "recompute"  # A forward op that checkpointing runs again in the backward pass.
    OPTIMIZER = "optimizer"


class Place(NamedTuple):
    scope: str | None = None
    source: str | None = None
    phase: Phase | None = None


class Nesting:
    """Which of a host's events lie inside which. Each thread has the outermost first."""

    def __init__(self, plane: Plane) -> None:
        self.plane, self._end = plane, plane.start_ps + plane.duration_ps
        self._begins_thread = np.zeros(len(plane) + 1, np.uint8)
        self._begins_thread[[line.rows.start for line in plane.lines]] = 1

    def of_kinds(self, is_chosen: Callable[[Kind], object]) -> Mask:
        chosen = [bool(is_chosen(kind)) for kind in self.plane.kinds]
        events: Mask = np.array(chosen, bool)[self.plane.kind]
        return events

    def named(self, matches: Callable[[str], object]) -> Mask:
        return self.of_kinds(lambda kind: matches(kind.name))

    def around(self, chosen: Mask) -> Around:
        """The innermost chosen event that each is inside."""
        flags = chosen.view(np.uint8), self._begins_thread[:-1]
        return enclosing(self.plane.start_ps, self._end, *flags)

    def at_or_around(self, chosen: Mask) -> Around:
        found = self.around(chosen)
        found[chosen] = np.flatnonzero(chosen)
        return found

    def name_of(self, row: int) -> str:
        return self.plane.kinds[int(self.plane.kind[row])].name

    @cached_property
    def is_op(self) -> Mask:
        return self.of_kinds(names.is_pytorch_op)


class Places:
    """A backward op has the place of its forward op."""

    def __init__(self, nesting: Nesting) -> None:
        self._nesting, plane = nesting, nesting.plane
        ops = np.flatnonzero(nesting.is_op)
        self._has_ops = len(ops) > 0
        self._sequence = np.full(len(plane), -1)
        self._forward_thread = np.full(len(plane), -1, np.int32)
        self._sequence[ops] = plane.integers(names.SEQUENCE_NUMBER, ops)
        self._forward_thread[ops] = plane.integers(names.FORWARD_THREAD, ops, 0).clip(0, 2**31 - 1)
        del ops
        # A node of the backward pass. Those that only add up gradients have no forward op.
        self._is_node = (self._forward_thread > 0) | nesting.named(names.UNNUMBERED_NODE.match)
        self._node = nesting.at_or_around(self._is_node)
        self._records_gradient = (self._sequence >= 0) & ~self._is_node
        self._texts: dict[str | None, int] = {None: 0}

        source = self._own_sources()
        scope, source = self._own_scopes(source)
        is_recomputed = self._recomputed()
        is_backward = (self._node >= 0) & ~is_recomputed
        forward = self._forward_ops()[self._node[is_backward]]
        scope[is_backward] = np.where(forward >= 0, scope[forward], 0)
        source[is_backward] = np.where(forward >= 0, source[forward], source[is_backward])
        del self._sequence, self._forward_thread, forward
        phases = {
            Phase.RECOMPUTE: is_recomputed,
            Phase.BACKWARD: is_backward,
            Phase.OPTIMIZER: self._updating() & (scope == 0),
        }
        codes = [*map(list(Phase).index, phases)]  # The rest is forward, which is 0.
        self._phase = np.select([*phases.values()], [*map(np.int8, codes)], np.int8(0))
        self._scope, self._source = scope, source  # Numbers of texts, where 0 is none.
        self.cut_short = self._cut_short(np.flatnonzero(is_recomputed & nesting.is_op))
        """The ops in which checkpointing stops, as soon as it has the last tensor that it needs."""
        del self._node

    def of(self, rows: Rows) -> tuple[list[Place], Rows]:
        """The distinct places of some events, and which each has."""
        columns = [column[rows] for column in (self._scope, self._source, self._phase)]
        first, which = distinct_rows(*columns)
        # Only ops show which pass it is.
        texts, phases = list(self._texts), [p if self._has_ops else None for p in Phase]
        found = zip(*(column[first].tolist() for column in columns), strict=True)
        return [Place(texts[a], texts[b], phases[c]) for a, b, c in found], which

    def _number(self, text: str | None) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def _own_sources(self) -> Around:
        """In a backward node, the frames that called `backward` say nothing."""
        plane = self._nesting.plane
        lines = np.array([self._number(source_line(kind.name)) for kind in plane.kinds], np.int32)
        source: Around = np.zeros(len(plane), np.int32)
        if lines.any():
            frame = self._nesting.around(lines[plane.kind] > 0)
            source = np.where(frame > self._node, lines[plane.kind[frame]], 0)
        if names.CALL_STACK in plane.stat_names.values():  # Before 2022, each op had its stack.
            stacks, which = plane.texts(names.CALL_STACK, np.arange(len(plane)))
            nearest = (next(filter(None, map(source_line, s.split(";"))), None) for s in stacks)
            stated = np.array([*map(self._number, nearest)], np.int32)[which]
            op = self._nesting.at_or_around(stated > 0)
            source = np.where(op > self._node, stated[op], source)
        return source

    def _own_scopes(self, source: Around) -> tuple[Around, Around]:
        """A module that is run again lacks its callers, so it takes those of its first call."""
        nesting, kind = self._nesting, self._nesting.plane.kind
        is_module = nesting.named(lambda name: name.startswith(names.MODULE_FRAME))
        if not is_module.any():
            return np.zeros(len(kind), np.int32), source
        module, spans = nesting.around(is_module), np.flatnonzero(is_module)
        module[module < self._node] = -1
        paths: dict[int, tuple[str, ...]] = {-1: ()}
        first_calls: dict[int, int] = {}
        scope_of, caller_of = np.zeros((2, len(kind) + 1), np.int32)
        for row in spans[np.argsort(self._node[spans] >= 0, kind="stable")].tolist():
            outer, first = int(module[row]), first_calls.setdefault(int(kind[row]), row)
            if outer < 0 and self._node[row] >= 0 and first != row:
                paths[row] = paths[first]
            else:
                name = nesting.name_of(row).removeprefix(names.MODULE_FRAME)
                paths[row] = (*paths[outer], name)[:_DEEPEST_PATH]
            scope_of[row], caller_of[row] = self._number("/".join(paths[row])), source[first]
        return scope_of[module], np.where(source > 0, source, caller_of[module])

    def _recomputed(self) -> Mask:
        """An op that records its gradient, inside a node whose own ops do not.

        If all of a node's ops do, that is a backward pass with `create_graph`.
        """
        records = self._nesting.at_or_around(self._records_gradient) > self._node
        is_plain = self._nesting.named(names.FRAMEWORK_OP.match) & ~records
        has_plain_ops = np.zeros(len(records) + 1, bool)
        has_plain_ops[self._node[is_plain]] = True
        is_recomputed: Mask = records & (self._node >= 0) & has_plain_ops[self._node]
        return is_recomputed

    def _updating(self) -> Mask:
        """An optimizer with a closure first runs the model, and its backward pass, in its step."""
        start, duration = self._nesting.plane.start_ps, self._nesting.plane.duration_ps
        step = self._nesting.at_or_around(self._nesting.named(names.OPTIMIZER_STEP.match))
        is_inside, nodes = step >= 0, np.append(np.sort(start[self._is_node]), MAX_PS)
        next_node = nodes[np.searchsorted(nodes[:-1], start[is_inside])]
        is_inside[is_inside] = next_node >= start[step[is_inside]] + duration[step[is_inside]]
        return is_inside

    def _cut_short(self, recomputed: Rows) -> Rows:
        plane, node = self._nesting.plane, self._node[recomputed]
        last_start = np.zeros(len(plane), np.int64)
        np.maximum.at(last_start, node, plane.start_ps[recomputed])
        is_last = plane.start_ps[recomputed] + plane.duration_ps[recomputed] > last_start[node]
        runs_to_its_end = self._nesting.named(names.REENTRANT_NODE.search)[node]
        return recomputed[is_last & ~runs_to_its_end]

    def _forward_ops(self) -> Around:
        """For each backward node, the last op with its sequence number, or -1.

        Each thread counts on its own, and a node names its thread by a number that no event has.
        """
        forward = np.full(len(self._node), -1, np.int32)
        ops = np.flatnonzero(self._records_gradient)
        new_thread = np.flatnonzero(np.diff(self._nesting.plane.line_of(ops))) + 1
        threads = [
            own[np.argsort(self._sequence[own], kind="stable")]
            for own in np.split(ops, new_thread[:_MOST_THREADS])[:_MOST_THREADS]
        ]

        def last_with_number(thread: Rows, nodes: Rows) -> Rows:
            numbers = self._sequence[nodes]
            last = thread[np.searchsorted(self._sequence[thread], numbers, "right") - 1]
            return np.where(self._sequence[last] == numbers, last, -1)

        def likeness(thread: Rows, nodes: Rows) -> int:
            pairs = zip(nodes.tolist(), last_with_number(thread, nodes).tolist(), strict=True)
            return sum(self._likeness(node, op) for node, op in pairs if op >= 0)

        nodes = np.flatnonzero((self._forward_thread > 0) & (self._sequence >= 0))
        for counter in np.unique(self._forward_thread[nodes])[:_MOST_THREADS] if len(ops) else ():
            own = nodes[self._forward_thread[nodes] == counter]
            votes = [likeness(thread, own[:: len(own) // _VOTERS + 1]) for thread in threads]
            if max(votes):
                forward[own] = last_with_number(threads[votes.index(max(votes))], own)
        return forward

    def _likeness(self, node: int, op: int) -> int:
        """`AddmmBackward0` comes after its op, and is mostly named after it."""
        start, name_of = self._nesting.plane.start_ps, self._nesting.name_of
        stem = names.BACKWARD_NODE.search(name_of(node))
        is_named = stem and stem[1].lower() in name_of(op).replace("_", "").lower()
        return int(start[op] < start[node]) * (_VOTERS if is_named else 1)
