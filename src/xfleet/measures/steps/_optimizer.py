"""The steps that PyTorch's optimizer ends, where nothing marks their beginning."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from xfleet import thresholds
from xfleet.measures.ops._plane_ops import PlaneOps
from xfleet.measures.runtimes import _names as names
from xfleet.measures.steps._steps import FORWARD_ONLY, MARKERS, Steps
from xfleet.xspace import MAX_PS, Times

_KIND = "train"


def optimizer_steps(host: PlaneOps) -> list[Steps]:
    """A step ends with its last optimizer, and the next begins there."""
    ends = np.sort(host.spans(host.rows_named(names.OPTIMIZER_STEP.match))[1])
    if not len(ends):
        return []
    backward = np.sort(host.plane.start_ps[host.rows_named(names.BACKWARD_SPAN.match)])
    if len(backward):  # Optimizers with no backward pass between them share a step.
        ends = ends[np.diff(np.searchsorted(backward, ends), append=MAX_PS) > 0]
    # Python's frames may have been open since long before the loop.
    first = host.plane.start_ps[host.rows_named(lambda name: not names.PYTORCH_FRAME.match(name))]
    steps = Steps.of(_KIND, None, np.append(first.min(), ends[:-1]), ends, MARKERS)
    return [_without_other_work(steps, host, backward) if len(backward) else steps]


def _without_other_work(steps: Steps, host: PlaneOps, backward: Times) -> Steps:
    """Before the first update the job sets up, and between two it may validate.

    Then more ops than usual come before a backward pass that is as long as ever.
    """
    rows = host.rows_named(names.FRAMEWORK_OP.match)
    rows = rows[np.argsort(host.plane.start_ps[rows], kind="stable")]
    start, op = host.plane.start_ps[rows], host.op_of_kind[host.plane.kind[rows]]
    turn = np.append(backward, MAX_PS)[np.searchsorted(backward, steps.start)].clip(max=steps.end)
    first, last = np.searchsorted(start, [steps.start, turn])
    usual = np.argsort(last - first)[(steps.size - 1) // 2]
    forward, least = op[first[usual] : last[usual]], thresholds.LIKE_FORWARD * (last - first)[usual]

    compiles = host.plane.start_ps[host.rows_named(names.DYNAMO_SPAN.match)]
    passes = steps.count_in_periods(backward)
    is_usual = (passes == passes[usual]) & (steps.count_in_periods(compiles) == 0)
    begin, validating = steps.start.copy(), []
    for row in np.flatnonzero(is_usual & (last - first > least)).tolist():
        ops = op[first[row] : last[row]]
        own = _shared_ending(ops, forward)
        if not least < own < len(ops):
            continue
        if row:  # Other ops in a step, such as those that save the weights, are a stall of it.
            if (Counter(ops[:-own].tolist()) & Counter(forward.tolist())).total() <= least:
                continue
            validating.append(row)
        begin[row] = start[last[row] - own]
    name = f"{_KIND} ({FORWARD_ONLY})"
    validation = Steps.of(name, None, steps.start[validating], begin[validating], MARKERS)
    return steps._replace(start=begin).joined(validation)


def _shared_ending(one: NDArray[np.int32], other: NDArray[np.int32]) -> int:
    length = min(len(one), len(other))
    return int(np.append(one[::-1][:length] != other[::-1][:length], True).argmax())
