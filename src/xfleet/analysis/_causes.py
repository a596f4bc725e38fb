"""Compares workers op by op: why one is late, and whether it does more."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._statistics import all_grew
from xfleet.lockstep import Floats, Holdup, Indices, Kind, evenly, members_of, numbered
from xfleet.measures import Role, family, pool_of, pools_among, without_program_id
from xfleet.run import Op, Run, StepKind, Worker, per_run
from xfleet.xspace import PS_PER_MS, Times

# A sample of so many stands for the rest, so that a large fleet costs no more.
_PEERS = 9
_STEPS = 24

_Sample = tuple[int, int, str]


class Cause(NamedTuple):
    """Exposed milliseconds a step, in the steps in which the workers are late."""

    name: str | None = None
    ms: float | None = None
    peers_ms: float | None = None
    has_doubled: bool = False
    is_in_all_ops: bool = False
    is_in_most_work: bool = False  # The ops that grew have most of a peer's time.


@per_run
def compiled_alike(run: Run) -> tuple[list[Op], Indices]:
    """One op for all that differ only in their module's program id, and which stands for each."""
    keys = [(without_program_id(op.module), op.name) for op in run.ops]
    # One that the workers ran says most of what it is.
    by_workers = sorted(zip(keys, run.ops, strict=True), key=lambda pair: pair[1].workers)
    standing = dict(sorted(dict(by_workers).items()))
    number = {key: at for at, key in enumerate(standing)}
    return list(standing.values()), np.array([number[key] for key in keys], np.intp)


def find_causes(
    run: Run, kind: StepKind, workers: Sequence[Worker], steps: Times, holdups: Sequence[Holdup]
) -> list[Cause]:
    """`workers` and `steps` are what the holdups' indices stand for."""
    ops, group = compiled_alike(run)
    # By host, and then by holdup, side and device: the steps to look at.
    samples: dict[str, dict[_Sample, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, holdup in enumerate(holdups):
        for side, worker, step in _samples(holdup):
            host, device = workers[worker]
            samples[host][index, side, device].append(int(steps[step]))

    # For each holdup and side: the sum and the greatest, of each op's exposed and self time.
    totals: dict[tuple[int, int], Floats] = defaultdict(lambda: np.zeros((2, 2, len(ops))))
    for plane in run.details.plane_ops(kind, samples) if samples else ():
        for (index, side, device), numbers in samples[plane.plane.host].items():
            if plane.plane.device == device or plane.plane.device.startswith("/host:"):
                columns, (total, greatest) = np.isin(plane.steps, numbers), totals[index, side]
                for measure, ps in enumerate([plane.exposed_ps, plane.self_ps]):
                    np.add.at(total[measure], group[plane.op], ps[:, columns].sum(axis=1))
                    longest = ps[:, columns].max(axis=1, initial=0)
                    np.maximum.at(greatest[measure], group[plane.op], longest)

    def means(index: int, holdup: Holdup) -> Floats:
        """Leaving out the slowest step keeps a one-off, such as a compilation, from the blame."""
        sides = [totals[index, side] for side in range(1 + min(len(holdup.peers), _PEERS))]
        total, greatest = np.swapaxes(sides, 0, 1) / PS_PER_MS
        count = min(len(holdup.steps), _STEPS)
        ms: Floats = (total - greatest) / (count - 1) if count > 2 else total / count
        return ms

    return [_cause(holdup, ops, means(index, holdup)) for index, holdup in enumerate(holdups)]


def _samples(holdup: Holdup) -> Iterator[tuple[int, int, int]]:
    """Sides, workers and steps. Side 0 is the late workers, in turn, and each other is a peer."""
    if holdup.kind == Kind.LINK:
        return
    peers = holdup.peers[evenly(len(holdup.peers), _PEERS)]
    for at in evenly(len(holdup.steps), _STEPS):
        for side, worker in enumerate([holdup.workers[at % len(holdup.workers)], *peers]):
            yield side, worker, holdup.steps[at]


def _cause(holdup: Holdup, all_ops: Sequence[Op], ms: Floats) -> Cause:
    """`ms` is by side, then exposed or self time, then op."""
    ran = [at for at in np.flatnonzero(ms.any(axis=(0, 1))).tolist() if _may_delay(all_ops[at])]
    if pools := pools_among(all_ops[at].name for at in ran):
        # Where only some hosts have pooled their ops, neither those nor the pool can be compared.
        uneven = {all_ops[at].name for at in ran if not ms[:, 1, at].all()} & pools
        ran = [at for at in ran if pool_of(all_ops[at].name) not in uneven]
    if not (ran and holdup.excess_ms > 0 and len(holdup.peers)):
        return Cause()
    ops, (late, late_self) = [all_ops[at] for at in ran], ms[0][:, ran]
    usual, usual_self = np.median(ms[1:, :, ran], axis=0)
    excess = late - usual
    # A span around the step is more exposed on the late host, but lasts no longer there.
    is_annotation = np.array([op.category == "annotation" for op in ops])
    excess[is_annotation] = np.minimum(excess, late_self - usual_self)[is_annotation]
    is_work = np.array([op.role in (Role.COMPUTE, Role.TRANSFER) for op in ops])
    is_in_ops = bool(excess[is_work].sum() > holdup.excess_ms / 2)
    is_in_all_ops = is_in_ops and all_grew(usual[is_work], excess[is_work])
    has_grown = is_work & (excess > thresholds.SMALLEST_FINDING * usual)
    is_in_most_work = bool(2 * usual[has_grown].sum() > usual[is_work].sum())

    # By family, in case this host's compiler numbered its ops differently.
    names = [f"{without_program_id(op.module)} {family(op.name)}" for op in ops]
    families = members_of(numbered(np.array(names)))
    # An annotation that is named like a wait, with nothing running meanwhile, may be all there is.
    for candidates in ([f for f in families if ops[f[0]].role != Role.WAIT], families):
        top = max(candidates, key=lambda members: excess[members].sum(), default=families[0][:0])
        if excess[top].sum() >= thresholds.LEAST_EXPLAINED_LAG * holdup.excess_ms or is_in_all_ops:
            at, has_doubled = top[excess[top].argmax()], bool(excess[top].sum() > usual[top].sum())
            return Cause(
                ops[at].name, late[at], usual[at], has_doubled, is_in_all_ops, is_in_most_work
            )
    return Cause(is_in_most_work=is_in_most_work)


def _may_delay(op: Op) -> bool:
    return op.role in (Role.COMPUTE, Role.TRANSFER, Role.HOST) or op.category == "annotation"


def extra_work_ms(
    run: Run, kind: StepKind, workers: Sequence[Worker], fast: Indices, slow: Indices
) -> float:
    """The time a step that the `slow` workers spend on more or larger ops than the `fast`."""

    def workload(group: Indices) -> tuple[Counter[str], Counter[str]]:
        """By family, in case a host's compiler numbered its ops differently."""
        chosen = {workers[at] for at in group[evenly(len(group), _PEERS)]}
        work, ms = Counter[str](), Counter[str]()
        for totals in run.details.op_totals(kind, {worker.host for worker in chosen}):
            if totals.worker in chosen:
                for op, op_ms, op_work in zip(*(each.tolist() for each in totals[1:]), strict=True):
                    work[family(run.ops[op].name)] += op_work / len(chosen)
                    ms[family(run.ops[op].name)] += op_ms / len(chosen)
        return work, ms

    (fast_work, _), (slow_work, slow_ms) = workload(fast), workload(slow)
    surplus = slow_work - fast_work
    return sum(slow_ms[op] * surplus[op] / slow_work[op] for op in surplus)
