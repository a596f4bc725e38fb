"""Plays tasks through on their devices, one at a time on each, by TensorFlow's rules."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from xfleet.cost._formulas import PERSISTENT
from xfleet.cost._task import Task, size_of
from xfleet.graph import MERGES, Edge, Node

_CONTROL = -1  # A port.
_CONTROL_BYTES = 4
_PERSISTENT = frozenset(PERSISTENT.split())


@dataclass
class Schedule:
    start_ns: dict[Task, int] = field(default_factory=dict)  # In the order of running.
    clocks: Counter[str] = field(default_factory=Counter)
    peak_bytes: Counter[str] = field(default_factory=Counter)


class ReadyTasks(Protocol):
    def __len__(self) -> int: ...
    def add(self, task: Task, ready_ns: int) -> None: ...
    def take(self) -> Task: ...


class _Fifo(deque[Task]):
    def add(self, task: Task, ready_ns: int) -> None:
        self.append(task)

    def take(self) -> Task:
        return self.popleft()


class _Lifo(_Fifo):
    def take(self) -> Task:
        return self.pop()


class _FirstReady:
    """The earliest to be ready, then by name. A Merge that is added again takes its new time."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str, int, Task]] = []
        self._ready_ns: dict[Task, int] = {}
        self._serial = count()

    def __len__(self) -> int:
        return len(self._heap)

    def add(self, task: Task, ready_ns: int) -> None:
        self._ready_ns[task] = ready_ns
        heapq.heappush(self._heap, (ready_ns, task.name, next(self._serial), task))

    def take(self) -> Task:
        while True:
            ready_ns, _, _, task = heapq.heappop(self._heap)
            if ready_ns >= self._ready_ns[task]:
                return task
            self.add(task, self._ready_ns[task])


MANAGERS: dict[str, Callable[[], ReadyTasks]] = {
    "first_ready": _FirstReady,
    "fifo": _Fifo,
    "lifo": _Lifo,
}


def add_transfers(tasks: Sequence[Task]) -> list[Task]:
    """A `_Send` and a `_Recv` for each tensor and each other device that reads it."""
    by_name = {task.name: task for task in tasks}
    transfers: dict[tuple[Edge, str], tuple[Task, Task]] = {}
    for task in tasks:
        task.sources = list(task.sources)
        for index, edge in enumerate(task.sources):
            if (source := by_name[edge.node]).device != task.device:
                if (edge, task.device) not in transfers:
                    transfers[edge, task.device] = _transfer(source, edge, task.device)
                task.sources[index] = Edge(transfers[edge, task.device][1].name)
    return [*tasks, *(task for pair in transfers.values() for task in pair)]


def _transfer(source: Task, edge: Edge, target: str) -> tuple[Task, Task]:
    origin, goal = (device.replace(":", "_") for device in (source.device, target))
    tensor, what = [source.outputs[edge.port]], f"{edge.node}_{edge.port}"

    def task(name: str, op: str, device: str, after: Edge) -> Task:
        return Task(
            name,
            Node(name, op),
            device,
            [after],
            [],
            tensor,
            tensor,
            source.executions,
            source.chance,
        )

    send = task(
        f"Send_{what}_from_{origin}_to_{goal}", "_Send", f"Channel_from_{origin}_to_{goal}", edge
    )
    return send, task(f"Recv_{what}_on_{goal}", "_Recv", target, Edge(send.name))


def schedule(tasks: Sequence[Task], time_ns: Mapping[Task, int], manager: str) -> Schedule:
    by_name = {task.name: task for task in tasks}
    consumers: dict[str, list[tuple[int, Task]]] = defaultdict(list)
    readers: Counter[Edge] = Counter()
    for task in tasks:
        for edge in _edges(task):
            consumers[edge.node].append((edge.port, task))
            readers[edge] += 1
    missing = {task: len(_edges(task)) for task in tasks}
    ready, ready_ns = MANAGERS[manager](), dict.fromkeys(tasks, 0)
    for task in tasks:
        if not missing[task]:
            ready.add(task, 0)

    result = Schedule()
    in_use: Counter[str] = Counter()
    while ready:
        task = ready.take()
        start = max(result.clocks[task.device], ready_ns[task])
        result.clocks[task.device] = end = start + time_ns[task]
        is_repeat = task in result.start_ns
        result.start_ns.setdefault(task, start)

        ports = {port for port, _ in consumers[task.name]}
        in_use[task.device] += sum(_held(task, port) for port in ports)
        result.peak_bytes[task.device] = max(result.peak_bytes[task.device], in_use[task.device])
        for edge in _edges(task):
            readers[edge] -= 1
            if not readers[edge]:
                source = by_name[edge.node]
                in_use[source.device] -= _held(source, edge.port)

        if (
            is_repeat
        ):  # A Merge runs for each input but releases once, so a loop's body counts once.
            continue
        taken = set(task.node.attr("_output_slot_vector").list.i)
        for port, consumer in consumers[task.name]:
            if task.op == "Switch" and len(taken) == 1 and port not in taken:
                continue
            missing[consumer] -= 1
            if not missing[consumer] or consumer.op in MERGES:
                ready_ns[consumer] = end  # Of the input played last, which may not be the latest.
                ready.add(consumer, end)
    return result


def _edges(task: Task) -> list[Edge]:
    return task.sources + [Edge(name, _CONTROL) for name in task.controls]


def _held(task: Task, port: int) -> int:
    if task.op in _PERSISTENT:
        return 0
    return _CONTROL_BYTES if port == _CONTROL else size_of(task.outputs[port])
