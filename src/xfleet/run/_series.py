"""The stored steps of one kind on one plane, and how they line up with those of other hosts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from xfleet import measures, thresholds
from xfleet.measures import STEPS
from xfleet.run._model import Worker
from xfleet.run._rows import compact, grouped, integers, worker_at
from xfleet.store import InputEntry
from xfleet.xspace import PS_PER_MS, Mask, Times

_TIMES = """step step_num start_ps duration_ps gap_ps period_ps compute_ps collective_ps
    transfer_ps working_ps blocked_ps preparing_ps batch_size tokens context_tokens"""
SERIES_COLUMNS = f"device step_name source is_complete {_TIMES}"
_CLOCK_ERROR_STEPS = 3
_UNKNOWN = -(2**63)
# Before this version of `steps`, a period and its parts held the gap after the step.
_GAP_BEFORE_SINCE = 5


class Wait(NamedTuple):
    """A kernel that its host took for compute, with its time in each step of a series."""

    module: str | None
    op: str
    name: str
    self_ps: Times
    exposed_ps: Times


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
    waits: list[Wait] = field(default_factory=list)
    shared_sizes: Times | None = None  # Where it runs in lockstep with ranks of other sizes.
    late_ps: int = 0  # For how long the others waited for its profiler to start.

    def __post_init__(self) -> None:
        self.excused_ps = np.zeros(len(self.is_complete), np.int64)
        """Its own wait for a profiler that started late, which is no part of its steps."""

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

    @property
    def is_corrected(self) -> bool:
        """Whether its times differ from those that its host stored."""
        return bool(self.waits or self.excused_ps.any())

    @property
    def is_serving(self) -> bool:
        return bool(self.times["batch_size"][0] != _UNKNOWN)

    @property
    def own_sizes(self) -> Times:
        return np.column_stack([self.known(name, measures.UNKNOWN) for name in measures.SIZES])

    @property
    def sizes(self) -> Times:
        """Those that decide how long each step takes."""
        return self.own_sizes if self.shared_sizes is None else self.shared_sizes

    @property
    def waited_ps(self) -> Times:
        """In its `waits`, with nothing else computing."""
        waited = sum((wait.exposed_ps for wait in self.waits), np.zeros_like(self.excused_ps))
        return np.minimum(waited, self.known("working_ps"))

    @property
    def work_ps(self) -> Times:
        return self.known("working_ps", self.times["compute_ps"]) - self.waited_ps

    @property
    def blocked_ps(self) -> Times:
        return (
            self.known("blocked_ps", self.times["collective_ps"]) + self.waited_ps - self.excused_ps
        )

    @property
    def period_ps(self) -> Times:
        return self.recorded_period_ps - self.excused_ps

    @cached_property
    def typical_ps(self) -> float:
        return float(np.median(self.recorded_period_ps))

    @cached_property
    def recorded_period_ps(self) -> Times:
        period, duration, gap = (self.times[f"{name}_ps"] for name in ("period", "duration", "gap"))
        if not self.has_gaps_after:
            return period
        if len(gap) > 1 and not gap[0]:  # The gap before a capture's first step is not recorded.
            gap = np.append(int(np.median(gap[1:])), gap[1:])
        return duration + gap

    @cached_property
    def is_outlier(self) -> Mask:
        """For each trusted step."""
        return measures.outliers(self.period_ps[self.is_trusted], self.sizes[self.is_trusted, 1])

    @property
    def assumed_gap_ms(self) -> float:
        """What the first period holds for a gap that was not recorded."""
        recorded = self.times["duration_ps"][0] + self.times["gap_ps"][0]
        return max(float(self.recorded_period_ps[0] - recorded), 0) / PS_PER_MS

    @property
    def worker_steps(self) -> measures.WorkerSteps:
        return measures.WorkerSteps(
            self.times["step"], self.period_ps, self.sizes[:, 1], self.is_complete
        )

    def known(self, name: str, otherwise: Times | int = 0) -> Times:
        return np.where(self.times[name] == _UNKNOWN, otherwise, self.times[name])


def series_in(entry: InputEntry, rows: pa.Table) -> Iterator[Series]:
    times = {name: integers(rows, name, _UNKNOWN) for name in _TIMES.split()}
    is_complete = rows["is_complete"].fill_null(True).to_numpy()
    for (plane, name, source), at in grouped(rows, "device", "step_name", "source"):
        own_times = {column: compact(values[at]) for column, values in times.items()}
        is_trusted = np.zeros(len(at), bool)  # That depends on the other hosts.
        yield Series(entry, plane, name, source, own_times, is_complete[at], is_trusted)


def join_numbers(of_kind: Sequence[Series]) -> None:
    """Gives each its `shift`, where each host has counted on from its own first step.

    That is so if the job's numbers restart, or if it has none.
    """
    if reference := next((each for each in of_kind if each.has_restarted), None):
        shift_of = _shift_by_number
    elif all(each.has_parts and each.times["step_num"][0] == _UNKNOWN for each in of_kind):
        reference, shift_of = max(of_kind, key=lambda each: len(each.numbers)), _shift_by_clock
    else:
        return
    first_on_host = {series.worker.host: series for series in reversed(of_kind)}
    shifts = {host: shift_of(series, reference) for host, series in first_on_host.items()}
    least = min(shifts.values())
    for series in of_kind:
        series.shift = shifts[series.worker.host] - least


def _starts_ns(series: Series, reference: Series) -> Times:
    own, other = series.entry.wall_clock_ns, reference.entry.wall_clock_ns
    return series.times["start_ps"] // 1000 + (own - other if own and other else 0)


def _shift_by_number(series: Series, reference: Series) -> int:
    """Pairs its middle step with the nearest that has the same number."""
    middle = (len(series.numbers) - 1) // 2
    same = np.flatnonzero(reference.times["step_num"] == series.times["step_num"][middle])
    apart = abs(_starts_ns(reference, reference)[same] - _starts_ns(series, reference)[middle])
    nearest = same[np.argsort(apart)[:1]]
    return int((reference.times["step"][nearest] - series.times["step"][middle]).sum())


def _shift_by_clock(series: Series, reference: Series) -> int:
    """Clocks may be off by a few steps, so the steps' lengths decide wherever they can."""
    if series is reference or not (series.entry.wall_clock_ns and reference.entry.wall_clock_ns):
        return 0
    ours, theirs = (
        _starts_ns(each, reference) + each.times["duration_ps"] // 1000
        for each in (series, reference)
    )
    slack = int(thresholds.STEP_END_SLACK * reference.typical_ps / 1000)
    nearest = np.searchsorted(theirs, ours - slack).clip(max=len(theirs) - 1)
    shifts = reference.times["step"][nearest] - series.times["step"]

    def differences(shift: int) -> Times:
        numbers = series.times["step"] + shift, reference.times["step"]
        _, own, other = np.intersect1d(*numbers, assume_unique=True, return_indices=True)
        return abs(series.period_ps[own] - reference.period_ps[other])

    near = int(np.median(shifts)) + np.arange(-_CLOCK_ERROR_STEPS, _CLOCK_ERROR_STEPS + 1)
    paired = ((differences(shift), shift) for shift in {0, *near.tolist()})
    fits = sorted((np.median(d), shift) for d, shift in paired if len(d) >= thresholds.FEWEST_STEPS)
    if len(fits) > 1 and thresholds.LIKE_LENGTHS * fits[0][0] < fits[1][0]:
        return int(fits[0][1])

    end_together = shifts[abs(theirs[nearest] - ours) <= slack].tolist()
    shift, votes = Counter(end_together).most_common(1)[0] if end_together else (0, 0)
    shifted, unshifted = differences(shift), differences(0)
    if not shift or votes < max(2, len(shifted) / 2):
        return 0
    return 0 if len(unshifted) and np.median(shifted) > 2 * np.median(unshifted) else int(shift)
