"""What a process's NVTX ranges are: ops, scopes or step marks. NVTX itself does not say."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from xfleet import thresholds
from xfleet.readers._nsight_tables import ID_BITS, MARK, PUSH_POP, START_END, Numbering, Range
from xfleet.xspace import Events, Mask, Times, Title, distinct_rows, innermost

BESIDE_THREAD = 1 << ID_BITS  # Added to a thread's track, for the ranges that need not nest.

_PYTORCH_OP = re.compile(r"[a-z_]\w*::\S+$|autograd::|record_param_comms$|triton_\w+$|detach_?$")
_BACKWARD_NODE = "autograd::engine::evaluate_function: "  # A prefix.
_NCCL_CALL = re.compile(r"nccl[A-Z]\w*$")
_XLA_RANGE = re.compile(r"(?P<name>\w+):#(?P<details>.*)#", re.DOTALL)
_XLA_MODULE, _XLA_OP = "XlaModule", "Thunk"
_XLA_DETAIL = re.compile(r"(?:^|,)(name|hlo_op|hlo_module|program_id)=(.*?)(?=,\w+=|$)")
_PURPOSE = r"(train|eval|val|test|predict)[a-z]*[ _-]?"
_STEP_WITH_A_PURPOSE = re.compile(f"{_PURPOSE}step", re.IGNORECASE)
_STEP_MARK = re.compile(
    rf"(?P<kind>({_PURPOSE}|global[ _]?|profiler)?"
    r"(step|iter|iteration|batch))[ _#:=-]*[0-9]{0,18}",
    re.IGNORECASE,
)
_NO_SCOPE = re.compile(r"nccl:|.*\.__call__$")
_DEEPEST_SCOPE = 32


class _Is(IntEnum):
    OP = 0  # Of PyTorch's.
    ANNOTATION = 1
    STEP_MARK = 2
    XLA_MODULE = 3
    XLA_OP = 4
    RUNTIME = 5  # NCCL's calls, the rest of XLA's ranges, and the parts of ops.
    INSTANT = 6


_CATEGORIES = {
    _Is.OP: "cpu_op",
    _Is.ANNOTATION: "user_annotation",
    _Is.STEP_MARK: "user_annotation",
    _Is.INSTANT: "cpu_instant_event",
}


class Ranges:
    def __init__(self, events: Events, ranges: Sequence[Range], launch_times: Times) -> None:
        """It takes `events` over. `launch_times` are those of the process's kernels."""
        self._ranges, self.events = ranges, events
        self._nests = np.array([each.form == PUSH_POP for each in ranges], bool)
        # What the names say, and then what the times show of the annotations.
        self._is = np.array([*map(_by_name, ranges)], np.int8)
        self._is[[*self._step_marks(np.sort(launch_times))]] = _Is.STEP_MARK
        is_apart = np.array([each.form == START_END for each in ranges], bool)
        events.track[(is_apart & (self._is != _Is.STEP_MARK))[events.title]] += BESIDE_THREAD
        events.sort()
        self._is[self._parts_of_ops()] = _Is.RUNTIME
        self.runs_xla = _Is.XLA_MODULE in self._is
        self._nodes = {
            each.name.removeprefix(_BACKWARD_NODE)
            for each in ranges
            if each.name.startswith(_BACKWARD_NODE)
        }

    def titles(self) -> Iterator[Title]:
        """In the terms of a Kineto trace."""
        for (name, *_, has_sequence, shapes), role in zip(self._ranges, self._is, strict=True):
            stats: dict[str, Any] = {"Input Dims": shapes}
            if has_sequence and name in self._nodes:
                stats["Fwd thread id"] = 1
            if role == _Is.STEP_MARK:
                number = re.search(r"\d+$", name)
                stats |= {"step_num": int(number[0])} if number else {"_r": 1}
            if role not in _CATEGORIES and (found := _XLA_RANGE.fullmatch(name)):
                name, stats["details"] = found.groups()
            category = _CATEGORIES.get(role, "runtime")
            yield Title(name or "(no name)", category, "Sequence number", stats)

    def _parts_of_ops(self) -> Mask:
        """A library's ranges that are mostly inside PyTorch's ops, such as `cub::DeviceScan`."""
        is_library = np.array([each.is_of_a_library for each in self._ranges], bool)
        ranges = self.events.take((is_library & (self._is == _Is.ANNOTATION))[self.events.title])
        votes = np.where(self._title_at(ranges, self._is == _Is.OP) >= 0, 1, -1)
        return np.bincount(ranges.title, votes, len(self._ranges)) > 0

    def _step_marks(self, launches: Times) -> Iterator[int]:
        """`step` may be only the optimizer's, and `batch` its loading. A mark holds the work."""
        kinds: dict[str, list[int]] = defaultdict(list)
        for title in np.flatnonzero(self._is == _Is.ANNOTATION).tolist():
            if found := _STEP_MARK.fullmatch(self._ranges[title].name):
                kinds[found["kind"]].append(title)
        for kind, titles in kinds.items():
            marks = self.events.take(np.isin(self.events.title, titles))
            first, last = np.searchsorted(launches, [marks.start, marks.end])
            # Those from the first mark to the last. A single mark must hold most of all.
            among = last.max() - first.min() if len(first) > 1 else len(launches)
            least = thresholds.LEAST_MARKED_LAUNCHES * among
            # A few `eval_step`s may lie among many other steps.
            if _STEP_WITH_A_PURPOSE.fullmatch(kind):
                least = min(least, 1)
            if (last - first).sum() >= least:
                yield from titles

    def labels(
        self, launches: Events, kernels: Times, helpers: Collection[int], main_thread: int
    ) -> tuple[list[dict[str, Any]], Times]:
        """The distinct ops and scopes of some kernels, as stats, and which each has.

        Args:
            launches: For each kernel, the call that launched it.
            kernels: For each, a number for its name. It is -1 in a graph, whose launch is no op.
            helpers: The threads that run the backward pass for the `main_thread`.
        """
        counts = np.bincount(self.events.title, minlength=len(self._ranges))
        # A range with a number that never comes again counts something, such as epochs.
        is_counter = (counts == 1) & self._named(re.compile(r"\d").search)
        is_users = (self._is == _Is.ANNOTATION) & self._nests & ~is_counter
        paths, scope = self._scopes(launches, is_users, helpers, main_thread)
        op = np.where(kernels < 0, -1, self._ops(launches, kernels, is_users))
        xla = (self._title_at(launches, self._is == role) for role in (_Is.XLA_MODULE, _Is.XLA_OP))
        columns = [op, scope, *xla]
        first, which = distinct_rows(*columns)
        distinct = zip(*(column[first].tolist() for column in columns), strict=True)
        return [self._stats(op, paths[path], *xla) for op, path, *xla in distinct], which

    def _stats(self, op: int, scope: str, module: int, xla_op: int) -> dict[str, Any]:
        if module < 0 and xla_op < 0:
            return {"cpu_op": self._ranges[op].name if op >= 0 else None, "scope": scope}
        texts = (self._ranges[at].name.partition("#")[2][:-1] for at in (module, xla_op) if at >= 0)
        stats: dict[str, Any] = dict(pair for text in texts for pair in _XLA_DETAIL.findall(text))
        if re.fullmatch(r"[0-9]{1,18}", number := stats.pop("program_id", "")):
            stats["program_id"] = int(number)
        stats["scope"] = stats.pop("name", None)
        return stats

    def _ops(self, launches: Events, kernels: Times, is_users: Mask) -> Times:
        """The innermost range, unless that is a whole part of the job."""
        is_op = self._is == _Is.OP
        pytorchs, op = (self._title_at(launches, each) for each in (is_op, is_op | is_users))
        is_direct, size = (kernels >= 0) & (op >= 0), len(self._ranges)
        pairs = np.unique(kernels[is_direct] * size + op[is_direct])
        distinct_kernels = np.bincount(pairs % max(size, 1), minlength=size)
        is_wide = is_users & (distinct_kernels > thresholds.MOST_KERNELS_OF_A_RANGE)
        return np.where(np.append(is_wide, False)[op], pytorchs, op)

    def _scopes(
        self, launches: Events, is_users: Mask, helpers: Collection[int], main_thread: int
    ) -> tuple[list[str], Times]:
        """The paths of the annotations around some launches, and which each has."""
        scopes = self.events.take((is_users & ~self._named(_NO_SCOPE.match))[self.events.title])
        paths = Numbering[tuple[int, ...]]({(): 0})
        path_of, stack, thread = [], list[tuple[int, tuple[int, ...]]](), None
        columns = scopes.start.data, scopes.end.data, scopes.track.data, scopes.title.data
        for start, end, track, title in zip(*columns, strict=True):
            while stack and (track != thread or stack[-1][0] <= start):
                stack.pop()
            path, thread = (*(stack[-1][1] if stack else ()), title)[:_DEEPEST_SCOPE], track
            stack.append((end, path))
            path_of.append(paths[path])
        numbers = np.array([*path_of, 0])
        scope = numbers[_innermost_at(scopes, launches.track, launches.start)]
        is_helped = (scope == 0) & np.isin(launches.track, list(helpers))
        times = launches.start[is_helped]
        scope[is_helped] = numbers[_innermost_at(scopes, np.full(len(times), main_thread), times)]
        return ["/".join(self._ranges[title].name for title in path) for path in paths], scope

    def _named(self, matches: Callable[[str], object]) -> Mask:
        return np.array([bool(matches(each.name)) for each in self._ranges], bool)

    def _title_at(self, launches: Events, is_chosen: Mask) -> Times:
        """That of the innermost range of some titles around each launch, or -1."""
        chosen = self.events.take((is_chosen & self._nests)[self.events.title])
        rows = _innermost_at(chosen, launches.track, launches.start)
        return np.append(chosen.title, -1)[rows]


