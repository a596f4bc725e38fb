"""Orders a host's rows by what a reader has come to a timeline for."""

from collections.abc import Sequence
from enum import IntEnum, auto
from itertools import zip_longest
from typing import NamedTuple

from xfleet import trace
from xfleet.measures import is_device
from xfleet.trace import Event, Process, Window

CRITICAL_PATH = "Critical path"

_LONGEST_HOST = 24
_LEAD = 6  # Letters that are kept before the first that differs.


class Focus(NamedTuple):
    devices: Sequence[str | None] = ()  # A culprit's and its peer's. None is a host's first.
    name: str | None = None  # Of an op or a span.
    kernels: Sequence[str] = ()  # Of that op. In a CUDA graph, they are all there is of it.
    is_on_host: bool = False
    window: Window | None = None  # On the hosts' one clock.


class Tier(IntEnum):
    """From the top."""

    THREAD = auto()
    DEVICE = auto()
    PEER_DEVICE = auto()
    PATH = auto()
    REST = auto()


class Arranged(NamedTuple):
    processes: list[Process]
    tiers: list[Tier]  # One for each.
    event: Event | None  # The one that the focus names.


def told_apart(hosts: Sequence[str]) -> list[str]:
    """The viewer cuts the middle out of a long title, which is where such names tend to differ."""
    shared = next((at for at, each in enumerate(zip_longest(*hosts)) if len(set(each)) > 1), 0)
    if max(map(len, hosts)) <= _LONGEST_HOST or shared <= _LEAD:
        return [*hosts]
    return [f"…{host[shared - _LEAD :]}" for host in hosts]


def arranged(
    processes: list[Process], focus: Focus, devices: Sequence[str | None], shift_ps: int
) -> Arranged:
    """Those of one host, which has these of the focus's `devices`."""
    recorded = [each for each in processes if each.plane.name != CRITICAL_PATH]
    on_host = [each for each in recorded if not is_device(each.plane)]
    on_devices = [each for each in recorded if is_device(each.plane)]
    chosen = [each for each in on_devices if each.plane.name in devices[:1]] or on_devices

    window = focus.window and (focus.window[0] - shift_ps, focus.window[1] - shift_ps)
    places = [on_host, chosen] if focus.is_on_host else [chosen, on_host]
    sought = [[focus.name], focus.kernels] if focus.name else []
    found = (trace.longest_event(place, names, window) for names in sought for place in places)
    event = next(filter(None, found), None)
    # With no name to go by, the thread that runs the step is the one with the longest event.
    shown = event or (trace.longest_event(on_host, None, window) if focus.is_on_host else None)

    leading = [shown.process] if shown and shown.process in chosen else chosen[:1]
    tier_of = dict.fromkeys(devices[1:], Tier.PEER_DEVICE) | {CRITICAL_PATH: Tier.PATH}
    tier_of |= {each.plane.name: Tier.DEVICE for each in leading}
    lifted = []
    if shown and shown.process in on_host:
        thread, processes = trace.with_thread_apart(processes, shown)
        lifted = [thread]
    tiers = [tier_of.get(each.plane.name, Tier.REST) for each in processes]
    return Arranged([*lifted, *processes], [Tier.THREAD for _ in lifted] + tiers, event)
