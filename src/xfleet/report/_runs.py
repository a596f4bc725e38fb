"""The stored rows of the runs, as the page needs them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import xxhash

from xfleet.fleet import Overview, PastRun, examine_job, load_overviews, runs_by_job
from xfleet.inputs import PROFILE
from xfleet.store import InputEntry, RunEntry, Views

Row = dict[str, Any]

MOST_LISTED = 1000
_MOST_TRENDS = 20
_MOST_ROWS = 15
_CHOSEN = "WHERE list_contains($runs::TEXT[], run)"
_DETAILS = {
    "findings": f"FROM findings {_CHOSEN}",
    "kinds": f"FROM step_kinds {_CHOSEN} ORDER BY is_main_kind DESC, steps * overall_ms DESC",
    "budgets": f"FROM budgets {_CHOSEN}",
    "scopes": f"""
        FROM scopes {_CHOSEN}
        QUALIFY row_number() OVER (
            PARTITION BY run, step_name ORDER BY cost_ms DESC, scope
        ) <= {_MOST_ROWS}
        ORDER BY cost_ms DESC, scope
    """,
    "collectives": f"""
        SELECT *, count(*) OVER (PARTITION BY run) AS in_all FROM collectives {_CHOSEN}
        QUALIFY row_number() OVER (
            PARTITION BY run ORDER BY exposed_ps DESC, name, module
        ) <= {_MOST_ROWS}
        ORDER BY exposed_ps DESC, name, module
    """,
}
_INDEX = """
    SELECT runs.*, findings.kind, cause, cost_ms, share FROM runs
    LEFT JOIN findings ON runs.run = findings.run AND rank = 1
"""


@dataclass
class Run:
    name: str
    anchor: str
    files: list[InputEntry]
    """Its profiles, those that were rejected too."""
    about: Row = field(default_factory=dict)
    """Its row of the view `runs`, with its top finding. Empty if nothing was made of it."""
    failure: str | None = None
    change: Row = field(default_factory=dict)
    """How the trend of its job marks it."""
    overview: Overview | None = None
    details: dict[str, list[Row]] = field(default_factory=lambda: {name: [] for name in _DETAILS})

    def hosts_to_open(self, first: Sequence[str] = ()) -> list[str]:
        """That host or the slowest, and a typical one beside it."""
        pair = self._slowest_and_median
        hosts = [*first[:1], *pair[::-1]] if first else pair
        return [*dict.fromkeys(hosts)][:2] or [e.host or "" for e in self.files if _is_read(e)][:1]

    def hosts_showing(self, finding: Row) -> list[str]:
        shown_on = self.overview and self.overview.shown_on.get(finding["rank"])
        return self.hosts_to_open(finding["hosts"] or ([shown_on] if shown_on else []))

    @cached_property
    def _slowest_and_median(self) -> list[str]:
        return self.overview.slowest_and_median() if self.overview else []

    def uncompared(self) -> list[InputEntry]:
        """The hosts that have no row among the workers."""
        compared = {row.host for row in self.overview.workers} if self.overview else set()
        return [entry for entry in self.files if entry.host not in compared]

    def kind_of(self, finding: Row) -> str | None:
        """Its kind of step, unless that is the main one."""
        name: str | None = finding["step_name"]
        return None if finding["step"] is None or name == self.about["step_name"] else name


class Job(NamedTuple):
    name: str | None
    runs: list[Run]  # The latest first.
    trend: list[PastRun]  # The oldest first.
    sentences: list[str]


def list_runs(views: Views, past: Sequence[PastRun]) -> dict[str, Run]:
    """Every run that has a profile, even if none could be read. The latest comes first."""
    files = defaultdict(list)
    for entry in sorted(views.catalog.current(InputEntry).values(), key=lambda e: e.host or ""):
        if entry.kind == PROFILE:
            files[entry.run].append(entry)
    read = [each.run for each in reversed(past)]
    names = [*sorted(files.keys() - set(read)), *read]
    runs = {name: Run(name, _anchor(name), files[name]) for name in names}
    for row in views.rows(_INDEX):
        runs[row["run"]].about = row
    for stored in views.catalog.current(RunEntry).values():
        if stored.failure and stored.run in runs:
            runs[stored.run].failure = stored.failure
    return runs


def by_job(views: Views, runs: dict[str, Run], past: list[PastRun]) -> list[Job]:
    """Past `MOST_LISTED`, the older runs are left out."""
    listed, trends = defaultdict(list), runs_by_job(past)
    for run in list(runs.values())[:MOST_LISTED]:
        listed[run.about.get("job")].append(run)
    jobs: list[Job] = []
    for name, its_runs in listed.items():
        # Runs that belong to no job may have nothing to do with each other.
        trend, sentences = trends.get(name, []) if name else [], list[str]()
        if trend[1:] and sum(bool(job.sentences) for job in jobs) < _MOST_TRENDS:
            marks, sentences = examine_job(views, name, trend)
            for marked, mark in marks.items():
                runs[marked].change = mark
        jobs.append(Job(name, its_runs, trend, sentences))
    return jobs


def add_details(views: Views, runs: Sequence[Run]) -> None:
    by_name = {run.name: run for run in runs}
    for name, overview in load_overviews(views, list(by_name)).items():
        by_name[name].overview = overview
    for detail, query in _DETAILS.items():
        for row in views.rows(query, runs=list(by_name)):
            by_name[row["run"]].details[detail].append(row)


def _is_read(entry: InputEntry) -> bool:
    return entry.status != "rejected"


def _anchor(name: str) -> str:
    """The same from one writing of the page to the next."""
    return f"run-{xxhash.xxh3_64_hexdigest(name.encode())[:10]}"
