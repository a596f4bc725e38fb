"""Which inputs a job's tags go to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from xfleet.inputs._input import PROFILE
from xfleet.store import InputEntry


def with_tags(
    tags: Mapping[str, str],
    wanted: Sequence[InputEntry],
    known: Mapping[str, InputEntry],
    new: Mapping[str, InputEntry | None],
    *,
    is_watching: bool,
) -> list[InputEntry]:
    """The `wanted` entries with a job's tags. An empty value takes a tag away.

    `new` has the keys of the files with new contents, each with the entry that it is a copy of in
    another run, if any. A log folder grows by a run a night, and tonight's commit is not that of
    the older runs. So a batch that finds new runs tags only those, and no job replaces values that
    tell runs apart.
    """
    profiles = [entry for entry in wanted if entry.kind == PROFILE]
    changed = {entry.run for entry in profiles if entry.key in new}
    older = [e for key, e in known.items() if e.run in changed and _is_older(e, key in new)]
    new_runs = changed - {entry.run for entry in older}
    edited = {entry.run for entry in older if entry.key in new}

    # A host that comes late has the tags of its run. A backup has those of its original, unless
    # it is all that is new.
    inherited: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in older:
        inherited[entry.run].update(entry.tags)
    if unseen := new_runs & {e.run for e in profiles if e.key in new and not new[e.key]}:
        backups = new_runs - unseen
        for entry in profiles:
            if entry.run in backups and (original := new.get(entry.key)):
                inherited[entry.run].update(original.tags)
        changed, new_runs = changed - backups, unseen

    had = {e.key: known[e.key].tags if e.key in known else inherited[e.run] for e in profiles}
    shared = {key for key in tags if len({its[key] for its in had.values() if key in its}) < 2}

    def is_replaced(run: str, key: str) -> bool:
        if new_runs or is_watching:
            return run in new_runs
        return run in edited or (key in shared and (run in changed or not changed))

    def tagged(entry: InputEntry) -> InputEntry:
        its = dict(had[entry.key])
        for key, value in tags.items():
            if is_replaced(entry.run, key):
                its[key] = value
            elif is_watching or entry.run in changed or not changed:
                its.setdefault(key, value)
        return entry.replace(tags={key: value for key, value in its.items() if value})

    return [tagged(entry) if entry.key in had else entry for entry in wanted]


def _is_older(entry: InputEntry, has_changed: bool) -> bool:
    """A file that has grown or been edited is still of its capture, if that can be told."""
    is_same_capture = entry.status == "partial" or entry.wall_clock_ns is not None
    return entry.host is not None and (is_same_capture or not has_changed)
