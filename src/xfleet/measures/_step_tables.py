"""The tables of a profile's steps, and their views.

A host's main kind of step is stored apart from its others, so that the files of `steps` and
`step_ops` hold only that kind. The views put them together again.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from xfleet.measures._capture import Capture, Layer
from xfleet.measures._measure import Measures
from xfleet.measures._op_tables import DEVICE, OP, ROLE, SELF, identify
from xfleet.measures.ops._classify import BUSY_ROLES
from xfleet.measures.steps._steps import NO_NUMBER, Steps
from xfleet.measures.time._activities import Activity, Doing
from xfleet.measures.time._plane_times import PlaneTimes, complete_steps
from xfleet.tables import (
    BOOLEAN,
    BYTES,
    INTEGER,
    LABEL,
    TEXT,
    Column,
    Columns,
    Table,
    labels,
    repeated,
)
from xfleet.xspace import Mask

IDLE = "idle"
_CELLS_AT_A_TIME = 1 << 17
_NOT_IN_VIEWS = ", clock_ns, strip"
_PREPARING = (Activity.INPUT, Activity.CHECKPOINT, Activity.COMPILING)

_STEP = Column("step", INTEGER, "The step's number, which is the same on every host")
_STEP_NAME = Column("step_name", LABEL, "Its kind, such as `train` or `eval`")
_IS_MAIN = Column("is_main_kind", BOOLEAN, "Whether that is the run's main kind")


# What one host's rows cannot know is settled in the views, over the whole run.
_EVERY_STEP = "(FROM stored.steps UNION ALL FROM stored.other_steps)"

# As `main_kind` has it for one host. Rows of format 1 have no name, and are of the main kind.
_MAIN_KINDS = """
    SELECT run, step_name AS main_kind FROM stored.steps WHERE step_name IS NOT NULL
    GROUP BY run, step_name
    QUALIFY row_number() OVER (PARTITION BY run ORDER BY
        bool_or(device ^@ '/device:') DESC, step_name ILIKE '%train%' DESC,
        count(DISTINCT step) DESC, sum(duration_ps) DESC, step_name DESC
    ) = 1
"""

# Where the job's numbers start again, each host has counted on from its own first step. So compare
# the middle step of each with the nearest that has its number on one host that saw a restart.
_SHIFTS = f"""
    WITH restarted AS MATERIALIZED (
        SELECT run, step_name, host, step, step_num, start_ps, clock_ns, reference
        FROM {_EVERY_STEP} JOIN (
            SELECT run, step_name, min(host) AS reference FROM {_EVERY_STEP}
            WHERE step <> step_num GROUP BY ALL
        ) USING (run, step_name)
    ), middle AS (
        FROM restarted WINDOW worker AS (PARTITION BY run, step_name, host)
        QUALIFY row_number() OVER (worker ORDER BY step) = (count(*) OVER worker + 1) // 2
    ), nearest AS (
        SELECT m.run, m.step_name, m.host, coalesce(arg_min(r.step - m.step, abs(
            (r.start_ps - m.start_ps) / 1000 + coalesce(r.clock_ns - m.clock_ns, 0)
        )), 0) AS shift
        FROM middle m LEFT JOIN restarted r ON r.run = m.run AND r.step_name = m.step_name
            AND r.host = m.reference AND r.step_num = m.step_num
        GROUP BY ALL
    )
    SELECT * REPLACE (shift - min(shift) OVER (PARTITION BY run, step_name) AS shift) FROM nearest
