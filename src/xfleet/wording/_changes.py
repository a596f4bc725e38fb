"""What changed between two runs, and over a job's history."""

import math
from collections.abc import Iterator

from xfleet import thresholds
from xfleet.analysis import (
    Account,
    ByCall,
    JobTrend,
    KindTrend,
    Obstacle,
    OpTimes,
    Pair,
    PastRun,
    Shift,
    Summary,
)
from xfleet.words import code, counted, kernel_name, listed, ms, scaled, step_called

# As shares of the change.
_ALL_OF_IT = 0.9
_HIDDEN = 0.5
_MOST_OF_THE_TIME = 0.5
_MOST_PROGRAMS = 3

# These follow the word "unclear".
_WHY_UNCLEAR = {
    "unlike_sizes": "the runs have no steps of like size. Record both under the same load",
    "runs_ahead": "the steps of only one of them wait for their ops. Record both in the same way",
    "other_kind": "they may not be one kind of step. A gate skips them until they have one name",
    "unexplained_stall": "that leaves out a stall with no known cause. Record more steps, to see "
    "if it recurs, or annotate the code between them",
    "few_steps": "there are too few steps to tell that from noise. "
    f"Record {thresholds.FEWEST_TO_TRIM} or more of each",
    "erratic": "the steps are few, and vary too much. Record more, after warming up",
}


def verdict_sentence(pair: Pair, account: Account | None) -> str:
    change, before, after = pair.change, pair.before, pair.after
    kinds = " or ".join(dict.fromkeys(step_called(each.name) for each in (after, before)))
    if len(pair.mix) > 1:
        kinds += ", at the same mix of sizes,"
    elif pair.mix and pair.mix[0].tokens > 0:
        kinds += f" of {counted(pair.mix[0].tokens, 'token')}"
    step = "A typical" if change.measure == "typical" else "Overall, with its stalls, a"
    if change.measure == "overall" and pair.has_like_stalls:
        step = "Overall, with as many stalls in each run, a"
    times = (
        f"{step} {kinds} takes {ms(change.run_ms)} in {after.run} against "
        f"{ms(change.baseline_ms)} in {before.run} ({change.percent:+.1f}%)"
    )
    if change.verdict == "same":
        return f"{times}: the same, within the noise of {ms(change.noise_ms)}."
    if change.verdict == "unclear":
        return f"{times}: {_unclear(pair)}."
    return f"{times}: {change.verdict}.{_largest_change(pair, account) if account else ''}"


def _unclear(pair: Pair) -> str:
    if pair.why_unclear == "noise":
        return (
            f"unclear, within the noise of {ms(pair.change.noise_ms)}. "
            f"It would take about {pair.steps_needed:,} steps in each run to tell"
        )
    doubted = listed([each.run for each in (pair.before, pair.after) if each.is_doubted])
    unsound = f"no profile of {doubted} can be trusted. Record again"
    return f"unclear, since {_WHY_UNCLEAR.get(pair.why_unclear, unsound)}"


def _largest_change(pair: Pair, account: Account) -> str:
    if account.growth_of_all_ops is not None:
        return f" All its ops changed alike, by {account.growth_of_all_ops:+.1%}."
    top, share = account.largest(growth := pair.change.run_ms - pair.change.baseline_ms)
    where = ", ".join(filter(None, [top.shapes and top.scope, top.source]))
    source = f" ({where})" if where else ""
    op = f"{kernel_name(top.name)}{source}: {top.growth_ms:+,.2f} ms"
    if top.baseline_shapes:
        op += f", on the shapes {top.shapes} and no longer {top.baseline_shapes}"
    if top.baseline_dtype:
        op += f", in {top.dtype} and no longer {top.baseline_dtype}"
    if share < thresholds.LEAST_CAUSE:
        return f" It is spread over many ops, of which the largest part is in {op}."
    if top is account.rows[-1]:
        return f" The largest part ({top.growth_ms:+,.2f} ms) is idle time or waiting for peers."
    if -account.rows[-1].growth_ms / growth > _HIDDEN:
        return f" The largest change is in {op}, but some of that is hidden."
    if _ALL_OF_IT < share < 2 - _ALL_OF_IT:
        return f" The largest change, which accounts for all of it, is in {op}."
    return f" The largest change is in {op}."


