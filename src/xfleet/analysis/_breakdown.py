"""Where the time of a step goes: by part, by op, by scope and by line."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xfleet import thresholds
from xfleet.analysis._fix import Change, Fix, Selection
from xfleet.analysis._layers import enclosing_scopes
from xfleet.analysis._op_times import OpCost, op_times
from xfleet.analysis._parts import host_work
from xfleet.analysis._statistics import ranked
from xfleet.analysis._stragglers import usual_rows
from xfleet.measures import BUSY_ROLES, IDLE, MATRIX_FAMILIES, Family, Role, is_believable
from xfleet.run import Op, Part, Run, StepKind, per_run

_EXPOSED_TIMES = "exposed_ms", "stalled_ms", "most_ms"


class Breakdown(NamedTuple):
    """One kind of step. Times are milliseconds a step, as means over the workers."""

    kind: StepKind
    slow_hosts: list[str]
    usual_parts: list[Part]  # Without the outliers and the slow hosts.
    ops: list[OpCost]  # Those that run side by side share the time, to fit in their part.

    @property
    def compute_ops(self) -> list[OpCost]:
        return [cost for cost in self.ops if cost.op.role == Role.COMPUTE]

    def usual_ms(self, part: str) -> float:
        return sum(each.ms for each in self.usual_parts if each.part == part)

    def change(self, selection: Selection, factor: float = 0) -> Change:
        """It spares what the stalls and the slow hosts have besides, which is their findings'."""
        late = [worker for worker in self.kind.workers if worker.host in self.slow_hosts]
        peers = sorted({*self.kind.workers} - {*late}) if late else []
        return Change(selection, factor, "usual", self.kind.name, late=late, peers=peers)

    def gone(self, part: Role, cost_ms: float) -> Fix:
        return Fix("gone", [self.change(Selection([part]))], cost_ms)

    def matters(self, cost_ms: float) -> bool:
        """One long stall does not make the rest of a step any less worth knowing."""
        return cost_ms > thresholds.SMALLEST_FINDING * min(self.kind.step_ms, self.kind.overall_ms)


@dataclass(frozen=True)
class BudgetPart:
    """A part of an overall step, as a mean over the workers: a row of the view `budgets`."""

    step_name: str
    """The kind of step."""
    part: str
    """`compute`, `collective`, `transfer` or `idle`."""
    activity: str | None
    """For `idle`, what the host was doing."""
    cause: str | None
    """The span with the largest part in that."""
    cause_ms: float | None
    """That span's own part of `cost_ms`."""
    cost_ms: float
    """Its time in a step."""
    share: float
    """That as a share of the overall step, from 0 to 1."""


class Total(NamedTuple):
    """A row of the view `scopes` or `sources`."""

    step_name: str
    name: str
    cost_ms: float
    share: float
    ops: int
    flops: float | None
    bytes_accessed: float | None
    top_op: str


@per_run
def breakdowns(run: Run) -> list[Breakdown]:
    """Of the kinds of step that are worth explaining, the one that stands for the run first."""
    kinds = [kind for kind in run.kinds if not (kind.is_doubted or kind.lacks_parts)]
    hosts = max((len(kind.hosts) for kind in kinds), default=0)
    if whole := [k for k in kinds if k.is_whole_capture and 2 * len(k.hosts) > hosts]:
        return [breakdown(run, whole[0])]
    times = {kind: kind.count * kind.overall_ms for kind in kinds if kind.is_a_step}
    least_ms = thresholds.SMALLEST_OTHER_KIND * max(times.values(), default=0)
    chosen = (k for k, ms in times.items() if k.is_main or k.is_serving or ms > least_ms)
    return [breakdown(run, kind) for kind in chosen]


def breakdown(run: Run, kind: StepKind) -> Breakdown:
    is_usual, slow = usual_rows(run, kind)
    samples = max(int(is_usual.sum()), 1)
    usual_parts = [
        part._replace(ms=part.ms / samples)
        for part in kind.parts
        if not part.is_outlier and part.worker.host not in slow
    ]
    ops: list[OpCost] = []
    for role in BUSY_ROLES:
        costs = [cost for cost in op_times(run)[kind.name].costs if cost.op.role == role]
        in_all_ms = sum(part.ms for part in kind.parts if part.part == role) / kind.samples
        usual_ms = sum(part.ms for part in usual_parts if part.part == role)
        exposed = 1 if kind.lacks_parts else _to_fit([c.exposed_ms for c in costs], in_all_ms)
        usual = _to_fit([cost.usual_ms for cost in costs], usual_ms)
        for cost in costs:
            fitted = {name: getattr(cost, name) * exposed for name in _EXPOSED_TIMES}
            ops.append(cost._replace(**fitted, usual_ms=cost.usual_ms * usual))
    return Breakdown(kind, slow, usual_parts, ops)


def _to_fit(amounts: Sequence[float], most: float) -> float:
    return min(1, most / sum(amounts)) if sum(amounts) else 0.0


