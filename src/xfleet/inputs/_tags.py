"""Which inputs a job's tags go to."""

from collections.abc import Collection, Mapping, Sequence

from xfleet.inputs._input import PROFILE
from xfleet.store import InputEntry


def with_tags(
    tags: Mapping[str, str],
    wanted: Sequence[InputEntry],
    known: Mapping[str, InputEntry],
    new: Collection[str],
    *,
    is_watching: bool,
) -> list[InputEntry]:
    """The `wanted` entries, of which the keys `new` have new contents. No value takes a tag away.

    A log folder grows by a run a night, and tonight's commit is not that of the older runs. So a
    batch that finds new runs tags only those, and no job replaces values that tell runs apart.
    """
    profiles = [entry for entry in wanted if entry.kind == PROFILE]
    changed = {entry.run for entry in profiles if entry.key in new}
    older = [e for key, e in known.items() if e.run in changed and e.host and key not in new]
    new_runs = changed - {entry.run for entry in older}
    # A host that comes late has the tags of its run.
    of_run: dict[str, dict[str, str]] = {}
    for entry in older:
        of_run.setdefault(entry.run, {}).update(entry.tags)
    had = {e.key: known[e.key].tags if e.key in known else of_run.get(e.run, {}) for e in profiles}
    shared = {key for key in tags if len({its[key] for its in had.values() if key in its}) < 2}

    def is_replaced(run: str, key: str) -> bool:
        if run in new_runs:
            return True
        return not (new_runs or is_watching) and key in shared and (run in changed or not changed)

    def tagged(entry: InputEntry) -> InputEntry:
        its = dict(had[entry.key])
        for key, value in tags.items():
            if is_replaced(entry.run, key):
                its[key] = value
            elif is_watching or entry.run in changed or not changed:
                its.setdefault(key, value)
        return entry.replace(tags={key: value for key, value in its.items() if value})

    return [tagged(entry) if entry.key in had else entry for entry in wanted]
