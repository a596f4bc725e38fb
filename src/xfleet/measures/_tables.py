"""The tables of a profile's measures."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from xfleet.hardware import Math
from xfleet.measures._call_tables import ALLOCATIONS, OP_CALLS, STEP_CALLS
from xfleet.measures._measure import Measures
from xfleet.measures._op_tables import DEVICE, KERNELS, MODULE, OP_SIZES, OPS, POOLED_OPS
from xfleet.measures._step_tables import (
    HOST_OPS,
    STEP_GRAPHS,
    STEP_LAUNCHES,
    STEP_OPS,
    STEP_PARTS,
    STEPS,
)
from xfleet.measures.time._collectives import span_columns
from xfleet.measures.time._possible_waits import possible_waits
from xfleet.tables import (
    BOOLEAN,
    BYTES,
    FLOAT,
    INTEGER,
    LABEL,
    TEXT,
    Column,
    Columns,
    Table,
    by_column,
    conformed,
)
from xfleet.xspace import Profile


def _modules(measures: Measures) -> Iterator[Columns]:
    modules = measures.modules
    yield {
        "name": [module.name for module in modules],
        "program_id": [str(module.program_id) for module in modules],
        "sha256": [module.sha256 for module in modules],
        "instructions": [module.instructions for module in modules],
        "heap_trace_events": [module.heap_trace_events for module in modules],
        "peak_bytes": [module.peak_bytes for module in modules],
        "bytes": [len(module.data) for module in modules],
    }


MODULES = Table(
    name="modules",
    version=1,
    row="An XLA module on a host",
    columns=[
        Column("name", TEXT, "As `name(program_id)`"),
        Column("program_id", TEXT, "Text, since it can pass 2^63"),
        Column("sha256", TEXT, "Of its bytes, and the name of its file in `hlo/`"),
        Column("instructions", INTEGER, "In all its computations"),
        Column("heap_trace_events", INTEGER, "The length of its heap simulation"),
        Column("peak_bytes", INTEGER, "The most memory that it holds at once"),
        Column("bytes", INTEGER, "The size of its file"),
    ],
    build=_modules,
)


def _devices(measures: Measures) -> Iterator[Columns]:
    rows = [
        device._asdict()
        | {
            "machine": measures.profile.machine,
            "peak_flops": device.rates.flops.get(Math.FLOAT16),
            "peak_bytes_per_second": device.rates.bytes_per_second,
            "peak_flops_by_type": [*device.rates.flops.items()] or None,
        }
        for device in measures.devices.values()
    ]
    yield by_column(rows, DEVICES.columns)


DEVICES = Table(
    name="devices",
    version=3,
    row="A device that a host used. With no accelerator, that is its CPU",
    columns=[
        DEVICE,
        Column("kind", TEXT, "Such as `TPU v6 Lite`, or a GPU's maker and compute capability"),
        Column("peak_flops", FLOAT, "The most that it can do in a second, on 16-bit numbers"),
        Column("peak_bytes_per_second", FLOAT, "The bandwidth of its main memory"),
        Column("peak_bytes", INTEGER, "The most that was allocated during the capture"),
        Column("capacity_bytes", INTEGER, "What that allocator may hold, else the device's memory"),
        Column("framework", TEXT, "`jax`, `keras`, `tensorflow` or `pytorch`"),
        Column("machine", TEXT, "The machine that it is in, if the profile says"),
        Column("reserved_bytes", INTEGER, "The most that PyTorch's allocator took from the device"),
        Column("peak_flops_by_type", pa.map_(TEXT, FLOAT), "By type of number, such as `tf32`"),
    ],
    build=_devices,
)


def _doubts(measures: Measures) -> Iterator[Columns]:
    yield by_column(measures.doubts, DOUBTS.columns)


DOUBTS = Table(
    name="doubts",
    version=3,
    row="Something that is wrong with a host's profile",
    columns=[
        Column("problem", TEXT, "What it is"),
        Column("is_grave", BOOLEAN, "Whether it keeps the host's times out of every verdict"),
        Column("fault", TEXT, "A stable code for the problem, such as `lost_events`"),
    ],
    build=_doubts,
)


def _collective_spans(measures: Measures) -> Iterator[Columns]:
    for layer in measures.layers:
        for device, times in layer.workers.items():
            if len(times.collectives.rows):
                yield span_columns(device, times, measures.modules, len(layer.workers))


COLLECTIVE_SPANS = Table(
    name="collective_spans",
    version=3,
    row="An execution of a collective on a device, in a step",
    columns=[
        DEVICE,
        Column("step_name", LABEL, "The kind of step"),
        Column("step", INTEGER, "One between two steps belongs to the second"),
        MODULE,
        Column("name", LABEL, "The op that begins it"),
        Column("kind", LABEL, "Such as `all-reduce` or `send`"),
        Column("group_name", LABEL, "The same on all its members, if the profile tells them"),
        Column("group_size", INTEGER, "How many members it has"),
        Column("members_here", INTEGER, "How many of them this plane stands for"),
        Column("bytes", INTEGER, "Its message"),
        Column("element_bytes", INTEGER, "The width of the numbers in that"),
        Column("start_ps", INTEGER, "When the device arrived"),
        Column("end_ps", INTEGER, "When it had the result"),
        Column("exposed_ps", INTEGER, "While it ran, and nothing computed"),
        Column("work_to_start_ps", INTEGER, "Computing and copying, since the step before ended"),
        Column("work_to_end_ps", INTEGER, "Likewise"),
        Column("idle_to_start_ps", INTEGER, "With nothing running, since the step before ended"),
        Column("idle_to_end_ps", INTEGER, "Likewise"),
    ],
    build=_collective_spans,
    view=None,
)


def _possible_waits(measures: Measures) -> Iterator[Columns]:
    for layer in measures.layers:
        for device, times in layer.with_steps.items():
            rows = [row | {"device": device} for row in possible_waits(times, measures.modules)]
            yield by_column(rows, POSSIBLE_WAITS.columns)


POSSIBLE_WAITS = Table(
    name="possible_waits",
    version=1,
    row="A kernel that counts as compute, but may be waiting for other ranks, in one kind of step",
    columns=[
        DEVICE,
        Column("step_name", LABEL, "The kind of step"),
        MODULE,
        Column("op", LABEL, "The op that it counts for"),
        Column("name", LABEL, "The kernel"),
        Column("step_ps", INTEGER, "Its mean time in a step"),
        Column("by_step", BYTES, "Its time in each step, with a row for each of `STEP_FIELDS`"),
        Column("spans", BYTES, "Its executions, with a row for each of `SPAN_FIELDS`"),
    ],
    build=_possible_waits,
    view=None,
)


# The tables that every profile gets. To add one, write its spec and list it here.
PROFILE_TABLES: list[Table[Measures]] = [
    MODULES,
    OPS,
    POOLED_OPS,
    OP_CALLS,
    OP_SIZES,
    KERNELS,
    STEPS,
    STEP_OPS,
    HOST_OPS,
    STEP_CALLS,
    STEP_PARTS,
    STEP_LAUNCHES,
    STEP_GRAPHS,
    COLLECTIVE_SPANS,
    POSSIBLE_WAITS,
    DEVICES,
    ALLOCATIONS,
    DOUBTS,
]


def measure_profile(profile: Profile) -> Mapping[str, pa.Table]:
    """Measures one host, with no job and no output folder.

    Args:
        profile: The host's profile.

    Returns:
        The tables `ops`, `kernels`, `steps` and `step_ops`, by name. The last two have the main
        kind of step, as the views do. An empty table is left out.
    """
    measures, tables = Measures(profile), {}
    main_kinds = pa.array([capture.main.main_kind for capture in measures.captures], TEXT)
    for table in (OPS, KERNELS, STEPS, STEP_OPS):
        rows = pa.Table.from_batches(table.batches(measures), table.own_schema)
        if table is OPS:
            rows = _with_pooled_ops(rows, measures)
        if "step_name" in rows.column_names:
            rows = rows.filter(pc.is_in(rows["step_name"], main_kinds))
        if len(rows):
            tables[table.name] = rows
    return tables


def _with_pooled_ops(ops: pa.Table, measures: Measures) -> pa.Table:
    """As the view has them."""
    members = pa.Table.from_batches(POOLED_OPS.batches(measures), POOLED_OPS.own_schema)
    others = ops.filter(pc.invert(ops["is_pool"].fill_null(False)))
    return pa.concat_tables([others, conformed(members, ops.schema)]).drop_columns("is_pool")
