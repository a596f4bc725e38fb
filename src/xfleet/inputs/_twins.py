"""One capture may be saved in several formats, and counts once."""

from collections.abc import Mapping, Sequence

from xfleet.inputs._discovery import FoundFile
from xfleet.inputs._file_names import capture_and_preference
from xfleet.store import InputEntry, is_unchanged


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
    return {key for key, (capture, own) in places.items() if own > best.get(capture, own)}
