"""A function for each question about runs. Each reads stored results, and words them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple, get_args

from xfleet import UnclearError, UsageError, XfleetError, analysis, thresholds, wording
from xfleet.analysis import BudgetPart, By, Finding, OpChange, Pair, StepChange, Summary, TrendRow
from xfleet.fleet._answer import Answer
from xfleet.fleet._fleet import Fleet, results_of
from xfleet.results import STEP_KINDS, Results
from xfleet.run import profiles_by_run
from xfleet.words import escaped, listed

UNEXPLAINED = "(time outside any op or annotation)"


@dataclass(frozen=True)
class Explanation(Answer):
    """Why a run's step takes as long as it does."""

    run: str
    """The run's full name."""
    budget: list[BudgetPart]
    """For each kind of step that is explained, parts that add up to its overall step."""
    findings: list[Finding]
    """In the order of their ranks."""
    top_gain_ms: float | None = None
    """The most that fixing the main step's top three findings together gains, if that is known."""

    _cards = "explanation"
    _tables = (("findings", Finding), ("budget", BudgetPart))


def explain_run(fleet: Fleet, run: str) -> Explanation:
    """Says where the time of a run's step goes, and what to fix.

    Args:
        fleet: An output folder.
        run: A run's name, a prefix that only it has, or `latest`.

    Returns:
        What `xfleet explain` prints, as records.

    Raises:
        XfleetError: There is no such run.
    """
    results = results_of(fleet)
    name = results.resolve(run)
    budget, kinds = results.budgets([name])[name], results.rows(STEP_KINDS, [name])[name]
    top = (
        row["top_gain_ms"] for row in kinds if budget and row["step_name"] == budget[0].step_name
    )
    return Explanation(name, budget, results.findings([name])[name], next(top, None))


@dataclass(frozen=True)
class Straggler:
    """A host that keeps the others waiting."""

    run: str
    """The run in which it does."""
    host: str
    """Its name."""
    share_of_steps: float
    """The share of the steps in which it is late, from 0 to 1."""
    cost_ms: float
    """The time that it costs a step, on average. The members of a group all have the group's."""
    step_ms: float
    """The run's typical step."""
    cause: str
    """The op or annotation in which it differs most from its peers."""
    device: str | None
    """If only one of its devices is meant."""
    kind: str
    """`slow_host`, `slow_device`, `slow_group`, `slow_link`, or `outlier_step` for rare stalls."""
    confidence: str
    """`firm` or `tentative`."""
    gain_ms: float | None
    """The most that fixing only this would save a step, if that is known."""


@dataclass(frozen=True)
class Stragglers:
    """The stragglers of some runs."""

    rows: list[Straggler]
    """Within each run, the costliest first."""
    findings: list[str]
    """In sentences: the same, any imbalance, and the runs that are healthy or cannot be judged."""
    worst_percent: float
    """What the costliest firm straggler costs, in percent of its run's overall step."""
    blind_spots: list[tuple[float, str]]
    """The percent of a step that an unproven straggler could cost, and what would settle it."""

    def obstacles_at(self, percent: float) -> list[str]:
        """Says why a straggler cannot be ruled out.

        Args:
            percent: What it would cost, of the overall step.

        Returns:
            What it would take to rule that out. Empty if it is ruled out.
        """
        limit = min(percent, 100)
        return list(
            dict.fromkeys(escaped(text) for most, text in self.blind_spots if most >= limit)
        )


def find_stragglers(fleet: Fleet, run: str | None = None) -> Stragglers:
    """Picks out the findings on who keeps the others waiting.

    Args:
        fleet: An output folder.
        run: A run's name, a prefix that only it has, or `latest`. By default, every run.

    Returns:
        What `xfleet stragglers` prints, and what its gate decides by.

    Raises:
        XfleetError: There is no such run.
    """
    results = results_of(fleet)
    names = results.names if run is None else [results.resolve(run)]
    findings, summaries = results.findings(names), results.summaries(names)
    rows: list[Straggler] = []
    blind_spots: list[tuple[float, str]] = []
    sentences, firm_shares = [], [0.0]
    for name, summary in summaries.items():
        named = [finding for finding in findings[name] if finding.names_straggler]
        for finding in sorted(named, key=lambda finding: -(finding.cost_ms or 0)):
            rows += (_straggler(finding, host, summary) for host in finding.hosts)
        firm_shares += (finding.share or 0 for finding in named if finding.confidence == "firm")
        sentences += wording.straggler_sentences(summary, findings[name])
        blind_spots += wording.blind_spots(summary, findings[name])
    if not names:
        blind_spots.append((100, "There are no profiles. Run the job on some."))
    rejected = profiles_by_run(results.catalog, rejected=True) if run is None else {}
    for unread in sorted(rejected.keys() - names):
        sentences.append(f"No profile of {unread} could be read.")
        blind_spots.append((100, f"{unread}: Record again, or drop it with `xfleet forget`."))
    return Stragglers(rows, [*map(escaped, sentences)], 100 * max(firm_shares), blind_spots)