"""


STEP_JOINS: Table[Any] = Table(
    name="step_joins",
    version=1,
    row="A kind of step on a host, and how it fits in with the rest of its run",
    columns=[],
    build=lambda _: (),
    view=f"""
        SELECT run, host, step_name, coalesce(shift, 0) AS shift, main_kind
        FROM (SELECT DISTINCT run, host, step_name FROM {_EVERY_STEP})
        LEFT JOIN ({_SHIFTS}) USING (run, host, step_name) LEFT JOIN ({_MAIN_KINDS}) USING (run)
    """,
    view_columns=[
        Column("step_name", TEXT, "The kind. Null for rows of format 1."),
        Column("shift", INTEGER, "What is added to the host's numbers, if the job's start again"),
        Column("main_kind", TEXT, "The run's main kind"),
    ],
    is_helper=True,
)


def step_view(*tables: str, main_kind_only: bool = False, hidden: str = "") -> str:
    """The rows of some stored tables, with step numbers that agree between hosts."""
    rows = " UNION ALL ".join(f"FROM stored.{table}" for table in tables)
    is_main = "coalesce(own.step_name = main_kind, own.step_name IS NULL)"
    kind = f", coalesce(own.step_name, main_kind, 'step') AS step_name, {is_main} AS is_main_kind"
    return f"""
        SELECT own.* EXCLUDE (path, commit_id, step_name{hidden})
               REPLACE (step + coalesce(shift, 0) AS step)
               {"" if main_kind_only else kind}
        FROM ({rows}) AS own LEFT JOIN step_joins AS j
        ON own.run = j.run AND own.host = j.host AND own.step_name IS NOT DISTINCT FROM j.step_name
        {f"WHERE {is_main}" if main_kind_only else ""}
    """


def _layers(measures: Measures) -> Iterator[tuple[Capture, Layer]]:
    return ((capture, layer) for capture in measures.captures for layer in capture.layers)


def _chosen(capture: Capture, steps: Steps, *, main: bool) -> Mask:
    is_main: Mask = steps.name == capture.main_kind
    return is_main if main else ~is_main


def _steps(measures: Measures, *, main: bool) -> Iterator[Columns]:
    for capture, layer in _layers(measures):
        for device, times in layer.workers.items():
            steps = times.steps
            if not (rows := _chosen(capture, steps, main=main)).any():
                continue
            compute, collective, transfer = (times.exposed_by_slot[r][1::2] for r in BUSY_ROLES)
            slot_start, slot_end = steps.slots()
            columns = {
                "step": steps.numbers(),
                "start_ps": steps.start,
                "duration_ps": steps.end - steps.start,
                "compute_ps": compute,
                "collective_ps": collective,
                "idle_ps": steps.end - steps.start - compute - collective,
                "gap_ps": (slot_end - slot_start)[:-1:2],
                "transfer_ps": transfer,
                "period_ps": steps.over_periods(slot_end - slot_start),
                "is_complete": complete_steps(times),
                **_with_the_gap_before(layer, device),
            }
            size, marked_as = int(rows.sum()), steps.marked_as[rows]
            yield {
                "device": repeated(device, size),
                **{name: values[rows] for name, values in columns.items()},
                "source": repeated(steps.source, size),
                "step_num": pa.array(marked_as, mask=marked_as == NO_NUMBER),
                "step_name": pa.array(steps.name[rows], pa.string()).dictionary_encode(),
                "clock_ns": pa.repeat(pa.scalar(measures.profile.wall_clock_ns, INTEGER), size),
                "strip": times.strips.by_step().filter(rows),
            }


def _with_the_gap_before(layer: Layer, device: str) -> Columns:
    doings, idle = layer.idle[device]
    compute, collective, transfer = (layer.workers[device].exposed_by_slot[r] for r in BUSY_ROLES)
    by_slot = {
        "working_ps": compute + transfer,
        "blocked_ps": collective,
        "preparing_ps": idle[[doing.activity in _PREPARING for doing in doings]].sum(axis=0),
    }
    return {name: times[:-1:2] + times[1::2] for name, times in by_slot.items()}


STEPS = Table(
    name="steps",
    version=4,
    row="A step of the run's main kind, on a device",
    columns=[
        DEVICE,
        _STEP,
        Column("start_ps", INTEGER, "When it began"),
        Column("duration_ps", INTEGER, "The sum of the next three"),
        Column("compute_ps", INTEGER, "While an op was computing"),
        Column("collective_ps", INTEGER, "While a collective ran, and nothing computed"),
        Column("idle_ps", INTEGER, "While neither did"),
        Column("gap_ps", INTEGER, "Since the step before ended"),
        Column("source", LABEL, "`markers`, `function calls` or `module executions`"),
        Column("transfer_ps", INTEGER, "The part of `idle_ps` in which a copy ran"),
        Column("period_ps", INTEGER, "From its start to the next one's, less steps of other kinds"),
        Column("is_complete", BOOLEAN, "False if the capture cut it"),
        Column("step_num", INTEGER, "The job's number. If that restarts, `step` counts on."),
        _STEP_NAME,
        Column("clock_ns", INTEGER, "Its host's time zero, for joining steps whose numbers recur"),
        Column("working_ps", INTEGER, "In it and in the gap before: computing or copying"),
        Column("blocked_ps", INTEGER, "In those: in a collective, with nothing computing"),
        Column("preparing_ps", INTEGER, "In those: idle for input, a checkpoint or compiling"),
        Column("strip", BYTES, "A coarse timeline of it and of the gap before: see `read_strip`"),
    ],
    build=partial(_steps, main=True),
    view=step_view("steps", "other_steps", main_kind_only=True, hidden=_NOT_IN_VIEWS),
)
OTHER_STEPS = replace(STEPS, name="other_steps", build=partial(_steps, main=False), view=None)
ALL_STEPS = replace(
    STEPS,
    name="all_steps",
    row="A step of any kind, on a device",
    view=step_view("steps", "other_steps", hidden=_NOT_IN_VIEWS),
    view_columns=[_IS_MAIN],
)


def _step_ops(measures: Measures, *, main: bool) -> Iterator[Columns]:
    for capture, layer in _layers(measures):
        for device, times in layer.planes.items():
            if (chosen := _chosen(capture, times.steps, main=main)).any():
                yield from _ops_in(device, times, chosen)


def _ops_in(device: str, times: PlaneTimes, chosen: Mask) -> Iterator[Columns]:
    ops = np.append(times.detailed, len(times.plane_ops.ops))
    numbers, names = times.steps.numbers(), pa.array(times.steps.name).dictionary_encode()
    # Op by op, which turns the columns of names into long runs.
    ops_at_a_time = max(_CELLS_AT_A_TIME // len(numbers), 1)
    for at in range(0, len(ops), ops_at_a_time):
        part = slice(at, at + ops_at_a_time)
        self_ps, exposed_ps = times.by_step(part)
        op, step = np.nonzero((self_ps > 0) & chosen)
        yield {
            **identify(device, times.plane_ops.ops, ops[part][op]),
            "step": numbers[step],
            "self_ps": self_ps[op, step],
            "exposed_ps": exposed_ps[op, step],
            "step_name": names.take(step),
        }


STEP_OPS = Table(
    name="step_ops",
    version=2,
    row="An op in a step of the run's main kind",
    columns=[
        *OP,
        ROLE,
        _STEP,
        SELF,
        Column("exposed_ps", INTEGER, "The part of that which holds the step up"),
        _STEP_NAME,
    ],
    build=partial(_step_ops, main=True),
    view=step_view("step_ops", "other_step_ops", main_kind_only=True),
)
OTHER_STEP_OPS = replace(
    STEP_OPS, name="other_step_ops", build=partial(_step_ops, main=False), view=None
)
ALL_STEP_OPS = replace(
    STEP_OPS,
    name="all_step_ops",
    row="An op in a step of any kind",
    view=step_view("step_ops", "other_step_ops"),
    view_columns=[_IS_MAIN],
)


def _step_parts(measures: Measures) -> Iterator[Columns]:
    for _, layer in _layers(measures):
        for device, (doings, idle) in layer.idle.items():
            steps = (times := layer.workers[device]).steps
            cells = steps.over_periods(np.vstack([*times.exposed_by_slot.values(), idle]))
            parts = [(role, None, None, None, None) for role in BUSY_ROLES]
            described = zip(*parts, *((IDLE, *doing) for doing in doings), strict=True)
            part, step = np.nonzero(cells > 0)
            yield {
                "device": repeated(device, len(step)),
                "step_name": pa.array(steps.name).dictionary_encode().take(step),
                "step": steps.numbers()[step],
                **{
                    name: labels(values, part)
                    for name, values in zip(["part", *Doing._fields], described, strict=True)
                },
                "time_ps": cells[part, step],
            }


STEP_PARTS = Table(
    name="step_parts",
    version=1,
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
    ],
    build=_step_parts,
    view=step_view("step_parts"),
    view_columns=[_IS_MAIN],
)
