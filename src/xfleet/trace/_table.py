"""The events of an untrimmed trace, as rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xfleet._arrow import Columns, labels
from xfleet.measures._measure import device_names
from xfleet.trace._render import Syntax
from xfleet.trace._templates import compile_renderer, title, visible
from xfleet.trace._trim import rows_of
from xfleet.xspace._model import Profile

_BLOCKS_A_BATCH = 16


def event_rows(profile: Profile) -> Iterator[Columns]:
    planes = [plane for plane in profile.planes if len(plane)]
    for plane, device in zip(planes, device_names(planes), strict=True):
        renderer = compile_renderer(plane, Syntax.ARGS)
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
                "device": labels([device], np.zeros(count, np.int32)),
                "thread": labels(thread_names, line),
                "thread_id": thread_ids[line],
                "name": labels(titles, plane.kind[rows]),
                "start_ps": start,
                "duration_ps": plane.duration_ps[rows],
                "args": _lines(b"".join(texts)),
                **({} if wall_clock is None else {"wall_clock_ns": wall_clock + start // 1000}),
            }


def _lines(text: bytes) -> pa.Array:
    whole = pa.array([text[:-1]], pa.large_string())
    return pc.split_pattern(whole, "\n").flatten()
