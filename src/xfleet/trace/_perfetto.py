"""Writes processes in Perfetto's own format.

A process is a group of tracks, and a sequence of packets with its own interned text. An end closes
the latest begin on its track, so events that partly overlap go on further tracks of the same name,
which the viewer draws as one row. It sorts packets by time, and keeps ties in the order of the
file. So a sequence has all its ends first, and then its begins, the outer before the inner.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np

from xfleet.protos.perfetto_pb2 import Arg, Event, Interned, Notes, Packet, Recording, Trace, Track
from xfleet.trace._gzip import Piece
from xfleet.trace._overlaps import in_nanoseconds, lanes_of, stacked
from xfleet.trace._processes import Process
from xfleet.trace._render import Syntax, end_packets
from xfleet.trace._templates import Spelling, compile_renderer
from xfleet.trace._write import Metadata, event_pieces

ROOT_TRACK = 1
_STARTS_AFRESH = 1  # A flag of a sequence's first packet.
_ENDS_A_PIECE = 1 << 16


def perfetto_pieces(processes: Sequence[Process], metadata: Metadata) -> Iterator[Piece]:
    """A serialized Trace, in pieces that are rendered as they are iterated, by any thread."""
    notes = [Notes.Note(name=name, value=str(value)) for name, value in metadata.items()]
    yield _piece(Packet(notes=Notes(notes=notes), sequence=1))
    tracks = _Tracks()
    for sequence, process in enumerate(processes, start=2):
        process = replace(tracks.lay_out(in_nanoseconds(process)), id=sequence)
        texts = _Texts()
        renderer = compile_renderer(process.plane, texts.spelling())
        if process.arrows:
            renderer.add_arrows(*process.arrows)
        yield _piece(
            Packet(sequence=sequence, flags=_STARTS_AFRESH, interned=texts.interned()),
            *(Packet(sequence=sequence, track=track) for track in tracks.take_new()),
        )
        for at in range(0, len(process.rows), _ENDS_A_PIECE):
            yield _ends(process, slice(at, at + _ENDS_A_PIECE))
        yield from event_pieces(renderer, process)


def opening_view(start_ps: int, end_ps: int) -> bytes:
    """Appended to a trace, it makes the viewer show that span first."""
    start = Packet(sequence=1, timestamp_ns=start_ps // 1000, recording=Recording(started=True))
    end = Packet(sequence=1, timestamp_ns=end_ps // 1000, recording=Recording(stopped=True))
    return Trace(packets=[start, end]).SerializeToString()


def _piece(*packets: Packet) -> Piece:
    return [Trace(packets=packets).SerializeToString()]


def _ends(process: Process, part: slice) -> Piece:
    plane, rows = process.plane, process.rows[part]
    has_end = plane.duration_ps[rows] > 0  # The others are instants.
    end_ps = plane.start_ps[rows] + plane.duration_ps[rows] + process.shift_ps
    yield end_packets(end_ps[has_end], process.thread_ids(part)[has_end], process.id)


class _Tracks:
    """Numbers the tracks of a trace, which is also the order in which they are shown."""

    def __init__(self) -> None:
        self._ids = count(ROOT_TRACK)
        self._groups: dict[int, int] = {}
        self._new: list[Track] = []
        # The viewer sorts the tracks at the top by name, whatever their ranks.
        self._root = self._add(name="Timeline", ordering=Track.BY_RANK)

    def lay_out(self, process: Process) -> Process:
        """With its events in the order of their begins, and the ids of tracks for their threads."""
        if process.id not in self._groups:
            self._groups[process.id] = self._add(process.name, self._root, Track.BY_RANK)
        start = process.plane.start_ps[process.rows]
        end = start + process.plane.duration_ps[process.rows]
        threads = process.thread_ids(slice(None))
        events = {int(threads[some[0]]): some for some in stacked(threads, start, end)}
        names = Counter(thread.name for thread in process.threads.values())
        order, tracks = [np.empty(0, np.int64)], [np.empty(0, np.uint32)]
        for thread in sorted(events, key=lambda key: process.threads[key].sort_index or key):
            name, some = process.threads[thread].name, events[thread]
            name = name if name and names[name] == 1 else f"{name or 'Thread'} {thread}"
            lane = lanes_of(start[some], end[some])
            group = self._groups[process.id]
            ids = [self._add(name=name, parent=group) for _ in range(lane.max() + 1)]
            order.append(some)
            tracks.append(np.array(ids, np.uint32)[lane])
        rows = process.rows[np.concatenate(order)]
        return replace(process, rows=rows, row_threads=np.concatenate(tracks))

    def take_new(self) -> list[Track]:
        new, self._new = self._new, []
        return new

    def _add(
        self, name: str, parent: int | None = None, ordering: Track.Ordering | None = None
    ) -> int:
        number = next(self._ids)
        self._new.append(Track(id=number, rank=number, name=name, parent=parent, ordering=ordering))
        return number


class _Texts:
    """Interns names and values as the templates of a plane are spelt."""

    def __init__(self) -> None:
        self._events, self._args, self._values = (
            defaultdict[str, int](count(1).__next__) for _ in range(3)
        )

    def spelling(self) -> Spelling:
        @cache
        def arg(name: str, value: str) -> bytes:
            its = Arg(name_id=self._args[name], text_id=self._values[value])
            return Event(args=[its]).SerializeToString()

        def head(name: str, args: Mapping[str, str], more_args: bool) -> bytes:
            named = Event(name_id=self._events[name]).SerializeToString()
            return named + b"".join(map(arg, args, args.values()))

        return Spelling(
            Syntax.PERFETTO,
            head,
            key=lambda name: Arg(name_id=self._args[name]).SerializeToString(),
            ref=lambda text: Arg(text_id=self._values[text]).SerializeToString(),
        )

    def interned(self) -> Interned:
        events, args, values = (
            [Interned.Text(id=number, text=text) for text, number in ids.items()]
            for ids in (self._events, self._args, self._values)
        )
        return Interned(event_names=events, arg_names=args, arg_values=values)