def stall_sentences(pair: Pair) -> Iterator[str]:
    """The other step time, and the stalls that part the two."""
    before, after = pair.before, pair.after
    if pair.change.measure == "typical":
        yield f"Overall it takes {ms(after.overall_ms)} against {ms(before.overall_ms)}."
    else:
        yield f"Typically it takes {ms(after.step_ms)} against {ms(before.step_ms)}."
    for series in (before, after):
        if steps := series.steps[series.is_stall].tolist():
            causes, where = listed(list(series.causes)), "in"
            if all(step in series.after_steps for step in steps):
                where, steps = "after", [series.after_steps[step] for step in steps]
            yield (
                f"{series.run} stalls {where} {counted(len(steps), 'step')} "
                f"({listed(steps)}), {f'mainly in {causes}' if causes else 'with no known cause'}. "
                f"Together its stalls add {ms(series.stall_ms)} a step."
            )


def device_time_sentence(pair: Pair, before: OpTimes, after: OpTimes) -> Iterator[str]:
    """A single step cannot be judged, but the time of its ops can be compared."""
    old, new = (times.computing_ms for times in (before, after))
    if math.isinf(pair.change.noise_ms) and old and new:
        yield (
            f"In that step, ops compute for {ms(new)} in {pair.after.run} against {ms(old)} in "
            f"{pair.before.run} ({new / old - 1:+.1%}). "
            "With a single step there is no estimate of noise."
        )


def by_call_sentence(found: ByCall, run: str) -> str:
    text = (
        "Totals over work that may differ give no verdict, so the rows compare the time of one "
        "call of each op, with no estimate of noise. The calls that both runs make have "
        f"{found.share:.0%} of the op time of {run}."
    )
    if not found.has_shapes:
        return f"{text} They do not both have shapes, so those calls may differ in size too."
    if found.share < _MOST_OF_THE_TIME or (top := found.rows[0]).change == "unclear":
        return text
    change = f"{ms(top.run_ms)} against {ms(top.baseline_ms)}"
    return f"{text} The largest change is in {kernel_name(top.name)}: {change}."


def times_note(run: str, times: OpTimes) -> Iterator[str]:
    """Where the op times are not a mean over all hosts."""
    if times.stragglers:
        hosts = listed(times.stragglers)
        yield f"The op times of {run} are those of {hosts}, for which the others wait."


def obstacle_sentence(obstacle: Obstacle) -> str:
    step, pair = step_called(obstacle.series.name), obstacle.pair
    if pair is None:
        return (
            f"The main step of {obstacle.series.run}, the {step}, is not in the other run. "
            "Record it in both, or pick another with --step."
        )
    if obstacle.reason == "unclear":
        return f"The change in the {step} is {_unclear(pair)}."
    if obstacle.reason == "renamed":
        earlier = step_called(pair.before.name)
        return f"The {step} may not be the {earlier} renamed. Give them one name."
    return (
        f"The {step} is {pair.change.percent:.1f}% slower, but given the noise that may be "
        f"{pair.most_percent:.1f}%. Record more steps."
    )


