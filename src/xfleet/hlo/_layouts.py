"""The three ways in which profilers have stored HLO protos."""

from collections.abc import Iterator

from xfleet.protos.xplane_pb2 import XPlane
from xfleet.xspace import METADATA_PLANE, Profile


def stored_protos(profile: Profile) -> Iterator[tuple[int, bytes]]:
    """Each program id with the bytes that should be its HloProto."""
    for plane in profile.planes:
        if plane.name == METADATA_PLANE:
            yield from _on_the_plane(plane.header)
            yield from _on_event_metadata(plane.header)


def _on_the_plane(plane: XPlane) -> Iterator[tuple[int, bytes]]:
    for stat in plane.stats:
        if stat.HasField("bytes_value"):
            yield stat.metadata_id, stat.bytes_value


def _on_event_metadata(plane: XPlane) -> Iterator[tuple[int, bytes]]:
    names = {key: entry.name for key, entry in plane.stat_metadata.items()}
    # Before the stat had a name, it was known by a number that changed between releases.
    wanted = b"Hlo Proto" if b"Hlo Proto" in names.values() else b""
    for key in sorted(plane.event_metadata):
        entry = plane.event_metadata[key]
        program_id = entry.id or key
        for stat in entry.stats:
            is_integer = stat.WhichOneof("value") in ("uint64_value", "int64_value")
            if is_integer and names.get(stat.metadata_id) == b"program_id":
                program_id = stat.uint64_value or stat.int64_value
        for stat in entry.stats:
            if stat.HasField("bytes_value") and names.get(stat.metadata_id, b"") == wanted:
                yield program_id, stat.bytes_value
