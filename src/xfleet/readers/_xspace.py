"""Reads an XSpace, and says what a file is when it is something else."""

from google.protobuf.unknown_fields import UnknownFieldSet

from xfleet import BadInputError
from xfleet.xspace import Plane, Profile, decode_profile


def read_xspace(data: bytes | memoryview, threads: int = 1) -> Profile:
    profile = decode_profile(data, threads=threads)
    if not any(map(_is_plausible, profile.planes)):
        if not profile.planes and any(w.startswith("profiler error") for w in profile.warnings):
            said = "; ".join(w for w in profile.warnings[:3] if w.isprintable())
            raise BadInputError(f"it is another kind of proto, or an XSpace with no planes; {said}")
        raise BadInputError(
            "it is not an XSpace but another kind of proto: pass the *.xplane.pb file"
            if profile.damage is None
            else f"it is not an XSpace, or {profile.damage}"
        )
    return profile


def _is_plausible(plane: Plane) -> bool:
    """Nearly any proto parses as an XSpace. Its fields then have the wrong wire types."""
    if plane.name.startswith(("/host:", "/device:")):
        return True
    unknown = UnknownFieldSet(plane.header)
    foreign = any(unknown[index].field_number <= 6 for index in range(len(unknown)))
    return not foreign and (len(plane) > 0 or plane.name == "Task Environment")
