"""What the server has to give: the page, timelines and stored files, as the folder is now."""

import io
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from xfleet import UsageError, XfleetError, wording
from xfleet.fleet import Finding, Fleet, results_of, views_of
from xfleet.merge import Alignment, Focus, MergedTrace
from xfleet.report import ServerLinks, render_page, shown, steps_around, waiting_page
from xfleet.storage import Storage
from xfleet.store import (
    TRACE_NAME,
    Catalog,
    Folder,
    InputEntry,
    cache_key_of,
    is_output,
    module_name,
    modules_in_use,
)
from xfleet.trace import TraceOptions, Window, opening_view
from xfleet.words import first_of, listed

# Perfetto loads about this many in a second or two.
_EVENTS_AT_FIRST = 100_000
_MOST_EVENTS_OF_A_HOST = 2_000_000
_MOST_HOSTS = 16
_KEPT = 8  # Pages, and alignments.
_PIECE_BYTES = 8 << 20
_LONGEST_TEXT = 2000  # What is said of a timeline goes in a header.
_ON_THE_HOST = ("host_bound", "sync")


class TimelineRequest(NamedTuple):
    run: str
    hosts: tuple[str, ...]
    step: int | None
    step_name: str | None
    device: str | None  # Of the first host. It is put at the top.
    peer_device: str | None
    finding: str | None  # Its id.

    @property
    def steps(self) -> tuple[tuple[int, int], ...]:
        return () if self.step is None else (steps_around(self.step),)

    @property
    def title(self) -> str:
        step = "" if self.step is None else f", {self.step_name or 'step'} {self.step}"
        hosts = f": {listed(self.hosts)}" if self.hosts else ""
        _, _, device = (self.device or "").partition("/device:")
        return self.run + step + hosts + (device and f", from {device}")


class Site:
    """For many threads. It never writes to the folder."""

    def __init__(self, output: str, flags: Sequence[str], viewer: str) -> None:
        """`flags` say how to reach the folder, and `viewer` is the address of Perfetto."""
        address = urlsplit(viewer)
        if address.scheme not in ("http", "https") or not address.hostname or address.fragment:
            raise UsageError(
                f"the viewer is an address such as https://ui.perfetto.dev, not {viewer}"
            )
        self._output, self._flags, self._viewer = output, flags, viewer
        self._folder = Folder.at(Storage.from_flags(flags), output)
        self._fleet: Fleet | None = None
        self._pages = lru_cache(_KEPT)(self._render)
        self._alignments = lru_cache(_KEPT)(self._align)
        self._drawing, self._merging = threading.Lock(), threading.Semaphore(2)

    @property
    def is_waiting(self) -> bool:
        """Whether no job has written to the folder yet."""
        return not (self._fleet or is_output(self._folder))

    @property
    def fleet(self) -> Fleet:
        self._fleet = self._fleet or Fleet(self._output, self._flags)
        return self._fleet

    def version(self) -> str:
        """It changes with the folder."""
        if self.is_waiting:
            return "waiting"
        self.fleet.refresh()
        return cache_key_of(views_of(self.fleet).catalog.latest.values())

    def page(self, version: str, runs: Sequence[str], reading: str | None) -> str:
        """It opens with those `runs`, or with the one that a reader is `reading` while it lasts."""
        if self.is_waiting:
            return waiting_page(ServerLinks(version, self._viewer), self._output)
        with self._drawing:
            results = results_of(self.fleet)
            if reading is not None:
                runs = [reading] if reading in results.profiles else []
            return self._pages(version, tuple(map(results.resolve, runs)))

    def trace(self, asked: TimelineRequest, is_whole: bool) -> tuple[bytes, dict[str, Any]]:
        """In Perfetto's format, with what the page around the viewer says of it.

        Unless it `is_whole`, a long one keeps only its longest events, so that it opens soon.
        """
        alignment, finding, file = self._alignment(asked), self._finding(asked), io.BytesIO()
        most = _MOST_EVENTS_OF_A_HOST if is_whole else _EVENTS_AT_FIRST // len(alignment.hosts)
        options = TraceOptions(
            format="perfetto", steps=asked.steps, max_events=most, trim="longest"
        )
        view = None if asked.step is None else alignment.span_of(asked.step, *asked.steps)
        focus = Focus(
            devices=[asked.device, asked.peer_device],
            name=(cause := finding.cause if finding else None),
            kernels=alignment.kernels_of(cause),
            is_on_host=bool(finding and finding.kind in _ON_THE_HOST),
            window=view,
        )
        with self._merging:
            merged = MergedTrace(alignment, options)
            selected = merged.write_in_focus(file, focus)
        if view:
            file.write(opening_view(*_with_room_for(selected, view) if selected else view))
        return file.getvalue(), {
            "title": _for_a_header(asked.title),
            "heading": finding and _for_a_header(wording.title_of(finding)),
            "sentence": finding and _for_a_header(finding.text),
            "notes": [*map(_for_a_header, first_of(merged.notes, 4))],
            "events": merged.events,
            "events_dropped": merged.events_dropped,
            "viewer_arguments": _selecting(selected) if selected else {},
        }

    def stored_file(self, name: str) -> Iterator[bytes] | None:
        """Only a trace or a module that a commit names."""
        catalog = views_of(self.fleet).catalog
        if not (_is_ours(catalog, name) and (file := catalog.folder.file_inside(name))):
            return None
        starts = range(0, file.size, _PIECE_BYTES)
        return (catalog.folder.storage.read(file.path, _PIECE_BYTES, start=at) for at in starts)

    def _render(self, version: str, runs: tuple[str, ...]) -> str:
        links = ServerLinks(version, self._viewer)
        return render_page(results_of(self.fleet), links, runs, self.fleet.notices).html

    def _finding(self, asked: TimelineRequest) -> Finding | None:
        """None if the run no longer has it."""
        if asked.finding is None:
            return None
        results = results_of(self.fleet)
        findings = results.findings([run := results.resolve(asked.run)])[run]
        return next((finding for finding in findings if finding.id == asked.finding), None)

    def _alignment(self, asked: TimelineRequest) -> Alignment:
        if len(asked.hosts) > _MOST_HOSTS:
            raise XfleetError(f"a timeline has at most {_MOST_HOSTS} hosts: use `xfleet merge`")
        return self._alignments(self.version(), asked.run, asked.hosts, asked.step_name)

    def _align(self, _: str, run: str, hosts: tuple[str, ...], kind: str | None) -> Alignment:
        results = results_of(self.fleet)
        return Alignment(results, results.resolve(run), hosts, kind)


def _for_a_header(text: str) -> str:
    return shown(text[:_LONGEST_TEXT] + "…" * (len(text) > _LONGEST_TEXT))


def _with_room_for(selected: Window, view: Window) -> Window:
    """A host may be ahead of its step. And Perfetto zooms far out if it fills half the view."""
    start, end = min(view[0], selected[0]), max(view[1], selected[1])
    margin = max(int(2.05 * (selected[1] - selected[0])) - (end - start), 0) // 2
    return max(start - margin, 0), end + margin


def _selecting(event: Window) -> dict[str, str]:
    """Perfetto selects the first slice with those times, which are rounded as in the trace."""
    start, end = ((ps + 500) // 1000 for ps in event)
    return {"ts": str(start), "dur": str(end - start)}


def _is_ours(catalog: Catalog, name: str) -> bool:
    if TRACE_NAME.fullmatch(name):
        return any(name in entry.files for entry in catalog.current(InputEntry).values())
    return name in map(module_name, modules_in_use(catalog))
