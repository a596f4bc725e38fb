"""One HTML page, with nothing to fetch, that opens with what was found."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from posixpath import basename
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from markupsafe import Markup

from xfleet import store, wording
from xfleet.report import _changes
from xfleet.report._changes import RUNS_EXAMINED
from xfleet.report._links import Links, ServerLinks
from xfleet.report._runs import Row, RunSection, add_details, list_runs
from xfleet.report._templates import asset, template
from xfleet.results import Results, ResultViews
from xfleet.store import REPORT_FILE, Catalog, DamagedFileError, InputEntry
from xfleet.words import escaped

_SCRIPTS = ["navigation.js", "tables.js", "charts.js"]
_SCRIPTS_WHEN_SERVED = ["following.js", "timeline.js", "what_if.js"]
_MOST_RUNS_DRAWN = 20
_MOST_RUNS_LISTED = 1000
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
    """It opens with the first run that is `wanted`, or else with the latest.

    A file has only the wanted runs, if there are any. Else there are as many as there is room for.
    """
    failures = results.failures
    past = results.history([name for name in results.names if name not in failures])
    runs, latest = list_runs(results, past), [each.run for each in past][-RUNS_EXAMINED:]
    names = [name for name in wanted if runs[name].about]
    if links.is_live or not names:
        names += _most_telling([runs[name] for name in latest])
    chosen = [runs[name] for name in dict.fromkeys(names)]
    add_details(results, chosen)

    gated, trends = _changes.latest_of_each_job(past), _changes.trends_of(results, past)
    compared = [
        *_changes.comparisons(results, past, {*gated} - {*names}),
        *_changes.comparisons(results, past, names, ("slower", "faster")),
    ]
    lasting = (change for trend in trends.values() for change in _changes.lasting_changes(trend))
    changes = _changes.newest_first([*compared, *lasting], past)
    for change in changes:
        runs[change.run].changes.append(change)
    history = {"runs": runs, "changes": changes, "trends": trends}
    views: dict[str, Markup] = {}
    for run in chosen:
        is_latest = run.name == latest[-1]
        view = template("run").render(run=run, links=links, is_latest=is_latest, **history)
        if not views or sum(map(len, views.values())) + len(view) < _BYTES_FOR_RUNS:
            views[run.name] = Markup(view)
    html = template("report").render(
        **_frame(links),
        **history,
        **_inputs(results.catalog),
        notices=notices,
        listed=[*runs.values()][:_MOST_RUNS_LISTED],
        views=views,
        trend_sentences=wording.trend_sentences,
    )
    examined = dict.fromkeys([*latest, *wanted])
    alarms = [line for name in examined for line in wording.alarms(runs[name].findings)]
    regressions = {each.run: each.text for each in compared if each.is_slower}
    alarms += (regressions[name] for name in gated if name in regressions)
    return Page(html, [*map(escaped, alarms)])


def waiting_page(links: ServerLinks, folder: str) -> str:
    """For a folder that no job has written to yet."""
    return template("page").render(**_frame(links), folder=folder)


def _frame(links: Links) -> dict[str, Any]:
    """Its policy lets only our scripts run, so that nothing from a profile ever can."""
    scripts = [*map(asset, _SCRIPTS + (_SCRIPTS_WHEN_SERVED if links.is_live else []))]
    digests = (base64.b64encode(hashlib.sha256(each.encode()).digest()) for each in scripts)
    allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
    policy = ["default-src 'none'", "style-src 'unsafe-inline'", f"script-src {allowed}"]
    policy += ["img-src data:", "base-uri 'none'", "form-action 'none'"]
    if isinstance(links, ServerLinks):
        viewer = urlsplit(links.viewer)
        policy += ["connect-src 'self'", f"frame-src {viewer.scheme}://{viewer.netloc}"]
    return {"links": links, "scripts": scripts, "policy": "; ".join(policy)}


def _inputs(catalog: Catalog) -> dict[str, Any]:
    views, modules = ResultViews(catalog.copy()), _distinct_modules(catalog.copy())
    (totals,) = views.rows(_TOTALS)
    problems = views.rows(_PROBLEMS) if totals["problems"] else []
    return {
        "totals": totals,
        "modules": modules[:_MOST_MODULES],
        "modules_in_all": len(modules),
        "problems": [_with_short_path(row, catalog) for row in problems],
    }


def _with_short_path(file: Row, catalog: Catalog) -> Row:
    """The page gets passed around, and need not say where the inputs are kept."""
    entry, path = catalog.latest.get(file["path"]), file["path"]
    short = entry.short_path if isinstance(entry, InputEntry) else f"{file['run']}/{basename(path)}"
    return file | {"path": short}


def _most_telling(latest: Sequence[RunSection]) -> list[str]:
    """The latest, those with the costliest findings, those with stragglers, and then the rest."""
    newest = latest[::-1]
    by_cost = sorted(newest, key=lambda run: -max([0, *(f.cost_ms or 0 for f in run.findings)]))
    held_up = [run for run in newest if any(finding.is_holdup for finding in run.findings)]
    in_order = [*newest[:1], *by_cost[:_RUNS_BY_COST], *held_up, *newest]
    return [*dict.fromkeys(run.name for run in in_order)][:_MOST_RUNS_DRAWN]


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
