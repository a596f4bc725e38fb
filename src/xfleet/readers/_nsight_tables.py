"""The tables of Nsight Systems' SQLite export.

It also holds the job's environment, command line and output. No query here selects those.
"""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xfleet import BadInputError, limits
from xfleet.readers._sqlite import ABSENT, Database, integers, rows_as_dicts, text_of
from xfleet.xspace import YEAR_2001_SECONDS, Events, Times, distinct_rows

T = TypeVar("T", bound=Hashable)

KERNELS, COPIES, FILLS, GRAPHS, CALLS = (
    f"CUPTI_ACTIVITY_KIND_{kind}"
    for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME")
)
RANGES, OVERHEADS = "NVTX_EVENTS", ("PROFILER_OVERHEAD", "CUPTI_ACTIVITY_KIND_OVERHEAD")
OWN_TABLE = re.compile(
    r"StringIds|CUPTI_ACTIVITY|NVTX_EVENTS|TARGET_INFO_|META_DATA_(EXPORT|CAPTURE)|ENUM_(NSYS|CUDA)"
)
PUSH_POP, START_END, MARK = 59, 60, 34  # Of `eventType`.
ID_BITS = 24  # A `globalTid` ends in the pid and the tid, each of so many bits.
ID_MASK = (1 << ID_BITS) - 1
STREAM_BITS = 32  # The track of a device's event is its device, and then its stream.

_DEVICE_TABLES = (KERNELS, COPIES, FILLS, GRAPHS)
_YEAR_2001_NS = YEAR_2001_SECONDS * 1e9
_IDS_AT_A_TIME = 10_000
_GPU_STATS = {
    "name": "gpu_device_name",
    "totalMemory": "memory_size",
    "computeMajor": "compute_cap_major",
    "computeMinor": "compute_cap_minor",
    "smCount": "core_count",
}


class Range(NamedTuple):
    """What the NVTX events of one title have in common."""

    name: str
    form: int  # Its `eventType`.
    is_of_a_library: bool  # It is in a domain other than the default one.
    is_from_pytorch: bool  # `emit_nvtx` made it, of an op or of a `record_function`.
    has_sequence: bool
    shapes: str


class Process(NamedTuple):
    key: int  # Its `globalPid`, without the bits of a thread.
    kernels: int = 0
    kernel_ns: float = 0
    began: int = 0  # Its first kernel, as the file counts time.
    ended: int = 0


class Numbering(dict[T, int]):
    """Each new key gets the next number."""

    def __missing__(self, key: T) -> int:
        if len(self) >= limits.NAMES:
            raise BadInputError(f"it has more than {limits.NAMES:,} names, which is the limit")
        return self.setdefault(key, len(self))


