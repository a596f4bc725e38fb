"""What is known of one run. Analyses read nothing else.

A step owns the gap before it, and its period is the two together. Step numbers agree between hosts.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from xfleet.hlo import Buffer
from xfleet.lockstep import Collective, Floats, Indices, Spans, members_of
from xfleet.measures import (
    DEVICE_PLANE,
    NOT_STEPS,
    PYTORCH_OP,
    REMATERIALIZED,
    UNKNOWN,
    WHOLE_CAPTURE,
    Allocation,
    Launching,
    Phase,
    StepGraph,
    Sync,
    scope_path,
    size_classes,
)
from xfleet.xspace import Mask, Times

T = TypeVar("T")


class Host(NamedTuple):
    """One whose profile could be read."""

    name: str
    wall_clock_ns: int | None = None  # Of its time zero.
    world_size: int | None = None  # How many ranks it says that its job has.
    rank: int | None = None
    profiler: str | None = None  # `nsight`, or None for its framework's own.


class Worker(NamedTuple):
    """A device that runs steps. With no accelerator, that is the host's CPU."""

    host: str
    device: str

    @property
    def is_accelerator(self) -> bool:
        return self.device.startswith(DEVICE_PLANE)


class Device(NamedTuple):
    """A row of the view `devices`."""

    worker: Worker
    kind: str
    peak_flops: float | None = None
    peak_bytes_per_second: float | None = None
    peak_bytes: int | None = None
    capacity_bytes: int | None = None
    framework: str | None = None
    machine: str | None = None
    reserved_bytes: int | None = None
    peak_flops_by_type: Sequence[tuple[str, float]] | None = None

    @property
    def fullness(self) -> float:
        """Of its memory, at the peak. 0 if that is not known."""
        return (self.peak_bytes or 0) / (self.capacity_bytes or np.inf)


class Doubt(NamedTuple):
    """A row of the view `doubts`."""

    host: str
    fault: str
    problem: str
    is_grave: bool


class Module(NamedTuple):
    name: str
    sha256: str
    instructions: int
    peak_bytes: int
    has_run: bool
    buffers: Sequence[Buffer]  # Live at its peak, the largest first.

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.buffers)


class Op(NamedTuple):
    """An op, annotation or function. Its totals are over the whole capture, on trusted workers.

    Or a call: one of PyTorch's ops with one shape at one place, and its totals in one kind of step.
    """

    module: str | None
    name: str
    category: str
    role: str
    scope: str | None = None
    source: str | None = None
    source_from: str | None = None
    bound: str | None = None
    shapes: str | None = None
    dtype: str | None = None
    family: str | None = None
    math: str | None = None
    efficiency: float | None = None
    workers: int = 0  # How many ran it.
    occurrences: int = 0
    executions: int = 0
    self_ms: float = 0
    total_ms: float = 0
    flops: float | None = None
    bytes_accessed: float | None = None
    computing_ms: float | None = None  # How long its FLOPs would take at the peak.
    # Only of a call. See the table `step_calls`.
    is_call: bool = False
    phase: str | None = None
    flaw: str | None = None
    fusable_ms: float = 0
    layout_ms: float = 0

    @property
    def is_recomputed(self) -> bool:
        """Whether it runs only because checkpointing did not keep an activation."""
        return self.phase == Phase.RECOMPUTE or REMATERIALIZED in (self.scope or "")

    @property
    def path(self) -> tuple[str, ...]:
        """The scopes that it is in, outermost first."""
        if self.is_call or self.category == PYTORCH_OP:
            return tuple(self.scope.split("/")) if self.scope else ()
        return scope_path(self.scope)

    @property
    def flops_per_second(self) -> float | None:
        return self.flops / self.total_ms * 1e3 if self.flops and self.total_ms else None


class Steps(NamedTuple):
    """The trusted steps of one kind: a row for each step on each worker, by worker and time."""

    worker: Indices  # Into the kind's `workers`.
    number: Times
    start_ms: Floats  # Of its period, since its host's time zero.
    period_ms: Floats
    gap_ms: Floats
    work_ms: Floats  # Computing or copying.
    blocked_ms: Floats  # In collectives, with nothing computing.
    preparing_ms: Floats  # Idle for input, a checkpoint or compiling.
    is_outlier: Mask


class Part(NamedTuple):
    """Time that a worker spends on one thing: in one outlier, or in all its other steps."""

    worker: Worker
    part: str
    activity: str | None
    cause: str | None
    detail: str | None
    source: str | None
    ms: float
    step: int  # The outlier, or else the step in which it is longest.
    is_outlier: bool = False
    sync: Sync = Sync()