def _straggler(finding: Finding, host: str, summary: Summary) -> Straggler:
    series = summary.series.get(finding.step_name or "")  # The whole capture has none.
    return Straggler(
        finding.run,
        host,
        share_of_steps=round(finding.evidence["share_of_steps"], 3),
        cost_ms=round(finding.cost_ms or 0, 3),
        step_ms=round(series.step_ms if series else finding.evidence["overall_ms"], 3),
        cause=finding.cause or UNEXPLAINED,
        device=finding.device,
        kind=finding.kind,
        confidence=finding.confidence,
        gain_ms=finding.gain_ms and round(finding.gain_ms, 3),
    )


@dataclass(frozen=True)
class Diff(Answer):
    """What changed between two runs."""

    baseline_ms: float
    """The step that changed most, in the baseline."""
    run_ms: float
    """That step in the other run. Both are 0 if there are no steps."""
    noise_ms: float
    """A smaller change in that step may be chance. Infinite with a single step."""
    rows: list[OpChange]
    """The largest growth first. Those of each `step_name` add up to its step."""
    findings: list[str]
    """The verdicts, and what else differs, in sentences."""
    steps: list[StepChange]
    """The verdict on each kind of step."""
    obstacles: list[str]
    """Why a regression of the tolerance cannot be ruled out, and what it would take."""

    _cards = "diff"
    _tables = (("rows", OpChange), ("steps", StepChange))

    @property
    def percent(self) -> float:
        """How much longer the step that changed most has become."""
        return 100 * (self.run_ms / self.baseline_ms - 1) if self.baseline_ms else 0.0

    def is_slower_by(self, percent: float) -> bool:
        """Returns whether any kind of step grew by more than a limit, and by more than the noise.

        Args:
            percent: The limit.
        """
        return any(each.is_slower_by(percent) for each in self.steps)


def diff_runs(
    fleet: Fleet,
    baseline: str,
    run: str,
    *,
    step: str | None = None,
    overall: bool = False,
    by: By = "op",
    tolerance: float = thresholds.DEFAULT_TOLERANCE,
) -> Diff:
    """Compares each kind of step in one run with the same in another.

    Args:
        fleet: An output folder.
        baseline: The run before the change: its name, a prefix that only it has, or `latest`.
        run: The run after the change.
        step: Compare only this kind of step.
        overall: Judge the mean step, with its stalls, and not the typical one.
        by: What a row stands for: `op`, `scope` or `category`.
        tolerance: The change, in percent, that the verdict `same` must rule out.

    Returns:
        What `xfleet diff` prints. Its rows account for the kinds of step that changed, or for the
        main one if none did. If either run has no steps, there is no verdict, and the rows have
        the time of one call of each op.

    Raises:
        XfleetError: Either run is not there, or has no such steps, or they have nothing to compare.
    """
    if by not in get_args(By):
        raise UsageError(f"rows are by op, scope or category, not by {by}")
    results = results_of(fleet)
    names = [results.resolve(baseline), results.resolve(run)]
    before, after = map(results.summaries(names).__getitem__, names)
    if step is None and not (before.series and after.series):
        return _diff_by_call(results, before, after)
    _require_step(before, after, step)
    pairs = analysis.step_changes(before, after, step=step, overall=overall, tolerance=tolerance)
    by_size = sorted(pairs, key=lambda pair: -pair.size)
    changed = [pair for pair in by_size if pair.size] or pairs[:1]
    # A kind of step may have two verdicts. Its rows are for the one that changed more.
    chosen = {pair.change.step_name: pair for pair in reversed(changed)}.values()
    times = {pair.change: results.op_times(pair) for pair in chosen}
    accounts = {p.change: analysis.account_for(p, *times[p.change], by) for p in chosen}

    sentences, most, findings = _verdicts(by_size, accounts), by_size[0], results.findings(names)
    sentences += wording.device_time_sentence(most, *times[most.change])
    sentences += _outcomes(results, [*chosen], [*findings[before.name], *findings[after.name]])
    for name, op_times in zip(names, times[most.change], strict=True):
        sentences += wording.times_note(name, op_times)
        caveats = (finding for finding in findings[name] if finding.reason in analysis.CAVEATS)
        sentences += (f"{caveat.text} {caveat.advice}".strip() for caveat in caveats)
    rows = [row for account in accounts.values() for row in account.rows]
    obstacles = analysis.obstacles(pairs, [] if step else [before, after], tolerance)
    return Diff(
        most.change.baseline_ms,
        most.change.run_ms,
        most.change.noise_ms,
        rows=sorted(rows, key=lambda row: (-row.growth_ms, row.name, row.module or "")),
        findings=[*map(escaped, [*sentences, *wording.setup_sentences(before, after)])],
        steps=[pair.change for pair in pairs],
        obstacles=[escaped(wording.obstacle_sentence(each)) for each in obstacles],
    )


