"""What matching tells of a run's collectives, and of its hosts' clocks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from xfleet.fleet._holdups._examination import Examination, examine
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import Floats, Indices, greatest_by, members_of, numbered
from xfleet.measures import without_program_id
from xfleet.tables import FLOAT, INTEGER, RUN_VIEW, TEXT, Column, Columns, Table
from xfleet.xspace import PS_PER_MS


def collective_rows(run: RunData) -> list[dict[str, Any]]:
    """As in the view, but without what is not known. Call it through `run.once`."""
    examination = run.once(examine)
    if examination is None or not (recording := examination.loaded.recording).collectives:
        return []
    meetings = examination.judgement.meetings
    names = [f"{without_program_id(each.module)} {each.name}" for each in recording.collectives]
    members = np.bincount(meetings.meeting + 1)[meetings.meeting + 1]
    longest_wait = greatest_by(meetings.meeting + 1, np.nan_to_num(meetings.wait))
    return [
        _row(examination, some, members[some], longest_wait[some])
        for some in members_of(numbered(np.array(names))[recording.spans.collective])
    ]


def _collectives(run: RunData) -> Iterator[Columns]:
    rows = run.once(collective_rows)
    yield {column.name: [row.get(column.name) for row in rows] for column in COLLECTIVES.columns}


def _row(
    examination: Examination, some: Indices, members: Indices, longest_wait: Floats
) -> dict[str, Any]:
    recording, meetings = examination.loaded.recording, examination.judgement.meetings
    spans, is_matched = recording.spans, meetings.is_matched[some]
    collective, sizes = recording.collectives[spans.collective[some[0]]], spans.bytes[some]
    row: dict[str, Any] = {
        **{name: getattr(collective, name) for name in ("module", "name", "kind", "group_size")},
        "bytes": round(sizes.mean()) if np.isfinite(sizes).all() else None,
        "exposed_ps": round(spans.exposed[some].sum() * PS_PER_MS),
        "executions": len(some),
        "steps": len(np.unique(spans.step[some])),
    }
    if 2 * is_matched.sum() <= len(some):
        return row
    matched = some[is_matched]
    wait, transfer = meetings.wait[matched], meetings.transfer[matched]
    # Groups that end together are matched as one, so only a pair or everyone is certain.
    if not row["group_size"] and (size := members.max()) in (2, len(recording.host)):
        row["group_size"] = int(size)
    row["wait_ps"], row["transfer_ps"] = (round(x.sum() * PS_PER_MS) for x in (wait, transfer))
    factor = _bus_factor(collective.kind, row["group_size"] or math.nan)
    if row["bytes"] and transfer.any() and factor > 0:
        # Weighted by size, since one kernel may carry many small messages and a few large.
        rates = sizes[is_matched] / np.maximum(transfer, 1e-9) * 1e3 * factor
        median = np.quantile(rates, 0.5, weights=sizes[is_matched], method="inverted_cdf")
        row["bus_bytes_per_second"] = float(f"{median:.6g}")
    # Not how often each came last, which chance decides where all come at once.
    kept_waiting = np.bincount(
        recording.host[spans.worker[matched]], longest_wait[is_matched] * (wait == 0)
    )
    row["last_host"] = (
        examination.loaded.hosts[kept_waiting.argmax()] if kept_waiting.any() else None
    )
    return row


def _bus_factor(kind: str, size: float) -> float:
    """How many times each member's links carry the message. NaN if that is not known."""
    return {
        "all-reduce": 2 * (size - 1) / size,
        "all-gather": size - 1,
        "reduce-scatter": size - 1,
        "all-to-all": (size - 1) / size,
        **dict.fromkeys(["permute", "broadcast", "send", "recv"], 1),
    }.get(kind, math.nan)


COLLECTIVES = Table(
    name="collectives",
    version=1,
    row="A collective of a run. Its times are totals over its devices and steps",
    columns=[
        Column("module", TEXT, "As `modules` names it"),
        Column("name", TEXT, "The op. For an asynchronous one, the op that starts it."),
        Column("kind", TEXT, "Such as `all-reduce`, `reduce-scatter`, `send` or `recv`"),
        Column("group_size", INTEGER, "How many devices take part together"),
        Column("bytes", INTEGER, "Of one message. For a reduce-scatter, what each is left with."),
        Column("wait_ps", INTEGER, "Until the last member arrived. Null if it was not matched."),
        Column("transfer_ps", INTEGER, "From then until it ended"),
        Column("exposed_ps", INTEGER, "The part of both in which nothing computed"),
        Column("bus_bytes_per_second", FLOAT, "In a median transfer, as NCCL's tests count it"),
        Column("last_host", TEXT, "The one that kept the others waiting longest"),
        Column("executions", INTEGER, "On all devices"),
        Column("steps", INTEGER, "How many the totals are over"),
    ],
    build=_collectives,
    view=RUN_VIEW,
)


def _clocks(run: RunData) -> Iterator[Columns]:
    if examination := run.once(examine):
        offsets = examination.judgement.meetings.offsets
        known = np.flatnonzero(np.abs(offsets) * PS_PER_MS < 2**63)
        yield {
            "its_host": [examination.loaded.hosts[index] for index in known],
            "clock_offset_ps": np.round(offsets[known] * PS_PER_MS).astype(np.int64),
        }


_OFFSET = Column(
    "clock_offset_ps", INTEGER, "How far its host's clock is ahead of the first host's, if known"
)
CLOCKS = Table(
    name="clock_offsets",
    version=1,
    row="A host whose clock the collectives could place",
    columns=[Column("its_host", TEXT, "The host"), _OFFSET],
    build=_clocks,
    view=None,
)


def with_clock_offsets(devices: Table[Any]) -> Table[Any]:
    """The view `devices`, with what only the whole run can tell."""
    view = """
        SELECT own.* EXCLUDE (path, commit_id), clock_offset_ps FROM {rows} AS own
        LEFT JOIN stored.clock_offsets AS clock ON own.run = clock.run AND own.host = its_host
    """
    return replace(devices, view=view, view_columns=[_OFFSET])