def budget(run: Run) -> Iterator[BudgetPart]:
    """For each kind of step that is explained, parts that add up to its overall step."""
    for kind in (each.kind for each in breakdowns(run)):
        totals = ranked(((p.part, p.activity), p.ms / kind.samples) for p in kind.parts)
        for (part, activity), ms in totals:
            cause, cause_ms = None, None
            parts = [each for each in kind.parts if each.activity == activity]
            if part == IDLE and (span := host_work(parts, kind.samples).cause):
                cause, cause_ms = span.name, round(span.ms, 6)
            cost_ms, share = round(ms, 6), round(kind.share_of(ms), 6)
            yield BudgetPart(kind.name, part, activity, cause, cause_ms, cost_ms, share)


def scopes(run: Run) -> Iterator[Total]:
    return _totals(run, lambda op: enclosing_scopes(op.path))


def sources(run: Run) -> Iterator[Total]:
    return _totals(run, lambda op: [op.source] if op.source else [])


def _totals(run: Run, names_of: Callable[[Op], Iterable[str]]) -> Iterator[Total]:
    for kind, _, _, ops in breakdowns(run):
        groups: dict[str, list[OpCost]] = defaultdict(list)
        for cost in ops:
            for name in names_of(cost.op):
                groups[name].append(cost)
        for name, costs in groups.items():
            ms = sum(cost.exposed_ms for cost in costs)
            cost_ms, share = round(ms, 6), round(kind.share_of(ms), 6)
            flops = _in_a_step(costs, lambda op: op.flops)
            accessed = _in_a_step(costs, lambda op: op.bytes_accessed)
            top_op = max(costs, key=lambda cost: cost.exposed_ms).op.name
            yield Total(kind.name, name, cost_ms, share, len(costs), flops, accessed, top_op)


def _in_a_step(costs: Iterable[OpCost], amount_of: Callable[[Op], float | None]) -> float | None:
    """The total over the ops whose amount is known, if any is."""
    amounts = [
        amount * cost.self_ms / cost.op.self_ms
        for cost in costs
        if cost.op.self_ms and (amount := amount_of(cost.op)) is not None
    ]
    return float(round(sum(amounts))) if amounts else None


def peaks(run: Run) -> tuple[float | None, float | None]:
    """The FLOPs and the bytes a second of its devices, if they are known and alike."""
    flops = {device.peak_flops for device in run.trusted_devices}
    if len(flops) != 1 or None in flops:
        return None, None
    bandwidths = (device.peak_bytes_per_second for device in run.trusted_devices)
    return flops.pop(), min(filter(None, bandwidths), default=None)


def costed_share(run: Run) -> float | None:
    """Of the time in which ops compute: that of the ops whose cost is known."""
    costs = _computing(run)
    costed_ms = sum(cost.self_ms for cost in costs if _is_costed(cost.op))
    return round(costed_ms / sum(cost.self_ms for cost in costs), 4) if costs else None


@per_run
def _computing(run: Run) -> list[OpCost]:
    return [cost for step in breakdowns(run)[:1] for cost in step.compute_ops if cost.self_ms]


@per_run
def past_their_peak(run: Run) -> list[OpCost]:
    """Ops that seem faster than their device can be. Either its peak or their FLOPs are wrong."""

    def is_too_fast(op: Op) -> bool:
        is_convolution = op.family == Family.CONVOLUTION
        return op.total_ms > 0 and not is_believable(
            op.computing_ms or 0, 0, op.total_ms, is_convolution
        )

    costs = [cost for cost in _computing(run) if is_too_fast(cost.op)]
    claimed_ms = sum(c.self_ms * (c.op.computing_ms or 0) / c.op.total_ms for c in costs)
    least_ms = thresholds.SMALLEST_FINDING * sum(cost.self_ms for cost in _computing(run))
    return costs if claimed_ms > least_ms else []


def _is_costed(op: Op) -> bool:
    """Of a call that is bound by memory, the bytes say all."""
    is_by_bytes = op.is_call and op.family not in MATRIX_FAMILIES
    return op.flops is not None or (is_by_bytes and op.bytes_accessed is not None)


def flop_utilization(run: Run) -> float | None:
    """None unless the devices have one known peak, and most of the compute has a known cost.

    Matrix work counts against the peak of its type. What is only computed again does not count.
    """
    peak, _ = peaks(run)
    if not peak or (costed_share(run) or 0) <= thresholds.LEAST_COSTED_COMPUTE:
        return None
    costs = _computing(run)
    no_peak_ms = sum(c.self_ms for c in costs if c.op.math and c.op.flops and not c.op.computing_ms)
    least_ms = thresholds.SMALLEST_FINDING * sum(cost.self_ms for cost in costs)
    if no_peak_ms > least_ms or past_their_peak(run):
        return None

    def flops_in_16_bits(op: Op) -> float | None:
        return op.computing_ms / 1e3 * peak if op.math and op.computing_ms else op.flops

    useful = (cost for cost in costs if not cost.op.is_recomputed)
    flops, step_ms = _in_a_step(useful, flops_in_16_bits) or 0, breakdowns(run)[0].kind.overall_ms
    return float(f"{flops / (step_ms / 1e3) / peak:.4g}") if step_ms else None
