"""The steps that a host's own spans mark."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from xfleet.measures._intervals import Intervals, Rows
from xfleet.measures.ops._plane_ops import PlaneOps, rows_of_kinds
from xfleet.measures.runtimes import _names as names
from xfleet.measures.runtimes._marks import Mark, lightning_mark
from xfleet.measures.steps._steps import (
    FUNCTION_CALLS,
    MARKERS,
    NO_NUMBER,
    Names,
    Steps,
    main_kind_among,
)
from xfleet.xspace import Plane, Times

# Past these, the rarest kinds are left out.
_MOST_KINDS = 32
_MOST_TIMELINES = 4
_NUMBER_AT_END = r"[ #_:-]*\d+$"


def users_steps(host: PlaneOps, pattern: str) -> list[Steps]:
    """Those of `--step_marker`."""
    marker = re.compile(pattern)
    matches = [found for kind in host.plane.kinds if (found := marker.search(kind.name))]
    stems = {re.sub(_NUMBER_AT_END, "", found.string) for found in matches}
    only_name = (stems.pop() if len(stems) == 1 else "") or "step"

    def mark_of(name: str) -> Mark | None:
        found = marker.search(name)
        return Mark(found.groupdict().get("kind") or only_name) if found else None

    return _steps_marked(host, mark_of)


def lightning_steps(host: PlaneOps) -> list[Steps]:
    return _steps_marked(host, lightning_mark)


def _steps_marked(host: PlaneOps, mark_of: Callable[[str], Mark | None]) -> list[Steps]:
    return [numbered_as_the_profilers(steps, host)] if (steps := marked_by(host, mark_of)) else []


def marked_by(host: PlaneOps, mark_of: Callable[[str], Mark | None]) -> Steps | None:
    plane = host.plane
    marks = [None if names.is_launch(kind) else mark_of(kind.name) for kind in plane.kinds]
    if not len(rows := np.sort(rows_of_kinds(plane, [*map(bool, marks)], plane.lines))):
        return None
    titles = np.array([mark and mark.kind for mark in marks], object)[plane.kind[rows]]
    kept = np.isin(titles, _common(titles))
    rows, titles = rows[kept], titles[kept]
    sizes = np.array([(mark or Mark(""))[1:] for mark in marks])[plane.kind[rows]]
    return Steps.of(titles, None, *host.spans(rows), MARKERS, sizes)


def numbered_as_the_profilers(steps: Steps, host: PlaneOps) -> Steps:
    """If it counts the same steps. Those numbers agree between hosts, and users know them."""
    for counted in numbered_steps(host)[:1]:
        at = np.searchsorted(counted.start, steps.start, side="right") - 1
        if at[0] >= 0 and (np.diff(at) > 0).all() and NO_NUMBER not in counted.marked_as:
            return steps._replace(marked_as=counted.marked_as[at])
    return steps.counted_together()


def numbered_steps(host: PlaneOps) -> list[Steps]:
    """The first has the main kind. Kinds that overlap it, as `epoch` does `train`, follow."""
    rows = marker_rows(host.plane)
    titles, (start, end) = kind_names(host.plane, rows), host.spans(rows)
    numbers = host.plane.integers(names.STEP_NUMBER, rows, NO_NUMBER)
    kinds = []
    for name in _common(titles):
        chosen = titles == name
        kinds.append(Steps.of(name, numbers[chosen], start[chosen], end[chosen], MARKERS))
    main = main_kind_among(kinds)
    timelines: list[Steps] = []
    for kind in sorted(kinds, key=lambda kind: kind.name[0] != main):
        for index, timeline in enumerate(timelines):
            if not Intervals(timeline.start, timeline.end).within(kind.start, kind.end).any():
                timelines[index] = timeline.joined(kind)
                break
        else:
            timelines.append(kind)
    return timelines[:_MOST_TIMELINES]


def _common(titles: Names) -> list[str]:
    return [name for name, _ in Counter(titles).most_common(_MOST_KINDS)]


def marker_rows(host: Plane) -> Rows:
    chosen = [names.is_numbered_step(kind) for kind in host.kinds]
    if not any(chosen):
        chosen = [names.is_marker(kind) for kind in host.kinds]
    return rows_of_kinds(host, chosen, host.lines)


def kind_names(plane: Plane, rows: Rows) -> Names:
    """What some steps are called, without their numbers. Empty for one that is only a number."""
    kinds, inverse = np.unique(plane.kind[rows], return_inverse=True)
    titles = [names.marker_name(plane.kinds[kind]) for kind in kinds]
    # `stage1` and `stage2` are two kinds if they recur, and else two steps of one.
    numbering = _NUMBER_AT_END if len(set(titles)) == len(rows) else r"(^|[ #])\d+$"
    return np.array([re.sub(numbering, "", name) for name in titles], object)[inverse]


def function_calls(host: PlaneOps) -> list[Steps]:
    """The outermost calls of a `tf.function`, by the best sign of them that the profile has."""
    plane = host.plane
    lines = [line for line in plane.lines if not line.name.startswith(names.TF_DATA_THREAD)]
    for sign in (names.tf_python_call, names.tf_eager_call, names.tf_graph_run):
        name_of_kind: Sequence[str | None] = list(map(sign, plane.kinds))
        if len(rows := rows_of_kinds(plane, list(map(bool, name_of_kind)), lines)):
            titles = np.array(name_of_kind, object)[plane.kind[rows]]
            kept = np.isin(titles, _common(titles))
            start, end = host.spans(rows[kept])
            if sign is names.tf_graph_run:
                _extend_over_executors(host, rows[kept], end)
            return [Steps.of(titles[kept], None, start, end, FUNCTION_CALLS)]
    return []


def _extend_over_executors(host: PlaneOps, runs: Rows, end: Times) -> None:
    """`FunctionRun` only starts a graph. The work is in the executor's spans of the same id."""
    plane = host.plane
    is_executor = [kind.name == names.TF_EXECUTOR for kind in plane.kinds]
    rows = rows_of_kinds(plane, is_executor, plane.lines)
    ids = plane.integers(names.TF_RUN_ID, runs, -1)
    work_ids = plane.integers(names.TF_RUN_ID, rows, -2)
    order = np.argsort(ids)
    run = order[np.searchsorted(ids[order], work_ids).clip(max=len(ids) - 1)]
    is_known = ids[run] == work_ids
    np.maximum.at(end, run[is_known], host.spans(rows[is_known])[1])