class Export:
    """Its methods take a process by its key."""

    def __init__(self, database: Database) -> None:
        if not any(map(OWN_TABLE.match, database.tables)):
            raise BadInputError("it is an SQLite database, but not an export of Nsight Systems")
        self._database = database
        for table in self._there(*_DEVICE_TABLES, CALLS, RANGES):
            needed = {"start", "end", _owner_in(table)}
            if table == RANGES:
                needed.add("eventType")
            if missing := needed - database.columns_of(table):
                raise BadInputError(f"its table {table} has no column {min(missing)}")

    @cached_property
    def processes(self) -> list[Process]:
        """Those that run kernels, by their GPUs, then any that only launch them. Or the busiest."""
        on_gpus: dict[int, list[Process]] = {}
        for _, key, *amounts in sorted(self._kernels_by_gpu_and_process()):
            on_gpus.setdefault(key, []).append(Process(key, *amounts))
        found = [*map(_together, on_gpus.values())]
        found += (Process(key) for key in self._launching() if key not in on_gpus)
        if len(found) > (most := limits.NSIGHT_PROCESSES):
            raise BadInputError(f"it has more than {most} processes with kernels, the limit")
        return found or [self._busiest()]

    def _kernels_by_gpu_and_process(self) -> list[Any]:
        rows = []
        for table in self._there(KERNELS, GRAPHS):
            start, end, gpu = (
                self._database.integer(table, n) for n in ("start", "end", "deviceId")
            )
            rows += self._database.query(f"""
                SELECT {gpu}, {self._process_in(table)},
                    count(*), total({end} - {start}), min({start}), max({end})
                FROM {table} WHERE globalPid NOT NULL AND {start} != 0 AND {end} >= {start}
                GROUP BY 1, 2""")
        if len({gpu for gpu, *_ in rows}) > limits.NSIGHT_GPUS:
            raise BadInputError(f"it has more than {limits.NSIGHT_GPUS} GPUs, the limit")
        return rows

    def _launching(self) -> list[int]:
        if not (self._has_strings and self._database.has(CALLS, "nameId")):
            return []
        rows = self._database.query(f"""
            SELECT DISTINCT {self._process_in(CALLS)} FROM {CALLS}
            WHERE globalTid NOT NULL AND nameId IN (SELECT id FROM StringIds
                WHERE value GLOB 'cu*LaunchKernel*' OR value GLOB 'cu*GraphLaunch*')""")
        return sorted(key for (key,) in rows)

    def _busiest(self) -> Process:
        for table in self._there(COPIES, FILLS, RANGES, CALLS):
            start, end = (self._database.integer(table, name) for name in ("start", "end"))
            sql = f"SELECT {self._process_in(table)}, min({start}), max({end}) FROM {table}"
            if rows := self._database.query(f"{sql} GROUP BY 1 ORDER BY count(*) DESC LIMIT 1"):
                ((key, began, ended),) = rows
                return Process(key, began=began, ended=ended)
        raise BadInputError("it has no CUDA or NVTX events: record with `--trace cuda,nvtx`")

    @property
    def main_process(self) -> Process:
        return max(self.processes, key=lambda each: each.kernel_ns)

    def clock(self) -> tuple[int, int]:
        """Time zero as the file counts, and since the epoch. The second is 0 if it is unknown."""
        table = "TARGET_INFO_SESSION_START_TIME"
        starts = (row["utcEpochNs"] for row in rows_as_dicts(self._database, table, ["utcEpochNs"]))
        epoch_ns = next((ns for ns in starts if isinstance(ns, int) and ns > _YEAR_2001_NS), 0)
        if (began := self.main_process.began) > _YEAR_2001_NS:  # As with `--ts-normalize`.
            return epoch_ns or began, epoch_ns or began
        return 0, epoch_ns

    def machine(self) -> str | None:
        if self._database.has(table := "TARGET_INFO_SYSTEM_ENV", "name", "value"):
            sql = f"SELECT {text_of('value', 255)} FROM {table} WHERE name = 'Hostname' LIMIT 1"
            return next((name for (name,) in self._database.query(sql) if name), None)
        return None

    def has_lost_events(self) -> bool:
        """Not where it says that some "might" be missing, as it does of any capture of a range."""
        sql = "SELECT 1 FROM DIAGNOSTIC_EVENT WHERE text LIKE 'Error when processing events%'"
        return self._database.has("DIAGNOSTIC_EVENT", "text") and bool(self._database.query(sql))

    def gpu_stats(self, process: int, device: int) -> Mapping[str, Any]:
        """Each process numbers the GPUs that it can see. Those of a machine are mostly alike."""
        listed = rows_as_dicts(self._database, "TARGET_INFO_GPU", ["id", *_GPU_STATS])
        gpus = {
            gpu.get("id"): {new: gpu.get(old) for old, new in _GPU_STATS.items()} for gpu in listed
        }
        for row in rows_as_dicts(
            self._database, "TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"]
        ):
            is_ours = (row.get("pid"), row.get("cudaId")) == (process & ID_MASK, device)
            if is_ours and row.get("gpuId") in gpus:
                return gpus[row.get("gpuId")]
        first = next(iter(gpus.values()), {})
        return first if all(each == first for each in gpus.values()) else {}

    def thread_names(self, process: int) -> dict[int, str]:
        if not self._database.has(table := "ThreadNames", "globalTid", "nameId"):
            return {}
        columns = f"globalTid & {ID_MASK}, {self._database.integer(table, 'nameId')}"
        sql = f"SELECT {columns} FROM {table} WHERE {self._process_in(table)} = ?"
        ids = dict(self._database.query(sql, process))
        texts = self.strings(set(ids.values()))
        return {thread: texts[key] for thread, key in ids.items() if key in texts}

    def strings(self, ids: Collection[int]) -> dict[int, str]:
        wanted, found = sorted(ids) if self._has_strings else [], dict[int, str]()
        for at in range(0, len(wanted), _IDS_AT_A_TIME):
            some = ", ".join(map(str, wanted[at : at + _IDS_AT_A_TIME]))
            sql = f"SELECT id, CAST(value AS TEXT) FROM StringIds WHERE id IN ({some})"
            found.update(self._database.query(f"{sql} AND value NOT NULL"))
        return found

    def events(
        self, table: str, process: int, described_by: Sequence[str]
    ) -> tuple[Events, list[tuple[int, ...]]]:
        """A process's, and for each of their titles, the values of the columns `described_by`."""
        titles, parts = Numbering[str](), []
        title = " || ',' || ".join(self._database.integer(table, name) for name in described_by)
        values = [self._database.integer(table, "correlationId"), title]
        for start, end, track, (link, text) in self._batches(table, process, values):
            encoded = text.dictionary_encode()
            numbers = np.array([titles[each] for each in encoded.dictionary.to_pylist()], np.int32)
            title_of = numbers[encoded.indices.to_numpy()]
            parts.append(Events(start, end, track, title_of, integers(link)))
        return Events.joined(parts), [tuple(map(int, each.split(","))) for each in titles]

    def ranges(self, process: int) -> tuple[Events, list[Range]]:
        """Its NVTX events, and their titles. The link of an op is its sequence number."""
        database, join = self._database, ""
        text = "text" if database.has(RANGES, "text") else "NULL"
        if database.has(RANGES, "textId") and self._has_strings:
            text = f"ifnull({text}, StringIds.value)"
            join = "LEFT JOIN StringIds ON StringIds.id = textId"
        form = database.integer(RANGES, "eventType")
        values = [text_of(text, limits.NVTX_LETTERS), form, database.integer(RANGES, "domainId")]
        chosen = f"{form} IN ({PUSH_POP}, {START_END}, {MARK})"
        titles, parts = Numbering[Range](), []
        for start, end, track, columns in self._batches(RANGES, process, values, chosen, join):
            forms, domains = map(integers, columns[1:])
            distinct, which, sequence = _parsed(columns[0], forms, domains)
            numbers = np.array([titles[each] for each in distinct], np.int32)
            end = np.where(forms == MARK, start, end)
            parts.append(Events(start, end, track, numbers[which], sequence))
        return Events.joined(parts), list(titles)

    def _batches(
        self, table: str, process: int, values: Sequence[str], where: str = "1", join: str = ""
    ) -> Iterator[tuple[Times, Times, Times, list[pa.Array]]]:
        """The starts, ends and tracks of a process's rows, and then those `values`."""
        if not self._database.has(table, "start", "end", _owner_in(table)):
            return
        start, end, thread, device, stream = (
            self._database.integer(table, name)
            for name in ("start", "end", "globalTid", "deviceId", "streamId")
        )
        track = f"{thread} & {ID_MASK}"
        if table in _DEVICE_TABLES:
            low_bits = f"{stream} & {(1 << STREAM_BITS) - 1}"
            track = f"(max({device}, 0) & {ID_MASK}) << {STREAM_BITS} | ({low_bits})"
        where = f"{_owner_in(table)} >> {ID_BITS} = {process} AND {where}"
        for columns in self._database.batches(table, [start, end, track, *values], where, join):
            yield integers(columns[0]), integers(columns[1]), integers(columns[2]), columns[3:]

    @cached_property
    def _has_strings(self) -> bool:
        return self._database.has("StringIds", "id", "value")

    def _process_in(self, table: str) -> str:
        return f"{self._database.integer(table, _owner_in(table))} >> {ID_BITS}"

    def _there(self, *tables: str) -> list[str]:
        return [table for table in tables if table in self._database.tables]


