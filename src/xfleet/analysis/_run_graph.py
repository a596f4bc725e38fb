"""The graph of a whole run, which every question about a gain replays, and the check of it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xfleet import limits, thresholds
from xfleet.analysis._causes import compiled_alike
from xfleet.analysis._joining import Draft, Periods
from xfleet.analysis._matched import absent_peers, matched
from xfleet.analysis._replayed_hosts import replayed_hosts
from xfleet.analysis._stragglers import lockstep_of
from xfleet.lockstep import NO_START, Floats, Graph, Ids, Indices
from xfleet.measures import Pieces, Work, without_program_id
from xfleet.run import Run, StepKind, Worker, per_run
from xfleet.xspace import Mask

_FEWEST_HOSTS = 4


class Edges(NamedTuple):
    ms: Floats
    lane: Ids
    step: Ids
    wait: Ids  # Its work, if a change may take it away.


class Step(NamedTuple):
    kind: str
    number: int
    is_stall: bool


class ReplayedKind(NamedTuple):
    overall_ms: float
    error: float  # Of a replay with typical latencies, as a share of the step.
    is_sampled: bool
    lacks_ranks: bool
    has_devices: bool

    @property
    def fits(self) -> bool:
        return self.error <= thresholds.GAIN_REPLAY_ERROR


class RunGraph(NamedTuple):
    """Unchanged, its replay is the recording."""

    kinds: dict[str, ReplayedKind]  # The main one first.
    hosts: dict[str, list[str]]  # Each with those that it stands for.
    has_launches: bool
    lanes: list[Worker]
    steps: list[Step]
    works: list[Work]
    graph: Graph
    start: Floats  # For each node.
    recorded_ms: Floats  # For each node of a task, on its own host's clock.
    edges: Edges
    pieces: Pieces  # Of the edges.
    periods: Periods

    def periods_of(self, kind: str) -> Periods:
        chosen = np.array([step.kind == kind for step in self.steps])[self.periods.step]
        return Periods._make(column[chosen] for column in self.periods)


@per_run
def run_graph(run: Run) -> RunGraph | None:
    """None if no kind of step can be replayed, as when an earlier release read the profiles."""
    if not (kinds := [kind for kind in run.kinds if not (kind.is_doubted or kind.lacks_parts)]):
        return None
    hosts = replayed_hosts(run, _most_hosts(run, kinds[0]))
    if not (graphs := sorted(run.details.step_graphs(hosts), key=lambda each: each.host)):
        return None
    draft = Draft(run, graphs)
    for kind in kinds:
        draft.meet_in(kind)
    if lockstep := lockstep_of(run):
        draft.drop_untraced_waits(lockstep)
    draft.doubt_named_waits()

    edges, periods = draft.edges, draft.periods
    graph = Graph.of(edges.source, edges.target, draft.time)
    is_root = np.bincount(edges.target[graph.order], minlength=len(draft.time)) == 0
    start = np.where(is_root, draft.time, NO_START)
    drift = graph.replay(edges.typical_ms, start).time - draft.time
    replayed, stalls = {}, set[tuple[str, int]]()
    for kind in kinds:
        sample = _Sample(run, kind, draft)
        stalls |= {(kind.name, number) for number in sample.stalls.tolist()}
        if (weight := sample.weights()).any():
            periods.weight[:] += weight
            error = kind.share_of(abs(float(weight @ (drift[periods.end] - drift[periods.begin]))))
            is_sampled = len(np.unique(periods.step[weight > 0])) + 1 < kind.count
            facts = is_sampled, absent_peers(run, kind) is not None, kind.has_devices
            replayed[kind.name] = ReplayedKind(kind.overall_ms, round(error, 6), *facts)
    if not replayed:
        return None
    lane, step = draft.tasks.lane[edges.task], draft.tasks.step[edges.task]
    return RunGraph(
        replayed,
        {host: hosts[host] for host, _ in draft.lanes},
        all(each.graph.has_launches for each in graphs),
        list(draft.lanes),
        [Step(*key, key in stalls) for key in draft.steps],
        [*_with_scopes(run, list(draft.works))],
        graph,
        start,
        draft.recorded_ms,
        Edges(edges.ms, lane, step, edges.wait.astype(np.int32)),
        draft.pieces,
        periods,
    )


def _most_hosts(run: Run, kind: StepKind) -> int:
    if len(run.hosts) <= _FEWEST_HOSTS:
        return _FEWEST_HOSTS
    size = sum(len(each.graph.pieces.ms) for each in run.details.step_graphs(kind.hosts[:1]))
    return max(min(limits.REPLAYED_PIECES // max(size, 1), limits.REPLAYED_HOSTS), _FEWEST_HOSTS)


def _with_scopes(run: Run, works: list[Work]) -> Iterator[Work]:
    """Only the whole run knows those of XLA's and TensorFlow's ops."""
    ops = {(without_program_id(op.module), op.name): op for op in compiled_alike(run)[0]}
    for work in works:
        is_plain_op = not (work.activity or work.phase)
        op = ops.get((work.module or "", work.name or "")) if is_plain_op else None
        yield work._replace(scope="/".join(op.path) or None, source=op.source) if op else work


class _Sample:
    """The steps of one kind that a draft has, against all that the run has of its workers."""

    def __init__(self, run: Run, kind: StepKind, draft: Draft) -> None:
        self._run, self._kind, self._draft, frame = run, kind, draft, kind.steps
        lane = np.array([draft.lanes.get(worker, -1) for worker in kind.workers])[frame.worker]
        self._rows = np.flatnonzero(lane >= 0)
        self.stalls = np.unique(frame.number[self._rows[frame.is_outlier[self._rows]]])
        """The numbers of the steps in which any of them stalls."""
        self._is_stall = np.isin(frame.number, self.stalls)
        steps = list(draft.steps)
        sampled = self._rows[np.isin(frame.number[self._rows], [number for _, number in steps])]
        keys = zip(lane[sampled].tolist(), frame.number[sampled].tolist(), strict=True)
        row_of = dict(zip(keys, sampled.tolist(), strict=True))
        periods = zip(draft.periods.lane.tolist(), draft.periods.step.tolist(), strict=True)
        rows = (
            row_of.get((lane, steps[at][1]), -1) if steps[at][0] == kind.name else -1
            for lane, at in periods
        )
        self._row: Indices = np.fromiter(rows, np.intp)  # For each period.

    def weights(self) -> Floats:
        """For each period. The sampled stalls stand for all stalls, and the rest for the rest."""
        frame, periods, is_stall = self._kind.steps, self._draft.periods, self._is_stall
        times, weight = self._draft.recorded_ms, np.zeros(len(self._row))
        recorded = times[periods.end] - times[periods.begin] - self._excused_ms()
        chosen = self._measured()
        of_stalls, of_usual = chosen & is_stall[self._row], chosen & ~is_stall[self._row]
        if not of_usual.any() and not is_stall[self._rows].all():
            return weight
        for sampled, in_run in [(of_stalls, is_stall), (of_usual, ~is_stall)]:
            if (sampled_ms := recorded[sampled].sum()) > 0:
                rows = self._rows[in_run[self._rows]]
                share = len(rows) / len(self._rows) if of_stalls.any() else 1
                weight[sampled] = share * frame.period_ms[rows].mean() / sampled_ms
        return weight

    def _excused_ms(self) -> Floats:
        excused = self._kind.excused_ms
        return np.zeros(len(self._row)) if excused is None else excused[self._row]

    def _measured(self) -> Mask:
        """The periods of the steps that all the workers have, and whose collectives are known.

        A step that begins as it was recorded only sets the others going, if there are enough.
        """
        found, step = matched(self._run, self._kind), self._draft.periods.step
        spans = found.recording.spans  # A very large run has those of only its first steps.
        known = found.steps[: spans.step.max() + 1] if len(spans.step) else found.steps
        is_known = (self._row >= 0) & np.isin(self._kind.steps.number[self._row], known)
        workers = np.bincount(step, is_known)[step]
        is_whole: Mask = is_known & (workers == workers.max())
        is_unsettled = (
            np.bincount(step, self._draft.periods.is_first | (self._excused_ms() > 0))[step] > 0
        )
        is_usual = is_whole & ~self._is_stall[self._row]
        if len(np.unique(step[is_usual & ~is_unsettled])) < thresholds.FEWEST_SETTLED_STEPS:
            return is_whole
        return is_whole & ~(is_usual & is_unsettled)
