"""The graph of some consecutive steps on one host: tasks, what they consist of, and their links."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xfleet.measures._intervals import Rows
from xfleet.words import kernel_name
from xfleet.xspace import PS_PER_MS, Times

Ids = NDArray[np.int32]
Floats = NDArray[np.float64]

THREAD = -1  # The lane of the host's threads. The other lanes are its workers.
EARLIER = -1  # The step of a task that only pins later ones to their recorded times.
NO_WORK = -1


class Work(NamedTuple):
    """What some time is spent on, with every name by which a change may pick it."""

    part: str
    """A `Role`. That of a wait is on its link, since a wait has no length of its own."""
    name: str | None = None
    """The op, or what the host's thread is in."""
    detail: str | None = None
    """The op's kernel, or the span that showed the host's activity."""
    activity: str | None = None
    annotations: tuple[str, ...] = ()
    """Those around it or around its launch, outermost first."""
    module: str | None = None
    scope: str | None = None
    source: str | None = None
    shapes: str | None = None
    phase: str | None = None
    within: tuple[str, ...] = ()
    """PyTorch's ops that it is a part of, as `aten::addmm` is of `aten::linear`."""

    @property
    def names(self) -> list[str]:
        """With a kernel's as sentences shorten it."""
        names = [name for name in (self.name, self.detail, self.module) if name]
        return [*names, *map(kernel_name, names), *self.within]

    @property
    def title(self) -> str | None:
        return self.name or self.detail


class Tasks(NamedTuple):
    """Stretches of work that wait for nothing once they have begun. Times are the host's."""

    lane: Ids
    step: Ids
    start_ms: Floats
    end_ms: Floats


class Pieces(NamedTuple):
    """What the tasks consist of."""

    task: Ids
    work: Ids
    ms: NDArray[np.float32]


class Links(NamedTuple):
    """A task starts no sooner than so long after another has ended."""

    source: Ids
    target: Ids
    ms: Floats  # With these, each task starts when it did.
    typical_ms: Floats  # With these, it does so only if the links explain the recording.
    wait: Ids  # The work, if it is a wait of the host's.


class StepGraph(NamedTuple):
    devices: list[str]  # Of its lanes.
    step_names: list[str]
    step_numbers: list[int]
    has_launches: bool
    works: list[Work]
    tasks: Tasks
    pieces: Pieces
    links: Links
    closes: Ids  # For each device: the task that begins its first step, and those that end each.


class Builder:
    """Takes picoseconds. One value may stand for a whole column."""

    def __init__(self) -> None:
        self._works: dict[Work, int] = {}
        self._tasks, self._pieces, self._links = ([np.empty((n, 0), np.int64)] for n in (4, 3, 4))

    @property
    def works(self) -> list[Work]:
        return list(self._works)

    def numbers(self, works: Iterable[Work]) -> Rows:
        known = self._works
        return np.array([known.setdefault(work, len(known)) for work in works], np.intp)

    def add_tasks(self, lane: Rows | int, step: Rows, start: Times, end: Times) -> Rows:
        first = sum(each.shape[1] for each in self._tasks)
        self._tasks.append(_columns(lane, step, start, end))
        return first + np.arange(len(start))

    def add_pieces(self, task: Rows, work: Rows | int, ps: Times) -> None:
        self._pieces.append(np.compress(ps > 0, _columns(task, work, ps), axis=1))

    def link(
        self, source: Rows, target: Rows, typical_ps: Times | int = 0, wait: Rows | int = NO_WORK
    ) -> None:
        self._links.append(_columns(source, target, typical_ps, wait))

    def finished(self) -> tuple[Tasks, Pieces, Links]:
        """The link that came in last has all of its task's delay. No other has more than usual."""
        lane, step, start, end = np.hstack(self._tasks)
        task, work, ps = np.hstack(self._pieces)
        links = np.hstack(self._links)
        # A device that is far behind its host must not hold that host to its recorded pace.
        is_kept = (step[links[0]] != EARLIER) | (step[links[1]] == 0)
        source, target, typical, wait = links.compress(is_kept & (step[links[1]] != EARLIER), 1)
        slack, least = start[target] - end[source], np.full(len(start), np.iinfo(np.int64).max)
        np.minimum.at(least, target, slack)
        recorded = np.where(slack == least[target], slack, np.minimum(typical.clip(0), slack))
        typical = np.where(slack < 0, slack, typical)
        return (
            Tasks(_ids(lane), _ids(step), start / PS_PER_MS, end / PS_PER_MS),
            Pieces(_ids(task), _ids(work), (ps / PS_PER_MS).astype(np.float32)),
            Links(
                _ids(source), _ids(target), recorded / PS_PER_MS, typical / PS_PER_MS, _ids(wait)
            ),
        )


def _columns(*values: Rows | int) -> Times:
    columns = np.empty((len(values), *np.broadcast(*values).shape), np.int64)
    for column, value in zip(columns, values, strict=True):
        column[:] = value
    return columns


def _ids(values: Times) -> Ids:
    return values.astype(np.int32)
