"""Holds the files that are there against what the folder has, and decides what to do.

The batch job and both kinds of `watch` all decide here. Nothing is written until `apply`.
"""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from xfleet.inputs._discovery import ABSENT, CANNOT_BE_OPENED, FoundFile
from xfleet.inputs._graph_captures import files_beside, stamps
from xfleet.inputs._identity import find_copies, originals_of
from xfleet.inputs._input import (
    PROFILE,
    Input,
    decode_settings,
    encode_settings,
    is_outdated,
)
from xfleet.inputs._inspection import Inspection
from xfleet.inputs._job import Job, settings_of
from xfleet.inputs._known import KnownInputs, Watch, new_entry
from xfleet.inputs._members import with_processes
from xfleet.inputs._naming import Names
from xfleet.inputs._tags import with_tags
from xfleet.inputs._twins import lesser_twins
from xfleet.storage import FileInfo, Storage
from xfleet.store import Catalog, Entry, InputEntry, commit_entries, is_unchanged, relocate
from xfleet.words import counted


class Plan(NamedTuple):
    to_read: list[Input]
    named: list[str]
    """The keys of all the inputs that were found, to be read or not."""
    revised: dict[str, InputEntry]
    """Entries that keep their rows, with a new path, fingerprint, run or tags. By old key."""
    removals: list[Entry]
    clashes: dict[str, list[str]]
    """The files of the user's that are in the way, by the key of the input that they block."""
    out_of_reach: dict[str, str]
    """Why some inputs that keep their results cannot even be looked at, by key."""
    notes: list[str]
    """Sentences on what has moved, has been renamed, or is a copy."""


def reconcile(
    job: Job, found: Sequence[FoundFile], catalog: Catalog, watch: Watch | None = None
) -> Plan:
    """Without `watch`, `found` is all that the job names. With it, only what may have changed."""
    known, root = KnownInputs(catalog, watch), catalog.folder.root
    found = known.up_to_date(found)
    found = with_processes(catalog.folder.storage, found, known.forgotten | known.entries)
    copies = known.recognise(found, job)
    known.drop_placeholders(found)
    found = [each for each in found if each.exists or each.problem]
    twins = lesser_twins(found, known.forgotten | known.entries if watch else known.entries)
    known.remove(twins)
    left_out = twins | copies
    found = [f for f in found if f.key not in left_out and not known.stays_forgotten(f)]

    named = (entry for key, entry in known.entries.items() if key not in known.misnamed)
    names = Names(catalog.folder.storage, named, job.name_pattern)
    names.assign(found)
    keys = [each.key for each in found]
    in_flight = filter(None, [known.rename(key, *names[key]) for key in sorted(names.renamed)])
    to_read = [entry for entry in in_flight if entry.key not in keys]
    if job.merge_runs_within is not None:
        # Under `watch`, a host that is already there stays where people have seen it.
        movable = {each.key for each in found if not (watch and each.key in known.entries)}
        names.merge_runs(job.merge_runs_within, movable)

    wanted = [_wanted_entry(job, each, names, known).replace(output=root) for each in found]
    # A forgotten entry says nothing of new contents at its path.
    before = {k: e for k, e in known.forgotten.items() if k not in known.new} | known.entries
    new = {each.key: each.file for each in found if each.key in known.new}
    originals = originals_of(catalog.folder.storage, new, before.values() if job.tags else ())
    wanted = with_tags(job.tags, wanted, before, originals, is_watching=bool(watch))
    runs = {entry.run for entry in (*wanted, *known.revised.values()) if entry.host}
    runs |= {entry.former_run for entry in known.revised.values() if entry.former_run}
    inspection = Inspection(catalog, runs)
    beside = cache(partial(files_beside, catalog.folder.storage))
    for each, entry in zip(found, wanted, strict=True):
        previous = known.entries.get(each.key)
        committed = None if known.is_in_flight(each.key) else known.as_committed(each.key)
        if (
            previous is None
            or not _stands(previous, each, entry)
            or (each.exists and committed and inspection.lacks_files(committed))
            or (each.exists and _has_new_captures(previous, each, beside))
        ):
            to_read.append(entry)
        elif each.exists and committed:
            # Its fingerprint differs if it is one of format 1.
            now = {"fingerprint": entry.fingerprint, "tags": entry.tags, "copies": entry.copies}
            if (revised := previous.replace(**now)) != previous:
                known.revise(each.key, revised)
    to_read += known.damaged_but_present(job, besides=set(keys))

    inputs = [Input(e, root, known.results_of(e.key)) for e in to_read]
    renamed = [Input(known.entries[key]) for key in names.renamed if key in known.entries]
    clashes = {w.entry.key: some for w in (*inputs, *renamed) if (some := inspection.clashes(w))}
    out_of_reach = {
        each.key: each.problem
        for each in found
        if each.problem and each.problem.startswith(CANNOT_BE_OPENED) and known.results_of(each.key)
    }
    notes = list(_notes(catalog, known.revised, len(copies - twins)))
    return Plan(inputs, keys, known.revised, known.removals, clashes, out_of_reach, notes)


