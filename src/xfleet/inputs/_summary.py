"""What became of a job's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xfleet.inputs._input import Input
from xfleet.inputs._starting import Start
from xfleet.inputs._steps import processed
from xfleet.storage import Storage
from xfleet.store import Catalog, Entry, InputEntry

_DIAGNOSED = 10


class SummaryDetails(NamedTuple):
    """What the command prints beside the counts."""

    entries: Sequence[InputEntry]
    fruitless: Sequence[str]
    lost: Sequence[Entry]
    catalog: Catalog
    kept: Mapping[str, str]  # Why each could not be read, by key.
    notes: Sequence[str]


@dataclass(frozen=True)
class Summary:
    """The result of `run`. Counts include the inputs that an earlier job has already read."""

    files: int
    """How many input files there are."""
    unchanged: int
    """How many did not have to be read again."""
    unread: int
    """How many have no result, because the workers wrote to storage that is not visible here."""
    partial: int
    """How many could be used only in part."""
    rejected: int
    """How many could not be used at all."""
    events: int
    """How many events were selected for traces, before trimming."""
    events_dropped: int
    """How many of those were trimmed."""
    findings: Sequence[str] | None
    """The stragglers and regressions that the report names. None if there is no report."""
    lost: int
    """How many inputs had rows in a damaged shard that could not be rebuilt."""
    kept: int
    """How many could not be read this time, and keep the results of an earlier job."""
    _details: SummaryDetails = field(repr=False, compare=False)


def summarize(start: Start, fruitless: Sequence[str], findings: Sequence[str] | None) -> Summary:
    plan, catalog = start.plan, start.catalog
    to_read, current = {work.entry.key for work in plan.to_read}, catalog.current(InputEntry)
    keys = sorted({*plan.named, *to_read})
    entries = [current[key] for key in keys if key in current]
    lost = [entry for key in start.repairs.lost if (entry := catalog.latest[key]).lost]
    uncommitted = set(start.still_to_read())
    again = [work for work in plan.to_read if work.earlier and work.entry.key in uncommitted]
    kept = plan.out_of_reach | why_kept(again, catalog.folder.storage)
    return Summary(
        files=len(keys),
        unread=len(keys) - len(entries),
        unchanged=len(keys) - len(to_read),
        partial=sum(entry.status == "partial" for entry in entries),
        rejected=sum(entry.status == "rejected" for entry in entries),
        events=sum(entry.events for entry in entries),
        events_dropped=sum(entry.events_dropped for entry in entries),
        findings=findings,
        lost=len(lost),
        kept=len(kept),
        _details=SummaryDetails(entries, fruitless, lost, catalog, kept, list(start.notes())),
    )


def why_kept(inputs: Sequence[Input], storage: Storage) -> dict[str, str]:
    """For inputs that were read again, and keep their earlier results. Workers record no reason.

    So the first few are read once more. Those that have been deleted are left out.
    """
    reasons = dict.fromkeys((work.entry.key for work in inputs), "it could not be read")
    for work in inputs[:_DIAGNOSED]:
        if loaded := processed(work, storage):
            reasons[work.entry.key] = loaded.reason or "xfleet failed; XFLEET_DEBUG=1 shows why"
        else:
            del reasons[work.entry.key]
    return reasons


def details_of(summary: Summary) -> SummaryDetails:
    return summary._details
