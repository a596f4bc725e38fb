"""Makes a `Run` of the stored rows of its hosts, whichever release wrote them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from xfleet.hlo import Buffer, peak_buffers
from xfleet.inputs import PROFILE
from xfleet.lockstep import Collective, Indices, Spans
from xfleet.measures import COLLECTIVE_SPANS, DEVICES, DOUBTS, MODULES, Fault, without_program_id
from xfleet.run import _model as model
from xfleet.run._ops import StoredOps
from xfleet.run._rows import Batch, Labels, grouped, in_batches, integers, worker_at
from xfleet.run._steps import StoredSteps
from xfleet.store import Catalog, Folder, InputEntry, module_name
from xfleet.tables import Table
from xfleet.xspace import PS_PER_MS, Times

Row = tuple[Any, ...]

MOST_SPANS = 1_000_000  # In a run. Past it, the later steps count by their totals.
_MODULES_REMEMBERED = 256
_COLLECTIVE = "module name kind group_name"
_DOUBT = "fault", "problem", "is_grave"
_SPAN_TIMES = "start end exposed work_to_start work_to_end idle_to_start idle_to_end".split()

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
        batch, kinds = self._batch, steps.kinds()
        ops, profiles = StoredOps(batch, name, steps), batch.profiles[name]
        main = next((kind for kind in kinds if kind.is_main), None)
        by_age = sorted(profiles, key=lambda entry: entry.sequence)
        devices = self._rows(name, DEVICES, "device", *model.Device._fields[1:])
        return model.Run(
            name=name,
            hosts=[_host(entry) for entry in profiles],
            unread_hosts=[str(entry.host) for entry in self._rejected.get(name, [])],
            tags={key: value for entry in by_age for key, value in entry.tags.items()},
            doubts=doubts,
            kinds=kinds,
            joins=steps.joins,
            ops=ops.ops,
            accelerators=len(ops.accelerators),
            collectives=_spans(batch, name, steps, main) if main else model.CollectiveSpans(),
            devices=[model.Device(worker_at(e, plane), *facts) for e, (plane, *facts) in devices],
            modules=self._modules(name, ops.ops),
            details=model.Details(ops.host_ops, ops.plane_ops, ops.op_totals, steps.timelines),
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

    def _rows(self, name: str, table: Table[Any], *columns: str) -> list[tuple[InputEntry, Row]]:
        """Of a small table, in the order of the hosts."""
        found = self._batch.rows(name, table, " ".join(columns))
        by_host = sorted(found, key=lambda each: str(each[0].host))
        return [(e, tuple(row.values())) for e, rows in by_host for row in rows.to_pylist()]


def _host(entry: InputEntry) -> model.Host:
    world_size = entry.header.world_size if entry.header else None
    return model.Host(str(entry.host), entry.wall_clock_ns, world_size)


def _fault_in(problem: str) -> Fault:
    return next(fault for words, fault in _FAULTS_BY_WORDS.items() if problem.startswith(words))


def _buffers(folder: Folder, sha256: str, size: int) -> Sequence[Buffer]:
    """None of a damaged file. The job that repairs it analyses the run again."""
    with suppress(FileNotFoundError):
        if len(data := folder.read(module_name(sha256))) == size:
            return peak_buffers(data)
    return ()


def _spans(
    batch: Batch, run: str, steps: StoredSteps, kind: model.StepKind
) -> model.CollectiveSpans:
    series_at = {(s.entry.key, s.plane): s for s in steps.by_kind[kind.name]}
    spans_a_step, largest_group, members = 0.0, 0, 0
    for entry, rows in batch.rows(run, COLLECTIVE_SPANS, "device step group_size members_here"):
        step, size, here = (integers(rows, n) for n in ("step", "group_size", "members_here"))
        spans_a_step += len(step) / len(np.unique(step))
        largest_group = max(largest_group, int(size.max()))
        for (plane,), at in grouped(rows, "device"):
            # A CPU may stand for several devices. Older rows do not say for how many.
            on_cpu = int(here[at].max() or size[at].max())
            members += 1 if worker_at(entry, plane).is_accelerator else on_cpu
    if not 0 < spans_a_step <= MOST_SPANS:
        return model.CollectiveSpans(largest_group=largest_group, members_recorded=members)

    numbers, workers = np.unique(kind.steps.number, return_counts=True)
    last_step = numbers[2 * workers >= workers.max()][: int(MOST_SPANS / spans_a_step)][-1]
    worker_number = {worker: at for at, worker in enumerate(kind.workers)}
    labels, pieces = Labels(_COLLECTIVE), []
    columns = f"device step_name step bytes group_size {_COLLECTIVE} {'_ps '.join(_SPAN_TIMES)}_ps"
    for entry, rows in batch.rows(run, COLLECTIVE_SPANS, columns):
        label, step, size = labels.of(rows), integers(rows, "step"), integers(rows, "group_size")
        ms = np.array([integers(rows, f"{name}_ps") for name in _SPAN_TIMES]) / PS_PER_MS
        sent = rows["bytes"].cast(pa.float64(), safe=False).to_numpy()
        for (plane, name), at in grouped(rows, "device", "step_name"):
            series = series_at.get((entry.key, plane))
            if name == kind.name and series and series.worker in worker_number:
                at = at[step[at] + series.shift <= last_step]
                ms[-2:, at] += series.assumed_gap_ms * (step[at] == series.times["step"][0])
                worker = np.full(len(at), worker_number[series.worker])
                number = step[at] + series.shift
                pieces.append((label[at], worker, number, size[at], sent[at], *ms[:, at]))
    if not pieces:
        return model.CollectiveSpans(largest_group=largest_group, members_recorded=members)
    label, worker, step, size, sent, *times = map(np.concatenate, zip(*pieces, strict=True))
    collectives, collective = _distinct_collectives(labels.values, label, size)
    start, end, exposed = times[:3]
    work, idle = np.array(times[3:5]), np.array(times[5:])
    spans = Spans(collective, worker, step, start, end, exposed, sent, work, idle)
    order = np.lexsort((start, worker, collective))
    return model.CollectiveSpans(collectives, spans.take(order), largest_group, members)


def _distinct_collectives(
    labels: Sequence[Row], label: Indices, group_size: Times
) -> tuple[list[Collective], Indices]:
    """And which of them each span is. Hosts give one module different program ids."""
    sizes = np.zeros(len(labels), np.int64)
    np.maximum.at(sizes, label, group_size)
    members = defaultdict(list)
    for at, (module, name, kind, group) in enumerate(labels):
        members[name, without_program_id(module), group or "", kind].append(at)
    collectives: list[Collective] = []
    number = np.zeros(len(labels), np.intp)
    for _, alike in sorted(members.items()):
        number[alike] = len(collectives)
        module, name, kind, group = min((labels[at] for at in alike), key=str)
        collectives.append(Collective(module, name, kind, group, int(sizes[alike].max()) or None))
    return collectives, number[label]
