"""The steps that a host's threads show: its markers, else its calls of TensorFlow's functions."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from xfleet.measures import _names
from xfleet.measures._classify import is_marker
from xfleet.measures._intervals import Intervals
from xfleet.measures._plane_ops import PlaneOps, rows_of_kinds
from xfleet.measures._stamps import Rows
from xfleet.measures._steps import FUNCTION_CALLS, MARKERS, NO_NUMBER, Names, Steps, main_kind
from xfleet.xspace import Kind, Plane, Times

# Past these, the rarest kinds are left out.
MOST_KINDS = 32
_MOST_TIMELINES = 4


def marked_steps(host: PlaneOps) -> list[Steps]:
    """The first has the main kind. Kinds that overlap it, as `epoch` does `train`, follow."""
    rows = marker_rows(host.plane)
    names, (start, end) = kind_names(host.plane, rows), host.spans(rows)
    numbers = host.plane.integers("step_num", rows, NO_NUMBER)
    kinds = [
        Steps.of(name, numbers[chosen], start[chosen], end[chosen], MARKERS)
        for name, _ in Counter(names).most_common(MOST_KINDS)
        for chosen in [names == name]
    ]
    main = main_kind(kinds)
    timelines: list[Steps] = []
    for kind in sorted(kinds, key=lambda kind: kind.name[0] != main):
        for index, timeline in enumerate(timelines):
            if not Intervals(timeline.start, timeline.end).within(kind.start, kind.end).any():
                timelines[index] = timeline.joined(kind)
                break
        else:
            timelines.append(kind)
    return timelines[:_MOST_TIMELINES]


def marker_rows(host: Plane) -> Rows:
    numbered = ["step_num" in kind.signature.stats for kind in host.kinds]
    return rows_of_kinds(
        host, numbered if any(numbered) else [*map(is_marker, host.kinds)], host.lines
    )


def kind_names(plane: Plane, rows: Rows) -> Names:
    """What some steps are called, without their numbers. Empty for one that is only a number."""
    kinds, inverse = np.unique(plane.kind[rows], return_inverse=True)
    names = [_name_of(plane.kinds[kind]) for kind in kinds]
    # `stage1` and `stage2` are two kinds if they recur, and else two steps of one.
    numbering = r"[ #_:-]*\d+$" if len(set(names)) == len(rows) else r"(^|[ #])\d+$"
    return np.array([re.sub(numbering, "", name) for name in names], object)[inverse]


def _name_of(kind: Kind) -> str:
    if kind.name == "TraceContext":  # As older Keras calls them all.
        return str(kind.label("graph_type") or kind.label("step_name") or kind.name)
    return str(kind.label("step_name") or kind.name) if kind.name.isdigit() else kind.name


def function_calls(host: PlaneOps) -> list[Steps]:
    """The outermost calls of a `tf.function`, by the best sign of them that the profile has."""
    plane = host.plane
    lines = [line for line in plane.lines if not line.name.startswith("tf_data")]
    for sign in (_python_call, _eager_call, _graph_run):
        name_of_kind: Sequence[str | None] = list(map(sign, plane.kinds))
        if len(rows := rows_of_kinds(plane, list(map(bool, name_of_kind)), lines)):
            names = np.array(name_of_kind, object)[plane.kind[rows]]
            kept = np.isin(names, [name for name, _ in Counter(names).most_common(MOST_KINDS)])
            start, end = host.spans(rows[kept])
            if sign is _graph_run:
                _extend_over_executors(host, rows[kept], end)
            return [Steps.of(names[kept], None, start, end, FUNCTION_CALLS)]
    return []


def _python_call(kind: Kind) -> str | None:
    return kind.name if "tf_function_call" in kind.signature.stats else None


def _eager_call(kind: Kind) -> str | None:
    found = _names.TF_FUNCTION_SPAN.fullmatch(kind.name)
    return found[1] or found[2] if found else None


def _graph_run(kind: Kind) -> str | None:
    return kind.name if kind.name == "FunctionRun" else None


def _extend_over_executors(host: PlaneOps, runs: Rows, end: Times) -> None:
    """`FunctionRun` only starts a graph. The work is in the executor's spans of the same id."""
    plane = host.plane
    is_executor = [kind.name == "ExecutorState::Process" for kind in plane.kinds]
    rows = rows_of_kinds(plane, is_executor, plane.lines)
    ids, work_ids = plane.integers("id", runs, -1), plane.integers("id", rows, -2)
    order = np.argsort(ids)
    run = order[np.searchsorted(ids[order], work_ids).clip(max=len(ids) - 1)]
    is_known = ids[run] == work_ids
    np.maximum.at(end, run[is_known], host.spans(rows[is_known])[1])