class CollectiveSpans(NamedTuple):
    """The collectives in one kind of step. Spans have the step's number, and the host's clock."""

    collectives: Sequence[Collective] = ()
    spans: Spans = Spans.none()
    largest_group: int = 0
    members_recorded: int = 0


@dataclass(frozen=True, eq=False)
class StepKind:
    """The steps of one name, such as `train`."""

    name: str
    workers: Sequence[Worker]
    steps: Steps
    parts: Sequence[Part] = ()
    source: str = "markers"
    is_main: bool = True
    is_doubted: bool = False  # Every host that has it has a grave doubt.
    lacks_parts: bool = False  # The release that measured it kept only totals.
    sizes: Times | None = None
    """For each row of `steps`: its `SIZES`, or those of the rank that sets its pace."""
    own_tokens: Times | None = None  # Likewise, but always its own.
    launching: Launching = field(default_factory=lambda: Launching(""))
    collectives: CollectiveSpans = field(default_factory=CollectiveSpans)
    late_starts: Mapping[str, float] = field(default_factory=dict)
    """Hosts whose profilers started late, with the longest wait for each."""
    excused_ms: Floats | None = None
    """For each row of `steps`: such a wait, which it leaves out but `collectives` still has."""

    @cached_property
    def tokens(self) -> Times:
        """For each row of `steps`."""
        return np.full(self.samples, UNKNOWN) if self.own_tokens is None else self.own_tokens

    @cached_property
    def size_classes(self) -> Times:
        """For each row of `steps`. Those of one class should take about as long."""
        return size_classes(self.tokens if self.sizes is None else self.sizes[:, 1])

    @property
    def tokens_per_second(self) -> float | None:
        is_known = self.tokens != UNKNOWN
        seconds = self.steps.period_ms[is_known].sum() / 1e3
        return round(float(self.tokens[is_known].sum() / seconds), 3) if seconds else None

    @property
    def is_serving(self) -> bool:
        return self.sizes is not None and bool((self.sizes != UNKNOWN).any())

    @cached_property
    def hosts(self) -> list[str]:
        return sorted({worker.host for worker in self.workers})

    @cached_property
    def host_of_row(self) -> Indices:
        """For each row of `steps`, an index into `hosts`."""
        of_worker = np.unique([worker.host for worker in self.workers], return_inverse=True)[1]
        return of_worker[self.steps.worker]

    @cached_property
    def rows_on(self) -> dict[str, Indices]:
        """The rows of `steps`, by host."""
        return dict(zip(self.hosts, members_of(self.host_of_row), strict=True))

    @cached_property
    def numbers(self) -> Times:
        return np.unique(self.steps.number)

    @cached_property
    def step_of_row(self) -> Indices:
        """For each row of `steps`, an index into `numbers`."""
        return np.searchsorted(self.numbers, self.steps.number)

    @cached_property
    def is_stall(self) -> Mask:
        """For each of `numbers`: whether it is an outlier on half of the workers or more."""
        outliers = np.bincount(self.step_of_row, self.steps.is_outlier)
        return np.greater_equal(2 * outliers, np.bincount(self.step_of_row))

    @property
    def count(self) -> int:
        return len(self.numbers)

    @property
    def samples(self) -> int:
        """Its steps on all workers."""
        return len(self.steps.number)

    @cached_property
    def step_ms(self) -> float:
        """The typical step."""
        return round(float(np.median(self.steps.period_ms)), 6)

    @cached_property
    def overall_ms(self) -> float:
        """The mean step, stalls included. Every share is a share of this."""
        return round(float(self.steps.period_ms.mean()), 6)

    @cached_property
    def spread_ms(self) -> float:
        """A standard deviation of the periods, from their quartiles."""
        lower, upper = np.quantile(self.steps.period_ms, [0.25, 0.75])
        return round(float(upper - lower) / 1.349, 6)

    @property
    def has_devices(self) -> bool:
        return self.workers[0].is_accelerator

    @property
    def is_whole_capture(self) -> bool:
        return self.name == WHOLE_CAPTURE

    @property
    def is_a_step(self) -> bool:
        """Else it is the whole capture, or a serving engine's pauses."""
        return self.name not in NOT_STEPS

    def share_of(self, ms: float) -> float:
        return ms / self.overall_ms if self.overall_ms else 0.0


class StepJoin(NamedTuple):
    """A row of the view `step_joins`."""

    its_host: str
    step_name: str | None
    shift: int
    main_kind: str | None


class HostOps(NamedTuple):
    """One host's ops in one kind of step, in picoseconds: see `measures.OpSums`."""

    host: str
    step_name: str
    op: Indices  # Into the run's `ops`, and after those its `calls`.
    steps: Times
    self_ps: Times
    exposed_ps: Times
    usual_ps: Times
    hidden_ps: Times
    by_step: Times


