"""One capture may be saved in several formats, and counts once."""

import math
from collections.abc import Mapping, Sequence

from xfleet.inputs._discovery import FoundFile
from xfleet.inputs._file_names import capture_and_preference, is_named_database
from xfleet.store import InputEntry, is_unchanged

_COPYING_SECONDS = 30  # A report and its export may be copied in either order.


def lesser_twins(found: Sequence[FoundFile], known: Mapping[str, InputEntry]) -> set[str]:
    """The keys of the files and entries that have a sound twin in a better format."""
    sound = {key for key, entry in known.items() if entry.status != "rejected"}
    for each in (each for each in found if each.exists and each.file.size):
        if each.key not in known or not is_unchanged(known[each.key], each.file):
            sound.add(each.key)
    places = {
        key: place
        for key in (*known, *(each.key for each in found))
        if (place := capture_and_preference(key))
    }
    best: dict[str, int] = {}
    for capture, preference in (places[key] for key in sound & places.keys()):
        best[capture] = min(preference, best.get(capture, preference))
    lesser = {key for key, (capture, own) in places.items() if own > best.get(capture, own)}
    if not lesser:
        return lesser
    changed = {key: entry.modified for key, entry in known.items()}
    changed |= {each.key: each.file.modified for each in found}
    exported = {places[key][0]: changed[key] for key in places if is_named_database(key)}

    def has_a_stale_export(key: str) -> bool:
        """Unlike the other twins, an export is made by hand, and the next capture outdates it."""
        return changed[key] > exported.get(places[key][0], math.inf) + _COPYING_SECONDS

    return {key for key in lesser if not has_a_stale_export(key)}
