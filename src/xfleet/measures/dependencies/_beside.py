"""Host work that runs beside the step and keeps its own pace, such as a loader's."""

import numpy as np

from xfleet import thresholds
from xfleet.measures._intervals import Intervals, Rows
from xfleet.measures.dependencies._graph import THREAD, Builder, Work
from xfleet.measures.dependencies._thread import Thread, step_at
from xfleet.measures.dependencies._waits import Awaitable, Waits
from xfleet.measures.ops._classify import Role
from xfleet.measures.runtimes import _names as names
from xfleet.measures.time._activities import Activity
from xfleet.xspace import Times


class Beside:
    def __init__(self, thread: Thread, edges: Times, graph: Builder) -> None:
        """`edges` are those of the steps, on the thread."""
        self._thread, self._edges, self._graph = thread, edges, graph

    def other_threads(self) -> Awaitable:
        """Their annotations, as tasks."""
        graph, thread, found = self._graph, self._thread, [np.empty((3, 0), np.int64)]
        for line in thread.host.background_threads:
            other = Thread(thread.host._replace(threads=[line]), thread.start, thread.end, graph)
            spans, start, end = other.annotated, *Intervals.of(*np.array(other.annotated[:2]))
            task = self._in_turn(start, end)
            works = graph.numbers(map(_in_background, other.paths))[spans.label]
            graph.add_pieces(task[np.searchsorted(end, spans.end)], works, spans.end - spans.start)
            found.append(np.array([task, np.zeros_like(task), end]))
        return Awaitable(*np.hstack(found))

    def with_unrecorded_loaders(self, waits: Waits) -> Waits:
        """Input may be a wait for a worker that is not in the profile, and that is never idle.

        Each batch then takes that worker from the end of one wait to the end of the next.
        """
        graph, thread = self._graph, self._thread
        start, end = thread.host.timeline.spans_of(Activity.INPUT)
        is_inside = (start >= thread.start) & (end <= thread.end)
        start, end = start[is_inside], end[is_inside]
        place = thread.work_at(start) if len(start) else start
        for number in np.unique(place).tolist():
            work, began, ended = graph.works[number], start[place == number], end[place == number]
            if not _is_paced(began, ended, work) or waits.overlap(began, ended).any():
                continue
            making = np.append(began[0], ended[:-1])
            task = self._in_turn(making, ended)
            graph.add_pieces(task, number, ended - making)
            wait = graph.numbers([work._replace(part=Role.WAIT)]).repeat(len(task))
            waits = waits.merged(Waits(began, ended, task, ended, wait))
        return waits

    def _in_turn(self, start: Times, end: Times) -> Rows:
        task = self._graph.add_tasks(THREAD, step_at(self._edges, end), start, end)
        self._graph.link(task[:-1], task[1:], start[1:] - end[:-1])
        return task


def _in_background(path: tuple[str, ...]) -> Work:
    is_input = any(map(names.INPUT_WORD.search, path))
    activity = Activity.INPUT if is_input else Activity.PYTHON
    return Work(Role.HOST, path[-1] if path else None, None, activity, path)


def _is_paced(start: Times, end: Times, work: Work) -> bool:
    """Whether something else decides when these spans end."""
    length, period = (end - start)[1:].astype(float), np.diff(end).astype(float)
    if length.sum() <= thresholds.SMALLEST_FINDING * period.sum():
        return False
    blocks = np.flatnonzero(length > thresholds.SMALLEST_FINDING * period.mean())
    if len(blocks) < thresholds.FEWEST_STEPS_FOR_OUTLIER:
        return False
    apart = np.diff(blocks)
    is_long = length[blocks].sum() > thresholds.LONGEST_BATCH_TRANSFER * period[blocks].sum()
    # Several workers deliver in a burst, so the thread may block only in every few steps.
    if names.LOADER_WITH_WORKERS.search(work.name or "") and is_long and np.ptp(apart) <= 1:
        return True
    # Work takes its time whenever it begins. A wait is the shorter, the later it begins.
    steady = blocks[1:][apart == 1]
    length, before = length[steady], (period - length)[steady]
    if len(steady) <= 3 or not (length.std() and before.std()):
        return False
    correlation = np.corrcoef(length, before)[0, 1].clip(-0.999999, 0)
    is_sure = np.arctanh(-correlation) * np.sqrt(len(steady) - 3) > thresholds.PACED_Z
    made_up = -correlation * length.std() / before.std()
    # Behind a busy device it is the starts that keep time, and not the ends.
    ends_keep_time = period[steady].std() < np.diff(start)[steady].std()
    return bool(is_sure and made_up > thresholds.LEAST_DELAY_MADE_UP and ends_keep_time)
