"""A model to its estimate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from xfleet._errors import UsageError
from xfleet.cost._blind_spots import FULL
from xfleet.cost._expanding import Expansion, tasks_as_given
from xfleet.cost._formulas import FORMULAS, Counts, unknown
from xfleet.cost._rates import bytes_per_ns, link_bytes_per_ns, operations_per_ns
from xfleet.cost._scheduler import MANAGERS, add_transfers, schedule
from xfleet.cost._subject import feeds_of, fetched_graph
from xfleet.cost._task import Task, size_of
from xfleet.graph import Device, Model
from xfleet.graph._devices import ONE_CPU, parse_device, supports
from xfleet.nodes._tensors import ENCODINGS


@dataclass(frozen=True, kw_only=True)
class EstimateOptions:
    """docs/estimates.md explains each."""

    devices: Sequence[Device] = ONE_CPU
    cost_model: Literal["full", "tensorflow"] = "full"
    manager: Literal["first_ready", "fifo", "lifo"] = "first_ready"
    function: str | None = None
    fetches: Sequence[str] = ()
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    batch_size: int | None = None
    trip_count: int = 1
    """Of a loop whose own cannot be worked out."""

    def __post_init__(self) -> None:
        if self.cost_model not in ("full", "tensorflow") or self.manager not in MANAGERS:
            raise UsageError(
                f"there is no cost model {self.cost_model} with the manager {self.manager}"
            )


class NodeCost(NamedTuple):
    name: str
    op: str
    device: str
    description: str
    start_ns: int
    execution_ns: int  # Of all its executions, times the chance of its branch.
    executions: int
    each_ns: int
    operations: int  # Of one execution.
    bytes: int
    doubt: str | None  # What the figure rests on that is not known: "op", "shape" or "trip count".
    sources: tuple[str, ...]  # Of its data.


@dataclass(frozen=True)
class Estimate:
    """One simulated run of a graph."""

    nodes: Sequence[NodeCost]
    """In the order in which they were scheduled."""
    total_ns: int
    """When the last device is done, which TensorFlow calls the critical path."""
    longest_chain: Sequence[str]
    """The chain of dependencies that takes longest. No number of devices could beat it."""
    longest_chain_ns: int
    peak_bytes: Mapping[str, int]
    options: EstimateOptions = field(repr=False)


def tasks_of(model: Model, options: EstimateOptions) -> list[Task]:
    is_full = options.cost_model == "full"
    graph = fetched_graph(model, options.function, options.fetches, inlined=is_full)
    feeds = feeds_of(model, graph, options.input_shapes, options.batch_size)
    tasks = (
        Expansion(graph, feeds, options.trip_count).tasks
        if is_full
        else tasks_as_given(graph, feeds)
    )
    # What asks for nothing, or for what is not there, gets the first GPU.
    preferred = sorted(options.devices, key=lambda device: (device.type != "GPU", device.name))
    checks_kernels = is_full and len(preferred) > 1
    for task in tasks:
        able = [d for d in preferred if checks_kernels and supports(d, task.node, graph._library)]
        able, wanted = able or preferred, parse_device(task.device)
        fitting = (d.name for d in able if parse_device(d.name).agrees_with(wanted))
        task.device = next(fitting, able[0].name)
    return tasks


def estimate_model(model: Model, options: EstimateOptions | None = None) -> Estimate:
    """Costs every node that the fetches need, and schedules them."""
    options = options or EstimateOptions()
    tasks = add_transfers(tasks_of(model, options))
    counts = {task: count(task, options.cost_model) for task in tasks}
    each_ns = _times(tasks, counts, options)
    time_ns = {task: math.ceil(each_ns[task] * task.executions * task.chance) for task in tasks}
    played = schedule(tasks, time_ns, options.manager)
    nodes = [
        NodeCost(
            task.name, task.op, task.device, task.description, start_ns, time_ns[task],
            task.executions, each_ns[task], counts[task].operations, counts[task].bytes,
            _doubt(task, counts[task]), tuple(edge.node for edge in task.sources),
        )
        for task, start_ns in played.start_ns.items()
    ]  # fmt: skip
    chain, chain_ns = _longest_chain({task: time_ns[task] for task in played.start_ns})
    peaks = {device.name: played.peak_bytes[device.name] for device in options.devices}
    return Estimate(nodes, max(played.clocks.values(), default=0), chain, chain_ns, peaks, options)


def count(task: Task, cost_model: str) -> Counts:
    try:
        return (FULL if cost_model == "full" else FORMULAS).get(task.op, unknown)(task)
    except (ValueError, LookupError, ArithmeticError):  # Ranks or attrs that do not fit the op.
        return unknown(task)


def _times(
    tasks: Sequence[Task], counts: Mapping[Task, Counts], options: EstimateOptions
) -> dict[Task, int]:
    devices = {device.name: device for device in options.devices}
    by_name = {task.name: task for task in tasks}
    times = {}
    for task in tasks:
        operations, moved, times[task], _ = counts[task]
        if operations or moved:
            device = devices[task.device]
            compute, memory = operations / operations_per_ns(device), moved / bytes_per_ns(device)
            times[task] = math.ceil(compute) + math.ceil(memory) + math.ceil(device.overhead_ns)
    for receive in tasks if options.cost_model == "full" else ():
        if receive.op == "_Recv" and receive.sources:
            send = by_name[receive.sources[0].node]
            rate = link_bytes_per_ns(
                devices[by_name[send.sources[0].node].device], devices[receive.device]
            )
            times[send] += math.ceil(size_of(*send.inputs) / rate)
    return times


def _doubt(task: Task, counts: Counts) -> str | None:
    if not counts.is_known:
        return "op"
    inputs = (
        task.inputs[:3] if "BatchNorm" in task.op else task.inputs
    )  # The rest is scratch space.
    tensors = (tensor for tensor in inputs + task.outputs[:1] if tensor.dtype in ENCODINGS)
    if (counts.operations or counts.bytes) and not all(tensor.is_sized for tensor in tensors):
        return "shape"
    return "trip count" if task.in_unknown_loop else None


def _longest_chain(times: Mapping[Task, int]) -> tuple[list[str], int]:
    ends: dict[str, tuple[int, str]] = {}  # When each could end, and after which.
    for task, time in times.items():
        sources = [
            name for name in (*(e.node for e in task.sources), *task.controls) if name in ends
        ]
        before, previous = max(((ends[name][0], name) for name in sources), default=(0, ""))
        ends[task.name] = before + time, previous
    length, name = max(((end, name) for name, (end, _) in ends.items()), default=(0, ""))
    chain = []
    while name:
        chain.append(name)
        name = ends[name][1]
    return chain[::-1], length
