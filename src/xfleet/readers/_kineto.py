"""Reads the JSON that PyTorch's profiler writes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any

import numpy as np

from xfleet import BadInputError
from xfleet.protos.xplane_pb2 import XEvent, XEventMetadata, XLine, XPlane
from xfleet.readers._contents import Pieces
from xfleet.readers._json_heads import base_time_ns
from xfleet.readers._loose_json import value_of
from xfleet.readers._trace_events import Dialect, JsonTrace, Track, line_id
from xfleet.storage import printable
from xfleet.xspace import (
    HOST_PLANE,
    Column,
    LineOfRows,
    Mask,
    Profile,
    Times,
    decode_profile,
    rows_with_ids,
)

_DIALECT = Dialect(
    link="correlation", renamed={"correlation": "correlation_id"}, of_process="of the process "
)
_OLD_CATEGORIES = {
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
    "Operator": "cpu_op",
    "Runtime": "cuda_runtime",
}
# Other back ends name their categories after CUDA's, as in `xpu_runtime` or `mlu_memcpy`.
_LIKE_CUDA = {
    "kernel": r"mtia_ccp_events",
    "cuda_runtime": r"\w+_(runtime|driver)",
    "gpu_memcpy": r"\w+_mem(cpy|set)",
    "gpu_user_annotation": r"\w+_(user_annotation|profiler_range)|mtia_insight",
    "cuda_sync": r"\w+_sync|cuda_event",
}
_WORK = ("kernel", "gpu_memcpy")
# On a device, but no work of its own. Each gets a line apart, or it would count as a kernel.
_BESIDE_WORK = {"gpu_user_annotation": "Annotations", "cuda_sync": "Waits"}
_PROFILERS_MARK = re.compile(r"Record Window End|Iteration Start: .*")
# The older exporter and Ascend's give no category to a device's events, but a process.
_OLD_DEVICE_PROCESS = "CUDA functions"
_ASCEND_HARDWARE = "Ascend Hardware"
_ASCEND_PROCESSES = (_ASCEND_HARDWARE, "Communication", "HCCL", "Overlap Analysis")
_ASCEND_WAIT = re.compile(r"(EVENT|NOTIFY)_(WAIT|RECORD)", re.IGNORECASE)
_OP = re.compile(r"\w+::|\w+Backward\d*$")
# An unescaped `src\train.py` is valid JSON, with a tab in it.
_FRAME_PATH = re.compile(r"[^()]+\.py(?=\(\d+\): )")
_AS_WRITTEN = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_STEP = re.compile(r"ProfilerStep#\d{1,18}")
_LAUNCH = re.compile(r"LaunchKernel|(Graph|Kernel)Launch|^runFunction")
_COLLECTIVE_OP = "record_param_comms"
_COLLECTIVE_CALL = re.compile("c10d::|nccl:")  # They say which collective that op runs.
_LONGEST_MACHINE_NAME = 255
_OF_A_COLLECTIVE = re.compile(
    r"Collective name|(In|Out) (msg|split)|dtype|Group size|Process Group"
)
_AMD_WARP = 64
_HIP = re.compile("hip")
_PROPERTIES = {
    "name": "gpu_device_name",
    "totalGlobalMem": "memory_size",
    "computeMajor": "compute_cap_major",
    "computeMinor": "compute_cap_minor",
    "numSms": "core_count",
}


def read_kineto(pieces: Pieces, threads: int = 1) -> Profile:
    trace = _Kineto(pieces)
    warnings, damage, machine = trace.warnings, trace.damage, value_of("host_name", trace.header)
    profile = decode_profile(trace.as_xspace(), threads=threads)
    profile.warnings += warnings
    profile.damage = damage
    if isinstance(machine, str) and 0 < len(machine) <= _LONGEST_MACHINE_NAME:
        profile.machine = printable(machine)
    return profile


class _Kineto(JsonTrace):
    def __init__(self, pieces: Pieces) -> None:
        super().__init__(pieces, _DIALECT, from_first_event=True)
        self._is_ascend = _ASCEND_HARDWARE in self.process_names.values()
        self._process_of = {
            f"{_DIALECT.of_process}{pid}": self.process_names.get(pid, str(pid))
            for pid, _ in self.rows
        }
        # A trace may have a million names, but has few categories.
        self._names = [name for name, _ in self.table.kinds]
        numbers: dict[str, int] = {}
        stated = [
            numbers.setdefault(self._category(name, category), len(numbers))
            for name, category in self.table.kinds
        ]
        self._stated, self._category_of_kind = [*numbers], np.array(stated, np.intp)
        self._categories = [*map(_like_cuda, self._stated)]
        for at, (name, category) in enumerate(self.table.kinds):
            if category == "python_function" and not name.isprintable():
                self._names[at] = _frame_as_written(name)
        self._zero_ns = min(self.zero_us * 1000 + base_time_ns(self.header), 2**63 - 1)
        self._refuse_if_merged()

    def as_xspace(self) -> memoryview:
        self._number_the_steps()
        self._name_the_kernels()
        metadata = (XEventMetadata(stats=self.stats({"cat": each})) for each in self._stated)
        of_category = np.array([each.SerializeToString() for each in metadata], object)
        besides = of_category[self._category_of_kind].tolist()
        return self.serialized(list(self._planes()), self._names, besides)

    def _category(self, name: str, stated: str) -> str:
        """In the terms of today's Kineto, where `Trace` is the profiler's own marks."""
        if not stated.startswith(_DIALECT.of_process):
            return _OLD_CATEGORIES.get(stated, stated)
        process = self._process_of.get(stated)
        if _PROFILERS_MARK.fullmatch(name):
            return "Trace"
        if process == _OLD_DEVICE_PROCESS:
            return "kernel"
        if not self._is_ascend:
            return "cpu_op" if _OP.match(name) else ""
        if process == _ASCEND_HARDWARE:
            return "cuda_sync" if _ASCEND_WAIT.match(name) else "kernel"
        if process in _ASCEND_PROCESSES:  # They also hold the parts of collectives, and summaries.
            return "kernel" if name.startswith("hcom_") else "gpu_user_annotation"
        return "runtime"

    def _is_of(self, *categories: str) -> Mask:
        """For each kind."""
        is_chosen = np.array([each in categories for each in self._categories], bool)
        return is_chosen[self._category_of_kind]

    def _is_named(self, matches: Callable[[str], object], among: Mask | None = None) -> Mask:
        is_chosen = np.ones(len(self._names), bool) if among is None else among.copy()
        names = compress(self._names, is_chosen.tolist())
        is_chosen[is_chosen] = [*map(bool, map(matches, names))]
        return is_chosen

    def _refuse_if_merged(self) -> None:
        """Kineto records one process. The ranks in a merged trace would pass for one host."""
        category = "cpu_op" if "cpu_op" in self._categories else "cuda_runtime"
        calls: Counter[str] = Counter()
        for (pid, _), rows in self.by_track(self._is_of(category)).items():
            calls[str(pid)] += len(rows)
        most = max(calls.values(), default=0)
        if (ranks := sum(5 * count > most for count in calls.values())) > 1:
            raise BadInputError(
                f"it is the traces of {ranks:,} processes, merged: pass each rank's own file"
            )

    def _number_the_steps(self) -> None:
        is_step = self._is_named(_STEP.fullmatch, ~self._is_of(*_BESIDE_WORK))
        steps = {
            at + 1: self.table.encoded_stats({"step_num": int(self._names[at].partition("#")[2])})
            for at in np.flatnonzero(is_step).tolist()
        }
        rows = np.flatnonzero(np.isin(self.columns[Column.KIND], list(steps)))
        self.add_stats(rows, self.columns[Column.KIND][rows], steps)

    def _name_the_kernels(self) -> None:
        """Each gets the op that launched it. A collective's also gets its sizes and its group."""
        if not len(kernels := np.sort(self.of_kinds(self._is_of("kernel")))):
            return
        kind, link = self.columns[Column.KIND], self.columns[Column.LINK]
        launches, ops, calls = [np.array([-1])], [np.array([-1])], [np.array([-1])]
        ops_on = self.by_track(self._is_of("cpu_op"))
        calls_on = self.by_track(self._is_named(_COLLECTIVE_CALL.match))
        # Inside a graph, only a kernel's own name says what runs.
        is_plain = self._is_named(lambda n: "GraphLaunch" not in n, self._is_of("cuda_runtime"))
        for track, own in self.by_track(is_plain).items():
            launches.append(link[own])
            ops.append(self.around(own, ops_on.get(track, own[:0])))
            calls.append(self.around(own, calls_on.get(track, own[:0])))
        launch = rows_with_ids(np.concatenate(launches), link[kernels])
        op, call = np.concatenate(ops)[launch], np.concatenate(calls)[launch]
        is_known = (launch >= 0) & (op >= 0)
        kernels, op, call = kernels[is_known], op[is_known], call[is_known]

        # By the kind of the op, except that each call of a collective has stats of its own.
        is_collective = self._is_named(_COLLECTIVE_OP.__eq__)[kind[op] - 1]
        keys = np.where(is_collective, -1 - op, kind[op])
        launcher = kind[np.where(is_collective & (call >= 0), call, op)]
        distinct, first = np.unique(keys, return_index=True)
        stats = {
            key: self.table.encoded_stats({"cpu_op": self._names[named - 1]})
            + (self._sizes_and_group(-1 - key) if key < 0 else b"")
            for key, named in zip(distinct.tolist(), launcher[first].tolist(), strict=True)
        }
        self.add_stats(kernels, keys, stats)

    def _sizes_and_group(self, row: int) -> bytes:
        wanted = {key for name, key in self.table.stat_ids.items() if _OF_A_COLLECTIVE.match(name)}
        stats = XEvent.FromString(self.table.stats_of(row)).stats
        return XEvent(stats=[s for s in stats if s.metadata_id in wanted]).SerializeToString()

    def _planes(self) -> Iterator[tuple[XPlane, list[LineOfRows]]]:
        numbers = {track: number for number, track in enumerate(self.rows)}
        host: list[LineOfRows] = []
        for track, rows in self.by_track(~self._is_of(*_WORK, *_BESIDE_WORK, "Trace")).items():
            name = self.thread_names.get(track) or f"thread {track[1]}"
            host += self._line(line_id(track[1], numbers[track]), name, rows)
        yield XPlane(name=HOST_PLANE.encode()), host
        devices: dict[int, list[LineOfRows]] = defaultdict(list)
        is_of = [self._is_of(*_WORK), *map(self._is_of, _BESIDE_WORK)]
        parts, no_rows = [*map(self.by_track, is_of)], np.empty(0, np.int64)
        for track in sorted(set().union(*parts), key=numbers.__getitem__):
            own = (part.get(track, no_rows) for part in parts)
            devices[self._device_of(*track)] += self._device_lines(track, numbers[track], *own)
        if not any(devices.values()) and self._calls(_LAUNCH.search):
            yield XPlane(name=b"/device:GPU:0"), []  # Or the launches would pass for the work.
        properties = value_of("deviceProperties", self.header)
        for device, lines in sorted(devices.items()):
            if lines:
                name = f"/device:{'NPU' if self._is_ascend else 'GPU'}:{device}"
                stats = self._properties(properties, device)
                yield XPlane(id=line_id(device, 0), name=name.encode(), stats=stats), lines

    def _calls(self, matches: Callable[[str], object]) -> bool:
        """Whether the host makes such a call of a device's runtime."""
        return bool(self._is_named(matches, self._is_of("cuda_runtime")).any())

    def _device_of(self, pid: Any, tid: Any) -> int:
        """The device that a track's work is on. Other tools write its number as text."""
        if self._is_ascend:  # A trace has one, spread over several processes.
            return 0
        if isinstance(device := tid if pid == _OLD_DEVICE_PROCESS else pid, int):
            return device
        return int(found[1]) if (found := re.search(r"(\d{1,9})\D*$", str(device))) else 0

    def _device_lines(
        self, track: Track, number: int, work: Times, *besides: Times
    ) -> Iterator[LineOfRows]:
        (pid, tid), beside = track, dict(zip(_BESIDE_WORK.values(), besides, strict=True))
        if pid == _OLD_DEVICE_PROCESS:  # It times each op, and also those around it.
            start, duration = self.columns[Column.START][work], self.columns[Column.DURATION][work]
            is_outer = np.append(start[1:], np.iinfo(np.int64).max) < start + duration
            work, beside["Annotations"] = work[~is_outer], work[is_outer]
        # Each of Ascend's processes numbers its own threads.
        stream = str(number if self._is_ascend else tid).removeprefix("stream ")
        yield from self._line(
            number if self._is_ascend else line_id(tid, number), f"Stream #{stream}", work
        )
        for offset, (title, some) in enumerate(beside.items(), start=1):
            yield from self._line((offset << 24) + number, f"{title} of stream {stream}", some)

    def _line(self, number: int, name: str, rows: Times) -> list[LineOfRows]:
        """None for no rows."""
        line = XLine(id=number, name=name.encode(), timestamp_ns=self._zero_ns)
        return [LineOfRows(line.SerializeToString(), rows)] * bool(len(rows))

    def _properties(self, listed: Any, device: int) -> Any:
        """A kernel's device need not be listed, but those of one machine are mostly alike."""
        devices = [d for d in listed if isinstance(d, dict)] if isinstance(listed, list) else []
        described = [{name: d.get(key) for key, name in _PROPERTIES.items()} for d in devices]
        own = [each for each, d in zip(described, devices, strict=True) if d.get("id") == device]
        are_alike = all(each == described[0] for each in described)
        found = own[-1] if own else described[0] if described and are_alike else {}
        is_amd = any(d.get("warpSize") == _AMD_WARP for d in devices) or self._calls(_HIP.match)
        return self.stats(found | {"device_vendor": "AMD" if is_amd else None})


def _like_cuda(category: str) -> str:
    alike = (ours for ours, theirs in _LIKE_CUDA.items() if re.fullmatch(theirs, category.lower()))
    return next(alike, category)


def _frame_as_written(name: str) -> str:
    path = _FRAME_PATH.match(name)
    return path[0].translate(_AS_WRITTEN) + name[path.end() :] if path else name
