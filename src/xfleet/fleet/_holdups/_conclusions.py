"""What a run cannot show of its stragglers, and what there is to say if nobody is named."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xfleet.fleet._caveats import HOW_TO_MARK_STEPS, Caveat, doubted_hosts, framework_of
from xfleet.fleet._holdups._examination import Examination, examine
from xfleet.fleet._holdups._sentences import (
    RECORD_ENOUGH_HOSTS,
    RECORD_ENOUGH_STEPS,
    RECORD_THE_SAME_STEPS,
)
from xfleet.fleet._kinds import main_kind_of
from xfleet.fleet._run_data import RunData
from xfleet.inputs import PROFILE
from xfleet.lockstep import FEWEST_STEPS, FEWEST_WORKERS
from xfleet.store import InputEntry
from xfleet.words import counted, listed, ms, step_called

# Of the step. Processes that share cores always wait for each other somewhat.
_SMALL_WAIT = 0.1
_SMALL_WAIT_ON_CPUS = 0.2
_SMALL_LEAD = 0.04

_RECORD_ALL = "Record all of the job's hosts"
# A CPU may stand for several devices. Older rows do not say for how many.
_GROUPS = """
    SELECT run, max(widest) AS needed, sum(members) AS present FROM (
        SELECT run, max(group_size) AS widest,
               if(device ^@ '/device:', 1, coalesce(max(members_here), widest)) AS members
        FROM stored.collective_spans GROUP BY run, host, device
    ) GROUP BY run HAVING needed > present
