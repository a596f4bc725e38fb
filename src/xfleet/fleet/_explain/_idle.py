"""The finding `host_bound`: the devices sit idle, and what the host does meanwhile."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xfleet.fleet._explain._advice import advice
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._summary import Part, StepSummary, ranked
from xfleet.measures import IDLE, Activity
from xfleet.words import code, listed, ms

_PHRASES = {
    Activity.INPUT: "waits for input",
    Activity.COMPILING: "compiles",
    Activity.CHECKPOINT: "saves a checkpoint",
    Activity.DISPATCH: "dispatches work",
    Activity.PYTHON: "runs your code",
    Activity.WAITING: "waits",
    Activity.UNTRACED: "does nothing that the profile shows",
}
_WORTH_A_MENTION = 0.1  # Of the idle time.
_UNEVEN = 2


class HostWork(NamedTuple):
    """One activity of the host, by where most of it is."""

    activity: str
    cause: str | None
    source: str | None
    phrase: str


def host_bound(summary: StepSummary) -> Iterator[Finding]:
    idle = [p for p in summary.usual_parts if p.part == IDLE and p.activity in _PHRASES]
    cost = sum(part.ms for part in idle)
    if not summary.matters(cost):
        return
    by_activity = [
        (host_work([part for part in idle if part.activity == activity]), amount)
        for activity, amount in ranked((part.activity, part.ms) for part in idle)
        if amount > _WORTH_A_MENTION * cost
    ]
    top = by_activity[0][0]
    doings = ", and ".join(f"{work.phrase} ({ms(amount)})" for work, amount in by_activity)
    text = "Devices sit idle" if summary.kind.has_devices else "No op runs"
    text += f" for {summary.of_a_step(cost)}. Meanwhile the host {doings}."
    text += _if_uneven(idle, summary.kind.hosts)
    is_unclear = top.activity in (Activity.UNTRACED, Activity.WAITING)
    if is_unclear and summary.kind.hosts > 1:
        text += " It may be waiting for other hosts."
    most = max((part for part in idle if part.activity == top.activity), key=lambda part: part.ms)
    yield Finding(
        kind="host_bound",
        cost_ms=cost,
        cause=top.cause,
        source=top.source,
        step=most.step,
        shown_on=most.host,
        confidence="tentative" if is_unclear else "firm",
        text=text,
        advice=advice(top.activity, summary.framework),
    )


def _if_uneven(idle: Sequence[Part], hosts: int) -> str:
    by_host = ranked((part.host, part.ms) for part in idle)
    mean = sum(amount for _, amount in by_host) / hosts
    worst = [host for host, amount in by_host if amount > _UNEVEN * mean]
    return f" That is a mean, and over twice as much is on {listed(worst)}." if worst else ""


def host_work(parts: Sequence[Part]) -> HostWork:
    """For idle parts of one activity."""
    activity = Activity(parts[0].activity or Activity.UNTRACED)
    cause = ranked((part.cause, part.ms) for part in parts)[0][0]
    parts = [part for part in parts if part.cause == cause]
    detail = ranked((part.detail, part.ms) for part in parts)[0][0]
    source = ranked((part.source, part.ms) for part in parts)[0][0]
    phrase = _PHRASES.get(activity, "")
    if first := detail or cause:
        phrase += f" in {code(first)}"
    if cause and detail and cause != detail:
        phrase += f", during {code(cause)}"
    if source and source not in phrase.replace(".py(", ".py:"):  # PyTorch writes `a.py(3)`.
        phrase += f", under {source}"
    # For these the span that showed the activity says more than what surrounds it.
    is_named = activity in (Activity.INPUT, Activity.COMPILING, Activity.CHECKPOINT)
    return HostWork(activity, (detail if is_named else cause) or first, source, phrase)
