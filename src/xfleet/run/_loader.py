"""Makes a `Run` of the stored rows of its hosts, whichever release wrote them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from xfleet.hlo import Buffer, peak_buffers
from xfleet.inputs import PROFILE
from xfleet.measures import ALLOCATIONS, DEVICES, DOUBTS, MODULES, Allocation, Fault
from xfleet.run import _model as model
from xfleet.run._collectives import StoredCollectives
from xfleet.run._ops import StoredOps
from xfleet.run._rows import Batch, in_batches, worker_at
from xfleet.run._steps import StoredSteps
from xfleet.run._waits import excuse_late_starts, find_waiting_kernels
from xfleet.store import Catalog, Folder, InputEntry, module_name
from xfleet.tables import Table

Row = tuple[Any, ...]

_MODULES_REMEMBERED = 256
_DOUBT = "fault", "problem", "is_grave"

# Before version 2, the table `doubts` had only the sentence.
_FAULTS_BY_WORDS = {
    "lost events": Fault.LOST_EVENTS,
    "has devices, but": Fault.NO_DEVICE_OPS,
    "has impossible ends": Fault.IMPOSSIBLE_ENDS,
    "has impossible times": Fault.CLAMPED_TIMES,
    "has too many names": Fault.TOO_MANY_NAMES,
    "has too many planes": Fault.NOT_MEASURED,
    "has a damaged file": Fault.DAMAGED_FILE,
    "runs most of its ops": Fault.RUNS_AHEAD,
    "": Fault.STALL_OUTSIDE_STEPS,
}


def profiles_by_run(catalog: Catalog, *, rejected: bool = False) -> dict[str, list[InputEntry]]:
    """The profiles that could be read, or those that could not, in the order of their hosts."""
    profiles = defaultdict(list)
    for entry in catalog.current(InputEntry).values():
        if entry.kind == PROFILE and (entry.status == "rejected") == rejected:
            profiles[entry.run].append(entry)
    return {run: sorted(found, key=lambda e: str(e.host)) for run, found in profiles.items()}


class Loader:
    """Loads some runs that have profiles. In the order given, small ones share their reading."""

    def __init__(self, catalog: Catalog, names: Iterable[str]) -> None:
        profiles = profiles_by_run(catalog)
        batches = in_batches({name: profiles[name] for name in names if name in profiles})
        self._batch_of = {name: batch for batch in batches for name in batch}
        self._batch, self._rejected = Batch(catalog, {}), profiles_by_run(catalog, rejected=True)
        self._buffers = lru_cache(_MODULES_REMEMBERED)(partial(_buffers, catalog.folder))

    def load(self, name: str) -> model.Run:
        doubts, steps = self._doubts_and_steps(name)
        find_waiting_kernels(steps)
        for of_kind in steps.by_kind.values():
            excuse_late_starts(of_kind)
        collectives = StoredCollectives(steps).by_kind(kinds := steps.kinds())
        ops, profiles = StoredOps(steps), steps.profiles
        by_age = sorted(profiles, key=lambda entry: entry.sequence)
        rows = self._rows(name, DEVICES, "device", *model.Device._fields[1:])
        devices = [model.Device(worker_at(e, plane), *facts) for e, (plane, *facts) in rows]
        return model.Run(
            name=name,
            hosts=[_host(entry) for entry in profiles],
            unread_hosts=[str(entry.host) for entry in self._rejected.get(name, [])],
            tags={key: value for entry in by_age for key, value in entry.tags.items()},
            doubts=doubts,
            kinds=[replace(kind, collectives=collectives[kind.name]) for kind in kinds],
            joins=steps.joins,
            ops=ops.ops,
            calls=ops.calls,
            accelerators=len(ops.accelerators),
            devices=devices,
            allocations=self._allocations(name, model.fullest(devices)),
            modules=self._modules(name, ops.ops),
            details=model.Details(
                ops.host_ops, ops.plane_ops, ops.op_totals, steps.timelines, steps.graphs
            ),
        )

    def step_joins(self, name: str) -> list[model.StepJoin]:
        """The run's `joins`, for which only its steps are read."""
        return self._doubts_and_steps(name)[1].joins

    def _doubts_and_steps(self, name: str) -> tuple[list[model.Doubt], StoredSteps]:
        if name not in self._batch.profiles:
            self._batch = Batch(self._batch.catalog, self._batch_of[name])
        doubts = sorted(
            model.Doubt(str(entry.host), fault or _fault_in(problem), problem, is_grave)
            for entry, (fault, problem, is_grave) in self._rows(name, DOUBTS, *_DOUBT)
        )
        return doubts, StoredSteps(self._batch, name, {d.host for d in doubts if d.is_grave})

    def _modules(self, name: str, ops: Sequence[model.Op]) -> list[model.Module]:
        found = self._rows(name, MODULES, "name", "sha256", "instructions", "peak_bytes", "bytes")
        have_run, modules = {op.module for op in ops}, []
        for module, sha256, instructions, peak, size in {row for _, row in found}:
            has_run, buffers = module in have_run, self._buffers(sha256, size) if peak else ()
            modules.append(model.Module(module, sha256, instructions, peak, has_run, buffers))
        return sorted(modules, key=lambda each: (-each.peak_bytes, each.sha256, each.name))

    def _allocations(self, name: str, device: model.Device | None) -> list[Allocation]:
        if not (device and device.framework == "pytorch"):
            return []
        columns = " ".join(["device", *Allocation._fields])
        found = self._batch.rows(name, ALLOCATIONS, columns, [device.worker.host])
        rows = ((entry, row) for entry, rows in found for row in rows.to_pylist())
        own = (row for entry, row in rows if worker_at(entry, row.pop("device")) == device.worker)
        return [Allocation(**row) for row in own]

    def _rows(self, name: str, table: Table[Any], *columns: str) -> list[tuple[InputEntry, Row]]:
        """Of a small table, in the order of the hosts."""
        found = self._batch.rows(name, table, " ".join(columns))
        by_host = sorted(found, key=lambda each: str(each[0].host))
        return [(e, tuple(row.values())) for e, rows in by_host for row in rows.to_pylist()]


def _host(entry: InputEntry) -> model.Host:
    if not (header := entry.header):
        return model.Host(str(entry.host), entry.wall_clock_ns)
    profiler = "nsight" if header.processes else None
    return model.Host(
        str(entry.host), entry.wall_clock_ns, header.world_size, header.rank, profiler
    )


def _fault_in(problem: str) -> Fault:
    return next(fault for words, fault in _FAULTS_BY_WORDS.items() if problem.startswith(words))


def _buffers(folder: Folder, sha256: str, size: int) -> Sequence[Buffer]:
    """None of a damaged file. The job that repairs it analyses the run again."""
    with suppress(FileNotFoundError):
        if len(data := folder.read(module_name(sha256))) == size:
            return peak_buffers(data)
    return ()
