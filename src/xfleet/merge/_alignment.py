"""Some hosts of a run on one clock, and when their steps ran."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xfleet import XfleetError
from xfleet.analysis import critical_spans
from xfleet.measures import BUSY_ROLES, WHOLE_CAPTURE, Spans, step_spans
from xfleet.results import Results, ResultViews
from xfleet.trace import Window
from xfleet.xspace import MAX_PS, PS_PER_MS

StepRange = tuple[int | None, int | None]

# Each host's time zero, by the clock of the host that the offsets are from.
_CLOCKS = """
    SELECT files.host, wall_clock_ns IS NOT NULL AS has_clock,
           has_clock OR clock_offset_ps IS NOT NULL AS is_placed,
           coalesce(wall_clock_ns, min(wall_clock_ns) OVER (), 0)
               - coalesce(clock_offset_ps, 0) // 1000 AS zero_ns
    FROM stored.files LEFT JOIN stored.clock_offsets AS clock
    ON files.run = clock.run AND files.host = its_host
    QUALIFY list_contains($hosts, files.host)
"""
_STEPS = f"""
    SELECT host, device, step_name, step, is_main_kind, coalesce(shift, 0), start_ps - gap_ps,
           start_ps, start_ps + duration_ps AS end_ps, end_ps + coalesce(lead(gap_ps) OVER (
               PARTITION BY host, device, step_name ORDER BY start_ps
           ), 0)
    FROM all_steps LEFT JOIN step_joins USING (run, host, step_name)
    WHERE list_contains($hosts, host) AND step_name <> '{WHOLE_CAPTURE}'
"""


class _Step(NamedTuple):
    host: str
    device: str
    kind: str
    number: int
    is_main_kind: bool
    shift: int  # Of its number, against the host's own.
    origin_ps: int  # When the gap before it began.
    start_ps: int
    end_ps: int
    next_ps: int

    def is_in(self, steps: StepRange) -> bool:
        first, last = steps
        return (first is None or first <= self.number) and (last is None or self.number <= last)


class Alignment:
    """Some hosts on one clock, and when their steps ran. It needs only the tables."""

    def __init__(
        self, results: Results, run: str, hosts: Sequence[str] = (), step_name: str | None = None
    ) -> None:
        """By default, the slowest host and a median one, and the main kind of step."""
        self.folder, self.run = results.catalog.folder, run
        views = ResultViews(results.catalog.copy(), [run])
        entries = {entry.host or "": entry for entry in results.profiles[run]}
        if not hosts:
            overview = results.overviews([run]).get(run)
            hosts = (overview and overview.slowest_and_median()) or sorted(entries)[:2]
        self.hosts = hosts = list(dict.fromkeys(hosts))
        if unknown := [host for host in hosts if host not in entries]:
            raise XfleetError(f"{run} has no host {unknown[0]} whose profile could be read")
        stored = results.replayable(run)
        self._path = critical_spans(stored.graph) if stored else {}
        self._works = stored.graph.works if stored else []
        self.entries = [entries[host] for host in hosts]

        clocks = {row["host"]: row for row in views.rows(_CLOCKS, hosts=hosts)}
        zero_ns = min(clock["zero_ns"] for clock in clocks.values())
        self.zero_ns = zero_ns if any(clock["has_clock"] for clock in clocks.values()) else None
        self.shifts_ps = {host: 1000 * (c["zero_ns"] - zero_ns) for host, c in clocks.items()}
        self.unaligned = [host for host in hosts if hosts[1:] and not clocks[host]["is_placed"]]
        if max(self.shifts_ps.values()) > MAX_PS:
            raise XfleetError(f"the clocks of {', '.join(hosts)} are more than 53 days apart")

        self._steps = [_Step(*row.values()) for row in views.rows(_STEPS, hosts=hosts)]
        self._of_the_kind = [
            s for s in self._steps if (s.kind == step_name if step_name else s.is_main_kind)
        ]
        if step_name and not self._of_the_kind:
            kinds = ", ".join(sorted({step.kind for step in self._steps})) or "none"
            raise XfleetError(f"those hosts have no steps named {step_name}; there are: {kinds}")

    def span_of(self, number: int, within: StepRange) -> Window | None:
        """When a step runs on the one clock, with the gaps around it that lie within that range."""
        around = [(s, self.shifts_ps[s.host]) for s in self._of_the_kind if s.is_in(within)]
        if not (own := [(step, shift) for step, shift in around if step.number == number]):
            return None
        return (
            max(min(s.origin_ps + by for s, by in own), min(s.start_ps + by for s, by in around)),
            min(max(s.next_ps + by for s, by in own), max(s.end_ps + by for s, by in around)),
        )

    def windows_of(self, host: str, ranges: Sequence[StepRange]) -> Iterator[Window]:
        """When its workers run those steps, on its own clock."""
        for steps in ranges:
            if chosen := [s for s in self._of_the_kind if s.host == host and s.is_in(steps)]:
                yield min(s.start_ps for s in chosen), max(s.end_ps for s in chosen)

    def in_own_numbers(self, host: str, ranges: Sequence[StepRange]) -> list[StepRange]:
        """None of them, unless they are of the main kind, which is all that a profile knows."""
        step = next((step for step in self._of_the_kind if step.host == host), None)
        if not (step and step.is_main_kind):
            return []
        return [((a or 0) - step.shift, None if b is None else b - step.shift) for a, b in ranges]

    def critical_path(self, host: str, windows: Sequence[Window]) -> Spans:
        """Where it runs through that host in the replayed steps: in some windows, or all."""
        path = self._path.get(host, [])
        start, end = (
            (np.array([span[1:] for span in path]).reshape(-1, 2).T * PS_PER_MS)
            .round()
            .astype(np.int64)
        )
        spans = Spans([span.title for span in path], np.arange(len(path)), start, end)
        return spans.only(
            np.any([(end > a) & (start < b) for a, b in windows or [(0, MAX_PS)]], axis=0)
        )

    def kernels_of(self, op: str | None) -> list[str]:
        """Those that no other op runs."""
        ran = {(work.detail, work.name == op) for work in self._works if work.part in BUSY_ROLES}
        return [name for name, is_its in ran if name and is_its and (name, False) not in ran]

    def steps_by_device(self, host: str) -> dict[str, Spans]:
        steps = [step for step in self._steps if step.host == host]
        found = {}
        for device in {step.device for step in steps}:
            rows = ((s.kind, s.number, s.start_ps, s.end_ps) for s in steps if s.device == device)
            kinds, numbers, *times = zip(*sorted(rows), strict=True)
            found[device] = step_spans(kinds, numbers, *map(np.array, times))
        return found
