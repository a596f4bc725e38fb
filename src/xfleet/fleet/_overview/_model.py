"""What an overview holds. Times are in milliseconds. A change here needs a new table version."""

from msgspec import Struct


class StepColumn(Struct):
    """A step, or in a long run several."""

    first: int
    last: int
    longest: int
    ms: float  # Their mean period.


class WorkerRow(Struct, array_like=True):
    host: str
    device: str | None  # Only if its host has several.
    late_ms: float  # A step: how much more time of its own it takes than a typical peer.
    waiting_ms: float  # A step, in collectives.
    worst_step: int
    cells: list[float | None]  # How late it is in each column.


class Lane(Struct):
    """One step of one worker, cut into bins."""

    host: str
    device: str
    step: int
    edges: list[float]
    shares: list[list[float]]  # For compute, collectives and transfers: the share of each bin.
    totals: dict[str, float]  # For those and for idle time.
    idle_in: str | None  # Where the host spent most of that.


class Timeline(Struct):
    culprit: Lane
    normal: Lane  # A peer in that step, or the same worker in another.
    has_one_clock: bool  # Or else each lane starts at zero.


class OpRow(Struct):
    name: str
    module: str | None
    scope: str | None
    source: str | None
    ms: float  # A step on one worker, as a mean over all of them.
    bound: str | None
    efficiency: float | None
    flops_a_second: float | None
    flops_a_byte: float | None
    hosts: int = 1  # How many run it.
    most_on: str | None = None
    most_ms: float | None = None  # A step, on that host's slowest worker.


class DeviceMemory(Struct):
    host: str
    device: str
    peak_bytes: int
    capacity_bytes: int | None


class HeldMemory(Struct):
    bytes: int
    shape: str | None
    op: str | None
    source: str | None
    purpose: str | None


class Memory(Struct):
    devices: list[DeviceMemory]  # The fullest.
    measured: int  # How many devices have a known peak.
    module: str | None  # The one that needs most.
    module_bytes: int
    buffers: list[HeldMemory]  # Its largest.


class Overview(Struct):
    step_name: str | None  # The kind that the columns are of.
    columns: list[StepColumn]
    workers: list[WorkerRow]  # The latest first. Empty if there is only one.
    has_one_row_a_host: bool  # Though hosts have several devices.
    timelines: dict[int, Timeline]  # By the rank of their finding.
    shown_on: dict[int, str]  # By rank: the host to open for a finding that is about them all.
    ops_step_name: str | None  # The kind that the ops are of.
    ops: list[OpRow]  # The costliest.
    op_count: int
    worker_count: int
    peak_flops: float | None
    peak_bytes_per_second: float | None
    memory: Memory

    def slowest_and_median(self) -> list[str]:
        hosts = list(dict.fromkeys(row.host for row in self.workers))
        return [hosts[0], hosts[len(hosts) // 2]] if hosts else []
