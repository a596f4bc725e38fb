"""The tables of a profile's steps, and their views. A step owns the gap before it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from xfleet.measures._measure import Measures
from xfleet.measures._op_tables import DEVICE, MODULE, NAME, OP, ROLE, SELF, identify
from xfleet.measures.ops._classify import BUSY_ROLES
from xfleet.measures.runtimes._marks import UNKNOWN
from xfleet.measures.steps._steps import NO_NUMBER, SIZES
from xfleet.measures.time._activities import Activity, Doing, Sync
from xfleet.measures.time._op_sums import OpSums, WorkerSteps, as_cells, ops_by_step, sum_ops
from xfleet.measures.time._plane_times import PlaneTimes
from xfleet.tables import (
    BOOLEAN,
    BYTES,
    FLOAT,
    INTEGER,
    LABEL,
    Column,
    Columns,
    Table,
    by_column,
    labels,
    labels_at,
    packed,
    repeated,
)

IDLE = "idle"
PART_COLUMNS = ["part", *Doing._fields[:-1], *(f"sync_{name}" for name in Sync._fields)]
_CELLS_AT_A_TIME = 1 << 17
_NOT_IN_VIEWS = ", clock_ns, strip"
_PREPARING = (Activity.INPUT, Activity.CHECKPOINT, Activity.COMPILING)

_STEP = Column("step", INTEGER, "The step's number, which is the same on every host")
_STEP_NAME = Column("step_name", LABEL, "Its kind, such as `train` or `eval`")
_IS_MAIN = Column("is_main_kind", BOOLEAN, "Whether that is the run's main kind")


def _step_view(table: str, main_kind_only: bool = False, hidden: str = "") -> str:
    """The rows of a stored table, with the step numbers and the main kind of the whole run."""
    is_main = "coalesce(own.step_name = main_kind, own.step_name IS NULL)"
    kind = f", coalesce(own.step_name, main_kind, 'step') AS step_name, {is_main} AS is_main_kind"
    return f"""
        SELECT own.* EXCLUDE (path, commit_id, step_name{hidden})
               REPLACE (step + coalesce(shift, 0) AS step)
               {"" if main_kind_only else kind}
        FROM stored.{table} AS own LEFT JOIN stored.step_joins AS j
        ON own.run = j.run AND own.host = its_host
            AND own.step_name IS NOT DISTINCT FROM j.step_name
        {f"WHERE {is_main}" if main_kind_only else ""}
    """


def _steps(measures: Measures) -> Iterator[Columns]:
    clock_ns = pa.scalar(measures.profile.wall_clock_ns, INTEGER)
    for layer in measures.layers:
        for device, idle in layer.idle.items():
            steps = (times := layer.workers[device]).steps
            compute, collective, transfer = (times.exposed_by_slot[role] for role in BUSY_ROLES)
            preparing, on_cpu = idle.spent_on(*_PREPARING), idle.spent_on(Activity.OTHER_HOSTS)
            sizes = zip(SIZES, steps.sizes.T, strict=True)
            yield {
                "device": repeated(device, steps.size),
                "step": steps.numbers(),
                "start_ps": steps.start,
                "duration_ps": steps.end - steps.start,
                "compute_ps": compute[1::2],
                "collective_ps": collective[1::2],
                "idle_ps": steps.end - steps.start - (compute + collective)[1::2],
                "gap_ps": steps.start - steps.origins,
                "source": repeated(steps.source, steps.size),
                "transfer_ps": transfer[1::2],
                "period_ps": steps.periods,
                "is_complete": times.is_complete,
                "step_num": pa.array(steps.marked_as, mask=steps.marked_as == NO_NUMBER),
                "step_name": pa.array(steps.name, pa.string()).dictionary_encode(),
                "clock_ns": pa.repeat(clock_ns, steps.size),
                "working_ps": steps.over_periods(compute + transfer),
                "blocked_ps": steps.over_periods(collective + on_cpu),
                "preparing_ps": steps.over_periods(preparing),
                "strip": as_cells(times.strips),
                **{name: pa.array(size, mask=size == UNKNOWN) for name, size in sizes},
            }


STEPS = Table(
    name="steps",
    version=6,
    row="A step of the run's main kind, on a device",
    columns=[
        DEVICE,
        _STEP,
        Column("start_ps", INTEGER, "When it began"),
        Column("duration_ps", INTEGER, "The sum of the next three"),
        Column("compute_ps", INTEGER, "Time in which an op computed"),
        Column("collective_ps", INTEGER, "Time in which a collective ran, and nothing computed"),
        Column("idle_ps", INTEGER, "Time in which neither ran"),
        Column("gap_ps", INTEGER, "The time since the step before ended. 0 for the first."),
        Column("source", LABEL, "`markers`, `function calls`, `module executions` or `repetition`"),
        Column("transfer_ps", INTEGER, "The part of `idle_ps` in which a copy ran"),
        Column("period_ps", INTEGER, "Its duration plus the gap before it"),
        Column("is_complete", BOOLEAN, "False if the capture cut it"),
        Column("step_num", INTEGER, "The job's number. If that restarts, `step` counts on."),
        _STEP_NAME,
        Column("clock_ns", INTEGER, "Its host's time zero, for joining steps whose numbers recur"),
        Column(
            "working_ps", INTEGER, "Time computing or copying, in this step and the gap before it"
        ),
        Column(
            "blocked_ps",
            INTEGER,
            "Time blocked in collectives, also in those on its host, likewise",
        ),
        Column(
            "preparing_ps", INTEGER, "Idle time spent on input, checkpoints or compiling, likewise"
        ),
        Column("strip", BYTES, "A coarse timeline of it and of the gap before: see `read_strip`"),
        Column("batch_size", INTEGER, "For a serving step, how many requests it serves"),
        Column("tokens", INTEGER, "For a serving step, how many tokens it takes in"),
        Column("context_tokens", INTEGER, "How many its requests attend to, if the engine says"),
    ],
    build=_steps,
    view=_step_view("steps", main_kind_only=True, hidden=_NOT_IN_VIEWS),
    former_parts=["other_steps"],
)


def _step_ops(measures: Measures) -> Iterator[Columns]:
    for layer in measures.layers:
        for device, times in layer.planes.items():
            if times.steps.size:
                yield from _ops_in(device, times)


def _ops_in(device: str, times: PlaneTimes) -> Iterator[Columns]:
    ops = np.append(times.detailed, len(times.plane_ops.ops))
    numbers, names = times.steps.numbers(), pa.array(times.steps.name).dictionary_encode()
    # Op by op, which turns the columns of names into long runs.
    ops_at_a_time = max(_CELLS_AT_A_TIME // len(numbers), 1)
    for at in range(0, len(ops), ops_at_a_time):
        part = slice(at, at + ops_at_a_time)
        self_ps, exposed_ps = times.by_step(part)
        has_run = self_ps != 0
        op = np.repeat(ops[part], has_run.sum(axis=1))
        step = np.broadcast_to(np.arange(len(numbers)), has_run.shape)[has_run]
        yield {
            **identify(device, times.plane_ops, op),
            "step": numbers.take(step),
            "self_ps": self_ps[has_run],
            "exposed_ps": exposed_ps[has_run],
            "step_name": labels_at(names, step),
        }


STEP_OPS = Table(
    name="step_ops",
    version=5,
    row="An op in a step of the run's main kind",
    columns=[
        *OP,
        ROLE,
        _STEP,
        SELF,
        Column("exposed_ps", INTEGER, "The part of that which holds the step up"),
        _STEP_NAME,
    ],
    build=_step_ops,
    view=_step_view("step_ops", main_kind_only=True),
    never_null="""path commit_id run device name category role step self_ps exposed_ps
        step_name""".split(),
    former_parts=["other_step_ops"],
)


def _host_ops(measures: Measures) -> Iterator[Columns]:
    workers = [worker for layer in measures.layers for worker in layer.with_steps.items()]
    workers = [(name, times) for name, times in workers if times.plane_ops.is_chip] or workers
    steps_of: dict[str, dict[str, WorkerSteps]] = defaultdict(dict)
    for name, times in workers:
        columns = times.steps.numbers(), times.steps.periods, times.steps.tokens, times.is_complete
        for kind, rows in times.steps.by_kind():
            steps_of[kind][name] = WorkerSteps._make(column[rows] for column in columns)

    planes = [plane for layer in measures.layers for plane in layer.planes.items()]
    planes.sort(key=lambda plane: plane not in workers)
    for kind, steps in steps_of.items():
        matrices = (ops_by_step(name, t, kind) for name, t in planes if kind in t.steps.name)
        sums = sum_ops(matrices, steps)
        ops_at_a_time = max(_CELLS_AT_A_TIME // sums.by_step.shape[1], 1)
        for at in range(0, len(sums.ops), ops_at_a_time):
            some = OpSums._make(column[at : at + ops_at_a_time] for column in sums)
            every_op = np.arange(len(some.ops))
            yield {
                "step_name": repeated(kind, len(some.ops)),
                "module": labels([op.module for op in some.ops], every_op),
                "name": labels([op.name for op in some.ops], every_op),
                "self_ps": some.self_ps,
                "exposed_ps": some.exposed_ps,
                "usual_ps": some.usual_ps,
                "hidden_ps": some.hidden_ps,
                "by_step": as_cells(some.by_step),
            }


HOST_OPS = Table(
    name="host_ops",
    version=3,
    row="An op in one kind of step on a host, as the analyses read it: see `OpSums`",
    columns=[
        _STEP_NAME,
        MODULE,
        NAME,
        SELF,
        Column("exposed_ps", INTEGER, "The part of that which holds the steps up"),
        Column("usual_ps", INTEGER, "The part of that which is not in an outlier"),
        Column("hidden_ps", INTEGER, "Self time that is not exposed, on any plane"),
        Column("by_step", BYTES, "Its exposed time in each step: see `read_by_step`"),
    ],
    build=_host_ops,
    view=None,
)


def _step_parts(measures: Measures) -> Iterator[Columns]:
    for layer in measures.layers:
        for device, idle in layer.idle.items():
            steps = (times := layer.workers[device]).steps
            busy = steps.over_periods(np.array([*times.exposed_by_slot.values()]))
            doings, cells = idle.doings, np.vstack([busy, *map(steps.over_periods, idle.by_slot())])
            parts = [(role, *[None] * len(PART_COLUMNS[1:])) for role in BUSY_ROLES]
            described = zip(
                *parts, *((IDLE, *doing[:-1], *doing.sync) for doing in doings), strict=True
            )
            fields = zip(PART_COLUMNS, described, strict=True)
            part, step = np.nonzero(cells > 0)
            yield {
                "device": repeated(device, len(step)),
                "step_name": pa.array(steps.name).dictionary_encode().take(step),
                "step": steps.numbers()[step],
                **{name: labels(values, part) for name, values in fields},
                "time_ps": cells[part, step],
            }


STEP_PARTS = Table(
    name="step_parts",
    version=4,
    row="A part of a step's period, on a device. The parts add up to it",
    columns=[
        DEVICE,
        _STEP_NAME,
        _STEP,
        Column("part", LABEL, "`compute`, `collective`, `transfer` or `idle`"),
        Column("activity", LABEL, "For `idle`, [what the host was doing](measures.md#idle-time)"),
        Column("cause", LABEL, "The annotation, call or function that its main thread was in"),
        Column("detail", LABEL, "The span that showed the activity"),
        Column("source", LABEL, "Your function that it was in, if Python's calls were traced"),
        Column("time_ps", INTEGER, "How long"),
        Column(
            "sync_call",
            LABEL,
            "The call that blocked the host, if [a sync](measures.md#syncs) is to blame",
        ),
        Column("sync_op", LABEL, "The op that made that call, such as `aten::item`"),
        Column("sync_within", LABEL, "The annotation around that call"),
        Column("sync_source", LABEL, "Your function that made it"),
    ],
    build=_step_parts,
    view=_step_view("step_parts"),
    view_columns=[_IS_MAIN],
)


def _step_launches(measures: Measures) -> Iterator[Columns]:
    rows = [row for capture in measures.captures for row in capture.launches_by_kind]
    yield by_column(rows, STEP_LAUNCHES.columns)


STEP_LAUNCHES = Table(
    name="step_launches",
    version=1,
    row="How a host launches one kind of step",
    columns=[
        _STEP_NAME,
        Column("launches", FLOAT, "Of single kernels that compute, in a step"),
        Column("graph_launches", FLOAT, "Of graphs, in a step"),
        Column("has_backward", BOOLEAN, "Whether PyTorch runs a backward pass in it"),
        Column("is_compiled", BOOLEAN, "Whether it runs code from `torch.compile`"),
    ],
    build=_step_launches,
    view=None,
)


def _step_graphs(measures: Measures) -> Iterator[Columns]:
    graphs = [graph for capture in measures.captures for graph in capture.graphs]
    yield {
        "works": [packed(graph.works) for graph in graphs],
        "graph": [packed(graph._replace(works=[])) for graph in graphs],
    }


STEP_GRAPHS = Table(
    name="step_graphs",
    version=2,
    row="What waits for what, in a few consecutive steps of a host",
    columns=[
        Column("works", BYTES, "Its `Work`s, apart so that hosts which have the same share them"),
        Column("graph", BYTES, "The rest of its `StepGraph`"),
    ],
    build=_step_graphs,
    view=None,
)


def _all_kinds(table: Table[Measures], row: str, hidden: str = "") -> Table[Measures]:
    view = _step_view(table.name, hidden=hidden)
    return replace(table, name=f"all_{table.name}", row=row, view=view, view_columns=[_IS_MAIN])


# `all_steps` and `all_step_ops`, which have no rows of their own.
PROFILE_VIEWS = [
    _all_kinds(STEPS, "A step of any kind, on a device", _NOT_IN_VIEWS),
    _all_kinds(STEP_OPS, "An op in a step of any kind"),
]
