"""Replays a run's graph with some changes: what the step gains, and what it then waits on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from xfleet.analysis._fix import FOR_PEERS, GROUPS, Change
from xfleet.analysis._joining import ON_THREAD
from xfleet.analysis._run_graph import RunGraph
from xfleet.analysis._statistics import ranked
from xfleet.lockstep import Floats, Indices, lower_median
from xfleet.measures import NO_WORK, Activity, Role, Work
from xfleet.xspace import Mask

LATENCY = "latency"  # From a launch to its kernel, from one kernel to the next, or to a waking.
_HOSTS_OWN_OVERHEAD = (Activity.DISPATCH, Activity.PYTHON, Activity.UNTRACED)


class Bound(NamedTuple):
    """What a step waits on most."""

    part: str
    activity: str | None = None
    name: str | None = None
    host: str | None = None  # If it is that one's alone.


class Prediction(NamedTuple):
    """For one kind of step, in milliseconds of an overall step."""

    gain_ms: float
    saved_ms: float  # Of the changed work's own time, on the worker that saves most.
    next_bound: Bound
    profiler_may_hide: bool


class OnPath(NamedTuple):
    """Time that a step spends on its critical path."""

    host: str
    work: Work
    ms: float


class Scenario:
    """A run's graph after some changes."""

    def __init__(self, graph: RunGraph, changes: Sequence[Change] = ()) -> None:
        self.graph, pieces = graph, graph.pieces
        self._ms = pieces.ms.copy()
        self._length = graph.edges.ms.copy()
        self._is_thread = np.array([lane.device == ON_THREAD for lane in graph.lanes])
        self._saved = np.zeros((len(graph.lanes), len(graph.steps)))
        self._beside: list[tuple[Work, Floats]] = []
        self._is_uncoupled = False
        self._only_saves = all(change.factor <= 1 for change in changes)
        for change in changes:
            self._apply(change)
        self._timing = graph.graph.replay(self._length, graph.start)

    def time_of(self, change: Change, kind: str) -> float:
        """What a change would take away in a step, where that is most, or on its late hosts."""
        by_lane = self._removable(change)[1] @ self._step_weights(kind)
        late = {worker.host for worker in change.late if change.portion != "usual"}
        is_counted = [not late or lane.host in late for lane in self.graph.lanes]
        return float(by_lane[is_counted].max(initial=0))

    def waits_of(self, change: Change) -> dict[object, float]:
        """By place: how many of the waits that a change would take away are in a step."""
        works, counts = np.unique(self.graph.edges.wait[self._waits(change)], return_counts=True)
        places = (self.graph.works[work]._replace(source=None) for work in works.tolist())
        return dict(ranked(zip(places, (counts / len(self.graph.steps)).tolist(), strict=True)))

    def matches(self, change: Change) -> bool:
        """Whether it picks any work or wait, on its hosts or on those that stand for them."""
        stand_ins = (h for h, others in self.graph.hosts.items() if {h, *others} & {*change.hosts})
        hosts = {*stand_ins} if change.hosts else self.graph.hosts.keys()
        is_chosen = np.array([lane.host in hosts for lane in self.graph.lanes])
        waiting = self.graph.edges.lane[self._waits(change._replace(hosts=()))]
        return bool(self._removable(change)[1][is_chosen].any() or is_chosen[waiting].any())

    def _apply(self, change: Change) -> None:
        chosen, removable, own = self._removable(change)
        edges, edge = self.graph.edges, self.graph.pieces.task[chosen]
        share = removable / own.clip(1e-12) * (1 - self._factors(change))[:, None]
        saved = self._ms[chosen] * share[edges.lane[edge], edges.step[edge]]
        self._ms[chosen] -= saved
        self._length -= np.bincount(edge, saved, len(self._length))
        self._saved += share * own
        if change.is_background and len(chosen):
            longest = self.graph.pieces.work[chosen[saved.argmax()]]
            self._beside.append((self.graph.works[longest], share * own))
        waits = self._waits(change)
        self._length[waits] = -np.inf
        gone = (self.graph.works[at] for at in np.unique(edges.wait[waits]))
        self._is_uncoupled |= any(work.activity == FOR_PEERS.activity for work in gone)

    def _factors(self, change: Change) -> Floats:
        """For each lane. A host that stands for others is as slow as the slowest of them."""
        named = set(change.hosts)
        of_host = {
            host: max(
                change.factor if not named or each in named else 1 for each in (host, *others)
            )
            for host, others in self.graph.hosts.items()
        }
        return np.array([of_host[lane.host] for lane in self.graph.lanes], float)

    def _steps_of(self, change: Change) -> Mask:
        return np.array([change.step_name in (None, step.kind) for step in self.graph.steps])

    def _waits(self, change: Change) -> Mask:
        edges = self.graph.edges
        waits = np.zeros(len(edges.wait), bool)
        if change.factor == 0 and change.portion != "excess":
            at = np.flatnonzero(edges.wait != NO_WORK)
            cells = np.outer(self._factors(change) == 0, self._steps_of(change))
            is_chosen = change.selection.among(self.graph.works)[edges.wait[at]]
            waits[at] = is_chosen & cells[edges.lane[at], edges.step[at]]
        return waits

    def _removable(self, change: Change) -> tuple[Indices, Floats, Floats]:
        """Its pieces, and by lane and step: the time that it scales, of all that they take."""
        graph, edges, shape = self.graph, self.graph.edges, self._saved.shape
        chosen = np.flatnonzero(change.selection.among(graph.works).take(graph.pieces.work))
        if change.is_background:
            is_hosts = np.array([work.part == Role.HOST for work in graph.works])[
                graph.pieces.work[chosen]
            ]
            chosen = chosen[is_hosts | self._is_thread[edges.lane[graph.pieces.task[chosen]]]]
        edge = graph.pieces.task.take(chosen)
        cell = edges.lane.take(edge) * shape[1] + edges.step.take(edge)
        own = (
            np.bincount(cell, self._ms.take(chosen), self._saved.size).reshape(shape).astype(float)
        )
        removable = own
        if change.portion != "all":
            usual = np.minimum(own, self._usual(change, own))
            removable = usual if change.portion == "usual" else own - usual
        return chosen, removable * self._steps_of(change), own

    def _usual(self, change: Change, own: Floats) -> Floats:
        """For a late worker, its peers' time in the same step. For a stall, the other steps'."""
        lanes, steps, level = self.graph.lanes, self.graph.steps, own.copy()

        def lanes_of(workers: Sequence[tuple[str, str]]) -> Mask:
            chosen = {*workers, *((host, ON_THREAD) for host, _ in workers)}
            return np.array([lane in chosen for lane in lanes])

        is_late = lanes_of(change.late)
        for sort in (self._is_thread, ~self._is_thread):
            if (peers := lanes_of(change.peers) & sort & ~is_late).any():
                level[is_late & sort] = lower_median(own[peers])
        is_of_kind = self._step_weights(change.step_name or "") > 0
        is_stall = np.array([step.is_stall for step in steps])
        if (is_calm := is_of_kind & ~is_stall).any():
            in_stalls = (
                is_late if change.late and change.portion == "excess" else np.ones(len(lanes), bool)
            )
            level[np.ix_(in_stalls, is_stall)] = np.median(
                level[np.ix_(in_stalls, is_calm)], axis=1
            )[:, None]
        return level

    def _step_weights(self, kind: str) -> Floats:
        periods = self.graph.periods_of(kind)
        return np.bincount(periods.step, periods.weight, len(self.graph.steps)).astype(float)

    def _by_worker(self, kind: str) -> tuple[Indices, Floats]:
        """The lanes of its workers, and the overall step of each."""
        periods, time = self.graph.periods_of(kind), self._timing.time
        lanes, lane = np.unique(periods.lane[periods.weight > 0], return_inverse=True)
        weighted = periods.weight * (time[periods.end] - time[periods.begin])
        totals = np.bincount(lane, weighted[periods.weight > 0]).astype(float)
        return lanes.astype(np.intp), totals * len(lanes)

    def step_ms(self, kind: str) -> float:
        by_worker = self._by_worker(kind)[1]
        # Workers that never waited for each other would still be only as quick as the slowest.
        replayed = float(by_worker.max() if self._is_uncoupled else by_worker.mean())
        return max([replayed, *(ms for _, ms in self._rates(kind))])

    def _rates(self, kind: str) -> list[tuple[Work, float]]:
        """How long each work in the background takes for a step."""
        return [(work, float((ms @ self._step_weights(kind)).max())) for work, ms in self._beside]

    def against(self, baseline: "Scenario", kind: str) -> Prediction:
        step_ms, weights = self.step_ms(kind), self._step_weights(kind)
        beside = [work for work, ms in self._rates(kind) if ms >= step_ms]
        bound = _bound_of(
            [OnPath("", beside[0], 1)] if beside else self.critical_path(kind), self.graph
        )
        saved = self._saved @ weights
        gain_ms = min(baseline.step_ms(kind) - step_ms, self.graph.kinds[kind].overall_ms)
        if self._only_saves:  # Any loss is only a shift between the first step and the others.
            gain_ms = max(gain_ms, 0)
        on_devices = (
            saved[~self._is_thread].max(initial=0)
            * self.graph.kinds[kind].has_devices
            * self.graph.has_launches
        )
        may_hide = bound.activity in _HOSTS_OWN_OVERHEAD and on_devices > 2 * max(gain_ms, 0)
        return Prediction(round(gain_ms, 6) + 0, float(saved.max()), bound, bool(may_hide))

    def path_edges(self, kind: str) -> Indices:
        """Back from the end of each stretch of its steps, on the worker whose steps are longest."""
        graph, periods, (lanes, step_ms) = (
            self.graph.graph,
            self.graph.periods,
            self._by_worker(kind),
        )
        own = self.graph.periods_of(kind)
        ends = own.end[own.lane == lanes[step_ms.round(6).argmax()]]
        is_on_path, last_edge = np.zeros(len(self._length), bool), self._timing.last_edge
        for end in ends[::-1].tolist():
            # A step's end only collects, so the path may pass it by. Then it has its step already.
            step = self.graph.edges.step[last_edge[end]]
            if not (is_on_path & (self.graph.edges.step == step)).any():
                is_on_path[graph.critical_path(self._timing, end)] = True
        is_close = np.zeros(len(last_edge), bool)
        is_close[periods.end - 1] = True
        return np.flatnonzero(is_on_path & ~is_close[graph.target])

    def critical_path(self, kind: str) -> list[OnPath]:
        """It adds up to the step."""
        graph, edges, pieces = self.graph, self.graph.edges, self.graph.pieces
        weight = np.zeros(len(self._length))
        path = self.path_edges(kind)
        weight[path] = self._step_weights(kind)[edges.step[path]]
        on_path = np.flatnonzero(weight[pieces.task])
        edge, ms = pieces.task[on_path], self._ms[on_path]
        latency = (self._length[path] - np.bincount(edge, ms, len(weight))[path]).clip(0)
        works, edge = [*graph.works, Work(LATENCY)], np.append(edge, path)
        key = edges.lane[edge] * np.int64(len(works)) + np.append(
            pieces.work[on_path], np.full(len(path), len(works) - 1)
        )
        keys, which = np.unique(key, return_inverse=True)
        totals = np.bincount(which, np.append(ms, latency) * weight[edge])
        found = zip(*np.divmod(keys, len(works)), totals.tolist(), strict=True)
        return [
            OnPath(graph.lanes[lane].host, works[work], ms) for lane, work, ms in found if ms > 0
        ]


