"""What there is to say of a run in which nobody is named."""

from collections.abc import Iterator

from xfleet.fleet._caveats import Caveat, doubted_hosts
from xfleet.fleet._holdups._examination import Examination
from xfleet.lockstep import FEWEST_STEPS, FEWEST_WORKERS
from xfleet.words import counted, listed, ms, step_called

# Of the step. Processes that share cores always wait for each other somewhat.
_SMALL_WAIT = 0.1
_SMALL_WAIT_ON_CPUS = 0.2


def doubts_of(examination: Examination) -> Iterator[Caveat]:
    run = examination.run
    hosts = {str(entry.host) for entry in run.profiles} - doubted_hosts(run)
    if others := sorted(hosts - {*examination.loaded.hosts}):
        text = f"Too few steps to judge in {run.name}: {listed(others)}."
        yield Caveat(text, "Record the same steps on every host.", others)
    for holdup in examination.unexplained:
        its = sorted({examination.loaded.workers[worker].host for worker in holdup.workers})
        yield Caveat(
            f"In {run.name}, the others wait {ms(holdup.cost_ms)} a step for {listed(its)}, but no "
            "op or annotation shows why. They may only be waiting, for a worker that is not here.",
            "Record all of the job's hosts, and annotate the code around the step.",
            its,
        )
    if examination.unexplained:
        return
    if len(run.profiles) > 1 and not examination.verdicts and (obstacle := _obstacle(examination)):
        text = f"Cannot tell which host is slow in {run.name}: {obstacle.text}."
        yield obstacle._replace(text=text)


def all_clear(examination: Examination) -> str | None:
    """None if somebody is named, or the capture could not have shown it."""
    if examination.verdicts or examination.unexplained or _obstacle(examination):
        return None
    run, kind, loaded = examination.run, examination.kind, examination.loaded
    who, size = ("host", len(loaded.hosts)) if loaded.hosts[1:] else ("device", len(loaded.workers))
    steps = counted(len(loaded.steps), step_called(kind.name))
    where = f"{run.name} ({counted(size, who)}, {steps})"
    waiting = examination.judgement.waiting_ms
    if waiting > (_SMALL_WAIT if kind.has_devices else _SMALL_WAIT_ON_CPUS) * kind.overall_ms:
        return (
            f"No one {who} stands out in {where}, but waiting for peers adds {ms(waiting)} a step."
        )
    if len(loaded.hosts) < len(run.profiles):
        return f"None of the other {who}s holds up {where}."
    widest = max((each.group_size or 0 for each in loaded.recording.collectives), default=0)
    if widest > len(loaded.workers) and kind.has_devices:
        return f"None of these {who}s holds up {where}, but the job has {widest:,} devices or more."
    return f"No {who} holds up {where}."


def _obstacle(examination: Examination) -> Caveat | None:
    recording, unclear = examination.loaded.recording, "and none plainly stands out"
    workers, steps = recording.work.shape
    if workers < FEWEST_WORKERS:
        text = f"too few hosts share its steps ({workers}), {unclear}"
        return Caveat(text, f"Record {FEWEST_WORKERS} or more.")
    if steps < FEWEST_STEPS:
        return Caveat(f"too few steps ({steps}), {unclear}", f"Record {FEWEST_STEPS} or more.")
    is_unmatched = ~examination.judgement.meetings.is_matched | (examination.balanced_ms is None)
    if recording.spans.exposed[is_unmatched].sum() > _SMALL_WAIT * recording.period.sum():
        return Caveat(
            "none stands out, but they spend much of the step in collectives that do not match",
            "Record all of the job's hosts, over the same marked steps.",
        )
    if not recording.blocked.any() and examination.balanced_ms is None:
        return Caveat(
            "none stands out, but no collective shows how long they wait for each other",
            "If the job has collectives, check that the profiler traces its devices.",
        )
    return None
