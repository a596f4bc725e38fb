"""The steps of one kind in one run, and the stalls among them."""

import math
from typing import NamedTuple

import numpy as np

from xfleet.fleet._caveats import runs_ahead
from xfleet.fleet._kinds import StepKind
from xfleet.fleet._run_data import RunData
from xfleet.fleet._statistics import Mean
from xfleet.lockstep import Floats
from xfleet.store import Views
from xfleet.xspace import Mask, Times

RECURRING = 3  # Stalls.
_TRIM = 0.2

_PERIODS = """
    SELECT run, step_name, step, median(period_ps) / 1e9 AS ms,
           bool_or(is_stall) AS is_stall
    FROM counted GROUP BY ALL ORDER BY step
"""
_HOSTS = """
    SELECT run, step_name, host, median(period_ps) / 1e9 AS ms FROM counted GROUP BY ALL
    ORDER BY host
"""
_CAUSES = """
    SELECT cause, cost_ms FROM findings
    WHERE run = $run AND step_name = $kind AND kind = 'outlier_step' AND cause IS NOT NULL
    ORDER BY rank
"""


class StepSeries(NamedTuple):
    run: RunData
    kind: StepKind
    steps: Times
    periods: Floats  # In milliseconds, on a median worker.
    is_stall: Mask
    hosts: dict[str, float]  # The typical period of each.
    causes: dict[str, float]  # Of the stalls, with what each costs a step.
    runs_ahead: bool = False  # Of its ops.

    @property
    def usual(self) -> Floats:
        return self.periods[~self.is_stall]

    @property
    def stall_ms(self) -> float:
        """What all the stalls add to the overall step."""
        return max(self.kind.overall_ms - float(self.usual.mean()), 0) * bool(self.is_stall.any())

    @property
    def stalls_recur(self) -> bool:
        """Those at the very start are a warm-up."""
        return bool(self.is_stall[self.is_stall.argmin() :].sum() >= RECURRING)

    @property
    def counted_stall_ms(self) -> float:
        """One or two may be the machine's doing, unless the profile shows their cause."""
        named = sum(self.causes.values())
        return self.stall_ms if self.stalls_recur or 2 * named > self.stall_ms else named

    def stalls_as_often_as(self, other: "StepSeries") -> bool:
        """Whether both stall for one reason, at rates that differ only by what a capture caught."""
        if not (self.is_stall.any() and other.is_stall.any()):
            return False
        if (self.causes or other.causes) and not self.causes.keys() & other.causes.keys():
            return False
        intervals = [np.diff(each.steps[each.is_stall]) for each in (self, other)]
        if all(map(len, intervals)) and not any(np.ptp(each) for each in intervals):
            return bool(intervals[0][0] == intervals[1][0])
        apart = abs(self.is_stall.mean() - other.is_stall.mean())
        return bool(apart <= sum(1.001 / size for size in {len(self.steps), len(other.steps)}))

    def overall_ms(self, other: "StepSeries") -> float:
        """With the stalls that count, as often as the two have them together if they are alike."""
        stall_ms = self.counted_stall_ms
        if self.stalls_as_often_as(other) and (stall_ms or other.counted_stall_ms):
            rate = np.append(self.is_stall, other.is_stall).mean()
            stall_ms = self.stall_ms * float(rate / self.is_stall.mean())
        return self.kind.overall_ms - self.stall_ms + stall_ms

    def typical(self, other: "StepSeries") -> Mean:
        """Of the logarithms, so that a slower run is no noisier for being slower."""
        return self._among_hosts(Mean.of(_log(self.usual), _TRIM), other)

    def overall(self, other: "StepSeries") -> Mean:
        """Likewise, with the noise as a share of the overall step."""
        overall_ms = self.overall_ms(other) or 1
        mean, share = Mean.of(_log(self.usual)), min(self.usual.mean() / overall_ms, 1)
        mean = mean._replace(error=mean.error * share, variance=mean.variance * share**2)
        if self.stalls_as_often_as(other):
            lengths = Mean.of(_log(self.periods[self.is_stall]))
            mean = mean.with_error(lengths.error * (1 - share))
        return self._among_hosts(mean, other)

    def _among_hosts(self, mean: Mean, other: "StepSeries") -> Mean:
        """How the hosts differ is noise, unless the other run has the same ones."""
        if len(self.hosts) < 2 or self.hosts.keys() == other.hosts.keys():
            return mean
        hosts = _log(np.array([*self.hosts.values()]))
        return mean.with_error(hosts.std(ddof=1) / math.sqrt(len(hosts)))


def load_series(views: Views, run: RunData, kind: StepKind) -> StepSeries:
    rows, hosts = (
        [row for row in run.rows(query) if row["step_name"] == kind.name]
        for query in (_PERIODS, _HOSTS)
    )
    steps, periods, is_stall = (
        np.array([row[n] for row in rows]) for n in ("step", "ms", "is_stall")
    )
    is_stall &= periods > np.median(periods)
    causes = views.rows(_CAUSES, run=run.name, kind=kind.name) if is_stall.any() else []
    return StepSeries(
        run,
        kind,
        steps,
        periods,
        is_stall,
        {row["host"]: row["ms"] for row in hosts},
        {row["cause"]: row["cost_ms"] for row in causes},
        runs_ahead(run),
    )


def _log(ms: Floats) -> Floats:
    return np.log(np.maximum(ms, 1e-9))
