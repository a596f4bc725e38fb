"""The table `files`, which repeats what the entries say."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from xfleet.store._entries import InputEntry, SourceEntry
from xfleet.tables import INTEGER, TEXT, TEXTS, Column, Columns, Table, conformed

# The columns that only an input has, with the value of anything else.
INPUT_DETAILS = {"events": 0, "events_dropped": 0} | dict.fromkeys(
    ["dropped_from_ps", "device_events", "records", "time_base_ns", "wall_clock_ns"]
)


def _rows(entries: Sequence[SourceEntry]) -> Iterator[Columns]:
    yield {
        "kind": [entry.kind for entry in entries],
        "status": [entry.status for entry in entries],
        "reason": [entry.reason for entry in entries],
        "warnings": [entry.warnings for entry in entries],
        "bytes": [entry.size for entry in entries],
        "traces": [list(e.files) if isinstance(e, InputEntry) else [] for e in entries],
        **{
            name: [getattr(entry, name, otherwise) for entry in entries]
            for name, otherwise in INPUT_DETAILS.items()
        },
    }


FILES = Table(
    name="files",
    version=1,
    row="An input or a model",
    columns=[
        Column(
            "kind",
            TEXT,
            "`profile`, `nodes`, `folder`, `archive`, or the command that read a model",
        ),
        Column("status", TEXT, "`ok`, `partial` or `rejected`"),
        Column("reason", TEXT, "Why it is not `ok`"),
        Column("warnings", TEXTS, "What else is worth knowing"),
        Column("bytes", INTEGER, "The size of the file"),
        Column("events", INTEGER, "Those chosen for its trace, before trimming"),
        Column("events_dropped", INTEGER, "Those that trimming took out"),
        Column("dropped_from_ps", INTEGER, "When the first of those began"),
        Column("device_events", INTEGER, "The events on its accelerators"),
        Column("records", INTEGER, "The records of a node file"),
        Column("time_base_ns", INTEGER, "What was subtracted from its times. Usually 0."),
        Column("wall_clock_ns", INTEGER, "Its time zero since the epoch, where it says"),
        Column("traces", TEXTS, "Its files in the output folder"),
    ],
    build=_rows,
    view="""
        SELECT path, kind, run, host, status, reason, events, events_dropped,
               * EXCLUDE (path, commit_id, kind, run, host, status, reason, events, events_dropped)
               REPLACE (if(
                   device_events = 0 AND max(device_events) OVER (PARTITION BY run) > 0,
                   list_append(warnings, 'it has no device events, unlike other hosts of its run'),
                   warnings
               ) AS warnings)
        FROM {rows}
    """,
    view_columns=[Column("path", TEXT, "Where it is. A model's ends in `#` and its `kind`.")],
)


def file_columns(entries: Sequence[SourceEntry]) -> Columns:
    """What their shards hold, but for `commit_id`. Entries of format 1 lack some of it."""
    (columns,) = _rows(entries)
    return {
        "path": [entry.key for entry in entries],
        "run": [entry.run for entry in entries],
        "host": [entry.host for entry in entries],
        **columns,
    }


def file_rows(entries: Sequence[SourceEntry]) -> pa.Table:
    """The same with the types of a shard."""
    return conformed(pa.table(file_columns(entries)), FILES.stored_schema)
