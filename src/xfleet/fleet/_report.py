"""One HTML page, with no scripts and nothing to fetch, that opens with what was found."""

from collections.abc import Iterator, Sequence
from importlib import resources
from itertools import pairwise
from typing import Any, NamedTuple

import jinja2

from xfleet._store.folder import REPORT_FILE
from xfleet.fleet import _charts
from xfleet.fleet._diff import compare, step_change
from xfleet.fleet._step_times import StepTimes, load_step_times, runs_of
from xfleet.fleet._stragglers import Stragglers, examine
from xfleet.fleet._views import Fleet

_RUNS_EXAMINED = 50
_RUNS_DRAWN = 8
_COMPARISONS = 3
_FILES_LISTED = 200
_TRACES_LISTED = 2000

_PROBLEMS = "status <> 'ok' OR events_dropped > 0 OR len(warnings) > 0"


class _Run(NamedTuple):
    times: StepTimes
    found: Stragglers


def write_report(fleet: Fleet) -> list[str]:
    """Writes `report.html` in the output folder. Returns what it says is wrong with the runs."""
    names = runs_of(fleet)
    loaded = (load_step_times(fleet, name) for name in names[-_RUNS_EXAMINED:])
    runs = [_Run(times, examine(fleet, times)) for times in loaded]
    alarms = [finding for run in runs if run.found.rows for finding in run.found.findings]
    alarms += _regressions(fleet, runs)
    notes = [finding for run in runs if not run.found.rows for finding in run.found.findings]
    if len(names) > len(runs):
        notes.append(
            f"Only the latest {len(runs)} runs are examined: `xfleet stragglers` does all."
        )

    drawn = sorted(runs, key=lambda run: (bool(run.found.rows), len(run.times.hosts) > 1))[::-1]
    page = _template().render(
        alarms=alarms,
        notes=notes,
        totals=_totals(fleet),
        runs=[_section(fleet, run) for run in drawn[:_RUNS_DRAWN]],
        runs_in_all=len(names),
        shades=_charts.SHADES,
        modules=fleet._rows("""
            SELECT name, count(*) AS hosts, instructions, peak_bytes, sha256 FROM modules
            GROUP BY ALL ORDER BY peak_bytes DESC, name, sha256 LIMIT 20
        """),
        problems=fleet._rows(
            f"FROM files WHERE {_PROBLEMS} ORDER BY status DESC, path LIMIT {_FILES_LISTED}"
        ),
        traces=fleet._rows(f"""
            SELECT run, list({{'host': host, 'name': name}} ORDER BY name) AS links
            FROM (SELECT run, host, unnest(traces) AS name FROM files
                  ORDER BY name LIMIT {_TRACES_LISTED})
            GROUP BY run ORDER BY run
        """),
    )
    fleet._catalog.folder.write_bytes(REPORT_FILE, page.encode())
    return alarms


def _template() -> jinja2.Template:
    source = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["n"] = lambda value, places=0: f"{value:,.{places}f}"
    return environment.from_string(source)


def _regressions(fleet: Fleet, runs: Sequence[_Run]) -> Iterator[str]:
    """Holds the latest runs against the one before, where the two have the same main module."""
    timed = [run.times for run in runs if len(run.times.steps)]
    for before, after in list(pairwise(timed))[-_COMPARISONS:]:
        old, new, noise = step_change(before, after)
        if new - old > noise and _main_module(fleet, before.run) == _main_module(fleet, after.run):
            yield compare(fleet, before, after).findings[0]


def _main_module(fleet: Fleet, run: str) -> list[dict[str, Any]]:
    return fleet._rows(
        r"""
        SELECT coalesce(regexp_replace(module, '\(\d+\)$', ''), name) FROM ops
        WHERE run = $run AND role IN ('compute', 'collective')
        GROUP BY 1 ORDER BY sum(self_ps) DESC LIMIT 1
        """,
        run=run,
    )


def _totals(fleet: Fleet) -> dict[str, Any]:
    return fleet._rows(f"""
        SELECT count(*) FILTER (kind = 'profile' AND status <> 'rejected') AS profiles,
               coalesce(sum(events), 0) AS events,
               count(*) FILTER (status = 'rejected') AS rejected,
               count(*) FILTER (status = 'partial') AS partial,
               count(*) FILTER (events_dropped > 0) AS trimmed,
               count(*) FILTER (len(warnings) > 0) AS warned,
               count(*) FILTER ({_PROBLEMS}) AS problems,
               coalesce(sum(len(traces)), 0) AS traces,
               (SELECT count(DISTINCT sha256) FROM modules) AS modules
        FROM files
    """)[0]


def _section(fleet: Fleet, run: _Run) -> dict[str, Any]:
    times = run.times
    stragglers = [row.host for row in run.found.rows]
    bands = _charts.bands(times, stragglers) if times.hosts else []
    traces = fleet._rows(
        "SELECT host, traces[1] AS name FROM files WHERE run = $run AND len(traces) > 0",
        run=times.run,
    )
    return {
        "times": times,
        "stragglers": stragglers,
        "bands": bands,
        "traces": {row["host"]: row["name"] for row in traces},
        "heat": _charts.heat_map(times, bands) if len(times.hosts) > 1 else None,
        "split": _charts.time_split(fleet, times, bands),
        "ops": _charts.top_ops(fleet, times.run),
    }
