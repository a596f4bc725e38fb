"""One HTML page, with nothing to fetch, that opens with what was found."""

from collections import Counter
from collections.abc import Callable, Sequence
from posixpath import basename
from typing import NamedTuple

from markupsafe import Markup

from xfleet import store, wording
from xfleet.report._links import Links
from xfleet.report._regressions import RUNS_EXAMINED, regressions_in
from xfleet.report._runs import Row, RunSection, add_details, by_job, cards_of, list_runs
from xfleet.report._templates import content_policy, template
from xfleet.results import Results, ResultViews
from xfleet.store import REPORT_FILE, Catalog, DamagedFileError, InputEntry

_WHEN_SERVED = ("connect-src 'self'", "frame-src 'self'")
_MOST_RUNS_DRAWN = 20
_BYTES_FOR_RUNS = 3_500_000
_RUNS_BY_COST = 5
_MOST_MODULES = 20

_HAS_PROBLEM = "status <> 'ok' OR events_dropped > 0 OR len(warnings) > 0"
_PROBLEMS = f"FROM files WHERE {_HAS_PROBLEM} ORDER BY status DESC, path LIMIT 200"
_TOTALS = f"""
    SELECT count(*) FILTER (kind = 'profile' AND status <> 'rejected') AS profiles,
           coalesce(sum(events), 0) AS events,
           count(*) FILTER (status = 'rejected') AS rejected,
           count(*) FILTER (status = 'partial') AS partial,
           count(*) FILTER (events_dropped > 0) AS trimmed,
           count(*) FILTER (len(warnings) > 0) AS warned,
           count(*) FILTER ({_HAS_PROBLEM}) AS problems
    FROM files
"""


class Page(NamedTuple):
    html: str
    alarms: list[str]  # The stragglers and regressions that it names.


class Module(NamedTuple):
    name: str
    sha256: str
    instructions: int
    peak_bytes: int | None
    profiles: int  # How many have it.


def write_page(results: Results, wanted: Sequence[str] = ()) -> list[str]:
    """Writes `report.html` in the output folder. Returns what it says is wrong with the runs."""
    folder = results.catalog.folder
    store.refuse_clashes(folder, store.Ownership(results.catalog).clashes([REPORT_FILE]))
    page = render_page(results, Links(), wanted)
    folder.write_bytes(REPORT_FILE, page.html.encode())
    return page.alarms


def refresh_snapshots(
    catalog: Catalog, *, report: bool, is_reading_over: bool, tell: Callable[[str], None]
) -> list[str]:
    """Tidies a watched folder, indexes it and writes the page. Returns the page's alarms.

    A file of the user's that has appeared in the way is told of, and does not end the job.
    """
    store.tidy(catalog, is_reading_over=is_reading_over)
    store.sweep(catalog, is_alone=False)
    try:
        store.refresh_indexes(catalog)
        return write_page(Results(catalog)) if report else []
    except store.ClashError as error:
        tell(f"Not refreshed: {error}")
        return []


def render_page(
    results: Results, links: Links, wanted: Sequence[str] = (), notices: Sequence[str] = ()
) -> Page:
    """It draws the runs that are `wanted`, or else as many of the latest as there is room for."""
    failures = results.failures
    past = results.history([name for name in results.names if name not in failures])
    runs, latest = list_runs(results, past), [each.run for each in past][-RUNS_EXAMINED:]
    regressions = list(regressions_in(results, past))
    chosen = [runs[name] for name in wanted if runs[name].about]
    chosen = chosen or _most_telling([runs[name] for name in latest])
    add_details(results, chosen)

    sections: dict[str, Markup] = {}
    for run in chosen:
        section = template("run").render(run=run, links=links)
        if not sections or sum(map(len, sections.values())) + len(section) < _BYTES_FOR_RUNS:
            sections[run.name] = Markup(section)
    views, modules = ResultViews(results.catalog.copy()), _distinct_modules(results.catalog.copy())
    (totals,) = views.rows(_TOTALS)
    problems = views.rows(_PROBLEMS) if totals["problems"] else []
    html = template("page").render(
        policy=content_policy("page.js", *(_WHEN_SERVED if links.is_live else ())),
        links=links,
        notices=notices,
        totals=totals,
        findings=cards_of([run for run in runs.values() if run.overview]),
        runs_with_findings=len(chosen),
        regressions=regressions[::-1],
        runs=runs,
        jobs=by_job(runs, past),
        sections=sections,
        modules=modules[:_MOST_MODULES],
        modules_in_all=len(modules),
        problems=[_with_short_path(row, results.catalog) for row in problems],
    )
    examined = dict.fromkeys([*latest, *wanted])
    alarms = [line for name in examined for line in wording.alarms(runs[name].findings)]
    return Page(html, alarms + [regression.text for regression in regressions])


def _with_short_path(file: Row, catalog: Catalog) -> Row:
    """The page gets passed around, and need not say where the inputs are kept."""
    entry, path = catalog.latest.get(file["path"]), file["path"]
    short = entry.short_path if isinstance(entry, InputEntry) else f"{file['run']}/{basename(path)}"
    return file | {"path": short}


def _most_telling(latest: Sequence[RunSection]) -> list[RunSection]:
    """Those with the costliest findings, then those that have stragglers, then the latest."""
    newest = latest[::-1]
    by_cost = sorted(newest, key=lambda run: -max([0, *(f.cost_ms or 0 for f in run.findings)]))
    held_up = [run for run in newest if any(finding.is_holdup for finding in run.findings)]
    in_order = [*by_cost[:_RUNS_BY_COST], *newest[:1], *held_up, *newest]
    return list({run.name: run for run in in_order}.values())[:_MOST_RUNS_DRAWN]


def _distinct_modules(catalog: Catalog) -> list[Module]:
    """Those that need most memory come first. The view would open a shard for each commit."""
    try:
        rows = store.module_rows(catalog)
    except DamagedFileError:
        if not catalog.refresh():  # Else `tidy` may have moved a shard.
            raise
        return _distinct_modules(catalog)
    counts = Counter((r["name"], r["sha256"], r["instructions"], r["peak_bytes"]) for r in rows)
    modules = (Module(*fields, profiles) for fields, profiles in counts.items())
    return sorted(modules, key=lambda each: (-(each.peak_bytes or 0), each.name, each.sha256))
