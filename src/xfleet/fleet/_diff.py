"""What changed between two runs."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from xfleet._errors import XfleetError
from xfleet.fleet._matching import match_ops
from xfleet.fleet._op_times import OpTime, load_op_times
from xfleet.fleet._statistics import Estimate, Floats, noise_between, robust_mean
from xfleet.fleet._step_times import StepTimes, caveats, check_run, load_step_times
from xfleet.fleet._stragglers import find_late
from xfleet.fleet._views import Fleet

_CHANCE = 0.01
_SMALLEST_CHANGE = 0.005  # As a share of the step.
_WORTH_NAMING = 0.1  # As a share of the change in step time.
_ABSENT = Estimate(0, 0, 2)


@dataclass(frozen=True)
class OpChange:
    """Times are self time in milliseconds a step."""

    name: str
    module: str | None
    category: str
    change: Literal["slower", "faster", "new", "vanished", "noise"]
    baseline_ms: float
    run_ms: float
    growth_ms: float
    baseline_name: str | None
    """What the op was called in the baseline, if XLA has renumbered it."""


@dataclass(frozen=True)
class Diff:
    """The step times of two runs, and the change in each op."""

    baseline_ms: float
    run_ms: float
    noise_ms: float
    """A change in step time below this may be chance. Infinite with a single step."""
    rows: list[OpChange]
    """The largest growth first."""
    findings: list[str]

    @property
    def percent(self) -> float:
        return 100 * (self.run_ms / self.baseline_ms - 1) if self.baseline_ms else 0.0

    def is_slower_by(self, percent: float) -> bool:
        """Whether the step grew by more than `percent`, and by more than the noise."""
        return self.percent > percent and self.run_ms - self.baseline_ms > self.noise_ms


def diff_runs(fleet: Fleet, baseline: str, run: str) -> Diff:
    """Raises XfleetError if either run is not there, or has no steps."""
    sides = []
    for name in (baseline, run):
        check_run(fleet, name)
        sides.append(times := load_step_times(fleet, name))
        if not len(times.steps):
            raise XfleetError(f"{name} has no steps, so there is no time a step to compare")
    return compare(fleet, *sides)


def compare(fleet: Fleet, before: StepTimes, after: StepTimes) -> Diff:
    old, new, noise = step_change(before, after)
    late = [list(find_late(times)) for times in (before, after)]
    # Where there are stragglers they set the pace, and a mean over all hosts would hide them.
    old_ops, new_ops = (
        load_op_times(fleet, times, hosts or times.hosts, same_hosts=before.hosts == after.hosts)
        for times, hosts in zip((before, after), late, strict=True)
    )
    smallest = _SMALLEST_CHANGE * old
    ops_growth = _compute_ms(new_ops) - _compute_ms(old_ops)
    pairs = [p for p in match_ops(old_ops, new_ops) if not _grew_with_the_ops(*p, ops_growth)]
    rows = [_op_change(*pair, smallest) for pair in pairs]
    rows.sort(key=lambda row: (-row.growth_ms, row.name, row.module or ""))

    diff = Diff(old, new, noise, rows, [])
    diff.findings.append(_verdict(diff, before.run, after.run))
    for times, hosts in zip((before, after), late, strict=True):
        if hosts:
            pace = ", ".join(hosts[:3]) + (", ..." if len(hosts) > 3 else "")
            diff.findings.append(
                f"The op times of {times.run} are those of {pace}, for which the others wait."
            )
        diff.findings.extend(caveats(fleet, times))
    return diff


def step_change(before: StepTimes, after: StepTimes) -> tuple[float, float, float]:
    """The two step times, and the noise between them."""

    def change(old: Floats, new: Floats) -> tuple[float, float, float]:
        one, other = (_step_time(each, before.hosts == after.hosts) for each in (old, new))
        return (
            one.mean,
            other.mean,
            max(noise_between(one, other, _CHANCE), _SMALLEST_CHANGE * one.mean),
        )

    inside, whole = change(before.duration, after.duration), change(before.period, after.period)
    # Time between the steps counts too, if that is where the job has slowed down.
    grew_between = (whole[1] - whole[0]) - (inside[1] - inside[0]) > whole[2]
    return whole if grew_between else inside


def _step_time(values: Floats, same_hosts: bool) -> Estimate:
    time = robust_mean(np.nanmedian(values, axis=0))
    if same_hosts:  # How they differ from one another is then the same in both runs.
        return time
    hosts = np.nanmedian(values, axis=1)
    between_hosts = hosts.std(ddof=1) / math.sqrt(len(hosts)) if len(hosts) > 1 else 0
    return time._replace(error=math.hypot(time.error, between_hosts))


def _compute_ms(ops: list[OpTime]) -> float:
    return sum(op.time.mean for op in ops if op.role == "compute")


def _grew_with_the_ops(old: OpTime | None, new: OpTime | None, ops_growth: float) -> bool:
    """A span around ops gains the gaps between them as they grow, but is not the reason."""
    if not (old and new):
        return False
    return 0 < new.time.mean - old.time.mean < min(new.hidden_ms - old.hidden_ms, ops_growth)


def _op_change(old: OpTime | None, new: OpTime | None, smallest: float) -> OpChange:
    op = new or old
    assert op
    before, after = old.time if old else _ABSENT, new.time if new else _ABSENT
    growth = after.mean - before.mean
    is_real = abs(growth) > max(noise_between(before, after, _CHANCE / 2), smallest)
    return OpChange(
        name=op.name,
        module=op.module or None,
        category=op.category,
        change=(
            "new" if not old
            else "vanished" if not new
            else "noise" if not is_real
            else "slower" if growth > 0
            else "faster"
        ),
        baseline_ms=round(before.mean, 6),
        run_ms=round(after.mean, 6),
        growth_ms=round(growth, 6),
        baseline_name=old.name if old and old.name != op.name else None,
    )  # fmt: skip


def _verdict(diff: Diff, baseline: str, run: str) -> str:
    times = (
        f"A step takes {diff.run_ms:,.2f} ms in {run} against {diff.baseline_ms:,.2f} ms "
        f"in {baseline} ({diff.percent:+.1f}%)"
    )
    growth = diff.run_ms - diff.baseline_ms
    if math.isinf(diff.noise_ms):
        return f"{times}, but there are too few steps to tell that from noise."
    if abs(growth) <= diff.noise_ms:
        return f"{times}, which is within the noise of {diff.noise_ms:,.2f} ms."
    real = [r for r in diff.rows if r.change != "noise" and r.growth_ms / growth > _WORTH_NAMING]
    if not real:
        return f"{times}. No single op or annotation accounts for it."
    top = real[0 if growth > 0 else -1]
    return f"{times}. The largest change is in {top.name}: {top.growth_ms:+,.2f} ms."