def _by_name(title: Range) -> _Is:
    if title.form == MARK:
        return _Is.INSTANT
    if title.is_of_a_library and _NCCL_CALL.match(title.name):
        return _Is.RUNTIME
    if title.is_of_a_library and (found := _XLA_RANGE.fullmatch(title.name)):
        return {_XLA_MODULE: _Is.XLA_MODULE, _XLA_OP: _Is.XLA_OP}.get(found["name"], _Is.RUNTIME)
    is_pytorchs = title.is_from_pytorch or title.name.startswith("aten::")
    is_op = title.has_sequence or (is_pytorchs and _PYTORCH_OP.match(title.name))
    return _Is.OP if is_op else _Is.ANNOTATION


def _innermost_at(ranges: Events, threads: Times, times: Times) -> Times:
    """For some moments on some threads: a row of `ranges`, which are in track order, or -1."""
    found = np.full(len(times), -1)
    if not len(ranges.start):  # Most jobs lack some kinds of range, which saves a sort for each.
        return found
    order = np.lexsort((times, threads))
    sorted_threads = threads[order]
    for thread, rows in ranges.by_track().items():
        own = order[slice(*np.searchsorted(sorted_threads, [thread, thread + 1]))]
        inside = innermost(ranges.start[rows], ranges.end[rows], times[own])
        found[own] = np.where(inside < 0, -1, inside + rows.start)
    return found
