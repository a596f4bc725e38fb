"""What became of a job's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from xfleet._ingest.plan import Plan
from xfleet._store.catalog import Catalog, Entry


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
    _entries: Sequence[Entry] = field(repr=False)
    _fruitless: Sequence[str] = field(repr=False)
    _catalog: Catalog = field(repr=False, compare=False)


def summarize(plan: Plan, catalog: Catalog, findings: Sequence[str] | None) -> Summary:
    paths = sorted([*plan.done, *(work.entry.path for work in plan.todo)])
    entries = [catalog.current[path] for path in paths if path in catalog.current]
    return Summary(
        files=len(paths),
        unread=len(paths) - len(entries),
        unchanged=len(plan.done),
        partial=sum(entry.status == "partial" for entry in entries),
        rejected=sum(entry.status == "rejected" for entry in entries),
        events=sum(entry.events for entry in entries),
        events_dropped=sum(entry.events_dropped for entry in entries),
        findings=findings,
        _entries=entries,
        _fruitless=plan.fruitless,
        _catalog=catalog,
    )
