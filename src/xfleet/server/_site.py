"""What the server has to give: the page, timelines and stored files, as the folder is now."""

import io
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from xfleet import XfleetError
from xfleet.fleet import Fleet, results_of, views_of
from xfleet.merge import Alignment, MergedTrace
from xfleet.report import ServerLinks, render_page, steps_around
from xfleet.store import TRACE_NAME, Catalog, InputEntry, cache_key_of, module_name, modules_in_use
from xfleet.trace import TraceOptions, opening_view
from xfleet.words import listed

# Perfetto loads about this many in a second or two.
_EVENTS_AT_FIRST = 100_000
_MOST_EVENTS_OF_A_HOST = 2_000_000
_MOST_HOSTS = 16
_KEPT = 8  # Pages, and alignments.
_PIECE_BYTES = 8 << 20


class TimelineRequest(NamedTuple):
    run: str
    hosts: tuple[str, ...]
    step: int | None
    step_name: str | None
    device: str | None  # Of the first host. It is put at the top.

    @property
    def steps(self) -> tuple[tuple[int, int], ...]:
        return () if self.step is None else (steps_around(self.step),)

    @property
    def title(self) -> str:
        step = "" if self.step is None else f", {self.step_name or 'step'} {self.step}"
        hosts = f": {listed(self.hosts)}" if self.hosts else ""
        device = f", from {self.device.removeprefix('/device:')}" if self.device else ""
        return self.run + step + hosts + device


class Site:
    """For many threads. It never writes to the folder."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._pages = lru_cache(_KEPT)(self._render)
        self._alignments = lru_cache(_KEPT)(self._align)
        self._drawing, self._merging = threading.Lock(), threading.Semaphore(2)

    def page(self, runs: Sequence[str]) -> tuple[str, str]:
        """Its version, which changes with the folder, and its HTML."""
        with self._drawing:
            version = self._version()
            return version, self._pages(version, tuple(runs))

    def trace(self, asked: TimelineRequest, is_whole: bool) -> tuple[bytes, dict[str, Any]]:
        """In Perfetto's format, with what the page around the viewer says of it.

        Unless it `is_whole`, a long one keeps only its longest events, so that it opens soon.
        """
        alignment, file = self._alignment(asked), io.BytesIO()
        most = _MOST_EVENTS_OF_A_HOST if is_whole else _EVENTS_AT_FIRST // len(alignment.hosts)
        options = TraceOptions(
            format="perfetto", steps=asked.steps, max_events=most, trim="longest"
        )
        with self._merging:
            merged = MergedTrace(alignment, options)
            merged.write(file, gzipped=False, first_device=asked.device)
        if asked.step is not None and (span := alignment.span_of(asked.step, *asked.steps)):
            file.write(opening_view(*span))
        notes = [note[:500] for note in merged.notes[:4]]  # They go in a header.
        about = {"events": merged.events, "events_dropped": merged.events_dropped, "notes": notes}
        return file.getvalue(), {"title": asked.title[:500], **about}

    def stored_file(self, name: str) -> Iterator[bytes] | None:
        """Only a trace or a module that a commit names."""
        catalog = views_of(self._fleet).catalog
        if not (_is_ours(catalog, name) and (file := catalog.folder.file_inside(name))):
            return None
        starts = range(0, file.size, _PIECE_BYTES)
        return (catalog.folder.storage.read(file.path, _PIECE_BYTES, start=at) for at in starts)

    def _version(self) -> str:
        self._fleet.refresh()
        return cache_key_of(views_of(self._fleet).catalog.latest.values())

    def _render(self, version: str, runs: tuple[str, ...]) -> str:
        results = results_of(self._fleet)
        wanted = [results.resolve(run) for run in runs]
        return render_page(results, ServerLinks(version), wanted, self._fleet.notices).html

    def _alignment(self, asked: TimelineRequest) -> Alignment:
        if len(asked.hosts) > _MOST_HOSTS:
            raise XfleetError(f"a timeline has at most {_MOST_HOSTS} hosts: use `xfleet merge`")
        return self._alignments(self._version(), asked.run, asked.hosts, asked.step_name)

    def _align(self, _: str, run: str, hosts: tuple[str, ...], kind: str | None) -> Alignment:
        results = results_of(self._fleet)
        return Alignment(results, results.resolve(run), hosts, kind)


def _is_ours(catalog: Catalog, name: str) -> bool:
    if TRACE_NAME.fullmatch(name):
        return any(name in entry.files for entry in catalog.current(InputEntry).values())
    return name in map(module_name, modules_in_use(catalog))
