"""Loads a run's steps: joins the hosts' numbers, picks the trusted steps, and adds their parts."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from xfleet import measures
from xfleet.lockstep import Floats
from xfleet.measures import BUSY_ROLES, IDLE, STEP_PARTS, STEPS
from xfleet.run._model import Part, Place, StepJoin, StepKind, Steps, StepTimeline, Worker
from xfleet.run._rows import Batch, distinct, grouped, integers, worker_at
from xfleet.store import InputEntry
from xfleet.xspace import PS_PER_MS, Mask, Times

_TIMES = """step step_num start_ps duration_ps gap_ps period_ps compute_ps collective_ps
    transfer_ps working_ps blocked_ps preparing_ps"""
_PART = "part activity cause detail source"
_UNKNOWN = -(2**63)
# Before this version of `steps`, a period and its parts held the gap after the step.
_GAP_BEFORE_SINCE = 5

PartLabel = tuple[str, str | None, str | None, str | None, str | None]


@dataclass(eq=False)
class Series:
    """All the steps of one kind on one plane, in order, under its host's own numbers."""

    entry: InputEntry
    plane: str
    step_name: str | None  # Format 1 did not name them.
    source: str
    times: dict[str, Times]
    is_complete: Mask
    is_trusted: Mask  # Which steps the answers rest on.
    shift: int = 0  # From the host's numbers to the run's.

    @cached_property
    def worker(self) -> Worker:
        return worker_at(self.entry, self.plane)

    @property
    def key(self) -> tuple[str, str, str | None]:
        return self.entry.key, self.plane, self.step_name

    @property
    def numbers(self) -> Times:
        return self.times["step"] + self.shift

    @property
    def has_parts(self) -> bool:
        return self.step_name is not None

    @property
    def has_gaps_after(self) -> bool:
        return self.entry.versions[STEPS.name] < _GAP_BEFORE_SINCE

    @property
    def has_restarted(self) -> bool:
        return bool((self.known("step_num", self.times["step"]) != self.times["step"]).any())

    @cached_property
    def period_ps(self) -> Times:
        period, duration, gap = (self.times[f"{name}_ps"] for name in ("period", "duration", "gap"))
        if not self.has_gaps_after:
            return period
        if len(gap) > 1 and not gap[0]:  # The gap before a capture's first step is not recorded.
            gap = np.append(int(np.median(gap[1:])), gap[1:])
        return duration + gap

    @cached_property
    def is_outlier(self) -> Mask:
        """For each trusted step."""
        return measures.outliers(self.period_ps[self.is_trusted])

    @property
    def assumed_gap_ms(self) -> float:
        """What the first period holds for a gap that was not recorded."""
        recorded = self.times["duration_ps"][0] + self.times["gap_ps"][0]
        return max(float(self.period_ps[0] - recorded), 0) / PS_PER_MS

    @property
    def worker_steps(self) -> measures.WorkerSteps:
        return measures.WorkerSteps(self.times["step"], self.period_ps, self.is_complete)

    def known(self, name: str, otherwise: Times | int = 0) -> Times:
        return np.where(self.times[name] == _UNKNOWN, otherwise, self.times[name])