def _bound_of(path: Sequence[OnPath], graph: RunGraph) -> Bound:
    """The sort of work that has most of it, with a name and a host if one stands out."""

    def sort_of(work: Work) -> tuple[str, str | None]:
        return work.part, work.activity if work.part == Role.HOST else None

    if not path:
        return Bound(LATENCY)
    sort, total = ranked((sort_of(each.work), each.ms) for each in path)[0]
    path = [each for each in path if sort_of(each.work) == sort]
    name, ms = ranked((each.work.title, each.ms) for each in path)[0]
    host, on_host = ranked((each.host, each.ms) for each in path)[0]
    is_one_hosts = len(graph.hosts) > 1 and on_host > 0.9 * total and sort[0] != Role.COLLECTIVE
    return Bound(*sort, name if 2 * ms > total else None, host if is_one_hosts and host else None)


def names_in(graph: RunGraph) -> tuple[list[str], list[str]]:
    """Those of its syncs, and those of its work."""

    def of_work(work: Work) -> list[str | None]:
        return [*work.annotations[::-1], work.name, *work.within, *(work.scope or "").split("/")]

    def names(used: Iterable[int]) -> list[str]:
        found = chain.from_iterable(of_work(graph.works[at]) for at in used if at != NO_WORK)
        return [*filter(None, dict.fromkeys(found))]

    return names(np.unique(graph.edges.wait)), [*names(np.unique(graph.pieces.work)), *GROUPS]


