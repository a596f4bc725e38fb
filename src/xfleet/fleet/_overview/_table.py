"""The overview of a run, as one stored row."""

from collections.abc import Iterator, Sequence

import msgspec

from xfleet.fleet._buffers import buffers_by_module
from xfleet.fleet._explain import StepSummary, findings_of, peaks_of, summaries_of
from xfleet.fleet._holdups import examine
from xfleet.fleet._overview._model import DeviceMemory, HeldMemory, Memory, Overview
from xfleet.fleet._overview._ops import op_rows
from xfleet.fleet._overview._timelines import timelines_of
from xfleet.fleet._overview._workers import is_shown_by_host, step_columns, worker_rows
from xfleet.fleet._run_data import RunData
from xfleet.store import Views
from xfleet.tables import BYTES, Column, Columns, Table

_LISTED = 8
_FULLEST = """
    SELECT run, host, device, peak_bytes, capacity_bytes FROM stored.devices WHERE peak_bytes > 0
    ORDER BY peak_bytes / nullif(capacity_bytes, 0) DESC, peak_bytes DESC, host, device
"""


def _overviews(run: RunData) -> Iterator[Columns]:
    examination, (peak_flops, peak_bandwidth) = run.once(examine), peaks_of(run)
    summary = next(iter(run.once(summaries_of)), None)
    if examination and not summary:
        summary = StepSummary(run, examination.kind)
    columns = step_columns(examination) if examination else []
    findings = run.once(findings_of)
    ops = op_rows(summary, peak_bandwidth) if summary else []
    most_on = {op.name: op.most_on for op in reversed(ops)}
    overview = Overview(
        step_name=examination.kind.name if examination else None,
        columns=columns,
        workers=worker_rows(examination, columns) if examination else [],
        has_one_row_a_host=bool(examination and is_shown_by_host(examination)),
        timelines=timelines_of(examination, findings) if examination else {},
        shown_on={
            rank: host
            for rank, finding in enumerate(findings, start=1)
            if (host := finding.shown_on or most_on.get(finding.cause or ""))
        },
        ops_step_name=summary.kind.name if summary else None,
        ops=ops,
        op_count=len(summary.ops) if summary else 0,
        worker_count=summary.kind.workers if summary else 0,
        peak_flops=peak_flops,
        peak_bytes_per_second=peak_bandwidth,
        memory=_memory(run),
    )
    yield {"overview": [msgspec.msgpack.encode(overview)]}


def _memory(run: RunData) -> Memory:
    devices = run.rows(_FULLEST)
    _, module, buffers = next(iter(run.once(buffers_by_module)), (None, None, []))
    return Memory(
        devices=[DeviceMemory(**row) for row in devices[:_LISTED]],
        measured=len(devices),
        module=module,
        module_bytes=sum(buffer.bytes for buffer in buffers),
        buffers=[
            HeldMemory(b.bytes, b.shape, b.op, b.source, b.purpose) for b in buffers[:_LISTED]
        ],
    )


OVERVIEWS = Table(
    name="overviews",
    version=1,
    row="A run, as the report draws it",
    columns=[Column("overview", BYTES, "An `Overview`, in MessagePack")],
    build=_overviews,
    view=None,
)


def load_overviews(views: Views, runs: Sequence[str]) -> dict[str, Overview]:
    rows = views.rows(
        "SELECT run, overview FROM stored.overviews WHERE list_contains($runs::TEXT[], run)",
        runs=runs,
    )
    return {row["run"]: msgspec.msgpack.decode(row["overview"], type=Overview) for row in rows}
