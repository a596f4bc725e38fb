"""The events of an untrimmed trace, as rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xfleet.measures import Measures, device_names
from xfleet.tables import INTEGER, LABEL, LONG_TEXT, Column, Columns, Table, labels, repeated
from xfleet.trace._sizes import why_too_large
from xfleet.trace._templates import ARGS, compile_renderer, title, visible
from xfleet.trace._trim import rows_of
from xfleet.xspace import Profile

_BLOCKS_A_BATCH = 16


def why_no_event_rows(profile: Profile) -> str | None:
    return why_too_large(profile, ((plane, rows_of(visible(plane))) for plane in profile.planes))


def event_rows(profile: Profile) -> Iterator[Columns]:
    planes = [] if why_no_event_rows(profile) else [*filter(len, profile.planes)]
    for plane, device in zip(planes, device_names(planes), strict=True):
        renderer = compile_renderer(plane, ARGS)
        titles = [title(kind) for kind in plane.kinds]
        thread_names = [line.name for line in plane.lines]
        thread_ids = np.array([line.id for line in plane.lines], np.int64)
        pending = rows_of(visible(plane))
        while len(pending):
            texts: list[bytearray] = []
            count = 0
            while count < len(pending) and len(texts) < _BLOCKS_A_BATCH:
                text, done = renderer.block(pending[count:], pending[count:], 0, 0)
                texts.append(text)
                count += done
            rows, pending = pending[:count], pending[count:]
            line, start = plane.line_of(rows), plane.start_ps[rows]
            wall_clock = profile.wall_clock_ns
            yield {
                "device": repeated(device, count),
                "thread": labels(thread_names, line),
                "thread_id": thread_ids[line],
                "name": labels(titles, plane.kind[rows]),
                "start_ps": start,
                "duration_ps": plane.duration_ps[rows],
                "args": _lines(b"".join(texts)),
                **({} if wall_clock is None else {"wall_clock_ns": wall_clock + start // 1000}),
            }


EVENTS: Table[Measures] = Table(
    name="events",
    version=1,
    row="An event, with `--events`",
    columns=[
        Column("device", LABEL, "Its plane"),
        Column("thread", LABEL, "The name of its line"),
        Column("name", LABEL, "As in the trace"),
        Column("thread_id", INTEGER, "The id of its line"),
        Column("start_ps", INTEGER, "When it began"),
        Column("duration_ps", INTEGER, "How long it took"),
        Column("wall_clock_ns", INTEGER, "Its start since the epoch, where the profile says"),
        Column("args", LONG_TEXT, "Its stats, as JSON"),
    ],
    build=lambda measures: event_rows(measures.profile),
    view="""
        SELECT * EXCLUDE (path, commit_id) REPLACE (args::JSON AS args),
               make_timestamp(wall_clock_ns // 1000) AS wall_time
        FROM {rows}
    """,
    view_columns=[Column("wall_time", pa.timestamp("us"), "The same, as a timestamp in UTC")],
)


def _lines(text: bytes) -> pa.Array:
    whole = pa.array([text[:-1]], pa.large_string())
    return pc.split_pattern(whole, "\n").flatten()
