"""The steps of one input: read, measure, convert. None of them writes, or fails over a bad file."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from posixpath import basename
from typing import Any

import pyarrow as pa

from xfleet import BadInputError, StorageError, UsageError, explain_bug
from xfleet.inputs._discovery import ABSENT, NO_SUCH_INPUT, named_outright
from xfleet.inputs._file_names import machine_in
from xfleet.inputs._graph_captures import GraphCaptures
from xfleet.inputs._input import PROFILE, Input, tables_of
from xfleet.inputs._members import MOMENT_SECONDS
from xfleet.inputs._reconcile import named_inputs
from xfleet.measures import Measures, why_not_measured
from xfleet.nodes import Sightings, sightings_in
from xfleet.readers import (
    ProfileFile,
    UnreadableInputError,
    is_named_json,
    read_contents,
    read_header,
    why_packed,
)
from xfleet.storage import Storage, absolute, printable
from xfleet.store import InputEntry
from xfleet.tables import Table, repeated
from xfleet.trace import (
    TraceOptions,
    Traces,
    convert_profile,
    dropped_by_viewer,
    trimmed_stalls,
    why_no_event_rows,
    why_refused,
)
from xfleet.words import first_of
from xfleet.xspace import Profile

_MOST_WARNINGS = 20
_LONGEST_WARNING = 1000

Step = Callable[["LoadedInput"], "LoadedInput"]


@dataclass(frozen=True, eq=False)
class LoadedInput:
    """One file that has been read, with the results of the transforms applied so far.

    Its contents never cross a shuffle. It is pickled as its path and the list of transforms, and
    unpickling reads the file and applies them again.
    """

    _work: Input = field(repr=False)
    _storage: Storage = field(repr=False)
    _entry: InputEntry = field(repr=False)
    _steps: tuple[Step, ...] = field(default=(), repr=False)
    _source: Measures | Sightings | None = field(default=None, repr=False)  # Of its tables.
    profile: Profile | None = None
    """The decoded profile. None for a record file, or a rejected file."""
    traces: Traces | None = None
    """The trace, after `ConvertToTraces`."""
    _stalls: Traces | None = field(default=None, repr=False)  # Those that trimming dropped.

    @property
    def path(self) -> str:
        """The file's path or URL."""
        return self._entry.path

    @property
    def run(self) -> str:
        """The name of the run that it belongs to."""
        return self._entry.run

    @property
    def host(self) -> str | None:
        """The name of the host that it came from, if known."""
        return self._entry.host

    @property
    def status(self) -> str:
        """`ok`, `partial` or `rejected`."""
        return self._entry.status

    @property
    def reason(self) -> str | None:
        """Why the status is not `ok`, or None."""
        return self._entry.reason

    def __reduce__(self) -> tuple[Any, ...]:
        return _redone, (self._work, self._storage, self._steps)


def inputs_at(path: str, storage: Storage) -> list[Input]:
    """One for a file, or for each process in it."""
    return named_inputs(storage, [named_outright(storage, absolute(path))])


def read(work: Input, storage: Storage) -> LoadedInput | None:
    """None if there is nothing to record: it may still be arriving, or it has just left."""
    loaded = LoadedInput(work, storage, work.entry)
    if not work.entry.reason:
        loaded = _guarded(_read_profile if work.entry.kind == PROFILE else _read_nodes, loaded)
    has_left = loaded._entry.fingerprint == ABSENT and work.earlier
    is_suspect = loaded.reason or _is_of_another_time(loaded)
    return None if has_left or (is_suspect and _may_be_arriving(loaded)) else loaded


def measure(loaded: LoadedInput) -> LoadedInput:
    """Works out what the tables of a profile are built from."""
    return _then(_measure, loaded)


def convert(loaded: LoadedInput, options: TraceOptions | None = None) -> LoadedInput:
    """Chooses the events of a profile's trace: by `options`, else by the settings of its job."""
    return _then(partial(_convert, options), loaded)


def processed(work: Input, storage: Storage) -> LoadedInput | None:
    """All the steps at once."""
    loaded = read(work, storage)
    return loaded and convert(measure(loaded))


