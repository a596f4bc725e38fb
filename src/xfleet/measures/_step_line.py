"""The steps on a device's own line `Steps`, under the names and numbers that its host gave them."""

import re

import numpy as np

from xfleet.measures._classify import without_program_id
from xfleet.measures._host_steps import kind_names, marker_rows
from xfleet.measures._plane_ops import PlaneOps, rows_of_line
from xfleet.measures._stamps import Rows
from xfleet.measures._steps import MARKERS, NO_NUMBER, Names, Steps
from xfleet.xspace import Plane, Times


def step_line(device: PlaneOps, host: PlaneOps | None, marked: Steps | None) -> Steps | None:
    """`marked` has the steps of the host, if it has markers."""
    plane = device.plane
    if not len(rows := rows_of_line(plane, "Steps")):
        return None
    rows = rows[np.argsort(plane.start_ps[rows], kind="stable")]
    start, end = plane.start_ps[rows], plane.start_ps[rows] + plane.duration_ps[rows]
    name, number = kind_names(plane, rows), plane.integers("step_num", rows, NO_NUMBER)
    if host is None or marked is None:
        name = np.where(name == "", _module_names(plane, start, end), name)
        number = _numbers_in_names(plane, rows) if NO_NUMBER in number else number
        return Steps.of(name, number, start, end, MARKERS)

    marker = _markers_by_group(plane, rows, host.plane, marked)
    if (marker < 0).all() and len(rows) == marked.size:
        marker = np.arange(len(rows))
    if (is_known := marker >= 0).any():
        # The capture may have begun or ended inside a marker, which is then not recorded.
        known = np.flatnonzero(is_known)
        nearest = np.arange(len(rows)).clip(known[0], known[-1])
        beyond, marker = np.arange(len(rows)) - nearest, marker[nearest]
        kept = (marker >= 0) & ((abs(beyond) <= 1) | (not device.has_kernels))
        if NO_NUMBER in number:
            number = marked.marked_as[marker]
            number = np.where(number == NO_NUMBER, number, number + beyond)
    else:
        marker, kept = (np.searchsorted(marked.start, start, "right") - 1).clip(0), ~is_known
        number = _numbers_in_names(plane, rows) if NO_NUMBER in number else number
    name = np.where(name == "", marked.name[marker], name)
    if len(rows) == marked.size == 1:  # With no second step, only the marker shows the idle time.
        start, end = np.minimum(start, marked.start), np.maximum(end, marked.end)
    return Steps.of(name[kept], number[kept], start[kept], end[kept], MARKERS)


def _markers_by_group(device: Plane, rows: Rows, host: Plane, marked: Steps) -> Rows:
    """For each event, an index of the host's steps or -1. A group id holds within one file."""
    markers = marker_rows(host)
    middle = host.start_ps[markers] + host.duration_ps[markers] // 2
    step = np.searchsorted(marked.end, middle, side="right")
    groups = host.integers("group_id", markers).tolist()
    of_group = dict(zip(groups, step.clip(max=marked.size - 1).tolist(), strict=True)) | {-1: -1}
    return np.array(
        [of_group.get(group, -1) for group in device.integers("group_id", rows).tolist()]
    )


def _numbers_in_names(plane: Plane, rows: Rows) -> Times:
    kinds, inverse = np.unique(plane.kind[rows], return_inverse=True)
    names = (str(plane.kinds[kind].label("step_name") or plane.kinds[kind].name) for kind in kinds)
    found = [re.search(r"(?<!\d)\d{1,18}$", name) for name in names]
    return np.array([int(each[0]) if each else NO_NUMBER for each in found])[inverse]


def _module_names(plane: Plane, start: Times, end: Times) -> Names:
    """With no markers, a TPU makes a step of each execution, of whatever program. Name it so."""
    names = np.full(len(start), "step", object)
    rows = rows_of_line(plane, "XLA Modules")
    rows = rows[np.argsort(plane.duration_ps[rows], kind="stable")]
    middle = plane.start_ps[rows] + plane.duration_ps[rows] // 2
    step = np.searchsorted(start, middle, side="right") - 1
    inside = (step >= 0) & (middle <= end[step])
    kinds, which = np.unique(plane.kind[rows[inside]], return_inverse=True)
    of_kind = [without_program_id(plane.kinds[kind].name) or "step" for kind in kinds]
    names[step[inside]] = np.array(of_kind, object)[which]
    return names