def _together(on_gpus: Sequence[Process]) -> Process:
    keys, kernels, kernel_ns, began, ended = zip(*on_gpus, strict=True)
    return Process(keys[0], sum(kernels), sum(kernel_ns), min(began), max(ended))


def _owner_in(table: str) -> str:
    return "globalPid" if table in _DEVICE_TABLES else "globalTid"


def _parsed(texts: pa.Array, form: Times, domain: Times) -> tuple[list[Range], Times, Times]:
    """The distinct titles of some NVTX events, which each has, and its sequence number.

    PyTorch writes `aten::mul, seq = 4, op_id = 9, sizes = [[2, 3], []], input_op_ids = [...]`.
    A user's own text may have commas too.
    """
    texts, shapes = _cut(_cut(texts, ", input_op_ids = [")[0], ", sizes = [")
    texts, op_id = _cut(texts, ", op_id = ")
    names, sequence = _cut(texts, ", seq = ")
    has_sequence = pc.match_substring_regex(sequence, r"^[0-9]{1,18}$")
    from_pytorch = pc.or_(has_sequence, pc.not_equal(op_id, ""))
    columns = [names, pa.array(form), pa.array(domain > 0), from_pytorch, has_sequence, shapes]
    first, which = distinct_rows(*(each.dictionary_encode().indices.to_numpy() for each in columns))
    rows = zip(*(each.take(first).to_pylist() for each in columns), strict=True)
    distinct = [Range._make([*about, sizes and f"[{sizes}"]) for *about, sizes in rows]
    return distinct, which, integers(pc.if_else(has_sequence, sequence, str(ABSENT)))


def _cut(texts: pa.Array, marker: str) -> tuple[pa.Array, pa.Array]:
    """What comes before the marker in each, and what comes after it, which may be nothing."""
    parts = pc.split_pattern(texts, marker, max_splits=1)
    offsets = parts.offsets.to_numpy()
    after = pc.if_else(np.diff(offsets) > 1, parts.values.take(offsets[1:] - 1), "")
    return parts.values.take(offsets[:-1]), after
