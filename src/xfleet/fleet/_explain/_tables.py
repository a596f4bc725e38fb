"""The tables that explain a run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from xfleet.fleet._explain._doubts import doubts
from xfleet.fleet._explain._finding import Finding
from xfleet.fleet._explain._holdups import holdups, holdups_and_outliers
from xfleet.fleet._explain._idle import host_bound, host_work
from xfleet.fleet._explain._memory import memory
from xfleet.fleet._explain._ops import costly_ops
from xfleet.fleet._explain._summary import OpCost, StepSummary, ranked, summaries_of
from xfleet.fleet._explain._waits import collectives, transfers
from xfleet.fleet._kinds import main_kind_of
from xfleet.fleet._run_data import RunData
from xfleet.measures import IDLE, Role, scope_path
from xfleet.tables import FLOAT, INTEGER, RUN_VIEW, TEXT, TEXTS, Column, Columns, Table, by_column

# To add a kind of finding, write its function and list it here.
FINDERS: list[Callable[[StepSummary], Iterable[Finding]]] = [
    holdups_and_outliers,
    host_bound,
    transfers,
    collectives,
    costly_ops,
]

_LEAST_SHARE_COSTED = 0.5  # Of the compute time, for a run's FLOP utilisation to mean anything.
_PEAKS = """
    SELECT run, min(peak_flops) AS flops, min(peak_bytes_per_second) AS bandwidth
    FROM stored.devices SEMI JOIN counted USING (run, host, device)
    GROUP BY run HAVING min(peak_flops) = max(peak_flops) AND count(peak_flops) = count(*)
"""

_STEP_NAME = Column("step_name", TEXT, "The kind of step that it is about")
_COST = Column("cost_ms", FLOAT, "What it costs a step")
_SHARE = Column("share", FLOAT, "That as a share of the overall step, from 0 to 1")


def findings_of(run: RunData) -> list[Finding]:
    """In the order of their ranks. Call it through `run.once`."""
    summaries = run.once(summaries_of)
    found = [_priced(f, each) for each in summaries for find in FINDERS for f in find(each)]
    if (main := main_kind_of(run)) and main.is_old:  # Its rows still show who is late.
        found += (_priced(f, old) for old in [StepSummary(run, main)] for f in holdups(old))
    found.sort(key=lambda finding: -(finding.cost_ms or 0))
    return [*found, *memory(run), *doubts(run, summaries)]


def _findings(run: RunData) -> Iterator[Columns]:
    found = run.once(findings_of)
    yield {**by_column(found, FINDINGS.columns[:-1]), "rank": list(range(1, len(found) + 1))}


def _priced(finding: Finding, summary: StepSummary) -> Finding:
    cost = finding.cost_ms or 0
    return replace(
        finding,
        cost_ms=round(cost, 6),
        share=round(summary.share_of(cost), 6),
        step_name=summary.kind.name,
        step=None if summary.is_whole_capture else finding.step,
    )


FINDINGS = Table(
    name="findings",
    version=3,
    row="Something that slows a run down, or a reason to doubt that",
    columns=[
        Column("kind", TEXT, "See [Explain](explain.md#the-findings)"),
        _COST,
        _SHARE,
        Column("hosts", TEXTS, "Those that it is about. Empty means all."),
        Column("device", TEXT, "If it is about one"),
        Column("cause", TEXT, "An op or an annotation"),
        Column("step", INTEGER, "Where it shows best"),
        Column("confidence", TEXT, "`firm` or `tentative`"),
        Column("text", TEXT, "What was found, with the evidence"),
        Column("advice", TEXT, "What to try"),
        _STEP_NAME,
        Column("scope", TEXT, "The scope that it is about. `layer*` stands for like layers."),
        Column("source", TEXT, "The line of code to look at"),
        Column("rank", INTEGER, "From 1, the costliest first. Those with no cost come last."),
    ],
    build=_findings,
    view=RUN_VIEW + " ORDER BY run, rank",
)


def _budgets(run: RunData) -> Iterator[Columns]:
    for summary in run.once(summaries_of):
        totals = ranked(((p.part, p.activity), p.ms / summary.kind.samples) for p in summary.parts)
        causes = [
            host_work([p for p in summary.parts if p.activity == activity]).cause
            if part == IDLE
            else None
            for (part, activity), _ in totals
        ]
        yield {
            "step_name": [summary.kind.name] * len(totals),
            "part": [part for (part, _), _ in totals],
            "activity": [activity for (_, activity), _ in totals],
            "cause": causes,
            "cost_ms": [round(cost, 6) for _, cost in totals],
            "share": [round(summary.share_of(cost), 6) for _, cost in totals],
        }


BUDGETS = Table(
    name="budgets",
    version=1,
    row="A part of a run's overall step. The parts add up to it",
    columns=[
        _STEP_NAME,
        Column("part", TEXT, "`compute`, `collective`, `transfer` or `idle`"),
        Column("activity", TEXT, "For `idle`, what the host was doing"),
        Column("cause", TEXT, "Where it did most of that"),
        _COST,
        _SHARE,
    ],
    build=_budgets,
    view=RUN_VIEW,
)


def _totals(
    name: str, keys_of: Callable[[OpCost], Iterable[str]], run: RunData
) -> Iterator[Columns]:
    for summary in run.once(summaries_of):
        groups: dict[str, list[OpCost]] = defaultdict(list)
        for op in summary.ops:
            for key in keys_of(op):
                groups[key].append(op)
        costs = [sum(op.exposed_ms for op in ops) for ops in groups.values()]
        yield {
            "step_name": [summary.kind.name] * len(groups),
            name: list(groups),
            "cost_ms": [round(cost, 6) for cost in costs],
            "share": [round(summary.share_of(cost), 6) for cost in costs],
            "ops": list(map(len, groups.values())),
            "flops": [_known((op.flops_a_ms, op) for op in ops) for ops in groups.values()],
            "bytes_accessed": [
                _known((op.bytes_a_ms, op) for op in ops) for ops in groups.values()
            ],
            "top_op": [max(ops, key=lambda op: op.exposed_ms).name for ops in groups.values()],
        }


def _known(rates: Iterable[tuple[float | None, OpCost]]) -> float | None:
    """A step's total over the ops that have a rate, if any has."""
    amounts = [rate * op.self_ms for rate, op in rates if rate is not None]
    return float(round(sum(amounts))) if amounts else None


