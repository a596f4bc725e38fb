"""A change to a run's work: what a fix does, or what a user asks about."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from xfleet.measures import BUSY_ROLES, VARYING, Activity, Role, Work, without_program_id
from xfleet.run import Op, Worker
from xfleet.xspace import Mask

OpKey = tuple[str | None, ...]

GROUPS = {"kernels": Role.COMPUTE, "collectives": Role.COLLECTIVE, "host": Role.HOST}


class Selection(NamedTuple):
    """The work that has all of these. It means the same in another run."""

    parts: Sequence[str] = ()
    activities: Sequence[str | None] = ()
    name: str | None = None  # A glob, or one of `GROUPS`.
    ops: Sequence[OpKey] = ()

    @classmethod
    def of_ops(cls, ops: Sequence[Op]) -> "Selection":
        def key(op: Op) -> OpKey:
            if op.is_call:
                return op.name, op.shapes, op.scope, op.source, op.phase
            return op.name, without_program_id(op.module) or None

        return cls([Role.COMPUTE], ops=[*map(key, ops)])

    def among(self, works: Sequence[Work]) -> Mask:
        tests: list[Callable[[Work], bool]] = []
        if self.parts:
            tests.append(lambda work: work.part in self.parts)
        if self.activities:
            tests.append(lambda work: work.activity in self.activities)
        if ops := set(self.ops):
            tests.append(lambda work: not ops.isdisjoint(_keys_of(work)))
        if self.name is not None:
            tests.append(_has_name(self.name, [w for w in works if all(t(w) for t in tests)]))
        return np.array([all(test(work) for test in tests) for work in works], bool)


def _keys_of(work: Work) -> list[OpKey]:
    """A run joins the calls whose shapes vary."""
    place = work.scope, work.source, work.phase
    return [
        (work.name, work.module),
        (work.name, work.shapes, *place),
        (work.name, VARYING, *place),
    ]


def _has_name(glob: str, works: Sequence[Work]) -> Callable[[Work], bool]:
    if glob in GROUPS:
        # Among waits alone, `host` means all of the host's.
        are_waits = all(work.part == Role.WAIT for work in works) and glob != "collectives"
        return lambda work: (
            work.part == GROUPS[glob] or (are_waits and work.activity == Activity.WAITING)
        )

    @cache
    def matches(name: str) -> bool:
        return name == glob or fnmatchcase(name, glob)  # Many a kernel has brackets in its name.

    @cache
    def is_within(scope: str) -> bool:
        """PyTorch numbers the modules of a class, as in `Block_3`."""
        return any(fnmatchcase(f"/{scope}/", f"*/{glob}{n}/*") for n in ("", "_[0-9]*"))

    def is_named(work: Work) -> bool:
        return any(map(matches, work.names)) or bool(work.scope and is_within(work.scope))

    def is_overhead(work: Work) -> bool:
        """An op's time is that of its kernels, and not what the host takes to launch them."""
        return work.part == Role.HOST and work.activity != Activity.COMPILING

    is_an_op = any(is_named(work) for work in works if work.part in BUSY_ROLES)
    return lambda work: (
        any(map(matches, work.annotations))
        or (is_named(work) and not (is_an_op and is_overhead(work)))
        or (work.activity == glob and not is_an_op)
    )


class Change(NamedTuple):
    """Multiplies the time of some work. A factor of 0 also takes away the waits that it picks."""

    selection: Selection
    factor: float = 0
    portion: Literal["all", "usual", "excess"] = "all"
    """The excess is what a stall has over the other steps, and what `late` have over `peers`."""
    step_name: str | None = None  # Else in every kind of step.
    hosts: Sequence[str] = ()  # Else on all.
    late: Sequence[Worker] = ()
    peers: Sequence[Worker] = ()
    is_background: bool = False  # The thread's part runs beside the step, at its own rate.


class Fix(NamedTuple):
    """What the replay does to price a finding."""

    how: str
    """`gone`, `no_sync`, `attainable`, `attained`, `like_peers`, `no_stalls` or `no_waiting`."""
    changes: Sequence[Change]  # The first is its main one.
    cost_ms: float = 0  # The time that its work is known to take in a step. 0 for a wait.
    evidence: Mapping[str, str | float | None] = {}  # What its sentence needs besides.


OWN_WORK = Selection([Role.HOST, Role.COMPUTE, Role.TRANSFER])
FOR_PEERS = Work(Role.WAIT, activity="peers")  # The wait for a collective's last member.


def no_waiting(step_name: str) -> Fix:
    """The step then takes as long as the busiest worker does by itself."""
    change = Change(Selection([FOR_PEERS.part], [FOR_PEERS.activity]), step_name=step_name)
    return Fix("no_waiting", [change])
