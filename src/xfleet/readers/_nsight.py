"""Reads a process of Nsight Systems' SQLite export, into the planes that Kineto would give."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from xfleet import BadInputError, heap, limits, thresholds
from xfleet.readers import _nsight_tables as tables
from xfleet.readers._nsight_tables import ID_MASK, STREAM_BITS, Export, Process
from xfleet.readers._nvtx import BESIDE_THREAD, Ranges
from xfleet.readers._sqlite import ABSENT
from xfleet.words import counted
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
    rows_with_ids,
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
        """Empties `parts`, as `Events.joined` does."""
        titles: list[Title] = []
        events: list[Events] = []
        while parts:
            parts[0].events.title[:] += len(titles)
            titles += parts[0].titles
            events.append(parts.pop(0).events)
        return cls(Events.joined(events), titles)

    def chosen_by(self, is_chosen: Callable[[Title], object]) -> Mask:
        return np.array([bool(is_chosen(title)) for title in self.titles], bool)[self.events.title]

    def is_named(self, pattern: re.Pattern[str]) -> Mask:
        return self.chosen_by(lambda title: pattern.search(title.name))


def read_nsight(export: Export, which: int | None, threads: int = 1) -> Profile:
    """The process with that place among those of the file. With None, all, one after another."""
    if which is not None and which >= len(export.processes):
        raise BadInputError(f"it has no process {which}: they count from 0")
    zero, epoch_ns = export.clock()
    space, warnings = SpaceBuilder(zero, epoch_ns), []
    if export.has_lost_events():
        warnings.append(_LOST_EVENTS)
    for process in export.processes if which is None else [export.processes[which]]:
        (reader := _ProcessReader(export, process, zero)).add_to(space)
        warnings += reader.warnings()
    profile = decode_profile(space.serialized(), threads=threads)
    heap.release()
    profile.warnings += warnings
    profile.machine = export.machine()
    return profile


def _is_beside_the_job(process: Process, main: Process) -> bool:
    """A launcher may run a few kernels, and a script may run one program after another."""
    least = thresholds.LEAST_WORK_OF_A_RANK
    is_slight = (
        process.kernels < least * main.kernels and process.kernel_ns < least * main.kernel_ns
    )
    ran_apart = process.ended < main.began or main.ended < process.began
    return process.kernels > 0 and (is_slight or ran_apart)


class _ProcessReader:
    def __init__(self, export: Export, process: Process, zero: int) -> None:
        self._export, self._key, self._zero = export, process.key, zero
        self._thread_names, self._main_thread = export.thread_names(self._key), self._key & ID_MASK
        self._host_stats: dict[str, int] = {}
        if _is_beside_the_job(process, export.main_process):
            self._host_stats["side_process"] = 1
        self._impossible = self._unended = 0
        self._unnamed: set[int] = set()

    def warnings(self) -> Iterator[str]:
        if self._impossible:
            yield f"it leaves out {counted(self._impossible, 'event')} with impossible times"
        if self._unended:
            yield f"it leaves out {counted(self._unended, 'NVTX range')} that never ended"
        if self._unnamed:
            yield f"its table StringIds lacks {counted(len(self._unnamed), 'name')}"

    def add_to(self, space: SpaceBuilder) -> None:
        parts, work = self._host_and_work()
        threads = np.unique(np.concatenate([np.unique(part.events.track) for part in parts]))
        if len(threads) > limits.LINES:
            raise BadInputError(f"it has more than {limits.LINES:,} threads, which is the limit")
        parts += self._overheads(threads)
        host = _Titled.joined(parts)
        space.add_plane(HOST_PLANE, 0, self._host_stats, *host, self._thread_line)

        device_of = work.events.track >> STREAM_BITS
        devices = np.unique(device_of).tolist()
        if not devices and host.is_named(_LAUNCH).any():
            devices = [0]  # Or the launches would pass for the work.
        for device in devices:
            stats = self._export.gpu_stats(self._key, device)
            events = work.events.take(device_of == device)
            space.add_plane(f"/device:GPU:{device}", device, stats, events, work.titles, _stream)

    def _host_and_work(self) -> tuple[list[_Titled], _Titled]:
        """The job's own events on the host, and those of its GPUs, whose kernels have their ops."""
        calls, work = self._calls(), _Titled.joined([*self._work()])
        # A window of a longer capture lacks its first launches.
        launch = rows_with_ids(calls.events.link, work.events.link)
        kernels = np.flatnonzero(work.chosen_by(lambda t: t.category == "kernel") & (launch >= 0))
        launches = _Titled(calls.events.take(launch[kernels]), calls.titles)
        if self._main_thread in launches.events.track:
            self._host_stats["main_thread"] = self._main_thread
        ranges = self._ranges(launches.events.start)
        host = [_Titled(ranges.events, [*ranges.titles()]), calls]
        if ranges.runs_xla:
            thread = np.append(calls.events.track, ABSENT)[launch]
            by_thread = work.events._replace(track=thread)
            fetches = by_thread.take(work.is_named(_FETCH))
            waits = _waits_for_results(fetches, by_thread.take(kernels), [p.events for p in host])
            host.append(_Titled(waits, [Title("wait for a result (inferred)", "runtime")]))
        return host, self._labelled(work, kernels, launches, ranges)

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
        self._impossible += int((~is_kept).sum())
        return events if is_kept.all() else events.take(is_kept)

    def _named_events(self, table: str) -> tuple[Events, list[str]]:
        events, described = self._read(table, ["nameId"])
        texts = self._export.strings({key for (key,) in described})
        return events, [texts.get(key) or self._placeholder(key) for (key,) in described]

    def _placeholder(self, key: int) -> str:
        self._unnamed.add(key)
        return f"<unknown event {key}>"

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
        names = (texts.get(a) or texts.get(b) or self._placeholder(a) for a, b, *_ in kernels)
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


def _waits_for_results(fetches: Events, kernels: Events, host: Sequence[Events]) -> Events:
    """JAX waits in no call of CUDA's. Another thread copies the result as its kernel ends.

    The thread that launched the kernel has waited, if it shows nothing from before then until after
    the copy. The tracks of `fetches` and `kernels` are the threads that launched them.
    """
    prompt_ns, waits = thresholds.PROMPT_WAKE_MS * 1e6, []
    by_end = np.argsort(kernels.end)
    before = np.searchsorted(kernels.end[by_end], fetches.start, "right") - 1
    copy, kernel = fetches.take(before >= 0), kernels.take(by_end[before[before >= 0]])  # In pairs.
    is_result = (copy.start - kernel.end < 2 * prompt_ns) & (copy.track != kernel.track)
    for thread in np.unique(kernel.track[is_result]).tolist():
        own = [events.take(events.track == thread) for events in host]
        moments = np.sort(np.concatenate([times for e in own for times in (e.start, e.end)]))
        is_its = is_result & (kernel.track == thread)
        following, copied = np.searchsorted(moments, kernel.end[is_its]), copy.end[is_its]
        woke = np.append(moments, copied.max())[following]
        is_silent = (woke >= copied) & (following > 0)
        silences, first = np.unique(following[is_silent], return_index=True)
        # If it shows nothing for long afterwards either, that is work of its own.
        end = np.where(woke - copied < prompt_ns, woke, copied)[is_silent][first]
        track, title, link = (np.full(len(end), value) for value in (thread, 0, ABSENT))
        waits.append(Events(moments[silences - 1], end, track, title.astype(np.int32), link))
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
