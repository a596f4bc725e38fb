"""One profile, from its bytes to its trace, modules and rows."""

from functools import partial
from itertools import chain

from xfleet._arrow import Columns
from xfleet._ingest.contents import read_profile
from xfleet._ingest.job import Input, Job
from xfleet._ingest.results import Result, outcome, wait_if_arriving
from xfleet._store.catalog import Entry
from xfleet._store.folder import Folder, module_name, trace_name
from xfleet.hlo import HloProtoMap
from xfleet.measures._measure import measure
from xfleet.trace import TraceOptions, convert_profile
from xfleet.trace._table import event_rows
from xfleet.xspace import Profile

_MOST_WARNINGS = 20
_LONGEST_WARNING = 1000


def ingest_profile(work: Input, job: Job, folder: Folder) -> Result:
    profile = read_profile(folder.storage, work.entry.path, work.size, work.threads)
    if profile.damage:
        wait_if_arriving(work, folder.storage)
    modules = HloProtoMap()
    modules.add_profile(profile)
    _store_modules(modules, folder)

    entry = _write_traces(profile, work, job.traces, folder)
    if job.traces and not entry.events and any(map(len, profile.planes)):
        profile.warnings.append("the choice of planes, time or steps leaves its trace no events")
    details = {
        "device_events": sum(len(p) for p in profile.planes if p.name.startswith("/device:")),
        "time_base_ns": profile.time_base_ns,
        "wall_clock_ns": profile.wall_clock_ns,
    }
    events = (("events", columns) for columns in event_rows(profile)) if job.events else ()
    return Result(
        outcome(entry, profile.damage, _warnings(profile)),
        details,
        chain([("modules", _module_rows(modules))], measure(profile, modules), events),
        [module.sha256 for module in modules],
    )


def _write_traces(
    profile: Profile, work: Input, options: TraceOptions | None, folder: Folder
) -> Entry:
    entry = work.entry
    traces = convert_profile(profile, options or TraceOptions(max_events=0))
    stem = f"{entry.run}/{entry.host}"
    sizes = {}
    if options:
        for part in range(traces.parts):
            name = trace_name(stem, options.format, part if options.trim == "split" else None)
            sizes[name] = folder.write(name, partial(traces.write, part=part, threads=work.threads))
    return entry._replace(
        events=traces.events,
        events_dropped=traces.events_dropped,
        dropped_from_ps=traces.dropped_from_ps,
        traces=sizes,
    )


def _store_modules(modules: HloProtoMap, folder: Folder) -> None:
    """Straight from the worker, under a name made of the content: the bytes are never shuffled."""
    for module in modules:
        if not folder.exists(name := module_name(module.sha256)):
            folder.write_bytes(name, module.data, durable=True)


def _module_rows(modules: HloProtoMap) -> Columns:
    return {
        "name": [module.name for module in modules],
        "program_id": [str(module.program_id) for module in modules],
        "sha256": [module.sha256 for module in modules],
        "instructions": [module.instructions for module in modules],
        "heap_trace_events": [module.heap_trace_events for module in modules],
        "peak_bytes": [module.peak_bytes for module in modules],
        "bytes": [len(module.data) for module in modules],
    }


def _warnings(profile: Profile) -> list[str]:
    warnings = [warning[:_LONGEST_WARNING] for warning in dict.fromkeys(profile.warnings)]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"and {len(warnings) - _MOST_WARNINGS} more"]
    if not any(map(len, profile.planes)):
        warnings.append("the profile has no events")
    return warnings
