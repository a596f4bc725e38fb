"""Works out where the time of one host went."""

from collections.abc import Sequence

import numpy as np

from xfleet import limits
from xfleet.hlo import HloProtoMap
from xfleet.measures._capture import Capture, plane_ops_of
from xfleet.measures._devices import Peaks, describe_devices
from xfleet.measures._doubts import NOT_MEASURED, find_doubts
from xfleet.measures._find_steps import find_steps
from xfleet.measures._steps import main_kind
from xfleet.xspace import Plane, Profile, Times, captures_in


class Measures:
    """All that the tables of a profile are built from."""

    def __init__(self, profile: Profile, peaks: Sequence[Peaks] = ()) -> None:
        """`peaks` are from a device file, and win over what the profile says."""
        self.profile = profile
        self.modules = HloProtoMap()
        self.modules.add_profile(profile)
        is_left_out = why_not_measured(profile) is not None
        captures = [] if is_left_out else named_captures(profile)
        self.captures = [Capture(planes, self.modules) for planes in captures]
        self.planes = {n: t for each in self.captures for n, t in each.layers[0].planes.items()}
        self.devices = {
            device.device: device
            for each in self.captures
            for device in describe_devices(each, peaks)
        }
        self.doubts = [NOT_MEASURED] if is_left_out else find_doubts(profile, self.captures)


def why_not_measured(profile: Profile) -> str | None:
    """If it is past the limit on planes. Its tables then have only its modules."""
    size = sum(len(plane.data) for plane in profile.planes)
    most = limits.MEASURED_PLANES + size // limits.BYTES_A_PLANE
    if (planes := sum(len(plane) > 0 for plane in profile.planes)) <= most:
        return None
    return f"it has {planes:,} planes with events, and the limit for a file of its size is {most:,}"


def steps_of(profile: Profile) -> list[tuple[Times, Times, Times]]:
    """The numbers, starts and ends of the main kind of step, on each plane that has events."""
    found = []
    for planes in named_captures(profile):
        timelines = find_steps([*plane_ops_of(planes, HloProtoMap()).values()])[0]
        for steps in timelines:
            rows = np.flatnonzero(steps.name == main_kind([steps]))
            found.append((steps.numbers()[rows], steps.start[rows], steps.end[rows]))
    return found


def device_names(planes: Sequence[Plane]) -> list[str]:
    """The planes' names, with `#2` and so on after one that repeats."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for plane in planes:
        name = plane.name
        while name in names:
            repeats[plane.name] = repeats.get(plane.name, 1) + 1
            name = f"{plane.name}#{repeats[plane.name]}"
        names[name] = None
    return list(names)


def named_captures(profile: Profile) -> list[dict[str, Plane]]:
    """The planes of each, by the names that they have in the tables."""
    planes = sorted(profile.planes, key=lambda plane: not len(plane))
    names = dict(zip(planes, device_names(planes), strict=True))
    return [{names[plane]: plane for plane in each} for each in captures_in(profile.planes)]
