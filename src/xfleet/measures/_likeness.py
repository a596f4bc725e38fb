"""Whether two profiles are of the same program, and whether their hosts ran it together."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.hlo import analyse
from xfleet.measures._classify import Role, family
from xfleet.measures._measure import Measures
from xfleet.measures._plane_times import PlaneTimes
from xfleet.xspace import Profile

Program = Mapping[str, float]  # How often each op runs in a step of one worker.
Seconds = NDArray[np.float64]

# Real runs before and after a fault or a fix score 0.7 or more, and different models 0.5 at most.
ALIKE = 0.5
_RAREST_OP = 0.1  # Times a step. Rarer ones warm up, or save a checkpoint.
_MOST_OPS = 500
_SAME_PACE = 0.1  # Hosts that wait for each other have the same step time, but for its edges.
_MOST_SLIP = 0.25  # Of a step, between the first and the last third of a capture.
_COLLECTIVES_COMPARED = 256
_MOST_SHIFT = 16  # Steps or collectives, since the hosts' clocks may disagree.
_OFFSET_WEIGHT = 0.01


def program_of(occurrences: Iterable[tuple[str, str, int]], steps: int, kinds: int) -> Program:
    """From the name, role and count of the ops of some workers, and their steps and kinds of step.

    It leaves out how long the ops take, so a regression is still the same program. With several
    kinds of step, counts depend on the mix, and only say that an op is there.
    """
    counts: Counter[str] = Counter()
    for name, role, count in sorted(occurrences):
        # A collective's kernel is named after the library and the algorithm of the day.
        counts[role if role == Role.COLLECTIVE else family(name)] += count
    usual = counts.most_common(_MOST_OPS) if steps else []
    return {
        name: math.nan if kinds > 1 else count / steps
        for name, count in usual
        if count >= _RAREST_OP * steps
    }


def likeness(one: Program, other: Program) -> float:
    """From 0 to 1: the mean, over the ops of both, of the smaller count against the larger."""
    pairs = (sorted([one[name], other[name]]) for name in one.keys() & other.keys())
    ratios = (1 if math.isnan(few + many) else few / many for few, many in pairs)
    return sum(ratios) / max(len(one.keys() | other.keys()), 1)


class Sketch(NamedTuple):
    """What it takes to tell whether a host was one of a job's. Times are in seconds."""

    began: float
    ended: float
    has_wall_clock: bool
    program: Program
    step_starts: Seconds
    collective_ends: Seconds
    signatures: frozenset[str]
    """Those of the XLA modules that it has."""
    main_signature: str | None
    hosts: int | None
    """The most that its job can have, if its main module says."""


def sketch_of(profile: Profile) -> Sketch | None:
    """None for a profile that has no ops."""
    measures = Measures(profile)
    workers = [*measures.captures[0].layers[0].workers.values()] if measures.captures else []
    if not workers:
        return None
    worker = max(workers, key=lambda each: each.steps.size)
    ops, steps = worker.plane_ops, worker.steps
    zero = (profile.wall_clock_ns or profile.time_base_ns) / 1e9
    planes = [plane for plane in profile.planes if len(plane)]
    ran = np.flatnonzero(ops.with_role(Role.COMPUTE, Role.COLLECTIVE)).tolist()
    ends = np.sort(ops.spans(ops.op_rows(ops.with_role(Role.COLLECTIVE)))[1])

    modules = {m.name: facts for m in measures.modules if (facts := analyse(m.sha256, m.data))}
    main = modules.get(_main_module(worker) or "")
    hosts = math.ceil(main.devices / len(workers)) if main and main.devices else None
    return Sketch(
        began=zero + min(int(plane.start_ps.min()) for plane in planes) / 1e12,
        ended=zero + max(int((p.start_ps + p.duration_ps).max()) for p in planes) / 1e12,
        has_wall_clock=profile.wall_clock_ns is not None,
        program=program_of(
            ((ops.ops[op].name, ops.ops[op].role.value, int(worker.tally[op, 0])) for op in ran),
            steps.size,
            len(set(steps.name)),
        ),
        step_starts=zero + steps.start / 1e12,
        collective_ends=zero + ends / 1e12,
        signatures=frozenset(facts.signature for facts in modules.values()),
        main_signature=main.signature if main else None,
        # Hosts may also meet outside their main module.
        hosts=None if hosts == 1 and len(ends) else hosts,
    )


def are_unlike(one: Sketch, other: Sketch) -> bool:
    """Whether both have steps, and those run different programs."""
    return bool(one.program and other.program) and likeness(one.program, other.program) < ALIKE


def could_be_one_job(one: Sketch, other: Sketch, hosts: int) -> bool:
    """Whether two hosts run the same program at the same pace, and it has room for that many."""
    if are_unlike(one, other):
        return False
    # The jobs of a sweep have the same ops, on other shapes. A straggler may have a module more.
    has_both = one.main_signature is not None and other.main_signature is not None
    is_shared = one.main_signature in other.signatures or other.main_signature in one.signatures
    if has_both and not is_shared:
        return False
    if one.hosts and other.hosts and hosts > max(one.hosts, other.hosts):
        return False
    return _keep_pace(one, other)


def _keep_pace(one: Sketch, other: Sketch) -> bool:
    """Over a capture, even a small difference in pace adds up, unless collectives undo it."""
    ours, theirs = one.step_starts, other.step_starts
    if min(len(ours), len(theirs)) < 3:
        return True
    periods = [[float(f(np.diff(each))) for each in (ours, theirs)] for f in (np.median, np.mean)]
    if not any(math.isclose(*pair, rel_tol=_SAME_PACE) for pair in periods):
        return False
    slips = [
        abs(float(np.median(offsets[:third]) - np.median(offsets[-third:])))
        for offsets in _offsets(ours, theirs)
        if (third := len(offsets) // 3) >= 2
    ]
    do_meet = len(one.collective_ends) and len(other.collective_ends)
    return not do_meet or min(slips, default=0) <= _MOST_SLIP * max(periods[0])


def _offsets(ours: Seconds, theirs: Seconds) -> Iterator[Seconds]:
    """The differences of two series of times, for each way in which they may line up."""
    most = min(_MOST_SHIFT, len(ours) // 3, len(theirs) // 3)
    for shift in range(-most, most + 1) if len(ours) and len(theirs) else ():
        ahead, behind = ours[max(shift, 0) :], theirs[max(-shift, 0) :]
        yield ahead[: len(behind)] - behind[: len(ahead)]


def collective_drift(one: Sketch, other: Sketch) -> float:
    """How far two hosts are from ending their collectives together. Infinite if there is no saying.

    Members of a collective leave it at once, so their ends differ only by their clocks' offset.
    """
    began, ended = max(one.began, other.began), min(one.ended, other.ended)
    ours, theirs = (
        ends[(ends >= began) & (ends <= ended)][:_COLLECTIVES_COMPARED]
        for ends in (one.collective_ends, other.collective_ends)
    )
    drifts = (each.std() + _OFFSET_WEIGHT * abs(each.mean()) for each in _offsets(ours, theirs))
    return float(min(drifts, default=math.inf))


def _main_module(worker: PlaneTimes) -> str | None:
    times: Counter[str] = Counter()
    for op, self_ps in zip(worker.plane_ops.ops, worker.self_ps.tolist(), strict=True):
        if op.module:
            times[op.module] += self_ps
    return max(times, key=times.__getitem__, default=None)