"""


def missing_ranks(run: RunData) -> Caveat | None:
    """Their delays would pass for transfers, so the others can all look well."""
    world = max((each.header.world_size or 0 for each in run.profiles if each.header), default=0)
    entries = run.views.catalog.of_run(run.name, InputEntry)
    unread = sorted(str(e.host) for e in entries if e.kind == PROFILE and e.status == "rejected")
    if world > len(run.profiles):
        text = f"{run.name} has only {len(run.profiles):,} of its job's {world:,} ranks."
        return Caveat(text, f"Record all {world:,} ranks.", unproven_share=math.inf)
    if groups := run.rows(_GROUPS):
        needed, present = groups[0]["needed"], groups[0]["present"]
        text = f"{run.name} has only {present:,} of the {needed:,} devices that share a collective."
        return Caveat(text, f"{_RECORD_ALL}.", unproven_share=math.inf)
    if unread and not world:
        text = f"{run.name} lacks {listed(unread)}, which could not be read."
        return Caveat(text, "Record again. The view `files` says what is wrong.", unread, math.inf)
    return None


def doubts_of(examination: Examination) -> Iterator[Caveat]:
    run = examination.run
    hosts = {str(entry.host) for entry in run.profiles} - doubted_hosts(run)
    if others := sorted(hosts - {*examination.loaded.hosts}):
        text = f"Too few steps to judge in {run.name}: {listed(others)}."
        yield Caveat(text, "Record the same steps on every host.", others, math.inf)
    for holdup in examination.unexplained:
        its = sorted({examination.loaded.workers[worker].host for worker in holdup.workers})
        yield Caveat(
            f"In {run.name}, the others wait {ms(holdup.cost_ms)} a step for {listed(its)}, but no "
            "op or annotation shows why. They may only be waiting, for a worker that is not here.",
            f"{_RECORD_ALL}, and annotate the code around the step.",
            its,
            holdup.cost_ms / examination.kind.overall_ms,
        )
    if examination.unexplained:
        return
    if len(run.profiles) > 1 and not examination.verdicts and (obstacle := _obstacle(examination)):
        text = f"Cannot tell which host is slow in {run.name}: {obstacle.text}."
        yield obstacle._replace(text=text)


class Conclusion(NamedTuple):
    text: str
    unproven_share: float = 0  # As in a `Caveat`.
    remedy: str = ""


def conclusion_of(run: RunData) -> Conclusion | None:
    """None if somebody is named, or `doubts_of` says why nobody can be."""
    examination = run.once(examine)
    if examination and (examination.verdicts or examination.unexplained):
        return None
    if examination and not _obstacle(examination):
        return _nobody_is_late(examination)
    if len(run.profiles) == 1:
        text = f"{run.name} has one host. `xfleet explain` says where its time goes."
        return Conclusion(text, math.inf, f"{_RECORD_ALL}.")
    if examination:
        return None
    obstacle, remedy = "it has no steps", HOW_TO_MARK_STEPS[framework_of(run)]
    if main_kind_of(run):
        obstacle, remedy = "no host has a sound profile", "Record again."
    return Conclusion(
        f"Cannot tell which host is slow in {run.name}: {obstacle}.", math.inf, remedy
    )


def _nobody_is_late(examination: Examination) -> Conclusion:
    run, kind, loaded = examination.run, examination.kind, examination.loaded
    who, size = ("host", len(loaded.hosts)) if loaded.hosts[1:] else ("device", len(loaded.workers))
    steps = counted(len(loaded.steps), step_called(kind.name))
    where = f"{run.name} ({counted(size, who)}, {steps})"
    waiting, few = examination.judgement.waiting_ms, examination.judgement.fast_few
    remedy = "Compare it with a healthy run, with `xfleet diff`."
    if waiting > (_SMALL_WAIT if kind.has_devices else _SMALL_WAIT_ON_CPUS) * kind.overall_ms:
        return Conclusion(
            f"No one {who} stands out in {where}, but waiting for peers adds {ms(waiting)} a step.",
            max(waiting, few.lead_ms if few else 0) / kind.overall_ms,
            remedy,
        )
    if few and few.lead_ms > _SMALL_LEAD * kind.overall_ms:
        hosts = sorted({loaded.workers[worker].host for worker in few.workers})
        return Conclusion(
            f"No one {who} is slow in {where}, but all may be: on {listed(hosts)}, the same work "
            f"takes {ms(few.lead_ms)} less a step.",
            few.lead_ms / kind.overall_ms,
            remedy,
        )
    if len(loaded.hosts) < len(run.profiles):
        return Conclusion(f"None of the other {who}s holds up {where}.")
    if run.once(missing_ranks):
        return Conclusion(f"None of these {who}s holds up {where}.")
    return Conclusion(f"No {who} holds up {where}.")


def _obstacle(examination: Examination) -> Caveat | None:
    recording, unclear = examination.loaded.recording, "and none plainly stands out"
    workers, steps = recording.work.shape
    if workers < FEWEST_WORKERS:
        text = f"too few hosts share its steps ({workers}), {unclear}"
        # Of two that are seen to meet, neither can cost more than they wait for each other.
        share = math.inf
        if workers > 1 and steps >= FEWEST_STEPS and examination.balanced_ms:
            share = max(examination.judgement.waiting_ms, 0) / examination.kind.overall_ms
            text += f", though neither can cost over {share:.1%} of a step"
        return Caveat(text, RECORD_ENOUGH_HOSTS, unproven_share=share)
    if steps < FEWEST_STEPS:
        text = f"too few steps ({steps}), {unclear}"
        return Caveat(text, RECORD_ENOUGH_STEPS, unproven_share=math.inf)
    is_unmatched = ~examination.judgement.meetings.is_matched | (examination.balanced_ms is None)
    if recording.spans.exposed[is_unmatched].sum() > _SMALL_WAIT * recording.period.sum():
        return Caveat(
            "none stands out, but they spend much of the step in collectives that do not match",
            RECORD_THE_SAME_STEPS,
            unproven_share=math.inf,
        )
    if not recording.blocked.any() and examination.balanced_ms is None:
        return Caveat(
            "none stands out, but no collective shows how long they wait for each other",
            "If the job has collectives, check that the profiler traces its devices.",
            unproven_share=math.inf,
        )
    return None