def setup_sentences(baseline: Summary, run: Summary) -> Iterator[str]:
    """What else differs between two runs: their steps, workers, memory and programs."""

    def against(new: str, old: str) -> str:
        return f"{new} in {run.name} against {old} in {baseline.name}"

    both_ways = [(baseline, run), (run, baseline)]
    for one, other in both_ways:
        if own := [code(name) for name in one.series if name not in other.series]:
            yield f"Only {one.name} has steps called {listed(own)}."

    if _workers(baseline) != _workers(run):
        yield f"The workers differ: {against(_workers(run), _workers(baseline))}."
    # An export's hosts are named after its file, which says nothing of where it ran.
    elif not run.profiler and (others := sorted(set(run.hosts).difference(baseline.hosts))):
        yield f"{run.name} ran on {listed(others)}, and {baseline.name} did not."

    less, more = sorted([baseline.peak_bytes, run.peak_bytes])
    if less and more - less > thresholds.SMALLEST_MEMORY_CHANGE * less:
        peaks = (scaled(each.peak_bytes, "B") for each in (run, baseline))
        yield f"A device's memory peaks at {against(*peaks)}."

    changed = [n for n, size in run.programs.items() if baseline.programs.get(n, size) != size]
    for name in changed[:_MOST_PROGRAMS]:
        sizes = (
            f"{counted(size.instructions, 'instruction')} and {scaled(size.peak_bytes, 'B')}"
            for size in (run.programs[name], baseline.programs[name])
        )
        yield f"The program {code(name)} and its peak memory differ: {against(*sizes)}."
    if more := len(changed[_MOST_PROGRAMS:]):
        yield f"There {'is' if more == 1 else 'are'} {counted(more, 'more program')} like that."
    for one, other in both_ways:
        if other.programs and (own := [code(n) for n in one.programs if n not in other.programs]):
            yield f"Only {one.name} runs {listed(own)}."


def _workers(summary: Summary) -> str:
    hosts = counted(len(summary.hosts), "host")
    devices = listed([f"{count:,} x {kind}" for kind, count in summary.device_kinds.items()])
    return f"{hosts} with {devices}" if devices else hosts


def trend_sentences(trend: JobTrend) -> Iterator[str]:
    job = trend.job or "(no job)"
    if not trend.kinds:
        fewest, most = thresholds.FEWEST_RUNS_FOR_TREND, max(trend.runs_by_kind.values())
        yield f"A trend takes {fewest} runs with the same kind of step, and {job} has {most}."
    for kind in trend.kinds:
        yield from _kind_sentences(trend, kind)
    if trend.kinds and any(each.wall_clock_ns is None for each in trend.runs):
        yield "Its runs with no wall clock are taken to be the oldest, in the order of their names."
    for host, runs, of_runs in trend.habits:
        yield (
            f"{host} is slow in run after run of {job}: in {len(runs):,} of its last "
            f"{of_runs:,} ({listed(runs)})."
        )


def shift_sentence(trend: JobTrend, kind: KindTrend, shift: Shift) -> str:
    """Of one of its jumps or drifts."""
    (first, *_, last), percent, cause = shift
    before, after = (ms(run.kinds[kind.name].ms) for run in (first, last))
    if shift in kind.jumps:
        return (
            f"{_subject(trend, kind)} got {abs(percent):.1f}% {_way(percent)} with "
            f"{_tagged(last)}, from {before} to {after}{_because(cause)}."
        )
    return (
        f"{_subject(trend, kind)} drifts: it gets {abs(percent):.2g}% {_way(percent)} with each "
        f"run from {first.run} ({before}) to {last.run} ({after}){_because(cause)}."
    )


def _subject(trend: JobTrend, kind: KindTrend) -> str:
    job = trend.job or "(no job)"
    return f"The {step_called(kind.name)} of {job}" if len(trend.runs_by_kind) > 1 else job


def _kind_sentences(trend: JobTrend, kind: KindTrend) -> Iterator[str]:
    subject = _subject(trend, kind)
    yield from (shift_sentence(trend, kind, shift) for shift in [*kind.jumps, *kind.drifts])
    if not kind.fit.changes:
        runs = len(kind.runs)
        yield f"{subject} has no lasting change in {runs:,} runs (noise {kind.fit.noise:.1%})."
    if kind.fit.is_last_odd:
        yield (
            f"Its latest run, {_tagged(kind.runs[-1])}, takes "
            f"{math.expm1(kind.fit.last_residual):+.1%} against those before. "
            "The next will show whether that lasts."
        )


def _way(percent: float) -> str:
    return "slower" if percent > 0 else "faster"


def _tagged(run: PastRun) -> str:
    tags = ", ".join(f"{key}={value}" for key, value in run.tags.items() if key != "job")
    return f"{run.run} ({tags})" if tags else run.run


def _because(cause: str | None) -> str:
    return f": the cause is {kernel_name(cause)}" if cause else ""
