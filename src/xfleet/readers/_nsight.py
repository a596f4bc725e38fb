"""Reads a process of Nsight Systems' SQLite export, into the planes that Kineto would give."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xfleet import BadInputError, heap, limits, thresholds
from xfleet.readers import _nsight_tables as tables
from xfleet.readers._nsight_tables import ID_MASK, STREAM_BITS, Export
from xfleet.readers._nvtx import BESIDE_THREAD, Ranges
from xfleet.readers._sqlite import ABSENT
from xfleet.xspace import (
    HOST_PLANE,
    MAX_PS,
    Events,
    Mask,
    Profile,
    SpaceBuilder,
    Times,
    Title,
    decode_profile,
    stray_events,
)

_LINK = "correlation_id"
_LOST_EVENTS = "profiler error: Nsight Systems could not process some events, and dropped them"
_API_VERSION = re.compile(r"(_v\d+|_ptsz|_ptds)+$")
_GRAPH_LAUNCH, _LAUNCH = re.compile("GraphLaunch"), re.compile(r"LaunchKernel|GraphLaunch")
_FETCH = re.compile("^Memcpy DtoH")
_BACKWARD_THREAD = "pt_autograd"  # The start of its name.
_KERNEL_COLUMNS = """demangledName shortName gridX gridY gridZ blockX blockY blockZ
    registersPerThread staticSharedMemory dynamicSharedMemory""".split()
_DIRECTIONS = dict(enumerate("HtoD DtoH HtoA AtoH AtoA AtoD DtoA DtoD HtoH PtoP".split(), start=1))
_DIRECTIONS |= {11: "HtoD", 12: "DtoH", 13: "DtoD"}  # Of unified memory.
_MEMORIES = dict(enumerate("Pageable Pinned Device Array Managed Device Managed".split()))


class _Titled(NamedTuple):
    events: Events
    titles: list[Title]

    @classmethod
    def joined(cls, parts: list["_Titled"]) -> "_Titled":
        """The parts are spent afterwards."""
        titles: list[Title] = []
        for events, own in parts:
            events.title[:] += len(titles)
            titles += own
        every = [part.events for part in parts]
        del events, parts[:]
        return cls(Events.joined(every), titles)

    def is_named(self, pattern: re.Pattern[str]) -> Mask:
        matches = np.array([bool(pattern.search(title.name)) for title in self.titles], bool)
        return matches[self.events.title]


def read_nsight(export: Export, which: int | None, threads: int = 1) -> Profile:
    """The process with that place among those of the file. With None, all, one after another."""
    if which is not None and which >= len(export.processes):
        raise BadInputError(f"it has no process {which}: they count from 0")
    zero, epoch_ns = export.clock((export.time_range() or [0])[0])
    space, warnings = SpaceBuilder(zero, epoch_ns), [_LOST_EVENTS] * export.has_lost_events()
    for key in export.processes if which is None else [export.processes[which]]:
        (process := _Process(export, key, zero)).add_to(space)
        warnings += process.warnings
    profile = decode_profile(space.serialized(), threads=threads)
    heap.release()
    profile.warnings += warnings
    profile.machine = export.machine()
    return profile


class _Process:
    def __init__(self, export: Export, key: int, zero: int) -> None:
        self._export, self._key, self._zero = export, key, zero
        self._thread_names, self._main_thread = export.thread_names(key), key & ID_MASK
        self._impossible = self._unended = 0

    @property
    def warnings(self) -> list[str]:
        left_out = {
            "events with impossible times": self._impossible,
            "NVTX ranges that never ended": self._unended,
        }
        return [f"{count:,} {what} were left out" for what, count in left_out.items() if count]

    def add_to(self, space: SpaceBuilder) -> None:
        calls, work = self._calls(), _Titled.joined([*self._work()])
        launch = _launch_of(work.events, calls.events)
        is_kernel = np.array([title.category == "kernel" for title in work.titles], bool)
        kernels = np.flatnonzero(is_kernel[work.events.title] & (launch >= 0))
        launches = calls.events.take(launch[kernels])
        ranges = self._ranges(launches.start)
        work = self._labelled(work, kernels, _Titled(launches, calls.titles), ranges)
        is_main_active = self._main_thread in launches.track
        has_launches = calls.is_named(_LAUNCH).any()

        parts = [_Titled(ranges.events, [*ranges.titles()]), calls]
        if ranges.runs_xla:
            fetches = work.events.take(work.is_named(_FETCH))
            thread = np.append(calls.events.track, ABSENT)[_launch_of(fetches, calls.events)]
            ran = work.events.take(kernels)._replace(track=launches.track)
            waits = _waits_for_results(fetches._replace(track=thread), ran, parts)
            parts.append(_Titled(waits, [Title("wait for a result (inferred)", "runtime")]))
        del calls, ranges, launches, launch, kernels
        threads = np.concatenate([np.unique(part.events.track) for part in parts])
        parts += self._overheads(threads)
        host = _Titled.joined(parts)
        if len(threads) > limits.LINES:
            raise BadInputError(f"it has more than {limits.LINES:,} threads, which is the limit")
        stats = {"main_thread": self._main_thread if is_main_active else None}
        space.add_plane(HOST_PLANE, 0, stats, *host, self._thread_line)
        device_of = work.events.track >> STREAM_BITS
        # With no plane for the GPU, launches would pass for the work.
        for device in np.unique(device_of).tolist() or [0] * bool(has_launches):
            stats = dict(self._export.gpu_stats(self._key, device))
            events = work.events.take(device_of == device)
            space.add_plane(f"/device:GPU:{device}", device, stats, events, work.titles, _stream)

    def _thread_line(self, track: int) -> tuple[int, str]:
        name = self._thread_names.get(thread := track & ID_MASK)
        name = f"thread {thread} ({name})" if name else f"thread {thread}"
        return track, f"Ranges begun on {name}" if track & BESIDE_THREAD else name

    def _read(self, table: str, columns: Sequence[str]) -> tuple[Events, list[tuple[int, ...]]]:
        events, described = self._export.events(table, self._key, columns)
        return self._possible(events), described

    def _possible(self, events: Events) -> Events:
        """A profiler that misses a timestamp leaves 0 or garbage."""
        start, end = events.start - self._zero, events.end - self._zero
        is_kept = (start <= end) & (start > -MAX_PS // 2000) & (end < MAX_PS // 2000)
        is_kept &= events.start != 0
        start_us, duration_us = start[is_kept] // 1000, (end - start)[is_kept] // 1000
        is_kept[is_kept] = ~stray_events(start_us, duration_us, np.zeros(len(start_us), bool))
        self._impossible += int((~is_kept).sum())
        return events if is_kept.all() else events.take(is_kept)

    def _named_events(self, table: str) -> tuple[Events, list[str]]:
        events, described = self._read(table, ["nameId"])
        texts = self._export.strings({key for (key,) in described})
        return events, [texts.get(key) or f"<unknown event {key}>" for (key,) in described]

    def _calls(self) -> _Titled:
        """Of CUDA's runtime and driver. The table of syncs only repeats some of them."""
        events, names = self._named_events(tables.CALLS)
        titles = [Title(_API_VERSION.sub("", name), "cuda_runtime", _LINK) for name in names]
        return _Titled(events, titles)

    def _overheads(self, threads: Times) -> Iterator[_Titled]:
        """On the job's threads. What the profiler does on its own holds nothing up."""
        for events, names in map(self._named_events, tables.OVERHEADS):
            own = events.take(np.isin(events.track, threads))
            yield _Titled(own, [Title(name, "overhead") for name in names])

    def _ranges(self, launch_times: Times) -> Ranges:
        events, titles = self._export.ranges(self._key)
        if (is_open := events.end == ABSENT).any():
            events, self._unended = events.take(~is_open), int(is_open.sum())
        return Ranges(self._possible(events), titles, launch_times)

    def _work(self) -> Iterator[_Titled]:
        events, kernels = self._read(tables.KERNELS, _KERNEL_COLUMNS)
        texts = self._export.strings({key for each in kernels for key in each[:2]})
        names = (texts.get(a) or texts.get(b) or f"<unknown event {a}>" for a, b, *_ in kernels)
        yield _Titled(events, [*map(_kernel, names, kernels)])
        events, graphs = self._read(tables.GRAPHS, ["graphId"])
        yield _Titled(events, [Title(f"CUDA graph {key}", "kernel", _LINK) for (key,) in graphs])
        events, copies = self._read(tables.COPIES, ["bytes", "copyKind", "srcKind", "dstKind"])
        yield _Titled(events, [_copy(*each) for each in copies])
        events, fills = self._read(tables.FILLS, ["bytes", "memKind"])
        yield _Titled(events, [_fill(*each) for each in fills])

    def _labelled(self, work: _Titled, rows: Times, launches: _Titled, ranges: Ranges) -> _Titled:
        """The kernels in those rows get the ops and scopes around their launches."""
        names = np.array([title.name for title in work.titles], object)
        title = work.events.title[rows].astype(np.int64)
        kernels = np.unique(names, return_inverse=True)[1][title]
        kernels[launches.is_named(_GRAPH_LAUNCH)] = -1
        helpers = [t for t, name in self._thread_names.items() if name.startswith(_BACKWARD_THREAD)]
        labels, label = ranges.labels(launches.events, kernels, helpers, self._main_thread)
        pairs, which = np.unique(label * len(names) + title, return_inverse=True)
        work.events.title[rows] = len(names) + which
        labelled = (
            work.titles[at]._replace(stats={**work.titles[at].stats, **labels[number]})
            for number, at in (divmod(pair, len(names)) for pair in pairs.tolist())
        )
        return _Titled(work.events, [*work.titles, *labelled])