class StoredSteps:
    """The steps of every host of a run."""

    def __init__(self, batch: Batch, run: str, doubted_hosts: Collection[str]) -> None:
        self._batch, self._run = batch, run
        found = batch.rows(run, STEPS, f"device step_name source is_complete {_TIMES}")
        self._series = [series for entry, rows in found for series in _series_in(entry, rows)]
        self._series.sort(key=lambda each: (each.entry.host, each.plane, each.step_name or ""))

        def standing(series: Series) -> tuple[bool, bool]:
            return series.worker.host in doubted_hosts, not series.worker.is_accelerator

        # Doubted hosts, and CPUs beside accelerators, count only if there is nothing else.
        best = min(map(standing, self._series), default=(False, False))
        trusted = [series for series in self._series if standing(series) == best]
        self._is_doubted = best[0]
        durations = ((s.step_name, s.times["duration_ps"]) for s in trusted if s.step_name)
        self._main = measures.main_kind(durations)
        self.by_kind: dict[str, list[Series]] = defaultdict(list)  # Of the trusted workers.
        for series in trusted:
            self.by_kind[self.kind_called(series.step_name)].append(series)
        for of_kind in self.by_kind.values():
            masks = measures.trusted_steps([series.is_complete for series in of_kind])
            for series, mask in zip(of_kind, masks, strict=True):
                series.is_trusted = mask
        for name in {series.step_name for series in self._series}:
            _join_numbers([series for series in self._series if series.step_name == name])

    def kind_called(self, step_name: str | None) -> str:
        return step_name or self._main or "step"

    @cached_property
    def on_host(self) -> dict[tuple[str, str], list[Series]]:
        """By entry and kind, for the hosts that have trusted steps of that kind."""
        found = defaultdict(list)
        for kind, of_kind in self.by_kind.items():
            for series in of_kind:
                found[series.entry.key, kind].append(series)
        return {key: on for key, on in found.items() if any(s.is_trusted.any() for s in on)}

    @cached_property
    def joins(self) -> list[StepJoin]:
        rows = (StepJoin(s.worker.host, s.step_name, s.shift, self._main) for s in self._series)
        return list(dict.fromkeys(rows))

    def kinds(self) -> list[StepKind]:
        found = self._parts([each for each in self._series if each.is_trusted.any()], None)
        parts = {series: list(_summed_parts(series, labels, ms)) for series, labels, ms in found}
        kinds = []
        for name, of_kind in self.by_kind.items():
            series = [each for each in of_kind if each.is_trusted.any()]
            workers = {w: at for at, w in enumerate(dict.fromkeys(s.worker for s in series))}
            frames = (_frame(s, workers[s.worker]) for s in series)
            kind = StepKind(
                name,
                list(workers),
                Steps(*map(np.concatenate, zip(*frames, strict=True))),
                [part for each in series for part in parts.get(each, ())],
                source=min(each.source for each in series),
                is_main=name == self.kind_called(None),
                is_doubted=self._is_doubted,
                lacks_parts=not all(each.has_parts for each in series),
            )
            kinds.append(kind)
        kinds.sort(key=lambda kind: (-kind.count * kind.overall_ms, kind.name))
        return sorted(kinds, key=lambda kind: (not kind.is_main, not kind.is_whole_capture))

    def timelines(self, kind: StepKind, places: Collection[Place]) -> dict[Place, StepTimeline]:
        hosts, strips = {worker.host for worker, _ in places}, {}
        for entry, rows in self._batch.rows(self._run, STEPS, "device step_name strip", hosts):
            for (plane, name), at in grouped(rows, "device", "step_name"):
                strips[entry.key, plane, name] = rows["strip"].take(at)
        found = {}
        for series, labels, ms in self._parts(self.by_kind[kind.name], hosts):
            for row in np.flatnonzero(np.isin(series.numbers, [n for _, n in places])).tolist():
                place, strip = (series.worker, int(series.numbers[row])), strips[series.key][row]
                if place in places and strip.is_valid:
                    found[place] = _timeline(series, row, strip.as_py(), labels, ms)
        return found

    def _parts(
        self, wanted: Collection[Series], hosts: Collection[str] | None
    ) -> Iterator[tuple[Series, list[PartLabel], Floats]]:
        """With milliseconds: a row for each label, and a column for each step."""
        by_key, chosen = {series.key: series for series in self._series}, set(wanted)
        columns = f"device step_name step time_ps {_PART}"
        for entry, rows in self._batch.rows(self._run, STEP_PARTS, columns, hosts):
            labels, label = distinct(rows, *_PART.split())
            step, time_ps = integers(rows, "step"), integers(rows, "time_ps")
            found = {}
            for (plane, name), at in grouped(rows, "device", "step_name"):
                if series := by_key.get((entry.key, plane, name)):
                    found[series] = np.zeros((len(labels), len(series.numbers)))
                    column = np.searchsorted(series.times["step"], step[at])
                    np.add.at(found[series], (label[at], column), time_ps[at] / PS_PER_MS)
            for series in (each for each in found if each in chosen):
                main, ms = by_key.get((entry.key, series.plane, self._main), series), found[series]
                if series.has_gaps_after:
                    ms = _with_gaps_before(series, main if main in found else series, labels, found)
                used = sorted(np.flatnonzero(ms.any(axis=1)).tolist(), key=lambda n: str(labels[n]))
                yield series, [labels[n] for n in used], ms[used]


def _series_in(entry: InputEntry, rows: pa.Table) -> Iterator[Series]:
    times = {name: integers(rows, name, _UNKNOWN) for name in _TIMES.split()}
    is_complete = rows["is_complete"].fill_null(True).to_numpy()
    for (plane, name, source), at in grouped(rows, "device", "step_name", "source"):
        own_times = {column: values[at] for column, values in times.items()}
        is_trusted = np.zeros(len(at), bool)  # That depends on the other hosts.
        yield Series(entry, plane, name, source, own_times, is_complete[at], is_trusted)


