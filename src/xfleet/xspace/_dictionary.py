"""Resolves the ids in a plane against its two dictionaries."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from xfleet.protos.xplane_pb2 import XEvent, XEventMetadata, XPlane
from xfleet.xspace import _entries
from xfleet.xspace._kinds import Kind, Kinds, Signature, Value

# Stats that say what an event is, rather than how one occurrence of it went.
LABELS = frozenset(
    "allocator_name cpu_op graph_type hlo_category hlo_module hlo_op program_id step_name".split()
)
# On the host, the others are on allocations too.
DEVICE_LABELS = LABELS | {"level 0", "name", "scope", "tf_op"}
DEVICE_LABELS |= {"Collective name", "Process Group Ranks", "dtype", "autograd_phase"}  # PyTorch's.


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")


class Dictionary:
    """Looks ids up, and makes up a name for each that is missing."""

    def __init__(self, header: XPlane) -> None:
        self.stat_names = {key: text(entry.name) for key, entry in header.stat_metadata.items()}
        self.is_of_a_device = header.name.startswith(b"/device:")
        self.labels = DEVICE_LABELS if self.is_of_a_device else LABELS
        self.missing = 0

    def stats(self, message: bytes | memoryview, number: int) -> dict[str, Value]:
        """Those in one field of a message that have a value, by name. The last of a name wins."""
        return dict(filter(None, _entries.stats(message, number, self._stat_name)))

    def signature(self, key: int, event: memoryview) -> Signature:
        stats = _entries.stats(event, XEvent.STATS_FIELD_NUMBER, self._stat_name)
        labels = dict([stat for stat in stats if stat and stat[0] in self.labels])
        example = XEvent.FromString(bytes(event))
        occurrences = example.num_occurrences if example.HasField("num_occurrences") else None
        return Signature(key, tuple([stat and stat[0] for stat in stats]), labels, occurrences)

    def kinds(
        self,
        header: memoryview,
        ids: NDArray[np.int64],
        entries: NDArray[np.int64],
        signatures: Sequence[Signature],
    ) -> Kinds:
        """`entries` has where each id is in the dictionary of events, or -1."""
        names, display_names, stats = _entries.described(header, entries)
        for at in np.flatnonzero(entries < 0).tolist():
            names[at] = f"<unknown event {ids[at]}>"
        self.missing += len(np.unique(ids[entries < 0]))
        number = XEventMetadata.STATS_FIELD_NUMBER
        constants = {each: self.stats(each, number) for each in dict.fromkeys(stats)}
        return Kinds(map(Kind, names, display_names, map(constants.__getitem__, stats), signatures))

    def _stat_name(self, key: int) -> str:
        if key not in self.stat_names:
            self.missing += 1
            self.stat_names[key] = f"<unknown stat {key}>"
        return self.stat_names[key]