def is_worse_than_earlier(loaded: LoadedInput) -> bool:
    """Whether committing it would replace results with less, as when a file is locked or cut."""
    earlier, entry = loaded._work.earlier, loaded._entry
    if earlier is None or entry.status == "ok":
        return False
    if entry.status == "rejected":  # Unless it is the same file, and this xfleet knows better.
        return not entry.fingerprint or entry.fingerprint != earlier.fingerprint
    is_damaged = loaded.profile.damage if loaded.profile else entry.reason
    if not is_damaged or entry.digest == earlier.digest:
        return False
    has_lost_its_clock = earlier.wall_clock_ns is not None and entry.wall_clock_ns is None
    return has_lost_its_clock or _length(entry) < _length(earlier)


def entry_of(loaded: LoadedInput) -> InputEntry:
    return loaded._entry


def require_measures(loaded: LoadedInput) -> None:
    if loaded.profile and loaded._source is None:
        raise UsageError("a profile has no rows until it is measured: apply MeasureProfiles first")


def plain_rows(loaded: LoadedInput, table: Table[Any]) -> Iterator[pa.Table]:
    """Its rows in a table, with their path, run and host."""
    origin = {"path": loaded._entry.key, "run": loaded.run, "host": loaded.host}
    for batch in batches_of(loaded, table):
        columns = {name: repeated(value, len(batch)) for name, value in origin.items()}
        yield pa.table([*columns.values(), *batch.columns], schema=table.plain_schema)


def batches_of(loaded: LoadedInput, table: Table[Any]) -> Iterator[pa.RecordBatch]:
    """Its rows in a table, built as they are asked for."""
    # Any profile can give its events, whether its job keeps them or not.
    if (source := loaded._source) and table in tables_of(loaded._entry, with_events=True):
        if isinstance(source, Measures):
            source.release_memory()
        yield from table.batches([source] if isinstance(source, Sightings) else source)


def rejected(loaded: LoadedInput, error: Exception) -> LoadedInput:
    """The input with nothing but the reason. A StorageError is not its fault, and is raised."""
    entry = loaded._work.entry.replace(digest=loaded._entry.digest)
    if isinstance(error, StorageError):
        raise error
    if isinstance(error.__cause__, FileNotFoundError):
        entry, reason = entry.replace(fingerprint=ABSENT, modified=0), NO_SUCH_INPUT
    elif isinstance(error, BadInputError) and not isinstance(error, UnreadableInputError):
        reason = str(error)
    else:
        # With no fingerprint it is tried again, with other rights, more memory or a fixed xfleet.
        entry = entry.replace(fingerprint="")
        reason = str(error) if isinstance(error, BadInputError) else explain_bug(error, entry.key)
    entry = entry.replace(status="rejected", reason=printable(reason))
    return LoadedInput(loaded._work, loaded._storage, entry, loaded._steps)


def _then(step: Step, loaded: LoadedInput) -> LoadedInput:
    if loaded.profile is None:
        return loaded
    return _guarded(step, replace(loaded, _steps=(*loaded._steps, step)))


def _guarded(step: Step, loaded: LoadedInput) -> LoadedInput:
    try:
        return step(loaded)
    except Exception as error:
        return rejected(loaded, error)


def _redone(work: Input, storage: Storage, steps: tuple[Step, ...]) -> LoadedInput:
    loaded = read(work._replace(patience_seconds=0, earlier=None), storage)
    assert loaded
    for step in steps:
        loaded = _then(step, loaded)
    return loaded


def _length(entry: InputEntry) -> int:
    return int(entry.digest.partition(":")[0]) if entry.digest else entry.size


def _is_of_another_time(loaded: LoadedInput) -> bool:
    """A new capture that was still being written over the old when it was planned."""
    earlier, clock_ns = loaded._work.earlier, loaded._entry.wall_clock_ns
    if not (earlier and earlier.wall_clock_ns and clock_ns):
        return False
    return abs(clock_ns - earlier.wall_clock_ns) > MOMENT_SECONDS * 1e9


def _may_be_arriving(loaded: LoadedInput) -> bool:
    if not (patience := loaded._work.patience_seconds):
        return False
    found = named_outright(loaded._storage, loaded.path)
    return found.problem == NO_SUCH_INPUT or time.time() < found.file.modified + patience


