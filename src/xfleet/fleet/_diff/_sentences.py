"""The verdict on one kind of step, in words."""

import math
from collections.abc import Iterator

from xfleet.fleet._diff._op_changes import REMAINDER, Account, OpChange
from xfleet.fleet._diff._step_changes import Pair, why_incomparable
from xfleet.words import counted, listed, ms, step_called

_WORTH_NAMING = 0.2  # As shares of the change.
_ALL_OF_IT = 0.9
_HIDDEN = 0.5


def verdict_sentence(pair: Pair, account: Account | None) -> str:
    change, before, after = pair.change, pair.before, pair.after
    kinds = " or ".join(dict.fromkeys(step_called(each.kind.name) for each in (after, before)))
    step = "A typical" if change.measure == "typical" else "Overall, with its stalls, a"
    if change.measure == "overall" and before.stalls_as_often_as(after):
        step = "Overall, with as many stalls in each run, a"
    times = (
        f"{step} {kinds} takes {ms(change.run_ms)} in {after.run.name} against "
        f"{ms(change.baseline_ms)} in {before.run.name} ({change.percent:+.1f}%)"
    )
    if change.verdict == "same":
        return f"{times}: the same, within the noise of {ms(change.noise_ms)}."
    if change.verdict == "unclear":
        return f"{times}: unclear{what_it_would_take(pair)}."
    return f"{times}: {change.verdict}.{_reason(pair, account) if account else ''}"


def stall_sentences(pair: Pair) -> Iterator[str]:
    """The overall step, and the outliers that part it from the typical one."""
    change, before, after = pair.change, pair.before, pair.after
    old, new = before.kind, after.kind
    if change.measure == "typical":
        yield f"Overall it takes {ms(new.overall_ms)} against {ms(old.overall_ms)}."
    else:
        yield f"Typically it takes {ms(new.step_ms)} against {ms(old.step_ms)}."
    for series in (each for each in (before, after) if each.is_stall.any()):
        steps = series.steps[series.is_stall].tolist()
        cause = f"in {listed(list(series.causes))}" if series.causes else "with no known cause"
        yield (
            f"{series.run.name} stalls in {counted(len(steps), 'step')} ({listed(steps)}), "
            f"{cause}, which adds {ms(series.stall_ms)} a step."
        )


def what_it_would_take(pair: Pair) -> str:
    """To settle a verdict. It follows the word "unclear"."""
    both = pair.before, pair.after
    if reason := why_incomparable(*both):
        return f", since {reason}"
    if pair.change.measure == "overall" and any(s.counted_stall_ms < s.stall_ms for s in both):
        return (
            ", since that leaves out a stall with no known cause. Record more steps, to see if it "
            "recurs, or annotate the code between them"
        )
    if math.isinf(pair.change.noise_ms) or not pair.steps_needed:
        return ", since there are too few steps to tell that from noise. Record 5 or more of each"
    if pair.change.noise_ms > pair.change.baseline_ms:
        return ", since the steps are few, and vary too much. Record more, after warming up"
    return (
        f", within the noise of {ms(pair.change.noise_ms)}. "
        f"It would take about {pair.steps_needed:,} steps in each run to tell"
    )


def _reason(pair: Pair, account: Account) -> str:
    growth = pair.change.run_ms - pair.change.baseline_ms
    if account.growth_of_all_ops is not None:
        return f" All its ops changed alike, by {account.growth_of_all_ops:+.1%}."
    top = max(account.rows, key=lambda row: row.growth_ms / growth)
    if top.growth_ms / growth < _WORTH_NAMING:
        return f" It is spread over many ops, of which the largest part is in {_described(top)}."
    if top.name == REMAINDER:
        return f" The largest part ({top.growth_ms:+,.2f} ms) is idle time or waiting for peers."
    if -account.rows[-1].growth_ms / growth > _HIDDEN:
        return f" The largest change is in {_described(top)}, but some of that is hidden."
    if _ALL_OF_IT < top.growth_ms / growth < 2 - _ALL_OF_IT:
        return f" The largest change, which accounts for all of it, is in {_described(top)}."
    return f" The largest change is in {_described(top)}."


def _described(row: OpChange) -> str:
    return f"{row.name}{f' ({row.source})' if row.source else ''}: {row.growth_ms:+,.2f} ms"
