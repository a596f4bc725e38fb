"""The question `diff`."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

from xfleet import UsageError
from xfleet.fleet._caveats import caveats
from xfleet.fleet._diff._obstacles import obstacles_to, unpaired_kinds
from xfleet.fleet._diff._op_changes import By, OpChange, account_for
from xfleet.fleet._diff._sentences import stall_sentences, verdict_sentence
from xfleet.fleet._diff._setups import other_differences
from xfleet.fleet._diff._step_changes import DEFAULT_TOLERANCE, Pair, StepChange, step_changes
from xfleet.fleet._fleet import Fleet, views_of
from xfleet.fleet._names import resolve_run
from xfleet.fleet._op_sums import OpTime, OpTimes, load_op_times
from xfleet.fleet._run_data import load_runs
from xfleet.fleet._summarized import SummarizedViews
from xfleet.store import Views
from xfleet.words import listed


@dataclass(frozen=True)
class Diff:
    """What changed between two runs. The first three are of the step that changed most."""

    baseline_ms: float
    run_ms: float
    noise_ms: float
    """A change in step time below this may be chance. Infinite with a single step."""
    rows: list[OpChange]
    """The largest growth first. Those of each `step_name` add up to its step."""
    findings: list[str]
    steps: list[StepChange] = field(default_factory=list)
    """The verdict on each kind of step."""
    obstacles: list[str] = field(default_factory=list)
    """Why a regression of the tolerance cannot be ruled out, and what it would take."""

    @property
    def percent(self) -> float:
        return 100 * (self.run_ms / self.baseline_ms - 1) if self.baseline_ms else 0.0

    def is_slower_by(self, percent: float) -> bool:
        """Whether any kind of step grew by more than `percent`, and by more than the noise."""
        if not self.steps:
            return self.percent > percent and self.run_ms - self.baseline_ms > self.noise_ms
        return any(each.is_slower_by(percent) for each in self.steps)


def diff_runs(
    fleet: Fleet,
    baseline: str,
    run: str,
    *,
    step: str | None = None,
    overall: bool = False,
    by: By = "op",
    tolerance: float = DEFAULT_TOLERANCE,
) -> Diff:
    """Compares each kind of step in `run` with the same in `baseline`, or only the kind `step`.

    The verdicts are on the typical step, or with `overall` on the mean. `same` rules out a change
    of `tolerance` percent. `by` rolls the rows up by `scope` or `category`.
    Raises XfleetError if either run is not there, or has no such steps.
    """
    if by not in ("op", "scope", "category"):
        raise UsageError(f"rows are by op, scope or category, not by {by}")
    views = views_of(fleet)
    names = [resolve_run(views, name) for name in (baseline, run)]
    views = SummarizedViews(views.catalog, names)
    before, after = load_runs(views, names)
    pairs = [*step_changes(views, before, after, step=step, overall=overall, tolerance=tolerance)]
    unpaired = [] if step else [*unpaired_kinds(pairs, before, after)]
    return replace(compare(views, pairs, by), obstacles=[*obstacles_to(pairs, unpaired, tolerance)])


def compare(views: Views, pairs: list[Pair], by: By = "op") -> Diff:
    """Accounts for the kinds of step that changed, or for the main one if none did."""
    by_size = sorted(pairs, key=lambda pair: -_size_of(pair.change))
    changed = [pair for pair in by_size if _size_of(pair.change)] or pairs[:1]
    chosen = {pair.change.step_name: pair for pair in reversed(changed)}
    times = {pair.change: op_times_of(views, pair) for pair in [*chosen.values(), by_size[0]]}
    accounts = {
        pair.change: account_for(pair.change, *comparable(pair, *times[pair.change]), by)
        for pair in chosen.values()
    }

    findings = []
    for pair in by_size:
        said = [verdict_sentence(pair, accounts.get(pair.change))]
        if pair is chosen.setdefault(pair.change.step_name, pair):
            said += stall_sentences(pair)
        findings.append(" ".join(said))
    first = by_size[0]
    for series, its in zip((first.before, first.after), times[first.change], strict=True):
        if hosts := its.pace_setters:
            findings.append(
                f"The op times of {series.run.name} are those of {listed(hosts)}, "
                "for which the others wait."
            )
        findings += (f"{each.text} {each.advice}" for each in caveats(series.run, series.kind))
    findings += other_differences(first.before.run, first.after.run)

    rows = [row for each in accounts.values() for row in each.rows]
    rows.sort(key=lambda row: (-row.growth_ms, row.name, row.module or ""))
    most = first.change
    return Diff(
        most.baseline_ms,
        most.run_ms,
        most.noise_ms,
        rows,
        findings,
        [pair.change for pair in pairs],
    )


def op_times_of(views: Views, pair: Pair) -> tuple[OpTimes, OpTimes]:
    both, measure = (pair.before, pair.after), pair.change.measure
    old, new = (load_op_times(views, each.run.name, each.kind.name, measure) for each in both)
    return old, new


def comparable(pair: Pair, old: OpTimes, new: OpTimes) -> tuple[list[OpTime], list[OpTime]]:
    alike = partial(
        OpTimes.comparable,
        same_hosts=pair.before.hosts.keys() == pair.after.hosts.keys(),
        threads=(old.threads + new.threads) / 2,  # The same for both, or every op would change.
    )
    return alike(old), alike(new)


def _size_of(change: StepChange) -> float:
    """The same whichever run is the baseline."""
    if change.verdict not in ("slower", "faster"):
        return 0
    return abs(math.log(max(change.run_ms, 1e-9) / max(change.baseline_ms, 1e-9)))
