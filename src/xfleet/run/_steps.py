"""Loads a run's steps: joins the hosts' numbers, picks the trusted steps, and adds their parts."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from xfleet import measures
from xfleet.lockstep import Floats
from xfleet.measures import (
    BUSY_ROLES,
    IDLE,
    MIXED,
    PART_COLUMNS,
    STEP_GRAPHS,
    STEP_LAUNCHES,
    STEP_PARTS,
    STEPS,
    Activity,
    Launching,
    Role,
    StepGraph,
    Sync,
    Work,
)
from xfleet.run._model import HostGraph, Part, Place, StepJoin, StepKind, Steps, StepTimeline
from xfleet.run._phases import InSharedPhases, join_phases, shared_steps
from xfleet.run._rows import Batch, HostRows, compact, distinct, grouped, integers, worker_at
from xfleet.run._series import SERIES_COLUMNS, Series, join_numbers, series_in
from xfleet.store import InputEntry
from xfleet.tables import Table, unpacked
from xfleet.xspace import PS_PER_MS

PartLabel = tuple[Any, ...]  # The values of `PART_COLUMNS`.


class StoredSteps:
    """The steps of every host of a run."""

    def __init__(self, batch: Batch, run: str, doubted_hosts: Collection[str]) -> None:
        self._batch, self._run, self.profiles = batch, run, batch.profiles[run]
        self._series, self._own_phases = self._read(), set[str]()
        _join(self._series)
        self._stored = [(s.worker.host, s.step_name, s.shift) for s in self._series]
        serving = [s for s in self._series if s.is_serving and s.worker.host not in doubted_hosts]
        if shared := shared_steps(serving):
            self._own_phases = {str(series.step_name) for series in serving}
            self._batch = InSharedPhases(batch, shared, self._own_phases)
            as_stored = {series.key: series for series in self._series}
            self._series = [
                shared.paced(series) or as_stored[series.key] for series in self._read()
            ]

        def standing(series: Series) -> tuple[bool, bool]:
            return series.worker.host in doubted_hosts, not series.worker.is_accelerator

        # Doubted hosts, and CPUs beside accelerators, count only if there is nothing else.
        best = min(map(standing, self._series), default=(False, False))
        trusted = [series for series in self._series if standing(series) == best]
        self._is_doubted = best[0]
        self._main = _main_kind(trusted)
        self._main_in_views = _main_kind(serving) if shared else self._main
        self.by_kind: dict[str, list[Series]] = defaultdict(list)  # Of the trusted workers.
        for series in trusted:
            self.by_kind[self.kind_called(series.step_name)].append(series)
        for of_kind in self.by_kind.values():
            masks = measures.trusted_steps([series.is_complete for series in of_kind])
            for series, mask in zip(of_kind, masks, strict=True):
                series.is_trusted = mask

    def rows(
        self, table: Table[Any], columns: str, hosts: Collection[str] | None = None
    ) -> Iterator[HostRows]:
        """The run's rows of any table, under the names that these steps have."""
        return self._batch.rows(self._run, table, columns, hosts)

    def _read(self) -> list[Series]:
        found = self.rows(STEPS, SERIES_COLUMNS)
        every = (series for entry, rows in found for series in series_in(entry, rows))
        return sorted(every, key=lambda each: (each.entry.host, each.plane, each.step_name or ""))

    def kind_called(self, step_name: str | None) -> str:
        return step_name or self._main or "step"

    @cached_property
    def trusted_series(self) -> dict[tuple[str, str, str | None], Series]:
        return {series.key: series for of_kind in self.by_kind.values() for series in of_kind}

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
        """They are for the views, which show each host's steps under its own names."""
        return [StepJoin(*row, self._main_in_views) for row in dict.fromkeys(self._stored)]

    def holding(self, entry: InputEntry, plane: str, step_name: str) -> list[Series]:
        """The trusted series that may have the steps which a host stored under a name."""
        names = sorted({*self._own_phases, MIXED}) if step_name in self._own_phases else [step_name]
        found = (self.trusted_series.get((entry.key, plane, name)) for name in names)
        return [series for series in found if series]

    def kinds(self) -> list[StepKind]:
        found = self._parts([each for each in self._series if each.is_trusted.any()], None)
        parts = {series: list(_summed_parts(series, labels, ms)) for series, labels, ms in found}
        kinds, launching = [], self._launching()
        for name, of_kind in self.by_kind.items():
            series = [each for each in of_kind if each.is_trusted.any()]
            workers = {w: at for at, w in enumerate(dict.fromkeys(s.worker for s in series))}
            frames = (_frame(s, workers[s.worker]) for s in series)
            excused_ps = np.concatenate([each.excused_ps[each.is_trusted] for each in series])
            kind = StepKind(
                name,
                list(workers),
                Steps(*map(np.concatenate, zip(*frames, strict=True))),
                [part for each in series for part in parts.get(each, ())],
                source=min(each.source for each in series),
                is_main=name == self.kind_called(None),
                is_doubted=self._is_doubted,
                lacks_parts=not all(each.has_parts for each in series),
                sizes=compact(np.concatenate([each.sizes[each.is_trusted] for each in series])),
                own_tokens=compact(np.concatenate([s.own_sizes[s.is_trusted, 1] for s in series])),
                launching=launching.get(name, Launching(name)),
                excused_ms=compact(excused_ps / PS_PER_MS),
                late_starts={s.worker.host: s.late_ps / PS_PER_MS for s in of_kind if s.late_ps},
            )
            kinds.append(kind)
        kinds.sort(key=lambda kind: (-kind.count * kind.overall_ms, kind.name))
        return sorted(kinds, key=lambda kind: (not kind.is_main, not kind.is_whole_capture))

    def _launching(self) -> dict[str, Launching]:
        """By kind of step: the mean over the hosts, and what any of them does."""
        found = defaultdict(list)
        for _, rows in self.rows(STEP_LAUNCHES, " ".join(Launching._fields)):
            for name, *values in map(dict.values, rows.to_pylist()):
                found[name].append(values)
        means = {name: np.mean(sorted(rows), axis=0).tolist() for name, rows in found.items()}
        return {
            name: Launching(name, kernels, graphs, backward > 0, compiled > 0)
            for name, (kernels, graphs, backward, compiled) in means.items()
        }

    def timelines(self, kind: StepKind, places: Collection[Place]) -> dict[Place, StepTimeline]:
        hosts, strips = {worker.host for worker, _ in places}, {}
        for entry, rows in self.rows(STEPS, "device step_name step strip", hosts):
            for (plane, name), at in grouped(rows, "device", "step_name"):
                strips[entry.key, plane, name] = rows["strip"].take(at)
        found = {}
        for series, labels, ms in self._parts(self.by_kind[kind.name], hosts):
            for row in np.flatnonzero(np.isin(series.numbers, [n for _, n in places])).tolist():
                place, strip = (series.worker, int(series.numbers[row])), strips[series.key][row]
                if place in places and strip.is_valid:
                    found[place] = _timeline(series, row, strip.as_py(), labels, ms)
        return found

    def graphs(self, hosts: Collection[str]) -> Iterator[HostGraph]:
        works_in = lru_cache(1)(partial(unpacked, list[Work]))  # Hosts mostly have the same.
        for entry, rows in self.rows(STEP_GRAPHS, "works graph", hosts):
            for works, rest in zip(rows["works"], rows["graph"], strict=True):
                graph = unpacked(StepGraph, rest)._replace(works=works_in(works))
                as_stored = zip(graph.step_names, graph.step_numbers, strict=True)
                steps = [self._in_run(entry, graph.devices[0], *step) for step in as_stored]
                workers = [worker_at(entry, plane) for plane in graph.devices]
                if any(kind for kind, _ in steps):
                    yield HostGraph(str(entry.host), workers, steps, graph)

    def _in_run(self, entry: InputEntry, plane: str, name: str, number: int) -> tuple[str, int]:
        """The kind and the number of a step that a host stored. No kind, if it is not trusted."""
        for series in self.holding(entry, plane, name):
            if number in series.times["step"]:
                return self.kind_called(series.step_name), number + series.shift
        return "", number

    def _parts(
        self, wanted: Collection[Series], hosts: Collection[str] | None
    ) -> Iterator[tuple[Series, list[PartLabel], Floats]]:
        """With milliseconds: a row for each label, and a column for each step."""
        by_key, chosen = {series.key: series for series in self._series}, set(wanted)
        columns = f"device step_name step time_ps {' '.join(PART_COLUMNS)}"
        for entry, rows in self.rows(STEP_PARTS, columns, hosts):
            labels, label = distinct(rows, *PART_COLUMNS)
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
                own, ms = _with_waits(series, labels, ms) if series.is_corrected else (labels, ms)
                used = sorted(np.flatnonzero(ms.any(axis=1)).tolist(), key=lambda n: str(own[n]))
                yield series, [own[n] for n in used], ms[used]


