"""What the page shows of the runs, and which findings it opens with."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nsmallest
from typing import Any, NamedTuple

import xxhash

from xfleet import analysis, wording
from xfleet.analysis import DOUBT, BudgetPart, Finding, Overview, PastRun
from xfleet.inputs import PROFILE
from xfleet.results import COLLECTIVES, SCOPES, STEP_KINDS, Results
from xfleet.store import InputEntry

Row = dict[str, Any]

MOST_LISTED = 1000
_MOST_TRENDS = 20
_MOST_ROWS = 15
_MOST_SHOWN = 4
_LEAST_SHARE_SHOWN = 0.02


@dataclass
class RunSection:
    name: str
    files: list[InputEntry]  # Its profiles, those that were rejected too.
    about: Row  # Its row of the view `runs`. Empty if nothing was made of it.
    findings: list[Finding]
    failure: str | None
    change: str | None = None  # If the trend of its job begins to go `slower` or `faster` here.
    has_trend_mark: bool = False

    # Only for a run that is drawn.
    overview: Overview | None = None
    conclusion: str | None = None
    kinds: list[Row] = field(default_factory=list)
    budget: list[BudgetPart] = field(default_factory=list)
    scopes: list[Row] = field(default_factory=list)
    collectives: list[Row] = field(default_factory=list)

    @property
    def anchor(self) -> str:
        """The same from one writing of the page to the next."""
        return f"run-{xxhash.xxh3_64_hexdigest(self.name.encode())[:10]}"

    def budget_of(self, step_name: str) -> list[wording.BudgetLine]:
        return wording.budget_lines(part for part in self.budget if part.step_name == step_name)

    def hosts_to_open(self, first: Sequence[str] = ()) -> list[str]:
        """That host or the slowest, and a typical one beside it."""
        pair = self._slowest_and_median
        hosts = [*first[:1], *pair[::-1]] if first else pair
        read = (entry.host or "" for entry in self.files if entry.status != "rejected")
        return [*dict.fromkeys(hosts)][:2] or [*read][:1]

    def hosts_showing(self, finding: Finding) -> list[str]:
        shown_on = finding.evidence.get("shown_on")
        return self.hosts_to_open(finding.hosts or ([shown_on] if shown_on else []))

    @cached_property
    def _slowest_and_median(self) -> list[str]:
        return self.overview.slowest_and_median() if self.overview else []

    def uncompared(self) -> list[InputEntry]:
        """The hosts that have no row among the workers."""
        compared = {row.host for row in self.overview.workers} if self.overview else set()
        return [entry for entry in self.files if entry.host not in compared]

    def kind_of(self, finding: Finding) -> str | None:
        """Its kind of step, unless that is the main one."""
        is_main = finding.step is None or finding.step_name == self.about["step_name"]
        return None if is_main else finding.step_name


class Job(NamedTuple):
    name: str | None
    runs: list[RunSection]  # The latest first.
    trend: list[PastRun]  # The oldest first.
    sentences: list[str]


def list_runs(results: Results, past: Sequence[PastRun]) -> dict[str, RunSection]:
    """Every run that has a profile, even if none could be read. The latest comes first."""
    files = defaultdict(list)
    for entry in sorted(results.catalog.current(InputEntry).values(), key=lambda e: e.host or ""):
        if entry.kind == PROFILE:
            files[entry.run].append(entry)
    read = [each.run for each in reversed(past)]
    about, findings, failures = results.runs(past), results.findings(read), results.failures
    return {
        name: RunSection(name, files[name], about.get(name, {}), findings[name], failures.get(name))
        for name in [*sorted(files.keys() - set(read)), *read]
    }


def by_job(runs: dict[str, RunSection], past: Sequence[PastRun]) -> list[Job]:
    """Past `MOST_LISTED`, the older runs are left out."""
    listed, histories = defaultdict(list), analysis.runs_by_job(past)
    for run in list(runs.values())[:MOST_LISTED]:
        listed[run.about.get("job")].append(run)
    jobs: list[Job] = []
    for name, of_job in listed.items():
        # Runs that belong to no job may have nothing to do with each other.
        history, sentences = histories.get(name, []) if name else [], list[str]()
        if len(history) > 1 and sum(bool(job.sentences) for job in jobs) < _MOST_TRENDS:
            sentences += wording.trend_sentences(trend := analysis.job_trend(history))
            for row in analysis.trend_rows(history, [trend]):
                runs[row.run].change, runs[row.run].has_trend_mark = row.change, bool(row.step_name)
        jobs.append(Job(name, of_job, history, sentences))
    return jobs


def add_details(results: Results, runs: Sequence[RunSection]) -> None:
    names = [run.name for run in runs]
    overviews, summaries = results.overviews(names), results.summaries(names)
    kinds, scopes, collectives = (results.rows(t, names) for t in (STEP_KINDS, SCOPES, COLLECTIVES))
    budgets = results.budgets(names)
    for name, run in zip(names, runs, strict=True):
        run.overview, run.kinds, run.budget = overviews[name], kinds[name], budgets[name]
        of_the_ops = (row for row in scopes[name] if row["step_name"] == run.overview.ops_step_name)
        run.scopes = nsmallest(_MOST_ROWS, of_the_ops, lambda row: (-row["cost_ms"], row["scope"]))
        run.collectives = sorted(collectives[name], key=lambda r: (-r["exposed_ps"], r["name"]))
        if not wording.alarms(run.findings):
            sentences = wording.straggler_sentences(summaries[name], run.findings)
            run.conclusion = sentences[-1] if sentences else None


Card = tuple[RunSection, Finding]


class Cards(NamedTuple):
    """In each list, the finding that matters most comes first."""

    first: list[Card]
    more: list[Card]
    repeats: list[Card]  # That a later run of the job has too. Its history would be full of them.
    doubts: list[Card]


def cards_of(latest_first: Sequence[RunSection]) -> Cards:
    def identity(run: RunSection, finding: Finding) -> tuple[str, str]:
        return run.about["job"] or run.name, finding.id

    found = [(run, finding) for run in latest_first for finding in wording.abridged(run.findings)]
    latest_with = {identity(run, finding): run for run, finding in reversed(found)}
    cards = Cards([], [], [], [])
    for run, finding in sorted(found, key=lambda card: card[1].worth, reverse=True):
        if finding.kind == DOUBT:
            group = cards.doubts
        elif latest_with[identity(run, finding)] is not run:
            group = cards.repeats
        else:
            group = cards.first if len(cards.first) < _room_for(finding) else cards.more
        group.append((run, finding))
    return cards


def _room_for(finding: Finding) -> int:
    """It is folded away once so many are shown.

    A sick host is news whatever it costs, and one run must not crowd out the others' worst.
    """
    is_news = finding.kind == "memory" or finding.kind.startswith("slow_")
    if is_news and finding.confidence == "firm":
        return 3 * _MOST_SHOWN
    if (finding.share or 0) < _LEAST_SHARE_SHOWN:
        return 1
    return 2 * _MOST_SHOWN if finding.rank == 1 else _MOST_SHOWN
