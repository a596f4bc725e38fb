"""Reads a JSON trace a few megabytes at a time, and builds an XSpace of its events."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from xfleet import BadInputError, limits
from xfleet.protos.xplane_pb2 import XPlane
from xfleet.readers._contents import Pieces
from xfleet.readers._loose_json import LooseJson
from xfleet.xspace import (
    SPAN_BEGIN,
    SPAN_END,
    Column,
    EventTable,
    LineOfRows,
    Mask,
    Times,
    in_track_order,
    innermost,
    plane_header,
    rows_by_track,
    stat_messages,
    stray_events,
    write_plane,
)

Track = tuple[Any, Any]  # A pid and a tid.

EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[|\A(\xef\xbb\xbf)?\s*\[')
_BETWEEN_EVENTS = re.compile(rb"}\s*,\s*(?={)")
_SURELY_BETWEEN_EVENTS = re.compile(rb'}\s*,\s*(?={(\s*"args"|[^{}]{0,2000}?"ph")\s*:)')
_NOT_EVENTS = ("", "M", "s", "t", "f")  # Names of tracks, and arrows between events.
_PHASES = {"C": "counter", "b": "async", "e": "async", "n": "async", "S": "async", "F": "async"}
_PS_PER_US = 10**6
_LONGEST_US = 1 << 42  # 51 days, so that picoseconds fit.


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
    of_process: str = ""


class JsonTrace:
    def __init__(self, pieces: Pieces, dialect: Dialect, *, from_first_event: bool = False) -> None:
        """Times count from `zero_us`: the first event's, if it is a date or `from_first_event`."""
        self.header = b""
        """All but the events. It may be no valid JSON, and may hold the job's secrets."""
        self.damage: str | None = None
        self.process_names: dict[Any, str] = {}
        self.thread_names: dict[Track, str] = {}
        self.table, self._dialect = EventTable(), dialect
        self._malformed = self._lost_values = self._unpaired = self._strays = 0
        self._read(iter(pieces))
        if self._malformed and not self.damage:
            self.damage = f"{self._malformed:,} of its events had malformed JSON, and were left out"
        self.zero_us, is_kept = self._settle_times(from_first_event)
        self.columns = self.table.columns()
        if self.damage and not self.columns.size:
            raise BadInputError(f"{self.damage}, and no event is whole")
        order = in_track_order(self.columns)
        self._order, self._tracks = order[is_kept[order]], [*self.table.tracks]
        self.rows = self.by_track(np.ones(len(self.table.kinds), bool))
        self._addition = np.full(self.columns.shape[1], -1)
        self._additions: dict[bytes, int] = {}

    @property
    def warnings(self) -> list[str]:
        """All that was left out, but for damage."""
        left_out = Counter(
            {
                "events with impossible times": self.table.unusable + self._strays,
                "begin or end events with no partner": self._unpaired,
                "values that are not valid JSON, such as NaN,": self._lost_values,
            }
        )
        for phase, count in self.table.other_phases.items():
            if phase not in _NOT_EVENTS:
                left_out[f"{_PHASES.get(phase, 'unknown')} events"] += count
        return [f"{count:,} {what} were left out" for what, count in left_out.items() if count]

    def of_kinds(self, is_chosen: Mask) -> Times:
        """The events of some kinds, which are in the order of `table.kinds`."""
        rows: Times = self._order[is_chosen[self.columns[Column.KIND][self._order] - 1]]
        return rows

    def by_track(self, is_chosen: Mask) -> dict[Track, Times]:
        """The same for each track that has any, in time order."""
        found = rows_by_track(self.columns, self.of_kinds(is_chosen))
        return {self._tracks[number]: rows for number, rows in found.items()}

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
        self,
        planes: Iterable[tuple[XPlane, Sequence[LineOfRows]]],
        names: list[str],
        besides: list[bytes],
    ) -> memoryview:
        """For each of `table.kinds`: its name, and the rest of its serialized `XEventMetadata`.

        This trace is spent afterwards.
        """
        file, extras = io.BytesIO(), list(self._additions)
        encode = partial(self.table.encoded_events, extra=self._addition, extras=extras)
        for plane, lines in planes:
            is_used = np.zeros(len(names) + 1, bool)
            for line in lines:
                is_used[self.columns[Column.KIND][line.rows]] = True
            header = plane_header(plane, self.table, np.flatnonzero(is_used), names, besides)
            write_plane(file, header, lines, encode)
        vars(self).clear()
        return file.getbuffer()

    def stats(self, values: Mapping[str, Any]) -> Any:
        """As `XStat`s, for a plane or a kind. Those that are None or empty are left out."""
        return stat_messages(self.table, values)

    def _read(self, pieces: Iterator[bytes | memoryview]) -> None:
        text = self._read_header(pieces)
        position = len(self.header)
        for piece in chain([b""], pieces):  # The first has come with the header.
            taken = self._take_events(text := text + piece)
            text, position = text[taken:], position + taken
            if len(text) > limits.JSON_VALUE_BYTES:
                break
        else:
            if self._take_ending(text):
                return
        while taken := self._take_events(text):
            text, position = text[taken:], position + taken
        self.damage = f"its JSON is cut short or malformed after byte offset {position}"

    def _read_header(self, pieces: Iterator[bytes | memoryview]) -> bytes:
        """Returns what follows it. The older exporter writes none, but only an array of events."""
        text = b""
        for piece in pieces:
            if begin := EVENTS_BEGIN.search(text := text + piece):
                self.header = text[: begin.end()]
                return text[begin.end() :]
            if len(text) > limits.JSON_VALUE_BYTES:
                break
        raise BadInputError("it is cut short, or has no traceEvents in its first 64 MiB")

    def _take_ending(self, text: bytes) -> bool:
        """The last events, and the rest of the header. False if the document does not end there."""
        if (read := self._loose_events(text)) is None:
            return False
        events, rest = read
        self._add(events)
        is_object = b"traceEvents" in self.header
        self.header += rest.encode()
        return rest.rstrip().endswith("}") if is_object else not rest.strip()

    def _take_events(self, text: bytes) -> int:
        """Returns how much it took. Kineto does not escape every name, so one event may be bad."""
        taken, events = self._take_sound_events(text), []
        for gap in _SURELY_BETWEEN_EVENTS.finditer(text, taken):
            some = text[taken : gap.start() + 1]
            if (sound := _events_in(some)) is not None:
                events += sound
            elif read := self._loose_events(some + b"]"):
                events += read[0]
            else:
                self._malformed += 1
            taken = gap.end()
        self._add(events)
        return taken

    def _loose_events(self, text: bytes) -> tuple[list[_Event], str] | None:
        """Those before the `]` that closes their array, and what follows it."""
        loose = LooseJson(f"[{text.decode(errors='replace')}")
        try:
            objects = loose.events()
        except (ValueError, RecursionError):
            return None
        events = [_events_in(msgspec.json.encode(_without_nulls(each))) for each in objects]
        self._malformed += events.count(None)
        self._lost_values += loose.lost_values
        return [event for some in events for event in some or ()], loose.rest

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
        metadata = self.table.add_json(events, *self._dialect)
        if len(self.table.tracks) > limits.LINES:
            raise BadInputError(f"it has more than {limits.LINES:,} threads, which is the limit")
        if len(self.table.kinds) + len(self.table.stat_ids) > limits.NAMES:
            raise BadInputError(f"it has more than {limits.NAMES:,} names, which is the limit")
        for event in (event for event in metadata if event.args):
            name = str(event.args.get("name", "")).strip()
            if event.name == "process_name":
                self.process_names[event.pid] = name
            elif event.name == "thread_name":
                self.thread_names[event.pid, event.tid] = name

    def _settle_times(self, from_first_event: bool) -> tuple[int, Mask]:
        """Returns time zero, and which rows are events."""
        columns = self.table.columns()
        start_us, duration = columns[Column.START_US], _paired_durations(columns)
        is_kept = duration >= 0
        halves = np.isin(columns[Column.DURATION], (SPAN_BEGIN, SPAN_END))
        self._unpaired = int(halves.sum() - 2 * (halves & is_kept).sum())

        spans, starts = int(is_kept.sum()), start_us[is_kept]
        is_kept[is_kept] = ~stray_events(starts, duration[is_kept] // _PS_PER_US, starts == 0)
        first_us = int(start_us[is_kept.argmax()]) if is_kept.any() else 0
        zero_us = first_us if from_first_event or first_us > _LONGEST_US else 0
        is_kept &= abs(start_us - zero_us) <= _LONGEST_US
        self._strays = spans - int(is_kept.sum())

        start = (start_us - zero_us) * is_kept * _PS_PER_US + columns[Column.START]
        self.table.retime(start, duration * is_kept)
        return zero_us, is_kept


def _paired_durations(columns: Times) -> Times:
    """A row that begins a span lasts until the row that ends it. Other halves stay negative."""
    duration: Times = columns[Column.DURATION].copy()
    rows = np.flatnonzero(duration < 0)
    track, us, ps = (columns[each][rows] for each in (Column.TRACK, Column.START_US, Column.START))
    halves = np.stack([rows, track, us, ps, duration[rows]])[:, np.lexsort((ps, us))]
    begun: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for row, its_track, its_us, its_ps, half in halves.T.tolist():
        time = its_us * _PS_PER_US + its_ps
        if half == SPAN_BEGIN:
            begun[its_track].append((row, time))
        elif begun[its_track]:
            first, began = begun[its_track].pop()
            if time - began < _LONGEST_US * _PS_PER_US:
                duration[first] = time - began
    return duration


def line_id(tid: Any, otherwise: int) -> int:
    return tid if isinstance(tid, int) and abs(tid) < 2**63 else otherwise


def _events_in(text: bytes) -> list[_Event] | None:
    try:
        return _decode_events(_as_utf8(b"[%b]" % text))
    except (ValueError, RecursionError):
        return None


def _without_nulls(event: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in event.items() if value is not None}


def _as_utf8(text: bytes) -> bytes:
    """Profilers copy names as they are, whatever their encoding."""
    return text if text.isascii() else text.decode("utf-8-sig", "replace").encode()