def named_inputs(storage: Storage, found: Sequence[FoundFile]) -> list[Input]:
    """For a pipeline with no output folder: every file, named as it would be in an empty one."""
    found = with_processes(storage, found, {})
    copies = find_copies(storage, {each.key: each for each in found if each.exists}, {}, ())
    left_out = lesser_twins(found, {}).union(copies)
    found = [each for each in found if each.key not in left_out]
    (names := Names(storage, [])).assign(found)
    return [Input(new_entry(_named(each, names), "{}", sequence=0)) for each in found]


def apply(plan: Plan, catalog: Catalog) -> None:
    """Commits the part of a plan that takes no reading."""
    relocate(catalog, plan.revised)
    commit_entries(catalog.folder, plan.removals)
    if plan.removals:
        catalog.refresh()


def _named(found: FoundFile, names: Names) -> FoundFile:
    run, host = names[found.key]
    return found._replace(run=run, host=host)


def _wanted_entry(job: Job, found: FoundFile, names: Names, known: KnownInputs) -> InputEntry:
    settings = encode_settings(settings_of(job)) if found.kind == PROFILE else "{}"
    entry = new_entry(_named(found, names), settings, known.next_sequence(found.key))
    previous = known.entries.get(found.key, entry)
    return entry.replace(
        header=names.headers.get(found.key, previous.header),
        copies=known.copies_of(found.key),
        former_run=previous.former_run,
    )


def _notes(catalog: Catalog, revised: Mapping[str, InputEntry], copies: int) -> Iterator[str]:
    moved = Counter(
        (entry.run, posixpath.dirname(key), posixpath.dirname(entry.key))
        for key, entry in revised.items()
        if entry.key != key and not entry.overwritten_at
    )
    for (run, source, target), inputs in moved.items():
        where = f"from {source} to {target}" if source != target else f"within {source}"
        yield f"Moved: {counted(inputs, 'input')} of the run {run}, {where}."
    runs = {(catalog.latest[key].run, entry.run) for key, entry in revised.items()}
    overwritten = {entry.run for entry in revised.values() if entry.overwritten_at}
    for old, new in sorted((old, new) for old, new in runs if old != new):
        why = ", since newer profiles overwrote its files" if new in overwritten else ""
        yield f"Renamed: the run {old} is now {new}{why}."
    if copies:
        yield f"Counted once: {counted(copies, 'file')} with the same contents as another input."


def _has_new_captures(
    previous: InputEntry, found: FoundFile, beside: Callable[[str], list[FileInfo]]
) -> bool:
    if previous.graph_captures is None:
        return False
    return not {*stamps(beside(posixpath.dirname(found.file.path)))} <= {*previous.graph_captures}


def _stands(previous: InputEntry, found: FoundFile, wanted: InputEntry) -> bool:
    if not found.exists:  # An input that has gone away keeps the results that it had.
        return previous.fingerprint != ABSENT or previous.reason == found.problem
    return (
        is_unchanged(previous, found.file)
        and (previous.run, previous.host) == (wanted.run, wanted.host)
        and decode_settings(previous.settings) == decode_settings(wanted.settings)
        and not (previous.lost or is_outdated(previous))
    )