def _enclosing_scopes(op: OpCost) -> list[str]:
    path = scope_path(op.scope)
    return ["/".join(path[: depth + 1]) for depth in range(len(path))]


_TOTALS = [
    _COST,
    _SHARE,
    Column("ops", INTEGER, "How many ops it has"),
    Column("flops", FLOAT, "In a step, on one device, of the ops whose cost is known"),
    Column("bytes_accessed", FLOAT, "Likewise"),
    Column("top_op", TEXT, "Its costliest op"),
]
SCOPES = Table(
    name="scopes",
    version=1,
    row="A scope of a run, with all that is inside it, forward and backward",
    columns=[_STEP_NAME, Column("scope", TEXT, "Such as `layer3`, or `layer3/attn`"), *_TOTALS],
    build=partial(_totals, "scope", _enclosing_scopes),
    view=RUN_VIEW,
)
SOURCES = Table(
    name="sources",
    version=1,
    row="A line of a run's code, with all the ops that come from it",
    columns=[_STEP_NAME, Column("source", TEXT, "As `file:line`"), *_TOTALS],
    build=partial(_totals, "source", lambda op: filter(None, [op.source])),
    view=RUN_VIEW,
)


def peaks_of(run: RunData) -> tuple[float | None, float | None]:
    """The FLOPs and the bytes a second of its devices, if they are known and alike."""
    return next(((row["flops"], row["bandwidth"]) for row in run.rows(_PEAKS)), (None, None))


def flop_utilization(run: RunData) -> float | None:
    """None unless the devices have one known peak, and most of the compute has a known cost."""
    summaries, (peak, _) = run.once(summaries_of), peaks_of(run)
    if not (summaries and peak and (step_ms := summaries[0].kind.overall_ms)):
        return None
    ops = [op for op in summaries[0].ops if op.role == Role.COMPUTE]
    costed_ms = sum(op.self_ms for op in ops if op.flops_a_ms is not None)
    if costed_ms <= _LEAST_SHARE_COSTED * sum(op.self_ms for op in ops):
        return None
    flops = _known((op.flops_a_ms, op) for op in ops) or 0
    return float(f"{flops / (step_ms / 1e3) / peak:.4g}")