def _launch_of(work: Events, calls: Events) -> Times:
    """A row of the calls for each, or -1. A window of a longer capture lacks its first launches."""
    order = np.append(np.argsort(calls.link, kind="stable"), -1)
    ids = np.append(calls.link[order[:-1]], ABSENT)
    at = np.searchsorted(ids[:-1], work.link)
    return np.where((ids[at] == work.link) & (work.link != ABSENT), order[at], -1)


def _waits_for_results(fetches: Events, kernels: Events, host: Sequence[_Titled]) -> Events:
    """JAX waits in no call of CUDA's. Another thread copies the result as its kernel ends.

    The thread that launched the kernel has waited, if it shows nothing from before then until after
    the copy. The tracks of `fetches` and `kernels` are the threads that launched them.
    """
    prompt_ns, waits = thresholds.PROMPT_WAKE_MS * 1e6, []
    kernels = kernels.take(np.argsort(kernels.end))
    last = np.searchsorted(kernels.end, fetches.start, "right") - 1
    fetches, kernels = fetches.take(last >= 0), kernels.take(last[last >= 0])
    is_awaited = (fetches.start - kernels.end < 2 * prompt_ns) & (fetches.track != kernels.track)
    for thread in np.unique(kernels.track[is_awaited]).tolist():
        own = (part.events.take(part.events.track == thread) for part in host)
        moments = np.sort(np.concatenate([times for events in own for times in events[:2]]))
        chosen = is_awaited & (kernels.track == thread)
        at, copied = np.searchsorted(moments, kernels.end[chosen]), fetches.end[chosen]
        woke = np.append(moments, copied.max())[at]
        is_silent = (woke >= copied) & (at > 0)
        at, first = np.unique(at[is_silent], return_index=True)
        end = np.where(woke - copied < prompt_ns, woke, copied)[is_silent][first]
        track, title, link = (np.full(len(at), value) for value in (thread, 0, ABSENT))
        waits.append(Events(moments[at - 1], end, track, title.astype(np.int32), link))
    return Events.joined(waits)