def _read_profile(loaded: LoadedInput) -> LoadedInput:
    file = ProfileFile(loaded._storage, loaded.path, loaded._entry.size)
    try:
        profile = file.read(loaded._work.threads)
    except BadInputError as error:  # It keeps its digest, to be known again if it moves.
        return rejected(replace(loaded, _entry=loaded._entry.replace(digest=file.digest)), error)
    entry = loaded._entry.replace(
        digest=file.digest,
        status="partial" if profile.damage else "ok",
        reason=profile.damage,
        warnings=_warnings(profile),
        device_events=sum(len(p) for p in profile.planes if p.name.startswith("/device:")),
        time_base_ns=profile.time_base_ns,
        wall_clock_ns=profile.wall_clock_ns,
    )
    if entry.header is None and is_named_json(entry.key):  # An earlier xfleet did not keep it.
        entry = entry.replace(header=read_header(loaded._storage, loaded.path, entry.size))
    if entry.header:
        profile.machine = profile.machine or machine_in(entry.key, entry.header.pid)
    profile.step_marker = loaded._work.settings.step_marker
    return replace(loaded, _entry=entry, profile=profile)


def _read_nodes(loaded: LoadedInput) -> LoadedInput:
    contents = read_contents(loaded._storage, loaded.path, loaded._entry.size)
    entry = loaded._entry.replace(digest=contents.digest)
    try:
        if reason := why_packed(contents.data[:512]):
            raise BadInputError(reason)
        found = sightings_in(contents.data, basename(entry.key))
    except BadInputError as error:
        return rejected(replace(loaded, _entry=entry), error)
    entry = entry.replace(
        status="partial" if contents.damage or found.damage else "ok",
        reason=contents.damage or found.damage,
        # TensorFlow leaves such a file for a device that ran nothing worth a record.
        warnings=() if contents.data else ("the file has no records",),
        records=sum(found.occurrences),
    )
    return LoadedInput(loaded._work, loaded._storage, entry, _source=found)


def _measure(loaded: LoadedInput) -> LoadedInput:
    assert loaded.profile
    header = loaded._entry.header
    captures = GraphCaptures(loaded._storage, loaded.path, header.rank if header else None)
    measures = Measures(loaded.profile, loaded._work.settings.peaks, captures)
    found = [f"it {doubt.problem}" for doubt in measures.doubts if doubt.is_warning]
    found += map(printable, captures.problems)
    warnings = *loaded._entry.warnings, *first_of(found, _MOST_WARNINGS)
    entry = loaded._entry.replace(warnings=warnings, graph_captures=captures.seen)
    if reason := why_not_measured(loaded.profile):
        entry = _lacking(entry, f"it has no ops or steps, since {reason}")
    if loaded._work.settings.events and (reason := why_no_event_rows(loaded.profile)):
        entry = _lacking(entry, f"it has no rows in `events`, since {reason}")
    return replace(loaded, _entry=entry, _source=measures)


def _convert(options: TraceOptions | None, loaded: LoadedInput) -> LoadedInput:
    assert loaded.profile
    options = options or loaded._work.settings.traces
    # A job that wants no traces still counts the events.
    traces = convert_profile(loaded.profile, options or TraceOptions(max_events=0))
    warnings = loaded._entry.warnings
    if options and not traces.events and any(map(len, loaded.profile.planes)):
        warnings += ("its trace is empty: no events match --planes, --time_window or --steps",)
    entry = loaded._entry.replace(
        events=traces.events,
        events_dropped=traces.events_dropped,
        dropped_by_viewer=dropped_by_viewer(traces) if options else 0,
        dropped_from_ps=traces.dropped_from_ps,
        warnings=warnings,
    )
    if options and (reason := why_refused(traces)):
        entry, options = _lacking(entry, f"it has no trace, since {reason}"), None
    stalls = None
    if options and traces.events_dropped:
        source = loaded._source
        measures = source if isinstance(source, Measures) else Measures(loaded.profile)
        stalls = trimmed_stalls(traces, measures)
    return replace(loaded, _entry=entry, traces=traces if options else None, _stalls=stalls)


def _lacking(entry: InputEntry, reason: str) -> InputEntry:
    return entry.replace(status="partial", reason="; ".join(filter(None, [entry.reason, reason])))


def _warnings(profile: Profile) -> tuple[str, ...]:
    warnings = [warning[:_LONGEST_WARNING] for warning in dict.fromkeys(profile.warnings)]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"and {len(warnings) - _MOST_WARNINGS} more"]
    if not any(map(len, profile.planes)):
        warnings.append("the profile has no events")
    return tuple(warnings)