def _join_numbers(of_kind: Sequence[Series]) -> None:
    """Where the job's numbers restart, each host has counted on from its own first step.

    So each host's middle step is paired with the nearest of that number on one host that restarted.
    """
    if (reference := next((each for each in of_kind if each.has_restarted), None)) is None:
        return

    def start_ns(series: Series) -> Times:
        own, other = series.entry.wall_clock_ns, reference.entry.wall_clock_ns
        return series.times["start_ps"] // 1000 + (own - other if own and other else 0)

    shifts: dict[str, int] = {}
    for series in of_kind:
        middle = (len(series.numbers) - 1) // 2
        same = np.flatnonzero(reference.times["step_num"] == series.times["step_num"][middle])
        nearest = same[np.argsort(abs(start_ns(reference)[same] - start_ns(series)[middle]))[:1]]
        shift = (reference.times["step"][nearest] - series.times["step"][middle]).sum()
        shifts.setdefault(series.worker.host, int(shift))
    least = min(shifts.values())
    for series in of_kind:
        series.shift = shifts[series.worker.host] - least


def _frame(series: Series, worker: int) -> Steps:
    times, rows = series.times, np.flatnonzero(series.is_trusted)
    gap_ps = series.period_ps - times["duration_ps"]
    work_ps = series.known("working_ps", times["compute_ps"])
    blocked_ps = series.known("blocked_ps", times["collective_ps"])
    start_ps, preparing_ps = times["start_ps"] - gap_ps, series.known("preparing_ps")
    picoseconds = [start_ps, series.period_ps, gap_ps, work_ps, blocked_ps, preparing_ps]
    start, period, gap, work, blocked, preparing = np.array(picoseconds)[:, rows] / PS_PER_MS
    workers, numbers = np.full(len(rows), worker), series.numbers[rows]
    return Steps(workers, numbers, start, period, gap, work, blocked, preparing, series.is_outlier)


def _summed_parts(series: Series, labels: Sequence[PartLabel], ms: Floats) -> Iterator[Part]:
    rows, numbers = np.flatnonzero(series.is_trusted), series.numbers
    usual, odd = rows[~series.is_outlier], rows[series.is_outlier]
    for label, by_step in zip(labels, ms, strict=True):
        if total := float(by_step[usual].sum()):
            yield Part(series.worker, *label, total, int(numbers[usual[by_step[usual].argmax()]]))
        for row in odd[by_step[odd] > 0]:
            yield Part(series.worker, *label, float(by_step[row]), int(numbers[row]), True)


def _with_gaps_before(
    series: Series, main: Series, labels: Sequence[PartLabel], ms: Mapping[Series, Floats]
) -> Floats:
    """An older period held the gaps after its step: for the main kind, all until its next step.

    A gap's length is known, and it is shared out among the labels as those gaps were.
    """
    own, of_main = (_in_gaps(each, labels, ms[each]) for each in (series, main))
    start, gap, duration = (series.times[f"{name}_ps"] for name in ("start", "gap", "duration"))
    main_before = np.searchsorted(main.times["start_ps"], start) - 1
    follows_own = (start - gap == np.roll(start + duration, 1)) | (main_before < 0)
    held = np.where(follows_own, np.roll(own, 1, axis=1), of_main[:, main_before])
    shares = held / np.maximum(held.sum(axis=0), 1e-12)
    parts: Floats = ms[series] - own + shares * (series.period_ps - duration) / PS_PER_MS
    return parts


def _in_gaps(series: Series, labels: Sequence[PartLabel], ms: Floats) -> Floats:
    """Older rows do not say which labels are of a gap, so each gets its part's share of it."""
    inside = {role: series.known(f"{role}_ps") for role in map(str, BUSY_ROLES)}
    inside[IDLE] = series.times["duration_ps"] - sum(inside.values())
    in_gap = np.zeros_like(ms)
    for part, inside_ps in inside.items():
        rows = [at for at, label in enumerate(labels) if label[0] == part]
        total = np.maximum(ms[rows].sum(axis=0), 1e-12)
        in_gap[rows] = ms[rows] * (1 - inside_ps / PS_PER_MS / total).clip(0)
    return in_gap


def _timeline(
    series: Series, row: int, strip: bytes, labels: Sequence[PartLabel], ms: Floats
) -> StepTimeline:
    start, gap, duration = (series.times[f"{n}_ps"][row] for n in ("start", "gap", "duration"))
    in_gap, in_step = measures.read_strip(strip)
    edges, shares = np.linspace(start, start + duration, len(in_step) + 1), in_step
    if gap:
        edges = np.append(np.linspace(start - gap, start, len(in_gap), endpoint=False), edges)
        shares = np.vstack([in_gap, in_step])
    idle_ms: dict[str, float] = defaultdict(float)
    for (part, _, cause, _, _), by_step in zip(labels, ms, strict=True):
        if part == IDLE and cause and by_step[row]:
            idle_ms[cause] += float(by_step[row])
    return StepTimeline(edges / PS_PER_MS, shares.T, idle_ms)