class PlaneOps(NamedTuple):
    """The ops of one device, or of a host's threads: a row for each, and a column for each step."""

    plane: Worker
    op: Indices
    steps: Times
    self_ps: Times
    exposed_ps: Times


class OpTotals(NamedTuple):
    """The ops that one worker computes, as means over its steps."""

    worker: Worker
    op: Indices
    self_ms: Floats
    work: Floats  # FLOPs, or else executions weighted by the size of their inputs.


class StepTimeline(NamedTuple):
    """One step of one worker, cut into bins."""

    edges_ms: Floats  # Since its host's time zero.
    shares: Floats  # Of each bin: a row each for compute, collectives and transfers.
    idle_ms: Mapping[str, float]  # By where the host was.


class HostGraph(NamedTuple):
    """A few consecutive steps of one host, with the names that the run has for them."""

    host: str
    workers: list[Worker]
    steps: list[tuple[str, int]]  # The kind and the number.
    graph: StepGraph


Place = tuple[Worker, int]  # A step, by its number.


class Details(NamedTuple):
    """What is too large to hold for a fleet. Each function reads it a host at a time."""

    host_ops: Callable[[], Iterable[HostOps]]
    plane_ops: Callable[[StepKind, Collection[str]], Iterable[PlaneOps]]  # Of some hosts.
    op_totals: Callable[[StepKind, Collection[str]], Iterable[OpTotals]]  # Likewise.
    timelines: Callable[[StepKind, Collection[Place]], Mapping[Place, StepTimeline]]
    step_graphs: Callable[[Collection[str]], Iterable[HostGraph]] = lambda _: ()  # Of some hosts.


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """The profiles that were recorded together."""

    name: str
    hosts: Sequence[Host]
    details: Details
    kinds: Sequence[StepKind] = ()  # The main one, the whole capture, then by their time in all.
    ops: Sequence[Op] = ()
    calls: Sequence[Op] = ()
    devices: Sequence[Device] = ()
    allocations: Sequence[Allocation] = ()  # At the peak of the fullest device, the largest first.
    accelerators: int = 0  # How many devices ran ops.
    modules: Sequence[Module] = ()  # The one that needs most memory first.
    doubts: Sequence[Doubt] = ()
    unread_hosts: Sequence[str] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    joins: Sequence[StepJoin] = ()

    @property
    def main_kind(self) -> StepKind | None:
        return next((kind for kind in self.kinds if kind.is_main), None)

    @property
    def wall_clock_ns(self) -> int | None:
        """When its first host began to record."""
        return min(filter(None, (host.wall_clock_ns for host in self.hosts)), default=None)

    @property
    def largest_module(self) -> Module | None:
        """Of those whose buffers are known."""
        return next((module for module in self.modules if module.buffers), None)

    @property
    def fullest_device(self) -> Device | None:
        return fullest(self.devices)

    @property
    def profiler(self) -> str | None:
        return next(filter(None, (host.profiler for host in self.hosts)), None)

    @property
    def framework(self) -> str | None:
        return min(filter(None, (device.framework for device in self.devices)), default=None)

    @cached_property
    def trusted_devices(self) -> list[Device]:
        """Those whose steps the answers rest on."""
        workers = {worker for kind in self.kinds for worker in kind.workers}
        return [device for device in self.devices if device.worker in workers]


def by_fullness(devices: Iterable[Device]) -> list[Device]:
    """Those whose memory was measured, the fullest first."""
    known = (device for device in devices if device.peak_bytes)
    return sorted(known, key=lambda device: (device.fullness, device.peak_bytes), reverse=True)


def fullest(devices: Iterable[Device]) -> Device | None:
    return next(iter(by_fullness(devices)), None)


def per_run(derive: Callable[[Run], T]) -> Callable[[Run], T]:
    """Remembers a result that several analyses need, while its run lives.

    The result must not refer to the run, or neither would ever be freed.
    """
    results = WeakKeyDictionary[Run, T]()

    @wraps(derive)
    def remembered(run: Run) -> T:
        if run not in results:
            results[run] = derive(run)
        return results[run]

    return remembered


def per_kind(derive: Callable[[Run, StepKind], T]) -> Callable[[Run, StepKind], T]:
    """Likewise, for each kind of step."""
    by_name = per_run(lambda _: dict[str, T]())

    @wraps(derive)
    def remembered(run: Run, kind: StepKind) -> T:
        if kind.name not in (results := by_name(run)):
            results[kind.name] = derive(run, kind)
        return results[kind.name]

    return remembered
