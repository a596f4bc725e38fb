"""Reads a JSON trace a few megabytes at a time, and builds an XSpace of its events."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from xfleet import BadInputError, limits
from xfleet.protos.xplane_pb2 import XEvent, XEventMetadata, XPlane
from xfleet.xspace import (
    Additions,
    Column,
    EventTable,
    LineOfRows,
    Times,
    innermost,
    rows_by_track,
    write_plane,
)

Track = tuple[Any, Any]  # A pid and a tid.

_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb"}\s*,\s*(?={)")
_SURELY_BETWEEN_EVENTS = re.compile(rb'}\s*,\s*(?={\s*"ph"\s*:)')


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: msgspec.Raw = msgspec.Raw(b"null")
    dur: msgspec.Raw = msgspec.Raw(b"0")
    args: dict[str, Any] | None = None


_decode_events = msgspec.json.Decoder(list[_Event]).decode


class Dialect(NamedTuple):
    """What is particular to the args of one kind of trace. See `EventTable.add_json`."""

    constants: tuple[str, ...] = ()
    link: str = ""
    renamed: dict[str, str] = {}  # noqa: RUF012
    integers: set[str] = set()  # noqa: RUF012
    from_first_event: bool = False


class JsonTrace:
    def __init__(self, pieces: Iterable[bytes], dialect: Dialect) -> None:
        self.header: dict[str, Any] = {}
        """All but the events."""
        self.damage: str | None = None
        self.process_names: dict[Any, str] = {}
        self.thread_names: dict[Track, str] = {}
        self.table, self._dialect = EventTable(), dialect
        self._malformed = 0
        self._read(iter(pieces))
        if self._malformed and not self.damage:
            self.damage = f"{self._malformed:,} of its events had malformed JSON, and were left out"
        self.columns = self.table.columns()
        if self.damage and not self.columns.size:
            raise BadInputError(f"{self.damage}, and no event is whole")
        by_number = rows_by_track(self.columns)
        self.rows = {track: by_number[number] for track, number in self.table.tracks.items()}
        self._addition = np.full(self.columns.shape[1], -1)
        self._additions: dict[bytes, int] = {}

    @property
    def warnings(self) -> list[str]:
        count = self.table.unusable
        return [f"{count:,} events with impossible times were left out"] * bool(count)

    def of_kinds(self, chosen: Sequence[bool], rows: Times) -> Times:
        """Those of some rows whose kind is chosen, in the order of `table.kinds`."""
        found: Times = rows[np.append(False, chosen).astype(bool)[self.columns[Column.KIND][rows]]]
        return found

    def around(self, rows: Times, spans: Times) -> Times:
        """For each of some rows, the innermost of `spans` in which it starts, or -1."""
        start, duration = self.columns[Column.START], self.columns[Column.DURATION]
        found = innermost(start[spans], start[spans] + duration[spans], start[rows])
        return np.append(spans, -1)[found]

    def add_stats(self, rows: Times, keys: Times, stats: Mapping[int, bytes]) -> None:
        """Each row gets `stats[key]`, if there is one."""
        distinct, inverse = np.unique(keys, return_inverse=True)
        index = [
            self._additions.setdefault(stats[key], len(self._additions)) if key in stats else -1
            for key in distinct.tolist()
        ]
        self._addition[rows] = np.array(index, np.int64)[inverse]

    def serialized(
        self, planes: Iterable[tuple[XPlane, Sequence[LineOfRows]]], kinds: Sequence[XEventMetadata]
    ) -> memoryview:
        """`kinds` describes each of `table.kinds`. This trace is spent afterwards."""
        file, additions = io.BytesIO(), Additions(self._addition, list(self._additions))
        for plane, lines in planes:
            used = np.zeros(len(kinds) + 1, bool)
            for line in lines:
                used[self.columns[Column.KIND][line.rows]] = True
            for key in np.flatnonzero(used).tolist():
                plane.event_metadata[key].CopyFrom(kinds[key - 1])
            for name, key in self.table.stat_ids.items():
                plane.stat_metadata[key].name = name.encode()
            write_plane(file, plane, lines, self.table, additions)
        del self.table, self.columns, self.rows
        return file.getbuffer()

    def stats(self, values: Mapping[str, Any]) -> Any:
        """As `XStat`s, for a plane or a kind. Those that are None or empty are left out."""
        kept = {name: value for name, value in values.items() if value not in (None, "")}
        return XEvent.FromString(self.table.encoded_stats(kept)).stats

    def _read(self, pieces: Iterator[bytes]) -> None:
        text, position = self._read_header(pieces)
        for piece in chain([b""], pieces):  # The first has come with the header.
            taken = self._take_events(text := text + piece)
            text, position = text[taken:], position + taken
            if len(text) > limits.JSON_VALUE_BYTES:
                break
        else:
            events = None
            with suppress(ValueError, RecursionError):
                ending = _decode_object(b'{"traceEvents":[' + text)
                events = _decode_events(ending.pop("traceEvents"))
                self.header |= {key: msgspec.json.decode(value) for key, value in ending.items()}
            if events is not None:
                self._add(events)
                return
        while taken := self._take_events(text):
            text, position = text[taken:], position + taken
        self.damage = f"its JSON is cut short or malformed after byte offset {position}"

    def _read_header(self, pieces: Iterator[bytes]) -> tuple[bytes, int]:
        """Returns what follows it, and where that is."""
        text = b""
        for piece in pieces:
            if begin := _EVENTS_BEGIN.search(text := text + piece):
                try:
                    self.header = msgspec.json.decode(_as_utf8(text[: begin.end()]) + b"]}")
                except (ValueError, RecursionError) as error:
                    raise BadInputError(f"its JSON is malformed: {error}") from None
                return text[begin.end() :], begin.end()
            if len(text) > limits.JSON_VALUE_BYTES:
                break
        raise BadInputError("it is cut short, or has no traceEvents in its first 64 MiB")

    def _take_events(self, text: bytes) -> int:
        """Returns how much it took. Kineto does not escape every name, so one event may be bad."""
        taken, events = self._take_sound_events(text), []
        for gap in _SURELY_BETWEEN_EVENTS.finditer(text, taken):
            found = _events_in(text[taken : gap.start() + 1])
            self._malformed += found is None
            events += found or []
            taken = gap.end()
        self._add(events)
        return taken

    def _take_sound_events(self, text: bytes) -> int:
        """Decodes as many as it can in one go, and returns their length.

        What looks like the gap between two events may be inside one, or come after a fault. So
        try the last, and then ever earlier ones.
        """
        end, span = len(text), 64
        while end > 0:
            for gap in reversed(list(_BETWEEN_EVENTS.finditer(text, max(end - span, 0), end))[-2:]):
                if (events := _events_in(text[: gap.start() + 1])) is not None:
                    self._add(events)
                    return gap.end()
            end, span = end - span // 2, 2 * span
        return 0

    def _add(self, events: list[_Event]) -> None:
        self.table.add_json(events, *self._dialect)
        if len(self.table.tracks) > limits.LINES:
            raise BadInputError(f"it has more than {limits.LINES:,} threads, which is the limit")
        if len(self.table.kinds) + len(self.table.stat_ids) > limits.JSON_KINDS:
            raise BadInputError(f"it has more than {limits.JSON_KINDS:,} names, which is the limit")
        for event in [event for event in events if event.ph == "M" and event.args]:
            name = str((event.args or {}).get("name", "")).strip()
            if event.name == "process_name":
                self.process_names[event.pid] = name
            elif event.name == "thread_name":
                self.thread_names[event.pid, event.tid] = name


def line_id(tid: Any, otherwise: int) -> int:
    return tid if isinstance(tid, int) and abs(tid) < 2**63 else otherwise


def _events_in(text: bytes) -> list[_Event] | None:
    try:
        return _decode_events(_as_utf8(b"[%b]" % text))
    except (ValueError, RecursionError):
        return None


def _decode_object(text: bytes) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(_as_utf8(text), type=dict[str, msgspec.Raw])


def _as_utf8(text: bytes) -> bytes:
    """Profilers copy names as they are, whatever their encoding."""
    return text if text.isascii() else text.decode("utf-8-sig", "replace").encode()
