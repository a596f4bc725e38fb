"""What the main job shows while it runs, and when it is done."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xfleet.cli._console import Exit, say
from xfleet.inputs import NODE_FILE, PROFILE, Job, Summary, details_of
from xfleet.store import FILE_INDEXES, NODE_INDEXES, InputEntry, RunEntry, distinct_things
from xfleet.words import counted, escaped

_LISTED = 10
_RUNS_TOLD = 3
_FINDINGS_TOLD = 2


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
    # What matters most comes last, where the eye is. The report's alarms are of the whole folder.
    alarms = list(reversed(summary.findings or []))
    lines = [*_written(summary, job), *problems(summary), *_top_findings(summary, alarms), *alarms]
    say("\n".join(map(escaped, lines)), sys.stdout)


def status_of(summary: Summary) -> Exit:
    if summary.unread:
        return Exit.FAILED
    is_whole = not (summary.rejected or summary.partial or summary.lost or summary.kept)
    return Exit.DONE if is_whole else Exit.BAD_INPUT


def _top_findings(summary: Summary, said_below: Sequence[str]) -> Iterator[str]:
    """Of the latest runs that the job named."""
    from xfleet.results import Results

    details = details_of(summary)
    read = (e for e in details.entries if e.kind == PROFILE and e.status != "rejected")
    runs = list(dict.fromkeys(e.run for e in sorted(read, key=lambda e: e.wall_clock_ns or 0)))
    if runs:
        which = (
            f"the latest {_RUNS_TOLD} of {len(runs):,} runs" if runs[_RUNS_TOLD:] else "each run"
        )
        yield f"The top findings of {which} (`xfleet explain` has them all):"
    results = Results(details.catalog, stored_only=True)
    for run, findings in results.findings(runs[-_RUNS_TOLD:]).items():
        lines = (f"{run}: {finding.text}" for finding in findings[:_FINDINGS_TOLD])
        yield from (f"  {line}" for line in lines if line not in said_below)
    has_history = summary.findings is not None and runs and len(results.names) > 1
    history = results.history(results.names) if has_history else []
    if earlier := next((past.unlike for past in history if past.run == runs[-1]), None):
        yield (
            f"{runs[-1]} is not compared with {earlier}, since their programs are unlike. "
            "To make them one job, give both the same --tag job=NAME."
        )


def _written(summary: Summary, job: Job) -> Iterator[str]:
    read = [entry for entry in details_of(summary).entries if entry.status != "rejected"]
    profiles = counted(sum(entry.kind == PROFILE for entry in read), "profile")
    node_files = counted(sum(entry.kind == NODE_FILE for entry in read), "node file")
    unchanged = (
        f" ({summary.unchanged:,} unchanged since the last job)" if summary.unchanged else ""
    )
    yield f"Read {profiles} with {counted(summary.events, 'event')}, and {node_files}{unchanged}."

    catalog = details_of(summary).catalog
    yield f"In {job.output}:"
    for place, number, noun in [
        (
            "traces/",
            sum(len(entry.files) for entry in catalog.current(InputEntry).values()),
            "trace",
        ),
        ("hlo/", distinct_things(catalog, FILE_INDEXES), "distinct module"),
        ("nodes/", distinct_things(catalog, NODE_INDEXES), "distinct node"),
    ]:
        if number:
            yield f"  {place:<13}{counted(number, noun)}"
    yield f"  {'tables/':<13}for `xfleet sql`, with Avro copies of the indexes in indexes/"
    if summary.findings is not None:
        yield f"  {'report.html':<13}the findings, in a browser"


def problems(summary: Summary) -> Iterator[str]:
    entries, notes = details_of(summary).entries, details_of(summary).notes
    yield from notes[:_LISTED]
    if notes[_LISTED:]:
        yield f"And {len(notes) - _LISTED:,} more moves and renamings: see the view `files`."
    yield from _listing(
        f"Trimmed {counted(summary.events_dropped, 'event')} (--trim split keeps them all)",
        [(entry.key, _what_was_dropped(entry)) for entry in entries if entry.events_dropped],
    )
    if unseen := [entry.dropped_by_viewer for entry in entries if entry.dropped_by_viewer]:
        yield (
            f"Versions of Perfetto before v57 drop {counted(sum(unseen), 'event')} from the JSON "
            f"of {counted(len(unseen), 'profile')}, since they partly overlap others. Later ones "
            "show them. For an older one, pass --trace_format perfetto or --spread_overlaps."
        )
    yield from _listing("Warnings", [(e.key, "; ".join(e.warnings)) for e in entries if e.warnings])
    for status, title in (("partial", "Partly read"), ("rejected", "Rejected")):
        yield from _listing(title, [(e.key, e.reason or "") for e in entries if e.status == status])
    yield from _listing(
        "Could not be read this time, so they keep their earlier results",
        [*details_of(summary).kept.items()],
    )
    yield from _listing(
        "Rows that were in a damaged shard, and could not be built again",
        [(entry.key, ", ".join(entry.lost)) for entry in details_of(summary).lost],
    )
    runs = details_of(summary).catalog.current(RunEntry).values()
    yield from (f"No summary of the run {run.run}: {run.failure}" for run in runs if run.failure)
    if summary.unread:
        yield f"The runner says that it is done, but {summary.unread:,} inputs have no results."
    for path in details_of(summary).fruitless:
        yield f"Nothing to read at {path}"


def _what_was_dropped(entry: InputEntry) -> str:
    since = (entry.dropped_from_ps or 0) / 1e9
    stalls = f"; its stalled steps are in {entry.stalls_file}" if entry.stalls_file else ""
    return f"{entry.events_dropped:,} of {entry.events:,} dropped, from {since:,.3f} ms{stalls}"


def _listing(title: str, items: Sequence[tuple[str, str]]) -> Iterator[str]:
    if items:
        yield f"{title}:"
    for key, text in items[:_LISTED]:
        yield f"  {key}: {text}"
    if len(items) > _LISTED:
        yield f"  and {len(items) - _LISTED:,} more: see the view `files`"
