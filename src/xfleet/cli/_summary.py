"""What the main job shows while it runs, and when it is done."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xfleet._ingest.job import NODES, PROFILE, Job
from xfleet._ingest.summary import Summary
from xfleet._store.catalog import Catalog, Entry
from xfleet._store.shards import read_table
from xfleet.cli._console import counted, say

_LISTED = 10


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = "Reading files", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_summary(summary: Summary, job: Job) -> None:
    say(
        "\n".join([*_written(summary, job), *problems(summary), *reversed(summary.findings or [])]),
        sys.stdout,
    )


def _written(summary: Summary, job: Job) -> Iterator[str]:
    read = [entry for entry in summary._entries if entry.status != "rejected"]
    profiles = counted(sum(entry.kind == PROFILE for entry in read), "profile")
    node_files = counted(sum(entry.kind == NODES for entry in read), "node file")
    unchanged = (
        f" ({summary.unchanged:,} unchanged since the last job)" if summary.unchanged else ""
    )
    yield f"Read {profiles} with {counted(summary.events, 'event')}, and {node_files}{unchanged}."

    catalog = summary._catalog
    yield f"In {job.output}:"
    for place, number, noun in [
        ("traces/", sum(len(entry.traces) for entry in catalog.current.values()), "trace"),
        ("hlo/", _distinct(catalog, "modules", "sha256"), "distinct module"),
        ("nodes/", _distinct(catalog, "nodes", "hash"), "distinct node"),
    ]:
        if number:
            yield f"  {place:<13}{counted(number, noun)}"
    yield f"  {'tables/':<13}for `xfleet sql`, with Avro copies of the indexes in indexes/"
    if summary.findings is not None:
        yield f"  {'report.html':<13}the findings, in a browser"


def _distinct(catalog: Catalog, table: str, column: str) -> int:
    batches = read_table(catalog, table, [column])
    return len({value for rows in batches for value in rows[column].unique().to_pylist()})


def problems(summary: Summary) -> Iterator[str]:
    entries = summary._entries
    yield from _listing(
        f"Trimmed {counted(summary.events_dropped, 'event')} (--trim split keeps them all)",
        [(entry, _what_was_dropped(entry)) for entry in entries if entry.events_dropped],
    )
    yield from _listing("Warnings", [(e, "; ".join(e.warnings)) for e in entries if e.warnings])
    for status, title in (("partial", "Partly read"), ("rejected", "Rejected")):
        yield from _listing(title, [(e, e.reason or "") for e in entries if e.status == status])
    if summary.unread:
        yield f"The runner says that it is done, but {summary.unread:,} inputs have no results."
    for path in summary._fruitless:
        yield f"Nothing to read at {path}"


def _what_was_dropped(entry: Entry) -> str:
    since = (entry.dropped_from_ps or 0) / 1e9
    return f"{entry.events_dropped:,} of {entry.events:,} dropped, from {since:,.3f} ms"


def _listing(title: str, items: Sequence[tuple[Entry, str]]) -> Iterator[str]:
    if items:
        yield f"{title}:"
    for entry, text in items[:_LISTED]:
        yield f"  {entry.path}: {text}"
    if len(items) > _LISTED:
        yield f"  and {len(items) - _LISTED:,} more: see the view `files`"
