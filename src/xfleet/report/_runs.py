"""What the page shows of each run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import xxhash

from xfleet import wording
from xfleet.analysis import BudgetPart, Finding, Overview, PastRun, WorkerRow
from xfleet.inputs import PROFILE
from xfleet.measures import SERVING_PHASES
from xfleet.report._changes import Change
from xfleet.report._headline import Headline, headline, main_step_of
from xfleet.results import COLLECTIVES, CRITICAL_PATH, STEP_KINDS, Results
from xfleet.store import InputEntry

Row = dict[str, Any]


class OnPath(NamedTuple):
    """A name's time on the critical path, over all hosts and scopes."""

    part: str
    name: str | None
    ms: float
    hosts: list[str]  # The one with most of it first.


@dataclass
class RunSection:
    name: str
    files: list[InputEntry]  # Its profiles, those that were rejected too.
    about: Row  # Its row of the view `runs`. Empty if nothing was made of it.
    findings: list[Finding]
    failure: str | None
    changes: list[Change] = field(default_factory=list)  # Those that end in it.

    # Only for a run that is drawn.
    overview: Overview | None = None
    has_modules: bool = False  # Whether its scopes are PyTorch's.
    conclusion: str | None = None
    kinds: list[Row] = field(default_factory=list)
    budget: list[BudgetPart] = field(default_factory=list)
    paths: dict[str, list[OnPath]] = field(default_factory=dict)  # By kind of step.
    collectives: list[Row] = field(default_factory=list)

    @property
    def anchor(self) -> str:
        """The same from one writing of the page to the next."""
        return f"run-{xxhash.xxh3_64_hexdigest(self.name.encode())[:10]}"

    def anchor_of(self, finding: Finding) -> str:
        return f"{self.anchor}-{finding.id.rpartition('-')[2]}"

    @property
    def marks(self) -> list[str]:
        """Why a reader should look at it."""
        is_held_up = any(f.names_straggler and f.confidence == "firm" for f in self.findings)
        return ["slower"] * any(c.is_slower for c in self.changes) + ["straggler"] * is_held_up

    @cached_property
    def headline(self) -> Headline | None:
        name, overall_ms = self.about.get("step_name"), self.about.get("overall_ms")
        main = (name, overall_ms or 0) if name else main_step_of(self.budget)
        return headline(self.findings, main)

    @property
    def is_serving(self) -> bool:
        return any(kind["step_name"] in SERVING_PHASES for kind in self.kinds)

    def news(self, changes: Sequence[Change], is_latest: bool) -> tuple[list[Change], list[Change]]:
        """Its own changes and then its job's. The latest also has other jobs' regressions."""
        job, others = self.about["job"], [each for each in changes if each.run != self.name]
        own = [
            *self.changes,
            *(each for each in others if job and each.job == job and each.is_news),
        ]
        return own, [each for each in others if is_latest and each.is_slower and each not in own]

    def kind_named(self, step_name: str | None) -> Row:
        return next((kind for kind in self.kinds if kind["step_name"] == step_name), {})

    @cached_property
    def workers(self) -> list[tuple[WorkerRow, WorkerRow]]:
        """Each with a typical peer."""
        overview = self.overview
        return [*zip(overview.workers, overview.peers(), strict=True)] if overview else []

    def hosts_to_open(self, host: str | None = None) -> list[str]:
        """That host or the slowest, and a typical peer."""
        pairs = ([row.host, peer.host] for row, peer in self.workers if host in (None, row.host))
        read = (entry.host or "" for entry in self.files if entry.status != "rejected")
        return next(pairs, None) or [host or next(read)]

    def place_of(self, finding: Finding) -> Row:
        """Where a timeline shows it, as the arguments of a link."""
        host = next(iter(finding.hosts), finding.evidence.get("shown_on"))
        place = {
            "hosts": self.hosts_to_open(host),
            "step": finding.evidence.get("shown_in_step", finding.step),
            "device": finding.device,
            "finding": finding.id,
        }
        if finding.step is not None and finding.step_name != self.about["step_name"]:
            place["step_name"] = finding.step_name
        if pair := self.overview and self.overview.timelines.get(finding.id):
            place["hosts"] = [pair.culprit.host, pair.normal.host]
            place |= {"device": pair.culprit.device, "peer_device": pair.normal.device}
        return place

    def uncompared(self) -> list[InputEntry]:
        """The hosts that have no row among the workers."""
        compared = {row.host for row, _ in self.workers}
        return [entry for entry in self.files if entry.host not in compared]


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


def add_details(results: Results, runs: Sequence[RunSection]) -> None:
    names = [run.name for run in runs]
    overviews, summaries = results.overviews(names), results.summaries(names)
    tables = STEP_KINDS, CRITICAL_PATH, COLLECTIVES
    kinds, paths, collectives = (results.rows(table, names) for table in tables)
    budgets = results.budgets(names)
    for name, run in zip(names, runs, strict=True):
        run.overview, run.kinds, run.budget = overviews[name], kinds[name], budgets[name]
        run.has_modules = summaries[name].framework == "pytorch"
        run.paths = _paths(paths[name])
        run.collectives = sorted(collectives[name], key=lambda r: (-r["exposed_ps"], r["name"]))
        conclusion = summaries[name].conclusion
        if conclusion and conclusion.reason == "healthy" and not wording.alarms(run.findings):
            run.conclusion = wording.straggler_sentences(summaries[name], run.findings)[-1]


def _paths(rows: Sequence[Row]) -> dict[str, list[OnPath]]:
    by_host: dict[tuple[str, str, str | None], Counter[str]] = defaultdict(Counter)
    for row in rows:
        by_host[row["step_name"], row["part"], row["name"]][row["on_host"]] += row["time_ms"]
    paths = defaultdict(list)
    for (kind, part, name), times in by_host.items():
        hosts = [host for host, _ in times.most_common() if host]
        paths[kind].append(OnPath(part, name, times.total(), hosts))
    return {kind: sorted(path, key=lambda each: -each.ms) for kind, path in paths.items()}
