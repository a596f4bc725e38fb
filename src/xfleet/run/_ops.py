"""Loads a run's ops: a summary of each, and their times as streams."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from xfleet import measures
from xfleet.lockstep import Floats, Indices
from xfleet.measures import HOST_OPS, OP_SIZES, OPS, OTHER_OPS, PYTORCH_OP, STEP_OPS, Role
from xfleet.run._calls import StoredCalls
from xfleet.run._model import HostOps, Op, OpTotals, PlaneOps, StepKind, Worker
from xfleet.run._rows import Labels, grouped, integers, worker_at
from xfleet.run._series import Series
from xfleet.run._steps import StoredSteps
from xfleet.store import InputEntry
from xfleet.xspace import PS_PER_MS

_DESCRIPTION = "module name category role scope source source_from bound shapes dtype family math"
_IF_UNKNOWN = None, "", "", Role.COMPUTE, *[None] * 8
_AMOUNTS = "occurrences executions self_ps total_ps flops bytes_accessed computing_ps".split()
_TOTALS = [*_AMOUNTS, "efficient_ps"]
_SUMS = "self_ps exposed_ps usual_ps hidden_ps".split()
_LARGEST_LOG_SIZE = 600  # Past it, a float overflows.
_Planes = dict[str, PlaneOps]  # By name, with their host's own step numbers.


class _Variant(NamedTuple):
    """An op as some planes describe it, with its totals on the trusted workers among those."""

    description: tuple[Any, ...]
    totals: Floats  # For each of `_TOTALS`: the sum, and on how many workers it is known.


class StoredOps:
    """The ops of every host of a run."""

    def __init__(self, steps: StoredSteps) -> None:
        self._steps = steps
        self.accelerators: set[Worker] = set()
        self.ops = self._summarize()
        self._index = {(op.module, op.name): at for at, op in enumerate(self.ops)}
        self._labels = Labels("module name", self._index)
        self._calls = StoredCalls(steps, self.ops)
        self.calls = self._calls.calls

    def _summarize(self) -> list[Op]:
        workers = {series.worker for kind in self._steps.by_kind.values() for series in kind}
        labels, totals = Labels(_DESCRIPTION), np.zeros((0, 2, len(_TOTALS)))
        columns = f"device efficiency {_DESCRIPTION} {' '.join(_AMOUNTS)}"
        for entry, rows in self._steps.rows(OPS, columns):
            label, amounts = labels.of(rows), _amounts(rows)
            if (new := label.max() + 1 - len(totals)) > 0:
                totals = np.concatenate([totals, np.zeros((new, 2, len(_TOTALS)))])
            for (plane, role), at in grouped(rows, "device", "role"):
                if (worker := worker_at(entry, plane)) in workers:
                    totals[label[at]] += amounts[at]
                if measures.is_chip(plane) and role in (Role.COMPUTE, Role.COLLECTIVE):
                    self.accelerators.add(worker)

        variants = defaultdict(list)
        for variant in map(_Variant, labels.values, totals):
            variants[variant.description[:2]].append(variant)
        ops = {OTHER_OPS[:2]: Op(*OTHER_OPS)} | {k: _merged(v) for k, v in variants.items()}
        launching = [op for op in ops.values() if op.category == PYTORCH_OP and self.accelerators]
        for twin in (
            measures.on_the_host(measures.Op(None, *op[1:3], Role.HOST)) for op in launching
        ):
            ops[twin[:2]] = Op(*twin)
        _take_out_waits(ops, self._steps.trusted_series.values())
        return sorted(ops.values(), key=lambda op: (op.module or "", op.name))

    def host_ops(self) -> Iterator[HostOps]:
        columns = f"step_name module name by_step {' '.join(_SUMS)}"
        profiles = self._steps.profiles
        anew = {str(e.host) for e in profiles if not e.may_have_rows_in(HOST_OPS.name)}
        series_of_run = self._steps.trusted_series.values()
        anew |= {
            s.worker.host for s in series_of_run if s.is_corrected or s.shared_sizes is not None
        }
        for entry, rows in self._steps.rows(HOST_OPS, columns):
            for (kind,), at in grouped(rows, "step_name"):
                if entry.host not in anew and (
                    series := self._steps.on_host.get((entry.key, kind))
                ):
                    of_kind = rows.take(at) if len(at) < len(rows) else rows
                    sums = (integers(of_kind, name) for name in _SUMS)
                    by_step = measures.read_by_step(of_kind["by_step"])
                    yield self._host_ops(series, self._indices(of_kind), *sums, by_step)
        yield from self._host_ops_anew(anew)

    def _host_ops_anew(self, hosts: Collection[str]) -> Iterator[HostOps]:
        """From the rows by step: for corrected hosts, and those of releases that stored no sums."""
        for entry, kind, planes in self._matrices(hosts):
            if series := self._steps.on_host.get((entry.key, kind)):
                workers = {each.plane: each.worker_steps for each in series}
                matrices = (
                    measures.OpsByStep(name, (*map(self._described, plane.op),), *plane[2:])
                    for name, plane in sorted(planes.items(), key=lambda p: p[0] not in workers)
                )
                ops, *sums = measures.sum_ops(matrices, workers)
                op = np.array([self._index.get(each[:2], -1) for each in ops], np.intp)
                yield self._host_ops(series, op, *sums)

    def _described(self, index: int) -> measures.Op:
        op = self.ops[index]
        return measures.Op(op.module, op.name, op.category, Role(op.role))

    def _host_ops(self, series: Sequence[Series], op: Indices, *sums: Any) -> HostOps:
        steps, is_known = np.unique(np.concatenate([each.numbers for each in series])), op >= 0
        host, kind = series[0].worker.host, self._steps.kind_called(series[0].step_name)
        whole = HostOps(host, kind, op[is_known], steps, *(each[is_known] for each in sums))
        return self._calls.divided(whole, series)

    def plane_ops(self, kind: StepKind, hosts: Collection[str]) -> Iterator[PlaneOps]:
        for entry, name, planes in self._matrices(hosts):
            if name == kind.name and (series := self._steps.on_host.get((entry.key, name))):
                yield from (p._replace(steps=p.steps + series[0].shift) for p in planes.values())

    def _matrices(self, hosts: Collection[str]) -> Iterator[tuple[InputEntry, str, _Planes]]:
        """For each kind of step on some hosts."""
        columns = "step_name device module name step self_ps exposed_ps"
        for entry, rows in self._steps.rows(STEP_OPS, columns, hosts):
            op, step = self._indices(rows), integers(rows, "step")
            times = [integers(rows, name) for name in ("self_ps", "exposed_ps")]
            by_kind: dict[str, _Planes] = defaultdict(dict)
            for (name, plane), at in grouped(rows, "step_name", "device"):
                at = at[op[at] >= 0]
                ops = np.flatnonzero(has_run := np.bincount(op[at]) > 0)
                row = (np.cumsum(has_run) - 1)[op[at]]
                kind = self._steps.kind_called(name)
                workers = self._steps.on_host.get((entry.key, kind), [])
                steps = np.unique(np.concatenate([step[at], *(w.times["step"] for w in workers)]))
                matrices = np.zeros((2, len(ops), len(steps)), np.int64)
                matrices[:, row, np.searchsorted(steps, step[at])] = [each[at] for each in times]
                # An op that only the first step lacks is taken to run in the gaps.
                ran = matrices[0] > 0
                measures.fill_first_gap(matrices, ~ran[:, :1].any(axis=1) & ran[:, 1:].all(axis=1))
                found = PlaneOps(worker_at(entry, plane), ops, steps, *matrices)
                corrected = (s for s in workers if s.plane == plane and s.is_corrected)
                by_kind[kind][plane] = reduce(self._corrected, corrected, found)
            yield from ((entry, kind, planes) for kind, planes in by_kind.items())

    def _corrected(self, plane: PlaneOps, series: Series) -> PlaneOps:
        """Its waits are ops of their own, and its collectives do not wait for a late profiler."""
        waits = [
            (self._index.get((w.module, w.op), -1), self._index[w.module, w.name], w)
            for w in series.waits
        ]
        ops = np.union1d(plane.op, [kernel for _, kernel, _ in waits]).astype(np.intp)
        times = np.zeros((2, len(ops), len(plane.steps)), np.int64)
        times[:, np.searchsorted(ops, plane.op)] = plane.self_ps, plane.exposed_ps
        columns = np.searchsorted(plane.steps, series.times["step"])
        for op, kernel, wait in waits:
            moved = np.array([wait.self_ps, wait.exposed_ps])
            if op != kernel and op in ops:
                source, target = np.searchsorted(ops, [op, kernel])
                times[:, source, columns] = (times[:, source, columns] - moved).clip(0)
                times[:, target, columns] += moved
        rows = np.flatnonzero([self.ops[op].role == Role.COLLECTIVE for op in ops.tolist()])
        for at in np.flatnonzero(series.excused_ps):
            exposed, others = times[1, rows, columns[at]], times[1, rows][:, np.delete(columns, at)]
            excess = (exposed - (np.median(others, axis=1) if others.size else 0)).clip(0)
            share = min(series.excused_ps[at] / max(excess.sum(), 1), 1)
            times[:, rows, columns[at]] -= (share * excess).astype(np.int64)
        return plane._replace(op=ops, self_ps=times[0], exposed_ps=times[1])

    def op_totals(self, kind: StepKind, hosts: Collection[str]) -> Iterator[OpTotals]:
        steps = {(s.entry.key, s.plane): len(s.numbers) for s in self._steps.by_kind[kind.name]}
        sizes = {
            entry.key: dict(zip(*rows.to_pydict().values(), strict=True))
            for entry, rows in self._steps.rows(OP_SIZES, "name log_size", hosts)
        }
        columns = "device role module name self_ps occurrences flops"
        for entry, rows in self._steps.rows(OPS, columns, hosts):
            op, log_size = self._indices(rows), sizes.get(entry.key, {})
            logs = np.array([log_size.get(self.ops[at].name, 0) for at in op])
            calls = integers(rows, "occurrences") * np.exp(logs.clip(max=_LARGEST_LOG_SIZE))
            work = np.where((flops := integers(rows, "flops")) > 0, flops, calls)
            self_ms = integers(rows, "self_ps") / PS_PER_MS
            for (plane, role), at in grouped(rows, "device", "role"):
                if role in (Role.COMPUTE, None) and (count := steps.get((entry.key, plane))):
                    worker = worker_at(entry, plane)
                    at = at[[self.ops[index].role == Role.COMPUTE for index in op[at].tolist()]]
                    yield OpTotals(worker, op[at], self_ms[at] / count, work[at] / count)

    def _indices(self, rows: pa.Table) -> Indices:
        """Into `ops`. -1 for an op whose row there was lost with a damaged shard."""
        op = self._labels.of(rows)
        return np.where(op < len(self.ops), op, -1)


def _take_out_waits(ops: dict[tuple[str | None, str], Op], workers: Iterable[Series]) -> None:
    """Makes a collective of each kernel that turned out to wait, as if it had been known."""
    totals = Counter[tuple[str | None, str, str]]()
    for wait in (wait for series in workers for wait in series.waits):
        totals[wait.module, wait.op, wait.name] += int(wait.self_ps.sum())
    for (module, op, name), ps in sorted(totals.items(), key=str):
        kernel = ops.get((module, name), Op(module, name, "kernel", Role.COLLECTIVE))
        if op != name and (rest := ops.get((module, op))):
            ms = min(ps / PS_PER_MS, rest.self_ms)
            ops[module, op] = rest._replace(self_ms=rest.self_ms - ms, total_ms=rest.total_ms - ms)
            kernel = kernel._replace(self_ms=kernel.self_ms + ms, total_ms=kernel.total_ms + ms)
        ops[module, name] = kernel._replace(role=Role.COLLECTIVE)


def _amounts(rows: pa.Table) -> Floats:
    """What each row adds to `_Variant.totals`."""
    amounts = {name: rows[name].cast(pa.float64(), safe=False).to_numpy() for name in _AMOUNTS}
    # Whole numbers add up to the same in any order of hosts.
    efficient_ps = np.round(rows["efficiency"].to_numpy() * amounts["total_ps"])
    values = np.column_stack([*amounts.values(), efficient_ps])
    return np.stack([np.nan_to_num(values), np.isfinite(values)], axis=1)


def _merged(variants: Sequence[_Variant]) -> Op:
    """Planes may describe an op differently. What the workers say of it comes first."""
    variants = [variant for variant in variants if variant.totals.any()] or variants
    texts = zip(*(variant.description for variant in variants), strict=True)
    description: list[Any] = [
        min(filter(None, of_column), default=default)
        for of_column, default in zip(texts, _IF_UNKNOWN, strict=True)
    ]
    sums, counts = np.sum([variant.totals for variant in variants], axis=0).tolist()
    known = {key: total for key, total, count in zip(_TOTALS, sums, counts, strict=True) if count}
    efficiency, total_ps = None, known.get("total_ps", 0)
    if "efficient_ps" in known and total_ps:
        efficiency = round(known["efficient_ps"] / total_ps, 4)
    return Op(*description)._replace(
        efficiency=efficiency,
        workers=int(max(counts)),
        occurrences=int(known.get("occurrences", 0)),
        executions=int(known.get("executions", 0)),
        self_ms=known.get("self_ps", 0) / PS_PER_MS,
        total_ms=total_ps / PS_PER_MS,
        flops=known.get("flops"),
        bytes_accessed=known.get("bytes_accessed"),
        computing_ms=known["computing_ps"] / PS_PER_MS if "computing_ps" in known else None,
    )