def _stream(track: int) -> tuple[int, str]:
    stream = track % (1 << STREAM_BITS)
    return stream, f"Stream #{stream}"


def _known(**stats: int) -> dict[str, Any]:
    return {name.replace("_", " "): value for name, value in stats.items() if value != ABSENT}


def _kernel(name: str, values: tuple[int, ...]) -> Title:
    sizes = {"grid": values[2:5], "block": values[5:8]}
    registers, static, dynamic = values[8:]
    shared = ABSENT if static == ABSENT else static + max(dynamic, 0)
    stats = {key: size for key, size in sizes.items() if ABSENT not in size}
    stats |= _known(registers_per_thread=registers, shared_memory=shared)
    return Title(name, "kernel", _LINK, stats)


def _copy(size: int, direction: int, source: int, destination: int) -> Title:
    ends = " -> ".join(_MEMORIES.get(each, "Unknown") for each in (source, destination))
    name = f"Memcpy {_DIRECTIONS.get(direction, 'Unknown')} ({ends})"
    return Title(name, "gpu_memcpy", _LINK, _known(bytes=size))


def _fill(size: int, memory: int) -> Title:
    name = f"Memset ({_MEMORIES.get(memory, 'Unknown')})"
    return Title(name, "gpu_memset", _LINK, _known(bytes=size))