class PathRow(NamedTuple):
    """A row of the view `critical_path`."""

    step_name: str
    on_host: str | None
    part: str
    name: str | None
    scope: str | None
    source: str | None
    time_ms: float


def critical_path(graph: RunGraph, most: int = 1000) -> Iterator[PathRow]:
    """For each kind of step whose replay fits. Past `most` rows, the rest are joined by part."""
    baseline = Scenario(graph)
    for name, kind in graph.kinds.items():
        path = baseline.critical_path(name) if kind.fits else []
        places = ranked(
            ((host, work.part, work.title or work.activity, work.scope, work.source), ms)
            for host, work, ms in path
        )
        rows = dict[tuple[Any, ...], float](places[:most])
        for (_, part, *_), ms in places[most:]:
            rest = None, part, "(others)", None, None
            rows[rest] = rows.get(rest, 0) + ms
        scale = kind.overall_ms / (sum(rows.values()) or 1)
        yield from (
            PathRow._make([name, *place, round(ms * scale, 6)]) for place, ms in rows.items()
        )


class PathSpan(NamedTuple):
    """On its host's clock."""

    title: str
    start_ms: float
    end_ms: float


def critical_spans(graph: RunGraph) -> dict[str, list[PathSpan]]:
    """By host: when the path runs there in the replayed steps, and through what."""
    baseline, pieces, edges = Scenario(graph), graph.pieces, graph.edges
    path = [baseline.path_edges(name) for name, kind in graph.kinds.items() if kind.fits]
    on_path = np.flatnonzero(np.isin(pieces.task, np.concatenate([np.empty(0, np.intp), *path])))
    on_path = on_path[np.argsort(pieces.ms[on_path], kind="stable")]
    longest = dict(zip(pieces.task[on_path].tolist(), pieces.work[on_path].tolist(), strict=True))
    end_ms = {edge: graph.recorded_ms[graph.graph.target[edge]] for edge in longest}
    found = defaultdict[str, list[PathSpan]](list)
    for edge in sorted(end_ms, key=end_ms.__getitem__):
        work, spans = graph.works[longest[edge]], found[graph.lanes[edges.lane[edge]].host]
        title, end = work.title or work.activity or work.part, float(end_ms[edge])
        start = max(end - edges.ms[edge], spans[-1].end_ms if spans else 0)
        if spans and spans[-1].title == title and start - spans[-1].end_ms < 1e-6:
            start = spans.pop().start_ms
        spans.append(PathSpan(title, float(start), end))
    return found
