"""Where the time of one kind of step goes. Each kind of finding is a function of this."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, TypeVar

from xfleet.fleet._caveats import framework_of
from xfleet.fleet._holdups import Verdict, examine
from xfleet.fleet._kinds import StepKind, kinds_of
from xfleet.fleet._op_sums import sum_ops
from xfleet.fleet._run_data import RunData
from xfleet.lockstep import Kind
from xfleet.measures import WHOLE_CAPTURE, Role
from xfleet.words import ms, step_called

T = TypeVar("T")
K = TypeVar("K")

# A kind of step besides the main one is explained if it has this share of the longest one's time.
_LEAST_SHARE_OF_LONGEST = 0.2
_LEAST_SHARE = 0.05  # Of a step. What costs less is no finding.
_STEP = "run, host, device, step_name, step"


# The step that shows a part is the earliest of equals, and no stall unless the part is of one.
_PARTS = f"""
    SELECT run, step_name, host, is_outlier, part, activity, cause, detail, p.source,
           sum(time_ps) / 1e9 AS ms,
           arg_max(step, if(is_stall AND NOT is_outlier, -1, time_ps)::HUGEINT * {2**63} - step)
               AS step
    FROM step_parts AS p JOIN counted USING ({_STEP}) GROUP BY ALL ORDER BY ALL
"""
_SAMPLES = """
    SELECT run, step_name, host, count(*) FILTER (NOT is_outlier) AS usual
    FROM counted GROUP BY ALL
"""
_FACTS = """
    SELECT run, module, name, min(scope) AS scope, min(source) AS source,
           min(source_from) AS source_from, min(bound) AS bound,
           round(sum((efficiency * total_ps)::HUGEINT) / sum(total_ps), 4) AS efficiency,
           sum(flops) / nullif(sum(self_ps), 0) * 1e9 AS flops_a_ms,
           sum(bytes_accessed) / nullif(sum(self_ps), 0) * 1e9 AS bytes_a_ms,
           sum(flops) / nullif(sum(total_ps), 0) * 1e12 AS flops_a_second,
           sum(bytes_accessed) / sum(executions) AS bytes_each
    FROM ops SEMI JOIN (SELECT DISTINCT run, host, device FROM counted) USING (run, host, device)
    GROUP BY run, module, name
"""


class Part(NamedTuple):
    """As in the view `step_parts`, but added up over one host's steps."""

    host: str
    is_outlier: bool
    part: str
    activity: str | None
    cause: str | None
    detail: str | None
    source: str | None
    ms: float
    step: int  # In which it is longest.


class OpCost(NamedTuple):
    """Times are a step, on one worker."""

    module: str | None
    name: str
    role: str
    exposed_ms: float
    self_ms: float
    usual_ms: float  # Exposed, in the steps that are no outliers.
    step: int
    scope: str | None = None
    source: str | None = None
    source_from: str | None = None
    bound: str | None = None
    efficiency: float | None = None
    flops_a_ms: float | None = None  # Of self time.
    bytes_a_ms: float | None = None
    flops_a_second: float | None = None
    bytes_each: float | None = None


