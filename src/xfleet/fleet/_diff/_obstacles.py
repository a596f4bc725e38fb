"""What keeps a comparison from ruling out a regression."""

from collections.abc import Iterator, Sequence

from xfleet.fleet._diff._sentences import what_it_would_take
from xfleet.fleet._diff._step_changes import Pair, steps_of
from xfleet.fleet._kinds import StepKind
from xfleet.fleet._run_data import RunData
from xfleet.words import step_called


def unpaired_kinds(pairs: Sequence[Pair], *runs: RunData) -> Iterator[tuple[RunData, StepKind]]:
    """The kinds of step that only one of the runs has, and that were not taken to be renamed."""
    paired = {(side.run, side.kind.name) for pair in pairs for side in (pair.before, pair.after)}
    for run in runs:
        yield from (
            (run, kind) for name, kind in steps_of(run).items() if (run, name) not in paired
        )


def obstacles_to(
    pairs: Sequence[Pair], unpaired: Sequence[tuple[RunData, StepKind]], tolerance: float
) -> Iterator[str]:
    """A sentence for each way in which a step may have grown by over `tolerance` percent unseen."""
    for run, kind in unpaired:
        if kind.is_main:
            yield (
                f"The main step of {run.name}, the {step_called(kind.name)}, is not in the other "
                "run. Record it in both, or pick another with --step."
            )
    for pair in pairs:
        change, old, new = pair.change, pair.before.kind, pair.after.kind
        is_renamed, step = old.name != new.name, step_called(new.name)
        if is_renamed and not (old.is_main or new.is_main):
            continue
        if change.verdict == "unclear":
            yield f"The change in the {step} is unclear{what_it_would_take(pair)}."
        elif change.verdict == "faster" and is_renamed:
            yield f"The {step} may not be the {step_called(old.name)} renamed. Give them one name."
        elif change.verdict == "slower" and change.percent <= tolerance < pair.most_percent:
            yield (
                f"The {step} is {change.percent:.1f}% slower, but given the noise that may be "
                f"{pair.most_percent:.1f}%. Record more steps."
            )
