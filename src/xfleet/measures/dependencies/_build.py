"""The graphs of a sample of a host's steps, and where those steps end on its thread."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
import pyarrow as pa

from xfleet.measures._intervals import Rows
from xfleet.measures._sweep import SpanType
from xfleet.measures.calls._plane_calls import PlaneCalls
from xfleet.measures.dependencies._graph import StepGraph
from xfleet.measures.dependencies._issued import UNLAUNCHED, Ops, issued_to
from xfleet.measures.dependencies._sample import sampled_steps
from xfleet.measures.dependencies._thread import Host
from xfleet.measures.dependencies._window import Window
from xfleet.measures.ops._launches import Launches
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._marked import marker_rows
from xfleet.measures.steps._steps import EXECUTIONS, WHOLE_CAPTURE, Steps, outliers
from xfleet.measures.time._activities import Timeline
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.xspace import MAX_PS, Times, distinct_rows

_MOST_BACKGROUND_THREADS = 16


def driving(
    host: PlaneOps | None, timeline: Timeline, launches: Launches, calls: PlaneCalls | None
) -> Host:
    """`calls` are the host's own, if it computes."""
    if host is None:
        return Host(None, [], timeline, None, False)
    launching = launches.rows[launches.compute_ps + launches.collectives > 0]
    lines = {*host.plane.line_of(launching).tolist()} if launches.host is host else set()
    threads = [t for at, t in enumerate(host.plane.lines) if at in lines or t is host.main_line]
    is_annotation = host.span_types == SpanType.ANNOTATION
    driven = {id(thread) for thread in threads}
    others = (t for t in host.lines if not (id(t) in driven or names.RUNTIME_THREAD.match(t.name)))
    annotated = (t for t in others if is_annotation[host.plane.kind[t.rows]].any())
    background = [*islice(annotated, _MOST_BACKGROUND_THREADS)]
    return Host(host, threads, timeline, calls, bool(lines), background)


def step_graphs(
    planes: Mapping[str, PlaneTimes],
    workers: Mapping[str, PlaneTimes],
    host: Host,
    launches: Launches,
    calls: Mapping[str, PlaneCalls],
) -> Iterator[StepGraph]:
    """Of one timeline of steps. `workers` are those of the `planes` that run the steps."""
    if not workers:
        return
    shared = _SharedSteps(workers)
    own = next(
        (times.steps for times in planes.values() if times.plane_ops is host.plane_ops), None
    )
    issued = [issued_to(workers[name].plane_ops, host, launches) for name in shared.devices]
    on_thread = _edges_on_thread(shared, issued, host, own)
    for steps in sampled_steps(shared.steps, shared.events, shared.is_stall):
        edges = slice(steps.start, steps.stop + 1)
        window = Window(shared.edges[:, edges], on_thread[edges], host, launches)
        for name, ops in zip(shared.devices, issued, strict=True):
            window.add_worker(workers[name].plane_ops, ops, calls.get(name))
        closes = window.link(shared.is_stall[steps])
        titles, numbers = shared.steps.name[steps].tolist(), shared.steps.numbers()[steps].tolist()
        graph, has_launches = window.graph, window.has_thread
        yield StepGraph(
            shared.devices, titles, numbers, has_launches, graph.works, *graph.finished(), closes
        )


class _SharedSteps:
    """Those that the host's workers all run. One that shares few of them has another job."""

    def __init__(self, workers: Mapping[str, PlaneTimes]) -> None:
        timelines = (worker.steps for worker in workers.values())
        row_of = dict(zip(workers, _rows_by_key(*timelines), strict=True))
        longest = max(workers, key=lambda name: workers[name].steps.size)
        is_shared, self.devices = row_of[longest] >= 0, list[str]()
        for name in workers:
            if 2 * (both := is_shared & (row_of[name] >= 0)).sum() >= is_shared.sum() > 0:
                is_shared = both
                self.devices.append(name)
        shared = np.flatnonzero(is_shared)
        shared = shared[np.argsort(row_of[longest][shared])]
        rows = {name: row_of[name][shared] for name in self.devices}
        steps = workers[longest].steps
        self.steps = steps._replace(place=steps.numbers()).take(rows[longest])
        self.edges = np.array(
            [
                np.append(workers[n].steps.origins[at[0]], workers[n].steps.end[at])
                for n, at in rows.items()
            ]
        )
        """For each device: when its first step begins, and when each ends."""
        self.is_stall = np.zeros(len(shared), bool)
        for _, at in self.steps.by_kind():
            self.is_stall[at] = outliers(self.steps.periods[at], self.steps.tokens[at])
        events = sum(int(workers[name].tally[:, 0].sum()) for name in self.devices)
        self.events = np.full(len(shared), events // steps.size)


def _edges_on_thread(
    shared: _SharedSteps, issued: list[Ops], host: Host, own: Steps | None
) -> Times:
    """The thread is through with a step when its mark ends, or else with its last launch."""
    edges = np.append(shared.edges[:, 0].min(), shared.edges[:, 1:].max(axis=0))
    if own and own.size:
        own_rows, shared_rows = _rows_by_key(own, shared.steps)
        row = np.empty(shared.steps.size, np.intp)
        row[shared_rows[shared_rows >= 0]] = own_rows[shared_rows >= 0]
        origins, ends = np.append(own.origins, MAX_PS), np.append(own.end, MAX_PS)
        edges = np.minimum(edges, np.append(origins[row[0]], ends[row]))
    last_launch = np.full(len(edges) + 1, UNLAUNCHED)
    for ops, of_worker in zip(issued, shared.edges, strict=True):
        step = ops.steps_among(of_worker)
        chosen = (ops.launched != UNLAUNCHED) & (step >= 0)
        np.minimum.at(edges, step[chosen], ops.launched[chosen] - 1)
        np.maximum.at(last_launch, step[chosen] + 1, ops.launched[chosen])
    is_unmarked = shared.steps.source in (EXECUTIONS, WHOLE_CAPTURE)
    if host.plane_ops and not host.calls and (is_unmarked or not host.launches_kernels):
        # Those steps of the host's last as long as their ops do.
        marks = np.sort(host.plane_ops.spans(np.sort(marker_rows(host.plane_ops.plane)))[1])
        launch = last_launch[:-1]
        done = launch if is_unmarked else np.append(marks, MAX_PS)[np.searchsorted(marks, launch)]
        edges = np.where(launch == UNLAUNCHED, edges, np.minimum(edges, done))
    return np.minimum.accumulate(edges[::-1])[::-1]


def _rows_by_key(*timelines: Steps) -> Rows:
    """For each timeline, and each kind and number that any has: its step with those, or -1."""
    kinds = pa.array(np.concatenate([steps.name for steps in timelines])).dictionary_encode()
    numbers = np.concatenate([steps.numbers() for steps in timelines])
    first, key = distinct_rows(kinds.indices.to_numpy(), np.unique(numbers, return_inverse=True)[1])
    rows = np.full((len(timelines), len(first)), -1)
    for own, steps in zip(rows, timelines, strict=True):
        own[key[: steps.size]], key = np.arange(steps.size), key[steps.size :]
    return rows
