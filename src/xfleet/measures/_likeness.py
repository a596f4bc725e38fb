"""Whether two profiles are of the same program, and whether their hosts ran it together."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.hlo import analyse
from xfleet.measures._measure import Measures
from xfleet.measures.ops._classify import Role
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.xspace import Profile

Program = Mapping[str, float]  # How often each op runs in a step of one worker.
Seconds = NDArray[np.float64]

_MOST_OPS = 500
_COLLECTIVES_COMPARED = 256


def program_of(occurrences: Iterable[tuple[str, str, int]], steps: int, kinds: int) -> Program:
    """Takes the name, role and count of some workers' ops, and how many steps and kinds they ran.

    It leaves out how long the ops take, so a regression is still the same program. With several
    kinds of step, counts depend on the mix, and only say that an op is there.
    """
    counts: Counter[str] = Counter()
    for name, role, count in sorted(occurrences):
        # A collective's kernel is named after the library and the algorithm of the day.
        counts[role if role == Role.COLLECTIVE else names.family(name)] += count
    usual = counts.most_common(_MOST_OPS) if steps else []
    return {
        name: math.nan if kinds > 1 else count / steps
        for name, count in usual
        if count >= thresholds.RAREST_PROGRAM_OP * steps
    }


def likeness(one: Program, other: Program) -> float:
    """From 0 to 1: the mean, over the ops of both, of the smaller count over the larger."""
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
    workers = [*measures.layers[0].workers.values()] if measures.captures else []
    if not workers:
        return None
    worker = max(workers, key=lambda each: each.steps.size)
    ops, steps = worker.plane_ops, worker.steps
    zero = (profile.wall_clock_ns or profile.time_base_ns) / 1e9
    planes = [plane for plane in profile.planes if len(plane)]
    ran = np.flatnonzero(ops.with_role(Role.COMPUTE, Role.COLLECTIVE)).tolist()
    counts = ((ops.ops[op].name, ops.ops[op].role.value, int(worker.tally[op, 0])) for op in ran)
    ends = np.sort(ops.spans(ops.op_rows(ops.with_role(Role.COLLECTIVE)))[1])

    modules = {m.name: facts for m in measures.modules if (facts := analyse(m.sha256, m.data))}
    main = modules.get(_main_module(worker) or "")
    # A slice of a TPU job, or a stage of a pipeline, sends to hosts that its module does not count.
    is_whole = main and set(names.POINT_TO_POINT_OPCODES).isdisjoint(main.opcodes.values())
    hosts = math.ceil(main.devices / len(workers)) if main and main.devices and is_whole else None
    return Sketch(
        began=zero + min(int(plane.start_ps.min()) for plane in planes) / 1e12,
        ended=zero + max(int((p.start_ps + p.duration_ps).max()) for p in planes) / 1e12,
        has_wall_clock=profile.wall_clock_ns is not None,
        program=program_of(counts, steps.size, len(set(steps.name))),
        step_starts=zero + steps.start / 1e12,
        collective_ends=zero + ends / 1e12,
        signatures=frozenset(facts.signature for facts in modules.values()),
        main_signature=main.signature if main else None,
        # Hosts may also meet outside their main module.
        hosts=None if hosts == 1 and len(ends) else hosts,
    )


def are_unlike(one: Sketch, other: Sketch) -> bool:
    """Whether both have steps, and those run different programs."""
    have_steps = bool(one.program and other.program)
    return have_steps and likeness(one.program, other.program) < thresholds.SAME_PROGRAM_LIKENESS


def could_be_one_job(one: Sketch, other: Sketch, hosts: int) -> bool:
    """Whether two hosts run the same program at the same pace, and it has room for that many."""
    return _share_program(one, other) and _has_room(one, other, hosts) and _keep_pace(one, other)


def are_separate_jobs(one: Sketch, other: Sketch, hosts: int) -> bool:
    """Whether two hosts show that they are not of one job, of that many hosts.

    Another program does not show it, for that may be a pipeline's next stage. Nor does another
    pace alone, for replicas that serve one model do not wait for each other.
    """
    is_same, do_meet = _share_program(one, other), _have_collectives(one, other)
    if _keep_pace(one, other):
        return is_same and do_meet and not _has_room(one, other, hosts)
    if not do_meet:
        return not is_same
    # Their steps may differ only because one marks more of them, or recorded for longer.
    slip = _slip(*_common_collective_ends(one, other))
    return slip > thresholds.MOST_SLIP_IN_A_JOB * _period(one)


def _share_program(one: Sketch, other: Sketch) -> bool:
    # The jobs of a sweep have the same ops, on other shapes. A straggler may have a module more.
    has_both = one.main_signature is not None and other.main_signature is not None
    is_shared = one.main_signature in other.signatures or other.main_signature in one.signatures
    return not are_unlike(one, other) and (is_shared or not has_both)


def _has_room(one: Sketch, other: Sketch, hosts: int) -> bool:
    return not (one.hosts and other.hosts) or hosts <= max(one.hosts, other.hosts)


def _have_collectives(one: Sketch, other: Sketch) -> bool:
    return bool(len(one.collective_ends) and len(other.collective_ends))


def _keep_pace(one: Sketch, other: Sketch) -> bool:
    """Over a capture, even a small difference in pace adds up, unless collectives undo it."""
    ours, theirs = one.step_starts, other.step_starts
    if (steps := min(len(ours), len(theirs))) < 3:
        return True
    medians = _period(one), _period(other)
    means = np.diff(ours).mean(), np.diff(theirs).mean()
    tolerance = thresholds.SAME_PACE_TOLERANCE
    if not any(math.isclose(*pair, rel_tol=tolerance) for pair in (medians, means)):
        return False
    if not _have_collectives(one, other) or steps < thresholds.FEWEST_STEPS_FOR_SLIP:
        return True
    return _slip(ours, theirs) <= thresholds.MOST_SLIP_IN_A_JOB * max(medians)


def _period(sketch: Sketch) -> float:
    return float(np.median(np.diff(sketch.step_starts)))


def _slip(ours: Seconds, theirs: Seconds) -> float:
    """How far two series of times move apart, from their first third to their last."""
    slips = (
        abs(float(np.median(offsets[:third]) - np.median(offsets[-third:])))
        for offsets in _offsets(ours, theirs)
        if (third := len(offsets) // 3) >= thresholds.FEWEST_STEPS_FOR_SLIP // 3
    )
    return min(slips, default=math.inf)


def _common_collective_ends(one: Sketch, other: Sketch) -> tuple[Seconds, Seconds]:
    """Those of each from the time in which both were recording."""
    began, ended = max(one.began, other.began), min(one.ended, other.ended)
    ours, theirs = one.collective_ends, other.collective_ends
    return ours[(ours >= began) & (ours <= ended)], theirs[(theirs >= began) & (theirs <= ended)]


def _offsets(ours: Seconds, theirs: Seconds) -> Iterator[Seconds]:
    """The differences of two series of times, for each way in which they may line up."""
    if not (len(ours) and len(theirs)):
        return
    most = min(thresholds.MOST_ALIGNMENT_SHIFT, len(ours) // 3, len(theirs) // 3)
    for shift in range(-most, most + 1):
        ahead, behind = ours[max(shift, 0) :], theirs[max(-shift, 0) :]
        yield ahead[: len(behind)] - behind[: len(ahead)]


def collective_drift(one: Sketch, other: Sketch) -> float:
    """How far two hosts are from ending their collectives together. Infinite if that is unknown.

    Members of a collective leave it at once, so their ends differ only by their clocks' offset.
    """
    ours, theirs = (ends[:_COLLECTIVES_COMPARED] for ends in _common_collective_ends(one, other))
    weight = thresholds.CLOCK_OFFSET_WEIGHT
    drifts = (each.std() + weight * abs(each.mean()) for each in _offsets(ours, theirs))
    return float(min(drifts, default=math.inf))


def _main_module(worker: PlaneTimes) -> str | None:
    times: Counter[str] = Counter()
    for op, self_ps in zip(worker.plane_ops.ops, worker.self_ps.tolist(), strict=True):
        if op.module:
            times[op.module] += self_ps
    return max(times, key=times.__getitem__, default=None)