def _join(every: Sequence[Series]) -> None:
    for name in {series.step_name for series in every if not series.is_serving}:
        join_numbers([series for series in every if series.step_name == name])
    if serving := [series for series in every if series.is_serving]:
        join_phases(serving)


def _main_kind(every: Sequence[Series]) -> str | None:
    return measures.main_kind((s.step_name, s.times["duration_ps"]) for s in every if s.step_name)


def _with_waits(
    series: Series, labels: list[PartLabel], ms: Floats
) -> tuple[list[PartLabel], Floats]:
    compute, collective = (
        (role.value, *[None] * len(PART_COLUMNS[1:])) for role in (Role.COMPUTE, Role.COLLECTIVE)
    )
    labels = [*dict.fromkeys([*labels, compute, collective])]
    ms = np.vstack([ms, np.zeros((len(labels) - len(ms), ms.shape[1]))])
    ms[labels.index(compute)] -= series.waited_ps / PS_PER_MS
    ms[labels.index(collective)] += series.waited_ps / PS_PER_MS
    on_the_host = [at for at, label in enumerate(labels) if label[1] == Activity.OTHER_HOSTS]
    excused = series.excused_ps / PS_PER_MS
    for at in sorted([labels.index(collective), *on_the_host], key=lambda at: -ms[at].max()):
        ms[at], excused = ms[at] - excused, (excused - ms[at]).clip(0)
    return labels, ms.clip(0)


