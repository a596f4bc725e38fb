"""Planes as the runtimes write them, and the rows that they give."""

import pyarrow as pa

from tests.support.spaces import event, line, plane, space
from xfleet.measures import PROFILE_TABLES, Measures
from xfleet.xspace import decode_profile


def rows(table, columns, *planes, **fields):
    (spec,) = (spec for spec in PROFILE_TABLES if spec.name == table)
    measures = Measures(decode_profile(space(*planes, **fields)))
    found = pa.Table.from_batches(spec.batches(measures), spec.own_schema).select(columns.split())
    return [tuple(row.values()) for row in found.to_pylist()]


def tpu(ops, steps=(), modules=(), name="/device:TPU:0", **fields):
    lines = (
        line(*ops, name="XLA Ops"),
        line(*steps, name="Steps"),
        line(*modules, name="XLA Modules"),
    )
    return plane(name, *lines, **fields)


def gpu(*kernels):
    return plane("/device:GPU:0", line(*kernels, name="Stream #7"))


def xla(name, start, duration, **stats):
    return event(name, start, duration, hlo_op=name, hlo_module="jit_f", program_id=3, **stats)


def step(number, start, duration, **stats):
    return event("train", start, duration, _r=1, step_num=number, **stats)
