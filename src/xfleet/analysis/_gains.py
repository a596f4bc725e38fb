"""What fixing each finding would gain, by replaying the run with its `Fix`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from xfleet import thresholds
from xfleet.analysis._breakdown import breakdowns
from xfleet.analysis._finding import DOUBT, Finding
from xfleet.analysis._fix import Change, Fix
from xfleet.analysis._run_graph import RunGraph, run_graph
from xfleet.analysis._what_if import Scenario
from xfleet.lockstep import Kind
from xfleet.run import Run, per_run

_TOGETHER = 3
# Fixing these moves work between workers, which the replay of their totals does better.
_PRICED_BY_TOTALS = (Kind.GROUP, Kind.IMBALANCE)


class Replayable(NamedTuple):
    """What is stored of a run, for the questions that need a replay."""

    graph: RunGraph
    fixes: dict[str, Fix]  # By the `id` of their findings.


@per_run
def _as_recorded(run: Run) -> Scenario | None:
    return Scenario(graph) if (graph := run_graph(run)) else None


def with_gain(run: Run, finding: Finding) -> Finding:
    """It keeps its `fix` only if the replay can price that."""
    baseline, fix, name = _as_recorded(run), finding.fix, finding.step_name or ""
    kind = baseline.graph.kinds.get(name) if baseline else None
    if not (baseline and fix and kind and kind.fits and _is_in_sample(baseline, finding, fix)):
        return replace(finding, fix=None)
    found = Scenario(baseline.graph, fix.changes).against(baseline, name)
    gain_ms = _rounded(found.gain_ms)
    if finding.kind in _PRICED_BY_TOTALS and finding.gain_ms is not None:
        gain_ms = finding.gain_ms
    saved_ms = found.saved_ms if fix.cost_ms else finding.cost_ms or 0
    gain = {
        "how": fix.how,
        **fix.evidence,
        "next_bound": found.next_bound,
        "is_hidden": gain_ms < thresholds.HIDDEN * saved_ms
        and saved_ms > thresholds.SMALLEST_HIDDEN * kind.overall_ms,
        "profiler_may_hide": found.profiler_may_hide and finding.reason != "minor",
        "lacks_ranks": kind.lacks_ranks,
    }
    return replace(finding, gain_ms=gain_ms, evidence={**finding.evidence, "gain": gain})


def _rounded(gain_ms: float) -> float:
    """A replay is no finer than this. Two fixes that reach one limit then rank by their cost."""
    return float(f"{gain_ms:.3g}")


def _is_in_sample(baseline: Scenario, finding: Finding, fix: Fix) -> bool:
    """Else the replay would gain nothing, and call it hidden."""
    name, graph = finding.step_name or "", baseline.graph
    if finding.is_holdup:
        if finding.hosts and graph.hosts.keys().isdisjoint(finding.hosts):
            return False
        if not graph.kinds[name].is_sampled:
            return True  # A lag that is no work of its own gains nothing.
        if finding.evidence["share_of_steps"] <= thresholds.STEADY_CALL:
            return False
    if (has_waits := any(map(baseline.waits_of, fix.changes))) or not fix.cost_ms:
        return has_waits
    ms = max(baseline.time_of(change, name) for change in fix.changes)
    return ms >= thresholds.LEAST_SAMPLED_COST * fix.cost_ms


def misfits(run: Run) -> Iterator[Finding]:
    """The replay with typical latencies misses the step, so something else decides its length."""
    graph = run_graph(run)
    for name in (step.kind.name for step in breakdowns(run)) if graph else ():
        if graph and (kind := graph.kinds.get(name)) and not kind.fits:
            evidence = {"name": name, "replay_error": kind.error}
            yield Finding(kind=DOUBT, reason="replay_misfit", evidence=evidence)


def top_gain_ms(run: Run, ranked: Sequence[Finding], kind: str) -> float | None:
    """Of a kind's first three findings, all fixed. None unless there are several, all priced."""
    top = [finding for finding in ranked if finding.step_name == kind][:_TOGETHER]
    fixes, baseline = [finding.fix for finding in top if finding.fix], _as_recorded(run)
    if not baseline or len(fixes) < max(len(top), 2):
        return None
    changes = [change for fix in fixes for change in fix.changes]
    together = Scenario(baseline.graph, changes).against(baseline, kind).gain_ms
    return max(_rounded(together), *(finding.gain_ms or 0 for finding in top))


def replayable(run: Run, findings: Sequence[Finding]) -> Replayable | None:
    if not (graph := run_graph(run)):
        return None

    def of_replayed(change: Change) -> Change:
        late, peers = ([w for w in each if w.host in graph.hosts] for each in change[5:7])
        return change._replace(late=late, peers=peers)

    fixes = {
        f.id: f.fix._replace(changes=[*map(of_replayed, f.fix.changes)]) for f in findings if f.fix
    }
    return Replayable(graph, fixes)
