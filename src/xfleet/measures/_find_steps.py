"""When each step began and ended, on each plane of one capture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xfleet.measures._classify import Role
from xfleet.measures._executions import executions, runs_among
from xfleet.measures._host_steps import function_calls, marked_steps
from xfleet.measures._plane_ops import PlaneOps, rows_of_kinds
from xfleet.measures._step_line import step_line
from xfleet.measures._steps import MARKERS, NO_STEPS, Steps
from xfleet.xspace import Times


def find_steps(planes: Sequence[PlaneOps]) -> list[list[Steps]]:
    """For each timeline, the steps of each plane. The first timeline has the main kind."""
    hosts = [plane_ops for plane_ops in planes if not plane_ops.is_device]
    found = ((host, find(host)) for find in (marked_steps, function_calls) for host in hosts)
    host, timelines = next((each for each in found if each[1]), (None, []))
    first = timelines[0] if timelines else None
    markers = first if first and first.source == MARKERS else None
    # A GPU's line has a step for each of TensorFlow's groups, and only from its first kernel.
    has_calls = bool(first and not markers and first.name[0] != "FunctionRun")
    own = [
        step_line(each, host, markers)
        if each.is_chip and not (has_calls and each.has_kernels)
        else None
        for each in planes
    ]
    if any(own) and not (markers or has_calls):
        timelines = []
    return [
        _on_each_plane(planes, timelines[0] if timelines else None, own),
        *(_on_each_plane(planes, steps, [None] * len(planes)) for steps in timelines[1:]),
    ]


def _on_each_plane(
    planes: Sequence[PlaneOps], of_host: Steps | None, own: Sequence[Steps | None]
) -> list[Steps]:
    if of_host is not None:
        launches = _launches(planes, of_host)
        return [
            steps or _following_the_host(plane_ops, of_host, launches)
            for plane_ops, steps in zip(planes, own, strict=True)
        ]
    of_chips = {
        p: steps or executions(p) for p, steps in zip(planes, own, strict=True) if p.is_chip
    }
    # The work of the host and of helpers is then told apart by the steps of the chips.
    most = max(of_chips.values(), key=lambda steps: steps.size, default=NO_STEPS)
    return [of_chips.get(p) or (most if most.size else executions(p)) for p in planes]


class _Launches(NamedTuple):
    correlation_id: Times  # Sorted.
    step: Times  # An index of the host's steps.


def _launches(planes: Sequence[PlaneOps], steps: Steps) -> _Launches | None:
    for host in (plane_ops.plane for plane_ops in planes if not plane_ops.is_device):
        launching = ["correlation_id" in kind.signature.stats for kind in host.kinds]
        if len(rows := rows_of_kinds(host, launching, host.lines)):
            step = np.searchsorted(steps.start, host.start_ps[rows], side="right") - 1
            inside = (step >= 0) & (host.start_ps[rows] < steps.end[step])
            ids = host.integers("correlation_id", rows[inside])
            order = np.argsort(ids, kind="stable")
            return _Launches(ids[order], step[inside][order]) if len(ids) else None
    return None


def _following_the_host(plane_ops: PlaneOps, steps: Steps, launches: _Launches | None) -> Steps:
    if plane_ops.has_kernels and launches:
        return _as_executed(steps, launches, plane_ops)
    return steps if plane_ops.is_device else _as_dispatched(steps, plane_ops)


def _as_executed(steps: Steps, launches: _Launches, gpu: PlaneOps) -> Steps:
    """A GPU lags its host: there, a step lasts until the kernels launched in it have ended."""
    rows = gpu.op_rows(np.ones(len(gpu.ops), bool))
    ids = gpu.plane.integers("correlation_id", rows)
    launch = np.searchsorted(launches.correlation_id, ids).clip(max=len(launches.step) - 1)
    known = (launches.correlation_id[launch] == ids) & (ids >= 0)
    end = steps.end.copy()
    np.maximum.at(end, launches.step[launch[known]], gpu.spans(rows[known])[1])
    return steps.lasting_until(end)


def _as_dispatched(steps: Steps, cpu: PlaneOps) -> Steps:
    """JAX runs ahead of a CPU's ops too. Only their order tells which step dispatched them."""
    afterwards = cpu.op_of_kind[cpu.plane.kind[cpu.plane.start_ps > steps.end[-1]]]
    if not any(cpu.ops[op].module for op in set(afterwards.tolist()) - {-1}):
        return steps
    runs = executions(cpu)
    if len(set(steps.name)) > 1:  # Each kind may have a program of its own.
        is_xla = np.array([bool(op.module) and op.role != Role.WAIT for op in cpu.ops], bool)
        runs = Steps.of("", None, *runs_among(cpu, cpu.op_rows(is_xla)), runs.source)
    each, left_over = divmod(runs.size, steps.size)
    if not each or left_over or (runs.start[::each] < steps.start).any():
        return steps
    return steps.lasting_until(runs.end[each - 1 :: each])
