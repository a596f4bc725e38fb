"""What is said of a whole run: its budget, and its stragglers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from xfleet.analysis import CAVEATS, BudgetPart, Finding, Summary
from xfleet.wording._advice import RECORD_AGAIN, RECORD_ALL_HOSTS, how_to_mark_steps, how_to_settle
from xfleet.words import counted, step_called

BUDGET_LABELS = {
    "compute": "compute",
    "collective": "exposed collectives",
    "transfer": "transfers",
    "idle": "idle: the rest",
}
_LEAST_SHARE_NAMED = 0.005
_MOST_ALARMS = 5
_MOST_STRAGGLERS = 20


class BudgetLine(NamedTuple):
    part: str
    label: str
    activity: str | None = None
    cause: str | None = None
    cause_ms: float | None = None
    ms: float = 0
    share: float = 0


def budget_lines(parts: Iterable[BudgetPart]) -> list[BudgetLine]:
    """One kind of step's budget, with the small kinds of idle time as one."""
    order = list(BUDGET_LABELS)
    lines: dict[str, BudgetLine] = {}
    for each in sorted(parts, key=lambda each: (order.index(each.part), -each.cost_ms)):
        line = BudgetLine(each.part, BUDGET_LABELS[each.part])
        if each.activity and each.share >= _LEAST_SHARE_NAMED:
            label = f"idle: {each.activity}"
            line = BudgetLine(each.part, label, each.activity, each.cause, each.cause_ms)
        line = lines.get(line.label, line)
        lines[line.label] = line._replace(ms=line.ms + each.cost_ms, share=line.share + each.share)
    return list(lines.values())


def abridged(findings: Sequence[Finding]) -> list[Finding]:
    """For people to read: where much of a fleet is late, only the costliest of those."""
    holdups = sorted((f for f in findings if f.is_holdup), key=lambda f: -(f.cost_ms or 0))
    left_out = {finding.id for finding in holdups[_MOST_STRAGGLERS:]}
    return [finding for finding in findings if finding.id not in left_out]


def alarms(findings: Sequence[Finding]) -> list[str]:
    """On who keeps the others waiting in one run. Those that name somebody come first."""
    holdups = [finding for finding in findings if finding.is_holdup]
    holdups.sort(key=lambda finding: (not finding.hosts, -(finding.cost_ms or 0)))
    lines = [f"{finding.run}: {finding.text}" for finding in holdups[:_MOST_ALARMS]]
    if rest := holdups[_MOST_ALARMS:]:
        lines.append(f"{rest[0].run}: and {counted(len(rest), 'more straggler')}.")
    return lines


def straggler_sentences(summary: Summary, findings: Sequence[Finding]) -> list[str]:
    """The alarms of one run, the doubts that bear on them, and what is left to say."""
    doubts = [
        f for f in findings if f.reason in (*CAVEATS, "late_start") or "hides_share" in f.evidence
    ]
    lines = [*alarms(findings), *(f"{doubt.text} {doubt.advice}".strip() for doubt in doubts)]
    return [*lines, _conclusion(summary, findings)] if summary.conclusion else lines


def _conclusion(summary: Summary, findings: Sequence[Finding]) -> str:
    assert summary.conclusion
    reason, hosts, workers, steps = summary.conclusion
    if reason == "one_host":
        return f"{summary.name} has one host. `xfleet explain` says where its time goes."
    if reason != "healthy":
        why = "it has no steps" if reason == "no_steps" else "no profile can be trusted"
        return f"Cannot tell which host is slow in {summary.name}: {why}."
    who, size = ("host", hosts) if hosts > 1 else ("device", workers)
    kind = step_called(next(iter(summary.series)))
    where = f"{summary.name} ({counted(size, who)}, {counted(steps, kind)})"
    if hosts < len(summary.hosts):
        return f"None of the other {who}s holds up {where}."
    if any(finding.reason == "missing_ranks" for finding in findings):
        return f"None of these {who}s holds up {where}."
    return f"No {who} holds up {where}."


def blind_spots(summary: Summary, findings: Sequence[Finding]) -> Iterator[tuple[float, str]]:
    """The percent of a step that an unproven straggler could cost, and what would settle it."""
    for finding in findings:
        is_unproven = finding.is_holdup and finding.hosts and finding.confidence == "tentative"
        if share := finding.share if is_unproven else finding.evidence.get("hides_share"):
            yield 100 * share, f"{summary.name}: {how_to_settle(finding)}"
    remedies = {
        "one_host": RECORD_ALL_HOSTS,
        "no_steps": how_to_mark_steps(summary.framework, summary.profiler),
        "no_sound_profile": RECORD_AGAIN,
    }
    if summary.conclusion and summary.conclusion.reason in remedies:
        yield 100, f"{summary.name}: {remedies[summary.conclusion.reason]}"
