"""How often `stragglers` is right, on simulated jobs. docs/stragglers.md has the results.

python -m benchmarks.stragglers [SEEDS]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

from tests.support.simulator import KINDS, Cause, Design, Job
from xfleet.lockstep import Kind, judge


class Outcome(NamedTuple):
    is_named: bool
    """The costliest finding has the right kind and workers."""
    is_priced: bool
    """And its gain is within a fifth of the truth."""
    blames_others: bool
    """Some other finding is firm."""


def outcome(design: Design, kind: str) -> Outcome:
    """Of one job, with a cause that costs a tenth of the step."""
    cause, truth = Cause.planted(design, kind)
    first, *others = judge(Job(design, [cause]).recording()).holdups or [None]
    is_named = bool(first and first.kind == kind)
    if first and first.kind != Kind.IMBALANCE:
        is_named &= tuple(first.workers) == cause.workers
    is_priced = bool(is_named and first and abs(first.gain_ms / truth - 1) < 0.2)
    wrong = others if is_named else filter(None, [first, *others])
    return Outcome(is_named, is_priced, any(each.is_firm for each in wrong))


def alarms(design: Design) -> tuple[bool, bool]:
    """Whether a healthy job has a firm finding, and whether it has any."""
    holdups = judge(Job(design).recording()).holdups
    return any(each.is_firm for each in holdups), bool(holdups)


def _causes_row(kind: str, seeds: range) -> str:
    outcomes = [outcome(Design.drawn(seed, kind), kind) for seed in seeds]
    return f"  {kind:13} " + " ".join(str(sum(column)) for column in zip(*outcomes, strict=True))


def _healthy_row(size: tuple[int, int], seeds: range) -> str:
    (workers, steps), cells = size, []
    for spread in (0.01, 0.02, 0.03):
        designs = (
            Design.drawn(seed, workers=workers, steps=steps, spread=spread) for seed in seeds
        )
        firm, some = map(sum, zip(*map(alarms, designs), strict=True))
        cells.append(f"{spread:.0%}: {firm} / {some}")
    return f"  {workers:3} workers, {steps:2} steps   " + "   ".join(cells)


def main(seeds: range) -> None:
    with ProcessPoolExecutor() as pool:
        print(f"Of {len(seeds)} jobs with a cause: named, priced, and with another blamed firmly")
        print(*pool.map(partial(_causes_row, seeds=seeds), KINDS), sep="\n", flush=True)
        print("Healthy jobs with a firm finding / with any, by how much their workers differ")
        sizes = product([4, 8, 32, 256], [5, 20])
        print(*pool.map(partial(_healthy_row, seeds=seeds), sizes), sep="\n")


if __name__ == "__main__":
    main(range(int(sys.argv[1]) if sys.argv[1:] else 100))
