"""What became of a job's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xfleet.inputs._starting import Start
from xfleet.store import Catalog, Entry, InputEntry


class SummaryDetails(NamedTuple):
    """What the command prints beside the counts."""

    entries: Sequence[InputEntry]
    fruitless: Sequence[str]
    lost: Sequence[Entry]
    catalog: Catalog


@dataclass(frozen=True)
class Summary:
    """Counts are of all that the job named, whether it was read now or by an earlier job."""

    files: int
    unchanged: int
    """How many did not have to be read again."""
    unread: int
    """How many have no result, because the workers wrote to another storage than ours."""
    partial: int
    rejected: int
    events: int
    events_dropped: int
    findings: Sequence[str] | None
    """The slow hosts and regressions that the report names. None if there is no report."""
    lost: int
    """How many inputs had rows in a damaged shard that could not be built again."""
    _details: SummaryDetails = field(repr=False, compare=False)


def summarize(start: Start, fruitless: Sequence[str], findings: Sequence[str] | None) -> Summary:
    plan, catalog = start.plan, start.catalog
    to_read, current = {work.entry.key for work in plan.to_read}, catalog.current(InputEntry)
    keys = sorted({*plan.named, *to_read})
    entries = [current[key] for key in keys if key in current]
    lost = [entry for key in start.lost if (entry := catalog.latest[key]).lost]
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
        _details=SummaryDetails(entries, fruitless, lost, catalog),
    )


def details_of(summary: Summary) -> SummaryDetails:
    return summary._details
