"""Finds the event that a reader has come for, and gives its thread a place of its own."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xfleet.trace._processes import Process, unused_ids
from xfleet.trace._read import Window
from xfleet.trace._templates import title
from xfleet.xspace import Kind


class Event(NamedTuple):
    process: Process
    thread: int
    start_ps: int
    end_ps: int


def longest_event(
    processes: Iterable[Process], names: Collection[str] | None, window: Window | None
) -> Event | None:
    """Of those with one of the names, or of all: the one with most time in the window."""
    found: list[tuple[tuple[int, int], Event]] = []
    for process in processes:
        plane = process.plane
        is_named = [names is None or not _names_of(kind).isdisjoint(names) for kind in plane.kinds]
        at = np.flatnonzero(np.array(is_named, bool)[plane.kind[process.rows]])
        if not len(at):
            continue
        start, length = plane.start_ps[process.rows[at]], plane.duration_ps[process.rows[at]]
        inside = (start + length).clip(*window) - start.clip(*window) if window else length
        best = np.lexsort([length, inside])[-1]
        thread = int(process.thread_ids(slice(None))[at[best]])
        event = Event(process, thread, int(start[best]), int(start[best] + length[best]))
        found.append(((int(inside[best]), int(length[best])), event))
    return max(found, key=lambda each: each[0])[1] if found else None


def _names_of(kind: Kind) -> set[str]:
    """JAX puts `$` before a Python function, and TensorFlow puts an op's type after it."""
    return {title(kind), kind.name, kind.name.removeprefix("$"), kind.name.rpartition(":")[0]}


def with_thread_apart(processes: Sequence[Process], event: Event) -> tuple[Process, list[Process]]:
    """The event's thread as a process, and the processes without it."""
    whole = event.process
    threads = whole.thread_ids(slice(None))
    apart, rest = (
        replace(whole, rows=whole.rows[is_in], row_threads=threads[is_in])
        for is_in in (threads == event.thread, threads != event.thread)
    )
    number, name = next(unused_ids(p.id for p in processes)), whole.threads[event.thread].name
    others = (rest if each is whole else each for each in processes)
    return replace(apart, id=number, name=name or whole.name), [p for p in others if len(p.rows)]