class StepSummary:
    def __init__(self, run: RunData, kind: StepKind) -> None:
        self.run, self.kind = run, kind
        self.framework = framework_of(run)
        self.parts = self.records(_PARTS, Part)

    def records(self, query: str, record: Callable[..., T]) -> list[T]:
        """Its rows of a query that has the columns `run` and `step_name`."""
        return [
            record(**row) for row in self.run.rows(query) if row.pop("step_name") == self.kind.name
        ]

    @cached_property
    def verdicts(self) -> list[Verdict]:
        examination = self.run.once(examine)
        return examination.verdicts if examination and examination.kind == self.kind else []

    @property
    def steady_verdicts(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.kind != Kind.STALLS]

    @property
    def slow_hosts(self) -> set[str]:
        return {host for each in self.verdicts if each.kind == Kind.HOST for host in each.hosts}

    @cached_property
    def usual_parts(self) -> list[Part]:
        """In milliseconds a step, without the outliers and the slow hosts: those have findings."""
        slow = self.slow_hosts
        samples = sum(n for host, n in self._usual_samples.items() if host not in slow)
        return [
            part._replace(ms=part.ms / samples)
            for part in self.parts
            if not part.is_outlier and part.host not in slow
        ]

    def usual_ms(self, part: str) -> float:
        return sum(each.ms for each in self.usual_parts if each.part == part)

    @cached_property
    def ops(self) -> list[OpCost]:
        """Ops that run side by side share the time, so each role adds up to at most its part."""
        facts = {(row.pop("module"), row.pop("name")): row for row in self.run.rows(_FACTS)}
        totals = self.run.once(sum_ops)[self.kind.name].totals
        ops = [OpCost(**total._asdict(), **facts.get(total[:2], {})) for total in totals]
        scaled: list[OpCost] = []
        for role in (Role.COMPUTE, Role.COLLECTIVE, Role.TRANSFER):
            some = [op for op in ops if op.role == role]
            in_all = sum(part.ms for part in self.parts if part.part == role) / self.kind.samples
            exposed = _factor([op.exposed_ms for op in some], self.kind.samples, in_all)
            samples = sum(self._usual_samples.values())
            usual = _factor([op.usual_ms for op in some], samples, self.usual_ms(role))
            scaled += (
                op._replace(
                    exposed_ms=op.exposed_ms * exposed,
                    self_ms=op.self_ms / self.kind.samples,
                    usual_ms=op.usual_ms * usual,
                )
                for op in some
            )
        return scaled

    @cached_property
    def _usual_samples(self) -> dict[str, int]:
        return dict(self.records(_SAMPLES, lambda host, usual: (host, usual)))

    def of_a_step(self, cost_ms: float) -> str:
        """As in "3.2 ms of each `train` step (12%)"."""
        step = f"{'the' if self.kind.steps == 1 else 'each'} {step_called(self.kind.name)}"
        step = "the capture" if self.is_whole_capture else step
        return f"{ms(cost_ms)} of {step} ({self.share_of(cost_ms):.0%})"

    def matters(self, cost_ms: float) -> bool:
        """One long stall does not make the rest of a step any less worth knowing."""
        return cost_ms > _LEAST_SHARE * min(self.kind.step_ms, self.kind.overall_ms)

    def share_of(self, cost_ms: float) -> float:
        return cost_ms / self.kind.overall_ms if self.kind.overall_ms else 0.0

    @property
    def is_whole_capture(self) -> bool:
        return self.kind.name == WHOLE_CAPTURE


def summaries_of(run: RunData) -> list[StepSummary]:
    """Of the kinds of step that are worth explaining, the one that stands for the run first."""
    kinds = [kind for kind in kinds_of(run) if not (kind.is_doubted or kind.is_old)]
    hosts = max((kind.hosts for kind in kinds), default=0)
    if whole := [k for k in kinds if k.name == WHOLE_CAPTURE and 2 * k.hosts > hosts]:
        return [StepSummary(run, whole[0])]
    kinds = [kind for kind in kinds if kind.name != WHOLE_CAPTURE]
    least_ms = _LEAST_SHARE_OF_LONGEST * max((k.steps * k.overall_ms for k in kinds), default=0)
    return [StepSummary(run, k) for k in kinds if k.is_main or k.steps * k.overall_ms > least_ms]


def ranked(amounts: Iterable[tuple[K, float]]) -> list[tuple[K, float]]:
    """The total of each key, the largest first."""
    totals: dict[K, float] = defaultdict(float)
    for key, amount in amounts:
        totals[key] += amount
    return sorted(totals.items(), key=lambda item: -item[1])


def _factor(totals: list[float], samples: int, most_ms: float) -> float:
    """Turns totals into means, which come to no more than `most_ms`."""
    return min(1 / samples, most_ms / sum(totals)) if sum(totals) else 0.0
