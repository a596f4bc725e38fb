"""One HTML page, with nothing to fetch, that opens with what was found."""

from collections.abc import Sequence
from posixpath import basename
from typing import NamedTuple

from markupsafe import Markup

from xfleet.fleet import history
from xfleet.report._alarms import RUNS_EXAMINED, Verdict, regressions_in, verdicts_on
from xfleet.report._findings import sorted_findings
from xfleet.report._links import CommandLinks, Links
from xfleet.report._modules import distinct_modules
from xfleet.report._runs import Row, Run, add_details, by_job, list_runs
from xfleet.report._templates import content_policy, template
from xfleet.store import REPORT_FILE, Catalog, InputEntry, Ownership, Views, refuse_clashes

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
    alarms: list[str]
    """The slow hosts and regressions that it names."""


def write_page(views: Views, wanted: Sequence[str] = ()) -> list[str]:
    """Writes `report.html` in the output folder. Returns what it says is wrong with the runs."""
    refuse_clashes(views.catalog.folder, Ownership(views.catalog).clashes([REPORT_FILE]))
    page = render_page(views, CommandLinks(), wanted)
    views.catalog.folder.write_bytes(REPORT_FILE, page.html.encode())
    return page.alarms


def render_page(
    views: Views, links: Links, wanted: Sequence[str] = (), notices: Sequence[str] = ()
) -> Page:
    """It draws the runs that are `wanted`, or else as many of the latest as there is room for."""
    past = history(views)
    runs, latest = list_runs(views, past), [each.run for each in past][-RUNS_EXAMINED:]
    verdicts = verdicts_on(views, [*dict.fromkeys([*latest, *wanted])])
    regressions = list(regressions_in(views, past))
    chosen = [runs[name] for name in wanted if runs[name].about]
    chosen = chosen or _most_telling([runs[name] for name in latest], verdicts)
    add_details(views, chosen)

    sections: dict[str, Markup] = {}
    for run in chosen:
        said = [verdict for verdict in verdicts if verdict.run == run.name]
        section = template("run").render(run=run, verdicts=said, links=links)
        if not sections or sum(map(len, sections.values())) + len(section) < _BYTES_FOR_RUNS:
            sections[run.name] = Markup(section)
    modules = distinct_modules(views.catalog)
    html = template("page").render(
        policy=content_policy("page.js", *(_WHEN_SERVED if links.is_live else ())),
        links=links,
        notices=notices,
        totals=views.rows(_TOTALS)[0],
        findings=sorted_findings([run for run in runs.values() if run.overview]),
        runs_with_findings=len(chosen),
        regressions=regressions[::-1],
        runs=runs,
        jobs=by_job(views, runs, past),
        sections=sections,
        modules=modules[:_MOST_MODULES],
        modules_in_all=len(modules),
        problems=[_with_short_path(row, views.catalog) for row in views.rows(_PROBLEMS)],
    )
    alarms = [verdict.text for verdict in verdicts if verdict.is_alarm]
    return Page(html, alarms + [regression.text for regression in regressions])


def _with_short_path(file: Row, catalog: Catalog) -> Row:
    """The page gets passed around, and need not say where the inputs are kept."""
    entry, path = catalog.latest.get(file["path"]), file["path"]
    short = entry.short_path if isinstance(entry, InputEntry) else f"{file['run']}/{basename(path)}"
    return file | {"path": short}


def _most_telling(latest: Sequence[Run], verdicts: Sequence[Verdict]) -> list[Run]:
    """Those with the costliest findings, then those that are held up, then the latest."""
    newest = [run for run in reversed(latest) if run.about]
    held_up = {verdict.run for verdict in verdicts if verdict.is_alarm}
    costliest = sorted(newest, key=lambda run: -(run.about["cost_ms"] or 0))[:_RUNS_BY_COST]
    in_order = [*costliest, *newest[:1], *(run for run in newest if run.name in held_up), *newest]
    return list({run.name: run for run in in_order}.values())[:_MOST_RUNS_DRAWN]
