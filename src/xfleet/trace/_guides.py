"""What a Perfetto trace has besides the events: further rows, and arrows from launch to kernel."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from xfleet.measures import Spans, is_device, outline
from xfleet.trace._processes import Arrows, Process, Thread, unused_ids
from xfleet.xspace import Kind, Kinds, Line, Profile, Signature, Times, captures_in

_NO_STATS = Signature(0, (), {}, None)


def with_guides(
    profile: Profile, processes: Sequence[Process], steps: Mapping[str, Spans] | None = None
) -> list[Process]:
    """Devices come first. The rows that a plane lacks precede it, as a process with its id."""
    arrows: dict[Process, Arrows] = {}
    for capture in captures_in(profile.planes):
        first_id = 1 + sum(len(each.number) for each in arrows.values())
        arrows |= _arrows([p for p in processes if p.plane in capture], first_id)
    lacking = dict(outline(profile, {process.plane: process.rows for process in processes}, steps))
    guided = []
    for process in sorted(processes, key=lambda process: not is_device(process.plane)):
        if rows := lacking.get(process.plane):
            guided.append(_process_of(rows, process))
        guided.append(replace(process, arrows=arrows.get(process)))
    return guided


def as_process(name: str, spans: Spans, beside: Sequence[Process]) -> Process:
    """A track of its own, among the processes of one host."""
    process = _process_of({name: spans}, beside[0])
    number = next(unused_ids(each.id for each in beside))
    return replace(process, id=number, name=name, plane=replace(process.plane, name=name))


def _process_of(rows: Mapping[str, Spans], like: Process) -> Process:
    lines: list[Line] = []
    kinds = Kinds()
    columns = []
    for number, (name, spans) in enumerate(rows.items()):
        first = lines[-1].rows.stop if lines else 0
        lines.append(Line(number, name, 0, slice(first, first + len(spans.start))))
        used, title = np.unique(spans.title, return_inverse=True)
        columns.append((title + len(kinds), spans.start, spans.end))
        kinds += [Kind(spans.titles[index], "", {}, _NO_STATS) for index in used]
    kind, start, end = np.hstack(columns)
    plane = replace(
        like.plane,
        lines=lines,
        kinds=kinds,
        first_position=np.zeros(len(kinds), np.int64),
        stat_names={},
        data=memoryview(b"\0\0"),  # An event with no stats, which stands for all.
        position=np.zeros(len(kind), np.uint32),
        start_ps=start,
        duration_ps=end - start,
        kind=kind.astype(np.int32),
    )
    threads = {line.id: Thread(line.name, 0) for line in lines}
    ids, every_row = (np.arange(size, dtype=np.uint32) for size in (len(lines), len(kind)))
    return Process(like.id, like.name, plane, threads, ids, every_row)


def _arrows(processes: Sequence[Process], first_id: int) -> dict[Process, Arrows]:
    """A GPU's kernels name their launch by `correlation_id`, and a TPU's modules by `run_id`."""
    hosts = [process for process in processes if not is_device(process.plane)]
    devices = [process for process in processes if is_device(process.plane)]
    for stat in ("correlation_id", "run_id"):
        launches, targets = list(_linked(hosts, stat)), list(_linked(devices, stat))
        if launches and targets:
            return _joining(launches[0], targets, first_id)
    return {}


_Linked = tuple[Process, Times, Times]  # With some of its events, earliest first, and their stat.


def _linked(processes: Sequence[Process], stat: str) -> Iterator[_Linked]:
    for process in processes:
        plane = process.plane
        has_it = np.array([stat in kind.signature.stats for kind in plane.kinds], bool)
        rows = process.rows[has_it[plane.kind[process.rows]]].astype(np.int64)
        rows = rows[np.argsort(plane.start_ps[rows], kind="stable")]
        if (is_known := (values := plane.integers(stat, rows)) >= 0).any():
            yield process, rows[is_known], values[is_known]


def _joining(launches: _Linked, targets: Sequence[_Linked], first_id: int) -> dict[Process, Arrows]:
    """Arrows are numbered by their launch, so that those of one, as of a graph, are a range."""
    host, launch_rows, launch_values = launches
    values, earliest = np.unique(launch_values, return_index=True)
    wanted = np.concatenate([its_values for _, _, its_values in targets])
    order = np.argsort(wanted, kind="stable")
    arrow = np.argsort(order, kind="stable")
    before, through = (np.searchsorted(wanted[order], values, side) for side in ("left", "right"))
    arrows = {
        host: Arrows.of(host.plane, launch_rows[earliest], first_id + before, through - before)
    }
    for device, rows, its_values in targets:
        its, arrow = arrow[: len(rows)], arrow[len(rows) :]
        arrows[device] = Arrows.of(device.plane, rows, first_id + its, np.isin(its_values, values))
    return arrows
