"""Which inputs a job's tags go to."""

from collections.abc import Mapping, Sequence

from xfleet.inputs._discovery import FoundFile
from xfleet.inputs._input import PROFILE
from xfleet.store import InputEntry, is_unchanged


def with_tags(
    tags: Mapping[str, str],
    found: Sequence[FoundFile],
    wanted: Sequence[InputEntry],
    known: Mapping[str, InputEntry],
    *,
    is_watching: bool,
) -> list[InputEntry]:
    """The entries that are `wanted` for the files `found`. An empty value takes a tag away.

    A log folder grows by a run a night, and tonight's commit is not that of the older runs. So a
    batch that finds new runs tags only those, and no job replaces values that tell runs apart.
    """
    new_runs = {
        entry.run
        for each, entry in zip(found, wanted, strict=True)
        if each.kind == PROFILE and each.exists
        if each.key not in known or not is_unchanged(known[each.key], each.file)
    }
    had = {e.key: known[e.key].tags if e.key in known else {} for e in wanted if e.kind == PROFILE}
    shared = {key for key in tags if len({its[key] for its in had.values() if key in its}) < 2}

    def tagged(entry: InputEntry) -> InputEntry:
        its = dict(had[entry.key])
        for key, value in tags.items():
            if entry.run in new_runs:
                its[key] = value
            elif is_watching:
                its.setdefault(key, value)
            elif not new_runs:
                its[key] = value if key in shared else its.get(key, value)
        return entry.replace(tags={key: value for key, value in its.items() if value})

    return [tagged(entry) if entry.key in had else entry for entry in wanted]
