"""Loads the executions of a run's collectives, and of the kernels that turned out to be waits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from xfleet.lockstep import Collective, Floats, Indices, Spans
from xfleet.measures import COLLECTIVE_SPANS, without_program_id
from xfleet.run._model import CollectiveSpans, StepKind
from xfleet.run._rows import Labels, grouped, integers, worker_at
from xfleet.run._series import Series
from xfleet.run._steps import StoredSteps
from xfleet.run._waits import KernelTimes, kernel_times
from xfleet.xspace import PS_PER_MS

MOST_SPANS = 1_000_000  # In a run's main steps. Past it, the later steps count by their totals.
_MOST_OTHER_SPANS = 100_000  # In each other kind.
_COLLECTIVE = "module name kind group_name"
_SPAN_TIMES = "start end exposed work_to_start work_to_end idle_to_start idle_to_end".split()
INFERRED = "wait"  # The kind of a collective that only its timing showed to be one.


class StoredCollectives:
    def __init__(self, steps: StoredSteps) -> None:
        self._steps = steps
        self._labels = Labels(_COLLECTIVE)
        self._sizes: dict[int, tuple[int, int]] = {}  # By label: of the group, and of an element.

    def by_kind(self, kinds: Sequence[StepKind]) -> dict[str, CollectiveSpans]:
        spans_a_step, largest_group, members = self._survey()
        last_steps = {kind.name: _last_step(kind, spans_a_step[kind.name]) for kind in kinds}
        pieces: dict[Series, list[Spans]] = defaultdict(list)
        for series, spans in [*self._inferred(last_steps)] if self._has_waits else ():
            pieces[series].append(spans)
        inferred = {series: _joined(found) for series, found in pieces.items()}
        for series, spans in self._stated(last_steps):
            pieces[series].append(spans)

        found = {}
        for kind in kinds:
            number = {worker: at for at, worker in enumerate(kind.workers)}
            of_kind = []
            for series in self._steps.by_kind[kind.name]:
                if series in pieces and series.worker in number:
                    own, waits = _joined(pieces.pop(series)), inferred.get(series)
                    of_kind.append(_corrected(series, own, waits, number[series.worker]))
            spans = _joined(of_kind)
            collectives, collective = self._distinct(spans.collective)
            order = np.lexsort((spans.start, spans.worker, collective))
            spans = spans._replace(collective=collective).take(order)
            found[kind.name] = CollectiveSpans(collectives, spans, largest_group, members)
        return found

    @property
    def _has_waits(self) -> bool:
        return any(series.waits for series in self._steps.trusted_series.values())

    def _survey(self) -> tuple[Mapping[str, float], int, int]:
        """The spans in a step of each kind, the largest group, and how many members are here."""
        spans_a_step, largest_group, members = Counter[str](), 0, Counter[object]()
        columns = "device step_name step group_size members_here"
        for entry, rows in self._steps.rows(COLLECTIVE_SPANS, columns):
            step, size, here = (integers(rows, n) for n in ("step", "group_size", "members_here"))
            largest_group = max(largest_group, int(size.max()))
            for (plane, kind), at in grouped(rows, "device", "step_name"):
                spans_a_step[kind] += -(-len(at) // len(np.unique(step[at])))
                # A CPU may stand for several devices. Older rows do not say for how many.
                on_cpu = int(here[at].max() or size[at].max())
                count = 1 if worker_at(entry, plane).is_accelerator else on_cpu
                members[entry.key, plane] = max(members[entry.key, plane], count)
        if self._has_waits:
            for series, _, _, (step, *_) in self._spans_of_waits():
                spans_a_step[series.step_name or ""] += len(step) // max(len(np.unique(step)), 1)
        return spans_a_step, largest_group, members.total()

    def _stated(self, last_steps: Mapping[str, float]) -> Iterator[tuple[Series, Spans]]:
        times = " ".join(f"{name}_ps" for name in _SPAN_TIMES)
        columns = f"device step_name step bytes group_size element_bytes {_COLLECTIVE} {times}"
        for entry, rows in self._steps.rows(COLLECTIVE_SPANS, columns):
            label, step = self._labels.of(rows), integers(rows, "step")
            for each, first in zip(*np.unique(label, return_index=True), strict=True):
                sizes = (rows[name][first].as_py() or 0 for name in ("group_size", "element_bytes"))
                group, element = map(max, sizes, self._sizes.get(each, (0, 0)))
                self._sizes[each] = group, element
            ms = np.array([integers(rows, f"{name}_ps") for name in _SPAN_TIMES]) / PS_PER_MS
            sent = rows["bytes"].cast(pa.float64(), safe=False).to_numpy()
            for (plane, kind), at in grouped(rows, "device", "step_name"):
                if series := self._steps.trusted_series.get((entry.key, plane, kind)):
                    at = at[step[at] + series.shift <= last_steps.get(kind, -np.inf)]
                    yield series, _spans(label[at], step[at], sent[at], ms[:, at])

    def _spans_of_waits(self) -> Iterator[KernelTimes]:
        for found in kernel_times(self._steps, "spans"):
            if any((wait.op, wait.name) == found.kernel[1:] for wait in found.series.waits):
                yield found

    def _inferred(self, last_steps: dict[str, float]) -> Iterator[tuple[Series, Spans]]:
        """A host keeps only so many. The other collectives must end where these do."""
        kept_until: dict[Series, int] = {}
        for series, (_, _, name), module, spans in self._spans_of_waits():
            step = spans[0]
            kept_until[series] = max(kept_until.get(series, -1), step.max(initial=-1))
            spans = spans[:, step + series.shift <= last_steps[series.step_name or ""]]
            start, end, exposed, work, idle = spans[1:] / PS_PER_MS
            ms = np.array([start, end, exposed, work, work + end - start, idle, idle])
            label = np.full(len(start), self._labels.number((module, name, INFERRED, None)))
            yield series, _spans(label, spans[0], np.full(len(start), np.nan), ms)
        for series, step in kept_until.items():
            if series.waited_ps[series.times["step"] > step].any():
                kind = series.step_name or ""
                last_steps[kind] = min(last_steps[kind], step + series.shift)

    def _distinct(self, label: Indices) -> tuple[list[Collective], Indices]:
        """And which of them each span is. Hosts give one module different program ids."""
        labels, members = self._labels.values, defaultdict(list)
        for at in np.unique(label).tolist():
            module, name, kind, group = labels[at]
            members[name, without_program_id(module), group or "", kind].append(at)
        collectives: list[Collective] = []
        number = np.zeros(len(labels), np.intp)
        for _, alike in sorted(members.items()):
            number[alike] = len(collectives)
            names: tuple[Any, ...] = min((labels[at] for at in alike), key=str)
            sizes = np.max([self._sizes.get(at, (0, 0)) for at in alike], axis=0).tolist()
            collectives.append(Collective(*names, *(size or None for size in sizes)))
        return collectives, number[label]


def _last_step(kind: StepKind, spans_a_step: float) -> float:
    numbers, workers = np.unique(kind.steps.number, return_counts=True)
    steps = int((MOST_SPANS if kind.is_main else _MOST_OTHER_SPANS) / max(spans_a_step, 1))
    return float(numbers[2 * workers >= workers.max()][:steps][-1]) if steps else -np.inf


def _spans(label: Indices, step: Indices, sent: Floats, ms: Floats) -> Spans:
    """`ms` has a row for each of `_SPAN_TIMES`."""
    return Spans(label, np.zeros_like(label), step, ms[0], ms[1], ms[2], sent, ms[3:5], ms[5:])


def _joined(pieces: Sequence[Spans]) -> Spans:
    return Spans._make(np.concatenate(c, axis=-1) for c in zip(Spans.none(), *pieces, strict=True))


def _corrected(series: Series, spans: Spans, inferred: Spans | None, worker: int) -> Spans:
    """Without its waits in the work before each, and with the run's numbers for its steps."""
    spans.idle[:] += series.assumed_gap_ms * (spans.step == series.times["step"][0])
    if inferred:
        order = np.argsort(inferred.end)
        waited = np.append(0, np.cumsum(inferred.exposed[order]))
        before_step = waited[np.searchsorted(inferred.step[order], spans.step)]
        ended = np.searchsorted(inferred.end[order], [spans.start, spans.end], side="right")
        spans.work[:] = (spans.work - (waited[ended] - before_step).clip(0)).clip(0)
    return spans._replace(worker=np.full(len(spans.step), worker), step=spans.step + series.shift)
