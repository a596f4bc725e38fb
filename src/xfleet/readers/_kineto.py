"""Reads the JSON that PyTorch's profiler writes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from xfleet.protos.xplane_pb2 import XEvent, XEventMetadata, XLine, XPlane
from xfleet.readers._trace_events import Dialect, JsonTrace, line_id
from xfleet.xspace import HOST_PLANE, Column, LineOfRows, Profile, Times, decode_profile

_DIALECT = Dialect(
    link="correlation", renamed={"correlation": "correlation_id"}, from_first_event=True
)
_OLD_CATEGORIES = {
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
    "Operator": "cpu_op",
    "Runtime": "cuda_runtime",
}
_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
# On a device, but no work of its own. Each gets a line apart, or it would count as a kernel.
_BESIDE_WORK = {"gpu_user_annotation": "Annotations", "cuda_sync": "Waits"}
_STEP = re.compile(r"ProfilerStep#(\d{1,18})")
_LAUNCH = re.compile(r"(cuda|cu|hip)\w*(LaunchKernel|GraphLaunch)")
_COLLECTIVE_OP = "record_param_comms"
_OF_A_COLLECTIVE = re.compile(
    r"Collective name|(In|Out) (msg|split)|dtype|Group size|Process Group"
)
_PROPERTIES = {
    "name": "gpu_device_name",
    "totalGlobalMem": "memory_size",
    "computeMajor": "compute_cap_major",
    "computeMinor": "compute_cap_minor",
    "numSms": "core_count",
}


def read_kineto(pieces: Iterable[bytes], threads: int = 1) -> Profile:
    trace = _Kineto(pieces)
    warnings, damage = trace.warnings, trace.damage
    profile = decode_profile(trace.as_xspace(), threads=threads)
    profile.warnings += warnings
    profile.damage = damage
    return profile


class _Kineto(JsonTrace):
    def __init__(self, pieces: Iterable[bytes]) -> None:
        super().__init__(pieces, _DIALECT)
        self._names = [name for name, _ in self.table.kinds]
        self._categories = [_OLD_CATEGORIES.get(cat, cat) for _, cat in self.table.kinds]
        # The profiler's own marks, such as the span of the capture, have text for a pid.
        self.rows = {track: rows for track, rows in self.rows.items() if type(track[0]) is int}
        self._zero_ns = min((self.table.zero_us or 0) * 1000 + self._base_ns(), 2**63 - 1)

    def as_xspace(self) -> memoryview:
        self._number_the_steps()
        self._name_the_kernels()
        kinds = [
            XEventMetadata(name=name.encode(), stats=self.stats({"cat": category}))
            for name, category in zip(self._names, self._categories, strict=True)
        ]
        return self.serialized(list(self._planes()), kinds)

    def _of(self, rows: Times, *categories: str) -> Times:
        return self.of_kinds([each in categories for each in self._categories], rows)

    def _number_the_steps(self) -> None:
        steps = {
            key: self.table.encoded_stats({"step_num": int(found[1])})
            for key, (name, category) in enumerate(
                zip(self._names, self._categories, strict=True), 1
            )
            if category not in _BESIDE_WORK and (found := _STEP.fullmatch(name))
        }
        rows = np.flatnonzero(np.isin(self.columns[Column.KIND], list(steps)))
        self.add_stats(rows, self.columns[Column.KIND][rows], steps)

    def _name_the_kernels(self) -> None:
        """Each gets the op that launched it. A collective's also gets its sizes and its group."""
        kind, link = self.columns[Column.KIND], self.columns[Column.LINK]
        launches, ops = [np.array([-1])], [np.array([-1])]
        # Inside a graph, only a kernel's own name says what runs.
        is_plain = ["GraphLaunch" not in name for name in self._names]
        for rows in self.rows.values():
            own = self.of_kinds(is_plain, self._of(rows, "cuda_runtime", "cuda_driver"))
            launches.append(link[own])
            ops.append(self.around(own, self._of(rows, "cpu_op")))
        order = np.argsort(ids := np.concatenate(launches), kind="stable")
        kernels = self._of(np.arange(len(kind)), "kernel")
        launch = order[np.searchsorted(ids[order], link[kernels]).clip(max=len(ids) - 1)]
        op = np.concatenate(ops)[launch]
        is_known = (ids[launch] == link[kernels]) & (link[kernels] >= 0) & (op >= 0)
        kernels, op = kernels[is_known], op[is_known]

        # By the kind of the op, except that each call of a collective has stats of its own.
        is_call = np.array([name == _COLLECTIVE_OP for name in ["", *self._names]])[kind[op]]
        keys = np.where(is_call, -1 - op, kind[op])
        stats = {
            key: self.table.encoded_stats({"cpu_op": self._names[key - 1]})
            if key > 0
            else self._sizes_and_group(-1 - key)
            for key in np.unique(keys).tolist()
        }
        self.add_stats(kernels, keys, stats)

    def _sizes_and_group(self, row: int) -> bytes:
        wanted = {key for name, key in self.table.stat_ids.items() if _OF_A_COLLECTIVE.match(name)}
        stats = XEvent.FromString(self.table.stats_of(row)).stats
        return XEvent(stats=[s for s in stats if s.metadata_id in wanted]).SerializeToString()

    def _planes(self) -> Iterator[tuple[XPlane, list[LineOfRows]]]:
        on_host = [cat not in _WORK and cat not in _BESIDE_WORK for cat in self._categories]
        host: list[LineOfRows] = []
        devices: dict[int, list[LineOfRows]] = defaultdict(list)
        for number, ((pid, tid), rows) in enumerate(self.rows.items()):
            name = self.thread_names.get((pid, tid)) or f"thread {tid}"
            host += self._line(line_id(tid, number), name, self.of_kinds(on_host, rows))
            stream = str(tid).removeprefix("stream ")
            work = self._of(rows, *_WORK)
            devices[pid] += self._line(line_id(tid, number), f"Stream #{stream}", work)
            for offset, (category, title) in enumerate(_BESIDE_WORK.items(), start=1):
                own_id = (offset << 24) + number
                devices[pid] += self._line(
                    own_id, f"{title} of stream {stream}", self._of(rows, category)
                )
        yield XPlane(name=HOST_PLANE.encode()), host
        if not any(devices.values()) and any(map(_LAUNCH.match, self._names)):
            yield XPlane(name=b"/device:GPU:0"), []  # Or the launches would pass for the work.
        for pid, lines in sorted(devices.items()):
            if lines:
                plane = f"/device:GPU:{pid}".encode()
                yield XPlane(id=line_id(pid, 0), name=plane, stats=self._properties(pid)), lines

    def _line(self, number: int, name: str, rows: Times) -> list[LineOfRows]:
        """None for no rows."""
        line = XLine(id=number, name=name.encode(), timestamp_ns=self._zero_ns)
        return [LineOfRows(line, rows)] * bool(len(rows))

    def _base_ns(self) -> int:
        """Tools that rewrite JSON turn a number this large into text, or give it an exponent."""
        with suppress(InvalidOperation):
            if 0 <= (base := Decimal(str(self.header.get("baseTimeNanoseconds")))) < 2**62:
                return int(base)
        return 0

    def _properties(self, pid: int) -> Any:
        devices = self.header.get("deviceProperties")
        own = (
            [d for d in devices if isinstance(d, dict) and d.get("id") == pid]
            if isinstance(devices, list)
            else []
        )
        return self.stats(
            {name: each.get(key) for each in own for key, name in _PROPERTIES.items()}
        )
