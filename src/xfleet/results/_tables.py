"""The tables of a whole run, and the list of every table that a folder can have."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from xfleet import UsageError, analysis, heap, tables
from xfleet.measures import DEVICES, PROFILE_TABLES, PROFILE_VIEWS
from xfleet.models import ESTIMATES, REPLAYS
from xfleet.nodes import NODES
from xfleet.run import Run
from xfleet.store import FILES
from xfleet.tables import BOOLEAN, BYTES, FLOAT, INTEGER, TEXT, TEXT_BY_TEXT, TEXTS, Column, Table
from xfleet.trace import EVENTS
from xfleet.wording import worded

_RUN_VIEW = "SELECT * EXCLUDE (path, commit_id, host) FROM {rows}"

_STEP_NAME = Column("step_name", TEXT, "The kind of step that it is about")
_COST = Column("cost_ms", FLOAT, "Its time in a step, as a mean over the workers")
_SHARE = Column("share", FLOAT, "`cost_ms` as a share of the overall step, from 0 to 1")
_STEPS = Column("steps", INTEGER, "How many trusted steps it has")
_STEP_MS = Column("step_ms", FLOAT, "The typical step: the median period")
_OVERALL_MS = Column("overall_ms", FLOAT, "The overall step: the mean period, stalls included")
_OFFSET = Column("clock_offset_ps", INTEGER, "How far its clock is ahead of the first host's")


def _table(
    name: str,
    version: int,
    row: str,
    records: Callable[[Run], Iterable[Any]],
    columns: list[Column],
    view: str | None = _RUN_VIEW,
) -> Table[Run]:
    """One whose `records` have an attribute or a key for each column."""

    def build(run: Run) -> Iterator[tables.Columns]:
        yield tables.by_column(list(records(run)), columns)

    return Table(name=name, version=version, row=row, columns=columns, build=build, view=view)


def _run(run: Run) -> Iterator[dict[str, Any]]:
    main, lockstep = run.main_kind, analysis.lockstep_of(run)
    yield {
        "job": analysis.job_of(run),
        "hosts": len(run.hosts),
        "devices": run.accelerators,
        "steps": main.count if main else 0,
        "step_name": main and main.name,
        "step_ms": main and main.step_ms,
        "overall_ms": main and main.overall_ms,
        "balanced_ms": lockstep and lockstep.balanced_ms,
        "tags": sorted(run.tags.items()),
        "wall_clock_ns": run.wall_clock_ns,
        "flop_utilization": analysis.flop_utilization(run),
        "costed_share": analysis.costed_share(run),
    }


RUNS = _table(
    "runs",
    6,
    "A run of profiles",
    _run,
    [
        Column("job", TEXT, "Its tag `job`, else a name from its parent folder and its program"),
        Column("hosts", INTEGER, "How many of its profiles could be read"),
        Column("devices", INTEGER, "How many accelerators ran ops"),
        _STEPS,
        Column("step_name", TEXT, "Its main kind of step, which these figures are about"),
        _STEP_MS,
        _OVERALL_MS,
        Column("balanced_ms", FLOAT, "The step with its work spread evenly, if collectives match"),
        Column("tags", TEXT_BY_TEXT, "Its tags, from `--tag`"),
        Column("wall_clock_ns", INTEGER, "When its first host began to record, since the epoch"),
        Column("flop_utilization", FLOAT, "The FLOPs of a step, as a share of its devices' peak"),
        Column("costed_share", FLOAT, "The share of its compute time whose cost is known"),
    ],
)


def _step_kinds(run: Run) -> Iterator[dict[str, Any]]:
    for kind in run.kinds:
        spread_ms = kind.spread_ms if kind.samples > 1 else None
        times = {"step_ms": kind.step_ms, "overall_ms": kind.overall_ms, "spread_ms": spread_ms}
        yield {
            "step_name": kind.name,
            "is_main_kind": kind.is_main,
            "steps": kind.count,
            **times,
            "tokens_per_second": kind.tokens_per_second,
            "top_gain_ms": analysis.top_gain_ms(run, analysis.explain(run), kind.name),
        }


STEP_KINDS = _table(
    "step_kinds",
    5,
    "A kind of step in a run",
    _step_kinds,
    [
        Column("step_name", TEXT, "Such as `train` or `eval`"),
        Column("is_main_kind", BOOLEAN, "Whether `steps`, `step_ops` and `runs` are about it"),
        _STEPS,
        _STEP_MS,
        _OVERALL_MS,
        Column("spread_ms", FLOAT, "A standard deviation of the periods, from their quartiles"),
        Column("tokens_per_second", FLOAT, "For serving steps: a worker's, while it runs these"),
        Column("top_gain_ms", FLOAT, "The most that fixing its top three findings together gains"),
    ],
)

STEP_JOINS = _table(
    "step_joins",
    2,
    "A kind of step on a host, and how it fits in with the rest of its run",
    lambda run: run.joins,
    [
        Column("its_host", TEXT, "The host"),
        Column("step_name", TEXT, "The kind. Null for rows of format 1."),
        Column("shift", INTEGER, "What is added to the host's step numbers, to match the others'"),
        Column("main_kind", TEXT, "The run's main kind"),
    ],
    view="SELECT run, its_host AS host, step_name, shift, main_kind FROM {rows}",
)


def _findings(run: Run) -> Iterator[dict[str, Any]]:
    for finding in map(worded, analysis.explain(run)):
        yield vars(finding) | {"evidence": json.dumps(finding.evidence, ensure_ascii=False)}


FINDINGS = _table(
    "findings",
    9,
    "Something that slows a run down, or a reason to doubt that",
    _findings,
    [
        Column("kind", TEXT, "See [Explain](explain.md#the-findings)"),
        Column("cost_ms", FLOAT, "What it adds to an overall step"),
        _SHARE,
        Column("hosts", TEXTS, "The hosts that it is about. Empty means all."),
        Column("device", TEXT, "The device, if it is about one"),
        Column("cause", TEXT, "The op or annotation with the largest part in it"),
        Column("step", INTEGER, "The step in which it shows best, or after which a stall comes"),
        Column("confidence", TEXT, "`firm` or `tentative`"),
        Column("text", TEXT, "What was found, in a few sentences"),
        Column("advice", TEXT, "What to try. Empty if the evidence supports nothing specific."),
        _STEP_NAME,
        Column("scope", TEXT, "The scope that it is about. `layer*` stands for similar layers."),
        Column("source", TEXT, "The line of code to look at"),
        Column("rank", INTEGER, "From 1: by gain, or by cost where the gain is not known"),
        Column("id", TEXT, "Unique in its run, and the same in another run with that problem"),
        Column("reason", TEXT, "A [stable code](explain.md#reasons), such as `launches`"),
        Column("gain_ms", FLOAT, "The most that fixing only this would save a step, if known"),
        Column("evidence", TEXT, "JSON, with every number of `text`, and the own time of `cause`"),
    ],
    view=f"{_RUN_VIEW} ORDER BY run, rank",
)

BUDGETS = _table(
    "budgets",
    3,
    "A part of a run's overall step. The parts add up to it",
    analysis.budget,
    [
        _STEP_NAME,
        Column("part", TEXT, "`compute`, `collective`, `transfer` or `idle`"),
        Column("activity", TEXT, "For `idle`, what the host was doing"),
        Column("cause", TEXT, "The span with the largest part in that"),
        _COST,
        _SHARE,
        Column("cause_ms", FLOAT, "That span's own part of `cost_ms`"),
    ],
)

_TOTALS = [
    _COST,
    _SHARE,
    Column("ops", INTEGER, "How many ops it has"),
    Column("flops", FLOAT, "FLOPs in a step, on one device, of the ops whose cost is known"),
    Column("bytes_accessed", FLOAT, "Bytes read and written, likewise"),
    Column("top_op", TEXT, "Its costliest op"),
]
SCOPES = _table(
    "scopes",
    3,
    "A scope of a run, with all that is inside it, forward and backward",
    lambda run: (t._asdict() | {"scope": t.name} for t in analysis.scopes(run)),
    [_STEP_NAME, Column("scope", TEXT, "Such as `layer3`, or `layer3/attn`"), *_TOTALS],
)
SOURCES = _table(
    "sources",
    3,
    "A line of a run's code, with all the ops that come from it",
    lambda run: (t._asdict() | {"source": t.name} for t in analysis.sources(run)),
    [_STEP_NAME, Column("source", TEXT, "As `file:line`"), *_TOTALS],
)


def _buffers(run: Run) -> Iterator[dict[str, Any]]:
    for sha256, buffers in {module.sha256: module.buffers for module in run.modules}.items():
        yield from (buffer._asdict() | {"sha256": sha256} for buffer in buffers)


BUFFERS = _table(
    "buffers",
    1,
    "A buffer that is live when a module's memory peaks",
    _buffers,
    [
        Column("sha256", TEXT, "The module, as in `modules`"),
        Column("bytes", INTEGER, "Its size"),
        Column("shape", TEXT, "Such as `bf16[8,1024]`"),
        Column("op", TEXT, "The instruction that defines it"),
        Column("scope", TEXT, "That op's name in the framework"),
        Column("source", TEXT, "That op's line of code"),
        Column("purpose", TEXT, "`parameter`, `constant`, `output` or `temporary`"),
    ],
    # Each run that has a module stores its buffers, so that they outlast any one of those runs.
    view="""
        SELECT * EXCLUDE (path, commit_id, run, host) FROM {rows}
        QUALIFY run = min(run) OVER (PARTITION BY sha256)
    """,
)

COLLECTIVES = _table(
    "collectives",
    2,
    "A collective of one kind, size and group size. Its times are totals over its devices and "
    "steps",
    analysis.collectives,
    [
        Column("module", TEXT, "As `modules` names it"),
        Column("name", TEXT, "The op. For an asynchronous one, the op that starts it."),
        Column("kind", TEXT, "Such as `all-reduce`, `reduce-scatter`, `send` or `recv`"),
        Column("group_size", INTEGER, "How many devices take part together"),
        Column("bytes", INTEGER, "Of one message. For a reduce-scatter, what each is left with."),
        Column("wait_ps", INTEGER, "Time until the last member arrived, if it was matched"),
        Column("transfer_ps", INTEGER, "Time from then until it ended"),
        Column("exposed_ps", INTEGER, "The part of both in which nothing computed"),
        Column("bus_bytes_per_second", FLOAT, "In a median transfer, as NCCL's tests count it"),
        Column("last_host", TEXT, "The host that kept the others waiting longest"),
        Column("executions", INTEGER, "How often it ran, on all devices"),
        Column("steps", INTEGER, "How many steps the totals are over"),
    ],
)

CLOCK_OFFSETS = _table(
    "clock_offsets",
    1,
    "A host whose clock the collectives could place",
    analysis.clock_offsets,
    [Column("its_host", TEXT, "The host"), _OFFSET],
    view=None,
)


def _summary(run: Run) -> Iterator[dict[str, bytes]]:
    records = {
        "summary": analysis.summarize(run),
        "op_times": {kind: ops.times for kind, ops in analysis.op_times(run).items()},
        "overview": analysis.overview(run),
        "past": analysis.as_past(run),
    }
    encoder = msgspec.msgpack.Encoder(enc_hook=np.ndarray.tolist)
    yield {name: encoder.encode(record) for name, record in records.items()}


SUMMARIES = _table(
    "summaries",
    5,
    "What the questions and the report need of a run, as MessagePack",
    _summary,
    [
        Column("summary", BYTES, "Its `Summary`"),
        Column("op_times", BYTES, "Its `OpTimes`, by kind of step and measure"),
        Column("overview", BYTES, "Its `Overview`"),
        Column("past", BYTES, "Its `PastRun`"),
    ],
    view=None,
)

CRITICAL_PATH = _table(
    "critical_path",
    1,
    "Something that a run's step waits on. The rows of a kind add up to its overall step",
    lambda run: analysis.critical_path(graph) if (graph := analysis.run_graph(run)) else (),
    [
        _STEP_NAME,
        Column("on_host", TEXT, "Where the path runs through it"),
        Column("part", TEXT, "`compute`, `collective`, `transfer`, `host` or `latency`"),
        Column("name", TEXT, "The op, or what the host was in, or else its activity"),
        Column("scope", TEXT, "The op's scope or modules"),
        Column("source", TEXT, "Its line of code"),
        Column("time_ms", FLOAT, "Its time on the path, in an overall step"),
    ],
    view="SELECT run, step_name, on_host AS host, part, name, scope, source, time_ms FROM {rows}",
)


_LARGE_GRAPH_NODES = 100_000


def _run_graph(run: Run) -> Iterator[dict[str, bytes]]:
    if replayable := analysis.replayable(run, analysis.explain(run)):
        if len(replayable.graph.start) > _LARGE_GRAPH_NODES:
            heap.release()  # It is copied several times on its way to the shard.
        yield {"replayable": tables.packed(replayable)}


RUN_GRAPHS = _table(
    "run_graphs",
    1,
    "What `whatif` and `diff` replay of a run",
    _run_graph,
    [Column("replayable", BYTES, "Its `Replayable`")],
    view=None,
)

# The tables that the stage by run builds. To add one, write its spec and list it here.
RUN_TABLES = [
    RUNS,
    STEP_KINDS,
    FINDINGS,
    BUDGETS,
    SCOPES,
    SOURCES,
    BUFFERS,
    COLLECTIVES,
    CLOCK_OFFSETS,
    STEP_JOINS,
    SUMMARIES,
    CRITICAL_PATH,
    RUN_GRAPHS,
]

# With what only the whole run can tell.
_DEVICES = replace(
    DEVICES,
    view="""
        SELECT own.* EXCLUDE (path, commit_id), clock_offset_ps FROM {rows} AS own
        LEFT JOIN stored.clock_offsets AS clock ON own.run = clock.run AND own.host = its_host
    """,
    view_columns=[_OFFSET],
)


def all_tables() -> list[Table[Any]]:
    """With the views that have no rows of their own."""
    return [*(_DEVICES if table is DEVICES else table for table in _stored()), *PROFILE_VIEWS]


def _stored() -> list[Table[Any]]:
    return [*RUN_TABLES, FILES, *PROFILE_TABLES, EVENTS, NODES, ESTIMATES, REPLAYS]


def table_named(name: str, *, of_an_input: bool = False) -> Table[Any]:
    """`of_an_input` takes only the tables whose rows come from one profile or record file."""
    of_inputs: list[Table[Any]] = [*PROFILE_TABLES, EVENTS, NODES]
    by_name = {table.name: table for table in (of_inputs if of_an_input else _stored())}
    if name not in by_name:
        raise UsageError(f"there is no table {name} here; there are: {', '.join(by_name)}")
    return by_name[name]
