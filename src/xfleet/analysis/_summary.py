"""What is kept of a run to compare it with others, so that no question loads it again.

It is stored, so a change to these records needs a new version of the table `summaries`.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xfleet import thresholds
from xfleet.analysis._doubts import Conclusion, conclusion, runs_ahead
from xfleet.analysis._explain import explain
from xfleet.analysis._statistics import median_periods, median_sizes, medians_by
from xfleet.lockstep import Floats, Kind
from xfleet.measures import without_program_id
from xfleet.run import Run, StepKind
from xfleet.xspace import Mask, Times


@dataclass(frozen=True, eq=False, kw_only=True)
class StepSeries:
    """The steps of one kind in one run, and the stalls among them."""

    run: str
    name: str
    step_ms: float
    overall_ms: float
    steps: Times
    periods: Floats  # In milliseconds, on a median worker.
    is_stall: Mask  # An outlier on half of the workers or more.
    hosts: dict[str, float] = field(default_factory=dict)  # The typical period of each.
    causes: dict[str, float] = field(default_factory=dict)  # Of the stalls, with their costs.
    after_steps: dict[int, int] = field(default_factory=dict)  # For a stall in a step's gap.
    is_main: bool = True
    is_doubted: bool = False
    runs_ahead: bool = False  # Of its ops.
    sizes: list[tuple[int, ...]] = field(default_factory=list)  # Of each step, if it serves.

    @property
    def usual(self) -> Floats:
        return self.periods[~self.is_stall]

    @property
    def stall_ms(self) -> float:
        """What all the stalls add to the overall step."""
        return max(self.overall_ms - float(self.usual.mean()), 0) if self.is_stall.any() else 0

    @property
    def stalls_recur(self) -> bool:
        """Those at the very start are a warm-up."""
        return bool(self.is_stall[self.is_stall.argmin() :].sum() >= thresholds.RECURRING_STALLS)

    @property
    def trusted_stall_ms(self) -> float:
        """One or two may be the machine's doing, unless the profile shows their cause."""
        named = sum(self.causes.values())
        return self.stall_ms if self.stalls_recur or 2 * named > self.stall_ms else named


class ProgramSize(NamedTuple):
    instructions: int
    peak_bytes: int


class Summary(NamedTuple):
    name: str
    framework: str | None
    hosts: list[str]
    series: dict[str, StepSeries]  # By kind of step, the main one first.
    device_kinds: dict[str, int]  # How many workers of each.
    peak_bytes: int  # On the fullest.
    programs: dict[str, ProgramSize]  # That ran, the largest first.
    conclusion: Conclusion | None
    profiler: str | None = None


def summarize(run: Run) -> Summary:
    # By name and not by hash, which differs with the ids and the paths in a module.
    programs: dict[str, ProgramSize] = {}
    for module in (module for module in run.modules if module.has_run):
        name, size = without_program_id(module.name), (module.instructions, module.peak_bytes)
        programs[name] = ProgramSize(*map(max, size, programs.get(name, size)))
    return Summary(
        run.name,
        run.framework,
        hosts=[host.name for host in run.hosts],
        series={kind.name: _series(run, kind) for kind in run.kinds if kind.is_a_step},
        device_kinds=dict(Counter(sorted(device.kind for device in run.trusted_devices))),
        peak_bytes=max((device.peak_bytes or 0 for device in run.trusted_devices), default=0),
        programs=dict(sorted(programs.items(), key=lambda item: (-item[1].instructions, item[0]))),
        conclusion=conclusion(run),
        profiler=run.profiler,
    )


def _series(run: Run, kind: StepKind) -> StepSeries:
    periods = median_periods(kind)
    by_host = medians_by(kind.host_of_row, kind.steps.period_ms).tolist()
    causes, after_steps = Counter[str](), dict[int, int]()
    for stall in (f for f in explain(run) if (f.kind, f.step_name) == (Kind.STALLS, kind.name)):
        causes.update({stall.cause: stall.cost_ms or 0} if stall.cause else {})
        if "after_steps" in (evidence := stall.evidence):
            after_steps |= dict(zip(evidence["steps"], evidence["after_steps"], strict=True))
    return StepSeries(
        run=run.name,
        name=kind.name,
        step_ms=kind.step_ms,
        overall_ms=kind.overall_ms,
        steps=kind.numbers,
        periods=periods,
        is_stall=kind.is_stall & (periods > np.median(periods)),
        hosts=dict(zip(kind.hosts, by_host, strict=True)),
        causes=dict(causes),
        after_steps=after_steps,
        is_main=kind.is_main,
        is_doubted=kind.is_doubted,
        runs_ahead=runs_ahead(run),
        sizes=[*map(tuple, median_sizes(kind).tolist())] if kind.is_serving else [],
    )