def _frame(series: Series, worker: int) -> Steps:
    times, rows = series.times, np.flatnonzero(series.is_trusted)
    gap_ps = series.recorded_period_ps - times["duration_ps"]
    start_ps = times["start_ps"] - gap_ps + series.excused_ps
    picoseconds = [
        start_ps,
        series.period_ps,
        gap_ps,
        series.work_ps,
        series.blocked_ps,
        series.known("preparing_ps"),
    ]
    start, period, gap, work, blocked, preparing = np.array(picoseconds)[:, rows] / PS_PER_MS
    workers, numbers = np.full(len(rows), worker), series.numbers[rows]
    return Steps(workers, numbers, start, period, gap, work, blocked, preparing, series.is_outlier)


def _summed_parts(series: Series, labels: Sequence[PartLabel], ms: Floats) -> Iterator[Part]:
    rows, numbers = np.flatnonzero(series.is_trusted), series.numbers
    usual, odd = rows[~series.is_outlier], rows[series.is_outlier]
    for (part, activity, cause, detail, source, *sync), by_step in zip(labels, ms, strict=True):
        labelled = partial(
            Part, series.worker, part, activity, cause, detail, source, sync=Sync(*sync)
        )
        if total := float(by_step[usual].sum()):
            yield labelled(total, int(numbers[usual[by_step[usual].argmax()]]))
        for row in odd[by_step[odd] > 0]:
            yield labelled(float(by_step[row]), int(numbers[row]), is_outlier=True)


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
    parts: Floats = ms[series] - own + shares * (series.recorded_period_ps - duration) / PS_PER_MS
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
    for (part, _, cause, *_), by_step in zip(labels, ms, strict=True):
        if part == IDLE and cause and by_step[row]:
            idle_ms[cause] += float(by_step[row])
    return StepTimeline(edges / PS_PER_MS, shares.T, idle_ms)