def _outcomes(
    results: Results, pairs: Sequence[Pair], findings: Sequence[Finding]
) -> Iterator[str]:
    """Where findings of the baseline have shrunk: what its replay says of that, and what came."""
    if all(finding.gain_ms is None for finding in findings):
        return
    before, after = (results.replayable(side.run) for side in (pairs[0].before, pairs[0].after))
    for pair in pairs:
        if before and after and (found := analysis.outcome(pair, findings, before, after)):
            yield wording.outcome_sentence(found, pair.before.run, pair.after.name)


def _diff_by_call(results: Results, before: Summary, after: Summary) -> Diff:
    found = analysis.changes_by_call(*(results.any_op_times(run.name) for run in (before, after)))
    why = [escaped(f"{_has_no_steps(run)}.") for run in (before, after) if not run.series]
    if not found.rows:
        raise UnclearError(f"{why[0]} Nor do the runs have a call in common")
    said = wording.by_call_sentence(found, after.name)
    sentences = [*map(escaped, [why[0], said, *wording.setup_sentences(before, after)])]
    rows = sorted(found.rows, key=lambda row: (-row.growth_ms, row.name, row.module or ""))
    return Diff(0, 0, math.inf, rows, sentences, steps=[], obstacles=why)


def _has_no_steps(run: Summary) -> str:
    advice = wording.how_to_mark_steps(run.framework, run.profiler)
    return f"{run.name} has no steps to compare. {advice[:-1]}"


def _require_step(before: Summary, after: Summary, step: str | None) -> None:
    for run in (before, after):
        if not run.series:
            raise UnclearError(_has_no_steps(run))
        if step is not None and step not in run.series:
            error = UnclearError if step in before.series | after.series else XfleetError
            raise error(f"{run.name} has no step {step}; it has {listed(list(run.series))}")


def _verdicts(pairs: Sequence[Pair], accounts: dict[StepChange, analysis.Account]) -> list[str]:
    """The first on each kind of step also tells of its stalls."""
    first = {pair.change.step_name: pair for pair in reversed(pairs)}
    sentences = []
    for pair in pairs:
        stalls = wording.stall_sentences(pair) if pair is first[pair.change.step_name] else ()
        verdict = wording.verdict_sentence(pair, accounts.get(pair.change))
        sentences.append(" ".join([verdict, *stalls]))
    return sentences


class Trend(NamedTuple):
    """The history of the jobs in a folder."""

    rows: list[TrendRow]
    """One for each run, oldest first."""
    findings: list[str]
    """Each job's lasting changes and drifts, and its habitual stragglers, in sentences."""


def find_trend(fleet: Fleet, glob: str | None = None) -> Trend:
    """Follows each job's step time over its runs, and dates its lasting changes.

    Args:
        fleet: An output folder.
        glob: Take only the runs whose names match this.

    Returns:
        What `xfleet trend` prints.

    Raises:
        XfleetError: No run matches.
    """
    results = results_of(fleet)
    history = results.history(results.names)
    runs = [r for r in history if glob is None or glob == r.run or fnmatchcase(r.run, glob)]
    if glob is not None and not runs:
        raise XfleetError(f"no run matches {glob}")
    jobs = analysis.runs_by_job(runs).values()
    trends = [analysis.job_trend(of_job, results.cause_of_change) for of_job in jobs]
    sentences = [escaped(text) for trend in trends for text in wording.trend_sentences(trend)]
    return Trend(analysis.trend_rows(runs, trends), sentences)
