"""A holdup in words."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xfleet.fleet._caveats import Caveat
from xfleet.fleet._holdups._causes import Cause
from xfleet.fleet._holdups._loading import Loaded
from xfleet.fleet._kinds import StepKind
from xfleet.lockstep import FEWEST_STEPS, FEWEST_WORKERS, Holdup, Judgement, Kind
from xfleet.words import code, counted, listed, ms, step_called

_MOST_OF_IT = 0.8
_HARDLY_A_COST = 0.01  # Of the step.

# A gate says each remedy once, so doubts and tentative verdicts must word them alike.
RECORD_ENOUGH_STEPS = f"Record {FEWEST_STEPS} steps or more."
RECORD_ENOUGH_HOSTS = f"Record {FEWEST_WORKERS} hosts or more."
RECORD_THE_SAME_STEPS = "Record all of the job's hosts, over the same marked steps."


class Setting(NamedTuple):
    run: str
    kind: StepKind
    loaded: Loaded
    judgement: Judgement
    unknown_wait: str | None


def sentences(holdup: Holdup, cause: Cause, setting: Setting) -> Iterator[str]:
    yield _SAYS[holdup.kind](holdup, cause, setting)
    if not holdup.is_firm:
        yield f"This is tentative: {why_tentative(holdup, setting).text}."


def _late(holdup: Holdup, cause: Cause, setting: Setting) -> str:
    share = len(holdup.steps) / len(setting.loaded.steps)
    why = _why(holdup, cause)
    if cause.is_in_all_ops:
        ratio = _work_ratio(holdup, setting)
        why = f"all its ops take {ratio:.2f} times as long, as on slower hardware"
    if holdup.cost_ms < _HARDLY_A_COST * setting.kind.step_ms:
        return (
            f"{_who(holdup, setting)} is {ms(holdup.excess_ms)} late in {share:.0%} of the steps "
            f"of {setting.run}: {why}. That costs little for now, since in most steps another "
            "worker has a hiccup that lasts longer."
        )
    return (
        f"{_who(holdup, setting)} holds up {setting.run} in {share:.0%} of steps, "
        f"costing {_cost(holdup, setting)}: {why}."
    )


def _stalls(holdup: Holdup, cause: Cause, setting: Setting) -> str:
    steps, numbers = setting.loaded.steps, sorted(setting.loaded.steps[holdup.steps])
    return (
        f"{_who(holdup, setting)} holds up {setting.run} for {ms(holdup.excess_ms)} in or just "
        f"before {len(numbers):,} of {counted(len(steps), step_called(setting.kind.name))} "
        f"({listed(numbers)}), costing {ms(holdup.cost_ms)} a step on average"
        f"{_gain(holdup, setting)}: {_why(holdup, cause)}."
    )


def _group(holdup: Holdup, cause: Cause, setting: Setting) -> str:
    ratio = _work_ratio(holdup, setting)
    more = f"{ratio:.2f} times the work of" if ratio > 1.02 else "more to do than"
    return (
        f"The role of {_who(holdup, setting)}, such as a pipeline's stage, has {more} the others. "
        f"It holds up {setting.run}, costing {_cost(holdup, setting)}: {_why(holdup, cause)}."
    )


def _link(holdup: Holdup, cause: Cause, setting: Setting) -> str:
    assert holdup.link
    name = code(str(cause.name))
    return (
        f"Transfers of {_who(holdup, setting)} hold up {setting.run}, costing "
        f"{_cost(holdup, setting)}: once all have arrived, {name} takes {holdup.link.slowdown:.1f} "
        "times as long there as in other groups."
    )


def _imbalance(holdup: Holdup, cause: Cause, setting: Setting) -> str:
    lead = "Another worker is last from step to step"
    if len(setting.loaded.steps) == 1:
        lead = f"Workers arrive unevenly, and {_who(holdup, setting)} last"
    why = "all their ops vary" if cause.is_in_all_ops else _why(holdup, cause)
    return (
        f"{lead} in {setting.run}, with {ms(holdup.excess_ms)} more to do than usual, "
        f"costing {_cost(holdup, setting)}: {why}."
    )


_SAYS = {
    Kind.HOST: _late,
    Kind.DEVICE: _late,
    Kind.STALLS: _stalls,
    Kind.GROUP: _group,
    Kind.LINK: _link,
    Kind.IMBALANCE: _imbalance,
}


def _who(holdup: Holdup, setting: Setting) -> str:
    """By host, unless that would take in other devices."""
    workers = setting.loaded.workers
    chosen = [workers[index] for index in sorted(set(holdup.workers))]
    partly = {worker.host for worker in set(workers) - set(chosen)}
    names = (
        f"{device.removeprefix('/device:')} of {host}" if host in partly else host
        for host, device in chosen
    )
    return listed(list(dict.fromkeys(names)))


def _work_ratio(holdup: Holdup, setting: Setting) -> float:
    work = setting.loaded.recording.work
    if 2 * len(holdup.steps) < work.shape[1]:
        work = work[:, holdup.steps]
    theirs = work[holdup.peers].sum() / max(len(holdup.peers), 1)
    return float(work[holdup.workers].sum() / len(holdup.workers) / theirs) if theirs else math.nan


def _cost(holdup: Holdup, setting: Setting) -> str:
    kind = setting.kind
    step = f"each {ms(kind.step_ms)} {step_called(kind.name)}"
    return f"{ms(holdup.cost_ms)} of {step}{_gain(holdup, setting)}"


def _gain(holdup: Holdup, setting: Setting) -> str:
    if holdup.gain_ms is None:
        return ""
    overall = setting.kind.overall_ms
    if holdup.gain_ms < _MOST_OF_IT * holdup.cost_ms:
        return f" (mending only that would gain {ms(holdup.gain_ms)}, since others are late too)"
    if not math.isclose(setting.judgement.replayed_ms, overall, rel_tol=0.05):
        return ""
    return f" (once mended, the overall step would be {ms(overall - holdup.gain_ms)})"


def _why(holdup: Holdup, cause: Cause) -> str:
    if cause.name:
        return f"the cause is {cause.name}"
    if 2 * holdup.late_start_ms > holdup.excess_ms * len(holdup.steps):
        return "it begins its first step after its peers"
    return "no op or annotation shows why"


def why_tentative(holdup: Holdup, setting: Setting) -> Caveat:
    """With what would make it firm."""
    loaded, more_steps = setting.loaded, "Record more steps."
    workers, steps = loaded.recording.work.shape
    if setting.unknown_wait:
        return Caveat(
            f"no collective is known here, so {code(setting.unknown_wait)} is taken for the wait",
            "Check that the profiler traces the job's collectives.",
        )
    if steps < FEWEST_STEPS:
        return Caveat(f"it rests on {counted(steps, 'step')}", RECORD_ENOUGH_STEPS)
    if workers < FEWEST_WORKERS or (holdup.kind == Kind.HOST and len(loaded.hosts) == 2):
        return Caveat("there is only one other to compare with", RECORD_ENOUGH_HOSTS)
    if holdup.kind == Kind.STALLS and len(holdup.steps) == 1:
        return Caveat("it happened once", "Record more steps, to see if the stall recurs.")
    if holdup.kind == Kind.GROUP and len({loaded.workers[w].host for w in holdup.workers}) == 1:
        text = "no other host has that role, so it may be the host that is slow"
        return Caveat(text, "Record again, with another host in that role.")
    if holdup.kind == Kind.GROUP and setting.judgement.balanced_ms is None:
        return Caveat("the collectives could not be matched", RECORD_THE_SAME_STEPS)
    if holdup.kind == Kind.LINK:
        return Caveat("it costs little, or the other groups may send less", more_steps)
    return Caveat("it costs little, or healthy workers can differ by nearly as much", more_steps)
