"""Holds the files that are there against what the folder has, and decides what to do.

The batch job and both kinds of `watch` all decide here. Nothing is written until `apply`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xfleet.inputs._discovery import ABSENT, FoundFile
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
from xfleet.inputs._naming import Names
from xfleet.inputs._tags import with_tags
from xfleet.inputs._twins import lesser_twins
from xfleet.store import (
    Catalog,
    Entry,
    InputEntry,
    commit_entries,
    is_unchanged,
    revise,
)


class Plan(NamedTuple):
    to_read: list[Input]
    named: list[str]
    """The keys of all the inputs that were found, to be read or not."""
    revised: dict[str, InputEntry]
    """Entries that keep their rows, with a new path, fingerprint or tags. By their old keys."""
    removals: list[Entry]
    clashes: dict[str, list[str]]
    """The files of the user's that are in the way, by the key of the input that they block."""


def reconcile(
    job: Job, found: Sequence[FoundFile], catalog: Catalog, watch: Watch | None = None
) -> Plan:
    """Without `watch`, `found` is all that the job names. With it, only what may have changed."""
    known = KnownInputs(catalog, watch)
    found = known.up_to_date(found)
    known.follow_moves(found, job)
    known.drop_placeholders(found)
    found = [each for each in found if each.exists or each.problem]
    found = [each for each in found if not known.stays_forgotten(each)]
    twins = lesser_twins(found, known.entries)
    known.remove(twins)
    found = [each for each in found if each.key not in twins]

    names = Names(known.entries.values(), job.name_pattern)
    names.assign(found)
    if job.merge_runs_within is not None:
        # Under `watch`, a host that is already there stays where people have seen it.
        movable = {each.key for each in found if not (watch and each.key in known.entries)}
        names.merge_runs(job.merge_runs_within, movable)

    wanted = [_wanted_entry(job, each, names, known) for each in found]
    wanted = with_tags(job.tags, found, wanted, known.entries, is_watching=bool(watch))
    old_keys = {entry.key: key for key, entry in known.revised.items()}
    inspection = Inspection(catalog, {entry.run for entry in wanted if entry.host})
    to_read = []
    for each, entry in zip(found, wanted, strict=True):
        previous = known.entries.get(each.key)
        is_committed = each.exists and not known.is_in_flight(each.key)
        if (
            previous is None
            or not _stands(previous, each, entry)
            or (is_committed and inspection.lacks_files(previous))
        ):
            to_read.append(entry)
        # It is unchanged, but it has other tags, or its fingerprint is one of format 1.
        elif is_committed and (previous.fingerprint, previous.tags) != (
            entry.fingerprint,
            entry.tags,
        ):
            revised = previous.at(each.file).replace(sequence=entry.sequence, tags=entry.tags)
            known.revise(old_keys.get(each.key, each.key), revised)
    named = [each.key for each in found]
    to_read += known.damaged_but_present(job, besides=set(named))

    inputs = [Input(e, catalog.folder.root, known.has_results(e.key)) for e in to_read]
    clashes = {work.entry.key: some for work in inputs if (some := inspection.clashes(work))}
    return Plan(inputs, named, known.revised, known.removals, clashes)


def named_inputs(found: Sequence[FoundFile]) -> list[Input]:
    """For a pipeline with no output folder: every file, named as it would be in an empty one."""
    names, twins = Names([]), lesser_twins(found, {})
    found = [each for each in found if each.key not in twins]
    names.assign(found)
    return [Input(new_entry(names.given_to(each), "{}", sequence=0)) for each in found]


def apply(plan: Plan, catalog: Catalog) -> None:
    """Commits the part of a plan that takes no reading."""
    revise(catalog, plan.revised)
    commit_entries(catalog.folder, plan.removals)
    if plan.removals:
        catalog.refresh()


def _wanted_entry(job: Job, found: FoundFile, names: Names, known: KnownInputs) -> InputEntry:
    settings = encode_settings(settings_of(job)) if found.kind == PROFILE else "{}"
    return new_entry(names.given_to(found), settings, known.next_sequence(found.key))


def _stands(previous: InputEntry, found: FoundFile, wanted: InputEntry) -> bool:
    if not found.exists:  # An input that has gone away keeps the results that it had.
        return previous.fingerprint != ABSENT or previous.reason == found.problem
    return (
        is_unchanged(previous, found.file)
        and (previous.run, previous.host) == (wanted.run, wanted.host)
        and decode_settings(previous.settings) == decode_settings(wanted.settings)
        and not (previous.lost or is_outdated(previous))
    )
